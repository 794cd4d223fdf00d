"""The nearest centres of a single row, as a server asks for them.

The kernel for many rows works on whole tiles, most of which one row would leave empty. Here one
product in float32 rules out nearly all the centres, and the rest are measured from differences.
"""

from dataclasses import dataclass
from math import sqrt
from typing import Self

import numpy as np

from daskclust.kernels.layout import padded
from daskclust.kernels.one_row import add_products, measure_within
from daskclust.kernels.simd import SHORT
from daskclust.maths.records import Array
from daskclust.model.distances import Ranking

# One operation in float32 is wrong by less than this share.
ROUNDING = float(np.finfo(np.float32).eps)
# Besides its sum over the columns, an estimate is rounded at most this many times.
OTHER_ROUNDINGS = 4
# A row whose square is above this, in radii, is too far out to be estimated.
FARTHEST_SQUARE = 1e12


@dataclass(frozen=True)
class OneRowFinder:
    """Centres, laid out to estimate each one's loss |c|² - 2 c·x.

    Estimates are made about the centres' mean, in units of the farthest centre's distance from it,
    the *radius*. So float32 can hold them whatever the data's offset and units are.
    """

    centers: Array  # (k, p padded)
    inverse_scale: Array  # (p padded,)
    origin: Array  # (p,)
    units: Array  # (p,) This is the radius, in the units of each column.
    factors: Array  # (p, k) This is -2 c.
    center_squares: Array  # (k,)

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(cls, centers: Array, scale: Array) -> Self | None:
        """Lay out centres of shape (k, p). Returns None if their radius is 0, or overflows."""
        origin = centers.mean(axis=0)
        radius = np.linalg.norm((centers - origin) / scale, axis=1).max()
        if not 0 < radius < np.inf:
            return None
        units = scale * radius
        points = (centers - origin) / units
        return cls(
            centers=padded(centers, SHORT, 0.0),
            inverse_scale=padded(1 / scale, SHORT, 0.0),
            origin=origin,
            units=units,
            factors=np.ascontiguousarray(-2 * points.T, np.float32),
            center_squares=np.vecdot(points, points).astype(np.float32),
        )

    def nearest(self, X: Array, n: int) -> Ranking | None:
        """The n centres nearest to the row in `X` (1, p), and of equals the lowest number.

        The result is None if the row is not finite, or lies too far out.
        """
        X = X.astype(float)
        losses = self.center_squares.copy()
        square = add_products(X[0], self.origin, self.units, self.factors, losses)
        if not square < FARTHEST_SQUARE:
            return None
        # The terms of a loss add up to at most 1 + 2 |x|, since no centre is longer than 1.
        error = ROUNDING * (X.size + OTHER_ROUNDINGS) * (1 + 2 * sqrt(square))
        limit = _nth_least(losses, n) + 2 * error

        labels = np.empty(len(losses), np.int32)
        squares = np.empty(len(losses))
        count = measure_within(X, self.centers, self.inverse_scale, losses, limit, labels, squares)
        order = squares[:count].argsort(kind="stable")[None, :n]
        return Ranking(labels.take(order), squares.take(order))


def _nth_least(values: Array, n: int) -> float:
    if n == 1:
        return values.item(values.argmin())
    ranked = values.copy()
    ranked.partition(n - 1)
    return ranked.item(n - 1)
