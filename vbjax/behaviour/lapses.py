"""Lapses of attention, for any model of choices."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from vbjax.core.model import Model
from vbjax.core.priors import LogitNormal

CHOICE_FAMILIES = ("bernoulli", "categorical", "wiener")


def with_lapse(model: Model, prior: Any = None) -> Model:
    """With probability `lapse`, each choice is a guess among the options. The default prior has a median of 5%."""
    families = {name: source.family for name, source in model.sources.items() if source.family in CHOICE_FAMILIES}
    if not families or "lapse" in model.priors:
        raise ValueError("with_lapse needs a model that has a source of choices, and no parameter named 'lapse'.")

    def observe(x: Any, p: dict[str, Any], u: Mapping[str, Any]) -> dict[str, Any]:
        predictions = dict(model.observe(x, p, u))
        return predictions | {
            name: _mixed(family, jnp.asarray(predictions[name]), p["lapse"]) for name, family in families.items()
        }

    return replace(
        model, observe=observe, priors={**model.priors, "lapse": LogitNormal(-3, 1) if prior is None else prior}
    )


def _mixed(family: str, prediction: Array, rate: Array) -> Array:
    if family == "wiener":
        return jnp.append(prediction, rate)
    if family == "bernoulli":
        logs = _mixed("categorical", jnp.stack([jnp.zeros_like(prediction), prediction], axis=-1), rate)
        return logs[..., 1] - logs[..., 0]
    is_offered = prediction > -jnp.inf
    mixed = (1 - rate) * jax.nn.softmax(prediction) + rate / is_offered.sum(-1, keepdims=True)
    return jnp.where(is_offered, jnp.log(mixed), -jnp.inf)
