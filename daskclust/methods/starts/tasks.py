"""A long search, in which each round is shared among independent Dask tasks.

A task makes a few starts from the best optima so far, and races them. The winners of all the tasks
then join those optima, so that every task of the next round builds on what any of them has found.
"""

from typing import NamedTuple

import numpy as np

from daskclust.engine.concentration import Run, begin, concentrate, momentum
from daskclust.engine.in_memory import TASK_COST, InMemoryRows
from daskclust.execution.searches import run_searches
from daskclust.families.base import Family
from daskclust.maths.records import ModelBatch, Setting
from daskclust.methods.problem import Budget
from daskclust.methods.starts.optima import elite
from daskclust.methods.starts.race import FINE_STEPS, POLISH_TOL
from daskclust.methods.starts.rounds import Rounds, search_in_rounds, starts_in_round
from daskclust.methods.starts.strata import Samples

# A round has at most this many tasks.
MOST_TASKS = 16
# A task races at least this many starts, of which one takes the costly last steps.
FEWEST_STARTS = 2
# That one takes at most this many, since a round lasts as long as its slowest task.
TASK_FINE_STEPS = 16


def search_in_tasks(
    samples: Samples,
    setting: Setting,
    family: Family,
    budget: Budget,
    rng: np.random.Generator,
    known: ModelBatch | None,
) -> Run:
    """Search in rounds. If steps are long, tasks share each round."""
    has_long_steps = samples.fine.cost(setting.k, family) >= TASK_COST
    round_size = starts_in_round(samples, setting.k, family, budget.work)
    if budget.n_starts or not has_long_steps or round_size < 2:
        return search_in_rounds(samples, setting, family, budget, rng, known)
    optima = search_in_rounds(samples, setting, family, budget, rng, known, _SharedRounds)
    if samples.is_single:
        return optima
    # The tasks have stopped their winners early, and a start that still moves would cost passes.
    rows = samples.fine
    best = _converged(rows, optima.models[0], family)
    return elite(Run.join([best, optima]), rows, family)


def _converged(rows: InMemoryRows, model: ModelBatch, family: Family) -> Run:
    run = begin(rows, model, family)
    return concentrate(rows, run, family, FINE_STEPS, POLISH_TOL, momentum(family))


class _Round(NamedTuple):
    """What all the tasks of a round are given."""

    samples: Samples
    setting: Setting
    family: Family
    # The best optima so far, which the first round lacks.
    optima: Run | None
    depth: int
    n_tasks: int


class _Played(NamedTuple):
    """The winners of one task's race, and the work that it has spent."""

    winners: Run
    work: int


class _SharedRounds(Rounds):
    """A search whose rounds run as tasks."""

    _work_of_last_round = 0

    def fresh_winners(self, count: int, known: ModelBatch | None) -> Run:
        winners = self._play(count, None, known)
        return elite(winners, self.samples.fine, self.family)

    def challenge_winners(self, count: int, known: ModelBatch | None = None) -> Run:
        return self._play(count, self.optima, known)

    def _has_work_left(self) -> bool:
        """These rounds are large, so one is begun only if the work pays for half of it."""
        return self.samples.work + self._work_of_last_round / 2 < self.work_limit

    def _play(self, count: int, optima: Run | None, known: ModelBatch | None) -> Run:
        """Divide at least `count` starts among tasks. The first also races the `known` models."""
        # The tasks depend on the work and not on the machine, so that a seed gives one result.
        n_tasks = min(count, MOST_TASKS)
        jobs = []
        for number, rng in enumerate(self.mover.rng.spawn(n_tasks)):
            n_starts = max(len(range(number, count, n_tasks)), FEWEST_STARTS)
            jobs.append([_play_part, n_starts, rng, known if number == 0 else None])
        this_round = _Round(self.samples, self.setting, self.family, optima, self.depth, n_tasks)
        results: list[_Played] = run_searches(
            this_round, jobs, self._work_of_last_round, suit_threads=True
        )
        self._work_of_last_round = sum(result.work for result in results)
        self.samples.fine.charge(self._work_of_last_round)
        return Run.join([result.winners for result in results])


def _play_part(
    this_round: _Round, n_starts: int, rng: np.random.Generator, known: ModelBatch | None
) -> _Played:
    """One task of a round."""
    samples = this_round.samples.with_own_count(splits_steps=this_round.n_tasks < MOST_TASKS)
    part = Rounds(samples, this_round.setting, this_round.family, np.inf, rng, n_starts)
    part.fine_steps = TASK_FINE_STEPS
    if this_round.optima is None:
        winners = part.fresh_winners(n_starts, known)
    else:
        part.optima = this_round.optima
        part.depth = this_round.depth
        winners = part.challenge_winners(n_starts, known)
    return _Played(winners, samples.work)
