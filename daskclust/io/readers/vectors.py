"""A column whose every cell is a vector of n numbers stands for n columns, `name[0]` and so on.

The cells may be lists, Arrow tensors or Spark ML vectors.
"""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_STRIP = 64  # rows that are transposed at once, which keeps them in cache
_SPARK_FIELDS = {"type", "size", "indices", "values"}
_SPARK_SPARSE = 0


def element_type(type_: pa.DataType) -> pa.DataType | None:
    """The type of the numbers in a column of this type, or None if it cannot hold vectors."""
    type_ = getattr(type_, "storage_type", type_)
    if _is_spark(type_):
        return pa.float64()
    if not (
        pa.types.is_list(type_)
        or pa.types.is_large_list(type_)
        or pa.types.is_fixed_size_list(type_)
    ):
        return None
    inner = type_.value_type
    if pa.types.is_decimal(inner):
        return pa.float64()
    return inner if pa.types.is_floating(inner) or pa.types.is_integer(inner) else None


def may_be_tags(type_: pa.DataType) -> bool:
    """Lists of whole numbers with no declared length are often tags or tokens."""
    return (pa.types.is_list(type_) or pa.types.is_large_list(type_)) and pa.types.is_integer(
        type_.value_type
    )


def width(cells: pa.Array) -> int:
    """The length that these vectors share, or 0 if they have none."""
    lengths = set(_lengths(_stored(cells)).tolist()) - {0}
    return lengths.pop() if len(lengths) == 1 else 0


def parts(name: str, widths: Mapping[str, int]) -> list[str]:
    """The columns for which a name stands."""
    return [f"{name}[{i}]" for i in range(widths[name])] if name in widths else [name]


def matrix(name: str, cells: pa.Array, width: int, first_row: int | None = None) -> np.ndarray:
    """The vectors as rows. An absent or empty one is a row of missing values."""
    cells = _stored(cells)
    lengths = _lengths(cells)
    if len(odd := np.flatnonzero((lengths != width) & (lengths > 0))):
        row = "one row" if first_row is None else f"row {first_row + odd[0] + 1}"
        raise ValueError(
            f"column {name!r} holds {lengths[odd[0]]} numbers in {row}, and {width} in its first rows. "
            "Give the lists one length, or leave the column out."
        )
    present = cells if lengths.all() else cells.filter(lengths > 0)
    rows = (
        _spark_rows(present, width) if _is_spark(cells.type) else _flat(present).reshape(-1, width)
    )
    if len(rows) < len(cells):
        rows, found = np.full((len(cells), width), np.nan), rows
        rows[lengths > 0] = found
    return rows


def spread(name: str, cells: pa.Array, width: int, first_row: int) -> dict[str, pa.Array]:
    """One column for each place in the vectors."""
    rows = matrix(name, cells, width, first_row)
    columns = np.empty((width, len(cells)), np.result_type(rows.dtype, np.float32))
    for start in range(0, len(rows), _STRIP):
        columns[:, start : start + _STRIP] = rows[start : start + _STRIP].T
    return dict(zip(parts(name, {name: width}), map(pa.array, columns), strict=True))


def _stored(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    return getattr(cells, "storage", cells)


def _is_spark(type_: pa.DataType) -> bool:
    return pa.types.is_struct(type_) and {field.name for field in type_} == _SPARK_FIELDS


def _lengths(cells: pa.Array) -> np.ndarray:
    if pa.types.is_null(cells.type):
        return np.zeros(len(cells), int)
    if not _is_spark(cells.type):
        return pc.list_value_length(cells).fill_null(0).to_numpy()
    sizes = pc.struct_field(cells, "size").cast(pa.int64()).fill_null(0).to_numpy()
    return np.where(_is_sparse(cells), sizes, _lengths(pc.struct_field(cells, "values")))


def _is_sparse(cells: pa.Array) -> np.ndarray:
    return pc.equal(pc.struct_field(cells, "type"), _SPARK_SPARSE).fill_null(False).to_numpy(False)


def _flat(lists: pa.Array) -> np.ndarray:
    numbers = lists.flatten() if len(lists) else pa.array([], pa.float32())
    if not (pa.types.is_floating(numbers.type) or pa.types.is_integer(numbers.type)):
        numbers = numbers.cast(pa.string()).cast(pa.float64())  # decimals, to the nearest double
    return numbers.to_numpy(zero_copy_only=False)


def _spark_rows(cells: pa.Array, width: int) -> np.ndarray:
    rows, sparse, values = (
        np.zeros((len(cells), width)),
        _is_sparse(cells),
        pc.struct_field(cells, "values"),
    )
    rows[~sparse] = _flat(values.filter(~sparse)).reshape(-1, width)
    if sparse.any():
        indices = pc.struct_field(cells, "indices").filter(sparse)
        owners = np.repeat(np.flatnonzero(sparse), _lengths(indices))
        rows[owners, _flat(indices).astype(int)] = _flat(values.filter(sparse))
    return rows
