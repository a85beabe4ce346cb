"""`sample`: NUTS on a fit's model, data and priors."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin

from vbjax.core.arrays import Floats
from vbjax.core.belief import Belief
from vbjax.core.errors import FitWarning, require_count
from vbjax.core.fit import Fit
from vbjax.core.progress import shown
from vbjax.core.threads import on_one_thread
from vbjax.group.evidences import some
from vbjax.inference.sampling import nuts
from vbjax.inference.sampling.leapfrog import Leapfrog
from vbjax.inference.sampling.target import Target
from vbjax.workflow import fitting
from vbjax.workflow.draws import Draws
from vbjax.workflow.reopening import modes_of, require_fit, require_laplace, task_of

LARGEST_R_HAT, FEWEST_EFFECTIVE = 1.05, 100
MOST_DIVERGENT = 0.005  # of the draws


@dataclass(frozen=True, eq=False, repr=False)
class Samples:
    """Chains from NUTS. `statistics` holds the sampler's own, as (chains, draws) under ArviZ's names."""

    draws: Draws
    statistics: dict[str, Any]

    @property
    def fit(self) -> Fit:
        return self.draws.fit

    @property
    def parameters(self) -> dict[str, Floats]:
        """By parameter, (chains, draws, ...) in natural units."""
        return self.draws.parameters

    @property
    def posterior(self) -> Belief:
        """The draws' mean and covariance, in unconstrained space like `fit.posterior`."""
        return self.draws.belief

    @property
    def divergences(self) -> int:
        return int(self.statistics["diverging"].sum())

    @cached_property
    def mixing(self) -> pd.DataFrame:
        """For each row of the summary: the effective number of draws, split R-hat, and the mean's standard error."""
        elements = self.draws.elements
        values = np.stack(list(elements.values()), axis=-1)
        with np.errstate(all="ignore"):  # chains that never moved
            sizes = np.abs(effective_sample_size(values))
            columns = {
                "error": values.std(axis=(0, 1)) / np.sqrt(sizes),
                "ess": sizes,
                "r_hat": split_gelman_rubin(values),
            }
        return pd.DataFrame(columns, list(elements))

    @property
    def problems(self) -> list[str]:
        """Reasons not to rely on the draws."""
        found = []
        if len(unmixed := self.mixing.index[~(self.mixing.r_hat < LARGEST_R_HAT)]):
            found.append(f"The chains disagree about {some(unmixed)}; raise warmup and draws.")
        elif (fewest := self.mixing.ess.min()) < FEWEST_EFFECTIVE or self.statistics["lp"].size < FEWEST_EFFECTIVE:
            found.append(f"The draws are worth as few as {min(fewest, self.statistics['lp'].size):.0f}; raise draws.")
        if self.statistics["diverging"].mean() > MOST_DIVERGENT:
            found.append(f"{self.divergences} trajectories diverged; raise target_accept.")
        return found

    @property
    def converged(self) -> bool:
        return not self.problems

    def summary(self, level: float = 0.9) -> pd.DataFrame:
        """The rows of `fit.summary()` from the draws, beside the fit's own mean and sd, and `mixing`."""
        return self.draws.summary(level).join(self.mixing)

    def __repr__(self) -> str:
        chains, draws = self.statistics["diverging"].shape
        heading = (
            f"Samples({chains} chains of {draws} draws, {self.divergences} divergent; R-hat up to "
            f"{self.mixing.r_hat.max():.3f}, effective draws from {self.mixing.ess.min():.0f})"
        )
        return " ".join([heading, *self.problems])


@on_one_thread
def sample(
    fit: Any,
    data: Any = None,
    *,
    draws: int = 1000,
    warmup: int = 500,
    chains: int = 4,
    seed: int = 0,
    target_accept: float = 0.9,
    progress: bool | None = None,
) -> Samples:
    """Draw from the posterior with NumPyro's NUTS, started and scaled by the Laplace fit. Chains run on all cores.

    The chains start in the fit's mode and seldom leave it; `vb.check` looks for others. Poor mixing warns.

    Args:
        fit: a fit; or a model, with its `data`, which is fitted first.
        draws, warmup: for each chain.
        target_accept: nearer 1 takes shorter steps, which cures divergences.
    """
    for name, count, least in ("draws", draws, 4), ("warmup", warmup, 0), ("chains", chains, 1), ("seed", seed, 0):
        require_count(name, count, least)
    if not 0 < target_accept < 1:
        raise ValueError(f"target_accept is a probability between 0 and 1; got {target_accept!r}.")
    require_laplace(fit, "sample")
    fit = fit if data is None else fitting.fit(fit, data)
    require_fit(fit, "sample")
    target = Target(task_of(fit))
    if not len(target.free):
        raise ValueError("The model fixes every parameter and precision, so there is nothing to sample.")
    mode = modes_of(fit, target, seed, scatter=False)[0]
    settings = nuts.Settings(int(warmup), float(target_accept), Leapfrog(target).needs_forward_mode)
    with shown(None, warmup + draws, progress, "draw") as bar:
        points, statistics = nuts.run(target, mode, settings, (chains, draws), seed, bar.update)
    samples = Samples(Draws.at(fit, target.task, target.full(points)), statistics)
    if samples.problems:
        warnings.warn(" ".join(["The samples may be wrong.", *samples.problems]), FitWarning, stacklevel=3)
    return samples
