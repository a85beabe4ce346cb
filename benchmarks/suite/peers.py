"""Other programs, each given the arguments of the call that vbjax is timed on."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from joblib import cpu_count

import vbjax as vb
from benchmarks import latent_models, octave, vba_cases
from benchmarks.suite.case import Call, Peer
from benchmarks.timing import timed


def _spm_study(call: Call, folder: Path) -> float:
    """Its CPU time on the first two subjects, scaled to all of them spread perfectly over the cores."""
    fits = list(call().fits("model").values())
    return float(np.mean([octave.spm_fit(folder, fit)[0] for fit in fits[:2]]) * len(fits) / cpu_count())


def _vba_case(number: str) -> Callable[[Call, Path], float]:
    def seconds(call: Call, folder: Path) -> float:
        data = call.args[1]  # VBA observes after each step
        return octave.vba_fit(folder, vba_cases.load(number)[0] | {"y": data["y0"][1:], "u": data["next"][:-1]})

    return seconds


def _nuts(call: Call, _: Path) -> float:
    """Warm, for 4 chains of 1,000 draws, started from the fit."""
    return timed(partial(vb.sample, call(), progress=False), 1).warm


def _latents(call: Call, _: Path) -> float:
    """The quicker of two calls, so that its import is not counted; or one, if that is long."""
    model, groups = call.args
    return np.fmin(*timed(partial(latent_models.peer_fit, groups, model.latents), 1, budget=10)[1:])


def _on(program: str, statement: str, inputs: Callable[..., dict[str, Any]], prepare: str = "") -> Peer:
    def seconds(call: Call, folder: Path) -> float:
        return octave.run(program, folder, statement, prepare, **inputs(*call.args))["seconds"]

    return Peer(program, seconds)


def _evidences(table: Any, *_: Any) -> dict[str, Any]:
    return {"L": getattr(table, "free_energy", table).to_numpy(), "options": {"DisplayWin": 0.0, "verbose": 0.0}}


def _fits(fits: Any, *_: Any) -> dict[str, Any]:
    return {"fits": fits}


def _fits_and_design(fits: Any, design: Any) -> dict[str, Any]:
    return {"fits": fits, "M": {"Q": "all", "X": np.c_[np.ones(len(design)), design - design.mean()]}}


def _second_level(group: vb.PEB) -> dict[str, Any]:
    return {"fits": group.fits, "M": {"Q": "all", "X": group.design.matrix.to_numpy()}}


def _reductions(fits: Any, models: dict[Any, vb.dcm.DCM]) -> dict[str, Any]:
    return {"fits": fits, "switches": np.stack([model.b for model in models.values()], axis=-1).astype(float)}


SPM_FIT = Peer("SPM", lambda call, folder: octave.spm_fit(folder, call())[0], "small")
SPM_STUDY = Peer("SPM", _spm_study, "small")
VBA_LEARNER, VBA_STATES = Peer("VBA", _vba_case("04")), Peer("VBA", _vba_case("07b"))
NUTS, LATENTS = Peer("NUTS", _nuts), Peer("latents", _latents)

SPM_GIBBS = _on("SPM", "spm_BMS_gibbs(L)", _evidences)
SPM_VARIATIONAL = _on("SPM", "[~, ~, ~, ~, ~] = spm_BMS(L)", _evidences)
VBA_VARIATIONAL = _on("VBA", "VBA_groupBMC(L', options)", _evidences)
VBA_GROUPS = _on("VBA", "VBA_groupBMC_btwGroups({L(1:2:end, :)', L(2:2:end, :)'}, options)", _evidences)
VBA_CONDITIONS = _on("VBA", "VBA_groupBMC_btwConds(cat(3, L(1:2:end, :)', L(2:2:end, :)'), options)", _evidences)
SPM_REDUCTION = _on(
    "SPM",
    "spm_dcm_bmr(GCM)",
    _reductions,
    "for s = 1:rows(GCM), for m = 1:size(switches, 4), GCM{s, m + 1} = rmfield(GCM{s, 1}, 'M');"
    "GCM{s, m + 1}.b = switches(:, :, :, m); end; end;",
)
SPM_AVERAGE = _on("SPM", "BPA = spm_dcm_bpa(GCM, true)", _fits)
SPM_PEB = _on("SPM", "spm_dcm_peb(GCM, M, {'A', 'B'})", _fits_and_design)
SPM_PRUNING = _on("SPM", "spm_dcm_bmr_all(PEB)", _second_level, "PEB = spm_dcm_peb(GCM, M, {'B'});")
SPM_CROSS_VALIDATION = _on("SPM", "spm_dcm_loo(GCM, M, {'B'})", _second_level)._replace(largest="small")
