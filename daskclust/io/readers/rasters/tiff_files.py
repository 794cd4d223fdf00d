"""Read the bands of one TIFF file with GDAL, through rasterio, wherever the file lies."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from daskclust.common.messages import Parameter
from daskclust.io import nodata
from daskclust.io.locations import READ_AHEAD_BYTES, Location
from daskclust.io.readers.arrays.stored import StoredArray, kind_of, na_numbers
from daskclust.io.readers.options import Options, needs
from daskclust.io.readers.wording import refusal

if TYPE_CHECKING:
    from rasterio.io import DatasetReader

# GDAL is told this name for any remote file, so that it sees no URL and no credentials.
_REMOTE_NAME = "raster.tif"
# A possible alpha band is judged by a preview with at most this many pixels along each side.
_PREVIEW_PIXELS = 512
# A pixel with this value in an alpha band of bytes is fully shown.
_OPAQUE = 255


@dataclass(frozen=True, repr=False, kw_only=True)
class _Bands(StoredArray):
    """Some bands of a file, as (band, y, x). They are decoded as they are read.

    Attributes
    ----------
    numbers : tuple of int
        The bands' numbers in the file, from 1.
    decoders : tuple of Decoder
        One for each band, since each has a scale of its own.
    page : int or None
        As for `open_page`.
    has_masks : bool
        Whether GDAL has masks for these bands.
    alpha : int or None
        The number of a further band that is 0 where there is no data.
    """

    numbers: tuple[int, ...]
    decoders: tuple[nodata.Decoder, ...]
    page: int | None
    has_masks: bool
    alpha: int | None

    def _read(self, key: tuple[slice, ...]) -> np.ndarray:
        bands = key[0]
        _, rows, columns = self.spans(key)
        window = ((rows.start, rows.stop), (columns.start, columns.stop))
        masks = []
        with open_page(self.file, self.page) as raster:
            stored = raster.read(self.numbers[bands], window=window)
            if self.has_masks:
                masks.append(raster.read_masks(self.numbers[bands], window=window))
            if self.alpha is not None:
                masks.append(raster.read(self.alpha, window=window))
        values = stored.astype(self.dtype, copy=False)
        for band, decoder in enumerate(self.decoders[bands]):
            if decoder.masks or decoder.is_packed:
                values[band] = decoder(stored[band])
        for mask in masks:
            np.copyto(values, np.nan, where=mask == 0)
        return values


class _RemoteFile(io.RawIOBase):
    """A remote file, or one beside it with its mask or its projection, as GDAL opens it.

    GDAL would print an exception and go on without the data, so each is added to `errors`.
    """

    def __init__(
        self, file: Location, errors: list[Exception], path: str, mode: str = "rb"
    ) -> None:
        is_main_file = path == _REMOTE_NAME
        # A web address may be signed for one file alone, so no others are asked for there.
        may_be_side_file = path.startswith(_REMOTE_NAME) and not file.is_web
        if not (is_main_file or may_be_side_file):
            raise FileNotFoundError(path)
        real_path = file.path + path.removeprefix(_REMOTE_NAME)
        try:
            self._stream = file.fs.open(real_path, "rb", block_size=READ_AHEAD_BYTES)
        except Exception as error:
            is_absent = isinstance(error, FileNotFoundError | PermissionError)
            if is_main_file or not is_absent:
                errors.append(error)
            raise FileNotFoundError(path) from None
        self._errors = errors

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._stream.seek(offset, whence)

    def read(self, size: int = -1) -> bytes:
        if self._errors:
            return b""
        try:
            return self._stream.read(size)
        except Exception as error:
            self._errors.append(error)
            return b""


@contextmanager
def open_page(file: Location, page: int | None) -> Iterator[DatasetReader]:
    """Open the image with this number, from 1. With None, the file must hold only one."""
    rasterio = needs("rasterio", "geotiff", file)
    with _open_file(file) as first_page:
        pages = first_page.subdatasets
        n_pages = max(len(pages), 1)
        is_valid = n_pages == 1 if page is None else 1 <= page <= n_pages
        if not is_valid:
            raise refusal(
                f"{file}: this holds {n_pages} page(s). Choose one by its number, from 1, with ",
                Parameter("variable"),
                ", or save them as the bands of one image.",
            )
        if page is None or page == 1:
            yield first_page
        else:
            with rasterio.open(pages[page - 1]) as later_page:
                yield later_page


@contextmanager
def _open_file(file: Location) -> Iterator[DatasetReader]:
    import rasterio

    errors: list[Exception] = []
    path = file.path if file.is_local else _REMOTE_NAME
    opener = None if file.is_local else partial(_RemoteFile, file, errors)
    with file.reading():
        try:
            with rasterio.open(path, driver="GTiff", opener=opener) as raster:
                yield raster
        except rasterio.errors.RasterioIOError as error:
            # The error's own text only points to its cause.
            raise OSError(str(error.__cause__ or error)) from None
        finally:
            if errors:
                raise errors[0]


def alpha_band(raster: DatasetReader) -> int | None:
    """Return the number of the band that says where there is data, if there is one."""
    roles = [role.name for role in raster.colorinterp]
    if "alpha" not in roles or raster.count == 1:
        return None
    number = raster.indexes[roles.index("alpha")]
    if raster.dtypes != ("uint8",) * 4:
        return number
    # GDAL marks the fourth of four bands of bytes as alpha unasked, though it may be infrared. In a
    # true alpha band, most of the pixels that show at all are opaque.
    shape = (min(raster.height, _PREVIEW_PIXELS), min(raster.width, _PREVIEW_PIXELS))
    preview = raster.read(number, out_shape=shape)
    is_mostly_opaque = 2 * np.count_nonzero(preview == _OPAQUE) >= np.count_nonzero(preview)
    return number if is_mostly_opaque else None


def stored_bands(
    file: Location, raster: DatasetReader, page: int | None, alpha: int | None, options: Options
) -> StoredArray:
    """Describe all the bands of an open page but the `alpha` band, which masks them."""
    stored_dtype = np.dtype(raster.dtypes[0])
    kind = kind_of(stored_dtype)
    if kind != "number":
        raise ValueError(f"{file}: this holds {kind} values, not real numbers.")
    numbers = tuple(number for number in raster.indexes if number != alpha)
    decoders = []
    for number in numbers:
        scale = raster.scales[number - 1]
        offset = raster.offsets[number - 1]
        packing = {"scale_factor": scale, "add_offset": offset}
        decoders.append(nodata.decoder(stored_dtype, packing, na_numbers(options)))
    # GDAL's masks from an alpha band are not used: it makes them from only some kinds of band, and
    # also from one that has proved to be data.
    mask_flags = {flag.name for flag in raster.mask_flag_enums[numbers[0] - 1]}
    has_masks = mask_flags.isdisjoint({"all_valid", "alpha"})
    dtypes = [decoder.dtype for decoder in decoders]
    if has_masks or alpha is not None:
        dtypes.append(np.dtype("float32"))
    return _Bands(
        file=file,
        shape=(len(numbers), *raster.shape),
        dtype=np.result_type(*dtypes),
        blocks=(len(numbers), *raster.block_shapes[0]),
        numbers=numbers,
        decoders=tuple(decoders),
        page=page,
        has_masks=has_masks,
        alpha=alpha,
    )
