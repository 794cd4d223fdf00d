"""`daskclust generate`."""

import posixpath
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count
from pathlib import PurePath
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from daskclust.cli import display
from daskclust.cli.files import checked_destination
from daskclust.cli.flags.shared import Json, Overwrite, StorageOption, option
from daskclust.cli.flags.values import storage_options
from daskclust.io.credentials import redacted

if TYPE_CHECKING:
    from dask.array import Array

    from daskclust.datasets import Truth
    from daskclust.io.writers import Destination, Staging

EXAMPLES = ["generate --rows 1e7 --features 10 -k 5 -o data.parquet"]

_TABLE_FORMATS = ("parquet", "csv")
_ARRAY_FORMATS = ("npy", "zarr")

DataFile = Annotated[
    str,
    option(
        "Output",
        "The file to write. Its ending chooses the format: .parquet, .csv, .npy or .zarr.",
        "-o",
        "--output",
        metavar="FILE_OR_URL",
    ),
]
TruthFile = Annotated[
    str | None,
    option(
        "Output",
        "Also write the true labels, with -1 for noise, to this other file.",
        "--truth",
        metavar="FILE",
    ),
]


def _whole_number(text: str) -> int:
    """Parse a whole number, which may be written as 1e9 or 1_000_000."""
    number = float(text)
    if not number.is_integer():
        raise ValueError(text)
    return int(number)


@dataclass(frozen=True, kw_only=True)
class DataFlags:
    """The flags for the parameters of `make_contaminated`."""

    rows: Annotated[
        int,
        option(
            "Data",
            "The number of rows, such as 1e9. By default, 100,000.",
            "-n",
            "--rows",
            parser=_whole_number,
            metavar="N",
        ),
    ] = 100_000
    features: Annotated[
        int,
        option(
            "Data", "The number of columns, named x0, x1, ... By default, 10.", "-p", "--features"
        ),
    ] = 10
    n_clusters: Annotated[
        int, option("Data", "The number of clusters. By default, 5.", "-k", "--n-clusters")
    ] = 5
    noise: Annotated[
        float, option("Data", "The share of rows that are uniform noise. By default, 0.05.")
    ] = 0.05
    separation: Annotated[
        float,
        option(
            "Data",
            "The distance between the two closest centres. By default, 15. The standard "
            "deviations are 0.6 to 1.5.",
        ),
    ] = 15.0
    shuffle: Annotated[
        bool, option("Data", "Mix the rows (the default), or store them by cluster.")
    ] = True
    float32: Annotated[bool, option("Data", "Write single precision.", "--float32")] = False
    chunk_rows: Annotated[
        int | None,
        option(
            "Data", "The rows in a Parquet row group or a Zarr chunk. By default, 32 MiB of them."
        ),
    ] = None
    seed: Annotated[int | None, option("Data", "The same seed gives the same rows.", min=0)] = None


class _File(NamedTuple):
    """A file to write, in a folder that has been checked."""

    array: "Array"
    destination: "Destination"
    name: str
    format: str


def run(
    *,
    data_file: DataFile,
    data: DataFlags,
    truth_file: TruthFile = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    storage_option: StorageOption = None,
) -> None:
    """Write test data of any size: Gaussian clusters amid uniform noise."""
    from daskclust.datasets import make_contaminated

    X, labels, truth = make_contaminated(
        data.rows,
        data.features,
        data.n_clusters,
        data.noise,
        separation=data.separation,
        shuffle=data.shuffle,
        dtype="float32" if data.float32 else "float64",
        chunk_rows=data.chunk_rows,
        random_state=data.seed,
    )
    storage = storage_options(storage_option, [data_file, truth_file or ""])
    files = [_checked_file(X, data_file, [], overwrite, storage)]
    if truth_file:
        files.append(_checked_file(labels, truth_file, [data_file], overwrite, storage))

    # Neither file appears until both are written.
    with ExitStack() as stack:
        for file in files:
            staging = stack.enter_context(file.destination.publishing([file.name]))
            _write(file, staging)
    _print_truth(truth, data, redacted(data_file), as_json)


def _checked_file(
    array: "Array", path: str, protected: list[str], overwrite: bool, storage: dict[str, Any]
) -> _File:
    folder, name = posixpath.split(path.rstrip("/"))
    format = PurePath(name).suffix.lower().removeprefix(".")
    if format not in (*_TABLE_FORMATS, *_ARRAY_FORMATS):
        raise ValueError(f"{path} names no format: end it in .parquet, .csv, .npy or .zarr.")
    destination = checked_destination(folder or ".", [name], protected, overwrite, storage)
    return _File(array, destination, name, format)


def _write(file: _File, staging: "Staging") -> None:
    from daskclust.io.writers import write_array, write_table

    array = file.array
    with display.bar("Writing", array.npartitions) as show_done:
        n_done = count(1)

        def advance(chunk: object) -> None:
            show_done(next(n_done))

        if file.format in _ARRAY_FORMATS:
            write_array(array, staging, file.name, file.format, on_chunk=advance)
            return
        if array.ndim == 1:
            # A named field becomes the name of the table's one column.
            array = array.astype([("label", array.dtype)])
        with staging.open(file.name) as stream:
            write_table(array, stream, file.format, on_chunk=advance)


def _print_truth(truth: "Truth", data: DataFlags, path: str, as_json: bool) -> None:
    if as_json:
        result = {
            "output": path,
            "n_rows": data.rows,
            "cluster_sizes": truth.sizes.tolist(),
            "n_noise": truth.n_noise,
            "cluster_centers": truth.centers.tolist(),
            "covariances": truth.covariances.tolist(),
        }
        display.print_json(result)
    else:
        print(
            f"Wrote {data.rows:,} × {data.features} to {path}: "
            f"{data.n_clusters} clusters, {truth.n_noise:,} noise rows."
        )
