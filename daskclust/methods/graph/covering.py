"""The distinct points of the pilot, and the components that cover groups of them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from daskclust.engine.concentration import converge
from daskclust.engine.data import FitData
from daskclust.engine.in_memory import InMemoryRows, has_missing_cells
from daskclust.families.base import Family
from daskclust.maths.axes import long_axis
from daskclust.maths.profiles import NORMAL_MAD
from daskclust.maths.records import HUGE, UNFIT, Array, ModelBatch, centers_only, row_hashes, sum_by
from daskclust.methods.graph.problem import GraphProblem
from daskclust.methods.graph.shared_values import blur_repeats
from daskclust.methods.starts.seeds import estimate, seed, standardised

FILLING_CENTERS, FILLING_ROWS = 32, 4096  # of the k-means model whose centres fill a row's gaps
# A row this many times the usual distance from the middle is an outlier, and would cost digits.
FARTHEST = 1e6
WIDER = (
    2.0  # a round component's variance over its rows' own, which are only a slice of their cluster
)


@dataclass(frozen=True)
class Points:
    """Some of the pilot's distinct rows, in scaled units and in random order.

    Any first ones are a sample too.
    """

    rows: InMemoryRows  # the whole pilot
    all_values: Array  # its points
    at: Array  # the positions there
    weights: Array  # of a point's row and its copies

    @classmethod
    def of(cls, data: FitData, problem: GraphProblem, rng: np.random.Generator) -> Self:
        rows, family = data.pilot_rows(), problem.family.as_centers()
        values = standardised(_completed(rows, family, rng), family.scale)
        values = values[:, np.isfinite(family.scale)]
        counted = np.unique(
            family.categories_of_levels[np.isfinite(family.scale[family.numeric.p :])]
        )
        cells = rows.values[:, np.r_[: family.numeric.p, family.numeric.p + counted]]
        words = np.ascontiguousarray(cells + 0.0, float).view(np.uint64)
        hashes = row_hashes(words ^ (words >> np.uint64(29)))
        _, firsts, copies = np.unique(hashes, return_index=True, return_inverse=True)
        at, which = np.unique(firsts[copies], return_inverse=True)
        weights, sizes = np.bincount(which, rows.weights), np.abs(values).max(axis=1)[at]
        usable = (sizes <= FARTHEST * (np.median(sizes) or np.inf)) & (
            rows.values[at] != np.float64(UNFIT)
        ).all(axis=1)
        blur_repeats(values[:, : family.numeric.p], at, rng)
        order = np.argsort(-weights / rng.random(len(at)))
        order = order[usable[order]]
        return cls(rows, values, at[order], weights[order])

    def __len__(self) -> int:
        return len(self.at)

    @property
    def values(self) -> Array:
        return self.all_values[self.at]

    def first(self, n: int) -> Self:
        """A sample of n points.

        A light point stands for others too, so only the heaviest keep their lead.
        """
        level = self.weights.sum() / n if n < len(self) else 0.0
        return replace(self, at=self.at[:n], weights=np.maximum(self.weights[:n], level))

    def take(self, which: Array) -> Self:
        return replace(self, at=self.at[which], weights=self.weights[which])

    def joined(self, other: Self) -> Self:
        return replace(
            self, at=np.r_[self.at, other.at], weights=np.r_[self.weights, other.weights]
        )

    def as_rows(self) -> InMemoryRows:
        return self.rows.take(self.at, self.weights)


def halves(points: Array, at: Array) -> tuple[Array, Array]:
    """The positions `at`, divided across the long axis of their points."""
    centred = points[at] - points[at].mean(axis=0)
    along = centred @ long_axis(centred, centred[np.abs(centred).sum(axis=1).argmax()], 3)
    order, count = np.argsort(along, kind="stable"), int(np.clip((along < 0).sum(), 1, len(at) - 1))
    return at[order[:count]], at[order[count:]]


@np.errstate(divide="ignore", invalid="ignore")
def cover(
    points: Points,
    labels: Array,
    dimension: float,
    problem: GraphProblem,
    before: ModelBatch | None = None,
) -> ModelBatch:
    """A component for each group of the points.

    One of `before` stays as it is if it has no points.
    """
    rows, family, setting = points.as_rows(), problem.family.for_search().hard(), problem.setting
    k = max(labels.max() + 1, before.k if before else 0)
    sizes = np.bincount(labels, rows.weights, k)
    centers = sum_by(labels, rows.points(family) * (rows.weights / sizes[labels])[:, None], k)
    if before is not None:
        centers[: before.k][sizes[: before.k] == 0] = before.centers[0, sizes[: before.k] == 0]
    round_ = family.from_centers(centers[None], setting, rows.points(family))
    models = estimate(rows, round_, labels[None].astype(np.int32), rows.weights[None], family)
    weights = (
        np.ones(k) if family.numeric.equal_weights else np.maximum(sizes, 1e-3 * rows.lightest)
    )
    models = replace(models, weights=weights[None] / weights.sum())
    if problem.is_round and family.has_numbers:
        # Points that vary in few of many directions would else be judged mostly by their
        # component's variance.
        logs, counts = np.log(models.shapes[0]), np.bincount(labels, minlength=k)
        trust = min(dimension / family.numeric.p, 1) * counts / (counts + 2)
        usual = np.average(logs, weights=counts)
        models = replace(models, shapes=WIDER * np.exp(usual + trust * (logs - usual))[None])
    return models


def score_limit(sample: Points, outlying: Array, models: ModelBatch, family: Family) -> float:
    """The score that best parts the sample's `outlying` points from the others."""
    scores = sample.as_rows().assign(models, family)[0].scores[0].clip(-HUGE)
    order = np.argsort(scores, kind="stable")
    count = int(np.r_[0, (sample.weights * np.where(outlying, 1, -1))[order].cumsum()].argmax())
    # It lies below the lowest kept score by about as much as that lies below the next ones.
    lowest, middle = scores[order[count]], np.median(scores[order[count:]])
    floor = lowest - (middle - lowest) / 2
    return float(max(floor, (lowest + scores[order[count - 1]]) / 2) if count else floor)


def _completed(rows: InMemoryRows, family: Family, rng: np.random.Generator) -> Array:
    """The rows as points, with a draw from a near cluster in each gap.

    Medians would make clusters of their own.
    """
    if family.missing_shares is None or not has_missing_cells(rows.values):
        return rows.points(family)
    # Rows that lack a telling column would get a centre of their own.
    n_gaps = (~np.isfinite(rows.values)).sum(axis=1)
    at = np.flatnonzero(n_gaps <= np.quantile(n_gaps, 0.25))
    some = rows.take(at := at[:: len(at) // FILLING_ROWS + 1], rows.weights[at])
    seeds = seed(some, min(FILLING_CENTERS, len(some) // 20 + 1), 0.05, family, rng)
    models = converge(
        some, centers_only(some.points(family)[seeds][None].astype(float), 0.05), family, 20, 1e-4
    ).models
    scorer = family.scorer(models, rows.values.dtype)
    labels, p = scorer.assign(rows.values).labels[0], family.numeric.p
    points, lacking = (
        family.embedded(scorer.completed(rows.values, labels)),
        ~np.isfinite(rows.values[:, :p]),
    )
    steps = np.abs(rows.values[:, :p] - models.centers[0, labels, :p])
    spreads = NORMAL_MAD * InMemoryRows(steps, rows.weights, rows.row_numbers, False).medians
    points[:, :p] += lacking * spreads * rng.normal(size=lacking.shape)
    return np.where(np.isfinite(points), points, rows.points(family))
