"""Find the files behind paths, folders, patterns and URLs, and their format."""

import glob
import os
import re
from collections.abc import Mapping
from typing import Any

from daskclust.readers.locations import Location, locate
from daskclust.readers.options import listing

_SUFFIXES = {
    "parquet": (".parquet", ".parq", ".pq"),
    "text": (".csv", ".tsv", ".tab"),
    "npy": (".npy",),
    "hdf5": (".h5", ".hdf5", ".hdf", ".he5", ".nc", ".nc4", ".cdf"),
}
_FORMATS = {suffix: format_ for format_, suffixes in _SUFFIXES.items() for suffix in suffixes}
_VAGUE = ("", ".txt", ".dat")
_PACKED = (".zip", ".7z", ".gzip", ".zst", ".zstd", ".lz4", ".snappy", ".br")
_ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")
_SIGNATURES = {
    b"PAR1": "parquet",
    b"\x93NUMPY": "npy",
    b"\x89HDF": "hdf5",
    b"CDF\x01": "netcdf3",
    b"CDF\x02": "netcdf3",
}
_UNSUPPORTED = {
    b"PK\x03\x04": "a workbook or a zip archive: save the sheet as CSV, or unpack the archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook: save the sheet as CSV",
    b"CDF\x05": "a CDF-5 file: convert it to NetCDF-4",
    b"ARROW1": "a Feather file: save it as Parquet",
    b"II*\x00": "a TIFF image: open it with xarray and fit that, or save it as NetCDF or Zarr",
}


def find(urls: list[str], storage_options: Mapping[str, Any] | None) -> tuple[str, list[Location]]:
    """The inputs' one format, and their files or stores in reading order."""
    found: list[tuple[str, Location]] = []
    for url in urls:
        place = locate(url, storage_options)
        with place.naming_errors():
            found += _expand(place)
    formats = dict(reversed(found))
    if len(formats) > 1:
        raise ValueError(
            f"The inputs mix formats: {' and '.join(map(str, formats.values()))}. "
            "Name files of one format, for example with a pattern such as 'folder/*.parquet'."
        )
    return found[0][0], [place for _, place in found]


def _expand(place: Location) -> list[tuple[str, Location]]:
    fs, path = place.fs, place.path
    # On the web "?" opens a query, and any page passes for a folder.
    if place.is_web:
        return [("zarr" if place.suffix == ".zarr" else _format(place), place)]
    try:
        kind = fs.info(path)["type"]
    except FileNotFoundError:
        if not glob.has_magic(path):
            raise
        matches = [match for match in fs.glob(path) if not _hidden(match.rsplit("/", 1)[-1])]
        if not matches:
            raise FileNotFoundError(f"{place}: no file matches this pattern.") from None
        # "**" matches folders and also the files in them.
        found = {p.path: (f, p) for m in sorted(matches, key=_natural) for f, p in _expand(place.at(m))}
        return list(found.values())
    if kind == "other":
        raise ValueError(f"{place}: a pipe or device cannot be read twice. Save the data to a file.")
    if kind != "directory":
        return [(_format(place), place)]
    if any(fs.exists(f"{path}/{name}") for name in _ZARR_MARKERS):
        return [("zarr", place)]
    return _folder(place)


def _folder(folder: Location) -> list[tuple[str, Location]]:
    inside = sorted(
        (path.removeprefix(folder.path).strip("/") for path in _files_under(folder)), key=_natural
    )
    if any("_delta_log/" in name for name in inside):
        raise ValueError(f"{folder}: a Delta table's files include deleted rows. Export it as Parquet.")
    if stores := [name.rpartition("/")[0] for name in inside if name.rpartition("/")[2] in _ZARR_MARKERS]:
        store = min(stores, key=len)
        raise ValueError(
            f"{folder}: this holds Zarr stores, such as {store!r}. Name those, or other files in it."
        )
    names = [name for name in inside if not any(map(_hidden, name.split("/")))]
    files = [folder / name for name in names]
    # Notes and licences lie beside data, so files with a vague name count only when there is nothing else.
    data = [file for file in files if file.suffix in _FORMATS]
    data = data or [file for file in files if file.suffix in _VAGUE]
    taken = {file.path for file in data}
    if strays := [file for file in files if file.path not in taken and _may_hold_rows(file, taken)]:
        raise ValueError(
            f"{folder}: {listing((file.path.removeprefix(f'{folder.path}/') for file in strays), 3)} may hold rows, "
            "but would be passed over. Name the files to read, for example with a pattern such as 'folder/part*'."
        )
    if not data:
        holds = f"only {listing(names, 3)}" if names else "nothing"
        raise FileNotFoundError(
            f"{folder}: no Parquet, CSV, NPY, HDF5 or NetCDF file here; it holds {holds}."
        )
    # One look serves each extension: a folder may hold many thousands of remote files.
    seen = {suffix: _format(file) for suffix, file in {f.suffix: f for f in reversed(data)}.items()}
    return [(seen[file.suffix], file) for file in data]


def _may_hold_rows(file: Location, taken: set[str]) -> bool:
    """Whether a file is named like one of a table's parts, or like a table that has not been unpacked."""
    name, unpacked = file.path.rsplit("/", 1)[-1], os.path.splitext(file.path)[0]
    if file.suffix in _PACKED:
        return os.path.splitext(unpacked)[1].lower() in _FORMATS and unpacked not in taken
    return file.suffix in _VAGUE and any(map(str.isdigit, name))


def _files_under(folder: Location) -> list[str]:
    if not folder.is_local:
        return folder.fs.find(folder.path)

    # fsspec would pass over linked and unreadable folders, and their rows with them.
    def fail(error: OSError) -> None:
        raise error

    files: dict[str, list[str]] = {}
    for parent, folders, names in os.walk(folder.path, onerror=fail, followlinks=True):
        folders[:] = [] if os.path.realpath(parent) in files else sorted(f for f in folders if f[0] != ".")
        files.setdefault(os.path.realpath(parent), [f"{parent}/{name}" for name in names])
    return [path for paths in files.values() for path in paths]


def _format(file: Location) -> str:
    with file.open() as stream:
        start = stream.read(8)
    for signature, what in _UNSUPPORTED.items():
        if start.startswith(signature):
            raise ValueError(f"{file}: this is {what}.")
    for signature, format_ in _SIGNATURES.items():
        if start.startswith(signature):
            return format_
    return _FORMATS.get(file.suffix, "text")


def _hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or (name.startswith("_") and "=" not in name)


def _natural(path: str) -> list[str | int]:
    """A sort key that puts part.2 before part.10."""
    return [int(piece) if i % 2 else piece for i, piece in enumerate(re.split(r"(\d+)", path))]
