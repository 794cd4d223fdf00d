"""Many centres: exact labels from rounded bounds, and a search that finds what was planted."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from support import chunked, strict

from daskclust import KMeans, TrimmedKMeans
from daskclust.engine.band import Splits
from daskclust.engine.samples.compressed import Coding, CompressedRows
from daskclust.execution import passes
from daskclust.methods.centers import drawing, partition, search

pytestmark = strict


def planted(k, p, size, seed=0, spread=0.3):
    """Return rows sorted into unequal groups, their labels, and the groups' inertia."""
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(k), rng.integers(size // 3, 2 * size, k))
    centers = rng.normal(size=(k, p))
    rows = (centers[labels] + spread * rng.normal(size=(len(labels), p))).astype("f4")
    means = pd.DataFrame(rows.astype(float)).groupby(labels).transform("mean").to_numpy()
    return rows, labels, ((rows - means) ** 2).sum()


K = 300
X, GROUPS, BEST = planted(K, 40, 24)


def assert_exact(model, rows):
    """Check the labels and the inertia of the kept rows against every distance."""
    squares = cdist(rows, model.cluster_centers_, "sqeuclidean")
    labels = np.asarray(model.labels_)
    is_kept = labels >= 0
    assert_array_equal(labels[is_kept], squares.argmin(axis=1)[is_kept])
    assert_allclose(model.inertia_, squares.min(axis=1)[is_kept].sum(), rtol=1e-10)


@pytest.mark.parametrize("seed", range(3))
def test_every_planted_group_is_found_in_two_passes(seed):
    model = KMeans(K, random_state=seed).fit(chunked(X, 1000))
    assert_exact(model, X)
    assert_allclose(model.inertia_, BEST, rtol=1e-6)
    assert model.n_passes_ == 2
    assert model.converged_
    assert (np.diff(model.cluster_sizes_) <= 0).all()


def test_threads_change_no_bit_and_chunks_no_label(monkeypatch):
    rows = np.random.default_rng(0).normal(size=(9000, 33)).astype("f4")
    monkeypatch.setattr(partition, "THREAD_WORK", 1000)
    with dask.config.set(scheduler="sync"):
        one = KMeans(K, random_state=0).fit(chunked(rows, 2000))
    with dask.config.set(scheduler="threads", num_workers=3):
        three = KMeans(K, random_state=0).fit(chunked(rows, 2000))
    assert_array_equal(one.cluster_centers_, three.cluster_centers_)
    assert_exact(one, rows)

    monkeypatch.setattr(drawing, "PART_BYTES", 10**5)
    frame = dd.from_pandas(pd.DataFrame(rows).add_prefix("x"), npartitions=70)
    other = KMeans(K, random_state=0).fit(frame)
    assert_allclose(other.cluster_centers_, one.cluster_centers_, atol=1e-12)
    assert other.n_passes_ == one.n_passes_


def test_outliers_are_trimmed_and_take_no_centre():
    noise = np.random.default_rng(1).normal(size=(200, 40)) * np.geomspace(5, 1e30, 200)[:, None]
    rows = np.concatenate([noise[:100], X, noise[100:]], dtype="f4")
    model = TrimmedKMeans(K, alpha=200 / len(rows), random_state=0).fit(rows)
    assert_array_equal(np.flatnonzero(model.labels_ >= 0), 100 + np.arange(len(X)))
    assert_allclose(model.inertia_, BEST, rtol=1e-6)


def test_a_trimmed_warm_start_settles_in_the_search(monkeypatch):
    rows = np.concatenate([X, 50 * np.eye(40, dtype="f4")])
    means = pd.DataFrame(X).groupby(GROUPS).mean().to_numpy()
    finished = search.finished
    trimmed = []

    def watched(placed, *rest):
        trimmed.append(np.count_nonzero(placed.labels < 0))
        return finished(placed, *rest)

    monkeypatch.setattr(search, "finished", watched)
    model = TrimmedKMeans(K, alpha=40 / len(rows), init=means + 0.05).fit(rows)
    assert trimmed == [pytest.approx(40, abs=30)]
    assert_array_equal(model.labels_, np.append(GROUPS, [-1] * 40))
    assert_allclose(model.inertia_, BEST, rtol=1e-6)


def test_without_trimming_a_far_row_gets_a_centre():
    rows = np.concatenate([X, 300 * np.eye(40, dtype="f4")[:5]])
    assert_allclose(KMeans(K + 5, random_state=0).fit(rows).inertia_, BEST, rtol=1e-6)


@pytest.mark.parametrize("memory", ["1 GiB", "1 MiB"], ids=["all", "some"])
def test_weights_and_skipped_rows(memory):
    weights = np.random.default_rng(2).lognormal(0, 0.7, len(X))
    means = np.array([np.average(X[j == GROUPS], 0, weights[j == GROUPS]) for j in range(K)])
    skipped = np.full((400, 40), np.nan, "f4")
    weightless = X[:500] + 9
    rows = np.concatenate([skipped, weightless, X])
    all_weights = np.concatenate([np.ones(400), np.zeros(500), weights])
    with dask.config.set({"daskclust.search-memory": memory}):
        model = KMeans(K, missing="skip", random_state=0).fit(rows, sample_weight=all_weights)
    assert_allclose(model.inertia_, weights @ ((X - means[GROUPS]) ** 2).sum(axis=1), rtol=1e-6)


@pytest.mark.parametrize(("factor", "shift"), [(1e-100, 0), (1e100, 0), (1, 1e9)])
def test_units_and_origin_do_not_matter(factor, shift):
    model = KMeans(K, random_state=0).fit(X.astype(float) * factor + shift)
    assert_allclose(model.inertia_ / factor**2, BEST, rtol=1e-5)


def test_scaled_columns():
    units = np.geomspace(1e-3, 1e3, 40)
    model = KMeans(K, scale="standard", random_state=0).fit(X * units)
    assert len(set(zip(model.labels_, GROUPS, strict=True))) == K


def test_groups_too_far_apart_for_the_codes_take_the_other_search():
    rows, groups, best = planted(48, 32, 600, spread=0.05)
    model = KMeans(48, n_init=1, random_state=0).fit(rows + 1e7 * (groups % 2)[:, None])
    assert model.inertia_ < 1.001 * best


def test_repeated_rows():
    rows = np.repeat(X[:K], 20, axis=0)
    assert KMeans(K, random_state=0).fit(rows).inertia_ < 1e-20
    with pytest.raises(ValueError, match=f"{K} distinct"):
        KMeans(K + 1, n_init=1, random_state=0).fit(rows)


@pytest.mark.slow
def test_few_columns_come_near_the_best_lattice():
    """Hexagons are best in the plane. Their mean squared distance is 5 / (18 √3) of their area."""
    rows = np.random.default_rng(0).random((60_000, 2))
    model = KMeans(600, random_state=0).fit(rows)
    assert model.inertia_ / len(rows) < 5 / (18 * np.sqrt(3)) / 600
    nearest = cdist(rows[:2000], model.cluster_centers_).argmin(axis=1)
    assert_array_equal(model.labels_[:2000], nearest)


def test_more_effort_lowers_the_inertia():
    rows = np.random.default_rng(0).normal(size=(12_000, 32)).astype("f4")
    rough = KMeans(200, tol=0.1, random_state=0).fit(rows).inertia_
    brief = KMeans(200, n_init=1, random_state=0).fit(rows).inertia_
    long = KMeans(200, n_init=12, random_state=0).fit(rows).inertia_
    assert 1.1 * long > rough > brief > long


def test_a_long_search_stops_near_the_converged_inertia():
    rows = np.random.default_rng(0).standard_t(5, size=(20_000, 32)).astype("f4")
    default = KMeans(400, n_init=1, random_state=0).fit(rows)
    converged = KMeans(400, n_init=1, tol=1e-5, random_state=0).fit(rows)
    assert default.n_iter_ == 1
    assert default.inertia_ < 1.003 * converged.inertia_
    for model, tol in (default, 1e-3), (converged, 1e-5):
        means = pd.DataFrame(rows.astype(float)).groupby(model.labels_).mean().to_numpy()
        gain = model.cluster_sizes_ @ ((means - model.cluster_centers_) ** 2).sum(axis=1)
        assert gain <= tol * model.inertia_


@pytest.mark.parametrize("spherical", [False, True])
def test_momentum_leaves_each_cluster_with_the_sum_of_its_rows(spherical):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(6000, 16))
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    weights = rng.lognormal(0, 0.7, len(rows))
    coding = Coding(np.zeros(16), np.ones(16))
    sample = CompressedRows.of(np.arange(len(rows)), rows, weights, weights, coding, 0.0)
    divided = partition.Partition(sample, rows[:50], 16, 0.1, spherical, rng)
    divided.place()
    first_loss = divided.loss()
    divided.hasten(max_sweeps=6, own_penalty=0.02)

    sums = pd.DataFrame(rows * weights[:, None]).groupby(divided.labels).sum().drop(-1)
    assert_allclose(divided.mass[:, None] * divided.centers, sums, atol=2e-3)
    assert divided.loss() < 0.95 * first_loss


def test_no_task_returns_more_bytes_than_it_reads(monkeypatch):
    monkeypatch.setattr("daskclust.engine.data.PILOT_BYTES", 2**18)
    read_blocks = passes._read_blocks
    ratios = []

    def measured(shared, *items):
        result = read_blocks(shared, *items)
        if isinstance(result, Splits):
            (split,) = result.by_model
            returned = sum(field.nbytes for field in vars(split.above).values())
            ratios.append(returned / sum(block.nbytes for block in items[1::3]))
        return result

    monkeypatch.setattr(passes, "_read_blocks", measured)
    with dask.config.set({"daskclust.search-memory": "3 MiB"}):
        KMeans(K, random_state=0).fit(chunked(X, 100))
    assert len(ratios) > 4
    assert max(ratios) <= 1


def test_a_finished_checkpoint_spares_the_search(tmp_path, monkeypatch):
    first = KMeans(K, random_state=0, checkpoint=tmp_path / "fit").fit(X)
    monkeypatch.setattr(search, "Partition", None)
    again = KMeans(K, random_state=0, checkpoint=tmp_path / "fit").fit(X)
    assert_array_equal(again.cluster_centers_, first.cluster_centers_)


def test_labels_and_inertia_are_exact_where_bounds_screen_the_centres():
    rows = np.random.default_rng(0).standard_normal((6000, 64), "f4")
    model = KMeans(256, random_state=0).fit(chunked(rows, 2500))
    squares = cdist(rows, model.cluster_centers_, "sqeuclidean")
    assert np.array_equal(model.labels_.compute(), squares.argmin(axis=1))
    assert_allclose(model.inertia_, squares.min(axis=1).sum())
