"""Many centres on more rows than the search holds, and the bound on the clusters' sizes."""

import errno

import dask
import numpy as np
import pytest
from fsspec.implementations.local import LocalFileOpener
from s3_server import s3_server
from scipy.spatial.distance import cdist
from support import chunked

from daskclust import KMeans, TrimmedKMeans
from daskclust.methods.centers import regions
from daskclust.methods.centers.borders import regions_of

K = 200
rng = np.random.default_rng(0)
GROUPS = rng.integers(K, size=30_000)
CENTERS = rng.normal(size=(K, 32))
X = (CENTERS[GROUPS] + 0.5 * rng.normal(size=(len(GROUPS), 32))).astype("f4")
OUTLIERS = rng.uniform(-30, 30, (300, 32)).astype("f4")


def planted_inertia():
    groups = (X[group == GROUPS] for group in range(K))
    return sum(((rows - rows.mean(axis=0)) ** 2).sum() for rows in groups)


@pytest.fixture
def small_memory(tmp_path):
    """Make the search go by regions, and return the folder that gets their files."""
    settings = {"daskclust.search-memory": "600 kB", "daskclust.temp-dir": str(tmp_path)}
    with dask.config.set(settings):
        yield tmp_path


@pytest.mark.parametrize(
    "order", [np.arange(len(X)), np.argsort(GROUPS)], ids=["shuffled", "sorted"]
)
def test_regions_find_the_planted_clusters_in_six_passes(small_memory, order):
    model = KMeans(K, random_state=0).fit(chunked(X[order], 4000))
    squares = cdist(X[order], model.cluster_centers_, "sqeuclidean")
    assert model.n_passes_ <= 6
    assert model.converged_
    assert model.inertia_ == pytest.approx(squares.min(axis=1).sum())
    assert model.inertia_ < 1.05 * planted_inertia()
    assert not list(small_memory.iterdir())


def test_regions_give_one_result_on_any_scheduler(small_memory):
    def centers_on(scheduler):
        with dask.config.set(scheduler=scheduler):
            return KMeans(K, random_state=0).fit(chunked(X, 4000)).cluster_centers_

    np.testing.assert_array_equal(centers_on("sync"), centers_on("threads"))


def test_small_regions_that_share_the_memory_find_the_planted_clusters(monkeypatch, tmp_path):
    region_counts = set()

    def counted(centers, sizes, count, *arguments):
        region_counts.add(count)
        return regions_of(centers, sizes, count, *arguments)

    monkeypatch.setattr(regions, "regions_of", counted)
    monkeypatch.setattr(regions, "FEWEST_CENTERS", 10)
    settings = {"daskclust.search-memory": "2 MB", "daskclust.temp-dir": str(tmp_path)}
    with dask.config.set(settings):
        model = KMeans(K, random_state=0).fit(chunked(X, 4000))
    assert region_counts == {regions.ENOUGH_REGIONS}
    assert model.inertia_ < 1.05 * planted_inertia()


def test_regions_trim_outliers_and_keep_a_given_numbering(small_memory):
    dirty = np.concatenate([X, OUTLIERS])
    model = TrimmedKMeans(K, alpha=0.02, random_state=0).fit(dirty)
    assert (model.labels_[len(X) :] == -1).all()
    again = TrimmedKMeans(K, alpha=0.02, init=model).fit(dirty)
    assert (again.labels_ == model.labels_).mean() > 0.97


def test_a_full_disk_is_named_and_leaves_no_file(small_memory, monkeypatch):
    def full(self, content):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(LocalFileOpener, "write", full)
    with pytest.raises(OSError, match=r"full|space"):
        KMeans(K, random_state=0).fit(X)
    assert not list(small_memory.iterdir())


@pytest.mark.parametrize(("k", "p", "ratio"), [(2, 2, 1.1), (20, 2, 1.2), (100, 40, 2)])
def test_no_cluster_exceeds_the_size_ratio(k, p, ratio):
    rng = np.random.default_rng(1)
    dense = 0.2 * rng.normal(size=(8000, p))
    sparse = rng.normal(size=(2000, p)) + 6
    rows = np.concatenate([dense, sparse])
    most_size = 1.05 * ratio * len(rows) / k
    assert KMeans(k, n_init=1, random_state=0).fit(rows).cluster_sizes_.max() > most_size

    model = KMeans(k, max_size_ratio=ratio, random_state=0).fit(rows)
    nearest = cdist(rows, model.cluster_centers_).argmin(axis=1)
    np.testing.assert_array_equal(model.labels_, nearest)
    assert np.bincount(nearest).max() <= most_size


def test_duplicates_that_break_the_size_ratio_are_named():
    rows = np.r_[np.zeros((600, 3)), np.random.default_rng(2).normal(size=(400, 3))]
    with pytest.warns(UserWarning, match="Copies of one row"):
        KMeans(10, max_size_ratio=2, random_state=0).fit(rows)


def test_a_fit_that_fails_in_any_pass_leaves_no_file_and_resumes_to_the_same_result(
    small_memory, tmp_path
):
    path = tmp_path.parent / f"{tmp_path.name}.checkpoint"
    reads = []  # This gets an entry whenever the sixth block is read, which is once a pass.

    def fit(failing_read=None, **parameters):
        def read(block, block_id):
            if block_id[0] == 5:
                reads.append(block_id)
                if len(reads) == failing_read:
                    raise OSError("the storage is gone")
            return block

        reads.clear()
        rows = chunked(X, 4000).map_blocks(read, meta=X[:0])
        with dask.config.set(scheduler="sync"):
            return KMeans(K, random_state=0, **parameters).fit(rows).cluster_centers_

    expected = fit()
    for failing_read in range(2, len(reads) + 1):
        path.unlink(missing_ok=True)
        with pytest.raises(OSError, match="the storage is gone"):
            fit(failing_read, checkpoint=path)
        assert not list(small_memory.iterdir())
        np.testing.assert_array_equal(fit(checkpoint=path), expected)


def test_regions_may_be_kept_on_s3(small_memory):
    expected = KMeans(K, random_state=0).fit(X).cluster_centers_
    with s3_server() as server, dask.config.set({"daskclust.temp-dir": f"{server.url}/temp"}):
        np.testing.assert_array_equal(KMeans(K, random_state=0).fit(X).cluster_centers_, expected)
        assert not server.filesystem().find(server.url)
