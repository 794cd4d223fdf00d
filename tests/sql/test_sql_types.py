"""A category is found in a column of any type, or the query stops and names the column."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sql_checks import COLUMNS, check_every_column_type, fitted_on_file, random_table
from sql_databases import duckdb_database
from sql_models import quick

import daskclust
from daskclust import KMeans

# The new rows differ from the fitted ones on purpose.
pytestmark = pytest.mark.filterwarnings("ignore::daskclust.DoubtfulResultWarning")


def one_cluster_each(values):
    """A model of one category, `kind`, in which each value has a cluster to itself."""
    frame = pd.DataFrame({"kind": np.repeat(np.array(values, object), 10)})
    model = quick(KMeans, n_clusters=len(values), categorical=["kind"], missing="skip").fit(frame)
    assert len(set(model.labels_)) == len(values)
    return model


def kinds(*values):
    return pd.DataFrame({"kind": np.array(values, object)})


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.by_hand) for n in (1, 2, 3))]
)
def test_a_random_table_of_every_column_type(database, seed):
    check_every_column_type(database, seed)


def test_every_column_of_the_random_table_changes_labels(tmp_path):
    """Otherwise the test above would pass with a column that the query cannot read."""
    model, labels = fitted_on_file(0)
    random_table(0).to_csv(tmp_path / "rows.csv", index=False)
    rows = daskclust.read(tmp_path / "rows.csv", categorical=list(COLUMNS)).compute()
    for name in COLUMNS:
        assert (model.predict(rows.assign(**{name: None})) != labels).any(), name


def test_duckdb_labels_the_file_that_was_fitted(tmp_path):
    """It guesses the types itself, and takes yes and no for booleans."""
    model, labels = fitted_on_file(0)
    path = str(tmp_path / "rows.csv")
    random_table(0).assign(id=range(len(labels))).to_csv(path, index=False)
    with duckdb_database() as database:
        database.run("SET TimeZone = 'Asia/Kolkata'")
        database.run(f"CREATE VIEW t AS FROM read_csv('{path}')")
        assert database.run("SELECT typeof(answer) FROM t LIMIT 1")[1] == [("BOOLEAN",)]
        assert_array_equal(database.labels(model), labels)


@pytest.mark.parametrize(
    ("values", "stored", "sql_type"),
    [
        (["a", "a ", " a"], ["a", "a ", " a"], "TEXT"),
        (["NA", "", "x"], ["NA", "", "x"], "TEXT"),
        (["ab  ", " a  ", "abcd"], ["ab  ", " a  ", "abcd"], "CHAR(4)"),
        (["true", "0", "maybe"], ["TRUE", "0.0", "maybe"], "TEXT"),
        (["Y", "N"], [1, 0], "INTEGER"),
        ([np.inf, -np.inf, 0.0], [np.inf, -np.inf, -0.0], "FLOAT8"),
        (["2024-01-31 00:00:00", "2024-02-01 00:00:00"], ["2024-01-31", "2024-02-01"], "DATE"),
        (["10:00:00.000000", "11:00:00.500000"], ["10:00:00", "11:00:00.5"], "TIME"),
    ],
    ids=["padding", "marks", "char", "truths", "flags", "infinity", "midnights", "times"],
)
def test_each_stored_value_finds_its_level(database, values, stored, sql_type):
    model = one_cluster_each(values)
    labels = database.labels(model, kinds(*stored), types={"kind": sql_type})
    assert_array_equal(labels, model.predict(kinds(*values)))


def test_a_missing_value_is_told_from_an_unseen_one(database):
    """A row with no cell at all is skipped."""
    labels = database.labels(one_cluster_each(["a", "b"]), kinds(None, "", " NA", "new"))
    assert list(labels[:3]) == [-2] * 3 and labels[3] >= 0
    labels = database.labels(one_cluster_each([1.5, 2.5]), kinds(None, "nan", "7", "new"))
    assert list(labels[:2]) == [-2] * 2 and labels[2:].min() >= 0


@pytest.mark.parametrize(
    ("values", "stored", "sql_type", "problem"),
    [
        (["7", "007", "8"], 7, "INTEGER", "confuses"),
        (["yes", "y", "no"], True, "BOOLEAN", "confuses"),
        ([2**53, 2**53 + 1], 2.0**53, "FLOAT8", "confuses"),
        (["f", "m"], 0, "INTEGER", "no values"),
    ],
)
def test_a_type_that_loses_the_values_is_refused(database, values, stored, sql_type, problem):
    with pytest.raises(Exception, match=f"column '+kind'+ has a type .*{problem}"):
        database.labels(one_cluster_each(values), kinds(stored), types={"kind": sql_type})


@pytest.mark.parametrize(
    ("values", "stored", "sql_type"),
    [
        (["01/02/2024", "13/02/2024"], "2024-02-01", "DATE"),
        (["2024-01-31 10:00:00+02:00", "2024-01-31 10:00:00Z"], "2024-01-31 10:00", "TIMESTAMP"),
        (["1 days 00:00:00", "2 days 00:00:00"], "1 day", "INTERVAL"),
    ],
)
def test_times_that_cannot_be_matched_are_refused(database, values, stored, sql_type):
    model = one_cluster_each(values)
    database.store(kinds(stored), types={"kind": sql_type})
    if database.dialect == "sqlite":  # It has no such types, and other text is merely unseen.
        assert database.labels(model).min() >= 0
        return
    with pytest.raises(Exception, match="column 'kind' has a type"):
        database.labels(model)
