"""The public way in: find the inputs, and hand them to the reader of their format."""

import glob
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import fields, replace
from functools import partial
from typing import Any

from daskclust.io.dimensions import as_list
from daskclust.io.locations import Location
from daskclust.io.readers.finding import find
from daskclust.io.readers.opened import OpenedInput, mark, warn_of_doubtful_columns
from daskclust.io.readers.options import Options
from daskclust.io.temp_folder import TempFolder

Path = str | os.PathLike[str]

# The tables of other libraries that do not offer Arrow's stream interface.
_TABLE_CLASSES = {
    *(
        "anndata.AnnData",
        "deltalake.DeltaTable",
        "polars.LazyFrame",
        "pyarrow.Dataset",
        "pyarrow.Scanner",
    )
}


def read(
    inputs: Any,
    *,
    columns: Iterable[str | int] | None = None,
    exclude: Iterable[str | int] = (),
    keep: Iterable[str] = (),
    categorical: str | Iterable[str] | None = "auto",
    sep: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    skip_rows: int = 0,
    skip_after_header: int = 0,
    encoding: str | None = None,
    na_values: Iterable[str | float] = (),
    variable: str | int | None = None,
    feature_dim: str | int | Iterable[str | int] | None = None,
    compensate: bool | None = None,
    storage_options: Mapping[str, Any] | None = None,
    temp_dir: Path | None = None,
) -> Any:
    """Open files, or a table of another library, as a lazy object that `fit` takes.

    The formats are Parquet, CSV, TSV, JSON Lines, Arrow IPC, Delta, NPY, Zarr, HDF5, NetCDF, GeoTIFF, h5ad and
    FCS. What can be read only from its start, such as text or a query, is read and checked now, into a
    temporary copy. The copy is removed when the last lazy object made from it is gone, or at exit.

    Parameters
    ----------
    inputs : path, list of paths, or table
        Files, folders, glob patterns or fsspec URLs, all of one format. Or a Polars frame, a DuckDB relation,
        a DeltaTable, an AnnData, or a pyarrow Table, Dataset, Scanner or RecordBatchReader.
    columns : list, optional
        The features: a table's columns, a Dataset's variables, labels along a raster's feature dimension, or
        positions in a plain array. By default, all that hold numbers or categories, other than row counters,
        keys and times. A warning names any numbers that are left out.
    exclude : list, optional
        Columns, named in the same way, that are no features.
    keep : list of str, optional
        A table's key columns, to come first and unchanged. Drop them for `fit`, and name them in `label_table`.
        One that `columns` names too stays among the features, in its stored type.
    categorical : "auto", list of str or None, default "auto"
        A table's categories, which come after its numbers. "auto" takes the text that has few values and is no
        key or date. A list takes those columns, whatever they hold, and any text that `columns` names. None takes
        no text.
    sep : str, optional
        The separator in text. By default a comma, semicolon, tab or bar is recognised.
    decimal : {".", ","}, optional
        The decimal mark in text. Once it is stated, marks between thousands are accepted too.
    header : bool, optional
        Whether text starts with column names. By default the first lines decide.
    skip_rows : int, default 0
        Lines to skip at the top of each text file, such as a title.
    skip_after_header : int, default 0
        Lines to skip below the column names, such as a row of units.
    encoding : str, optional
        The encoding of text, if it is not UTF-8.
    na_values : list, optional
        Values that mean "missing", beside those that the format declares. In text, those are empty cells, NA,
        N/A, NaN, NULL and None. In a packed array, give the stored value.
    variable : str or int, optional
        The array or group to read from a Zarr store or an HDF5 or NetCDF file. Of an AnnData, a matrix other
        than X, such as "layers/counts" or "obsm/X_pca". Of a TIFF or FCS file, the number of a page or data set.
    feature_dim : str, int or list, optional
        The dimension of an array that holds the features, or several: by name, or by number if they have none.
    compensate : bool, optional
        Whether to apply the spillover matrices of FCS files. By default they are applied, with a warning that says so.
    storage_options : dict, optional
        Settings for the URLs' fsspec file system, such as an endpoint and keys.
    temp_dir : path or URL, optional
        Where a temporary copy goes. Every worker must be able to read it.

    Returns
    -------
    Dask DataFrame, Dask array, xarray.DataArray or xarray.Dataset
        A table's features, on the index that pandas would give them; a plain matrix; or a raster.

    Examples
    --------
    >>> X = daskclust.read("sales/*.parquet", columns=["price", "weight"])  # doctest: +SKIP
    >>> model = daskclust.TCLUST(3).fit(X)  # doctest: +SKIP
    """
    given = locals()
    options = _options(**{known.name: given.get(known.name) for known in fields(Options)})
    temp = TempFolder(temp_dir, storage_options)
    try:
        opened = _open(inputs, options, storage_options, temp)
        warn_of_doubtful_columns(opened, stacklevel=2)
    except BaseException:
        temp.close()
        raise
    return opened.with_keys


@contextmanager
def open_source(
    inputs: Any,
    *,
    storage_options: Mapping[str, Any] | None = None,
    temp_dir: Path | None = None,
    **options: Any,
) -> Iterator[OpenedInput]:
    """Open data as `read` does, say what was found, and remove any temporary copy on leaving the block.

    Parameters
    ----------
    inputs, storage_options, temp_dir
        As for `read`.
    **options
        The other parameters of `read`, and two more. `weights` is a column to read as a feature, whatever it
        looks like. `remembered` is the `reading` of a model's own data, whose choices are then the defaults.

    Yields
    ------
    OpenedInput
    """
    with closing(TempFolder(temp_dir, storage_options)) as temp:
        yield _open(inputs, _options(**options), storage_options, temp)


def _options(**given: Any) -> Options:
    given = {
        name: value for name, value in given.items() if value is not None or name == "categorical"
    }
    lists = {"columns", "exclude", "keep", "na_values", "feature_dim"}
    if (categorical := given.get("categorical")) is not None and str(categorical) != "auto":
        lists.add("categorical")
    for name in given.keys() & lists:
        several = isinstance(given[name], Iterable) and not isinstance(given[name], str)
        given[name] = tuple(map(str, given[name] if several else [given[name]]))
    if "variable" in given:
        given["variable"] = str(given["variable"])
    # A tab is hard to type in a shell.
    if given.get("sep") in ("\\t", "tab"):
        given["sep"] = "\t"
    return Options(**given)


def packages_of(thing: Any) -> set[str]:
    """The packages that define an object's class and its bases. Asking so imports none of them."""
    return {kind.__module__.partition(".")[0] for kind in type(thing).__mro__}


def is_table_object(thing: Any) -> bool:
    """Whether `read` takes this object of another library."""
    classes = {
        f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(thing).__mro__
    }
    is_stream = hasattr(type(thing), "__arrow_c_stream__") and "xarray" not in packages_of(thing)
    return is_stream or bool(classes & _TABLE_CLASSES)


def _open(
    inputs: Any, options: Options, storage_options: Mapping[str, Any] | None, temp: TempFolder
) -> OpenedInput:
    if is_table_object(inputs):
        opened = _read_object(inputs, options, temp)
    else:
        # A Dataset or a frame would give the names of its columns.
        several = isinstance(inputs, Iterable) and not (
            isinstance(inputs, str) or hasattr(type(inputs), "items")
        )
        urls = [_url(path) for path in (inputs if several else [inputs])]
        if not urls or not all(urls):
            raise ValueError("No input was given: name a file, a folder, a pattern or a URL.")
        format_, files = find(urls, storage_options, options.codec, temp)
        one_folder = len(urls) == 1 and not glob.has_magic(urls[0])
        opened = _read_files(format_, files, options, temp, one_folder)
        names = [file.copy_of or file.url for file in files]
        opened = replace(
            opened, format=format_, inputs=names, paths=opened.paths or [file.url for file in files]
        )
    if opened.kind == "raster":
        features = as_list(opened.feature_dim)
        like = opened.data if features else next(iter(opened.data.values()))
        opened = replace(
            opened, n_rows=math.prod(n for dim, n in like.sizes.items() if dim not in features)
        )
    if opened.feature_dim:
        opened.data.attrs["feature_dim"] = opened.feature_dim
    kept = [name for name in options.keep if name not in (opened.columns or ())]
    categories = {*opened.categories, *(options.listed if opened.lengths else ())}
    in_order = [name for name in opened.columns or () if name in categories]
    opened = replace(opened, categories=in_order, kept=kept, named=bool(options.columns))
    mark(opened)
    return opened


def _url(path: Any) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(
            "read takes paths or URLs, a Polars frame, a DuckDB relation, a DeltaTable, an AnnData or an Arrow "
            f"table or stream, not {type(path).__name__}. Give an array or a Dask collection straight to fit."
        )
    return os.fspath(path)


def _read_object(table: Any, options: Options, temp: TempFolder) -> OpenedInput:
    packages = packages_of(table)
    if "anndata" in packages:
        from daskclust.io.readers.annotated import open_anndata

        return open_anndata(table, options, temp)
    from daskclust.io.readers import delta, queries, streams

    if "deltalake" in packages:
        return delta.open_delta(table, options, temp)
    return streams.open_streams([queries.object_stream(table, packages)], options, temp)


def _read_files(
    format_: str, files: list[Location], options: Options, temp: TempFolder, one_folder: bool
) -> OpenedInput:
    # The readers are imported when they are needed: together their libraries take seconds to load.
    if format_ in ("npy", "tiff", "netcdf3", "hdf5", "zarr"):
        return _read_arrays(format_, files, options, temp)
    from daskclust.io.readers import delta, fcs, json_lines, parquet, streams, text

    readers: dict[str, Callable[..., OpenedInput]] = {
        "text": text.open_text,
        "parquet": partial(parquet.open_parquet, one_folder=one_folder),
        "delta": delta.open_delta_folders,
        "json": json_lines.open_json,
        "fcs": fcs.open_fcs,
        "arrow": streams.open_arrow,
    }
    return readers[format_](files, options, temp)


def _read_arrays(
    format_: str, files: list[Location], options: Options, temp: TempFolder
) -> OpenedInput:
    from daskclust.io.readers import arrays, geotiff, netcdf, npy, zarr_hdf5

    if format_ == "tiff":
        return geotiff.open_geotiff(files, options)
    if format_ == "npy":
        return arrays.open_arrays([[npy.npy_array(file)] for file in files], options)
    if format_ == "netcdf3":
        return netcdf.open_netcdf(format_, files, [[] for _ in files], options, temp)
    if zarr_hdf5.is_anndata(files[0], format_):
        from daskclust.io.readers.annotated import open_anndata_files

        return open_anndata_files(files, format_, options, temp)
    listed = [
        (zarr_hdf5.zarr_arrays if format_ == "zarr" else zarr_hdf5.hdf5_arrays)(file)
        for file in files
    ]
    contents = [stored for stored, _ in listed]
    for file, stored in zip(files, contents, strict=True):
        if not stored:
            advice = " On the web, a Zarr group needs consolidated metadata."
            raise ValueError(
                f"{file}: this holds no array.{advice * (file.is_web and format_ == 'zarr')}"
            )
    _, has_dims = listed[0]
    if has_dims:
        return netcdf.open_netcdf(format_, files, contents, options, temp)
    return arrays.open_arrays(contents, options)
