"""For predictors that run fastest with many points along the last axis of their arrays."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap


def at_one_point(many: Callable[..., Any], with_jacobian: Callable[..., tuple[Any, Any]]) -> Callable[..., Any]:
    """A function of (predictor, coordinates, design) that uses `many` under vmap, and the Jacobian for any derivative.

    `many` takes (coordinates, points) in the middle place. Only the coordinates can be differentiated, in either mode.
    """

    def single(predictor: Any, coordinates: Array, design: Any) -> Any:
        return jax.tree.map(lambda leaf: leaf[..., 0], many(predictor, coordinates[:, None], design))

    batchable = custom_vmap(single)

    @batchable.def_vmap
    def batched(_: int, is_batched: Any, predictor: Any, points: Array, design: Any) -> tuple[Any, Any]:
        if any(jax.tree.leaves([is_batched[0], is_batched[2]])):
            axes = jax.tree.map(lambda flag: 0 if flag else None, tuple(is_batched))
            found = jax.vmap(single, axes)(predictor, points, design)
        else:
            found = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, -1, 0), many(predictor, points.T, design))
        return found, jax.tree.map(lambda _: True, found)

    function = jax.custom_jvp(lambda *arguments: batchable(*arguments))

    @function.defjvp
    def derivative(primals: Any, tangents: Any) -> tuple[Any, Any]:
        value, jacobian = with_jacobian(*primals)
        return value, jax.tree.map(lambda slopes: slopes @ tangents[1], jacobian)

    return function
