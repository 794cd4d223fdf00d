"""A fit with no k on wide sparse rows, which sees them along a few axes."""

import json
import pickle
import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score
from support import no_computing
from typer.testing import CliRunner

import daskclust
from daskclust import TCLUST, KMeans, MergedTCLUST
from daskclust.cli import app

N_MARKERS = 30


def counts(n=600, p=1500, seed=0):
    """Counts of three types of cell with uneven totals. Type j has the j-th 30 genes as markers."""
    rng = np.random.default_rng(seed)
    rates = np.tile(np.random.default_rng(0).lognormal(0, 1, p), (3, 1))
    for j in range(3):
        rates[j, j * N_MARKERS : (j + 1) * N_MARKERS] = 40
    types = rng.choice(3, n, p=[0.5, 0.3, 0.2])
    means = rates[types] / rates[0].sum() * rng.lognormal(5, 0.6, (n, 1))
    return sparse.csr_matrix(rng.negative_binomial(5, 5 / (5 + means)).astype("f4")), types


def by_cosine(**parameters):
    return MergedTCLUST(metric="cosine", n_init=1, random_state=0, **parameters)


X, TYPES = counts()
NEW, NEW_TYPES = counts(300, seed=1)


@pytest.fixture(scope="module")
def model():
    return by_cosine().fit(X)


def marked_types(name, prefix="x"):
    """The types whose markers a cluster's name lists."""
    return {int(column.removeprefix(prefix)) // N_MARKERS for column in name.split(", ")}


@pytest.mark.filterwarnings("error")  # New rows of the same kind have not drifted.
def test_the_types_are_found_and_named_by_their_markers(model):
    assert adjusted_rand_score(TYPES, model.labels_) > 0.95
    assert [marked_types(name) for name in model.cluster_names_] == [{0}, {1}, {2}]
    assert adjusted_rand_score(NEW_TYPES, model.predict(NEW, trim=False)) > 0.95


def test_labels_and_sizes_belong_to_the_model(model):
    labels = model.labels_
    assert (np.bincount(labels[labels >= 0]) == model.cluster_sizes_).all()
    assert (model.predict(X) == labels).all()
    assert (model.predict(X.toarray()) == labels).all()
    assert (model.predict(X.tocsc()) == labels).all()


def test_attributes_speak_of_the_columns(model):
    assert model.n_features_in_ == len(model.center_columns_) == X.shape[1]
    assert model.components_.cluster_centers_.shape[1] == X.shape[1]
    assert model.columns_.index.tolist() == ["x0 to x1499"]
    with pytest.raises(ValueError, match=r"X has 1400 features.* expecting 1500"):
        model.predict(X[:, :1400])


@pytest.mark.parametrize("transform", [None, "sqrt"])
def test_centres_are_the_means_where_the_axes_hold_all_the_rows(transform):
    rng = np.random.default_rng(0)
    few = rng.normal(size=(300, 6)) + 10 + 30 * np.eye(6)[rng.integers(3, size=300)]
    rows = np.zeros((300, 1200))
    rows[:, ::200] = few
    fitted = MergedTCLUST(3, transforms=transform, n_init=1, random_state=0)
    labels = fitted.fit_predict(sparse.csr_array(rows))
    power = 1 if transform is None else 2
    means = [(rows[labels == j] ** (1 / power)).mean(axis=0) ** power for j in range(3)]
    np.testing.assert_allclose(fitted.cluster_centers_, means, rtol=1e-4)


def test_chunks_do_not_change_the_fit(model):
    chunked = by_cosine().fit(da.from_array(X, (130, -1), asarray=False))
    assert (chunked.labels_.compute() == model.labels_).all()


def test_rows_of_no_weight_do_not_move_the_axes(model):
    weights = np.r_[np.ones(X.shape[0]), np.zeros(NEW.shape[0])]
    weighted = by_cosine().fit(sparse.vstack([X, NEW[:, ::-1]]), sample_weight=weights)
    np.testing.assert_array_equal(
        weighted._model.schema.projection.axes, model._model.schema.projection.axes
    )


def test_a_saved_or_pickled_model_is_the_same(model, tmp_path):
    model.save(tmp_path / "model.json")
    for copy in daskclust.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(copy.label_table(NEW), model.label_table(NEW))
        np.testing.assert_allclose(copy.cluster_centers_, model.cluster_centers_, atol=1e-12)

    document = json.loads((tmp_path / "model.json").read_text())
    document["projection_used"][-1] = X.shape[1]
    (tmp_path / "model.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match=r"damaged.*projection_used"):
        daskclust.load(tmp_path / "model.json")


def test_edited_clusters_have_new_names_and_centres(model):
    for edited in model.cut(5), model.split(0), model.merge([1, 2]):
        assert (edited.predict(X) == edited.labels_).all()
        assert edited.cluster_centers_.shape == (edited.n_clusters_, X.shape[1])
    assert marked_types(model.merge([1, 2]).cluster_names_[1]) <= {1, 2}


def test_a_warm_start_and_an_update_keep_the_clusters(model):
    warm = by_cosine(init=model).fit(NEW)
    assert warm.cluster_names_ == model.cluster_names_
    assert np.mean(warm.predict(NEW, trim=False) == NEW_TYPES) > 0.95

    updated = pickle.loads(pickle.dumps(model)).partial_fit(NEW)
    assert not np.array_equal(updated.cluster_centers_, model.cluster_centers_)
    assert updated.n_rows_ == 900
    assert np.mean(updated.labels_ == NEW_TYPES) > 0.9
    with pytest.raises(ValueError, match="transforms cannot change the axes"):
        by_cosine(init=model, transforms="sqrt").fit(NEW)


def test_it_starts_k_means_and_is_started_by_it(model):
    means = KMeans(3, metric="cosine", init=model).fit(X)
    assert np.mean(means.labels_ == TYPES) > 0.95
    started = by_cosine(n_clusters=3, init=means).fit(X)
    assert adjusted_rand_score(TYPES, started.predict(X, trim=False)) > 0.95


def test_a_checkpoint_resumes(model, tmp_path):
    for _ in range(2):
        assert (by_cosine(checkpoint=tmp_path / "fit").fit(X).labels_ == model.labels_).all()


def test_empty_and_incomplete_rows_are_skipped_or_named(model):
    rows = X[:4].tolil()
    rows[1] = 0
    rows[2, 1234] = np.nan
    assert (model.predict(rows) == -2).tolist() == [False, True, True, False]
    with pytest.raises(ValueError, match=r"Row 602 .* NaN .* column 1234"):
        by_cosine(missing="raise").fit(sparse.vstack([X, rows]))
    with pytest.raises(ValueError, match="no usable row"):
        by_cosine().fit(sparse.csr_array((50, 2000)))


def test_the_summary_suggests_the_cosine_for_uneven_counts_alone(model):
    def suggests_cosine(fitted):
        return any('metric="cosine"' in note for note in fitted.summary()["notes"])

    plain = MergedTCLUST(n_init=1, random_state=0)
    assert suggests_cosine(plain.fit(X))
    assert not suggests_cosine(model)
    even = np.random.default_rng(0).multinomial(100, np.full(1500, 1 / 1500), 200)
    assert not suggests_cosine(plain.fit(sparse.csr_array(even)))


def test_the_summary_counts_the_rows_that_the_axes_miss(model):
    rare_words = sparse.block_diag([X, sparse.eye(40)], format="csr")
    (note,) = by_cosine().fit(rare_words).summary()["notes"]
    assert note.startswith("6% of the rows have only rare columns")
    assert not model.summary()["notes"]


def test_no_table_of_rows_by_columns_is_made():
    wide = sparse.hstack([X, sparse.csr_matrix((X.shape[0], 300_000))], format="csr")
    tracemalloc.start()
    by_cosine().fit(wide).predict(wide)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < np.prod(wide.shape) * wide.dtype.itemsize / 8


def test_the_command_line_names_clusters_by_genes(tmp_path, monkeypatch):
    anndata = pytest.importorskip("anndata")
    monkeypatch.chdir(tmp_path)
    genes = pd.DataFrame(index=[f"g{a}" for a in range(X.shape[1])])
    cells = anndata.AnnData(X, var=genes)
    cells.write_h5ad("cells.h5ad")
    fit = "fit cells.h5ad --metric cosine --n-init 1 --no-stability -o out"
    printed = CliRunner().invoke(app, fit, catch_exceptions=False).stdout
    assert "axes of a truncated SVD" in printed

    loaded = daskclust.load("out/model.json")
    assert [marked_types(name, "g") for name in loaded.cluster_names_] == [{0}, {1}, {2}]
    assert loaded.cluster_names_[0] in (tmp_path / "out/report.html").read_text()
    assert loaded.feature_names_in_.tolist() == genes.index.tolist()
    labels = pd.read_parquet("out/labels.parquet")["label"]
    assert (loaded.predict(cells[:, ::-1].copy()) == labels).all()


def test_sql_is_refused(model):
    with pytest.raises(ValueError, match="1,500 sparse columns"):
        model.to_sql("cells")


@pytest.mark.parametrize(
    ("estimator", "is_sparse", "message"),
    [
        (TCLUST(4), True, r"TCLUST with n_clusters=4 on 40,000 columns .* a fit with no k take"),
        (MergedTCLUST(), False, r"^A fit with no k on 40,000 columns .* as a sparse matrix"),
        (MergedTCLUST(scale="standard"), True, r"^A fit with no k .* Leave out scale, and"),
    ],
)
def test_a_refusal_says_what_works(estimator, is_sparse, message, monkeypatch):
    monkeypatch.setattr("distributed.system.MEMORY_LIMIT", 8 * 2**30)
    rows = da.zeros((10**6, 40_000), chunks=(10**4, -1))
    if is_sparse:
        rows = rows.map_blocks(sparse.csr_matrix, meta=sparse.csr_matrix((0, 0)))
    with no_computing(), pytest.raises(ValueError, match=message) as refusal:
        estimator.fit(rows)
    assert "512" not in str(refusal.value)
