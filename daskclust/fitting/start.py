"""Where the steps on all the rows begin: the best model that samples can tell."""

import numpy as np

from daskclust.algorithms.concentration import Run, begin
from daskclust.algorithms.in_memory import InMemoryRows
from daskclust.execution.callbacks import callbacks
from daskclust.families.base import Family
from daskclust.fitting.fit_data import TRIM_ROWS, FitData, has_distinct
from daskclust.maths.records import HUGE, Models, Setting
from daskclust.search.optima import SAMPLE_NOISE, distinct
from daskclust.search.race import polish
from daskclust.search.rounds import SEARCH_WORK, Effort, refine_by_shaking, search
from daskclust.search.starts import with_shapes
from daskclust.search.strata import Strata

FEWEST_STEPS = 60  # that a search needs to compare a few starts
SEARCH_STEPS = 2000  # that a thorough one takes
SAMPLE_STEPS = 6000  # where the work pays for more steps than this, the sample grows instead
FINER = 4  # times the rows on which starts are made: those on which their optima are compared
FEWEST_FINE_STEPS = 200  # that the work must pay for on those, or it is better spent on the starts
PASSES_OF_SEARCH = 12  # the search costs as much as this many passes, until it outgrows SEARCH_WORK
POLISH_SHARE = 0.15  # of the search's work; the leaps do the rest
FULL_EFFORT_ROWS = 320  # fewer rows have few optima, and their user expects no wait
# A cluster's worth is judged with the others standing still, which overstates it by up to about this factor.
OVERSTATED = 8


def find_start(data: FitData, setting: Setting, family: Family, n_starts: int | None) -> Models:
    """The best model that the pilot can tell, with its largest cluster first."""
    return search_on_pilot(
        data, setting, family.for_search(), np.random.default_rng(data.hash_seed), n_starts
    )


def search_on_pilot(
    data: FitData,
    setting: Setting,
    family: Family,
    rng: np.random.Generator,
    n_starts: int | None = None,
    known: Models | None = None,
    effort: float = 1.0,
) -> Models:
    """Search on a small sample with the share `effort` of the usual work, and polish on the pilot."""
    one_pass = step_cost(data, data.scanned.n_usable, setting.k, family)
    least = FEWEST_STEPS * step_cost(data, min(data.search_rows, len(data.pilot)), setting.k, family)
    if family.has_shapes and n_starts is None and least > 8 * max(SEARCH_WORK, one_pass):
        # A search would cost many times the rest of the fit, so trimmed k-means picks the start.
        centers = search_on_pilot(data, setting, family.as_centers(), rng, effort=effort)
        return with_shapes(data.pilot_rows(setting.alpha), centers, setting, family)
    strata, work = data.strata(setting.alpha, rng), effort * search_work(data, setting.k, family)
    small, large = search_sample(data, strata, setting.k, family, work, rng), strata.rows
    rough, size = small, min(FINER * sample_size(data, setting.k, family, work), len(large) // 2)
    if size > 2 * len(rough) and work > FEWEST_FINE_STEPS * step_cost(data, size, setting.k, family):
        small = finer if has_distinct(finer := strata.draw(size, rng, TRIM_ROWS), setting.k) else small
    callbacks.get().phase("search")
    best = search(small, setting, family, Effort(work, n_starts), rng, known, rough)
    best = polish(large, best.models, family, work if large.complete else work * POLISH_SHARE)
    if large.complete and not small.complete and n_starts is None:
        best = refine_by_shaking(large, best, family, effort * SEARCH_WORK / 2, rng)
        if _overlooked(small, large, best.models, family):
            best = _search_near(data, large, best.models, setting, family)
    return best.models.clusters(best.by_size())


def step_cost(data: FitData, n_rows: int, k: int, family: Family) -> float:
    return family.step_cost(n_rows, k, data.passes.source.layout.dtype.itemsize)


def search_work(data: FitData, k: int, family: Family) -> float:
    """What a search may spend. A costly step or a costly pass earns more, but far from in proportion."""
    n_rows = min(family.search_rows(k), len(data.pilot))
    step, one_pass = step_cost(data, n_rows, k, family), step_cost(data, data.scanned.n_usable, k, family)
    work = max(
        SEARCH_WORK,
        min(SEARCH_STEPS * step, 4 * SEARCH_WORK),
        FEWEST_STEPS * step,
        np.sqrt(PASSES_OF_SEARCH * one_pass * SEARCH_WORK),
    )
    return work * np.clip(n_rows / FULL_EFFORT_ROWS, 0.5, 1)


def sample_size(data: FitData, k: int, family: Family, work: float) -> int:
    """As many rows as leave `work` enough for a thorough search, since few cannot tell close optima apart."""
    size = family.search_rows(k)
    return int(size * max(work / (SAMPLE_STEPS * step_cost(data, size, k, family)), 1))


def search_sample(
    data: FitData, strata: Strata, k: int, family: Family, work: float, rng: np.random.Generator
) -> InMemoryRows:
    """The rows on which a search makes its starts."""
    if strata.rows.complete and len(strata.rows) <= 2 * family.search_rows(k):
        return strata.rows
    small = strata.draw(sample_size(data, k, family, work), rng, TRIM_ROWS)
    return small if has_distinct(small, k) else strata.rows


def search_again(
    data: FitData, drawn: InMemoryRows, start: Models, setting: Setting, family: Family
) -> Models | None:
    """A better start, if the first pass has `drawn` rows that the pilot lacked and that are worth a cluster."""
    family = family.for_search()
    if not _overlooked(data.pilot_rows(setting.alpha), drawn, start, family):
        return None
    best = _search_near(data, drawn, start, setting, family)
    return best.models.clusters(best.by_size())


@np.errstate(all="ignore")
def _overlooked(seen: InMemoryRows, more: InMemoryRows, model: Models, family: Family) -> bool:
    """Whether the kept rows of `more` that fit worse than any of `seen` cost as much as a cluster is worth."""
    if model.k == 1 or not len(more):
        return False
    found, kept = seen.assign(model, family)
    floor = found.scores[kept > 0].min()
    worth = np.bincount(found.labels[0], np.where(kept > 0, kept * np.fmin(found.gaps, HUGE), 0)[0], model.k)
    found, kept = more.assign(model, family)
    excess = np.where(kept > 0, kept * np.clip(floor - found.scores, 0, HUGE), 0).sum()
    return bool(excess * OVERSTATED > worth.min())


def _search_near(data: FitData, rows: InMemoryRows, model: Models, setting: Setting, family: Family) -> Run:
    """Search on a sample that favours the `rows` which `model` fits badly. The result is no worse on them."""
    rng, work = np.random.default_rng(data.hash_seed + 1), search_work(data, setting.k, family)
    small = Strata(rows, model, family).draw(family.search_rows(setting.k), rng, None)
    found = search(small, setting, family, Effort(work), rng, model)
    return distinct(Run.join([polish(rows, each, family, work / 2) for each in (found.models, model)]), 1)


def warm_start(data: FitData, given: Models, family: Family, hard_first: bool) -> Models:
    """`given` after steps on the pilot; or itself, unless they gain more than fitting the pilot's noise would."""
    rows, family = data.pilot_rows(given.alpha[0]), family.for_search()
    first = begin(rows, given, family, hard_first)
    # The pilot cannot speak for a cluster of which it has hardly any rows.
    if (first.evaluation.moments.sizes < family.fewest_rows * data.pilot.level)[given.weights > 0].any():
        return given
    near = polish(rows, first.proposal, family, 100 * rows.cost(given.k, family))
    noise = max(SAMPLE_NOISE, 2 * given.k * (2 + family.shape_size) / len(rows))
    gain = near.objective[0] - first.objective[0]
    return near.models if gain > noise * family.objective_unit(near.objective[0], rows.total) else given
