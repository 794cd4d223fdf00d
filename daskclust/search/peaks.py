"""The peaks of a fitted mixture's density."""

import numpy as np

from daskclust.families.base import Family
from daskclust.maths.records import Array, Models
from daskclust.maths.valleys import Peaks, find_peaks

# Beyond so many columns, valleys are sought along at most so many principal axes of the centres.
ALL_COLUMNS, MOST_AXES = 10, 24
FARTHEST = 1e6  # times the distance to a near component
# A count, a flag or a rounded column has no rows between its values, and that is no valley. So the components are
# blurred, with a standard deviation of this share of the space between two values.
BLUR = 0.45
SPACING_ROWS, FEWEST_REPEATS = 4096, 8  # rows that are looked at, and how often their values occur on average


def peaks_of(models: Models, family: Family, n_rows: float, spacings: Array | float = 0.0) -> Peaks:
    """The peaks of the density of one model's components that have weight. `spacings` are `value_spacings`."""
    used = np.flatnonzero(models.weights[0] > 0)
    weights, centers = models.weights[0, used], models.centers[0, used]
    steps = (centers - centers[weights.argmax()]) / family.scale
    # A component on a fill value is pulled in, or its size would drown the differences between the others.
    sizes = np.abs(steps).max(axis=1)
    reach = FARTHEST * np.quantile(sizes[sizes > 0], 0.25, method="lower") if sizes.any() else 1.0
    steps = steps.clip(-reach, reach)
    steps -= weights @ steps
    if family.p <= ALL_COLUMNS:
        axes = np.eye(family.p)
    else:
        axes = np.linalg.svd(steps, full_matrices=False)[2][: np.clip(len(used) - 1, 1, MOST_AXES)].T
    covariances = np.array(
        [family.covariance(models, j, axes / family.scale[:, None]) for j in used.tolist()]
    )
    blur = (BLUR * np.minimum(spacings / family.scale, reach))[:, None] * axes
    covariances += blur.T @ blur
    return find_peaks(weights, steps @ axes, covariances, n_rows, family.p)


def value_spacings(values: Array) -> Array:
    """The usual space between two values of each column whose values repeat; 0 for the others."""
    spacings = np.zeros(values.shape[1])
    for a, column in enumerate(values[:: -(-len(values) // SPACING_ROWS)].T):
        distinct = np.unique(cells := column[np.isfinite(column)]).astype(float)
        if 1 < len(distinct) <= len(cells) / FEWEST_REPEATS:
            spacings[a] = np.quantile(np.diff(distinct), 0.5, method="lower")
    return spacings
