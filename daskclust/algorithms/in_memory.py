"""Steps on rows that are in memory: a sample, or the band around a cut."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from daskclust.kernels import step
from daskclust.kernels.cut import trim
from daskclust.kernels.scorer import prepare
from daskclust.maths.records import Array, Evaluation, Method, Models, trim_budget

BATCH_SCORES = 2**17  # models times rows at once, which keeps the scores in cache


@dataclass
class InMemoryRows:
    """Weighted rows, in the order of their numbers."""

    values: Array
    weights: Array
    row_numbers: Array
    complete: bool  # these are all the rows, and so an optimum here is the real one
    work: float = 0.0  # spent on these rows so far, in the units of `cost`

    def __post_init__(self) -> None:
        self.total, self.whole = self.weights.sum(), bool((self.weights == np.floor(self.weights)).all())

    def __len__(self) -> int:
        return len(self.values)

    def budgets(self, alpha: Array) -> Array:
        # A sample must keep something, even where alpha leaves the data little.
        return np.minimum(trim_budget(alpha, self.total, self.whole), self.total - self.weights.min())

    def evaluate(self, models: Models, method: Method, last: Any = None) -> Evaluation:
        """Assign, trim and accumulate. With every score at hand, the `last` step is of no help."""
        self.work += len(models) * self.cost(models.k, method) + 500_000
        scorer, budgets = prepare(models, method, self.values.dtype), self.budgets(models.alpha)
        size = max(BATCH_SCORES // len(self), 1)
        parts = [slice(start, start + size) for start in range(0, len(models), size)]
        return Evaluation.join([self.settle(scorer.part(part), budgets[part]) for part in parts])

    def settle(self, scorer: Any, budgets: Array, slack: float = 0.0) -> Evaluation:
        """The evaluation of models that trim the weight `budgets` from these rows."""
        found = step.assign(self.values, scorer, shares=True)
        kept, cuts, counts = trim(found.scores, self.weights, budgets, slack)
        moments = step.accumulate(self.values, self.row_numbers, scorer, found, kept, counts)
        return Evaluation(moments, found.scores[np.arange(len(cuts)), cuts], self.row_numbers[cuts])

    def assign(self, models: Models, method: Method) -> tuple[step.Assignment, Array]:
        """Each row's label, score and gap, and the weight that it keeps."""
        self.work += len(models) * self.cost(models.k, method)
        found = step.assign(self.values, prepare(models, method, self.values.dtype), gaps=True)
        return found, trim(found.scores, self.weights, self.budgets(models.alpha))[0]

    def cost(self, k: int, method: Method) -> float:
        """Roughly the nanoseconds that one model's step takes.

        The search is budgeted by this formula and not by the clock, so that a seed always gives one result.
        """
        p = self.values.shape[1]
        if not method.gaussian:
            return len(self) * (15 + p / 2 + k * (p + 4) * self.values.itemsize / 250) + 20 * k * p
        row = 20 + 2 * p + (k + 3) * (p + 4) ** 2 / 80 + method.soft * k * (25 + p**2 / 40)
        return len(self) * row + k * (3000 + 200 * p**2 + p**3 / 2)
