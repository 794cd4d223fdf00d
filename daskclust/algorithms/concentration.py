"""The fitting loop: concentration steps, for every family, on a sample or on all the rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np

from daskclust.families.base import Family
from daskclust.maths.records import Array, Batch, Evaluation, Models

ROUNDING = 1e-24  # a gain this small is a fixed point


class Evaluator(Protocol):
    """Rows that can score, assign, trim and sum themselves."""

    def evaluate(self, models: Models, family: Family, last: Any = None) -> Evaluation: ...


@dataclass(frozen=True)
class Run(Batch):
    """Models on their way to an optimum. The evaluation always belongs to `models`; `proposal` is their update."""

    models: Models
    evaluation: Evaluation
    proposal: Models
    n_iter: Array
    converged: Array

    @property
    def objective(self) -> Array:
        return self.evaluation.objective

    def clusters(self, which: Array) -> Self:
        """Keep or reorder clusters, as `Models.clusters` does."""
        evaluation = replace(self.evaluation, moments=self.evaluation.moments.clusters(which))
        return replace(
            self,
            models=self.models.clusters(which),
            evaluation=evaluation,
            proposal=self.proposal.clusters(which),
        )


def begin(rows: Evaluator, models: Models, family: Family, hard: bool = False) -> Run:
    """Evaluate the starts; with `hard`, by hard assignment whatever the family."""
    evaluation = rows.evaluate(models, family.hard() if hard else family)
    return Run(models, evaluation, family.update(models, evaluation.moments), *_zeros(len(models)))


def concentrate(
    rows: Evaluator,
    run: Run,
    family: Family,
    max_iter: int,
    tol: float,
    after_step: Callable[[Run], None] = lambda run: None,
) -> Run:
    """Step each model until its next update would gain at most `tol`, or it has had `max_iter` updates."""
    while len(live := np.flatnonzero(~run.converged & (run.n_iter < max_iter))):
        last = run if len(live) == len(run) else run[live]
        models = last.proposal
        evaluation = rows.evaluate(models, family, last)  # score, assign, trim, accumulate
        proposal = family.update(models, evaluation.moments)  # estimate, and enforce the constraint
        ahead = family.gain(models, proposal, evaluation.moments)
        # With ill-conditioned clusters, rounding alone keeps the parameters moving a little.
        stalled = (evaluation.objective <= last.objective) & (ahead < 1e-12)
        run = run.put(
            live, Run(models, evaluation, proposal, last.n_iter + 1, (ahead <= max(tol, ROUNDING)) | stalled)
        )
        after_step(run)
    return run


def converge(rows: Evaluator, models: Models, family: Family, max_iter: int, tol: float) -> Run:
    """Begin, and concentrate."""
    return concentrate(rows, begin(rows, models, family), family, max_iter, tol)


def _zeros(m: int) -> tuple[Array, Array]:
    return np.zeros(m, np.int64), np.zeros(m, bool)
