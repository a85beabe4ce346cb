"""The 4,320-fit workload through `vb.fit_many`: python -m benchmarks.workload [--repeats N] [--seed N]

The clock covers the whole call: preparing the problems, fitting, and building the results.
"""

import argparse
import resource
import warnings
from functools import partial

import jax

import vbjax as vb
from benchmarks import action_study
from benchmarks.timing import timed

SETTINGS = [("spm", "spm"), ("spm", "default"), ("estimated_noise", "default")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=1, help="warm calls; the median is reported")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore", vb.FitWarning)
    data = action_study.recordings(options.seed)
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}")
    print("priors           search   first (s)  warm (s)  iterations  most  converged  peak host memory (GB)")
    for priors, search in SETTINGS:
        fit_all = partial(vb.fit_many, action_study.models(priors), data, search=search, progress=False)
        study, first, warm = timed(fit_all, options.repeats)
        table = study.summary()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(
            f"{priors:16} {search:8} {first:9.2f} {warm:9.2f} {table.iterations.mean():11.1f} "
            f"{table.iterations.max():5} {(table.status == 'converged').sum():5}/{len(table)} {peak:10.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
