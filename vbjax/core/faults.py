"""Reports several faults at once, so that a user need not find them one run at a time."""

from collections.abc import Callable, Iterable
from typing import TypeVar

Result = TypeVar("Result")
NAMED_AT_MOST = 10


def gathered(read: Callable[[str], Result], names: Iterable[str]) -> dict[str, Result]:
    """`read` of each name, or one error with all their complaints."""
    results, complaints = {}, []
    for name in dict.fromkeys(names):
        try:
            results[name] = read(name)
        except ValueError as error:
            complaints.append(str(error))
    if complaints:
        more = [f"And {len(complaints) - NAMED_AT_MOST} more."] * (len(complaints) > NAMED_AT_MOST)
        raise ValueError("\n".join([*dict.fromkeys(complaints[:NAMED_AT_MOST]), *more]))
    return results
