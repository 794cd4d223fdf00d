"""Every option takes the same line through a fit, and what is fitted stays as it is."""

from dataclasses import FrozenInstanceError

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from support import blobs, chunked, quick, strict

from daskclust import TCLUST, KMeans, MergedTCLUST, TrimmedKMeans, load, read
from daskclust.engine.in_memory import InMemoryRows
from daskclust.model.parameters import METHODS, Parameters

pytestmark = strict
rng = np.random.default_rng(0)
WIDE = (
    rng.normal(size=(900, 32))[rng.integers(900, size=12_000)] + 0.5 * rng.normal(size=(12_000, 32))
).astype("f4")


@pytest.fixture
def scored(monkeypatch):
    """The pairs of a row and a cluster that steps in memory have scored, as a list with one entry a
    step.
    """
    counts, evaluate = [], InMemoryRows.evaluate

    def counting(rows, models, *others):
        counts.append(len(rows) * len(models) * models.k)
        return evaluate(rows, models, *others)

    monkeypatch.setattr(InMemoryRows, "evaluate", counting)
    return counts


@pytest.mark.parametrize("kind", [KMeans, TrimmedKMeans, TCLUST, MergedTCLUST])
def test_the_estimators_have_the_defaults_of_their_methods(kind):
    own = {
        name: value
        for name, value in kind().get_params().items()
        if name not in ("init", "checkpoint", "verbose")
    }
    assert own == Parameters.of(kind._method).as_dict()
    assert METHODS[kind._method].estimator == kind.__name__


@pytest.mark.parametrize(
    "option", ["plain", "gap", "weights", "trimming", "auto", "cosine", "warm"]
)
def test_many_centres_keep_their_search_with_every_option(option, scored, capsys):
    X, model, weights = WIDE.copy(), TrimmedKMeans(200, alpha=0, random_state=0, verbose=True), None
    if option == "gap":
        X[5, 3], model.missing = np.nan, "partial"
    weights = rng.integers(1, 4, len(X)) if option == "weights" else None
    model.alpha = {"trimming": 0.05, "auto": "auto"}.get(option, 0)
    model.metric = "cosine" if option == "cosine" else "euclidean"
    model.init = KMeans(200, random_state=1).fit(X[:9000]) if option == "warm" else "k-means++"
    scored.clear()
    model.fit(chunked(X, 5000), sample_weight=weights)
    assert "many centers" in capsys.readouterr().err
    assert (model.n_passes_, model.converged_) == (2, True)
    assert sum(scored) <= 8 * len(X) * 200  # a search over many starts takes hundreds of steps


def test_parquet_takes_the_passes_of_npy(tmp_path, monkeypatch):
    monkeypatch.setattr("daskclust.engine.data.PILOT_ROWS", 2000)
    X = blobs(40_000, 3)[0]
    np.save(tmp_path / "rows.npy", X)
    pd.DataFrame(X, columns=list("abc")).to_parquet(tmp_path / "rows.parquet")
    table, array = (
        quick(KMeans).fit(read(tmp_path / name)) for name in ("rows.parquet", "rows.npy")
    )
    assert table.n_passes_ == array.n_passes_
    frame = read(tmp_path / "rows.parquet")
    assert quick(KMeans).fit(frame[frame["a"] > 0]).n_rows_ == (X[:, 0] > 0).sum()


def test_parameters_set_after_a_fit_change_nothing_that_was_fitted(tmp_path):
    X = np.exp(blobs(300)[0] / 9)
    model = quick(TCLUST, 2, transforms={0: "log"}).fit(X)
    labels, summary, score = model.predict(X), model.summary(), model.score(X)
    model.transforms[1] = "sqrt"
    model.set_params(n_clusters=3, transforms=None, alpha=0.3, covariance="diag").save(
        tmp_path / "model.json"
    )
    model.cluster_centers_[:] = 0
    for each in (model, load(tmp_path / "model.json")):
        assert_array_equal(each.predict(X), labels)
        assert (each.summary(), each.score(X)) == (summary, score)
    with pytest.raises(FrozenInstanceError):
        model._model.sizes = None


@pytest.mark.parametrize(
    "model", [TCLUST(alpha="auto", restriction="deter", n_init=2), MergedTCLUST()], ids=str
)
def test_a_finished_checkpoint_leaves_no_work(model, scored, tmp_path):
    X = blobs(300, noise=0.05)[0].round(1)
    first = model.set_params(checkpoint=tmp_path / "fit").fit(X).labels_
    scored.clear()
    assert_array_equal(model.fit(X).labels_, first)
    assert len(scored) <= 2


def test_a_line_of_separators_is_still_skipped_after_persist(tmp_path):
    (tmp_path / "rows.csv").write_text("a,b\n0,0.5\n1,0.5\n,\n10,2\n11,2\n")
    frame = read(tmp_path / "rows.csv")
    for X in (frame, frame.persist()):
        assert quick(KMeans, 2).fit(X).labels_.compute().tolist() == [0, 0, -2, 1, 1]
