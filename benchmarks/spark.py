"""k-means on Parquet, beside Spark MLlib's. It needs Java and `pip install pyspark`.

    python -m benchmarks.spark glove.npy -k 1024 --threads 2

The rows of the NPY file are written as Parquet, with a column of vectors, and both libraries fit
that at their defaults. A time is the wall's. It includes reading the files, and leaves out the
start of Java and a first small fit, in which each compiles its code. Spark keeps the rows in memory
if they fit there; daskclust reads them on each pass. Spark uses the system's BLAS, so install
OpenBLAS: it warns of libblas.so.3 when it has to do without.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import dask
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from threadpoolctl import threadpool_limits

import daskclust
from benchmarks.contenders import our_fit
from benchmarks.objectives import Fit, objective

COLUMN = "vector"
LOOPBACK = "127.0.0.1"
FILE_BYTES = 2**25


def write_parquet(X: np.ndarray, folder: Path, threads: int) -> Path:
    """Write the rows in enough files for every thread, and return their folder."""
    folder.mkdir()
    for number, rows in enumerate(np.array_split(X, max(threads, X.nbytes // FILE_BYTES))):
        vectors = pa.FixedSizeListArray.from_arrays(rows.ravel(), X.shape[1])
        pq.write_table(pa.table({COLUMN: vectors}), folder / f"{number:05}.parquet")
    return folder


@contextmanager
def local_spark(threads: int, memory: str, scratch: Path) -> Iterator[Any]:
    """A session in local mode, which no other machine can reach."""
    from pyspark.sql import SparkSession

    os.environ["SPARK_LOCAL_IP"] = LOOPBACK
    settings = {
        "spark.driver.bindAddress": LOOPBACK,
        "spark.driver.host": LOOPBACK,
        "spark.driver.memory": memory,
        "spark.local.dir": str(scratch),
        "spark.sql.warehouse.dir": str(scratch / "warehouse"),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    with (
        SparkSession.builder.master(f"local[{threads}]")
        .config(map=settings)
        .getOrCreate() as session
    ):
        yield session


def mllib(session: Any, folder: Path, k: int) -> Fit:
    """MLlib's k-means‖ and up to 20 steps. Its fit ends by counting the rows of each cluster."""
    from pyspark.ml.clustering import KMeans
    from pyspark.ml.functions import array_to_vector

    # MLlib refuses arrays that may hold nulls, and Spark takes all those in Parquet for such.
    rows = session.read.parquet(str(folder)).select(array_to_vector(COLUMN).alias("features"))
    model = KMeans(k=k, seed=0).fit(rows)
    return Fit(np.array(model.clusterCenters()), steps=model.summary.numIter)


def ours(folder: Path, k: int) -> Fit:
    return our_fit(daskclust.read(str(folder)), k, "KMeans")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.spark",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("rows", type=Path, help="an NPY file of rows by columns")
    parser.add_argument("-k", type=int, required=True, help="the number of clusters")
    parser.add_argument("--threads", type=int, default=1, help="for each library")
    parser.add_argument("--memory", default="4g", help="for Java's heap")
    parser.add_argument(
        "--scratch", type=Path, help="a disk for the Parquet files, and for what Spark spills"
    )
    return parser.parse_args()


def main() -> None:
    options = parse()
    if find_spec("pyspark") is None:
        sys.exit("This benchmark needs Java and pyspark: pip install pyspark")
    X = np.load(options.rows, mmap_mode="r")
    k = options.k
    threads = options.threads
    with (
        tempfile.TemporaryDirectory(prefix="daskclust-benchmarks-", dir=options.scratch) as scratch,
        local_spark(threads, options.memory, Path(scratch)) as session,
        threadpool_limits(threads),
        dask.config.set(scheduler="threads", num_workers=threads),
    ):
        few = write_parquet(X[: 20 * k], Path(scratch, "few"), threads)
        folder = write_parquet(X, Path(scratch, "all"), threads)
        print(f"{len(X):,} rows of {X.shape[1]} columns, k={k:,}, threads={threads}")
        libraries = {"daskclust": ours, f"Spark {session.version}": partial(mllib, session)}
        for name, fit in libraries.items():
            fit(few, k)
            began = time.perf_counter()
            result = fit(folder, k)
            seconds = time.perf_counter() - began
            cost = -objective(X, result)
            print(f"{name}: {seconds:.2f} s, {result.steps} steps, inertia {cost:.6g}", flush=True)


if __name__ == "__main__":
    main()
