"""The public way in: find the inputs, and hand them to the reader of their format."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

from daskclust.readers.finding import find
from daskclust.readers.locations import Location
from daskclust.readers.options import OpenedInput, Options
from daskclust.readers.temp_folder import TempFolder

Path = str | os.PathLike[str]


def read(
    inputs: Path | Iterable[Path],
    *,
    columns: Iterable[str | int] | None = None,
    keep: Iterable[str] = (),
    sep: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    skip_rows: int = 0,
    skip_after_header: int = 0,
    encoding: str | None = None,
    na_values: Iterable[str] = (),
    variable: str | None = None,
    feature_dim: str | int | None = None,
    storage_options: Mapping[str, Any] | None = None,
    temp_dir: Path | None = None,
) -> Any:
    """Open Parquet, CSV, TSV, NPY, Zarr, HDF5 or NetCDF data as a lazy object that `fit` takes.

    Text is parsed and checked now, into a temporary copy. The copy is removed when the last lazy object
    made from it is gone, or at exit.

    Parameters
    ----------
    inputs : path or list of paths
        Files, folders, glob patterns or fsspec URLs, all of one format.
    columns : list, optional
        The features: a table's columns, a Dataset's variables, labels along a raster's feature dimension, or
        positions in a plain array. By default, all that hold numbers.
    keep : list of str, optional
        A table's key columns, to come first and unchanged: the features come as floats. Drop them for `fit`,
        and name them in `label_table`.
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
    na_values : list of str, optional
        Cells that mean "missing", beside empty ones, NA, N/A, NaN, NULL and None.
    variable : str, optional
        The array or group to read from a Zarr store or an HDF5 or NetCDF file.
    feature_dim : str or int, optional
        The dimension of an array that holds the features: its name, or its number if it has none.
    storage_options : dict, optional
        Settings for the URLs' fsspec file system, such as an endpoint and keys.
    temp_dir : path or URL, optional
        Where a temporary copy goes. Every worker must be able to read it.

    Returns
    -------
    Dask DataFrame, Dask array, xarray.DataArray or xarray.Dataset
        A table's features, indexed by row number; a plain matrix; or a raster.

    Examples
    --------
    >>> X = daskclust.read("sales/*.parquet", columns=["price", "weight"])  # doctest: +SKIP
    >>> model = daskclust.TCLUST(3).fit(X)  # doctest: +SKIP
    """
    options = _options(
        columns=columns,
        keep=keep,
        sep=sep,
        decimal=decimal,
        header=header,
        skip_rows=skip_rows,
        skip_after_header=skip_after_header,
        encoding=encoding,
        na_values=na_values,
        variable=variable,
        feature_dim=feature_dim,
    )
    temp = TempFolder(temp_dir, storage_options)
    try:
        source = _open(inputs, options, storage_options, temp)
    except BaseException:
        temp.close()
        raise
    return (
        source.data.assign_attrs(feature_dim=source.feature_dim) if source.feature_dim else source.with_keys
    )


@contextmanager
def open_source(
    inputs: Path | Iterable[Path],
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
        The other parameters of `read`.

    Yields
    ------
    OpenedInput
    """
    with closing(TempFolder(temp_dir, storage_options)) as temp:
        yield _open(inputs, _options(**options), storage_options, temp)


def _options(**given: Any) -> Options:
    given = {name: value for name, value in given.items() if value is not None}
    for name in given.keys() & {"columns", "keep", "na_values"}:
        given[name] = (given[name],) if isinstance(given[name], str) else tuple(map(str, given[name]))
    if "feature_dim" in given:
        given["feature_dim"] = str(given["feature_dim"])
    # A tab is hard to type in a shell.
    if given.get("sep") in ("\\t", "tab"):
        given["sep"] = "\t"
    return Options(**given)


def _open(
    inputs: Path | Iterable[Path],
    options: Options,
    storage_options: Mapping[str, Any] | None,
    temp: TempFolder,
) -> OpenedInput:
    urls = [os.fspath(path) for path in ([inputs] if isinstance(inputs, str | os.PathLike) else inputs)]
    if not urls or not all(urls):
        raise ValueError("No input was given: name a file, a folder, a pattern or a URL.")
    format_, files = find(urls, storage_options)
    source = _read(format_, files, options, temp)
    urls = [file.url for file in files]
    return replace(source, inputs=urls, paths=source.paths or urls)


def _read(format_: str, files: list[Location], options: Options, temp: TempFolder) -> OpenedInput:
    # Each reader is imported when it is needed: together their libraries take seconds to load.
    if format_ == "text":
        from daskclust.readers.text import open_text

        return open_text(files, options, temp)
    if format_ == "parquet":
        from daskclust.readers.parquet import open_parquet

        return open_parquet(files, options, temp)

    from daskclust.readers import arrays, netcdf, npy, zarr_hdf5

    if format_ == "npy":
        return arrays.open_arrays([[npy.npy_array(file)] for file in files], options)
    if format_ == "netcdf3":
        return netcdf.open_netcdf(format_, files, [], options, temp)
    contents = [
        (zarr_hdf5.zarr_arrays if format_ == "zarr" else zarr_hdf5.hdf5_arrays)(file) for file in files
    ]
    for file, (stored, _) in zip(files, contents, strict=True):
        if not stored:
            raise ValueError(f"{file}: this holds no array.")
    stored, has_dims = contents[0]
    if has_dims:
        return netcdf.open_netcdf(format_, files, [array.name for array in stored], options, temp)
    return arrays.open_arrays([stored for stored, _ in contents], options)
