"""The rows of a fit, and the one way to run a pass over them.

The first pass records a fingerprint of each chunk. Every later pass checks them, so that data that
changes meanwhile is an error, and never a wrong model.
"""

from collections import Counter
from collections.abc import Callable, Collection
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from daskclust import __version__
from daskclust.common.messages import Message
from daskclust.execution import graph
from daskclust.execution.callbacks import callbacks
from daskclust.execution.chunks import BadRow, Block, Chunk, Fingerprint, Layout, Numbering
from daskclust.execution.graph import Job
from daskclust.execution.parcels import upload
from daskclust.execution.sources import Source
from daskclust.execution.weights import weight_blocks
from daskclust.execution.workers import active_client, check_workers, require_version
from daskclust.maths.records import Array

# Tiny blocks share a task until it has this many values to read.
TASK_VALUES = 2**20
# They do not share tasks so far that fewer than this many are left for the workers.
MIN_TASKS = 32
# No block has this many rows. The first pass numbers the rows of block b from b times this.
BLOCK_STRIDE = 2**40


class DataChanged(ValueError):
    """A pass read other rows than the first pass did."""

    # Unpickling passes the message back in, when the error comes from a worker.
    def __init__(self, *_: Any) -> None:
        super().__init__(
            "The data changed between passes: a chunk returned other rows than before. Make the "
            "source repeatable (seed what is random, stop what writes to it), or store it in a "
            "file first."
        )


@dataclass(frozen=True)
class ChunkIndex:
    """What the first pass read. Every later pass must read the same.

    Attributes
    ----------
    blocks : array of shape (chunks,)
        The block from which each chunk was cut.
    fingerprints : array of shape (chunks, 3)
        The fields of each chunk's `Fingerprint`.
    """

    blocks: Array
    fingerprints: Array

    def lengths(self, n_blocks: int) -> list[int]:
        """The number of rows in each block."""
        chunk_lengths = self.fingerprints[:, 0]
        return np.bincount(self.blocks, chunk_lengths, n_blocks).astype(np.int64).tolist()


@dataclass(frozen=True)
class BlockInfo:
    """Where a block stands among the others. During the first pass, its chunks are unknown."""

    block: int
    row_numbers: Numbering
    first_chunk: int = 0
    # These are plain tuples with the fields of `Fingerprint`, which keeps a pickled model small.
    fingerprints: list[tuple[int, ...]] | None = None

    @property
    def length(self) -> int:
        return sum(length for length, _, _ in self.fingerprints or [])

    @property
    def values_checksums(self) -> list[int]:
        return [of_values for _, of_values, _ in self.fingerprints or []]


@dataclass(frozen=True)
class _Pass:
    """What all the tasks of a pass are given. It sums `function(chunk, *parameters)`."""

    layout: Layout
    function: Callable[..., Any]
    parameters: tuple[Any, ...]
    is_first: bool
    version: str

    def result_for(self, chunk: Chunk) -> Any:
        return self.function(chunk, *self.parameters)


class PassRunner:
    """A source and its weights. The active Dask scheduler runs the passes.

    Parameters
    ----------
    source : Source
    weights : array-like, optional
        A number for each row, lazy or not.
    noun : str
        What errors call one of those numbers.
    """

    def __init__(self, source: Source, weights: Any = None, noun: str = "weight") -> None:
        client = active_client()
        if client is not None:
            check_workers(client)
        self.source = source
        self.weighted = weights is not None
        self.index: ChunkIndex | None = None
        # The values that a row holds on average. For sparse rows, the scan puts in their count.
        self.row_values = source.layout.n_columns
        # The passes so far, by their kind. Runners that are made from this one share the counts.
        self._counts = Counter[str]()
        self._lengths = source.lengths
        self._loaders = source.blocks.loaders
        self._graph = source.blocks.graph
        self._weights: list[Any] = [None] * len(self._loaders)
        if weights is not None:
            self._weights, weights_graph = weight_blocks(weights, source, self._measure, noun)
            self._graph = self._graph | weights_graph
        if client is not None:
            # Blocks in the driver's memory are sent once, and not with the graph of every pass.
            self._loaders = upload(client, self._loaders)
            self._weights = upload(client, self._weights)

    @property
    def n_passes(self) -> int:
        return self._counts.total()

    @property
    def has_verified(self) -> bool:
        """Whether any pass has been checked against the first."""
        return self._counts["verified"] > 0

    @cached_property
    def places(self) -> list[BlockInfo]:
        """Where each block stands. This is known after the first pass."""
        assert self.index is not None
        assert self._lengths is not None
        edges = np.searchsorted(self.index.blocks, np.arange(len(self._loaders) + 1)).tolist()
        fingerprints = [tuple(fields) for fields in self.index.fingerprints.tolist()]
        places = []
        for block, row_numbers in enumerate(self.source.numberings(self._lengths)):
            first_chunk = edges[block]
            of_block = fingerprints[first_chunk : edges[block + 1]]
            places.append(BlockInfo(block, row_numbers, first_chunk, of_block))
        return places

    def transformed(
        self, function: Callable[[Array], Array], dtype: DTypeLike | None = None
    ) -> Self:
        """Passes over the same rows, after `function`."""
        other = copy(self)
        other.source = self.source.transformed(function, dtype)
        return other

    def first_pass(
        self, function: Callable[..., Any], *parameters: Any, stop: int | None = None
    ) -> Any:
        """Like `reduce`, over the blocks before `stop`, and record what is read in `index`.

        The blocks' lengths may be unknown as yet, so the row numbers are provisional: see
        `row_number`. A `BadRow` becomes a ValueError that names the first such row.
        """
        blocks = range(len(self._loaders))[:stop]
        places = [BlockInfo(block, Numbering((block * BLOCK_STRIDE,))) for block in blocks]
        try:
            indexed = self._run(self._pass(function, parameters, is_first=True), places)
        except BadRow as bad:
            # Only the blocks before this one can say which row it is, or hold an earlier bad row.
            self.first_pass(function, *parameters, stop=bad.position // BLOCK_STRIDE)
            row_name = f"Row {self.row_number(bad.position)} (counting from 0) "
            raise ValueError(Message(row_name, bad.complaint)) from None
        if indexed is None:
            indexed = _Indexed([], [], None)
        self.adopt(indexed.index())
        return indexed.result

    def row_number(self, provisional: int) -> int:
        """The true number of a row of the first pass."""
        block, position = divmod(int(provisional), BLOCK_STRIDE)
        return int(self.places[block].row_numbers[position])

    def adopt(self, index: ChunkIndex) -> None:
        """Have all later passes check that they read what `index` records."""
        if index.blocks.max(initial=-1) >= len(self._loaders):
            raise DataChanged
        self.index = index
        self._lengths = index.lengths(len(self._loaders))
        # The cached places are those of an earlier index.
        vars(self).pop("places", None)

    def reduce(
        self,
        function: Callable[..., Any],
        *parameters: Any,
        only: Collection[int] | None = None,
        result_bytes: int = 0,
    ) -> Any:
        """One pass: the sum of `function(chunk, *parameters)` over the chunks.

        With `only`, just those blocks are read. Blocks share a task until it reads as much as the
        `result_bytes` that it returns.
        """
        places = self.places if only is None else [self.places[block] for block in sorted(only)]
        return self._run(self._pass(function, parameters), places, result_bytes)

    def reduce_part(self, blocks: range, function: Callable[..., Any], *parameters: Any) -> Any:
        """Like `reduce`, for a result that is too large to gather at once.

        The calls for consecutive `blocks` count as one pass.
        """
        places = self.places[blocks.start : blocks.stop]
        return self._run(self._pass(function, parameters), places, part=blocks)

    def reduce_spilled(self, function: Callable[..., Any], shared: Any, n_groups: int) -> Any:
        """One pass over rows that were spilled by group: the sum of `function(shared, group)`."""
        self._counts["spilled"] += 1
        listener = callbacks.get()
        tick = partial(listener.chunks, self.n_passes, total=n_groups)
        jobs = [[group] for group in range(n_groups)]
        return graph.run(function, shared, jobs, {}, tick if listener.wants_chunks else None)

    def _measure(self) -> list[int]:
        """The lengths of the blocks, at the cost of a pass if they are unknown."""
        if self._lengths is None:
            self.first_pass(len)
        assert self._lengths is not None
        return self._lengths

    def _pass(
        self, function: Callable[..., Any], parameters: tuple[Any, ...], is_first: bool = False
    ) -> _Pass:
        return _Pass(self.source.layout, function, parameters, is_first, __version__)

    def _run(
        self,
        this_pass: _Pass,
        places: list[BlockInfo],
        result_bytes: int = 0,
        part: range | None = None,
    ) -> Any:
        """Read `places`, which are a whole pass or the `part` of one."""
        if not places:
            return None
        jobs = [self._job(group) for group in self._grouped(places, result_bytes)]
        n_before = 0 if part is None else part.start
        n_in_pass = len(places) if part is None else len(self._loaders)
        if n_before == 0:
            self._counts["first" if this_pass.is_first else "verified"] += 1
        listener = callbacks.get()

        def tick(n_jobs_done: int) -> None:
            n_done = n_before + n_jobs_done * len(places) // len(jobs)
            listener.chunks(self.n_passes, n_done, n_in_pass)

        tick(0)
        wanted_tick = tick if listener.wants_chunks else None
        return graph.run(_read_blocks, this_pass, jobs, self._graph, wanted_tick)

    def _grouped(self, places: list[BlockInfo], result_bytes: int) -> list[list[BlockInfo]]:
        """Runs of blocks, each of which is to be one task."""
        layout = self.source.layout
        if self._lengths:
            lengths = self._lengths
            most_rows = min(TASK_VALUES // self.row_values, sum(lengths) // MIN_TASKS)
        else:
            # A block of unknown length may be large, so it gets a task of its own.
            lengths = [1] * len(self._loaders)
            most_rows = 0
        fewest_rows = result_bytes / (self.row_values * layout.dtype.itemsize)

        groups: list[list[BlockInfo]] = []
        rows_in_group = 0
        rows_left = sum(lengths[place.block] for place in places)
        for place in places:
            length = lengths[place.block]
            is_full = rows_in_group + length > most_rows
            may_end = min(rows_in_group, rows_left) >= fewest_rows
            if not groups or (is_full and may_end):
                groups.append([])
                rows_in_group = 0
            groups[-1].append(place)
            rows_in_group += length
            rows_left -= length
        return groups

    def _job(self, places: list[BlockInfo]) -> Job:
        """The items for `_read_blocks`. They lie flat, since Dask looks for loaders only there."""
        job: Job = []
        for place in places:
            job += [place, self._loaders[place.block], self._weights[place.block]]
        return job


def _read_blocks(this_pass: _Pass, *items: Any) -> Any:
    """One task of a pass. `items` hold the place, the rows and the weights of each block."""
    # This worker may have joined after the workers were checked.
    require_version("A worker", __version__, this_pass.version)
    read = _read_and_index if this_pass.is_first else _read_and_verify
    total = None
    for start in range(0, len(items), 3):
        place, block, weights = items[start : start + 3]
        total = graph.add_up(total, read(this_pass, place, block, weights))
    return total


@dataclass(frozen=True)
class _Indexed:
    """The first pass's result for some chunks, with the block and the fingerprint of each."""

    blocks: list[int]
    fingerprints: list[Fingerprint]
    result: Any

    def __add__(self, other: "_Indexed") -> "_Indexed":
        return _Indexed(
            self.blocks + other.blocks,
            self.fingerprints + other.fingerprints,
            graph.add_up(self.result, other.result),
        )

    def index(self) -> ChunkIndex:
        fingerprints = np.array(self.fingerprints, np.uint64).reshape(-1, len(Fingerprint._fields))
        return ChunkIndex(np.array(self.blocks, np.int64), fingerprints)


def _read_and_index(
    this_pass: _Pass, place: BlockInfo, block: Block, weights: Any
) -> _Indexed | None:
    total = None
    n_done = 0
    try:
        for chunk in this_pass.layout.chunks(block, weights, place.row_numbers):
            indexed = _Indexed([place.block], [chunk.fingerprint], this_pass.result_for(chunk))
            total = graph.add_up(total, indexed)
            n_done += len(chunk)
    except BadRow as bad:
        # From here on, the position is the row's provisional number.
        raise BadRow(place.row_numbers[n_done + bad.position], bad.complaint) from None
    return total


def _read_and_verify(this_pass: _Pass, place: BlockInfo, block: Block, weights: Any) -> Any:
    assert place.fingerprints is not None
    if this_pass.layout.length(block) != place.length:
        raise DataChanged
    chunks = this_pass.layout.chunks(block, weights, place.row_numbers, place.first_chunk)
    total = None
    for chunk, expected in zip(chunks, place.fingerprints, strict=True):
        # The work comes first, since a kernel may find the checksum on its way.
        total = graph.add_up(total, this_pass.result_for(chunk))
        if chunk.fingerprint != expected:
            raise DataChanged
    return total
