"""A function of chunks, applied to whatever block a lazy result is later asked for."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from threading import Lock
from typing import Any

import cloudpickle
import numpy as np
from dask.task_spec import DataNode

from daskclust.common.messages import Message
from daskclust.execution import graph
from daskclust.execution.chunks import BadRow, Chunk, Layout, Numbering
from daskclust.execution.packed import Packed
from daskclust.execution.passes import BlockInfo, DataChanged
from daskclust.execution.sources import InMemory, Output, Source
from daskclust.maths.records import Array

PIECE_BYTES = 8_000_000  # Dask warns of a graph from 10 MB
# A result that is being persisted may outlive the object that uploaded its function, so the latest pieces are kept.
KEPT_PIECES = 128

# The pieces' futures, by client and content; the oldest first.
_uploads: dict[tuple[str, bytes], list[Any]] = {}
_uploading = Lock()


def row_output(
    source: Source,
    function: Callable[[Chunk], Array],
    name: str,
    dtype: Any,
    width: tuple[int, ...] = (),
    places: list[BlockInfo] | None = None,
) -> Output:
    """One result for each row of `source`, which `source.apply` gives the shape of the input.

    With `places`, the source must hold the very rows of that fit, and the chunks know their row numbers.
    A block that the fit did not read is an error. Where Dask may have rearranged the rows, it counts as new
    rows instead, of which none is trimmed for a tie at the cut.
    """
    strict = places is not None and source.steady
    numberings = None if source.lengths is None else source.numberings(source.lengths)
    nothing = np.empty((0, *width), dtype)
    # `graph.run`, which computes the results for rows in memory, sends large functions apart by itself.
    function = function if isinstance(source, InMemory) else _SentApart(function)
    work = _Blockwise(function, source.layout, nothing, places or [], strict, numberings)
    return Output(work, name, np.dtype(dtype), width)


@dataclass(frozen=True)
class _Blockwise:
    function: Callable[[Chunk], Array]
    layout: Layout
    nothing: Array
    places: list[BlockInfo]
    strict: bool
    numberings: list[Numbering] | None  # of the blocks, if their lengths are known

    def __call__(
        self, block: Any, number: int, watch: Callable[[Chunk, Array], None] | None = None
    ) -> Array:
        """The results for a block. `watch` is shown each chunk with its results."""
        if (place := self._find_in_fit(block, number)) is not None:
            chunks = self.layout.chunks(block, None, place.row_numbers)
        elif self.strict:
            raise DataChanged
        else:  # numbered below every row of the fit, none of these comes after the cut
            chunks = self.layout.chunks(block, None, Numbering((-self.layout.length(block),)))
        results = [self.nothing]
        try:
            for chunk in chunks:
                results.append(self.function(chunk))
                if watch:
                    watch(chunk, results[-1])
        except BadRow as error:
            position, complaint = sum(map(len, results)) + error.args[0], error.args[1]
            raise ValueError(Message(self._name(block, number, position), " ", complaint)) from None
        return np.concatenate(results)

    def _name(self, block: Any, number: int, position: int) -> str:
        if self.numberings is not None:
            return f"Row {self.numberings[number][position]} (counting from 0)"
        if hasattr(block, "iloc"):
            return f"The row with index {block.index[position]}"
        return f"Row {position} of chunk {number} (counting from 0)"

    def _find_in_fit(self, block: Any, number: int) -> BlockInfo | None:
        """The block of the fit that holds the same rows: the one with this number, or else any other."""
        if not self.places:
            return None
        n = self.layout.length(block)
        candidates = [
            place for place in self.places[number : number + 1] + self.places if place.length == n
        ]
        if not candidates:
            return None
        stored = replace(self.layout, transform=None)
        found = [chunk.fingerprint[:2] for chunk in stored.chunks(block, None, Numbering((0,)))]
        matches = (
            place
            for place in candidates
            if found == [each[:2] for each in place.fingerprints or []]
        )
        return next(matches, None)


class _SentApart:
    """A function that, if it is large, goes to a cluster once and not within every graph that calls it.

    It is sent only when a graph is pickled, so a lazy result costs nothing until it is computed, and is bound to no
    cluster. It goes as tasks, which the scheduler keeps. Scattered data that no task names would be left on one
    worker, and die with it.
    """

    def __init__(self, function: Callable[[Chunk], Array]) -> None:
        self.function, self.pieces = function, list[Any]()

    def __call__(self, chunk: Chunk) -> Array:
        return self.function(chunk)

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            client = graph.active_client()
        except RuntimeError:
            # This is an event loop: a scheduler in this process passes on the client's very object.
            client = self.pieces[0].client if self.pieces else None
        if not _are_held(self.pieces, client):
            content = cloudpickle.dumps(self.function)
            if not client or len(content) < graph.EMBEDDED_BYTES:
                return Packed, (content,)
            self.pieces = _upload(client, content)
        return Packed, (b"", [piece.key for piece in self.pieces])


def _are_held(pieces: list[Any], client: Any) -> bool:
    return bool(pieces) and all(
        piece.client is client and not piece.cancelled() for piece in pieces
    )


def _upload(client: Any, content: bytes) -> list[Any]:
    """Futures of the pieces of `content`, which are sent unless the cluster has them."""
    name = client.id, hashlib.sha256(content).digest()
    with _uploading:
        if not _are_held(pieces := _uploads.pop(name, []), client):
            parts = (
                content[start : start + PIECE_BYTES]
                for start in range(0, len(content), PIECE_BYTES)
            )
            pieces = [graph.upload(client, [DataNode(None, part)])[0] for part in parts]
        while _uploads and len(pieces) + sum(map(len, _uploads.values())) > KEPT_PIECES:
            del _uploads[next(iter(_uploads))]
        _uploads[name] = pieces
    return pieces
