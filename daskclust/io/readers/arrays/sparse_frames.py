"""Sparse rows in a DataFrame, where they can stand beside an index and other columns.

A reader gives its user a frame with a column for each feature. If the stored matrix is sparse, it
also makes a frame that has the same rows as two columns of lists, which a fit reads instead.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

# These are the names of the two columns. No stored column has a NUL in its name.
COLUMNS = "\0columns"
VALUES = "\0values"


def packed(matrix: Any, index: pd.Index) -> pd.DataFrame:
    """A CSR matrix as a frame, with a list of each row's columns and one of its values."""
    offsets = pa.array(matrix.indptr.astype(np.int64))
    arrays = {COLUMNS: matrix.indices.astype(np.int32, copy=False), VALUES: matrix.data}
    lists = {name: pa.LargeListArray.from_arrays(offsets, array) for name, array in arrays.items()}
    return pd.DataFrame({name: pd.arrays.ArrowExtensionArray(lists[name]) for name in lists}, index)


@dataclass(frozen=True)
class Unpacker:
    """Gives the CSR matrix of a `packed` frame: its columns at `positions`, or all of them."""

    n_columns: int
    positions: np.ndarray | None = None

    def __call__(self, frame: pd.DataFrame) -> sparse.csr_array:
        columns = _lists(frame[COLUMNS])
        edges = np.concatenate([[0], columns.value_lengths().to_numpy().cumsum()])
        values = _lists(frame[VALUES]).flatten().to_numpy()
        shape = (len(frame), self.n_columns)
        matrix = sparse.csr_array((values, columns.flatten().to_numpy(), edges), shape)
        return matrix if self.positions is None else matrix[:, self.positions]


def _lists(column: pd.Series) -> pa.LargeListArray:
    return pa.chunked_array(column.array.__arrow_array__()).combine_chunks()
