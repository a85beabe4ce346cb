"""What `fit`, `fit_many` and `simulate` ask of a family that has its own search, as GFA and mDLAG do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

from vbjax.core.fit import Result


class LatentModel(ABC):
    @abstractmethod
    def fitting(self, data: Any, start: Any, settings: Mapping[str, Any]) -> Callable[[], Result]:
        """Check the input now, and return the search to run later."""

    @abstractmethod
    def simulate(self, parameters: Any, data: Any, seed: int) -> Any: ...
