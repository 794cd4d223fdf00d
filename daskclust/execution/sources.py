"""Each kind of input as a list of blocks to load, and results for each row in that input's shape.

Blocks are stored in one of three ways: `InMemory`, as a `DaskArray` or as a `DaskFrame`. Whatever
they hold, the source's `Layout` converts it to numbers. A raster is a `DaskArray` whose results are
wrapped in its coordinates; see rasters.py.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, pairwise, product
from math import prod
from typing import TYPE_CHECKING, Any, Self
from uuid import uuid4

import dask
import numpy as np
from dask.delayed import Delayed
from dask.task_spec import DataNode
from numpy.typing import DTypeLike
from scipy.sparse import csr_array, issparse

from daskclust.common.dask_internals import empty_block
from daskclust.common.frames import is_dask_frame
from daskclust.common.parallel import concatenated
from daskclust.execution import graph
from daskclust.execution.chunks import (
    CHUNK_VALUES,
    Block,
    Layout,
    Numbering,
    array_layout,
    is_table,
    table_layout,
)
from daskclust.execution.graph import Blocks, Graph, Job
from daskclust.execution.memmaps import memmap_loader, whole_memmap
from daskclust.maths.records import Array
from daskclust.maths.sparse_rows import Rows, stacked

if TYPE_CHECKING:
    import pandas as pd

# Rows in memory are cut into this many blocks, which is enough to keep a few cores busy.
MEMORY_BLOCKS = 16
# Such a block holds at least this many values, so that the overhead of its task does not show.
FEWEST_BLOCK_VALUES = 2**18
# Results for up to this many blocks in memory take less time than a scheduler would save.
UNSCHEDULED_BLOCKS = 2


@dataclass(frozen=True)
class Output:
    """A result for each row.

    Attributes
    ----------
    compute : callable
        Gives the results for a block, from the block and its number.
    name : str
    dtype : numpy.dtype
        It is structured if a row has several named results.
    width : tuple of int
        The shape of one row's result, such as (k,) for one value a cluster.
    """

    compute: Callable[..., Array]
    name: str
    dtype: np.dtype
    width: tuple[int, ...] = ()


class Source:
    """Data that can be read block by block, any number of times.

    Attributes
    ----------
    layout : Layout
    kind : {"table", "vectors", "raster"}
        A table's columns have units of their own. Plain arrays and embeddings are vectors.
    names : list of str, or None
        The names of the columns that are numbers.
    input_names : list of str, or None
        Every column of the input in order, whether or not it is a feature.
    vectors : dict
        The width of each column of lists. Its parts are the numbers `name[0]`, `name[1]` and so on.
    may_hold_keys : bool
        Whether the input is a table in which columns that name or date a row are to be left out.
    categories : list
        The columns whose keys follow the numbers in a chunk.
    left_out : dict
        The columns of the input that are no features, each with the reason.
    array_name : str, or None
        The name of the array that was read, in a file that can hold several.
    reading : dict
        The reader's choices that changed the values.
    has_blank_rows : bool
        Whether rows with no value at all are always skipped: blank lines, or a raster's no-data.
    made_dense_by : str, or None
        If the rows are stored sparse but their blocks are dense, the cause, to begin a sentence.
    lengths : list of int, or None
        The lengths of the blocks, if they are known before a pass.
    tiles : list of Numbering, or None
        The place of each block in a raster.
    grid : tuple
        The sizes of a raster's tiles along each axis.
    lazy : bool
        Whether results are lazy, or computed at once.
    ordered : bool
        Whether every query finds the rows in the same order, though perhaps in other blocks.
    steady : bool
        Whether every query also finds each row in the same block.
    """

    layout: Layout
    kind = "vectors"
    names: list[str] | None = None
    input_names: list[str] | None = None
    vectors: Mapping[Any, int] = {}
    may_hold_keys = False
    categories: Sequence[Any] = ()
    left_out: Mapping[str, str] = {}
    array_name: str | None = None
    reading: Mapping[str, Any] = {}
    has_blank_rows = False
    made_dense_by: str | None = None
    lengths: list[int] | None = None
    tiles: list[Numbering] | None = None
    grid: tuple[tuple[int, ...], ...] = ()
    lazy = True
    ordered = True
    steady = True

    @property
    def n_blocks(self) -> int:
        raise NotImplementedError

    @cached_property
    def blocks(self) -> Blocks:
        raise NotImplementedError

    def apply(self, output: Output, keep: tuple[str, ...] = ()) -> Any:
        """Compute `output`, lazily if the source is lazy. A table also gets the columns `keep`."""
        raise NotImplementedError

    @property
    def n_numbers(self) -> int:
        return self.layout.n_columns - len(self.categories)

    @property
    def is_sparse(self) -> bool:
        """Whether the blocks are sparse matrices."""
        return self.layout.is_sparse

    def ranks(self, result: Any, first: int, n: int, name: str, dtype: DTypeLike) -> Any:
        """The n values a row from `first` on in a result of `apply`, as a result of their own."""
        if not is_table(result):
            return result[..., first : first + n].astype(dtype)
        columns = result.iloc[:, first : first + n].astype(dtype)
        return columns.rename(columns={first + rank: rank for rank in range(n)})

    def block_jobs(self) -> tuple[list[Job], Graph]:
        """The jobs `[block, number]` for `graph.run`, and the graph on which they depend."""
        jobs = [[loader, number] for number, loader in enumerate(self.blocks.loaders)]
        return jobs, self.blocks.graph

    def transformed(
        self, function: Callable[[Rows], Rows] | None, dtype: DTypeLike | None = None
    ) -> Self:
        """A copy whose chunks hold `function(values)` of this one's; see `Layout.transform`."""
        if function is None:
            return self
        if self.layout.transform is not None:
            function = partial(_in_turn, self.layout.transform, function)
        if dtype is None:
            dtype = self.layout.result_dtype
        other = copy(self)
        other.layout = replace(self.layout, transform=function, result_dtype=dtype)
        return other

    def staying_sparse(self) -> Self:
        """A copy of a source of sparse blocks, whose chunks hold `SparseRows`."""
        other = copy(self)
        other.layout = replace(self.layout, stays_sparse=True)
        return other

    def with_blank_rows(self) -> Self:
        """A copy in which rows with no value at all are skipped."""
        other = copy(self)
        other.has_blank_rows = True
        return other

    def numberings(self, lengths: list[int]) -> list[Numbering]:
        """The numbers of the rows of each block, given the blocks' lengths."""
        if self.tiles:
            return self.tiles
        return [Numbering((first_row,)) for first_row in _starts(lengths)]


def _in_turn(
    first: Callable[[Array], Array], second: Callable[[Array], Array], values: Array
) -> Array:
    return second(first(values))


def _starts(sizes: Sequence[int]) -> list[int]:
    """Where each of some consecutive runs begins."""
    return list(accumulate(sizes[:-1], initial=0))


class InMemory(Source):
    """A NumPy array or memmap, a pandas DataFrame, or a sparse matrix in rows.

    As in scikit-learn, results are NumPy arrays. Only a table of results for a DataFrame is a
    DataFrame. The default layout is that of a dense array.
    """

    lazy = False

    def __init__(self, data: Block, layout: Layout | None = None) -> None:
        self.data = data
        self.layout = layout or array_layout(data)
        self._edges = _block_edges(data.shape[0], self.layout.values_in(data))
        self.lengths = [stop - start for start, stop in pairwise(self._edges)]

    @property
    def n_blocks(self) -> int:
        return len(self._edges) - 1

    @cached_property
    def blocks(self) -> Blocks:
        parts = self._parts()
        memmap = whole_memmap(self.data)
        if memmap is not None and self.data.size:
            return Blocks([memmap_loader(part, memmap) for part in parts], {})
        return Blocks([DataNode(None, part) for part in parts], {})

    def apply(self, output: Output, keep: tuple[str, ...] = ()) -> Any:
        parts = self.map_blocks(output.compute)
        values = parts[0] if len(parts) == 1 else concatenated(parts)
        if is_table(self.data) and output.dtype.names:
            return _on_index_of(self.data, values, output.name, keep)
        return values

    def map_blocks(self, function: Callable[[Block, int], Any]) -> list[Any]:
        """The result of `function` for each block and its number."""
        if self.n_blocks == 1:
            return [function(self.data, 0)]
        if self.n_blocks <= UNSCHEDULED_BLOCKS:
            return [function(part, number) for number, part in enumerate(self._parts())]
        return list(graph.run(_listed, function, *self.block_jobs()))

    def _parts(self) -> list[Block]:
        if issparse(self.data):
            return [_sparse_view(self.data, start, stop) for start, stop in pairwise(self._edges)]
        rows = self.data.iloc if is_table(self.data) else self.data
        return [rows[start:stop] for start, stop in pairwise(self._edges)]


def _sparse_view(matrix: Any, start: int, stop: int) -> csr_array:
    """Some rows of a CSR matrix that share its values. SciPy's slices and constructor copy them."""
    edges = matrix.indptr[start : stop + 1]
    view = csr_array((stop - start, matrix.shape[1]), dtype=matrix.dtype)
    view.data = matrix.data[edges[0] : edges[-1]]
    view.indices = matrix.indices[edges[0] : edges[-1]]
    view.indptr = edges - edges[0]
    return view


def joined(results: Sequence[Rows]) -> Rows:
    """The results of consecutive runs of rows, end to end. A single one needs no copy."""
    return results[0] if len(results) == 1 else stacked(results)


def _block_edges(n_rows: int, n_values: int) -> list[int]:
    """The row at which each block begins, and the end of the last. No rows make one empty block."""
    block_values = max(n_values // MEMORY_BLOCKS, FEWEST_BLOCK_VALUES)
    block_rows = max(min(block_values, CHUNK_VALUES) * n_rows // max(n_values, 1), 1)
    return [*range(0, max(n_rows, 1), block_rows), n_rows]


def _listed(function: Callable[[Block, int], Any], block: Block, number: int) -> list[Any]:
    """The result in a list, so that the sum over the blocks is the list of their results."""
    return [function(block, number)]


class DaskArray(Source):
    """A Dask array whose last axis holds the columns. The default layout is for dense blocks."""

    def __init__(self, array: Any, layout: Layout | None = None) -> None:
        self.array = _with_whole_rows(array)
        self.layout = layout or array_layout(array)
        grid = self.array.chunks[:-1]
        shapes = list(product(*grid))
        if not np.isnan(array.size):
            self.lengths = [int(prod(shape)) for shape in shapes]
        if array.ndim > 2:
            self.grid = grid
            corners = product(*map(_starts, grid))
            self.tiles = [
                Numbering(corner, shape, array.shape[:-1])
                for corner, shape in zip(corners, shapes, strict=True)
            ]

    @property
    def n_blocks(self) -> int:
        return int(self.array.npartitions)

    @cached_property
    def blocks(self) -> Blocks:
        return blocks_of_array(self.array)

    def apply(self, output: Output, keep: tuple[str, ...] = ()) -> Any:
        row_axes = self.array.ndim - 1
        result = self.array.map_blocks(
            _apply_to_block,
            _as_one_node(output),
            self.array.numblocks[:-1],
            name=f"{output.name}-{uuid4().hex}",
            chunks=(*self.array.chunks[:-1], *((size,) for size in output.width)),
            drop_axis=[] if output.width else [row_axes],
            meta=np.empty((0,) * (row_axes + len(output.width)), output.dtype),
        )
        return result if self.lazy else result.compute()


def blocks_of_array(array: Any) -> Blocks:
    """The loaders of a Dask array's blocks, in row-major order."""
    return graph.unpack(array.to_delayed().ravel().tolist())


def _with_whole_rows(array: Any) -> Any:
    """A Dask array in blocks that hold all the columns."""
    if array.numblocks[-1] == 1:
        return array
    column_axis = array.ndim - 1
    chunks: dict[int, int | str] = {column_axis: -1}
    # Joining the columns multiplies a block's size, so long blocks are cut shorter.
    joined_values = prod(array.chunksize[:-1]) * array.shape[-1]
    if joined_values > CHUNK_VALUES and not np.isnan(array.size):
        chunks |= dict.fromkeys(range(column_axis), "auto")
    return array.rechunk(chunks, block_size_limit=8 * CHUNK_VALUES)


def _apply_to_block(
    block: Block, output: Output, grid_shape: tuple[int, ...], block_id: tuple[int, ...] = ()
) -> Array:
    number = int(np.ravel_multi_index(block_id[: len(grid_shape)], grid_shape))
    return output.compute(block, number).reshape(*block.shape[:-1], *output.width)


def _as_one_node(output: Output) -> Delayed:
    """The output as one node of a graph, and not as a copy in each task."""
    return dask.delayed(output, name=f"model-{uuid4().hex}", traverse=False)


class DaskFrame(Source):
    """A Dask DataFrame. The default layout takes all its columns as plain numbers.

    If `lazy` is switched off, results are computed at once and look like those for pandas.
    """

    kind = "table"

    def __init__(self, frame: Any, layout: Layout | None = None) -> None:
        from daskclust.execution import expressions

        self.frame = frame
        self.layout = layout or table_layout(frame)
        self.names = self.layout.select
        self.ordered = expressions.keeps_order(frame)
        self.steady = expressions.keeps_partitions(frame)

    @property
    def n_blocks(self) -> int:
        return int(self.frame.npartitions)

    @cached_property
    def blocks(self) -> Blocks:
        return blocks_of_frame(self.frame)

    def has_rows_of(self, lengths: list[int] | None) -> bool:
        """Whether the partitions are still those that a reader made with these lengths."""
        from daskclust.execution import expressions

        if lengths is None or len(lengths) != self.n_blocks:
            return False
        return expressions.keeps_lengths(self.frame)

    def shares_partitions_with(self, column: Any) -> bool:
        """Whether `column` is a Dask Series whose partitions hold the same rows."""
        from daskclust.execution import expressions

        if not is_dask_frame(column) or column.npartitions != self.n_blocks:
            return False
        if column.known_divisions and column.divisions == self.frame.divisions:
            return True
        return expressions.share_partitions(self.frame, column)

    def apply(self, output: Output, keep: tuple[str, ...] = ()) -> Any:
        result = self._apply_lazily(output, keep)
        if self.lazy:
            return result
        computed = result.compute()
        return computed if output.dtype.names else np.array(computed)

    def _apply_lazily(self, output: Output, keep: tuple[str, ...]) -> Any:
        from daskclust.execution import expressions

        no_values = np.empty((0, *output.width), output.dtype)
        meta = _on_index_of(empty_block(self.frame), no_values, output.name, keep)
        # Dask fails to fuse a lone partition with a shared node, and there nothing needs sharing.
        shared = _as_one_node(output) if self.n_blocks > 1 else output
        numbers = expressions.partition_numbers(self.frame)
        # Mapping over the frame itself lets the result be assigned to it, whatever its index.
        result = self.frame.map_partitions(
            _apply_to_partition, numbers, shared, keep, meta=meta, enforce_metadata=False
        )
        return expressions.unmerged(result)


def blocks_of_frame(frame: Any) -> Blocks:
    """The loaders of a Dask DataFrame or Series, one for each partition that it declares."""
    from daskclust.execution import expressions

    return graph.unpack(expressions.delayed_partitions(frame))


def _apply_to_partition(
    partition: pd.DataFrame, number: int, output: Output, keep: tuple[str, ...]
) -> pd.DataFrame | pd.Series:
    return _on_index_of(partition, output.compute(partition, number), output.name, keep)


def _on_index_of(
    frame: pd.DataFrame, values: Array, name: str, keep: tuple[str, ...]
) -> pd.DataFrame | pd.Series:
    """The results for a frame's rows, on its index. Named results follow its columns `keep`."""
    import pandas as pd

    if values.dtype.names:
        return frame[list(keep)].assign(**{field: values[field] for field in values.dtype.names})
    if values.ndim == 1:
        return pd.Series(values, frame.index, name=name)
    return pd.DataFrame(values, frame.index)
