"""Read a column whose cells are vectors of n numbers as n columns, `name[0]` and so on.

The cells may be lists, Arrow tensors or Spark ML vectors. A vector's *width* is its length n, and
its *parts* are the n columns.
"""

from collections.abc import Container, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# This many rows are transposed at once, which keeps them in cache.
_STRIP_ROWS = 64
# Spark ML stores a vector as a struct with these fields.
_SPARK_FIELDS = {"type", "size", "indices", "values"}
# A Spark vector with this "type" is sparse.
_SPARK_SPARSE = 0


def element_type(type_: pa.DataType) -> pa.DataType | None:
    """Return the type of the numbers in a column of this type, or None if it holds no vectors."""
    type_ = getattr(type_, "storage_type", type_)
    if _is_spark(type_):
        return pa.float64()
    if not is_list(type_):
        return None
    if pa.types.is_decimal(type_.value_type):
        return pa.float64()
    if _is_plain_number(type_.value_type):
        return type_.value_type
    return None


def is_list(type_: pa.DataType) -> bool:
    """Tell whether the cells are lists, of any length or of a fixed one."""
    return _is_variable_list(type_) or pa.types.is_fixed_size_list(type_)


def may_be_tags(type_: pa.DataType) -> bool:
    """Tell whether these are lists of whole numbers with no declared length, as tags often are."""
    return _is_variable_list(type_) and pa.types.is_integer(type_.value_type)


def common_width(cells: pa.Array) -> int:
    """Return the width that these vectors share, or 0 if they share none."""
    widths = set(_lengths(_storage(cells)).tolist()) - {0}
    return widths.pop() if len(widths) == 1 else 0


def parts(name: str, widths: Mapping[str, int]) -> list[str]:
    """Return the columns for which a name stands. `widths` has the widths of all the vectors."""
    if name not in widths:
        return [name]
    return [f"{name}[{position}]" for position in range(widths[name])]


def column_holding(name: str, columns: Container[str]) -> str:
    """Return the vector among `columns` of which `name` is a part, or else `name` itself."""
    vector, _, _ = name.rpartition("[")
    is_part = name not in columns and vector != "" and vector in columns
    return vector if is_part else name


def as_matrix(name: str, cells: pa.Array, width: int, rows_above: int | None = None) -> np.ndarray:
    """Return the vectors as rows. An absent or empty vector is a row of missing values.

    `name` and `rows_above` serve to place a vector of another width in an error.
    """
    cells = _storage(cells)
    lengths = _lengths(cells)
    is_present = lengths > 0
    misfits = np.flatnonzero(is_present & (lengths != width))
    if len(misfits):
        position = misfits[0]
        row = "one row" if rows_above is None else f"row {rows_above + position + 1}"
        raise ValueError(
            f"column {name!r} holds {lengths[position]} numbers in {row}, and {width} in its "
            "first rows. Give the lists one length, or leave the column out."
        )
    if is_present.all():
        return _full_rows(cells, width)
    rows = np.full((len(cells), width), np.nan)
    rows[is_present] = _full_rows(cells.filter(is_present), width)
    return rows


def as_columns(name: str, cells: pa.Array, width: int, rows_above: int) -> dict[str, pa.Array]:
    """Return the parts of the vectors, by their names. The parameters are as for `as_matrix`."""
    rows = as_matrix(name, cells, width, rows_above)
    columns = np.empty((width, len(cells)), np.result_type(rows.dtype, np.float32))
    for start in range(0, len(rows), _STRIP_ROWS):
        strip = slice(start, start + _STRIP_ROWS)
        columns[:, strip] = rows[strip].T
    return dict(zip(parts(name, {name: width}), map(pa.array, columns), strict=True))


def _is_variable_list(type_: pa.DataType) -> bool:
    return pa.types.is_list(type_) or pa.types.is_large_list(type_)


def _is_plain_number(type_: pa.DataType) -> bool:
    return pa.types.is_floating(type_) or pa.types.is_integer(type_)


def _is_spark(type_: pa.DataType) -> bool:
    return pa.types.is_struct(type_) and {field.name for field in type_} == _SPARK_FIELDS


def _storage(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return the cells as one array, with tensors as the lists that store them."""
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.combine_chunks()
    return getattr(cells, "storage", cells)


def _lengths(cells: pa.Array) -> np.ndarray:
    if pa.types.is_null(cells.type):
        return np.zeros(len(cells), int)
    if not _is_spark(cells.type):
        return pc.list_value_length(cells).fill_null(0).to_numpy()
    sparse_lengths = pc.struct_field(cells, "size").cast(pa.int64()).fill_null(0).to_numpy()
    dense_lengths = _lengths(pc.struct_field(cells, "values"))
    return np.where(_is_sparse(cells), sparse_lengths, dense_lengths)


def _is_sparse(cells: pa.Array) -> np.ndarray:
    is_sparse = pc.equal(pc.struct_field(cells, "type"), _SPARK_SPARSE)
    return is_sparse.fill_null(False).to_numpy(zero_copy_only=False)


def _full_rows(cells: pa.Array, width: int) -> np.ndarray:
    """Return as rows vectors that all have this width."""
    if _is_spark(cells.type):
        return _spark_rows(cells, width)
    return _flattened(cells).reshape(-1, width)


def _spark_rows(cells: pa.Array, width: int) -> np.ndarray:
    is_sparse = _is_sparse(cells)
    values = pc.struct_field(cells, "values")
    rows = np.zeros((len(cells), width))
    rows[~is_sparse] = _flattened(values.filter(~is_sparse)).reshape(-1, width)
    if is_sparse.any():
        indices = pc.struct_field(cells, "indices").filter(is_sparse)
        row_of_value = np.repeat(np.flatnonzero(is_sparse), _lengths(indices))
        column_of_value = _flattened(indices).astype(int)
        rows[row_of_value, column_of_value] = _flattened(values.filter(is_sparse))
    return rows


def _flattened(lists: pa.Array) -> np.ndarray:
    numbers = lists.flatten() if len(lists) else pa.array([], pa.float32())
    if not _is_plain_number(numbers.type):
        # These are decimals, and Arrow's direct cast can miss the nearest double.
        numbers = numbers.cast(pa.string()).cast(pa.float64())
    return numbers.to_numpy(zero_copy_only=False)
