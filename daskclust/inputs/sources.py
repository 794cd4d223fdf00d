"""From whatever a user passes as X to a source of rows, with its columns checked."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from daskclust.common.dask_internals import empty_block
from daskclust.common.frames import is_frame
from daskclust.common.messages import Message, Parameter
from daskclust.execution.chunks import (
    NARROW_COLUMNS,
    FromSparse,
    Layout,
    sparse_layout,
    table_layout,
    working_dtype,
)
from daskclust.execution.sources import DaskArray, DaskFrame, InMemory, Source
from daskclust.inputs.tables import Request, chosen_columns, frame_source, require_names
from daskclust.io import nodata
from daskclust.io.readers.opened import OpenedInput, anndata_matrix, description_of, sparse_frame_of
from daskclust.io.readers.opening import is_table_object, packages_of, read, read_with
from daskclust.io.readers.options import Options

_ACCEPTED = (
    "a NumPy, SciPy sparse, Dask, Zarr or h5py array; a pandas, Dask or Polars frame; an xarray "
    "object; an AnnData; a DuckDB relation; a DeltaTable; an Arrow table, dataset or stream; or "
    "what daskclust.read returns"
)
# NumPy's codes for the types of booleans, integers and real numbers.
_REAL_KINDS = "biuf"


def as_source(
    X: Any,
    feature_dim: Any = None,
    names: list[str] | None = None,
    keep: Sequence[str] = (),
    array: str | None = None,
    categorical: Any = None,
    guess: bool = False,
    wanted: Collection[Any] = (),
    folded: Collection[Any] = (),
) -> Source:
    """Wrap `X`. It is read now only if it can be read just once.

    Parameters
    ----------
    X : array, table or raster
    feature_dim, categorical
        As for the estimators.
    names : list of str, optional
        If the columns of `X` have names, these pick and order them.
    keep : list of str
        More columns that `X` must have.
    array : str, optional
        The array on which a model was fitted, so that an AnnData gives the same matrix.
    guess : bool
        Whether a table's numbers may be keys or times. Those named as keys are left out here.
    wanted : list
        Columns that must not be left out. One that cannot be a feature is an error.
    folded : list
        Categories whose text is cleaned before its key is taken.
    """
    if is_plain_matrix(X) and feature_dim is None and not keep:
        # The questions below would take longer than labelling a row.
        return InMemory(X)
    request = Request(names, categorical, guess, tuple(wanted), tuple(folded))
    packages = packages_of(X)
    is_xarray = "xarray" in packages
    is_anndata = "anndata" in packages and _has(X, "obs")
    if feature_dim is not None and not is_xarray:
        problem = f" is for xarray input, but X is a {type(X).__name__}."
        raise ValueError(Message(Parameter("feature_dim", feature_dim), problem))

    is_query = not is_anndata and _is_query(X, packages)
    if is_anndata:
        X = read(X, columns=names, keep=keep, variable=anndata_matrix(array))
    elif is_query:
        X = _read_query(X, request, keep)
    else:
        X = _as_frame(X, packages, categorical)
    _require_kept_columns(X, keep)

    opened = description_of(X)
    if is_xarray:
        source = _raster_source(X, feature_dim, names)
    elif _has_wide_sparse_rows(X, categorical):
        source = _packed_source(X, names)
        source.lazy = not is_anndata
    elif is_anndata:
        source = _anndata_source(X, names)
    elif is_frame(X):
        source = frame_source(X, request)
    elif opened is not None and opened.columns is not None:
        source = _named_array_source(X, opened.columns, names)
    else:
        source = _array_source(X, packages)

    if opened is not None:
        _add_what_the_reader_found(source, opened)
        if opened.is_stored_sparse and not source.is_sparse:
            source.made_dense_by = _why_dense(X, opened)
        if is_query:
            source.input_names = opened.stored_columns
    if is_anndata or not is_frame(X):
        source.input_names = source.names
    _require_wanted_columns(source, request)
    return source


def _has(X: Any, attribute: str) -> bool:
    """Whether the type of `X` has this attribute. The object might compute it, or find a column."""
    return hasattr(type(X), attribute)


def _is_table_in_memory(X: Any, packages: set[str]) -> bool:
    """Whether `X` is a table or a column of Polars or pyarrow that holds its rows."""
    return bool(packages & {"pyarrow", "polars"}) and _has(X, "to_pandas")


def _is_query(X: Any, packages: set[str]) -> bool:
    """Whether `X` is another library's table that has yet to be read."""
    return is_table_object(X) and not _has(X, "iloc") and not _is_table_in_memory(X, packages)


def _read_query(X: Any, request: Request, keep: Sequence[str]) -> Any:
    columns = None
    if request.names is not None:
        columns = [*request.names, *(request.categorical or ())]
    options = Options.from_parameters(
        columns=columns, keep=keep, categorical=request.categorical, wanted=request.wanted
    )
    return read_with(X, options)


def _as_frame(X: Any, packages: set[str], categorical: Any) -> Any:
    """Another library's table, a column of vectors or an array with text, as a DataFrame.

    Anything else is returned as it is.
    """
    if _is_table_in_memory(X, packages):
        from daskclust.io.readers.arrow.queries import to_pandas

        X = to_pandas(X, packages)
    if _is_series_of_objects(X):
        return X.to_frame("vector" if X.name is None else X.name)
    lists_categories = isinstance(categorical, list) and bool(categorical)
    if lists_categories and _is_matrix_with_text(X):
        import pandas as pd

        return pd.DataFrame(X, dtype=object)
    return X


def _is_matrix_with_text(X: Any) -> bool:
    if not isinstance(X, np.ndarray) or X.ndim != 2 or X.dtype != object:
        return False
    try:
        X.astype(float)
    except (ValueError, TypeError):
        return True
    return False


def _is_series_of_objects(X: Any) -> bool:
    if not _has(X, "to_frame") or not packages_of(X) & {"pandas", "dask"}:
        return False
    return X.ndim == 1 and X.dtype.kind == "O"


def _require_kept_columns(X: Any, keep: Sequence[str]) -> None:
    if not keep:
        return
    if not is_frame(X):
        raise ValueError(Message(Parameter("keep"), " names columns, and so needs a DataFrame."))
    absent = [name for name in keep if name not in X.columns]
    if absent:
        problem = f" names the columns {absent}, which X lacks. It has {list(X.columns)}."
        raise ValueError(Message(Parameter("keep"), problem))


def _require_wanted_columns(source: Source, request: Request) -> None:
    for name in request.wanted:
        reason = source.left_out.get(str(name))
        if reason is not None:
            problem = (
                f" names the column {name!r}, which is left out of the features ({reason}). "
                "Give it no weight or, if it is a measure in a file, name it in "
            )
            raise ValueError(
                Message(Parameter("column_weights"), problem, Parameter("columns"), ".")
            )


def _add_what_the_reader_found(source: Source, opened: OpenedInput) -> None:
    # Whether a table counts as vectors depends on the columns that were taken beside them.
    if not source.vectors:
        source.kind = opened.kind
    source.left_out = {**opened.left_out, **source.left_out}
    source.array_name = opened.array
    source.reading = opened.reading
    if opened.n_blank_rows > 0:
        source.has_blank_rows = True
    if isinstance(source, DaskFrame) and source.has_rows_of(opened.lengths):
        source.lengths = opened.lengths


def _raster_source(X: Any, feature_dim: Any, names: list[str] | None) -> Source:
    from daskclust.execution.rasters import Raster

    source = Raster(X, feature_dim, names)
    require_names(source.names, names)
    return source


def _anndata_source(frame: Any, names: list[str] | None) -> Source:
    """The lazy frame of an AnnData, whose results are computed at once, as its user expects."""
    source = DaskFrame(frame, table_layout(frame, chosen_columns(frame, names)))
    source.lazy = False
    return source


def _has_wide_sparse_rows(X: Any, categorical: Any) -> bool:
    """Whether `X` is a reader's frame of a wide sparse matrix, whose columns are all numbers."""
    if sparse_frame_of(X) is None or (isinstance(categorical, list) and categorical):
        return False
    return len(_features_of(X)) > NARROW_COLUMNS


def _why_dense(frame: Any, opened: OpenedInput) -> str:
    """What keeps the sparse rows behind a reader's frame from being used, if they are wide."""
    if not opened.sparse_frames:
        return "A zero that stands for a missing cell"
    if sparse_frame_of(frame) is None:
        return "A frame that was changed after it was read"
    return "A list of categories"


def _features_of(frame: Any) -> list[str]:
    opened = description_of(frame)
    assert opened is not None and opened.columns is not None
    return opened.columns


def _packed_source(frame: Any, names: list[str] | None) -> Source:
    """The sparse rows behind a reader's frame, in the same partitions and on the same index."""
    # This needs pandas, which is slow to import.
    from daskclust.io.readers.arrays.sparse_frames import Unpacker

    features = _features_of(frame)
    require_names(features, names)
    positions = None
    if names is not None and names != features:
        position_of = {name: position for position, name in enumerate(features)}
        positions = np.array([position_of[name] for name in names])
    packed = sparse_frame_of(frame)
    dtype = working_dtype([frame.dtypes[features[0]]])
    names = names or features
    convert = FromSparse(Unpacker(len(features), positions))
    source = DaskFrame(packed, Layout(len(names), dtype, convert=convert))
    source.names = names
    source.input_names = features
    return source


def _named_array_source(array: Any, present: list[str], names: list[str] | None) -> Source:
    """An array whose columns a reader has chosen, and named by their positions in the file.

    A model that knows none of those names takes them by position.
    """
    if names is not None and names != present and not set(names).isdisjoint(present):
        require_names(present, names)
        position_of = {name: position for position, name in enumerate(present)}
        array = array[:, [position_of[name] for name in names]]
        present = names
    source = DaskArray(array)
    source.names = present
    return source


def _array_source(X: Any, packages: set[str]) -> Source:
    is_array = _has(X, "ndim")
    if is_array and packages & {"zarr", "h5py"}:
        return _stored_array_source(X)
    if is_array and "dask" in packages:
        _check_matrix(X)
        return DaskArray(X, sparse_layout(X) if _is_sparse(empty_block(X)) else None)
    if _is_sparse(X):
        _check_matrix(X)
        return InMemory(X.tocsr(), sparse_layout(X))
    _refuse_other_types(X, packages)
    return InMemory(_checked_array(X))


def is_plain_matrix(X: Any) -> bool:
    """Whether `X` is a NumPy array of real numbers in rows, and no subclass."""
    return type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype.kind in _REAL_KINDS


def _is_sparse(matrix: Any) -> bool:
    """Whether this is a sparse matrix of SciPy, or of the package `sparse`."""
    return sparse.issparse(matrix) or ("sparse" in packages_of(matrix) and hasattr(matrix, "tocsr"))


def _stored_array_source(X: Any) -> Source:
    """A Zarr or h5py array, which NumPy would read whole."""
    import dask.array as da

    from daskclust.io.readers.arrays.zarr_hdf5 import declared_marks

    _check_matrix(X)
    decoder = nodata.decoder(X.dtype, *declared_marks(X))
    return DaskArray(nodata.decoded(da.from_array(X, ("auto", -1)), decoder))


def _refuse_other_types(X: Any, packages: set[str]) -> None:
    if isinstance(X, str) or hasattr(X, "__fspath__"):
        raise TypeError("X is a path. Pass daskclust.read(path) to cluster a file.")
    if "netCDF4" in packages and _has(X, "ndim"):
        raise TypeError(
            "X is a variable of a NetCDF file. Pass daskclust.read(path, variable=name) instead."
        )
    if not isinstance(X, list | tuple) and not _has(X, "__array__"):
        raise TypeError(f"X is a {type(X).__name__}. It must be {_ACCEPTED}.")


def _checked_array(X: Any) -> np.ndarray:
    # scikit-learn is slow to import, and the command line never comes here.
    from sklearn.utils import check_array

    checked = check_array(X, ensure_all_finite=False, input_name="X")
    if checked.dtype.kind not in _REAL_KINDS:
        raise ValueError(
            f"X holds {checked.dtype}, not real numbers. Convert it, or leave such columns out."
        )
    # The check drops a mask.
    return X if isinstance(X, np.ma.MaskedArray) else checked


def _check_matrix(X: Any) -> None:
    if X.ndim != 2:
        raise ValueError(
            f"Expected a 2D array of rows by columns, but X has {X.ndim} dimensions. Use "
            "X[:, None] or to_frame() for a single column, or an xarray DataArray for a raster."
        )
    if X.shape[1] == 0 or np.isnan(X.shape[1]):
        raise ValueError(
            "X has no columns, or an unknown number. For the latter, call X.compute_chunk_sizes()."
        )
    if X.dtype.kind not in _REAL_KINDS:
        raise ValueError(
            f"X holds {X.dtype}, not real numbers. Leave out text columns, and use X.astype(float)."
        )
