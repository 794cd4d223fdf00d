"""From whatever a user passes as X to a source of rows, with its columns checked."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from daskclust.common.messages import Message, Parameter
from daskclust.execution import converted
from daskclust.execution.chunks import working_dtype
from daskclust.execution.sources import DaskArray, DaskFrame, InMemory, PandasFrame, Source
from daskclust.io import nodata
from daskclust.readers.opened import anndata_matrix, description_of
from daskclust.readers.opening import is_table_object, packages_of, read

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
) -> Source:
    """Wrap `X`, reading it only if it can be read just once.

    If its columns have names, `names` picks and orders them. `keep` names more columns that it must have.
    `array` names the array on which a model was fitted, so that an AnnData gives the same matrix.
    """
    packages = packages_of(X)
    if feature_dim is not None and "xarray" not in packages:
        problem = f" is for xarray input, but X is a {type(X).__name__}."
        raise ValueError(Message(Parameter("feature_dim", feature_dim), problem))
    is_anndata = "anndata" in packages and hasattr(type(X), "obs")
    if is_anndata:
        X = read(X, columns=names, keep=keep, variable=anndata_matrix(array))
    X = _as_frame(X, packages_of(X), names, keep)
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
        _require_names(source.names, names)
    elif is_anndata:
        source = converted.ComputedFrame(X, _chosen_columns(X, names))
    elif is_frame:
        source = _frame_source(X, names)
    else:
        source = _array_source(X, packages)
    if found := description_of(X):
        source.kind, source.left_out = found.kind, {**found.left_out, **source.left_out}
        source.array_name, source.has_blank_rows = found.array, found.n_blank_rows > 0
        source.reading = found.reading
        if isinstance(source, DaskFrame) and source.has_rows_of(found.lengths):
            source.lengths = found.lengths
        if not is_frame and "xarray" not in packages:
            source.names = found.columns  # positions in a plain array
    return source


def _as_frame(X: Any, packages: set[str], names: list[str] | None, keep: Sequence[str]) -> Any:
    """Another library's table, or a column of vectors, as a pandas or Dask DataFrame. Anything else as it is."""
    if packages & {"pyarrow", "polars"} and hasattr(type(X), "to_pandas"):  # it is in memory already
        from daskclust.readers.queries import to_pandas

        X, packages = to_pandas(X, packages), {"pandas"}
    elif is_table_object(X) and not hasattr(type(X), "iloc"):
        return read(X, columns=names, keep=keep)
    if packages & {"pandas", "dask"} and hasattr(type(X), "to_frame") and X.ndim == 1 and X.dtype.kind == "O":
        return X.to_frame("vector" if X.name is None else X.name)
    return X


def _array_source(X: Any, packages: set[str]) -> Source:
    if isinstance(X, str) or hasattr(X, "__fspath__"):
        raise TypeError("X is a path. Pass daskclust.read(path) to cluster a file.")
    if packages & {"zarr", "h5py"} and hasattr(type(X), "ndim"):  # NumPy would read it whole
        import dask.array as da

        from daskclust.readers.zarr_hdf5 import declared_marks

        _check_matrix(X)
        return DaskArray(
            nodata.decoded(da.from_array(X, ("auto", -1)), nodata.decoder(X.dtype, *declared_marks(X)))
        )
    if "dask" in packages and hasattr(type(X), "ndim"):
        _check_matrix(X)
        return converted.SparseDaskArray(X) if _is_sparse(X._meta) else DaskArray(X)
    if _is_sparse(X):
        _check_matrix(X)
        return converted.SparseMatrix(X)
    if "netCDF4" in packages and hasattr(type(X), "ndim"):
        raise TypeError("X is a variable of a NetCDF file. Pass daskclust.read(path, variable=name) instead.")
    if not (isinstance(X, list | tuple) or hasattr(type(X), "__array__")):
        raise TypeError(f"X is a {type(X).__name__}. It must be {_ACCEPTED}.")
    from sklearn.utils import check_array  # slow to import, and the command line never comes here

    checked = check_array(X, ensure_all_finite=False, input_name="X")
    if checked.dtype.kind not in "biuf":
        raise ValueError(f"X holds {checked.dtype}, not real numbers. Convert it, or leave such columns out.")
    return InMemory(X if isinstance(X, np.ma.MaskedArray) else checked)


def _is_sparse(matrix: Any) -> bool:
    return sparse.issparse(matrix) or ("sparse" in packages_of(matrix) and hasattr(matrix, "tocsr"))


def _frame_source(frame: Any, names: list[str] | None) -> Source:
    from pandas.api.types import is_complex_dtype, is_numeric_dtype

    is_lazy = hasattr(type(frame), "divisions")
    if names is not None:  # a vector's numbers, such as emb[0], come from its column
        present = set(frame.columns)
        vector = {name: name.rpartition("[")[0] for name in names if name not in present}
        select = _chosen_columns(
            frame, list(dict.fromkeys(vector[n] if vector.get(n) in present else n for n in names))
        )
    else:
        select = _chosen_columns(frame, None)
    dtypes = dict(frame.dtypes[list(frame.columns) if select is None else select].items())
    others = [
        name
        for name, dtype in dtypes.items()
        if not (is_numeric_dtype(dtype) or dtype.kind == "b") or is_complex_dtype(dtype) or dtype.kind == "O"
    ]
    if not others:
        source = DaskFrame(frame, select) if is_lazy else PandasFrame(frame, select)
        _require_names(source.names, names)
        return source

    from daskclust.readers import object_columns, vectors

    widths, converted_dtypes = object_columns.inspect(frame, others)
    if text := [name for name in others if name not in converted_dtypes]:
        raise ValueError(
            f"The columns {text} hold text, dates, lists of several lengths or other things that are not numeric. "
            f"Leave them out with X.drop(columns={text}), or convert them to numbers."
            + is_lazy
            * ' Dask turns lists into text unless its setting "dataframe.convert-string" is False.'
        )
    features = [part for name in dtypes for part in vectors.parts(name, widths)]
    found = features if all(isinstance(name, str) for name in dtypes) else None
    _require_names(found, names)
    place = {name: position for position, name in enumerate(features)}
    positions = [place[name] for name in names] if found and names and names != found else None
    dtype = working_dtype(list((dtypes | converted_dtypes).values()))
    convert = object_columns.FrameToNumbers(list(dtypes), widths, dtype, positions)
    layout = converted.ConvertingLayout(len(positions or features), dtype, convert=convert)
    kind = converted.ConvertedDaskFrame if is_lazy else converted.ConvertedPandasFrame
    spread = kind(frame, layout, names if positions else found)
    spread.kind = "vectors" if 2 * sum(widths.values()) > len(features) else "table"
    return spread


def _chosen_columns(frame: Any, names: list[str] | None) -> list[str] | None:
    """The columns to take, or None for all of them as they stand."""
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
    counts = Counter(present)
    if repeated := [name for name in select or present if counts[name] > 1]:
        raise ValueError(f"X has more than one column named {repeated[0]!r}. Rename or drop one.")
    if not present:
        raise ValueError("X has no columns.")
    return select


def _require_names(present: list[str] | None, wanted: list[str] | None) -> None:
    if present is not None and (absent := sorted(set(wanted or ()) - set(present))):
        raise ValueError(f"X lacks the columns {absent}, on which the model was fitted. It has {present}.")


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
