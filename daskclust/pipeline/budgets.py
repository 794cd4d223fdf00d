"""How many rows a search may hold, and how much work it may do.

Work is counted in operations and never by the clock, so that a seed always gives one result.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from daskclust.engine.data import FitData, PilotSize
from daskclust.engine.samples.compressed import FEWEST_ROWS, held_rows, search_memory, wanted_rows
from daskclust.execution.sources import Source
from daskclust.families.base import Family
from daskclust.families.costs import search_rows, sparse_step_cost, step_cost
from daskclust.maths.records import ModelBatch
from daskclust.methods.centers.partition import N_NEARBY, WIDE_COLUMNS
from daskclust.methods.centers.search import ROUGH_TOL
from daskclust.methods.graph.finer import POINTS_IN_COMPONENT
from daskclust.methods.problem import Budget
from daskclust.methods.starts.rounds import SEARCH_WORK
from daskclust.model.parameters import Parameters

# The search over many starts needs this many steps to compare a few starts.
FEWEST_STEPS = 60
# A thorough search takes this many steps.
SEARCH_STEPS = 2000
# Where the work pays for more steps than this, the sample grows instead.
SAMPLE_STEPS = 6000
# Starts are compared on this many times the rows on which they were fitted.
FINER = 4
# That larger sample is used only if the work pays for this many steps on it.
FEWEST_FINE_STEPS = 200
# The search costs as much as this many passes, until it outgrows SEARCH_WORK.
PASSES_OF_SEARCH = 12
# Fewer rows than this have few optima, and their user expects no wait.
FULL_EFFORT_ROWS = 320
# With the rows in memory, a short search with rounds of this many starts is tried first.
QUICK_STARTS = 12

# The search for many centres takes over from this k, in narrow rows and in wide ones.
MANY_CENTERS = 512
MANY_WIDE_CENTERS = 48
# Where it holds every row, it already finds as good optima from this k, and sooner.
HELD_CENTERS = 128
HELD_WIDE_CENTERS = 8
# Up to this many multiplications in a step, many starts are cheap whatever k is.
SMALL_STEP = 2**26
# All the shakes together may read this many values. In few columns they gain more and cost less.
WIDE_SHAKING = 2**25
NARROW_SHAKING = 2**28
MOST_SHAKES = 32
# With fewer centres than this, a misplaced one costs so much that they get more shakes.
SHAKEN_CENTERS = 64
# The tolerance beyond the search's memory, where dozens of passes would gain a few thousandths.
SPILLED_TOL = 3e-3

# With many centres, alpha is estimated on this many rows for each, and on no fewer in all.
ALPHA_ROWS = 32
FEWEST_ALPHA_ROWS = 2**13

# The search on sparse rows holds about this many copies of its pilot, with all that they need.
SPARSE_PILOT_COPIES = 8
# Its starts are made on a sample of this many rows for each centre, and on no fewer in all.
SPARSE_START_ROWS = 256
FEWEST_SPARSE_START_ROWS = 2**17
# A start takes about as long as this many steps.
SPARSE_SWEEPS = 40
# It makes as many starts as this work pays for, and no more than this.
SPARSE_WORK = 1e9
MOST_SPARSE_STARTS = 10

# The graph of a fit with no k holds this many rows.
GRAPH_ROWS = 10_000
# It is covered by up to this many round components, or by fewer of a costlier shape.
ROUND_COMPONENTS = 512
FEWEST_COMPONENTS = 40
# Together they hold at most about this many shares of categories' levels.
MOST_SHARES = 2**17


def has_many_centers(family: Family, k: int, holds_all_rows: bool = False) -> bool:
    """Whether the search for many centres suits. It knows of nothing but distances."""
    if family.scores_are_log_densities:
        return False
    if family.p >= WIDE_COLUMNS:
        return k >= (HELD_WIDE_CENTERS if holds_all_rows else MANY_WIDE_CENTERS)
    return k >= (HELD_CENTERS if holds_all_rows else MANY_CENTERS)


def is_step_small(n_rows: int, k: int, p: int) -> bool:
    """Whether one step is cheap. A distance costs as much as p + 16 multiplications."""
    return n_rows * k * (p + 16) <= SMALL_STEP


def most_components(parameters: Parameters, family: Family, start: ModelBatch | str) -> int:
    """The most components that a fit with no k may have."""
    if isinstance(start, ModelBatch):
        return start.k
    if parameters.n_components != "auto":
        return int(parameters.n_components)
    affordable = ROUND_COMPONENTS * family.p / max(family.shape_size, 1)
    return int(np.clip(affordable, FEWEST_COMPONENTS, ROUND_COMPONENTS))


def wants_fine_components(source: Source) -> bool:
    """Whether the rows are an embedding, in which users look for hundreds of topics.

    More components make every pass slower, and a table's columns seldom hold so many clusters.
    """
    return source.kind == "vectors" and source.n_numbers >= WIDE_COLUMNS and not source.is_sparse


def alpha_rows(k: int) -> int:
    """The rows on which alpha is estimated, with many centres."""
    return max(ALPHA_ROWS * k, FEWEST_ALPHA_ROWS)


def pilot_size(source: Source, parameters: Parameters, family: Family, k: int) -> PilotSize:
    """The rows that the search needs in memory. The scan draws them, so this is decided first."""
    # Rows that take a quarter of the search's memory leave room for their compressed copies.
    row_bytes = source.layout.n_columns * source.layout.dtype.itemsize
    affordable = search_memory() // (4 * row_bytes)
    if parameters.merges:
        least = max(GRAPH_ROWS, 4 * k)
        if parameters.n_components == "auto" and wants_fine_components(source):
            # A tenth more makes up for copies and outliers.
            least = max(least, min(int(1.1 * POINTS_IN_COMPONENT * k), affordable))
        return PilotSize(least)
    if source.layout.stays_sparse:
        return PilotSize(FEWEST_ROWS * k, sparse_bytes=search_memory() // SPARSE_PILOT_COPIES)
    if has_many_centers(family, k):
        least = alpha_rows(k) if parameters.alpha == "auto" else FEWEST_ROWS * k
        return PilotSize(least, all_up_to=affordable)
    least = 2 * search_rows(family, k)
    if has_many_centers(family, k, holds_all_rows=True):
        return PilotSize(least, all_up_to=min(affordable, wanted_rows(k, parameters.tolerance)))
    return PilotSize(least)


def are_starts_too_costly(data: FitData, family: Family, k: int) -> bool:
    """Whether comparing even a few starts would cost many times the rest of the fit."""
    step = _step_cost(data, family, k, _sampled_rows(data, family, k))
    one_pass = _step_cost(data, family, k, data.scanned.n_usable)
    return FEWEST_STEPS * step > 8 * max(SEARCH_WORK, one_pass)


def budget_for_starts(data: FitData, parameters: Parameters, family: Family, k: int) -> Budget:
    """What the search over many starts may spend."""
    cost = partial(_step_cost, data, family, k)
    n_sampled = _sampled_rows(data, family, k)
    step = cost(n_sampled)
    one_pass = cost(data.scanned.n_usable)

    # A costly step or a costly pass earns more work, but far from in proportion.
    work = max(
        SEARCH_WORK,
        min(SEARCH_STEPS * step, 4 * SEARCH_WORK),
        FEWEST_STEPS * step,
        np.sqrt(PASSES_OF_SEARCH * one_pass * SEARCH_WORK),
    )
    work *= np.clip(n_sampled / FULL_EFFORT_ROWS, 0.5, 1)

    # Few rows cannot tell close optima apart, so the sample grows with the work that is to spare.
    usual_rows = search_rows(family, k)
    start_rows = int(usual_rows * max(work / (SAMPLE_STEPS * cost(usual_rows)), 1))
    finer_rows = min(FINER * start_rows, min(data.pilot_size, data.scanned.n_usable) // 2)
    compared_rows = finer_rows if work > FEWEST_FINE_STEPS * cost(finer_rows) else start_rows
    return Budget(
        float(work),
        start_rows,
        compared_rows,
        parameters.n_starts,
        parameters.tolerance,
        # Where passes follow, a shorter search would save little of the whole fit's time.
        quick_starts=QUICK_STARTS if data.is_in_memory else 0,
    )


def budget_for_centers(data: FitData, parameters: Parameters, family: Family, k: int) -> Budget:
    """What the search for many centres may spend. It can fall back on many starts."""
    budget = budget_for_starts(data, parameters, family, k)
    wanted = min(wanted_rows(k, budget.tol), data.scanned.n_usable)
    held = min(wanted, held_rows(k, family.p))
    if held < wanted:
        tol = SPILLED_TOL if parameters.tol == "auto" else budget.tol
        budget = replace(budget, spilled_rows=wanted, tol=tol)
    return replace(budget, compressed_rows=held, n_shakes=_n_shakes(budget, held, k, family.p))


def is_convergence_dear(budget: Budget, k: int, p: int) -> bool:
    """Whether the last few ten-thousandths of the inertia would cost a third of a long search.

    In wide rows a list of nearby centres misses some, and only more looks at all of them find
    those. A search that can afford shakes is short, or was asked to be thorough.
    """
    return p >= WIDE_COLUMNS and k > N_NEARBY and not budget.n_shakes


def budget_for_sparse_rows(data: FitData, parameters: Parameters, k: int) -> Budget:
    """What the search on sparse rows may spend."""
    scanned = data.scanned
    start_rows = max(SPARSE_START_ROWS * k, FEWEST_SPARSE_START_ROWS)
    n_rows = min(start_rows, data.pilot_size, scanned.n_usable)
    sweep = sparse_step_cost(n_rows, scanned.n_nonzeros * n_rows // scanned.n_rows, k)
    n_starts = int(np.clip(SPARSE_WORK / (SPARSE_SWEEPS * sweep), 1, MOST_SPARSE_STARTS))
    return Budget(
        SPARSE_WORK,
        start_rows,
        start_rows,
        parameters.n_starts,
        parameters.tolerance,
        sparse_starts=n_starts,
    )


def _n_shakes(budget: Budget, n_rows: int, k: int, p: int) -> int:
    if budget.n_starts is not None:
        return budget.n_starts - 1
    if budget.tol >= ROUGH_TOL:
        return 0
    values = WIDE_SHAKING if p >= WIDE_COLUMNS else NARROW_SHAKING
    values = int(values * max(SHAKEN_CENTERS / k, 1) ** 4)
    return min(values // (n_rows * (p + 64)), MOST_SHAKES)


def _sampled_rows(data: FitData, family: Family, k: int) -> int:
    return min(search_rows(family, k), data.pilot_size, data.scanned.n_usable)


def _step_cost(data: FitData, family: Family, k: int, n_rows: int) -> float:
    itemsize = data.passes.source.layout.row_dtype.itemsize
    return step_cost(family.for_search(), n_rows, k, itemsize)
