"""`[fit] check`: each fit's check by sampling, made once and kept without its draws."""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import vbjax as vb
from vbjax.core.progress import shown
from vbjax.core.study import Key, Study
from vbjax.pipeline.findings import Findings
from vbjax.pipeline.keeping import kept
from vbjax.pipeline.locating import label


class Sampled(NamedTuple):
    """What the report shows of a `Check`."""

    verdict: str
    trusted: bool
    log_evidence: float
    standard_error: float
    pareto_k: float
    findings: dict[str, str]
    advice: str


def checks(study: Study, seed: int, folder: Path, findings: Findings) -> dict[Key, Sampled]:
    """Of the fits that converged."""
    failures, found = study.failures, {}
    keys = [key for key in study.entries if key not in failures]
    for key in shown(keys, len(keys), None, "fit", desc="Checking", leave=False):
        with findings.at(place := f"{label(key[0])} in {key[1]}"):
            fit = study[key]
            # No other model or prior gives these very numbers for these data.
            causes = [seed, fit.fingerprint, fit.trace.tolist(), fit.free_energy, fit.posterior.vector.tolist()]
            found[key] = Sampled(*kept(folder, causes, partial(_sampled, fit, seed)))
            for sentence in found[key].findings.values():
                findings.note(place, sentence)
    return found


def _sampled(fit: Any, seed: int) -> list[Any]:
    check = vb.check(fit, seed=seed)
    return [getattr(check, name) for name in Sampled._fields]
