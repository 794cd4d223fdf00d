"""The public way in: find the inputs, and hand them to the reader of their format."""

import math
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

from daskclust.columns.by_name import NAMED_AS_KEY
from daskclust.common.messages import Message, Parameter
from daskclust.io.dimensions import as_list
from daskclust.io.readers.finding.inputs import find_inputs
from daskclust.io.readers.formats import open_files
from daskclust.io.readers.opened import OpenedInput, attach_description, total_column
from daskclust.io.readers.options import Options
from daskclust.io.readers.remembering import choices_in, with_remembered
from daskclust.io.readers.wording import listing, refusal
from daskclust.io.temp_folder import TempFolder

Path = str | os.PathLike[str]

# `read` takes these tables of other libraries, although they lack Arrow's stream interface.
_TABLE_CLASSES = {
    "anndata.AnnData",
    "deltalake.DeltaTable",
    "polars.LazyFrame",
    "pyarrow.Dataset",
    "pyarrow.Scanner",
}
# A column that is left out for one of these reasons holds numbers, and so may be a feature.
_DOUBTFUL_REASONS = {
    "numbers as text",
    "lists as text",
    "mostly text",
    "nested",
    NAMED_AS_KEY,
    "other dimensions",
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

    The formats are Parquet, CSV, TSV, JSON Lines, Arrow IPC, Delta, NPY, Zarr, HDF5, NetCDF,
    GeoTIFF, h5ad and FCS. What can be read only from its start, such as text or a query, is read
    and checked now, into a temporary copy. The copy is removed when the last lazy object made from
    it is gone, or at exit.

    Parameters
    ----------
    inputs : path, list of paths, or table
        Files, folders, glob patterns or fsspec URLs, all of one format. Or a Polars frame, a DuckDB
        relation, a DeltaTable, an AnnData, or a pyarrow Table, Dataset, Scanner or
        RecordBatchReader.
    columns : list, optional
        The features: a table's columns, a Dataset's variables, labels along a raster's feature
        dimension, or positions in a plain array. By default, all that hold numbers or categories,
        other than those named as keys. A warning names any that may be measures.
    exclude : list, optional
        Columns, named in the same way, that are no features.
    keep : list of str, optional
        A table's key columns, to come first and unchanged. Drop them for `fit`, and name them in
        `label_table`. One that `columns` names too stays among the features, in its stored type.
        A vector is kept whole, and its parts are features too unless the table has another vector.
    categorical : "auto", list of str or None, default="auto"
        A table's categories, which come after its numbers. "auto" takes the text that has few
        values and is no key or date. A list takes those columns, whatever they hold, and any text
        that `columns` names. None takes no text. For an array, give the list to the estimator.
    sep : str, optional
        The separator in text. By default a comma, semicolon, tab or bar is recognised.
    decimal : {".", ","}, optional
        The decimal mark in text. Once it is stated, marks between thousands are accepted too.
    header : bool, optional
        Whether text starts with column names. By default the first lines decide.
    skip_rows : int, default=0
        Lines to skip at the top of each text file, such as a title.
    skip_after_header : int, default=0
        Lines to skip below the column names, such as a row of units.
    encoding : str, optional
        The encoding of text, if it is not UTF-8.
    na_values : list, optional
        Values that mean "missing", beside those that the format declares. In text, those are empty
        cells, NA, N/A, NaN, NULL and None. In a packed array, give the stored value. A model that
        is fitted on the result takes them for missing in new data too.
    variable : str or int, optional
        The array or group to read from a Zarr store or an HDF5 or NetCDF file. Of an AnnData, a
        matrix other than X, such as "layers/counts" or "obsm/X_pca". Of a TIFF or FCS file, the
        number of a page or data set.
    feature_dim : str, int or list, optional
        The dimension of an array that holds the features, or several: by name, or by number if
        they have none.
    compensate : bool, optional
        Whether to apply the spillover matrices of FCS files. By default they are applied, with a
        warning that says so.
    storage_options : dict, optional
        Settings for the URLs' fsspec file system, such as an endpoint and keys.
    temp_dir : path or URL, optional
        Where a temporary copy goes. Every worker must be able to read it.

    Returns
    -------
    X : Dask DataFrame, Dask array, xarray.DataArray or xarray.Dataset
        A table's features, on the index that pandas would give them; a plain matrix; or a raster.

    Examples
    --------
    >>> import pandas as pd
    >>> from daskclust import read
    >>> pd.DataFrame({"price": [3.5, 8.0], "weight": [1.2, 0.4]}).to_csv("sales.csv", index=False)
    >>> read("sales.csv").compute()
       price  weight
    0    3.5     1.2
    1    8.0     0.4
    """
    options = Options.from_parameters(
        columns=columns,
        exclude=exclude,
        keep=keep,
        categorical=categorical,
        sep=sep,
        decimal=decimal,
        header=header,
        skip_rows=skip_rows,
        skip_after_header=skip_after_header,
        encoding=encoding,
        na_values=na_values,
        variable=variable,
        feature_dim=feature_dim,
        compensate=compensate,
    )
    return read_with(inputs, options, storage_options, temp_dir)


def read_with(
    inputs: Any,
    options: Options,
    storage_options: Mapping[str, Any] | None = None,
    temp_dir: Path | None = None,
) -> Any:
    """Do what `read` does. The `options` may hold more than its parameters can say."""
    temp = TempFolder(temp_dir, storage_options)
    try:
        opened = _open(inputs, options, storage_options, temp)
        _require_table_for_categories(opened, options)
        _warn_of_doubtful_columns(opened.left_out)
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
    """Open data as `read` does, and say what was found. Any temporary copy ends with the block.

    Parameters
    ----------
    inputs, storage_options, temp_dir
        As for `read`.
    **options
        The other parameters of `read`, and five more. `weights` is a column to read as a feature,
        whatever it looks like. `wanted` lists columns that are features even if they are named as
        keys. `remembered` is the `reading` of a model's own data, whose choices are then the
        defaults. `total` lists columns to sum, which `with_keys` then holds as floats under their
        `total_column`, whatever else becomes of them. `text` is the column to give as `texts`, if
        the table has it.

    Yields
    ------
    OpenedInput
    """
    with closing(TempFolder(temp_dir, storage_options)) as temp:
        yield _open(inputs, Options.from_parameters(**options), storage_options, temp)


def packages_of(thing: object) -> set[str]:
    """Return the packages that define an object's class and its bases, without importing any."""
    return {_package_of(class_) for class_ in type(thing).__mro__}


def is_table_object(thing: object) -> bool:
    """Tell whether this is a table of another library that `read` takes."""
    if hasattr(type(thing), "__arrow_c_stream__") and "xarray" not in packages_of(thing):
        return True
    classes = {f"{_package_of(class_)}.{class_.__name__}" for class_ in type(thing).__mro__}
    return not classes.isdisjoint(_TABLE_CLASSES)


def _package_of(class_: type) -> str:
    package, _, _ = class_.__module__.partition(".")
    return package


def _open(
    inputs: object, options: Options, storage_options: Mapping[str, Any] | None, temp: TempFolder
) -> OpenedInput:
    if is_table_object(inputs):
        opened = _open_table_object(inputs, options, temp)
        opened = replace(opened, reading=opened.reading | choices_in(options, None))
    else:
        opened = _open_urls(_as_urls(inputs), options, storage_options, temp)
    if opened.kind == "raster":
        opened = replace(opened, n_rows=_count_pixels(opened))
    if opened.feature_dim:
        # The estimators look here, so that the user need not name the dimension twice.
        opened.data.attrs["feature_dim"] = opened.feature_dim
    opened = _with_user_choices(opened, options)
    attach_description(opened)
    return opened


def _open_table_object(table: Any, options: Options, temp: TempFolder) -> OpenedInput:
    # The readers are imported only when they are needed, because their libraries are slow to load.
    packages = packages_of(table)
    if "anndata" in packages:
        from daskclust.io.readers.arrays.annotated import open_anndata_object

        return open_anndata_object(table, options, temp)
    if "deltalake" in packages:
        from daskclust.io.readers.arrow.delta import open_delta_table

        return open_delta_table(table, options, temp)
    from daskclust.io.readers.arrow.queries import open_query

    return open_query(table, packages, options, temp)


def _open_urls(
    urls: list[str], options: Options, storage_options: Mapping[str, Any] | None, temp: TempFolder
) -> OpenedInput:
    inputs = find_inputs(urls, storage_options, options.codec, temp)
    options = with_remembered(options, inputs.format)
    opened = open_files(inputs, options)
    return replace(
        opened,
        reading=opened.reading | choices_in(options, inputs.format),
        format=inputs.format,
        inputs=[file.copy_of or file.url for file in inputs.files],
        paths=opened.paths or [file.url for file in inputs.files],
    )


def _as_urls(inputs: object) -> list[str]:
    """Return one path or several as a list of strings."""
    # A Dataset or a frame is iterable too, but would give the names of its columns.
    is_one_thing = isinstance(inputs, str) or hasattr(type(inputs), "items")
    if isinstance(inputs, Iterable) and not is_one_thing:
        urls = [_as_url(path) for path in inputs]
    else:
        urls = [_as_url(inputs)]
    if not urls or not all(urls):
        raise ValueError("No input was given: name a file, a folder, a pattern or a URL.")
    return urls


def _as_url(path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(
            "read takes paths or URLs, a Polars frame, a DuckDB relation, a DeltaTable, an AnnData "
            f"or an Arrow table or stream, not {type(path).__name__}. "
            "Give an array or a Dask collection straight to fit."
        )
    return os.fspath(path)


def _count_pixels(raster: OpenedInput) -> int:
    feature_dims = as_list(raster.feature_dim)
    # With no feature dimension the data is a Dataset, whose variables all lie on one grid.
    array = raster.data if feature_dims else next(iter(raster.data.values()))
    return math.prod(length for dim, length in array.sizes.items() if dim not in feature_dims)


def _with_user_choices(opened: OpenedInput, options: Options) -> OpenedInput:
    """Record which columns the user kept, listed as categories or named."""
    features = opened.columns or []
    categories = set(opened.categories)
    if opened.is_table:
        categories.update(options.listed)
    beside = [*options.keep, *map(total_column, options.total)]
    return replace(
        opened,
        categories=[name for name in features if name in categories],
        kept=[name for name in beside if name not in features],
        named=bool(options.columns),
        listed=[name for name in features if name in options.listed],
    )


def _require_table_for_categories(opened: OpenedInput, options: Options) -> None:
    if options.listed and not opened.is_table:
        problem = " applies only to a table. For other data, give it to the estimator."
        raise refusal("read's ", Parameter("categorical"), problem)


def _warn_of_doubtful_columns(left_out: Mapping[str, str]) -> None:
    """Warn the caller of `read` about columns that were left out although they hold numbers."""
    doubtful = {name: reason for name, reason in left_out.items() if reason in _DOUBTFUL_REASONS}
    if not doubtful:
        return
    reasons = ", ".join(dict.fromkeys(doubtful.values()))
    message = Message(
        f"Left out of the features: {listing(doubtful)} ({reasons}). "
        "To use one, name the features in read's ",
        Parameter("columns"),
        ". To leave it out with no warning, name it in ",
        Parameter("exclude"),
        ".",
    )
    warnings.warn(message, stacklevel=4)
