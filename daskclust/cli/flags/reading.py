"""The flags that say what a command reads, and how."""

from dataclasses import dataclass
from typing import Annotated

import typer

from daskclust.cli.flags.shared import StorageOption, option

Inputs = Annotated[
    list[str],
    typer.Argument(
        metavar="INPUT...",
        help="Files, folders, globs or URLs: Parquet, CSV, JSON Lines, Arrow, Delta, NPY, "
        "Zarr, HDF5, NetCDF, GeoTIFF, h5ad or FCS.",
        show_default=False,
    ),
]


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read the input."""

    columns: Annotated[
        list[str] | None,
        option(
            "Input",
            "The features. By default, the numbers and categories, but no keys or times.",
            metavar="A,B",
        ),
    ] = None
    exclude: Annotated[
        list[str] | None, option("Input", "Columns that are no features.", metavar="A,B")
    ] = None
    sep: Annotated[str | None, option("Input", "Text: the separator. Detected by default.")] = None
    decimal: Annotated[
        str | None,
        option("Input", "Text: the decimal mark, '.' or ','. A model remembers that of its fit."),
    ] = None
    header: Annotated[
        bool | None,
        option(
            "Input",
            "Text: whether the first line has names. Detected by default.",
            "--header/--no-header",
        ),
    ] = None
    skip_rows: Annotated[
        int, option("Input", "Text: lines to skip at the top, such as a title.")
    ] = 0
    skip_after_header: Annotated[
        int, option("Input", "Text: lines to skip below the names, such as units.")
    ] = 0
    encoding: Annotated[
        str | None, option("Input", "Text: such as cp1252, if it is not UTF-8.")
    ] = None
    na_values: Annotated[
        list[str] | None,
        option(
            "Input",
            "More values that mean 'missing'. A model remembers those of its fit.",
            metavar="A,B",
        ),
    ] = None
    variable: Annotated[
        str | None, option("Input", "The array to read; or a TIFF's page or FCS data set, from 1.")
    ] = None
    feature_dim: Annotated[
        list[str] | None,
        option("Input", "Rasters: the dimension of the features, or several.", metavar="A,B"),
    ] = None
    compensate: Annotated[
        bool | None,
        option(
            "Input",
            "FCS: whether to apply the spillover matrix. By default yes, or as the model did.",
            "--compensate/--no-compensate",
        ),
    ] = None
    storage_option: StorageOption = None
    temp_dir: Annotated[
        str | None,
        option(
            "Input",
            "Where temporary copies go, of text or of rows beyond memory. Workers must see it.",
            metavar="DIR_OR_URL",
        ),
    ] = None
