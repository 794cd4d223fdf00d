"""A whole fit: find a start on samples, then finish on all the rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from daskclust.algorithms.concentration import (
    Accelerator,
    Evaluator,
    Run,
    begin,
    begin_after_search,
    concentrate,
    with_exact_figures,
)
from daskclust.algorithms.leaps import Leaps
from daskclust.algorithms.scan import ScanResult
from daskclust.common.messages import Message, Parameter
from daskclust.execution.callbacks import callbacks
from daskclust.families.base import Family
from daskclust.fitting.fit_data import FitData
from daskclust.fitting.many import start_many
from daskclust.fitting.start import find_start, search_again, warm_start
from daskclust.maths.records import Models, Setting, centers_only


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
    given, searched = isinstance(init, Models), init == "k-means++"
    start = data.checkpoint.stage("start", Models, lambda: _start(data, setting, family, init, n_starts, tol))
    # Centres alone assign their first rows as trimmed k-means would.
    hard_first = not searched and not (isinstance(init, Models) and init.shapes.size)
    rows = data.all_rows
    if init == "exact-k-means++" or (given and tol == 0):  # the textbook's steps, a pass for each
        run = finish(data, rows, family, max_iter, tol, lambda: begin(rows, start, family, hard_first))
    elif data.has_many_centers:  # no sample that a pass could draw is large enough for leaps
        run = finish(data, rows, family, max_iter, tol, lambda: begin_after_search(rows, start, family, tol))
        require_optimum(run, family)
    elif not data.pilot.level:  # the pilot holds every row
        run = data.checkpoint.stage(
            "steps", Run, lambda: finish_in_memory(data, start, family, max_iter, tol, hard_first)
        )
        callbacks.get().objective(family.objective_sign * run.objective[0])
    else:
        leaps = Leaps(rows, family, tol, data.hash_seed, renumber=searched)
        if searched:
            first_step = partial(_leap_from_search, data, leaps, start, setting, n_starts is None)
        else:
            first_step = partial(_leap_from_given, data, leaps, start, hard_first)
        run = finish(data, leaps, family, max_iter, tol, first_step, leaps.accelerate)
    return run if given else renumber(data, run, family)


def _leap_from_search(data: FitData, leaps: Leaps, start: Models, setting: Setting, may_search: bool) -> Run:
    """The first pass, and a leap; or in its place a second search, if the pass has found rows that need one."""
    run = begin(leaps, start, leaps.family)
    require_optimum(run, leaps.family)
    better = search_again(data, leaps.sample(run), start, setting, leaps.family) if may_search else None
    return leaps.accelerate(None, run) if better is None else leaps.propose(run, better)


def _leap_from_given(data: FitData, leaps: Leaps, start: Models, hard_first: bool) -> Run:
    """Steps on the pilot, the first pass, and a leap."""
    near = warm_start(data, start, leaps.family, hard_first)
    run = begin(leaps, near, leaps.family, hard_first and near is start)
    require_optimum(run, leaps.family)
    return leaps.accelerate(None, run)


def _start(
    data: FitData, setting: Setting, family: Family, init: Models | str, n_starts: int | None, tol: float
) -> Models:
    if init == "k-means++":
        if data.has_many_centers and (start := start_many(data, setting, family, n_starts, tol)) is not None:
            return start
        data.prepare_for_starts(family)
        return find_start(data, setting, family, n_starts)
    if not isinstance(init, Models):
        init = centers_only(data.exact_seeds()[None].astype(float), setting.alpha)
    if family.has_shapes and not init.shapes.size:
        return family.from_centers(init.centers, setting, data.pilot_rows(setting.alpha).filled)
    return family.constrained(init)


def finish_in_memory(
    data: FitData, start: Models, family: Family, max_iter: int, tol: float, hard_first: bool = False
) -> Run:
    """Concentrate on a pilot that holds every row. One pass then gives the figures, as it does for any fit."""
    callbacks.get().phase("step")
    rows = data.pilot_rows(start.alpha[0])
    run = concentrate(rows, begin(rows, start, family, hard_first), family, max_iter, tol)
    require_optimum(run, family)
    return replace(run, evaluation=data.all_rows.evaluate(run.models, family))


def require_rows(scanned: ScanResult, k: int, alpha: float, name: str = "n_clusters") -> None:
    """Raise a ValueError unless k rows are left after skipping and trimming. The parameter `name` set k."""
    if scanned.n_usable < k:
        left_out = []
        if scanned.n_skipped:
            left_out.append(f"{scanned.n_skipped} with missing values")
        if weightless := scanned.n_rows - scanned.n_usable - scanned.n_skipped:
            left_out.append(f"{weightless} whose weight is zero")
        after = f", leaving out {' and '.join(left_out)}" if left_out else ""
        raise ValueError(
            Message(
                Parameter(name, k),
                f" is more than the number of usable rows, n_samples={scanned.n_usable}{after}. Lower ",
                Parameter(name),
                ", or give more rows.",
            )
        )
    if scanned.whole and (kept := scanned.total - scanned.budgets(np.array(alpha))) < k:
        raise ValueError(
            Message(
                Parameter("alpha", alpha),
                f" keeps {kept:.0f} of n_samples={scanned.total:.0f} rows, too few for ",
                Parameter(name, k),
                ". Lower either, or give more rows.",
            )
        )


def finish(
    data: FitData,
    rows: Evaluator,
    family: Family,
    max_iter: int,
    tol: float,
    first_step: Callable[[], Run],
    accelerate: Accelerator | None = None,
) -> Run:
    """Concentrate on all the rows, and keep a checkpoint after every pass."""
    listener = callbacks.get()

    def after_step(run: Run) -> None:
        require_optimum(run, family)
        data.checkpoint.keep("steps", run)
        if len(run) == 1:
            listener.objective(family.objective_sign * run.objective[0])

    listener.phase("step")
    run = concentrate(
        rows, data.checkpoint.stage("steps", Run, first_step), family, max_iter, tol, accelerate, after_step
    )
    if not run.evaluation.exact.all():
        run = with_exact_figures(data.all_rows, run, family)
        after_step(run)
    return run


def renumber(data: FitData, run: Run, family: Family) -> Run:
    """Put the largest cluster first."""
    for _ in range(run.models.k):
        order = run.by_size()
        if (order == np.arange(run.models.k)).all():
            break
        last, run = run, run.clusters(order)
        # Ties go to the lower number, and a mixture's rounding follows the order: either can move rows.
        if run.evaluation.moments.ties.any() or not family.is_hard:
            run = replace(run, evaluation=data.all_rows.evaluate(run.models, family, last))
    return run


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
