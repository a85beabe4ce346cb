"""Finds a name as another file spells it."""

import re
from collections.abc import Iterable

from vbjax.core.errors import listed, require_known

SUBJECT_COLUMNS = ("participant_id", "subject", "subjid", "subj_id", "subject_id", "participant")


def folded(name: object) -> str:
    """Letter case, and spaces for underscores, do not make another name."""
    return re.sub(r"[\s_]+", "_", str(name).strip().casefold())


def find_name(name: str, known: Iterable[str], kind: str = "column", where: str = "the table") -> str:
    """`name` as `known` spells it."""
    known = list(known)
    alike = [name] if name in known else [other for other in known if folded(other) == folded(name)]
    if len(alike) > 1:
        raise ValueError(f"The {kind} {name!r} could be any of {listed(alike)}.")
    require_known(alike or [name], known, kind, where)
    return alike[0]
