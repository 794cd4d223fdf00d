import json

import dask.array as da
import numpy as np
import pytest
from scipy.stats import multivariate_normal

from daskclust import TCLUST, load, select
from daskclust.datasets import make_contaminated

QUICK = {"n_init": 8, "random_state": 0}


def contaminated(n, p, k, noise, seed=0):
    return make_contaminated(n, p, k, noise, random_state=seed)[0].compute()


def trimmed_likelihood(X, model):
    parameters = zip(model.weights_, model.cluster_centers_, model.covariances_, strict=True)
    scores = np.max(
        [np.log(w) + multivariate_normal(m, s).logpdf(X) for w, m, s in parameters if w], axis=0
    )
    return np.sort(scores)[round(len(X) * model.alpha) :].sum()


@pytest.fixture(scope="module")
def known(reference):
    def data(name):
        return np.loadtxt(reference / f"tclust/data/{name}.csv", delimiter=",", skiprows=1)

    results = json.loads((reference / "tclust/selection.json").read_text())
    return {name: (data(result["data"]), result) for name, result in results.items()}


@pytest.mark.slow
def test_curves_are_as_good_as_rs_and_give_three_clusters_on_m5(known):
    X, r = known["ctlcurves"]
    found = select(X, r["k"], r["alpha"], r["restr_fact"], scale=None, random_state=0)
    theirs = np.ravel(r["objective"])
    assert (found.table_["log_likelihood"] >= theirs - 1e-9 * np.abs(theirs)).all()
    same = np.isclose(found.table_["log_likelihood"], theirs, rtol=1e-10)
    assert same.sum() >= 10
    np.testing.assert_allclose(found.table_["min_weight"][same], np.ravel(r["min_weights"])[same])
    assert (found.best_.n_clusters, found.best_.alpha, found.clear_) == (3, 0.1, True)


@pytest.mark.slow
def test_criteria_match_rs_where_the_optima_do(known):
    X, r = known["tclust_ic"]
    table = select(X, r["k"], r["alpha"], r["c"], scale=None, random_state=0).table_
    theirs = np.ravel(r["objective_hard"])
    assert (table["log_likelihood"] >= theirs - 1e-9 * np.abs(theirs)).all()
    same = np.isclose(table["log_likelihood"], theirs, rtol=1e-10)
    assert same.sum() >= 20
    np.testing.assert_allclose(table["clacla"][same], np.ravel(r["CLACLA"])[same])


@pytest.mark.parametrize(
    ("n", "p", "k", "noise"),
    [
        (2000, 3, 4, 0.05),
        pytest.param(2000, 2, 3, 0, marks=pytest.mark.slow),
        pytest.param(2000, 5, 2, 0.1, marks=pytest.mark.slow),
        pytest.param(5000, 2, 3, 0.15, marks=pytest.mark.slow),
    ],
)
def test_the_planted_k_and_alpha_are_recommended(n, p, k, noise):
    found = select(contaminated(n, p, k, noise), **QUICK)
    assert (found.best_.n_clusters, found.best_.alpha, found.clear_) == (k, noise, True)


def test_a_small_cluster_is_not_trimmed_away_to_save_a_cluster():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 2)) + np.repeat(
        [[0, 0], [20, 0], [0, 20]], [1500, 1260, 240], axis=0
    )
    best = select(X, [1, 2, 3, 4], **QUICK).best_
    assert (best.n_clusters, best.alpha) == (3, 0)


def test_a_grid_that_stops_short_is_called_unclear():
    found = select(contaminated(2000, 2, 5, 0.05), [1, 2, 3], [0, 0.05, 0.1], **QUICK)
    assert not found.clear_
    assert "unclear" in found.reason_
    assert found.best_.n_clusters == 3


def test_the_objective_never_worsens_as_k_or_the_ratio_grows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1260, 2)) + np.repeat(
        rng.uniform(0, 40, (6, 2)), [640, 320, 160, 80, 40, 20], axis=0
    )
    table = select(X, range(2, 11), [0.02], [1, 12], n_init=2, random_state=0).table_
    objective = table["log_likelihood"].to_numpy().reshape(9, 2)
    assert (np.diff(objective, axis=0) >= 0).all()
    assert (np.diff(objective, axis=1) >= 0).all()


def test_thirty_settings_share_twenty_passes_and_report_on_all_the_rows(tmp_path):
    X, reads = contaminated(300_000, 2, 3, 0.1), []

    def counted(block):
        reads.append(1)
        return block

    lazy = da.from_array(X, chunks=(50_000, 2)).map_blocks(counted, meta=X[:0])
    found = select(lazy, n_init=4, random_state=0)
    assert len(found.table_) == 30
    assert len(reads) / 6 == found.n_passes_ <= 20

    best = found.best_
    row = found.table_.set_index(["n_clusters", "alpha"]).loc[best.n_clusters, best.alpha]
    assert (
        row["log_likelihood"]
        == best.log_likelihood_
        == pytest.approx(trimmed_likelihood(X, best), rel=1e-11)
    )
    assert np.bincount(best.labels_.compute() + 1).tolist() == [30_000, *best.cluster_sizes_]
    best.save(tmp_path / "model.json")
    assert (load(tmp_path / "model.json").predict(X) == best.labels_.compute()).all()


@pytest.mark.parametrize(
    "options",
    [{"assignment": "soft"}, {"equal_weights": True}, {"restriction": "deter", "scale": "robust"}],
)
def test_a_setting_in_the_grid_is_the_fit_that_it_would_be_alone(options):
    X = contaminated(600, 2, 3, 0.05)
    table = select(X, [3, 4], 0.05, 12, **options, **QUICK).table_
    alone = TCLUST(3, **options, **QUICK).fit(X)
    assert table["log_likelihood"][0] == pytest.approx(alone.log_likelihood_, rel=1e-6)
    if "assignment" in options:
        assert (table["icl"] >= table["bic"]).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_clusters": []}, "empty"),
        ({"alpha": [0.1, 1]}, "alpha"),
        ({"max_ratio": 0.5}, "max_ratio"),
        ({"n_clusters": [2, 50]}, "usable rows"),
        ({"checkpoint": "file"}, "checkpoint"),
        ({"equal_weights": "auto"}, "would differ between the settings"),
    ],
)
def test_a_bad_grid_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        select(np.arange(40.0).reshape(20, 2), **arguments)
