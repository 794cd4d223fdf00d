"""Read one matrix of an AnnData, in memory or saved as h5ad or Zarr, as a frame.

An AnnData has the matrices X, raw/X, layers/* and obsm/*. The table `obs` describes their rows, and
`var` describes the columns of X and of the layers.
"""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import dask
import numpy as np
import pandas as pd
from scipy import sparse

from daskclust.common.dask_internals import empty_block
from daskclust.common.messages import Parameter
from daskclust.io.locations import Location, locate
from daskclust.io.readers import sizes
from daskclust.io.readers.arrays.sparse_frames import packed
from daskclust.io.readers.arrays.stored import kind_of, na_numbers
from daskclust.io.readers.arrays.zarr_hdf5 import Node, is_array, open_root, zarr_metadata
from daskclust.io.readers.dask_private import lazy_frame, name_of
from daskclust.io.readers.formats import InputFiles
from daskclust.io.readers.opened import OpenedInput, total_column
from daskclust.io.readers.options import Options, needs
from daskclust.io.readers.tables.totals import no_numbers
from daskclust.io.readers.wording import listing, refusal
from daskclust.io.temp_folder import TempFolder

if TYPE_CHECKING:
    import dask.dataframe as dd

# A NumPy, SciPy sparse or Dask array, a DataFrame, or `_StoredRows`. Each can be sliced by rows.
Values = Any

# Each of these groups may hold several matrices.
_MATRIX_GROUPS = ("layers", "obsm")
# A sparse matrix takes about this many bytes for each value and its index.
_SPARSE_VALUE_BYTES = 8
# A row's name, its kept columns and its results take about this many bytes more.
_ROW_OVERHEAD_BYTES = 512


class _Matrix(NamedTuple):
    """The chosen matrix, with its `path` in the AnnData and the `names` of its columns, if any."""

    path: str
    values: Values
    names: pd.Index | None


@dataclass(frozen=True, repr=False)
class _StoredRows:
    """Rows of a matrix in a file, which are read only by `load`.

    Attributes
    ----------
    file : Location
        The file or store.
    format : {"hdf5", "zarr"}
        Its format.
    paths : tuple of str
        The path in it of one dense matrix, or the paths of sparse ones that lie side by side.
    shape, dtype
        Those of the whole matrix.
    n_nonzeros : int or None
        The values that a sparse matrix stores. It is None for a dense one.
    metadata : Location or None
        In a Zarr store, the file that shows whether the matrix has been rewritten.
    rows : slice
        The rows that are meant.
    """

    file: Location
    format: str
    paths: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype
    n_nonzeros: int | None
    metadata: Location | None = None
    rows: slice = field(default_factory=lambda: slice(None))

    def __getitem__(self, rows: slice) -> _StoredRows:
        return replace(self, rows=rows)

    def load(self) -> Values:
        from anndata.io import sparse_dataset

        unchanged = self.metadata.reading() if self.metadata else nullcontext()
        with unchanged, open_root(self.file, self.format) as root:
            nodes = [root[path] for path in self.paths]
            if is_array(nodes[0]):
                return nodes[0][self.rows]
            return sparse.hstack([sparse_dataset(node)[self.rows] for node in nodes], format="csr")


@dataclass(frozen=True, repr=False)
class _Chunk:
    """Some rows of the matrix, and of `obs` with its index and its kept columns."""

    values: Values
    obs: pd.DataFrame
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __dask_tokenize__(self) -> str:
        return self.token


@dataclass(frozen=True, repr=False)
class _ChunkLoader:
    """Makes a frame of a chunk. The `features` are at `positions`, or are all the columns.

    The frame has a column for each feature, or with `packs` the sparse rows as lists.
    """

    features: pd.Index
    positions: np.ndarray | None
    dtype: np.dtype
    na_numbers: Sequence[float]
    packs: bool = False

    def __dask_tokenize__(self) -> str:
        # The tokens of the chunks tell one frame from another.
        return "anndata"

    def __call__(self, chunk: _Chunk) -> pd.DataFrame:
        values = self._features(chunk.values)
        if self.packs:
            matrix = sparse.csr_array(values, dtype=self.dtype)
            matrix.data = self._with_nan(matrix.data)
            frame = packed(matrix, chunk.obs.index)
        else:
            cells = np.asarray(values.toarray() if sparse.issparse(values) else values, self.dtype)
            frame = pd.DataFrame(self._with_nan(cells), chunk.obs.index, self.features, copy=False)
        for position, name in enumerate(chunk.obs):
            frame.insert(position, name, chunk.obs[name].array)
        return frame

    def _with_nan(self, values: np.ndarray) -> np.ndarray:
        for number in self.na_numbers:
            values = np.where(values == number, np.nan, values)
        return values

    def _features(self, values: Values) -> Values:
        if isinstance(values, _StoredRows):
            values = values.load()
        if dask.is_dask_collection(values):
            values = values.compute(scheduler="synchronous")
        return values if self.positions is None else values[:, self.positions]


def open_anndata_file(inputs: InputFiles, options: Options) -> OpenedInput:
    """Open an h5ad file, or a Zarr store that holds an AnnData."""
    file, *others = inputs.files
    if others:
        raise ValueError(
            f"{listing(inputs.files, 3)}: give one AnnData at a time, "
            "or join them with anndata.concat."
        )
    anndata_io = needs("anndata.io", "anndata", f"{file}, an AnnData,")
    with open_root(file, inputs.format) as root:
        path = _choose_matrix(str(file), _stored_matrices(root), options.variable)
        obs = anndata_io.read_elem(root["obs"])
        names = None
        if not path.startswith("obsm/"):
            names = anndata_io.read_elem(root["raw/var" if path == "raw/X" else "var"]).index
        node = root[path]
        if node.attrs.get("encoding-type") == "dataframe":
            matrix = _Matrix(path, anndata_io.read_elem(node), names)
            return _open_matrix(str(file), matrix, obs, options)
        stored = node if is_array(node) else anndata_io.sparse_dataset(node)
        rows = _stored_rows(file, inputs.format, path, stored, inputs.temp)
    opened = _open_matrix(str(file), _Matrix(path, rows, names), obs, options)
    return replace(opened, paths=[rows.file.url])


def open_anndata_object(adata: Any, options: Options, temp: TempFolder) -> OpenedInput:
    """Open an AnnData object. If it is backed, its X and raw/X stay in their file."""
    name = "The AnnData"
    path = _choose_matrix(name, _matrices_of(adata), options.variable)
    group, _, key = path.partition("/")
    if group == "obsm":
        matrix = _Matrix(path, adata.obsm[key], names=None)
    elif group == "layers":
        matrix = _Matrix(path, adata.layers[key], adata.var_names)
    else:
        owner = adata.raw if group == "raw" else adata
        values = owner.X
        if adata.isbacked and not adata.is_view:
            values = _stored_rows(locate(str(adata.filename), None), "hdf5", path, values, temp)
        matrix = _Matrix(path, values, owner.var_names)
    return _open_matrix(name, matrix, adata.obs, options)


def _stored_matrices(root: Node) -> list[str]:
    paths = [path for path in ("X", "raw/X") if path in root]
    for group in _MATRIX_GROUPS:
        if group in root:
            paths += [f"{group}/{name}" for name in root[group]]
    return paths


def _matrices_of(adata: Any) -> list[str]:
    paths = []
    if adata.X is not None:
        paths.append("X")
    if adata.raw is not None:
        paths.append("raw/X")
    for group in _MATRIX_GROUPS:
        # Some versions of anndata list X as a layer with no name.
        paths += [f"{group}/{name}" for name in getattr(adata, group) if name]
    return paths


def _choose_matrix(name: str, paths: list[str], variable: str | None) -> str:
    """Return the path that `variable` means. It may leave out the group, as in "X_pca"."""
    wanted = (variable or "X").strip("/")
    if wanted in paths:
        return wanted
    in_groups = [path for path in paths if path.endswith(f"/{wanted}")]
    if variable is not None and len(in_groups) == 1:
        return in_groups[0]
    raise refusal(
        f"{name}: no one matrix is called {wanted!r}. Choose among {listing(paths)} with ",
        Parameter("variable"),
        ".",
    )


def _stored_rows(
    file: Location, format_: str, path: str, matrix: Node, temp: TempFolder
) -> _StoredRows:
    """Describe an open dense array, or one of anndata's sparse datasets."""
    if getattr(matrix, "format", None) == "csc":
        return _copied_by_rows(file, matrix, temp)
    metadata = None
    if format_ == "zarr":
        metadata = zarr_metadata(file / path, getattr(matrix, "group", matrix))
    is_sparse = getattr(matrix, "format", None) == "csr"
    n_nonzeros = matrix.group["data"].shape[0] if is_sparse else None
    return _StoredRows(file, format_, (path,), matrix.shape, matrix.dtype, n_nonzeros, metadata)


def _copied_by_rows(file: Location, matrix: Node, temp: TempFolder) -> _StoredRows:
    """Copy a sparse matrix that is stored by columns, where any one row takes a read of it all.

    Each strip of columns that fits in memory becomes a matrix that is stored by rows.
    """
    from anndata.io import write_elem

    copy = temp.new_local_file(".h5", file)
    values_per_strip = sizes.CHUNK_BYTES // _SPARSE_VALUE_BYTES
    strip_of_column = matrix.group["indptr"][:] // values_per_strip
    cuts = np.flatnonzero(np.diff(strip_of_column))
    edges = np.unique([0, *cuts, matrix.shape[1]]).tolist()
    h5py = needs("h5py", "anndata", copy)
    paths = []
    with copy.naming_errors(), h5py.File(copy.path, "w") as root:
        for start, stop in pairwise(edges):
            paths.append(str(start))
            write_elem(root, str(start), matrix[:, start:stop].tocsr())
    n_nonzeros = matrix.group["data"].shape[0]
    return _StoredRows(copy, "hdf5", tuple(paths), matrix.shape, matrix.dtype, n_nonzeros)


def _open_matrix(name: str, matrix: _Matrix, obs: pd.DataFrame, options: Options) -> OpenedInput:
    """Choose the features of a matrix, and cut it into chunks."""
    options.allow_only("an AnnData", "keep", "variable", "na_values")
    if isinstance(matrix.values, pd.DataFrame):
        matrix = _Matrix(matrix.path, matrix.values.to_numpy(), matrix.values.columns)
    _check_rows_of_numbers(name, matrix)
    columns = _column_names(matrix)
    features = options.choose(columns, f"{name}: {matrix.path!r}")
    _check_kept(name, options.keep, obs, features)
    totals = {total_column(column): _to_sum(name, column, obs, options) for column in options.total}
    obs = obs.assign(**totals)
    keep = [*options.keep, *totals]

    loader = _ChunkLoader(
        features=pd.Index(features),
        positions=None if features == columns else pd.Index(columns).get_indexer(features),
        dtype=np.result_type(matrix.values.dtype, np.float32),
        na_numbers=na_numbers(options),
    )
    parts = _cut_rows(matrix.values, len(columns) * loader.dtype.itemsize)
    data = _frame(loader, parts, len(columns), obs, keep=())
    with_keys = _frame(loader, parts, len(columns), obs, keep) if keep else data
    sparse_frames = {}
    if _is_sparse(matrix.values) and 0 not in loader.na_numbers:
        packer = replace(loader, packs=True)
        parts = _cut_rows(matrix.values, _packed_row_bytes(matrix.values, loader.dtype))
        sparse_frames[name_of(data)] = _frame(packer, parts, len(columns), obs, keep=())
        if keep:
            sparse_frames[name_of(with_keys)] = _frame(packer, parts, len(columns), obs, keep)
    return OpenedInput(
        data=data,
        with_keys=with_keys,
        kind="vectors",
        columns=features,
        left_out=dict.fromkeys(options.exclude, "excluded"),
        array=matrix.path,
        has_index=True,
        n_rows=matrix.values.shape[0],
        is_stored_sparse=_is_sparse(matrix.values),
        sparse_frames=sparse_frames,
    )


def _is_sparse(values: Values) -> bool:
    if isinstance(values, _StoredRows):
        return values.n_nonzeros is not None
    return sparse.issparse(empty_block(values) if dask.is_dask_collection(values) else values)


def _check_rows_of_numbers(name: str, matrix: _Matrix) -> None:
    shape = matrix.values.shape
    dtype = matrix.values.dtype
    if len(shape) != 2 or 0 in shape or kind_of(dtype) != "number":
        raise ValueError(
            f"{name}: {matrix.path!r} holds {shape} values of {dtype}, not rows of numbers."
        )


def _column_names(matrix: _Matrix) -> list[str]:
    from anndata.utils import make_index_unique

    if matrix.names is None:
        _, _, key = matrix.path.rpartition("/")
        return [f"{key}[{position}]" for position in range(matrix.values.shape[1])]
    return list(make_index_unique(pd.Index(matrix.names.astype(str), dtype=object)))


def _to_sum(name: str, column: str, obs: pd.DataFrame, options: Options) -> np.ndarray:
    """Return a column of `obs` as doubles, with NaN for the missing cells."""
    if column not in obs:
        problem = f" takes columns of obs, not {column!r}. It has {listing(obs)}."
        raise refusal(f"{name}: ", Parameter("total"), problem)
    if not pd.api.types.is_numeric_dtype(obs[column]):
        raise no_numbers(column, f"values of the type {obs[column].dtype}")
    values = obs[column].to_numpy(float, na_value=np.nan)
    return np.where(np.isin(values, na_numbers(options)), np.nan, values)


def _check_kept(name: str, keep: Sequence[str], obs: pd.DataFrame, features: list[str]) -> None:
    unfit = [column for column in keep if column not in obs or column in features]
    if unfit:
        raise refusal(
            f"{name}: ",
            Parameter("keep"),
            f" takes columns of obs that are no features, not {listing(unfit)}. "
            f"It has {listing(obs)}.",
        )


def _packed_row_bytes(values: Values, dtype: np.dtype) -> int:
    """The memory that the usual row of a sparse matrix takes, and at most that of a dense row."""
    n_rows, n_columns = values.shape
    dense_bytes = n_columns * dtype.itemsize
    if dask.is_dask_collection(values):
        return dense_bytes  # Its non-zeros are not known before it is computed.
    n_nonzeros = values.n_nonzeros if isinstance(values, _StoredRows) else values.nnz
    assert n_nonzeros is not None, "only a sparse matrix is packed"
    return min(_SPARSE_VALUE_BYTES * n_nonzeros // n_rows + _ROW_OVERHEAD_BYTES, dense_bytes)


def _cut_rows(values: Values, row_bytes: int) -> list[tuple[slice, Values]]:
    """Cut a matrix into parts that each fit in a chunk, with their rows."""
    n_rows = values.shape[0]
    if sparse.issparse(values):
        values = values.tocsr()
    chunk_rows = max(sizes.CHUNK_BYTES // row_bytes, 1)
    slices = [slice(start, start + chunk_rows) for start in range(0, n_rows, chunk_rows)]
    return [(rows, values[rows]) for rows in slices]


def _frame(
    loader: _ChunkLoader,
    parts: list[tuple[slice, Values]],
    n_columns: int,
    obs: pd.DataFrame,
    keep: Sequence[str],
) -> dd.DataFrame:
    kept = pd.DataFrame({column: obs[column] for column in keep}, obs.index)
    chunks = [_Chunk(values, kept.iloc[rows]) for rows, values in parts]
    no_rows = _Chunk(np.empty((0, n_columns), loader.dtype), kept.iloc[:0])
    return lazy_frame(loader, chunks, meta=loader(no_rows))
