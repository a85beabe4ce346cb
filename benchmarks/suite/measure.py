"""One measurement, in a process of its own with an empty compilation cache, so that a first call is really a first."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import vbjax as vb
from benchmarks.memory import peak_megabytes
from benchmarks.suite import families, tools
from benchmarks.timing import timed

CASES = families.CASES | tools.CASES
LONG = 60  # seconds of calls, after which a case is not called again
ROOT = Path(__file__).parents[2]


def measure(timeout: float, **request: Any) -> dict[str, Any]:
    """The figures that `here` gives; or a `note` that says why there are none."""
    with tempfile.TemporaryDirectory() as scratch:
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
            "JAX_COMPILATION_CACHE_DIR": str(Path(scratch, "compiled")),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            "MPLBACKEND": "Agg",
        }
        command, pipe = [sys.executable, "-m", __name__, json.dumps(request)], subprocess.PIPE
        with subprocess.Popen(
            command, cwd=scratch, env=environment, stdout=pipe, stderr=pipe, text=True, process_group=0
        ) as process:
            try:
                output, errors = process.communicate(timeout=timeout)
            except subprocess.TimeoutExpired:
                return {"note": f"stopped after {timeout:g} s"}
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)  # with any Octave that it started
    if process.returncode:
        return {"note": f"failed: {(errors.strip().splitlines() or [process.returncode])[-1]}"}
    return json.loads(output.splitlines()[-1])


def here(name: str, size: int, repeats: int, peer: str | None = None, folder: str = "") -> dict[str, Any]:
    warnings.simplefilter("ignore", vb.FitWarning)
    call = CASES[name].build(size)
    if peer is not None:
        (chosen,) = (own for own in CASES[name].peers if own.name == peer)
        return {"peer": peer, "peer_seconds": chosen.seconds(call, Path(folder))}
    result, first, warm = timed(call, repeats, LONG)
    peak = peak_megabytes(tools.STATUS) if tools.STATUS.exists() else peak_megabytes()
    return {"first": first, "warm": warm, "peak_mb": peak, "note": _outcome(result)}


def _outcome(result: Any) -> str:
    """So that nobody takes a quick failure for speed."""
    if isinstance(result, vb.Study):
        return f"{len(result.failures)} did not converge" * bool(result.failures)
    if hasattr(result, "iterations") and hasattr(result, "status"):
        return f"{result.iterations} iterations" + f", {result.status}" * (not result.converged)
    return ""


if __name__ == "__main__":
    print(json.dumps(here(**json.loads(sys.argv[1]))))
