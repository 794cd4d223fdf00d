"""AnnData, in memory or saved as h5ad or Zarr: one of its matrices, as a frame on the names of its rows."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import dask
import numpy as np
import pandas as pd
from scipy import sparse

from daskclust.common.messages import Parameter
from daskclust.io.locations import Location, locate
from daskclust.io.temp_folder import TempFolder
from daskclust.readers import frames, sizes
from daskclust.readers.lazy_array import na_numbers
from daskclust.readers.opened import OpenedInput
from daskclust.readers.options import Options, listing, needs, refusal
from daskclust.readers.zarr_hdf5 import open_root


@dataclass(frozen=True, repr=False)
class _StoredRows:
    """Rows of a matrix in a file, which is dense, or one or more sparse matrices side by side."""

    file: Location
    format: str
    paths: tuple[str, ...]
    rows: slice = field(default_factory=lambda: slice(None))

    def __getitem__(self, rows: slice) -> "_StoredRows":
        return replace(self, rows=rows)

    def load(self) -> Any:
        from anndata.io import sparse_dataset

        with open_root(self.file, self.format) as root:
            nodes = [root[path] for path in self.paths]
            if hasattr(nodes[0], "shape"):
                return nodes[0][self.rows]
            return sparse.hstack([sparse_dataset(node)[self.rows] for node in nodes], format="csr")


@dataclass(frozen=True, repr=False)
class _Chunk:
    values: Any
    obs: pd.DataFrame  # the rows' names, and their kept columns
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __dask_tokenize__(self) -> str:
        return self.token


@dataclass(frozen=True, repr=False)
class _Loader:
    features: pd.Index
    positions: np.ndarray | None  # of the features among the matrix's columns, unless they are all
    dtype: np.dtype
    na_numbers: Sequence[float]

    def __dask_tokenize__(self) -> str:
        return "anndata"  # the chunks tell one frame from another

    def __call__(self, chunk: _Chunk) -> pd.DataFrame:
        values = chunk.values.load() if isinstance(chunk.values, _StoredRows) else chunk.values
        values = values.compute(scheduler="synchronous") if dask.is_dask_collection(values) else values
        values = values if self.positions is None else values[:, self.positions]
        values = np.asarray(values.toarray() if sparse.issparse(values) else values, self.dtype)
        for number in self.na_numbers:
            values = np.where(values == number, np.nan, values)
        frame = pd.DataFrame(values, chunk.obs.index, self.features, copy=False)
        for position, name in enumerate(chunk.obs):
            frame.insert(position, name, chunk.obs[name].array)
        return frame


def open_anndata_files(
    files: list[Location], format_: str, options: Options, temp: TempFolder
) -> OpenedInput:
    file = files[0]
    if files[1:]:
        raise ValueError(
            f"{listing(files, 3)}: give one AnnData at a time, or join them with anndata.concat."
        )
    io = needs("anndata.io", "anndata", f"{file}, an AnnData,")
    with open_root(file, format_) as root:
        paths = [path for path in ("X", "raw/X") if path in root]
        paths += [f"{group}/{name}" for group in ("layers", "obsm") if group in root for name in root[group]]
        path = _choose(str(file), paths, options.variable)
        node, obs = root[path], io.read_elem(root["obs"])
        names = (
            None
            if path.startswith("obsm/")
            else io.read_elem(root["raw/var" if path == "raw/X" else "var"]).index
        )
        if node.attrs.get("encoding-type") == "dataframe":
            return _opened(str(file), path, io.read_elem(node), None, obs, options)
        stored = node if hasattr(node, "shape") else io.sparse_dataset(node)
        matrix = _StoredRows(file, format_, (path,))
        if getattr(stored, "format", None) == "csc":
            matrix = _by_rows(stored, node["indptr"][:], temp.new_local_file(".h5", file))
        opened = _opened(str(file), path, stored, names, obs, options, matrix)
    return replace(opened, paths=[matrix.file.url])


def open_anndata(adata: Any, options: Options, temp: TempFolder) -> OpenedInput:
    """Open an AnnData object. If it is backed, its X and raw/X stay in their file."""
    matrices = {
        f"{group}/{name}": each
        for group in ("layers", "obsm")
        for name, each in getattr(adata, group).items()
        if name
    }
    paths = [
        *["X"] * (adata.X is not None),
        *["raw/X"] * (adata.raw is not None),
        *matrices,
    ]
    path = _choose("The AnnData", paths, options.variable)
    owner = adata.raw if path == "raw/X" else adata
    values = owner.X if path in ("X", "raw/X") else matrices[path]
    names = None if path.startswith("obsm/") else owner.var_names
    if not (adata.isbacked and path in ("X", "raw/X") and not adata.is_view):
        return _opened("The AnnData", path, values, names, adata.obs, options)
    file = locate(str(adata.filename), None)
    matrix = _StoredRows(file, "hdf5", (path,))
    if getattr(values, "format", None) == "csc":
        matrix = _by_rows(values, values.group["indptr"][:], temp.new_local_file(".h5", file))
    return _opened("The AnnData", path, values, names, adata.obs, options, matrix)


def _choose(name: str, paths: list[str], variable: str | None) -> str:
    wanted = (variable or "X").strip("/")
    found = [path for path in paths if path == wanted] or [
        path for path in paths if path.endswith(f"/{wanted}")
    ]
    if len(found) != 1 or (variable is None and found != ["X"]):
        raise refusal(
            f"{name}: no one matrix is called {wanted!r}. Choose among {listing(paths)} with ",
            Parameter("variable"),
            ".",
        )
    return found[0]


def _by_rows(matrix: Any, column_starts: np.ndarray, copy: Location) -> _StoredRows:
    """Copy a matrix that is stored by columns, where any one row takes a read of it all, a strip at a time."""
    from anndata.io import write_elem

    cells = sizes.CHUNK_BYTES // 8
    edges = np.unique([0, *np.flatnonzero(np.diff(column_starts // cells)), matrix.shape[1]]).tolist()
    with copy.naming_errors(), needs("h5py", "anndata", copy).File(copy.path, "w") as root:
        for start, stop in pairwise(edges):
            write_elem(root, str(start), matrix[:, start:stop].tocsr())
    return _StoredRows(copy, "hdf5", tuple(map(str, edges[:-1])))


def _opened(
    name: str,
    path: str,
    values: Any,
    names: Any,
    obs: pd.DataFrame,
    options: Options,
    stored: _StoredRows | None = None,
) -> OpenedInput:
    """Cut the matrix `values` into chunks. If it lies in a file, `stored` reads its rows."""
    from anndata.utils import make_index_unique

    options.allow_only("an AnnData", "keep", "variable", "na_values")
    if isinstance(values, pd.DataFrame):
        values, names = values.to_numpy(), values.columns
    if len(values.shape) != 2 or values.dtype.kind not in "biuf" or not all(values.shape):
        raise ValueError(
            f"{name}: {path!r} holds {values.shape} values of {values.dtype}, not rows of numbers."
        )
    n_rows, width = values.shape
    if names is None:
        labels = [f"{path.rpartition('/')[2]}[{j}]" for j in range(width)]
    else:
        labels = list(make_index_unique(pd.Index(names.astype(str), dtype=object)))
    features = options.choose(labels, f"{name}: {path!r}")
    if absent := [key for key in options.keep if key not in obs or key in features]:
        problem = f" takes columns of obs that are no features, not {listing(absent)}. It has {listing(obs)}."
        raise refusal(f"{name}: ", Parameter("keep"), problem)

    dtype = np.result_type(values.dtype, np.float32)
    positions = None if features == labels else pd.Index(labels).get_indexer(features)
    loader = _Loader(pd.Index(features), positions, dtype, na_numbers(options))
    rows = stored or (values.tocsr() if sparse.issparse(values) else values)
    step = max(sizes.CHUNK_BYTES // (width * dtype.itemsize), 1)
    parts = {start: rows[start : start + step] for start in range(0, n_rows, step)}

    def frame(keys: Sequence[str]) -> Any:
        kept = pd.DataFrame({key: obs[key] for key in keys}, obs.index)
        chunks = [_Chunk(part, kept.iloc[start : start + step]) for start, part in parts.items()]
        meta = loader(_Chunk(np.empty((0, width), dtype), kept.iloc[:0]))
        return frames.lazy_frame(loader, chunks, meta)

    data, left_out = frame(()), dict.fromkeys(options.exclude, "excluded")
    with_keys = frame(options.keep) if options.keep else data
    return OpenedInput(data, with_keys, "vectors", features, left_out, path, has_index=True, n_rows=n_rows)
