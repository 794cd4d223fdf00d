"""No one column can wreck a fit: rare flags, noise, long tails and fill values."""

import re
from ast import literal_eval

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score
from support import blobs, chunked, quick, strict

from daskclust import TCLUST, DoubtfulResultWarning, KMeans, load, read

pytestmark = strict


def test_flags_that_are_true_in_one_row_change_no_label():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 2)) * [3.3, 1] + np.repeat([[0, 0], [0, 4.5]], 1500, axis=0)
    flagged = np.c_[X, np.eye(3000, 3)]
    assert_array_equal(quick(TCLUST, 2).fit_predict(flagged), quick(TCLUST, 2).fit_predict(X))


def test_one_stray_cell_in_a_column_of_zeros_changes_neither_labels_nor_passes(monkeypatch):
    monkeypatch.setattr("daskclust.engine.data.PILOT_ROWS", 2000)
    zeros = np.c_[blobs(40_000, gap=4)[0], np.zeros(40_000)]
    stray = zeros.copy()
    stray[123, 2] = 0.5
    plain, model = (quick(TCLUST).fit(chunked(X, 9000)) for X in (zeros, stray))
    assert model.n_passes_ == plain.n_passes_
    assert_array_equal(model.labels_, plain.labels_)


@pytest.mark.parametrize("ordered", [True, False])
def test_columns_of_noise_are_not_blown_up(ordered):
    rng = np.random.default_rng(0)
    y = rng.integers(12, size=3000)
    X = rng.normal(size=(3000, 50)) * (np.linspace(1, 0.3, 50) if ordered else 1)
    X[:, :6] += rng.normal(0, 25, (12, 6))[y]
    X = X - X.mean(axis=0) if ordered else X[:, rng.permutation(50)]
    assert adjusted_rand_score(y, KMeans(12, scale="auto", random_state=0).fit_predict(X)) > 0.99


def test_pixels_share_their_unit():
    assert quick(KMeans, 10, scale="auto").fit(load_digits().data).scale_ is None


def test_long_tails_do_not_gather_the_rows_in_one_cluster(reference):
    data = np.load(reference / "labelled/wide/segment.npz")
    model = KMeans(7, scale="auto", random_state=0).fit(data["X"])
    assert adjusted_rand_score(data["y"][0], model.labels_) >= 0.46
    assert (data["X"].min(axis=0) - 1e-6 <= model.cluster_centers_).all()
    assert (model.cluster_centers_ <= data["X"].max(axis=0) + 1e-6).all()


def test_the_scale_moves_a_little_as_zeros_pass_half_of_a_column():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(0, 1e4, 2000), rng.lognormal(2, 1, 2000)]
    scales = []
    for n_zeros in (1004, 998):
        rows = X.copy()
        rows[:n_zeros, 1] = 0
        scales.append(quick(TCLUST, 1).fit(rows).scale_)
    assert_allclose(*scales, rtol=0.03)


def test_decisions_depend_on_neither_order_nor_chunks(tmp_path):
    rng = np.random.default_rng(0)
    X = np.c_[
        rng.lognormal(8, 1, 2000),
        rng.normal(size=2000),
        rng.random(2000) < 0.3,
        np.arange(2000) == 7,
    ]
    first, second = quick(TCLUST).fit(X), quick(TCLUST).fit(chunked(X[np.argsort(X[:, 0])], 300))
    assert (list(first.summary()["transforms"]), list(first.categories_)) == (["0"], ["x2"])
    for name in ("transforms", "column_reasons", "constant_columns"):
        assert first.summary()[name] == second.summary()[name]
    assert_allclose(first.scale_, second.scale_)
    first.save(tmp_path / "model.json")
    assert_array_equal(load(tmp_path / "model.json").score_samples(X), first.score_samples(X))


@pytest.mark.parametrize("columns", [[1], [0, 1, 2]], ids=["one column", "all"])
@pytest.mark.parametrize(("share", "alpha", "dtype"), [(0.02, 0.05, "f4"), (0.1, "auto", "f8")])
def test_rows_with_a_fill_value_are_trimmed_and_named(columns, share, alpha, dtype):
    X, centers = blobs(2000, 3)
    X[: (n := int(share * 2000)), columns] = -9999
    model = TCLUST(3, alpha=alpha, random_state=0).fit(X.astype(dtype))
    assert (model.labels_[:n] == -1).all()
    assert_allclose(model.cluster_centers_, centers, atol=0.3)
    assert any("-9999" in note and "na_values" in note for note in model.summary()["notes"])
    with pytest.warns(DoubtfulResultWarning, match="-9999"):
        quick(KMeans, scale="auto").fit(X)


@pytest.mark.parametrize("fills", [[-9999999], [-999.9], [-9999999, 1234567.89]])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_offered_na_values_match_the_fill_values(fills, dtype, tmp_path):
    X = pd.DataFrame(blobs(2000, 2)[0], columns=["a", "b"])
    X.iloc[:30, : len(fills)] = fills
    X.astype(dtype).to_parquet(tmp_path / "filled.parquet")
    notes = TCLUST(3, random_state=0).fit(read(tmp_path / "filled.parquet")).summary()["notes"]
    offered = literal_eval(re.search(r"na_values=(.*)\.", " ".join(notes)).group(1))
    cleaned = read(tmp_path / "filled.parquet", na_values=offered).compute()
    assert cleaned.isna().sum().sum() == 30 * len(fills)


def test_a_fill_value_is_named_as_it_was_before_its_transform():
    X = blobs(2000, 2)[0]
    X[:30, 0] = 1e36
    notes = TCLUST(3, transforms="arcsinh", random_state=0).fit(X).summary()["notes"]
    assert any(note.startswith("The value near 1e+36 repeats") for note in notes)


def test_keys_in_a_frame_are_left_out_and_listed():
    X = pd.DataFrame(blobs(900)[0], columns=["a", "b"])
    keyed = X.assign(ProductKey=np.random.default_rng(0).integers(1, 60, 900))
    model = quick(TCLUST).fit(keyed)
    assert model.summary()["left_out"] == {"ProductKey": "key"}
    assert_array_equal(model.labels_, quick(TCLUST).fit_predict(X))
    assert quick(TCLUST, scale=None).fit(keyed).n_features_in_ == 3


def test_equal_weights_are_taken_where_free_ones_leave_a_cluster_empty():
    X = np.random.default_rng(0).normal(size=(3000, 2))
    with pytest.warns(DoubtfulResultWarning, match="To get 4, set equal_weights=True"):
        TCLUST(4, max_ratio=1, random_state=0).fit(X)
    model = TCLUST(4, max_ratio=1, equal_weights="auto", random_state=0).fit(X)
    assert model.cluster_sizes_.min() > 500
