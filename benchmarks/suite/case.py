"""What a case of the suite is."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

SIZES = ("small", "usual", "large")  # large is ten times the usual
Call = partial[Any]


class Peer(NamedTuple):
    name: str
    seconds: Callable[[Call, Path], float]  # on the inputs of our call, from the folder that the user named for it
    largest: str = "usual"  # of the sizes; beyond it the peer would take many minutes


class Case(NamedTuple):
    build: Callable[[int], Call]  # makes the inputs, untimed, in an empty working folder; returns the call to time
    unit: str
    small: int
    usual: int
    peers: tuple[Peer, ...] = ()

    def size(self, name: str) -> int:
        return (self.small, self.usual, 10 * self.usual)[SIZES.index(name)]
