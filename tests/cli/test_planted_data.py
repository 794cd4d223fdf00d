import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

from daskclust.datasets import make_contaminated


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rows_follow_the_truth(shuffle, dtype):
    X, labels, truth = make_contaminated(
        60_001, 3, 4, 0.1, shuffle=shuffle, dtype=dtype, chunk_rows=7000, random_state=0
    )
    X = X.compute()
    labels = labels.compute()
    assert (X.shape, X.dtype) == ((60_001, 3), dtype)
    assert np.bincount(labels + 1).tolist() == [6000, *truth.sizes]
    assert (np.diff(truth.sizes) < 0).all()
    for j in range(4):
        np.testing.assert_allclose(X[labels == j].mean(axis=0), truth.centers[j], atol=0.08)
        np.testing.assert_allclose(np.cov(X[labels == j].T), truth.covariances[j], atol=0.12)
    assert pdist(truth.centers).min() == pytest.approx(15)
    assert cdist(X[labels == -1], truth.centers).min() > 7
    changes = np.count_nonzero(np.diff(labels))
    if shuffle:
        assert changes > 40_000
    else:
        assert changes == 4


@pytest.mark.parametrize(
    ("n", "p", "k", "noise"), [(1, 1, 1, 0), (50, 1, 40, 0.2), (23, 60, 2, 0.5)]
)
def test_counts_are_exact_in_tiny_chunks(n, p, k, noise):
    X, labels, truth = make_contaminated(n, p, k, noise, chunk_rows=3, random_state=1)
    assert X.compute().shape == (n, p)
    assert np.bincount(labels.compute() + 1).tolist() == [round(n * noise), *truth.sizes]
    assert truth.sizes.min() >= 1


def test_a_seed_fixes_the_rows_and_no_seed_still_gives_steady_chunks():
    first, again, other, unseeded = (
        make_contaminated(100, 2, 2, random_state=s).X for s in (3, 3, 4, None)
    )
    np.testing.assert_array_equal(first, again)
    np.testing.assert_array_equal(unseeded.compute(), unseeded.compute())
    assert (first != other).all().compute()


def test_ten_billion_rows_stay_lazy():
    X, _, truth = make_contaminated(10**10, 2, 3, chunk_rows=999_999, random_state=0)
    assert truth.sizes.sum() + truth.n_noise == 10**10
    assert X.blocks[-1].compute().shape == (10_000, 2)


@pytest.mark.parametrize(
    ("wrong", "named"),
    [({"noise": 1}, "noise"), ({"n_clusters": 11}, "n_rows"), ({"dtype": "int8"}, "dtype")],
)
def test_impossible_requests_are_refused(wrong, named):
    with pytest.raises(ValueError, match=named):
        make_contaminated(**{"n_rows": 10, "n_features": 2, "n_clusters": 2} | wrong)
