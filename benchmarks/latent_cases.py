"""Data for GFA and mDLAG with a known truth, and how far a fit is from it."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

import vbjax as vb

BIN_MS = 20.0


class Case(NamedTuple):
    groups: dict[str, Any]
    involved: Any  # (latents, groups)
    loadings: Any  # (features, latents)
    timescales: Any = None
    delays: Any = None  # (latents, groups)


class Errors(NamedTuple):
    is_true_pattern: bool
    timescale: float = np.nan  # the worst
    delay: float = np.nan


def split(values: Any, sizes: Any) -> dict[str, Any]:
    parts = np.split(values, np.cumsum(sizes)[:-1], axis=-1)
    return {f"g{number}": part for number, part in enumerate(parts)}


def stored(reference: Path, name: str) -> Case:
    """One of the authors' simulations."""
    file = np.load(reference / "latents" / f"{name}.npz")
    dynamics = (file["true_tau_ms"], file["true_delay_ms"].T) if "true_tau_ms" in file else ()
    return Case(split(file["y"], file["group_sizes"]), file["true_involved"].T, file["true_C"], *dynamics)


def recording(reference: Path) -> tuple[Any, Any]:
    """The V1-V2 recording's training and test trials, prepared as the authors did."""
    file = np.load(reference / "latents" / "mdlag_v1v2.npz")
    training, test = (split(file["counts"][file[f"{part}_index"]], file["group_sizes"]) for part in ("train", "test"))
    return (
        vb.mdlag.prepare(training, subtract_trial_mean=True, segment=32),
        vb.mdlag.prepare(test, subtract_trial_mean=True),
    )


def large() -> Case:
    """Five groups of 200 features, 5,000 samples and 20 latents: five in all groups, five in pairs, ten in one."""
    random, involved = np.random.RandomState(2025), np.zeros((20, 5), bool)
    involved[:5] = True
    for group in range(5):
        involved[5 + group, [group, (group + 1) % 5]] = involved[10 + 2 * group : 12 + 2 * group, group] = True
    latents, parts, loadings = random.standard_normal((5000, 20)), [], []
    for group in range(5):
        loadings.append(own := random.standard_normal((200, 20)) * involved[:, group])
        variances = random.uniform(0.5, 1.5, 200)
        variances *= np.sum(own**2) / 0.3 / variances.sum()
        offsets = random.standard_normal(200)
        parts.append(latents @ own.T + offsets + random.standard_normal((5000, 200)) * np.sqrt(variances))
    return Case(split(np.hstack(parts), [200] * 5), involved, np.vstack(loadings))


def simulated(
    sizes: Any,
    latents: int,
    design: Any,
    seed: int,
    *,
    snr: float = 0.5,
    units: Any = 1.0,
    longest_delay: float = 40.0,
    kernel: str = "rbf",
) -> Case:
    """`design` is a number of samples for GFA, or each trial's bins for mDLAG. The first latent is in every group."""
    random, count = np.random.default_rng(seed), len(sizes)
    involved = random.random((latents, count)) < 0.4
    involved[0] = involved[np.arange(latents), random.integers(count, size=latents)] = True
    loadings, noise, offsets = {}, {}, {}
    for group, (size, unit) in enumerate(zip(sizes, np.broadcast_to(units, count), strict=True)):
        name, own = f"g{group}", random.standard_normal((size, latents))
        loadings[name] = (
            unit * own / np.linalg.norm(own, axis=0) * random.uniform(0.7, 1.3, latents) * involved[:, group]
        )
        variances = random.uniform(0.5, 1.5, size)
        noise[name] = np.sqrt(variances * np.sum(loadings[name] ** 2) / snr / variances.sum())
        offsets[name] = unit * random.standard_normal(size)
    truth, joined = {"loadings": loadings, "noise_sd": noise, "offsets": offsets}, np.vstack(list(loadings.values()))
    if np.isscalar(design):
        return Case(vb.simulate(vb.gfa.GFA(), truth, design, seed=seed), involved, joined)
    timescales = random.permutation(np.geomspace(25, 110, latents))
    delays = random.uniform(-0.5, 0.5, (latents, count)) * longest_delay
    truth |= {"timescales": timescales, "delays": delays}
    if kernel in ("sg", "expcos"):
        truth["frequencies"] = random.uniform(0.004, 0.012, latents)
    groups = vb.simulate(vb.mdlag.MDLAG(bin_width=BIN_MS, kernel=kernel), truth, design, seed=seed)
    return Case(groups, involved, joined, timescales, delays)


def matched(fit: Any, case: Case) -> Any:
    """For each true latent, the fitted one whose loadings are most like it."""
    noise = np.concatenate(list(fit.noise_sd.values()))[:, None]
    own, true = np.vstack(list(fit.loadings.values())) / noise, case.loadings / noise
    likeness = np.abs(true.T @ own) / np.linalg.norm(true, axis=0)[:, None] / np.linalg.norm(own, axis=0)
    return linear_sum_assignment(likeness, maximize=True)[1]


def errors(fit: Any, case: Case) -> Errors:
    involved = fit.involvement.to_numpy()
    if sorted(map(tuple, involved[involved.any(axis=1)])) != sorted(map(tuple, case.involved)):
        return Errors(False)
    if case.timescales is None:
        return Errors(True)
    order = matched(fit, case)
    first = case.delays[np.arange(len(order)), case.involved.argmax(axis=1)]
    return Errors(
        bool((involved[order] == case.involved).all()),
        np.abs(fit.timescales.to_numpy()[order] - case.timescales).max(),
        np.nanmax(np.abs(fit.delays.to_numpy()[order] - (case.delays - first[:, None]))),
    )
