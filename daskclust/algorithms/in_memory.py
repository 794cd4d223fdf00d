"""Steps on rows that are in memory: a sample, or the band around a cut."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from daskclust.families.base import Family
from daskclust.kernels.cut import trim
from daskclust.kernels.scorer import Assignment, Scorer
from daskclust.maths.records import Array, Evaluation, Models, trim_budget

BATCH_SCORES = 2**17  # models times rows at once, which keeps the scores in cache
CALL_COST = 500_000  # nanoseconds that the interpreter spends on a step, whatever its size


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

    def evaluate(self, models: Models, family: Family, last: Any = None) -> Evaluation:
        """Assign, trim and accumulate. With every score at hand, the `last` step is of no help."""
        self.work += len(models) * self.cost(models.k, family) + CALL_COST
        scorer, budgets = family.scorer(models, self.values.dtype), self.budgets(models.alpha)
        size = max(BATCH_SCORES // len(self), 1)
        parts = [slice(start, start + size) for start in range(0, len(models), size)]
        return Evaluation.join([self.settle(scorer.part(part), budgets[part]) for part in parts])

    def settle(self, scorer: Scorer, budgets: Array, slack: float = 0.0) -> Evaluation:
        """The evaluation of models that trim the weight `budgets` from these rows."""
        found = scorer.assign(self.values, shares=True)
        kept, cuts, counts = trim(found.scores, self.weights, budgets, slack)
        moments = scorer.accumulate(self.values, self.row_numbers, found, kept, counts)
        return Evaluation(moments, found.scores[np.arange(len(cuts)), cuts], self.row_numbers[cuts])

    def assign(self, models: Models, family: Family) -> tuple[Assignment, Array]:
        """Each row's label, score and gap, and the weight that it keeps."""
        self.work += len(models) * self.cost(models.k, family)
        found = family.scorer(models, self.values.dtype).assign(self.values, gaps=True)
        return found, trim(found.scores, self.weights, self.budgets(models.alpha))[0]

    def cost(self, k: int, family: Family) -> float:
        """Roughly the nanoseconds that one model's step takes."""
        return family.step_cost(len(self), k, self.values.itemsize)
