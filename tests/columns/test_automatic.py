"""What a fit decides for itself: alpha, the scale, and what to do with odd columns."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score, roc_auc_score
from support import assert_figures_belong, blobs, chunked, each_method, quick, r_data, strict

from daskclust import TCLUST, KMeans, TrimmedKMeans, load, select
from daskclust.explain.decisions import decisions

pytestmark = strict


def planted(n, p, share, sizes=(0.55, 0.43, 0.02)):
    """Round clusters 12 apart, and noise that keeps 5 away from their centres."""
    rng, centers = np.random.default_rng(0), 12 * np.eye(3, p, -1)
    noise = rng.uniform(-20, 32, (2 * n, p))
    noise = noise[np.linalg.norm(noise[:, None] - centers, axis=2).min(axis=1) > 5][
        : round(n * share)
    ]
    y = rng.choice(3, n - len(noise), p=sizes)
    return np.concatenate([centers[y] + rng.normal(size=(len(y), p)), noise]), np.append(
        y, [-1] * len(noise)
    )


@pytest.mark.parametrize(
    ("method", "n", "p", "share"),
    [
        (TCLUST, 5000, 2, 0.1),
        *(pytest.param(TCLUST, 5000, 2, s, marks=pytest.mark.slow) for s in (0, 0.01, 0.25)),
        (TCLUST, 200_000, 5, 0.1),
        (TrimmedKMeans, 5000, 5, 0),
        (TrimmedKMeans, 5000, 5, 0.25),
    ],
)
def test_alpha_is_found_and_a_small_cluster_is_kept(method, n, p, share):
    X, y = planted(n, p, share)
    model = method(3, alpha="auto", random_state=0).fit(X)
    assert model.alpha_ == pytest.approx(share, abs=0.01)
    assert model.n_trimmed_ == pytest.approx(model.alpha_ * n, abs=1)
    assert (model.labels_[y == 2] == 2).mean() > 0.9


def test_a_found_alpha_trims_a_few_wild_rows_that_no_sample_holds():
    X = planted(400_000, 2, 0)[0]
    X[[5, 300_000]] = 1e9
    model = TrimmedKMeans(3, alpha="auto", random_state=0).fit(chunked(X, 100_000))
    assert np.abs(model.cluster_centers_).max() < 13
    assert model.n_passes_ == 3


def test_a_found_alpha_works_from_centres_and_is_saved(tmp_path):
    X = planted(2000, 2, 0.1)[0]
    model = TCLUST(3, alpha="auto", init=12 * np.eye(3, 2, -1)).fit(X)
    model.save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    assert (loaded.alpha, loaded.alpha_) == ("auto", pytest.approx(0.1, abs=0.01))
    assert (
        loaded.score(X)
        == model.score(X)
        == pytest.approx(model.log_likelihood_ / model.cluster_sizes_.sum())
    )


def test_select_needs_numbers_for_alpha():
    with pytest.raises(ValueError, match="alpha must hold the numbers"):
        select(np.eye(9), alpha="auto")


X, Y = planted(3000, 2, 0, (0.4, 0.35, 0.25))


def assert_blobs(model, rows):
    labels = model.fit_predict(rows)
    assert adjusted_rand_score(Y[labels >= 0], labels[labels >= 0]) > 0.99


@pytest.mark.parametrize("method", [TCLUST, KMeans])
def test_unlike_columns_get_their_standard_deviations_as_units(method):
    model = quick(method, scale="auto")
    assert_blobs(model, X * [1e8, 1])
    units, deviations = model.scale_ / [1e8, 1], X.std(axis=0)
    assert_allclose(units, deviations, rtol=0.01)
    if method is TCLUST:
        # A fit that trims pulls far values in.
        wild = np.vstack([X, [[1e6, -1e6]] * 10]) * [1e8, 1]
        assert_allclose(quick(method, scale="auto").fit(wild).scale_, model.scale_, rtol=0.05)


def test_a_column_that_parts_the_clusters_widely_is_scaled_and_still_parts_them():
    rows = np.random.default_rng(0).normal(size=(3000, 2)) + np.outer(Y, [100, 0])
    model = quick(TCLUST)
    assert_blobs(model, rows)
    assert_allclose(model.scale_, rows.std(axis=0), rtol=0.01)


def test_real_data_is_scaled_and_keeps_its_groups_and_outliers(reference):
    notes = r_data(reference, "swissbank")
    model = quick(TCLUST, 2, alpha=0.1).fit(notes)
    assert_allclose(model.scale_, notes.std(axis=0), rtol=0.05)
    is_kept = model.labels_ >= 0
    is_forged = np.arange(200) >= 100
    assert adjusted_rand_score(is_forged[is_kept], model.labels_[is_kept]) > 0.97

    pulsars = np.load(reference / "real" / "htru2.npz")
    model = quick(TCLUST, 1).fit(pulsars["X"])
    assert model.scale_ is not None
    assert roc_auc_score(pulsars["y"], -model.score_samples(pulsars["X"])) > 0.9


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"restriction": "deter"},
        {"covariance": "tied"},
        {"covariance": "diag", "assignment": "soft"},
    ],
)
def test_a_constant_column_changes_no_label(options):
    rows = blobs(900, 3, gap=2.5)[0]
    wider = np.insert(rows, [1, 3], [1e9 / 7, 0], axis=1)
    plain, model = quick(TCLUST, **options).fit(rows), quick(TCLUST, **options).fit(wider)
    assert_array_equal(model.labels_, plain.labels_)
    assert_allclose(
        model.cluster_centers_, np.insert(plain.cluster_centers_, [1, 3], [1e9 / 7, 0], axis=1)
    )
    assert_figures_belong(model, wider)


@each_method(["tclust"])
def test_a_gap_in_a_constant_column_skips_its_row(method):
    rows = np.column_stack([X, np.ones(len(X))])
    rows[:30, 2] = np.nan
    model = method(3, init=12 * np.eye(3, 3, -1), missing="skip").fit(chunked(rows, 700))
    assert (model.n_skipped_, model.cluster_sizes_.sum() + model.n_trimmed_) == (30, len(X) - 30)


def test_select_ignores_a_constant_column():
    found = [
        select(rows, [2, 3], [0.05], random_state=0, n_init=2)
        for rows in (X, np.insert(X, 0, 5, axis=1))
    ]
    assert_array_equal(*(each.table_["log_likelihood"] for each in found))
    assert_array_equal(*(each.best_.labels_ for each in found))


@pytest.mark.parametrize("restriction", ["eigen", "deter"])
@pytest.mark.parametrize("kind", ["boolean", "one-hot", "mostly zero"])
def test_no_cluster_collapses_on_a_repeated_value(kind, restriction):
    rng = np.random.default_rng(1)
    extra = {
        "boolean": rng.integers(2, size=len(X)),
        "one-hot": np.eye(3)[rng.integers(3, size=len(X))],
        "mostly zero": rng.exponential(size=len(X)) * (rng.random(len(X)) < 0.1),
    }[kind]
    assert_blobs(TCLUST(3, restriction=restriction, random_state=0), np.column_stack([X, extra]))


def test_a_column_that_is_constant_only_in_the_pilot_counts():
    rows = np.column_stack([blobs(600_000, 2, gap=8, noise=0)[0], np.zeros(600_000)])
    rows[8, 2] = 1e4
    model = TCLUST(2, alpha=0, scale=None, n_init=2, random_state=0).fit(rows)
    assert model.covariances_[:, 2, 2].max() > 10
    assert model.log_likelihood_ > -10 * len(
        rows
    )  # with the column's variance at its floor, it is about -90
    assert_figures_belong(model, rows)


@pytest.mark.parametrize("seed", [5, 8])
def test_a_small_clean_table_of_many_columns_has_few_outliers(seed):
    rows = np.random.default_rng(seed).normal(size=(200, 13))
    assert TCLUST(1, alpha="auto", random_state=0).fit(rows).alpha_ < 0.03


def test_a_found_share_does_not_round_up_to_another_row():
    rows = np.append(np.random.default_rng(0).uniform(size=149), 50)[:, None]
    model = TCLUST(1, alpha="auto", random_state=0).fit(rows)
    assert model.n_trimmed_ == np.ceil(round(150 * model.alpha_, 3))


def test_select_warns_of_its_doubts_and_says_that_it_chose():
    with pytest.warns(UserWarning, match="'x0' alone"):
        found = select(X * [1000, 1], [2, 3], [0.05], scale=None, random_state=0, n_init=2)
    assert "chosen among" in decisions(found.best_._model)["Trimming"]


def test_a_fit_that_skips_most_rows_says_so():
    rows = X.copy()
    rows[100:, 1] = np.nan
    (note,) = KMeans(3, missing="skip", random_state=0).fit(rows).summary()["notes"]
    assert f"{len(X) - 100:,} of the {len(X):,} rows were skipped" in note


def test_under_the_cosine_that_note_names_rows_of_zeros_and_offers_no_partial_rows():
    rows = X.copy()
    rows[100:] = 0
    model = KMeans(3, metric="cosine", missing="skip", random_state=0).fit(rows)
    (note,) = model.summary()["notes"]
    assert "row of zeros" in note
    assert "partial" not in note
