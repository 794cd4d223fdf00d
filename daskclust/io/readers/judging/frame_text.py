"""Say what the columns of a pandas or Dask DataFrame hold, where they hold no numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from daskclust.common.frames import is_dask_frame
from daskclust.common.limits import MOST_VALUES
from daskclust.io.readers.tables.cells import are_dates, are_mostly_numbers, are_printed_lists
from daskclust.io.readers.tables.object_columns import present_cells

# About this many rows tell what a column holds. Free text that they miss is found by a fit's scan.
_SAMPLE_ROWS = 20_000
# The rows of a lazy frame come from this many partitions, from the first to the last.
_SAMPLED_PARTITIONS = 4


def kinds_of_columns(frame: Any, names: Sequence[Any]) -> dict[Any, str]:
    """Return the kind of each of these columns.

    It is "date", "lists" or "complex" by type. Text is a "category" unless it has too many values,
    and then "text" or "numbers as text".
    """
    kinds = {name: _kind_of_dtype(frame.dtypes[name]) for name in names}
    undecided = [name for name in names if kinds[name] is None]
    sample = _sample(frame, undecided)
    return {name: kind or _kind_of_cells(sample[name]) for name, kind in kinds.items()}


def _kind_of_dtype(dtype: Any) -> str | None:
    if dtype.kind in "mM" or isinstance(dtype, pd.PeriodDtype):
        return "date"
    return "complex" if dtype.kind == "c" else None


def _sample(frame: Any, names: list[Any]) -> dict[Any, pd.Series]:
    """Return cells that are not missing, from all over each column."""
    if not names:
        return {}
    rows = spaced_rows(frame[names])
    sample = {name: rows[name].dropna() for name in names}
    unseen = [name for name in names if sample[name].empty]
    for name, cells in present_cells(frame, unseen):
        sample[name] = _every_nth(cells, _SAMPLE_ROWS)
    return sample


def spaced_rows(frame: Any) -> pd.DataFrame:
    """Return some rows from all over a pandas or Dask DataFrame."""
    if not is_dask_frame(frame):
        return _every_nth(frame, _SAMPLE_ROWS)
    spaced = np.linspace(0, frame.npartitions - 1, _SAMPLED_PARTITIONS).round()
    positions = np.unique(spaced).astype(int).tolist()
    n_rows = _SAMPLE_ROWS // len(positions)
    partitions = frame.partitions[positions]
    return partitions.map_partitions(_every_nth, n_rows, meta=frame).compute()


def _every_nth(rows: Any, most: int) -> Any:
    step = len(rows) // most + 1
    return rows.iloc[::step]


def _kind_of_cells(cells: pd.Series) -> str:
    if cells.empty:
        return "category"
    if _is_list(cells.iloc[0]):
        return "lists"
    try:
        values = cells.unique()
    except (TypeError, pa.ArrowException):
        # Some later cells are lists or the like, which cannot be hashed.
        return "lists"
    first_values = np.asarray(values[:MOST_VALUES], object)
    if pd.api.types.infer_dtype(first_values) in ("date", "datetime", "time"):
        return "date"
    texts = pa.array([str(value).encode(errors="replace") for value in first_values], pa.string())
    if are_dates(texts):
        return "date"
    if are_printed_lists(texts):
        return "lists"
    if len(values) <= MOST_VALUES:
        return "category"
    return "numbers as text" if are_mostly_numbers(texts) else "text"


def _is_list(cell: object) -> bool:
    return not np.isscalar(cell) and hasattr(cell, "__len__")
