import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

QUICK = "-k 2 --alpha 0.05 --n-init 2 --no-stability"


def changes(folder):
    page = Path(folder, "report.html").read_text()
    return " ".join(re.sub(r"<[^>]*>", " ", page[page.index("<h1>") :]).split())


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_names_are_stored_and_stand_beside_the_labels(shell, table, format):
    names = "--name", "0==1+1", "--name", "1=[red]B, b\x1b[2J"
    printed = shell.ok(f"fit table.csv {QUICK} --no-report -o out", *names)
    assert re.search(r"\n +1 +70 +35.0% .* \[red\]B, b\\x1b\[2J\n", printed)
    shell.ok(f"fit table.csv --init out --with-names --format {format} --no-report -o warm")
    labels = getattr(pd, f"read_{format}")(f"warm/labels.{format}")
    formula = "'=1+1" if format == "csv" else "=1+1"
    expected = table.truth.map({0: formula, 1: "[red]B, b\x1b[2J", -1: ""})
    assert labels["cluster_name"].fillna("").tolist() == expected.tolist()
    result = shell.json("predict warm table.csv --name 1=Other -o new")
    assert result["cluster_names"] == ["=1+1", "Other"]
    assert "cluster_name" not in pd.read_parquet("new/labels.parquet")


def test_a_bad_name_is_refused_early_and_one_too_many_costs_no_fit(shell, table):
    assert "0=Bargain" in shell.error("fit absent.csv --name Rich -o out")
    result = shell(f"fit table.csv {QUICK} --name 7=a --name 0=Mine --no-report -o out")
    assert "no cluster 7" in result.stderr and "  Mine\n" in result.stdout


def test_a_long_name_is_shown_whole(shell, table):
    name = "Households that buy a little of everything, and often"
    printed = shell.ok(
        f"fit table.csv {QUICK} --name 1=Short --no-report -o out --name", f"0={name}"
    )
    assert re.search(rf" 0 +120 .*  {name}\n", printed)
    assert printed.count("Short") == 1


def test_arrays_and_rasters_get_names_in_a_table(shell, table):
    xarray = pytest.importorskip("xarray")
    rows = table[["a", "b"]].to_numpy()
    np.save("rows.npy", rows)
    xarray.DataArray(rows.reshape(10, 20, 2), dims=("y", "x", "band"), name="v").to_netcdf("map.nc")
    flags = f"{QUICK} --name 1=B --with-names --no-report --overwrite -o out"
    assert "--format" in shell.error(f"fit map.nc --feature-dim band {flags}")
    for source in ("rows.npy", "map.nc --feature-dim band --format parquet"):
        shell.ok(f"fit {source} {flags}")
        names = pd.read_parquet("out/labels.parquet")["cluster_name"]
        assert ((names == "B") == (table.truth == 1)).all()


def test_the_terminal_describes_embeddings_by_their_text(shell):
    topic = np.arange(100) < 60
    vectors = np.random.default_rng(0).normal(size=(100, 40)) + 9 * np.eye(40)[topic * 1]
    texts = [f"all about {'football' if t else 'markets'} on day {i}" for i, t in enumerate(topic)]
    pd.DataFrame({"v": list(vectors), "text": texts}).to_parquet("v.parquet")
    printed = shell.ok(
        "fit v.parquet -k 2 --n-init 2 --method kmeans --metric cosine --keep text",
        *("--no-report", "-o", "out"),
    )
    assert re.search(r"  football\n +Words: football\.\n +“all about football on day \d+”", printed)
    assert "v[" not in printed + shell.ok("predict out v.parquet --report -o new") + changes("new")
    assert "None of 2 clusters changed" in changes("new")


def test_predict_reports_what_moved_and_nothing_else(shell):
    def rows(seed, share, step=0.0, paid=0.2):
        random = np.random.default_rng(seed)
        second = random.random(4000) < share
        X = pd.DataFrame(random.normal(size=(4000, 2)) + 20 * second[:, None], columns=["a", "b"])
        plan = np.where(random.random(4000) < np.where(second, 0.7, paid), "paid", "free")
        return X.assign(b=X["b"] + step * second, plan=plan), second

    old, was_second = rows(0, 0.3)
    new, is_second = rows(2, 0.45, step=1.0, paid=0.5)
    for name, X in {"old": old, "same": rows(1, 0.3)[0], "new": new}.items():
        X.to_parquet(f"{name}.parquet")
    shell.ok(f"fit old.parquet {QUICK} --alpha 0 --no-report -o out")
    result = shell.json("predict out same.parquet --report -o same")
    assert result["files"] == ["labels.parquet", "report.html"]
    assert "None of 2 clusters changed" in changes("same")
    shell.ok("predict out new.parquet --report -o new")
    overall, page = changes("new").split("Share in the fit")
    assert f"a rose from {old['a'].mean():.1f} to {new['a'].mean():.1f}" in overall
    assert f"{was_second.mean():.1%} {is_second.mean():.1%} {is_second.sum():,} b rose" in page
    moved = re.findall(r"b rose from (\S+) to (\S+)", page)[0]
    (plan,) = re.findall(r"plan = paid rose.*?\(", page)
    expected = old["b"][was_second].mean(), new["b"][is_second].mean()
    assert tuple(map(float, moved)) == pytest.approx(expected, abs=0.051)
    assert f"to {(new['plan'][~is_second] == 'paid').mean():.0%}" in plan
    assert page.count(" sd)") == 2


def test_a_warm_start_suggests_a_split_as_a_command(shell):
    def write(name, places):
        rows = np.random.default_rng(0).normal(size=(300 * len(places), 2))
        rows[:, 0] += np.repeat(places, 300)
        pd.DataFrame(rows, columns=["x", "y"]).to_csv(name, index=False)

    write("may.csv", [0, 0, 0, 30])
    write("june.csv", [-3.5, 3.5, 30, 90])
    quick = "--no-report --no-stability"
    shell.ok(f"fit may.csv --method merged -k 2 --scale none --name 0=Regulars {quick} -o may")
    printed = " ".join(shell.ok(f"fit june.csv --init may {quick} -o june").split())
    assert "(cluster 2) is a new group." in printed
    assert "number of clusters was found" not in printed
    assert "within 'Regulars' (cluster 0)" in printed
    assert "`daskclust edit june --split 0 -o edited`" in printed
