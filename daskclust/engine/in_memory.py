"""Steps on rows that are in memory: a sample, or the band around a cut."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import pairwise
from operator import add
from typing import Self

import numpy as np

from daskclust.common.parallel import parallel_map
from daskclust.engine.concentration import Evaluator, Run
from daskclust.engine.samples.priority import Sample
from daskclust.families.base import Family
from daskclust.kernels.cut import trim
from daskclust.kernels.scorer import Assignment, Scorer
from daskclust.maths.records import UNFIT, Array, Evaluation, ModelBatch, Moments, trim_budget

BATCH_SCORES = 2**17  # models times rows at once, which keeps the scores in cache
CALL_COST = 500_000  # nanoseconds that the interpreter spends on a step, whatever its size
TASK_COST = 2_000_000  # the least work that is worth handing to another thread
MEDIAN_ROWS = 4096  # enough for a value with which to fill gaps
MOST_TASKS = 64  # into which one step is split


@dataclass
class InMemoryRows(Evaluator):
    """Weighted rows, in the order of their numbers."""

    values: Array
    weights: Array
    row_numbers: Array
    complete: bool  # these are all the rows, and so an optimum here is the real one
    extra_trim: float = 0.0  # weight that is trimmed beyond the share alpha, unless alpha is 0

    def __post_init__(self) -> None:
        self.total, self.whole = (
            self.weights.sum(),
            bool((self.weights == np.floor(self.weights)).all()),
        )
        self.lightest = self.weights.min(initial=np.inf)
        self._points: Array | None = None
        self._charges: list[int] = []  # threads can append to it without a lock

    @classmethod
    def of(cls, sample: Sample, extra_trim: float = 0.0) -> Self:
        """A sample's rows, with weights that stand for all."""
        return cls(
            sample.values, sample.stands_for, sample.row_numbers, not sample.level, extra_trim
        )

    def __len__(self) -> int:
        return len(self.values)

    def has_distinct(self, k: int) -> bool:
        """Whether at least k of the rows differ."""
        # The start of the first column nearly always settles it, and is far quicker to sort.
        return (
            len(np.unique(self.values[: 16 * k, 0])) >= k
            or len(np.unique(self.values + 0.0, axis=0)) >= k
        )

    def take(self, at: Array | slice, weights: Array) -> Self:
        """Some of the rows, with new weights."""
        values = np.ascontiguousarray(self.values[at])
        return replace(
            self, values=values, weights=weights, row_numbers=self.row_numbers[at], complete=False
        )

    @cached_property
    def medians(self) -> Array:
        """Of each column's cells; 0 where it has none."""
        columns = (
            column[np.abs(column) < UNFIT]
            for column in self.values[:: len(self) // MEDIAN_ROWS + 1].T.astype(float)
        )
        return np.array(
            [np.median(cells) if len(cells) else 0 for cells in columns], self.values.dtype
        )

    def points(self, family: Family) -> Array:
        """The rows in the space of the centres, with medians in their gaps. Starts come from these."""
        if self._points is None:
            self._points = family.embedded(
                filled(self.medians, self.values) if has_gaps(self.values) else self.values
            )
        return self._points

    def budgets(self, alpha: Array) -> Array:
        budgets = trim_budget(alpha, self.total, self.whole) + (alpha > 0) * self.extra_trim
        # A sample must keep something, even where alpha leaves the data little.
        return np.clip(budgets, 0, self.total - self.lightest)

    def trimming(self, weight: float, alpha: Array) -> Self:
        """These rows, of which one model with this `alpha` trims exactly `weight`."""
        return replace(
            self, extra_trim=weight - float(trim_budget(alpha, self.total, self.whole)[0])
        )

    def evaluate(self, models: ModelBatch, family: Family, last: Run | None = None) -> Evaluation:
        cost = self.cost(models.k, family)
        self.charge(len(models) * cost + CALL_COST)
        scorer, budgets = family.scorer(models, self.values.dtype), self.budgets(models.alpha)
        size = max(BATCH_SCORES // len(self), 1)
        parts = [slice(start, start + size) for start in range(0, len(models), size)]
        tasks = self._n_tasks(models.k, family)
        slack = 0.0 if self.whole or not self.complete else 1e-10 * budgets.max()
        return Evaluation.join(
            [self.settle(scorer.part(part), budgets[part], slack, tasks) for part in parts]
        )

    def settle(
        self, scorer: Scorer, budgets: Array, slack: float = 0.0, n_tasks: int = 1
    ) -> Evaluation:
        """The evaluation of models that trim the weight `budgets` from these rows."""
        pieces = self._pieces(n_tasks)
        found = parallel_map(lambda piece: scorer.assign(self.values[piece], shares=True), pieces)
        scores = (
            found[0].scores
            if n_tasks == 1
            else np.concatenate([each.scores for each in found], axis=1)
        )
        kept, cuts, counts = trim(scores, self.weights, budgets, slack)

        def add_up(i: int) -> Moments:
            at = pieces[i]
            weights = np.ascontiguousarray(kept[:, at])
            return scorer.accumulate(
                self.values[at], self.row_numbers[at], found[i], weights, counts * (i == 0)
            )

        moments = reduce(add, parallel_map(add_up, range(n_tasks)))
        exact = np.ones(len(cuts), bool)
        return Evaluation(
            moments, scores[np.arange(len(cuts)), cuts], self.row_numbers[cuts], exact
        )

    def assign(self, models: ModelBatch, family: Family) -> tuple[Assignment, Array]:
        """Each row's label, score and gap, and the weight that it keeps."""
        self.charge(len(models) * self.cost(models.k, family))
        found = family.scorer(models, self.values.dtype).assign(self.values, gaps=True)
        return found, trim(found.scores, self.weights, self.budgets(models.alpha))[0]

    def worst_rows(self, model: ModelBatch, family: Family, count: int) -> Array:
        found, kept = self.assign(model, family)
        at = np.flatnonzero((kept[0] > 0) & (found.scores[0] < 0))
        worst = at[np.argsort(found.scores[0, at], kind="stable")[:count]]
        scorer = family.scorer(model, self.values.dtype)
        return family.embedded(
            np.unique(scorer.completed(self.values[worst], found.labels[0, worst]), axis=0)
        )

    def cost(self, k: int, family: Family) -> float:
        """Roughly the nanoseconds that one model's step takes."""
        return family.step_cost(len(self), k, self.values.itemsize)

    def charge(self, work: float) -> None:
        """Count work against the search's budget. Whole numbers add up the same in any order of the threads."""
        self._charges.append(int(work))

    @property
    def work(self) -> int:
        """What has been spent on these rows, in the units of `cost`."""
        return sum(self._charges)

    def _n_tasks(self, k: int, family: Family) -> int:
        """An even number, unless the work is small. Each task returns sums of its own, so it needs many rows."""
        work = self.cost(k, family) - family.step_cost(0, k, self.values.itemsize)
        most = min(
            work / TASK_COST,
            len(self) / (16 * k * max(family.shape_size / family.p, 1) ** 0.5),
            MOST_TASKS,
        )
        return max(int(most) // 2 * 2, 1)

    def _pieces(self, count: int) -> list[slice]:
        return [
            slice(*edges) for edges in pairwise(len(self) * i // count for i in range(count + 1))
        ]


def has_gaps(values: Array) -> bool:
    """Whether any cell is missing, or stands for a fill value."""
    return not -np.inf < values.min(initial=0) <= float(values.max(initial=0)) < UNFIT


def filled(medians: Array, values: Array) -> Array:
    """Rows with `medians` in such cells. One that has no cell at all stays so."""
    present = np.isfinite(values) & (values != np.float64(UNFIT))
    return np.where(present | np.isnan(values).all(axis=1, keepdims=True), values, medians)
