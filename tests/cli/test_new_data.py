from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from daskclust.io import readers


def test_predict_says_what_moved_and_no_trim_labels_every_row(shell, table):
    shell.ok("fit table.csv -k 2 --n-init 2 --no-report -o out")
    assert shell.json("predict out table.csv -o same")["notes"] == []
    table.assign(b=table.b + 8).drop(columns="truth").to_csv("new.csv", index=False)
    printed = shell.ok("predict out new.csv -o moved")
    assert "the column 'b'" in printed and "--init" in printed and "--no-trim" in printed
    result = shell.json("predict out new.csv --no-trim -o all")
    assert result["n_trimmed"] == 0 and "the column 'b'" in result["notes"][0]
    assert pd.read_parquet("all/labels.parquet").label.min() == 0


@pytest.mark.parametrize("flags", ["", "--format csv"])
def test_the_labels_and_the_report_take_one_pass_together(shell, monkeypatch, flags):
    np.save("rows.npy", np.random.default_rng(0).normal(size=(3000, 3)))
    reads = []
    open_source = readers.open_source

    def count_rows(block):
        reads.append(len(block))
        return block

    @contextmanager
    def counted(*arguments, **settings):
        with open_source(*arguments, **settings) as source:
            data = source.data.map_blocks(count_rows, meta=source.data._meta)
            yield replace(source, data=data, with_keys=data)

    monkeypatch.setattr(readers, "open_source", counted)
    result = shell.json(f"fit rows.npy -k 2 --n-init 1 -o out {flags}")
    assert "report.html" in result["files"]
    assert sum(reads) == 3000 * (result["n_passes"] + 1)
