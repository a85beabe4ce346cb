"""The 60 laterality subjects, in vbjax and in SPM under Octave on the same cores.

    python -m benchmarks.beside_spm REFERENCE_FOLDER SPM_FOLDER [--subjects N]

SPM runs one single-threaded process per core. Its time is the CPU time inside spm_dcm_estimate over the number of
cores, which credits it with perfect scheduling. Ours is the wall time of the whole `fit_many` call.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import scipy.io
from joblib import cpu_count

import vbjax as vb
from benchmarks import laterality

# Octave lacks this MATLAB function, which SPM calls to turn a name into a handle.
FCNCHK = "function f = fcnchk(f, varargin)\n  if ischar(f), f = str2func(f); end\nend\n"
ESTIMATE = (
    "warning('off', 'all'); spm_get_defaults('cmdline', true); load('in.mat'); began = cputime;"
    "DCM = spm_dcm_estimate(DCM); seconds = cputime - began; F = DCM.F; save('-v7', 'out.mat', 'seconds', 'F');"
)


def run_spm(spm: Path, data: vb.dcm.Recording) -> tuple[float, float]:
    """SPM's CPU seconds and free energy."""
    model = laterality.MODEL
    structure = {
        **{name: getattr(model, name).astype(float) for name in "abc"},
        "U": {"u": data.input_matrix, "dt": data.bin_width, "name": np.array(list(data.inputs), object)},
        "Y": {"y": data.bold, "dt": data.tr, "X0": data.confounds},
        "delays": data.delays[:, None],
        "options": {"nograph": 1.0},
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "fcnchk.m").write_text(FCNCHK)
        scipy.io.savemat(folder / "in.mat", {"DCM": structure})
        command = ["octave", "--no-gui", "--quiet", "--path", str(spm.resolve()), "--eval", ESTIMATE]
        threads = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
        subprocess.run(command, cwd=folder, env=os.environ | threads, capture_output=True, check=True)
        result = scipy.io.loadmat(folder / "out.mat", squeeze_me=True)
    return float(result["seconds"]), float(result["F"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("reference", type=Path)
    parser.add_argument("spm", type=Path)
    parser.add_argument("--subjects", type=int, default=60)
    options = parser.parse_args()
    data = dict(list(laterality.recordings(options.reference).items())[: options.subjects])

    ours, studies = {}, {}
    for search in "spm", "default":
        seconds = []
        for _ in range(6):
            began = time.perf_counter()
            studies[search] = vb.fit_many(laterality.MODEL, data, search=search, progress=False)
            seconds.append(time.perf_counter() - began)
        ours[search] = seconds[0], statistics.median(seconds[1:])
        print(f"vbjax, search={search}: first {seconds[0]:.2f} s, warm {ours[search][1]:.2f} s", flush=True)

    with ThreadPoolExecutor(cpu_count()) as pool:
        seconds, evidences = zip(*pool.map(partial(run_spm, options.spm), data.values()), strict=True)
    theirs = sum(seconds) / min(cpu_count(), len(data))
    has_mex = all((options.spm / f"{name}.mex").exists() for name in ("spm_vec", "spm_unvec", "spm_cat"))
    print(
        f"SPM under Octave, {'with' if has_mex else 'without'} compiled spm_vec, spm_unvec and spm_cat: {theirs:.0f} s"
    )
    for search, (first, warm) in ours.items():
        print(f"search={search}: {theirs / warm:.0f} times as fast warm, {theirs / first:.0f} times on the first call")
    gaps = abs(studies["spm"].free_energy["model"] - np.array(evidences))
    print(f"F within 0.1 of this run of SPM in {(gaps < 0.1).sum()} of {len(data)}; worst {gaps.max():.2f}")


if __name__ == "__main__":
    main()
