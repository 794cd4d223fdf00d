"""What a command holds open while it works: a checked destination, a cluster and the input."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from daskclust.cli import display
from daskclust.cli.grouping import split
from daskclust.cli.options import Computing
from daskclust.cli.parsing import cluster_names, storage_options
from daskclust.cli.reading import Output, Reading
from daskclust.cli.scheduling import check_visible, scheduler
from daskclust.io.credentials import redacted
from daskclust.io.dimensions import as_list

if TYPE_CHECKING:
    from daskclust.io.readers import OpenedInput
    from daskclust.io.writers import Destination
    from daskclust.model.model import Model

LABEL_FILES = {
    "parquet": ["labels.parquet"],
    "csv": ["labels.csv"],
    "zarr": ["labels.zarr"],
    "netcdf": ["labels.nc"],
    "geotiff": ["labels.tif", "scores.tif"],
}
RASTER_FORMATS = ("zarr", "netcdf", "geotiff")
MODEL, REPORT, SELECTION = "model.json", "report.html", "selection.csv"
COUNTS = "counts.csv"  # of a cytometry study's events, by file and cluster
_ARRAY_SUFFIXES = (".npy", ".zarr", ".h5", ".hdf5", ".mat", ".nc", ".nc4")


@dataclass(frozen=True)
class Job:
    """An open input, and what is to be written where. `files` are in the order in which they appear."""

    source: "OpenedInput"
    weights: Any
    inputs: list[str]  # free of credentials
    destination: "Destination"
    output: Output
    format: str
    files: list[str]

    def describe(self, fitted: "Model | None" = None) -> dict[str, Any]:
        """The part of a result that says what was read and written."""
        return {
            "left_out": {**self.source.left_out, **(fitted.schema.left_out if fitted else {})},
            "array": self.source.array,
            "reading": dict(self.source.reading),
            "n_blank_rows": self.source.n_blank_rows,
            "output": redacted(self.output.output),
            "files": self.files,
        }


@contextmanager
def open_job(
    inputs: list[str],
    reading: Reading,
    output: Output,
    computing: Computing,
    *,
    files: Sequence[str] = (),
    protect: Sequence[str | None] = (),
    model: Any = None,
    weights: str | None = None,
    categorical: Any = "auto",
) -> Iterator[Job]:
    """Check all that is quick to check, then open the input.

    `files` are written beside the labels, `protect` names other files that the command reads, and
    `model` supplies the features when the user names none.
    """
    read = [*inputs, *filter(None, protect)]
    options = storage_options(
        reading.storage_option, [*read, output.output, reading.temp_dir or ""]
    )
    cluster_names(output.name)  # a malformed one is to be named before the fit
    names = [*LABEL_FILES[output.format or "parquet"], *files]
    destination = checked_destination(output.output, output.overwrite, options, read, names)
    with open_input(
        inputs,
        reading,
        computing,
        options,
        model,
        weights,
        categorical,
        output.kept,
        output.verbose,
    ) as (source, row_weights):
        format = _label_format(source, output.format)
        if output.with_names and format in RASTER_FORMATS:
            raise ValueError("--with-names needs labels in a table: add --format parquet or csv.")
        names = [*LABEL_FILES[format], *[COUNTS] * (source.format == "fcs"), *files]
        destination.protect(
            map(str, source.inputs)
        )  # what globs, folders and links turned out to hold
        destination.check(names)
        shown = [redacted(path) for path in inputs]
        yield Job(source, row_weights, shown, destination, output, format, names)


def checked_destination(
    folder: str, overwrite: bool, options: dict[str, Any], read: list[str], files: list[str]
) -> "Destination":
    """A folder that can take these `files`, with no harm to the paths that the command is to `read`."""
    from daskclust.io.writers import Destination

    destination = Destination(folder, overwrite, options)
    destination.protect(read)
    destination.check(files)
    return destination


@contextmanager
def open_input(
    inputs: list[str],
    reading: Reading,
    computing: Computing,
    options: dict[str, Any],
    model: Any,
    weights: str | None,
    categorical: Any = "auto",
    keep: Sequence[str] = (),
    verbose: bool = False,
) -> Iterator[tuple["OpenedInput", Any]]:
    """Start the scheduler, and give the input and its rows' weights. `options` are those of the storage."""
    import dask

    from daskclust.io import temp_folder
    from daskclust.io.locations import locate
    from daskclust.io.readers import open_source

    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))  # stdout is the result's alone
        client = stack.enter_context(scheduler(computing))
        if reading.temp_dir:
            stack.enter_context(
                dask.config.set({temp_folder.SETTING: locate(reading.temp_dir, options)})
            )
        settings: dict[str, Any] = asdict(reading) | {
            "storage_options": options,
            "weights": weights,
        }
        settings |= {
            name: split(settings[name]) for name in ("exclude", "na_values", "feature_dim")
        }
        settings["remembered"] = model and model.schema.reading
        settings["categorical"] = (
            categorical if model is None else model.schema.other_columns or None
        )
        del settings["storage_option"], settings["columns"]
        opening = partial(open_source, inputs, keep=list(keep), **settings)
        with display.bar("Reading", verbose=verbose):
            source = stack.enter_context(opening(**_features(inputs, reading, model, opening)))
        if computing.scheduler:
            check_visible(client, source, options)
        yield _split_weights(source, weights) if weights else (source, None)


def _features(
    inputs: list[str], reading: Reading, model: Any, opening: Callable[[], Any]
) -> dict[str, Any]:
    """Which features to read: those that the user names, or else the model's."""
    from daskclust.io.readers.opened import anndata_matrix

    names = split(reading.columns) or (model and model.schema.named_columns) or None
    first = inputs[0].lower().rstrip("/")
    matrix = reading.variable is None and model is not None and anndata_matrix(model.schema.array)
    if matrix and first.endswith((".h5ad", ".zarr")):
        return {"columns": names, "variable": matrix}
    if reading.columns or model is None or not first.endswith(_ARRAY_SUFFIXES):
        return {"columns": names}
    # Arrays are quick to open twice. A plain one has no names, and meets the model's columns by position.
    with suppress(ValueError), opening() as source:
        return {"columns": names if source.columns or _are_chosen_positions(names or []) else None}
    dims = split(reading.feature_dim) or as_list(model.parameters.feature_dim)
    return {"columns": None if dims[1:] else names, "feature_dim": dims}


def _are_chosen_positions(names: list[str]) -> bool:
    """Whether these are columns that --columns picked from an array or a file with no header, such as x2, x0."""
    in_order = [f"x{j}" for j in range(len(names))]
    return names != in_order and all(re.fullmatch(r"x\d+", name) for name in names)


def _split_weights(source: "OpenedInput", column: str) -> tuple["OpenedInput", Any]:
    if column not in getattr(source.data, "columns", []):
        raise ValueError(
            f"--weights needs a table with a numeric column {column!r}; the input is not one."
        )
    features = [name for name in source.data.columns if name != column]
    weights = source.data[column].astype("float64")
    return replace(source, data=source.data[features], columns=features), weights


def _label_format(source: "OpenedInput", asked: str | None) -> str:
    if source.kind != "raster":
        if asked in RASTER_FORMATS:
            raise ValueError(
                f"--format {asked} is for rasters, and the input is a table: use parquet or csv."
            )
        return asked or "parquet"
    from_netcdf = str(source.inputs[0]).lower().endswith((".nc", ".nc4"))
    format = asked or (
        "geotiff" if source.format == "tiff" else "netcdf" if from_netcdf else "zarr"
    )
    if format == "geotiff":
        from daskclust.io.writers.geotiff import map_dimensions

        dims = (
            source.data.dims if source.feature_dim else source.data[(source.columns or [])[0]].dims
        )
        map_dimensions(source.data, [dim for dim in dims if dim not in as_list(source.feature_dim)])
    return format
