"""Kinds of data on which seeding or sampling goes wrong in other libraries."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import TRIMMING, chunked, each_method, sorted_centers, strict, three_methods

from daskclust import KMeans

pytestmark = strict


@pytest.mark.slow
@three_methods
def test_fifty_blobs_stored_in_order_get_a_centre_each_at_every_scale(method):
    rng = np.random.default_rng(0)
    centers = np.indices((10, 5)).reshape(2, -1).T * 100.0
    X = centers.repeat(200, axis=0) + rng.normal(size=(10_000, 2)) * 0.1
    plain = method(50, random_state=0).fit(chunked(X, 400))
    assert_allclose(np.unique(plain.cluster_centers_.round() + 0.0, axis=0), centers)
    for unit in (1e-9, 1e9):
        scaled = method(50, random_state=0).fit(chunked(X * unit, 400))
        assert_array_equal(scaled.labels_, plain.labels_)


@pytest.mark.parametrize("zeros", [10_000, 300_000])
def test_rows_that_occur_once_among_copies_get_their_own_centres(zeros):
    X = np.concatenate([np.zeros(zeros), np.arange(1, 10)])[:, None]
    model = KMeans(10, random_state=0).fit(X)
    assert sorted_centers(model) == list(range(10))
    assert model.inertia_ == 0


@each_method(TRIMMING)
def test_far_outliers_capture_no_centre(method):
    rng = np.random.default_rng(0)
    centers = np.array([[0, 0], [20, 0], [0, 20]])
    angles = rng.uniform(0, 2 * np.pi, 10)
    far = 1e6 * np.column_stack([np.cos(angles), np.sin(angles)])
    X = np.concatenate([centers.repeat(330, axis=0) + rng.normal(size=(990, 2)), far])
    labels = method(3, alpha=0.01, random_state=0).fit_predict(X)
    assert_array_equal(labels, np.repeat([0, 1, 2, -1], [330, 330, 330, 10]))


def test_a_rare_blob_among_a_million_rows_has_its_own_centre():
    X = np.random.default_rng(0).standard_normal((1_000_000, 14), np.float32)
    X[600_000:, 0] += 10
    X[-100:, 1] += 1000
    model = KMeans(3, random_state=0).fit(chunked(X, 200_000))
    assert model.cluster_sizes_[2] == 100
    assert model.cluster_centers_[2, 1] == pytest.approx(1000, abs=0.5)
    assert model.n_passes_ <= 10
