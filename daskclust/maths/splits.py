"""How much a normal cluster stands to gain from being split in two."""

import numpy as np

from daskclust.maths.axes import long_axis
from daskclust.maths.records import Array

# This share of a normal's variance stays within its two halves.
NORMAL_HALVES = 1 - 2 / np.pi
# Every row is taken to gain at least this, so that any large cluster may be tried.
LEAST_GAIN = 0.02
# This many power iterations find the long axis well enough.
AXIS_ITERATIONS = 6


@np.errstate(all="ignore")
def split_gain(points: Array, weights: Array) -> float:
    """The gain in log-likelihood from the best split across the long axis, up to a factor.

    A split pays as far as the points divide better than those of a normal do.
    """
    shares = weights / weights.sum()
    centred = points - shares @ points
    axis = long_axis(centred * np.sqrt(shares)[:, None], centred[0], AXIS_ITERATIONS)
    within = _variance_within_halves(centred @ axis, shares)
    gain_per_row = np.log(NORMAL_HALVES / max(within, 1e-9))
    return weights.sum() * np.fmax(gain_per_row, LEAST_GAIN)


def _variance_within_halves(coordinates: Array, shares: Array) -> float:
    """The share of the variance of centred coordinates that the best threshold leaves."""
    order = np.argsort(coordinates)
    share_below = shares[order].cumsum()[:-1]
    sum_below = (shares * coordinates)[order].cumsum()[:-1]
    between = sum_below**2 / (share_below * (1 - share_below))
    return 1 - between.max() / (shares @ coordinates**2)
