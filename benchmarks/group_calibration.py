"""How often PEB's 95% intervals exclude an effect that is absent: python -m benchmarks.group_calibration [STUDIES]

Each subject measures two parameters, with prior N(0, 1), under Gaussian noise that differs between subjects.
"""

import sys
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

import vbjax as vb


def measured(keys: Sequence[Hashable], truth: np.ndarray, noise: float, random: np.random.Generator) -> dict:
    """Exact posteriors and evidences, for `truth` with a row per key."""
    variances = (noise * random.uniform(0.5, 1.5, truth.shape)) ** 2
    values, names = random.normal(truth, np.sqrt(variances)), list("abcdefghijklmnop"[: truth.shape[1]])
    evidences = -(np.log(2 * np.pi * (1 + variances)) + values**2 / (1 + variances)).sum(axis=1) / 2
    return {
        key: vb.Estimate.from_arrays(names, value / (1 + variance), variance / (1 + variance), 0, 1, evidence)
        for key, value, variance, evidence in zip(keys, values, variances, evidences, strict=True)
    }


def null_studies(count: int, people: int, visits: int, spread: float, noise: float, priors: str) -> dict[str, float]:
    """The share of intervals for a covariate that exclude zero, and the mean estimate of the spread between people."""
    random, excluded, spreads = np.random.default_rng(0), [], []
    keys = [(person, visit) for person in range(people) for visit in range(visits)]
    for _ in range(count):
        truth = np.repeat(random.normal(0.3, spread, (people, 2)), visits, axis=0)
        truth += random.normal(0, spread / 2, truth.shape) * (visits > 1)
        design = pd.DataFrame({"age": random.normal(50, 10, people)})
        group = vb.peb(measured(keys, truth, noise, random), design, priors=priors)
        excluded.append(group.summary().loc["age"].eval("lower > 0 or upper < 0"))
        spreads.append(group.spread.between_subjects)
    return {"excluded": float(np.mean(excluded)), "estimated spread": float(np.mean(spreads))}


def main() -> None:
    count = int(sys.argv[1]) if sys.argv[1:] else 200
    cases = [(20, 1, 0.05, 0.2), (20, 1, 0.25, 0.2), (20, 1, 1.0, 0.2), (8, 1, 0.5, 0.2), (60, 1, 0.5, 0.5)]
    rows = {
        (*case, priors): null_studies(count, *case, priors)
        for case in [*cases, (20, 2, 0.5, 0.2)]
        for priors in ("estimated", "spm")
    }
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis(["people", "visits", "spread", "noise", "priors"])
    print(table.unstack().round(3).to_string())


if __name__ == "__main__":
    main()
