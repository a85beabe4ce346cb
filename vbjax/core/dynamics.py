"""Differential equations as evolution functions."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from vbjax.core.errors import require_known

METHODS = ("euler", "rk4", "adaptive")
MOST_ADAPTIVE_STEPS = 4096
Evolve = Callable[[Any, dict[str, Any], Mapping[str, Any]], Any]


def ode(
    derivative: Evolve,
    dt: float,
    *,
    substeps: int = 1,
    method: str = "adaptive",
    fine_inputs: Sequence[str] = (),
    tolerance: float = 1e-8,
) -> Evolve:
    """An `evolve` function that integrates dx/dt = derivative(x, p, u) over one step.

    Args:
        dt: the time between observations.
        substeps: micro-steps in each step. Inputs are held over each.
        method: "euler" or "rk4", which take one step per micro-step; or "adaptive", Diffrax's Tsit5.
        fine_inputs: inputs with a value for each micro-step, shaped (steps, substeps, ...).
        tolerance: relative and absolute, for "adaptive".
    """
    require_known([method], METHODS, "method", "vb.ode")
    if not (dt > 0 and isinstance(substeps, Integral) and substeps >= 1):
        raise ValueError(f"dt must be positive and substeps a whole number of at least 1; got {dt} and {substeps}.")
    fine_inputs = [fine_inputs] if isinstance(fine_inputs, str) else list(fine_inputs)

    def evolve(x: Array, p: dict[str, Any], u: Any) -> Array:
        fine = {name: u[name] for name in fine_inputs}
        for name, values in fine.items():
            if values.shape[:1] != (substeps,):
                raise ValueError(f"Input {name!r} has shape {values.shape} at each step; expected ({substeps}, ...).")

        def micro_step(state: Array, now: dict[str, Any]) -> tuple[Array, None]:
            return _integrate(
                lambda at: derivative(at, p, ChainMap(now, u)), state, dt / substeps, method, tolerance
            ), None

        return lax.scan(micro_step, x, fine, length=substeps)[0]

    return evolve


def _integrate(derivative: Callable[[Array], Any], x: Array, time: float, method: str, tolerance: float) -> Array:
    def slope(at: Array) -> Array:
        rates = jnp.asarray(derivative(at), float)
        if rates.shape != x.shape:
            raise ValueError(f"The derivative has shape {rates.shape}; expected {x.shape}, the shape of the state.")
        return rates

    first = slope(x)
    if method == "euler":
        return x + time * first
    if method == "rk4":
        second = slope(x + time / 2 * first)
        third = slope(x + time / 2 * second)
        return x + time / 6 * (first + 2 * second + 2 * third + slope(x + time * third))

    import diffrax  # slow to import

    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(lambda _, at, __: slope(at)),
        diffrax.Tsit5(),
        t0=0.0,
        t1=time,
        dt0=time / 4,
        y0=x,
        stepsize_controller=diffrax.PIDController(rtol=tolerance, atol=tolerance),
        adjoint=diffrax.ForwardMode(),
        max_steps=MOST_ADAPTIVE_STEPS,
        throw=False,
    )
    return jnp.where(solution.result == diffrax.RESULTS.successful, jnp.asarray(solution.ys)[0], jnp.nan)
