"""The nearest centres of a single row, as a server asks for them.

The kernel for many rows works on whole tiles, most of which one row would leave empty. Here one
product in float32 rules out nearly all the centres, and the rest are measured from differences.
"""

from dataclasses import dataclass
from math import sqrt
from typing import Self

import numpy as np

from daskclust.maths.records import Array
from daskclust.model.broadcasting import stop_buffering
from daskclust.model.distances import Ranking

# One operation in float32 is wrong by less than this share.
ROUNDING = float(np.finfo(np.float32).eps)
# Besides its sum over the columns, an estimate is rounded at most this many times.
OTHER_ROUNDINGS = 4
# A row whose square is above this, in radii, is too far out to be estimated.
FARTHEST_SQUARE = 1e12
# For up to this many candidates, buffering takes less time than turning it off.
MOST_BUFFERED = 64


@dataclass(frozen=True)
class OneRowFinder:
    """Centres, laid out to estimate each one's loss |c|² - 2 c·x.

    Estimates are made about the centres' mean, in units of the farthest centre's distance from it,
    the *radius*. So float32 can hold them whatever the data's offset and units are.
    """

    centers: Array  # (k, p)
    inverse_scale: Array | None  # (p,) This is None if every column has the scale 1.
    origin: Array  # (p,)
    to_radii: Array  # (p,) A step from the origin is multiplied by this.
    factors: Array  # (k, p) This is -2 c.
    center_squares: Array  # (k,)

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(cls, centers: Array, scale: Array) -> Self | None:
        """Lay out centres of shape (k, p). Returns None if their radius is 0, or overflows."""
        origin = centers.mean(axis=0)
        radius = np.linalg.norm((centers - origin) / scale, axis=1).max()
        if not 0 < radius < np.inf:
            return None
        to_radii = 1 / (scale * radius)
        points = (centers - origin) * to_radii
        factors = (-2 * points).astype(np.float32)
        center_squares = np.vecdot(points, points).astype(np.float32)
        inverse_scale = None if (scale == 1).all() else 1 / scale
        return cls(centers, inverse_scale, origin, to_radii, factors, center_squares)

    @np.errstate(over="ignore", invalid="ignore")
    def nearest(self, row: Array, n: int) -> Ranking | None:
        """The n nearest centres, and of equals the lowest number.

        The result is None if the row is not finite, or lies too far out.
        """
        row = row.astype(float)
        point = (row - self.origin) * self.to_radii
        square = float(point.dot(point))
        if not square < FARTHEST_SQUARE:
            return None
        losses = self.factors.dot(point.astype(np.float32))
        losses += self.center_squares
        # The terms of a loss add up to at most 1 + 2 |x|, since no centre is longer than 1.
        error = ROUNDING * (len(row) + OTHER_ROUNDINGS) * (1 + 2 * sqrt(square))
        (candidates,) = (losses <= _nth_least(losses, n) + 2 * error).nonzero()

        steps = self.centers.take(candidates, axis=0)
        if len(candidates) > MOST_BUFFERED:
            stop_buffering()
        steps -= row
        if self.inverse_scale is not None:
            steps *= self.inverse_scale
        squares = np.vecdot(steps, steps)
        order = squares.argsort(kind="stable")[:n]
        return Ranking(candidates[order], squares[order])


def _nth_least(values: Array, n: int) -> float:
    if n == 1:
        return values.item(values.argmin())
    ranked = values.copy()
    ranked.partition(n - 1)
    return ranked.item(n - 1)
