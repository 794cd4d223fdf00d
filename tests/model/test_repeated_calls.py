"""What a model keeps between calls, and the shorter ways for rows in memory, change no result."""

import pickle

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from daskclust import TCLUST, KMeans, TrimmedKMeans

rng = np.random.default_rng(0)
X = rng.normal(size=(400, 4)) + 6 * rng.integers(3, size=(400, 1))
START = 6 * np.arange(3.0)[:, None] * np.ones(4)


@pytest.mark.parametrize("missing", ["skip", "partial"])
@pytest.mark.parametrize("has_missing_cells", [False, True])
@pytest.mark.parametrize(
    ("method", "options"),
    [(KMeans, {}), (TrimmedKMeans, {}), (TCLUST, {}), (TCLUST, {"assignment": "soft"})],
)
def test_the_score_in_memory_is_that_of_lazy_rows(method, options, has_missing_cells, missing):
    rows = np.c_[X, np.ones(len(X))]
    model = method(3, init=np.c_[START, np.ones(3)], missing=missing, **options).fit(rows)
    rows = rows[:131].copy()
    if has_missing_cells:
        rows[::9, 1] = np.nan
    lazy = da.from_array(rows, (50, -1))
    assert model.score(rows) == pytest.approx(model.score(lazy), rel=1e-12)


def test_a_score_needs_a_kept_row():
    with pytest.raises(ValueError, match="keeps 0 of n_samples=1 rows"):
        TrimmedKMeans(3, init=START).fit(X).score(X[:1])


def test_a_call_does_not_depend_on_those_before_it():
    calls = [
        lambda model: model.predict(X),
        lambda model: model.predict(X, trim=False),
        lambda model: model.predict(X.astype(np.float32)),
        lambda model: model.predict_proba(X),
        lambda model: model.mahalanobis(X),
        lambda model: model.score_samples(X),
    ]
    used = TCLUST(3, init=START).fit(X)
    stored = pickle.dumps(used)
    for call in calls:
        assert_array_equal(call(used), call(pickle.loads(stored)), strict=True)


def test_what_calls_have_prepared_is_not_pickled():
    model = KMeans(3, init=START).fit(X)
    size = len(pickle.dumps(model))
    model.transform(X)
    model.nearest_clusters(X, 1)
    model.predict(X)
    assert len(pickle.dumps(model)) == pytest.approx(size, rel=0.01)


def test_an_update_is_seen_by_every_call():
    model = KMeans(3, init=START).fit(X)
    model.transform(X)
    model.nearest_clusters(X, 1)
    centers = model.partial_fit(X + 0.5).cluster_centers_
    assert_array_equal(model.transform(centers).diagonal(), 0)
    assert_array_equal(model.nearest_clusters(centers, 1)[1], 0)
    assert model.score(centers) == 0
