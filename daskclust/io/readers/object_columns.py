"""The columns of a pandas or Dask DataFrame that hold numbers in another form: as vectors, or as decimals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from daskclust.io.readers import sizes, vectors


def inspect(frame: Any, names: Sequence[Any]) -> tuple[dict[Any, int], dict[Any, np.dtype]]:
    """Of the columns `names`, the widths of those that hold vectors, and the dtypes of all that hold numbers."""
    names = [name for name in names if _may_hold_numbers(frame.dtypes[name])]
    if not names:
        return {}, {}
    parts = frame[names].partitions if hasattr(type(frame), "divisions") else [frame[names]]
    widths, dtypes, unseen = {}, {}, list(names)
    for part in parts:
        part = part.compute() if hasattr(type(part), "divisions") else part
        for name in [name for name in unseen if part[name].notna().any()]:
            unseen.remove(name)
            try:
                cells = pa.array(part[name].dropna().iloc[: sizes.FIRST_ROWS])
            except (pa.ArrowException, ValueError, TypeError):  # objects of other kinds
                continue
            element = vectors.element_type(cells.type)
            if element is not None and (width := vectors.width(cells)):
                widths[name], dtypes[name] = width, np.dtype(element.to_pandas_dtype())
            elif pa.types.is_decimal(cells.type):
                dtypes[name] = np.dtype(float)
        if not unseen:
            break
    return widths, dtypes


def _may_hold_numbers(dtype: Any) -> bool:
    if (type_ := getattr(dtype, "pyarrow_dtype", None)) is None:
        return dtype == np.dtype(object)
    return pa.types.is_decimal(type_) or vectors.element_type(type_) is not None


@dataclass(frozen=True)
class FrameToNumbers:
    """Makes an array of some columns of a pandas DataFrame, with each vector's numbers in its place."""

    columns: Sequence[Any]
    widths: Mapping[Any, int]
    dtype: np.dtype
    positions: Sequence[int] | None = None  # of the wanted numbers among those, unless they are all

    def __call__(self, frame: pd.DataFrame) -> np.ndarray:
        if not self.widths:
            parts = [frame[list(self.columns)].to_numpy(self.dtype, na_value=np.nan)]
        else:
            parts = [
                vectors.matrix(name, pa.array(frame[name]), self.widths[name])
                if name in self.widths
                else frame[name].to_numpy(self.dtype, na_value=np.nan)[:, None]
                for name in self.columns
            ]
        values = np.concatenate(parts, axis=1, dtype=self.dtype) if parts[1:] else parts[0]
        return values if self.positions is None else values[:, self.positions]
