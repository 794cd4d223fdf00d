"""A function of chunks, applied to whatever block a lazy result is later asked for."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from daskclust.execution.chunks import Chunk, Layout, Numbering
from daskclust.execution.passes import BlockInfo, DataChanged
from daskclust.execution.sources import Output, Source
from daskclust.maths.records import Array

MOST_MERGED = 100  # Parquet partitions that Dask reads as one


class BadRow(ValueError):
    """A row's position in its chunk, and what is wrong with it."""

    def __str__(self) -> str:
        return f"A row {self.args[1]}"


def map_rows(
    source: Source,
    function: Callable[[Chunk], Array],
    name: str,
    dtype: Any,
    width: tuple[int, ...] = (),
    places: list[BlockInfo] | None = None,
    keep: tuple[str, ...] = (),
) -> Any:
    """One result for each row of `source`, in the shape of the input.

    With `places`, the source must hold the very rows of that fit, and the chunks know their row numbers.
    A block that the fit did not read is an error. Where Dask may have rearranged the rows, it counts as new
    rows instead, of which none is trimmed for a tie at the cut.
    """
    edges = np.cumsum([0, *(place.length for place in places or [])]).tolist()
    strict = places is not None and source.steady
    numberings = None if source.lengths is None else source.numberings(source.lengths)
    nothing = np.empty((0, *width), dtype)
    work = _Blockwise(function, source.layout, nothing, places or [], edges, strict, numberings)
    return source.apply(Output(work, name, np.dtype(dtype), width), keep)


@dataclass(frozen=True)
class _Blockwise:
    function: Callable[[Chunk], Array]
    layout: Layout
    nothing: Array
    places: list[BlockInfo]
    edges: list[int]  # the rows before each place, and in all
    strict: bool
    numberings: list[Numbering] | None  # of the blocks, if their lengths are known

    def __call__(self, block: Any, number: int) -> Array:
        if (run := self._recognise(block, number)) is not None:
            chunks = self._chunks(block, run)
        elif self.strict:
            raise DataChanged
        else:  # numbered below every row of the fit, none of these comes after the cut
            chunks = self.layout.chunks(block, None, Numbering((-self.layout.length(block),)))
        results = [self.nothing]
        try:
            for chunk in chunks:
                results.append(self.function(chunk))
        except BadRow as error:
            position, complaint = sum(map(len, results)) + error.args[0], error.args[1]
            raise ValueError(f"{self._name(block, number, position)} {complaint}") from None
        return np.concatenate(results)

    def _name(self, block: Any, number: int, position: int) -> str:
        if self.numberings is not None:
            return f"Row {self.numberings[number][position]} (counting from 0)"
        if hasattr(block, "iloc"):
            return f"The row with index {block.index[position]}"
        return f"Row {position} of chunk {number} (counting from 0)"

    def _recognise(self, block: Any, number: int) -> list[BlockInfo] | None:
        """The blocks of the fit that this one holds.

        Dask may have merged a DataFrame's partitions in runs of r, or picked some out and renumbered them.
        So the block's number is a hint, and the checksums decide.
        """
        merges = range(1, MOST_MERGED + 1) if hasattr(block, "iloc") else [1]
        n, count, seen = self.layout.length(block), len(self.places), {}
        anywhere = ((start, r) for r in merges for start in range(count))
        for start, r in chain(((number * r, r) for r in merges), anywhere):
            if start < count and self.edges[min(start + r, count)] - self.edges[start] == n:
                run = self.places[start : start + r]
                if (lengths := tuple(place.length for place in run)) not in seen:
                    seen[lengths] = [chunk.fingerprint[:2] for chunk in self._chunks(block, run)]
                if seen[lengths] == [each[:2] for place in run for each in place.fingerprints or []]:
                    return run
        return None

    def _chunks(self, block: Any, run: list[BlockInfo]) -> Iterator[Chunk]:
        start = 0
        for place in run:
            part = block.iloc[start : start + place.length] if len(run) > 1 else block
            yield from self.layout.chunks(part, None, place.row_numbers)
            start += place.length
