"""xarray rasters: each pixel is a row, and results come back on the raster's coordinates."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import blobs, no_computing, quick, strict, three_methods

from daskclust import TCLUST, KMeans, TrimmedKMeans

xr = pytest.importorskip("xarray")
pytestmark = strict
X = blobs(100, 3)[0]


def raster(rows=X):
    coords = {"y": np.arange(10.0)[::-1], "x": np.arange(10) * 30, "band": ["r", "g", "b"]}
    return xr.DataArray(rows.reshape(10, 10, 3).copy(), coords, ("y", "x", "band")).transpose(
        "band", ...
    )


def test_a_raster_chunked_on_all_axes_gets_lazy_labels_with_coordinates():
    values = np.zeros((3, 8, 8)) + 5 * (np.arange(8) >= 4)
    image = xr.DataArray(
        values, {"y": np.arange(8) * 2.0, "x": np.arange(8) + 100}, ("band", "y", "x")
    )
    labels = quick(KMeans, 2).fit(image.chunk(band=1, y=3, x=5)).labels_
    assert labels.dims == ("y", "x")
    assert labels.chunks
    assert labels.coords.equals(image.coords)
    assert_array_equal(labels, values[0] / 5)


@three_methods
@pytest.mark.parametrize("form", ["array", "dataset", "in memory", "named dimension"])
def test_every_form_gives_the_result_of_its_pixels_in_reading_order(method, form):
    tiled = raster().chunk(y=4, x=3)
    options = {"feature_dim": "depth"} if form == "named dimension" else {}
    data = {
        "array": tiled,
        "dataset": tiled.to_dataset("band"),
        "in memory": raster(),
        "named dimension": tiled.rename(band="depth"),
    }[form]
    model = quick(method, **options).fit(data)
    expected = quick(method).fit(X)
    assert bool(model.labels_.chunks) == (form != "in memory")
    assert model.feature_names_in_.tolist() == ["r", "g", "b"]
    assert_array_equal(model.labels_, expected.labels_.reshape(10, 10))
    assert_allclose(model.score_samples(data), expected.score_samples(X).reshape(10, 10))


def test_ties_at_the_cut_fall_in_reading_order_whatever_the_tiles():
    image = raster(np.ones((100, 3))).chunk(y=4, x=3)
    model = TrimmedKMeans(1, alpha=0.35, init=[[1, 1, 1]]).fit(image)
    assert_array_equal(model.labels_.values.ravel(), np.repeat([0, -1], [65, 35]))
    assert_array_equal(model.label_table(image, fitted=True).label, model.labels_)


@pytest.mark.parametrize("fill", [np.nan, -9999.0])
def test_no_data_pixels_follow_missing(fill):
    image = raster()
    image[:, :5, 5:] = image[1, 7:, :5] = fill
    image = image.assign_attrs(_FillValue=fill).chunk(y=5, x=5)
    model = quick(TCLUST, alpha=0.1, missing="skip").fit(image)
    assert np.bincount(model.labels_.values.ravel() + 2)[:2].tolist() == [40, 6]
    assert (model.labels_[:5, 5:] == -2).all()
    # The earlier pixels that lack every band are no error.
    with pytest.raises(ValueError, match=r"Row 70 .* column 'g'.*missing=\"skip\""):
        TCLUST().fit(image)


def test_bands_and_variables_match_by_name():
    model = quick(TCLUST).fit(raster())
    for other in (
        raster()[::-1],
        raster().to_dataset("band")[["b", "r", "g"]].assign(extra=raster()[0] * 0),
    ):
        assert_array_equal(model.predict(other), model.labels_)
    with pytest.raises(ValueError, match=r"lacks the columns \['b'\]"):
        model.predict(raster()[:2])


def test_results_for_each_cluster_gain_a_dimension_and_stay_lazy():
    image = raster().chunk(y=4, x=3)
    model = quick(TCLUST).fit(image)
    with no_computing():
        probabilities = model.predict_proba(image)
        table = model.label_table(image)
    assert probabilities.dims == ("y", "x", "cluster")
    assert_allclose(probabilities, model.predict_proba(X).reshape(10, 10, 3))
    assert_allclose(table.score, model.score_samples(X).reshape(10, 10))
    assert model.outliers(image, 5).row.tolist() == np.argsort(model.score_samples(X))[:5].tolist()


def test_weights_as_a_raster_or_along_one_dimension():
    image = raster().chunk(y=4, x=3)
    by_latitude = np.cos(image.y / 8)
    grid = np.repeat(by_latitude.values[:, None], 10, axis=1)
    expected = quick(TCLUST).fit(X, sample_weight=grid.ravel())
    for weights in (by_latitude, grid, xr.DataArray(grid.T, dims=("x", "y")).chunk(x=7)):
        assert_allclose(quick(TCLUST).fit(image, sample_weight=weights).weights_, expected.weights_)


def test_weights_on_other_coordinates_are_matched_by_them():
    image = raster().chunk(y=4, x=3)
    weights = np.cos(image.y / 8)
    expected = quick(TCLUST).fit(image, sample_weight=weights)
    assert_allclose(
        quick(TCLUST).fit(image, sample_weight=weights[::-1]).weights_, expected.weights_
    )


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (raster().rename(band="depth"), {}, "Set feature_dim"),
        (raster(), {"feature_dim": "time"}, "Set feature_dim"),
        (raster()[0], {}, "expand_dims"),
        (raster().to_dataset("band").assign(line=raster().x * 1.0), {}, "share their dimensions"),
        (X, {"feature_dim": "band"}, "for xarray input"),
    ],
)
def test_an_unclear_feature_dimension_is_an_error(data, options, message):
    with pytest.raises(ValueError, match=message):
        KMeans(2, **options).fit(data)


def test_numbered_bands_match_by_number_where_they_share_one():
    image = raster().assign_coords(band=[450, 550, 650])
    model = quick(KMeans).fit(image)
    assert list(model.feature_names_in_) == ["450", "550", "650"]
    assert model.predict(image[::-1].assign_coords(band=[650.0, 550.0, 450.0])).equals(
        model.labels_
    )
    assert model.predict(image.assign_coords(band=[1, 2, 3])).equals(model.labels_)
    with pytest.raises(ValueError, match=r"lacks the columns \['450'\]"):
        model.predict(image.assign_coords(band=[550, 650, 750]))
