"""`daskclust generate`."""

import posixpath
from contextlib import ExitStack
from itertools import count
from pathlib import PurePath
from typing import Annotated, Any

from daskclust.cli import display
from daskclust.cli.job import checked_destination
from daskclust.cli.options import Json, Overwrite, StorageOption, option
from daskclust.cli.parsing import storage_options
from daskclust.io.credentials import redacted

_FORMATS = ("parquet", "csv", "npy", "zarr")


def _count(text: str) -> int:
    """A whole number, which may be written as 1e9 or 1_000_000."""
    if not float(text).is_integer():
        raise ValueError(text)
    return int(float(text))


def generate(
    output: Annotated[
        str,
        option(
            "Output",
            "Ending in .parquet, .csv, .npy or .zarr.",
            "-o",
            "--output",
            metavar="FILE_OR_URL",
        ),
    ],
    rows: Annotated[
        int, option("Data", "Such as 1e9 (100,000).", "-n", "--rows", parser=_count, metavar="N")
    ] = 100_000,
    features: Annotated[int, option("Data", "Columns (10).", "-p", "--features")] = 10,
    n_clusters: Annotated[int, option("Data", "Clusters (5).", "-k", "--n-clusters")] = 5,
    noise: Annotated[
        float, option("Data", "The share of rows that are uniform noise (0.05).")
    ] = 0.05,
    separation: Annotated[
        float, option("Data", "Distance between the two closest centres (15).")
    ] = 15.0,
    shuffle: Annotated[
        bool, option("Data", "Mix the rows (the default), or store them by cluster.")
    ] = True,
    float32: Annotated[bool, option("Data", "Single precision.", "--float32")] = False,
    chunk_rows: Annotated[
        int | None, option("Data", "Rows in a chunk. By default, 32 MiB of them.")
    ] = None,
    seed: Annotated[int | None, option("Data", "The same seed gives the same rows.", min=0)] = None,
    truth: Annotated[
        str | None,
        option("Output", "Also write the true labels, to this other file.", metavar="FILE"),
    ] = None,
    overwrite: Overwrite = False,
    json: Json = False,
    storage_option: StorageOption = None,
) -> None:
    """Write test data of any size: Gaussian clusters amid uniform noise."""
    from daskclust.datasets import make_contaminated

    X, labels, planted = make_contaminated(
        rows,
        features,
        n_clusters,
        noise,
        separation=separation,
        shuffle=shuffle,
        dtype="float32" if float32 else "float64",
        chunk_rows=chunk_rows,
        random_state=seed,
    )
    files = [(output, X), *([(truth, labels)] if truth else [])]
    options = storage_options(storage_option, [path for path, _ in files])
    plans = []
    for path, array in files:
        folder, name = posixpath.split(path.rstrip("/"))
        if _format(name) not in _FORMATS:
            raise ValueError(f"{path} names no format: end it in .parquet, .csv, .npy or .zarr.")
        other = [output] if array is labels else []
        plans.append(
            (checked_destination(folder or ".", overwrite, options, other, [name]), name, array)
        )
    with ExitStack() as stack:
        for destination, name, array in plans:
            _write(array, stack.enter_context(destination.publishing([name])), name)

    shown = redacted(output)
    if json:
        parameters = {"cluster_centers": planted.centers, "covariances": planted.covariances}
        counts = {
            "n_rows": rows,
            "cluster_sizes": planted.sizes.tolist(),
            "n_noise": planted.n_noise,
        }
        display.print_json(
            {"output": shown} | counts | {key: a.tolist() for key, a in parameters.items()}
        )
    else:
        print(
            f"Wrote {rows:,} × {features} to {shown}: {n_clusters} clusters, {planted.n_noise:,} noise rows."
        )


def _format(name: str) -> str:
    return PurePath(name).suffix.lower().removeprefix(".")


def _write(array: Any, staging: Any, name: str) -> None:
    from daskclust.io.writers import write_array, write_table

    with display.bar("Writing", array.npartitions) as show:
        n_done = count(1)

        def advance(chunk: Any) -> None:
            show(next(n_done))

        if _format(name) in ("npy", "zarr"):
            write_array(array, staging, name, _format(name), on_chunk=advance)
            return
        if array.ndim == 1:
            array = array.astype([("label", array.dtype)])
        with staging.open(name) as file:
            write_table(array, file, _format(name), on_chunk=advance)
