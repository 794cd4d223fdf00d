"""The flags that say what a command writes, and where."""

from dataclasses import dataclass
from typing import Annotated, Literal

from daskclust.cli.flags.shared import Json, Names, Overwrite, option
from daskclust.cli.flags.values import split


@dataclass(frozen=True, kw_only=True)
class Output:
    """Where the result goes, and in what form."""

    folder: Annotated[
        str,
        option("Output", "The folder, or URL, for the result.", "-o", "--output", metavar="DIR"),
    ]
    keep: Annotated[
        list[str] | None,
        option(
            "Output",
            "Copy these columns beside the labels, such as a key or a text. A kept column is no "
            "feature, unless it is a vector or --columns names it. One that is called label, "
            "score or cluster_name gets input_ before its name.",
            metavar="A,B",
        ),
    ] = None
    partition: Annotated[
        bool,
        option(
            "Output",
            "Write the kept columns into a Parquet folder for each cluster, such as "
            "labels.parquet/label=3.",
            "--partition",
        ),
    ] = False
    total: Annotated[
        list[str] | None,
        option(
            "Output",
            "Give each cluster's share of this column's sum. It takes a numeric column of a "
            "table, or of an AnnData's obs. Repeatable.",
            metavar="COLUMN",
        ),
    ] = None
    format: Annotated[
        Literal["parquet", "csv", "zarr", "netcdf", "geotiff"] | None,
        option(
            "Output",
            "The labels' format: parquet, csv, zarr, netcdf or geotiff. By default a table gets "
            "Parquet. A raster gets a raster with its coordinates and projection: labels.tif "
            "and scores.tif for GeoTIFF, labels.nc for NetCDF, and otherwise labels.zarr. As "
            "Parquet or CSV, a raster has one row for each pixel.",
            metavar="NAME",
        ),
    ] = None
    names: Names = None
    with_names: Annotated[
        bool,
        option(
            "Output",
            "Write each row's cluster_name beside its label. Clusters that a text has named get "
            "it with no flag.",
            "--with-names",
        ),
    ] = False
    overwrite: Overwrite = False
    as_json: Json = False
    verbose: Annotated[
        bool,
        option(
            "Output",
            "Show a fit's plan, and show progress even when the output is no terminal.",
            "--verbose",
        ),
    ] = False

    @property
    def kept(self) -> list[str]:
        """The columns that --keep names, each once."""
        return list(dict.fromkeys(split(self.keep)))

    @property
    def summed(self) -> list[str]:
        """The columns that --total names, each once."""
        return list(dict.fromkeys(split(self.total)))
