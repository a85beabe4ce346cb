"""A process's peak memory, on Linux. `getrusage` will not do: a child inherits its parent's peak."""

import re
from pathlib import Path

OWN_STATUS = Path("/proc/self/status")


def peak_megabytes(status: Path = OWN_STATUS) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", status.read_text())[0]) * 1024 / 1e6
