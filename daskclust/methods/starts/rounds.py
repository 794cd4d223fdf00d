"""Rounds of starts on samples in memory: fresh starts first, and then moves from the best optima.

Each round races its starts, and the winners join the optima that are kept. The rounds end when
several in a row have found nothing better. Once the budget is spent, a round has only one start.

Most small data needs far fewer starts than the budget pays for. So if the budget allows a quick
search, that comes first, and the thorough one follows only if its starts disagree.
"""

from collections.abc import Callable
from functools import partial
from operator import call
from typing import NamedTuple

import numpy as np

from daskclust.common.parallel import parallel_map
from daskclust.engine.concentration import Run, converge
from daskclust.engine.in_memory import CALL_COST, TASK_COST, InMemoryRows
from daskclust.families.base import Family
from daskclust.maths.records import ModelBatch, Setting
from daskclust.methods.problem import Budget
from daskclust.methods.starts.moves import Mover
from daskclust.methods.starts.optima import (
    FEWEST_AGREEING,
    SAMPLE_NOISE,
    best_distinct,
    count_at_best,
    count_near_best,
    elite,
    improves,
    is_close,
    is_contested,
)
from daskclust.methods.starts.race import FINE_STEPS, finish, race
from daskclust.methods.starts.seeds import fresh_starts
from daskclust.methods.starts.strata import Samples

# This much work takes about a second, in the units of `InMemoryRows.cost`.
SEARCH_WORK = 1.2e9
# A search ends after this many full rounds without a better optimum.
PATIENCE = 3.0
# A full round has this many starts. A smaller round uses up less of the patience.
FULL_ROUND = 16
# A start takes only this many steps on average, since most starts leave the race early.
STEPS_PER_START = 10
# The steps of one round get this share of the work.
ROUND_SHARE = 1 / 12
# They get this share on the rough sample, if a fine one takes the later steps.
ROUGH_ROUND_SHARE = 1 / 30
# Moves take their parents from the optima of these ranks in turn, so most begin from the best.
PARENT_RANKS = np.array([0, 0, 1, 0, 2, 0, 3])
# No move can pay if removing a cluster loses this many times what adding one gains. Both are
# estimated from a few steps, so a smaller ratio proves nothing.
DECISIVE_RATIO = 4
# Once this many starts of k-means have ended at the best optimum, no move needs to test it.
CONVINCING_AGREEING = 4
# With this many centres, each clear gain earns one more round of breaths. Fewer centres earn part
# of one, since a single round tries most of their places.
PATIENT_CENTERS = 32
# A batch's step is nearly free if it costs less than this share of the interpreter's overhead.
FREE_SHARE = 0.25


def search_in_rounds(
    samples: Samples,
    setting: Setting,
    family: Family,
    budget: Budget,
    rng: np.random.Generator,
    known: ModelBatch | None = None,
    kind: "type[Rounds] | None" = None,
) -> Run:
    """Return the best distinct optima, the best first. `known` models join the first round.

    Another `kind` of rounds may say where their starts are made and raced.
    """
    round_size = starts_in_round(samples, setting.k, family, budget.work)
    new_search = partial(kind or Rounds, samples, setting, family, budget.work, rng)
    if budget.n_starts:
        return new_search(round_size).try_exactly(budget.n_starts, known)
    if not 0 < budget.quick_starts <= round_size:
        return new_search(round_size).go_on_while_they_pay(known)

    if is_plain_kmeans(setting, family):
        # Nearly every breath mends a misplaced centre, so half as many starts suffice.
        return new_search(budget.quick_starts // 2).breathe_while_it_pays(known)
    quick = new_search(budget.quick_starts)
    if quick.stop_if_starts_agree(known):
        return quick.optima
    thorough = new_search(round_size).go_on_while_they_pay(known)
    return elite(Run.join([quick.optima, thorough]), samples.fine, family)


def is_plain_kmeans(setting: Setting, family: Family) -> bool:
    """Tell whether the clusters are only centres, and no row is trimmed.

    Breathing is then the only move that is needed, and a few rows more or less hardly matter.
    """
    return setting.alpha == 0 and not family.scores_are_log_densities


class _Move(NamedTuple):
    """One kind of start, and how often a round tries it."""

    odds: float
    make_starts: Callable[[Mover, int], ModelBatch]  # It is given the number of starts to make.


class Rounds:
    """One search, with the best optima that it has found so far."""

    optima: Run  # The first round sets them.
    fine_steps = FINE_STEPS

    def __init__(
        self,
        samples: Samples,
        setting: Setting,
        family: Family,
        work: float,
        rng: np.random.Generator,
        round_size: int,
    ) -> None:
        self.samples = samples
        self.setting = setting
        self.family = family
        self.mover = Mover(samples.rough, family, rng)
        self.work_limit = samples.work + work
        self.round_size = round_size
        self.first_round_size = max(self.round_size, family.tuning.fewest_starts)
        # A breath adds and removes this many clusters. It gets shallower after each failed round.
        self.depth = max(setting.k // 10, 1)

    def try_exactly(self, n_starts: int, known: ModelBatch | None) -> Run:
        """Try `n_starts` starts, whatever they cost. The first round takes up to half of them."""
        n_fresh = min(self.first_round_size, max(n_starts // 2, 1))
        self._race_fresh_starts(n_fresh, known)
        n_left = n_starts - n_fresh
        while n_left > 0:
            starts = self._challengers(min(self.round_size, n_left))
            self._race_challengers(starts)
            n_left -= len(starts)
        return self.optima

    def go_on_while_they_pay(self, known: ModelBatch | None) -> Run:
        """Play rounds while the patience and the work last, and smaller ones beyond the work."""
        rows = self.samples.fine
        self._race_fresh_starts(self.first_round_size, known)
        idle_rounds = 0.0
        patience = PATIENCE
        while idle_rounds < patience and self._has_work_left():
            swaps = None
            # On a sample only whole clusters matter. On all the rows, single rows matter too.
            if not idle_rounds and not rows.complete and self.setting.k > 1:
                best = self._settle(self.optima.models[0], max_iter=3)
                with_more = self._with_one_more_cluster(best.models)
                if self._no_move_can_pay(best, with_more):
                    break
                # The added clusters may be better than one that the optimum has.
                swaps = self.mover.shrink(with_more.proposal, 1)
            if self._conclude_round(self.challenge_winners(self.round_size, swaps)):
                # A better optimum is a sign that there are many, so it earns more rounds.
                idle_rounds = 0.0
                patience += PATIENCE if rows.complete else 0.5
            else:
                idle_rounds += self._patience_for_a_round()
        if not self._has_work_left():
            self._breathe_beyond_budget()
        return self.optima

    def stop_if_starts_agree(self, known: ModelBatch | None) -> bool:
        """Play rounds while independent starts confirm the best optimum. Tell whether it stood.

        Starts that agree may all have missed a rare cluster, so a round of moves must fail to beat
        them too. Hard labels also have optima that differ by a few rows, which few starts reach.
        """
        rows = self.samples.fine
        fresh = self._finish_fresh_starts(self.round_size)
        if known is not None:
            self._race_challengers(known)
        while count_near_best(fresh, self.optima, rows, self.family) >= FEWEST_AGREEING:
            if not self._conclude_round(self.challenge_winners(self.round_size)):
                if rows.complete and self.family.is_hard:
                    self._refine_by_shaking()
                return True
            if not self._has_work_left():
                break
        return False

    def _refine_by_shaking(self) -> None:
        work_left = self.work_limit - self.samples.work
        best = self.optima[:1]
        self._admit(
            refine_by_shaking(self.samples.fine, best, self.family, work_left, self.mover.rng)
        )

    def breathe_while_it_pays(self, known: ModelBatch | None) -> Run:
        """Try fresh starts, and then breathe until the rounds gain too little to matter.

        On very few rows, twice as many starts cost no more, and their agreement spares the breaths.
        """
        rows = self.samples.fine
        n_doubled = 2 * self.round_size
        are_free = n_doubled * rows.cost(self.setting.k, self.family) < FREE_SHARE * CALL_COST
        if are_free and known is None:
            fresh = self._finish_fresh_starts(n_doubled)
            if count_at_best(fresh, self.optima, rows, self.family) >= CONVINCING_AGREEING:
                return self.optima
        else:
            self._race_fresh_starts(self.round_size, known)
        idle_rounds = 0
        patience = 1.0
        while idle_rounds < int(patience) and self._has_work_left():
            before = self.optima.objective[0]
            self._race_challengers(self.mover.breathe(self._parents(), self.round_size, self.depth))
            if is_close(before, self.optima, rows, self.family):
                idle_rounds += 1
            else:
                # A clear gain shows that the starts did not agree, so it earns more rounds.
                idle_rounds = 0
                patience += min(self.setting.k / PATIENT_CENTERS, 1)
        return self.optima

    def _parents(self) -> ModelBatch:
        return self.optima.models[PARENT_RANKS % len(self.optima)]

    def _has_work_left(self) -> bool:
        return self.samples.work < self.work_limit

    def _patience_for_a_round(self) -> float:
        """Return how much of the patience a round without a better optimum uses up."""
        share_of_full = min(self.round_size / FULL_ROUND, 1)
        if is_contested(self.optima, self.samples.fine, self.family):
            return share_of_full / 4
        return share_of_full

    def _race_fresh_starts(self, count: int, known: ModelBatch | None) -> None:
        self.optima = self.fresh_winners(count, known)

    def fresh_winners(self, count: int, known: ModelBatch | None) -> Run:
        """Race `count` fresh starts and the `known` models, and return the best optima."""
        starts = self._fresh_starts(self.mover, count)
        if known is not None:
            starts = ModelBatch.join([known, starts])
        return race(self.samples, starts, self.family, fine_steps=self.fine_steps)

    def challenge_winners(self, count: int, known: ModelBatch | None = None) -> Run:
        """Race `count` starts from moves and the `known` models, and return the best new optima."""
        starts = self._challengers(count)
        if known is not None:
            starts = ModelBatch.join([known, starts])
        return race(self.samples, starts, self.family, self.optima.models, self.fine_steps)

    def _finish_fresh_starts(self, count: int) -> Run:
        """Play a first round that drops no start, and return where they have all ended."""
        starts = self._fresh_starts(self.mover, count)
        fresh = finish(self.samples, starts, self.family)
        self.optima = elite(fresh, self.samples.fine, self.family)
        return fresh

    def _race_challengers(self, starts: ModelBatch) -> bool:
        """Play one round, and tell whether it found a better optimum."""
        winners = race(self.samples, starts, self.family, known=self.optima.models)
        return self._conclude_round(winners)

    def _conclude_round(self, winners: Run) -> bool:
        """Admit the winners of a round, and tell whether one of them is a better optimum."""
        has_improved = self._admit(winners)
        if not has_improved:
            self.depth = max(self.depth * 2 // 3, 1)
        return has_improved

    def _breathe_beyond_budget(self) -> None:
        """Go on with one start a round while that gains, for at most k rounds.

        Where steps are costly, the work runs out while whole clusters are still merged.
        """
        depth = max(self.setting.k // 3, 1)
        idle_rounds = 0
        for _ in range(self.setting.k):
            start = self.mover.breathe(self.optima.models[0], 1, depth)
            run = converge(self.samples.fine, start, self.family, max_iter=5, tol=SAMPLE_NOISE)
            idle_rounds = 0 if self._admit(run) else idle_rounds + 1
            if idle_rounds >= PATIENCE:
                break

    def _admit(self, run: Run) -> bool:
        """Keep the best of the old optima and the new, and tell whether the best has improved."""
        before = self.optima
        self.optima = elite(Run.join([before, run]), self.samples.fine, self.family)
        return improves(self.optima, before, self.samples.fine, self.family)

    def _challengers(self, count: int) -> ModelBatch:
        """Make the starts of one round, by moves that are drawn at random."""
        moves = self._moves()
        odds = np.array([move.odds for move in moves])
        counts = self.mover.rng.multinomial(count, odds / odds.sum())
        jobs = [
            partial(move.make_starts, self.mover.spawn(), n_starts)
            for move, n_starts in zip(moves, counts, strict=True)
            if n_starts
        ]
        if self.samples.rough.cost(self.setting.k, self.family) < TASK_COST:
            # With such short steps, threads would only wait for each other.
            return ModelBatch.join([job() for job in jobs])
        return ModelBatch.join(parallel_map(call, jobs))

    def _moves(self) -> list[_Move]:
        """List the ways to make a start, with odds that suit this problem."""
        k = self.setting.k
        parents = self._parents()
        # Moves that choose their place at random stop helping when there are many clusters.
        blind_odds = min(1.0, (6 / k) ** 2)
        relocate_odds = max(blind_odds, 0.25)
        shake_odds = blind_odds * (1.5 if self.samples.rough.complete else 0.2)
        if k == 1:
            replace_odds = 0.0
        elif self.mover.may_miss_rare_clusters(self.setting.alpha):
            replace_odds = 0.8
        else:
            replace_odds = 0.1
        return [
            _Move(1.0, lambda mover, count: mover.breathe(parents, count, self.depth)),
            _Move(relocate_odds, lambda mover, count: mover.relocate(parents, count)),
            _Move(replace_odds, lambda mover, count: mover.replace_least_useful(parents, count)),
            _Move(shake_odds, lambda mover, count: mover.shake(parents, count)),
            _Move(blind_odds, self._fresh_starts),
        ]

    def _fresh_starts(self, mover: Mover, count: int) -> ModelBatch:
        return fresh_starts(mover.rows, self.setting, self.family, count, mover.rng)

    def _settle(self, models: ModelBatch, max_iter: int) -> Run:
        return converge(self.samples.rough, models, self.family, max_iter, tol=1e-4)

    def _with_one_more_cluster(self, model: ModelBatch) -> Run:
        """Add a cluster to one model in a few ways, and let each of those settle."""
        by_trials = self.mover.add_best_trials(model, 2)
        by_growing = self.mover.grow(model, 2, n_added=1)
        return self._settle(ModelBatch.join([by_trials, by_growing]), max_iter=4)

    def _no_move_can_pay(self, best: Run, with_more: Run) -> bool:
        """Tell whether the best optimum loses far more without a cluster than a new one gains."""
        with_fewer = self._settle(self.mover.shrink(best.models, 1), max_iter=5)
        objective = best.objective[0]
        unit = self.family.objective_unit(objective, self.samples.rough.total)
        gain = max(with_more.objective.max() - objective, self.family.tuning.least_gain * unit)
        loss = objective - with_fewer.objective[0]
        return bool(loss > DECISIVE_RATIO * gain)


def refine_by_shaking(
    rows: InMemoryRows, best: Run, family: Family, work: float, rng: np.random.Generator
) -> Run:
    """Search the optima that differ from `best` by a few rows, which no sample can tell apart."""
    mover = Mover(rows, family, rng)
    work_limit = rows.work + work
    start_cost = _start_cost(rows, best.models.k, family)
    round_size = int(np.clip(work / 6 / start_cost, 1, FULL_ROUND))
    patience = min(round_size, 3)
    idle_rounds = 0
    while idle_rounds < patience and rows.work + start_cost < work_limit:
        winners = race(Samples.single(rows), mover.shake(best.models, round_size), family)
        before = best
        best = best_distinct(Run.join([before, winners]), 1)
        if improves(best, before, rows, family):
            idle_rounds = 0
        else:
            idle_rounds += 1
    return best


def starts_in_round(samples: Samples, k: int, family: Family, work: float) -> int:
    """Count the starts in each round of a search that may spend `work`."""
    share = ROUND_SHARE if samples.is_single else ROUGH_ROUND_SHARE
    affordable = share * work / _start_cost(samples.rough, k, family)
    return int(np.clip(affordable, 1, 3 * FULL_ROUND))


def _start_cost(rows: InMemoryRows, k: int, family: Family) -> float:
    return STEPS_PER_START * rows.cost(k, family)
