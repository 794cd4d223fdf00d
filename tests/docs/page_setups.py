"""The data for the manual's examples, where a page downloads it or takes it for granted."""

import os
import shutil
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

import daskclust
from daskclust.datasets import make_contaminated


class Session:
    """The state of a page while it runs."""

    def __init__(self, request):
        self.request = request
        self.variables = {"__name__": "__main__"}
        # A setup clears this if it gives other data than the page's, which prints other results.
        self.has_the_pages_data = True

    def __enter__(self):
        self.settings = dask.config.set(daskclust=dict(dask.config.get("daskclust", {})))
        return self

    def __exit__(self, *error):
        self.settings.__exit__(*error)

    @property
    def reference(self):
        """The folder of public data sets. The page is skipped if that is absent."""
        return self.request.getfixturevalue("reference")


def planted(n_rows, n_columns, n_clusters):
    rows, _, _ = make_contaminated(n_rows, n_columns, n_clusters, random_state=0)
    return pd.DataFrame(np.asarray(rows)).add_prefix("x")


def sentences(n_rows=1200, n_subjects=12):
    """A table of texts and their vectors, on subjects that each have their own words."""
    rng = np.random.default_rng(0)
    subjects = rng.integers(n_subjects, size=n_rows)
    words = ["".join(letters) for letters in rng.choice(list("abcdefgh"), (100 * n_subjects, 6))]
    texts = [" ".join(rng.choice(words[subject::n_subjects], 8)) for subject in subjects]
    vectors = rng.normal(size=(n_rows, 40)) + 8 * np.eye(40)[subjects]
    return pd.DataFrame({"id": range(n_rows), "text": texts, "embedding": list(vectors)})


def cdnow(session):
    pytest.importorskip("duckdb")
    for month in ("december", "january", "june"):
        shutil.copy(session.reference / f"labelled/tables/rfm_{month}.parquet", f"{month}.parquet")


def wordnet(session):
    """Use the tutorial's files if DASKCLUST_WORDNET names their folder, or else made-up ones."""
    folder = os.environ.get("DASKCLUST_WORDNET")
    if folder:
        for name in ("definitions.parquet", "sentences.parquet"):
            shutil.copy(Path(folder) / name, name)
        return
    table = sentences(8400)  # Fewer rows would not give 100 topics.
    table.to_parquet("sentences.parquet")
    table[["text"]].head(1000).to_parquet("definitions.parquet")
    session.has_the_pages_data = False


def small_file(session):
    planted(5000, 10, 5).to_parquet("big.parquet")
    session.has_the_pages_data = False


def flights(session):
    rng = np.random.default_rng(0)
    n_rows = 300
    distance = rng.choice([200, 700, 1400, 2500], n_rows) * rng.lognormal(0, 0.05, n_rows)
    delay = rng.exponential(20, n_rows) - 10
    delay[::50] = np.nan
    table = {
        "dep_delay": delay,
        "arr_delay": delay + rng.normal(0, 10, n_rows),
        "air_time": distance / 8 * rng.lognormal(0, 0.05, n_rows),
        "distance": distance,
    }
    for name in ("carrier", "origin", "dest", "tailnum"):
        table[name] = rng.choice(["A", "B", "C"], n_rows)
    pd.DataFrame(table).to_parquet("flights.parquet")


def _shuttle(session):
    with np.load(session.reference / "real/shuttle.npz") as data:
        table = pd.DataFrame(data["X"][:2000]).add_prefix("sensor")
    table.reset_index(names="id").to_parquet("shuttle.parquet")


def _batches_and_sensors(session):
    _shuttle(session)
    session.variables["batches"] = np.array_split(planted(900, 3, 4).to_numpy(), 3)


def _customers(session):
    table = planted(600, 3, 4).reset_index(names="id")
    table.to_csv("customers.csv", index=False)
    anndata = pytest.importorskip("anndata")
    cells = anndata.AnnData(obsm={"X_pca": planted(600, 5, 8).to_numpy()}, shape=(600, 0))
    texts = sentences()["text"]
    session.variables.update(
        daskclust=daskclust, adata=cells, texts=texts, TfidfVectorizer=TfidfVectorizer
    )


def _customers_file(session):
    planted(300, 2, 3).to_parquet("customers.parquet")


def _sparse_rows(session):
    rows = TfidfVectorizer().fit_transform(sentences()["text"])
    session.variables["adata"] = sparse.csr_matrix(rows)


def _data_file(session):
    planted(2000, 4, 5).to_parquet("data.parquet")


def _saved_model(session):
    Path("out").mkdir()
    daskclust.KMeans(3, random_state=0).fit(planted(300, 2, 3)).save("out/model.json")


def _estimators(session):
    session.variables["TCLUST"] = daskclust.TCLUST


# These pages speak of files or variables that a reader would have already.
BEFORE_PAGE = {
    "docs/cluster.md": _data_file,
    "docs/covariances.md": _estimators,
    "docs/data.md": _customers,
    "docs/embeddings.md": wordnet,
    "docs/index.md": _customers_file,
    "docs/merged.md": _sparse_rows,
    "docs/recipes.md": _batches_and_sensors,
    "docs/sql.md": _saved_model,
}
