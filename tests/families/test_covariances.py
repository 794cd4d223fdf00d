"""Tied, diagonal, spherical and low-rank covariances, against the oracle and scikit-learn."""

import json
import tracemalloc
import warnings
from dataclasses import replace

import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from support import assert_figures_belong, assert_same_fit, blobs, chunked, quick, strict

from daskclust import TCLUST, load, select
from daskclust.engine.in_memory import InMemoryRows
from daskclust.kernels import tables
from daskclust.methods.starts.seeds import moments_from_labels
from daskclust.methods.starts.tasks import search_in_tasks

pytestmark = strict

KINDS = {
    "tied": {"covariance": "tied"},
    "diag": {"covariance": "diag"},
    "spherical": {"covariance": "spherical"},
    "lowrank": {"covariance": "lowrank", "rank": 2},
}
each_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=list(KINDS))


def subspaces(n, p, k, rank, spread=0.0, noise=0.05, seed=0):
    """Clusters along random subspaces, and each row's cluster, which is -1 for an outlier.

    The centres differ by about `spread` in each column.
    """
    rng = np.random.default_rng(seed)
    y = np.where(np.arange(n) < n * noise, -1, rng.integers(k, size=n))
    axes = rng.normal(size=(k, rank, p))
    centers = rng.normal(size=(k, p)) * spread
    X = (
        centers[y]
        + np.einsum("nr,nrp->np", rng.normal(size=(n, rank)), axes[y])
        + 0.1 * rng.normal(size=(n, p))
    )
    X[y < 0] = rng.normal(size=((y < 0).sum(), p)) * (rank**0.5 + spread)
    return X, y


def rough(X, centers, **parameters):
    """A model that is still far from its optimum."""
    return TCLUST(len(centers), init=centers + 1, max_iter=1, **{"scale": None} | parameters).fit(X)


@each_kind
@pytest.mark.parametrize("seed", range(8))
def test_steps_are_the_oracles(kind, seed):
    rng = np.random.default_rng(seed)
    p = int(rng.choice([3, 8, 13, 37]))
    k = int(rng.integers(2, 5))
    X, centers = blobs(500, p, k, gap=4.0, noise=0.04, seed=seed)
    X = X.astype("f4") if seed % 3 == 0 else X
    options = kind | {
        "alpha": 0.1,
        "assignment": ("hard", "soft")[seed % 2],
        "max_ratio": rng.choice([1.5, 4, 1e6]),
        "equal_weights": seed == 5,
    }
    if seed in (2, 7) and kind["covariance"] != "tied":
        options["restriction"] = "deter"
    if "rank" in kind:
        options["rank"] = min(X.shape[1] - 1, seed + 1)
    weights = rng.uniform(0.1, 3, len(X)) if seed >= 4 else None
    start = rough(X, centers, **options | {"max_ratio": 1e6})
    axes = {"loadings": start.loadings_} if "rank" in kind else {}
    model = TCLUST(
        len(centers), init=start, max_iter=1 if axes else 3, tol=0, scale=None, **options
    )
    model.fit(chunked(X, 170), sample_weight=weights)
    expected, _ = oracle.tclust(
        X, oracle.of(start), model.n_iter_, sample_weight=weights, **options, **axes
    )
    for found, wanted in zip(vars(oracle.of(model)).values(), vars(expected).values(), strict=True):
        assert_allclose(found, wanted, rtol=1e-7, atol=1e-8)
    assert_figures_belong(model, X, weights)


@pytest.mark.parametrize("covariance", ["full", "tied", "diag", "spherical"])
def test_soft_steps_are_those_of_gaussian_mixture(covariance):
    X, centers = blobs(800, 5, gap=3.0)
    options = {
        "covariance": covariance,
        "alpha": 0,
        "assignment": "soft",
        "max_ratio": 1e10,
        "scale": None,
    }
    start = rough(X, centers, **options)
    ours = TCLUST(3, init=start, max_iter=12, tol=0, **options).fit(X)
    given = (
        np.linalg.inv(start.covariances_)
        if covariance in ("full", "tied")
        else 1 / start.covariances_
    )
    theirs = GaussianMixture(
        3,
        covariance_type=covariance,
        max_iter=12,
        tol=0,
        reg_covar=0,
        weights_init=start.weights_,
        means_init=start.cluster_centers_,
        precisions_init=given,
    )
    with warnings.catch_warnings(action="ignore"):  # that it stopped at max_iter
        theirs.fit(X)
    assert ours.covariances_.shape == theirs.covariances_.shape
    assert_allclose(ours.covariances_, theirs.covariances_, atol=1e-9)
    assert_allclose(ours.cluster_centers_, theirs.means_, atol=1e-9)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-9)
    assert_allclose(ours.score_samples(X), theirs.score_samples(X), atol=1e-9)
    count = ours._model.family.free_parameters(np.array(3), np.array(1e10))
    assert_allclose(count * np.log(len(X)) - 2 * ours.log_likelihood_, theirs.bic(X), rtol=1e-9)


@pytest.mark.parametrize("max_ratio", [20, 1e6])
def test_lowrank_climbs_to_probabilistic_pca(max_ratio):
    X, _ = subspaces(600, 12, 2, 3, spread=3.0)
    options = {"covariance": "lowrank", "rank": 3, "max_ratio": max_ratio, "scale": None, "tol": 0}
    model = rough(X, X[-2:], **options)
    objectives = []
    for _ in range(6):
        objectives.append(model.log_likelihood_)
        model = TCLUST(2, init=model, max_iter=1, **options).fit(X)
    assert (np.diff(objectives) > -1e-8).all()
    model = quick(TCLUST, 2, **options).fit(X)
    shares = oracle.assign(X, oracle.of(model), 0.05).shares
    exact = oracle.update(X, shares, covariance="lowrank", rank=3, max_ratio=max_ratio)
    assert model.converged_
    assert_allclose(oracle.of(model).covariances, exact.covariances, atol=1e-5)
    values = oracle.spectra(oracle.raw_covariances(X, shares), None, "lowrank", 3)[0]
    assert_allclose(model.unconstrained_ratio_, values.max() / values.min(), rtol=1e-5)


@pytest.mark.parametrize("spread", [0.0, 1.0])
def test_lowrank_finds_subspaces_even_if_they_share_a_centre(spread):
    X, y = subspaces(1500, 40, 4, 3, spread)
    model = TCLUST(4, covariance="lowrank", rank=3, max_ratio=1e4, random_state=0).fit(X)
    assert adjusted_rand_score(y, model.labels_) > 0.98


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("n", "p", "kind"),
    [
        (1500, 30, {"covariance": "lowrank", "rank": 2}),
        (3000, 20, {"covariance": "lowrank", "rank": 2}),
        (3000, 20, {}),
    ],
)
def test_merged_subspaces_are_parted_even_when_the_search_has_no_budget(
    n, p, kind, seed, monkeypatch
):
    def without_work(samples, setting, family, budget, *rest):
        return search_in_tasks(samples, setting, family, replace(budget, work=1.0), *rest)

    monkeypatch.setattr("daskclust.methods.starts.many_starts.search_in_tasks", without_work)
    X, y = subspaces(n, p, 12, 2, spread=0.7, noise=0)
    model = TCLUST(12, alpha=0, max_ratio=1e4, random_state=seed, **kind).fit(X)
    assert adjusted_rand_score(y, model.labels_) > 0.98


@each_kind
@pytest.mark.parametrize("assignment", ["hard", "soft"])
def test_the_search_finds_blobs_and_the_model_survives_saving(kind, assignment, tmp_path):
    X, centers = blobs(900, 6, noise=0.04)
    X = pd.DataFrame(X * [1, 10, 100, 1, 1, 1e-3], columns=list("abcdef"))
    options = kind | {"assignment": assignment, "scale": "robust", "max_ratio": 50}
    model = quick(TCLUST, n_init=16, checkpoint=tmp_path / "fit.npz", **options).fit(X)
    assert_allclose(model.cluster_centers_[:, 0], centers[:, 0], atol=0.3)
    assert_figures_belong(model, X.to_numpy())
    assert_same_fit(
        model, quick(TCLUST, n_init=16, checkpoint=tmp_path / "fit.npz", **options).fit(X), rtol=0
    )
    model.save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    assert_array_equal(loaded.score_samples(X), model.score_samples(X))
    again = TCLUST(3, init=loaded, **options).fit(X[list("fedcba")])
    assert again.n_iter_ == 1
    assert_allclose(again.log_likelihood_, model.log_likelihood_, rtol=1e-5)


@each_kind
def test_diagnostics_follow_from_the_matrices(kind):
    X, centers = blobs(300, 5, noise=0.04)
    model = rough(X, centers, scale="robust", **kind)
    expected = oracle.of(model)
    family = model._model.family
    scores = oracle.cluster_scores(X, expected)
    distances = oracle.squared_mahalanobis(X, expected)[np.arange(len(X)), scores.argmax(axis=1)]
    assert_allclose(model.mahalanobis(X), distances, rtol=1e-8)
    kept = model.labels_ >= 0
    assert_allclose(
        model.discriminant_factors(X)[kept], -np.diff(np.sort(scores))[kept, -1], rtol=1e-8
    )
    worst = model.outliers(X, 3)
    assert_allclose(worst["distance"] ** 2, distances[worst["row"]], rtol=1e-8)
    assert_allclose(
        family.covariance(model._model.components, 1), expected.covariances[1], rtol=1e-12
    )
    basis = X[:2].T
    assert_allclose(
        family.covariance(model._model.components, 1, basis),
        basis.T @ expected.covariances[1] @ basis,
    )


@pytest.mark.parametrize("kind", [{}, *KINDS.values()], ids=["full", *KINDS])
def test_transferred_moments_are_those_taken_anew(kind):
    X, centers = blobs(300, 5)
    model = rough(X, centers, alpha=0, scale="robust", **kind)
    family = model._model.family
    old = model._model.components
    rows = InMemoryRows(X, np.ones(len(X)), np.arange(len(X)), complete=True)
    moments = rows.evaluate(old, family).moments
    labels = np.asarray(model.labels_)
    # Low-rank moments say nothing of other axes, so the shapes change only in size.
    new = replace(old, centers=old.centers + 0.3, shapes=1.2 * old.shapes)
    found = family.transferred(moments, old, new)
    anew = moments_from_labels(rows, new, labels[None], rows.weights[None], family)
    assert_allclose(found.sums, anew.sums, atol=1e-9)
    assert_allclose(family.update(new, found).shapes, family.update(new, anew).shapes, atol=1e-9)
    matrices = np.array([family.covariance(new, j) for j in range(3)])
    scores = oracle.cluster_scores(X, oracle.Model(new.centers[0], new.weights[0], matrices))
    assert_allclose(found.objective, scores[np.arange(len(X)), labels].sum())


@each_kind
def test_the_gain_is_what_a_small_update_adds(kind):
    X, centers = blobs(600, 6, gap=3.0)
    model = TCLUST(
        3, init=centers, alpha=0, assignment="soft", max_ratio=1e6, max_iter=25, **kind
    ).fit(X)
    family = model._model.family
    old = model._model.components
    rows = InMemoryRows(X, np.ones(len(X)), np.arange(len(X)), complete=True)
    moments = rows.evaluate(old, family).moments
    new = family.update(old, moments)
    added = (family.transferred(moments, old, new).objective - moments.objective) / len(X)
    assert_allclose(
        family.gain(old, new, moments), added, rtol=0.8 if "rank" in kind else 0.05, atol=1e-13
    )


@each_kind
def test_strips_chunks_and_bad_rows_change_nothing(kind, monkeypatch):
    X, centers = blobs(700, 4, gap=4.0, noise=0.03)
    options = kind | {"assignment": "soft", "max_iter": 3, "missing": "skip", "scale": None}
    X[5] = 1e200
    X[400, 1] = np.nan
    X[401, 0] = np.inf
    whole = TCLUST(3, init=centers, **options).fit(X)
    assert whole.labels_[[5, 400, 401]].tolist() == [-1, -2, -2]
    monkeypatch.setattr(tables, "SWEEP_SHARES", 200)
    assert_same_fit(whole, TCLUST(3, init=centers, **options).fit(chunked(X, 333)))
    assert_array_equal(whole.score_samples(X)[37:], whole.score_samples(X[37:]))


@each_kind
def test_far_clusters_and_constant_columns_keep_their_digits(kind):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(400, 3)), np.full(400, 7.0)])
    near = X + np.outer(np.arange(400) % 2, [50, 0, 0, 0])
    far = X + np.outer(np.arange(400) % 2, [1e9, 0, 0, 0])
    options = kind | {"assignment": "soft", "alpha": 0, "scale": None, "tol": 0}
    a, b = (TCLUST(2, init=each[:2], **options).fit(each) for each in (near, far))
    assert_allclose(oracle.of(a).covariances, oracle.of(b).covariances, atol=1e-5)
    values = np.linalg.eigvalsh(oracle.of(b).covariances)
    assert values.max() <= 12.000001 * values.min()


@pytest.mark.parametrize(("p", "rank"), [(8, 2), (2, 2)])
def test_lowrank_leaves_constant_columns_out_if_enough_are_left(p, rank):
    X, _ = subspaces(300, p, 2, 1, spread=3.0)
    wider = np.column_stack([np.full(len(X), 7.0), X])
    model = quick(TCLUST, 2, covariance="lowrank", rank=rank).fit(wider)
    assert_figures_belong(model, wider)
    if p > rank:
        narrow = quick(TCLUST, 2, covariance="lowrank", rank=rank).fit(X)
        assert_array_equal(model.labels_, narrow.labels_)
        assert_allclose(oracle.of(model).covariances[:, 1:, 1:], oracle.of(narrow).covariances)


@each_kind
def test_select_counts_the_kinds_own_parameters(kind):
    X, _ = blobs(300, 4, noise=0.04)
    chosen = select(X, (2, 3, 4), 0.05, 8, 0, n_init=4, **kind)
    counts = {"tied": (6, 4), "diag": (0, 12), "spherical": (0, 3), "lowrank": (15, 9)}
    angles, spreads = counts[kind["covariance"]]
    shapes = angles + 1 + (spreads - 1) * (1 - 1 / 8)
    row = chosen.table_.iloc[1]
    assert_allclose(row["clacla"] + 2 * row["log_likelihood"], (12 + 2 + shapes) * np.log(285))
    assert chosen.best_.n_clusters == 3
    assert_figures_belong(chosen.best_, X)


@pytest.mark.parametrize("name", ["diag", "spherical", "lowrank"])
def test_no_square_matrix_is_built(name):
    X = np.random.default_rng(0).normal(size=(40, 3000))
    model = TCLUST(2, n_init=2, scale=None, random_state=0, **KINDS[name])
    model.fit(X[:, :5])  # compiling takes memory too
    tracemalloc.start()
    model.fit(X).outliers(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000**2 * 8 / 2


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"covariance": "round"}, "covariance must be"),
        ({"covariance": "lowrank"}, "needs rank"),
        ({"covariance": "lowrank", "rank": 0}, "rank must be"),
        ({"covariance": "lowrank", "rank": 2}, "below the number of columns"),
        ({"covariance": "diag", "rank": 1}, "rank applies only with"),
        ({"covariance": "tied", "restriction": "deter"}, "no meaning"),
        ({"covariance": "spherical", "restriction": "deter", "max_shape_ratio": 5}, "no meaning"),
    ],
)
def test_a_combination_without_meaning_is_refused(parameters, message):
    with pytest.raises(ValueError, match=message):
        TCLUST(**parameters).fit(blobs()[0])


def test_a_model_of_another_kind_gives_its_centres_and_leaves_no_attribute():
    X, centers = blobs(300, 4)
    full = rough(X, centers)
    from_model, from_centers = (
        TCLUST(3, init=each, covariance="diag").fit(X) for each in (full, full.cluster_centers_)
    )
    assert_same_fit(from_model, from_centers)
    assert not hasattr(full.set_params(**KINDS["lowrank"]).fit(X), "covariances_")


@each_kind
def test_a_file_with_a_negative_variance_is_refused(kind, tmp_path):
    path = tmp_path / "model.json"
    field = "noise_variances" if "rank" in kind else "covariances"
    rough(*blobs(300, 4), **kind).save(path)
    document = json.loads(path.read_text())
    path.write_text(json.dumps(document | {field: (-np.array(document[field])).tolist()}))
    with pytest.raises(ValueError, match="positive"):
        load(path)
