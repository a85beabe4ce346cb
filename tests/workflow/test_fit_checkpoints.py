import errno
import os
import subprocess
import sys
import weakref
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vbjax as vb
from tests.support import REGIONS, line, line_data, network, recording
from vbjax.io import checkpoints
from vbjax.workflow import identity, job

GAIN = 1.0
BOOKKEEPING = (checkpoints.LOCK, checkpoints.LATEST, checkpoints.OF_THIS_RELEASE)


def models():
    return {"line": line(), "flat": line(slope=0)}


def subjects(count=6):
    return {f"sub-{n}": line_data(n) for n in range(count)}


def assert_same(study, expected, atol=0.0):
    assert list(study.entries) == list(expected.entries)
    for key, fit in expected.entries.items():
        np.testing.assert_allclose(study[key].free_energy, fit.free_energy, atol=atol, rtol=0)
        np.testing.assert_allclose(study[key].posterior.vector, fit.posterior.vector, atol=atol, rtol=0)
        np.testing.assert_allclose(study[key].posterior.covariance, fit.posterior.covariance, atol=atol, rtol=0)
        assert (study[key].reason, study[key].fingerprint) == (fit.reason, fit.fingerprint)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.name not in BOOKKEEPING}


@pytest.fixture
def searches(monkeypatch):
    """How many searches each batch held."""
    counts, run = [], job.batching.run
    monkeypatch.setattr(job.batching, "run", lambda tasks, *rest: counts.append(len(tasks)) or run(tasks, *rest))
    return counts


def test_a_stored_study_is_the_plain_one_and_is_not_fitted_twice(tmp_path, searches, monkeypatch):
    monkeypatch.setattr(checkpoints, "FITS_IN_A_FILE", 3)
    given = models()
    plain, study = vb.fit_many(given, subjects()), vb.fit_many(given, subjects(), checkpoint=tmp_path, chunk_size=4)
    assert_same(study, plain)
    assert study.summary().equals(plain.summary()) and study.parameters().equals(plain.parameters())
    assert study["sub-1", "flat"].model is given["flat"]
    assert study.select(models="flat").free_energy.equals(plain.free_energy[["flat"]])
    assert vb.compare(study).frequency.equals(vb.compare(plain).frequency)
    before = contents(tmp_path)
    searches.clear()
    again = vb.fit_many(models(), subjects(), checkpoint=tmp_path)
    assert (study.reused, again.reused, searches) == (0, 12, [])
    assert contents(tmp_path) == before
    assert_same(again, plain)


def test_the_last_study_opens_without_its_models_or_data(tmp_path):
    with pytest.raises(FileNotFoundError, match="no finished study"):
        vb.load(tmp_path)
    vb.fit_many(models(), subjects(), checkpoint=tmp_path)
    with pytest.warns(vb.FitWarning):
        study = vb.fit_many(models(), {("a", np.int64(1)): line_data(), ("b\n", 2): None}, checkpoint=tmp_path)
    vb.save(vb.load(tmp_path), tmp_path / "study.nc")
    opened = vb.load(tmp_path / "study.nc")
    assert opened.summary().equals(study.summary())
    assert_same(opened.select(subjects="a"), study.select(subjects="a"))


def test_an_upgrade_fits_afresh_and_the_earlier_study_still_opens(tmp_path, monkeypatch):
    earlier, own_list = vb.fit_many(models(), subjects(), checkpoint=tmp_path), checkpoints.OF_THIS_RELEASE
    monkeypatch.setattr(vb, "__version__", "99.0")
    monkeypatch.setattr(checkpoints, "OF_THIS_RELEASE", "version-99.0.vbjax")
    assert_same(vb.load(tmp_path), earlier)
    later = vb.fit_many(models(), subjects(2), checkpoint=tmp_path)
    assert later.reused == 0
    assert_same(vb.load(tmp_path), later)
    assert_same(vb.load(tmp_path / own_list, model=models()), earlier)


def test_a_change_refits_what_it_touches_and_overwrites_nothing(tmp_path, searches):
    vb.fit_many(models(), subjects(), checkpoint=tmp_path)
    before, nudged = contents(tmp_path), line_data(2)
    nudged = vb.Data({"y": np.nextafter(nudged["y"], 9)}, nudged.inputs)  # too little for a fingerprint to show
    for changed, data, options, expected in [
        (models() | {"line": line(slope=dist.Normal(0, 3))}, subjects(), {}, 6),
        (models() | {"line": line(5.0)}, subjects(), {}, 6),
        (models(), subjects() | {"sub-2": nudged}, {}, 2),
        (models(), subjects() | {"sub-3": vb.Data(line_data(3).observations, line_data(4).inputs)}, {}, 2),
        (models(), {"new": line_data(9)} | subjects(), {}, 2),
        (models(), subjects(), {"max_iterations": 50}, 12),
        (models(), subjects(), {"start": {"base": 0.2}}, 12),
        ({"renamed": line()}, list(subjects().values()), {}, 0),
        (models(), subjects(), {}, 0),
    ]:
        searches.clear()
        study = vb.fit_many(changed, data, checkpoint=tmp_path, **options)
        assert sum(searches) == expected == len(study.entries) - study.reused
        assert_same(study, vb.fit_many(changed, data, **options), atol=1e-10)
    assert before.items() <= contents(tmp_path).items()


@dataclass(frozen=True)
class Scaled:
    def __call__(self, x, p, u):
        return {"y": GAIN * p["slope"] * u["x"]}


@pytest.mark.parametrize(
    "change",
    [
        {"observe": Scaled()},
        {"observe": lambda x, p, u: {"y": jax.jit(times_gain)(p["slope"]) * u["x"]}},
        {"prepare": lambda data: vb.Data(data.observations, {"x": GAIN * data["x"]})},
    ],
)
def test_a_global_that_a_function_reads_is_part_of_the_model(change, tmp_path, monkeypatch):
    model = replace(line(slope=vb.Normal(0, 2), base=0), **change)
    first = vb.fit_many(model, subjects(2), checkpoint=tmp_path)
    monkeypatch.setitem(globals(), "GAIN", 2.0)
    second = vb.fit_many(model, subjects(2), checkpoint=tmp_path)
    assert second.reused == 0
    assert second["sub-0", "model"].posterior.mean["slope"] == pytest.approx(
        first["sub-0", "model"].posterior.mean["slope"] / 2, rel=0.01
    )


@dataclass(frozen=True)
class Sharp(vb.Source):
    def log_likelihood(self, prediction, value):
        return -GAIN * (prediction - value) ** 2

    def draw(self, key, prediction):
        return prediction


def test_a_global_that_a_source_reads_is_part_of_the_model(tmp_path, monkeypatch):
    model, data = replace(line(slope=0), sources={"y": Sharp()}), line_data()
    for gain in 1.0, 2.0:
        monkeypatch.setitem(globals(), "GAIN", gain)
        base = vb.fit_many(model, [data], checkpoint=tmp_path)[0, "model"].posterior.mean["base"]
        assert base == pytest.approx(2 * gain * data["y"].sum() / (2 * gain * data.steps + 1), abs=1e-4)


def times_gain(value):
    return GAIN * value


def test_subjects_of_any_length_share_one_trace_of_the_model(tmp_path, monkeypatch):
    traced, trace = [], identity.trace
    monkeypatch.setattr(identity, "trace", lambda *arguments: traced.append(1) or trace(*arguments))
    data = [line_data(steps=steps) for steps in (30, 45, 60)]
    vb.fit_many(line(), data, checkpoint=tmp_path)
    assert len(traced) == 1
    assert vb.fit_many(line(), data[::-1], checkpoint=tmp_path).reused == 3


def test_a_model_that_calls_back_is_never_reused(tmp_path):
    def observe(x, p, u):
        return {"y": p["slope"] * jax.pure_callback(times_gain, u["x"], u["x"], vmap_method="expand_dims")}

    for _ in range(2):
        with pytest.warns(vb.FitWarning, match="cannot tell whether 'model' has changed"):
            assert vb.fit_many(replace(line(), observe=observe), subjects(1), checkpoint=tmp_path).reused == 0


def test_a_restart_follows_the_siblings_that_are_present(tmp_path):
    def wave(centre):
        return vb.Model(
            observe=lambda x, p, u: {"y": jnp.sin(p["rate"] * u["x"])},
            priors={"rate": vb.Normal(centre, 3)},
            sources={"y": vb.Gaussian(25.0)},
        )

    x = np.linspace(0, 6, 30)
    data, both = [vb.Data({"y": np.sin(5 * x)}, {"x": x})], {"far": wave(1), "near": wave(5)}
    alone = vb.fit_many({"far": both["far"]}, data, checkpoint=tmp_path)
    for reused in 1, 2:
        together = vb.fit_many(both, data, checkpoint=tmp_path)
        assert together.reused == reused and together[0, "far"].settings["restarted_from"] == "near"
        assert_same(together, vb.fit_many(both, data))
    assert together[0, "far"].free_energy > alone[0, "far"].free_energy + 100
    assert_same(vb.fit_many({"far": both["far"]}, data, checkpoint=tmp_path), alone)


def test_dcms_are_known_by_structure_priors_and_timing(tmp_path):
    given = {"full": network(), "null": vb.dcm.DCM(REGIONS, ["V1 -> V5 -> SPC"], {"photic": ["V1"]})}
    data = {"a": recording(0), "b": recording(1)}
    study = vb.fit_many(given, data, checkpoint=tmp_path)
    assert_same(study, vb.fit_many(given, data))
    assert vb.diagnose(study)["variance_explained"].min() > 10
    assert vb.fit_many(given, {"a": recording(0), "b": recording(1)}, checkpoint=tmp_path).reused == 4
    assert vb.fit_many(given | {"full": network(priors="spm")}, data, checkpoint=tmp_path).reused == 2
    assert vb.fit_many(given, data | {"b": data["b"].replace(echo_time=0.03)}, checkpoint=tmp_path).reused == 2


@pytest.mark.parametrize("model", [vb.gfa.GFA(3), vb.mdlag.MDLAG(2, bin_width=20.0)], ids=["GFA", "mDLAG"])
def test_latent_models_are_known_by_their_settings_and_each_array(model, tmp_path):
    def groups(seed):
        random, shape = np.random.default_rng(seed), (12, 10) if isinstance(model, vb.mdlag.MDLAG) else (120,)
        latent = np.cumsum(random.normal(size=(*shape, 1)), axis=-2) / 3
        arrays = {name: latent * random.normal(size=4) + random.normal(size=(*shape, 4)) for name in "ab"}
        return {name: list(own) if own.ndim == 3 else pd.DataFrame(own) for name, own in arrays.items()}

    study = vb.fit_many(model, [groups(0), groups(1)], checkpoint=tmp_path)
    expected = vb.fit(model, groups(1))
    assert study[1, "model"].summary().equals(expected.summary())
    assert study[1, "model"].score() == pytest.approx(expected.score(), abs=1e-12)
    changed = groups(1)
    if isinstance(changed["b"], list):
        changed["b"][3][0, 0] += 0.1
    else:
        changed["b"].columns = list("wxyz")
    assert vb.fit_many(model, [groups(0), changed], checkpoint=tmp_path).reused == 1
    assert vb.fit_many(replace(model, latents=4), [groups(0)], checkpoint=tmp_path).reused == 0
    text = vb.report(study, tmp_path / "report.html").read_text()
    assert f"ELBO={expected.free_energy:.3f}" in text and "<table" in expected._repr_html_()


def test_lazy_data_are_dropped_with_their_chunk_and_a_bad_file_is_one_failure(tmp_path):
    alive, most = weakref.WeakSet(), []

    def read(seed):
        if seed == 7:
            raise FileNotFoundError("no events.tsv")
        alive.add(data := line_data(seed))
        most.append(len(alive))
        return data

    with pytest.warns(vb.FitWarning, match="no events"):
        study = vb.fit_many(models(), [partial(read, seed) for seed in range(40)], checkpoint=tmp_path, chunk_size=4)
    assert list(study.failures) == [(7, "line"), (7, "flat")] and study.converged.sum().sum() == 78
    assert max(most) <= 5 and not alive


def test_a_second_run_is_refused_while_the_first_holds_the_folder(tmp_path):
    with checkpoints.Checkpoint(tmp_path).opened(), pytest.raises(BlockingIOError, match="Another run"):
        vb.fit_many(line(), subjects(1), checkpoint=tmp_path)
    assert vb.fit_many(line(), subjects(1), checkpoint=tmp_path).converged.all().all()


def test_a_full_disk_loses_only_the_chunk_in_progress(tmp_path, monkeypatch):
    def fsync(_):
        if len(list(tmp_path.glob(checkpoints.CHUNKS))) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space.*8 fits already there are safe"):
        patch.setattr(os, "fsync", fsync)
        vb.fit_many(models(), subjects(), checkpoint=tmp_path, chunk_size=2)
    assert len(contents(tmp_path)) == 2
    study = vb.fit_many(models(), subjects(), checkpoint=tmp_path, chunk_size=2)
    assert study.reused == 8
    assert_same(study, vb.fit_many(models(), subjects()))


KILLED = """
import os, signal, sys
import vbjax as vb
from tests.workflow.test_fit_checkpoints import models, subjects
written = []
os.fsync = lambda file: written.append(file) if len(written) < 2 else os.kill(os.getpid(), signal.SIGKILL)
vb.fit_many(models(), subjects(), checkpoint=sys.argv[1], chunk_size=2)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_run_killed_while_writing_resumes_in_another_process(tmp_path):
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path], check=False).returncode == -9
    assert len(contents(tmp_path)) == 3
    study = vb.fit_many(models(), subjects(), checkpoint=tmp_path, chunk_size=2)
    assert study.reused == 8 and not list(tmp_path.glob("*.partial"))
    assert_same(study, vb.fit_many(models(), subjects()))


@given(place=st.floats(0, 1, exclude_max=True), is_cut=st.booleans())
def test_any_damage_to_a_file_is_noticed_and_repaired(tmp_path_factory, place, is_cut):
    folder, data = tmp_path_factory.mktemp("damaged"), {"a": recording(0)}
    expected = vb.fit_many(network(), data, checkpoint=folder)["a", "model"].free_energy
    (file,) = folder.glob(checkpoints.CHUNKS)
    whole = file.read_bytes()
    at = int(place * len(whole))
    file.write_bytes(whole[:at] + (b"" if is_cut else bytes([whole[at] ^ 1]) + whole[at + 1 :]))
    with pytest.warns(vb.FitWarning, match="cannot be used"):
        study = vb.fit_many(network(), data, checkpoint=folder)
    assert study.reused == 0 and study["a", "model"].free_energy == expected


def test_names_never_reach_the_file_system_and_other_files_are_left_alone(tmp_path):
    folder = tmp_path / "results"
    folder.mkdir()
    (folder / "notes.txt").write_text("mine")
    study = vb.fit_many({"../x": line()}, {"../../y": line_data(), "<script>": line_data(1)}, checkpoint=folder)
    assert study.subjects == ["../../y", "<script>"] and list(tmp_path.iterdir()) == [folder]
    assert contents(folder)["notes.txt"] == b"mine" and len(contents(folder)) == 2
    with pytest.raises(NotADirectoryError, match="is a file"):
        vb.fit_many(line(), subjects(1), checkpoint=folder / "notes.txt")
    next(folder.glob(checkpoints.CHUNKS)).unlink()
    with pytest.raises(ValueError, match="cannot be read from the checkpoint"):
        study["<script>", "../x"]
