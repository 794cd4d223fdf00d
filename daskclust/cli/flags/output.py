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
        option("Output", "Keys, text or vectors to copy beside the labels.", metavar="A,B"),
    ] = None
    partition: Annotated[
        bool,
        option("Output", "Write the kept columns into a folder for each cluster.", "--partition"),
    ] = False
    total: Annotated[
        list[str] | None,
        option(
            "Output",
            "Give each cluster's share of this column's sum. Repeatable.",
            metavar="COLUMN",
        ),
    ] = None
    format: Annotated[
        Literal["parquet", "csv", "zarr", "netcdf", "geotiff"] | None,
        option(
            "Output", "Of the labels. By default, Parquet for a table and a raster for a raster."
        ),
    ] = None
    names: Names = None
    with_names: Annotated[
        bool, option("Output", "Write each row's cluster_name beside its label.", "--with-names")
    ] = False
    overwrite: Overwrite = False
    as_json: Json = False
    verbose: Annotated[
        bool, option("Output", "Show progress even off a terminal.", "--verbose")
    ] = False

    @property
    def kept(self) -> list[str]:
        """The columns that --keep names, each once."""
        return list(dict.fromkeys(split(self.keep)))

    @property
    def summed(self) -> list[str]:
        """The columns that --total names, each once."""
        return list(dict.fromkeys(split(self.total)))
