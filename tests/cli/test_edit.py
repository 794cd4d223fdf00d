import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import daskclust

TRUTH = np.repeat(np.arange(5), [300, 200, 150, 100, 60])


@pytest.fixture
def groups(shell):
    """Write rows.csv with five groups, and their model to the folder `out`."""
    rows = np.random.default_rng(0).normal(size=(len(TRUTH), 2))
    rows += np.array([[0, 0], [20, 0], [0, 30], [40, 40], [90, 0]])[TRUTH]
    pd.DataFrame(rows, columns=["a", "b"]).to_csv("rows.csv", index=False)
    shell.ok("fit rows.csv --alpha 0 --scale none --name 4=Far --no-stability --no-report -o out")


def test_every_number_is_one_of_the_model_that_is_read(shell, groups):
    Path("rows.csv").rename("moved.csv")
    flags = "--name 0=Regulars --merge 1,3 --name 3=Both --split 2 --name 2=Most"
    result = shell.json(f"edit out {flags} -o edited")
    assert result["new_numbers"] == [[0], [1], [2, 3], [1], [4]]
    names = result["cluster_names"]
    assert [*names[:3], names[4]] == ["Regulars", "Both", "Most", "Far"]
    shell.ok("predict edited moved.csv -o labels")
    labels = pd.read_parquet("labels/labels.parquet")["label"]
    assert np.bincount(labels).tolist() == result["cluster_sizes"]
    assert labels.groupby(TRUTH).agg(set).tolist() == [{0}, {1}, {2, 3}, {1}, {4}]

    warm = shell.json("fit moved.csv --init edited --no-stability --no-report -o warm")
    assert warm["cluster_names"] == names
    assert (pd.read_parquet("warm/labels.parquet")["label"] == labels).mean() > 0.98

    shell.ok("update edited moved.csv")
    updated = daskclust.load("edited/model.json")
    assert updated.cluster_names_ == names
    assert updated.cluster_sizes_.tolist() == [2 * size for size in result["cluster_sizes"]]


def test_an_edit_says_what_became_of_the_numbers_and_names(shell, groups):
    printed = shell.ok("edit out --merge 0,2")
    assert "0 and 2 are now 0; 4 is now 2." in printed
    assert "Add -o DIR" in printed
    result = shell("edit out --merge 3,4 --split 0=3")
    assert "0 is now 0, 4 and 5; 3 and 4 are now 3." in result.stdout
    assert "joined 'Far'" in result.stderr
    assert not shell("edit out --merge 3,4 --name 3=Far").stderr

    complaints = {
        "": "Say what to change",
        "--merge 1": "two clusters",
        "--split two": "a cluster's number",
        "--merge 1,2 --split 2": "listed twice",
        "--merge 1,2 --name 1=A --name 2=B": "one name",
        "--name 5=A": "no cluster 5",
    }
    for flags, complaint in complaints.items():
        assert complaint in " ".join(shell.error(f"edit out {flags} -o new").split())
    assert not Path("new").exists()


@pytest.mark.parametrize("method", ["kmeans", "tclust"])
def test_a_model_with_no_tree_can_only_be_renamed(shell, table, method):
    shell.ok(f"fit table.csv -k 2 --method {method} --n-init 2 --no-stability --no-report -o out")
    assert "--name works on it" in shell.error("edit out --merge 0,1")
    assert "--method merged -k 2" in shell.error("edit out --split 0")
    shell.ok("edit out --name 1=Few -o named")
    before = daskclust.load("out/model.json")
    after = daskclust.load("named/model.json")
    assert after.cluster_names_ == [before.cluster_names_[0], "Few"]
    assert (after.predict(table) == before.predict(table)).all()


def report_text(folder):
    page = Path(folder, "report.html").read_text()
    return " ".join(re.sub(r"<[^>]*>", " ", page[page.index("<h1>") :]).split())


def test_predict_reports_on_the_edited_clusters_in_the_new_rows(shell, groups):
    shell.ok("edit out --merge 0,3 --name 0=Both -o edited")
    pd.read_csv("rows.csv")[200:].to_csv("new.csv", index=False)
    sizes = shell.json("predict edited new.csv --report --total a -o new")["cluster_sizes"]
    assert sizes == [200, 200, 150, 60]
    clusters, moved = report_text("new").split("What moved since the fit")
    assert f"0 Both {200 / 610:.1%} 200 " in clusters
    assert "Shares of a" in clusters
    assert f"0 Both {400 / 810:.1%} {200 / 610:.1%} 200 " in moved
    assert "What was fitted" in moved


@pytest.mark.parametrize("rows", ["0,0", "0,0\n500,500", "500,500"])
def test_predict_reports_on_very_few_rows(shell, table, rows):
    shell.ok("fit table.csv -k 2 --alpha 0.05 --n-init 2 --no-stability --no-report -o out")
    Path("new.csv").write_text(f"a,b\n{rows}\n")
    shell.ok("predict out new.csv --report --total b -o new")
    assert "Shares of b" in report_text("new")
    assert "Share in the fit" in report_text("new")


def test_a_warm_start_adds_a_new_group_to_an_edited_model(shell, groups):
    names = shell.json("edit out --merge 0,3 --split 1 --name 0=Both -o edited")["cluster_names"]
    new_group = np.random.default_rng(1).normal([-60, -60], size=(150, 2))
    rows = pd.concat([pd.read_csv("rows.csv"), pd.DataFrame(new_group, columns=["a", "b"])])
    rows.to_csv("more.csv", index=False)
    warm = shell.json("fit more.csv --init edited --no-stability --no-report -o warm")
    assert warm["cluster_names"][:5] == names
    assert warm["cluster_sizes"][::5] == [400, 150]


def test_a_report_passes_over_skipped_rows_that_have_a_category(shell):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["a", "b"])
    rows.loc[100:] += 12
    rows["kind"] = np.repeat(["x", "y"], 100)
    rows.loc[0, "a"] = np.nan
    rows.to_csv("rows.csv", index=False)
    assert shell.json("fit rows.csv --missing skip --no-stability -o out")["n_skipped"] == 1
    rows[:1].to_csv("skipped.csv", index=False)
    assert shell.json("predict out skipped.csv --report --total b -o new")["n_skipped"] == 1
