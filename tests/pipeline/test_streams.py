"""A stream of batches ends where a fit of all its rows does."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score

import daskclust
from daskclust import TCLUST, KMeans, MergedTCLUST, TrimmedKMeans

pytestmark = pytest.mark.filterwarnings("ignore::daskclust.DoubtfulResultWarning")

WITH_K = [KMeans(4, random_state=0), TrimmedKMeans(4, random_state=0), TCLUST(4, random_state=0)]
MERGED = MergedTCLUST(n_init=2, random_state=0)


def blobs(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    groups = rng.integers(4, size=n_rows)
    return 12 * np.eye(4)[groups] + rng.normal(size=(n_rows, 4)), groups


def assert_like_a_whole_fit(model, X):
    whole = clone(model).fit(X)
    assert adjusted_rand_score(model.predict(X, trim=False), whole.predict(X, trim=False)) > 0.95
    assert model.score(X) == pytest.approx(whole.score(X), rel=0.005)
    assert model.n_rows_ == len(X)
    whole_share = np.mean(whole.labels_ == -1)
    assert getattr(model, "n_trimmed_", 0) / len(X) == pytest.approx(whole_share, abs=0.01)
    assert np.mean(model.predict(X) == -1) == pytest.approx(whole_share, abs=0.01)


@pytest.mark.parametrize("estimator", [*WITH_K, MERGED], ids=repr)
@pytest.mark.parametrize(("seed", "n_batches"), [(0, 3), (2, 300)])
def test_a_stream_equals_the_whole(estimator, seed, n_batches):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(16, 64, size=n_batches)
    X, _ = blobs(lengths.sum(), seed)
    model = clone(estimator)
    for batch in np.split(X, lengths.cumsum()[:-1]):
        model.partial_fit(batch)
        if rng.random() < 0.02:
            assert len(model.labels_) == len(batch)
    assert_like_a_whole_fit(model, X)


@pytest.mark.parametrize("estimator", WITH_K[1:], ids=repr)
@pytest.mark.parametrize(("batch_rows", "outlier_share"), [(16, 0), (200, 0.03)])
def test_trimming_stays_at_alpha_if_each_batch_is_taken_alone(estimator, batch_rows, outlier_share):
    X, _ = blobs(1000 + 100 * batch_rows)
    rng = np.random.default_rng(1)
    is_outlier = rng.random(len(X)) < outlier_share
    X[is_outlier] = rng.uniform(-100, 100, (is_outlier.sum(), 4))
    model = clone(estimator).fit(X[:1000])
    for batch in np.split(X[1000:], 100):
        assert len(model.partial_fit(batch).labels_) == batch_rows
    assert_like_a_whole_fit(model, X)


@pytest.mark.parametrize("estimator", [WITH_K[0], MERGED], ids=repr)
def test_labels_that_are_read_late_are_those_of_the_last_batch(estimator):
    X, _ = blobs(1300)
    model = clone(estimator).fit(X[:1000])
    for rows in (X[1000:1100], X[1100:]):
        batch = rows.copy()
        centers = model.partial_fit(batch).cluster_centers_
        batch[:] = 0
    stored = pickle.dumps(model)
    nearest = ((X[1100:, None] - centers) ** 2).sum(axis=2).argmin(axis=1)
    assert X[-1].tobytes() not in stored
    np.testing.assert_array_equal(model.labels_, pickle.loads(stored).labels_)
    assert np.mean(model.labels_ == nearest) > 0.97


def test_the_labels_of_a_large_batch_outlast_its_array():
    X, groups = blobs(140_000)
    model = KMeans(4, init=12 * np.eye(4)).fit(X[:1000]).partial_fit(X)
    X[:] = 0
    np.testing.assert_array_equal(model.labels_, groups)


def test_a_group_that_comes_in_many_small_batches_is_let_in():
    X, groups = blobs(4000)
    model = TrimmedKMeans(4, random_state=0).fit(X[groups < 3])
    for batch in np.array_split(X[groups == 3], 20):
        model.partial_fit(batch).predict(batch[:1])
    assert adjusted_rand_score(groups, model.predict(X, trim=False)) > 0.95


def test_sorted_batches_that_are_taken_alone_end_near_a_whole_fit():
    X, groups = blobs(4000)
    first, *others = np.split(X[np.argsort(groups)], 20)
    model = KMeans(4, random_state=0).fit(first)
    for batch in others:
        model.partial_fit(batch).predict(batch[:1])
    assert model.score(X) == pytest.approx(clone(model).fit(X).score(X), rel=0.005)


@pytest.mark.parametrize("estimator", [*WITH_K, MERGED], ids=repr)
def test_a_batch_of_fill_values_is_treated_as_a_whole_fit_treats_it(estimator):
    X, groups = blobs(2000)
    X[-200:, 0] = -9999
    model = clone(estimator).fit(X[:1000]).partial_fit(X[1000:])
    agreements = [
        adjusted_rand_score(groups[:1000], fitted.predict(X[:1000], trim=False))
        for fitted in (model, clone(estimator).fit(X))
    ]
    assert agreements[0] == pytest.approx(agreements[1], abs=0.05)
    assert agreements[0] > 0.6


@pytest.mark.parametrize("estimator", [*WITH_K, MERGED], ids=repr)
def test_numbers_and_names_last_while_the_first_rows_are_fitted_again(estimator):
    X, groups = blobs(1200)
    # The order of the clusters' sizes turns round after the first batch.
    is_early = np.arange(len(X)) < 150 * (4 - groups)
    model = clone(estimator).partial_fit(X[is_early])
    labels = model.predict(X, trim=False)
    np.testing.assert_array_equal(model.partial_fit(X[~is_early]).predict(X, trim=False), labels)
    np.testing.assert_allclose(model.cluster_centers_[labels], 12 * np.eye(4)[groups], atol=0.5)
    model.rename_clusters({1: "Regulars"}).partial_fit(X)
    assert (model.cluster_names_[1], model.n_rows_) == ("Regulars", 2400)
    np.testing.assert_array_equal(model.predict(X, trim=False), labels)


def test_rows_may_come_one_at_a_time():
    X, groups = blobs(100)
    model = KMeans(4, random_state=0).partial_fit(X[:1])
    with pytest.raises(NotFittedError):
        model.predict(X)
    with pytest.raises(ValueError, match="NaN"):
        model.partial_fit(X[:1] * np.nan)
    # One array is filled again and again.
    batch = np.empty((1, 4))
    for row in X[1:]:
        batch[0] = row
        model.partial_fit(batch)
    assert adjusted_rand_score(groups, model.predict(X)) == 1
    assert model.n_rows_ == 100


@pytest.mark.parametrize("kind", [pd.DataFrame, sparse.csr_array, da.from_array, np.ndarray.tolist])
def test_any_kind_of_batch_counts_with_its_weights(kind):
    X, _ = blobs(90)
    weights = np.arange(90) % 3
    model = KMeans(1)
    for part in np.split(np.arange(90), 3):
        model.partial_fit(kind(X[part]), sample_weight=weights[part])
    np.testing.assert_allclose(model.cluster_centers_[0], np.average(X, 0, weights))


@pytest.mark.parametrize("begin", ["fit", "partial_fit"])
def test_waiting_rows_count_in_a_stored_model_that_holds_none(begin, tmp_path):
    X, _ = blobs(300)
    model = getattr(KMeans(4, random_state=0), begin)(X[:100])
    stored = pickle.dumps(model.partial_fit(X[100:200]))
    assert not any(row.tobytes() in stored for row in X)
    assert pickle.loads(stored).partial_fit(X[200:]).n_rows_ == 300
    model.partial_fit(X[200:]).save(tmp_path / "model.json")
    assert daskclust.load(tmp_path / "model.json").n_rows_ == 300


@pytest.mark.parametrize("begin", ["fit", "partial_fit"])
def test_a_bad_batch_is_refused_at_once_and_loses_no_waiting_row(begin):
    X, _ = blobs(200)
    model = getattr(KMeans(4, random_state=0), begin)(X[:100]).partial_fit(X[100:])
    with pytest.raises(ValueError, match=r"Row 1 .* NaN"):
        model.partial_fit([[0, 0, 0, 0], [0, np.nan, 0, 0]])
    with pytest.raises(ValueError, match="has 3 features"):
        model.partial_fit(X[:, :3])
    with pytest.raises(ValueError, match="not negative"):
        model.partial_fit(X, sample_weight=-np.ones(200))
    assert model.n_rows_ == 200
    assert model.partial_fit(X).fit(X[:50]).partial_fit(X[:10]).n_rows_ == 60


@pytest.mark.parametrize("estimator", [*WITH_K, MERGED], ids=repr)
@pytest.mark.parametrize("kind", [np.asarray, da.from_array])
@pytest.mark.parametrize("begin", ["fit", "partial_fit"])
def test_only_a_batch_in_other_units_brings_a_warning(estimator, kind, begin):
    X, _ = blobs(1200)
    model = getattr(clone(estimator), begin)(X[:600])
    with warnings.catch_warnings(action="error"):
        assert model.partial_fit(kind(X[600:900])).n_rows_ == 900
    with pytest.warns(daskclust.DoubtfulResultWarning, match="drifted far"):
        assert model.partial_fit(kind(100 * X[900:])).n_rows_ == 1200


def test_the_first_rows_of_a_wide_stream_bring_no_warning_of_drift(recwarn):
    X = np.random.default_rng(0).normal(size=(192, 10))
    model = TCLUST(2, n_init=4, random_state=0)
    for batch in np.split(X, 6):
        assert model.partial_fit(batch).n_rows_
    assert not [caught for caught in recwarn if "drifted" in str(caught.message)]


@pytest.mark.parametrize("estimator", [KMeans(3, random_state=0), TCLUST(3, random_state=0)])
def test_a_cluster_that_is_filled_with_other_rows_loses_its_name(estimator):
    def rows_at(*places):
        noise = np.random.default_rng(0).normal(size=(300 * len(places), 2))
        return noise + np.repeat(places, 300)[:, None]

    model = clone(estimator).fit(rows_at(0, 8, 40))
    near, other, far = model.predict([[0, 0], [8, 8], [40, 40]]).tolist()
    model.rename_clusters({near: "Near", other: "Other", far: "Far"})
    labels = model.partial_fit(rows_at(-200, -200)).predict(
        [[-200, -200], [4, 4], [40, 40]], trim=False
    )
    new, joined, same = [model.cluster_names_[label] for label in labels]
    assert new not in ("Near", "Other", "Far")
    assert (joined in ("Near", "Other"), same) == (True, "Far")
    assert any("has a new name" in note for note in model.summary()["notes"])


def test_an_update_takes_more_steps_under_a_smaller_tolerance():
    X = np.random.default_rng(0).uniform(size=(3000, 2))
    n_steps = []
    for tol in (0, 0.1):
        model = KMeans(5, init=X[:5], tol=tol, max_iter=1000).fit(X[:100])
        n_steps.append(model.partial_fit(X[100:]).n_iter_)
    assert n_steps[0] > n_steps[1] + 5


def test_parameters_may_change_until_the_first_fit_and_then_bring_a_warning():
    X, _ = blobs(200)
    model = KMeans(4, random_state=0).partial_fit(X[:3])
    assert len(model.set_params(n_clusters=2).partial_fit(X[3:]).cluster_centers_) == 2
    with pytest.warns(daskclust.DoubtfulResultWarning, match="not the new n_clusters"):
        assert len(model.set_params(n_clusters=3).partial_fit(X).cluster_centers_) == 2


def test_a_lazy_batch_may_follow_one_that_was_too_small_to_fit():
    X, groups = blobs(200)
    model = KMeans(4, random_state=0).partial_fit(X[:1])
    with pytest.raises(ValueError, match="earlier batches had 4"):
        model.partial_fit(da.from_array(X[:, :3]))
    model.partial_fit(da.from_array(X[1:]))
    assert adjusted_rand_score(groups[1:], model.labels_.compute()) == 1
    np.testing.assert_allclose(model.cluster_sizes_ @ model.cluster_centers_, X.sum(axis=0))


def test_waiting_rows_outlast_a_wrong_parameter():
    X, _ = blobs(200)
    model = KMeans(4, random_state=0).fit(X[:100]).partial_fit(X[100:])
    with pytest.raises(ValueError, match="missing must be"):
        model.set_params(missing="drop").predict(X)
    assert model.set_params(missing="skip").n_rows_ == 200


def test_waiting_rows_outlast_a_fit_that_fails():
    X, _ = blobs(1000)
    model = TCLUST(2, alpha=0.3, random_state=0).partial_fit(X[:20]).partial_fit(np.ones((100, 4)))
    with pytest.raises(ValueError, match="lacks the last 100 rows"):
        model.predict(X)
    assert model.n_rows_ == 20
    assert model.partial_fit(X[20:]).n_rows_ == 1100


def test_threads_take_the_waiting_rows_in_once():
    X, _ = blobs(400)
    model = KMeans(4, random_state=0).fit(X[:200]).partial_fit(X[200:])
    with ThreadPoolExecutor(4) as pool:
        counts = list(pool.map(lambda _: model.n_rows_, range(8)))
    assert counts == [400] * 8


def test_an_updated_merged_model_keeps_its_edits_and_can_be_cut():
    X, _ = blobs(1200)
    model = clone(MERGED).fit(X[:600]).merge([0, 1])
    component_labels = model.component_labels_
    model.partial_fit(X[600:])
    np.testing.assert_array_equal(model.component_labels_, component_labels)
    coarse = model.cut(2)
    np.testing.assert_array_equal(coarse.labels_, coarse.predict(X[600:]))


def test_an_unseen_value_does_not_blur_the_shares():
    X, groups = blobs(800)
    table = pd.DataFrame(X, columns=list("abcd")).assign(plan=np.array(list("uvwx"))[groups])
    model = KMeans(4, random_state=0).fit(table)
    shares = model.category_shares_["plan"]
    model.partial_fit(table.replace({"plan": {"u": "renamed"}}))
    np.testing.assert_allclose(model.category_shares_["plan"], shares, atol=1e-9)


@pytest.mark.parametrize("kind", [np.asarray, da.from_array])
def test_a_batch_that_is_skipped_whole_changes_no_centre(kind):
    model = KMeans(4, missing="skip", random_state=0).fit(blobs(100)[0])
    centers = model.cluster_centers_
    model.partial_fit(kind(np.array([[1, np.nan, 1, 1]])))
    np.testing.assert_array_equal(model.cluster_centers_, centers)
    assert (model.n_skipped_, np.asarray(model.labels_).tolist()) == (1, [-2])


@pytest.mark.parametrize("estimator", [WITH_K[2], MERGED], ids=repr)
def test_a_fit_of_a_few_rows_begins_a_stream_or_says_that_it_cannot(estimator):
    X, _ = blobs(1000)
    model = clone(estimator).fit(X[:16])
    stored = pickle.loads(pickle.dumps(model))
    for batch in np.array_split(X[16:], 40):
        model.partial_fit(batch)
    assert_like_a_whole_fit(model, X)
    with pytest.warns(daskclust.DoubtfulResultWarning, match="only 16 rows"):
        stored.partial_fit(X[16:])


def test_an_alpha_from_the_data_follows_the_outliers_of_the_stream():
    X, _ = blobs(3000)
    far = np.r_[0:600:10, 600:3000:100]
    X[far] = np.random.default_rng(1).uniform(-100, 100, (len(far), 4))
    model = clone(MERGED).fit(X[:600])
    for batch in np.split(X[600:], 4):
        model.partial_fit(batch).predict(batch[:1])
    assert model.alpha_ == pytest.approx(model.n_trimmed_ / len(X))
    # The first fit trimmed over a tenth.
    assert model.alpha_ == pytest.approx(len(far) / len(X), abs=0.01)
    model.partial_fit(X[far])
    assert model.alpha_ == pytest.approx(model.n_trimmed_ / model.n_rows_)
