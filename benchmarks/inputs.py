"""On each kind of input, a fit's peak memory and a pass's time.

python -m benchmarks.inputs [--chunks 30] [KIND ...]
python -m benchmarks.inputs --time [--chunks 30] [KIND ...]
"""

import argparse
import multiprocessing
import os
import re
import tempfile
import time
import timeit
import warnings
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pyarrow import csv, feather, json
from scipy import sparse

import daskclust

warnings.filterwarnings("ignore", "max_iter")  # a few steps are enough here

# With these columns and rows, a chunk of float32 has 32 MiB.
WIDTH = 64
ROWS = 2**17
NAMES = [f"c{j}" for j in range(WIDTH)]
START = np.arange(2.0).repeat(WIDTH).reshape(2, WIDTH) * 8


def chunk(number):
    rng = np.random.default_rng(number)
    noise = rng.integers(0, 2, (ROWS, WIDTH), "i1")
    clusters = rng.integers(0, 2, (ROWS, 1), "i1")
    return (noise + 8 * clusters).astype("f4")


def plain(n):
    return da.concatenate(
        [da.from_delayed(dask.delayed(chunk)(i), (ROWS, WIDTH), "f4") for i in range(n)]
    )


def batches(n):
    tables = (pa.record_batch(list(chunk(i).T), NAMES) for i in range(n))
    return pa.RecordBatchReader.from_batches(pa.schema(dict.fromkeys(NAMES, pa.float32())), tables)


def write_batches(writer, path, reader):
    with writer(path, reader.schema) as file:
        for batch in reader:
            file.write_batch(batch)


def write_parquet(path, n):
    write_batches(pq.ParquetWriter, path, batches(n))


def write_vectors(path, n):
    lists = (pa.FixedSizeListArray.from_arrays(chunk(i).ravel(), WIDTH) for i in range(n))
    schema = pa.schema({"emb": pa.list_(pa.float32(), WIDTH)})
    reader = pa.RecordBatchReader.from_batches(
        schema, (pa.record_batch([each], schema) for each in lists)
    )
    write_batches(pq.ParquetWriter, path, reader)


def write_json(path, n):
    import polars as pl

    with open(path, "wb") as file:
        for batch in batches(n):
            pl.from_arrow(batch).cast(pl.Int8).write_ndjson(file)


def write_csv(path, n):
    write_batches(csv.CSVWriter, path, batches(n))


def write_npy(path, n):
    with open(path, "wb") as file:
        np.save(file, plain(n).compute())


def write_hdf5(path, n):
    plain(n).to_hdf5(path, "X")


def write_netcdf(path, n):
    import xarray as xr

    xr.DataArray(plain(n), dims=("row", "feature"), name="X").to_netcdf(path, engine="h5netcdf")


def write_delta(path, n):
    from deltalake import write_deltalake

    write_deltalake(path, batches(n))


def write_geotiff(path, n):
    import rasterio

    shape = {"height": 256 * n, "width": 512, "count": WIDTH, "dtype": "float32", "tiled": True}
    with rasterio.open(
        path, "w", "GTiff", transform=rasterio.Affine.scale(30, -30), **shape
    ) as file:
        for i in range(n):
            file.write(
                chunk(i).T.reshape(WIDTH, 256, 512), window=((256 * i, 256 * (i + 1)), (0, 512))
            )


def write_h5ad(path, n):
    import anndata

    X = sparse.vstack([sparse.csr_matrix(chunk(i)) for i in range(n)])
    anndata.AnnData(X, var=pd.DataFrame(index=NAMES)).write_h5ad(path)


def write_fcs(path, n):
    from array import array

    import flowio

    os.mkdir(path)
    for i in range(n):
        with open(f"{path}/{i}.fcs", "wb") as file:
            flowio.create_fcs(file, array("f", chunk(i).tobytes()), NAMES)


def polars_query(path, n):
    import polars as pl

    return pl.scan_parquet(path)


def duckdb_query(path, n):
    import duckdb

    return duckdb.read_parquet(path)


def read(path, n):
    return daskclust.read(path)


# How each kind is written, if it is a file, and how it is opened.
KINDS = {
    "plain": (None, lambda path, n: plain(n)),
    "parquet": (write_parquet, read),
    "polars": (write_parquet, polars_query),
    "duckdb": (write_parquet, duckdb_query),
    "dataset": (write_parquet, lambda path, n: ds.dataset(path)),
    "stream": (None, lambda path, n: batches(n)),
    "ipc": (lambda path, n: write_batches(pa.ipc.new_file, path, batches(n)), read),
    "jsonl": (write_json, read),
    "csv": (write_csv, read),
    "npy": (write_npy, read),
    "zarr": (lambda path, n: plain(n).to_zarr(path), read),
    "hdf5": (write_hdf5, read),
    "netcdf": (write_netcdf, read),
    "delta": (write_delta, read),
    "geotiff": (write_geotiff, read),
    "h5ad": (write_h5ad, read),
    "fcs": (write_fcs, read),
    "sparse": (None, lambda path, n: plain(n).map_blocks(sparse.csr_matrix)),
    "vectors": (write_vectors, read),
}


# Each format's own library reads all of it into one block of numbers, which is what a pass needs.
PLAIN_READS = {
    "parquet": lambda path: pq.read_table(path).to_pandas(),
    "ipc": lambda path: feather.read_table(path, memory_map=False).to_pandas(),
    "jsonl": lambda path: json.read_json(path).to_pandas(),
    "csv": lambda path: csv.read_csv(path).to_pandas(),
    "npy": np.load,
    "zarr": lambda path: import_module("zarr").open(path)[:],
    "hdf5": lambda path: import_module("h5py").File(path)["X"][:],
    "netcdf": lambda path: import_module("xarray").load_dataset(path, engine="h5netcdf"),
    "delta": lambda path: import_module("deltalake").DeltaTable(path).to_pandas(),
    "geotiff": lambda path: import_module("rasterio").open(path).read(),
    "h5ad": lambda path: import_module("anndata").read_h5ad(path).X.toarray(),
    "fcs": lambda path: [
        import_module("flowio").FlowData(file).as_array() for file in Path(path).iterdir()
    ],
    "vectors": pq.read_table,
}


def write(kind, path, n):
    if writer := KINDS[kind][0]:
        writer(path, n)


def fit(kind, path, n):
    """The centres, the processor time, and the process's peak memory in MB, on two threads."""
    started = time.process_time()
    with dask.config.set(num_workers=2):
        model = daskclust.KMeans(2, init=START, max_iter=1).fit(KINDS[kind][1](path, n))
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    return model.cluster_centers_, time.process_time() - started, peak / 1000


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def memory(kinds, n):
    print(f"{n * ROWS:,} rows of {WIDTH} columns, {n * ROWS * WIDTH * 4 / 1e6:,.0f} MB as float32")
    expected = None
    for kind in dict.fromkeys(["plain", *kinds]):
        with tempfile.TemporaryDirectory() as folder:
            path = f"{folder}/data"
            in_new_process(write, kind, path, n)
            centers, seconds, peak = in_new_process(fit, kind, path, n)
        if expected is None:
            expected = centers
        gap = np.abs(centers - expected).max()
        print(
            f"{kind:8} peak {peak:5.0f} MB, {seconds:5.1f} s, centres within {gap:.0e} of plain",
            flush=True,
        )


def least_time(work):
    """The processor time of the quickest of three calls."""
    return min(timeit.repeat(work, timer=time.process_time, repeat=3, number=1))


def times(kind, path):
    """The seconds of the library's read, of `read`, which makes any copy, and of one pass."""
    data = daskclust.read(path)
    data = data.data if hasattr(data, "coords") else data
    lengths = [dask.delayed(len)(chunk) for chunk in np.ravel(data.to_delayed())]
    works = (
        lambda: PLAIN_READS[kind](path),
        lambda: daskclust.read(path),
        lambda: dask.compute(lengths, scheduler="synchronous"),
    )
    return list(map(least_time, works))


def speed(kinds, n):
    print(f"{n * ROWS:,} rows of {WIDTH} columns; processor time, as a multiple of the library's")
    for kind in kinds:
        if kind not in PLAIN_READS:
            continue
        with tempfile.TemporaryDirectory() as folder:
            in_new_process(write, kind, f"{folder}/data", n)
            library, opening, one_pass = in_new_process(times, kind, f"{folder}/data")
        print(
            f"{kind:8} library {library:5.2f} s, opening {opening / library:5.2f}, "
            f"pass {one_pass / library:5.2f}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "kinds", nargs="*", default=list(KINDS), metavar="KIND", help=", ".join(KINDS)
    )
    parser.add_argument("--chunks", type=int, default=30)
    parser.add_argument(
        "--time", action="store_true", help="compare a pass with each library's own read"
    )
    options = parser.parse_args()
    if options.time:
        speed(options.kinds, options.chunks)
    else:
        memory(options.kinds, options.chunks)
