"""`daskclust predict --partition` beside faiss and pyarrow by hand.

    python -m benchmarks.partition sentences.parquet -k 100 10000 --copies 10

The file has a column `embedding`. The input is some copies of it, each with a little noise, and the
centres are random rows of that. Each side is a process on one thread, which reads the files, labels
the rows and writes all their columns into a folder for each cluster. The times are the processor's,
with the imports. Set OPENBLAS_CORETYPE as for `benchmarks.embeddings`.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

# This holds the whole table, and sorts it so that each cluster gets one file.
BY_HAND = """
import faiss, numpy as np, pyarrow.dataset as ds, pyarrow.parquet as pq
table = pq.read_table("rows", use_threads=False)
centers = np.load("centers.npy")
index = faiss.IndexFlatL2(centers.shape[1])
index.add(centers)
rows = table["embedding"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
distances, labels = index.search(rows, 1)
table = table.append_column("label", [labels[:, 0]]).append_column("score", [-distances[:, 0]])
options = ds.ParquetFileFormat().make_write_options(use_dictionary=["id", "text"])
ds.write_dataset(
    table.sort_by("label"), "out", format="parquet", file_options=options, partitioning=["label"],
    partitioning_flavor="hive", max_partitions=len(centers), use_threads=False,
)
"""
# A process of its own makes the model, since a child's peak of memory starts from its parent's.
MAKE_MODEL = """
import sys, daskclust, numpy as np
rows = daskclust.read("rows", columns=["embedding"])
k = int(sys.argv[1])
centers = rows.sample(frac=min(1.2 * k / len(rows) + 0.01, 1), random_state=0).compute()[:k]
model = daskclust.KMeans(k, init=centers.to_numpy(), max_iter=1).fit(centers)
model.save("model.json")
np.save("centers.npy", model.cluster_centers_.astype("f4"))
"""
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "DASK_NUM_WORKERS": "1"}


def write_copies(table: pa.Table, n_copies: int, folder: Path) -> None:
    folder.mkdir()
    values = table["embedding"].combine_chunks().flatten().to_numpy()
    position = table.schema.get_field_index("embedding")
    rng = np.random.default_rng(0)
    for copy in range(n_copies):
        noisy = values + 0.1 * values.std() * rng.standard_normal(len(values), np.float32)
        vectors = pa.FixedSizeListArray.from_arrays(noisy, len(values) // len(table))
        rows = table.set_column(position, "embedding", vectors)
        pq.write_table(rows, folder / f"{copy}.parquet", use_dictionary=False)


def measured(arguments: list[str], folder: Path) -> str:
    """Run Python with these arguments, and describe what that took and wrote."""
    process = subprocess.Popen(
        [sys.executable, *arguments],
        cwd=folder,
        env=os.environ | ONE_THREAD,
        stdout=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{arguments} failed.")
    n_files = len(list(folder.glob("out/**/part-*.parquet")))
    shutil.rmtree(folder / "out")
    seconds = usage.ru_utime + usage.ru_stime
    return f"{seconds:.1f} s, {usage.ru_maxrss / 1e6:.2f} GB, {n_files} files"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("-k", type=int, nargs="+", default=[100, 10_000])
    parser.add_argument("--copies", type=int, default=10)
    arguments = parser.parse_args()
    table = pq.read_table(arguments.file)
    keep = ",".join(table.column_names)
    predict = ["predict", "model.json", "rows", "--keep", keep, "--partition", "-o", "out"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_copies(table, arguments.copies, folder / "rows")
        for k in arguments.k:
            subprocess.run([sys.executable, "-c", MAKE_MODEL, str(k)], cwd=folder, check=True)
            print(f"k={k} daskclust:", measured(["-m", "daskclust", *predict], folder), flush=True)
            print(f"k={k} by hand:", measured(["-c", BY_HAND], folder), flush=True)


if __name__ == "__main__":
    main()
