"""How long a report takes, and how large it is: python -m benchmarks.report FOLDER [--subjects N]

Two DCMs of four regions for each subject, with a comparison and PEB. Subjects past the 90th repeat earlier ones' fits.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import vbjax as vb
from benchmarks import action_study


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the page is written, over any earlier one")
    parser.add_argument("--subjects", type=int, default=60)
    options = parser.parse_args()
    warnings.simplefilter("ignore", vb.FitWarning)
    space, data = action_study.models("estimated_noise"), list(action_study.recordings().values())[: options.subjects]
    fitted = vb.fit_many({name: space[name] for name in ("E1", "E2")}, data, progress=False)
    names = [f"sub-{number + 1:04}" for number in range(options.subjects)]
    study = vb.Study(
        {(name, model): fitted[at % len(data), model] for at, name in enumerate(names) for model in fitted.models}
    )
    design = pd.DataFrame({"age": np.random.default_rng(0).uniform(20, 80, len(names))}, names)
    comparison, effects = vb.compare(study, method="variational"), vb.peb(study.fits("E2"), design)
    began, used = time.perf_counter(), time.process_time()
    path = options.folder / f"report_{options.subjects}.html"
    page = vb.report(study, path, comparison=comparison, effects=effects, overwrite=True)
    seconds, used = time.perf_counter() - began, time.process_time() - used
    print(f"{page}: {seconds:.1f} s ({used:.1f} s of CPU), imports included; {page.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
