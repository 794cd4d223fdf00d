"""A function of chunks, applied to whatever block a lazy result is later asked for."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskclust.common.messages import Message
from daskclust.execution.chunks import BadRow, Chunk, Layout, Numbering
from daskclust.execution.passes import BlockInfo, DataChanged
from daskclust.execution.sources import Output, Source
from daskclust.maths.records import Array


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

    def __call__(self, block: Any, number: int, watch: Callable[[Chunk, Array], None] | None = None) -> Array:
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
        candidates = [place for place in self.places[number : number + 1] + self.places if place.length == n]
        if not candidates:
            return None
        stored = replace(self.layout, transform=None)
        found = [chunk.fingerprint[:2] for chunk in stored.chunks(block, None, Numbering((0,)))]
        matches = (place for place in candidates if found == [each[:2] for each in place.fingerprints or []])
        return next(matches, None)
