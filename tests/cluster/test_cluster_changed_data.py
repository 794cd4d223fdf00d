"""Data that changes between passes is an error, never a wrong model or wrong labels."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from cluster_kit import Cue, calm, chunk, model, source

from daskclust import KMeans, kmeans_plusplus

CHANGED = "data changed between passes.*Make the source repeatable"


def nudge(rows):
    rows[123, 1] = np.nextafter(rows[123, 1], np.inf)
    return rows


def blank(rows):
    rows[123, 1] = np.nan
    return rows


CHANGES = {
    "one bit": nudge,
    "a missing value": blank,
    "all infinite": lambda rows: rows + np.inf,
    "two rows swapped": lambda rows: rows[[1, 0, *range(2, len(rows))]],
    "columns swapped": lambda rows: rows[:, ::-1],
    "shorter": lambda rows: rows[:-1],
    "longer": lambda rows: np.vstack([rows, rows[:1]]),
    "empty": lambda rows: rows[:0],
}
each_change = pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)


def few(cue):
    return source(cue, lambda number: chunk(number)[:500], 7, (500, 3))


def frame(cue):
    def load(number):
        return pd.DataFrame(cue(number, chunk(number)[:500].copy()), columns=list("abc"))

    return dd.from_map(load, range(7), meta=dict.fromkeys("abc", float))


def test_a_change_in_any_one_pass(tmp_path):
    for read in range(1, calm()[1] + 1):
        with dask.config.set(scheduler="synchronous"), pytest.raises(ValueError, match=CHANGED):
            model().fit(source(Cue(tmp_path, read, nudge)))


@each_change
@pytest.mark.parametrize("data", [few, frame])
def test_a_change_during_a_fit(tmp_path, data, change):
    with pytest.raises(ValueError, match=CHANGED):
        model().fit(data(Cue(tmp_path, 2, change)))


@each_change
def test_a_change_during_kmeans_plusplus(tmp_path, change):
    with pytest.raises(ValueError, match=CHANGED):
        kmeans_plusplus(few(Cue(tmp_path, 2, change)), 5, random_state=0)


@each_change
@pytest.mark.parametrize("data", [few, frame])
def test_a_change_before_lazy_labels_are_computed(tmp_path, data, change):
    passes = model().fit(data(Cue(tmp_path))).n_passes_
    cue = Cue(tmp_path, passes + 1, change)
    labels = model().fit(data(cue)).labels_
    with pytest.raises(ValueError, match=CHANGED):
        labels.compute()


def test_weights_that_change():
    X = few(None)
    weights = X[:, 0].map_blocks(
        lambda part: np.random.default_rng().random(len(part)), dtype=float
    )
    with pytest.raises(ValueError, match=CHANGED):
        KMeans(3).fit(X, sample_weight=weights)


def test_an_unseeded_sample_of_rows():
    X = da.map_blocks(
        lambda rows: rows[np.random.default_rng().random(len(rows)) < 0.5], few(None), dtype=float
    )
    with pytest.raises(ValueError, match=CHANGED):
        KMeans(3).fit(X)
