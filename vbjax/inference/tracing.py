"""Freezes a user's function as it behaves now.

`jit` keys its cache on a function's identity, so it would return the old answer after the user edits a global that the
function reads. Here the function is traced on every call, and compilation is keyed on what it computes.
"""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal


@jax.tree_util.register_static
@dataclass(frozen=True)
class Traced:
    digest: str
    arguments: Any
    results: Any
    jaxpr: Any = field(compare=False)

    def __call__(self, *arguments: Any) -> Any:
        results = jax.core.eval_jaxpr(self.jaxpr.jaxpr, self.jaxpr.consts, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(self.results, results)


def trace(function: Callable[..., Any], *arguments: Any) -> Traced:
    # A new lambda each time, since tracing is cached on identity too.
    jaxpr, results = jax.make_jaxpr(lambda *given: function(*given), return_shape=True)(*arguments)
    digest = hashlib.sha256(str(jaxpr).encode())
    for constant in _constants(jaxpr):
        is_key = jax.dtypes.issubdtype(getattr(constant, "dtype", float), jax.dtypes.prng_key)
        digest.update(np.asarray(jax.random.key_data(constant) if is_key else constant).tobytes())
    return Traced(digest.hexdigest(), jax.tree.structure(arguments), jax.tree.structure(results), jaxpr)


def _constants(item: Any) -> Iterator[Any]:
    """Every value baked into a jaxpr, at any depth. Its printed form leaves most of them out."""
    if isinstance(item, Literal):
        yield item.val
    elif isinstance(item, tuple | list):
        for member in item:
            yield from _constants(member)
    elif hasattr(item, "eqns"):
        yield from getattr(item, "consts", ())
        yield from _constants(item.outvars)
        for equation in item.eqns:
            yield from _constants([*equation.invars, *equation.params.values()])
