"""Ready models of learning and choice."""

from vbjax.behaviour.lapses import with_lapse
from vbjax.behaviour.models import (
    delay_discounting,
    drift_diffusion,
    hierarchical_gaussian_filter,
    prospect_theory,
    psychometric,
    q_learning,
)
from vbjax.behaviour.trials import prepare
from vbjax.behaviour.wiener import Wiener

__all__ = [
    "Wiener",
    "delay_discounting",
    "drift_diffusion",
    "hierarchical_gaussian_filter",
    "prepare",
    "prospect_theory",
    "psychometric",
    "q_learning",
    "with_lapse",
]
