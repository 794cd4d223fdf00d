"""From whatever a user passes as X to a source of rows, with its columns checked."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from daskclust.common.messages import Message, Parameter
from daskclust.execution import converted
from daskclust.execution.sources import DaskArray, DaskFrame, InMemory, Source
from daskclust.inputs.tables import chosen_columns, frame_source, require_names
from daskclust.io import nodata
from daskclust.io.readers.opened import anndata_matrix, description_of
from daskclust.io.readers.opening import is_table_object, packages_of, read

_ACCEPTED = (
    "a NumPy, SciPy sparse, Dask, Zarr or h5py array; a pandas, Dask or Polars frame; an xarray object; an AnnData; "
    "a DuckDB relation; a DeltaTable; an Arrow table, dataset or stream; or what daskclust.read returns"
)


def as_source(
    X: Any,
    feature_dim: Any = None,
    names: list[str] | None = None,
    keep: Sequence[str] = (),
    array: str | None = None,
    categorical: Any = None,
    guess: bool = False,
) -> Source:
    """Wrap `X`, reading it only if it can be read just once.

    If its columns have names, `names` picks and orders them. `keep` names more columns that it must have.
    `array` names the array on which a model was fitted, so that an AnnData gives the same matrix.
    `categorical` is as for the estimators. With `guess`, a table's numbers that are keys or times are left out.
    """
    packages = packages_of(X)
    if feature_dim is not None and "xarray" not in packages:
        problem = f" is for xarray input, but X is a {type(X).__name__}."
        raise ValueError(Message(Parameter("feature_dim", feature_dim), problem))
    is_anndata = "anndata" in packages and hasattr(type(X), "obs")
    if is_anndata:
        X = read(X, columns=names, keep=keep, variable=anndata_matrix(array))
    X = _as_frame(X, packages_of(X), names, keep, categorical)
    is_frame = hasattr(type(X), "columns") and hasattr(type(X), "iloc")
    if keep and not is_frame:
        raise ValueError(Message(Parameter("keep"), " names columns, and so needs a DataFrame."))
    if absent := [name for name in keep if name not in X.columns]:
        problem = f" names the columns {absent}, which X lacks. It has {list(X.columns)}."
        raise ValueError(Message(Parameter("keep"), problem))

    source: Source
    if "xarray" in packages:
        from daskclust.execution.rasters import Raster

        source = Raster(X, feature_dim, names)
        require_names(source.names, names)
    elif is_anndata:
        source = converted.ComputedFrame(X, chosen_columns(X, names))
    elif is_frame:
        source = frame_source(X, names, categorical, guess)
    else:
        source = _array_source(X, packages)
    if found := description_of(X):
        source.kind, source.left_out = found.kind, {**found.left_out, **source.left_out}
        source.array_name, source.reading = found.array, found.reading
        source.has_blank_rows |= found.n_blank_rows > 0
        if isinstance(source, DaskFrame) and source.has_rows_of(found.lengths):
            source.lengths = found.lengths
        if not is_frame and "xarray" not in packages:
            source.names = found.columns  # positions in a plain array
    return source


def _as_frame(
    X: Any, packages: set[str], names: list[str] | None, keep: Sequence[str], categorical: Any
) -> Any:
    """Another library's table, or a column of vectors, as a pandas or Dask DataFrame. Anything else as it is."""
    if packages & {"pyarrow", "polars"} and hasattr(
        type(X), "to_pandas"
    ):  # it is in memory already
        from daskclust.io.readers.queries import to_pandas

        X, packages = to_pandas(X, packages), {"pandas"}
    elif is_table_object(X) and not hasattr(type(X), "iloc"):
        columns = None if names is None else [*names, *(categorical or ())]
        return read(X, columns=columns, keep=keep, categorical=categorical)
    if (
        packages & {"pandas", "dask"}
        and hasattr(type(X), "to_frame")
        and X.ndim == 1
        and X.dtype.kind == "O"
    ):
        return X.to_frame("vector" if X.name is None else X.name)
    return X


def _array_source(X: Any, packages: set[str]) -> Source:
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf":
        return InMemory(X)  # scikit-learn's check would take longer than labelling a row
    if isinstance(X, str) or hasattr(X, "__fspath__"):
        raise TypeError("X is a path. Pass daskclust.read(path) to cluster a file.")
    if packages & {"zarr", "h5py"} and hasattr(type(X), "ndim"):  # NumPy would read it whole
        import dask.array as da

        from daskclust.io.readers.zarr_hdf5 import declared_marks

        _check_matrix(X)
        decoder = nodata.decoder(X.dtype, *declared_marks(X))
        return DaskArray(nodata.decoded(da.from_array(X, ("auto", -1)), decoder))
    if "dask" in packages and hasattr(type(X), "ndim"):
        _check_matrix(X)
        return converted.SparseDaskArray(X) if _is_sparse(X._meta) else DaskArray(X)
    if _is_sparse(X):
        _check_matrix(X)
        return converted.SparseMatrix(X)
    if "netCDF4" in packages and hasattr(type(X), "ndim"):
        raise TypeError(
            "X is a variable of a NetCDF file. Pass daskclust.read(path, variable=name) instead."
        )
    if not (isinstance(X, list | tuple) or hasattr(type(X), "__array__")):
        raise TypeError(f"X is a {type(X).__name__}. It must be {_ACCEPTED}.")
    from sklearn.utils import check_array  # slow to import, and the command line never comes here

    checked = check_array(X, ensure_all_finite=False, input_name="X")
    if checked.dtype.kind not in "biuf":
        raise ValueError(
            f"X holds {checked.dtype}, not real numbers. Convert it, or leave such columns out."
        )
    return InMemory(X if isinstance(X, np.ma.MaskedArray) else checked)


def _is_sparse(matrix: Any) -> bool:
    return sparse.issparse(matrix) or ("sparse" in packages_of(matrix) and hasattr(matrix, "tocsr"))


def _check_matrix(X: Any) -> None:
    if X.ndim != 2:
        raise ValueError(
            f"Expected a 2D array of rows by columns, but X has {X.ndim} dimensions. "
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
