"""The squared distances from rows to all the centres of a k-means model, and their order.

For wide rows they come from a matrix product, as |x|² + |c|² - 2 c·x. Those terms lose digits when
they cancel. So rows and centres are taken about an origin among the centres, which removes any
offset, and a row that still lies too near a centre is measured again, from differences.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self, cast

import numpy as np

from daskclust.execution.threads import one_blas_thread
from daskclust.families.base import Family
from daskclust.families.mixed import EXTRA_CODES, Mixed
from daskclust.kernels.missing_cells import count_cells, squares_over_cells
from daskclust.kernels.sparse import SparseScorer
from daskclust.maths.records import SKIPPED, Array, ModelBatch
from daskclust.maths.sparse_rows import Rows

# With fewer columns than this, differences are about as fast as a matrix product.
PRODUCT_COLUMNS = 32
# A squared distance below this share of |x|² has lost more than 3 of its 16 digits in the product.
CANCELLED_SHARE = 1e-3
# Squared distances that differ by less than this share may be equal, or in the other order.
TIED_SHARE = 1e-9


class Ranking(NamedTuple):
    """Each row's nearest centres, the nearest first, and its squared distances to them."""

    labels: Array
    squares: Array


class _Product(NamedTuple):
    """Centres in scaled units about an origin, laid out for a matrix product."""

    origin: Array  # (p,)
    inverse_scale: Array | None  # (p,) This is None if every column has the scale 1.
    factors: Array  # (p, k) This is -2 c.
    center_squares: Array  # (k,)

    # A centre may lie at an absurd value, whose square overflows.
    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(cls, centers: Array, scale: Array) -> Self:
        origin = np.median(centers, axis=0)
        shifted = (centers - origin) / scale
        factors = np.ascontiguousarray(-2 * shifted.T)
        inverse_scale = None if (scale == 1).all() else 1 / scale
        return cls(origin, inverse_scale, factors, (shifted**2).sum(axis=1))

    @np.errstate(over="ignore", invalid="ignore")
    def squares(self, numbers: Array) -> tuple[Array, Array]:
        """The squared distances (n, k), and the positions of the rows whose own are unsound."""
        # NumPy converts and then subtracts faster than it subtracts across two dtypes.
        shifted = numbers.astype(float)
        shifted -= self.origin
        if self.inverse_scale is not None:
            shifted *= self.inverse_scale
        with one_blas_thread():
            row_squares = np.vecdot(shifted, shifted)
            squares = shifted @ self.factors
        squares += self.center_squares
        squares += row_squares[:, None]
        # A row with a missing cell, or one that overflows, fails this comparison too.
        is_sound = squares.min(axis=1) > CANCELLED_SHARE * row_squares
        return squares, np.flatnonzero(~is_sound)


@dataclass(frozen=True)
class CenterDistances:
    """The centres of one model, laid out to be measured. Its distances are those of `predict`.

    Attributes
    ----------
    centers : ndarray of shape (k, p)
        The part of the centres that belongs to the numbers.
    scale : ndarray of shape (p,)
    product : _Product or None
        None if the rows are too narrow to gain from it.
    loss_of_code : ndarray of shape (codes, k), or None if there are no categories
        A missing or unseen value has no loss, so it favours no cluster.
    allows_missing : bool
        Whether a row counts with the numbers that it has.
    """

    centers: Array
    scale: Array
    product: _Product | None
    loss_of_code: Array | None
    allows_missing: bool

    @classmethod
    def of(cls, family: Family, models: ModelBatch) -> Self:
        centers = np.ascontiguousarray(family.numeric_models(models).centers[0])
        scale = family.numeric.scale
        product = _Product.of(centers, scale) if len(scale) >= PRODUCT_COLUMNS else None
        loss_of_code = None
        if len(family.categories_of_levels):
            # Rounding may leave the loss of a cluster's only level just below 0.
            losses = cast(Mixed, family).losses(models)[0].T.clip(0)
            loss_of_code = np.pad(losses, [(0, EXTRA_CODES), (0, 0)])
        return cls(centers, scale, product, loss_of_code, family.missing_shares is not None)

    def squares(self, values: Array) -> Array:
        """The squared distances (n, k). They are NaN for a row that cannot be measured."""
        if self.product is None:
            return self._exact_squares(values)
        squares, unsound = self.product.squares(values[:, : len(self.scale)])
        self._add_categories(values, squares)
        if len(unsound):
            squares[unsound] = self._exact_squares(values[unsound])
        return squares

    # Infinite distances have no difference.
    @np.errstate(invalid="ignore")
    def nearest(self, values: Array, n: int) -> Ranking:
        """The n nearest centres, and of equals the lowest number. SKIPPED goes with NaN."""
        # One more is ranked, since it may tie with the last.
        labels, squares = _least(self.squares(values), n + 1)
        is_clear = (squares[:, :-1] < (1 - TIED_SHARE) * squares[:, 1:]).all(axis=1)
        unclear = np.flatnonzero(~is_clear | np.isnan(squares[:, 0]))
        if len(unclear):
            exact = self._exact_squares(values[unclear])
            order = exact.argsort(axis=1, kind="stable")[:, : n + 1]
            squares[unclear] = np.take_along_axis(exact, order, axis=1)
            labels[unclear] = np.where(np.isnan(squares[unclear]), SKIPPED, order)
        return Ranking(labels[:, :n], squares[:, :n])

    def _exact_squares(self, values: Array) -> Array:
        """The same as `squares`, from differences."""
        numbers = values[:, : len(self.scale)]
        squares = np.ascontiguousarray(squares_over_cells(numbers, self.centers, self.scale))
        self._add_categories(values, squares)
        fewest_cells = 1 if self.allows_missing else values.shape[1]
        squares[count_cells(values) < fewest_cells] = np.nan
        return squares

    def _add_categories(self, values: Array, squares: Array) -> None:
        """Add the losses of each row's codes, in place. A skipped row's codes are NaN."""
        if self.loss_of_code is None:
            return
        codes = values[:, len(self.scale) :]
        for column in np.nan_to_num(codes).astype(np.intp).T:
            squares += self.loss_of_code[column]
        squares[np.isnan(codes[:, 0])] = np.nan


@dataclass(frozen=True)
class SparseDistances:
    """The same as `CenterDistances`, for sparse rows."""

    scorer: SparseScorer

    def squares(self, values: Rows) -> Array:
        return self.scorer.squares(values)

    def nearest(self, values: Rows, n: int) -> Ranking:
        squares = self.squares(values)
        labels, least = _least(squares, n + 1)
        tied = np.flatnonzero((least[:, :-1] == least[:, 1:]).any(axis=1))
        labels[tied] = squares[tied].argsort(axis=1, kind="stable")[:, : n + 1]
        labels[np.isnan(least)] = SKIPPED
        return Ranking(labels[:, :n], least[:, :n])


Distances = CenterDistances | SparseDistances


def _least(squares: Array, n: int) -> Ranking:
    """The n least of each row, or all if it has no more. Equal ones come in any order."""
    n_rows, k = squares.shape
    if n >= k:
        labels = squares.argsort(axis=1)
        return Ranking(labels, np.take_along_axis(squares, labels, axis=1))
    rows = np.arange(n_rows)[:, None]
    labels = squares.argpartition(n - 1, axis=1)[:, :n]
    least = squares[rows, labels]
    order = least.argsort(axis=1)
    return Ranking(labels[rows, order], least[rows, order])
