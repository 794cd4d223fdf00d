"""The queries of `to_sql` run on real databases, and give the labels of `predict`."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sqlglot
from numpy.testing import assert_array_equal
from sql_checks import check_uses_of_the_label
from sql_databases import quoted
from sql_models import (
    CASES,
    MIXED,
    NUMBERS,
    ODD_NAMES,
    ODD_VALUES,
    default_model,
    fitted,
    old_and_new_rows,
    people,
    quick,
    with_lists,
    with_odd_text,
)
from typer.testing import CliRunner

from daskclust import TCLUST, KMeans, MergedTCLUST, load, read
from daskclust.cli import app
from daskclust.sql.engines import DIALECTS

# The new rows differ from the fitted ones on purpose.
pytestmark = pytest.mark.filterwarnings("ignore::daskclust.DoubtfulResultWarning")

STORED = Path(__file__).parents[1] / "model" / "stored"


@pytest.mark.parametrize("case", CASES)
def test_labels_are_those_of_predict(database, case):
    frame = old_and_new_rows(case)
    assert_array_equal(database.labels(fitted(case), frame), fitted(case).predict(frame))


def test_pooled_and_uncounted_categories(database):
    model = fitted("mixed")._model
    categories = {category.name: category for category in model.schema.categories}
    assert not categories["noise"].counted
    assert categories["town"].pools_unlisted
    frame = people(2)[MIXED].assign(town=np.resize(["7", "39", "x", "new"], 300))
    assert_array_equal(database.labels(fitted("mixed"), frame), fitted("mixed").predict(frame))


def test_fill_values_are_trimmed(database):
    frame = people(0)[NUMBERS]
    frame.loc[:8, "b"] = -9999
    model = quick(TCLUST, alpha=0.1).fit(frame)
    assert model._model.schema.fill_values
    labels = database.labels(model, frame)
    assert (labels[:9] == -1).all()
    assert_array_equal(labels, model.predict(frame))


@pytest.mark.parametrize("path", sorted(STORED.glob("*-v[12].json")), ids=lambda path: path.stem)
def test_models_of_earlier_releases(database, path):
    model = load(path)
    schema = model._model.schema
    centers = schema.untransformed(model._model.shown.centers[0])
    rng = np.random.default_rng(0)
    values = centers[rng.integers(len(centers), size=200)]
    values = values * rng.lognormal(0, rng.uniform(0, 0.7, (200, 1)), values.shape)
    frame = pd.DataFrame(values, columns=schema.columns)
    expected = model.predict(frame if schema.names else values)
    assert_array_equal(database.labels(model, frame), expected)


@pytest.mark.parametrize(
    "case", ["log", "soft", "tied", "lowrank", "cosine", "partial full", "partial diag"]
)
def test_extreme_values_raise_no_error(database, case):
    model = fitted(case)
    frame = people(0, 6)[CASES[case][1]].assign(a=[1e300, -1e200, 1e-200, 1e-310, np.inf, 0.0])
    lenient = model
    if model.missing == "raise":
        lenient = TCLUST._holding(model._model).set_params(missing="skip")
    assert_array_equal(database.labels(model, frame), lenient.predict(frame))


def test_rows_that_predict_refuses_are_skipped(database):
    frame = people(0, 3)
    refused = {
        "log": frame.assign(price=[0.0, -1.0, np.nan]),
        "full": frame.assign(a=[np.nan, np.inf, -np.inf]),
        "merged cosine": frame.assign(a=0, c=0, price=0),
    }
    for case, rows in refused.items():
        assert list(database.labels(fitted(case), rows)) == [-2] * 3
    # SQLite has no NaN, but keeps a CSV file's empty cell as text.
    no_number = "" if database.dialect == "sqlite" else "NaN"
    labels = database.labels(fitted("full"), frame.assign(a=no_number), types={"a": "FLOAT8"})
    assert list(labels) == [-2] * 3


def test_a_value_that_its_transform_refuses_is_a_missing_cell(database):
    model = fitted("log1p")
    frame = people(0, 4).assign(price=[-1.0, -2.0, 1, -3], b=[500, 520, -1.0, -1])
    labels = database.labels(model, frame)
    assert_array_equal(labels, model.predict(frame))
    assert labels[:3].min() >= 0 and labels[3] == -2


def test_filters_joins_and_groups_work_out_each_label_once(database):
    check_uses_of_the_label(database, default_model(), people(0, 100)[MIXED])


def test_a_table_with_its_own_label_gets_no_second(database):
    model = fitted("full")
    frame = people(1, 20)[NUMBERS].assign(label="mine")
    database.store(frame)
    names, rows = database.run(model.to_sql("t", database.dialect, label_column='my "segment"'))
    assert names == [*frame, "id", 'my "segment"']
    assert [(row[-3], int(row[-1])) for row in rows] == [("mine", j) for j in model.predict(frame)]
    if database.dialect == "duckdb":
        names, rows = database.run(model.to_sql("t"))
        assert names == [*NUMBERS, "input_label", "id", "label"]
        assert rows[0][3] == "mine"


def test_a_feature_may_be_called_label(database):
    frame = people(0)[["a", "b"]].rename(columns={"a": "label"})
    model = quick(KMeans, scale="robust").fit(frame)
    database.store(frame)
    label_column = "label" if database.dialect == "duckdb" else "j"
    _, rows = database.run(model.to_sql("t", database.dialect, label_column))
    assert [int(row[-1]) for row in rows] == model.labels_.tolist()


@pytest.mark.parametrize("kind", [int, float, str])
def test_a_boolean_may_be_stored_as_another_type(database, kind):
    model = fitted("mixed")
    frame = people(3)[MIXED]
    stored = frame.astype({"member": kind, "flag": bool})
    assert_array_equal(database.labels(model, stored), model.predict(frame))


def test_names_and_values_stay_text_whatever_quotes_they_hold(database):
    model, frame = with_odd_text()
    assert set(model.categories_[ODD_NAMES[1]]) == set(ODD_VALUES)
    assert_array_equal(database.labels(model, frame), model.predict(frame))
    schema = "public" if database.dialect == "postgres" else "main"
    for stored, written in [
        ("order", "Order"),
        ("a.b", f'{schema}."a.b"'),
        ('t"; --', f'{schema}.t"; --'),
    ]:
        database.store(frame[:5], quoted(stored))
        assert_array_equal(database.labels(model, table=written), model.predict(frame[:5]))


@pytest.mark.parametrize("dialect", DIALECTS)
def test_no_control_character_reaches_the_terminal(dialect):
    model, _ = with_odd_text()
    assert model.to_sql("t", dialect).replace("\n", "").isprintable()
    with pytest.raises(ValueError, match=r"'t\\x1b\[2J' holds a control character"):
        model.to_sql("t\x1b[2J", dialect)


@cache
def with_capitals():
    frame = people(0)[["a", "c", "town"]].set_axis(["Age", "GRÖßE", "Town"], axis=1)
    return quick(TCLUST).fit(frame), frame


def test_columns_are_found_whether_or_not_they_were_created_in_quotes(database):
    model, frame = with_capitals()
    database.store(frame, "source")
    for columns in '"Age", "GRÖßE", "Town"', '"Age" AS Age, "GRÖßE" AS GRÖßE, "Town" AS Town':
        database.run("DROP TABLE IF EXISTS t")
        database.run(f"CREATE TABLE t AS SELECT {columns}, id FROM source")
        assert_array_equal(database.labels(model), model.predict(frame))


def test_a_missing_column_is_an_error(database):
    with pytest.raises(Exception, match=r"(?i)column"):
        database.labels(fitted("k-means"), people(0, 3)[["a", "b"]])
    model, frame = with_capitals()
    for name in "Age", "Town":
        with pytest.raises(Exception, match=f"(?i)column.*{name}"):
            database.labels(model, frame[:3].drop(columns=name))


def test_a_column_does_not_stand_in_for_one_that_differs_in_case(postgres):
    """The other databases cannot have both columns."""
    frame = people(0)[["a", "c"]].set_axis(["age", "Age"], axis=1)
    model = quick(KMeans).fit(frame)
    assert_array_equal(postgres.labels(model, frame), model.predict(frame))
    with pytest.raises(RuntimeError, match=r"column .*Age does not exist"):
        postgres.labels(model, frame[["age"]])


def test_list_columns(database):
    model, frame = with_lists()
    expected = model.predict(frame)
    assert list(expected[:2]) == [-2, -2]
    if database.dialect == "sqlite":  # It has no lists, so each element has a column.
        elements = pd.DataFrame([cell or [] for cell in frame.Emb])
        stored = elements.add_prefix("Emb[").add_suffix("]").assign(b=frame.b)
        assert_array_equal(database.labels(model, stored), expected)
        return
    texts = frame.Emb.map(str, na_action="ignore")
    if database.dialect == "postgres":
        texts = texts.str.replace("[", "{").str.replace("]", "}")
    stored = frame.assign(Emb=texts).rename(columns=str.lower)
    assert_array_equal(database.labels(model, stored, types={"emb": "FLOAT8[]"}), expected)


def test_columns_that_are_numbered_from_one_are_no_list(database):
    frame = people(0)[["a", "c"]].set_axis(["q[1]", "q[2]"], axis=1)
    model = quick(KMeans).fit(frame)
    assert_array_equal(database.labels(model, frame), model.labels_)


@cache
def with_centers(k, p):
    rows = np.random.default_rng(0).normal(size=(k + 5, p))
    return KMeans(k, init=rows[:k], max_iter=1).fit(rows), pd.DataFrame(rows[-20:]).add_prefix("x")


@pytest.mark.parametrize(("k", "p"), [(1100, 2), (2, 1005)])
def test_many_clusters_or_columns(database, k, p):
    model, frame = with_centers(k, p)
    assert_array_equal(database.labels(model, frame), model.predict(frame.to_numpy()))


@cache
def with_most_layers():
    frame = pd.DataFrame(np.random.default_rng(0).lognormal(size=(200, 55))).add_prefix("x")
    model = quick(
        MergedTCLUST,
        n_components=5,
        alpha=0.05,
        metric="cosine",
        covariance="tied",
        assignment="soft",
        transforms="log1p",
    )
    return model.fit(frame), frame


def test_the_most_deeply_nested_query_can_be_filtered(database):
    """SQLite's parser has a small stack."""
    model, frame = with_most_layers()
    database.store(frame)
    query = model.to_sql("t", database.dialect)
    _, rows = database.run(f"SELECT label FROM ({query}) AS q WHERE label > -2 ORDER BY id")
    assert [int(label) for (label,) in rows] == model.predict(frame).tolist()


@pytest.mark.slow
def test_a_query_of_over_a_million_characters(database):
    model, frame = with_centers(280, 100)
    assert len(model.to_sql("t", database.dialect)) > 1_000_000
    assert_array_equal(database.labels(model, frame), model.predict(frame.to_numpy()))


def test_models_that_are_too_large_are_refused():
    with pytest.raises(ValueError, match=r"too large.*1,000,000 characters"):
        with_centers(100, 400)[0].to_sql("t", "bigquery")
    with pytest.raises(ValueError, match=r"too large.*5,000,000 characters"):
        with_centers(100, 2000)[0].to_sql("t")
    with pytest.raises(ValueError, match=r"too large.*columns in one SELECT"):
        with_centers(1700, 2)[0].to_sql("t", "postgres")


def test_the_label_may_not_have_the_name_of_a_kept_column(tmp_path):
    people(0)[["a", "b"]].assign(label=1).to_parquet(tmp_path / "rows.parquet")
    model = quick(KMeans).fit(read(tmp_path / "rows.parquet", keep=["label"]))
    with pytest.raises(ValueError, match=r"named 'label'.*label_column"):
        model.to_sql("t", "sqlite")


def test_bad_arguments_are_refused():
    model = fitted("k-means")
    with pytest.raises(ValueError, match=r"named 'A'.*label_column"):
        model.to_sql("t", "postgres", label_column="A")
    with pytest.raises(ValueError, match=r"named 'label'.*label_column"):
        frame = people(0)[["a", "b"]].rename(columns={"a": "Label"})
        quick(KMeans).fit(frame).to_sql("t", "postgres")
    with pytest.raises(ValueError, match="label_column must be a name"):
        model.to_sql("t", label_column="")
    with pytest.raises(ValueError, match="dialect must be one of duckdb"):
        model.to_sql("t", "oracle")
    for table in "", "a..b", "a.", "a. ", None:
        with pytest.raises(ValueError, match="table must be a name"):
            model.to_sql(table)
    with pytest.raises(ValueError, match="for a variable"):
        model.to_sql("${t}", "spark")
    with pytest.raises(ValueError, match="not fitted"):
        KMeans().to_sql("t")


@pytest.mark.parametrize("dialect", ["bigquery", "snowflake", "spark"])
def test_the_query_for_a_warehouse_parses(dialect):
    odd_model, _ = with_odd_text()
    list_model, _ = with_lists()
    for model in fitted("partial mixed"), fitted("log"), fitted("cosine"), list_model, odd_model:
        (query,) = sqlglot.parse(model.to_sql("my-project.SALES.T", dialect), dialect)
        assert [name.lower() for name in query.named_selects] == ["*", "label"]
        table = query.find(sqlglot.exp.Table)
        assert [part.name for part in table.parts] == ["my-project", "SALES", "T"]
    # The last value is written in pieces, around its control characters.
    literals = {literal.name for literal in query.find_all(sqlglot.exp.Literal)}
    assert literals >= {value.lower() for value in ODD_VALUES[:-1]}
    assert {column.name for column in query.find_all(sqlglot.exp.Column)} >= set(ODD_NAMES)


def test_the_command_prints_the_query(tmp_path):
    model = fitted("partial mixed")
    path = tmp_path / "model.json"
    model.save(path)

    def run(*flags):
        return CliRunner().invoke(app, ["sql", str(path), "--table", "t", *flags])

    assert run().stdout == model.to_sql("t") + "\n"
    skipping = load(path).set_params(missing="skip")
    printed = run("--dialect", "postgresql", "--missing", "skip").stdout
    assert printed == skipping.to_sql("t", "postgres") + "\n"
    refused = run("--dialect", "oracle")
    assert refused.exit_code and "--dialect must be one of" in refused.output
