"""Read the columns of a pandas or Dask DataFrame whose cells are vectors or other objects."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from daskclust.common.frames import is_dask_frame
from daskclust.io.readers import sizes
from daskclust.io.readers.tables import vectors

# pandas gives these names to columns of objects that are all numbers.
_NUMBER_OBJECTS = ("floating", "integer", "mixed-integer-float", "decimal")


class ObjectNumbers(NamedTuple):
    """The widths of the columns that hold vectors, and the dtypes of all that hold numbers."""

    widths: dict[Any, int]
    dtypes: dict[Any, np.dtype]


def inspect(frame: Any, names: Sequence[Any]) -> ObjectNumbers:
    """Find the vectors and the numbers among some columns of a pandas or Dask DataFrame."""
    widths = {}
    dtypes = {}
    candidates = [name for name in names if _may_hold_numbers(frame.dtypes[name])]
    for name, present in present_cells(frame, candidates):
        if present.dtype == object and pd.api.types.infer_dtype(present) in _NUMBER_OBJECTS:
            dtypes[name] = np.dtype(float)
            continue
        try:
            cells = pa.array(present.iloc[: sizes.FIRST_ROWS])
        except (pa.ArrowException, ValueError, TypeError, OverflowError):
            # The cells are objects of other kinds.
            continue
        if pa.types.is_decimal(cells.type):
            dtypes[name] = np.dtype(float)
            continue
        element = vectors.element_type(cells.type)
        if element is None:
            continue
        width = vectors.common_width(cells)
        if width:
            widths[name] = width
            dtypes[name] = np.dtype(element.to_pandas_dtype())
    return ObjectNumbers(widths, dtypes)


def with_plain_text(frame: Any) -> Any:
    """Return the frame with Arrow's views and dictionaries of text as plain text.

    pandas cannot take rows of a view, nor factorize a dictionary with unsigned codes and nulls.
    """
    names = [name for name, dtype in frame.dtypes.items() if _is_indirect_text(dtype)]
    if not names:
        return frame
    if is_dask_frame(frame):
        return frame.map_partitions(_with_plain_text, names)
    return _with_plain_text(frame, names)


def _is_indirect_text(dtype: object) -> bool:
    if not isinstance(dtype, pd.ArrowDtype):
        return False
    arrow_type = dtype.pyarrow_dtype
    if pa.types.is_dictionary(arrow_type):
        return arrow_type.value_type in (pa.string(), pa.large_string(), pa.string_view())
    return pa.types.is_string_view(arrow_type)


def _with_plain_text(frame: pd.DataFrame, names: list[Any]) -> pd.DataFrame:
    frame = frame.copy(deep=False)
    for name in names:
        cells = pa.array(frame[name])
        if pa.types.is_dictionary(cells.type):
            cells = cells.cast(pa.dictionary(pa.int32(), pa.large_string()))
        frame[name] = pd.arrays.ArrowExtensionArray(cells.cast(pa.large_string()))
    return frame


def _may_hold_numbers(dtype: object) -> bool:
    arrow_type = getattr(dtype, "pyarrow_dtype", None)
    if arrow_type is None:
        return dtype == np.dtype(object)
    return pa.types.is_decimal(arrow_type) or vectors.element_type(arrow_type) is not None


def present_cells(frame: Any, names: list[Any]) -> Iterator[tuple[Any, pd.Series]]:
    """Yield each column's cells that are not missing, from the first partition that has any."""
    if not names:
        return
    unseen = list(names)
    for partition in _partitions(frame[names]):
        for name in list(unseen):
            if partition[name].notna().any():
                unseen.remove(name)
                yield name, partition[name].dropna()
        if not unseen:
            return


def _partitions(frame: Any) -> Iterator[pd.DataFrame]:
    if is_dask_frame(frame):
        for partition in frame.partitions:
            yield partition.compute()
    else:
        yield frame


@dataclass(frozen=True)
class FrameToNumbers:
    """Makes an array of some columns of a pandas DataFrame, with a vector's parts in its place.

    Attributes
    ----------
    columns : sequence
        The columns to convert.
    widths : mapping
        The widths of those that hold vectors.
    dtype : numpy.dtype
        The array's type.
    positions : sequence of int or None
        The columns of the array to return. With None, all are returned.
    """

    columns: Sequence[Any]
    widths: Mapping[Any, int]
    dtype: np.dtype
    positions: Sequence[int] | None = None

    def __call__(self, frame: pd.DataFrame) -> np.ndarray:
        if not self.widths:
            values = frame[list(self.columns)].to_numpy(self.dtype, na_value=np.nan)
        elif len(self.columns) == 1:
            values = self._as_matrix(frame, self.columns[0])
        else:
            matrices = [self._as_matrix(frame, name) for name in self.columns]
            values = np.concatenate(matrices, axis=1, dtype=self.dtype)
        if self.positions is None:
            return values
        return values[:, self.positions]

    def _as_matrix(self, frame: pd.DataFrame, name: Any) -> np.ndarray:
        if name in self.widths:
            return vectors.as_matrix(name, pa.array(frame[name]), self.widths[name])
        return frame[name].to_numpy(self.dtype, na_value=np.nan)[:, None]
