"""`partial_fit` and `daskclust update`."""

import json
import pickle
from pathlib import Path
from unittest.mock import Mock

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score
from typer.testing import CliRunner

import daskclust
from daskclust import TCLUST, KMeans, MergedTCLUST, TrimmedKMeans
from daskclust.cli import app
from daskclust.execution import graph
from daskclust.model import storage

rng = np.random.default_rng(0)
GROUPS = rng.integers(6, size=6000)
X = 6 * rng.normal(size=(6, 4))[GROUPS] + rng.normal(size=(6000, 4))
TABLE = pd.DataFrame(X, columns=list("abcd")).assign(plan=np.array(list("uvw"))[GROUPS % 3])
ESTIMATORS = [
    KMeans(6),
    KMeans(6, metric="cosine"),
    TrimmedKMeans(6, missing="partial"),
    TCLUST(6),
    TCLUST(6, covariance="tied", assignment="soft"),
    TCLUST(6, covariance="diag", missing="partial"),
    TCLUST(6, covariance="lowrank", rank=1),
    MergedTCLUST(),
]


def inertia(model):
    return cdist(X, model.cluster_centers_, "sqeuclidean").min(axis=1).sum()


@pytest.mark.parametrize(
    ("order", "estimate_error"), [(np.arange(6000), 0.005), (np.argsort(GROUPS), 0.05)]
)
def test_thirty_batches_end_near_a_full_fit(order, estimate_error):
    model = KMeans(6, random_state=0)
    for at in np.array_split(order, 30):
        model.partial_fit(X[at])
    assert inertia(model) < 1.005 * KMeans(6, random_state=0).fit(X).inertia_
    # Old rows change clusters only in groups, so the estimate errs high.
    assert inertia(model) * (1 - 1e-9) <= model.inertia_ < (1 + estimate_error) * inertia(model)
    assert model.n_rows_ == model.cluster_sizes_.sum() == 6000


def test_the_sums_of_batches_are_those_of_all_the_rows():
    model = (
        TCLUST(1, alpha=0, max_ratio=1e6, scale=None)
        .fit(X[:100])
        .partial_fit(X[100:101] + 0)
        .partial_fit(X[101:])
    )
    np.testing.assert_allclose(model.cluster_centers_[0], X.mean(axis=0))
    np.testing.assert_allclose(model.covariances_[0], np.cov(X.T, bias=True))


def test_a_batch_larger_than_the_pilot_counts_whole(monkeypatch):
    monkeypatch.setattr("daskclust.engine.data.PILOT_ROWS", 500)
    model = (
        KMeans(6, random_state=0)
        .fit(X[:400])
        .partial_fit(da.from_array(X[400:5000], (900, 4)))
        .partial_fit(X[5000:])
    )
    labels = model.predict(X)
    np.testing.assert_allclose(
        model.cluster_centers_, [X[labels == j].mean(axis=0) for j in range(6)], atol=1e-2
    )


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_updates_go_on_after_saving(estimator, tmp_path):
    table = TABLE.copy()
    if estimator.missing == "partial":
        table.loc[::7, "b"] = np.nan
    model = estimator.set_params(random_state=0).fit(table[:2000])
    before = model.predict(table, trim=False)
    model.partial_fit(table[2000:4000]).save(tmp_path / "model.json")
    loaded = daskclust.load(tmp_path / "model.json").partial_fit(table[4000:])
    model.partial_fit(table[4000:])
    np.testing.assert_allclose(loaded.cluster_centers_, model.cluster_centers_)
    assert (len(model.labels_), model.n_rows_) == (2000, 6000)
    assert model.cluster_sizes_.sum() + getattr(model, "n_trimmed_", 0) == 6000
    assert (model.predict(table, trim=False) == before).mean() > 0.97
    assert adjusted_rand_score(GROUPS, before) > 0.7


def test_a_lone_outlier_moves_nothing():
    model = TrimmedKMeans(6, random_state=0).fit(X)
    centers = model.cluster_centers_
    np.testing.assert_array_equal(model.partial_fit([[1e6] * 4]).cluster_centers_, centers)
    assert model.n_trimmed_ == 301


def test_a_stored_model_holds_no_row(tmp_path):
    KMeans(2, random_state=0).fit(X[:50]).partial_fit(X[50:120]).save(tmp_path / "model.json")
    stored = json.loads((tmp_path / "model.json").read_text())
    assert min(stored["group_counts"]) >= 8
    assert cdist(stored["group_means"], X[:120]).min() > 1e-3


def test_an_old_model_says_what_it_lacks():
    paths = sorted((Path(__file__).parents[1] / "model" / "stored").rglob("*.json"))
    old = [
        each
        for each in paths
        if json.loads(each.read_text()).get("method") == "tclust"
        and json.loads(each.read_text())["version"] < 3
    ]
    model = daskclust.load(old[0])
    with pytest.raises(ValueError, match="lacks the sums"):
        model.partial_fit(model.cluster_centers_)


def test_the_command_replaces_the_model_whole_or_not_at_all(tmp_path):
    path, batch = tmp_path / "model.json", tmp_path / "batch.csv"
    TCLUST(6, random_state=0).fit(TABLE[:3000]).rename_clusters({0: "Regulars"}).save(
        path, extra={"owner": "sales"}
    )
    content = path.read_bytes()
    TABLE[3000:].rename(columns={"a": "z"}).to_csv(batch, index=False)
    assert CliRunner().invoke(app, ["update", str(path), str(batch)]).exit_code != 0
    assert path.read_bytes() == content
    TABLE[3000:].to_csv(batch, index=False)
    result = CliRunner().invoke(
        app, ["update", str(path), str(batch), "--report", str(tmp_path / "changes")]
    )
    assert result.exit_code == 0, result.output
    model = daskclust.load(path)
    assert (model.n_rows_, model.cluster_names_[0]) == (6000, "Regulars")
    assert json.loads(path.read_text())["owner"] == "sales"
    assert "Regulars" in (tmp_path / "changes" / "report.html").read_text()


@pytest.mark.parametrize(
    "n_copies", [1, 4]
)  # of 3,000 rows: all of them, or more than a sample holds
def test_the_command_reads_nothing_twice_for_its_notes(tmp_path, monkeypatch, n_copies):
    path, batch = tmp_path / "model.json", tmp_path / "batch.parquet"
    TCLUST(6, random_state=0).fit(TABLE[:3000]).save(path)
    pd.concat([TABLE[3000:].assign(a=TABLE["a"] + 30)] * n_copies, ignore_index=True).to_parquet(
        batch
    )
    monkeypatch.setattr(storage, "parse", parse := Mock(wraps=storage.parse))
    monkeypatch.setattr(graph, "tasks", read := Mock(wraps=graph.tasks))
    command = ["update", str(path), str(batch), "--force", "--json"]
    result = json.loads(CliRunner().invoke(app, command).stdout)
    assert (parse.call_count, read.call_count) == (1, result["n_passes"])
    refilled, note = result["notes"]
    assert "has a new name" in refilled
    assert "rows were trimmed" in note and "the column 'a'" in note and "--no-trim" not in note
    assert "batch" not in json.loads(path.read_text())["reference"]


def test_an_updated_estimator_holds_none_of_the_rows():
    model = TCLUST(6, random_state=0).fit(X[:3000]).partial_fit(X[3000:])
    assert X[4000].tobytes() not in pickle.dumps(model)


def test_rows_that_were_taken_in_are_no_longer_drift(recwarn):
    moved = X + np.array([3, 0, 0, 0])
    model = KMeans(6, random_state=0).fit(X[:300])
    with pytest.warns(daskclust.DoubtfulResultWarning, match="x0"):
        model.predict(moved[:2000])
    model.partial_fit(moved[2000:]).partial_fit(moved[2000:]).predict(moved[:2000])
    assert not [each for each in recwarn if each.category is daskclust.DoubtfulResultWarning]


@pytest.mark.parametrize("estimator", [TrimmedKMeans(6), TCLUST(6), MergedTCLUST()], ids=repr)
@pytest.mark.filterwarnings("ignore:.*drifted far")
def test_a_burst_of_outliers_beyond_alpha_moves_nothing(estimator):
    model = estimator.set_params(random_state=0).fit(X[:3000])
    centers, threshold, batch = model.cluster_centers_, model.threshold_, X[3000:3400].copy()
    batch[:60] = 1000 * np.random.default_rng(1).normal(size=(60, 4))
    model.partial_fit(batch).partial_fit(5 * X, sample_weight=np.full(len(X), 1e-9))
    np.testing.assert_allclose(model.cluster_centers_, centers, atol=0.2)
    assert model.threshold_ == pytest.approx(threshold, rel=0.1)


@pytest.mark.filterwarnings("ignore:.*drifted far")
def test_a_group_that_keeps_coming_is_let_in():
    model = TrimmedKMeans(6, random_state=0).fit(X[GROUPS < 5])
    for batch in np.array_split(X[GROUPS == 5], 4):
        model.partial_fit(batch)
    assert adjusted_rand_score(GROUPS, model.predict(X, trim=False)) > 0.95


def test_an_update_keeps_the_bound_on_shapes_that_the_fit_chose():
    rng = np.random.default_rng(0)
    rows = np.r_[rng.normal(size=(500, 2)) * [1, 0], rng.normal(size=(500, 2)) + 10]
    model = TCLUST(2, restriction="deter", scale=None, random_state=0).fit(rows)
    for _ in range(2):
        assert np.linalg.cond(model.covariances_).max() == pytest.approx(100)
        model.partial_fit(rows)


@pytest.mark.parametrize("weight", [1, 1 / 400])
def test_the_unit_of_the_weights_does_not_change_an_update_of_categories(weight):
    y = np.arange(400) % 2
    table = pd.DataFrame(
        {"x": np.random.default_rng(0).normal(size=400) + 10 * y, "c": np.array(["a", "b"])[y]}
    )
    weights = np.full(400, weight)
    model = (
        TCLUST(2, random_state=0)
        .fit(table, sample_weight=weights)
        .partial_fit(table, sample_weight=weights)
    )
    assert (np.asarray(model.category_shares_["c"]).max(axis=1) > 0.99).all()


@pytest.mark.parametrize("method", [KMeans, TrimmedKMeans, TCLUST, MergedTCLUST])
def test_an_update_takes_rows_that_have_only_a_category(method):
    table = TABLE.copy()
    table.loc[::500, list("abcd")] = np.nan
    model = method(6, missing="partial", random_state=0).fit(table)
    before = model.cluster_centers_
    model.partial_fit(table)
    assert (model.n_rows_, model.n_skipped_) == (2 * len(table), 0)
    np.testing.assert_allclose(model.cluster_centers_, before, atol=0.1)
