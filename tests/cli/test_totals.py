"""--total, checked against pandas' sums by the labels that were written."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from daskclust.io.readers import sizes

QUICK = "-k 2 --alpha 0.05 --n-init 2 --no-stability"


@pytest.fixture
def sales(table):
    """The table, with a revenue that the far rows have most of, and that two rows lack."""
    revenue = np.random.default_rng(0).integers(100, 900, len(table)) / 10
    revenue[table.truth == -1] *= 30
    revenue[:2] = np.nan
    return table.drop(columns="truth").assign(revenue=revenue)


def check(fields, values, folder="out"):
    labels = pd.read_parquet(f"{folder}/labels.parquet")["label"].to_numpy()
    expected = pd.Series(np.asarray(values)).groupby(labels).sum()
    expected = expected.reindex([0, 1, -1, -2], fill_value=0)
    for key, divisor in {"sums": 1, "shares": expected.sum()}.items():
        found = [*fields[key]["clusters"], fields[key]["trimmed"], fields[key]["skipped"]]
        assert found == pytest.approx((expected / divisor).tolist(), rel=1e-12)
    assert fields["total"] == pytest.approx(expected.sum(), rel=1e-12)
    assert fields["n_missing"] == pd.isna(values).sum()


WRITERS = {
    # As text, 12.50 is no float's shortest form.
    "csv": lambda frame, path: frame.to_csv(path, index=False, float_format="%.2f"),
    "parquet": lambda frame, path: frame.to_parquet(path, row_group_size=50),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "npy": lambda frame, path: np.save(path, frame.drop(columns="id").to_records(index=False)),
}


@pytest.mark.parametrize(
    ("format", "role"),
    [
        ("csv", ""),
        ("csv", "--keep revenue"),
        ("parquet", ""),
        ("parquet", "--exclude revenue"),
        ("jsonl", "--columns a,b"),
        ("npy", "--exclude revenue"),
    ],
)
def test_a_total_is_exact_and_changes_nothing_else(shell, sales, monkeypatch, format, role):
    monkeypatch.setattr(sizes, "CHUNK_BYTES", 2000)
    WRITERS[format](sales, f"sales.{format}")
    command = f"fit sales.{format} {QUICK} {role} --no-report"
    plain = shell.json(f"{command} -o plain")
    result = shell.json(f"{command} --total revenue -o out")
    check(result.pop("totals")["revenue"], sales.revenue)
    assert result == plain | {"output": "out"}
    assert pd.read_parquet("out/labels.parquet").equals(pd.read_parquet("plain/labels.parquet"))


def test_predict_and_select_sum_several_columns_and_the_skipped_rows(shell, sales):
    sales.loc[5, "a"] = np.nan
    sales.loc[6, "revenue"] = -999
    sales.to_csv("sales.csv", sep=";", decimal=",", index=False)
    flags = "sales.csv --missing skip --na-values -999 --total revenue --total b"
    grid = "-k 2 --alpha 0.05 --max-ratio 12 --n-init 2"
    selected = shell.json(f"select {flags} {grid} --exclude revenue --no-report -o out")
    predicted = shell.json(f"predict out {flags} -o new")
    for result, folder in ((selected, "out"), (predicted, "new")):
        check(result["totals"]["revenue"], sales.revenue.replace(-999, np.nan), folder)
        check(result["totals"]["b"], sales.b, folder)
        assert result["totals"]["revenue"]["sums"]["skipped"] == sales.revenue[5]


def test_an_anndata_sums_a_column_of_its_obs(shell, sales):
    anndata = pytest.importorskip("anndata")
    obs = pd.DataFrame({"revenue": sales.revenue.to_numpy()}, sales.id.to_numpy(object))
    anndata.AnnData(sales[["a", "b"]].to_numpy(), obs).write_h5ad("cells.h5ad")
    result = shell.json(f"fit cells.h5ad {QUICK} --total revenue --no-report -o out")
    check(result["totals"]["revenue"], sales.revenue)


def test_the_terminal_and_the_report_give_the_trimmed_rows_share(shell, sales, table):
    sales.to_parquet("sales.parquet")
    flags = "--exclude revenue --total revenue --name 1=<Few>"
    printed = shell.ok(f"fit sales.parquet {QUICK} {flags} -o out")
    page = Path("out/report.html").read_text().split('id="totals"')[1]
    assert "&lt;Few&gt;" in page.split("</table>")[0]
    amount = sales.revenue[table.truth == -1].sum()
    line = f"trimmed 5.0% {amount:,.0f} {amount / sales.revenue.sum():.1%}"
    for text in (printed, re.sub("<[^>]*>", " ", page)):
        words = " ".join(text.lower().split())
        assert line in words
        assert "revenue leaves out 2 rows" in words


def test_a_column_that_cannot_be_summed_is_refused(shell, table):
    assert "which --total asks for" in shell.error("fit table.csv --total price -o out")
    assert "'id' holds 'r0'" in shell.error("fit table.csv --total id -o out")
    np.save("rows.npy", table[["a", "b"]].to_numpy())
    assert "--total does not apply" in shell.error("fit rows.npy --total x0 -o out")
