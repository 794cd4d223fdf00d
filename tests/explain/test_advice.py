"""The notes on a fit, and the summary in a terminal."""

import pickle
import re

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from rich.console import Console

from daskclust import TCLUST, DoubtfulResultWarning, KMeans, TrimmedKMeans
from daskclust.explain.notes import Doubt, Kind
from daskclust.explain.summary import print_summary

pytestmark = pytest.mark.filterwarnings("error::daskclust.DoubtfulResultWarning")


def blobs(seed=0, n=3000):
    random = np.random.default_rng(seed)
    rows = random.normal(size=(n, 5)) + 9 * np.eye(5)[random.integers(3, size=n)]
    return pd.DataFrame(rows, columns=list("abcde"))


def quick(kind, X, **settings):
    return kind(3, n_init=4, random_state=0, **settings).fit(X)


@pytest.mark.parametrize("kind", [KMeans, TrimmedKMeans])
def test_a_column_in_other_units_is_named_and_the_advice_works(kind):
    X = blobs() * [1, 1, 1, 1000, 1]
    with pytest.warns(DoubtfulResultWarning, match="decided by the column 'd' alone") as caught:
        model = quick(kind, X)
    assert caught[0].filename == __file__
    assert str(caught[0].message) in model.summary()["notes"]
    assert (quick(kind, X, scale="robust").cluster_centers_[:, :3].max(axis=0) > 8).all()


def test_a_note_keeps_its_kind_and_its_parameters_when_it_is_pickled():
    with pytest.warns(DoubtfulResultWarning):
        model = quick(KMeans, blobs() * [1, 1, 1, 1000, 1])
    (note,) = model.summary()["notes"]
    copy = pickle.loads(pickle.dumps(note))
    assert isinstance(copy, Doubt)
    assert copy.kind is Kind.DECIDING_COLUMNS
    assert copy.parts == note.parts


def test_clusters_that_really_lie_along_one_column_raise_no_doubt():
    X = blobs()
    X["d"] += 500 * (np.arange(len(X)) % 3)
    assert quick(KMeans, X).summary()["notes"] == []


def test_a_binding_constraint_is_no_note():
    model = quick(TCLUST, blobs(), max_ratio=1)
    assert model.unconstrained_ratio_ > 1.1
    assert model.summary()["notes"] == []


@pytest.mark.parametrize("kind", [TrimmedKMeans, TCLUST])
def test_predict_names_the_column_that_moved(kind):
    # With no automatic scale, the column e takes part although it is noise.
    model = quick(kind, blobs(), scale=None)
    new = blobs(1)
    model.predict(new)
    new["e"] += 6
    with pytest.warns(
        DoubtfulResultWarning, match=r"against 5\.0% in the fit.* the column 'e'\. .*warm start"
    ):
        assert (model.predict(new) == -1).mean() > 0.9
    lazy = model.predict(da.from_array(new.to_numpy(), chunks=(1000, 5)))
    with pytest.warns(DoubtfulResultWarning, match="of 3,000 rows.* the column 'e'") as caught:
        lazy.compute(scheduler="sync")
    assert len(caught) == 1
    nearest = new[list("abc")].to_numpy().argmax(axis=1)
    expected = np.argsort(model.cluster_centers_[:, :3].argmax(axis=1))[nearest]
    with pytest.warns(DoubtfulResultWarning, match="^The new rows differ .* the column 'e'"):
        assert (model.predict(new, trim=False) == expected).mean() > 0.99
    assert model.label_table(new, trim=False)["label"].min() == 0


def test_the_fits_own_outliers_and_a_few_picked_rows_raise_no_doubt():
    X = blobs().to_numpy(copy=True)
    X[-150:] = np.random.default_rng(0).uniform(-300, 300, (150, 5))
    lazy = da.from_array(X, chunks=(150, 5))
    model = quick(TrimmedKMeans, lazy)
    assert (model.predict(lazy).compute()[-150:] == -1).all()
    assert (model.predict(X[-10:]) == -1).all()


@pytest.mark.parametrize("kind", [KMeans, TCLUST])
def test_the_terminal_shows_the_most_telling_columns(kind, capsys):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(900, 30))).add_prefix("column_")
    X.loc[:399, "column_21"] += 12
    X.loc[400:699, "column_28"] -= 12
    print_summary(quick(kind, X)._model, Console(width=72))
    table = capsys.readouterr().out.split("\n\n")[1]
    assert set(re.findall(r"column_\d+", table)) == {"column_21", "column_28"}
