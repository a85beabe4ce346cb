"""`vbjax fit` on one file as a whole process, with an empty cache and then a full one.

python -m benchmarks.command_line [FILE]
"""

import os
import subprocess
import sys
import tempfile
import time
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


if __name__ == "__main__":
    main()
