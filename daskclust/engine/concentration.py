"""The fitting loop: concentration steps, for every family, on a sample or on all the rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from daskclust.families.base import Family
from daskclust.maths.records import Array, Batch, Evaluation, ModelBatch

FIXED_POINT = 1e-24  # a gain this small is rounding
STALLED = (
    1e-12  # with ill-conditioned clusters, rounding alone keeps the parameters moving this much
)


@dataclass(frozen=True)
class Run(Batch):
    """ModelBatch on their way to an optimum. The evaluation always belongs to `models`; `proposal` is tried next."""

    models: ModelBatch
    evaluation: Evaluation
    proposal: ModelBatch
    n_iter: Array
    converged: Array
    lookahead: Array  # how far the proposal looks beyond the plain update; at 0 it is that update

    @property
    def objective(self) -> Array:
        return self.evaluation.objective

    def clusters(self, which: Array) -> Self:
        """Keep or reorder clusters, as `ModelBatch.clusters` does."""
        evaluation = replace(self.evaluation, moments=self.evaluation.moments.clusters(which))
        return replace(
            self,
            models=self.models.clusters(which),
            evaluation=evaluation,
            proposal=self.proposal.clusters(which),
        )

    def by_size(self) -> Array:
        """The clusters from largest to smallest, and equal ones by their first rows."""
        return np.lexsort((self.evaluation.moments.first, -self.evaluation.moments.sizes))


class Evaluator(ABC):
    """Rows that can score, assign, trim and sum themselves."""

    @abstractmethod
    def evaluate(self, models: ModelBatch, family: Family, last: Run | None = None) -> Evaluation:
        """What these rows make of `models`. `last` is the run that proposed them."""

    @abstractmethod
    def worst_rows(self, model: ModelBatch, family: Family, count: int) -> Array:
        """Up to `count` different kept rows that lie far from every centre of one model."""


# From the last run and the new one, it makes the new one with a bolder proposal.
Accelerator = Callable[[Run, Run], Run]


def begin(rows: Evaluator, models: ModelBatch, family: Family, hard: bool = False) -> Run:
    """Evaluate the starts; with `hard`, by hard assignment whatever the family."""
    evaluation = rows.evaluate(models, family.hard() if hard else family)
    zeros = np.zeros(len(models), np.int64)
    return Run(
        models, evaluation, _update(rows, models, evaluation, family)[0], zeros, zeros > 0, zeros
    )


def begin_after_search(rows: Evaluator, models: ModelBatch, family: Family, tol: float) -> Run:
    """Evaluate models that a search has just updated. That counts as a step, and it may be the last."""
    run = begin(rows, models, family)
    return judged(replace(run, n_iter=run.n_iter + 1), family, tol)


def judged(run: Run, family: Family, tol: float) -> Run:
    """`run`, in which a model also counts as converged if its proposal gains at most `tol`, and refills no cluster."""
    moments = run.evaluation.moments
    is_near = family.gain(run.models, run.proposal, moments) <= max(tol, FIXED_POINT)
    return replace(
        run, converged=run.converged | is_near & (family.has_shapes | moments.mass.all(axis=1))
    )


def concentrate(
    rows: Evaluator,
    run: Run,
    family: Family,
    max_iter: int,
    tol: float,
    accelerate: Accelerator | None = None,
    after_step: Callable[[Run], None] = lambda run: None,
) -> Run:
    """Step each model until its next update would gain at most `tol`, or it has had `max_iter` updates."""
    while len(live := np.flatnonzero(~run.converged & (run.n_iter < max_iter))):
        last = run if len(live) == len(run) else run[live]
        models = last.proposal
        evaluation = rows.evaluate(models, family, last)  # score, assign, trim, accumulate
        proposal, refilled = _update(
            rows, models, evaluation, family
        )  # estimate, and enforce the constraint
        ahead = family.gain(models, proposal, evaluation.moments)
        stalled = (evaluation.objective <= last.objective) & (ahead < STALLED)
        converged = ((ahead <= max(tol, FIXED_POINT)) | stalled) & ~refilled
        new = Run(
            models, evaluation, proposal, last.n_iter + 1, converged, np.zeros_like(last.lookahead)
        )
        if accelerate:
            new = _accelerated(
                last, new, family, tol, accelerate, ~converged & ~refilled & (new.n_iter < max_iter)
            )
        run = run.put(live, new)
        after_step(run)
    return run


def with_exact_figures(rows: Evaluator, run: Run, family: Family) -> Run:
    """Evaluate once more the models whose last step left their figures inexact, if there are any."""
    if not len(rough := np.flatnonzero(~run.evaluation.exact)):
        return run
    last = run[rough]
    return run.put(rough, replace(last, evaluation=rows.evaluate(last.models, family, last)))


def converge(rows: Evaluator, models: ModelBatch, family: Family, max_iter: int, tol: float) -> Run:
    """Begin, and concentrate."""
    return concentrate(rows, begin(rows, models, family), family, max_iter, tol)


def _update(
    rows: Evaluator, models: ModelBatch, evaluation: Evaluation, family: Family
) -> tuple[ModelBatch, Array]:
    """The M-step, and the models in which it has moved an empty cluster.

    A cluster that is only a centre costs nothing, so an empty one is always better placed on a badly fitted row.
    """
    proposal, refilled = family.update(models, evaluation.moments), np.zeros(len(models), bool)
    if not family.has_shapes:
        empty = evaluation.moments.mass == 0
        for i in np.flatnonzero(empty.any(axis=1)):
            places = rows.worst_rows(proposal[i], family, int(empty[i].sum()))
            proposal.centers[i, np.flatnonzero(empty[i])[: len(places)]], refilled[i] = (
                places,
                len(places) > 0,
            )
    return proposal, refilled


@np.errstate(invalid="ignore")
def _accelerated(
    last: Run, new: Run, family: Family, tol: float, accelerate: Accelerator, going_on: Array
) -> Run:
    """Undo bold proposals that have lowered the objective, and make new ones after the others."""
    unit = family.objective_unit(last.objective, last.evaluation.moments.sizes.sum(axis=1))
    failed = (last.lookahead > 0) & ~(new.objective >= last.objective - max(tol, STALLED) * unit)
    if len(bold := np.flatnonzero(going_on & ~failed)):
        new = new.put(bold, accelerate(last[bold], new[bold]))
    if failed.any():
        back = last[failed]
        plain = family.update(back.models, back.evaluation.moments)
        back = replace(
            back, proposal=plain, n_iter=back.n_iter + 1, lookahead=np.zeros_like(back.lookahead)
        )
        new = new.put(np.flatnonzero(failed), back)
    return new


def momentum(family: Family) -> Accelerator:
    """Nesterov's method on the moments, which keeps the constraint. Where clusters touch, it saves most steps."""

    @np.errstate(all="ignore")
    def accelerate(last: Run, new: Run) -> Run:
        now, lookahead = new.evaluation.moments, last.lookahead + 1
        before = family.transferred(last.evaluation.moments, last.models, new.models)
        ahead = now.moved(now - before, lookahead / (lookahead + 2))
        # A cluster that is fast losing its rows would be carried to a negative weight.
        sound = np.flatnonzero(
            (ahead.mass >= now.mass / 2).all(axis=1) & np.isfinite(ahead.objective)
        )
        if not len(sound):
            return new
        bold = new[sound]
        return new.put(
            sound,
            replace(
                bold, proposal=family.update(bold.models, ahead[sound]), lookahead=lookahead[sound]
            ),
        )

    return accelerate
