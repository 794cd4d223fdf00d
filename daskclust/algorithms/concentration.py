"""The fitting loop: concentration steps, for every method, on a sample or on all the rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np

from daskclust.maths.records import Array, Batch, Method, Models, Tally
from daskclust.maths.update import gain, update

ROUNDING = 1e-24  # a gain this small is a fixed point


class Tallier(Protocol):
    """Rows that can score, assign, trim and sum themselves."""

    def tally(self, models: Models, method: Method, last: Any = None) -> Tally: ...


@dataclass(frozen=True)
class Run(Batch):
    """Models on their way to an optimum. The tally always belongs to `models`; `proposal` is their update."""

    models: Models
    tally: Tally
    proposal: Models
    n_iter: Array
    converged: Array

    @property
    def objective(self) -> Array:
        return self.tally.objective

    def clusters(self, which: Array) -> Self:
        """Keep or reorder clusters, as `Models.clusters` does."""
        tally = replace(self.tally, moments=self.tally.moments.clusters(which))
        return replace(
            self, models=self.models.clusters(which), tally=tally, proposal=self.proposal.clusters(which)
        )


def begin(rows: Tallier, models: Models, method: Method, hard: bool = False) -> Run:
    """Tally the starts; with `hard`, by hard assignment whatever the method."""
    tally = rows.tally(models, replace(method, soft=False) if hard else method)
    return Run(models, tally, update(models, tally.moments, method), *_zeros(len(models)))


def concentrate(
    rows: Tallier,
    run: Run,
    method: Method,
    max_iter: int,
    tol: float,
    after_step: Callable[[Run], None] = lambda run: None,
) -> Run:
    """Step each model until its next update would gain at most `tol`, or it has had `max_iter` updates."""
    while len(live := np.flatnonzero(~run.converged & (run.n_iter < max_iter))):
        last = run if len(live) == len(run) else run[live]
        models = last.proposal
        tally = rows.tally(models, method, last)  # score, assign, trim, accumulate
        proposal = update(models, tally.moments, method)  # estimate, and enforce the constraint
        ahead = gain(models, proposal, tally.moments, method)
        # With ill-conditioned clusters, rounding alone keeps the parameters moving a little.
        stalled = (tally.objective <= last.objective) & (ahead < 1e-12)
        run = run.put(
            live, Run(models, tally, proposal, last.n_iter + 1, (ahead <= max(tol, ROUNDING)) | stalled)
        )
        after_step(run)
    return run


def converge(rows: Tallier, models: Models, method: Method, max_iter: int, tol: float) -> Run:
    """Begin, and concentrate."""
    return concentrate(rows, begin(rows, models, method), method, max_iter, tol)


def _zeros(m: int) -> tuple[Array, Array]:
    return np.zeros(m, np.int64), np.zeros(m, bool)
