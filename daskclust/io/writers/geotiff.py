"""GeoTIFF files of labels and scores from a lazy raster."""

import json
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from dask.array.core import slices_from_chunks

from daskclust.common.messages import Message, Parameter
from daskclust.io.readers.options import needs
from daskclust.io.writers.destination import Staging
from daskclust.maths.records import SKIPPED, TRIMMED

_TILE = 256
_CACHE_BYTES = 2**27  # GDAL would fill a twentieth of the machine's memory with tiles


def map_dimensions(raster: Any, row_dims: Sequence[str]) -> tuple[str, str]:
    """The dimensions that run down and across the map, or an error if the rows are not the pixels of one."""
    needs("rioxarray", "geotiff", "Writing GeoTIFF")
    from rioxarray.exceptions import MissingSpatialDimensionError

    if len(row_dims) != 2:
        problem = f"GeoTIFF holds a map of two dimensions, but the labels lie along {tuple(row_dims)}. Choose another "
        raise ValueError(Message(problem, Parameter("format"), "."))
    try:
        return raster.rio.y_dim, raster.rio.x_dim
    except MissingSpatialDimensionError:
        down, across = row_dims
        return (across, down) if str(down).lower().startswith("lon") else (down, across)


def write_geotiff(
    raster: Any, tiles: Iterable[Any], staging: Staging, names: Sequence[str], colors: Sequence[str]
) -> None:
    """Write a lazy Dataset of `label` and `score` as two tiled files, a chunk at a time.

    A TIFF with a colour table holds no negative number. So a skipped pixel gets the type's largest value, which is
    declared as no data, and a trimmed pixel the one below it.

    Parameters
    ----------
    raster, tiles
        As for `write_raster`.
    staging : Staging
    names : list of str
        Of the labels' file and the scores'.
    colors : list of str
        Such as "#2a78c2": one for each cluster, and a last one for trimmed pixels.
    """
    import rasterio

    down, across = map_dimensions(raster, raster["label"].dims)
    label = raster["label"].transpose(down, across).rio.set_spatial_dims(across, down)
    flipped = label.dims != raster["label"].dims
    dtype = np.min_scalar_type(len(colors))
    no_data = int(np.iinfo(dtype).max)
    with ExitStack() as stack:
        stack.enter_context(
            warnings.catch_warnings(
                action="ignore", category=rasterio.errors.NotGeoreferencedWarning
            )
        )
        stack.enter_context(rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES, GDAL_PAM_ENABLED=False))
        paths = [stack.enter_context(staging.local_file(name)) for name in names]
        stack.enter_context(_with_the_systems_reason(paths[0]))
        profile = {"driver": "GTiff", "count": 1, "height": label.shape[0], "width": label.shape[1]}
        profile |= {"compress": "deflate", **_placement(label)}
        profile |= {"tiled": True, "blockxsize": _TILE, "blockysize": _TILE, "bigtiff": "if_safer"}
        n_labelled = 0
        with (
            rasterio.open(paths[0], "w", dtype=dtype, nodata=no_data, **profile) as labels,
            rasterio.open(paths[1], "w", dtype="float32", nodata=np.nan, **profile) as scores,
        ):
            if dtype.itemsize <= 2:  # the largest type that can have a colour table
                table = dict(zip([*range(len(colors) - 1), no_data - 1], colors, strict=True))
                labels.write_colormap(
                    1, {value: (*bytes.fromhex(color[1:]), 255) for value, color in table.items()}
                )
            for region, tile in zip(slices_from_chunks(raster["label"].chunks), tiles, strict=True):
                numbers, fits = tile["label"], tile["score"]
                n_labelled += int((numbers != SKIPPED).sum())
                window = tuple(
                    (part.start, part.stop) for part in (region[::-1] if flipped else region)
                )
                stored = np.select(
                    [numbers == SKIPPED, numbers == TRIMMED], [no_data, no_data - 1], numbers
                )
                with np.errstate(over="ignore"):
                    for file, values in (
                        (labels, stored.astype(dtype)),
                        (scores, fits.astype("float32")),
                    ):
                        file.write(values.T if flipped else values, 1, window=window)
        # GDAL only logs a failure to write the last tiles, as when the disk fills.
        for path in paths:
            with rasterio.open(path) as file:
                masks = (file.read_masks(1, window=window) for _, window in file.block_windows())
                if sum(map(np.count_nonzero, masks)) != n_labelled:
                    raise OSError(f"{path.name} came out incomplete")


def _placement(label: Any) -> dict[str, Any]:
    """What places a map on the Earth: a transform, control points or a satellite's rational polynomials."""
    from rasterio.crs import CRS
    from rasterio.rpc import RPC

    points, described = label.rio.get_gcps(), label.coords.get(label.rio.grid_mapping)
    placement = {"gcps": points} if points else {"transform": label.rio.transform(recalc=False)}
    if described is not None and "rpcs" in described.attrs:
        placement["rpcs"] = RPC(**json.loads(described.attrs["rpcs"]))
    return {"crs": label.rio.crs or (CRS() if points else None), **placement}


@contextmanager
def _with_the_systems_reason(path: Path) -> Iterator[None]:
    """GDAL does not say why a write failed. One more write to its file makes the system say so."""
    try:
        yield
    except OSError as error:
        if not getattr(error, "names_its_file", False):
            with path.open("ab") as file:
                file.write(bytes(2**20))
        raise
