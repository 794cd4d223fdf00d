from pathlib import Path

import numpy as np
import pandas as pd


def test_a_cut_needs_no_data_and_has_the_sizes_of_its_labels(shell):
    rows = np.random.default_rng(0).normal(size=(600, 2))
    rows[:, 0] += np.repeat([0, 15, 100], [300, 200, 100])
    pd.DataFrame(rows, columns=["a", "b"]).to_csv("rows.csv", index=False)
    assert shell.json("fit rows.csv --alpha 0 --seed 0 --no-report -o out")["cluster_sizes"] == [
        300,
        200,
        100,
    ]
    Path("rows.csv").rename("moved.csv")

    assert "Add -o DIR" in shell.ok("cut out -k 2")
    cut = shell.json("cut out -k 2 -o two")
    assert (cut["cluster_sizes"], cut["output"], cut["files"]) == ([500, 100], "two", ["model.json"])
    shell.ok("predict two moved.csv -o labels")
    assert pd.read_parquet("labels/labels.parquet")["label"].tolist() == [0] * 500 + [1] * 100

    assert "--overwrite" in shell.error("cut out -k 3 -o two")
    assert "Wrote model.json to two" in shell.ok("cut out -k 3 -o two --overwrite")
    assert "components" in shell.error("cut out -k 600")
    stored = Path("out/model.json").read_bytes()
    shell.error("cut out -k 2 -o out --overwrite")
    assert Path("out/model.json").read_bytes() == stored


def test_a_model_with_no_tree_cannot_be_cut(shell, table):
    shell.ok("fit table.csv -k 2 --n-init 2 --seed 0 --no-report -o out")
    assert "no tree" in shell.error("cut out -k 1")
