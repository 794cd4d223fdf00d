"""The rows of a fit, and the one way to run a pass over them."""

from collections import Counter
from collections.abc import Callable, Collection
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any, Self

import numpy as np

from daskclust import __version__
from daskclust.common.messages import Message
from daskclust.execution import graph
from daskclust.execution.callbacks import callbacks
from daskclust.execution.chunks import BadRow, Chunk, Layout, Numbering
from daskclust.execution.sources import Source
from daskclust.execution.weights import weight_blocks
from daskclust.execution.workers import check_workers, require_version
from daskclust.maths.records import Array

TASK_VALUES = 2**20  # tiny blocks share a task until it has this much to read
MIN_TASKS = 32  # but not at the cost of having too few to share out
BLOCK_STRIDE = 2**40  # more rows than any block has


class DataChanged(ValueError):
    """A pass read other rows than the first pass did."""

    def __init__(self, *_: Any) -> None:
        super().__init__(
            "The data changed between passes: a chunk returned other rows than before. Make the source "
            "repeatable (seed what is random, stop what writes to it), or store it in a file first."
        )


@dataclass(frozen=True)
class ChunkIndex:
    """What the first pass read. Every later pass must read the same."""

    blocks: Array  # (chunks,) the block from which each chunk was cut
    fingerprints: Array  # (chunks, 3) length, checksum of the values, checksum of the weights

    def lengths(self, n_blocks: int) -> list[int]:
        return np.bincount(self.blocks, self.fingerprints[:, 0], n_blocks).astype(np.int64).tolist()


@dataclass(frozen=True)
class BlockInfo:
    """Where a block stands among the others."""

    block: int
    row_numbers: Numbering
    first_chunk: int = 0
    fingerprints: list[tuple[int, ...]] | None = None  # unknown during the first pass

    @property
    def length(self) -> int:
        return sum(length for length, *_ in self.fingerprints or [])


class PassRunner:
    """A source and its weights. The active Dask scheduler runs the passes."""

    def __init__(self, source: Source, weights: Any = None, noun: str = "weight") -> None:
        if client := graph.active_client():
            check_workers(client)
        self.source, self.weighted = source, weights is not None
        # The passes are counted by how they read. Runners made from this one share the counts.
        self.counts = Counter[str]()
        self.index: ChunkIndex | None = None
        self._lengths = source.lengths
        self._loaders, self._graph = source.blocks
        self._weights: list[Any] = [None] * len(self._loaders)
        if weights is not None:
            self._weights, more = weight_blocks(weights, source, self._measure, noun)
            self._graph = self._graph | more
        if client:
            self._loaders, self._weights = (
                graph.upload(client, self._loaders),
                graph.upload(client, self._weights),
            )

    @property
    def n_passes(self) -> int:
        return self.counts.total()

    @property
    def has_verified(self) -> bool:
        """Whether any pass has been held against the first."""
        return self.counts[_verify.__name__] > 0

    def transformed(self, function: Callable[[Array], Array], dtype: Any = None) -> Self:
        """Passes over the same rows, after `function`."""
        other = copy(self)
        other.source = self.source.transformed(function, dtype)
        return other

    def first_pass(
        self, function: Callable[..., Any], *parameters: Any, stop: int | None = None
    ) -> Any:
        """Like `reduce`, over the blocks before `stop`, and record what is read in `index`.

        The blocks' lengths may be unknown as yet, so the row numbers are provisional: see `row_number`. A
        `BadRow` becomes a ValueError that names the first such row.
        """
        places = [
            BlockInfo(block, Numbering((block * BLOCK_STRIDE,)))
            for block in range(len(self._loaders))
        ][:stop]
        try:
            found = self._run(_index, function, parameters, places) or _Indexed([], [], None)
        except BadRow as bad:
            row, complaint = bad.args
            # Only the blocks before this one can say which row it is, or hold an earlier bad value.
            self.first_pass(function, *parameters, stop=row // BLOCK_STRIDE)
            raise ValueError(
                Message(f"Row {self.row_number(row)} (counting from 0) ", complaint)
            ) from None
        self.adopt(
            ChunkIndex(
                np.array(found.blocks, np.int64), np.array(found.prints, np.uint64).reshape(-1, 3)
            )
        )
        return found.result

    def row_number(self, provisional: int) -> int:
        """The number of a row of the first pass."""
        block, position = divmod(int(provisional), BLOCK_STRIDE)
        return int(self.places[block].row_numbers[position])

    def adopt(self, index: ChunkIndex) -> None:
        """Check that all later passes read what `index` records."""
        if index.blocks.max(initial=-1) >= len(self._loaders):
            raise DataChanged
        self.index, self._lengths = index, index.lengths(len(self._loaders))
        vars(self).pop("places", None)

    def reduce(
        self,
        function: Callable[..., Any],
        *parameters: Any,
        only: Collection[int] | None = None,
        result_bytes: int = 0,
    ) -> Any:
        """One pass: the sum of `function(chunk, *parameters)` over the chunks, or over the blocks `only`.

        Blocks share a task until it reads as much as the `result_bytes` that it returns.
        """
        places = self.places if only is None else [self.places[block] for block in sorted(only)]
        return self._run(_verify, function, parameters, places, result_bytes)

    def reduce_part(self, blocks: range, function: Callable[..., Any], *parameters: Any) -> Any:
        """Like `reduce`, for a result too large to gather at once. Calls for consecutive `blocks` make one pass."""
        return self._run(
            _verify, function, parameters, self.places[blocks.start : blocks.stop], part=blocks
        )

    def reduce_spilled(self, function: Callable[..., Any], shared: Any, n_groups: int) -> Any:
        """One pass over rows that an earlier one wrote out by group: the sum of `function(shared, group)`."""
        self.counts["spilled"] += 1
        listener = callbacks.get()
        tick = (
            partial(listener.chunks, self.n_passes, total=n_groups)
            if listener.wants_chunks
            else None
        )
        return graph.run(function, shared, [[group] for group in range(n_groups)], {}, tick)

    @cached_property
    def places(self) -> list[BlockInfo]:
        assert self.index is not None
        assert self._lengths is not None
        edges = np.searchsorted(self.index.blocks, np.arange(len(self._loaders) + 1)).tolist()
        prints = [tuple(each) for each in self.index.fingerprints.tolist()]
        numberings = self.source.numberings(self._lengths)
        return [
            BlockInfo(i, rows, edges[i], prints[edges[i] : edges[i + 1]])
            for i, rows in enumerate(numberings)
        ]

    def _measure(self) -> list[int]:
        if self._lengths is None:
            self.first_pass(len)
        assert self._lengths is not None
        return self._lengths

    def _run(
        self,
        read: Callable[..., Any],
        function: Any,
        parameters: tuple,
        places: list[BlockInfo],
        result_bytes: int = 0,
        part: range | None = None,
    ) -> Any:
        if not places:
            return None
        lengths = self._lengths or [1] * len(self._loaders)
        most = TASK_VALUES // self.source.layout.n_columns if self._lengths else 0
        most, filled = min(most, sum(lengths) // MIN_TASKS), np.inf
        least = result_bytes / (self.source.layout.n_columns * self.source.layout.dtype.itemsize)
        left = sum(lengths[place.block] for place in places)
        jobs: list[list[Any]] = []
        for place in places:
            if not jobs or (filled + lengths[place.block] > most and min(filled, left) >= least):
                jobs.append([])
                filled = 0
            jobs[-1] += [place, self._loaders[place.block], self._weights[place.block]]
            filled, left = filled + lengths[place.block], left - lengths[place.block]
        before, total = (part.start, len(self._loaders)) if part else (0, len(places))
        self.counts[read.__name__] += not before
        listener = callbacks.get()

        def tick(done: int) -> None:
            listener.chunks(self.n_passes, before + done * len(places) // len(jobs), total)

        tick(0)
        shared = __version__, self.source.layout, read, function, parameters
        return graph.run(
            _read_blocks, shared, jobs, self._graph, tick if listener.wants_chunks else None
        )


def _read_blocks(shared: tuple, *items: Any) -> Any:
    version, layout, read, function, parameters = shared
    require_version("A worker", __version__, version)  # it may have joined after the check
    blocks = zip(items[::3], items[1::3], items[2::3], strict=True)
    results = (read(layout, *block, lambda chunk: function(chunk, *parameters)) for block in blocks)
    return reduce(graph.add_up, results, None)


@dataclass(frozen=True)
class _Indexed:
    blocks: list[int]
    prints: list[tuple[int, int, int]]
    result: Any

    def __add__(self, other: "_Indexed") -> "_Indexed":
        return _Indexed(
            self.blocks + other.blocks,
            self.prints + other.prints,
            graph.add_up(self.result, other.result),
        )


def _index(
    layout: Layout, place: BlockInfo, block: Any, weights: Any, work: Callable[[Chunk], Any]
) -> Any:
    total, done = None, 0
    try:
        for chunk in layout.chunks(block, weights, place.row_numbers):
            total = graph.add_up(total, _Indexed([place.block], [chunk.fingerprint], work(chunk)))
            done += len(chunk)
    except BadRow as bad:
        raise BadRow(place.row_numbers[done + bad.args[0]], bad.args[1]) from None
    return total


def _verify(
    layout: Layout, place: BlockInfo, block: Any, weights: Any, work: Callable[[Chunk], Any]
) -> Any:
    assert place.fingerprints is not None
    if layout.length(block) != place.length:
        raise DataChanged
    total = None
    for chunk, expected in zip(
        layout.chunks(block, weights, place.row_numbers, place.first_chunk),
        place.fingerprints,
        strict=True,
    ):
        total = graph.add_up(total, work(chunk))
        if chunk.fingerprint != expected:
            raise DataChanged
    return total
