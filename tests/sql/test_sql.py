"""The queries of `to_sql` run on real databases, and give the labels of `predict`."""

import csv
import io
import os
import shutil
import subprocess
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sqlglot
from numpy.testing import assert_array_equal
from typer.testing import CliRunner

from daskclust import TCLUST, KMeans, MergedTCLUST, TrimmedKMeans, load
from daskclust.cli import app

pytestmark = pytest.mark.filterwarnings(
    "ignore::daskclust.DoubtfulResultWarning"
)  # new rows differ on purpose

STORED = Path(__file__).parents[1] / "model" / "stored"
NUMBERS = ["a", "b", "c"]
ODD_NAMES = ['say "hi"', "it's; -- `x` \\ /* _dc_best", "größe"]
ODD_VALUES = ["O'Hara", "'); DROP TABLE t; --", 'back\\slash "_dc_x0" \\', "two\nlines %s é"]


def absent(what):
    (pytest.fail if os.environ.get("DASKCLUST_TEST_EVERYTHING") else pytest.skip)(f"needs {what}")


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


class Database:
    """One that runs in this process."""

    def __init__(self, dialect, connection):
        self.dialect, self.connection = dialect, connection

    def run(self, query):
        cursor = self.connection.execute(query)
        return [each[0] for each in cursor.description or ()], cursor.fetchall()

    def insert(self, table, rows):
        for start in range(0, len(rows), 200):
            part = rows[start : start + 200]
            marks = ", ".join([f"({', '.join('?' * len(rows[0]))})"] * len(part))
            self.connection.execute(
                f"INSERT INTO {table} VALUES {marks}", [cell for row in part for cell in row]
            )

    def store(self, frame, table="t"):
        """NaN is stored as NULL."""
        frame = frame.assign(id=range(len(frame)))
        kinds = {"f": "DOUBLE PRECISION", "i": "BIGINT", "b": "BOOLEAN"}
        columns = ", ".join(
            f"{quoted(name)} {kinds.get(frame[name].dtype.kind, 'TEXT')}" for name in frame
        )
        self.run(f"DROP TABLE IF EXISTS {table}")
        self.run(f"CREATE TABLE {table} ({columns})")
        self.insert(table, frame.astype(object).where(frame.notna(), None).to_numpy().tolist())

    def labels(self, model, frame=None, table="t"):
        if frame is not None:
            self.store(frame)
        names, rows = self.run(model.to_sql(table, self.dialect))
        assert frame is None or names == [*frame, "id", "label"]
        return np.array([int(row[-1]) for row in sorted(rows, key=lambda row: int(row[-2]))])


class Postgres(Database):
    def __init__(self, client):
        self.dialect, self.client = "postgres", client

    def run(self, query):
        done = subprocess.run(
            self.client, input=query, capture_output=True, encoding="utf-8", timeout=60
        )
        assert not done.returncode, done.stderr[:500]
        names, *rows = list(csv.reader(io.StringIO(done.stdout))) or [[]]
        return names, rows

    def insert(self, table, rows):
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(rows)
        self.run(f"COPY {table} FROM STDIN (FORMAT csv);\n{text.getvalue()}\\.\n")


def postgres():
    """A server of its own, which listens only on a socket in its folder."""
    found = [
        *Path("/usr/lib/postgresql").glob("*/bin/initdb"),
        *filter(None, [shutil.which("initdb")]),
    ]
    if not found:
        absent("PostgreSQL")
    programs = Path(found[0]).resolve().parent
    # The server refuses to run as root, and no other user may enter pytest's own folders.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def control(program, *arguments):
            command = [programs / program, "-D", "data", *arguments]
            subprocess.run(
                command, user=user, cwd=folder, check=True, timeout=120, stdout=subprocess.DEVNULL
            )

        control(
            "initdb",
            "--no-sync",
            "--auth=trust",
            "--username=test",
            "--encoding=UTF8",
            "--locale=C",
        )
        control("pg_ctl", "-l", "log", "-o", f"-h '' -k {folder} -p 5432 -F", "start")
        try:
            address = f"host={folder} port=5432 user=test dbname=postgres client_encoding=UTF8"
            yield Postgres([programs / "psql", "-Xq", "--csv", "-v", "ON_ERROR_STOP=1", address])
        finally:
            control("pg_ctl", "-m", "immediate", "stop")


@pytest.fixture(scope="module", params=["duckdb", "sqlite", "postgres"])
def database(request):
    if request.param == "postgres":
        yield from postgres()
        return
    try:
        connection = __import__({"sqlite": "sqlite3"}.get(request.param, request.param)).connect(
            ":memory:"
        )
    except ImportError:
        absent(request.param)
    yield Database(request.param, connection)
    connection.close()


def people(seed, n=300, spread=1.0, gaps=0.0):
    """Three overlapping groups, with every kind of column."""
    rng = np.random.default_rng(seed)
    group = rng.integers(3, size=n)
    mixing = np.array([[1, 0.6, 0], [0, 1, -0.5], [0.3, 0, 1]])
    values = 3 * np.eye(3)[group] + spread * rng.normal(size=(n, 3)) @ mixing * (
        1 + group[:, None] / 3
    )
    frame = pd.DataFrame(values * [1, 10, 0.1] + [0, 500, -1], columns=NUMBERS)

    def related(choices):
        return np.array(choices)[
            np.where(rng.random(n) < 0.75, group, rng.integers(len(choices), size=n))
        ]

    frame["price"], frame["same"] = np.exp(values[:, 0] / 2), 7.0
    frame["town"] = np.where(
        rng.random(n) < 0.15, rng.integers(40, size=n).astype(str), related(["x", "y", "z"])
    )
    frame["member"], frame["flag"] = related([True, False, False]), related([0, 0, 1])
    frame["noise"] = rng.choice(["p", "q"], n)
    for name in [*NUMBERS, "price", "same", "town", "flag"] if gaps else ():
        frame[name] = frame[name].mask(rng.random(n) < gaps)
    return frame


MIXED = [*NUMBERS, "same", "town", "member", "flag", "noise"]
TRANSFORMS = {"a": "arcsinh:5", "price": "log"}
SHAPES = {name: {"covariance": name} for name in ("full", "tied", "diag", "spherical")}
SHAPES["lowrank"] = {"covariance": "lowrank", "rank": 1}
CASES = {
    "k-means": (KMeans, NUMBERS, {}),
    "one cluster": (TrimmedKMeans, ["a"], {"n_clusters": 1}),
    "scaled": (TrimmedKMeans, [*NUMBERS, "same"], {"scale": "robust", "missing": "skip"}),
    "cosine": (TrimmedKMeans, ["a", "c", "price"], {"metric": "cosine", "missing": "skip"}),
    "log": (TCLUST, ["a", "c", "price"], {"transforms": TRANSFORMS, "missing": "skip"}),
    "log1p": (
        KMeans,
        ["b", "price"],
        {"transforms": {"b": "sqrt", "price": "log1p"}, "missing": "partial"},
    ),
    "soft": (TCLUST, [*NUMBERS, "same"], {"assignment": "soft", "missing": "skip"}),
    "mixed k-means": (TrimmedKMeans, MIXED, {"scale": "auto", "missing": "skip"}),
    "mixed": (TCLUST, MIXED, {"missing": "skip"}),
    "categories alone": (TCLUST, ["town", "member", "flag"], {"missing": "partial"}),
    "text alone": (KMeans, ["town", "noise"], {"missing": "skip"}),
    "merged": (MergedTCLUST, MIXED, {"n_components": 7, "alpha": 0.05}),
    "merged cosine": (
        MergedTCLUST,
        ["a", "c", "price"],
        {"n_components": 6, "alpha": 0.05, "metric": "cosine"},
    ),
    "partial k-means": (
        TrimmedKMeans,
        [*NUMBERS, "same"],
        {"scale": "robust", "missing": "partial"},
    ),
    "partial mixed k-means": (TrimmedKMeans, MIXED, {"scale": "auto", "missing": "partial"}),
    "partial mixed": (TCLUST, MIXED, {"missing": "partial", "assignment": "soft"}),
    **{name: (TCLUST, NUMBERS, options) for name, options in SHAPES.items()},
    **{
        f"partial {name}": (TCLUST, NUMBERS, {"missing": "partial", **options})
        for name, options in SHAPES.items()
    },
}


def quick(kind, **options):
    return kind(**{"n_clusters": 3, "n_init": 1, "max_iter": 5, "random_state": 0} | options)


@cache
def fitted(case):
    kind, columns, options = CASES[case]
    return quick(kind, **options).fit(people(0)[columns])


@pytest.mark.parametrize("case", CASES)
def test_labels_are_those_of_predict(database, case):
    model, columns = fitted(case), CASES[case][1]
    new = people(1, spread=1.5, gaps=0.25 * (model.missing != "raise"))
    new.loc[:20, "town"] = "unseen"
    new.loc[10:30, "flag"] = 5
    frame = pd.concat([people(0), new], ignore_index=True)[columns]
    assert_array_equal(database.labels(model, frame), model.predict(frame))


def test_pooled_and_uncounted_categories(database):
    model = fitted("mixed")._model
    town, *others = sorted(model.schema.categories, key=lambda each: each.name != "town")
    assert not all(each.counted for each in others)
    pooled = (
        replace(town, values=town.values[:-1], pooled=[town.values[-1], "unseen"])
        if not town.pooled
        else town
    )
    categories = [pooled if each is town else each for each in model.schema.categories]
    estimator = TCLUST._holding(replace(model, schema=replace(model.schema, categories=categories)))
    frame = people(2)[MIXED].assign(town=np.resize([*pooled.pooled, "x", "new"], 300))
    assert_array_equal(database.labels(estimator, frame), estimator.predict(frame))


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
    centers = model._model.schema.untransformed(model._model.shown.centers[0])
    rng = np.random.default_rng(0)
    values = centers[rng.integers(len(centers), size=200)]
    values = values * rng.lognormal(0, rng.uniform(0, 0.7, (200, 1)), values.shape)
    frame = pd.DataFrame(values, columns=model._model.schema.columns)
    assert_array_equal(
        database.labels(model, frame), model.predict(frame if model._model.schema.names else values)
    )


@pytest.mark.parametrize(
    "case", ["log", "soft", "tied", "lowrank", "cosine", "partial full", "partial diag"]
)
def test_extreme_values_raise_no_error(database, case):
    model, columns = fitted(case), CASES[case][1]
    frame = people(0, 6)[columns].assign(a=[1e300, -1e200, 1e-200, 1e-310, np.inf, 0.0])
    expected = (
        TCLUST._holding(model._model).set_params(missing="skip")
        if model.missing == "raise"
        else model
    )
    assert_array_equal(database.labels(model, frame), expected.predict(frame))


def test_rows_that_predict_refuses_are_skipped(database):
    frame = people(0, 3)
    assert list(database.labels(fitted("log"), frame.assign(price=[0.0, -1.0, np.nan]))) == [-2] * 3
    assert (
        list(database.labels(fitted("full"), frame.assign(a=[np.nan, np.inf, -np.inf]))) == [-2] * 3
    )
    assert (
        list(database.labels(fitted("merged cosine"), frame.assign(a=0, c=0, price=0))) == [-2] * 3
    )
    database.store(frame)
    database.run(f"UPDATE t SET a = '{'' if database.dialect == 'sqlite' else 'NaN'}'")
    assert list(database.labels(fitted("full"))) == [-2] * 3


def test_a_value_that_its_transform_refuses_is_a_missing_cell(database):
    model, frame = (
        fitted("log1p"),
        people(0, 4).assign(price=[-1.0, -2.0, 1, -3], b=[500, 520, -1.0, -1]),
    )
    labels = database.labels(model, frame)
    assert_array_equal(labels, model.predict(frame))
    assert labels[:3].min() >= 0 and labels[3] == -2


def test_a_table_with_its_own_label_gets_no_second(database):
    model, frame = fitted("full"), people(1, 20)[NUMBERS].assign(label="mine")
    database.store(frame)
    names, rows = database.run(model.to_sql("t", database.dialect, label_column='my "segment"'))
    assert names == [*frame, "id", 'my "segment"']
    assert [(row[-3], int(row[-1])) for row in rows] == [("mine", j) for j in model.predict(frame)]
    if database.dialect == "duckdb":
        names, rows = database.run(model.to_sql("t"))
        assert (names, rows[0][3]) == ([*NUMBERS, "input_label", "id", "label"], "mine")


def test_a_feature_may_be_called_label(database):
    frame = people(0)[["a", "b"]].rename(columns={"a": "label"})
    model = quick(KMeans, scale="robust").fit(frame)
    database.store(frame)
    _, rows = database.run(
        model.to_sql("t", database.dialect, "label" if database.dialect == "duckdb" else "j")
    )
    assert [int(row[-1]) for row in rows] == model.labels_.tolist()


@pytest.mark.parametrize("kind", [int, float, str])
def test_a_boolean_may_be_stored_as_another_type(database, kind):
    model, frame = fitted("mixed"), people(3)[MIXED]
    stored = frame.astype({"member": kind, "flag": bool})
    assert_array_equal(database.labels(model, stored), model.predict(frame))


@cache
def with_odd_text():
    frame = people(0)[["a", "c", "town"]]
    frame["town"] = [ODD_VALUES["xyz".find(town)] for town in frame.town]
    frame.columns = [ODD_NAMES[2], *ODD_NAMES[:2]]
    return quick(TCLUST).fit(frame), frame


def test_names_and_values_stay_text_whatever_quotes_they_hold(database):
    model, frame = with_odd_text()
    assert set(model.categories_[ODD_NAMES[1]]) == set(ODD_VALUES)
    assert_array_equal(database.labels(model, frame), model.predict(frame))
    schema = "public" if database.dialect == "postgres" else "main"
    for stored, given in [
        ("order", "Order"),
        ("a.b", f'{schema}."a.b"'),
        ('t"; --', f'{schema}.t"; --'),
    ]:
        database.store(frame[:5], quoted(stored))
        assert_array_equal(database.labels(model, table=given), model.predict(frame[:5]))


def test_a_missing_column_is_an_error(database):
    with pytest.raises(Exception, match=r"(?i)column"):
        database.labels(fitted("k-means"), people(0, 3)[["a", "b"]])


def with_centers(k, p):
    rows = np.random.default_rng(0).normal(size=(k + 5, p))
    return KMeans(k, init=rows[:k], max_iter=1).fit(rows), pd.DataFrame(rows[-20:]).add_prefix("x")


@pytest.mark.parametrize(("k", "p"), [(1100, 2), (2, 1005)])
def test_many_clusters_or_columns(database, k, p):
    model, frame = with_centers(k, p)
    assert_array_equal(database.labels(model, frame), model.predict(frame.to_numpy()))


def test_the_most_deeply_nested_query(database):
    """SQLite's parser has a small stack."""
    frame = pd.DataFrame(np.random.default_rng(0).lognormal(size=(200, 55))).add_prefix("x")
    options = {
        "metric": "cosine",
        "covariance": "tied",
        "assignment": "soft",
        "transforms": "log1p",
    }
    model = quick(MergedTCLUST, n_components=5, alpha=0.05, **options).fit(frame)
    assert_array_equal(database.labels(model, frame), model.predict(frame))


def test_refusals():
    with pytest.raises(ValueError, match=r"too large.*characters"):
        with_centers(100, 400)[0].to_sql("t")
    with pytest.raises(ValueError, match=r"too large.*columns in one SELECT"):
        with_centers(1700, 2)[0].to_sql("t", "postgres")
    wide = quick(TCLUST, missing="partial").fit(np.random.default_rng(0).normal(size=(200, 12)))
    with pytest.raises(ValueError, match=r"too large.*skip"):
        wide.to_sql("t")
    assert wide.set_params(missing="skip").to_sql("t")
    with pytest.raises(ValueError, match=r"named 'label'.*label_column"):
        quick(KMeans).fit(people(0)[["a", "b"]].rename(columns={"a": "Label"})).to_sql(
            "t", "postgres"
        )
    with pytest.raises(ValueError, match="label_column must be a name"):
        wide.to_sql("t", label_column="")
    with pytest.raises(ValueError, match="dialect must be one of duckdb"):
        wide.to_sql("t", "oracle")
    for table in "", "a..b", "a.", None:
        with pytest.raises(ValueError, match="table must be a name"):
            wide.to_sql(table)
    with pytest.raises(ValueError, match="not fitted"):
        KMeans().to_sql("t")


@pytest.mark.parametrize("dialect", ["bigquery", "snowflake", "spark"])
def test_the_query_for_a_warehouse_parses(dialect):
    for model in fitted("partial mixed"), fitted("log"), fitted("cosine"), with_odd_text()[0]:
        (query,) = sqlglot.parse(model.to_sql("my-project.SALES.T", dialect), dialect)
        assert [name.lower() for name in query.named_selects] == ["*", "label"]
        assert [part.name for part in query.find(sqlglot.exp.Table).parts] == [
            "my-project",
            "SALES",
            "T",
        ]
    assert {each.name for each in query.find_all(sqlglot.exp.Literal)} >= set(ODD_VALUES)
    assert {each.name for each in query.find_all(sqlglot.exp.Column)} >= set(ODD_NAMES)


def test_the_command_prints_the_query(tmp_path):
    model, path = fitted("partial mixed"), tmp_path / "model.json"
    model.save(path)

    def run(*flags):
        return CliRunner().invoke(app, ["sql", str(path), "--table", "t", *flags])

    assert run().stdout == model.to_sql("t") + "\n"
    skipping = load(path).set_params(missing="skip")
    assert (
        run("--dialect", "postgresql", "--missing", "skip").stdout
        == skipping.to_sql("t", "postgres") + "\n"
    )
    refused = run("--dialect", "oracle")
    assert refused.exit_code and "--dialect must be one of" in refused.output
