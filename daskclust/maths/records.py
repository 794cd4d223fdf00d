"""The records that every layer passes around.

Shapes use m for models, k for clusters and p for columns. Everything is done to a batch of m models at once,
so that many starts share the interpreter's overhead, and many settings share a pass.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array

Array = NDArray[Any]

TRIMMED = -1
SKIPPED = -2
NO_ROW = np.iinfo(np.int64).max
UNFIT = 1e308  # stands for a fill value. No centre moves this far, so such a row always has the lowest score
HUGE = 1e250  # stands for a loss that has overflowed; sums of many such are still finite


class Batch:
    """A record whose fields, arrays or other batches, all have one entry a model."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, which: Any) -> Self:
        which = [which] if isinstance(which, int | np.integer) else which
        return type(self)(*(field[which] for field in vars(self).values()))

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        """Put batches end to end."""
        if len(batches) == 1:
            return batches[0]
        fields = zip(*(vars(batch).values() for batch in batches), strict=True)
        return cls(
            *(f[0].join(f) if isinstance(f[0], Batch) else np.concatenate(f) for f in fields)
        )

    def put(self, which: Array, other: Self) -> Self:
        """Return a copy that holds `other` at the ascending positions `which`."""
        if len(which) == len(self):
            return other
        source = np.arange(len(self))
        source[which] = len(self) + np.arange(len(which))
        return self.join([self, other])[source]


@dataclass(frozen=True)
class Setting:
    """The problem that one search solves."""

    k: int
    alpha: float
    max_ratio: float = 1.0


@dataclass(frozen=True)
class ModelBatch(Batch):
    """Settings and parameters, in the data's own units."""

    alpha: Array  # (m,)
    max_ratio: Array  # (m,)
    weights: Array  # (m, k); under TCLUST a cluster of weight 0 takes no rows
    centers: Array  # (m, k, p)
    shapes: Array  # (m, k, ...) whatever else the family knows of a cluster, such as its covariance

    @property
    def k(self) -> int:
        return self.centers.shape[1]

    def clusters(self, which: Array) -> Self:
        """Keep, reorder or repeat clusters: `which` is (m, new k)."""
        at = np.arange(len(self))[:, None], which
        return replace(
            self, weights=self.weights[at], centers=self.centers[at], shapes=self.shapes[at]
        )

    def apart(self) -> Self:
        """Each cluster as a model of its own, with the weight that it has."""
        arrays = (
            each.reshape(len(self) * self.k, 1, *each.shape[2:])
            for each in (self.weights, self.centers, self.shapes)
        )
        return type(self)(self.alpha.repeat(self.k), self.max_ratio.repeat(self.k), *arrays)


def centers_only(centers: Array, alpha: Any = 0.0) -> ModelBatch:
    """The k-means models with these centres (m, k, p)."""
    m, k, _ = centers.shape
    return ModelBatch(
        np.zeros(m) + alpha, np.ones(m), np.full((m, k), 1 / k), centers, np.empty((m, k, 0, 0))
    )


@dataclass(frozen=True)
class Moments(Batch):
    """Weighted sums over kept rows. They are taken about the models' centres, so that nothing cancels."""

    sizes: Array  # (m, k) weight of the rows that bear each label
    mass: Array  # (m, k) the same, but shared out by posterior under soft assignment
    objective: Array  # (m,) the sum of the scores: the log-likelihood, or minus the inertia
    sums: Array  # (m, k, p)
    scatter: Array  # (m, k, ...) the sums from which the family estimates a cluster's shape
    entropy: Array  # (m,) what the classification likelihood falls short of the mixture's
    ties: Array  # (m,) rows for which two clusters are exactly as good
    n_trimmed: Array  # (m,)
    first: Array  # (m, k) the first row that bears each label, or NO_ROW
    # (m,) the part of `objective` that only makes up for missing cells, and is not reported
    missing_part: Array

    @np.errstate(
        over="ignore", invalid="ignore"
    )  # the fit refuses an objective that has overflowed
    def __add__(self, other: Self) -> Self:
        pairs = zip(vars(self).items(), vars(other).values(), strict=True)
        return type(self)(
            *(np.minimum(a, b) if name == "first" else a + b for (name, a), b in pairs)
        )

    @np.errstate(over="ignore", invalid="ignore")
    def __sub__(self, other: Self) -> Self:
        pairs = zip(vars(self).items(), vars(other).values(), strict=True)
        return type(self)(*(a if name == "first" else a - b for (name, a), b in pairs))

    def moved(self, change: Self, factors: Array) -> Self:
        """These moments with `change` added `factors` (m,) times, in all that an update reads."""
        names = "sizes", "mass", "objective", "sums", "scatter"
        return replace(
            self, **{name: vars(self)[name] + (vars(change)[name].T * factors).T for name in names}
        )

    @property
    def divisor(self) -> Array:
        """The mass, or 1 for an empty cluster."""
        return np.where(self.mass > 0, self.mass, 1.0)

    @property
    def shift(self) -> Array:
        """From each centre to the mean of its rows."""
        return self.sums / self.divisor[:, :, None]

    def means(self, centers: Array, cells: Array | None = None) -> Array:
        """The mean of each cluster's rows. An empty cluster keeps its centre, as does one whose sums overflow.

        `cells` (m, k, p) is the weight that went into each sum, if that is not the cluster's mass.
        """
        shift = self.shift if cells is None else self.sums / np.where(cells > 0, cells, np.inf)
        means = centers + np.where(np.abs(shift) < 1e-8 * UNFIT, shift, 0.0)
        return np.where(
            np.abs(means) < 1e-10 * np.abs(centers), 0.0, means
        )  # all that is left is rounding

    def clusters(self, which: Array) -> Self:
        """Reorder clusters, as `ModelBatch.clusters` does."""
        at = np.arange(len(self))[:, None], which
        return type(self)(
            *(field[at] if field.ndim > 1 else field for field in vars(self).values())
        )


@dataclass(frozen=True)
class Evaluation(Batch):
    """What one pass finds out about each model.

    Rows are ranked by score, and a later row ranks below an earlier one with the same score. The cut is the
    lowest row that is kept: every row that ranks below it is trimmed.
    """

    moments: Moments
    cut_score: Array  # (m,) minus infinity if nothing is trimmed
    cut_row: Array  # (m,)
    exact: Array  # (m,) if not, the rows next to the cut were counted by a large sample of them

    @property
    def objective(self) -> Array:
        return self.moments.objective


def trim_budget(alpha: Array, total: float, whole: bool) -> Array:
    """The weight to trim: alpha times the total, rounded up when the weights are whole numbers."""
    budget = alpha * total
    # 200 * 0.07 is 14.000000000000002 in floating point, and means 14.
    return np.ceil(budget * (1 - 4 * np.finfo(float).eps)) if whole else budget


def sum_by(groups: Array, values: Array, count: int = 0, weights: Array | None = None) -> Array:
    """The weighted sum of the rows of `values` in each group. Groups are numbered from 0, and are at least `count`."""
    shape = max(groups.max() + 1, count), len(groups)
    factors = (
        np.ones(len(groups), values.dtype) if weights is None else weights.astype(values.dtype)
    )
    members = csc_array((factors, groups, np.arange(len(groups) + 1)), shape)
    return members @ values


def row_hashes(words: Array) -> Array:
    """One number for each row of unsigned 64-bit words. It is the same in every process."""
    return words @ (
        np.random.default_rng(0).integers(2**63, size=words.shape[1], dtype=np.uint64) * 2 + 1
    )
