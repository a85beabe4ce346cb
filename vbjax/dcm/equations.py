"""The equations of DCM for fMRI.

Neural dynamics follow Friston, Harrison and Penny (2003), or with two states Marreiros, Kiebel and Friston (2008). The
Balloon model and the BOLD signal follow Stephan et al. (2007), and decision states Rigoux and Daunizeau (2015).
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from vbjax.core.arrays import Floats

DRIVE_SCALE = 1 / 16
SELF_INHIBITION = 0.5  # Hz, when A's diagonal is zero
TWO_STATE_RATE = 1 / 8  # Hz, when an element of a two-state model's A is zero

SIGNAL_DECAY = 0.64  # Hz
AUTOREGULATION = 0.32  # Hz
TRANSIT_TIME = 2.0  # s
STIFFNESS = 0.32  # Grubb's exponent
RESTING_EXTRACTION = 0.4

RESTING_VOLUME = 4.0  # per cent
SPM_ECHO_TIME, SPM_FIELD_STRENGTH = 0.04, 1.5  # s and T; SPM uses these whatever its file says
# By field strength: the frequency offset at a vessel's surface and the slope of the intravascular relaxation rate, in
# Hz, and the usual ratio of intravascular to extravascular signal. Those for 3 and 7 T are as in Zeidman's HDM toolbox.
FIELDS = {1.5: (40.3, 25.0, 1.0), 3.0: (84.795, 110.0, 0.46), 7.0: (197.855, 325.0, 0.01)}


def neural_rates(baseline: Array, change: Array) -> Array:
    """The rates (regions + 1, regions) of dz/dt on each z and then on 1, from A and from sum_k u_k [B_k; C_k].

    A self-connection is -exp(A_ii) (1 + sum_k u_k B_iik) / 2.
    """
    regions = baseline.shape[-1]
    is_self = jnp.eye(regions + 1, regions, dtype=bool)
    self_rates = -SELF_INHIBITION * jnp.exp(jnp.where(is_self, baseline, 0)) * (1 + change)
    scales = jnp.array([1.0] * regions + [DRIVE_SCALE])[:, None]
    return jnp.where(is_self, self_rates, (baseline + change) * scales)


def two_state_rates(baseline: Array, change: Array) -> Array:
    """The same as (2 regions + 1, 2, regions), with the excitatory populations before the inhibitory.

    Every connection is exp(A) (1 + sum_k u_k B_k) / 8. Between regions it joins the excitatory populations, and within
    one it is the inhibitory population's hold on the excitatory.
    """
    strength, own = TWO_STATE_RATE * jnp.exp(baseline[:-1]) * (1 + change[..., :-1, :]), np.eye(baseline.shape[-1])
    parts = strength * (1 - own) - SELF_INHIBITION * own, -strength * own, DRIVE_SCALE * change[..., -1:, :]
    excitatory, inhibitory = jnp.concatenate(parts, axis=-2), np.concatenate([own, -own, 0 * own[:1]])
    return jnp.stack(jnp.broadcast_arrays(excitatory, inhibitory), axis=-2)


class Vessels(NamedTuple):
    """The constants of the Balloon model."""

    decay: Any  # Hz
    turnover: Any  # Hz: one over the transit time
    autoregulation: float = AUTOREGULATION
    extraction: float = RESTING_EXTRACTION

    @classmethod
    def of(cls, decay: Array, transit: Array) -> "Vessels":
        return cls(SIGNAL_DECAY * jnp.exp(decay), jnp.exp(-transit) / TRANSIT_TIME)


def balloon_rates(activity: Array, states: Array, vessels: Vessels) -> Array:
    """The rates of the signal s, and of flow, volume and deoxyhaemoglobin, each less its resting value of 1."""
    signal, flow, volume, deoxyhaemoglobin = states[0], *(1 + states[1:])
    outflow_per_volume = jnp.exp((1 / STIFFNESS - 1) * jnp.log(volume))
    extraction = (1 - jnp.exp(math.log(1 - vessels.extraction) / flow)) / vessels.extraction
    rates = (
        activity - vessels.decay * signal - vessels.autoregulation * states[1],
        signal,
        (flow - outflow_per_volume * volume) * vessels.turnover,
        (flow * extraction - outflow_per_volume * deoxyhaemoglobin) * vessels.turnover,
    )
    return jnp.stack(rates)


def linear_rates(activity: Array, states: Array, vessels: Vessels) -> Array:
    """SPM's approximation: the same linearised about rest, for s and the logarithms of the other three."""
    signal, flow, volume, deoxyhaemoglobin = states
    extraction_slope = 1 + (1 / vessels.extraction - 1) * math.log(1 - vessels.extraction)
    rates = (
        activity - vessels.decay * signal - vessels.autoregulation * flow,
        signal,
        (flow - volume / STIFFNESS) * vessels.turnover,
        (extraction_slope * flow - (1 / STIFFNESS - 1) * volume - deoxyhaemoglobin) * vessels.turnover,
    )
    return jnp.stack(jnp.broadcast_arrays(*rates))


def haemodynamic_matrix(decay: Array, transit: Array) -> Array:
    """(4, 5, ...): the linear rates of (s, f, v, q) on (z, s, f, v, q)."""
    sources = jnp.eye(5).reshape(5, 5, *(1,) * transit.ndim)
    return linear_rates(sources[0], sources[1:], Vessels.of(decay, transit))


def decision_rates(decisions: Array, activity: Array, readout: Array, direct: Array, leak: Array) -> Array:
    """Each response integrates the activity that informs it, with a leak. The gain undoes the scale of the drives."""
    return (
        sum(readout[:, region] * value for region, value in enumerate(activity)) / DRIVE_SCALE
        + direct
        - leak * decisions
    )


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
