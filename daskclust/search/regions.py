"""The search for many centres on more rows than it can hold.

The centres are grouped into regions. One pass writes each row to the region of its nearest centre, and each region
is then searched alone, as a task. A second round, with other borders, mends what the first one's borders cost.
"""

import threading
import warnings
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from daskclust.common.messages import Message
from daskclust.common.parallel import as_task
from daskclust.execution.callbacks import callbacks
from daskclust.execution.chunks import Chunk
from daskclust.execution.threads import one_blas_thread
from daskclust.execution.workers import is_seen_by_all
from daskclust.families.centers import Centers
from daskclust.io.locations import Location
from daskclust.io.temp_folder import SETTING, TempFolder
from daskclust.kernels.cut import trim
from daskclust.kernels.hashing import uniform_hash
from daskclust.kernels.scorer import Scorer
from daskclust.maths.axes import long_axis
from daskclust.maths.records import Array, Models
from daskclust.samples.compressed import Coding, CompressedRows
from daskclust.samples.spilled import Spill, read_group
from daskclust.search import many_centers
from daskclust.search.balance import SLACK
from daskclust.search.given import take_given
from daskclust.search.problem import Found, Problem
from daskclust.steps.data import FitData

ROUNDS, BALANCING_ROUNDS = 2, 6
FILL = 0.9  # of the search's memory, by a region's expected rows
PROBE_ROWS = 2**17  # whose scores place the cut

_one_region = threading.Lock()  # in each process, so that the search's memory is taken once


class _Routing(NamedTuple):
    """What a chunk needs to write its rows by region."""

    scorer: Scorer
    regions: Array  # of each centre
    coding: Coding
    prefix: Location
    seed: int
    level: float  # of the rows that are written
    probe_level: float
    has_missing: bool


class _Routed(NamedTuple):
    spill: Spill
    probe: Array  # (3, rows): the label, the score and the weight that each stands for


def search_by_regions(data: FitData, problem: Problem) -> Found:
    """Centres for the rows. Given ones keep their numbers, and only settle."""
    is_given, budget = problem.given is not None, problem.budget
    with closing(TempFolder(None)) as folder:
        if not is_seen_by_all(folder.new_file("")):
            warnings.warn(_UNSEEN, stacklevel=1)
            return (many_centers.move_many_centers if is_given else many_centers.search_many_centers)(
                data, problem
            )
    first = replace(budget, compressed_rows=min(budget.compressed_rows, len(data.pilot)), n_shakes=0, tol=1.0)
    search = take_given if is_given else many_centers.search_many_centers
    models, rng = search(data, replace(problem, budget=first)).models, problem.rng()
    points = data.points(problem.family)
    labels = _scorer(points, models, problem).assign(points.pilot.values).labels[0]
    sizes = np.bincount(labels[labels >= 0], points.pilot.stands_for[labels >= 0], models.k)
    for turn in range(BALANCING_ROUNDS if problem.size_ratio else ROUNDS):
        with closing(TempFolder(None)) as folder:
            problem = replace(problem, seed=int(rng.integers(2**63)))
            if not (better := _round(points, models, sizes, problem, folder.new_file(""), turn)):
                break
            models, sizes = better
    return Found(models if is_given else models.clusters(np.argsort(-sizes, kind="stable")[None]))


def divide(centers: Array, sizes: Array, count: int, rng: np.random.Generator) -> Array:
    """The region of each centre. There are at most `count`, compact and of about one size."""
    if count < 2 or len(centers) < 2:
        return np.zeros(len(centers), int)
    centred = centers - np.average(centers, 0, sizes)
    share, axis = (count // 2) / count, long_axis(centred, rng.normal(size=centers.shape[1]), 1)
    for _ in range(4):  # steps of 2-means, with the sizes of the sides held
        order = np.argsort(centred @ axis, kind="stable")
        n_low = np.searchsorted(sizes[order].cumsum(), share * sizes.sum()).clip(1, len(order) - 1)
        low, high = order[:n_low], order[n_low:]
        axis = centred[high].mean(axis=0) - centred[low].mean(axis=0)
    regions = np.empty(len(centers), int)
    regions[low] = divide(centers[low], sizes[low], count // 2, rng)
    regions[high] = regions[low].max() + 1 + divide(centers[high], sizes[high], count - count // 2, rng)
    return regions


def _round(
    points: FitData, models: Models, sizes: Array, problem: Problem, prefix: Location, turn: int
) -> tuple[Models, Array] | None:
    """Better centres and their sizes; None if this round was only needed for a balance that holds already."""
    budget, coding = problem.budget, many_centers.coding_of(points, problem)
    count = int(np.ceil(budget.spilled_rows / (FILL * budget.compressed_rows)))
    regions = divide(coding.coded(models.centers[0]), sizes + 1e-6 * sizes.mean(), count, problem.rng())
    level, probe_level = (
        many_centers.drawing_level(points, size)
        for size in (budget.spilled_rows, max(PROBE_ROWS, 32 * models.k))
    )
    scorer, has_missing = _scorer(points, models, problem), points.scanned.n_skipped > 0
    callbacks.get().phase("draw")
    routed = points.passes.reduce(
        _route, _Routing(scorer, regions, coding, prefix, points.seed, level, probe_level, has_missing)
    )
    labels, scores, weights = np.concatenate([each.probe for each in routed], axis=1)
    cut, alpha = -np.inf, problem.setting.alpha
    if alpha:
        cut = scores[trim(scores[None], weights, np.array([alpha * weights.sum()]))[1][0]]
    sizes = np.bincount(labels.astype(int), weights * (scores >= cut), models.k)
    most_size = (problem.size_ratio or 0) * sizes.mean()
    if turn >= ROUNDS and sizes.max() <= most_size * (1 + SLACK):
        return None

    callbacks.get().phase("search")
    members = [np.flatnonzero(regions == region) for region in range(regions.max() + 1)]
    shared = (
        [each.spill for each in routed],
        prefix,
        models,
        regions,
        coding,
        level,
        cut,
        most_size,
        turn,
        problem,
    )
    found = points.passes.reduce_spilled(_search_region, shared, len(members))
    centers = models.centers.copy()
    for at, each in zip(members, found, strict=True):
        if each:
            centers[0, at], sizes[at] = each
    return replace(models, centers=centers), sizes


def _scorer(points: FitData, models: Models, problem: Problem) -> Scorer:
    return Centers(problem.family.scale).scorer(models, points.pilot.values.dtype)


def _route(chunk: Chunk, routing: _Routing) -> list[_Routed]:
    numbers, weights = (
        chunk.row_numbers[np.arange(len(chunk))],
        many_centers.weights_of(chunk, routing.has_missing),
    )
    priorities = weights / uniform_hash(numbers, routing.seed)
    at = np.flatnonzero(priorities > routing.level)
    if not len(at):
        return []
    found = routing.scorer.assign(chunk.values if len(at) == len(chunk) else chunk.values[at])
    labels, scores = found.labels[0], found.scores[0]
    order = np.argsort(regions := routing.regions[labels], kind="stable")
    edges = np.searchsorted(regions[order], np.arange(routing.regions.max() + 2))
    rows = CompressedRows.at(at[order], chunk.values, weights, priorities, routing.coding, routing.level)
    spill = Spill.write(routing.prefix.at(f"{routing.prefix.path}-{numbers[0]}"), rows, scores[order], edges)
    probe = np.array([labels, scores, np.maximum(weights[at], max(routing.level, routing.probe_level))])
    return [_Routed(spill, probe[:, priorities[at] > routing.probe_level])]


def _search_region(shared: tuple, region: int) -> list[tuple[Array, Array] | None]:
    """The region's centres and their sizes; None if they are best left as they were."""
    spills, prefix, models, regions, coding, level, cut, most_size, turn, problem = shared
    given = models.centers[0, regions == region]
    with _one_region, as_task(), one_blas_thread():
        parts, heads = read_group(prefix, spills, region, level)
        weights = np.maximum(heads["weight"], level)
        if np.count_nonzero(heads["score"] >= cut) <= len(given):
            return [None]
        alpha = float(weights @ (heads["score"] < cut) / weights.sum())
        setting = replace(problem.setting, k=len(given), alpha=alpha)
        # A region that has too few centres to keep the bound must leave that to a round with other borders.
        ratio = most_size and max(
            most_size / (1 + SLACK) * setting.k / ((1 - alpha) * weights.sum()), 1 + SLACK
        )
        problem = replace(problem, settings=(setting,), seed=problem.seed + region, size_ratio=ratio)
        sample = CompressedRows.join(parts, 2 * problem.budget.compressed_rows)
        partition = None if turn or problem.given is not None else many_centers.searched(sample, problem)
        if partition is None:
            partition = many_centers.placed(sample, coding.coded(given), problem)
            if not partition.is_resolved():
                return [None]
            if problem.given is None:
                many_centers.relocate_while_it_pays(partition, problem.budget.tol)
        return [(many_centers.finished(partition, coding, problem).centers[0], partition.sizes())]


_UNSEEN = Message(
    "The rows outgrow the search's memory, and the workers share no temporary folder, so the fit takes more passes "
    f"and may end worse. Give a folder or URL that all can use, as Dask's setting {SETTING} or as --temp-dir."
)
