"""The commands, each beside a short script of pandas and scikit-learn. Both start a process."""

import os
import pickle
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn import cluster, mixture

from benchmarks.calls.races import (
    FITTED_ROWS,
    TABLE,
    Call,
    Race,
    Shape,
    folder,
    merged_pair,
    rows,
)
from daskclust import TCLUST, KMeans

ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "DASK_NUM_WORKERS": "1"}
READ = "import pickle, pandas as pd; X = pd.read_parquet('data.parquet')\n"
WRITE = "pd.DataFrame({{'label': labels}}).to_parquet('labels.parquet')\n"
# This is the least that a report is: two pictures, and a table of the clusters.
REPORT = """
from matplotlib.figure import Figure; from sklearn.decomposition import PCA
points = PCA(2).fit_transform(X[:5000])
figure = Figure(); figure.subplots().scatter(*points.T, c=labels[:5000], s=4); figure.savefig('a')
means = X.groupby(labels).mean(); means.to_html('report.html')
figure = Figure(); figure.subplots().imshow(means); figure.savefig('b')
"""
SAVE = "pickle.dump(model, open('saved.pickle', 'wb'))\n"
RESULTS = WRITE + SAVE + REPORT


def write_data_and_models(shape: Shape, n_rows: int) -> None:
    """Write the data, and the fitted models of both sides."""
    pd.DataFrame(rows(shape, n_rows)).add_prefix("c").to_parquet(folder() / "data.parquet")
    old = pd.DataFrame(rows(shape, FITTED_ROWS, seed=1)).add_prefix("c")
    kmeans = KMeans(shape.k, random_state=0).fit(old)
    kmeans.save(folder() / "kmeans.json")
    TCLUST(shape.k, init=kmeans.cluster_centers_).fit(old).save(folder() / "tclust.json")
    merged, _ = merged_pair(shape)
    merged.save(folder() / "merged.json")
    peers = {
        "mixture": mixture.GaussianMixture(shape.k, random_state=0).fit(old),
        "batches": cluster.MiniBatchKMeans(shape.k, random_state=0).partial_fit(old),
        "tree": (merged.linkage_, merged.components_.cluster_centers_),
    }
    for name, peer in peers.items():
        (folder() / f"{name}.pickle").write_bytes(pickle.dumps(peer))


def write_labels(shape: Shape, n_rows: int) -> None:
    """Label two months of rows by command. A tenth of the keys leave, and as many are new."""
    write_data_and_models(shape, FITTED_ROWS)
    for seed, month in enumerate(("december", "january")):
        table = pd.DataFrame(rows(shape, n_rows, seed)).add_prefix("c")
        table["id"] = np.random.default_rng(seed).permutation(n_rows) + seed * n_rows // 10
        table.to_parquet(folder() / "month.parquet")
        arguments = f"predict kmeans.json month.parquet --keep id -o {month} --overwrite"
        run_python("-m", "daskclust", *arguments.split())


class Command(NamedTuple):
    """Our arguments, the peer's script, the sizes, and what writes the input of both.

    {k}, {p} and {n} are filled in for both.
    """

    arguments: str
    script: str
    sizes: tuple[int, ...]
    write_inputs: Callable[[Shape, int], None] = write_data_and_models


COMMANDS = {
    "fit, k-means": Command(
        "fit data.parquet -k {k} --method kmeans -o out --overwrite",
        READ + "from sklearn.cluster import KMeans\n"
        "model = KMeans({k}, n_init=10).fit(X); labels = model.labels_\n" + RESULTS,
        (1000, 500_000),
    ),
    "fit, TCLUST": Command(
        "fit data.parquet -k {k} --method tclust -o out --overwrite",
        READ + "from sklearn.mixture import GaussianMixture\n"
        "model = GaussianMixture({k}, n_init=10); labels = model.fit_predict(X)\n" + RESULTS,
        (1000, 30_000),
    ),
    "fit, no k": Command(
        "fit data.parquet -o out --overwrite",
        READ + "from sklearn.cluster import HDBSCAN\n"
        "model = HDBSCAN(); labels = model.fit_predict(X)\n" + RESULTS,
        (1000, 20_000),
    ),
    "select": Command(
        "select data.parquet -k 2-4 --alpha 0.05 --max-ratio 12 -o out --overwrite",
        READ + "from sklearn.mixture import GaussianMixture\n"
        "models = [GaussianMixture(k, n_init=10).fit(X) for k in (2, 3, 4)]\n"
        "model = min(models, key=lambda m: m.bic(X)); labels = model.predict(X)\n" + RESULTS,
        (1000, 30_000),
    ),
    "predict": Command(
        "predict tclust.json data.parquet -o new --overwrite",
        READ + "labels = pickle.load(open('mixture.pickle', 'rb')).predict(X)\n" + WRITE,
        (1000, 1_000_000),
    ),
    "update": Command(
        "update kmeans.json data.parquet",
        READ + "model = pickle.load(open('batches.pickle', 'rb')).partial_fit(X)\n" + SAVE,
        (1000, 1_000_000),
    ),
    "compare": Command(
        "compare december january --on id -o moves --overwrite",
        "import pandas as pd; months = 'december', 'january'\n"
        "old, new = (pd.read_parquet(f'{{name}}/labels.parquet') for name in months)\n"
        "both = old[['id', 'label']].merge(new[['id', 'label']], 'outer', on='id')\n"
        "counts = both.value_counts(['label_x', 'label_y'], dropna=False); print(counts)\n"
        "both.to_csv('moves.csv', index=False); counts.to_csv('counts.csv')",
        (1000, 1_000_000),
        write_labels,
    ),
    "cut": Command(
        "cut merged.json -k 4 -o cut --overwrite",
        "import pickle, pandas as pd; from scipy.cluster.hierarchy import cut_tree\n"
        "linkage, centers = pickle.load(open('tree.pickle', 'rb')); model = cut_tree(linkage, 4)\n"
        "print(pd.DataFrame(centers).groupby(model.ravel()).mean())\n" + SAVE,
        (FITTED_ROWS,),
    ),
    "sql": Command(
        "sql kmeans.json --table rows",
        "import pickle; centers = pickle.load(open('batches.pickle', 'rb')).cluster_centers_\n"
        "print([' + '.join(f'pow(c{{a}} - {{x}}, 2)' for a, x in enumerate(c)) for c in centers])",
        (FITTED_ROWS,),
    ),
    "generate": Command(
        "generate --rows {n} --features {p} -k {k} -o made.parquet --overwrite",
        "import pandas as pd; from sklearn.datasets import make_blobs\n"
        "X, _ = make_blobs({n}, {p}, centers={k})\n"
        "pd.DataFrame(X).add_prefix('c').to_parquet('blobs.parquet')",
        (1000, 1_000_000),
    ),
}


def run_python(*arguments: str) -> None:
    environment = os.environ | ONE_THREAD
    # pip has compiled the peers' source. Ours must not be compiled anew in each turn either.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, *arguments]
    subprocess.run(command, cwd=folder(), env=environment, check=True, capture_output=True)


def processes(command: Command, shape: Shape, n_rows: int) -> tuple[Call, Call]:
    command.write_inputs(shape, n_rows)
    sizes = {"k": shape.k, "p": shape.p, "n": n_rows}
    arguments = shlex.split(command.arguments.format(**sizes))
    ours = partial(run_python, "-m", "daskclust", *arguments)
    return ours, partial(run_python, "-c", command.script.format(**sizes))


def races() -> Iterator[Race]:
    for name, command in COMMANDS.items():
        for n_rows in command.sizes:
            yield Race(f"daskclust {name}", TABLE, n_rows, partial(processes, command))
