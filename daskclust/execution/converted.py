"""Sources whose blocks are not plain numbers, and are turned into them a chunk at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskclust.execution.categories import WithKeys
from daskclust.execution.chunks import Chunk, Layout, Numbering, working_dtype
from daskclust.execution.sources import DaskArray, DaskFrame, InMemory, Output, PandasFrame
from daskclust.maths.records import Array


@dataclass(frozen=True, kw_only=True)
class ConvertingLayout(Layout):
    """A layout whose `convert` makes an array of some of a block's rows."""

    convert: Callable[[Any], Array]

    def chunks(
        self, block: Any, weights: Any, row_numbers: Numbering, number: int = 0
    ) -> Iterator[Chunk]:
        rows = block.iloc if hasattr(block, "iloc") else block.tocsr()
        converted = _Converted(rows, (block.shape[0], self.n_columns), self.convert)
        return super().chunks(converted, weights, row_numbers, number)


@dataclass(frozen=True)
class _Converted:
    """As much of an array as `Layout.chunks` uses."""

    rows: Any
    shape: tuple[int, int]
    convert: Callable[[Any], Array]

    @property
    def keeps_rows(self) -> bool:
        return isinstance(self.convert, WithKeys)

    def reshape(self, *shape: int) -> "_Converted":
        return self

    def __getitem__(self, part: slice) -> Array:
        return self.convert(self.rows[part])


def _sparse_layout(matrix: Any) -> Layout:
    return ConvertingLayout(matrix.shape[1], working_dtype([matrix.dtype]), convert=_dense)


def _dense(rows: Any) -> Array:
    return rows.toarray()


class SparseMatrix(InMemory):
    """A SciPy sparse matrix."""

    def __init__(self, matrix: Any) -> None:
        # The blocks are planned from the number of rows, and a sparse matrix has no `len`.
        super().__init__(range(matrix.shape[0]), _sparse_layout(matrix))
        self.data = matrix.tocsr()


class SparseDaskArray(DaskArray):
    """A Dask array whose blocks are sparse matrices."""

    def __init__(self, array: Any) -> None:
        super().__init__(array)
        self.layout = _sparse_layout(array)


class ConvertedPandasFrame(PandasFrame):
    """A pandas DataFrame that has columns of vectors, decimals or categories."""

    def __init__(self, frame: Any, layout: ConvertingLayout, names: list[str] | None) -> None:
        InMemory.__init__(self, frame, layout)
        self.names = names


class ConvertedDaskFrame(DaskFrame):
    """A Dask DataFrame that has columns of vectors, decimals or categories."""

    def __init__(self, frame: Any, layout: ConvertingLayout, names: list[str] | None) -> None:
        super().__init__(frame, None)
        self.layout, self.names = layout, names


class ComputedFrame(DaskFrame):
    """A lazy frame made from an object in memory. Its results are computed at once, as those of pandas are."""

    lazy = False

    def apply(self, output: Output, keep: tuple[str, ...] = ()) -> Any:
        result = super().apply(output, keep).compute()
        return result if output.dtype.names else np.array(result)
