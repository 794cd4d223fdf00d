"""What the terminal says, beside the clusters' figures."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

FIT = "fit table.csv --no-stability --no-report --overwrite -o out"


def test_a_column_that_names_the_rows_is_offered_until_it_is_kept(shell, table):
    printed = shell.ok(FIT)
    assert "add --keep id " in printed
    assert "steps" not in printed
    assert "--keep" not in shell.ok(f"{FIT} --keep id")


def test_predict_gives_shares_of_all_the_rows_and_names_an_empty_column(shell, table):
    shell.ok(f"{FIT} -k 2 --alpha 0.05 --n-init 20 --name 0=Near")
    new = table[["a", "b"]].copy()
    new.loc[table.truth == 1, "a"] += 500
    new.to_csv("moved.csv", index=False)
    printed = shell.ok("predict out moved.csv -o moved --report")
    assert re.search(r" 0 +120 +60.0% +60.0%  Near\n +1 +0 +0.0% +35.0% ", printed)
    with open("moved/report.html") as report:
        assert 'data-label="Now">60.0%' in report.read()

    table[["a"]].assign(b=table.b.where(table.index % 10 == 0)).to_csv("empty.csv", index=False)
    printed = shell.ok("predict out empty.csv -o empty")
    assert "About 90% of the new rows have no value in the column 'b'" in printed


def test_a_reader_that_leaves_early_causes_no_error(shell, table):
    shell.ok(FIT)
    reading_end, writing_end = os.pipe()
    os.close(reading_end)
    command = [sys.executable, "-m", "daskclust", "cut", "out", "-k", "2"]
    result = subprocess.run(command, stdout=writing_end, stderr=subprocess.PIPE, text=True)
    os.close(writing_end)
    assert result.stderr == ""
    assert result.returncode == 0


def test_a_heavy_cluster_of_few_rows_is_listed_and_has_not_moved(shell):
    rows = np.random.default_rng(0).normal(size=(60_003, 2))
    rows[-3:] += 50
    frame = pd.DataFrame(rows, columns=["a", "b"])
    frame.assign(w=np.repeat([1, 100_000], [60_000, 3])).to_parquet("heavy.parquet")
    printed = shell.ok("fit heavy.parquet -k 2 --method kmeans --weights w --no-report -o out")
    assert re.search(r" 0 +300,000 +83.3% .*\n(.*\n)* +1 +60,000 +16.7% ", printed)

    shell.ok("predict out heavy.parquet -o again --report")
    page = Path("again/report.html").read_text("utf-8")
    assert "<b>None of 2 clusters" in page
    assert " sd)" not in page
