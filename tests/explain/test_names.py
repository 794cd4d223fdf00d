"""The clusters' names, their typical rows, and what a notebook shows."""

import json
from dataclasses import replace
from itertools import product

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse

import daskclust
from daskclust import TCLUST, KMeans, MergedTCLUST, TrimmedKMeans
from daskclust.explain.names import cluster_names


@pytest.fixture
def people():
    centers = np.repeat([[20, 30, 170], [50, 90, 170], [50, 30, 200]], [2500, 1500, 1000], axis=0)
    rows = centers + np.random.default_rng(0).normal(size=(5000, 3)) * 3
    return pd.DataFrame(rows, columns=["age", "income", "height"])


def fitted(kind, k, X, **settings):
    return kind(k, n_init=4, random_state=0, **settings).fit(X)


@pytest.mark.parametrize("kind", [KMeans, TCLUST])
def test_names_start_from_the_telling_columns(people, kind):
    names = fitted(kind, 3, people).cluster_names_
    assert [name.split(",")[0] for name in names] == ["low age", "high income", "high height"]


def test_names_differ_and_take_categories_and_flags():
    line = np.random.default_rng(0).uniform(size=(900, 1))
    assert len(set(fitted(KMeans, 9, line).cluster_names_)) == 9
    assert fitted(KMeans, 1, line).cluster_names_ == ["cluster 0"]
    group = np.arange(900) < 600
    X = pd.DataFrame({"plan": np.where(group, "free", "paid"), "partner": group * 1})
    # A flag that only restated the plan would describe the clusters, and not name them.
    X.loc[::50, "partner"] ^= 1
    names = fitted(TCLUST, 2, X, alpha=0).cluster_names_
    assert [set(name.split(", ")) for name in names] == [
        {"plan = free", "partner"},
        {"plan = paid", "no partner"},
    ]


def test_no_name_comes_from_a_value_that_most_rows_lack(people):
    people["plan"] = pd.Series(np.where(people["age"] < 35, "free", "paid")).where(
        people.index % 10 == 0
    )
    assert "plan" not in "".join(fitted(TCLUST, 3, people).cluster_names_)


def test_names_survive_saving_and_warm_starts(people, tmp_path):
    model = fitted(TrimmedKMeans, 3, people)
    first, _, third = model.cluster_names_
    assert model.rename_clusters({1: "The rich"}).cluster_names_ == [first, "The rich", third]
    model.save(tmp_path / "model.json")
    warm = TCLUST(3, init=daskclust.load(tmp_path / "model.json")).fit(people[2000:])
    assert warm.cluster_names_ == warm.summary()["cluster_names"] == [first, "The rich", third]
    assert "The rich" not in model.fit(people).cluster_names_
    document = json.loads((tmp_path / "model.json").read_text())
    (tmp_path / "model.json").write_text(json.dumps(document | {"cluster_names": [1, 2, 3]}))
    with pytest.raises(ValueError, match="cluster_names must"):
        daskclust.load(tmp_path / "model.json")


def test_names_go_when_the_clusters_change(people):
    model = MergedTCLUST(random_state=0).fit(people[::5]).rename_clusters({0: "Mine"})
    assert MergedTCLUST(init=model).fit(people[1::5]).cluster_names_ == model.cluster_names_
    assert cluster_names(replace(model._model, selected=True))[0] == "Mine"
    assert "Mine" not in cluster_names(
        model._model.with_clusters(model._model.clusters.clip(max=1))
    )
    assert model.cut(3).cluster_names_[0] == "Mine"
    with pytest.warns(UserWarning, match="split or joined 'Mine'"):
        assert "Mine" not in model.cut(2).cluster_names_
    assert "Mine" not in MergedTCLUST(2, init=model).fit(people[::5]).cluster_names_


@pytest.mark.parametrize(
    "names", [{3: "a"}, {-1: "a"}, {"0": "a"}, {0: " "}, {0: 5}, ["a", "b", "c"]]
)
def test_bad_names_are_refused(people, names):
    with pytest.raises((ValueError, TypeError), match=r"name"):
        fitted(KMeans, 3, people).rename_clusters(names)


@pytest.mark.parametrize("n", [1, 7, 1200])
@pytest.mark.parametrize("n_chunks", [1, 6])
def test_typical_rows_are_exact_and_ties_go_to_the_earlier(people, n, n_chunks):
    people = people.round().sample(frac=1, random_state=0, ignore_index=True)
    people.loc[5, "age"] = np.nan
    model = fitted(TrimmedKMeans, 3, people, missing="skip")
    table = people.assign(row=np.arange(5000) * 10, note=[f"{i} " * 300 for i in range(5000)])
    typical = model.typical_rows(
        dd.from_pandas(table, npartitions=n_chunks), n, keep=["row", "note"]
    )
    table = table.rename(columns={"row": "input_row"}).assign(
        row=table.index, cluster=model.predict(people), score=model.score_samples(people)
    )
    expected = table.query("cluster >= 0").sort_values(
        ["cluster", "score", "row"], ascending=[True, False, True]
    )
    expected = expected.groupby("cluster").head(n).reset_index(drop=True)
    assert list(typical) == ["cluster", "row", "score", "input_row", "note", *people]
    pd.testing.assert_frame_equal(typical, expected[list(typical)], check_dtype=False)


def test_typical_rows_have_their_categories_and_untransformed_values(people):
    people["town"] = np.where(people["age"] > 35, "Ayr", "Bath")
    typical = fitted(TCLUST, 3, people, transforms={"income": "log"}).typical_rows(people, 2)
    pd.testing.assert_frame_equal(
        typical[list(people)], people.iloc[typical["row"]].reset_index(drop=True)
    )


def test_a_notebook_shows_the_clusters_as_text(people):
    assert "sk-" in KMeans(3)._repr_mimebundle_()["text/html"]
    model = fitted(KMeans, 3, people).rename_clusters({0: "<script>"})
    shown = model._repr_mimebundle_(include=None, exclude=None)
    assert shown == {"text/plain": repr(model), "text/html": model._repr_html_()}
    assert "&lt;script&gt;</td><td>2,500</td><td>50.0%" in shown["text/html"]
    with sklearn.config_context(display="text"):
        assert list(model._repr_mimebundle_()) == ["text/plain"]


def test_clusters_that_are_both_high_in_a_column_are_very_and_fairly_so():
    spend = np.repeat([0.0, 20, 30], [2000, 300, 200]) + np.random.default_rng(0).normal(size=2500)
    model = KMeans(3, random_state=0).fit(pd.DataFrame({"spend": spend}))
    assert model.cluster_names_ == ["low spend", "fairly high spend", "very high spend"]


WORDS = ["".join(letters) for letters in product("abcdefghijk", repeat=3)]


def test_clusters_of_sparse_rows_are_named_by_their_own_columns(tmp_path):
    anndata = pytest.importorskip("anndata")
    counts = (np.random.default_rng(0).random((200, len(WORDS))) < 0.005) * 1.0
    counts[:120, 5] = 6
    counts[120:, 9] = 6
    rows = anndata.AnnData(sparse.csr_matrix(counts), var=pd.DataFrame(index=WORDS))
    model = KMeans(2, random_state=0).fit(rows)
    assert model.cluster_names_ == [WORDS[5], WORDS[9]]
    model.save(tmp_path / "model.json")
    assert daskclust.load(tmp_path / "model.json").summary()["is_sparse"]


def test_many_positive_measures_are_not_taken_for_counts():
    measures = np.random.default_rng(0).normal(100, size=(200, len(WORDS)))
    measures[:120, 5] -= 60
    model = KMeans(2, random_state=0).fit(pd.DataFrame(measures, columns=WORDS))
    assert model.cluster_names_[0].startswith(f"low {WORDS[5]}")
