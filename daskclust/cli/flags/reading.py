"""The flags that say what a command reads, and how."""

from dataclasses import dataclass
from typing import Annotated

import typer

from daskclust.cli.flags.shared import StorageOption, option

Inputs = Annotated[
    list[str],
    typer.Argument(
        metavar="INPUT...",
        help="Files, folders, globs or URLs, all of one format: Parquet, CSV, JSON Lines, Arrow, "
        "Delta, NPY, Zarr, HDF5, NetCDF, GeoTIFF, h5ad or FCS.",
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
            "The columns to cluster by. By default, the numbers and categories, but no keys or "
            "times. Put double quotes around a name that has a comma.",
            metavar="A,B",
        ),
    ] = None
    exclude: Annotated[
        list[str] | None, option("Input", "Leave these columns out of the features.", metavar="A,B")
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
            "More values that mean 'missing'. A model remembers those of its fit, and these are "
            "added to them.",
            metavar="A,B",
        ),
    ] = None
    variable: Annotated[
        str | None,
        option(
            "Input",
            "The array to read from a file that has several; or the number of a TIFF's page or "
            "an FCS data set, from 1.",
        ),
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
            "The folder for temporary copies of text, and of rows that exceed memory. Every "
            "worker must see it.",
            metavar="DIR_OR_URL",
        ),
    ] = None
