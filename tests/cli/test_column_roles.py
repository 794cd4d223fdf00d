"""The command line and its report, on a table of which only some columns shape the clusters."""

import re
from pathlib import Path

import numpy as np
import pandas as pd


def test_a_counter_and_a_wild_value_from_the_fit_to_an_update(shell):
    random = np.random.default_rng(0)
    group = np.arange(600) % 2
    table = pd.DataFrame(
        {
            "n": np.arange(600),
            "a": random.normal(100 + 20 * group),
            "noise": random.normal(size=600),
            "b": random.normal(-10 * group),
        }
    )
    table.loc[7, "noise"] = 900
    table.loc[10:14, "b"] = np.nan
    table.to_csv("table.csv", index=False)

    text = shell.ok("fit table.csv -k 2 --n-init 2 --seed 0 --missing partial -o out")
    assert "Columns used: a, b\nLeft out: n (row counter)" in text
    assert "With no influence: noise." in text
    assert "keep it with --column-weights n=1." in text
    assert "5 missing cells, in the column 'b'" in text

    page = Path("out/report.html").read_text()
    assert "noise = 900 (centre" in page
    assert "5 missing cells" in page
    roles = page.partition('id="roles"')[2].partition("</table>")[0]
    expected = ["n", "left out", "a", "number", "noise", "describes", "b", "number"]
    assert re.findall("<bdi>(.*?)</bdi>", roles) == expected
    missing = page.partition('id="missing"')[2].partition("</table>")[0]
    assert re.findall(r'(?:row|Missing)">(\w+)<', missing) == ["b", "5"]

    table["noise"] = 50 + table["noise"].abs()
    table.to_csv("wild.csv", index=False)
    shell.ok("predict out wild.csv --no-trim -o nearest")
    labels = pd.read_parquet("nearest/labels.parquet")["label"]
    assert labels.groupby(group).unique().map(len).tolist() == [1, 1]
    assert labels.nunique() == 2
    assert "wild value in the column 'noise'" in shell.error("update out wild.csv")
