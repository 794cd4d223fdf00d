"""Find the files behind paths, folders, patterns and URLs."""

import glob
import os
import posixpath
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from daskclust.io.locations import Location, locate
from daskclust.io.readers.formats import BY_SUFFIX, READABLE, format_of
from daskclust.io.readers.options import listing, warn
from daskclust.io.temp_folder import TempFolder

_VAGUE = ("", ".txt", ".dat")
_PACKED = (".zip", ".7z", ".gzip", ".zst", ".zstd", ".lz4", ".snappy", ".br")
_ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")
# What marks the top folder of a table whose files include deleted and replaced rows, and how to read it.
_TABLE_FORMATS = {
    "_delta_log": "a Delta table, whose files include deleted rows. Name that folder itself",
    ".hoodie": "a Hudi table, whose files include deleted rows. Export it as Parquet",
    "metadata": "an Iceberg table, whose files include deleted rows. Export it as Parquet, or fit a scan of it, "
    "such as PyIceberg's table.scan().to_arrow_batch_reader()",
}

Found = tuple[str, Location]  # a format, and a file or store


def find(
    urls: list[str], storage_options: Mapping[str, Any] | None, codec: str, temp: TempFolder
) -> tuple[str, list[Location]]:
    """The inputs' one format, and their files or stores in reading order."""
    found: list[Found] = []
    for url in urls:
        place = locate(url, storage_options)
        with place.naming_errors():
            found += [_on_the_web(place, codec, temp)] if place.is_web else _expand(place, codec)
    formats = dict(reversed(found))
    if len(formats) > 1:
        _refuse_table_parts([file for _, file in found])
        raise ValueError(
            f"The inputs mix formats: {' and '.join(map(str, formats.values()))}. "
            "Name files of one format, for example with a pattern such as 'folder/*.parquet'."
        )
    format_, files = found[0][0], [place for _, place in found]
    if format_ in ("zarr", "delta"):
        return format_, files
    if format_ == "parquet":
        _refuse_table_parts(files)
    with ThreadPoolExecutor(8) as pool:
        return format_, list(pool.map(Location.as_it_is_now, files))


def _on_the_web(place: Location, codec: str, temp: TempFolder) -> Found:
    """On the web "?" opens a query and any page passes for a folder, so a URL names one file or store."""
    if place.suffix == ".zarr":
        return "zarr", place
    try:
        size = place.fs.info(place.path)["size"]
    except FileNotFoundError:
        if any(place.fs.exists(f"{place.path}/{name}") for name in _ZARR_MARKERS):
            return "zarr", place
        raise
    if size is None:  # the server sends only whole files
        place = temp.copy_of(place)
    return format_of(place, codec), place


def _expand(place: Location, codec: str) -> list[Found]:
    fs, path = place.fs, place.path
    try:
        kind = fs.info(path)["type"]
    except FileNotFoundError:
        if not glob.has_magic(path):
            raise
        # A pattern such as "*" also matches the markers and checksums that writers leave beside the data.
        hidden = {match: _hidden(posixpath.basename(match)) for match in fs.glob(path)}
        matches = [
            match for match in hidden if not hidden[match] or _is_named_as_data(place.at(match))
        ]
        if not matches:
            raise FileNotFoundError(f"{place}: no file matches this pattern.") from None
        # "**" matches folders and also the files in them.
        found = {
            p.path: (f, p)
            for m in sorted(matches, key=_natural)
            for f, p in _expand(place.at(m), codec)
        }
        return list(found.values())
    if kind == "other":
        raise ValueError(
            f"{place}: a pipe or device cannot be read twice. Save the data to a file."
        )
    if kind != "directory":
        return [(format_of(place, codec), place)]
    if any(fs.exists(f"{path}/{name}") for name in _ZARR_MARKERS):
        return [("zarr", place)]
    if fs.exists(f"{path}/_delta_log"):
        return [("delta", place)]
    return _folder(place, codec)


def _folder(folder: Location, codec: str) -> list[Found]:
    inside = sorted(
        (path.removeprefix(folder.path).strip("/") for path in _files_under(folder)), key=_natural
    )
    if stores := [
        name.rpartition("/")[0] for name in inside if name.rpartition("/")[2] in _ZARR_MARKERS
    ]:
        store = min(stores, key=len)
        raise ValueError(
            f"{folder}: this holds Zarr stores, such as {store!r}. Name those, or other files in it."
        )
    names = [name for name in inside if not any(map(_hidden, name.split("/")))]
    files = [folder / name for name in names]
    if unread := [
        name for name in sorted({*inside} - {*names}) if _is_named_as_data(folder / name)
    ]:
        warn(
            f"{folder}: passed over {listing(unread, 3)}, as hidden by a leading _ or dot. A pattern reads such files."
        )
    # Notes and licences lie beside data, so files with a vague name count only when there is nothing else.
    choices = (
        [file for file in files if file.suffix in kinds] for kinds in (BY_SUFFIX, _VAGUE, [".json"])
    )
    data = next(filter(None, choices), [])
    if instruments := {BY_SUFFIX.get(file.suffix) for file in data} & {"fcs", "tiff"}:
        # Text beside an instrument's files describes them, as a study's list of samples does.
        data = [file for file in data if BY_SUFFIX[file.suffix] != "text" or "tiff" in instruments]
        files = [file for file in files if file.suffix not in _VAGUE]
    taken = {file.path for file in data}
    if strays := [
        file for file in files if file.path not in taken and _may_hold_rows(file, data, taken)
    ]:
        _refuse_table_parts(data)
        raise ValueError(
            f"{folder}: {listing((file.path.removeprefix(f'{folder.path}/') for file in strays), 3)} may hold rows, "
            "but would be passed over. Name the files to read, for example with a pattern such as 'folder/part*'."
        )
    if not data:
        holds = f"only {listing(names, 3)}" if names else "nothing"
        raise FileNotFoundError(
            f"{folder}: no file of data here; it holds {holds}. The formats are {READABLE}."
        )
    # One look serves each extension: a folder may hold many thousands of remote files.
    seen = {
        suffix: format_of(file, codec)
        for suffix, file in {f.suffix: f for f in reversed(data)}.items()
    }
    return [(seen[file.suffix], file) for file in data]


def _may_hold_rows(file: Location, data: list[Location], taken: set[str]) -> bool:
    """Whether a file is named like a table's part or like a packed table, or starts with the table's header."""
    name, unpacked = posixpath.basename(file.path), os.path.splitext(file.path)[0]
    if file.suffix in _PACKED:
        return os.path.splitext(unpacked)[1].lower() in BY_SUFFIX and unpacked not in taken
    if file.suffix not in _VAGUE:
        return False
    beside_text = bool(data) and BY_SUFFIX.get(data[0].suffix) == "text"
    return any(map(str.isdigit, name)) or (
        beside_text and _first_words(file) == _first_words(data[0]) != []
    )


def _first_words(file: Location) -> list[bytes]:
    """The words of a file's first line, whatever separates and quotes them, if more lines follow."""
    with file.unpacked() as stream:
        first, _, rest = stream.read(2**20).partition(b"\n")
    return re.findall(rb"\w+", first) if rest.strip() else []


def _files_under(folder: Location) -> list[str]:
    if not folder.is_local:
        # Writers mark an object store's folders with empty objects, which have no extension.
        found = folder.fs.find(folder.path, detail=True)
        return [
            path for path, info in found.items() if info["size"] or "." in posixpath.basename(path)
        ]

    # fsspec would pass over linked and unreadable folders, and their rows with them.
    def fail(error: OSError) -> None:
        raise error

    files: dict[str, list[str]] = {}
    for parent, folders, names in os.walk(folder.path, onerror=fail, followlinks=True):
        folders[:] = (
            [] if os.path.realpath(parent) in files else sorted(f for f in folders if f[0] != ".")
        )
        files.setdefault(os.path.realpath(parent), [f"{parent}/{name}" for name in names])
    return [path for paths in files.values() for path in paths]


def _refuse_table_parts(files: list[Location]) -> None:
    """Raise if a file lies at any depth in a Delta, Hudi or Iceberg table."""
    seen = set()
    for file in (file for file in files if not file.is_web and file.temp is None):
        for path in {file.path, os.path.realpath(file.path) if file.is_local else file.path}:
            while (path := posixpath.dirname(path)).strip("/") and path not in seen:
                seen.add(path)
                # Each look at a remote folder is a request, and a table may have thousands of partitions.
                if (file.is_local or "=" not in posixpath.basename(path)) and (
                    what := _table_at(file.at(path))
                ):
                    raise ValueError(f"{file}: this is part of {file.at(path)}, {what}.")


def _table_at(folder: Location) -> str | None:
    for marker, what in _TABLE_FORMATS.items():
        with suppress(OSError):  # no such folder, or one above those that the user may read
            names = folder.fs.ls(f"{folder.path}/{marker}", detail=False)
            if any(marker != "metadata" or ".metadata.json" in name for name in names):
                return what
    return None


def _hidden(name: str) -> bool:
    is_private = name.startswith((".", "~$")) or (name.startswith("_") and "=" not in name)
    return is_private or name.endswith("_$folder$")


def _is_named_as_data(file: Location) -> bool:
    """macOS and Office put files of their own beside a file, under its name with a prefix."""
    is_companion = posixpath.basename(file.path).startswith(("._", "~$"))
    return file.suffix in BY_SUFFIX and not is_companion


def _natural(path: str) -> list[str | int]:
    """A sort key that puts part.2 before part.10."""
    return [int(piece) if i % 2 else piece for i, piece in enumerate(re.split(r"(\d+)", path))]
