"""Each kind of input as a list of blocks to load, and results for each row in the shape of that input."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, pairwise, product
from typing import Any, Self
from uuid import uuid4

import dask
import numpy as np
from dask.task_spec import DataNode, Task

from daskclust.execution import graph
from daskclust.execution.chunks import CHUNK_VALUES, Layout, Numbering, working_dtype
from daskclust.maths.records import Array


@dataclass(frozen=True)
class Output:
    """A result for each row."""

    compute: Callable[..., Array]  # from a block and its number
    name: str
    dtype: np.dtype  # structured, for several named results
    width: tuple[int, ...] = ()  # (k,) for one value a cluster


class Source:
    """Data that can be read block by block, any number of times."""

    layout: Layout
    names: list[str] | None = None  # of the numbers
    categories: Sequence[Any] = ()  # the columns whose keys follow the numbers in a chunk
    lengths: list[int] | None = None  # of the blocks, where known before a pass
    tiles: list[Numbering] | None = None
    grid: tuple[tuple[int, ...], ...] = ()  # a raster's tile sizes along each axis
    lazy = True
    steady = True  # every query finds the same rows in each block, in the same order
    ordered = True  # every query finds the rows in the same order, though perhaps in other blocks
    # "table" if the columns have units of their own, "vectors" for a plain array or embeddings, or "raster".
    kind = "vectors"
    left_out: Mapping[
        str, str
    ] = {}  # columns of the input that are no features, each with the reason
    array_name: str | None = None  # of the array that was read, in a file that can hold several
    reading: Mapping[str, Any] = {}  # the reader's choices that changed the values
    has_blank_rows = (
        False  # rows with no value at all stand for blank lines, and are always skipped
    )

    @property
    def n_numbers(self) -> int:
        return self.layout.n_columns - len(self.categories)

    @property
    def n_blocks(self) -> int:
        return len(self.lengths or self.blocks[0])

    @cached_property
    def blocks(self) -> tuple[list[Any], dict[Any, Any]]:
        """A loader for each block, and the graph on which the loaders depend."""
        raise NotImplementedError

    def apply(self, output: Output, keep: tuple[str, ...] = ()) -> Any:
        """Compute `output`, lazily if the source is lazy. A table also carries its columns `keep`."""
        raise NotImplementedError

    def ranks(self, result: Any, first: int, n: int, name: str, dtype: Any) -> Any:
        """The n values a row from `first` on in a result of `apply`, as a result of their own."""
        if hasattr(result, "iloc"):
            return (
                result.iloc[:, first : first + n]
                .astype(dtype)
                .rename(columns={first + i: i for i in range(n)})
            )
        return result[..., first : first + n].astype(dtype)

    def block_jobs(self) -> tuple[list[list[Any]], dict[Any, Any]]:
        """Each block's loader and number, as `graph.run` takes them, and the graph on which the loaders depend."""
        loaders, needed = self.blocks
        return [[loader, number] for number, loader in enumerate(loaders)], needed

    def transformed(self, function: Callable[[Array], Array] | None, dtype: Any = None) -> Self:
        """A copy whose chunks hold `function(values)` of this one's; see `Layout.transform`."""
        if function is None:
            return self
        if self.layout.transform is not None:
            function = partial(_in_turn, self.layout.transform, function)
        other = copy(self)
        other.layout = replace(
            self.layout, transform=function, result_dtype=dtype or self.layout.result_dtype
        )
        return other

    def numberings(self, lengths: list[int]) -> list[Numbering]:
        """The numbers of the rows of each block, given the blocks' lengths."""
        return self.tiles or [Numbering((row,)) for row in accumulate(lengths[:-1], initial=0)]


def _in_turn(
    first: Callable[[Array], Array], second: Callable[[Array], Array], values: Array
) -> Array:
    return second(first(values))


class InMemory(Source):
    """A NumPy array or memmap."""

    lazy = False

    def __init__(self, data: Any, layout: Layout | None = None) -> None:
        self.data, self.layout = data, layout or Layout(data.shape[1], working_dtype([data.dtype]))
        # Enough blocks to keep a few cores busy, but none so small that its task's overhead shows.
        size = max(
            min(max(len(data) * self.layout.n_columns // 16, 2**18), CHUNK_VALUES)
            // self.layout.n_columns,
            1,
        )
        self.edges = [*range(0, max(len(data), 1), size), len(data)]
        self.lengths = [stop - start for start, stop in pairwise(self.edges)]

    @cached_property
    def blocks(self) -> tuple[list[Any], dict[Any, Any]]:
        rows, mapped = getattr(self.data, "iloc", self.data), _whole_memmap(self.data)
        return [_loader(rows[start:stop], mapped) for start, stop in pairwise(self.edges)], {}

    def apply(self, output: Output, keep: tuple[str, ...] = ()) -> Any:
        return np.concatenate(self.map_blocks(output.compute))

    def map_blocks(self, function: Callable[[Any, int], Any]) -> list[Any]:
        """The result of `function` for each block and its number."""
        if self.n_blocks == 1:  # a scheduler would take longer than the work on a few rows
            return [function(self.data, 0)]
        return list(graph.run(_listed, function, *self.block_jobs()))


class PandasFrame(InMemory):
    """A pandas DataFrame. As in scikit-learn, results are NumPy arrays; a table of them is a DataFrame."""

    kind = "table"

    def __init__(self, frame: Any, select: list[str] | None) -> None:
        layout, self.names = _frame_layout(frame, select)
        super().__init__(frame, layout)

    def apply(self, output: Output, keep: tuple[str, ...] = ()) -> Any:
        values = super().apply(output)
        return _framed(values, self.data, output.name, keep) if output.dtype.names else values


class DaskArray(Source):
    """A Dask array whose last axis holds the columns."""

    def __init__(self, array: Any) -> None:
        if array.numblocks[-1] > 1:
            # Joining the columns multiplies a block's size, so long blocks are cut shorter.
            large = np.prod(array.chunksize[:-1]) * array.shape[-1] > CHUNK_VALUES
            rows = (
                dict.fromkeys(range(array.ndim - 1), "auto")
                if large and not np.isnan(array.size)
                else {}
            )
            array = array.rechunk({**rows, array.ndim - 1: -1}, block_size_limit=8 * CHUNK_VALUES)
        self.array, self.layout = array, Layout(array.shape[-1], working_dtype([array.dtype]))
        shapes = list(product(*array.chunks[:-1]))
        if not np.isnan(array.size):
            self.lengths = [int(np.prod(shape)) for shape in shapes]
        if array.ndim > 2:
            self.grid = array.chunks[:-1]
            corners = product(
                *(np.cumsum([0, *sizes[:-1]]).tolist() for sizes in array.chunks[:-1])
            )
            self.tiles = [
                Numbering(*tile, array.shape[:-1]) for tile in zip(corners, shapes, strict=True)
            ]

    @property
    def n_blocks(self) -> int:
        return int(self.array.npartitions)

    @cached_property
    def blocks(self) -> tuple[list[Any], dict[Any, Any]]:
        return graph.unpack(self.array.to_delayed().ravel().tolist())

    def apply(self, output: Output, keep: tuple[str, ...] = ()) -> Any:
        array = self.array
        return array.map_blocks(
            _apply_to_block,
            _shared(output),
            array.numblocks,
            name=f"{output.name}-{uuid4().hex}",
            chunks=(*array.chunks[:-1], *((size,) for size in output.width)),
            drop_axis=[] if output.width else [array.ndim - 1],
            meta=np.empty((0,) * (array.ndim - 1 + len(output.width)), output.dtype),
        )


class DaskFrame(Source):
    """A Dask DataFrame."""

    kind = "table"

    def __init__(self, frame: Any, select: list[str] | None) -> None:
        from daskclust.execution import expressions  # dask.dataframe is slow to import

        self.frame = frame
        self.layout, self.names = _frame_layout(frame, select)
        self.steady, self.ordered = (
            expressions.keeps_partitions(frame),
            expressions.keeps_order(frame),
        )

    @cached_property
    def blocks(self) -> tuple[list[Any], dict[Any, Any]]:
        return partitions(self.frame)

    @property
    def n_blocks(self) -> int:
        return int(self.frame.npartitions)

    def has_rows_of(self, lengths: list[int] | None) -> bool:
        """Whether the partitions are still those that a reader made with these lengths."""
        from daskclust.execution import expressions

        return len(lengths or ()) == self.frame.npartitions and expressions.keeps_lengths(
            self.frame
        )

    def apply(self, output: Output, keep: tuple[str, ...] = ()) -> Any:
        from daskclust.execution import expressions

        frame = self.frame
        meta = _framed(np.empty((0, *output.width), output.dtype), frame._meta, output.name, keep)
        # Dask fails to fuse a lone partition with a shared node, and there nothing needs sharing.
        work = _shared(output) if frame.npartitions > 1 else output
        numbers = expressions.partition_numbers(frame)
        # Mapping over the frame itself is what lets the result be assigned to it, whatever its index.
        return expressions.unmerged(
            frame.map_partitions(
                _apply_to_partition, numbers, work, keep, meta=meta, enforce_metadata=False
            )
        )


def partitions(frame: Any) -> tuple[list[Any], dict[Any, Any]]:
    """The loaders of a Dask DataFrame or Series, one for each partition that it declares."""
    from daskclust.execution import expressions

    return graph.unpack(expressions.delayed_partitions(frame))


def _frame_layout(frame: Any, select: list[str] | None) -> tuple[Layout, list[str] | None]:
    columns, dtypes = frame.columns.tolist(), frame.dtypes.tolist()
    if select is not None:
        dtype_of = dict(zip(columns, dtypes, strict=True))
        columns, dtypes = list(select), [dtype_of[name] for name in select]
    names = columns if all(isinstance(name, str) for name in columns) else None
    return Layout(len(dtypes), working_dtype(dtypes), names), names


def _whole_memmap(data: Any) -> np.memmap | None:
    """The memmap of which `data` is a view, if opening its file again gives the same values."""
    root = data
    while isinstance(root, np.ndarray) and isinstance(root.base, np.ndarray):
        root = root.base
    if isinstance(data, np.ma.MaskedArray) or not isinstance(root, np.memmap) or root.mode == "c":
        return None
    # A file that was replaced keeps its name, while the memmap keeps the old content.
    is_current = root.filename is not None and _mapped_path(root.ctypes.data) == os.path.realpath(
        root.filename
    )
    return root if is_current else None


def _mapped_path(address: int) -> str | None:
    """The file that Linux has mapped at this address, with " (deleted)" added if so. None on other systems."""
    with suppress(OSError), open("/proc/self/maps", errors="surrogateescape") as mappings:
        for line in mappings:
            span, *_, path = line.rstrip("\n").split(maxsplit=5)
            start, stop = (int(edge, 16) for edge in span.split("-"))
            if start <= address < stop:
                return path
    return None


def _loader(block: Any, root: np.memmap | None) -> Any:
    """A part of a memmap travels as its place in the file: then no graph holds it, and its pages are let go."""
    if root is None or not block.size:
        return DataNode(None, block)
    offset = root.offset + block.ctypes.data - root.ctypes.data
    return Task(
        None, _map_part, str(root.filename), block.shape, block.dtype, offset, block.strides
    )


def _map_part(path: str, shape: tuple, dtype: np.dtype, offset: int, strides: tuple) -> Array:
    return np.ndarray(shape, dtype, np.memmap(path, mode="r"), offset, strides)


def _shared(output: Output) -> Any:
    return dask.delayed(output, name=f"model-{uuid4().hex}", traverse=False)


def _listed(function: Callable[[Any, int], Any], block: Any, number: int) -> list[Any]:
    return [function(block, number)]


def _apply_to_block(
    block: Array, output: Output, grid: tuple[int, ...], block_id: Any = None
) -> Array:
    number = np.ravel_multi_index(block_id[: len(grid) - 1], grid[:-1])
    return output.compute(block, int(number)).reshape(*block.shape[:-1], *output.width)


def _apply_to_partition(part: Any, number: int, output: Output, keep: tuple[str, ...]) -> Any:
    return _framed(output.compute(part, number), part, output.name, keep)


def _framed(values: Array, like: Any, name: str, keep: tuple[str, ...]) -> Any:
    import pandas as pd

    if values.dtype.names:
        return like[list(keep)].assign(**{field: values[field] for field in values.dtype.names})
    return (
        pd.Series(values, like.index, name=name)
        if values.ndim == 1
        else pd.DataFrame(values, like.index)
    )
