"""The options that choose a DCM's variant, and which of them go together."""

from typing import TYPE_CHECKING, Any

from vbjax.core.errors import UnsupportedModelError, require_count, require_known
from vbjax.dcm import switches
from vbjax.dcm.prior_sets import DEFAULT_PRIORS, PRIOR_SETS
from vbjax.dcm.switches import ByName

if TYPE_CHECKING:
    from vbjax.dcm.model import DCM

SPM_MODES, SPM_ORDER = 8, 8
INTEGRATIONS = ("bilinear", "full", "spm")
CHOICE, RESPONSE_TIME = "choice", "response_time"

# How the user asks for each variant.
OPTIONS = {
    "spectral": "spectral=True",
    "stochastic": "stochastic=True",
    "two-state": "two_state=True",
    "nonlinear": "gates (d)",
    "full Balloon": 'integration="full"',
    "behavioural": "choices or response_times",
}
INCOMPATIBLE = {
    "spectral": ("stochastic", "two-state", "nonlinear", "full Balloon", "behavioural"),
    "stochastic": ("nonlinear", "full Balloon", "behavioural"),
}


def as_fields(
    *,
    choices: ByName | None = None,
    response_times: ByName | None = None,
    two_state: bool = False,
    stochastic: bool = False,
    spectral: bool = False,
    order: int = SPM_ORDER,
    frequencies: tuple[float, float] | None = None,
    shrinkage: bool = True,
    integration: str | None = None,
    priors: str = DEFAULT_PRIORS,
    modes: int | None = SPM_MODES,
    **unknown: Any,
) -> dict[str, Any]:
    """The fields of a DCM, from the options that both of its constructors take."""
    require_known(unknown, as_fields.__kwdefaults__ or {}, "option", "vb.dcm.DCM")
    if spectral and priors != "spm" and (order, shrinkage) != (SPM_ORDER, True):
        raise ValueError('order and shrinkage apply only with priors="spm"; the default priors fit the periodogram.')
    by_kind = {
        CHOICE: switches.by_name(choices, "choices"),
        RESPONSE_TIME: switches.by_name(response_times, "response_times"),
    }
    return {
        "responses": tuple((name, kind, own) for kind, named in by_kind.items() for name, own in named.items()),
        "two_state": bool(two_state),
        "stochastic": bool(stochastic),
        "spectral": bool(spectral),
        "order": order,
        "frequencies": None if frequencies is None else tuple(frequencies),
        "shrinkage": bool(shrinkage),
        "integration": integration or ("spm" if priors == "spm" else "bilinear"),
        "priors": priors,
        "modes": modes,
    }


def require_compatible(model: "DCM") -> None:
    require_known([str(model.priors)], PRIOR_SETS, "prior set", "priors")
    require_known([model.integration], INTEGRATIONS, "scheme", "integration")
    if model.modes is not None:
        require_count("modes", model.modes)
    if not model.spectral and (model.order, model.frequencies, model.shrinkage) != (SPM_ORDER, None, True):
        raise ValueError("order, frequencies and shrinkage apply only with spectral=True.")
    for name, _, _ in model.prior_changes:
        if name.startswith("autocorrelation") and (model.stochastic or model.spectral):
            option = OPTIONS[model.variants[0]]
            raise UnsupportedModelError(f"{option} cannot be combined with a prior on {name!r}: it has no AR(1) noise.")
        if name.startswith("state_noise") and not model.stochastic:
            raise ValueError(f"A prior on {name!r} needs stochastic=True.")
    for first in model.variants:
        if clash := [OPTIONS[other] for other in INCOMPATIBLE.get(first, ()) if other in model.variants]:
            raise UnsupportedModelError(f"{OPTIONS[first]} cannot be combined with {', or with '.join(clash)}.")
