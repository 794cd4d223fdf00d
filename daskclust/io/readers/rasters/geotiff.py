"""Open GeoTIFF files: one file with all the bands, or several files on one grid."""

from __future__ import annotations

import json
import os
import posixpath
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import dask.array as da
import numpy as np

from daskclust.common.messages import Parameter
from daskclust.io.locations import Location
from daskclust.io.readers.arrays.stored import StoredArray, chunk_shape
from daskclust.io.readers.formats import InputFiles
from daskclust.io.readers.opened import OpenedInput
from daskclust.io.readers.options import Options, needs
from daskclust.io.readers.rasters.labelled import open_labelled
from daskclust.io.readers.rasters.tiff_files import alpha_band, open_page, stored_bands
from daskclust.io.readers.wording import refusal, repeated

if TYPE_CHECKING:
    import xarray as xr
    from affine import Affine
    from rasterio.control import GroundControlPoint
    from rasterio.crs import CRS
    from rasterio.io import DatasetReader


@dataclass(frozen=True)
class _Grid:
    """Where the pixels of an image lie.

    Attributes
    ----------
    shape : tuple of int
        Its height and its width.
    transform : affine.Affine
        The map from pixels to coordinates.
    crs : rasterio.crs.CRS or None
        The projection of those coordinates.
    control_points : list
        The ground control points, which place an image that has no transform.
    rpcs : str or None
        The rational polynomial coefficients that place a satellite's image, as JSON.
    """

    shape: tuple[int, int]
    transform: Affine
    crs: CRS | None
    control_points: list[GroundControlPoint]
    rpcs: str | None

    def matches(self, other: _Grid) -> bool:
        """Tell whether two grids are the same, but for rounding."""
        return (
            self.shape == other.shape
            and self.crs == other.crs
            and self._tie_points() == other._tie_points()
            and self.rpcs == other.rpcs
            and np.allclose(tuple(self.transform), tuple(other.transform), rtol=1e-9, atol=0)
        )

    def _tie_points(self) -> list[tuple[float, ...]]:
        return [(point.row, point.col, point.x, point.y) for point in self.control_points]


class _Image(NamedTuple):
    """The `bands` of one file, their `labels`, and the label of its alpha band, if it has one."""

    bands: StoredArray
    labels: list[str]
    alpha_label: str | None
    grid: _Grid


def open_geotiff(inputs: InputFiles, options: Options) -> OpenedInput:
    """Open GeoTIFF files as one DataArray of (band, y, x)."""
    options.allow_only(
        "GeoTIFF, whose bands are the features", "na_values", "feature_dim", "variable"
    )
    first_file = inputs.files[0]
    needs("rioxarray", "geotiff", first_file)
    images = _read_images(inputs.files, options)
    if options.feature_dim not in ((), ("band",)):
        problem = f"{first_file}: a GeoTIFF's features are its bands, so leave out "
        raise refusal(problem, Parameter("feature_dim"), ".")
    labels = [label for image in images for label in image.labels]
    if repeated(labels):
        labels = [str(number) for number in range(1, len(labels) + 1)]
    data = _placed(_stacked(images), labels, images[-1].grid)
    opened = open_labelled(first_file, data, options)
    if options.columns:
        return replace(opened, left_out={})
    masks = {image.alpha_label: "mask" for image in images if image.alpha_label is not None}
    return replace(opened, left_out=masks | opened.left_out)


def _read_images(files: list[Location], options: Options) -> list[_Image]:
    if len(files) == 1:
        return [_read_image(files[0], None, options)]
    images: list[_Image] = []
    for file, stem in zip(files, _distinct_stems(files), strict=True):
        image = _read_image(file, stem, options)
        if images and not image.grid.matches(images[0].grid):
            raise refusal(
                f"{file}: its size, projection or position is not that of {files[0]}. Several "
                "files must be bands of one grid: resample them, or join tiles into one file."
            )
        images.append(image)
    return images


def _read_image(file: Location, stem: str | None, options: Options) -> _Image:
    """Describe one file. If there are several, the labels of its bands start with its `stem`."""
    from rasterio.errors import NotGeoreferencedWarning

    page = _page_number(options.variable)
    quietly = warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning)
    with quietly, open_page(file, page) as raster:
        grid = _read_grid(file, raster)
        labels = _band_labels(raster, stem)
        alpha = alpha_band(raster)
        if alpha is not None and labels[alpha - 1] in (options.columns or ()):
            # The user has named it as a feature, so it is no mask.
            alpha = None
        alpha_label = None if alpha is None else labels.pop(alpha - 1)
        return _Image(stored_bands(file, raster, page, alpha, options), labels, alpha_label, grid)


def _page_number(variable: str | None) -> int | None:
    if variable is None:
        return None
    # No file has a page 0, so anything but a number gets the error that counts the pages.
    return int(variable) if variable.isdecimal() else 0


def _read_grid(file: Location, raster: DatasetReader) -> _Grid:
    control_points, crs_of_points = raster.gcps
    return _Grid(
        shape=raster.shape,
        transform=_read_transform(file, raster),
        crs=raster.crs or crs_of_points,
        control_points=control_points,
        rpcs=json.dumps(raster.rpcs.to_dict()) if raster.rpcs else None,
    )


def _read_transform(file: Location, raster: DatasetReader) -> Affine:
    from affine import loadsw

    is_in_object_store = not (file.is_local or file.is_web)
    if raster.transform.is_identity and is_in_object_store:
        # A world file beside a plain TIFF places it, but GDAL reads one only from a disk.
        stem, _ = posixpath.splitext(file.path)
        world_file = file.at(f"{stem}.tfw")
        with world_file.naming_errors(), suppress(FileNotFoundError, PermissionError):
            return loadsw(world_file.fs.cat_file(world_file.path).decode())
    return raster.transform


def _distinct_stems(files: list[Location]) -> list[str]:
    """Return what tells the files' names apart, such as B4 of scene_B4.tif.

    The bands of another scene then match these by name.
    """
    names = [posixpath.splitext(str(file))[0] for file in files]
    shared_start = os.path.commonprefix(names)  # noqa: RUF071  (These are names, not folders.)
    shared_words = re.sub(r"[^\W_]*$", "", shared_start)
    return [name.removeprefix(shared_words) for name in names]


def _band_labels(raster: DatasetReader, stem: str | None) -> list[str]:
    if stem is not None and raster.count == 1:
        return [stem]
    if all(raster.descriptions) and not repeated(raster.descriptions):
        labels = list(raster.descriptions)
    else:
        labels = [str(number) for number in raster.indexes]
    if stem is None:
        return labels
    return [f"{stem} {label}" for label in labels]


def _stacked(images: list[_Image]) -> da.Array:
    """Return the bands of all the images, in tiles of which all the bands fit in a chunk."""
    n_bands = sum(len(image.labels) for image in images)
    all_bands = replace(images[0].bands, shape=(n_bands, *images[0].grid.shape))
    _, height, width = chunk_shape(all_bands, whole_axes=[0])
    stacks = [image.bands.lazy((len(image.labels), height, width)) for image in images]
    return da.concatenate(stacks)


def _placed(values: da.Array, labels: list[str], grid: _Grid) -> xr.DataArray:
    """Give the bands their labels and their place on the earth, as rioxarray keeps it."""
    import xarray as xr
    from rioxarray.rioxarray import affine_to_coords

    coords = {}
    # The pixels of a rotated grid have no x and y of their own. Its transform still places them.
    is_upright = grid.transform.b == 0 and grid.transform.d == 0
    if is_upright:
        height, width = grid.shape
        coords = affine_to_coords(grid.transform, width, height)
    coords["band"] = np.array(labels, object)
    data = xr.DataArray(values, coords, dims=("band", "y", "x"), name="bands")
    if grid.crs:
        data = data.rio.write_crs(grid.crs)
    if is_upright:
        data = data.rio.write_coordinate_system()
    data = data.rio.write_transform(grid.transform)
    if grid.control_points:
        data = data.rio.write_gcps(grid.control_points, grid.crs)
    if grid.rpcs:
        data["spatial_ref"].attrs["rpcs"] = grid.rpcs
    data.attrs["grid_mapping"] = data.encoding.pop("grid_mapping", "spatial_ref")
    return data
