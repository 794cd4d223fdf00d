import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from typer.main import get_command

import daskclust
from daskclust.cli import COMMANDS, app
from daskclust.cli.models import load_model
from daskclust.cli.wording import flag
from daskclust.datasets import make_contaminated

FIT = "fit table.csv -k 2 --alpha 0.05 --n-init 50 --no-stability --no-report"
QUICK = "fit table.csv -k 2 --n-init 2 --no-stability --no-report"


def labels(folder):
    return pd.read_parquet(f"{folder}/labels.parquet")


def flags(command):
    parameters = get_command(app).commands[command].params
    return {name for parameter in parameters for name in parameter.opts if name.startswith("-")}


def run_listing_imports(command):
    """What the command prints in a new process, and the modules that it imports."""
    program = [sys.executable, "-X", "importtime", "-m", "daskclust", *command.split()]
    result = subprocess.run(program, capture_output=True, text=True, check=True)
    return result.stdout, set(re.findall(r"\| +(\S+)$", result.stderr, re.MULTILINE))


def test_help_loads_no_heavy_library():
    printed, modules = run_listing_imports("fit --help")
    assert "daskclust fit table.csv" in printed
    assert "typer" in modules
    assert not modules & {"numpy", "dask", "distributed", "pandas", "fsspec"}


def test_a_fit_on_threads_does_not_load_distributed(table):
    printed, modules = run_listing_imports(f"{FIT} --json -o out")
    assert json.loads(printed)["cluster_sizes"] == [120, 70]
    assert "dask" in modules
    assert "distributed" not in modules


def test_a_comparison_does_not_load_the_kernels(tmp_path):
    pd.DataFrame({"id": [1, 2], "label": [0, 1]}).to_csv(tmp_path / "labels.csv", index=False)
    printed, modules = run_listing_imports(f"compare {tmp_path} {tmp_path} --on id")
    assert "In both: 2" in printed
    assert not modules & {"numba", "dask.array"}


def test_every_module_of_commands_is_listed():
    folder = Path(daskclust.__file__).parent / "cli" / "commands"
    assert {path.stem for path in folder.glob("[a-z]*.py")} == set(COMMANDS)


def test_a_secret_of_the_environment_stays_out_of_the_names_in_a_result(shell, table, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "a-token")
    assert shell.json(f"{FIT} -o a-token/out")["output"] == "***/out"


def test_version(shell):
    assert shell.ok("--version") == f"daskclust {daskclust.__version__}\n"


def test_every_parameter_has_a_flag_and_every_flag_is_documented():
    names = {*daskclust.TCLUST().get_params(), *inspect.signature(daskclust.read).parameters}
    assert {flag(name) for name in names - {"inputs"}} <= flags("fit")
    # The reference is made from the flags' help.
    for name, command in get_command(app).commands.items():
        options = [option for option in command.params if option.opts[0].startswith("-")]
        assert [option.opts for option in options if not option.help] == [], name


def test_swissbank_reaches_the_optimum_of_r(shell, reference):
    data = reference / "tclust" / "data" / "swissbank.csv"
    result = shell.json("fit -k 2 --alpha 0.1 --max-ratio 50 --seed 0 -o out", data)
    assert result["log_likelihood"] == pytest.approx(-496.9406, abs=1e-4)
    assert result["n_trimmed"] == (labels("out").label == -1).sum() == 20
    assert labels("out").query("label >= 0").score.sum() == pytest.approx(-496.9406, abs=1e-4)
    assert sorted(os.listdir("out")) == ["labels.parquet", "model.json", "report.html"]
    assert "Diagonal" in Path("out/report.html").read_text()


def test_progress_goes_to_stderr_and_only_when_wanted(shell, table):
    assert "chunks" not in shell(f"{FIT} -o quiet").stderr
    result = shell(f"{FIT} --verbose --json -o out")
    assert "pass 1, 1/1 chunks" in result.stderr
    assert json.loads(result.stdout)["n_trimmed"] == 10


def test_a_checkpoint_may_lie_in_the_output_folder(shell, table):
    first = shell.json(f"{FIT} --checkpoint out/state -o out")
    again = shell.json(f"{FIT} --checkpoint out/state --overwrite -o out")
    assert again["cluster_centers"] == first["cluster_centers"]
    assert again["n_passes"] < first["n_passes"]
    assert sorted(os.listdir("out")) == ["labels.parquet", "model.json", "state"]


@pytest.mark.parametrize("method", ["tclust", "trimmed-kmeans"])
def test_fit_labels_rows_in_input_order(shell, table, method):
    text = shell.ok(f"{FIT} --method {method} -o out")
    assert "Columns used: a, b\nLeft out: id (key)" in text
    assert labels("out").dtypes.to_dict() == {"label": "int32", "score": "float64"}
    np.testing.assert_array_equal(labels("out").label, table.truth)


def test_keys_are_carried_to_csv_even_when_named_label(shell, table):
    table.rename(columns={"truth": "label"}).to_parquet("table.parquet")
    result = shell.json(
        "fit table.parquet -k 2 --alpha 0.05 --no-report --keep id,label --format csv -o out"
    )
    found = pd.read_csv("out/labels.csv")
    assert result["columns"] == ["a", "b"]
    assert list(found) == ["id", "input_label", "label", "score"]
    assert found.id.tolist() == table.id.tolist()
    assert found.label.tolist() == found.input_label.tolist() == table.truth.tolist()


@pytest.mark.parametrize("columns", ["", "--columns x", "--keep w"])
def test_weights_and_skipped_rows(shell, columns):
    Path("w.csv").write_text("x;w\n0;1,5\n1;0,5\nNA;1\n10;1\n11;1\n")
    command = f"fit w.csv -k 2 --method kmeans --weights w {columns} --no-report -o out"
    assert "--missing skip" in shell.error(f"{command} --missing raise")
    result = shell.json(f"{command} --missing skip")
    np.testing.assert_allclose(result["cluster_centers"], [[0.25], [10.5]])
    assert labels("out").label.tolist() == [0, 0, -2, 1, 1]


def test_predict_matches_columns_by_name_or_by_position(shell, table):
    shell.ok(f"{FIT} -o out")
    table[["b", "truth", "id", "a"]][::-1].to_csv("new.csv", index=False)
    result = shell.json("predict out/model.json new.csv --keep id -o named")
    assert (result["cluster_sizes"], result["n_trimmed"]) == ([120, 70], 10)
    truth_by_id = table.set_index("id").truth.to_dict()
    assert labels("named").set_index("id").label.to_dict() == truth_by_id
    np.save("new.npy", table[["a", "b"]].to_numpy())
    printed = shell.ok("predict out/model.json new.npy -o plain")
    assert re.search(r"trimmed +10 +5.0% +5.0%", printed)
    pd.testing.assert_frame_equal(labels("plain"), labels("out"))
    table[["a"]].to_csv("short.csv", index=False)
    assert "'b'" in shell.error("predict out/model.json short.csv -o short")
    Path("damaged.json").write_text(Path("out/model.json").read_text()[:99])
    assert "is damaged" in shell.error("predict damaged.json new.csv -o damaged")


def test_init_keeps_the_numbering_of_a_model(shell, table):
    shell.ok(f"{FIT} -o out")
    fewer = table.drop(table.index[table.truth == 0][:80])
    fewer.to_csv("fewer.csv", index=False)
    result = shell.json("fit fewer.csv --init out/model.json --alpha 0.083 --no-report -o again")
    assert result["cluster_sizes"] == [40, 70]


def test_init_goes_on_with_the_settings_of_its_model_unless_flags_differ(shell, table):
    def fitted(command):
        shell.ok(f"{command} --no-report --overwrite -o again")
        return daskclust.load("again/model.json")

    shell.ok(f"{FIT} --method trimmed-kmeans --alpha 0.2 --scale robust -o out")
    same = fitted("fit table.csv --init out/model.json")
    assert (type(same), same.alpha, same.scale) == (daskclust.TrimmedKMeans, 0.2, "robust")
    other = fitted("fit table.csv --init out/model.json --method tclust --scale none")
    assert (type(other), other.alpha, other.scale) == (daskclust.TCLUST, 0.2, None)
    shell.ok(f"{FIT} --restriction deter --max-shape-ratio 3 --equal-weights --overwrite -o out")
    assert fitted("fit table.csv --init out --max-shape-ratio 4").equal_weights
    assert not fitted("fit table.csv --init out --restriction eigen --free-weights").equal_weights


@pytest.mark.parametrize(
    ("method", "before", "after"), [("kmeans", "standard", "none"), ("tclust", "none", "auto")]
)
def test_a_scale_that_is_the_methods_default_replaces_that_of_init(
    shell, table, method, before, after
):
    table.assign(b=1e6 * table.b).drop(columns="truth").to_csv("table.csv", index=False)
    first = shell.json(f"{QUICK} --method {method} --scale {before} -o out")
    cold = shell.json(f"{QUICK} --method {method} --scale {after} -o cold")
    warm = shell.json(f"fit table.csv --init out --scale {after} --no-report -o warm")
    assert warm["scale"] == cold["scale"] != first["scale"]


def test_a_result_may_lie_beneath_the_folder_that_stands_for_the_model(shell, table):
    shell.ok(f"{FIT} -o out")
    shell.ok("predict out table.csv -o out/new")
    shell.ok("fit table.csv --init out --no-report -o out/next")
    assert "would change the input" in shell.error("fit table.csv --init out -o out --overwrite")


@pytest.mark.parametrize("command", ["predict out table.csv", FIT])
def test_overwrite_removes_the_report_on_earlier_rows_and_no_other_page(shell, table, command):
    shell.ok(f"{FIT} -o out")
    shell.ok("predict out table.csv --report -o new")
    shell.ok(f"{command} --overwrite -o new")
    assert not Path("new/report.html").exists()
    Path("new/report.html").write_text("My own page")
    shell.ok(f"{command} --overwrite -o new")
    assert Path("new/report.html").read_text() == "My own page"


def test_a_kept_column_is_never_taken_for_one_of_the_labels(shell, table):
    shell.ok(f"{FIT} --name 0=Regulars -o out")
    table.assign(cluster_name="mine", label="a", input_label="b").to_csv("more.csv")
    shell.ok("predict out more.csv --keep id,cluster_name -o new")
    assert list(labels("new")) == ["id", "input_cluster_name", "label", "score"]
    assert "Regulars" in shell.ok("compare new new --on id")
    assert "Keep one" in shell.error("predict out more.csv --keep label,input_label -o other")


def test_a_cluster_takes_one_name(shell, table):
    assert "cluster 0 more than once" in shell.error(f"{FIT} --name 0=A --name 0=B -o out")


def test_an_update_counts_skipped_rows_apart(shell, table):
    shell.ok(f"{FIT} -o out")
    table.assign(a=np.nan).to_csv("empty.csv")
    text = shell.ok("update out empty.csv --missing skip")
    assert re.search("Took 0 rows .* skipped 200", text)
    assert "No drift" not in text


def test_a_model_that_cannot_be_updated_says_so_before_the_input_is_opened(shell, table):
    shell.ok(f"{QUICK} --max-size-ratio 2 -o out")
    assert "--max-size-ratio" in shell.error("update out absent.csv")


def test_an_update_drops_the_fields_of_an_earlier_format(shell):
    stored = json.loads((Path(__file__).parents[1] / "model/stored/kmeans-v3.json").read_text())
    Path("model.json").write_text(json.dumps(stored))
    pd.DataFrame(stored["test_rows"]).to_csv("rows.csv", index=False)
    shell.ok("update model.json rows.csv --force")
    updated = json.loads(Path("model.json").read_text())
    assert "column_remarks" in stored.keys() - updated.keys()
    assert updated["test_labels"] == stored["test_labels"]


@pytest.mark.parametrize("shape", [(200, 3), (20, 10, 3)])
def test_predict_takes_the_positions_that_the_fit_chose(shell, table, shape):
    pytest.importorskip("xarray")
    np.save("rows.npy", np.column_stack([table.a, table.b + 500, -table.a]).reshape(shape))
    shell.ok("fit rows.npy -k 2 --seed 0 --columns 1,0 --format parquet -o out")
    shell.ok("predict out rows.npy --format parquet -o new")
    pd.testing.assert_frame_equal(labels("new"), labels("out"))


@pytest.mark.parametrize(
    ("name", "written"), [("scene.nc", "labels.nc"), ("scene.zarr", "labels.zarr")]
)
def test_a_raster_gives_a_raster(shell, name, written):
    xr = pytest.importorskip("xarray")
    halves = np.broadcast_to(np.arange(8) // 5, (6, 8))
    coords = {"y": np.arange(6) * -30.0, "x": np.arange(8) * 30.0}
    scene = xr.DataArray(np.stack([halves * 5.0] * 3), coords, dims=("nm", "y", "x"), name="light")
    if name.endswith("nc"):
        scene.to_netcdf(name)
        settings = {}
    else:
        scene.to_zarr(name, consolidated=False)
        settings = {"engine": "zarr", "consolidated": False}
    shell.ok(f"fit {name} -k 2 --method kmeans --feature-dim nm -o out")
    with xr.open_dataset(f"out/{written}", **settings) as found:
        xr.testing.assert_equal(found.label, xr.DataArray(halves, coords))
    shell.ok(f"predict out/model.json {name} --format csv -o rows")
    rows = pd.read_csv("rows/labels.csv")
    assert rows[["y", "x", "label"]].values.tolist() == [
        [y, x, x >= 150] for y in coords["y"] for x in coords["x"]
    ]


def test_select_writes_its_table_and_the_best_fit(shell, table):
    result = shell.json("select table.csv -k 1-3 --alpha 0,0.05,0.1 --max-ratio 12 --seed 0 -o out")
    written = pd.read_csv("out/selection.csv")
    pd.testing.assert_frame_equal(
        pd.DataFrame(result["selection"]["table"]), written, check_dtype=False
    )
    assert len(written) == 9
    np.testing.assert_array_equal(labels("out").label, table.truth)
    assert daskclust.load("out/model.json").n_clusters == 2
    shell.ok(f"{FIT} --overwrite -o out")
    assert sorted(os.listdir("out")) == ["labels.parquet", "model.json"]


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("fit table.csv --method tclust", "-k"),
        ("fit table.csv -k 500", "-k"),
        ("fit table.csv -k 2 --alpha 1", "--alpha"),
        ("fit table.csv -k 2 --max-ratio 0.5", "--max-ratio"),
        ("fit table.csv -k 2 --method kmeans --alpha 0.1", "--alpha has no effect on kmeans"),
        ("fit table.csv -k 2 --method trimmed-kmeans --equal-weights", "--method tclust"),
        ("fit table.csv -k 2 --max-shape-ratio 5", "--restriction deter"),
        ("fit table.csv -k 2 --columns a,nope", "'nope', which --columns"),
        ("fit table.csv -k 2 --weights id", "--weights"),
        ("fit table.csv -k 2 --format zarr", "rasters"),
        ("fit table.csv -k 2 --memory-limit 2GB", "--workers"),
        ("fit table.csv -k 2 --workers 1 --memory-limit 2", "--memory-limit"),
        ("fit table.csv -k 2 --tls-key k", "--scheduler"),
        ("fit table.csv -k 2 --storage-option anon=true", "URLs"),
        ("fit absent.csv -k 2", "absent.csv"),
        ("predict absent.json table.csv", "absent.json"),
        ("select table.csv -k 5-2", "-k takes"),
        ("generate", ".parquet"),
        ("generate --noise 2", "--noise"),
    ],
)
def test_a_mistake_is_a_short_message_and_leaves_nothing(shell, table, command, named):
    message = shell.error(f"{command} -o out")
    assert named in message
    assert len(message) < 400
    assert os.listdir() == ["table.csv"]


def test_the_destination_is_checked_before_the_input_is_opened(shell):
    Path("out").mkdir()
    Path("out/model.json").write_text("precious")
    assert "--overwrite" in shell.error("fit absent.csv -k 2 -o out")
    assert "not a folder" in shell.error("fit absent.csv -k 2 -o out/model.json")
    assert "Cannot write" in shell.error("fit absent.csv -k 2 -o out/model.json/deeper")
    assert Path("out/model.json").read_text() == "precious"


def test_overwrite_replaces_the_result_and_nothing_else(shell, table):
    shell.ok(f"{FIT} -o out")
    mine = {"notes.txt": "mine", "labels.csv": "id,species\n", "report.html": "<p>my own"}
    for name, text in mine.items():
        Path("out", name).write_text(text)
    shell.ok(f"{FIT} --alpha 0.1 --overwrite -o out")
    assert (labels("out").label == -1).sum() == 20
    assert {name: Path("out", name).read_text() for name in mine} == mine


def test_overwrite_takes_the_old_fits_files_along_but_not_a_prediction(shell, table):
    shell.ok(f"{FIT} --format csv -o alpha=0.1")
    assert "'alpha=0.1' already holds" in shell.error(f"{FIT} -o alpha=0.1")
    shell.ok(f"{FIT} --overwrite -o alpha=0.1")
    assert sorted(os.listdir("alpha=0.1")) == ["labels.parquet", "model.json"]
    shell.ok("predict alpha=0.1/model.json table.csv --format csv -o alpha=0.1")
    shell.ok(f"{FIT} --overwrite -o alpha=0.1")
    assert sorted(os.listdir("alpha=0.1")) == ["labels.csv", "labels.parquet", "model.json"]


@pytest.mark.parametrize(
    "command",
    [
        "fit out/labels.parquet -k 2",
        "fit out/*.parquet -k 2",
        "fit table.csv --init out/model.json",
        "fit table.csv -k 2 --checkpoint out/model.json",
        "predict out/model.json out/labels.parquet",
    ],
)
def test_an_input_is_never_replaced(shell, table, command):
    shell.ok(f"{FIT} -o out")
    table.to_parquet("out/labels.parquet")
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    assert "would change the input" in shell.error(f"{command} --overwrite -o out")
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before


@pytest.mark.parametrize("format", ["parquet", "csv", "npy", "zarr"])
def test_generate_writes_the_planted_rows_and_the_truth_apart(shell, format):
    readers = {"parquet": pd.read_parquet, "csv": pd.read_csv, "npy": np.load, "zarr": zarr.load}
    read = readers[format]
    command = f"generate -n 1e3 -p 3 -k 2 --no-shuffle --chunk-rows 300 --seed 5 -o data.{format}"
    result = shell.json(f"{command} --truth truth.{format}")
    X, truth, planted = make_contaminated(1000, 3, 2, shuffle=False, chunk_rows=300, random_state=5)
    np.testing.assert_allclose(read(f"data.{format}"), X, rtol=1e-12)
    np.testing.assert_array_equal(np.ravel(read(f"truth.{format}")), truth)
    assert result["cluster_centers"] == planted.centers.tolist()
    assert "--overwrite" in shell.error(command)


def test_input_copy_and_result_on_s3_and_no_credential_anywhere(shell, table):
    pytest.importorskip("s3fs")
    from s3_server import s3_server

    with s3_server() as s3:
        fs = s3.filesystem()
        fs.put_file("table.csv", f"{s3.url}/table.csv")
        options = [f"--storage-option={key}={value}" for key, value in s3.storage_options.items()]
        command = f"fit {s3.url}/table.csv -k 2 --alpha 0.05"
        command += f" --temp-dir {s3.url}/tmp -o {s3.url}/out"
        said = [json.dumps(shell.json(command, *options)), shell.error(command, *options)]
        assert "--overwrite" in said[1]
        said.append(
            shell.ok(f"predict {s3.url}/out/model.json {s3.url}/table.csv -o here", *options)
        )
        said.append(shell.ok(f"{command} --overwrite --format csv"))
        said.append(shell.error(f"{command}2", *options, "--storage-option=secret=a-wrong-secret"))
        names = ["out/labels.csv", "out/model.json", "out/report.html", "table.csv"]
        assert fs.find(s3.url) == [f"data/{name}" for name in names]
        said += [fs.read_text(f"{s3.url}/{name}") for name in names]
        with fs.open(f"{s3.url}/out/labels.csv") as file:
            assert pd.read_csv(file).label.tolist() == table.truth.tolist()
        assert labels("here").label.tolist() == table.truth.tolist()
    for secret in (s3.key, s3.secret, "a-wrong-secret"):
        assert not any(secret in text for text in said)


def test_blank_rows_are_skipped_and_keep_their_place(shell, table):
    clean = shell.json(f"{FIT} -o clean")
    Path("table.csv").write_text(Path("table.csv").read_text().replace("\nr7,", "\n,,\n,,\nr7,"))
    assert clean["n_blank_rows"] == 0
    assert shell.json(f"{FIT} -o out") == clean | {
        "n_blank_rows": 2,
        "n_skipped": 2,
        "n_rows": 202,
        "output": "out",
    }
    assert "Blank rows, labelled -2: 2." in shell.ok("predict out/model.json table.csv -o new")
    expected = np.insert(pd.read_parquet("clean/labels.parquet").label, 7, [-2, -2])
    assert pd.read_parquet("out/labels.parquet").label.tolist() == expected.tolist()


def test_a_model_is_saved_and_loaded_with_storage_options(shell, table):
    model = daskclust.KMeans(2, random_state=0).fit(table[["a", "b"]])
    os.mkdir("models")
    model.save(
        "dir://model.json",
        storage_options={"path": os.path.abspath("models"), "target_protocol": "file"},
    )
    assert os.listdir("models") == ["model.json"]
    pairs = [f"path={os.path.abspath('models')}", "target_protocol=file"]
    loaded = load_model("dir://model.json", pairs)
    np.testing.assert_array_equal(loaded.centers, model.cluster_centers_)
