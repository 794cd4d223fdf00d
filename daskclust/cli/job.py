"""What a command that labels rows holds open while it works: the input and a destination."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from daskclust.cli.files import COUNTS, KEPT_AS, LABEL_FILES, RASTER_FORMATS, checked_destination
from daskclust.cli.flags.computing import Computing
from daskclust.cli.flags.output import Output
from daskclust.cli.flags.values import cluster_names, storage_options
from daskclust.cli.opening import InputRequest, open_input
from daskclust.io.credentials import redacted
from daskclust.io.dimensions import as_list
from daskclust.io.readers import OpenedInput
from daskclust.io.writers import Destination
from daskclust.model.model import Model

if TYPE_CHECKING:
    from dask.dataframe import Series


@dataclass(frozen=True)
class Job:
    """An open input, and what is to be written where.

    Attributes
    ----------
    source : OpenedInput
    weights : Dask Series or None
    input_names : list of str
        The paths that the user gave, without credentials.
    destination : Destination
    output : Output
    label_format : str
        A key of `LABEL_FILES`.
    files : list of str
        All the files to write, in the order in which they are to appear. The labels come first.
    """

    source: OpenedInput
    weights: "Series | None"
    input_names: list[str]
    destination: Destination
    output: Output
    label_format: str
    files: list[str]

    def left_out(self, fitted: Model) -> dict[str, str]:
        """The reason for each column that the reader or the fit left out."""
        return {**self.source.left_out, **fitted.schema.left_out}


@contextmanager
def open_job(
    request: InputRequest,
    output: Output,
    computing: Computing,
    files: Sequence[str],
    also_read: Sequence[str] = (),
) -> Iterator[Job]:
    """Check all that is quick to check, and then open the input.

    `files` are written beside the labels. `also_read` names what the command reads beside its
    input, such as a model, so that it is not replaced.
    """
    read_paths = [*request.paths, *also_read]
    all_paths = [*read_paths, output.folder, request.reading.temp_dir or ""]
    storage = storage_options(request.reading.storage_option, all_paths)
    # The names are used only after the fit, which a malformed one must not waste.
    cluster_names(output.names)
    _check_kept(output.kept)
    if output.partition:
        _check_partition(output)
    likely_files = [*LABEL_FILES[output.format or "parquet"], *files]
    destination = checked_destination(
        output.folder, likely_files, read_paths, output.overwrite, storage
    )

    request = replace(request, total=output.summed)
    with open_input(request, computing, storage, output.kept, output.verbose) as opened:
        source = opened.source
        label_format = _label_format(source, output)
        all_files = list(LABEL_FILES[label_format])
        if source.format == "fcs":
            all_files.append(COUNTS)
        all_files += files

        # Only now is it known which files the globs, folders and links stand for.
        destination.protect(map(str, source.inputs))
        destination.check(all_files)
        input_names = [redacted(path) for path in request.paths]
        yield Job(source, opened.weights, input_names, destination, output, label_format, all_files)


def _check_kept(kept: Sequence[str]) -> None:
    for name, new_name in KEPT_AS.items():
        if name in kept and new_name in kept:
            raise ValueError(
                f"--keep writes the column {name!r} as {new_name!r}, which is kept too. "
                "Keep one of them, or rename one in the input."
            )


def _check_partition(output: Output) -> None:
    if output.format not in (None, "parquet"):
        raise ValueError(f"--partition writes Parquet: leave out --format {output.format}.")
    if not output.kept:
        raise ValueError(
            "--partition sorts the kept columns by cluster, and none is kept: name them in --keep."
        )


def _label_format(source: OpenedInput, output: Output) -> str:
    """The format that --format names, if it suits the input, or else the input's usual one."""
    label_format = output.format or _usual_format(source)
    if label_format in RASTER_FORMATS and source.kind != "raster":
        raise ValueError(
            f"--format {label_format} is for rasters, and the input is a table: use parquet or csv."
        )
    if label_format == "geotiff":
        _check_is_map(source)
    if label_format in RASTER_FORMATS and output.with_names:
        raise ValueError("--with-names needs labels in a table: add --format parquet or csv.")
    return label_format


def _usual_format(source: OpenedInput) -> str:
    if source.kind != "raster":
        return "parquet"
    if source.format == "tiff":
        return "geotiff"
    if str(source.inputs[0]).lower().endswith((".nc", ".nc4")):
        return "netcdf"
    return "zarr"


def _check_is_map(raster: OpenedInput) -> None:
    """Raise unless the labels of this raster will have the dimensions that a GeoTIFF needs."""
    from daskclust.io.writers.geotiff import map_dimensions

    if raster.feature_dim:
        dims = raster.data.dims
    else:
        assert raster.columns, "the features of a Dataset are its variables"
        dims = raster.data[raster.columns[0]].dims
    feature_dims = as_list(raster.feature_dim)
    map_dimensions(raster.data, [dim for dim in dims if dim not in feature_dims])
