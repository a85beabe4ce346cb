"""The two prior sets. Both have SPM's priors on the parameters; they differ in the noise."""

from collections.abc import Sequence

import numpy as np

from vbjax.core.arrays import Shape
from vbjax.core.belief import Belief, Layout
from vbjax.core.noise import Precision
from vbjax.dcm.model import DCM
from vbjax.dcm.recording import Recording

CONNECTION_MEAN, CONNECTION_VARIANCE = 1 / 128, 1 / 64
HAEMODYNAMIC_VARIANCE = 1 / 256
SPM_NOISE = Precision("log_normal", (6.0, 1 / 128))


def layout(regions: Sequence[str], inputs: Sequence[str], decay_by_region: bool = False) -> Layout:
    """Releases of SPM before SPM12's later updates give each region its own decay."""
    by_region, by_input = tuple(regions), tuple(inputs)
    axes: dict[str, tuple[tuple[str, ...], ...]] = {
        "A": (by_region, by_region),
        "B": (by_region, by_region, by_input),
        "C": (by_region, by_input),
        "transit": (by_region,),
        "decay": (by_region,) if decay_by_region else (),
        "epsilon": (),
    }
    shapes: dict[str, Shape] = {name: tuple(map(len, names)) for name, names in axes.items()}
    return Layout(shapes, axes=axes)


def parameter_prior(model: DCM) -> Belief:
    """For a model whose regions and inputs are named."""
    if model.stored_prior is not None:
        return model.stored_prior
    names = layout(*model.names)
    means = dict.fromkeys(names.shapes, 0.0) | {"A": model.a * CONNECTION_MEAN}
    variances = dict.fromkeys(names.shapes, HAEMODYNAMIC_VARIANCE) | {
        "A": model.a * CONNECTION_VARIANCE,
        "B": model.b,
        "C": model.c,
    }
    return Belief.from_full(names, names.join(means), names.join(variances))


def confined_to_modes(prior: Belief, recording: Recording, modes: int) -> Belief:
    """Project the rows and columns of A's prior on to the data's leading spatial modes (Seghier and Friston 2013)."""
    leading = np.linalg.svd(np.nan_to_num(recording.adjusted_bold), full_matrices=False)[2][:modes]
    projection, place = np.eye(len(prior.vector)), prior.layout.slices["A"]
    projection[place, place] = np.kron(leading.T @ leading, leading.T @ leading)
    return Belief.from_full(prior.layout, prior.vector, projection @ prior.full_covariance @ projection)


def noise_prior(priors: str, stored: tuple[Precision, ...] | None, recording: Recording) -> dict[str, Precision]:
    if priors == "spm":
        precisions = stored or (SPM_NOISE,) * len(recording.regions)
    else:
        precisions = tuple(map(Precision.from_scale, np.nanvar(recording.adjusted_bold, axis=0)))
    return dict(zip(recording.regions, precisions, strict=True))
