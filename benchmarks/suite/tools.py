"""The group tools, the checks, the files and the commands."""

import itertools
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import vbjax as vb
from benchmarks import checkpoints, command_line
from benchmarks.suite import families, peers
from benchmarks.suite.case import Call, Case
from examples import laterality

FITTED = 12  # the group tools cost the same whoever the subjects are, so further ones repeat these
STATUS = Path("status")  # a command leaves its peak memory here
COMMAND = f"""
import atexit, pathlib, runpy
atexit.register(lambda: pathlib.Path("{STATUS}").write_text(pathlib.Path("/proc/self/status").read_text()))
runpy.run_module("vbjax", run_name="__main__")
"""


def group(subjects: int) -> tuple[dict[int, vb.Fit], pd.DataFrame]:
    fitted = families.dcm_study(FITTED)().fits("model")
    design = pd.DataFrame(np.random.default_rng(0).normal(size=(subjects, 2)), columns=["age", "score"])
    return {subject: fitted[subject % FITTED] for subject in range(subjects)}, design


def on_fits(tool: Callable[..., Any], *arguments: Any) -> Callable[[int], Call]:
    return lambda subjects: partial(tool, group(subjects)[0], *arguments)


def on_peb(tool: Callable[[vb.PEB], Any]) -> Callable[[int], Call]:
    return lambda subjects: partial(tool, vb.peb(*group(subjects), parameters=["B"]))


def on_study(tool: Callable[[vb.Study], Any]) -> Callable[[int], Call]:
    """Two Q-learners for each subject at each of two visits."""

    def build(subjects: int) -> Call:
        data = {(number // 2, number % 2): checkpoints.read(number) for number in range(2 * subjects)}
        model = vb.behaviour.q_learning()
        return partial(tool, vb.fit_many({"free": model, "fixed": model.with_priors(rate=0.5)}, data, progress=False))

    return build


def on_evidences(tool: Callable[..., Any], **options: Any) -> Callable[[int], Call]:
    """Of 16 models."""
    return lambda subjects: partial(
        tool, pd.DataFrame(np.random.default_rng(0).normal(0, 3, (subjects, 16))), **options
    )


def two_groups(table: pd.DataFrame, **options: Any) -> Any:
    return vb.compare_groups(table, pd.Series(table.index % 2, table.index), **options)


def save_and_load(study: vb.Study) -> vb.Study:
    vb.save(study, "study.nc")
    return vb.load("study.nc")


def new_checkpoint(subjects: int) -> Call:
    fit, folders = families.learners(subjects), map(str, itertools.count())
    return partial(lambda: fit(checkpoint=next(folders)))


def recovery(subjects: int) -> Call:
    model = vb.behaviour.psychometric(-2, 2)
    design = vb.Data({}, {"stimulus": np.linspace(-2, 2, 200)})
    return partial(vb.planning.recovery, model, design, subjects, progress=False)


def read_trials(rows: int) -> Call:
    random = np.random.default_rng(0)
    columns = {"subject": np.arange(rows) // 200, "choice": random.choice(["left", "right"], rows)}
    pd.DataFrame(columns | {"reward": random.integers(0, 2, rows), "rt": random.random(rows).round(4)}).to_csv("t.csv")
    return partial(vb.io.read_table, "t.csv")


def draw(fit: vb.Fit) -> None:
    vb.plot.fit(fit).savefig("fit.png")
    plt.close()


def command(*arguments: Any) -> None:
    subprocess.run([sys.executable, "-c", COMMAND, *map(str, arguments)], capture_output=True, check=True)


def fit_files(count: int) -> Call:
    files = [f"sub-{number}/DCM_full.mat" for number in range(count)]
    for file in map(Path, files):
        file.parent.mkdir()
        file.write_bytes(command_line.DEFAULT_FILE.read_bytes())
    return partial(command, "fit", *files, "--output", "study.nc", "--overwrite")


def run_study(_: int) -> Call:
    command("init", "study")
    folders = map(str, itertools.count())
    return partial(lambda: command("run", "study/study.toml", "--output", next(folders)))


CASES = {
    "compare, Gibbs": Case(on_evidences(vb.compare), "subjects", 12, 60, (peers.SPM_GIBBS,)),
    "compare, variational": Case(
        on_evidences(vb.compare, method="variational"),
        "subjects",
        12,
        60,
        (peers.SPM_VARIATIONAL, peers.VBA_VARIATIONAL),
    ),
    "compare groups": Case(on_evidences(two_groups), "subjects", 12, 60),
    "compare groups, variational": Case(
        on_evidences(two_groups, method="variational"), "subjects", 12, 60, (peers.VBA_GROUPS,)
    ),
    "compare conditions": Case(on_study(vb.compare_conditions), "subjects", 12, 60),
    "compare conditions, variational": Case(
        on_study(partial(vb.compare_conditions, method="variational")), "subjects", 12, 60, (peers.VBA_CONDITIONS,)
    ),
    "reduce to 28 models": Case(on_fits(vb.reduce, laterality.MODELS), "subjects", 12, 60, (peers.SPM_REDUCTION,)),
    "average parameters": Case(on_fits(vb.average_parameters), "subjects", 12, 60, (peers.SPM_AVERAGE,)),
    "average models": Case(on_study(lambda study: vb.average_models(study.select(visit=0))), "subjects", 12, 60),
    "PEB": Case(lambda subjects: partial(vb.peb, *group(subjects)), "subjects", 12, 60, (peers.SPM_PEB,)),
    "PEB, pruning": Case(on_peb(vb.PEB.prune), "subjects", 12, 60, (peers.SPM_PRUNING,)),
    "PEB, cross-validation": Case(on_peb(vb.PEB.leave_one_out), "subjects", 12, 60, (peers.SPM_CROSS_VALIDATION,)),
    "mixed effects": Case(
        on_study(lambda study: vb.mixed_effects(study.select(visit=0).fits("free"))), "subjects", 12, 60
    ),
    "retest": Case(on_study(lambda study: vb.retest(study, "free")), "subjects", 12, 60),
    "search over priors": Case(on_fits(partial(vb.search_priors, progress=False)), "subjects", 4, 12),
    "check by sampling": Case(lambda trials: partial(vb.check, vb.fit(*families.learner(trials))), "trials", 50, 200),
    "parameter recovery": Case(recovery, "simulations", 50, 200),
    "checkpoint": Case(new_checkpoint, "subjects", 30, 1000),
    "read a table": Case(read_trials, "rows", 1000, 12_000),
    "plot a DCM": Case(lambda scans: partial(draw, families.one_dcm(4, scans)()), "scans", 100, 200),
    "save and load": Case(on_study(save_and_load), "subjects", 12, 60),
    "report": Case(on_study(partial(vb.report, path="report.html", overwrite=True)), "subjects", 12, 60),
    "vbjax fit": Case(fit_files, "files", 1, 6),
    "vbjax run": Case(run_study, "", 0, 0),
    "vbjax --help": Case(lambda _: partial(command, "--help"), "", 0, 0),
}
