"""The query follows every rule by which a fit gives a column its role."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
import sqlglot
from numpy.testing import assert_array_equal
from sql_models import quick

from daskclust import TCLUST, KMeans, MergedTCLUST, TrimmedKMeans, load

# The new rows differ from the fitted ones on purpose.
pytestmark = pytest.mark.filterwarnings("ignore::daskclust.DoubtfulResultWarning")

# Among this many rows, a value that five share is listed, and yet is pooled.
N_FITTED = 1200
TOWNS = ["Århus", "Οδός Σίνα", "Нижний Новгород на Волге"]
PORTS = ["port_a", "port_b", "port_c"]
PLANS = ["plan_x", "plan_y"]
WEIGHTS = {"b": 2, "town": 1.5, "plan_x": 0.7, "ignored": 0}
MODELS = {
    "full": (TCLUST, {"missing": "partial"}),
    "diag": (TCLUST, {"missing": "skip", "covariance": "diag"}),
    "tied": (TCLUST, {"missing": "raise", "covariance": "tied"}),
    "trimmed k-means": (TrimmedKMeans, {"missing": "skip"}),
    "k-means": (KMeans, {"missing": "partial"}),
    "merged": (MergedTCLUST, {"n_components": 8, "alpha": 0.1}),
}


def random_table(rng, n, spread=1.0):
    """Three groups, with a column for each rule."""
    group = rng.integers(3, size=n)

    def related():
        return np.where(rng.random(n) < 0.6, group, rng.integers(3, size=n))

    frame = pd.DataFrame(2 * np.eye(3)[group] + spread * rng.normal(size=(n, 3)), columns=[*"abc"])
    frame["b"] += frame.a / 2
    frame["answer"] = 1.0 + related() + rng.integers(3, size=n)
    frame.loc[rng.random(n) < 0.1, "answer"] = 99
    frame["ignored"] = rng.normal(5, 2, n)
    frame["flag"] = np.where(rng.random(n) < 0.1, -99, related() == 0)

    spellings = [str, str.upper, str.lower, " {}\u00a0".format]
    towns = np.array([rng.choice(spellings)(TOWNS[town]) for town in related()], object)
    towns[:5] = "Rare"
    towns[5:60] = [f"hamlet {number}" for number in rng.permutation(55)]
    frame["town"] = towns
    frame[PORTS] = np.eye(3, dtype=bool)[related()]
    frame[PLANS] = np.eye(3)[related(), :2]
    return frame


def new_rows(rng, missing):
    """Wider groups, wild values, flags that spell no one value and, if allowed, missing cells."""
    n = 300
    frame = random_table(rng, n, spread=1.5)
    is_wild = rng.random(n) < 0.15
    frame.loc[is_wild, "ignored"] = 5 + rng.choice([-13, 11, 15, 40, 1e9, -1e300], is_wild.sum())
    frame.loc[100:150, PORTS] = rng.random((51, 3)) < 0.4
    frame.loc[130:180, PLANS] = rng.integers(3, size=(51, 2))
    if missing != "raise":
        frame = frame.astype(dict.fromkeys(PORTS, "boolean"))
        frame = frame.mask(rng.random(frame.shape) < (0.2 if missing == "partial" else 0.03))
        # These rows have only a code, only a false flag, and nothing.
        frame.iloc[-3:] = None
        frame.loc[n - 3, "answer"] = 99
        frame.loc[n - 2, "port_a"] = False
    return frame


@cache
def model_and_rows(name, seed):
    rng = np.random.default_rng(seed)
    kind, options = MODELS[name]
    frame = random_table(rng, N_FITTED)
    model = quick(kind, scale="auto", column_weights=WEIGHTS, **options).fit(frame)
    return model, new_rows(rng, model.missing)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.by_hand) for n in (1, 2, 3))]
)
@pytest.mark.parametrize("name", MODELS)
def test_a_random_table_of_every_role(database, name, seed):
    model, frame = model_and_rows(name, seed)
    assert_array_equal(database.labels(model, frame), model.predict(frame))


@pytest.mark.parametrize("name", MODELS)
def test_the_random_table_has_every_role(name):
    """Otherwise the test above would pass with a rule that the query lacks."""
    schema = model_and_rows(name, 0)[0]._model.schema
    categories = {category.name: category for category in schema.categories if category.counted}
    town = categories["town"]
    assert town.folds_case and town.pools_unlisted and town.pooled == ["Rare"]
    assert town.weight == 1.5 and len(town.values) == len(TOWNS)
    assert [dummy.feature for dummy in categories["port"].dummies] == [None] * 3
    assert None not in [dummy.feature for dummy in categories["plan"].dummies]
    assert len(categories["plan"].values) == 3 and "flag" in categories
    assert {schema.columns[a] for a in schema.missing_codes} == {"answer", "flag"}
    assert [schema.columns[a] for a in schema.described] == ["ignored"]


def test_a_stored_model_keeps_the_roles(sqlite, tmp_path):
    model, frame = model_and_rows("merged", 0)
    model.save(tmp_path / "model.json")
    assert_array_equal(sqlite.labels(load(tmp_path / "model.json"), frame), model.predict(frame))


@pytest.mark.parametrize("dialect", ["bigquery", "snowflake", "spark"])
def test_the_query_for_a_warehouse_parses(dialect):
    model, _ = model_and_rows("full", 0)
    (query,) = sqlglot.parse(model.to_sql("t", dialect), dialect)
    assert [name.lower() for name in query.named_selects] == ["*", "label"]


@pytest.mark.parametrize(
    "words",
    [
        ["ıi", "İstanbul", "kelvin", "straße", "ǆ", "𐐨", "É"],
        ["οδος", "οδοσ", "σ", "ας σας", "zeus", "İ"],
    ],
    ids=["without sigma", "with sigma"],
)
def test_case_is_folded_as_python_folds_it(database, words):
    """Each word has a cluster to itself, and so have the rare ones, which take any other text."""
    rare = [f"rare {number}" for number in range(10)]
    frame = pd.DataFrame({"word": [*np.repeat(words, 10).tolist(), *rare]})
    model = quick(KMeans, n_clusters=len(words) + 1).fit(frame)
    assert len(set(model.labels_)) == len(words) + 1
    changes = [
        str,
        str.upper,
        str.lower,
        str.title,
        str.swapcase,
        str.casefold,
        "\u2003{}\n".format,
    ]
    cells = [change(word) for word in words for change in changes]
    cells += ["\u212aelvin", "STRAẞE", "ıİ", "Istanbul", "E\u0301", "ς", "ΟΔΟσ", "αΣ σαΣ"]
    frame = pd.DataFrame({"word": cells})
    assert_array_equal(database.labels(model, frame), model.predict(frame))


def test_a_row_with_nothing_but_codes_is_skipped(database):
    rng = np.random.default_rng(0)
    answers = rng.integers(3, size=(200, 1)) + rng.integers(1, 4, size=(200, 2))
    frame = pd.DataFrame(answers, columns=["q1", "q2"]).mask(rng.random((200, 2)) < 0.2, 99)
    model = quick(KMeans, scale="auto").fit(frame)
    labels = database.labels(model, frame)
    assert_array_equal(labels == -2, (frame == 99).all(axis=1))
    assert_array_equal(labels, model.predict(frame))


def test_a_fill_value_in_a_described_column_is_only_a_wild_one(database):
    frame = random_table(np.random.default_rng(0), 300)[["a", "b", "c", "ignored"]]
    frame.loc[:8, "ignored"] = -9999
    model = quick(TCLUST, alpha=0.1, scale="auto", column_weights={"ignored": 0}).fit(frame)
    assert model._model.schema.fill_values.keys() == model._model.schema.described.keys()
    assert_array_equal(database.labels(model, frame), model.predict(frame))


def test_columns_that_are_numbered_from_zero_may_be_no_list(database):
    frame = random_table(np.random.default_rng(0), 100)[["a", "b"]]
    frame.columns = ["q[0]", "q[1]"]
    model = quick(KMeans).fit(frame)
    assert_array_equal(database.labels(model, frame), model.labels_)


@cache
def with_correlated_columns(n_columns, covariance):
    """A model of rows with missing cells. It comes with some rows, of which half are complete."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(400, n_columns)) @ rng.normal(size=(n_columns, n_columns))
    values[:200] += 2
    values[::2][rng.random((200, n_columns)) < rng.random((200, 1))] = np.nan
    frame = pd.DataFrame(values).add_prefix("x")
    rank = 2 if covariance == "lowrank" else None
    options = {"n_clusters": 2, "alpha": 0.2, "covariance": covariance, "rank": rank}
    model = quick(TCLUST, missing="partial", scale=None, **options).fit(frame)
    assert len(model._model.schema.varying) == n_columns
    return model, frame[160:240]


@pytest.mark.parametrize(("n_columns", "covariance"), [(16, "full"), (10, "tied"), (10, "lowrank")])
def test_correlated_columns_may_lack_any_cells(database, n_columns, covariance):
    model, frame = with_correlated_columns(n_columns, covariance)
    with warnings.catch_warnings(action="error"):
        labels = database.labels(model, frame)
    assert_array_equal(labels, model.predict(frame))


def test_a_model_too_large_for_missing_cells_warns_and_labels_complete_rows(database):
    model, frame = with_correlated_columns(50, "full")
    n_missing = sum(model._model.schema.missing_cells.values())
    with pytest.warns(UserWarning, match=f"gives the others -2.* lacked {n_missing:,} numbers"):
        labels = database.labels(model, frame)
    is_complete = frame.notna().all(axis=1)
    assert_array_equal(labels, np.where(is_complete, model.predict(frame), -2))
