"""A few axes that stand for very many sparse columns, and the way from rows to their coordinates.

A model that has a projection knows nothing of the columns themselves. Its features are the
coordinates, which take the place of the rows as each chunk is read.
"""

from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from daskclust.engine.scan import describe_bad_value
from daskclust.execution.chunks import BadRow, Block, Chunk, Layout, Numbering
from daskclust.execution.parcels import Parcel
from daskclust.execution.sources import Source
from daskclust.maths.records import Array
from daskclust.maths.sparse_rows import SparseRows
from daskclust.model.transforms import Transforms

# These transforms leave a zero as it is, and so leave rows sparse.
SPARSE_TRANSFORMS = ("log1p", "sqrt", "arcsinh")


@dataclass(frozen=True)
class Projection:
    """Orthonormal axes in the space of some data's columns."""

    # The data's columns.
    names: list[str] | None
    n_columns: int
    # The rising positions of the columns that count. The axes are zero in all the others.
    used: Array
    # Each used column is divided by its scale before the axes apply.
    scale: Array
    # This has a row for each used column, and a column for each axis.
    axes: Array
    # What is first applied to every value, such as "log1p".
    transform: str | None = None

    @property
    def n_axes(self) -> int:
        return self.axes.shape[1]

    def column_name(self, position: int) -> str:
        """A column's name; x0, x1, ... if the columns have none."""
        return self.names[position] if self.names else f"x{position}"

    @property
    def columns(self) -> list[str]:
        return [self.column_name(position) for position in range(self.n_columns)]

    def applied_to(self, source: Source, missing: str) -> Source:
        """`source`, with chunks of coordinates."""
        other = copy(source)
        stored = sparse_if_stored_so(source).layout
        convert = partial(_project, Parcel(self, lasting=True), stored, missing)
        other.layout = Layout(self.n_axes, source.layout.dtype, convert=convert)
        return other

    def coordinates(self, rows: sparse.csr_array, missing: str = "raise") -> Array:
        """Each row's coordinates. They are all NaN if it lacks a cell, unless that is an error."""
        values = transformed(rows, self.transform)
        coordinates = scaled(values[:, self.used], self.scale) @ self.axes
        bad_cells = np.flatnonzero(~np.isfinite(values.data))
        bad_rows = np.searchsorted(values.indptr, bad_cells, side="right") - 1
        if len(bad_cells) and missing == "raise":
            first = bad_cells[0]
            raise BadRow(int(bad_rows[0]), self._complaint(rows.data[first], rows.indices[first]))
        coordinates[bad_rows] = np.nan
        return coordinates

    def in_used_columns(self, coordinates: Array) -> Array:
        """The points that have these coordinates, in the used columns and after the transform."""
        return coordinates @ self.axes.T * self.scale

    def in_columns(self, coordinates: Array) -> Array:
        """The points that have these coordinates, in all the columns and in their own units."""
        values = self.in_used_columns(coordinates)
        if self.transform == "sqrt":
            # No value has a negative root, and its square would pass for a large value.
            values = values.clip(0)
        transforms = Transforms.of(self.transform, None, 1)
        if transforms is not None:
            values = transforms.undo(values[..., None])[..., 0]
        points = np.zeros((len(coordinates), self.n_columns))
        points[:, self.used] = values
        return points

    def _complaint(self, value: float, position: int) -> str:
        column = self.names[position] if self.names else int(position)
        if not np.isfinite(value):
            return describe_bad_value(value, column, has_choice=False)
        return f"has {value:g} in column {column!r}, which {self.transform} does not take."


def keeps_zeros(transforms: Any) -> bool:
    """Whether the parameter `transforms` is None, or one of `SPARSE_TRANSFORMS` for all columns."""
    return not transforms or str(transforms).partition(":")[0] in SPARSE_TRANSFORMS


def transformed(rows: sparse.csr_array, transform: str | None) -> sparse.csr_array:
    """The rows after one of `SPARSE_TRANSFORMS`. A value that it does not take becomes NaN."""
    transforms = Transforms.of(transform, None, 1)
    if transforms is None:
        return rows
    values = transforms(rows.data[:, None], strict=False)[:, 0]
    return sparse.csr_array((values, rows.indices, rows.indptr), rows.shape)


def scaled(rows: sparse.csr_array, scale: Array) -> sparse.csr_array:
    """The rows with each column divided by its scale."""
    values = rows.data / scale[rows.indices]
    return sparse.csr_array((values, rows.indices, rows.indptr), rows.shape)


def sparse_if_stored_so(source: Source) -> Source:
    """`source`, with sparse chunks if its blocks are sparse and their zeros are real values."""
    has_real_zeros = 0 not in source.layout.na_numbers
    return source.staying_sparse() if source.is_sparse and has_real_zeros else source


def matrix_of(chunk: Chunk) -> sparse.csr_array:
    """The values of a chunk, whether or not they are sparse already."""
    rows = chunk.values
    return rows.matrix() if isinstance(rows, SparseRows) else sparse.csr_array(rows)


def _project(projection: Parcel[Projection], layout: Layout, missing: str, rows: Block) -> Array:
    """The coordinates of some rows of a block that has this layout."""
    parts = [matrix_of(chunk) for chunk in layout.chunks(rows, None, Numbering((0,)))]
    return projection.open().coordinates(sparse.vstack(parts, format="csr"), missing)
