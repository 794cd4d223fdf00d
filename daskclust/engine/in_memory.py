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
from daskclust.families.costs import sparse_step_cost, step_cost
from daskclust.kernels.cut import trim
from daskclust.kernels.jit import frozen
from daskclust.kernels.scorer import Assignment, Scorer
from daskclust.maths.records import UNFIT, Array, Evaluation, ModelBatch, Moments, trim_budget
from daskclust.maths.sparse_rows import Rows, SparseRows, dense
from daskclust.maths.strides import strided_sample

# At most this many scores, models times rows, are taken at once, so that they stay in cache.
BATCH_SCORES = 2**17
# The interpreter spends about this many nanoseconds on a step, whatever its size.
CALL_COST = 500_000
# Work of fewer nanoseconds than this is not worth handing to another thread.
TASK_COST = 2_000_000
# One step is split into at most this many tasks.
MOST_TASKS = 64
# A task has at least this many rows for each centre, since it returns sums of its own.
TASK_ROWS_PER_CENTER = 16
# This many rows are enough for a median with which to fill missing cells.
MEDIAN_ROWS = 4096
# With fractional weights, this share of the weight to trim is rounding, and splits no row.
SLACK_SHARE = 1e-10


@dataclass
class InMemoryRows(Evaluator):
    """Weighted rows, in the order of their numbers.

    Attributes
    ----------
    complete
        Whether these are all the rows, so that an optimum here is the real one.
    extra_trim
        The weight that is trimmed beyond the share alpha, unless alpha is 0.
    splits_steps
        Whether threads may share a long step. Tasks that fill the cores gain nothing by that.
    total, lightest
        The sum of the weights, and the least of them.
    whole
        Whether every weight is a whole number.
    """

    values: Rows
    weights: Array
    row_numbers: Array
    complete: bool
    extra_trim: float = 0.0
    splits_steps: bool = True

    def __post_init__(self) -> None:
        self.total = self.weights.sum()
        self.lightest = self.weights.min(initial=np.inf)
        self.whole = bool((self.weights == np.floor(self.weights)).all())
        self._points: Array | None = None
        self._known_budgets: dict[bytes, Array] = {}
        # This is a list and not a sum, so that threads can add to it without a lock.
        self._charges: list[int] = []

    @classmethod
    def of(cls, sample: Sample, extra_trim: float = 0.0) -> Self:
        """A sample's rows, with weights that stand for all the data."""
        is_complete = not sample.level
        return cls(sample.values, sample.stands_for, sample.row_numbers, is_complete, extra_trim)

    # The rows

    def __len__(self) -> int:
        return len(self.values)

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.values, SparseRows)

    def has_distinct(self, k: int) -> bool:
        """Whether at least k of the rows differ."""
        # The start of the first column nearly always settles it, and is far quicker to sort.
        if len(np.unique(self.values[: 16 * k, 0])) >= k:
            return True
        # If that column is constant, the first few rows do. Adding 0 turns -0.0 into 0.0.
        if len({row.tobytes() for row in self.values[: 2 * k] + 0.0}) >= k:
            return True
        return len(np.unique(self.values + 0.0, axis=0)) >= k

    def take(self, positions: Array | slice, weights: Array) -> Self:
        """Some of the rows, with new weights."""
        values = self.values[positions]
        return replace(
            self,
            values=values if isinstance(values, SparseRows) else np.ascontiguousarray(values),
            weights=weights,
            row_numbers=self.row_numbers[positions],
            complete=False,
        )

    @cached_property
    def medians(self) -> Array:
        """The median of each column's cells, or 0 if it has none."""
        columns = strided_sample(self.values, MEDIAN_ROWS).T.astype(float)
        return np.array([_median_of_cells(column) for column in columns], self.values.dtype)

    def points(self, family: Family) -> Array:
        """The rows in the space of the centres, with medians for missing cells.

        Starts are drawn from these. They are kept, since all the families of one fit agree on them.
        """
        if self._points is None:
            values = (
                filled(self.medians, self.values) if has_missing_cells(self.values) else self.values
            )
            self._points = family.embedded(values)
        return self._points

    # What is trimmed

    def budgets(self, alpha: Array) -> Array:
        """The weight that models with these shares `alpha` trim."""
        # A search asks for the same ones at every step.
        key = alpha.tobytes()
        if key not in self._known_budgets:
            self._known_budgets[key] = frozen(self._budgets(alpha))
        return self._known_budgets[key]

    def _budgets(self, alpha: Array) -> Array:
        if not alpha.any():
            return np.zeros(len(alpha))
        extra = np.where(alpha > 0, self.extra_trim, 0.0)
        budgets = trim_budget(alpha, self.total, self.whole) + extra
        # A sample must keep something, even where alpha leaves the data little.
        return np.minimum(np.maximum(budgets, 0), self.total - self.lightest)

    def trimming(self, weight: float, alpha: Array) -> Self:
        """These rows, of which one model with this `alpha` trims exactly `weight`."""
        usual = float(trim_budget(alpha, self.total, self.whole)[0])
        return replace(self, extra_trim=weight - usual)

    # Steps

    def evaluate(self, models: ModelBatch, family: Family, last: Run | None = None) -> Evaluation:
        cost = self.cost(models.k, family)
        self.charge(len(models) * cost + CALL_COST)
        scorer = family.scorer(models, self.values.dtype)
        budgets = self.budgets(models.alpha)
        slack = SLACK_SHARE * budgets.max() if self.complete and not self.whole else 0.0
        n_tasks = self._n_tasks(models.k, family, cost)

        models_at_once = max(BATCH_SCORES // len(self), 1)
        if len(models) <= models_at_once:
            return self.settle(scorer, budgets, slack, n_tasks)
        evaluations = []
        for first in range(0, len(models), models_at_once):
            part = slice(first, first + models_at_once)
            evaluations.append(self.settle(scorer.part(part), budgets[part], slack, n_tasks))
        return Evaluation.join(evaluations)

    def settle(
        self, scorer: Scorer, budgets: Array, slack: float = 0.0, n_tasks: int = 1
    ) -> Evaluation:
        """Score and assign the rows, trim the weights `budgets` (m,), and sum the rest."""
        if n_tasks > 1:
            return self._settle_in_pieces(scorer, budgets, slack, n_tasks)
        assignment = scorer.assign(self.values, shares=True)
        kept, cuts, n_trimmed = trim(assignment.scores, self.weights, budgets, slack)
        moments = scorer.accumulate(self.values, self.row_numbers, assignment, kept, n_trimmed)
        return self._evaluation(moments, assignment.scores, cuts)

    def _settle_in_pieces(
        self, scorer: Scorer, budgets: Array, slack: float, n_tasks: int
    ) -> Evaluation:
        """Threads score and sum pieces of the rows. Only the cut needs them all."""
        pieces = self._pieces(n_tasks)

        def assign(piece: slice) -> Assignment:
            return scorer.assign(self.values[piece], shares=True)

        assignments = parallel_map(assign, pieces)
        scores = np.concatenate([assignment.scores for assignment in assignments], axis=1)
        kept, cuts, n_trimmed = trim(scores, self.weights, budgets, slack)

        def accumulate(i: int) -> Moments:
            piece = pieces[i]
            weights = np.ascontiguousarray(kept[:, piece])
            # The first piece reports all the trimmed rows, so that they count once.
            counts = n_trimmed if i == 0 else np.zeros_like(n_trimmed)
            return scorer.accumulate(
                self.values[piece], self.row_numbers[piece], assignments[i], weights, counts
            )

        return self._evaluation(reduce(add, parallel_map(accumulate, range(n_tasks))), scores, cuts)

    def _evaluation(self, moments: Moments, scores: Array, cuts: Array) -> Evaluation:
        return Evaluation(
            moments=moments,
            cut_score=scores[np.arange(len(cuts)), cuts],
            cut_row=self.row_numbers[cuts],
            exact=np.ones(len(cuts), bool),
        )

    def _pieces(self, count: int) -> list[slice]:
        edges = [len(self) * i // count for i in range(count + 1)]
        return [slice(start, stop) for start, stop in pairwise(edges)]

    def _n_tasks(self, k: int, family: Family, cost: float) -> int:
        """The pieces of one step of this `cost`: even, or 1. It does not depend on the machine."""
        if cost <= TASK_COST or not self.splits_steps:
            return 1
        work_on_rows = cost - step_cost(family, 0, k, self.values.itemsize)
        # Large shapes make a task's sums large, and so ask for more rows.
        shape_factor = max(family.shape_size / family.p, 1) ** 0.5
        fewest_values = TASK_ROWS_PER_CENTER * k * family.p * shape_factor
        n_values = self.values.size if self.is_sparse else len(self) * family.p
        most = int(min(work_on_rows / TASK_COST, n_values / fewest_values, MOST_TASKS))
        return max(most // 2 * 2, 1)

    def assign(self, models: ModelBatch, family: Family) -> tuple[Assignment, Array]:
        """Each row's label, score and margin, and the weight that it keeps."""
        cost = self.cost(models.k, family)
        self.charge(len(models) * cost)
        scorer = family.scorer(models, self.values.dtype)

        def assign(piece: slice) -> Assignment:
            return scorer.assign(self.values[piece], with_margins=True)

        pieces = self._pieces(self._n_tasks(models.k, family, cost))
        assignment = Assignment.join(parallel_map(assign, pieces))
        kept, _, _ = trim(assignment.scores, self.weights, self.budgets(models.alpha))
        return assignment, kept

    def worst_rows(self, model: ModelBatch, family: Family, count: int) -> Array:
        assignment, kept = self.assign(model, family)
        scores = assignment.scores[0]
        # A row with the score 0 lies on a centre, where another centre would gain nothing.
        candidates = np.flatnonzero((kept[0] > 0) & (scores < 0))
        worst = candidates[np.argsort(scores[candidates], kind="stable")[:count]]
        scorer = family.scorer(model, self.values.dtype)
        completed = scorer.completed(dense(self.values[worst]), assignment.labels[0, worst])
        return family.embedded(np.unique(completed, axis=0))

    # The work that a search has spent

    def cost(self, k: int, family: Family) -> float:
        """Roughly the nanoseconds that one model's step takes."""
        if self.is_sparse:
            return sparse_step_cost(len(self), self.values.size, k) + step_cost(family, 0, k, 8)
        return step_cost(family, len(self), k, self.values.itemsize)

    def charge(self, work: float) -> None:
        """Count work against the search's budget."""
        # Whole numbers add up the same in any order of the threads.
        self._charges.append(int(work))

    @property
    def work(self) -> int:
        """What has been spent on these rows, in the units of `cost`."""
        return sum(self._charges)


def _median_of_cells(column: Array) -> float:
    """Missing cells and fill values are left out."""
    cells = column[np.abs(column) < UNFIT]
    return float(np.median(cells)) if len(cells) else 0.0


def has_missing_cells(values: Array) -> bool:
    """Whether any cell is missing, or stands for a fill value."""
    lowest = float(values.min(initial=0))
    highest = float(values.max(initial=0))
    # One NaN makes both of them NaN, which fails every comparison.
    return not (lowest > -np.inf and highest < UNFIT)


def filled(medians: Array, values: Array) -> Array:
    """Rows with `medians` for missing cells and fill values. A row with no cell stays so."""
    is_present = np.isfinite(values) & (values != np.float64(UNFIT))
    is_blank = np.isnan(values).all(axis=1, keepdims=True)
    return np.where(is_present | is_blank, values, medians)
