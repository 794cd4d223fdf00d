"""The search for many centres on more rows than it can hold.

The idea is that a row only matters to the centres near it. Group the centres into regions R, and
let X(R) be the rows whose nearest centre is in R. Then, however the centres c move afterwards,

    inertia = Σ_x min_j ‖x − c_j‖²  ≤  Σ_R Σ_{x ∈ X(R)} min_{j ∈ R} ‖x − c_j‖².

The two sides are equal at the centres by which the rows were divided. Each term on the right is a
k-means problem of its own, with one region's rows and centres, so whatever a search gains within a
region, the whole gains at least as much. For n rows, of which the search can hold m, there are
at least ⌈n / (FILL · m)⌉ regions, so that each fits in memory. If the centres are many, there are a
few times as many regions, and a process searches as many of those at once as fit together.

The first centres come from the pilot. A *round* then takes two passes:

1. Route. Each chunk writes its rows, compressed and sorted by region, to a temporary file. A small
   sample of the scores, the *probe*, places the cut for trimming and estimates the clusters' sizes.
2. Search. Each region is a task, which reads its rows from all the files.

The bound is loose at the borders, where a row cannot go to a centre on the other side. So the
second round draws other borders. Between the two, centres move from the regions where they save
least to those where a split gains most. A bound on the clusters' sizes may take further rounds.
"""

import threading
from contextlib import closing
from dataclasses import replace
from math import ceil
from typing import NamedTuple

import numpy as np

from daskclust.common.messages import Message
from daskclust.common.parallel import as_task
from daskclust.engine.data import FitData
from daskclust.engine.samples.compressed import Coding, CompressedRows
from daskclust.engine.samples.spilled import Spill, read_group
from daskclust.execution.callbacks import callbacks
from daskclust.execution.chunks import Chunk
from daskclust.execution.threads import one_blas_thread
from daskclust.execution.workers import is_seen_by_all
from daskclust.families.centers import Centers
from daskclust.io.files import SHARE_TEMP_DIR
from daskclust.io.locations import Location
from daskclust.io.temp_folder import TempFolder
from daskclust.kernels.cut import quantile_at
from daskclust.kernels.scorer import Assignment, Scorer
from daskclust.maths.records import Array, ModelBatch, centers_only
from daskclust.methods.centers import search as many_centers
from daskclust.methods.centers.balance import SLACK
from daskclust.methods.centers.borders import regions_of
from daskclust.methods.centers.drawing import Drawing, coding_of
from daskclust.methods.centers.partition import Partition, Worth
from daskclust.methods.problem import Problem
from daskclust.methods.starts.given import take_given

# Every search has this many rounds.
ROUNDS = 2
# With a bound on the clusters' sizes, it goes on until the bound holds, up to this many.
BALANCING_ROUNDS = 5
# The largest tolerance within a region. A sweep of rows in memory is cheap beside a pass.
REGION_TOL = 1e-3
# The smallest tolerance on the pilot. With so few rows a centre, smaller gains fit their noise.
PILOT_TOL = 0.02
# A region's expected rows take this share of the search's memory.
FILL = 0.9
# Regions are made smaller than memory demands until there are this many, for as many cores.
ENOUGH_REGIONS = 16
# They keep at least this many centres each, since few centres would all lie near a border.
FEWEST_CENTERS = 256
# The probe has this many rows.
PROBE_ROWS = 2**17
# If it must also show that the sizes keep a bound, it has at least this many for each centre.
PROBE_ROWS_A_CENTER = 2048
# With less than this share of its rows near a border, the pilot has found the true clusters.
BORDER_SHARE = 0.1
# A centre that is to split another stops short of it by this share of the way.
SPLIT_OFFSET = 1e-3

# A process takes the search's memory only once. This has a semaphore for each number of regions
# that fit into it together.
_memory_slots: dict[int, threading.Semaphore] = {}


class _Routing(NamedTuple):
    """What a chunk needs to write its rows by region."""

    scorer: Scorer
    region_of_center: Array
    # This chooses the rows that are written, and compresses them.
    drawing: Drawing
    # The written rows with a higher priority than this are the probe.
    probe_level: float
    # The path of each file begins with this one.
    prefix: Location


class _RoutedChunk(NamedTuple):
    """A chunk's file, and the label, score and weight of each of its rows in the probe."""

    spill: Spill
    labels: Array
    scores: Array
    weights: Array


class _Routed(NamedTuple):
    """The files of all the rows, and what the probe says of them."""

    spills: list[Spill]
    # A row that scores below this is trimmed.
    cut: float
    sizes: Array


class _RegionInputs(NamedTuple):
    """What the searches of all the regions are given."""

    problem: Problem
    centers: Array
    region_of_center: Array
    spills: list[Spill]
    storage: Location
    drawing: Drawing
    cut: float
    # No cluster is to be larger than this, if there is a bound.
    most_size: float | None
    # The regions start anew, and the centres only say how many each region gets.
    afresh: bool
    # The regions say what their centres are worth, so that some can go to other regions.
    shares_centers: bool
    # So many regions fit into the search's memory together.
    n_at_once: int


class _Searched(NamedTuple):
    """Centres and the sizes of their clusters; and their worth, if regions share centres."""

    centers: Array
    sizes: Array
    worth: Worth | None = None


def search_by_regions(data: FitData, problem: Problem) -> ModelBatch:
    """Centres for the rows, the largest cluster first. Given ones keep their numbers."""
    _require_shared_folder()
    if problem.given is not None:
        models, _ = _improved_in_rounds(data, take_given(data, problem), problem)
        return models
    models, sizes = _improved_in_rounds(data, _searched_on_pilot(data, problem), problem)
    largest_first = np.argsort(-sizes, kind="stable")
    return models.clusters(largest_first[None])


def _require_shared_folder() -> None:
    """Fail before any work. A worker that joins later fails as it opens a file, with this cure."""
    with closing(TempFolder(None)) as folder:
        if is_seen_by_all(folder.new_file("")):
            return
    problem = (
        "The rows outgrow the search's memory and must be sorted into temporary files, but a "
        "worker does not see their folder. "
    )
    raise FileNotFoundError(Message(problem, SHARE_TEMP_DIR))


def _searched_on_pilot(data: FitData, problem: Problem) -> ModelBatch:
    """Rough centres, at the cost of no pass."""
    budget = replace(
        problem.budget,
        compressed_rows=min(problem.budget.compressed_rows, len(data.pilot)),
        n_shakes=0,
        tol=max(problem.budget.tol, PILOT_TOL),
    )
    return many_centers.search_many_centers(data, replace(problem, budget=budget))


def _improved_in_rounds(
    data: FitData, models: ModelBatch, problem: Problem
) -> tuple[ModelBatch, Array]:
    """The model after all the rounds, and the sizes of its clusters."""
    rng = problem.rng()
    points = data.points(problem.family)
    coding = coding_of(points, problem)
    n_memories = ceil(problem.budget.spilled_rows / (FILL * problem.budget.compressed_rows))
    n_at_once = _regions_in_memory(n_memories, problem.setting.k)
    n_regions = n_memories * n_at_once
    n_rounds = BALANCING_ROUNDS if problem.size_ratio else ROUNDS

    on_pilot = _scorer(points, models, problem).assign(points.pilot.values, with_margins=True)
    sizes = np.bincount(on_pilot.labels[0].clip(0), points.pilot.stands_for, problem.setting.k)
    # Given centres only settle. Those of the pilot are replaced, unless the clusters lie apart.
    is_free = problem.given is None
    are_rough = is_free and not _are_apart(on_pilot, problem.setting.alpha)

    regions = None
    for round_number in range(n_rounds):
        is_first = round_number == 0
        problem = replace(problem, seed=int(rng.integers(2**63)))
        regions = regions_of(coding.coded(models.centers[0]), sizes, n_regions, regions, rng)
        with closing(TempFolder(None)) as folder:
            routing = _routing(points, models, regions, coding, problem, folder.new_file(""))
            routed = _route(points, routing, problem.setting.alpha)
            if round_number >= ROUNDS and _keep_bound(routed.sizes, problem):
                return models, routed.sizes
            inputs = _RegionInputs(
                problem=problem,
                centers=models.centers[0],
                region_of_center=regions,
                spills=routed.spills,
                storage=routing.prefix,
                drawing=routing.drawing,
                cut=routed.cut,
                most_size=_most_size(routed.sizes, problem),
                afresh=is_first and are_rough,
                shares_centers=is_first and is_free and not problem.size_ratio,
                n_at_once=n_at_once,
            )
            searched = _search_regions(points, inputs)
        models = replace(models, centers=searched.centers[None])
        sizes = searched.sizes
    return models, sizes


def _regions_in_memory(n_memories: int, k: int) -> int:
    """How many regions share the search's memory, if the rows would fill it `n_memories` times."""
    n_wanted = ceil(ENOUGH_REGIONS / n_memories)
    n_allowed = k // (FEWEST_CENTERS * n_memories)
    return max(min(n_wanted, n_allowed), 1)


def _scorer(points: FitData, models: ModelBatch, problem: Problem) -> Scorer:
    return Centers(problem.family.scale).scorer(models, points.pilot.values.dtype)


def _are_apart(assignment: Assignment, alpha: float) -> bool:
    """Whether nearly every kept row is far nearer to its centre than to any other."""
    losses = -assignment.scores
    is_near_border = assignment.margins <= losses
    return bool(np.mean(is_near_border) < alpha + BORDER_SHARE)


def _most_size(sizes: Array, problem: Problem) -> float | None:
    if not problem.size_ratio:
        return None
    return problem.size_ratio * sizes.sum() / problem.setting.k


def _keep_bound(sizes: Array, problem: Problem) -> bool:
    most_size = _most_size(sizes, problem)
    return most_size is None or sizes.max() <= most_size * (1 + SLACK)


def _routing(
    points: FitData,
    models: ModelBatch,
    regions: Array,
    coding: Coding,
    problem: Problem,
    prefix: Location,
) -> _Routing:
    probe_rows = PROBE_ROWS
    if problem.size_ratio:
        probe_rows = max(probe_rows, PROBE_ROWS_A_CENTER * problem.setting.k)
    return _Routing(
        scorer=_scorer(points, models, problem),
        region_of_center=regions,
        drawing=Drawing.of(points, coding, problem.budget.spilled_rows),
        probe_level=Drawing.of(points, coding, probe_rows).level,
        prefix=prefix,
    )


def _route(points: FitData, routing: _Routing, alpha: float) -> _Routed:
    """The first pass of a round, which writes the files."""
    callbacks.get().phase("draw")
    chunks: list[_RoutedChunk] = points.passes.reduce(_route_chunk, routing)
    labels = np.concatenate([chunk.labels for chunk in chunks])
    scores = np.concatenate([chunk.scores for chunk in chunks], dtype=float)
    weights = np.concatenate([chunk.weights for chunk in chunks])
    cut = scores[quantile_at(scores, weights, alpha)] if alpha else -np.inf
    kept = scores >= cut
    sizes = np.bincount(labels[kept], weights[kept], len(routing.region_of_center))
    return _Routed([chunk.spill for chunk in chunks], cut, sizes)


def _route_chunk(chunk: Chunk, routing: _Routing) -> list[_RoutedChunk]:
    drawing = routing.drawing
    drawn, weights, priorities = drawing.choose(chunk)
    if len(drawn) == 0:
        return []
    values = chunk.values if len(drawn) == len(chunk) else chunk.values[drawn]
    assignment = routing.scorer.assign(values)
    labels = assignment.labels[0]
    scores = assignment.scores[0]

    regions = routing.region_of_center[labels]
    n_regions = routing.region_of_center.max() + 1
    order = np.argsort(regions, kind="stable")
    edges = np.searchsorted(regions[order], np.arange(n_regions + 1))
    rows = CompressedRows.of(
        drawn[order], chunk.values, weights, priorities, drawing.coding, drawing.level
    )
    file = routing.prefix.at(f"{routing.prefix.path}-{chunk.row_numbers[0]}")
    spill = Spill.write(file, rows, scores[order], edges)

    in_probe = priorities[drawn] > routing.probe_level
    # A drawn row stands for the weight of the level, unless its own is more.
    stands_for = np.maximum(weights[drawn], max(drawing.level, routing.probe_level))
    return [_RoutedChunk(spill, labels[in_probe], scores[in_probe], stands_for[in_probe])]


def _search_regions(points: FitData, inputs: _RegionInputs) -> _Searched:
    """The second pass of a round, which reads the files."""
    callbacks.get().phase("search")
    n_regions = inputs.region_of_center.max() + 1
    results: list[_Searched] = points.passes.reduce_spilled(_search_region, inputs, n_regions)

    k = len(inputs.centers)
    centers = inputs.centers.copy()
    sizes = np.zeros(k)
    # A centre that was not appraised is neither removed nor split.
    worth = Worth(losses=np.full(k, np.inf), gains=np.zeros(k), heirs=np.arange(k))
    for region, result in enumerate(results):
        members = np.flatnonzero(inputs.region_of_center == region)
        centers[members] = result.centers
        sizes[members] = result.sizes
        if result.worth is not None:
            worth.losses[members] = result.worth.losses
            worth.gains[members] = result.worth.gains
            worth.heirs[members] = members[result.worth.heirs]
    _move_between_regions(centers, sizes, worth)
    constrained = inputs.problem.family.constrained(centers_only(centers[None]))
    return _Searched(constrained.centers[0], sizes)


def _move_between_regions(centers: Array, sizes: Array, worth: Worth) -> None:
    """Put each centre that is cheap to lose beside one to split. The next round parts the two."""
    twins = worth.twins()
    to_split = np.flatnonzero(twins >= 0)
    to_move = twins[to_split]
    centers[to_move] += (1 - SPLIT_OFFSET) * (centers[to_split] - centers[to_move])
    halves = sizes[to_split] / 2
    sizes[to_split] = halves
    sizes[to_move] = halves


def _search_region(inputs: _RegionInputs, region: int) -> list[_Searched]:
    """One task. The result is in a list, so that the sum over the regions is the list of them."""
    slots = _memory_slots.setdefault(inputs.n_at_once, threading.Semaphore(inputs.n_at_once))
    with slots, as_task(inputs.n_at_once), one_blas_thread():
        return [_searched_region(inputs, region)]


def _searched_region(inputs: _RegionInputs, region: int) -> _Searched:
    centers = inputs.centers[inputs.region_of_center == region]
    k = len(centers)
    parts, heads = read_group(inputs.storage, inputs.spills, region, inputs.drawing.level)
    weights = np.maximum(heads["weight"], inputs.drawing.level)
    kept = heads["score"] >= inputs.cut
    kept_weight = weights @ kept
    unchanged = _Searched(centers, np.full(k, kept_weight / max(k, 1)))
    if k == 0 or np.count_nonzero(kept) <= k:
        return unchanged

    alpha = float(weights @ ~kept / weights.sum())
    problem = _region_problem(inputs, region, k, alpha, kept_weight)
    # A region may turn out larger than expected. Beyond twice the budget, its rows are thinned.
    sample = CompressedRows.join(parts, 2 * problem.budget.compressed_rows)
    partition = many_centers.searched(sample, problem) if inputs.afresh else None
    if partition is None:
        partition = _from_centers(sample, inputs.drawing.coding.coded(centers), problem)
    if partition is None:
        return unchanged

    models = many_centers.finished(partition, inputs.drawing.coding, problem)
    searched = _Searched(models.centers[0], partition.sizes())
    if not inputs.shares_centers:
        return searched
    partition.sweep()
    return searched._replace(worth=partition.appraise(k)[0])


def _region_problem(
    inputs: _RegionInputs, region: int, k: int, alpha: float, kept_weight: float
) -> Problem:
    """The problem for one region, which has k centres and trims the share alpha of its rows."""
    problem = inputs.problem
    budget = replace(problem.budget, tol=min(problem.budget.tol, REGION_TOL))
    size_ratio = None
    if inputs.most_size is not None:
        size_ratio = inputs.most_size / (1 + SLACK) * k / kept_weight
        # A region with too few centres to keep the bound leaves that to a round with other borders.
        size_ratio = max(size_ratio, 1 + SLACK)
    return replace(
        problem,
        settings=(replace(problem.setting, k=k, alpha=alpha),),
        budget=budget,
        seed=problem.seed + region,
        size_ratio=size_ratio,
    )


def _from_centers(sample: CompressedRows, centers: Array, problem: Problem) -> Partition | None:
    """The rows among the coded `centers`, or None if their codes are too coarse."""
    partition = many_centers.placed(sample, centers, problem)
    if not partition.is_resolved():
        return None
    if problem.given is None:
        many_centers.rearrange(partition, problem.budget)
    return partition
