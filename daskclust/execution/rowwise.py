"""A function of chunks, applied to whatever block a lazy result is later asked for."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from daskclust.common.messages import Message
from daskclust.execution.chunks import BadRow, Block, Chunk, Layout, Numbering, is_table
from daskclust.execution.parcels import Parcel
from daskclust.execution.passes import BlockInfo, DataChanged
from daskclust.execution.sources import Output, Source, joined
from daskclust.maths.records import Array


def row_output(
    source: Source,
    function: Callable[[Chunk], Array],
    name: str,
    dtype: DTypeLike,
    width: tuple[int, ...] = (),
    places: list[BlockInfo] | None = None,
) -> Output:
    """One result for each row of `source`, to which `source.apply` gives the shape of the input.

    Parameters
    ----------
    source : Source
    function : callable
        Gives the results for a chunk.
    name, dtype, width
        As in `Output`.
    places : list of BlockInfo, optional
        The blocks of a fit. The source must then hold the very rows of that fit, and the chunks
        know their row numbers. A block that the fit did not read is an error. Where Dask may have
        rearranged the rows, it counts as new rows instead, of which none is trimmed for a tie at
        the cut.
    """
    compute = _Blockwise(
        function=Parcel(function, lasting=True),
        layout=source.layout,
        no_results=np.empty((0, *width), dtype),
        fitted_blocks=places or [],
        must_be_fitted=places is not None and source.steady,
        numberings=None if source.lengths is None else source.numberings(source.lengths),
    )
    return Output(compute, name, np.dtype(dtype), width)


@dataclass(frozen=True)
class _Blockwise:
    """Cuts a block into chunks, and joins the results of `function` for them."""

    function: Parcel[Callable[[Chunk], Array]]
    layout: Layout
    no_results: Array
    fitted_blocks: list[BlockInfo]
    must_be_fitted: bool
    # If the blocks' lengths are known, errors can name a row by its number.
    numberings: list[Numbering] | None

    def __call__(
        self, block: Block, number: int, watch: Callable[[Chunk, Array], None] | None = None
    ) -> Array:
        """The results for a block. `watch` is shown each chunk with its results."""
        function = self.function.open()
        row_numbers = self._row_numbers(block, number)
        results: list[Array] = []
        try:
            for chunk in self.layout.chunks(block, None, row_numbers):
                results.append(function(chunk))
                if watch is not None:
                    watch(chunk, results[-1])
        except BadRow as bad:
            position = sum(map(len, results)) + bad.position
            row_name = self._row_name(block, number, position)
            raise ValueError(Message(row_name, " ", bad.complaint)) from None
        return joined(results) if results else self.no_results.copy()

    def _row_numbers(self, block: Block, number: int) -> Numbering:
        fitted = self._find_in_fit(block, number)
        if fitted is not None:
            return fitted.row_numbers
        if self.must_be_fitted:
            raise DataChanged
        # New rows are numbered below every row of the fit, so that none comes after the cut.
        return Numbering((-self.layout.length(block),))

    def _find_in_fit(self, block: Block, number: int) -> BlockInfo | None:
        """The block of the fit that holds the same rows: the one with this number, or any other."""
        n_rows = self.layout.length(block)
        candidates = [place for place in self.fitted_blocks if place.length == n_rows]
        if not candidates:
            return None
        candidates.sort(key=lambda place: place.block != number)

        chunks = replace(self.layout, transform=None).chunks(block, None, Numbering((0,)))
        checksums = [chunk.checksum for chunk in chunks]
        for place in candidates:
            if place.values_checksums == checksums:
                return place
        return None

    def _row_name(self, block: Block, number: int, position: int) -> str:
        if self.numberings is not None:
            return f"Row {self.numberings[number][position]} (counting from 0)"
        if is_table(block):
            return f"The row with index {block.index[position]}"
        return f"Row {position} of chunk {number} (counting from 0)"
