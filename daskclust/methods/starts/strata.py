"""The small samples on which the search runs, which are cut from the pilot.

A uniform sample would miss a rare cluster, and would hold more or fewer far outliers than their
share. So rows are drawn at even steps from a list that is sorted by cluster and by fit, and badly
fitted rows are favoured. Each drawn row is weighted by the inverse of its probability.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from daskclust.engine.data import TRIM_ROWS, FitData
from daskclust.engine.in_memory import InMemoryRows
from daskclust.engine.plusplus import too_few_distinct
from daskclust.families.base import Family
from daskclust.families.costs import search_rows
from daskclust.maths.records import HUGE, Array, ModelBatch, Setting, centers_only
from daskclust.methods.problem import Problem
from daskclust.methods.starts.seeds import draw_seeds

# A sample gets at least this many badly fitted rows. A cluster of a thousandth of the rows that
# lies among the trimmed ones then gets some tens.
FEWEST_FAR_ROWS = 2000
# Under trimming, a row is favoured by this power of its loss. The power is high, because most kept
# rows are not far inside the cut.
FAR_POWER = 8
# The centres that sort the pilot are seeded on at least this many of its rows.
SORTING_ROWS = 2048


class Samples(NamedTuple):
    """The two samples of one search. They are the same object unless the budget pays for both."""

    rough: InMemoryRows  # Starts are made on this one, and take their first steps there.
    fine: InMemoryRows  # Optima are compared on this one, which is larger.

    @classmethod
    def single(cls, rows: InMemoryRows) -> Self:
        """Use the same rows for both purposes."""
        return cls(rows, rows)

    @property
    def is_single(self) -> bool:
        return self.rough is self.fine

    @property
    def work(self) -> int:
        """The work that has been spent on these rows so far."""
        if self.is_single:
            return self.fine.work
        return self.fine.work + self.rough.work

    def with_own_count(self, splits_steps: bool = True) -> "Samples":
        """Return the same rows with a count of work of their own, for a task of its own."""
        fine = replace(self.fine, splits_steps=splits_steps)
        if self.is_single:
            return Samples.single(fine)
        return Samples(replace(self.rough, splits_steps=splits_steps), fine)


class Strata:
    """Rows in the order of their clusters and losses under one model, with trimmed rows last."""

    @np.errstate(all="ignore")
    def __init__(self, rows: InMemoryRows, model: ModelBatch, family: Family) -> None:
        assignment, kept = rows.assign(model, family)
        losses = np.minimum(assignment.scores.max() - assignment.scores[0], HUGE)
        is_trimmed = kept[0] == 0
        strata = np.where(is_trimmed, model.k, assignment.labels[0])

        self.rows = rows
        self.alpha = model.alpha
        self.trimmed_shares = 1 - kept[0] / rows.weights
        self.order = np.argsort(strata + _squeezed_below_one(losses), kind="stable")
        if model.alpha[0]:
            losses = _capped_at_cut(losses, is_trimmed)
        self.far_chances = rows.weights * losses

    def draw(self, size: int, rng: np.random.Generator) -> InMemoryRows:
        """Draw about `size` rows and some badly fitted ones, with weights that stand for all.

        The sample trims a few typical rows more than its source, in case it has too many outliers.
        """
        if self._would_draw_all(size):
            return self.rows
        sample, _ = self._draw_evenly(size, rng)
        margin = TRIM_ROWS * self.rows.total / size
        return replace(sample, extra_trim=self.rows.extra_trim + margin)

    def draw_with_same_outliers(self, size: int, rng: np.random.Generator) -> InMemoryRows:
        """Draw as `draw` does, but trim just the weight of the drawn rows that the model trims."""
        if self._would_draw_all(size):
            return self.rows
        sample, positions = self._draw_evenly(size, rng)
        return sample.trimming(sample.weights @ self.trimmed_shares[positions], self.alpha)

    def _would_draw_all(self, size: int) -> bool:
        return size + _n_far_rows(size) >= len(self.rows)

    def _draw_evenly(self, size: int, rng: np.random.Generator) -> tuple[InMemoryRows, Array]:
        """Return a systematic sample, and the positions of its rows."""
        rows = self.rows
        as_typical = rows.weights * (size / rows.total)
        as_far = _probabilities(self.far_chances, _n_far_rows(size))
        inclusion = np.minimum(as_typical + as_far, 1)
        # A row is drawn wherever the running sum of the probabilities passes a whole number.
        n_drawn = np.floor(inclusion[self.order].cumsum() + rng.random())
        positions = np.sort(self.order[np.diff(n_drawn, prepend=0) > 0])
        return rows.take(positions, rows.weights[positions] / inclusion[positions]), positions


def pilot_for_search(data: FitData, setting: Setting) -> InMemoryRows:
    """Return the pilot, with enough distinct rows for the setting's clusters."""
    return _with_distinct_rows(data, data.pilot_rows(setting.alpha), setting.k)


def draw_samples(
    data: FitData, pilot: InMemoryRows, problem: Problem, rng: np.random.Generator
) -> Samples:
    """Draw the rough sample, and a fine one too if the budget allows one over twice as large."""
    if _is_searched_whole(pilot, problem):
        return Samples.single(pilot)
    strata = _stratify(data, pilot, problem, rng)
    rough = _draw_rough(strata, problem, rng)
    fine_size = min(problem.budget.compared_rows, len(pilot) // 2)
    if fine_size <= 2 * len(rough):
        return Samples.single(rough)
    fine = strata.draw(fine_size, rng)
    if not fine.has_distinct(problem.setting.k):
        return Samples.single(rough)
    return Samples(rough, fine)


def draw_rough_sample(
    data: FitData, pilot: InMemoryRows, problem: Problem, rng: np.random.Generator
) -> InMemoryRows:
    """Draw only the rows on which a search makes its starts."""
    if _is_searched_whole(pilot, problem):
        return pilot
    return _draw_rough(_stratify(data, pilot, problem, rng), problem, rng)


def _is_searched_whole(pilot: InMemoryRows, problem: Problem) -> bool:
    """Tell whether the data is so small that a sample of it would save little."""
    return pilot.complete and len(pilot) <= 2 * search_rows(problem.family, problem.setting.k)


def _stratify(
    data: FitData, pilot: InMemoryRows, problem: Problem, rng: np.random.Generator
) -> Strata:
    """Sort the pilot by the nearest of k rough centres."""
    setting = problem.setting
    family = problem.family.for_search()
    few_rows = InMemoryRows.of(data.pilot.thinned(max(SORTING_ROWS, 3 * setting.k)))
    [seeds] = draw_seeds(few_rows, setting, family, 1, rng)
    centers = few_rows.points(family)[seeds].astype(float)
    return Strata(pilot, centers_only(centers[None], setting.alpha), family.as_centers())


def _draw_rough(strata: Strata, problem: Problem, rng: np.random.Generator) -> InMemoryRows:
    sample = strata.draw(problem.budget.start_rows, rng)
    return sample if sample.has_distinct(problem.setting.k) else strata.rows


def _with_distinct_rows(data: FitData, rows: InMemoryRows, k: int) -> InMemoryRows:
    """Add to `rows` what they lack of k distinct ones, or raise if the data has no more."""
    if rows.has_distinct(k):
        return rows
    if rows.complete:
        n_distinct = len(np.unique(rows.values + 0.0, axis=0))  # Adding 0 turns -0.0 into 0.0.
        raise ValueError(too_few_distinct(n_distinct, k))
    seeds, seed_numbers = data.exact_seeds(k, None)
    values = np.concatenate([rows.values, seeds])
    weights = np.concatenate([rows.weights, np.full(k, rows.weights.min())])
    row_numbers = np.concatenate([rows.row_numbers, seed_numbers])
    row_numbers, positions = np.unique(row_numbers, return_index=True)
    return replace(
        rows, values=values[positions], weights=weights[positions], row_numbers=row_numbers
    )


def _n_far_rows(size: int) -> int:
    """Count the badly fitted rows that join a sample of `size` typical ones."""
    return max(size // 3, FEWEST_FAR_ROWS)


def _squeezed_below_one(losses: Array) -> Array:
    """Map losses into [0, 1) in their order, so that one sort orders by label and then by loss."""
    stride = max(len(losses) // 1024, 1)
    typical = np.median(losses[::stride]) or 1.0
    return np.log1p(losses / typical).clip(max=999) / 1000


def _capped_at_cut(losses: Array, is_trimmed: Array) -> Array:
    """Favour no row more than the one at the cut, or the outliers would take every place."""
    cut_loss = losses[~is_trimmed].max()
    if not cut_loss:
        return losses
    return np.minimum(losses / cut_loss, 1) ** FAR_POWER


def _probabilities(chances: Array, count: int) -> Array:
    """Scale `chances` to probabilities that add up to about `count`.

    A row with a huge chance can take only one place, so the others share what it leaves.
    """
    is_certain = np.zeros(len(chances), bool)
    for _ in range(8):
        other_chances = np.where(is_certain, 0.0, chances)
        places_left = max(count - is_certain.sum(), 0)
        probabilities = other_chances * (places_left / (other_chances.sum() or 1.0))
        if probabilities.max() <= 2:
            break
        is_certain |= probabilities >= 1
    return np.where(is_certain, 1.0, probabilities)
