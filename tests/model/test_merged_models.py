"""The least size of a cluster, far rows, and the components of a fit with no k."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from daskclust import MergedTCLUST, load

pytestmark = pytest.mark.filterwarnings("ignore::daskclust.DoubtfulResultWarning")

SIZES = [400, 300, 200, 60]
TRUTH = np.repeat(np.arange(4), SIZES)
# The smallest group lies far out, and nearest to the third.
X = np.random.default_rng(0).normal(size=(960, 2))
X += np.array([[0, 0], [14, 0], [40, 0], [90, 0]])[TRUTH]


def fitted(rows=X, **parameters):
    return MergedTCLUST(**{"alpha": 0, "scale": None, "random_state": 0} | parameters).fit(rows)


def reloaded(model, folder):
    model.save(folder / "model.json")
    return load(folder / "model.json")


@pytest.mark.parametrize("least", [None, 60, 0.06])
def test_a_group_that_is_large_enough_stays(least):
    assert_array_equal(fitted(min_cluster_size=least).labels_, TRUTH)


@pytest.mark.parametrize("least", [61, 0.07])
def test_a_smaller_group_joins_its_neighbour(least):
    model = fitted(min_cluster_size=least)
    assert_array_equal(model.labels_, np.minimum(TRUTH, 2))
    assert model.cluster_sizes_.tolist() == [400, 300, 260]


def test_a_given_k_has_so_many_large_clusters():
    model = fitted(n_clusters=3, min_cluster_size=100)
    assert_array_equal(model.labels_, np.minimum(TRUTH, 2))
    assert fitted(n_clusters=4, min_cluster_size=100).cluster_sizes_.min() >= 100
    with pytest.raises(ValueError, match=r"No level .* 3 clusters of min_cluster_size=500"):
        fitted(n_clusters=3, min_cluster_size=500)


def test_a_cut_keeps_the_least_size_also_after_loading(tmp_path):
    model = fitted(min_cluster_size=100)
    loaded = reloaded(model, tmp_path)
    assert loaded.min_cluster_size == 100
    assert_array_equal(loaded.predict(X), model.labels_)
    for k in (2, 3, 4):
        cut = model.cut(k)
        assert cut.n_clusters_ == k
        assert_array_equal(cut.cluster_sizes_, np.bincount(cut.labels_))
        assert cut.cluster_sizes_.min() >= 100
        assert_array_equal(loaded.cut(k).predict(X), cut.labels_)


@pytest.mark.parametrize("least", [0, -5, "many"])
def test_a_bad_least_size_is_refused(least):
    with pytest.raises(ValueError, match="min_cluster_size"):
        fitted(min_cluster_size=least)


def test_a_far_row_takes_the_nearest_cluster_and_not_the_widest(tmp_path):
    rng = np.random.default_rng(0)
    wide = rng.normal([0, 0], 4, (600, 2))
    tight = rng.normal([40, 0], 0.2, (300, 2))
    model = fitted(np.r_[wide, tight])
    assert model.cluster_sizes_.tolist() == [600, 300]
    far = np.array([[80.0, 0], [40, 60], [-80, 0]])
    assert model.predict(far, trim=False).tolist() == [1, 1, 0]
    assert reloaded(model, tmp_path).predict(far, trim=False).tolist() == [1, 1, 0]


@pytest.mark.slow
def test_a_long_lapsed_customer_is_not_taken_for_an_active_one(reference):
    table = pd.read_parquet(reference / "labelled/tables/rfm_december.parquet")
    table = table[["recency", "frequency", "monetary"]]
    model = MergedTCLUST(random_state=0).fit(table)
    lapsed = table[(table.frequency == 1) & (table.recency > table.recency.quantile(0.9))]
    lapsed = lapsed[lapsed.monetary.between(12, 18)]
    usual_label = np.bincount(model.predict(lapsed, trim=False)).argmax()
    row = pd.DataFrame({"recency": [500], "frequency": [1], "monetary": [15.0]})
    assert model.n_clusters_ > 1
    assert model.predict(row, trim=False).tolist() == [usual_label]


def test_the_components_of_a_cosine_model_label_alike_after_loading(tmp_path):
    rng = np.random.default_rng(0)
    directions = 6 * np.eye(5)[rng.integers(3, size=600)] + rng.normal(size=(600, 5))
    rows = directions * rng.uniform(1, 50, (600, 1))
    components = MergedTCLUST(metric="cosine", random_state=0).fit(rows).components_
    assert len(np.unique(components.labels_)) > 3
    assert_array_equal(reloaded(components, tmp_path).predict(rows), components.labels_)


def test_parameters_with_no_meaning_are_refused():
    with pytest.raises(TypeError, match="solver"):
        MergedTCLUST(solver="dykstra")
    with pytest.raises(ValueError, match="equal_weights"):
        fitted(equal_weights="auto")


@pytest.mark.parametrize("has_category", [False, True])
def test_a_model_with_segments_has_every_diagnostic(has_category):
    skewed_cloud = np.random.default_rng(0).exponential(size=(1000, 2)).cumsum(axis=1)
    table = pd.DataFrame(skewed_cloud, columns=["a", "b"])
    if has_category:
        table["kind"] = np.where(table.a > 1, "large", "small")
    model = fitted(table, column_weights={"kind": 0.1} if has_category else None)
    assert model._model.segments is not None
    probabilities = model.predict_proba(table)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert (probabilities.argmax(axis=1) == model.labels_).mean() > 0.9
    # A row on the border of two segments is doubtful.
    second, best = np.sort(probabilities, axis=1)[:, -2:].T
    is_doubtful = second > best / 10
    assert is_doubtful.any()
    factors = model.discriminant_factors(table)
    assert_allclose(factors[is_doubtful], np.log(second[is_doubtful] / best[is_doubtful]))
    assert np.isfinite(model.mahalanobis(table)).all()
