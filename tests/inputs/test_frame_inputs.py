"""pandas and Dask DataFrames: columns by name, and results on the frame's own index."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_same_fit, blobs, quick, strict, three_methods

from daskclust import TCLUST, KMeans, TrimmedKMeans

pytestmark = strict
X, CENTERS = blobs(400, 3, noise=0.03)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
both_kinds = pytest.mark.parametrize(
    "kind",
    [pd.DataFrame, lambda frame: dd.from_pandas(frame, npartitions=3)],
    ids=["pandas", "dask"],
)


def in_parts(frame, *edges):
    parts = [
        frame.iloc[start:stop] for start, stop in zip((0, *edges), (*edges, None), strict=True)
    ]
    return dd.from_map(lambda i: parts[i], range(len(parts)), meta=frame.iloc[:0])


@both_kinds
@three_methods
def test_a_frame_gives_its_arrays_result(kind, method):
    model = quick(method).fit(kind(FRAME))
    assert_same_fit(model, quick(method).fit(X))
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]
    assert not hasattr(model.fit(X), "feature_names_in_")


@both_kinds
def test_nullable_arrow_and_boolean_columns(kind):
    plain = FRAME.round().assign(d=FRAME.a > 3, e=FRAME.b > 0, f=FRAME.c > 0).astype(float)
    plain.loc[5, "a"] = plain.loc[6, "b"] = plain.loc[7, "c"] = plain.loc[8, "e"] = np.nan
    kinds = ["Int64", "float64[pyarrow]", "Float32", "bool", "boolean", "bool[pyarrow]"]
    typed = plain.astype({"f": bool}).astype(dict(zip(plain, kinds, strict=True)))
    assert list(quick(KMeans, missing="skip").fit(kind(typed)).categories_) == ["d", "e", "f"]
    model = quick(KMeans, missing="skip", categorical=None).fit(kind(typed))
    assert model.n_skipped_ == 4
    assert_same_fit(model, quick(KMeans, missing="skip", categorical=None).fit(plain.to_numpy()))
    with pytest.raises(ValueError, match=r"Row 5 .* column 'a'"):
        KMeans(3).fit(kind(typed))


@both_kinds
@pytest.mark.parametrize(
    ("other", "categorical"),
    [("text", None), (pd.Categorical([1] * 400), None), (pd.Timestamp("2020-01-01"), "auto")],
)
def test_columns_that_are_neither_numbers_nor_categories_are_left_out(kind, other, categorical):
    model = quick(KMeans, categorical=categorical).fit(kind(FRAME.assign(odd=other)))
    assert list(model.summary()["left_out"]) == ["odd"]
    assert_same_fit(model, quick(KMeans).fit(X))


@both_kinds
def test_a_column_of_complex_numbers_is_named(kind):
    with pytest.raises(ValueError, match=r"\['odd'\].*drop"):
        KMeans(3).fit(kind(FRAME.assign(odd=1j)))


@both_kinds
def test_columns_match_by_name(kind):
    model = quick(TCLUST).fit(FRAME)
    other = kind(FRAME.assign(note="text")[["c", "note", "a", "b"]])
    assert_array_equal(np.asarray(model.predict(other)), model.predict(X))
    assert model.score(other) == pytest.approx(model.score(X))
    with pytest.raises(ValueError, match=r"lacks the columns \['b'\]"):
        model.predict(kind(FRAME.rename(columns={"b": "B"})))


def test_init_matches_columns_by_name():
    first = quick(TCLUST).fit(FRAME)
    turned = TCLUST(init=first, max_iter=1).fit(FRAME[["c", "a", "b"]])
    assert_array_equal(turned.labels_, first.labels_)
    table = pd.DataFrame(CENTERS, columns=FRAME.columns)[["b", "c", "a"]]
    assert_same_fit(KMeans(3, init=table).fit(FRAME), KMeans(3, init=CENTERS).fit(X))
    with pytest.raises(ValueError, match="init has the columns"):
        TCLUST(init=first).fit(FRAME.rename(columns=str.upper))


def test_repeated_column_names_are_refused():
    with pytest.raises(ValueError, match="more than one column named 'a'"):
        KMeans(2).fit(FRAME.set_axis(["a", "b", "a"], axis=1))


def test_partitions_whose_columns_come_in_another_order_match_by_name():
    parts = [FRAME[:200], FRAME[200:][["c", "a", "b"]]]
    frame = dd.from_map(lambda i: parts[i], range(2), meta=FRAME[:0], enforce_metadata=False)
    assert_same_fit(quick(KMeans).fit(frame), quick(KMeans).fit(X))


@three_methods
def test_labels_can_be_assigned_to_uneven_partitions_with_a_repeated_index(method):
    indexed = FRAME.set_axis(np.arange(400) % 7)
    frame = in_parts(indexed, 3, 3, 250)
    model = quick(method).fit(frame)
    assert isinstance(model.labels_, dd.Series)
    result = frame.assign(label=model.labels_, again=model.predict(frame)).compute()
    assert_array_equal(result.index, indexed.index)
    assert_array_equal(result.label, quick(method).fit_predict(X))
    assert_array_equal(result.again, result.label)


def test_a_lazy_filter():
    frame = dd.from_pandas(FRAME, npartitions=5)
    assert_same_fit(quick(TCLUST, 2).fit(frame[frame.a > 3]), quick(TCLUST, 2).fit(X[X[:, 0] > 3]))


QUERIES = {
    "filter": lambda frame: frame[frame.key > 20],
    "repartition": lambda frame: frame.repartition(npartitions=3),
    "set_index": lambda frame: frame.set_index("key"),
    "shuffle": lambda frame: frame.shuffle("key"),
    "groupby": lambda frame: frame.groupby("key").mean(split_out=2),
    "sort": lambda frame: frame.sort_values("key"),
    "merge": lambda frame: frame.merge(dd.from_dict({"key": range(150)}, npartitions=3), on="key"),
}


@pytest.mark.parametrize("query", QUERIES.values(), ids=QUERIES)
def test_frames_that_dask_rearranges_differently_in_each_query(tmp_path, query):
    dd.from_pandas(FRAME.assign(key=np.arange(400) % 150), npartitions=4).to_parquet(tmp_path)
    frame = query(dd.read_parquet(tmp_path))
    model = TCLUST(init=CENTERS).fit(frame[["a", "b", "c"]])
    result = frame.assign(label=model.labels_).compute()
    expected = TCLUST(init=CENTERS).fit(result[["a", "b", "c"]])
    assert_allclose(model.cluster_centers_, expected.cluster_centers_)
    assert_array_equal(result.label, expected.labels_)
    assert len(frame[model.labels_ == -1].compute()) == model.n_trimmed_


@pytest.mark.parametrize("query", ["set_index", "shuffle", "sort"])
def test_a_shuffled_frame_takes_weights_from_a_column_and_not_by_position(query):
    table = FRAME.assign(key=np.arange(400) % 7, w=FRAME.a.abs())
    frame = QUERIES[query](dd.from_pandas(table, npartitions=4))
    model = KMeans(1).fit(frame[["a", "b", "c"]], sample_weight=frame.w)
    assert_allclose(model.cluster_centers_[0], np.average(X, 0, table.w))
    with pytest.raises(ValueError, match="no fixed order"):
        KMeans(1).fit(frame[["a", "b", "c"]], sample_weight=frame.w.values)


def test_no_label_is_lost_when_a_query_reads_fewer_columns_than_the_fit(tmp_path):
    dd.from_pandas(FRAME.assign(d=1, e=2, f=3), npartitions=6).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path)
    with dask.config.set({"optimization.tune.active": True}):
        model = quick(TrimmedKMeans).fit(frame[["a", "b", "c"]])
        found = frame.assign(label=model.labels_)[["a", "label"]].compute()
    assert_array_equal(found.label, quick(TrimmedKMeans).fit_predict(X))


def test_the_labels_of_a_lone_partition_turn_into_an_array():
    labels = quick(KMeans).fit(in_parts(FRAME)).labels_
    assert_array_equal(labels.values.compute(), quick(KMeans).fit_predict(X))


def test_an_arrow_table_matches_by_name_and_mixed_names_are_refused():
    model = quick(KMeans).fit(pa.table(FRAME))
    assert_array_equal(model.predict(pa.table(FRAME[["c", "a", "b"]])), model.labels_)
    with pytest.raises(TypeError, match="rename"):
        KMeans(3).fit(FRAME.set_axis(["a", "b", 2020], axis=1))


def test_label_table_refuses_other_rows_as_the_fitted_ones():
    model = quick(TCLUST).fit(dd.from_pandas(FRAME, npartitions=3))
    with pytest.raises(ValueError, match="other rows"):
        model.label_table(dd.from_pandas(FRAME + 1, npartitions=3), fitted=True).compute()


@pytest.mark.parametrize("identical", [False, True])
def test_labels_of_selected_parquet_columns_can_be_assigned_to_the_whole_table(tmp_path, identical):
    # Whole numbers tie at the cut, so each row must know its place, however Dask merges partitions.
    values = np.resize(X[: 50 if identical else 37].round(), (600, 3))
    table = pd.DataFrame(values, columns=FRAME.columns).assign(
        **{f"t{i}": "some text" for i in range(9)}
    )
    dd.from_pandas(table, npartitions=12).to_parquet(tmp_path, write_index=False)
    frame = dd.read_parquet(tmp_path)
    expected = quick(TrimmedKMeans, alpha=0.115).fit(values)
    assert (expected.predict(values) != expected.labels_).any()
    model = quick(TrimmedKMeans, alpha=0.115).fit(frame[["a", "b", "c"]])
    with dask.config.set({"optimization.tune.active": True}):
        assert_array_equal(model.labels_.compute(), expected.labels_)
    labelled = frame.assign(label=model.labels_)
    assert_array_equal(labelled.compute().label, expected.labels_)
    assert_array_equal(labelled[["t0", "label"]].compute().label, expected.labels_)
    assert (labelled.label == -1).sum().compute() == 69
    # Dask renumbers a partition that is picked out, so only its rows can identify it.
    if not identical:
        assert_array_equal(model.labels_.partitions[11].compute(), expected.labels_[550:])
        assert_array_equal(model.labels_.partitions[5:].compute(), expected.labels_[250:])
    assert_array_equal(model.labels_.head(9), expected.labels_[:9])


@both_kinds
def test_label_table_carries_columns_through(kind):
    frame = FRAME.assign(id=[f"r{i}" for i in range(400)]).set_axis(np.arange(400) * 2)
    model = quick(TCLUST).fit(kind(frame[["a", "b", "c"]]))
    table = model.label_table(kind(frame), fitted=True, keep=["id"])
    table = table.compute() if isinstance(table, dd.DataFrame) else table
    assert table.columns.tolist() == ["id", "label", "score"]
    assert (table.label.dtype, table.score.dtype) == (np.int32, np.float64)
    assert_array_equal(table.id, frame.id)
    assert_array_equal(table.index, frame.index)
    assert_array_equal(table.label, np.asarray(model.labels_))
    assert_allclose(table.score, model.score_samples(X))


@both_kinds
def test_label_table_names_a_column_that_it_cannot_keep(kind):
    model = quick(KMeans).fit(FRAME)
    with pytest.raises(ValueError, match="'label'"):
        model.label_table(kind(FRAME.assign(label=1)), keep=["label"])
    with pytest.raises(ValueError, match="'id'"):
        model.label_table(kind(FRAME), keep=["id"])


@pytest.mark.parametrize(
    ("kind", "named"),
    [
        (np.asarray, "Row 307 "),
        (lambda frame: da.from_array(frame.to_numpy(), (90, 3)), "Row 307 "),
        (lambda frame: in_parts(frame.set_axis(frame.index + 1000), 90), "row with index 1307 "),
        (lambda frame: in_parts(frame, 90).values, "Row 217 of chunk 1 "),
    ],
)
@pytest.mark.parametrize("what", ["predict", "transform"])
def test_a_missing_value_in_new_rows_is_named(monkeypatch, kind, named, what):
    model = quick(KMeans).fit(X)
    holed = FRAME.copy()
    holed.loc[307, "b"] = np.nan
    monkeypatch.setattr("daskclust.execution.chunks.CHUNK_VALUES", 60)
    with pytest.raises(ValueError, match=f"{named}.*NaN"):
        np.asarray(getattr(model, what)(kind(holed)))


@both_kinds
def test_a_number_is_no_vector_although_another_is_named_as_its_part(kind):
    model = KMeans(1).fit(kind(FRAME.set_axis(["a", "a[0]", "c"], axis=1)))
    assert_allclose(model.cluster_centers_[0], X.mean(axis=0))


def test_a_column_of_arrow_tensors():
    tensors = pd.arrays.ArrowExtensionArray(pa.FixedShapeTensorArray.from_numpy_ndarray(X))
    model = KMeans(1).fit(pd.DataFrame({"v": tensors}))
    assert_allclose(model.cluster_centers_[0], X.mean(axis=0))


@both_kinds
def test_a_word_in_brackets_is_no_list(kind):
    authors = ["[deleted]", "ann", "[removed]", "bob"] * 100
    model = KMeans(1).fit(kind(FRAME.assign(author=authors)))
    assert "author" in model.feature_names_in_
    assert not model.summary()["left_out"]
    with pytest.raises(ValueError, match=r"\['v'\] hold text, dates, lists"):
        KMeans(1).fit(kind(FRAME.assign(v=[str(row) for row in X])))
