"""Pick the files of data from a folder, and never pass over rows in silence."""

import os
import posixpath
import re
from codecs import BOM_UTF8

from daskclust.io.locations import Location
from daskclust.io.readers.finding.managed_tables import refuse_table_parts
from daskclust.io.readers.formats import BY_NAME, NAME_BY_SUFFIX, readable_formats
from daskclust.io.readers.wording import listing, warn

# A file with one of these extensions may be data, or may be a note or a licence.
_VAGUE_SUFFIXES = ("", ".txt", ".dat")
# These extensions are those of archives and compressions that are not read.
_ARCHIVE_SUFFIXES = (".zip", ".7z", ".gzip", ".zst", ".zstd", ".lz4", ".snappy", ".br")
# A file's first line is looked for in this many bytes.
_FIRST_LINE_BYTES = 2**20


def data_files(folder: Location) -> list[Location]:
    """Return the files of data at any depth in a folder, in reading order."""
    names = _visible_names(folder)
    files = [folder / name for name in names]
    data = _likeliest_data(files)
    formats = {NAME_BY_SUFFIX.get(file.suffix) for file in data}
    # Text beside an instrument's files describes them, as a study's list of samples does.
    if formats & {"fcs", "tiff"}:
        files = [file for file in files if file.suffix not in _VAGUE_SUFFIXES]
    if "fcs" in formats and "tiff" not in formats:
        data = [file for file in data if NAME_BY_SUFFIX[file.suffix] != "text"]
    _refuse_strays(folder, files, data)
    if not data:
        raise _no_data(folder, names)
    return data


def is_hidden(name: str) -> bool:
    """Tell whether a file or folder is named as one that other readers of tables pass over."""
    if name.startswith((".", "~$")) or name.endswith("_$folder$"):
        return True
    is_partition = "=" in name
    return name.startswith("_") and not is_partition


def is_named_as_data(file: Location) -> bool:
    """Tell whether a file has the extension of a format that is read."""
    # macOS and Office put files of their own beside a file, under its name with a prefix.
    is_companion = posixpath.basename(file.path).startswith(("._", "~$"))
    return file.suffix in NAME_BY_SUFFIX and not is_companion


def natural_order(path: str) -> list[str | int]:
    """Return a sort key that puts part.2 before part.10."""
    pieces = re.split(r"(\d+)", path)
    return [int(piece) if piece.isdecimal() else piece for piece in pieces]


def _visible_names(folder: Location) -> list[str]:
    """Return the relative paths of the files that are not hidden, and warn of hidden data."""
    paths = _local_files(folder) if folder.is_local else _remote_files(folder)
    names = sorted((path.removeprefix(folder.path).strip("/") for path in paths), key=natural_order)
    _refuse_stores_inside(folder, names)
    visible = []
    hidden_data = []
    for name in names:
        if not any(is_hidden(part) for part in name.split("/")):
            visible.append(name)
        elif is_named_as_data(folder / name):
            hidden_data.append(name)
    if hidden_data:
        warn(
            f"{folder}: passed over {listing(sorted(hidden_data), 3)}, as hidden by a leading _ "
            "or dot. A pattern reads such files."
        )
    return visible


def _remote_files(folder: Location) -> list[str]:
    objects = folder.fs.find(folder.path, detail=True)
    # Writers mark an object store's folders with empty objects, which have no extension.
    return [
        path for path, info in objects.items() if info["size"] or "." in posixpath.basename(path)
    ]


def _local_files(folder: Location) -> list[str]:
    """List a folder without fsspec, which passes over linked and unreadable folders."""

    def fail(error: OSError) -> None:
        raise error

    paths: list[str] = []
    visited = set()
    for parent, subfolders, names in os.walk(folder.path, onerror=fail, followlinks=True):
        real_parent = os.path.realpath(parent)
        if real_parent in visited:
            # A link has led to a folder for the second time.
            subfolders.clear()
            continue
        visited.add(real_parent)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        paths += [f"{parent}/{name}" for name in names]
    return paths


def _refuse_stores_inside(folder: Location, names: list[str]) -> None:
    entries = BY_NAME["zarr"].folder_entries
    stores = [posixpath.dirname(name) for name in names if posixpath.basename(name) in entries]
    if stores:
        outermost = min(stores, key=len)
        raise ValueError(
            f"{folder}: this holds Zarr stores, such as {outermost!r}. "
            "Name those, or other files in it."
        )


def _likeliest_data(files: list[Location]) -> list[Location]:
    """Return the files with a known extension. Others count only when there are none of those."""
    for suffixes in (NAME_BY_SUFFIX, _VAGUE_SUFFIXES, (".json",)):
        data = [file for file in files if file.suffix in suffixes]
        if data:
            return data
    return []


def _refuse_strays(folder: Location, files: list[Location], data: list[Location]) -> None:
    """Raise if any of the `files` that are not among the `data` may hold rows too."""
    data_paths = {file.path for file in data}
    others = [file for file in files if file.path not in data_paths]
    strays = [
        file
        for file in others
        if _is_packed_table(file, data_paths)
        or _is_table_part(file, data)
        or _is_more_json_lines(file, data)
    ]
    if not strays:
        return
    refuse_table_parts(data)
    names = [file.path.removeprefix(f"{folder.path}/") for file in strays]
    raise ValueError(
        f"{folder}: {listing(names, 3)} may hold rows, but would be passed over. "
        "Name the files to read, for example with a pattern such as 'folder/part*'."
    )


def _is_packed_table(file: Location, data_paths: set[str]) -> bool:
    """Tell whether a file is named like rows.csv.zip, with no rows.csv among the data."""
    if file.suffix not in _ARCHIVE_SUFFIXES:
        return False
    unpacked_path, _ = os.path.splitext(file.path)
    _, inner_suffix = os.path.splitext(unpacked_path)
    return inner_suffix.lower() in NAME_BY_SUFFIX and unpacked_path not in data_paths


def _is_table_part(file: Location, data: list[Location]) -> bool:
    """Tell whether a vaguely named file is numbered, or starts with the header of the data."""
    if file.suffix not in _VAGUE_SUFFIXES:
        return False
    if any(character.isdigit() for character in posixpath.basename(file.path)):
        return True
    if not data or NAME_BY_SUFFIX.get(data[0].suffix) != "text":
        return False
    words = _header_words(file)
    return words == _header_words(data[0]) and bool(words)


def _is_more_json_lines(file: Location, data: list[Location]) -> bool:
    """Tell whether a file beside JSON Lines has an object on a line of its own, and then more."""
    if not data or NAME_BY_SUFFIX.get(data[0].suffix) != "json":
        return False
    if file.suffix not in (*_VAGUE_SUFFIXES, ".json"):
        return False
    line = _first_of_several_lines(file).removeprefix(BOM_UTF8).strip()
    return line.startswith(b"{") and line.endswith(b"}")


def _header_words(file: Location) -> list[bytes]:
    """Return the words of the first line, whatever separates them, if more lines follow."""
    return re.findall(rb"\w+", _first_of_several_lines(file))


def _first_of_several_lines(file: Location) -> bytes:
    with file.unpacked() as stream:
        first_line, _, rest = stream.read(_FIRST_LINE_BYTES).partition(b"\n")
    return first_line if rest.strip() else b""


def _no_data(folder: Location, names: list[str]) -> FileNotFoundError:
    contents = f"only {listing(names, 3)}" if names else "nothing"
    return FileNotFoundError(
        f"{folder}: no file of data here; it holds {contents}. "
        f"The formats are {readable_formats()}."
    )
