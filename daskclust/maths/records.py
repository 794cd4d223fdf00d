"""The records that every layer passes around.

Shapes use m for models, k for clusters and p for columns. Everything is done to a batch of m models
at once, so that many starts share the interpreter's overhead, and many settings share a pass.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array

Array = NDArray[Any]

# This is the label of a row that ranks below the cut.
TRIMMED = -1
# This is the label of a row that lacks the cells to be scored.
SKIPPED = -2
# This row number comes after every real one.
NO_ROW = np.iinfo(np.int64).max
# This stands for a fill value. No centre moves this far, so such a row has the lowest score.
UNFIT = 1e308
# This stands for a loss that has overflowed. Sums of many such losses are still finite.
HUGE = 1e250

# Rounding adds at most this share to the product of two floats.
PRODUCT_ROUNDING = 4 * np.finfo(float).eps


class Batch:
    """A record whose fields, arrays or other batches, all have one entry a model."""

    def __len__(self) -> int:
        first_field = next(iter(vars(self).values()))
        return len(first_field)

    def __getitem__(self, which: int | np.integer | slice | list[int] | Array) -> Self:
        """Some of the models. A single number gives a batch of one."""
        index = np.array([which]) if isinstance(which, (int, np.integer)) else which
        return type(self)(*[field[index] for field in vars(self).values()])

    def replaced(self, **fields: "Array | Batch") -> Self:
        """As `dataclasses.replace`, which takes several times as long. Every step makes several."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **fields)
        return copy

    def subset(self, which: Array) -> Self:
        """The models at the ascending positions `which`. All of them need no copy."""
        return self if len(which) == len(self) else self[which]

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        """Put batches end to end."""
        if len(batches) == 1:
            return batches[0]
        fields: list[Batch | Array] = []
        for name, first in vars(batches[0]).items():
            parts = [getattr(batch, name) for batch in batches]
            fields.append(first.join(parts) if isinstance(first, Batch) else np.concatenate(parts))
        return cls(*fields)

    def put(self, which: Array, other: Self) -> Self:
        """Return a copy that holds `other` at the ascending positions `which`."""
        if len(which) == len(self):
            return other
        fields: list[Batch | Array] = []
        for old, new in zip(vars(self).values(), vars(other).values(), strict=True):
            if isinstance(old, Batch):
                fields.append(old.put(which, new))
            else:
                copy = old.astype(np.promote_types(old.dtype, new.dtype))
                copy[which] = new
                fields.append(copy)
        return type(self)(*fields)


@dataclass(frozen=True)
class Setting:
    """The problem that one search solves."""

    k: int
    alpha: float
    max_ratio: float = 1.0


@dataclass(frozen=True)
class ModelBatch(Batch):
    """Settings and parameters, in the data's own units.

    Attributes
    ----------
    alpha : (m,)
        The share of the rows to trim.
    max_ratio : (m,)
        The bound of TCLUST's constraint.
    weights : (m, k)
        Under TCLUST, a cluster of weight 0 takes no rows.
    centers : (m, k, p)
    shapes : (m, k, ...)
        Whatever else the family knows of a cluster, such as its covariance.
    """

    alpha: Array
    max_ratio: Array
    weights: Array
    centers: Array
    shapes: Array

    def __len__(self) -> int:
        return len(self.alpha)

    @property
    def k(self) -> int:
        return self.centers.shape[1]

    def clusters(self, which: Array) -> Self:
        """Keep, reorder or repeat clusters: `which` is (m, new k)."""
        models = np.arange(len(self))[:, None]
        return self.replaced(
            weights=self.weights[models, which],
            centers=self.centers[models, which],
            shapes=self.shapes[models, which],
        )

    def apart(self) -> Self:
        """Each cluster as a model of its own, with the weight that it has."""
        count = len(self) * self.k
        return type(self)(
            alpha=self.alpha.repeat(self.k),
            max_ratio=self.max_ratio.repeat(self.k),
            weights=self.weights.reshape(count, 1),
            centers=self.centers.reshape(count, 1, self.centers.shape[2]),
            shapes=self.shapes.reshape(count, 1, *self.shapes.shape[2:]),
        )


def centers_only(centers: Array, alpha: Array | float = 0.0) -> ModelBatch:
    """The k-means models with these centres (m, k, p)."""
    m, k, _ = centers.shape
    return ModelBatch(
        alpha=np.zeros(m) + alpha,
        max_ratio=np.ones(m),
        weights=np.full((m, k), 1 / k),
        centers=centers,
        shapes=np.empty((m, k, 0, 0)),
    )


@dataclass(frozen=True)
class Moments(Batch):
    """Weighted sums over kept rows. They are taken about the centres, so that nothing cancels.

    Attributes
    ----------
    sizes : (m, k)
        The weight of the rows that bear each label.
    mass : (m, k)
        The same, but shared out by posterior under soft assignment.
    objective : (m,)
        The sum of the scores: the log-likelihood, or minus the inertia.
    sums : (m, k, p)
        The sum of the steps from each centre to its rows.
    scatter : (m, k, ...)
        The sums from which the family estimates a cluster's shape.
    entropy : (m,)
        The amount by which the classification likelihood falls short of the mixture's.
    ties : (m,)
        The number of rows for which two clusters are exactly as good.
    n_trimmed : (m,)
        The number of rows below the cut.
    first : (m, k)
        The first row that bears each label, or `NO_ROW`.
    missing_part : (m,)
        The part of `objective` that only makes up for missing cells, and is not reported.
    """

    sizes: Array
    mass: Array
    objective: Array
    sums: Array
    scatter: Array
    entropy: Array
    ties: Array
    n_trimmed: Array
    first: Array
    missing_part: Array

    # Sums may overflow here, since the fit refuses an objective that has.
    @np.errstate(over="ignore", invalid="ignore")
    def __add__(self, other: Self) -> Self:
        return self._combined(other, np.add, first=np.minimum(self.first, other.first))

    @np.errstate(over="ignore", invalid="ignore")
    def __sub__(self, other: Self) -> Self:
        return self._combined(other, np.subtract, first=self.first)

    def _combined(self, other: Self, operation: np.ufunc, first: Array) -> Self:
        """Apply `operation` to every field that is a sum, which is all but `first`."""
        totals = {
            name: operation(total, getattr(other, name))
            for name, total in vars(self).items()
            if name != "first"
        }
        return type(self)(**totals, first=first)

    def beyond(self, earlier: Self, factors: Array) -> Self:
        """These moments, moved on by `factors` (m,) times their change since the `earlier` ones.

        Only the fields that an update reads are moved.
        """

        def ahead(now: Array, before: Array) -> Array:
            return now + ((now - before).T * factors).T

        return self.replaced(
            mass=ahead(self.mass, earlier.mass),
            sums=ahead(self.sums, earlier.sums),
            scatter=ahead(self.scatter, earlier.scatter),
        )

    @property
    def divisor(self) -> Array:
        """The mass, or 1 for an empty cluster."""
        return np.where(self.mass > 0, self.mass, 1.0)

    @property
    def shift(self) -> Array:
        """The step from each centre to the mean of its rows."""
        return self.sums / self.divisor[:, :, None]

    def clusters(self, which: Array) -> Self:
        """Reorder clusters, as `ModelBatch.clusters` does."""
        models = np.arange(len(self))[:, None]
        return self.replaced(
            sizes=self.sizes[models, which],
            mass=self.mass[models, which],
            sums=self.sums[models, which],
            scatter=self.scatter[models, which],
            first=self.first[models, which],
        )


@dataclass(frozen=True)
class Evaluation(Batch):
    """What one pass finds out about each model.

    Rows are ranked by score, and a later row ranks below an earlier one with the same score. The
    cut is the lowest row that is kept: every row that ranks below it is trimmed.

    Attributes
    ----------
    moments
        The sums over the kept rows.
    cut_score : (m,)
        The score of the cut. It is minus infinity if nothing is trimmed.
    cut_row : (m,)
        The row number of the cut.
    exact : (m,)
        If false, the rows next to the cut were counted by a large sample of them.
    """

    moments: Moments
    cut_score: Array
    cut_row: Array
    exact: Array

    @property
    def objective(self) -> Array:
        return self.moments.objective


def trim_budget(alpha: Array, total: float, whole: bool) -> Array:
    """The weight to trim: alpha times the total, rounded up when the weights are whole numbers."""
    budget = alpha * total
    if not whole:
        return budget
    # 200 * 0.07 is 14.000000000000002 in floating point, and means 14.
    return np.ceil(budget * (1 - PRODUCT_ROUNDING))


def sum_by(groups: Array, values: Array, count: int = 0, weights: Array | None = None) -> Array:
    """The weighted sum of the rows of `values` in each group.

    Groups are numbered from 0, and the result has at least `count` of them.
    """
    n_groups = max(groups.max() + 1, count)
    n_rows = len(groups)
    factors = np.ones(n_rows, values.dtype) if weights is None else weights.astype(values.dtype)
    membership = csc_array((factors, groups, np.arange(n_rows + 1)), (n_groups, n_rows))
    return membership @ values


def mean_by(groups: Array, values: Array, weights: Array, count: int = 0) -> Array:
    """The weighted mean of the rows of `values` in each group, numbered as for `sum_by`.

    It is 0 for a group that has no weight.
    """
    totals = np.bincount(groups, weights)
    shares = weights / np.where(totals > 0, totals, 1.0)[groups]
    return sum_by(groups, np.asarray(values, float), count, shares)


def row_hashes(words: Array) -> Array:
    """One number for each row of unsigned 64-bit words. It is the same in every process."""
    draws = np.random.default_rng(0).integers(2**63, size=words.shape[1], dtype=np.uint64)
    odd_factors = draws * 2 + 1
    return words @ odd_factors
