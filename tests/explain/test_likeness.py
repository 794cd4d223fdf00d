"""The quick ways to judge drift say what the full test says."""

import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from daskclust import KMeans, TrimmedKMeans
from daskclust.explain import shift
from daskclust.explain.histograms import even_histograms


def draw(rng, n_rows, shares=(0.6, 0.3, 0.1)):
    return 6 * np.eye(3, 4)[rng.choice(3, n_rows, p=shares)] + rng.normal(size=(n_rows, 4))


def warnings_of(model, X):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        np.asarray(model.predict(X))
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize("kind", [KMeans, TrimmedKMeans])
def test_rows_in_memory_get_the_warnings_of_lazy_ones_which_always_take_the_full_test(kind):
    rng = np.random.default_rng(0)
    model = kind(3, n_init=1, missing="skip", random_state=0).fit(draw(rng, 2000))
    n_warned = 0
    for trial in range(90):
        n_rows = rng.choice([40, 300, 3000])
        # Each change is of about the size at which a note begins.
        size = rng.uniform(0, 2) * max(0.25, 5 / np.sqrt(n_rows))
        step = size / 4 if trial % 3 == 0 else 0
        X = draw(rng, n_rows, (0.6 - step, 0.3 + step, 0.1))
        if trial % 3 == 1:
            X[:, 3] += size
        if trial % 3 == 2:
            X[: int(size * n_rows / 2), 3] = rng.choice([np.nan, 50])
        messages = warnings_of(model, X)
        assert messages == warnings_of(model, da.from_array(X))
        n_warned += bool(messages)
    assert 20 < n_warned < 70


def test_fresh_rows_seldom_need_the_full_test(monkeypatch):
    rng = np.random.default_rng(1)
    model = TrimmedKMeans(3, n_init=1, random_state=0).fit(draw(rng, 4000))
    tested = []
    monkeypatch.setattr(shift, "drift_notes", lambda model, counts: tested.append(counts) or [])
    for n_rows in [100, 1000] * 50:
        model.predict(draw(rng, n_rows))
    assert len(tested) < 5


@pytest.mark.parametrize("n_rows", [0, 1, 64, 333])
def test_counting_even_rows_gives_the_weighted_histograms(n_rows):
    rng = np.random.default_rng(2)
    table = pd.DataFrame(draw(rng, 300), columns=list("abcd"))
    table["kind"] = rng.choice(list("xyz"), len(table))
    reference = KMeans(3, n_init=1, random_state=0).fit(table)._model.reference
    # The codes 3 and 4 are those of a missing value and an unseen one.
    rows = np.column_stack([draw(rng, n_rows), rng.integers(5, size=n_rows)])
    rows[::5, 1] = np.nan
    rows[::7, 2] = np.inf
    rows[::9, 3] = -np.inf
    expected = reference.histograms_of(rows, np.full(n_rows, 3.0))
    for counted, reckoned in zip(even_histograms(reference, rows, 3.0), expected, strict=True):
        assert_allclose(counted, reckoned)
