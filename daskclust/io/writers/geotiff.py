"""GeoTIFF files of labels and scores from a lazy raster."""

import json
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from dask.array.core import slices_from_chunks

from daskclust.common.messages import Message, Parameter
from daskclust.io.files import names_its_file
from daskclust.io.readers.options import needs
from daskclust.io.writers.staging import Staging
from daskclust.maths.records import SKIPPED, TRIMMED

# The files are stored in squares of this many pixels a side.
_TILE_SIZE = 256
# GDAL caches this many bytes of tiles. By default it would take a twentieth of the memory.
_CACHE_BYTES = 2**27
# A write of this many bytes fails on a disk that GDAL found full.
_PROBE_BYTES = 2**20


def map_dimensions(raster: Any, row_dims: Sequence[str]) -> tuple[str, str]:
    """The dimensions that run down and across the map. It is an error if the rows form no map."""
    needs("rioxarray", "geotiff", "Writing GeoTIFF")
    from rioxarray.exceptions import MissingSpatialDimensionError

    if len(row_dims) != 2:
        problem = (
            f"GeoTIFF holds a map of two dimensions, but the labels lie along {tuple(row_dims)}. "
        )
        raise ValueError(Message(problem, "Choose another ", Parameter("format"), "."))
    try:
        return raster.rio.y_dim, raster.rio.x_dim
    except MissingSpatialDimensionError:
        first, second = row_dims
        if str(first).lower().startswith("lon"):
            return second, first
        return first, second


def write_geotiff(
    raster: Any, tiles: Iterable[Any], staging: Staging, names: Sequence[str], colors: Sequence[str]
) -> None:
    """Write a lazy Dataset of `label` and `score` as two tiled files, a chunk at a time.

    A TIFF with a colour table holds no negative number. So a skipped pixel gets the type's largest
    value, which is declared as no data, and a trimmed pixel the one below it.

    Parameters
    ----------
    raster, tiles
        As for `write_raster`.
    staging : Staging
    names : list of str
        The names of the file of labels and of the file of scores.
    colors : list of str
        Such as "#2a78c2": one for each cluster, and a last one for trimmed pixels.
    """
    labels = raster["label"]
    down, across = map_dimensions(raster, labels.dims)
    profile = _profile(labels.transpose(down, across).rio.set_spatial_dims(across, down))
    upright_tiles = _upright_tiles(labels, tiles, is_transposed=labels.dims != (down, across))
    with (
        _gdal_settings(),
        staging.local_file(names[0]) as labels_path,
        staging.local_file(names[1]) as scores_path,
        _with_the_systems_reason(labels_path),
    ):
        n_labelled = _write_tiles(upright_tiles, labels_path, scores_path, profile, colors)
        _require_complete(labels_path, n_labelled)
        _require_complete(scores_path, n_labelled)


@contextmanager
def _gdal_settings() -> Iterator[None]:
    """Bound the cache, write no side files, and accept a map that has no place on the Earth."""
    import rasterio

    with (
        warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning),
        rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES, GDAL_PAM_ENABLED=False),
    ):
        yield


def _profile(labels: Any) -> dict[str, Any]:
    """The settings that both files share, for `labels` whose first dimension runs down the map."""
    height, width = labels.shape
    return {
        "driver": "GTiff",
        "count": 1,
        "height": height,
        "width": width,
        "compress": "deflate",
        "tiled": True,
        "blockxsize": _TILE_SIZE,
        "blockysize": _TILE_SIZE,
        "bigtiff": "if_safer",
        **_placement(labels),
    }


def _placement(labels: Any) -> dict[str, Any]:
    """What places a map on the Earth: a transform or control points, and perhaps polynomials."""
    from rasterio.crs import CRS
    from rasterio.rpc import RPC

    control_points = labels.rio.get_gcps()
    if control_points:
        placement = {"crs": labels.rio.crs or CRS(), "gcps": control_points}
    else:
        placement = {"crs": labels.rio.crs or None, "transform": labels.rio.transform(recalc=False)}
    grid_mapping = labels.coords.get(labels.rio.grid_mapping)
    if grid_mapping is not None and "rpcs" in grid_mapping.attrs:
        placement["rpcs"] = RPC(**json.loads(grid_mapping.attrs["rpcs"]))
    return placement


def _upright_tiles(
    labels: Any, tiles: Iterable[np.ndarray], is_transposed: bool
) -> Iterator[tuple[Any, np.ndarray]]:
    """Each tile's window in the files, and the tile with its first axis running down the map."""
    for region, tile in zip(slices_from_chunks(labels.chunks), tiles, strict=True):
        window = tuple((part.start, part.stop) for part in region)
        if is_transposed:
            yield window[::-1], tile.T
        else:
            yield window, tile


def _write_tiles(
    tiles: Iterable[tuple[Any, np.ndarray]],
    labels_path: Path,
    scores_path: Path,
    profile: dict[str, Any],
    colors: Sequence[str],
) -> int:
    """Write both files, and return the number of pixels that were not skipped."""
    import rasterio

    dtype = np.min_scalar_type(len(colors))
    no_data = int(np.iinfo(dtype).max)
    trimmed = no_data - 1
    n_labelled = 0
    with (
        rasterio.open(labels_path, "w", dtype=dtype, nodata=no_data, **profile) as labels_file,
        rasterio.open(scores_path, "w", dtype="float32", nodata=np.nan, **profile) as scores_file,
    ):
        # No wider type can have a colour table.
        if dtype.itemsize <= 2:
            labels_file.write_colormap(1, _color_table(colors, trimmed))
        for window, tile in tiles:
            labels = tile["label"]
            n_labelled += int((labels != SKIPPED).sum())
            stored = np.select([labels == SKIPPED, labels == TRIMMED], [no_data, trimmed], labels)
            labels_file.write(stored.astype(dtype), 1, window=window)
            with np.errstate(over="ignore"):
                scores_file.write(tile["score"].astype("float32"), 1, window=window)
    return n_labelled


def _color_table(colors: Sequence[str], trimmed: int) -> dict[int, tuple[int, ...]]:
    """Red, green, blue and opacity for each stored value."""
    values = [*range(len(colors) - 1), trimmed]
    return {
        value: (*bytes.fromhex(color.removeprefix("#")), 255)
        for value, color in zip(values, colors, strict=True)
    }


def _require_complete(path: Path, n_labelled: int) -> None:
    """Read a file again. GDAL only logs a failure to write the last tiles, as on a full disk."""
    import rasterio

    with rasterio.open(path) as file:
        masks = (file.read_masks(1, window=window) for _, window in file.block_windows())
        if sum(map(np.count_nonzero, masks)) != n_labelled:
            raise OSError(f"{path.name} came out incomplete")


@contextmanager
def _with_the_systems_reason(path: Path) -> Iterator[None]:
    """GDAL does not say why a write failed. One more write to its file makes the system say so."""
    try:
        yield
    except OSError as error:
        # An error that names its file is one of reading the input.
        if not names_its_file(error):
            with path.open("ab") as file:
                file.write(bytes(_PROBE_BYTES))
        raise
