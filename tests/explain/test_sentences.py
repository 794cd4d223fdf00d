"""The sentences on gaps, on other levels, and on the trimmed rows say what is so."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import chunked

from daskclust import TCLUST, KMeans, MergedTCLUST, TrimmedKMeans, load
from daskclust.explain.merged import gaps_sentence, level_sentence, other_clear_levels
from daskclust.explain.trimmed import trimmed_sentence

QUICK = {"n_init": 2, "random_state": 0}


def two_groups(n=1000):
    rows = np.random.default_rng(0).normal(size=(n, 2))
    rows[: n // 2] += 10
    return rows


def sentence_on_trimmed(model, X):
    return trimmed_sentence(model._model, model.digest(X))


def test_gaps_and_slices_are_told_apart():
    rng = np.random.default_rng(0)
    rows = np.r_[rng.normal(size=(900, 2)) * [3, 1], rng.normal(40, 0.5, (100, 2))]
    model = MergedTCLUST(alpha=0, scale=None, random_state=0).fit(rows)
    assert gaps_sentence(model.cut(1)._model) is None
    assert gaps_sentence(model.cut(2)._model) == "Every cluster is parted from the others by a gap."
    three = model.cut(3)
    assert three.cluster_sizes_[2] == 100
    assert three.separated_.tolist() == [False, False, True]
    sentence = "Cluster 2 is parted from the others by a gap; 0 and 1 are slices of a cloud."
    assert gaps_sentence(three._model) == sentence
    assert sentence in three._repr_html_()
    cloud = MergedTCLUST(3, random_state=0).fit(rows[:900])
    assert gaps_sentence(cloud._model).endswith("each is a slice of a cloud.")


def test_no_gap_is_claimed_of_an_unstable_cluster_and_a_category_is_owned_up_to():
    table = pd.DataFrame(two_groups(400), columns=["a", "b"])
    model = MergedTCLUST(2, random_state=0).fit(table)._model
    assert gaps_sentence(model, is_unstable=np.array([True, True])) is None
    sentence = gaps_sentence(model, is_unstable=np.array([True, False]))
    assert sentence == "Cluster 1 is parted from the others by a gap."
    table["kind"] = np.repeat(["shop", "web"], 200)
    model = MergedTCLUST(2, random_state=0).fit(table)._model
    assert gaps_sentence(model).endswith("by a gap or by a category's values.")


def test_an_older_model_says_nothing_of_gaps():
    model = load(Path(__file__).parents[1] / "model/stored/merged-v3.json")
    assert model.n_clusters_ > 1
    assert gaps_sentence(model._model) is None


def test_only_levels_that_meet_the_least_size_are_offered():
    rows = np.random.default_rng(0).normal(size=(600, 2))
    rows[:, 0] += np.repeat([0, 15, 100], [300, 200, 100])
    model = MergedTCLUST(2, alpha=0, random_state=0).fit(rows)._model
    assert 3 in other_clear_levels(model, 3)
    assert "`model.cut(3)`" in level_sentence(model)
    bounded = replace(model, parameters=replace(model.parameters, min_cluster_size=250))
    assert 3 not in other_clear_levels(bounded, 3)


@pytest.mark.parametrize(
    "model",
    [
        TrimmedKMeans(2, alpha=0.02, **QUICK),
        TCLUST(2, alpha=0.02, **QUICK),
        MergedTCLUST(2, alpha=0.02, **QUICK),
    ],
    ids=lambda model: type(model).__name__,
)
def test_the_shares_are_those_of_the_labels(model):
    table = pd.DataFrame(two_groups(), columns=["age", "spend"])
    table.loc[:15, "spend"] = np.geomspace(30, 300, 16)
    sentence = sentence_on_trimmed(model.fit(table), table)
    pattern = (
        r"Of the trimmed rows, (\d+)% have spend above (\d+\.?\d{0,2}) \((\d+)% of the kept rows\)"
    )
    of_trimmed, bound, of_kept = map(float, re.match(pattern, sentence).groups())
    is_above = table.spend > bound
    assert of_trimmed == round(100 * is_above[model.labels_ == -1].mean()) >= 70
    assert of_kept == round(100 * is_above[model.labels_ >= 0].mean())


def test_a_few_trimmed_rows_among_many_are_all_seen():
    rows = two_groups(50_000)
    rows[::10_000, 0] = [-40, -50, -60, -70, -80]
    model = TrimmedKMeans(2, alpha=1e-4, **QUICK).fit(rows)
    sentence = sentence_on_trimmed(model, chunked(rows, 8000))
    assert sentence.startswith("Of the trimmed rows, 100% have x0 below -")


def test_both_sides_of_a_column_and_a_value_of_a_category():
    table = pd.DataFrame(two_groups(), columns=["a", "b"])
    table["kind"] = np.repeat(["shop", "web"], 500)
    table.loc[:19, "a"] = np.linspace(100, 200, 20) * (-1) ** np.arange(20)
    table.loc[:19, "kind"] = "phone"
    model = TrimmedKMeans(2, alpha=0.02, **QUICK).fit(table)
    sentence = sentence_on_trimmed(model, table)
    assert "100% have kind = phone (0% of the kept rows)" in sentence
    assert re.search(r"100% have a below -[\d.]+ or above [\d.]+ \(2% of", sentence)


def test_a_value_that_a_few_trimmed_rows_share_by_chance_is_not_told():
    table = pd.DataFrame(two_groups(), columns=["a", "b"])
    table["city"] = np.resize(["Lima", "Oslo", "Pune", "Rome"], 1000)
    table.loc[:9, "a"] = np.linspace(100, 200, 10)
    table.loc[:9, "city"] = ["Lima"] * 6 + ["Oslo", "Oslo", "Pune", "Rome"]
    model = TrimmedKMeans(2, alpha=0.01, **QUICK).fit(table)
    sentence = sentence_on_trimmed(model, table)
    assert "100% have a above" in sentence and "city" not in sentence


def test_rows_between_the_clusters_have_no_extreme_column():
    rows = two_groups()
    rows[:20] = np.random.default_rng(1).normal(5, 0.2, (20, 2))
    model = TrimmedKMeans(2, alpha=0.02, **QUICK).fit(rows)
    assert "no column is extreme" in sentence_on_trimmed(model, rows)
    assert sentence_on_trimmed(KMeans(2, **QUICK).fit(rows), rows) is None
