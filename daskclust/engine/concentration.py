"""The fitting loop: concentration steps, for every family, on a sample or on all the rows.

A concentration step (García-Escudero et al. 2008) scores every row, gives it to its best cluster,
trims the share alpha with the lowest scores, and estimates new parameters from the rest. With
nothing trimmed it is Lloyd's step, or that of EM. No such step lowers the objective.

The first half of a step is an `Evaluator`'s, which returns sums of the kept rows. The second half,
the M-step, is the `Family`'s. An `Accelerator` may replace the M-step's result by a bolder
proposal, which the next step undoes if it turns out worse.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from daskclust.families.base import Family
from daskclust.maths.records import Array, Batch, Evaluation, ModelBatch

# A gain this small is rounding, so the parameters are at a fixed point.
FIXED_POINT = 1e-24
# With ill-conditioned clusters, rounding alone can keep up a gain of this size.
STALLED = 1e-12


@dataclass(frozen=True)
class Run(Batch):
    """Models on their way to an optimum.

    Attributes
    ----------
    models
        The parameters that were evaluated last.
    evaluation
        What the rows made of `models`.
    proposal
        The parameters that the next step tries.
    n_iter : (m,)
        The number of updates so far.
    converged : (m,)
        Whether another update would gain too little.
    lookahead : (m,)
        How far the proposal looks beyond the plain update. At 0 it is that update.
    """

    models: ModelBatch
    evaluation: Evaluation
    proposal: ModelBatch
    n_iter: Array
    converged: Array
    lookahead: Array

    def __len__(self) -> int:
        return len(self.n_iter)

    @property
    def objective(self) -> Array:
        return self.evaluation.objective

    def clusters(self, which: Array) -> Self:
        """Keep or reorder clusters, as `ModelBatch.clusters` does."""
        moments = self.evaluation.moments.clusters(which)
        return replace(
            self,
            models=self.models.clusters(which),
            evaluation=replace(self.evaluation, moments=moments),
            proposal=self.proposal.clusters(which),
        )

    def by_size(self) -> Array:
        """The clusters from largest to smallest, and equal ones by their first rows."""
        moments = self.evaluation.moments
        return np.lexsort((moments.first, -moments.sizes))


class Evaluator(ABC):
    """Rows that can score, assign, trim and sum themselves."""

    @abstractmethod
    def evaluate(self, models: ModelBatch, family: Family, last: Run | None = None) -> Evaluation:
        """What these rows make of `models`. `last` is the run that proposed them."""

    @abstractmethod
    def worst_rows(self, model: ModelBatch, family: Family, count: int) -> Array:
        """Up to `count` different kept rows that lie far from every centre of one model."""


# An accelerator takes the last run and the new one, and gives the new one a bolder proposal.
Accelerator = Callable[[Run, Run], Run]


class Update(NamedTuple):
    """The result of an M-step."""

    models: ModelBatch
    # This says for each model whether an empty cluster was moved. If so, it needs another step.
    refilled: Array


# The loop


def converge(rows: Evaluator, models: ModelBatch, family: Family, max_iter: int, tol: float) -> Run:
    """Evaluate the starts `models`, and step them to their optima."""
    return concentrate(rows, begin(rows, models, family), family, max_iter, tol)


def begin(rows: Evaluator, models: ModelBatch, family: Family, hard: bool = False) -> Run:
    """Evaluate the starts. With `hard`, their rows are not shared, whatever the family."""
    evaluation = rows.evaluate(models, family.hard() if hard else family)
    return Run(
        models=models,
        evaluation=evaluation,
        proposal=m_step(rows, models, evaluation, family).models,
        n_iter=np.zeros(len(models), np.int64),
        converged=np.zeros(len(models), bool),
        lookahead=np.zeros(len(models), np.int64),
    )


def concentrate(
    rows: Evaluator,
    run: Run,
    family: Family,
    max_iter: int,
    tol: float,
    accelerate: Accelerator | None = None,
    after_step: Callable[[Run], None] | None = None,
) -> Run:
    """Step each model until its next update would gain at most `tol`, or it has had `max_iter`."""

    def goes_on(run: Run) -> Array:
        return ~run.converged & (run.n_iter < max_iter)

    while goes_on(run).any():
        # The live models are copied out once, and step together until one of them has ended.
        live = np.flatnonzero(goes_on(run))
        last = run.subset(live)
        while goes_on(last).all():
            new, refilled = concentration_step(rows, last, family, tol)
            if accelerate is not None:
                new = _accelerated(last, new, family, tol, accelerate, goes_on(new) & ~refilled)
            last = new
            if after_step is not None:
                after_step(run.put(live, last))
        run = run.put(live, last)
    return run


def concentration_step(rows: Evaluator, last: Run, family: Family, tol: float) -> tuple[Run, Array]:
    """Evaluate the proposals of `last`, and make the next ones. Also returns `Update.refilled`."""
    models = last.proposal
    evaluation = rows.evaluate(models, family, last)
    proposal, refilled = m_step(rows, models, evaluation, family)

    gain = family.gain(models, proposal, evaluation.moments)
    has_stalled = (evaluation.objective <= last.objective) & (gain < STALLED)
    converged = (_is_negligible(gain, tol) | has_stalled) & ~refilled
    no_lookahead = np.zeros(len(gain), np.int64)
    return Run(models, evaluation, proposal, last.n_iter + 1, converged, no_lookahead), refilled


def m_step(rows: Evaluator, models: ModelBatch, evaluation: Evaluation, family: Family) -> Update:
    """Estimate new parameters within the family's constraint, and deal with empty clusters."""
    updated = family.update(models, evaluation.moments)
    if not family.refills_empty_clusters or evaluation.moments.mass.all():
        return Update(updated, refilled=np.zeros(len(models), bool))
    refilled = refill_empty_clusters(rows, updated, evaluation.moments.mass == 0, family)
    return Update(updated, refilled)


def refill_empty_clusters(
    rows: Evaluator, models: ModelBatch, is_empty: Array, family: Family
) -> Array:
    """The k-means rule for an empty cluster: move its centre, in place, to the worst kept row.

    `is_empty` is (m, k), and the result says for each model whether a centre has moved. A cluster
    stays empty if too few different rows lie away from the other centres.

    TCLUST lets a cluster stay empty. Only before its steps may a search prevent that: by equal
    weights (pipeline/search.py), or by searching again from a warm start (methods/starts/given.py).
    The search for many centres never takes a cluster's last row (kernels/partition.py).
    """
    refilled = np.zeros(len(models), bool)
    for i in np.flatnonzero(is_empty.any(axis=1)):
        empty = np.flatnonzero(is_empty[i])
        places = rows.worst_rows(models[i], family, len(empty))
        if len(places):
            models.centers[i, empty[: len(places)]] = places
            refilled[i] = True
    return refilled


def _is_negligible(gain: Array, tol: float) -> Array:
    return gain <= max(tol, FIXED_POINT)


# Before and after the loop


def begin_from_update(rows: Evaluator, models: ModelBatch, family: Family, tol: float) -> Run:
    """Evaluate models that a search has just updated. That counts as a step, maybe the last."""
    run = begin(rows, models, family)
    return mark_converged(replace(run, n_iter=run.n_iter + 1), family, tol)


def mark_converged(run: Run, family: Family, tol: float) -> Run:
    """Also mark as converged each model that gains at most `tol`, and has no cluster to refill."""
    moments = run.evaluation.moments
    is_done = _is_negligible(family.gain(run.models, run.proposal, moments), tol)
    if family.refills_empty_clusters:
        is_done &= moments.mass.all(axis=1)
    return replace(run, converged=run.converged | is_done)


def with_exact_figures(rows: Evaluator, run: Run, family: Family) -> Run:
    """Evaluate once more the models whose last step left their figures inexact, if any did."""
    inexact = np.flatnonzero(~run.evaluation.exact)
    if not len(inexact):
        return run
    last = run[inexact]
    return run.put(inexact, replace(last, evaluation=rows.evaluate(last.models, family, last)))


# Bolder proposals


@np.errstate(invalid="ignore")
def _accelerated(
    last: Run, new: Run, family: Family, tol: float, accelerate: Accelerator, goes_on: Array
) -> Run:
    """Undo the bold proposals that lowered the objective, and make new ones after the others."""
    unit = family.objective_unit(last.objective, last.evaluation.moments.sizes.sum(axis=1))
    # An objective that is NaN fails this comparison, as it should.
    has_held = new.objective >= last.objective - max(tol, STALLED) * unit
    has_failed = (last.lookahead > 0) & ~has_held

    bold = np.flatnonzero(goes_on & ~has_failed)
    if len(bold):
        new = new.put(bold, accelerate(last.subset(bold), new.subset(bold)))
    failed = np.flatnonzero(has_failed)
    if len(failed):
        new = new.put(failed, _with_plain_proposal(last[failed], family))
    return new


def _with_plain_proposal(run: Run, family: Family) -> Run:
    """Replace a proposal that has failed by the plain update. The wasted step still counts."""
    return replace(
        run,
        proposal=family.update(run.models, run.evaluation.moments),
        n_iter=run.n_iter + 1,
        lookahead=np.zeros_like(run.lookahead),
    )


def momentum(family: Family) -> Accelerator:
    """Nesterov's method, which saves most of the steps where clusters touch.

    After t steps without a failure, the M-step gets the moments S + t / (t + 2) (S − S_last) in
    place of S. Extrapolating the moments, and not the parameters, keeps the constraint.
    """

    @np.errstate(all="ignore")
    def accelerate(last: Run, new: Run) -> Run:
        lookahead = last.lookahead + 1
        now = new.evaluation.moments
        before = family.recentred(last.evaluation.moments, last.models, new.models)
        ahead = now.beyond(before, lookahead / (lookahead + 2))

        # A cluster that is fast losing its rows would be carried to a negative weight.
        keeps_rows = (ahead.mass >= now.mass / 2).all(axis=1)
        sound = np.flatnonzero(keeps_rows & np.isfinite(now.objective + before.objective))
        if not len(sound):
            return new
        bold = new.subset(sound)
        proposal = family.update(bold.models, ahead.subset(sound))
        return new.put(sound, bold.replaced(proposal=proposal, lookahead=lookahead[sound]))

    return accelerate
