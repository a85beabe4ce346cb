"""VBA's behavioural DCM (case 14), from the equations that `vb.dcm` uses.

VBA's version has other haemodynamic constants, Euler steps in the logarithms, an uncertain initial state and one noise
precision for all regions. `vb.dcm.DCM` offers none of those, so the equations are put together as a `vb.Model`.
"""

import json
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.nn import sigmoid

import vbjax as vb
from benchmarks.vba_cases import FOLDER
from vbjax.dcm import equations

EXTRACTION_LOGIT, SLOPE = -0.6633, 100.0


def rates(x: Any, p: Any, u: Any) -> Any:
    """The state is (s, log f, log v, log q, z) for each of two regions, and then the decision."""
    theta, (first, second), regions = p["Theta"], u["next"], x[:10].reshape(2, 5).T
    baseline = jnp.eye(3, 2) * (theta[2] - jnp.log(equations.SELF_INHIBITION))
    change = jnp.array([[0, theta[0] * second], [0, 0], [theta[1] * first / equations.DRIVE_SCALE, 0]])
    neural = jnp.append(regions[4], 1) @ equations.neural_rates(baseline, change)

    _, transit, _, decay, _ = theta[5:].reshape(2, 5).T
    vessels = equations.Vessels(0.65 * jnp.exp(decay), jnp.exp(-transit) / 2, 0.41, 1 / (1 + np.exp(-EXTRACTION_LOGIT)))
    levels = jnp.exp(regions[1:4])
    vascular = equations.balloon_rates(regions[4], jnp.vstack([regions[0], levels - 1]), vessels)
    readout = jnp.array([[0, theta[3] * equations.DRIVE_SCALE]])
    decision = equations.decision_rates(x[10:], regions[4], readout, 0.0, jnp.exp(theta[4]))
    return jnp.append(jnp.vstack([vascular[0], vascular[1:] / levels, neural]).T, decision)


def observe(x: Any, p: Any, u: Any) -> dict[str, Any]:
    extraction, epsilon, bias = p["Phi"]
    share = sigmoid(extraction + EXTRACTION_LOGIT) / equations.RESTING_EXTRACTION
    scanner = equations.scanner_constants(None, None) * jnp.array([share, share, 1])
    return {"bold": equations.bold(x[2:10:5], x[3:10:5], epsilon, scanner), "choice": SLOPE * (x[10] + bias)}


def load() -> tuple[dict[str, Any], vb.Model, vb.Data]:
    """The stored case, its model and its data, which start with a row for the initial state."""
    case = json.loads((FOLDER / "case14_behavioural_dcm.json").read_text())
    given, y = case["priors"], np.insert(np.array(case["y"], float), 0, np.nan, axis=0)
    model = vb.Model(
        observe=observe,
        evolve=vb.ode(rates, dt=2.0, substeps=case["micro_steps"], method="euler"),
        initial=lambda p: p["X0"],
        priors={
            name: vb.Normal(np.array(given[f"mu{name}"]), np.sqrt(np.diag(given[f"Sigma{name}"])))
            for name in ("Phi", "Theta", "X0")
        },
        sources={"bold": vb.Gaussian(dist.Gamma(given["a_sigma"][0], given["b_sigma"][0])), "choice": vb.Bernoulli()},
    )
    return case, model, vb.Data({"bold": y[:, :2], "choice": y[:, 2]}, {"next": np.pad(case["u"], [(0, 1), (0, 0)])})
