"""Fits and group methods multiply many small matrices, where BLAS's threads cost far more than they save."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache, wraps
from typing import ParamSpec, TypeVar

from threadpoolctl import ThreadpoolController

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_controller = cache(ThreadpoolController)


def one_thread() -> AbstractContextManager[object]:
    return _controller().limit(limits=1, user_api="blas")


def on_one_thread(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    @wraps(function)
    def limited(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        with one_thread():
            return function(*arguments, **options)

    return limited
