"""AnnData, in memory or saved as h5ad or Zarr: one of its matrices, as a frame on the names of its rows."""

import uuid
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import dask
import numpy as np
import pandas as pd
from scipy import sparse

from daskclust.common.messages import Parameter
from daskclust.io.locations import Location, locate
from daskclust.io.readers import frames, sizes
from daskclust.io.readers.lazy_array import na_numbers
from daskclust.io.readers.opened import OpenedInput
from daskclust.io.readers.options import Options, listing, needs, refusal
from daskclust.io.readers.zarr_hdf5 import open_root, zarr_metadata
from daskclust.io.temp_folder import TempFolder


@dataclass(frozen=True, repr=False)
class _StoredRows:
    """Rows of a matrix in a file, which is dense, or one or more sparse matrices side by side."""

    file: Location
    format: str
    paths: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype
    metadata: Location | None = (
        None  # in a Zarr store, the file that shows whether the matrix was rewritten
    )
    rows: slice = field(default_factory=lambda: slice(None))

    def __getitem__(self, rows: slice) -> "_StoredRows":
        return replace(self, rows=rows)

    def load(self) -> Any:
        from anndata.io import sparse_dataset

        with (
            self.metadata.reading() if self.metadata else nullcontext(),
            open_root(self.file, self.format) as root,
        ):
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
        values = (
            values.compute(scheduler="synchronous") if dask.is_dask_collection(values) else values
        )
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
    """Open an h5ad file or a Zarr store."""
    file, *others = files
    if others:
        raise ValueError(
            f"{listing(files, 3)}: give one AnnData at a time, or join them with anndata.concat."
        )
    io = needs("anndata.io", "anndata", f"{file}, an AnnData,")
    with open_root(file, format_) as root:
        paths = [path for path in ("X", "raw/X") if path in root]
        paths += [
            f"{group}/{name}"
            for group in ("layers", "obsm")
            if group in root
            for name in root[group]
        ]
        path = _choose(str(file), paths, options.variable)
        node, obs, var = (
            root[path],
            io.read_elem(root["obs"]),
            "raw/var" if path == "raw/X" else "var",
        )
        names = None if path.startswith("obsm/") else io.read_elem(root[var]).index
        if node.attrs.get("encoding-type") == "dataframe":
            return _opened(str(file), path, io.read_elem(node), None, obs, options)
        rows = _stored_rows(
            file, format_, path, node if hasattr(node, "shape") else io.sparse_dataset(node), temp
        )
    return replace(_opened(str(file), path, rows, names, obs, options), paths=[rows.file.url])


def open_anndata(adata: Any, options: Options, temp: TempFolder) -> OpenedInput:
    """Open an AnnData object. If it is backed, its X and raw/X stay in their file."""
    paths = ["X"] * (adata.X is not None) + ["raw/X"] * (adata.raw is not None)
    paths += [
        f"{group}/{name}" for group in ("layers", "obsm") for name in getattr(adata, group) if name
    ]
    path = _choose("The AnnData", paths, options.variable)
    group, _, name = path.partition("/")
    owner = adata.raw if group == "raw" else adata
    values = owner.X if group in ("X", "raw") else getattr(adata, group)[name]
    if group in ("X", "raw") and adata.isbacked and not adata.is_view:
        values = _stored_rows(locate(str(adata.filename), None), "hdf5", path, values, temp)
    return _opened(
        "The AnnData",
        path,
        values,
        None if group == "obsm" else owner.var_names,
        adata.obs,
        options,
    )


def _choose(name: str, paths: list[str], variable: str | None) -> str:
    wanted = (variable or "X").strip("/")
    found = [wanted] if wanted in paths else [path for path in paths if path.endswith(f"/{wanted}")]
    if len(found) != 1 or (variable is None and found != ["X"]):
        raise refusal(
            f"{name}: no one matrix is called {wanted!r}. Choose among {listing(paths)} with ",
            Parameter("variable"),
            ".",
        )
    return found[0]


def _stored_rows(
    file: Location, format_: str, path: str, matrix: Any, temp: TempFolder
) -> _StoredRows:
    """The rows of an open dense array, or of anndata's sparse dataset."""
    from anndata.io import write_elem

    if getattr(matrix, "format", None) != "csc":
        metadata = (
            zarr_metadata(file / path, getattr(matrix, "group", matrix))
            if format_ == "zarr"
            else None
        )
        return _StoredRows(file, format_, (path,), matrix.shape, matrix.dtype, metadata)
    # Stored by columns, any one row takes a read of it all. So it is copied, a strip of columns at a time.
    copy, strips = (
        temp.new_local_file(".h5", file),
        matrix.group["indptr"][:] // (sizes.CHUNK_BYTES // 8),
    )
    edges = np.unique([0, *np.flatnonzero(np.diff(strips)), matrix.shape[1]]).tolist()
    with copy.naming_errors(), needs("h5py", "anndata", copy).File(copy.path, "w") as root:
        for start, stop in pairwise(edges):
            write_elem(root, str(start), matrix[:, start:stop].tocsr())
    return _StoredRows(copy, "hdf5", tuple(map(str, edges[:-1])), matrix.shape, matrix.dtype)


def _opened(
    name: str, path: str, values: Any, names: Any, obs: pd.DataFrame, options: Options
) -> OpenedInput:
    """Cut the matrix `values`, whose columns have these `names` or none, into chunks."""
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
    rows = values.tocsr() if sparse.issparse(values) else values
    step = max(sizes.CHUNK_BYTES // (width * dtype.itemsize), 1)
    parts = {start: rows[start : start + step] for start in range(0, n_rows, step)}

    def frame(keys: Sequence[str]) -> Any:
        kept = pd.DataFrame({key: obs[key] for key in keys}, obs.index)
        chunks = [_Chunk(part, kept.iloc[start : start + step]) for start, part in parts.items()]
        meta = loader(_Chunk(np.empty((0, width), dtype), kept.iloc[:0]))
        return frames.lazy_frame(loader, chunks, meta)

    data, left_out = frame(()), dict.fromkeys(options.exclude, "excluded")
    with_keys = frame(options.keep) if options.keep else data
    return OpenedInput(
        data, with_keys, "vectors", features, left_out, path, has_index=True, n_rows=n_rows
    )
