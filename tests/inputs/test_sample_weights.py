"""Whole-number weights are repeats, and weights may come in any form that the rows may."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import (
    assert_figures_belong,
    assert_same_fit,
    blobs,
    chunked,
    column,
    each_method,
    objective,
    quick,
    sorted_centers,
    strict,
    three_methods,
)

from daskclust import TCLUST, KMeans, read
from daskclust.io.readers import sizes

pytestmark = strict
X, CENTERS = blobs(300, gap=5, noise=0.03)
WEIGHTS = np.random.default_rng(0).integers(0, 5, 300)


@each_method()
@pytest.mark.parametrize("scale", [None, "robust", "standard"])
def test_whole_weights_are_repeats(method, scale):
    weighted = method(3, init=CENTERS, scale=scale).fit(X, sample_weight=WEIGHTS)
    repeated = method(3, init=CENTERS, scale=scale).fit(np.repeat(X, WEIGHTS, axis=0))
    assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_, rtol=1e-9)
    assert_array_equal(weighted.cluster_sizes_, repeated.cluster_sizes_)
    assert objective(weighted) == pytest.approx(objective(repeated))
    assert weighted.score(X, sample_weight=WEIGHTS) == pytest.approx(
        repeated.score(X.repeat(WEIGHTS, 0))
    )


@three_methods
@pytest.mark.parametrize("far", [1e9, 1e300])
def test_a_row_without_weight_is_never_a_centre(method, far):
    options = {} if method is KMeans else {"alpha": 0}
    for seed in range(8):
        model = quick(method, 2, random_state=seed, **options)
        model.fit(column(0, 1, 10, 11, far), sample_weight=[1, 1, 1, 1, 0])
        assert sorted_centers(model) == [0.5, 10.5]


@three_methods
@pytest.mark.parametrize("unit", [1e-12, 0.37, 1e12])
def test_the_unit_of_the_weights_does_not_matter(method, unit):
    weights = np.random.default_rng(0).uniform(0.5, 2, 300)
    plain, scaled = (quick(method).fit(X, sample_weight=weights * factor) for factor in (1, unit))
    assert_array_equal(scaled.labels_, plain.labels_)
    assert objective(scaled) == pytest.approx(objective(plain) * unit, rel=1e-9, abs=0)


@three_methods
def test_wildly_skewed_weights_on_a_sampled_search(method):
    rows = blobs(30_000, noise=0.02)[0]
    weights = np.exp(np.random.default_rng(0).normal(size=len(rows)) * 4)
    assert_figures_belong(quick(method).fit(rows, sample_weight=weights), rows, weights)


def forms():
    frame = dd.from_pandas(pd.DataFrame(X, columns=["a", "b"]).assign(w=WEIGHTS), npartitions=3)
    padded = chunked(np.column_stack([X, WEIGHTS]), 70)
    unknown = padded[padded[:, 2] >= 0]
    rows = {
        "numpy": X,
        "array": chunked(X, 110),
        "unknown": unknown[:, :2],
        "frame": frame[["a", "b"]],
    }
    weights = {
        "list": WEIGHTS.tolist(),
        "series": pd.Series(WEIGHTS, dtype="Int64"),
        "array": da.from_array(WEIGHTS, chunks=45),
        "unknown": unknown[:, 2],
        "column": frame.w,
        "other partitions": dd.from_pandas(pd.Series(WEIGHTS), npartitions=7),
    }
    return [pytest.param(rows[a], weights[b], id=f"{a}-{b}") for a in rows for b in weights]


@pytest.mark.parametrize(("rows", "weights"), forms())
def test_every_form_of_weights_with_every_form_of_rows(rows, weights):
    model = TCLUST(init=CENTERS, max_iter=1)
    expected = TCLUST(init=CENTERS, max_iter=1).fit(X, sample_weight=WEIGHTS)
    assert_same_fit(model.fit(rows, sample_weight=weights), expected)


def test_a_parquet_column_as_weights(tmp_path):
    table = pd.DataFrame(X, columns=["a", "b"]).assign(
        w=WEIGHTS, **{f"t{i}": "text" for i in range(6)}
    )
    dd.from_pandas(table, npartitions=6).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path)
    model = TCLUST(init=CENTERS).fit(frame[["a", "b"]], sample_weight=frame.w)
    assert_same_fit(model, TCLUST(init=CENTERS).fit(X, sample_weight=WEIGHTS))


def test_fit_predict_and_fit_transform_take_weights():
    model = KMeans(3, init=CENTERS).fit(X, sample_weight=WEIGHTS)
    assert_array_equal(KMeans(3, init=CENTERS).fit_predict(X, sample_weight=WEIGHTS), model.labels_)
    assert_array_equal(
        KMeans(3, init=CENTERS).fit_transform(X, sample_weight=WEIGHTS), model.transform(X)
    )


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 1, -2, 1], "Row 2 .* the weight -2.*not negative"),
        ([1, 1, 1, np.nan], "Row 3 .*finite"),
        ([np.inf, 1, 1, 1], "Row 0 .*finite"),
        ([0, 0, 0, 0], "weight is zero"),
        ([0, 0, 0, 3], "weight is zero"),
        ([1, 1, 1], "one weight for each row"),
        (np.ones((4, 2)), "one weight for each row"),
        ([1e308] * 4, "sample_weight"),
        (np.ma.masked_equal([1, 9, 1, 1], 9), "Row 1 .*finite"),
    ],
)
def test_bad_weights_are_named(weights, message):
    with pytest.raises(ValueError, match=message):
        KMeans(2).fit(chunked(column(0, 1, 10, 11), 2), sample_weight=weights)


def test_a_column_in_as_many_partitions_of_other_lengths():
    frame = dd.from_pandas(pd.DataFrame(X, columns=["a", "b"]), npartitions=3)
    weights = dd.from_pandas(pd.Series(WEIGHTS), npartitions=1).repartition([0, 10, 20, 299])
    model = KMeans(1).fit(frame, sample_weight=weights)
    assert_allclose(model.cluster_centers_[0], np.average(X, axis=0, weights=WEIGHTS))


def test_rows_and_weights_must_be_sorted_together():
    frame = dd.from_pandas(pd.DataFrame(X, columns=["a", "b"]).assign(w=WEIGHTS), npartitions=1)
    in_order = frame.sort_values("a")
    for rows, weights in [(in_order, frame.w), (frame, in_order.w)]:
        with pytest.raises(ValueError, match="no fixed order"):
            KMeans(1).fit(rows[["a", "b"]], sample_weight=weights)
    model = KMeans(1).fit(in_order[["a", "b"]], sample_weight=in_order.w)
    assert_allclose(model.cluster_centers_[0], np.average(X, axis=0, weights=WEIGHTS))


def test_a_standardised_frame_keeps_its_order():
    frame = dd.from_pandas(pd.DataFrame(X, columns=["a", "b"]), npartitions=3)
    model = KMeans(1).fit((frame - frame.mean()) / frame.std(), sample_weight=WEIGHTS)
    standardised = (X - X.mean(axis=0)) / X.std(axis=0, ddof=1)
    assert_allclose(model.cluster_centers_[0], np.average(standardised, axis=0, weights=WEIGHTS))


def test_a_frame_from_read_may_be_cut_anew(tmp_path, monkeypatch):
    monkeypatch.setattr(sizes, "CHUNK_BYTES", 1600)
    pd.DataFrame(X, columns=["a", "b"]).to_parquet(tmp_path / "a.parquet", row_group_size=100)
    frame = read(tmp_path / "a.parquet")
    assert frame.npartitions == 3
    model = KMeans(1).fit(frame.repartition([0, 10, 20, 299]), sample_weight=WEIGHTS)
    assert_allclose(model.cluster_centers_[0], np.average(X, axis=0, weights=WEIGHTS))
