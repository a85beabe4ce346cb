"""Freezes a user's function as it behaves now.

`jit` keys its cache on a function's identity, so it would return the old answer after the user edits a global that the
function reads. Here the function is traced on every call, and compilation is keyed on what it computes.
"""

import hashlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

JAX_FOLDER = str(Path(jax.__file__).parent)
ADDRESS = re.compile(r" at 0x[0-9a-f]+")
CALLBACKS = ("pure_callback", "io_callback")

# JAX remembers the trace of each loop body, branch and jitted function, under a key that includes this.
_generation, _generations = jax.make_user_context(default_value=0), count(1)


@dataclass(frozen=True)
class Traced:
    digest: str
    arguments: Any
    results: Any
    jaxpr: Any = field(compare=False)
    operations: frozenset[str] = field(compare=False)

    def __call__(self, *arguments: Any) -> Any:
        results = jax.core.eval_jaxpr(self.jaxpr.jaxpr, self.jaxpr.consts, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(self.results, results)


def trace(function: Callable[..., Any], *arguments: Any) -> Traced:
    def once() -> tuple[Any, Any]:
        return jax.make_jaxpr(lambda *given: function(*given), return_shape=True)(*arguments)  # a new identity

    jaxpr, results = once()
    inner = list(_jaxprs(jaxpr))
    if any(JAX_FOLDER not in (own.debug_info.func_src_info or "") for own, _ in inner[1:]) or _has_control_flow(inner):
        # Forgetting also retraces JAX's own functions, which is slow, so it is done only where it can matter.
        with _generation(next(_generations)):
            jaxpr, results = once()
        inner = list(_jaxprs(jaxpr))
    operations = frozenset(equation.primitive.name for own, _ in inner for equation in own.eqns)
    return Traced(_digest(inner), jax.tree.structure(arguments), jax.tree.structure(results), jaxpr, operations)


def _has_control_flow(jaxprs: list[tuple[Any, Any]]) -> bool:
    return any(equation.primitive.name in ("scan", "while", "cond") for own, _ in jaxprs for equation in own.eqns)


def _jaxprs(item: Any) -> Iterator[tuple[Any, Any]]:
    """Every jaxpr with its constants, the outermost first."""
    if isinstance(item, tuple | list):
        for member in item:
            yield from _jaxprs(member)
    elif hasattr(item, "eqns"):
        yield getattr(item, "jaxpr", item), getattr(item, "consts", ())
        for equation in item.eqns:
            yield from _jaxprs(list(equation.params.values()))


def _digest(jaxprs: list[tuple[Any, Any]]) -> str:
    """A printed jaxpr will not do: it is slow to make, and leaves most constants out."""
    digest = hashlib.sha256()
    for jaxpr, constants in jaxprs:
        numbers: dict[Any, int] = {}
        values, words = list(constants), []
        steps: list[tuple[str, dict[str, Any], list[Any]]] = [
            ("", {}, [*jaxpr.constvars, *jaxpr.invars]),
            ("", {}, jaxpr.outvars),
        ]
        steps += [(step.primitive.name, step.params, [*step.invars, *step.outvars]) for step in jaxpr.eqns]
        for name, settings, variables in steps:
            text = repr([(key, value) for key, value in settings.items() if not any(_jaxprs(value))])
            words += [name, text if name in CALLBACKS else ADDRESS.sub("", text)]
            for variable in variables:
                if isinstance(variable, Literal):
                    values.append(variable.val)
                number = -1 if isinstance(variable, Literal) else numbers.setdefault(variable, len(numbers))
                words.append(f"{number}{getattr(variable.aval, 'shape', '')}{getattr(variable.aval, 'dtype', None)!r}")
        digest.update(" ".join(words).encode())
        for value in values:
            is_key = jax.dtypes.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key)
            digest.update(np.asarray(jax.random.key_data(value) if is_key else value).tobytes())
    return digest.hexdigest()
