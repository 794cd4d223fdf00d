"""Checks that every database must pass, among them Spark, which has a test file of its own."""

import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.testing import assert_array_equal
from sql_models import quick

import daskclust


class Column(NamedTuple):
    """A category, as a CSV file spells its values and as a table declares it."""

    values: list[str]
    sql_type: str
    types_by_dialect: dict[str, str] | None = None


COLUMNS = {
    "answer": Column(["yes", "no"], "BOOLEAN"),
    "truth": Column(["True", "False"], "BOOLEAN"),
    "whole": Column(["-1", "0", "10000000"], "INTEGER"),
    "huge": Column(["9007199254740993", "9007199254740992", "5"], "BIGINT"),
    "coded": Column(["007", "008", "100"], "INTEGER"),
    "exact": Column(["1.25", "10", "-0.5"], "DECIMAL(8, 3)", {"postgres": "price"}),
    "narrow": Column(["0.1", "0.123456789", "123456792"], "REAL"),
    "wide": Column(["1e7", "0.30000000000000004", "1e-5"], "FLOAT8", {"spark": "DOUBLE"}),
    "spelled": Column(["1.50", "2.0e0", "+3"], "TEXT"),
    "scale": Column(["1", "2", "5+"], "TEXT"),
    "padded": Column([" a", "b\t", "\u00a0c ", "NA"], "TEXT"),
    "fixed": Column(["a", "ab", "abcd"], "CHAR(4)"),
    "cased": Column(["a", "A", "b"], "TEXT COLLATE nocase", {"spark": "STRING COLLATE UTF8_LCASE"}),
    "size": Column(["S", "M", "L"], "TEXT", {"duckdb": "ENUM('S', 'M', 'L')", "postgres": "size"}),
    "token": Column(
        [f"{letter * 8}-0000-0000-0000-000000000000" for letter in "abc"],
        "TEXT",
        {"postgres": "UUID", "duckdb": "UUID"},
    ),
    "day": Column(["2024-01-31", "2024-02-29", "1969-12-31"], "DATE"),
    "moment": Column(
        ["2024-01-31T10:00:00", "2024-01-31T10:00:00.5", "2024-02-01T00:00:00"],
        "TIMESTAMP",
        {"spark": "TIMESTAMP_NTZ"},
    ),
    "zoned": Column(
        ["2024-01-31T10:00:00Z", "2024-01-31T10:00:00+02:00", "2024-07-01T23:30:00-05:30"],
        "TIMESTAMPTZ",
        {"spark": "TIMESTAMP"},
    ),
    "clock": Column(["09:30", "10:00", "23:59"], "TIME", {"spark": "STRING"}),
}


def column_types(dialect):
    return {
        name: (column.types_by_dialect or {}).get(dialect, column.sql_type)
        for name, column in COLUMNS.items()
    }


@cache
def random_table(seed, n=300):
    """A number and every kind of category, as text. Each says a little about a row's group."""
    rng = np.random.default_rng(seed)
    group = rng.integers(3, size=n)
    frame = pd.DataFrame({"x": 2 * group + rng.normal(size=n)})
    for name, column in COLUMNS.items():
        values = rng.permutation(np.array(column.values, object))
        positions = np.where(rng.random(n) < 0.55, group, rng.integers(len(values), size=n))
        cells = values[positions % len(values)]
        frame[name] = np.where(rng.random(n) < 0.05, None, cells)
    return frame


def fit_all_columns(rows):
    """A category that the query fails to find costs nothing, which saves rows from trimming."""
    model = quick(daskclust.TCLUST, alpha=0.3, categorical=list(COLUMNS)).fit(rows)
    counted = [category.name for category in model._model.schema.categories if category.counted]
    assert sorted(counted) == sorted(COLUMNS)
    return model, np.asarray(model.predict(rows))


@cache
def fitted_on_file(seed):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.csv"
        random_table(seed).to_csv(path, index=False)
        return fit_all_columns(daskclust.read(path, categorical=list(COLUMNS)).compute())


def check_every_column_type(database, seed):
    """A model of the file, and one of the table that holds it, each label that table."""
    database.store(random_table(seed), types=column_types(database.dialect))
    fitted_on_table = fit_all_columns(database.read(["x"], list(COLUMNS)))
    for model, expected in fitted_on_file(seed), fitted_on_table:
        assert_array_equal(database.labels(model), expected)


def check_uses_of_the_label(database, model, frame):
    """Filters, joins and groups give the right rows, with little more work than the query."""
    labels = model.predict(frame)
    database.store(frame)
    database.store(pd.DataFrame({"wanted": [0, 1]}), "names")
    query = f"({model.to_sql('t', database.dialect)}) AS q"
    sums = "SELECT label, COUNT(*) FROM"
    uses = {
        f"{sums} {query} WHERE label = 0 GROUP BY label": [0],
        f"{sums} names JOIN {query} ON wanted = label GROUP BY label": [0, 1],
        f"{sums} {query} GROUP BY label HAVING label > -2": labels,
    }
    plain_work = database.work(f"SELECT * FROM {query}")
    for use, wanted in uses.items():
        assert database.work(use) < 1.5 * plain_work
        sizes = {int(label): int(size) for label, size in database.run(use)[1]}
        assert sizes == pd.Series(labels[np.isin(labels, wanted)]).value_counts().to_dict()
