"""k-means on sparse rows, against the same rows as a dense array."""

import tracemalloc

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import adjusted_rand_score
from typer.testing import CliRunner

import daskclust
from daskclust import TCLUST, KMeans, TrimmedKMeans
from daskclust.cli import app
from daskclust.execution import chunks
from daskclust.maths.sparse_rows import SparseRows, dense
from daskclust.metrics import stability
from daskclust.pipeline import budgets

pytestmark = pytest.mark.filterwarnings("ignore::daskclust.DoubtfulResultWarning")

METRICS = ["euclidean", "cosine"]


def documents(n=600, p=150, k=4, seed=0, held=12):
    """Rows that take most of their columns from their topic's own few, and each row's topic."""
    rng = np.random.default_rng(seed)
    topics = rng.integers(k, size=n)
    own = topics[:, None] * 10 + rng.integers(10, size=(n, held))
    columns = np.where(rng.random((n, held)) < 0.8, own, rng.integers(p, size=(n, held)))
    rows = np.arange(n).repeat(held)
    values = rng.uniform(0.5, 1.5, n * held)
    return sparse.csr_array((values, (rows, columns.ravel())), (n, p)), topics


def lazy(X, rows):
    blocks = [X[start : start + rows] for start in range(0, X.shape[0], rows)]
    meta = sparse.csr_array((0, 0))
    parts = [da.from_delayed(dask.delayed(block), block.shape, float, meta) for block in blocks]
    return da.concatenate(parts)


@pytest.fixture
def small_pilot(monkeypatch):
    """The pilot holds 300 rows, so that steps are passes."""
    monkeypatch.setattr("daskclust.engine.data.MOST_PILOT_ROWS", 300)
    monkeypatch.setattr(budgets, "FEWEST_SPARSE_START_ROWS", 200)
    monkeypatch.setattr(budgets, "SPARSE_START_ROWS", 1)


@pytest.mark.parametrize("seed", range(16))
def test_results_are_those_of_the_dense_rows(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    k = int(rng.integers(1, 11))
    X, _ = documents(int(rng.integers(100, 400)), int(rng.integers(101, 200)), seed=seed)
    X.data[rng.integers(X.nnz, size=3)] = np.nan
    options = {"alpha": rng.choice([0, 0.1]), "tol": 0, "missing": "skip"}
    options |= [
        {"metric": "cosine"},
        {"scale": "standard"},
        {"transforms": "log1p", "column_weights": {3: 2.0}},
        {},
    ][seed % 4]
    weights = [None, rng.integers(3, size=X.shape[0]), rng.random(X.shape[0])][seed % 3]
    init = np.nan_to_num(X[:k].toarray()) + 0.01 * rng.random((k, X.shape[1]))
    cells = X.toarray()
    expected = TrimmedKMeans(k, init=init, **options).fit(cells, sample_weight=weights)
    expected_score = expected.score(cells, sample_weight=weights)

    if rng.random() < 0.5:
        X = lazy(X, 170)
        monkeypatch.setattr(chunks, "CHUNK_VALUES", 1500)
    model = TrimmedKMeans(k, init=init, **options).fit(X, sample_weight=weights)
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-12)
    assert model.inertia_ == pytest.approx(expected.inertia_)
    assert (model.n_iter_, model.n_skipped_) == (expected.n_iter_, expected.n_skipped_)
    assert_array_equal(model.labels_, expected.labels_)
    assert_array_equal(model.predict(X, trim=False), expected.predict(cells, trim=False))
    assert_allclose(model.score_samples(X), expected.score_samples(cells), atol=1e-9)
    assert_allclose(model.transform(X), expected.transform(cells), atol=1e-6)
    assert model.score(X, sample_weight=weights) == pytest.approx(expected_score)
    n = min(k, 3)
    pairs = zip(model.nearest_clusters(X, n), expected.nearest_clusters(cells, n), strict=True)
    for ours, theirs in pairs:
        assert_allclose(ours, theirs, atol=1e-6)
    pd.testing.assert_frame_equal(model.outliers(X, 4), expected.outliers(cells, 4))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("alpha", [0, 0.05])
def test_the_search_finds_the_topics_at_a_fixed_point_of_lloyds_step(metric, alpha):
    X, topics = documents(k=8)
    weights = np.random.default_rng(0).integers(1, 4, len(topics))
    model = TrimmedKMeans(8, alpha=alpha, metric=metric, random_state=0)
    model.fit(X, sample_weight=weights)
    assert adjusted_rand_score(topics, model.predict(X, trim=False)) > 0.98
    assert (np.diff(model.cluster_sizes_) <= 0).all()
    stepped = TrimmedKMeans(8, alpha=alpha, metric=metric, init=model.cluster_centers_, tol=0)
    stepped.fit(X.toarray(), sample_weight=weights)
    assert stepped.inertia_ == pytest.approx(model.inertia_, rel=1e-4)


def test_far_rows_take_no_cluster_and_set_alpha():
    X, topics = documents()
    far = 30 * sparse.random_array((30, 150), density=0.1, random_state=0)
    model = TrimmedKMeans(4, alpha="auto", random_state=0).fit(sparse.vstack([X, far]))
    assert (model.labels_[600:] == -1).all()
    assert model.alpha_ < 0.1
    assert adjusted_rand_score(topics, model.predict(X, trim=False)) > 0.98


def test_rows_beyond_the_pilot_take_few_passes_and_resume(small_pilot, tmp_path):
    X, topics = documents(n=1500)
    options = {"random_state": 0, "checkpoint": tmp_path / "state"}
    model = TrimmedKMeans(4, **options).fit(lazy(X, 400))
    assert model.n_passes_ <= 8
    assert model.n_trimmed_ == 75
    assert adjusted_rand_score(topics, model.predict(X, trim=False)) > 0.98
    resumed = TrimmedKMeans(4, **options).fit(lazy(X, 400))
    assert_array_equal(resumed.cluster_centers_, model.cluster_centers_)
    other_chunks = TrimmedKMeans(4, random_state=0).fit(lazy(X, 170))
    assert_allclose(other_chunks.cluster_centers_, model.cluster_centers_, atol=1e-12)


def test_the_papers_seeds_are_those_of_the_dense_rows():
    X, _ = documents()
    model = KMeans(4, init="exact-k-means++", random_state=0)
    assert model.fit(X).inertia_ == pytest.approx(model.fit(X.toarray()).inertia_)


def test_memory_follows_the_non_zeros(tmp_path):
    def use(X):
        model = TrimmedKMeans(4, metric="cosine", random_state=0).fit(X)
        model.partial_fit(X).save(tmp_path / "model.json")
        loaded = daskclust.load(tmp_path / "model.json")
        assert_array_equal(loaded.predict(X), model.label_table(X)["label"])
        model.nearest_clusters(X, 2)
        model.typical_rows(X, 1)
        model.outliers(X, 2)

    use(documents()[0])  # The kernels are loaded first.
    X, _ = documents(n=4000, p=20_000)
    tracemalloc.start()
    use(X)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 25e6  # One dense chunk has 32 MB.


@pytest.mark.parametrize("width", [50, 150])
def test_the_cosine_skips_empty_rows(width):
    X, _ = documents(p=width)
    X.data[: X.indptr[2]] = 0
    X = sparse.vstack([X, sparse.csr_array((1, width))], format="csr")
    model = KMeans(4, metric="cosine", random_state=0).fit(X)
    assert model.n_skipped_ == 3
    assert np.flatnonzero(model.predict(X) == -2).tolist() == [0, 1, 600]
    assert np.isnan(model.transform(X[:1])).all()
    assert model.digest(X).n_skipped == 3
    assert model.partial_fit(X).n_skipped_ == 6


@pytest.mark.parametrize("metric", METRICS)
def test_batches_end_near_a_whole_fit_and_find_a_new_topic(metric):
    X, topics = documents(n=12_000, k=5)
    model = KMeans(5, metric=metric, random_state=0).fit(X[topics < 4][:3000])
    for start in range(0, 12_000, 3000):
        model.partial_fit(X[start : start + 3000])
    assert adjusted_rand_score(topics, model.predict(X)) > 0.98
    assert model.partial_fit(X[:5]).partial_fit(X[:5].toarray()).n_rows_ == 15_010


def test_a_cell_that_is_stored_twice_holds_the_sum():
    X, _ = documents()
    halves = sparse.csr_array((X.data.repeat(2) / 2, X.indices.repeat(2), 2 * X.indptr), X.shape)
    model = KMeans(4, random_state=0).fit(X)
    assert_allclose(model.score_samples(halves), model.score_samples(X.toarray()))
    assert halves.nnz == 2 * X.nnz


def test_bad_input_is_named():
    X, _ = documents()
    model = KMeans(4, random_state=0).fit(X)
    with pytest.raises(ValueError, match="only 2 distinct rows"):
        KMeans(3).fit(X[[0, 1] * 20])
    X.data[X.indptr[7]] = np.nan
    for use in (KMeans(4).fit, model.predict, model.transform):
        with pytest.raises(ValueError, match=f"Row 7 .* NaN .* column {X.indices[X.indptr[7]]}"):
            use(X)
    X.indices[0] = 150
    with pytest.raises(ValueError, match="indices lie outside"):
        model.predict(X)


@pytest.mark.parametrize(
    "options", [{"missing": "partial"}, {"scale": "robust"}, {"column_weights": {0: 0}}]
)
def test_an_option_that_needs_dense_rows_says_so(options):
    X, _ = documents(n=100)
    with pytest.warns(sparse.SparseEfficiencyWarning, match="needs dense rows"):
        KMeans(2, init=X[:2].toarray(), **options).fit(X)


def test_stability_takes_a_whole_sample_of_which_a_digest_shows_a_part():
    X, _ = documents(p=30_000)
    model = KMeans(4, metric="cosine", random_state=0).fit(X)
    digest = model.digest(X)
    assert (len(digest.values), len(digest.sparse_sample.rows)) == (200, 600)
    assert_array_equal(digest.labels, model.predict(digest.values))
    assert stability(model, X, n_refits=2).min() > 0.9


def test_far_rows_and_their_weights_do_not_spoil_the_search():
    X, topics = documents()
    X.data[X.indptr[:3]] = [1e200, -1e36, 1e9]
    weights = np.r_[np.ones(300), np.full(300, 1e-3)]
    model = TrimmedKMeans(4, random_state=0).fit(X, sample_weight=weights)
    assert (model.labels_[:3] == -1).all()
    assert adjusted_rand_score(topics[3:], model.predict(X[3:], trim=False)) > 0.98
    with pytest.raises(ValueError, match="overflow"):
        KMeans(2, init=X[3:5].toarray()).fit(X)


def test_tclust_takes_dense_chunks():
    X, _ = documents(n=200)
    model = TCLUST(2, covariance="spherical", init=X[:2].toarray())
    assert_array_equal(model.fit(X).labels_, model.fit(X.toarray()).labels_)


def test_sparse_rows_are_taken_as_an_arrays_are():
    cells = documents(n=30)[0].toarray()
    cells[[0, 7, 29]] = 0
    rows = SparseRows.of(cells)
    for which in (np.s_[3:9], np.s_[::4], np.s_[30:], np.array([7, 2, 2]), cells[:, 0] > 0):
        assert_array_equal(dense(rows[which]), cells[which])
    assert_array_equal(rows[:, [5, 1]], cells[:, [5, 1]])
    assert_array_equal(dense(SparseRows.join([rows[:8], cells[8:]])), cells)


@pytest.mark.filterwarnings("ignore:Writing zarr v2")
@pytest.mark.parametrize("store", ["a.h5ad", "a.zarr"])
def test_an_anndata_stays_sparse(store, tmp_path, monkeypatch):
    anndata = pytest.importorskip("anndata")
    X, topics = documents()
    obs = pd.DataFrame({"topic": topics}, [f"cell{i}" for i in range(600)])
    genes = pd.DataFrame(index=[f"{a}{b}" for a in "abcdefghijklmno" for b in "pqrstuvwxy"])
    adata = anndata.AnnData(sparse.csr_matrix(X), obs, genes)
    path = str(tmp_path / store)
    (adata.write_h5ad if store == "a.h5ad" else adata.write_zarr)(path)
    monkeypatch.setattr("daskclust.io.readers.sizes.CHUNK_BYTES", 8 * 150 * 250)
    expected = KMeans(4, random_state=0).fit(X)

    model = KMeans(4, random_state=0).fit(daskclust.read(path))
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-12)
    assert model.labels_.compute().index.equals(obs.index)
    assert all(set(name.split(", ")) <= set(genes.index) for name in model.cluster_names_)
    assert_array_equal(model.predict(adata[:, ::-1].copy()), expected.labels_)

    out = tmp_path / "out"
    arguments = ["fit", path, "--method", "kmeans", "-k", "4", "--keep", "topic", "-o", str(out)]
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 0, result.output
    labels = pd.read_parquet(out / "labels.parquet")
    assert adjusted_rand_score(labels.topic, labels.label) > 0.98
    assert (out / "report.html").exists()


def test_a_changed_frame_of_sparse_rows_says_that_it_is_dense():
    anndata = pytest.importorskip("anndata")
    from daskclust import read

    X, _ = documents(n=100, p=150)
    frame = read(anndata.AnnData(sparse.csr_matrix(X)))
    with pytest.warns(sparse.SparseEfficiencyWarning, match="changed after it was read"):
        KMeans(2, init=X[:2].toarray()).fit(frame.map_partitions(abs))


def test_an_anndata_whose_zeros_are_missing_says_that_it_is_dense():
    anndata = pytest.importorskip("anndata")
    X, _ = documents(n=100)
    frame = daskclust.read(anndata.AnnData(sparse.csr_matrix(X)), na_values=[0])
    with pytest.warns(sparse.SparseEfficiencyWarning, match="zero that stands for a missing"):
        KMeans(1, missing="partial").fit(frame)


def test_a_frame_of_sparse_columns_says_that_it_is_dense():
    X, _ = documents(n=100)
    frame = pd.DataFrame(X.toarray()).astype(pd.SparseDtype(float, 0))
    with pytest.warns(sparse.SparseEfficiencyWarning, match=r"sparse\.to_coo"):
        model = KMeans(1).fit(frame)
    assert_allclose(model.cluster_centers_[0], X.mean(axis=0))


def test_a_model_with_axes_says_that_a_changed_frame_is_dense():
    anndata = pytest.importorskip("anndata")
    X, _ = documents(n=200, p=1100)
    frame = daskclust.read(anndata.AnnData(sparse.csr_matrix(X)))
    model = daskclust.MergedTCLUST(random_state=0).fit(frame)
    with pytest.warns(sparse.SparseEfficiencyWarning, match="changed after it was read"):
        labels = model.predict(frame.map_partitions(abs))
    assert_array_equal(labels.compute(), model.predict(X))
