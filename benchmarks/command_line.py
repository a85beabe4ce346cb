"""`vbjax fit` on one file as a whole process, with an empty cache and then a full one; and starting up, beside JAX.

python -m benchmarks.command_line [FILE]
"""

import os
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

DEFAULT_FILE = Path(__file__).parents[1] / "tests" / "data" / "DCM_action_e2.mat"


def main() -> None:
    file = sys.argv[1] if len(sys.argv) > 1 else DEFAULT_FILE
    with tempfile.TemporaryDirectory() as home:
        environment = os.environ | {"HOME": home, "XDG_CACHE_HOME": home}
        for name in "first time", "with the cache":
            command = [sys.executable, "-m", "vbjax", "fit", file, "-o", Path(home) / "fit.nc", "--overwrite"]
            began = time.perf_counter()
            subprocess.run(command, env=environment, capture_output=True, check=True)
            print(f"{name}: {time.perf_counter() - began:.1f} s")
    importing = _quickest("-c", "import jax")
    for words in ("-m", "vbjax", "--help"), ("-c", "import vbjax"), ("-c", "import vbjax; vbjax.fit"):
        seconds = _quickest(*words)
        print(
            f"{words[-1]}: {seconds:.3f} s, which is {seconds / importing:.2f} of the {importing:.3f} s of import jax"
        )


def _quickest(*words: str) -> float:
    return min(
        timeit.repeat(lambda: subprocess.run([sys.executable, *words], capture_output=True, check=True), number=1)
    )


if __name__ == "__main__":
    main()
