import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import daskclust


def three_groups():
    rows = np.random.default_rng(0).normal(size=(600, 2))
    rows[:, 0] += np.repeat([0, 15, 100], [300, 200, 100])
    pd.DataFrame(rows, columns=["a", "b"]).to_csv("rows.csv", index=False)


def test_a_cut_needs_no_data_and_has_the_sizes_of_its_labels(shell):
    three_groups()
    fit = shell.json("fit rows.csv --alpha 0 --seed 0 --no-report -o out")
    assert fit["cluster_sizes"] == [300, 200, 100]
    Path("rows.csv").rename("moved.csv")

    assert "Add -o DIR" in shell.ok("cut out -k 2")
    cut = shell.json("cut out -k 2 -o two")
    assert cut["cluster_sizes"] == [500, 100]
    assert cut["output"] == "two"
    assert cut["files"] == ["model.json"]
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


def test_a_cut_keeps_the_users_names_or_says_why_not(shell):
    three_groups()
    shell.ok("fit rows.csv --alpha 0 --seed 0 --name 0=Near --name 2=Far --no-report -o out")
    result = shell("cut out -k 2 --name 0=Both -o two")
    assert "joined 'Near'" in result.stderr
    assert "--name" in result.stderr
    assert "Far" not in result.stderr
    assert daskclust.load("two/model.json").cluster_names_ == ["Both", "Far"]
    assert not shell("cut out -k 2 --name 0=Near").stderr

    model = daskclust.load("out/model.json")
    assert model.cut(3).cluster_names_ == model.cluster_names_
    with pytest.warns(daskclust.DoubtfulResultWarning, match="joined 'Near', so .*rename_clusters"):
        assert model.cut(2).cluster_names_ == ["low a", "Far"]


@pytest.mark.filterwarnings("error::daskclust.DoubtfulResultWarning")
def test_names_that_the_model_made_itself_are_made_anew(shell):
    three_groups()
    model = daskclust.MergedTCLUST(alpha=0, random_state=0).fit(pd.read_csv("rows.csv"))
    # A file of format 3 does not say who made its names.
    model.rename_clusters({0: "lower b, middling a (0)", 2: "high b"}).save("model.json")
    document = json.loads(Path("model.json").read_text())
    del document["named_by_user"]
    Path("model.json").write_text(json.dumps(document))
    model = daskclust.load("model.json")
    assert model.cut(2).cluster_names_ == ["low a", "high a"]


def test_a_model_at_a_url_is_cut_into_a_local_folder(shell):
    three_groups()
    shell.ok("fit rows.csv --alpha 0 --seed 0 --no-report -o out")
    options = "--storage-option target_protocol=file --storage-option"
    shell.ok(f"cut dir://model.json -k 2 -o two {options}", f"path={Path('out').resolve()}")
    assert daskclust.load("two/model.json").n_clusters_ == 2
