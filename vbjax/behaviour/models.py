"""The ready models. Each is an ordinary `vb.Model`, to use as it is or to copy.

All take `lapse=True` for a lapse rate, `per_run=[...]`, and `options=[...]` for the user's code for each choice.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from inspect import signature
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import LogNormal, Normal

from vbjax.behaviour.coding import BOUNDARIES, Choices, TimedChoices
from vbjax.behaviour.lapses import with_lapse
from vbjax.behaviour.wiener import Wiener
from vbjax.core.data import Data
from vbjax.core.errors import require_known, some_of
from vbjax.core.model import Model
from vbjax.core.priors import LogitNormal
from vbjax.core.sources import Bernoulli, Categorical

MOST_ARMS = 1000  # a file names this number, and must not be able to exhaust the memory
READY: dict[str, Callable[..., Model]] = {}


def _ready(build: Callable[..., Model]) -> Callable[..., Model]:
    """Adds the common arguments, and the recipe by which the model is saved."""

    @wraps(build)
    def make(*given: Any, lapse: bool = False, per_run: Sequence[str] = (), options: Any = None, **named: Any) -> Model:
        settings = signature(build).bind(*given, **named).arguments
        model: Any = with_lapse(build(**settings)) if lapse else build(**settings)
        options = None if options is None else tuple(options)
        model = replace(model, per_run=per_run, prepare=replace(model.prepare, options=options))
        vars(model)["recipe"] = (
            build.__name__,
            {**settings, "lapse": lapse, "per_run": model.per_run, "options": options},
        )
        return model

    READY[build.__name__] = make
    return make


@_ready
def q_learning(arms: int = 2, rates: int = 1, initial: float = 0.0) -> Model:
    """The chosen arm's value moves towards `reward` at `rate`, and choice is a softmax of `beta` times the values.

    With two rates, `rate_positive` applies when the reward beats the value, and `rate_negative` when it falls short.
    """
    if not 2 <= arms <= MOST_ARMS or rates not in (1, 2):
        raise ValueError(f"q_learning needs from 2 to {MOST_ARMS} arms, and 1 or 2 rates; got {arms} and {rates}.")
    names = ["rate"] if rates == 1 else ["rate_positive", "rate_negative"]

    def evolve(x: Any, p: Any, u: Any) -> Any:
        error = (u["reward"] - x) * (jnp.arange(arms) == u["choice"])
        return x + jnp.where(error > 0, p[names[0]], p[names[-1]]) * error

    return Model(
        observe=lambda x, p, u: {"choice": p["beta"] * x},
        evolve=evolve,
        initial=np.full(arms, initial),
        priors={**dict.fromkeys(names, LogitNormal(0, 1.5)), "beta": LogNormal(0, 1.5)},
        sources={"choice": Categorical()},
        prepare=Choices(tuple(f"arm {arm}" for arm in range(arms)), are_interchangeable=True),
    )


@_ready
def delay_discounting(form: str = "hyperbolic") -> Model:
    """A reward is worth amount / (1 + k delay), or with `form="exponential"` amount exp(-k delay).

    Inputs: `amount_sooner`, `delay_sooner`, `amount_later`, `delay_later`. The prior on `k` suits delays in days.
    """
    require_known([form], ("hyperbolic", "exponential"), "form", "delay_discounting")

    def value(p: Any, amount: Any, delay: Any) -> Any:
        return amount / (1 + p["k"] * delay) if form == "hyperbolic" else amount * jnp.exp(-p["k"] * delay)

    def observe(x: Any, p: Any, u: Any) -> Any:
        later, sooner = value(p, u["amount_later"], u["delay_later"]), value(p, u["amount_sooner"], u["delay_sooner"])
        return {"choice": p["beta"] * (later - sooner)}

    priors = {"k": LogNormal(-4, 2), "beta": LogNormal(-1, 2)}
    return Model(observe=observe, priors=priors, sources={"choice": Bernoulli()}, prepare=Choices(("sooner", "later")))


@_ready
def prospect_theory(weighting: bool = False) -> Model:
    """Whether to accept a gamble. Gains are worth x^curvature, and losses `loss_aversion` times that.

    Inputs: `gain`, `loss` (of either sign), and optionally the `probability` of the gain (1/2) and a `certain`
    alternative (0). With `weighting`, a probability q counts as exp(-(-ln q)^weighting), Prelec's form.
    """

    def worth(p: Any, amount: Any) -> Any:
        size = jnp.where(amount == 0, 1, jnp.abs(amount)) ** p["curvature"]
        return jnp.sign(amount) * size * jnp.where(amount < 0, p["loss_aversion"], 1)

    def weight(p: Any, chance: Any) -> Any:
        if not weighting:
            return chance
        is_sure = (chance == 0) | (chance == 1)
        return jnp.where(is_sure, chance, jnp.exp(-((-jnp.log(jnp.where(is_sure, 0.5, chance))) ** p["weighting"])))

    def observe(x: Any, p: Any, u: Any) -> Any:
        chance = u.get("probability", 0.5)
        gamble = weight(p, chance) * worth(p, u["gain"]) + weight(p, 1 - chance) * worth(p, -jnp.abs(u["loss"]))
        return {"choice": p["beta"] * (gamble - worth(p, u.get("certain", 0.0)))}

    priors = {"curvature": LogNormal(-0.1, 0.4), "loss_aversion": LogNormal(0.4, 0.8), "beta": LogNormal(-0.5, 1.5)}
    return Model(
        observe=observe,
        priors=priors | ({"weighting": LogNormal(-0.2, 0.5)} if weighting else {}),
        sources={"choice": Bernoulli()},
        prepare=_Gambles(("reject", "accept")),
    )


@_ready
def psychometric(low: float, high: float) -> Model:
    """The logit of "yes" is (`stimulus` - threshold) / width. The stimuli's range sets the priors."""
    if not low < high:
        raise ValueError(f"low must be under high; got {low} and {high}.")
    return Model(
        observe=lambda x, p, u: {"choice": (u["stimulus"] - p["threshold"]) / p["width"]},
        priors={
            "threshold": Normal((low + high) / 2, (high - low) / 2),
            "width": LogNormal(np.log((high - low) / 10), 1.5),
        },
        sources={"choice": Bernoulli()},
        prepare=Choices(("no", "yes")),
    )


@_ready
def hierarchical_gaussian_filter() -> Model:
    """The three-level binary HGF (Mathys et al. 2011) with unit coupling. `choice` predicts the 0/1 input `outcome`.

    The state holds the mean and variance of the outcome's logit, and those of its log volatility.
    """

    def evolve(x: Any, p: Any, u: Any) -> Any:
        tendency, uncertainty, volatility, meta_uncertainty = x
        expected, diffusion = jax.nn.sigmoid(tendency), jnp.exp(volatility + p["omega"])
        predicted = uncertainty + diffusion
        uncertainty = 1 / (1 / predicted + expected * (1 - expected))
        change = uncertainty * (u["outcome"] - expected)
        share, surprise = diffusion / predicted, (uncertainty + change**2) / predicted - 1
        precision = 1 / (meta_uncertainty + jnp.exp(p["meta_omega"])) + share * (share + (2 * share - 1) * surprise) / 2
        precision = jnp.where(precision > 0, precision, jnp.nan)  # the filter's own approximation has broken down
        return jnp.array(
            [tendency + change, uncertainty, volatility + share * surprise / (2 * precision), 1 / precision]
        )

    return Model(
        observe=lambda x, p, u: {"choice": p["beta"] * x[0]},
        evolve=evolve,
        initial=np.array([0, 0.1, 1, 1]),
        priors={"omega": Normal(-3, 2), "meta_omega": Normal(-6, 2), "beta": LogNormal(0.5, 1)},
        sources={"choice": Bernoulli()},
        prepare=_Predictions(("outcome 0", "outcome 1")),
    )


@_ready
def drift_diffusion(drift_by: str | None = None) -> Model:
    """`choice` and `rt` (seconds) from a diffusion with unit noise, which starts at `bias` times `boundary`.

    With `drift_by`, the drift is `drift` + `drift_slope` times that input.
    """

    def observe(x: Any, p: Any, u: Any) -> Any:
        drift = p["drift"] + (p["drift_slope"] * u[drift_by] if drift_by else 0)
        return {"response": jnp.array([drift, p["boundary"], p["bias"], p["non_decision"]])}

    priors = {
        "drift": Normal(0, 3),
        "boundary": LogNormal(0.4, 0.6),
        "bias": LogitNormal(0, 0.7),
        "non_decision": LogNormal(-1.3, 0.8),
    }
    return Model(
        observe=observe,
        priors=priors | ({"drift_slope": Normal(0, 3)} if drift_by else {}),
        sources={"response": Wiener()},
        prepare=TimedChoices(BOUNDARIES),
        start=lambda data, p: {"non_decision": np.minimum(p["non_decision"], 0.9 * np.nanmin(data["response"][:, 1]))},
    )


class _Gambles(Choices):
    def __call__(self, data: Data) -> Data:
        chances = data.inputs.get("probability", np.zeros(0))
        if ((chances < 0) | (chances > 1)).any():
            raise ValueError(f"The input 'probability' must lie from 0 to 1, but it holds {some_of(chances)}.")
        return super().__call__(data)


class _Predictions(Choices):
    def __call__(self, data: Data) -> Data:
        outcomes = data.inputs.get("outcome", np.zeros(0)).astype(float)
        if not np.isin(outcomes[~np.isnan(outcomes)], (0, 1)).all():
            raise ValueError(f"The input 'outcome' must be 0 or 1, but it holds {some_of(outcomes)}.")
        return super().__call__(data)
