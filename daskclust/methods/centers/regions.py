"""The search for many centres on more rows than it can hold.

The centres are grouped into regions. One pass writes each row to the region of its nearest centre, and each region
is then searched alone, as a task. A second round, with other borders, mends what the first one's borders cost.
"""

import threading
import warnings
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.common.parallel import as_task
from daskclust.engine.data import FitData
from daskclust.engine.samples.compressed import Coding, CompressedRows
from daskclust.engine.samples.spilled import Spill, read_group
from daskclust.execution.callbacks import callbacks
from daskclust.execution.chunks import Chunk
from daskclust.execution.threads import one_blas_thread
from daskclust.execution.workers import is_seen_by_all
from daskclust.families.centers import Centers
from daskclust.io.locations import Location
from daskclust.io.temp_folder import SETTING, TempFolder
from daskclust.kernels.cut import quantile_at
from daskclust.kernels.scorer import Assignment, Scorer
from daskclust.maths.records import Array, ModelBatch, centers_only
from daskclust.methods.centers import search as many_centers
from daskclust.methods.centers.balance import SLACK
from daskclust.methods.centers.borders import regions_of
from daskclust.methods.centers.drawing import Drawing, coding_of
from daskclust.methods.centers.partition import Worth
from daskclust.methods.problem import Found, Problem
from daskclust.methods.starts.given import take_given

ROUNDS, BALANCING_ROUNDS = 2, 5
REGION_TOL = 1e-3  # at most. A sweep of rows in memory is cheap beside a pass
PILOT_TOL = 0.02  # at least. With so few rows for each centre, smaller gains fit their noise
FILL = 0.9  # of the search's memory, by a region's expected rows
PROBE_ROWS = 2**17  # whose scores place the cut
PROBE_ROWS_A_CENTER = 2048  # where their labels must also show that sizes keep a bound
BORDER_SHARE = (
    0.1  # of the rows. With fewer near a border, the pilot has found the clusters that there are
)
SPLIT_OFFSET = 1e-3  # of the way back to where a moved centre was

_region_lock = threading.Lock()  # in each process, so that the search's memory is taken once


class _Routing(NamedTuple):
    """What a chunk needs to write its rows by region."""

    scorer: Scorer
    regions: Array  # of each centre
    drawing: Drawing  # of the rows that are written
    probe_level: float
    prefix: Location


class _Routed(NamedTuple):
    spill: Spill
    probe: Array  # (3, rows): the label, the score and the weight that each stands for


class _RegionInputs(NamedTuple):
    """What the searches of all the regions are given."""

    spills: list[Spill]
    storage: Location
    centers: Array
    regions: Array  # of each centre
    coding: Coding
    level: float
    cut: float  # the score below which a row is trimmed
    most_size: float  # of a cluster; 0 if there is no bound
    afresh: bool  # the centres only say how many a region gets
    shares_centers: bool  # a centre may then go to another region
    problem: Problem


def search_by_regions(data: FitData, problem: Problem) -> Found:
    """Centres for the rows. Given ones keep their numbers, and only settle."""
    is_given, budget, rng = problem.given is not None, problem.budget, problem.rng()
    with closing(TempFolder(None)) as folder:
        if not is_seen_by_all(folder.new_file("")):
            warnings.warn(_UNSEEN, stacklevel=1)
            return (
                many_centers.move_many_centers if is_given else many_centers.search_many_centers
            )(data, problem)
    k, count = (
        problem.setting.k,
        int(np.ceil(budget.spilled_rows / (FILL * budget.compressed_rows))),
    )
    models = take_given(data, problem).models if is_given else _on_pilot(data, problem)
    points = data.points(problem.family)
    coding, pilot, regions = coding_of(points, problem), points.pilot, None
    found = _scorer(points, models, problem).assign(pilot.values, gaps=True)
    is_rough = not is_given and not _are_apart(found, problem.setting.alpha)
    sizes = np.bincount(found.labels[0].clip(0), pilot.stands_for, k)
    for turn in range(BALANCING_ROUNDS if problem.size_ratio else ROUNDS):
        problem, scorer = (
            replace(problem, seed=int(rng.integers(2**63))),
            _scorer(points, models, problem),
        )
        regions = regions_of(coding.coded(models.centers[0]), sizes, count, regions, rng)
        with closing(TempFolder(None)) as folder:
            routing = _routing(points, problem, scorer, regions, coding, folder.new_file(""))
            spills, cut, sizes = _spill(points, routing, problem.setting.alpha)
            most_size = (problem.size_ratio or 0) * sizes.sum() / k
            if turn >= ROUNDS and sizes.max() <= most_size * (1 + SLACK):
                break
            inputs = _RegionInputs(
                spills=spills,
                storage=routing.prefix,
                centers=models.centers[0],
                regions=regions,
                coding=coding,
                level=routing.drawing.level,
                cut=cut,
                most_size=most_size,
                afresh=is_rough and not turn,
                shares_centers=not (turn or is_given or most_size),
                problem=problem,
            )
            centers, sizes = _search_regions(points, inputs)
        models = replace(models, centers=centers[None])
    return Found(models if is_given else models.clusters(np.argsort(-sizes, kind="stable")[None]))


def _on_pilot(data: FitData, problem: Problem) -> ModelBatch:
    """Rough centres, at the cost of no pass."""
    n_rows, tol = (
        min(problem.budget.compressed_rows, len(data.pilot)),
        max(problem.budget.tol, PILOT_TOL),
    )
    budget = replace(problem.budget, compressed_rows=n_rows, n_shakes=0, tol=tol)
    return many_centers.search_many_centers(data, replace(problem, budget=budget)).models


def _are_apart(found: Assignment, alpha: float) -> bool:
    """Whether nearly every kept row of the pilot is far nearer to its centre than to any other."""
    return bool(np.mean(found.gaps <= -found.scores) < alpha + BORDER_SHARE)


def _routing(
    points: FitData,
    problem: Problem,
    scorer: Scorer,
    regions: Array,
    coding: Coding,
    prefix: Location,
) -> _Routing:
    sizes = (
        problem.budget.spilled_rows,
        max(PROBE_ROWS, PROBE_ROWS_A_CENTER * problem.setting.k * bool(problem.size_ratio)),
    )
    drawing, probing = (Drawing.of(points, coding, size) for size in sizes)
    return _Routing(scorer, regions, drawing, probing.level, prefix)


def _spill(points: FitData, routing: _Routing, alpha: float) -> tuple[list[Spill], float, Array]:
    """One pass: the files, the score below which rows are trimmed, and the size of each centre."""
    callbacks.get().phase("draw")
    routed = points.passes.reduce(_route, routing)
    labels, scores, weights = np.concatenate([each.probe for each in routed], axis=1)
    cut = scores[quantile_at(scores, weights, alpha)] if alpha else -np.inf
    sizes = np.bincount(labels.astype(int), weights * (scores >= cut), len(routing.regions))
    return [each.spill for each in routed], cut, sizes


def _search_regions(points: FitData, inputs: _RegionInputs) -> tuple[Array, Array]:
    """One pass over the files: all the centres, and their sizes."""
    callbacks.get().phase("search")
    k, centers = len(inputs.centers), inputs.centers.copy()
    sizes, worth = np.zeros(k), Worth(np.full(k, np.inf), np.zeros(k), np.arange(k))
    for region, (*found, own) in enumerate(
        points.passes.reduce_spilled(_search_region, inputs, inputs.regions.max() + 1)
    ):
        centers[at := np.flatnonzero(inputs.regions == region)], sizes[at] = found
        if own:
            worth.losses[at], worth.gains[at], worth.heirs[at] = (
                own.losses,
                own.gains,
                at[own.heirs],
            )
    # A centre that another region needs more goes beside the one that it is to split. The next round parts them.
    split = np.flatnonzero((twins := worth.twins()) >= 0)
    centers[twins[split]] += (1 - SPLIT_OFFSET) * (centers[split] - centers[twins[split]])
    sizes[split] = sizes[twins[split]] = sizes[split] / 2
    return inputs.problem.family.constrained(centers_only(centers[None])).centers[0], sizes


def _scorer(points: FitData, models: ModelBatch, problem: Problem) -> Scorer:
    return Centers(problem.family.scale).scorer(models, points.pilot.values.dtype)


def _route(chunk: Chunk, routing: _Routing) -> list[_Routed]:
    at, weights, priorities = routing.drawing.choose(chunk)
    if not len(at):
        return []
    found = routing.scorer.assign(chunk.values if len(at) == len(chunk) else chunk.values[at])
    labels, scores = found.labels[0], found.scores[0]
    order = np.argsort(regions := routing.regions[labels], kind="stable")
    edges = np.searchsorted(regions[order], np.arange(routing.regions.max() + 2))
    rows = CompressedRows.of(
        at[order], chunk.values, weights, priorities, routing.drawing.coding, routing.drawing.level
    )
    spill = Spill.write(
        routing.prefix.at(f"{routing.prefix.path}-{chunk.row_numbers[0]}"),
        rows,
        scores[order],
        edges,
    )
    probe = np.array(
        [labels, scores, np.maximum(weights[at], max(routing.drawing.level, routing.probe_level))]
    )
    return [_Routed(spill, probe[:, priorities[at] > routing.probe_level])]


def _search_region(inputs: _RegionInputs, region: int) -> list[tuple[Array, Array, Worth | None]]:
    """The region's centres, their sizes and, if regions share centres, their worth."""
    given, problem = inputs.centers[inputs.regions == region], inputs.problem
    with _region_lock, as_task(), one_blas_thread():
        parts, heads = read_group(inputs.storage, inputs.spills, region, inputs.level)
        weights, kept = np.maximum(heads["weight"], inputs.level), heads["score"] >= inputs.cut
        k, size = len(given), weights @ kept
        unchanged: list[Any] = [(given, np.full(k, size / max(k, 1)), None)]
        if not 0 < k < np.count_nonzero(kept):
            return unchanged
        problem = replace(
            problem,
            settings=(replace(problem.setting, k=k, alpha=float(weights @ ~kept / weights.sum())),),
            budget=replace(
                problem.budget,
                tol=min(problem.budget.tol, REGION_TOL),
                n_shakes=max(problem.budget.n_shakes, 1),
            ),
            seed=problem.seed + region,
            # A region that has too few centres to keep the bound must leave that to a round with other borders.
            size_ratio=inputs.most_size
            and max(inputs.most_size / (1 + SLACK) * k / size, 1 + SLACK),
        )
        sample = CompressedRows.join(parts, 2 * problem.budget.compressed_rows)
        if not (partition := inputs.afresh and many_centers.searched(sample, problem)):
            partition = many_centers.placed(sample, inputs.coding.coded(given), problem)
            if not partition.is_resolved():
                return unchanged
            if problem.given is None:
                many_centers.rearrange(partition, problem.budget)
        centers, sizes = (
            many_centers.finished(partition, inputs.coding, problem).centers[0],
            partition.sizes(),
        )
        if not inputs.shares_centers:
            return [(centers, sizes, None)]
        partition.sweep()
        return [(centers, sizes, partition.appraise(k)[0])]


_UNSEEN = Message(
    "The rows outgrow the search's memory, and the workers share no temporary folder, so the fit takes more passes "
    "and may end worse. Give a folder or URL that all can use as ",
    Parameter("temp_dir"),
    f", which for an estimator is Dask's setting {SETTING}.",
)
