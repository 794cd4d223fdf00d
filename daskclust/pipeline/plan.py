"""What a fit decides once it has scanned the rows: its search, its budgets, and where it steps."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.engine.data import FitData, PilotSize
from daskclust.engine.samples.compressed import FEWEST_ROWS, held_rows, search_memory, wanted_rows
from daskclust.execution.sources import Source
from daskclust.families.base import Family
from daskclust.families.costs import search_rows, step_cost
from daskclust.families.diagonal import SphericalCovariance
from daskclust.maths.records import Array, ModelBatch, Setting
from daskclust.methods.centers.partition import WIDE_COLUMNS
from daskclust.methods.centers.regions import search_by_regions
from daskclust.methods.centers.search import ROUGH_TOL, move_many_centers, search_many_centers
from daskclust.methods.graph.search import search_graph
from daskclust.methods.problem import Budget, Problem, Search, TreeTask
from daskclust.methods.starts.given import (
    draw_exact_seeds,
    keep_given_clusters,
    step_from_given,
    take_given,
)
from daskclust.methods.starts.grid import search_grid
from daskclust.methods.starts.many_starts import search_by_centers, search_many_starts
from daskclust.methods.starts.optima import MANY_CLUSTERS
from daskclust.methods.starts.rounds import SEARCH_WORK
from daskclust.model.parameters import Parameters

# The search over many starts
FEWEST_STEPS = 60  # that it needs to compare a few starts
SEARCH_STEPS = 2000  # that a thorough one takes
SAMPLE_STEPS = 6000  # where the work pays for more steps than this, the sample grows instead
FINER = 4  # starts are compared on this many times the rows on which they were fitted,
FEWEST_FINE_STEPS = 200  # if the work pays for this many steps there
PASSES_OF_SEARCH = 12  # the search costs as much as this many passes, until it outgrows SEARCH_WORK
FULL_EFFORT_ROWS = 320  # fewer rows have few optima, and their user expects no wait

# The search for many centres takes over from this k, in narrow rows and in wide ones. Where it holds every row,
# it finds as good optima from a quarter and a sixth of these, and sooner.
MANY_CENTERS, MANY_WIDE_CENTERS, HELD_CENTERS, HELD_WIDE_CENTERS = 512, 48, 128, 8
SMALL_STEP = (
    2**26
)  # multiplications, up to which many starts are cheap. A distance counts as p + 16
# Values read by all its shakes. In few columns they gain more, and the rest costs less.
WIDE_SHAKING, NARROW_SHAKING, MOST_SHAKES = 2**25, 2**28, 32
# The tolerance beyond the search's memory. From there, dozens of passes would gain a few thousandths in all.
SPILLED_TOL = 3e-3
SHAKEN_CENTERS = 64  # with fewer, one misplaced centre costs so much that they get more shakes

# The searches that find alpha. Only the share of the rows that fit no cluster is wanted of them.
ALPHA_EFFORT = 0.4  # of a whole search's work
ALPHA_ROWS, FEWEST_ALPHA_ROWS = 32, 2**13  # with many centres: for each, and in all
VARIANCE_RATIO = 12.0  # between the round clusters that stand in for those of k-means

# The search with no k
GRAPH_ROWS, ROUND_COMPONENTS, FEWEST_COMPONENTS = 10_000, 512, 40

# A fit that is still moving after its sixth pass is crossing a plateau, and would gain less than seeds differ by.
# From there tol="auto" is this many times looser.
EARLY_STEPS, LATE_TOL_FACTOR = 4, 100
GRID_STEPS = 12  # on all the rows, so that one slow setting cannot hold up the whole grid


@dataclass(frozen=True)
class Start:
    """What the search stage has found."""

    models: ModelBatch
    bounds_shapes: bool  # a cluster would otherwise lie flat on one value of a column
    equals_weights: bool  # a cluster would otherwise be empty
    # The fields of a `Tree`; empty if there is none.
    linkage: Array = field(default_factory=lambda: np.empty((0, 4)))
    clearness: Array = field(default_factory=lambda: np.empty(0))
    level: int = 0


@dataclass(frozen=True)
class Trial:
    """A search whose models only serve to decide a parameter."""

    search: Search
    problem: Problem
    n_rows: int  # of the pilot


@dataclass(frozen=True)
class Plan:
    """Every choice and budget of one fit."""

    search: Search
    problem: Problem
    pilot_rows: int
    steps: Literal["in memory", "by leaps", "by passes"]
    max_iter: int  # 0 if steps would undo what the search has done
    alpha_trial: Trial | None = None  # if alpha is to be found
    shape_trial: Trial | None = None  # if a bound on the shapes is
    searched: bool = False  # the clusters are the search's own, and are numbered by size
    ends_with_update: bool = (
        False  # the search does, so that the first look at all the rows may be the last
    )
    needs_every_cluster: bool = False  # weights are made equal if free ones leave a cluster empty
    late_tol: float = 0.0  # the tolerance after EARLY_STEPS, if it changes

    def __str__(self) -> str:
        problem, budget = self.problem, self.problem.budget
        spent = [
            f"{name.replace('_', ' ')} {value:,.6g}"
            for name, value in vars(budget).items()
            if value
        ]
        trials = {"alpha": self.alpha_trial, "the bound on shapes": self.shape_trial}
        lines = [
            f"k={problem.setting.k} in {problem.family.p:,} columns, seed {problem.seed}",
            f"pilot: {self.pilot_rows:,} rows",
            *(
                f"{name}: by {_name(each.search)} on {each.n_rows:,} rows"
                for name, each in trials.items()
                if each
            ),
            f"start: {_name(self.search)}; {', '.join(spent)}",
            f"steps: {self.steps}, at most {self.max_iter:,}",
        ]
        return "plan: " + "\n  ".join(lines)


def has_many_centers(family: Family, k: int, holds_all: bool = False) -> bool:
    """Whether the search for many centres suits. It knows of nothing but distances."""
    narrow, wide = (
        (HELD_CENTERS, HELD_WIDE_CENTERS) if holds_all else (MANY_CENTERS, MANY_WIDE_CENTERS)
    )
    return not family.has_shapes and k >= (wide if family.p >= WIDE_COLUMNS else narrow)


def pilot_size(source: Source, parameters: Parameters, family: Family, k: int) -> PilotSize:
    """The one thing that must be decided before the scan."""
    # Rows that take a quarter of the search's memory as they are leave room for their codes.
    whole = search_memory() // (4 * source.layout.n_columns * source.layout.dtype.itemsize)
    if parameters.merges:
        return PilotSize(max(GRAPH_ROWS, 4 * k))
    if has_many_centers(family, k):
        return PilotSize(_alpha_rows(k) if parameters.alpha == "auto" else FEWEST_ROWS * k, whole)
    whole = (
        min(whole, wanted_rows(k, parameters.tolerance)) if has_many_centers(family, k, True) else 0
    )
    return PilotSize(2 * search_rows(family, k), whole)


def choose_plan(
    data: FitData,
    parameters: Parameters,
    family: Family,
    settings: tuple[Setting, ...],
    init: ModelBatch | str,
    known: TreeTask,
) -> Plan:
    """The plan for one model of each setting, from the start that `init` is or names.

    If the fit merges components, `known` has what the start and the columns say of its clusters.
    """
    k, n_rows = settings[-1].k, data.scanned.n_usable
    given, searched = init if isinstance(init, ModelBatch) else None, init == "k-means++"
    in_memory = n_rows <= data.pilot_size
    if parameters.merges:
        return _graph_plan(
            data,
            parameters,
            Problem(settings, family, Budget(0.0, 0, 0, None, 0.0), data.seed, given),
            known,
        )
    many = has_many_centers(family, k, in_memory) and n_rows * k * (family.p + 16) > SMALL_STEP
    many |= (bounds_sizes := parameters.max_size_ratio is not None and k > 1)
    cold, budget = _cold_search(data, parameters, family, k, many)
    problem = Problem(
        settings,
        family,
        budget,
        data.seed,
        given,
        size_ratio=parameters.max_size_ratio if bounds_sizes else None,
    )

    steps: Literal["in memory", "by leaps", "by passes"]
    # With many centres, no sample that a pass could draw is large enough for leaps.
    steps = "in memory" if in_memory else "by passes" if many else "by leaps"
    search: Search
    if init == "exact-k-means++" and bounds_sizes:
        raise ValueError(
            Message(
                Parameter("init", init),
                " is the textbook's algorithm, which knows no ",
                Parameter("max_size_ratio"),
                ". Leave one out.",
            )
        )
    # These follow the textbook, with one pass for each step.
    if init == "exact-k-means++" or (given and parameters.tol == 0 and not bounds_sizes):
        search, steps = take_given if given else draw_exact_seeds, "by passes"
    elif budget.spilled_rows:
        search = search_by_regions
    elif given:
        search = (
            move_many_centers if many else keep_given_clusters if in_memory else step_from_given
        )
    else:
        search = search_grid if len(settings) > 1 else cold

    finds_alpha = parameters.alpha == "auto"
    finds_bound = parameters.restriction == "deter" and parameters.max_shape_ratio == "auto"
    one = replace(
        problem,
        settings=settings[-1:],
        budget=replace(budget, n_starts=None),
        given=None,
        size_ratio=None,
    )
    return Plan(
        search,
        problem,
        pilot_rows=min(data.pilot_size, n_rows),
        steps=steps,
        max_iter=0
        if bounds_sizes
        else GRID_STEPS
        if len(settings) > 1 and not in_memory
        else parameters.max_iter,
        alpha_trial=_alpha_trial(Trial(cold, one, data.pilot_size), many) if finds_alpha else None,
        shape_trial=Trial(cold, one, data.pilot_size) if finds_bound else None,
        searched=searched,
        ends_with_update=search in (search_many_centers, move_many_centers, search_by_regions)
        and not bounds_sizes,
        needs_every_cluster=parameters.equal_weights == "auto",
        late_tol=LATE_TOL_FACTOR * budget.tol
        if parameters.tol == "auto" and steps == "by leaps"
        else 0.0,
    )


def most_components(parameters: Parameters, family: Family, start: ModelBatch | str) -> int:
    """k; or for a fit that merges, the most components that cost no more than so many round ones."""
    if not parameters.merges:
        return int(parameters.n_clusters)
    if isinstance(start, ModelBatch) or parameters.n_components != "auto":
        return start.k if isinstance(start, ModelBatch) else int(parameters.n_components)
    return int(
        np.clip(
            ROUND_COMPONENTS * family.p / max(family.shape_size, 1),
            FEWEST_COMPONENTS,
            ROUND_COMPONENTS,
        )
    )


def _graph_plan(data: FitData, parameters: Parameters, problem: Problem, known: TreeTask) -> Plan:
    """The components take no steps on all the rows, which would move the boundaries that the graph has found."""
    k, n_rows = (
        0 if parameters.n_clusters == "auto" else int(parameters.n_clusters),
        data.scanned.n_usable,
    )
    task = replace(
        known,
        n_clusters=k,
        is_exact=parameters.n_components != "auto",
        is_round=parameters.covariance == "auto",
        finds_alpha=parameters.alpha == "auto",
    )
    n_starts = None if parameters.n_init == "auto" else int(parameters.n_init)
    size = max(GRAPH_ROWS, 4 * max(k, problem.setting.k))
    problem = replace(
        problem,
        budget=Budget(0.0, size, 0, n_starts, parameters.tolerance, n_rounds=parameters.max_iter),
        tree=task,
    )
    steps: Any = "in memory" if n_rows <= data.pilot_size else "by passes"
    return Plan(search_graph, problem, min(data.pilot_size, n_rows), steps, max_iter=0)


def _cold_search(
    data: FitData, parameters: Parameters, family: Family, k: int, many: bool
) -> tuple[Search, Budget]:
    """The search for one model with no given start, and what it may spend."""
    n_starts, n_rows = (
        None if parameters.n_init == "auto" else int(parameters.n_init),
        data.scanned.n_usable,
    )
    cost = partial(
        step_cost, family.for_search(), k=k, itemsize=data.passes.source.layout.row_dtype.itemsize
    )
    size = search_rows(family, k)
    n_sampled = min(size, data.pilot_size, n_rows)
    step, one_pass = cost(n_sampled), cost(n_rows)
    if (
        family.has_shapes
        and n_starts is None
        and FEWEST_STEPS * step > 8 * max(SEARCH_WORK, one_pass)
    ):
        return search_by_centers, _cold_search(data, parameters, family.as_centers(), k, False)[1]

    # A costly step or a costly pass earns more work, but far from in proportion.
    work = max(
        SEARCH_WORK,
        min(SEARCH_STEPS * step, 4 * SEARCH_WORK),
        FEWEST_STEPS * step,
        np.sqrt(PASSES_OF_SEARCH * one_pass * SEARCH_WORK),
    ) * np.clip(n_sampled / FULL_EFFORT_ROWS, 0.5, 1)
    # Few rows cannot tell close optima apart, so it takes as many as leave the work enough for a thorough search.
    start_rows = int(size * max(work / (SAMPLE_STEPS * cost(size)), 1))
    finer = min(FINER * start_rows, min(data.pilot_size, n_rows) // 2)
    compared_rows = finer if work > FEWEST_FINE_STEPS * cost(finer) else start_rows
    budget = Budget(float(work), start_rows, compared_rows, n_starts, parameters.tolerance)
    if not many:
        return search_many_starts, budget
    wanted = min(wanted_rows(k, budget.tol), n_rows)
    if (compressed := min(wanted, held_rows(k, family.p))) < wanted:
        budget = replace(
            budget, spilled_rows=wanted, tol=SPILLED_TOL if parameters.tol == "auto" else budget.tol
        )
    shaking = int(
        (WIDE_SHAKING if family.p >= WIDE_COLUMNS else NARROW_SHAKING)
        * max(SHAKEN_CENTERS / k, 1) ** 4
    )
    n_shakes = min(shaking // (compressed * (family.p + 64)), MOST_SHAKES) * (
        budget.tol < ROUGH_TOL
    )
    n_shakes = n_shakes if n_starts is None else n_starts - 1
    return search_many_centers, replace(budget, compressed_rows=compressed, n_shakes=n_shakes)


def _alpha_trial(whole: Trial, many: bool) -> Trial:
    problem, family, setting = whole.problem, whole.problem.family, whole.problem.setting
    budget = replace(problem.budget, work=ALPHA_EFFORT * problem.budget.work)
    if many and (has_many_centers(family, setting.k) or setting.k > MANY_CLUSTERS):
        n_rows = min(_alpha_rows(setting.k), whole.n_rows)
        budget = replace(budget, compressed_rows=n_rows, n_shakes=0, tol=1.0)
        return Trial(whole.search, replace(problem, budget=budget), n_rows)
    if not family.has_shapes and setting.k <= MANY_CLUSTERS and family.numeric is family:
        # k-means would sooner halve a large cluster than take in a small one, which would then pass for outliers.
        family = SphericalCovariance(family.scale, missing_shares=family.missing_shares)
        setting, whole = (
            replace(setting, max_ratio=VARIANCE_RATIO),
            replace(whole, search=search_many_starts),
        )
    return replace(
        whole, problem=replace(problem, settings=(setting,), family=family, budget=budget)
    )


def _alpha_rows(k: int) -> int:
    return max(ALPHA_ROWS * k, FEWEST_ALPHA_ROWS)


def _name(search: Search) -> str:
    return search.__name__.replace("_", " ")
