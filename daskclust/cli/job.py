"""What a command holds open while it works: a checked destination, a cluster and the input."""

import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, redirect_stdout, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from daskclust.cli import display
from daskclust.cli.grouping import split
from daskclust.cli.options import Computing, Output, Reading
from daskclust.cli.wording import flag, without_credentials

if TYPE_CHECKING:
    from daskclust.readers import Source
    from daskclust.writers import Destination

LABEL_FILES = {"parquet": "labels.parquet", "csv": "labels.csv", "zarr": "labels.zarr", "netcdf": "labels.nc"}


@dataclass(frozen=True)
class Job:
    """An open input, and what is to be written where. `files` are in the order in which they appear."""

    source: "Source"
    weights: Any
    inputs: list[str]  # free of credentials
    destination: "Destination"
    output: Output
    format: str
    files: list[str]

    def describe(self) -> dict[str, Any]:
        """The part of a result that says what was read and written."""
        where = without_credentials(self.output.output)
        return {"left_out": dict(self.source.left_out), "output": where, "files": self.files}


@contextmanager
def open_job(
    inputs: list[str],
    reading: Reading,
    output: Output,
    computing: Computing,
    *,
    files: Sequence[str] = (),
    protect: Sequence[str | None] = (),
    columns: Sequence[str] | None = None,
    weights: str | None = None,
) -> Iterator[Job]:
    """Check all that is quick to check, then open the input.

    `files` are written beside the labels, `protect` names other files that the command reads, and
    `columns` are the features when the user names none.
    """
    from daskclust.readers import open_source
    from daskclust.writers import Destination

    others = [path for path in protect if path]
    options = storage_options(
        reading.storage_option, [*inputs, *others, output.output, reading.temp_dir or ""]
    )
    destination = Destination(output.output, output.overwrite, options)
    destination.protect([*inputs, *others])
    destination.check([LABEL_FILES[output.format or "parquet"], *files])

    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))  # stdout is the result's alone
        client = stack.enter_context(_scheduler(computing))
        settings = asdict(reading) | {"na_values": split(reading.na_values), "storage_options": options}
        del settings["storage_option"], settings["columns"]
        opening = partial(open_source, inputs, keep=split(output.keep), **settings)
        with display.bar("Reading"):
            if reading.columns or (columns and _has_no_names(inputs, opening)):
                columns = split(reading.columns)
            if weights and columns and weights not in columns:
                columns = [*columns, weights]  # read and checked as any feature is
            source = stack.enter_context(opening(columns=columns or None))
        source, row_weights = _split_weights(source, weights) if weights else (source, None)
        format = _label_format(source, output.format)
        names = [LABEL_FILES[format], *files]
        destination.protect(map(str, source.inputs))  # what globs, folders and links turned out to hold
        destination.check(names)
        if computing.scheduler:
            _check_visible(client, source, options)
        shown = [without_credentials(path) for path in inputs]
        yield Job(source, row_weights, shown, destination, output, format, names)


def _has_no_names(inputs: list[str], opening: Callable[[], AbstractContextManager["Source"]]) -> bool:
    """Whether the input is a plain array, whose columns meet a model's by position."""
    if inputs[0].lower().rstrip("/").endswith((".npy", ".zarr", ".h5", ".hdf5")):  # quick to open twice
        with suppress(ValueError), opening() as source:
            return source.columns is None
    return False


def _split_weights(source: "Source", column: str) -> tuple["Source", Any]:
    if column not in getattr(source.with_keys, "columns", []):
        raise ValueError(
            f"--weights needs a table with a numeric column {column!r}, and the input is not one."
        )
    features = [name for name in source.data.columns if name != column]
    weights = source.with_keys[column].astype("float64")
    return replace(source, data=source.data[features], columns=features), weights


def storage_options(pairs: Sequence[str] | None, paths: Sequence[str]) -> dict[str, Any]:
    """Parse KEY=VALUE pairs. True, false and {JSON objects} are read as such; all else stays text."""
    if pairs and not any("://" in path for path in paths):
        raise ValueError("--storage-option applies to URLs, and this command has none.")
    options: dict[str, Any] = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not (key and equals):
            raise ValueError("Write --storage-option as KEY=VALUE, such as anon=true.")
        try:
            is_json = value.startswith("{") or value.lower() in ("true", "false")
            options[key] = json.loads(value if "{" in value else value.lower()) if is_json else value
        except json.JSONDecodeError as error:
            raise ValueError(f"The value of --storage-option {key} is not JSON: {error.msg}.") from None
    return options


def _scheduler(computing: Computing) -> AbstractContextManager[Any]:
    local = ("workers", "threads", "memory_limit")
    remote = ("wait", "tls_ca_file", "tls_cert", "tls_key")
    for name in local if computing.scheduler else remote:
        if getattr(computing, name) is not None:
            raise ValueError(f"{flag(name)} {'does not go with' if name in local else 'needs'} --scheduler.")
    if computing.memory_limit and not computing.workers:
        raise ValueError("--memory-limit applies to worker processes: add --workers N.")

    if computing.scheduler:
        from daskclust.cluster import remote_cluster

        files = {"ca_file": computing.tls_ca_file, "cert": computing.tls_cert, "key": computing.tls_key}
        for path in filter(None, files.values()):
            os.stat(path)  # the TLS library would not say which file is missing
        return remote_cluster(computing.scheduler, wait=computing.wait or 10.0, **files)
    if computing.workers:
        from daskclust.cluster import local_cluster

        return local_cluster(computing.workers, computing.memory_limit, computing.threads)

    import dask

    return dask.config.set({"num_workers": computing.threads} if computing.threads else {})


def is_raster(source: "Source") -> bool:
    return hasattr(source.data, "coords")


def _label_format(source: "Source", asked: str | None) -> str:
    if is_raster(source):
        from_netcdf = str(source.inputs[0]).lower().endswith((".nc", ".nc4"))
        return asked or ("netcdf" if from_netcdf else "zarr")
    if asked in ("zarr", "netcdf"):
        raise ValueError(f"--format {asked} is for rasters, and the input is a table: use parquet or csv.")
    return asked or "parquet"


def _check_visible(client: Any, source: "Source", options: dict[str, Any]) -> None:
    from daskclust.cluster import unseen_path

    if unseen := unseen_path(client, [str(path) for path in source.paths], options):
        path, worker = unseen
        if any(path.startswith(str(original)) for original in source.inputs):
            raise FileNotFoundError(
                f"Worker {worker} cannot see {path}, or sees another file there. Put the input on a disk "
                "that every worker mounts at this path, or at a URL for which they have credentials."
            )
        raise FileNotFoundError(
            f"Worker {worker} cannot see {path}, the parsed copy of the input. "
            "Pass --temp-dir with a shared folder or a URL that the workers can read."
        )
