"""Real clusters are found again in resampled rows, and arbitrary slices are not."""

import json
from dataclasses import replace

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from typer.testing import CliRunner

import daskclust
from daskclust import TCLUST, KMeans, MergedTCLUST, TrimmedKMeans
from daskclust.cli import app
from daskclust.metrics import stability
from daskclust.metrics.resampling import is_cheap

QUICK = {"n_init": 4, "random_state": 0}


def separated(n=900):
    rng = np.random.default_rng(0)
    truth = rng.choice(3, n, p=[0.6, 0.3, 0.1])
    return rng.normal(size=(n, 3)) + 12 * np.eye(3)[truth], truth


@pytest.mark.parametrize(
    "model",
    [
        KMeans(3, **QUICK),
        KMeans(3, metric="cosine", **QUICK),
        TrimmedKMeans(3, **QUICK),
        TCLUST(3, **QUICK),
        MergedTCLUST(random_state=0),
    ],
    ids=str,
)
def test_separated_clusters_are_stable(model):
    X, _ = separated()
    scores = stability(model.fit(X), X, n_refits=5)
    assert scores.shape == (3,)
    assert scores.min() > 0.95


@pytest.mark.parametrize(("k", "p"), [(2, 3), (4, 3), (3, 6)])
def test_slices_of_one_gaussian_are_not(k, p):
    X = np.random.default_rng(0).normal(size=(3000, p))
    assert stability(KMeans(k, **QUICK).fit(X), X).max() < 0.75


@pytest.mark.parametrize("columns", [["a", "b", "c", "d", "flag", "constant"], ["c", "d", "flag"]])
@pytest.mark.filterwarnings("ignore::daskclust.DoubtfulResultWarning")
def test_refits_use_the_schema_of_a_loaded_model(columns, tmp_path):
    X, truth = separated()
    table = pd.DataFrame(
        {"a": np.exp(X[:, 0]), "b": 1e4 * X[:, 1], "flag": truth == 1, "constant": 7.0}
    )
    table = table.assign(c=np.array(["x", "y", "z"])[truth], d=np.array(["u", "v", "w"])[truth])
    table.loc[::40, "b"] = np.nan
    table.loc[::55, "c"] = None
    # Otherwise these two would only restate c, and take no part.
    table.loc[::97, "d"] = "u"
    table.loc[::89, "flag"] = True
    transforms = {"a": "log"} if "a" in columns else None
    model = TCLUST(3, transforms=transforms, missing="partial", **QUICK).fit(table[columns])
    model.save(tmp_path / "model.json")
    assert stability(daskclust.load(tmp_path / "model.json"), table, n_refits=3).min() > 0.95


def test_rows_with_a_fill_value_take_no_part():
    X, _ = separated()
    X[::50, 0] = -9999
    model = TCLUST(3, **QUICK).fit(X)
    assert model.summary()["fill_values"]
    assert stability(model, X, n_refits=3).min() > 0.95


def test_one_pass_and_one_result_for_a_seed():
    reads = []

    def count_read(block):
        reads.append(len(block))
        return block

    X = np.random.default_rng(0).normal(size=(600, 3))
    lazy = da.from_array(X, (200, 3)).map_blocks(count_read, meta=X[:0])
    model = KMeans(3, **QUICK).fit(X)
    with dask.config.set(scheduler="sync"):
        scores = stability(model, lazy, n_refits=2)
        assert len(reads) == 3
        np.testing.assert_array_equal(scores, stability(model, lazy, n_refits=2))


def test_an_absent_cluster_has_no_score_and_bad_arguments_are_refused():
    X, truth = separated()
    model = KMeans(3, **QUICK).fit(X)
    assert np.isnan(stability(model, X[truth < 2], n_refits=2)).tolist() == [False, False, True]
    assert np.isnan(stability(model, X[:2], n_refits=2)).all()
    with pytest.raises(NotFittedError):
        stability(KMeans(3), X)
    with pytest.raises(TypeError, match="fitted daskclust estimator"):
        stability(X, model)
    with pytest.raises(ValueError, match="n_refits"):
        stability(model, X, n_refits=0)


def test_a_small_model_or_a_large_fit_pays_for_it_unasked():
    X, _ = separated(3000)
    for estimator in (KMeans(3, **QUICK), TCLUST(3, **QUICK), MergedTCLUST(random_state=0)):
        assert is_cheap(estimator.fit(X)._model)
    wide = np.random.default_rng(0).normal(size=(3000, 50))
    model = KMeans(200, init=wide[:200]).fit(wide)._model
    assert not is_cheap(model)
    assert is_cheap(replace(model, counts=model.counts._replace(n_rows=10**9)))


def test_a_rare_cluster_makes_the_refits_of_a_graph_too_dear():
    X = np.random.default_rng(0).normal(size=(4000, 2))
    X[:40] += 30
    model = MergedTCLUST(alpha=0, random_state=0).fit(X)
    assert model.cluster_sizes_[-1] == 40
    assert not is_cheap(model._model)


def test_a_least_size_in_rows_shrinks_with_the_resample():
    X, _ = separated(3000)
    model = MergedTCLUST(min_cluster_size=150, random_state=0).fit(X)
    assert model.n_clusters_ == 3
    assert stability(model, X, n_refits=3).min() > 0.95


def test_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(separated()[0], columns=[*"abc"]).to_csv("rows.csv", index=False)

    def run(*flags):
        command = "fit rows.csv -k 3 --method kmeans --n-init 4 -o out --overwrite"
        return CliRunner().invoke(app, [*command.split(), *flags])

    assert "stability" in run("--stability").stdout
    assert ">Stability<" in (tmp_path / "out/report.html").read_text()
    assert run("--stability", "--weights", "a").exit_code
    assert min(json.loads(run("--json", "--no-report").stdout)["stability"]) > 0.95
    assert "stability" not in run("--no-stability", "--no-report").stdout
    monkeypatch.setattr("daskclust.metrics.resampling.is_cheap", lambda model: False)
    assert "stability" not in json.loads(run("--json", "--no-report").stdout)
