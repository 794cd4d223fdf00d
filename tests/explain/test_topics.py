"""A text beside a vector names the clusters."""

import json
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from topic_tables import SUBJECTS, topic_table

import daskclust
from daskclust import KMeans, MergedTCLUST
from daskclust.explain.merged import fine_level_sentence
from daskclust.explain.words import distinctive_terms


def kmeans():
    return KMeans(4, n_init=3, random_state=0)


def assert_named_by_subject(model, table, truth):
    labels = np.asarray(model.predict(table[["v"]], trim=False))
    for j, name in enumerate(model.cluster_names_):
        assert name == SUBJECTS[np.bincount(truth[labels == j]).argmax()]


@pytest.mark.parametrize("form", ["pandas", "dask", "read", "read and keep", "json"])
def test_a_fit_names_its_clusters_with_no_parameter(form, tmp_path):
    table, truth = topic_table()
    table.to_parquet(tmp_path / "t.parquet")
    table.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    readers = {
        "pandas": lambda: table,
        "dask": lambda: dd.read_parquet(tmp_path / "t.parquet", dtype_backend="pyarrow"),
        "read": lambda: daskclust.read(tmp_path / "t.parquet"),
        "read and keep": lambda: daskclust.read(tmp_path / "t.parquet", keep="text"),
        "json": lambda: daskclust.read(tmp_path / "t.jsonl"),
    }
    assert_named_by_subject(kmeans().fit(readers[form]()), table, truth)


def test_rows_that_the_user_has_dropped_and_columns_that_are_excluded_give_no_words(tmp_path):
    topic_table()[0].to_parquet(tmp_path / "t.parquet")
    X = daskclust.read(tmp_path / "t.parquet")
    for rows in (X[X["v[0]"] < 5], daskclust.read(tmp_path / "t.parquet", exclude="text")):
        assert kmeans().fit(rows).cluster_names_ == [f"cluster {j}" for j in range(4)]


def test_keys_and_links_name_nothing_and_cost_no_pass():
    table, _ = topic_table()
    model = kmeans().fit(table.drop(columns="text"))
    assert "text_column" not in model.summary()
    assert model.n_passes_ == kmeans().fit(table).n_passes_ - 1


@pytest.mark.parametrize("n_rows", [4, 5])
def test_a_word_is_stored_only_if_five_rows_hold_it(n_rows, tmp_path):
    table, truth = topic_table()
    table.loc[np.flatnonzero(truth == 0)[:n_rows], "text"] += " zebedee, zebedee"
    table.loc[np.flatnonzero(truth == 1)[:9], "text"] = None
    kmeans().fit(table).save(tmp_path / "model.json")
    assert ("zebedee" in (tmp_path / "model.json").read_text()) == (n_rows == 5)


def test_a_word_gives_way_to_its_usual_phrase_and_a_plural_to_its_singular():
    texts = ["the New York of old"] * 8 + ["a bridge"] * 6 + ["some bridges"] * 5
    texts += ["new. York"] + ["cheese and wine"] * 20
    terms = distinctive_terms([0] * 20 + [1] * 20, texts)
    assert terms == {0: ["new york", "old", "bridge"], 1: ["cheese", "wine"]}


def test_names_last_through_a_file_and_a_warm_start_and_the_users_win(tmp_path):
    table, _ = topic_table()
    first = kmeans().fit(table).rename_clusters({1: "Mine"})
    first.save(tmp_path / "model.json")
    loaded = daskclust.load(tmp_path / "model.json")
    assert loaded.summary()["cluster_words"] == first.summary()["cluster_words"]
    other_texts = table.assign(text=table["text"].str.replace("football", "rugby"))
    assert KMeans(4, init=loaded).fit(other_texts).cluster_names_ == first.cluster_names_

    document = json.loads((tmp_path / "model.json").read_text())
    (tmp_path / "model.json").write_text(json.dumps(document | {"cluster_words": [[1]] * 4}))
    with pytest.raises(ValueError, match="cluster_words"):
        daskclust.load(tmp_path / "model.json")


def test_a_cut_is_named_when_its_rows_are_read():
    table, truth = topic_table()
    finer = MergedTCLUST(2, n_init=1, random_state=0).fit(table).cut(4)
    assert any(name.startswith("cluster") for name in finer.cluster_names_)
    with pytest.raises(ValueError, match="column of sentences"):
        finer.name_clusters(table[["v"]])
    with warnings.catch_warnings(action="error"):
        assert_named_by_subject(finer.name_clusters(table), table, truth)


def test_an_embedding_has_fine_levels_of_even_sizes(monkeypatch):
    monkeypatch.setattr("daskclust.pipeline.merged.GRAPH_ROWS", 500)
    rng = np.random.default_rng(0)
    truth = np.arange(8000) % 4
    X = rng.normal(size=(8000, 40)) + 12 * np.eye(40)[truth]
    model = MergedTCLUST(n_init=1, random_state=0).fit(X)
    # The graph's own points would afford fewer than 30 components.
    assert len(model.component_labels_) >= 95
    assert model.n_trimmed_ < 40
    assert (pd.crosstab(truth, model.labels_).max(axis=1) > 1950).all()
    sizes = model.cut(40).cluster_sizes_
    assert sizes.max() < 2.5 * sizes.mean()


def test_a_stream_keeps_its_topics_while_its_first_rows_are_fitted_again():
    table, truth = topic_table()
    model = kmeans().partial_fit(table[:100]).partial_fit(table[100:])
    assert_named_by_subject(model, table, truth)


def test_counts_with_no_text_have_finer_clusters_and_are_drawn_without_their_axes():
    rng = np.random.default_rng(0)
    rates = rng.gamma(0.1, 0.3, (2, 3000))
    counts = sparse.csr_array(rng.poisson(rates[np.arange(600) % 2]))
    model = MergedTCLUST(n_init=1, random_state=0).fit(counts)
    assert fine_level_sentence(model._model).startswith("For finer clusters")
    assert list(model.sample_rows(counts, 1)) == ["cluster", "row", "score"]
