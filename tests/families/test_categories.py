"""Categories: against a plain NumPy latent class model, and on the tables that users have."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.metrics import adjusted_rand_score
from support import quick, strict, three_methods

from daskclust import (
    TCLUST,
    DoubtfulResultWarning,
    KMeans,
    MergedTCLUST,
    TrimmedKMeans,
    load,
    read,
    select,
)

pytestmark = strict
WORDS = np.array(["red", "green", "it's"], object)


def table(n=900, n_text=4, apart=3.0, typical=0.85, seed=0):
    """Three segments, in two numbers and some text columns; and each row's segment."""
    rng = np.random.default_rng(seed)
    y = rng.choice(3, n, p=[0.5, 0.3, 0.2])
    columns = {"x": rng.normal(apart * y), "z": rng.normal(-apart * (y == 1))}
    for c in range(n_text):
        codes = np.where(rng.random(n) < typical, (y + c) % 3, rng.integers(3, size=n))
        columns[f"t{c}"] = WORDS[codes]
    return pd.DataFrame(columns), y


def log_densities(model, X):
    """The log of weight times density for each row and cluster, from public attributes alone."""
    logs = np.tile(np.log(model.weights_), (len(X), 1))
    numbers = X[model.center_columns_].to_numpy(float)
    if numbers.shape[1]:
        for j in range(model.n_clusters):
            normal = multivariate_normal(model.cluster_centers_[j], model.covariances_[j])
            logs[:, j] += normal.logpdf(numbers)
    for name, shares in model.category_shares_.items():
        logs += np.nan_to_num(np.log(shares.T.reindex(X[name]).to_numpy()))
    return logs


@pytest.mark.parametrize("assignment", ["hard", "soft"])
@pytest.mark.parametrize("numbers", [["x", "z"], []], ids=["mixed", "categories alone"])
def test_tclust_is_the_latent_class_model(assignment, numbers, tmp_path):
    X, y = table(n_text=6)
    X = X[[*numbers, *X.columns[2:]]]
    X.loc[::7, "t1"] = None
    model = quick(TCLUST, alpha=0, assignment=assignment, scale=None, max_ratio=1e3, tol=1e-12)
    model.fit(X)
    logs = log_densities(model, X)
    scores = logs.max(axis=1) if assignment == "hard" else logsumexp(logs, axis=1)
    assert_array_equal(model.labels_, logs.argmax(axis=1))
    assert_allclose(model.score_samples(X), scores)
    assert_allclose(model.log_likelihood_, scores.sum())
    assert_allclose(
        model.predict_proba(X), np.exp(logs - logsumexp(logs, axis=1, keepdims=True)), atol=1e-9
    )
    members = np.eye(3)[model.labels_] if assignment == "hard" else model.predict_proba(X)
    # The shares are a fixed point of the update, with one made-up row.
    for name, shares in model.category_shares_.items():
        cells = pd.get_dummies(X[name])[model.categories_[name]].to_numpy(float)
        counts = members.T @ cells + cells.sum(axis=0) / cells.sum()
        assert_allclose(shares, counts / counts.sum(axis=1, keepdims=True), atol=1e-5)
    assert adjusted_rand_score(y, model.labels_) > 0.95
    model.save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    assert loaded.summary() == model.summary()
    assert_array_equal(loaded.score_samples(X[X.columns[::-1]]), model.score_samples(X))


def test_kmeans_is_kmeans_on_one_column_a_value():
    X, _ = table()
    model = quick(KMeans).fit(X)
    unit = model._model.schema.category_unit
    spread = np.c_[X[["x", "z"]], unit * pd.get_dummies(X.iloc[:, 2:]).to_numpy(float)]
    centers = np.array([spread[model.labels_ == j].mean(axis=0) for j in range(3)])
    squares = ((spread[:, None] - centers) ** 2).sum(axis=2)
    assert_allclose(model.inertia_, squares.min(axis=1).sum())
    assert_allclose(model.transform(X) ** 2, squares)
    assert_allclose(unit**2, X[["x", "z"]].var(ddof=0).median())


@three_methods
def test_files_whose_dictionaries_differ_give_the_fit_of_one_frame(method, tmp_path):
    X = table()[0].sort_values("t0", ignore_index=True).assign(member=lambda X: X["x"] > 2)
    for part, rows in enumerate(np.array_split(np.arange(len(X)), 4)):
        X.iloc[rows].astype({"t0": "category"}).to_parquet(
            tmp_path / f"{part}.parquet", index=False
        )
    X.to_csv(tmp_path / "rows.csv", index=False)
    whole = quick(method).fit(X)
    assert whole.categories_["member"] == [False, True]
    for other in (read(tmp_path / "*.parquet"), read(tmp_path / "rows.csv"), dd.from_pandas(X, 7)):
        model = quick(method).fit(other)
        assert_array_equal(model.labels_.compute(), whole.labels_)
        assert_array_equal(whole.predict(other, trim=False).compute(), whole.predict(X, trim=False))


def test_passes_sum_what_memory_does(monkeypatch):
    X, _ = table(20_000, apart=1.5)
    X.loc[::9, "x"] = np.nan
    whole = quick(TCLUST, missing="partial").fit(X)
    monkeypatch.setattr("daskclust.engine.data.PILOT_ROWS", 3000)
    model = TCLUST(init=whole, missing="partial").fit(dd.from_pandas(X, 5))
    assert model.n_passes_ <= 6
    assert model.log_likelihood_ == pytest.approx(whole.log_likelihood_, rel=2e-3)
    assert (model.labels_.compute() == -1).sum() == model.n_trimmed_ == 1000


def test_what_is_no_category_is_listed_and_rare_values_are_pooled():
    X, _ = table()
    X["name"] = [f"person {i}" for i in range(len(X))]
    X["day"] = pd.date_range("2020-01-01", periods=len(X))
    X.loc[:3, "t0"] = ["a", "b", "c", "a"]
    model = quick(TCLUST).fit(X)
    assert model.categories_["t0"] == ["green", "it's", "red", "(other)"]
    assert set(model.summary()["left_out"]) == {"name", "day"}
    assert_array_equal(
        model.predict(X.drop(columns=["name", "day"]), trim=False)[model.labels_ >= 0],
        model.labels_[model.labels_ >= 0],
    )
    numbers = quick(TCLUST, categorical=None).fit(X)
    assert numbers.categories_ == {}
    assert numbers.log_likelihood_ == quick(TCLUST).fit(X[["x", "z"]]).log_likelihood_


def test_a_new_value_drops_out_with_a_note():
    X, _ = table()
    model = quick(TCLUST).fit(X)
    new = X.copy()
    new.loc[:4, "t2"] = "violet"
    missing = X.copy()
    missing.loc[:4, "t2"] = None
    with pytest.warns(DoubtfulResultWarning, match="5 rows in 't2'"):
        assert_array_equal(model.predict(new), model.predict(missing))
    assert_array_equal(model.score_samples(new), model.score_samples(missing))


@three_methods
def test_an_unrelated_category_makes_no_clusters(method):
    X, _ = table(n_text=0, apart=2.0)
    with_noise = X.assign(noise=np.random.default_rng(1).choice(["a", "b"], len(X)))
    model = quick(method, 4, scale="standard", n_init=20).fit(with_noise)
    assert model.category_shares_["noise"].to_numpy().min() > 0.3


def test_named_columns_of_numbers_and_of_an_array():
    X, y = table(apart=0.0, n_text=5)
    codes = X.replace({word: 10.0 * i for i, word in enumerate(WORDS)}).astype(float)
    for data, named in ((codes, list(X.columns[2:])), (codes.to_numpy(), [2, 3, 4, 5, 6])):
        model = quick(TCLUST, alpha=0, categorical=named, n_init=12).fit(data)
        assert list(model.categories_.values()) == [[0, 10, 20]] * 5
        assert adjusted_rand_score(y, model.labels_) > 0.9
    with pytest.raises(ValueError, match=r"categorical names the columns \['plan'\]"):
        KMeans(categorical=["plan"]).fit(X)


def test_every_option_takes_categories(tmp_path):
    X, y = table(apart=4.0)
    first = quick(TCLUST).fit(X)
    for model in (
        TCLUST(init=first),
        TCLUST(init=first.cluster_centers_, covariance="diag"),
        quick(TCLUST, alpha="auto", covariance="tied", checkpoint=tmp_path / "fit"),
        quick(TCLUST, covariance="lowrank", rank=1, restriction="deter"),
        quick(TrimmedKMeans, alpha="auto"),
        KMeans(3, init=first),
        select(X, (2, 3, 4), 0.05, random_state=0, n_init=4).best_,
    ):
        labels = model.fit(X, sample_weight=np.full(len(X), 0.25)).labels_
        assert adjusted_rand_score(y[labels >= 0], labels[labels >= 0]) > 0.95
    seeded = KMeans(3, init="exact-k-means++", random_state=0).fit(X)
    assert seeded.category_shares_["t0"].shape == (3, 3)
    assert KMeans(150, n_init=1, random_state=0).fit(table(20_000)[0]).cluster_sizes_.min() > 0
    assert "t0 = " in "".join(first.outliers(X, 40)["why"])


@pytest.mark.parametrize("n", [2, 3, 6])
def test_a_few_related_values_are_so_many_clusters(n):
    groups = np.random.default_rng(0).integers(n, size=900)
    table = pd.DataFrame(
        {"a": np.array(list("abcdef"))[groups], "b": np.array(list("uvwxyz"))[groups]}
    )
    sizes = MergedTCLUST(random_state=0).fit(table).cluster_sizes_
    assert sorted(sizes) == sorted(np.bincount(groups))


@pytest.mark.parametrize("method", [KMeans, TCLUST])
def test_a_model_of_categories_alone_is_a_start(method):
    X = table(apart=0.0, n_text=5)[0].select_dtypes(exclude="number")
    first = quick(method).fit(X)
    assert (method(3, init=first).fit(X).labels_ == first.labels_).mean() > 0.98
