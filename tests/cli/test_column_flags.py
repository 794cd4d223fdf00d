"""Which columns and cells a command uses, with no flags and with --column-weights."""

import numpy as np
import pandas as pd
import pytest

GROUPS = np.arange(300) % 2
QUICK = "--n-init 2 --seed 0 --no-report -o out"


@pytest.fixture
def rows():
    noise = np.random.default_rng(0).normal(size=(len(GROUPS), 3))
    return pd.DataFrame(20 * np.eye(3)[GROUPS] + noise, columns=["a", "b", "c"])


def labels():
    return pd.read_parquet("out/labels.parquet").label


@pytest.mark.parametrize(
    "command", ["fit -k 2 --alpha 0", "fit -k 2 --method kmeans", "select -k 2 --alpha 0"]
)
def test_a_row_counts_by_the_cells_that_it_has(shell, rows, command):
    rows.loc[:9, "a"] = np.nan
    rows.to_csv("rows.csv", index=False)
    shell.ok(f"{command} rows.csv {QUICK}")
    assert labels().groupby(GROUPS).unique().map(list).tolist() in ([[0], [1]], [[1], [0]])


def test_the_cosine_skips_a_row_with_a_missing_cell(shell, rows):
    rows.loc[:9, "a"] = np.nan
    rows.to_csv("rows.csv", index=False)
    shell.ok(f"fit rows.csv -k 2 --method kmeans --metric cosine {QUICK}")
    assert np.flatnonzero(labels() == -2).tolist() == list(range(10))


@pytest.mark.parametrize("command", ["fit -k 2", "select -k 2 --alpha 0"])
def test_a_weight_brings_back_a_key_or_a_column_beside_a_vector(shell, rows, command):
    table = pd.DataFrame({"emb": list(rows.to_numpy()), "key": rows.a / 2, "n_chars": rows.b / 2})
    table.to_parquet("rows.parquet")
    alone = shell.json(f"{command} rows.parquet {QUICK}")
    assert alone["left_out"] == {"key": "named as a key", "n_chars": "beside a vector"}
    weights = "--column-weights key=2,n_chars=0.5"
    weighted = shell.json(f"{command} rows.parquet {weights} {QUICK} --overwrite")
    assert weighted["columns"] == ["emb[0]", "emb[1]", "emb[2]", "key", "n_chars"]


def test_a_weight_of_zero_takes_a_column_out_of_the_clusters(shell, rows):
    other_groups = np.arange(len(rows)) < 150
    rows.assign(c=rows.c + 1000 * other_groups).to_csv("rows.csv", index=False)
    shell.ok(f"fit rows.csv -k 2 --method kmeans --scale none --column-weights c=0 {QUICK}")
    assert labels().groupby(GROUPS).nunique().tolist() == [1, 1]


@pytest.mark.parametrize(
    ("pairs", "problem"),
    [("a", "spend=2"), ("a=x", "spend=2"), ("a=1,a=2", "more than once"), ("z=1", "'z'")],
)
def test_bad_weights_are_refused(shell, rows, pairs, problem):
    rows.to_csv("rows.csv", index=False)
    result = shell(f"fit rows.csv -k 2 --column-weights {pairs} {QUICK}")
    assert result.exit_code != 0
    assert problem in result.stderr
