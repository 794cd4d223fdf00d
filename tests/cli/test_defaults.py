"""A command with few flags repeats, trims only noise, and says what to do next."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from daskclust import load
from daskclust.cli.files import model_path_in

QUICK = "--no-report --no-stability"


def three_groups():
    rows = np.random.default_rng(0).normal(size=(600, 2))
    rows[:, 0] += np.repeat([0, 15, 100], [300, 200, 100])
    pd.DataFrame(rows, columns=["a", "b"]).to_csv("rows.csv", index=False)


@pytest.mark.parametrize(
    "command",
    [f"fit rows.npy -k 7 --method kmeans {QUICK}", "select rows.npy -k 5 --alpha 0 --no-report"],
)
def test_the_same_command_gives_the_same_answer(shell, command):
    np.save("rows.npy", np.random.default_rng(0).random((200, 2)))

    def centers(flags):
        return shell.json(f"{command} --n-init 1 {flags} --overwrite -o out")["cluster_centers"]

    assert centers("") == centers("") == centers("--seed 0") != centers("--seed 1")


def test_a_warm_start_has_the_fixed_seed_too(shell, table):
    shell.ok(f"fit table.csv --seed 5 {QUICK} -o out")
    shell.ok(f"fit table.csv --init out {QUICK} -o warm")
    assert load("warm/model.json").random_state == 0


def test_an_earlier_releases_checkpoint_keeps_its_drawn_seed_and_its_alpha(shell, table):
    """A checkpoint of today is given the header that release 0.3.0 wrote with no --seed."""
    command = f"fit table.csv -k 2 --n-init 2 --checkpoint state.npz {QUICK} --overwrite -o out"
    shell.ok(f"{command} --alpha 0.05 --seed 7")
    with np.load("state.npz") as archive:
        header = json.loads(archive["header"].item())
    del header["first_version"], header["random_state"]
    header["version"] = 3
    header["settings"]["random_state"] = None
    np.savez("state.npz", header=json.dumps(header))

    assert "random_state was None" in shell.error(f"{command} --seed 0")
    assert "alpha was 0.05" in shell.error(f"{command} --alpha auto")
    for _ in range(2):
        assert shell.json(command)["alpha"] == 0.05
    with np.load("state.npz") as archive:
        assert json.loads(archive["header"].item())["seed"] == header["seed"]


def test_k_alone_takes_alpha_from_the_data(shell):
    three_groups()
    assert shell.json(f"fit rows.csv -k 3 --n-init 4 {QUICK} -o out")["n_trimmed"] < 15
    assert load("out/model.json").alpha == "auto"
    named = shell.json(f"fit rows.csv -k 3 --method tclust --n-init 4 {QUICK} -o named")
    assert named["n_trimmed"] == 30


def test_the_summary_says_who_was_trimmed_with_no_report(shell, table):
    table.loc[table.truth == -1, "a"] = np.linspace(100, 900, 10)
    table[["a", "b"]].to_csv("rows.csv", index=False)
    printed = shell.ok(f"fit rows.csv -k 2 --alpha 0.05 --n-init 20 {QUICK} -o out")
    assert re.search(r"Of the trimmed rows, 100% have a above 2\d", printed)


def test_the_offered_commands_take_their_levels(shell):
    three_groups()
    printed = shell.ok("fit rows.csv -k 2 --method merged --alpha 0.01 -o out")
    page = Path("out/report.html").read_text()
    assert "stability" in printed
    for text in ("parted from the others by a gap", "trimmed rows", "cut out -k 3 -o k3`"):
        assert text in printed
        assert text in page
    for command, level in re.findall(r"`daskclust (cut out -k (\d+) -o \w+)`", printed):
        assert "daskclust cut out" not in shell.ok(command)
        assert load(f"k{level}/model.json").n_clusters_ == int(level)
    assert "`daskclust cut out/model.json -k 3" in shell.ok("cut out/model.json -k 1")


def test_a_model_at_a_url_is_named_by_its_file_and_without_a_password():
    path = model_path_in("sftp://me:secret@host/out/")
    assert path.endswith("host/out/model.json")
    assert "secret" not in path


def test_a_least_size_holds_in_a_fit_and_in_its_warm_start(shell):
    three_groups()
    fit = f"fit rows.csv --alpha 0 {QUICK} --overwrite"
    for flags in ("150", "0.25", "150 -k 2"):
        result = shell.json(f"{fit} --min-cluster-size {flags} -o out")
        assert (result["method"], result["cluster_sizes"]) == ("merged", [300, 300])
    shell.ok(f"{fit} --init out -o warm")
    assert load("warm/model.json").min_cluster_size == 150
    assert "--min-cluster-size 400" in shell.error(f"{fit} -k 2 --min-cluster-size 400 -o out")
    assert "no effect" in shell.error(f"{fit} -k 2 --method tclust --min-cluster-size 9 -o out")


def test_a_sparse_matrix_stays_sparse_by_default(shell):
    anndata = pytest.importorskip("anndata")
    counts = sparse.random(200, 3000, density=0.01, format="csr", dtype="f4", random_state=0)
    anndata.AnnData(counts).write_h5ad("cells.h5ad")
    for command in (
        "fit cells.h5ad -k 3 --n-init 1 --no-stability -o out",
        "update out cells.h5ad",
    ):
        result = shell(command)
        assert result.exit_code == 0
        assert "dense" not in result.stderr
