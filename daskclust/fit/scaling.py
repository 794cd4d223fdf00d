"""The unit of each column."""

import numpy as np

from daskclust.common.parallel import parallel_map
from daskclust.kernels.cut import trim
from daskclust.maths.records import Array
from daskclust.samples.priority import Sample

NORMAL_MAD = 1.482602218505602  # a normal's standard deviation over its median absolute deviation
# Markers of one cytometry panel, or the bands of one scene, differ in their spreads by up to about 7.
ALIKE_RATIO = 10.0
JUDGING_ROWS = 4096  # enough to tell spreads apart by that ratio
# Between quantiles; the typical one lies within a cluster as long as the clusters are fewer than half.
N_GAPS = 32


def robust_spreads(sample: Sample) -> Array:
    """Each column's median absolute deviation, scaled to match a normal's standard deviation."""
    weights = sample.stands_for
    return np.array(parallel_map(lambda column: _mad(column.astype(float), weights), sample.values.T))


@np.errstate(over="ignore", invalid="ignore")
def units_differ(sample: Sample) -> bool:
    """Whether the columns' spreads are far apart, however they are measured.

    Each measure can mislead alone. The median absolute deviation shrinks where one value is common, the range of
    the deciles grows with outliers, and both grow along the column that parts the clusters.
    """
    sample = sample.thinned(JUDGING_ROWS)
    deviations = robust_spreads(sample)
    values, deviations = sample.values[:, deviations > 0], deviations[deviations > 0]
    if not len(deviations):
        return False
    values = np.where(np.isfinite(values), values.astype(float), np.nan)
    low, high, *edges = np.nanquantile(values, [0.1, 0.9, *np.linspace(0, 1, N_GAPS + 1)], axis=0)
    # The divisors make each about 1 for a standard normal.
    deciles, gaps = (high - low) / 2.56, np.median(np.diff(edges, axis=0), axis=0) * N_GAPS / 3.15
    measures = (np.where(spreads > 0, spreads, deviations) for spreads in (deviations, deciles, gaps))
    return all(spreads.max() > ALIKE_RATIO * spreads.min() for spreads in measures)


@np.errstate(over="ignore")
def _mad(column: Array, weights: Array) -> float:
    """Where most of a column is one value it would be 0, and the values that differ decide instead."""
    present = np.isfinite(column)
    if not present.any():
        return 0.0
    column, weights = column[present], weights[present]
    deviations = np.abs(column - _median(column, weights))
    spread, differ = _median(deviations, weights), deviations > 0
    if spread == 0 and differ.any():
        return _median(deviations[differ], weights[differ])
    return NORMAL_MAD * spread


def _median(values: Array, weights: Array) -> float:
    half = weights.sum() / 2
    middle = trim(np.array([values, -values]), weights, np.array([half, half]), 1e-12 * half)[1]
    return float((values[middle] / 2).sum())
