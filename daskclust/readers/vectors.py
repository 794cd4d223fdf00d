"""Embeddings: a column whose every cell is a list of n numbers stands for n columns, `name[0]` and so on."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_STRIP = 64  # rows that are transposed at once, which keeps them in cache


def may_be_vector(type_: pa.DataType) -> bool:
    """Lists of whole numbers are more often tags or tokens, unless their length is declared."""
    if pa.types.is_fixed_size_list(type_) and pa.types.is_integer(type_.value_type):
        return True
    is_list = pa.types.is_list(type_) or pa.types.is_large_list(type_) or pa.types.is_fixed_size_list(type_)
    return is_list and pa.types.is_floating(type_.value_type)


def width(cells: pa.Array) -> int:
    """The length that these lists share, or 0 if they have none."""
    lengths = set(pc.list_value_length(cells).drop_null().to_pylist()) - {0}
    return lengths.pop() if len(lengths) == 1 else 0


def parts(name: str, widths: Mapping[str, int]) -> list[str]:
    """The columns for which a name stands."""
    return [f"{name}[{i}]" for i in range(widths[name])] if name in widths else [name]


def spread(name: str, cells: pa.Array, width: int, first_row: int) -> dict[str, pa.Array]:
    """One column for each place in the lists. An absent or empty list is a row of missing values."""
    lengths = pc.list_value_length(cells).fill_null(0).to_numpy()
    if len(odd := np.flatnonzero((lengths != width) & (lengths > 0))):
        raise ValueError(
            f"column {name!r} holds {lengths[odd[0]]} numbers in row {first_row + odd[0] + 1}, and {width} in its "
            "first rows. Give the lists one length, or name other columns as the features."
        )
    rows = cells.flatten().to_numpy(zero_copy_only=False).reshape(-1, width)
    if len(rows) < len(cells):
        rows, present = np.full((len(cells), width), np.nan), rows
        rows[lengths > 0] = present
    columns = np.empty((width, len(cells)), np.result_type(rows.dtype, np.float32))
    for start in range(0, len(rows), _STRIP):
        columns[:, start : start + _STRIP] = rows[start : start + _STRIP].T
    return dict(zip(parts(name, {name: width}), map(pa.array, columns), strict=True))
