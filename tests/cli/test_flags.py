import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from daskclust import TCLUST, KMeans
from daskclust.cli.flags.values import transforms
from daskclust.cli.parameters import DEFAULTS
from daskclust.model.parameters import Parameters
from daskclust.pipeline.defaults import warm_parameters

QUICK = "--n-init 2 --seed 0 --no-report --no-stability"


def stored(folder="out"):
    return json.loads(Path(folder, "model.json").read_text())["parameters"]


def test_with_nothing_else_fit_finds_the_clusters_and_the_outliers(shell, table):
    printed = shell.ok("fit table.csv --seed 0 -o out")
    assert "number of clusters was found" in printed and "was found from the data." in printed
    assert (pd.read_parquet("out/labels.parquet").label == table.truth).mean() > 0.97
    assert "How clearly they stand apart" in Path("out/report.html").read_text()
    assert shell.json("predict out table.csv -o new")["cluster_sizes"][1] > 65
    assert shell.json("fit table.csv --init out --no-report -o warm")["method"] == "merged"


def test_merged_takes_numbers_and_the_others_need_one(shell, table):
    result = shell.json("fit table.csv -k 1 --n-components 4 --alpha 0.05 --no-report -o out")
    assert result["method"] == "merged"
    assert result["n_clusters"] == 1
    assert len(result["component_labels"]) == 4
    assert "give -k" in shell.error("fit table.csv --method kmeans -o other")
    assert "has no effect on tclust" in shell.error(
        "fit table.csv --method tclust --n-components 9 -o other"
    )
    assert shell("fit table.csv --alpha some -o other").exit_code == 2


def test_tables_are_scaled_by_default_and_arrays_are_not(shell, table):
    # K-means would give the far rows a cluster, in whichever column chance has it.
    table.loc[table.truth >= 0, ["a", "b"]].mul([1, 1e6]).to_parquet("units.parquet", index=False)
    text = shell.ok(f"fit units.parquet --method kmeans -k 2 {QUICK} -o out")
    assert "b 50%" in text
    assert "Every number is rescaled." in text
    np.save("units.npy", table[["a", "b"]].to_numpy() * [1, 1e6])
    result = shell.json(f"fit units.npy --method kmeans -k 2 {QUICK} -o plain")
    assert (stored()["scale"], result["scale"]) == ("auto", None)
    assert "--scale auto" in result["notes"][0]


@pytest.mark.parametrize(
    ("method", "estimator", "cases"),
    [("", TCLUST, ["k and no method", "table"]), ("--method kmeans", KMeans, ["table"])],
)
def test_python_gives_the_same_fit_with_the_commands_defaults(
    shell, table, method, estimator, cases
):
    rows = table[["a", "b"]].mul([1, 1e6])
    rows.to_parquet("rows.parquet")
    result = shell.json(
        f"fit rows.parquet -k 2 {method} --n-init 2 --no-report --no-stability -o out"
    )
    cases = ["always", "no warm start", *cases]
    defaults = {name: value for case in cases for name, value in DEFAULTS[case].items()}
    model = estimator(2, n_init=2, **defaults).fit(rows)
    np.testing.assert_allclose(result["cluster_centers"], model.cluster_centers_)
    np.testing.assert_allclose(result["scale"], model.scale_)


@pytest.mark.parametrize(
    ("earlier", "method", "chosen", "expected"),
    [
        ({"alpha": 0.2, "n_init": 7}, "tclust", {}, {"alpha": 0.2, "n_init": "auto"}),
        ({"alpha": 0.2}, "kmeans", {}, {"n_clusters": 4, "alpha": 0.0}),
        ({"alpha": 0.2}, "merged", {}, {"n_clusters": "auto", "alpha": 0.2}),
        ({"covariance": "lowrank", "rank": 2}, "tclust", {"covariance": "diag"}, {"rank": None}),
        ({"scale": "robust"}, "kmeans", {"metric": "cosine"}, {"scale": None}),
        (
            {"restriction": "deter", "max_shape_ratio": 3.0},
            "tclust",
            {"covariance": "tied"},
            {"restriction": "eigen", "max_shape_ratio": "auto"},
        ),
    ],
)
def test_a_warm_start_inherits_what_still_has_a_meaning(earlier, method, chosen, expected):
    parameters = warm_parameters(Parameters.of("tclust", n_clusters=4, **earlier), method, chosen)
    assert {name: getattr(parameters, name) for name in expected} == expected


def test_alpha_auto_and_the_papers_start(shell, table):
    assert "was found from the data" in shell.ok(f"fit table.csv -k 2 --alpha auto {QUICK} -o out")
    assert (pd.read_parquet("out/labels.parquet").label[table.truth == -1] == -1).all()
    result = shell.json(
        "fit table.csv -k 2 --method kmeans --init exact-k-means++ --seed 0 -o exact"
    )
    assert sum(result["cluster_sizes"]) == 200


def test_a_transform_is_stored_and_undone(shell, table):
    pd.DataFrame({"price": np.exp(table.a / 10), "b": table.b}).to_parquet("prices.parquet")
    result = shell.json(
        "fit prices.parquet -k 2 --alpha 0.05 --transform log:price --n-init 2 -o out",
        "--no-stability",
    )
    assert stored()["transforms"] == {"price": "log"}
    assert result["cluster_centers"][1][0] == pytest.approx(
        np.exp(table.a[table.truth == 1].mean() / 10)
    )
    centres = Path("out/report.html").read_text().split('id="centres"')[1].split("</table>")[0]
    assert " to " in centres
    assert "--transform" in shell.error("fit prices.parquet --transform log -o other")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (["log"], "log"),
        (["arcsinh:5"], "arcsinh:5"),
        (["arcsinh:5:CD3,CD4", "sqrt:n"], {"CD3": "arcsinh:5", "CD4": "arcsinh:5", "n": "sqrt"}),
        (['arcsinh:7AAD,"a,b"', "log:x:y"], {"7AAD": "arcsinh", "a,b": "arcsinh", "x:y": "log"}),
    ],
)
def test_transforms_are_parsed(typed, meant):
    assert transforms(typed) == meant
