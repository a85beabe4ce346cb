"""Checks against exact evidences, or on the laterality subjects.

python -m benchmarks.checking [REFERENCE_FOLDER [SUBJECT ...]]
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import vbjax as vb
from benchmarks import laterality, vba_cases

CASES = "01", "02", "02b", "03", "04", "05", "06", "09", "09b", "13", "07a", "07b", "08"
SEEDS, STOCHASTIC_SEEDS = 30, 6


def against_exact() -> pd.DataFrame:
    """`honesty` is the scatter between seeds over the stated standard error."""
    rows = {}
    for number in CASES:
        case, model, data = vba_cases.load(number)
        fit, seeds = vb.fit(model, data), STOCHASTIC_SEEDS if model.state_precision else SEEDS
        vb.check(fit)
        began = time.process_time()
        checks = [vb.check(fit, seed=seed) for seed in range(seeds)]
        errors = np.array([own.log_evidence for own in checks]) - case["exact_log_evidence"]
        stated = np.sqrt(np.mean([own.standard_error**2 for own in checks]))
        rows[number] = {
            "laplace_error": fit.free_energy - case["exact_log_evidence"],
            "worst_error": np.abs(errors).max(),
            "standard_error": stated,
            "honesty": errors.std(ddof=1) / stated,
            "worst_k": max(own.pareto_k for own in checks),
            "cpu_seconds": (time.process_time() - began) / seeds,
        }
    return pd.DataFrame.from_dict(rows, orient="index")


def on_laterality(reference: Path, subjects: list[str]) -> None:
    data = laterality.recordings(reference)
    fits, rows = vb.fit_many(laterality.MODEL, {name: data[name] for name in subjects or data}).fits("model"), []
    for subject, fit in fits.items():
        wall, cpu = time.perf_counter(), time.process_time()
        found = vb.check(fit)
        rows.append(
            {
                "wall_seconds": time.perf_counter() - wall,
                "cpu_seconds": time.process_time() - cpu,
                "gain": found.log_evidence - fit.free_energy,
                "standard_error": found.standard_error,
                "between_runs": np.ptp(found.runs or np.nan),
                "pareto_k": found.pareto_k,
            }
            | dict.fromkeys([found.verdict.value, *found.findings], True)
        )
        print(subject, *(f"{name} {value:.2f}" for name, value in rows[-1].items()), flush=True)
    table = pd.DataFrame(rows)
    print(table.iloc[:, :6].describe().round(2).to_string(), table.iloc[:, 6:].count().to_string(), sep="\n")


if __name__ == "__main__":
    if sys.argv[1:]:
        on_laterality(Path(sys.argv[1]), sys.argv[2:])
    else:
        print(against_exact().round(3).to_string())
