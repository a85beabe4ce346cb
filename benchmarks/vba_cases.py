"""The VBA toolbox's test cases in `tests/data`, written as vbjax models.

VBA observes after each step, and vbjax before it. So a first row without observations is added, in which the state is
VBA's x0, and `evolve` reads the next row's input.
"""

import json
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.nn import sigmoid

import vbjax as vb

FOLDER = Path(__file__).parents[1] / "tests" / "data"

EVOLVE = {
    "04": lambda x, th, u: x + sigmoid(th[0]) * u[:2] * (u[2] - x),
    "05": lambda x, th, u: sigmoid(th[0]) * x + u,
    "07": lambda x, th, u: jnp.array([[th[0], -0.3], [0.3, th[1]]]) @ x + jnp.array([u[0], 0]),
    "08": lambda x, th, u: x + 0.1 * (jnp.exp(th[0]) * x - jnp.exp(th[1]) * x**3),
    "09b": lambda x, th, u: sigmoid(th[0]) * x + th[1] * u,
    "13": lambda x, th, u: jnp.array([sigmoid(th[0]) * x[0] + u[0], sigmoid(th[1]) * (x[1] - x[0]) + x[0]]),
}
OBSERVE = {
    "01": lambda x, ph, u: [ph[0] * jnp.exp(-jnp.exp(ph[1]) * u) + ph[2]],
    "02": lambda x, ph, u: [jnp.exp(ph[1:]) * jnp.diff(u[::2] / (1 + jnp.exp(ph[0]) * u[1::2]))],
    "02b": lambda x, ph, u: [(ph @ u)[None]],
    "03": lambda x, ph, u: [ph[0] * u[:3] + ph[1] * u[3:] + jnp.append(ph[2:], 0)],
    "04": lambda x, ph, u: [jnp.exp(ph) * (x[0] - x[1])],
    "05": lambda x, ph, u: [
        jnp.r_[ph[0] * x, ph[1] + x],
        ph[2] * jnp.tanh(x),
        ph[3] * x,
        ph[4] * x * jnp.array([1, 0, -1]),
    ],
    "06": lambda x, ph, u: [x[0] + ph],
    "07": lambda x, ph, u: [jnp.array([[1, 0], [0.5, 1]]) @ x],
    "08": lambda x, ph, u: [x],
    "09b": lambda x, ph, u: [x + ph],
    "13": lambda x, ph, u: [jnp.exp(ph) * jnp.tanh(x[1])],
}
SAME_AS = {"07a": "07", "07b": "07", "09": "04"}


def fitzhugh_nagumo(x: Any, p: Any, u: Any) -> Any:
    (v, w), theta = x, [p[f"Theta{index}"] for index in range(3)]
    return [v - v**3 / 3 - w + theta[2] * u["next"], jnp.exp(theta[0]) * (v + 0.7 - jnp.exp(theta[1]) * w)]


def load(number: str) -> tuple[dict[str, Any], vb.Model, Any]:
    """The stored case, its model and its data. Each element of Phi, Theta and X0 is a parameter, in VBA's order."""
    case = json.loads(next(FOLDER.glob(f"case{number}_*.json")).read_text())
    given, key = case["priors"], SAME_AS.get(number, number)
    priors = {}
    for block in "Phi", "Theta", "X0":
        for index, mean in enumerate(given.get(f"mu{block}") or ()):
            priors[f"{block}{index}"] = vb.Normal(mean, given[f"Sigma{block}"][index][index] ** 0.5)

    def vector(p: Any, block: str) -> Any:
        return jnp.array([value for name, value in p.items() if name.startswith(block)])

    def precision(shape: float, rate: float) -> Any:
        return shape / rate if number == "07a" else dist.Gamma(shape, rate)

    y, sources, observations = np.array(case["y"], float), {}, {}
    for index, source in enumerate(case["sources"]):
        values, name = y[:, source["columns"]], f"y{index}"
        if source["type"] == "gaussian":
            sources[name] = vb.Gaussian(precision(given["a_sigma"][index], given["b_sigma"][index]))
        else:
            sources[name] = vb.Bernoulli() if source["type"] == "bernoulli" else vb.Categorical()
        observations[name] = values @ np.arange(values.shape[1]) if source["type"] == "multinomial" else values

    u, dynamics = np.array(case["u"], float).reshape(len(y), -1), {}
    if case["f"]:
        evolve = (
            vb.ode(fitzhugh_nagumo, dt=0.5, substeps=5, method="euler", fine_inputs=["next"])
            if number == "06"
            else lambda x, p, u: EVOLVE[key](x, vector(p, "Theta"), u["next"])
        )
        dynamics = {"evolve": evolve, "initial": lambda p: vector(p, "X0")}
        if given["a_alpha"]:
            dynamics["state_precision"] = precision(given["a_alpha"], given["b_alpha"])
    model = vb.Model(
        observe=lambda x, p, u: dict(zip(sources, OBSERVE[key](x, vector(p, "Phi"), u.get("u")), strict=True)),
        priors=priors,
        sources=sources,
        per_run=[name for name in priors if name != "Theta0"],
        **dynamics,
    )
    if not case["f"]:
        return case, model, vb.Data(observations, {"u": u})

    def run(rows: Any) -> vb.Data:
        shifted = {name: np.insert(values[rows], 0, np.nan, axis=0) for name, values in observations.items()}
        return vb.Data(shifted, {"next": np.pad(u[rows] if u.size else np.zeros((len(rows), 1)), [(0, 1), (0, 0)])})

    if "sessions" in case:
        return case, model, list(map(run, np.split(np.arange(len(y)), np.cumsum(case["sessions"]["lengths"])[:-1])))
    return case, model, run(np.arange(len(y)))
