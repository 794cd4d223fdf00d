"""The start of a fit with many centres: one pass draws a large sample, compressed, and the search runs on that."""

import numpy as np

from daskclust.algorithms.compressed import CODING_ROWS, Coding, CompressedRows, sample_size
from daskclust.algorithms.sample import Sample
from daskclust.execution.callbacks import callbacks
from daskclust.execution.chunks import Chunk
from daskclust.families.base import Family
from daskclust.fitting.fit_data import FitData
from daskclust.maths.records import Array, Models, Setting, centers_only
from daskclust.search.many_centers import search_many

PART_BYTES = 2**27  # of the sample that is gathered at once, and so the most that a worker holds


def start_many(
    data: FitData, setting: Setting, family: Family, n_starts: int | None, tol: float
) -> Models | None:
    """The search's centres; None for data that it cannot resolve, such as tight groups very far apart."""
    sample, coding = _draw(data, family, _level(data, sample_size(setting.k, family.p, tol)))
    callbacks.get().phase("search")
    rng = np.random.default_rng(data.hash_seed)
    centers = search_many(sample, family.p, setting, family.unit_length, n_starts, tol, rng)
    return (
        None
        if centers is None
        else family.constrained(centers_only(coding.decoded(centers)[None], setting.alpha))
    )


def _level(data: FitData, size: int) -> float:
    """The priority that about `size` rows exceed."""
    if data.scanned.n_usable <= size:
        return 0.0
    level = data.scanned.total / size
    if data.passes.weighted:  # no row is drawn twice, so heavy rows leave room for others
        weights, counts = data.pilot.weights, data.pilot.stands_for / data.pilot.weights
        for _ in range(32):
            level *= float(counts @ np.minimum(weights / level, 1)) / size
    return level


def _draw(data: FitData, family: Family, level: float) -> tuple[CompressedRows, Coding]:
    """One pass, in parts. The first rows come as they are, and set the coding for all."""
    callbacks.get().phase("draw")
    passes, seed, n_blocks = data.passes, data.hash_seed, len(data.passes.places)
    drawing = seed, level, data.scanned.n_skipped > 0
    first: list[Sample] = []
    done = 0
    while sum(map(len, first)) < CODING_ROWS and done < n_blocks:
        stop = min(2 * done + 1, n_blocks)
        first += passes.reduce_part(range(done, stop), _plain, *drawing) or []
        done = stop
    coding = Coding.of_first(first, family.scale, family.unit_length)
    parts = [
        CompressedRows.of(each.values, each.weights, each.row_numbers, coding, seed, level) for each in first
    ]
    n_rows = data.scanned.total / level if level else data.scanned.n_usable
    step = max(int(n_blocks * PART_BYTES / (2 * family.p * n_rows)), 1)
    for start in range(done, n_blocks, step):
        parts += (
            passes.reduce_part(range(start, min(start + step, n_blocks)), _compressed, coding, *drawing) or []
        )
    return CompressedRows.join(parts), coding


def _weights(chunk: Chunk, has_missing: bool) -> Array:
    return chunk.usable_weights() if has_missing else chunk.weights_at(np.arange(len(chunk)))


def _plain(chunk: Chunk, hash_seed: int, level: float, has_missing: bool) -> list[Sample]:
    return [Sample.of_all(chunk, _weights(chunk, has_missing), hash_seed, len(chunk), level)]


def _compressed(
    chunk: Chunk, coding: Coding, hash_seed: int, level: float, has_missing: bool
) -> list[CompressedRows]:
    row_numbers: Array = chunk.row_numbers[np.arange(len(chunk))]
    return [
        CompressedRows.of(chunk.values, _weights(chunk, has_missing), row_numbers, coding, hash_seed, level)
    ]
