import os
import re
import signal
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import vbjax as vb
from tests.support import cell, line, line_data, network, recording, write
from tests.workflow import test_fit_checkpoints as stored
from tests.workflow.test_fit_checkpoints import assert_same, models, subjects

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    local = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path_factory.mktemp("dask"))}
    quiet = {"scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=2, **local, **quiet) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_a_cluster_gives_the_local_fits(client):
    given = models()
    study = vb.fit_many(given, subjects(), client=client.scheduler.address)
    assert_same(study, vb.fit_many(given, subjects()), atol=1e-10)
    assert study["sub-0", "flat"].model is given["flat"]


def test_a_checkpoint_passes_between_a_laptop_and_a_cluster(client, tmp_path):
    data = {("a", 1): recording(0), ("a", 2): recording(1), ("b", 1): "not data"}
    vb.fit_many(network(), {"first": data["a", 1]}, checkpoint=tmp_path)
    for options, reused in ({"client": client}, 1), ({}, 2):
        with pytest.warns(vb.FitWarning, match="A DCM needs data"):
            study = vb.fit_many(network(), data, checkpoint=tmp_path, **options)
        assert study.reused == reused
    assert study["a", 2, "model"].free_energy == pytest.approx(vb.fit(network(), data["a", 2]).free_energy, abs=1e-7)


def test_a_global_that_the_workers_lack_is_refused(client, monkeypatch):
    monkeypatch.setattr(stored, "GAIN", 2.0)
    with pytest.raises(RuntimeError, match="computes something else on the workers"):
        vb.fit_many(replace(line(), observe=stored.Scaled()), subjects(2), client=client)


def read_or_die(seed, mark):
    if seed == 20 and not mark.exists():
        mark.write_text(distributed.get_worker().address)  # raises anywhere but on a worker
        os.kill(os.getpid(), signal.SIGKILL)
    return line_data(seed)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_worker_loses_nothing(client, tmp_path):
    mark = tmp_path / "killed"
    data = {f"sub-{n}": partial(read_or_die, n, mark) for n in range(40)}
    study = vb.fit_many(models(), data, client=client, checkpoint=tmp_path / "fits", chunk_size=2)
    assert mark.read_text() not in client.nthreads()
    assert_same(study, vb.fit_many(models(), subjects(40)), atol=1e-10)


class LocalJobs(distributed.LocalCluster):
    """As a `SLURMCluster`, it has no workers until jobs are asked for."""

    def __init__(self, *, queue, cores, processes, memory, walltime, job_script_prologue):
        local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "processes": False}
        quiet = {"scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
        super().__init__(n_workers=0, threads_per_worker=cores // processes, **local, **quiet)

    def scale(self, n=0, jobs=0):
        return super().scale(min(jobs, 1))


def test_the_manuals_slurm_script_runs(tmp_path, monkeypatch):
    onsets = np.zeros((1, 1), [(field, object) for field in ("name", "dt", "u")])
    onsets[0, 0] = cell(["photic"]), 0.125, np.arange(672.0)[:, None] // 80 % 2
    for seed, subject in enumerate(["sub-01", "sub-02"]):
        write(tmp_path / "GLM" / subject / "SPM.mat", SPM={"Sess": {"U": onsets}, "xY": {"RT": 2.0}})
        for region, series in zip(["V1", "V5"], np.random.default_rng(seed).normal(size=(2, 40, 1)), strict=True):
            write(tmp_path / "GLM" / subject / f"VOI_{region}_1.mat", xY={"name": region, "u": series})
    (script,) = re.findall(r"```py\n(.*?)```", (Path(__file__).parents[2] / "docs/clusters.md").read_text(), re.DOTALL)
    monkeypatch.setitem(sys.modules, "dask_jobqueue", SimpleNamespace(SLURMCluster=LocalJobs))
    monkeypatch.chdir(tmp_path)
    exec(script, names := {})
    assert_same(vb.load("fits"), vb.fit_many(names["model"], names["data"]), atol=1e-7)
    assert "sub-02" in Path("report.html").read_text()


def test_a_client_of_the_wrong_kind_is_named():
    with pytest.raises(TypeError, match="Client or an address; got int"):
        vb.fit_many(line(), subjects(1), client=4)


SEVERAL_DEVICES = """
import jax, numpy as np
import vbjax as vb
from tests.support import line, line_data
from vbjax.inference import batching

data = [line_data(seed) for seed in range(50)]
expected = vb.fit_many(line(), data).free_energy
used, fetch = set(), jax.device_get
jax.device_get = lambda outcome: used.update(outcome.trace.devices()) or fetch(outcome)
batching.on_cpu, batching.GPU_WIDTH = lambda: False, 2
np.testing.assert_allclose(vb.fit_many(line(), data).free_energy, expected, atol=1e-9, rtol=0)
assert used == set(jax.devices()) and len(used) == 3, used
used.clear()
with jax.default_device(jax.devices()[1]):
    vb.fit_many(line(), data)
assert used == {jax.devices()[1]}, used
"""


def test_every_device_takes_a_share_unless_one_is_chosen():
    subprocess.run([sys.executable, "-c", SEVERAL_DEVICES], env=os.environ | {"JAX_NUM_CPU_DEVICES": "3"}, check=True)
