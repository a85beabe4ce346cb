"""What the driver asks of a step rule."""

from enum import IntEnum
from typing import Any, ClassVar, NamedTuple, Protocol

from jax import Array

from vbjax.inference.evaluation import Evaluation


class Verdict(IntEnum):
    RUNNING = 0
    CONVERGED = 1
    ITERATION_LIMIT = 2
    STALLED = 3
    FAILED = 4


class Proposal(NamedTuple):
    step: Array  # from the best point
    memory: Any
    verdict: Array


class Rule(Protocol):
    """Hashable, since compilation is keyed on it."""

    name: ClassVar[str]
    converged: ClassVar[str]  # the stopping criterion, in words
    steps_confounds: ClassVar[bool]  # if not, the confound weights are at their best at every point

    @property
    def max_iterations(self) -> int: ...

    def start(self, point: Array) -> Any:
        """The rule's memory before its first iteration."""

    def accepts(self, best: Evaluation, trial: Evaluation, iteration: Array) -> Array:
        """Whether a finite `trial` replaces `best`."""

    def propose(
        self, memory: Any, previous: Evaluation, best: Evaluation, accepted: Array, precision: Array
    ) -> Proposal:
        """The next step. `previous` was the best point before this iteration; `precision` is the prior's."""
