"""A model remembers how its data is read, and an update cannot harm it unasked."""

import json
import os
import sqlite3
import stat
import sys
import threading
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import daskclust
from daskclust.cli.models import locked_model_file, read_model_file
from daskclust.inputs.predicting import rows_for
from daskclust.pipeline.update import updated

QUICK = "--n-init 2 --no-report --no-stability"


def batch(seed, n_rows=300):
    """Two clusters. Their weights differ, and so do their values of `kind`."""
    rng = np.random.default_rng(seed)
    truth = np.arange(n_rows) % 2
    numbers = rng.normal(size=(n_rows, 2)) + 10 * truth[:, None]
    kind = np.where((truth == 1) ^ (rng.random(n_rows) < 0.1), "x", "y")
    return pd.DataFrame(numbers, columns=["a", "b"]).assign(kind=kind, w=1.0 + 3 * truth)


def with_codes(frame, number=-9999.0, text="?"):
    coded = frame.copy()
    coded.loc[::5, "a"] = number
    coded.loc[::7, "kind"] = text
    coded.loc[0, "b"] = number
    return coded


def stored(folder="out"):
    return json.loads(Path(folder, "model.json").read_text())


@pytest.fixture
def coded(shell):
    """The model `out`, of a table with codes and weights, and a second such table."""
    with_codes(batch(0)).to_csv("first.csv", index=False)
    with_codes(batch(1)).to_csv("second.csv", index=False)
    flags = "--method kmeans -k 2 --na-values -9999,? --weights w"
    shell.ok(f"fit first.csv {flags} {QUICK} -o out")
    return with_codes(batch(1))


@pytest.fixture
def plain(shell):
    batch(0).to_csv("first.csv", index=False)
    batch(1).to_csv("second.csv", index=False)
    shell.ok(f"fit first.csv --columns a,b --method kmeans -k 2 {QUICK} -o out")


def test_commands_read_new_data_as_the_fit_did(shell, coded):
    flags = "--na-values -9999,?"
    shell.ok("predict out second.csv -o bare")
    shell.ok(f"predict out second.csv {flags} -o told")
    labels = pd.read_parquet("bare/labels.parquet")
    assert labels.equals(pd.read_parquet("told/labels.parquet"))
    assert labels.label[0] == -2 and labels.score.min() > -100

    warm = shell.json("fit second.csv --init out --no-report -o warm")
    assert warm["reading"] == {"na_values": ["-9999", "?"], "weights": "w"}
    assert sum(warm["cluster_sizes"]) == coded.w[1:].sum()

    assert "No drift was found" in shell.ok("update out second.csv")
    assert_allclose(sum(stored()["cluster_sizes"]), 2 * coded.w[1:].sum())
    assert np.abs(stored()["cluster_centers"]).max() < 11


def test_a_batch_without_the_weights_needs_a_flag(shell, coded):
    coded.drop(columns="w").to_csv("unweighted.csv", index=False)
    assert "--weights none" in shell.error("update out unweighted.csv")
    shell.ok("update out unweighted.csv --weights none")
    assert_allclose(sum(stored()["cluster_sizes"]), coded.w[1:].sum() + 299)
    assert stored()["reading"]["weights"] == "w"


def test_python_and_sql_take_the_codes_for_missing(shell, coded):
    model = daskclust.load("out/model.json")
    cleaned = with_codes(batch(1), np.nan, None)
    assert_array_equal(model.score_samples(coded), model.score_samples(cleaned))
    with closing(sqlite3.connect(":memory:")) as database:
        coded.to_sql("rows", database)
        labels = pd.read_sql(model.to_sql("rows", "sqlite"), database).label
    assert_array_equal(labels, model.predict(cleaned))

    warm = daskclust.KMeans(2, init=model, missing="partial").fit(coded)
    assert warm.summary()["reading"] == {"na_values": ["-9999", "?"], "weights": "w"}
    assert warm.cluster_sizes_.sum() == coded.w[1:].sum()
    with pytest.raises(ValueError, match="weights in the column 'w'"):
        model.partial_fit(coded.drop(columns="w"))
    assert_allclose(model.partial_fit(coded).cluster_sizes_.sum(), 2 * coded.w[1:].sum())
    assert np.abs(model.cluster_centers_).max() < 11
    assert coded.equals(with_codes(batch(1)))


def test_the_codes_of_a_table_hold_for_arrays_of_any_precision(shell):
    frame = with_codes(batch(0), -99.9)[["a", "b"]]
    frame.to_csv("rows.csv", index=False)
    in_memory = daskclust.read("rows.csv", na_values=[-99.9, "?"]).compute()
    model = daskclust.KMeans(2, n_init=1, missing="partial").fit(in_memory)
    rows = frame.to_numpy(np.float32)
    assert_array_equal(model.predict(rows), model.labels_)
    assert model.nearest_clusters(rows[5:6], 1)[0][0, 0] == model.labels_[5]
    model.save("model.json")
    np.save("rows.npy", rows)
    shell.ok("predict model.json rows.npy -o out")
    assert_array_equal(pd.read_parquet("out/labels.parquet").label, model.labels_)


def test_the_decimal_mark_is_remembered(shell):
    Path("rows.csv").write_text("a;b\n" + "".join(f"{i},{i}00;{i}\n" for i in range(1, 10)))
    fitted = shell.json(f"fit rows.csv --decimal . --method kmeans -k 2 {QUICK} -o out")
    assert np.max(fitted["cluster_centers"]) > 1000
    assert shell.json("predict out rows.csv -o new")["cluster_sizes"] == fitted["cluster_sizes"]


@pytest.mark.parametrize(
    ("flags", "n_wild"),
    [
        ("--method kmeans -k 2", 1),
        ("--method tclust -k 2 --alpha 0", 1),
        ("--method tclust -k 2", 60),
        ("--method merged", 90),
    ],
)
def test_a_far_batch_changes_nothing_unless_it_is_forced(shell, flags, n_wild):
    batch(0).to_csv("first.csv", index=False)
    shell.ok(f"fit first.csv --exclude w {flags} {QUICK} -o out")
    for seed, n_rows in enumerate([1, 16, 300], 1):
        batch(seed, n_rows).to_csv("ordinary.csv", index=False)
        shell.ok("update out ordinary.csv")

    wild = batch(9)
    wild.loc[: n_wild - 1, "a"] = -9999
    wild.to_csv("wild.csv", index=False)
    before = stored()
    error = shell.error("update out wild.csv --report changes")
    assert "drifted far" in error and "--force" in error
    assert "were trimmed" not in error and len(error) < 400
    assert stored() == before and not Path("changes").exists()
    shell.ok("update out wild.csv --na-values -9999")
    shell.ok("update out wild.csv --force")
    assert stored()["n_rows"] == before["n_rows"] + 600


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such modes.")
def test_the_file_keeps_its_mode_and_a_link_stays_a_link(shell, plain):
    os.chmod("out/model.json", 0o640)
    os.symlink("out/model.json", "current.json")
    shell.ok("update current.json second.csv")
    assert os.path.islink("current.json") and stored()["n_rows"] == 600
    assert stat.S_IMODE(os.stat("out/model.json").st_mode) == 0o640


def test_an_update_waits_for_another_and_both_count(shell, plain):
    os.symlink("out/model.json", "current.json")
    second = threading.Thread(target=take_second_batch, args=["current.json"])
    with locked_model_file("out", None) as first:
        second.start()
        second.join(0.3)
        assert second.is_alive()
        first.replace_with(updated(first.model, rows_for(first.model, batch(2))), {})
    second.join()
    assert stored()["n_rows"] == 900


def test_a_model_that_would_not_open_replaces_none(shell, plain):
    held = read_model_file("out", None)
    with pytest.raises(ValueError, match="would not open"):
        held.replace_with(replace(held.model, figures={"inertia": np.inf}), {})
    assert stored() == held.document


def take_second_batch(path):
    with locked_model_file(path, None) as held:
        held.replace_with(updated(held.model, rows_for(held.model, batch(1))), {})


def test_at_a_url_an_update_does_not_replace_what_another_has_written(shell, plain, tmp_path):
    url = f"memory://{tmp_path.name}/model.json"
    daskclust.load("out/model.json").save(url)
    slow = read_model_file(url, None)
    shell.ok(f"update {url} second.csv")
    with pytest.raises(ValueError, match="changed by another command"):
        slow.replace_with(slow.model, {})
    assert daskclust.load(url).n_rows_ == 600
    fsspec.filesystem("memory").rm(url)


def test_an_update_says_that_its_model_rests_on_few_rows(shell):
    daskclust.TCLUST(2, n_init=2, random_state=0).fit(batch(0, 20)[["a", "b"]]).save("model.json")
    batch(1).to_csv("new.csv", index=False)
    assert "rests on only 20 rows" in shell("update model.json new.csv --force").stdout
