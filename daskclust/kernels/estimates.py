"""The parts of an M-step that would take NumPy dozens of calls on small arrays.

A search takes thousands of steps, and threads wait for each other while any is in the interpreter.
"""

from typing import NamedTuple

import numpy as np

from daskclust.kernels.jit import floats, kernel
from daskclust.maths.records import UNFIT, Array, Moments

# A mean that lies this far from its centre comes from fill values, or from sums that overflowed.
LONGEST_SHIFT = 1e-8 * UNFIT
# If a coordinate shrinks to this share of what it was, all that is left of it is rounding.
CANCELLED_SHARE = 1e-10
# Sums of numbers beyond this might overflow.
LARGEST_SUMMABLE = 1e290


def cluster_means(moments: Moments, centers: Array, cells: Array | None = None) -> Array:
    """The mean of each cluster's rows. One that is empty, or overflows, keeps its centre.

    `cells` (m, k, p or 1) is the weight that went into each sum, if that is not the cluster's mass.
    """
    if cells is None:
        cells = moments.mass[:, :, None]
    if centers.shape != moments.sums.shape:
        raise ValueError(f"Sums of shape {moments.sums.shape} do not fit centres {centers.shape}.")
    means = np.empty(centers.shape)
    _fill_means(floats(centers), floats(moments.sums), floats(cells), means)
    return means


@kernel
def _fill_means(centers: Array, sums: Array, cells: Array, means: Array) -> None:
    m, k, p = sums.shape
    last_cell = cells.shape[2] - 1
    for model in range(m):
        for j in range(k):
            for d in range(p):
                center = centers[model, j, d]
                weight = cells[model, j, min(d, last_cell)]
                shift = sums[model, j, d] / weight
                mean = center
                if weight > 0 and abs(shift) < LONGEST_SHIFT:
                    mean += shift
                if abs(mean) < CANCELLED_SHARE * abs(center):
                    mean = 0.0
                means[model, j, d] = mean


def mean_divergence(mass: Array, of_densities: Array, old: Array, new: Array) -> Array:
    """The divergence (m,) for the average row, from that of each cluster's density (m, k).

    To second order, the change of a weight from `old` to `new` adds half its squared log.
    """
    if not mass.shape == of_densities.shape == old.shape == new.shape:
        raise ValueError(f"Clusters of shape {mass.shape} need a divergence and two weights each.")
    means = np.empty(len(mass))
    _fill_mean_divergence(floats(mass), floats(of_densities), floats(old), floats(new), means)
    return means


@kernel
def _fill_mean_divergence(
    mass: Array, of_densities: Array, old: Array, new: Array, means: Array
) -> None:
    m, k = mass.shape
    for model in range(m):
        divergence = 0.0
        weight = 0.0
        for j in range(k):
            weight += mass[model, j]
            if mass[model, j] > 0:
                change = np.log(new[model, j] / old[model, j])
                divergence += mass[model, j] * (of_densities[model, j] + change * change / 2)
        means[model] = divergence / weight


class Spread(NamedTuple):
    """Where each cluster's rows lie, in scaled units."""

    # These are the steps (m, k, p) from the centres to the means.
    shifts: Array
    # These are the covariances (m, k, p, p) about the means. An entry that overflows is 0.
    covariances: Array


def spread_of(moments: Moments, scale: Array) -> Spread:
    """The means and the covariances of rows whose scatter is held as p × p matrices."""
    spread = Spread(np.empty(moments.sums.shape), np.empty(moments.scatter.shape))
    mass = floats(moments.mass)
    _fill_spread(mass, floats(moments.sums), floats(moments.scatter), floats(scale), *spread)
    return spread


@kernel
def _fill_spread(
    mass: Array, sums: Array, scatter: Array, scale: Array, shifts: Array, covariances: Array
) -> None:
    m, k, p = sums.shape
    for model in range(m):
        for j in range(k):
            divisor = mass[model, j] if mass[model, j] > 0 else 1.0
            for d in range(p):
                shifts[model, j, d] = sums[model, j, d] / divisor / scale[d]
            for d in range(p):
                for e in range(p):
                    about_center = scatter[model, j, d, e] / (divisor * (scale[d] * scale[e]))
                    entry = about_center - shifts[model, j, d] * shifts[model, j, e]
                    covariances[model, j, d, e] = entry if abs(entry) < LARGEST_SUMMABLE else 0.0
