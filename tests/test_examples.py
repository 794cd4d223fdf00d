import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(name):
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_the_dirty_table_lists_the_planted_slips(run):
    anomalies, incomplete = run("dirty_table").split("Anomalies")[1].split("Rows with gaps:")
    rows = map(int, re.findall(r"^\d+", anomalies, re.MULTILINE))
    assert sorted(rows) == [17, 88, 256, 301, 420, 555]
    assert incomplete.strip() == "[5, 140]"


def test_the_photo_keeps_its_shape_and_most_of_its_variance(run):
    pytest.importorskip("xarray")
    text = run("photo_raster")
    assert "{'y': 427, 'x': 640}" in text
    assert float(re.search(r"([\d.]+)%", text)[1]) > 96
    assert Path("photo_raster.png").stat().st_size > 50_000


def test_tclust_finds_the_centres_that_noise_pulls_kmeans_from(run):
    kmeans_miss, kmeans_agreement, miss, agreement = map(
        float, re.findall(r"\d+\.\d+", run("kmeans_or_tclust"))
    )
    assert miss < 0.1 < 1 < kmeans_miss
    assert kmeans_agreement < 0.9 < 0.99 < agreement


def test_the_landsat_map_has_water_and_vegetation_on_the_scenes_grid(run, reference, monkeypatch):
    rasterio = pytest.importorskip("rasterio")
    path = str(reference / "real/files/L7_ETMs.tif")
    monkeypatch.setattr("sys.argv", ["", path])
    indices = [float(index) for index in re.findall(r"index (\S+)", run("landsat_map"))]
    assert min(indices) < -0.5 < 0.2 < max(indices)
    with rasterio.open(path) as scene, rasterio.open("landsat_labels.tif") as labels:
        assert (labels.crs, labels.shape, labels.nodata) == (scene.crs, scene.shape, -2)
        assert labels.transform.almost_equals(scene.transform)


def test_the_planted_near_duplicates_are_found(run):
    assert run("near_duplicates").startswith(
        "100 pairs of near-duplicates, such as [(0, 19900), (1, 19901)"
    )
