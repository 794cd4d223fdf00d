"""GeoTIFF files, read by tiles: one file with all the bands, or several on one grid."""

import io
import json
import os
import posixpath
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from daskclust.common.messages import Parameter
from daskclust.io import nodata
from daskclust.io.locations import Location
from daskclust.io.readers.lazy_array import StoredArray, chunk_shape, kind, na_numbers
from daskclust.io.readers.netcdf import open_labelled
from daskclust.io.readers.opened import OpenedInput
from daskclust.io.readers.options import Options, needs, refusal, repeated

_REMOTE_NAME = "raster.tif"  # what GDAL is told, so that it sees no URL and no credentials


@dataclass(frozen=True, repr=False, kw_only=True)
class _Bands(StoredArray):
    """Some bands of a file, as (band, y, x), decoded: each band has a scale of its own."""

    numbers: tuple[int, ...]  # from 1
    decoders: tuple[nodata.Decoder, ...]
    page: int | None
    masked: bool  # whether GDAL has masks for them
    alpha: (
        int | None
    )  # a band that is 0 where there is no data, but that GDAL does not use as the mask

    def _read(self, key: tuple[slice, ...]) -> np.ndarray:
        window = tuple(part.indices(n)[:2] for part, n in zip(key[1:], self.shape[1:], strict=True))
        with _open(self.file, self.page) as raster:
            stored = raster.read(self.numbers[key[0]], window=window)
            masks = [raster.read_masks(self.numbers[key[0]], window=window)] if self.masked else []
            masks += [raster.read(self.alpha, window=window)] if self.alpha else []
        values = stored.astype(self.dtype, copy=False)
        for band, decode in enumerate(self.decoders[key[0]]):
            if decode.masks or decode.is_packed:
                values[band] = decode(stored[band])
        for mask in masks:
            np.copyto(values, np.nan, where=mask == 0)
        return values


class _RemoteFile(io.RawIOBase):
    """A remote file, or one beside it with its mask or projection, as GDAL opens it.

    GDAL would print an exception and go on without it, so each is kept in `errors`.
    """

    def __init__(
        self, file: Location, errors: list[Exception], path: str, mode: str = "rb"
    ) -> None:
        if not path.startswith(_REMOTE_NAME) or (file.is_web and path != _REMOTE_NAME):
            raise FileNotFoundError(path)
        try:
            self._stream = file.fs.open(
                file.path + path.removeprefix(_REMOTE_NAME), "rb", block_size=2**20
            )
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
def _open(file: Location, page: int | None) -> Iterator[Any]:
    rasterio, errors = needs("rasterio", "geotiff", file), list[Exception]()
    target, opener = (
        (file.path, None) if file.is_local else (_REMOTE_NAME, partial(_RemoteFile, file, errors))
    )
    with file.reading():
        try:
            with rasterio.open(target, driver="GTiff", opener=opener) as raster:
                pages = raster.subdatasets or [None]
                if not (1 <= page <= len(pages) if page is not None else len(pages) == 1):
                    raise refusal(
                        f"{file}: this holds {len(pages)} page(s). Choose one by its number, from 1, with ",
                        *(Parameter("variable"), ", or save them as the bands of one image."),
                    )
                with (
                    rasterio.open(pages[page - 1])
                    if page and page > 1
                    else nullcontext(raster) as chosen
                ):
                    yield chosen
        except rasterio.errors.RasterioIOError as error:
            raise OSError(
                str(error.__cause__ or error)
            ) from None  # its own text only points to its cause
        finally:
            if errors:
                raise errors[0]


def open_geotiff(files: list[Location], options: Options) -> OpenedInput:
    options.allow_only(
        "GeoTIFF, whose bands are the features", "na_values", "feature_dim", "variable"
    )
    page = (
        None
        if options.variable is None
        else int(options.variable)
        if options.variable.isdecimal()
        else 0
    )
    needs("rioxarray", "geotiff", files[0])
    import xarray as xr
    from rasterio.errors import NotGeoreferencedWarning
    from rioxarray.rioxarray import affine_to_coords

    arrays, names, left_out, grids = [], [], dict[str, str](), []
    for file, stem in zip(files, _stems(files), strict=True):
        with (
            warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
            _open(file, page) as raster,
        ):
            (points, points_crs), rpcs = (
                raster.gcps,
                raster.rpcs and json.dumps(raster.rpcs.to_dict()),
            )
            ties = [(point.row, point.col, point.x, point.y) for point in points]
            grids.append(
                (_transform(file, raster), raster.shape, raster.crs or points_crs, ties, rpcs)
            )
            labels = _labels(raster, stem if files[1:] else None)
            alpha = _alpha_band(raster)
            if alpha is not None and labels[alpha - 1] not in (options.columns or ()):
                left_out[labels.pop(alpha - 1)] = "mask"
            else:
                alpha = None
            arrays.append(_bands(file, raster, page, alpha, options))
            names += labels
        transform, shape, crs, *_ = grids[-1]
        if grids[-1][1:] != grids[0][1:] or not np.allclose(
            transform, grids[0][0], rtol=1e-9, atol=0
        ):
            raise refusal(
                f"{file}: its size, projection or position is not that of {files[0]}. Several files must be bands "
                "of one grid: resample them, or join tiles into one file."
            )
    if repeated(names):
        names = [str(number + 1) for number in range(len(names))]

    chunks = chunk_shape(replace(arrays[0], shape=(len(names), *shape)), [0])
    values = da.concatenate([array.lazy((array.shape[0], *chunks[1:])) for array in arrays])
    # The pixels of a rotated grid have no x and y of their own. Its transform still places the labels.
    coords = (
        affine_to_coords(transform, shape[1], shape[0]) if transform.b == transform.d == 0 else {}
    )
    data = xr.DataArray(
        values, {**coords, "band": np.array(names, object)}, ("band", "y", "x"), "bands"
    )
    data = data.rio.write_crs(crs) if crs else data
    data = (data.rio.write_coordinate_system() if coords else data).rio.write_transform(transform)
    data = data.rio.write_gcps(points, crs) if points else data
    data["spatial_ref"].attrs |= {"rpcs": rpcs} if rpcs else {}
    data.attrs["grid_mapping"] = data.encoding.pop("grid_mapping", "spatial_ref")
    if options.feature_dim not in ((), ("band",)):
        raise refusal(
            f"{files[0]}: a GeoTIFF's features are its bands, so leave out ",
            Parameter("feature_dim"),
            ".",
        )
    opened = open_labelled(files[0], data, options)
    return replace(opened, left_out={} if options.columns else left_out | opened.left_out)


def _transform(file: Location, raster: Any) -> Any:
    """GDAL reads a world file, which places a plain TIFF, only from a disk."""
    from affine import loadsw

    world = file.at(f"{posixpath.splitext(file.path)[0]}.tfw")
    if raster.transform.is_identity and not (file.is_local or file.is_web):
        with world.naming_errors(), suppress(FileNotFoundError, PermissionError):
            return loadsw(world.fs.cat_file(world.path).decode())
    return raster.transform


def _stems(files: list[Location]) -> list[str]:
    """What tells the files' names apart, such as B4 of scene_B4.tif. Another scene's bands then match by name."""
    names = [posixpath.splitext(str(file))[0] for file in files]
    shared = re.sub(r"[^\W_]*$", "", os.path.commonprefix(names))  # noqa: RUF071  (of names, not folders)
    return [name.removeprefix(shared) for name in names]


def _labels(raster: Any, stem: str | None) -> list[str]:
    if (
        all(raster.descriptions)
        and not repeated(raster.descriptions)
        and (stem is None or raster.count > 1)
    ):
        own = list(raster.descriptions)
    else:
        own = [str(number) for number in raster.indexes]
    return (
        own
        if stem is None
        else [stem]
        if raster.count == 1
        else [f"{stem} {label}" for label in own]
    )


def _alpha_band(raster: Any) -> int | None:
    """The number of the band that says where there is data, if any.

    GDAL marks the fourth of four bands of bytes as alpha unasked. It is one if what it shows is mostly opaque.
    """
    numbers = [
        i
        for i, role in zip(raster.indexes, raster.colorinterp, strict=True)
        if role.name == "alpha"
    ]
    if not numbers or raster.count == 1:
        return None
    if raster.dtypes != ("uint8",) * 4:
        return numbers[0]
    sample = raster.read(numbers[0], out_shape=(min(raster.height, 512), min(raster.width, 512)))
    return numbers[0] if 2 * np.count_nonzero(sample == 255) >= np.count_nonzero(sample) else None


def _bands(
    file: Location, raster: Any, page: int | None, alpha: int | None, options: Options
) -> _Bands:
    if kind(stored := np.dtype(raster.dtypes[0])) != "number":
        raise ValueError(f"{file}: this holds {kind(stored)} values, not real numbers.")
    numbers = tuple(number for number in raster.indexes if number != alpha)
    packings = [
        {"scale_factor": raster.scales[n - 1], "add_offset": raster.offsets[n - 1]} for n in numbers
    ]
    decoders = tuple(nodata.decoder(stored, packing, na_numbers(options)) for packing in packings)
    # An alpha band is read here: GDAL uses only some kinds as masks, and uses one that has proved to be data.
    masked = not {flag.name for flag in raster.mask_flag_enums[numbers[0] - 1]} & {
        "all_valid",
        "alpha",
    }
    dtype = np.result_type(
        *(decoder.dtype for decoder in decoders), *[np.float32] * (masked or alpha is not None)
    )
    shape, blocks = (len(numbers), *raster.shape), (len(numbers), *raster.block_shapes[0])
    described = file, "", shape, dtype, blocks
    return _Bands(
        *described, numbers=numbers, decoders=decoders, page=page, masked=masked, alpha=alpha
    )
