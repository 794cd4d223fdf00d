"""`daskclust compare`, against a plain merge in pandas."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from daskclust.cli.comparing import buckets, stored_labels


def write_labels(folder, form="parquet", **columns):
    Path(folder).mkdir()
    frame = pd.DataFrame(columns)
    if form == "csv":
        frame.to_csv(f"{folder}/labels.csv", index=False)
    elif form == "parquet":
        frame.to_parquet(f"{folder}/labels.parquet")
    else:
        Path(folder, "labels.parquet").mkdir()
        frame[:100].to_parquet(f"{folder}/labels.parquet/part-0.parquet")
        frame[100:].to_parquet(f"{folder}/labels.parquet/part-1.parquet")
    return frame


@pytest.fixture
def small_buckets(monkeypatch):
    monkeypatch.setattr(buckets, "BUCKET_ROWS", 100)
    monkeypatch.setattr(stored_labels, "BATCH_ROWS", 170)
    monkeypatch.setattr(stored_labels, "BATCH_BYTES", 1500)


@pytest.mark.parametrize("forms", [("parquet", "csv"), ("csv", "parts")])
def test_the_moves_are_those_of_a_merge(shell, small_buckets, forms):
    rng = np.random.default_rng(0)
    old, new = (
        write_labels(folder, form, id=rng.permutation(900)[:700], label=rng.integers(-2, 3, 700))
        for folder, form in zip(("old", "new"), forms, strict=True)
    )
    result = shell.json("compare old new --on id -o out")

    expected = old.merge(new, "outer", "id").set_index("id").sort_index()
    moves = pd.read_csv("out/moves.csv", index_col="id").sort_index()
    np.testing.assert_array_equal(moves.index, expected.index)
    np.testing.assert_array_equal(moves[["old_label", "new_label"]], expected)
    assert result["n_stayed"] == (expected.label_x == expected.label_y).sum()
    assert result["n_new"] == result["n_left"] == expected.label_x.isna().sum()
    for change, count in moves.change.value_counts().items():
        assert result[f"n_{change}"] == count
    assert set(moves.new_name[moves.new_label == -1]) == {"(trimmed)"}

    counts = pd.read_csv("out/move_counts.csv").fillna({"old_label": 9, "new_label": 9})
    found = counts.set_index(["old_label", "new_label"]).n_rows
    assert found.to_dict() == expected.fillna(9).value_counts().to_dict()
    np.testing.assert_allclose(counts.groupby("old_label").share.sum(), 1)


def test_clusters_go_by_their_names_and_text_stays_text(shell, table):
    table["id"] = ["=1+1", "007", "NA", 'a,"b"\nc', *table.id[4:]]
    table[["id", "a", "b"]].to_parquet("old.parquet")
    table.loc[table.truth == 1, ["a", "b"]] -= 20
    table[["id", "a", "b"]][:-3].to_parquet("new.parquet")
    quick = "-k 2 --alpha 0.05 --n-init 2 --no-report --no-stability"
    shell.ok(f"fit old.parquet {quick} --keep id --name 0=@home --name 1=[red]Rich -o old")
    shell.ok("predict old new.parquet --keep id --format csv -o new")
    shell.ok("predict old new.parquet --keep id --format csv --name 0=Mine --with-names -o named")

    assert "--model" in shell.ok("compare old new --on id")
    assert "0 Mine" in shell.ok("compare old named --on id --model old")
    for flags in ("", "--partition"):
        shell.ok(f"predict old new.parquet --keep id --name 0=Ours {flags} --overwrite -o stored")
        printed = shell.ok("compare old stored --on id")
        assert "0 Ours" in printed and "New: 0. Left: 3." in printed and "--model" not in printed
        assert shell.json("compare new stored --on id")["n_stayed"] == 197
    printed = shell.ok("compare old new --on id --model old -o out")
    assert "New: 0. Left: 3." in printed and "1 [red]Rich" in printed and "(trimmed)" in printed
    moves = pd.read_csv("out/moves.csv", dtype=str, keep_default_na=False)
    assert {"'=1+1", "007", "NA", 'a,"b"\nc'} < set(moves.id)
    assert (moves.new_name[moves.old_name == "[red]Rich"] == "'@home").sum() > 60
    assert "'@home" in Path("out/move_counts.csv").read_text()


def test_a_key_may_have_several_columns_and_missing_cells(shell):
    write_labels("old", shop=["a", "b", "a", None], id=[1e10, 1e10, np.nan, 2], label=[0, 1, 0, 0])
    write_labels("new", shop=["b", "a"], id=[10**10, 10**10], label=[0, 0])
    result = shell.json("compare old new --on shop,id")
    assert [result[name] for name in ("n_stayed", "n_moved", "n_new", "n_left")] == [1, 1, 0, 0]
    assert "2 rows of" in result["notes"][0]


@pytest.mark.parametrize("repeated", [1, 399])
def test_a_key_that_repeats_is_named_and_nothing_is_written(shell, small_buckets, repeated):
    write_labels("old", id=range(400), label=0)
    write_labels("new", id=[repeated, *range(1, 400)], label=0)
    error = shell.error("compare old new --on id -o out")
    assert f"id '{repeated}'" in error and "new/labels.parquet" in error
    assert not Path("out").exists()


def test_errors_say_what_to_do(shell):
    write_labels("kept", id=[1], label=[0])
    write_labels("bare", "csv", label=[0], score=[0.5])
    write_labels("odd", "csv", id=[1], label=["high"])
    write_labels("other", id=[2], label=[0])
    Path("empty").mkdir()
    assert "--keep id" in shell.error("compare kept bare --on id")
    assert "only 'id' was kept" in shell.error("compare kept kept --on customer")
    assert "holds no labels" in shell.error("compare kept empty --on id")
    assert "no such file" in shell.error("compare kept absent --on id")
    assert "odd/labels.csv" in shell.error("compare kept odd --on id")
    assert "No key is in both" in shell.ok("compare kept other/labels.parquet --on id")
