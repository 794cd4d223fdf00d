"""What GDAL masks is missing, no band or page is dropped, and labels lie where their pixels do."""

import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from daskclust import read
from daskclust.cli import app

rasterio = pytest.importorskip("rasterio")
pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

BANDS = np.random.default_rng(0).integers(1, 200, (3, 20, 30))
GONE = np.arange(600).reshape(20, 30) % 7 == 0
FIT = "fit a.tif -k 2 --method kmeans --n-init 1 --no-report --no-stability -o out"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(bands, dtype="uint8", tags=(), alpha=False, **profile):
    count, height, width = bands.shape
    with rasterio.open("a.tif", "w", "GTiff", width, height, count, dtype=dtype, **profile) as file:
        if alpha:
            file.colorinterp = [*file.colorinterp[:-1], rasterio.enums.ColorInterp.alpha]
        file.write(bands.astype(dtype))
        file.update_tags(**dict(tags))
    return "a.tif"


@pytest.mark.parametrize(("dtype", "opaque"), [("uint8", 255), ("int16", 32767), ("float32", 255)])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_transparent_pixels_are_missing(dtype, opaque, count):
    alpha = np.where(GONE, 0, opaque)
    alpha[5, 1:4] = 100  # a soft edge
    path = write(np.array([*BANDS[:count], alpha]), dtype, alpha=True)
    np.testing.assert_array_equal(read(path), np.where(alpha == 0, np.nan, BANDS[:count]))


def test_no_data_is_what_gdal_masks():
    some = BANDS.copy()
    some[:, GONE] = 0
    some[0, 0, 1] = 0
    for bands, settings in (
        (np.where(GONE, np.finfo("f4").min, BANDS), {"dtype": "float32", "nodata": -3.40282e38}),
        (some, {"tags": {"NODATA_VALUES": "0 0 0"}}),
        (some, {"nodata": 0}),
    ):
        with rasterio.open(write(bands, **settings)) as file:
            expected = file.read(masked=True).astype(float).filled(np.nan)
        assert np.isnan(expected[:, GONE]).all()
        np.testing.assert_array_equal(read("a.tif"), expected)


def test_infrared_that_gdal_calls_alpha_is_a_band():
    bands = np.random.default_rng(0).integers(0, 256, (4, 700, 700))
    bands[:, 50:650, 50:650] = 0
    np.testing.assert_array_equal(read(write(bands)), bands)


@pytest.mark.parametrize("url", ["a.tif", "dir://a.tif"])
def test_one_of_several_pages_must_be_chosen(tmp_path, url):
    for number, band in enumerate(BANDS):
        write(band[None], append_subdataset=number > 0)
    options = {"storage_options": {"path": str(tmp_path), "target_protocol": "file"}}
    for variable in (None, 4, "x"):
        with pytest.raises((ValueError, OSError), match=r"3 page.*variable"):
            read(url, variable=variable, **options)
    for page, band in enumerate(BANDS, 1):
        np.testing.assert_array_equal(read(url, variable=page, **options), band[None])


def placements():
    points = [
        rasterio.control.GroundControlPoint(r, c, 10 + c / 9, 50 - r / 9)
        for r in (0, 20)
        for c in (0, 30)
    ]
    names = [
        f"{axis}_{part}"
        for axis in ("height", "lat", "long", "line", "samp")
        for part in ("off", "scale")
    ]
    terms = {
        f"{axis}_{part}_coeff": [1.0] * 20 for axis in ("line", "samp") for part in ("num", "den")
    }
    return {
        "points": {"gcps": points, "crs": "EPSG:4326"},
        "points with no projection": {"gcps": points, "crs": rasterio.crs.CRS()},
        "polynomials": {"rpcs": rasterio.rpc.RPC(**dict.fromkeys(names, 2.0), **terms)},
        "quarter turn": {"transform": rasterio.Affine(0, 30, 5e5, 30, 0, 4e6), "crs": "EPSG:32633"},
        "slant": {"transform": rasterio.Affine(20, 10, 5e5, 10, -20, 4e6), "crs": "EPSG:32633"},
        "none": {},
    }


def placement(path):
    with rasterio.open(path) as file:
        points, crs = file.gcps
        return (
            file.shape,
            file.transform,
            file.crs,
            crs,
            [(p.row, p.col, p.x, p.y) for p in points],
            file.rpcs,
        )


@pytest.mark.parametrize("kind", placements())
def test_labels_are_placed_as_the_input_is(kind):
    write(BANDS, **placements()[kind])
    result = CliRunner().invoke(app, FIT)
    assert result.exit_code == 0, result.output
    assert placement("out/labels.tif") == placement("out/scores.tif") == placement("a.tif")


def test_a_world_file_beside_a_remote_tiff_places_it(tmp_path):
    write(BANDS)
    (tmp_path / "a.tfw").write_text("2\n0\n0\n-2\n101\n199\n")
    scene = read("dir://a.tif", storage_options={"path": str(tmp_path), "target_protocol": "file"})
    assert scene.rio.transform() == rasterio.Affine(2, 0, 100, 0, -2, 200)


def test_a_failed_write_gives_the_systems_reason(tmp_path):
    """A limit on the size of files stands in for a full disk."""
    write(np.random.default_rng(0).integers(0, 256, (3, 700, 700)))
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))"
    program = f"{limit}; from daskclust.cli import main; main()"
    result = subprocess.run(
        [sys.executable, "-c", program, *FIT.split()], capture_output=True, text=True
    )
    assert "Cannot write to 'out': File too large" in result.stderr
    assert not (tmp_path / "out").exists()
