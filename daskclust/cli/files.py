"""The names of the files that commands write, and the check of the folder that they go to."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from daskclust.io.credentials import redacted

if TYPE_CHECKING:
    from daskclust.io.writers import Destination

MODEL = "model.json"
REPORT = "report.html"
SELECTION = "selection.csv"

# `predict` writes this copy of a cut once a text has named its clusters.
NAMED_MODEL = "named-model.json"

# This table counts a cytometry study's events by file and cluster.
COUNTS = "counts.csv"

# `compare` writes a row for each key, and one for each pair of an old and a new label.
MOVES = "moves.csv"
MOVE_COUNTS = "move_counts.csv"

# These files hold the labels, for each value of --format.
LABEL_FILES = {
    "parquet": ["labels.parquet"],
    "csv": ["labels.csv"],
    "zarr": ["labels.zarr"],
    "netcdf": ["labels.nc"],
    "geotiff": ["labels.tif", "scores.tif"],
}

# --with-names adds this column to the labels.
NAME_COLUMN = "cluster_name"
# A kept column that has the name of one of the labels' own columns is written under another.
KEPT_AS = {name: f"input_{name}" for name in ("label", "score", NAME_COLUMN)}
# Under this key, the metadata of new rows' labels lists the clusters' names, as JSON.
NAMES_KEY = "daskclust.cluster_names"

# These formats keep a raster's shape. The others have a row for each pixel.
RASTER_FORMATS = ("zarr", "netcdf", "geotiff")


def model_path_in(folder: str) -> str:
    """What a user would type as the MODEL that is in this folder, without any credentials."""
    if "://" not in folder:
        return folder
    # Only a local folder stands for its model.
    return f"{redacted(folder).rstrip('/')}/{MODEL}"


def checked_destination(
    folder: str,
    files: Sequence[str],
    protected: Sequence[str],
    overwrite: bool,
    storage: dict[str, Any],
) -> "Destination":
    """A folder that can take these files with no harm to the `protected` paths."""
    from daskclust.io.writers import Destination

    destination = Destination(folder, overwrite, storage)
    destination.protect(protected)
    destination.check(files)
    return destination
