"""The 60 laterality subjects, in vbjax and in SPM under Octave on the same cores.

    python -m benchmarks.beside_spm REFERENCE_FOLDER SPM_FOLDER [--subjects N]

SPM runs one single-threaded process per core. Its time is the CPU time inside spm_dcm_estimate over the number of
cores, which credits it with perfect scheduling. Ours is the wall time of the whole `fit_many` call.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from joblib import cpu_count

import vbjax as vb
from benchmarks import laterality, octave
from benchmarks.timing import timed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("reference", type=Path)
    parser.add_argument("spm", type=Path)
    parser.add_argument("--subjects", type=int, default=60)
    options = parser.parse_args()
    data = dict(list(laterality.recordings(options.reference).items())[: options.subjects])

    ours = {}
    for search in "spm", "default":
        ours[search] = own = timed(partial(vb.fit_many, laterality.MODEL, data, search=search, progress=False), 9)
        print(f"vbjax, search={search}: first {own.first:.2f} s, warm {own.warm:.2f} s", flush=True)

    study = ours["spm"].result
    with ThreadPoolExecutor(cpu_count()) as pool:
        fitted = pool.map(partial(octave.spm_fit, options.spm), study.fits("model").values())
        seconds, evidences = zip(*fitted, strict=True)
    theirs = sum(seconds) / min(cpu_count(), len(data))
    has_mex = all((options.spm / f"{name}.mex").exists() for name in ("spm_vec", "spm_unvec", "spm_cat"))
    print(
        f"SPM under Octave, {'with' if has_mex else 'without'} compiled spm_vec, spm_unvec and spm_cat: {theirs:.0f} s"
    )
    for search, (_, first, warm) in ours.items():
        print(f"search={search}: {theirs / warm:.0f} times as fast warm, {theirs / first:.0f} times on the first call")
    gaps = abs(study.free_energy["model"] - np.array(evidences))
    print(f"F within 0.1 of this run of SPM in {(gaps < 0.1).sum()} of {len(data)}; worst {gaps.max():.2f}")


if __name__ == "__main__":
    main()
