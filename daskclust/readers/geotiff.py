"""GeoTIFF files, read by tiles: one file with all the bands, or several on one grid."""

import io
import os
import posixpath
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from daskclust.common.messages import Parameter
from daskclust.io import nodata
from daskclust.readers.lazy_array import StoredArray, chunk_shape, kind, na_numbers
from daskclust.readers.locations import Location
from daskclust.readers.netcdf import open_labelled
from daskclust.readers.opened import OpenedInput
from daskclust.readers.options import Options, needs, refusal, repeated

_REMOTE_NAME = "raster.tif"  # what GDAL is told, so that it sees no URL and no credentials


@dataclass(frozen=True, repr=False, kw_only=True)
class _Bands(StoredArray):
    """Some bands of a file, as (band, y, x), decoded: each band has a scale of its own."""

    numbers: tuple[int, ...]  # from 1
    decoders: tuple[nodata.Decoder, ...]
    masked: bool  # whether the file has a mask
    alpha: int | None  # the band that is 0 where there is no data

    def _read(self, key: tuple[slice, ...]) -> np.ndarray:
        window = tuple(part.indices(n)[:2] for part, n in zip(key[1:], self.shape[1:], strict=True))
        with _open(self.file) as raster:
            stored = raster.read(self.numbers[key[0]], window=window)
            masks = [raster.read_masks(self.numbers[0], window=window)] if self.masked else []
            masks += [raster.read(self.alpha, window=window)] if self.alpha else []
        values = np.empty(stored.shape, self.dtype)
        for band, decode in enumerate(self.decoders[key[0]]):
            values[band] = decode(stored[band])
        for mask in masks:
            values[:, mask == 0] = np.nan
        return values


class _RemoteFile(io.RawIOBase):
    """A remote file, or one beside it with its mask or projection, as GDAL opens it.

    GDAL would print an exception and go on without it, so each is kept in `errors`.
    """

    def __init__(self, file: Location, errors: list[Exception], path: str, mode: str = "rb") -> None:
        if not path.startswith(_REMOTE_NAME) or (file.is_web and path != _REMOTE_NAME):
            raise FileNotFoundError(path)
        try:
            self._stream = file.fs.open(file.path + path.removeprefix(_REMOTE_NAME), "rb", block_size=2**20)
        except Exception as error:
            if path == _REMOTE_NAME or not isinstance(error, FileNotFoundError | PermissionError):
                errors.append(error)
            raise FileNotFoundError(path) from None
        self._errors = errors

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._stream.seek(offset, whence)

    def read(self, size: int = -1) -> bytes:
        try:
            return b"" if self._errors else self._stream.read(size)
        except Exception as error:
            self._errors.append(error)
            return b""


@contextmanager
def _open(file: Location) -> Iterator[Any]:
    rasterio, errors = needs("rasterio", "geotiff", file), list[Exception]()
    target, opener = (
        (file.path, None) if file.is_local else (_REMOTE_NAME, partial(_RemoteFile, file, errors))
    )
    with file.reading():
        try:
            with rasterio.open(target, driver="GTiff", opener=opener) as raster:
                yield raster
        except rasterio.errors.RasterioIOError as error:
            raise OSError(str(error.__cause__ or error)) from None  # its own text only points to its cause
        finally:
            if errors:
                raise errors[0]


def open_geotiff(files: list[Location], options: Options) -> OpenedInput:
    options.allow_only("GeoTIFF, whose bands are the features", "na_values", "feature_dim")
    needs("rioxarray", "geotiff", files[0])
    import xarray as xr
    from rasterio.errors import NotGeoreferencedWarning
    from rioxarray.rioxarray import affine_to_coords

    arrays, names, left_out, grids = [], [], dict[str, str](), []
    for file, stem in zip(files, _stems(files), strict=True):
        with (
            warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
            _open(file) as raster,
        ):
            grids.append((raster.shape, raster.crs, raster.transform))
            labels = _labels(raster, stem if files[1:] else None)
            alpha = _alpha_band(raster)
            if alpha is not None and labels[alpha - 1] not in (options.columns or ()):
                left_out[labels.pop(alpha - 1)] = "mask"
            else:
                alpha = None
            arrays.append(_bands(file, raster, alpha, options))
            names += labels
        (shape, crs, transform), first = grids[-1], grids[0]
        if (shape, crs) != first[:2] or not np.allclose(transform, first[2], rtol=1e-9, atol=0):
            raise refusal(
                f"{file}: its size, projection or position is not that of {files[0]}. Several files must be bands "
                "of one grid: resample them, or join tiles into one file."
            )
    if repeated(names):
        names = [str(number + 1) for number in range(len(names))]

    chunks = chunk_shape(replace(arrays[0], shape=(len(names), *shape)), [0])
    values = da.concatenate([array.lazy((array.shape[0], *chunks[1:])) for array in arrays])
    # The pixels of a rotated grid have no x and y of their own. Its transform still places the labels.
    coords = affine_to_coords(transform, shape[1], shape[0]) if transform.is_rectilinear else {}
    data = xr.DataArray(values, {**coords, "band": np.array(names, object)}, ("band", "y", "x"), "bands")
    data = data.rio.write_crs(crs) if crs else data
    data = (data.rio.write_coordinate_system() if coords else data).rio.write_transform(transform)
    data.attrs["grid_mapping"] = data.encoding.pop("grid_mapping", "spatial_ref")
    if options.feature_dim not in ((), ("band",)):
        raise refusal(
            f"{files[0]}: a GeoTIFF's features are its bands, so leave out ", Parameter("feature_dim"), "."
        )
    opened = open_labelled(files[0], data, options)
    return replace(opened, left_out={} if options.columns else left_out | opened.left_out)


def _stems(files: list[Location]) -> list[str]:
    """What tells the files' names apart, such as B4 of scene_B4.tif. Another scene's bands then match by name."""
    names = [posixpath.splitext(str(file))[0] for file in files]
    shared = re.sub(r"[^\W_]*$", "", os.path.commonprefix(names))  # noqa: RUF071  (of names, not folders)
    return [name.removeprefix(shared) for name in names]


def _labels(raster: Any, stem: str | None) -> list[str]:
    if all(raster.descriptions) and not repeated(raster.descriptions) and (stem is None or raster.count > 1):
        own = list(raster.descriptions)
    else:
        own = [str(number) for number in raster.indexes]
    return own if stem is None else [stem] if raster.count == 1 else [f"{stem} {label}" for label in own]


def _alpha_band(raster: Any) -> int | None:
    """The number of the band that says where there is data, if any.

    GDAL marks the fourth of four bands of bytes as alpha unasked, so one with many values is taken for a band.
    """
    numbers = [i for i, role in zip(raster.indexes, raster.colorinterp, strict=True) if role.name == "alpha"]
    if not numbers or raster.count == 1:
        return None
    middle = tuple((max(length // 2 - 256, 0), min(length // 2 + 256, length)) for length in raster.shape)
    return numbers[0] if np.isin(raster.read(numbers[0], window=middle), (0, 255, 65535)).all() else None


def _bands(file: Location, raster: Any, alpha: int | None, options: Options) -> _Bands:
    if kind(stored := np.dtype(raster.dtypes[0])) != "number":
        raise ValueError(f"{file}: this holds {kind(stored)} values, not real numbers.")
    numbers = tuple(number for number in raster.indexes if number != alpha)
    attrs = zip(raster.nodatavals, raster.scales, raster.offsets, strict=True)
    decoders = [
        nodata.decoder(
            stored, {"nodata": mark, "scale_factor": scale, "add_offset": offset}, na_numbers(options)
        )
        for number, (mark, scale, offset) in enumerate(attrs, 1)
        if number != alpha
    ]
    flags = {flag.name for flag in raster.mask_flag_enums[numbers[0] - 1]}
    masked = flags == {"per_dataset"}
    dtype = np.result_type(
        *(decoder.dtype for decoder in decoders), *[np.float32] * (masked or alpha is not None)
    )
    blocks = (len(numbers), *raster.block_shapes[0])
    shape = (len(numbers), *raster.shape)
    return _Bands(
        file, "", shape, dtype, blocks, numbers=numbers, decoders=tuple(decoders), masked=masked, alpha=alpha
    )
