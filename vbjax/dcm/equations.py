"""The bilinear approximation to DCM for fMRI, as SPM computes it.

Neural dynamics follow Friston, Harrison and Penny (2003), and the BOLD signal Stephan et al. (2007). Flow, volume and
deoxyhaemoglobin are logarithms, and their dynamics are linearised about rest.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from vbjax.core.arrays import Floats

DRIVE_SCALE = 1 / 16
SELF_INHIBITION = 0.5  # Hz, when A's diagonal is zero

SIGNAL_DECAY = 0.64  # Hz
AUTOREGULATION = 0.32  # Hz
TRANSIT_TIME = 2.0  # s
STIFFNESS = 0.32  # Grubb's exponent
RESTING_EXTRACTION = 0.4

RESTING_VOLUME = 4.0  # per cent
SPM_ECHO_TIME, SPM_FIELD_STRENGTH = 0.04, 1.5  # s and T; SPM uses these whatever its file says
# By field strength: the frequency offset at a vessel's surface and the slope of the intravascular relaxation rate, in
# Hz, and the usual ratio of intravascular to extravascular signal.
FIELDS = {1.5: (40.3, 25.0, 1.0), 3.0: (84.795, 110.0, 0.44), 7.0: (197.855, 325.0, 0.01)}


def neural_rates(baseline: Array, change: Array) -> Array:
    """The rates (regions + 1, regions) of dz/dt on each z and then on 1, from A and from sum_k u_k [B_k; C_k].

    A self-connection is -exp(A_ii) (1 + sum_k u_k B_iik) / 2.
    """
    regions = baseline.shape[-1]
    is_self = jnp.eye(regions + 1, regions, dtype=bool)
    self_rates = -SELF_INHIBITION * jnp.exp(jnp.where(is_self, baseline, 0)) * (1 + change)
    scales = jnp.array([1.0] * regions + [DRIVE_SCALE])[:, None]
    return jnp.where(is_self, self_rates, (baseline + change) * scales)


def haemodynamic_rates(states: Array, decay: Array, transit: Array) -> Array:
    """d(s, f, v, q)/dt from (z, s, f, v, q). It is linear in the states."""
    activity, signal, flow, volume, deoxyhaemoglobin = states
    tau = TRANSIT_TIME * jnp.exp(transit)
    extraction_slope = 1 + (1 / RESTING_EXTRACTION - 1) * math.log(1 - RESTING_EXTRACTION)
    rates = (
        activity - SIGNAL_DECAY * jnp.exp(decay) * signal - AUTOREGULATION * flow,
        signal,
        (flow - volume / STIFFNESS) / tau,
        (extraction_slope * flow - (1 / STIFFNESS - 1) * volume - deoxyhaemoglobin) / tau,
    )
    return jnp.stack(jnp.broadcast_arrays(*rates))


def scanner_constants(echo_time: float | None, field_strength: float | None) -> Floats:
    """What `bold` needs to know of the scanner. None stands for SPM's value."""
    offset, slope, ratio = FIELDS[field_strength or SPM_FIELD_STRENGTH]
    exposure = RESTING_EXTRACTION * (echo_time or SPM_ECHO_TIME)
    return np.array([4.3 * offset * exposure, slope * exposure, ratio])


def bold(volume: Array, deoxyhaemoglobin: Array, epsilon: Array, scanner: Array) -> Array:
    """Per cent signal change. `epsilon` scales the ratio of intravascular to extravascular signal, on a log scale."""
    ratio = scanner[2] * jnp.exp(epsilon)
    extravascular, intravascular = scanner[0], ratio * scanner[1]
    v, q = jnp.exp(volume), jnp.exp(deoxyhaemoglobin)
    return RESTING_VOLUME * (extravascular * (1 - q) + intravascular * (1 - q / v) + (1 - ratio) * (1 - v))
