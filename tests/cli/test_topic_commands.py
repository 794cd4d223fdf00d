"""The commands on a table of vectors and sentences."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from topic_tables import SUBJECTS, topic_table

QUICK = "--n-init 2 --no-report --no-stability"


@pytest.fixture
def subjects(shell):
    table, truth = topic_table()
    table.to_parquet("t.parquet")
    table.to_json("t.jsonl", orient="records", lines=True)
    return np.array(SUBJECTS)[truth]


def names_in(folder):
    return pd.read_parquet(f"{folder}/labels.parquet")["cluster_name"].astype(object)


def test_names_are_stored_and_written_and_no_whole_text_is(shell, subjects):
    printed = shell.ok("fit t.parquet -k 4 --n-init 2 --no-stability -o out")
    assert (names_in("out") == subjects).all()
    assert list(pd.read_parquet("out/labels.parquet")) == ["label", "score", "cluster_name"]
    for text in (printed, Path("out/report.html").read_text(), Path("out/model.json").read_text()):
        assert "stock market" in text
        assert "from day" not in text
    # The stored names need no text.
    pd.read_parquet("t.parquet")[["v"]].to_parquet("bare.parquet")
    shell.ok("predict out bare.parquet -o new")
    assert (names_in("new") == subjects).all()


@pytest.mark.parametrize("file", ["t.parquet", "t.jsonl"])
def test_predict_names_a_cut_and_keeps_the_users_names(shell, subjects, file):
    shell.ok(f"fit t.parquet -k 1 --method merged {QUICK} -o out")
    assert "daskclust predict k4 INPUT" in shell.ok("cut out -k 4 --name 2=Mine -o k4")
    shell.ok(f"predict k4 {file} --no-trim -o new")
    is_mine = pd.read_parquet("new/labels.parquet")["label"] == 2
    assert (names_in("new") == np.where(is_mine, "Mine", subjects)).all()

    pd.read_parquet("t.parquet")[["v"]].to_parquet("bare.parquet")
    assert "no name yet" in shell.ok("predict k4 bare.parquet -o unnamed")
    shell.ok("predict new/named-model.json bare.parquet --no-trim -o later")
    assert names_in("later").equals(names_in("new"))


def test_an_excluded_text_names_nothing_later_either(shell, subjects):
    printed = shell.ok(f"fit t.parquet --exclude text {QUICK} -o out")
    assert "For finer" not in shell.ok("cut out -k 3 -o k3")
    assert "football" not in printed + shell.ok("predict k3 t.parquet -o new")
    assert "cluster_name" not in pd.read_parquet("new/labels.parquet")


@pytest.mark.parametrize(
    ("flags", "method"),
    [
        ("t.parquet", "kmeans"),
        ("t.parquet --metric cosine", "kmeans"),
        ("t.parquet --metric cosine --alpha 0.1", "trimmed-kmeans"),
        ("t.parquet --covariance diag --alpha 0", "tclust"),
        ("wide.npy", "kmeans"),
        ("narrow.npy --alpha 0", "tclust"),
        ("narrow.npy --metric cosine", "kmeans"),
    ],
)
def test_k_means_k_means_on_a_vector(shell, subjects, flags, method):
    rows = np.random.default_rng(0).normal(size=(100, 128))
    np.save("wide.npy", rows)
    np.save("narrow.npy", rows[:, :3])
    assert shell.json(f"fit {flags} -k 4 {QUICK} -o out")["method"] == method
