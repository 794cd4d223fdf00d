"""A whole fit: search on a sample, polish on a larger one, and finish on all the rows."""

from dataclasses import replace

import numpy as np

from daskclust.algorithms.concentration import Run, begin, concentrate
from daskclust.algorithms.fit_data import FitData
from daskclust.algorithms.scan import ScanResult
from daskclust.execution.callbacks import callbacks
from daskclust.maths.records import Array, Method, Models
from daskclust.search.race import SEARCH_WORK, Effort, polish, search, shake_down
from daskclust.search.starts import Setting, spheres


def fit(
    data: FitData,
    setting: Setting,
    method: Method,
    given: Models | None,
    n_starts: int | None,
    max_iter: int,
    tol: float,
) -> Run:
    """Fit one model: from `given`, whose numbering is kept, or else from the best start that a search finds."""
    if given is None:
        start = data.checkpoint.stage("start", Models, lambda: find_start(data, setting, method, n_starts))
        return renumber(data, finish(data, start, method, max_iter, tol), method)
    if method.gaussian and not given.covariances.size:  # centres alone: assign as trimmed k-means would
        start = spheres(given.centers, setting, method.scale, data.pilot.values)
        return finish(data, start, method, max_iter, tol, hard_first=True)
    return finish(data, given, method, max_iter, tol)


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
            f"n_clusters={k} is more than the number of usable rows, n_samples={scanned.n_usable}{after}. "
            "Lower n_clusters, or give more rows."
        )
    if scanned.whole and (kept := scanned.total - scanned.budgets(np.array(alpha))) < k:
        raise ValueError(
            f"alpha={alpha} keeps {kept:.0f} of n_samples={scanned.total:.0f} rows, too few for n_clusters={k}. "
            "Lower either, or give more rows."
        )


def find_start(data: FitData, setting: Setting, method: Method, n_starts: int | None) -> Models:
    """The best model that the samples can tell, with its largest cluster first."""
    rng, method = np.random.default_rng(data.hash_seed), replace(method, solver="exact")
    small, large = data.samples(setting.alpha, rng)
    callbacks.get().phase("search")
    # A costly step earns a longer search, but far from in proportion.
    step = small.cost(setting.k, method)
    work = max(SEARCH_WORK, min(2000 * step, 4 * SEARCH_WORK), 60 * step)
    work *= np.clip(len(small) / 320, 0.5, 1)  # few rows have few optima, and their user expects no wait
    best = search(small, setting, method, Effort(work, n_starts), rng)
    best = polish(large, best.models, method, SEARCH_WORK)
    if large.complete and not small.complete and n_starts is None:
        best = shake_down(large, best, method, SEARCH_WORK / 2, rng)
    return best.models.clusters(by_size(best))


def finish(
    data: FitData, start: Models, method: Method, max_iter: int, tol: float, hard_first: bool = False
) -> Run:
    """Concentrate on all the rows, and keep a checkpoint after every pass."""
    listener = callbacks.get()

    def after_step(run: Run) -> None:
        require_optimum(run, method)
        data.checkpoint.keep("steps", run)
        listener.objective(run.objective[0] if method.gaussian else -run.objective[0])

    listener.phase("step")
    run = data.checkpoint.stage("steps", Run, lambda: begin(data.all_rows, start, method, hard_first))
    return concentrate(data.all_rows, run, method, max_iter, tol, after_step)


def renumber(data: FitData, run: Run, method: Method) -> Run:
    """Put the largest cluster first."""
    for _ in range(run.models.k):
        order = by_size(run)
        if (order == np.arange(run.models.k)).all():
            break
        last, run = run, run.clusters(order)
        # Ties go to the lower number, and a mixture's rounding follows the order: either can move rows.
        if run.evaluation.moments.ties.any() or method.soft:
            run = replace(run, evaluation=data.all_rows.evaluate(run.models, method, last))
    return run


def by_size(run: Run) -> Array:
    """The clusters from largest to smallest, and equal ones by their first rows."""
    return np.lexsort((run.evaluation.moments.first, -run.evaluation.moments.sizes))


def require_optimum(run: Run, method: Method) -> None:
    if not (np.abs(run.objective) < 1e305).all():
        raise ValueError(
            "Some kept rows are so far away that their squared distances overflow float64. Trim them with a "
            'larger alpha, or turn such fill values into NaN and use missing="skip".'
        )
    if method.gaussian and not run.evaluation.moments.scatter.any(axis=(1, 2, 3)).all():
        raise ValueError(
            "The kept rows have no spread: within each cluster they are identical, so TCLUST's likelihood has "
            "no maximum. Lower n_clusters or alpha, or use k-means."
        )
