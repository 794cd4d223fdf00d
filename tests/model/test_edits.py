"""Splits and merges, checked against the labels of the rows."""

import sqlite3
from contextlib import closing
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from daskclust import DoubtfulResultWarning, MergedTCLUST, load

TRUTH = np.repeat(np.arange(5), [400, 300, 200, 120, 60])
# The first two groups are the nearest pair.
PLACES = np.array([[0, 0], [14, 0], [50, 0], [50, 50], [120, 0]])


def rows(seed=0):
    values = np.random.default_rng(seed).normal(size=(len(TRUTH), 2)) + PLACES[TRUTH]
    return pd.DataFrame(values, columns=["income", "age"])


@cache
def fitted(**parameters):
    return MergedTCLUST(alpha=0, scale=None, random_state=0, **parameters).fit(rows())


@cache
def cloud():
    """A skewed cloud, whose clusters are segments, and of which some rows are trimmed."""
    values = np.random.default_rng(0).gamma(2, size=(1000, 2)) @ [[1, 0.3], [0, 1]]
    frame = pd.DataFrame(values, columns=["income", "age"])
    return MergedTCLUST(4, alpha=0.02, random_state=0).fit(frame), frame


def check_describes_its_rows(model, frame):
    labels = np.asarray(model.labels_)
    assert_array_equal(model.predict(frame), labels)
    assert_array_equal(model.cluster_sizes_, np.bincount(labels[labels >= 0]))
    assert len(set(model.cluster_names_)) == model.n_clusters_


@pytest.mark.parametrize(("a", "b"), list(combinations(range(5), 2)))
def test_any_two_clusters_can_be_merged(a, b):
    model = fitted()
    assert_array_equal(model.labels_, TRUTH)
    merged = model.merge([b, a])
    numbers = np.arange(5)
    numbers[4] = b
    numbers[b] = a
    assert_array_equal(merged.labels_, numbers[TRUTH])
    check_describes_its_rows(merged, rows())
    assert_allclose(merged.cluster_centers_, rows().groupby(numbers[TRUTH]).mean(), atol=1e-9)
    assert merged.separated_.all()
    for j in set(range(5)) - {a, b}:
        assert merged.cluster_names_[numbers[j]] == model.cluster_names_[j].replace(
            f"({j})", f"({numbers[j]})"
        )
    parted_again = merged.split(a)
    assert len(set(zip(parted_again.labels_, TRUTH, strict=True))) == parted_again.n_clusters_ == 5


@pytest.mark.parametrize("n", [2, 3, 5])
def test_a_split_touches_one_cluster_and_its_parts_are_slices(n):
    split = fitted().split(1, n)
    check_describes_its_rows(split, rows())
    assert_array_equal(split.labels_[TRUTH != 1], TRUTH[TRUTH != 1])
    parts = [1, *range(5, 4 + n)]
    assert np.unique(split.labels_[TRUTH == 1]).tolist() == parts
    assert (np.diff(split.cluster_sizes_[parts]) <= 0).all()
    assert np.flatnonzero(~split.separated_).tolist() == parts
    whole = split.merge(parts)
    assert_array_equal(whole.labels_, TRUTH)
    assert whole.separated_.all()


def test_a_split_keeps_the_least_size():
    model = fitted(min_cluster_size=60)
    assert model.split(0, 3).cluster_sizes_.min() >= 60
    with pytest.raises(ValueError, match=r"Cluster 4 cannot be split .* min_cluster_size=60"):
        model.split(4)


@pytest.mark.parametrize(
    ("method", "arguments", "complaint"),
    [
        ("merge", [[1]], "two clusters or more"),
        ("merge", [[1, 1]], "listed twice"),
        ("merge", [[1, 5]], "no cluster 5. They are numbered 0 to 4"),
        ("merge", [[-1, 0]], "no cluster -1"),
        ("merge", [1], r"such as \[1, 3\]"),
        ("split", ["a"], "no cluster 'a'"),
        ("split", [0, 1], "from 2"),
        ("split", [0, 2.5], "whole number"),
        ("split", [4, 500], r"at most \d+ parts"),
    ],
)
def test_a_bad_edit_is_refused(method, arguments, complaint):
    with pytest.raises((ValueError, TypeError), match=complaint):
        getattr(fitted(), method)(*arguments)


def test_a_name_that_looks_generated_is_still_the_users(tmp_path):
    fitted().save(tmp_path / "model.json")
    named = load(tmp_path / "model.json").rename_clusters({4: "low income", 0: "Regulars"})
    named.merge([1, 2]).save(tmp_path / "model.json")
    merged = load(tmp_path / "model.json")
    assert merged.cluster_names_[2] == "low income"
    assert merged.cut(5).cluster_names_[::4] == ["Regulars", "low income"]
    with pytest.warns(DoubtfulResultWarning, match="joined 'Regulars', so"):
        assert "Regulars" not in merged.split(0).cluster_names_


def edited_cloud():
    model, frame = cloud()
    edited = model.merge([0, 3]).split(1, 3).rename_clusters({0: "Both", 4: "Part"})
    return edited, frame


def test_edits_survive_saving_and_sql(tmp_path):
    edited, frame = edited_cloud()
    check_describes_its_rows(edited, frame)
    edited.save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    assert_array_equal(loaded.predict(frame), edited.labels_)
    assert loaded.cluster_names_ == edited.cluster_names_
    with closing(sqlite3.connect(":memory:")) as database:
        frame.to_sql("people", database, index=False)
        labels = pd.read_sql(loaded.to_sql("people", "sqlite"), database)["label"]
    # The one row that lies on the threshold may fall to either side of it.
    assert (labels != np.asarray(edited.labels_)).sum() <= 1


def edited_groups():
    return fitted().merge([0, 4]).split(2).rename_clusters({0: "Both ends", 4: "Part"})


def test_edits_survive_an_update_and_can_follow_one():
    model = edited_groups()
    names = model.cluster_names_
    expected = model.predict(rows(1))
    sizes = model.cluster_sizes_ + np.bincount(expected)
    model.partial_fit(rows(1))
    assert model.cluster_names_ == names
    assert_array_equal(model.cluster_sizes_, sizes)
    assert (model.predict(rows(1)) == expected).mean() > 0.98
    assert model.merge([1, 3]).cluster_sizes_[1] == sizes[1] + sizes[3]
    assert model.split(1).cluster_sizes_[[1, 5]].sum() == sizes[1]
    with pytest.warns(DoubtfulResultWarning, match="joined 'Both ends', 'Part'"):
        assert_array_equal(model.cut(5).cluster_sizes_, 2 * np.bincount(TRUTH))


@pytest.mark.parametrize("kind", ["groups", "cloud"])
def test_edits_survive_a_warm_start(kind):
    model, frame = edited_cloud() if kind == "cloud" else (edited_groups(), rows(1))
    expected = np.asarray(model.predict(frame, trim=False))
    warm = MergedTCLUST(init=model, random_state=0).fit(frame + 0.01)
    assert warm.cluster_names_ == model.cluster_names_
    assert (warm.predict(frame, trim=False) == expected).mean() > 0.95
    # The tree still knows the clusters, and the names are still the user's.
    with pytest.warns(DoubtfulResultWarning, match="joined 'Both"):
        assert warm.split(0).cluster_names_[4] == "Part"
