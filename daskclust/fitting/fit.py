"""A whole fit: search on a sample, polish on a larger one, and finish on all the rows."""

from dataclasses import replace

import numpy as np

from daskclust.algorithms.concentration import Run, begin, concentrate
from daskclust.algorithms.scan import ScanResult
from daskclust.execution.callbacks import callbacks
from daskclust.families.base import Family
from daskclust.fitting.fit_data import FitData
from daskclust.maths.records import Array, Models, Setting, centers_only
from daskclust.messages import Message, Parameter
from daskclust.search.race import SEARCH_WORK, Effort, polish, refine_by_shaking, search


def fit(
    data: FitData,
    setting: Setting,
    family: Family,
    init: Models | str,
    n_starts: int | None,
    max_iter: int,
    tol: float,
) -> Run:
    """Fit one model: from a given one, whose numbering is kept, or else from the start that `init` names."""
    if isinstance(init, Models):
        return _fit_from(data, setting, family, init, max_iter, tol)
    if init == "exact-k-means++":
        seeds = data.checkpoint.stage(
            "start", Models, lambda: centers_only(data.exact_seeds()[None].astype(float), setting.alpha)
        )
        return renumber(data, _fit_from(data, setting, family, seeds, max_iter, tol), family)
    start = data.checkpoint.stage("start", Models, lambda: find_start(data, setting, family, n_starts))
    return renumber(data, finish(data, start, family, max_iter, tol), family)


def _fit_from(
    data: FitData, setting: Setting, family: Family, given: Models, max_iter: int, tol: float
) -> Run:
    if family.shape_size and not given.shapes.size:  # centres alone: assign as trimmed k-means would
        start = family.from_centers(given.centers, setting, data.pilot.values)
        return finish(data, start, family, max_iter, tol, hard_first=True)
    return finish(data, given, family, max_iter, tol)


def require_rows(scanned: ScanResult, k: int, alpha: float) -> None:
    """Raise a ValueError unless k rows are left after skipping and trimming."""
    if scanned.n_usable < k:
        left_out = []
        if scanned.n_skipped:
            left_out.append(f"{scanned.n_skipped} with missing values")
        if weightless := scanned.n_rows - scanned.n_usable - scanned.n_skipped:
            left_out.append(f"{weightless} whose weight is zero")
        after = f", leaving out {' and '.join(left_out)}" if left_out else ""
        raise ValueError(
            Message(
                Parameter("n_clusters", k),
                f" is more than the number of usable rows, n_samples={scanned.n_usable}{after}. Lower ",
                Parameter("n_clusters"),
                ", or give more rows.",
            )
        )
    if scanned.whole and (kept := scanned.total - scanned.budgets(np.array(alpha))) < k:
        raise ValueError(
            Message(
                Parameter("alpha", alpha),
                f" keeps {kept:.0f} of n_samples={scanned.total:.0f} rows, too few for ",
                Parameter("n_clusters", k),
                ". Lower either, or give more rows.",
            )
        )


def find_start(data: FitData, setting: Setting, family: Family, n_starts: int | None) -> Models:
    """The best model that the samples can tell, with its largest cluster first."""
    rng, family = np.random.default_rng(data.hash_seed), family.for_search()
    small, large = data.samples(setting.alpha, rng)
    callbacks.get().phase("search")
    # A costly step earns a longer search, but far from in proportion.
    step = small.cost(setting.k, family)
    work = max(SEARCH_WORK, min(2000 * step, 4 * SEARCH_WORK), 60 * step)
    work *= np.clip(len(small) / 320, 0.5, 1)  # few rows have few optima, and their user expects no wait
    best = search(small, setting, family, Effort(work, n_starts), rng)
    best = polish(large, best.models, family, SEARCH_WORK)
    if large.complete and not small.complete and n_starts is None:
        best = refine_by_shaking(large, best, family, SEARCH_WORK / 2, rng)
    return best.models.clusters(by_size(best))


def finish(
    data: FitData, start: Models, family: Family, max_iter: int, tol: float, hard_first: bool = False
) -> Run:
    """Concentrate on all the rows, and keep a checkpoint after every pass."""
    listener = callbacks.get()

    def after_step(run: Run) -> None:
        require_optimum(run, family)
        data.checkpoint.keep("steps", run)
        listener.objective(family.objective_sign * run.objective[0])

    listener.phase("step")
    run = data.checkpoint.stage("steps", Run, lambda: begin(data.all_rows, start, family, hard_first))
    return concentrate(data.all_rows, run, family, max_iter, tol, after_step)


def renumber(data: FitData, run: Run, family: Family) -> Run:
    """Put the largest cluster first."""
    for _ in range(run.models.k):
        order = by_size(run)
        if (order == np.arange(run.models.k)).all():
            break
        last, run = run, run.clusters(order)
        # Ties go to the lower number, and a mixture's rounding follows the order: either can move rows.
        if run.evaluation.moments.ties.any() or not family.is_hard:
            run = replace(run, evaluation=data.all_rows.evaluate(run.models, family, last))
    return run


def by_size(run: Run) -> Array:
    """The clusters from largest to smallest, and equal ones by their first rows."""
    return np.lexsort((run.evaluation.moments.first, -run.evaluation.moments.sizes))


def require_optimum(run: Run, family: Family) -> None:
    """Raise a ValueError if the objective on all the rows has overflowed, or has no maximum."""
    if not (np.abs(run.objective) < 1e305).all():
        raise ValueError(
            Message(
                "Some kept rows are so far away that their squared distances overflow float64. "
                "Trim them with a larger ",
                Parameter("alpha"),
                ", or turn such fill values into NaN and use ",
                Parameter("missing", "skip"),
                ".",
            )
        )
    family.require_optimum(run.evaluation.moments)
