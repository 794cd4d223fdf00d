"""Real databases behind one interface, for the tests of `to_sql`."""

import csv
import io
import json
import os
import re
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import daskclust

SQL_TYPES = {"f": "DOUBLE PRECISION", "i": "BIGINT", "b": "BOOLEAN"}


def absent(what):
    if os.environ.get("DASKCLUST_TEST_EVERYTHING"):
        pytest.fail(f"needs {what}")
    pytest.skip(f"needs {what}")


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def plain_rows(frame):
    """A frame's rows as lists of Python's values, with None for NaN."""
    return frame.astype(object).where(frame.notna(), None).to_numpy().tolist()


class Database:
    """Each kind has `dialect`, `run`, `fill` and `work`. A table's rows are numbered in `id`."""

    def store(self, frame, table="t", types=None):
        """Make a table. A column that is named in `types` is cast to that type."""
        frame = frame.assign(id=range(len(frame)))
        usual = {name: SQL_TYPES.get(frame[name].dtype.kind, "TEXT") for name in frame}
        self.fill(table, frame, usual | (types or {}))

    def create(self, table, types):
        """The statements that make an empty table."""
        columns = ", ".join(f"{quoted(name)} {type_}" for name, type_ in types.items())
        return f"DROP TABLE IF EXISTS {table}; CREATE TABLE {table} ({columns});"

    def labels(self, model, frame=None, table="t", types=None):
        """The labels of a table's rows. If a `frame` is given, it is stored first."""
        if frame is not None:
            self.store(frame, types=types)
        names, rows = self.run(model.to_sql(table, self.dialect))
        if frame is not None:
            assert names == [*frame, "id", "label"]
        in_order = sorted(rows, key=lambda row: int(row[-2]))
        return np.array([int(row[-1]) for row in in_order])

    def read(self, numbers, categories):
        """Those columns of the table `t`, as the database's client gives them."""
        names, rows = self.run("SELECT * FROM t ORDER BY id")
        frame = pd.DataFrame(list(map(tuple, rows)), columns=names, dtype=object)
        return frame[[*numbers, *categories]].astype(dict.fromkeys(numbers, float))


class Embedded(Database):
    """A database that runs in this process."""

    def __init__(self, connection):
        self.connection = connection

    def run(self, query):
        cursor = self.connection.execute(query)
        return [column[0] for column in cursor.description or ()], cursor.fetchall()


class DuckDB(Embedded):
    dialect = "duckdb"

    def fill(self, table, frame, types):
        self.connection.register("new_rows", frame)
        self.connection.execute(f"{self.create(table, types)} INSERT INTO {table} FROM new_rows")

    def read(self, numbers, categories):
        relation = self.connection.sql("FROM t ORDER BY id")
        return daskclust.read(relation, columns=[*numbers, *categories], categorical=categories)

    def work(self, query):
        """The size of the plan. Each formula in it is evaluated at most once for a row."""
        _, rows = self.run(f"EXPLAIN (FORMAT JSON) {query}")
        return len(json.dumps(json.loads(rows[0][1])))


class SQLite(Embedded):
    dialect = "sqlite"

    def fill(self, table, frame, types):
        self.connection.executescript(self.create(table, types))
        marks = ", ".join("?" * len(types))
        self.connection.executemany(f"INSERT INTO {table} VALUES ({marks})", plain_rows(frame))

    def work(self, query):
        """The instructions that SQLite's virtual machine runs, in hundreds."""
        ticks = []
        self.connection.set_progress_handler(lambda: ticks.append(1), 100)
        self.run(query)
        self.connection.set_progress_handler(None, 0)
        return len(ticks)


class PostgreSQL(Database):
    """Its client is psql, which gives every cell as text."""

    dialect = "postgres"
    NULL = "(null)"

    END = b"(end of the output)\n"

    def __init__(self, client):
        self.client = client

    def run(self, query):
        self.client.stdin.write(f"{query}\n;\n\\echo ".encode() + self.END)
        self.client.stdin.flush()
        output = b""
        while (line := self.client.stdout.readline()) != self.END:
            assert line, "psql has ended"
            output += line
        if b"ERROR: " in output:
            raise RuntimeError(output.decode()[:500])
        names, *rows = list(csv.reader(io.StringIO(output.decode(), newline=""))) or [[]]
        return names, [[None if cell == self.NULL else cell for cell in row] for row in rows]

    def fill(self, table, frame, types):
        text = io.StringIO()
        rows = ([self.NULL if cell is None else cell for cell in row] for row in plain_rows(frame))
        csv.writer(text).writerows(rows)
        copy = f"COPY {table} FROM STDIN (FORMAT csv, NULL '{self.NULL}');"
        self.run(f"{self.create(table, types)}\n{copy}\n{text.getvalue()}\\.\r\n")

    def work(self, query):
        """How many times the steps of the plan are run."""
        _, lines = self.run(f"EXPLAIN (ANALYZE, TIMING OFF) {query}")
        return sum(map(int, re.findall(r"loops=(\d+)", str(lines))))


@contextmanager
def duckdb_database():
    try:
        import duckdb
    except ImportError:
        absent("duckdb")
    with duckdb.connect(config={"threads": 1}) as connection:
        yield DuckDB(connection)


@contextmanager
def sqlite_database():
    with closing(sqlite3.connect(":memory:")) as connection:
        yield SQLite(connection)


@contextmanager
def postgres_server():
    """A server of its own, which listens only on a socket in its folder. Gives psql's command."""
    initdb = next(Path("/usr/lib/postgresql").glob("*/bin/initdb"), shutil.which("initdb"))
    if initdb is None:
        absent("PostgreSQL")
    programs = Path(initdb).resolve().parent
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

        settings = ["--auth=trust", "--username=test", "--encoding=UTF8", "--locale=C"]
        control("initdb", "--no-sync", *settings)
        control("pg_ctl", "-l", "log", "-o", f"-h '' -k {folder} -p 5432 -F", "start")
        try:
            address = f"host={folder} port=5432 user=test dbname=postgres client_encoding=UTF8"
            yield [programs / "psql", address]
        finally:
            control("pg_ctl", "-m", "immediate", "stop")


@contextmanager
def postgres_database():
    options = ["-Xq", "--csv", "-P", f"null={PostgreSQL.NULL}"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with postgres_server() as psql, subprocess.Popen([*psql, *options], **pipes) as client:
        database = PostgreSQL(client)
        database.run(
            """
            SET client_min_messages = error;
            SET statement_timeout = '60s';
            CREATE COLLATION nocase
                (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
            CREATE TYPE size AS ENUM ('S', 'M', 'L');
            CREATE DOMAIN price AS DECIMAL(8, 3);
            """
        )
        yield database
