"""A short use of every dependency, which `make test-oldest` runs at its oldest declared version."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.metrics import adjusted_rand_score
from typer.testing import CliRunner

from daskclust import TrimmedKMeans
from daskclust.cli import app
from daskclust.cluster import local_cluster

TRUTH = np.arange(400) % 2
ROWS = np.random.default_rng(0).normal(size=(400, 2)) + 20 * TRUTH[:, None]


def run(command):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "zarr"])
def test_generate_fit_and_predict(suffix):
    assert "--alpha" in run("fit --help")
    run(f"generate -n 500 -p 3 -k 2 --seed 0 -o data.{suffix} --truth truth.npy")
    # A report and its refits are slow, and one is enough.
    report = "" if suffix == "csv" else "--no-report --no-stability"
    run(f"fit data.{suffix} -k 2 --n-init 8 --seed 0 -o out {report}")
    run(f"predict out/model.json data.{suffix} -o new")
    labels = pd.read_parquet("new/labels.parquet").label
    assert adjusted_rand_score(np.load("truth.npy"), labels) > 0.95


@pytest.mark.parametrize(("suffix", "engine"), [("zarr", "zarr"), ("nc", "h5netcdf")])
def test_a_raster(suffix, engine):
    scene = xr.Dataset({"scene": (("y", "x", "band"), ROWS.reshape(20, 20, 2))})
    if engine == "zarr":
        scene.to_zarr("scene.zarr")
    else:
        scene.to_netcdf("scene.nc", engine=engine)
    run(f"fit scene.{suffix} -k 2 --method kmeans --n-init 2 --no-report -o out")
    with xr.open_dataset(f"out/labels.{suffix}", engine=engine) as labels:
        assert adjusted_rand_score(TRUTH, labels.label.values.ravel()) == 1


def test_labels_of_a_parquet_frame_on_a_cluster():
    table = pd.DataFrame(ROWS, columns=["a", "b"]).assign(truth=TRUTH, c=1, d=2, e=3, f=4)
    dd.from_pandas(table, npartitions=8).to_parquet("table")
    frame = dd.read_parquet("table")
    with local_cluster(1):
        model = TrimmedKMeans(2, alpha=0, init=ROWS[:2]).fit(frame[["a", "b"]])
        found = frame.assign(label=model.labels_)[["truth", "label"]].compute()
        assert model.labels_.tail(2).tolist() == [0, 1]
    assert found.label.tolist() == TRUTH.tolist()
