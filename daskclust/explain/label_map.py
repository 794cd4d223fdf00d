"""A small map of a raster's labels, put together from evenly spaced pixels of its tiles."""

from math import ceil
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from daskclust.execution.chunks import Numbering
from daskclust.maths.records import Array

if TYPE_CHECKING:
    import xarray as xr

# The map has at most this many pixels along its longer side.
MAP_PIXELS = 500


class Pixels(NamedTuple):
    """What one tile adds to the map: some positions in the flattened map, and their labels."""

    positions: Array
    labels: Array


def pixels_of_tile(tile: Numbering, labels: Array) -> Pixels:
    """The pixels of a tile that lie on the map.

    The map spans the raster's last two dimensions, at the first position along any others.
    """
    if any(tile.corner[:-2]) or not len(labels):
        return Pixels(np.empty(0, int), labels[:0])
    stride = _stride(tile.whole)
    top, left = tile.corner[-2:]
    # The tile's first pixel on the map is the first whose coordinates are multiples of the stride.
    first_row = ceil(top / stride)
    first_column = ceil(left / stride)
    image = labels.reshape(-1, *tile.shape[-2:])[0]
    spaced = image[first_row * stride - top :: stride, first_column * stride - left :: stride]

    rows, columns = np.indices(spaced.shape)
    map_width = ceil(tile.whole[-1] / stride)
    positions = (first_row + rows) * map_width + first_column + columns
    return Pixels(positions.ravel(), spaced.flatten())


def label_map(like: "xr.DataArray", tiles: list[Pixels]) -> "xr.DataArray":
    """The map from the pixels of all the tiles. `like` has the raster's shape and coordinates."""
    *other_dims, down, across = like.dims
    spaced = slice(None, None, _stride(like.shape))
    like = like.isel(dict.fromkeys(other_dims, 0) | {down: spaced, across: spaced})
    positions = np.concatenate([tile.positions for tile in tiles])
    labels = np.concatenate([tile.labels for tile in tiles])
    return like.copy(data=labels[np.argsort(positions)].reshape(like.shape)).rename("label")


def _stride(shape: tuple[int, ...]) -> int:
    return ceil(max(shape[-2:]) / MAP_PIXELS)
