"""How every benchmark times a call."""

import math
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple


class Timing(NamedTuple):
    result: Any
    first: float
    warm: float  # the median of the later calls; NaN if there was none


def timed(
    call: Callable[[], Any], repeats: int = 0, budget: float = math.inf, clock: Callable[[], float] = time.perf_counter
) -> Timing:
    """Calls once and then `repeats` more times, but starts no call after `budget` seconds."""
    seconds: list[float] = []
    while len(seconds) <= repeats and sum(seconds) < budget:
        result = None  # or two results would count towards the peak memory
        began = clock()
        result = call()
        seconds.append(clock() - began)
    return Timing(result, seconds[0], statistics.median(seconds[1:] or [math.nan]))
