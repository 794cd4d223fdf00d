"""From whatever a user passes as X to a source of rows, with its columns checked."""

from collections import Counter
from typing import Any

import numpy as np
from sklearn.utils import check_array

from daskclust.execution.sources import DaskArray, DaskFrame, InMemory, PandasFrame, Source


def as_source(X: Any, feature_dim: str | None = None, names: list[str] | None = None) -> Source:
    """Wrap `X` without reading it. If its columns have names, `names` picks and orders them."""
    package = type(X).__module__.partition(".")[0]
    if package == "xarray":
        from daskclust.execution.rasters import Raster

        source = Raster(X, feature_dim, names)
        _require_names(source.names, names)
        return source
    if feature_dim is not None:
        raise ValueError(f"feature_dim={feature_dim!r} is for xarray input, but X is a {type(X).__name__}.")
    if package in ("pyarrow", "polars") and hasattr(X, "to_pandas"):  # NumPy would drop the columns' names
        X = X.to_pandas()
    if hasattr(X, "columns") and hasattr(X, "iloc"):
        select = _check_frame(X, names)
        return DaskFrame(X, select) if hasattr(X, "divisions") else PandasFrame(X, select)
    if package == "dask":
        _check_lazy_array(X)
        return DaskArray(X)
    if isinstance(X, str) or hasattr(X, "__fspath__"):
        raise TypeError("X is a path. Pass daskclust.read(path) to cluster a file.")
    if package in ("zarr", "h5py"):  # NumPy would read it whole
        import dask.array as da

        return as_source(da.from_array(X, chunks=("auto",) + (-1,) * (X.ndim - 1)))
    checked = check_array(X, ensure_all_finite=False, input_name="X")
    if checked.dtype.kind not in "biuf":
        raise ValueError(f"X holds {checked.dtype}, not real numbers. Convert it, or leave such columns out.")
    return InMemory(X if isinstance(X, np.ma.MaskedArray) else checked)


def _check_frame(frame: Any, names: list[str] | None) -> list[str] | None:
    from pandas.api.types import is_complex_dtype, is_numeric_dtype

    present = list(frame.columns)
    if len({isinstance(name, str) for name in present}) > 1:
        raise TypeError(
            "Some of X's column names are text and some are not, so they cannot be matched by name. "
            "Use X.rename(columns=str)."
        )
    select = (
        names if names not in (None, present) and all(isinstance(name, str) for name in present) else None
    )
    _require_names(present, select)
    used = present if select is None else [name for name in present if name in set(select)]
    if repeated := [name for name, count in Counter(used).items() if count > 1]:
        raise ValueError(f"X has more than one column named {repeated[0]!r}. Rename or drop one.")
    if not used:
        raise ValueError("X has no columns.")
    text = [
        name
        for name, kind in frame.dtypes[used].items()
        if not (is_numeric_dtype(kind) or kind.kind == "b") or is_complex_dtype(kind)
    ]
    if text:
        raise ValueError(
            f"The columns {text} hold text, dates or other things that are not numeric. "
            f"Leave them out with X.drop(columns={text}), or convert them to numbers."
        )
    return select


def _require_names(present: list[str] | None, wanted: list[str] | None) -> None:
    if present is not None and (absent := sorted(set(wanted or ()) - set(present))):
        raise ValueError(f"X lacks the columns {absent}, on which the model was fitted. It has {present}.")


def _check_lazy_array(X: Any) -> None:
    if getattr(X, "ndim", None) != 2:
        raise ValueError(
            f"Expected a 2D array of rows by columns, but X has {getattr(X, 'ndim', 'no')} dimensions. "
            "Use X[:, None] or to_frame() for a single column, or an xarray DataArray for a raster."
        )
    if not X.shape[1] > 0:
        raise ValueError(
            "X has no columns, or an unknown number. For the latter, call X.compute_chunk_sizes()."
        )
    if X.dtype.kind not in "biuf":
        raise ValueError(
            f"X holds {X.dtype}, not real numbers. Leave out text columns, and use X.astype(float)."
        )
