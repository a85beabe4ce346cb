"""Crafted files, each opened under a cap on memory. None may run code, read another file, or exhaust the memory."""

import hashlib
import json
import pickle
import subprocess
import sys
import zlib

import h5py
import numpy as np
import pytest

import vbjax as vb
from vbjax.io import bounded, checkpoints

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="caps the address space as Linux does")

OPEN_EACH = """
import json, resource, sys, warnings
import psutil, vbjax as vb, vbjax.behaviour.models, vbjax.io.checkpoints, vbjax.io.saving
vb.behaviour.q_learning()  # starts JAX's threads, which reserve much address space
cap = psutil.Process().memory_info().vms + 2**29
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
warnings.simplefilter("error", vb.FitWarning)
for path in sys.argv[1:]:
    try:
        found = vb.load(path)
        print(json.dumps(repr(list(getattr(found, "entries", {}).values()))))
    except (ValueError, vb.FitWarning) as error:
        print(json.dumps(str(error)))
"""


class Runs:
    def __init__(self, mark):
        self.mark = mark

    def __reduce__(self):
        return open, (str(self.mark), "w")


def saved(path, records=(), numbers=(0.0,), change=None):
    text = records if isinstance(records, bytes) else json.dumps(records).encode()
    with h5py.File(path, "w") as file:
        file.attrs.update(format="vbjax", format_version=1)
        file["numbers"] = np.asarray(numbers, float)
        change(file) if change else file.create_dataset(
            "records", data=np.frombuffer(text, np.uint8), compression="gzip"
        )


def checkpoint(folder, record, bounds=None):
    folder.mkdir()
    entry = [bounds or [0, len(record), 0, 0], [0.0, "converged", 1, "mode", ""]]
    whole = json.dumps(checkpoints.MARK | {"fits": {"a": entry}, "settled": {}}).encode() + b"\n" + record
    (folder / f"chunk-{hashlib.sha256(whole).hexdigest()[:32]}.vbjax").write_bytes(whole)
    (folder / checkpoints.LATEST).write_text(json.dumps(checkpoints.MARK | {"entries": 1}) + '\n["s", "m", "a", null]')


def understated(file):
    packer = zlib.compressobj(1)
    packed = b"".join(packer.compress(bytes(2**24)) for _ in range(48)) + packer.flush()
    file.create_dataset("records", (64,), "u1", chunks=(64,), compression="gzip").id.write_direct_chunk((0,), packed)


def sparse(path, size):
    with path.open("ab") as file:
        file.truncate(size)


def long_index(path):
    checkpoint(path, b"")
    sparse(path / "chunk-0.vbjax", 2**34)


def cases(mark, other):
    def fit(**fields):
        return [["Fit", fields]]

    def dataset(**options):
        return lambda path: saved(path, change=lambda file: file.create_dataset("records", dtype="u1", **options))

    command = [["os.system", {"command": f"touch {mark}"}]]
    copies = fit(trace=[{"array": [n, [10**5 - n], "i"]} for n in range(2000)])
    doubling = [["Precision", {"family": "fixed", "parameters": [{"record": n - 1}] * 2 * bool(n)}] for n in range(60)]
    return {
        "pickle": (lambda path: path.write_bytes(pickle.dumps(Runs(mark))), "not a file from vb.save"),
        "type": (lambda path: saved(path, command), "os.system"),
        "root": (lambda path: saved(path, [["Link", {}]]), "no fit or study"),
        "recipe": (lambda path: saved(path, fit(recipe=["exec", {"dict": []}])), "exec"),
        "arms": (lambda path: saved(path, fit(recipe=["q_learning", {"dict": [["arms", 10**9]]}])), "arms"),
        "nested": (lambda path: saved(path, b"[" * 10**6), "recursion"),
        "repeated text": (lambda path: saved(path, fit(trace={"array": [0, ["a", 10**10], "f"]})), "array"),
        "copies": (lambda path: saved(path, copies, np.zeros(10**5)), "array"),
        "doubling key": (lambda path: saved(path, doubling + fit(settings={"dict": [[{"record": 59}, 1]]})), "key"),
        "doubling recipe": (lambda path: saved(path, doubling + fit(recipe=["x", {"record": 59}])), "recipe"),
        "declared": (dataset(shape=(2**40,), chunks=(64,)), "would unpack"),
        "wide chunk": (dataset(shape=(8,), maxshape=(None,), chunks=(2**31,)), "would unpack"),
        "packed": (lambda path: saved(path, b"[" + b"[]," * 2**23), "would unpack"),
        "understated": (lambda path: saved(path, change=understated), "more than it declares"),
        "external": (dataset(shape=(4,), external=[(str(other), 0, 4)]), "not a plain vector"),
        "link": (
            lambda path: saved(path, change=lambda file: file.update(records=h5py.ExternalLink(other, "records"))),
            "does not itself hold",
        ),
        "large": (lambda path: sparse(path, bounded.LARGEST_FILE + 1), "the limit is 16 GiB"),
        "stored pickle": (lambda path: checkpoint(path, pickle.dumps(Runs(mark))), "cannot be read"),
        "stored type": (lambda path: checkpoint(path, json.dumps(command).encode() + b"\0"), "os.system"),
        "stored bounds": (lambda path: checkpoint(path, b"[]", [0, 2**40, 0, 0]), "points outside"),
        "stored text": (lambda path: checkpoint(path, b"[" + b"[]," * 2**23), "over the limit"),
        "stored index": (long_index, "no index within"),
    }


def test_each_hostile_file_is_refused_by_name_within_the_cap(tmp_path):
    pytest.importorskip("psutil")
    mark, other = tmp_path / "ran", tmp_path / "other.nc"
    vb.save(vb.Study({("a", "m"): "unreadable"}), other)
    crafted = cases(mark, other)
    paths = [tmp_path / str(number) for number in range(len(crafted))]
    for path, (write, _) in zip(paths, crafted.values(), strict=True):
        write(path)
    run = subprocess.run([sys.executable, "-c", OPEN_EACH, other, *paths], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    honest, *messages = map(json.loads, run.stdout.splitlines())
    assert honest == "['unreadable']" and not mark.exists()
    wrong = {
        name: message
        for (name, (_, words)), message in zip(crafted.items(), messages, strict=True)
        if words not in message.replace(str(tmp_path), "")
    }
    assert not wrong
