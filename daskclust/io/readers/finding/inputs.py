"""Find the files behind paths, folders, patterns and URLs."""

import glob
import posixpath
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from daskclust.io.locations import Location, locate
from daskclust.io.readers import sizes
from daskclust.io.readers.finding import folders
from daskclust.io.readers.finding.managed_tables import refuse_table_parts
from daskclust.io.readers.finding.recognising import format_of_file, format_of_folder, is_folder_of
from daskclust.io.readers.formats import BY_NAME, InputFiles
from daskclust.io.temp_folder import TempFolder


class _Input(NamedTuple):
    """One file or store, with the name of its format."""

    format: str
    file: Location


def find_inputs(
    urls: list[str], storage_options: Mapping[str, Any] | None, codec: str, temp: TempFolder
) -> InputFiles:
    """Return the files or stores that `urls` stand for, in reading order.

    They must all have one format. `codec` is the encoding in which any text is expected.
    """
    inputs: list[_Input] = []
    for url in urls:
        place = locate(url, storage_options)
        with place.naming_errors():
            if place.is_web:
                inputs.append(_on_the_web(place, codec, temp))
            else:
                inputs += _expand(place, codec)
    format_ = _one_format(inputs)
    files = [file for _, file in inputs]
    if format_ == "parquet":
        refuse_table_parts(files)
    if not BY_NAME[format_].folder_entries:
        # From here on, a file that changes is an error and not a silent mix of two versions.
        with ThreadPoolExecutor(sizes.FILES_AT_ONCE) as pool:
            files = list(pool.map(Location.as_it_is_now, files))
    is_one_path = len(urls) == 1 and not glob.has_magic(urls[0])
    return InputFiles(format_, files, temp, is_one_path)


def _one_format(inputs: list[_Input]) -> str:
    first_of_format = dict(reversed(inputs))
    if len(first_of_format) > 1:
        # The log of a managed table is a likely cause, and has a clearer message.
        refuse_table_parts([file for _, file in inputs])
        raise ValueError(
            f"The inputs mix formats: {' and '.join(map(str, first_of_format.values()))}. "
            "Name files of one format, for example with a pattern such as 'folder/*.parquet'."
        )
    return inputs[0].format


def _on_the_web(place: Location, codec: str, temp: TempFolder) -> _Input:
    """Return the one file or store that a web address names.

    It is never a pattern or a folder, because "?" opens a query and any page passes for a folder.
    """
    if place.suffix == ".zarr":
        return _Input("zarr", place)
    try:
        size = place.fs.info(place.path)["size"]
    except FileNotFoundError:
        if is_folder_of(BY_NAME["zarr"], place):
            return _Input("zarr", place)
        raise
    if size is None:
        # The server sends only whole files, and readers need to seek.
        place = temp.copy_of(place)
    return _Input(format_of_file(place, codec), place)


def _expand(place: Location, codec: str) -> list[_Input]:
    """Return what a file, a store, a folder or a pattern stands for."""
    try:
        kind = place.fs.info(place.path)["type"]
    except FileNotFoundError:
        if not glob.has_magic(place.path):
            raise
        return _expand_pattern(place, codec)
    if kind == "other":
        raise ValueError(
            f"{place}: a pipe or device cannot be read twice. Save the data to a file."
        )
    if kind == "directory":
        return _expand_folder(place, codec)
    return [_Input(format_of_file(place, codec), place)]


def _expand_pattern(pattern: Location, codec: str) -> list[_Input]:
    paths = sorted(pattern.fs.glob(pattern.path), key=folders.natural_order)
    matches = [pattern.at(path) for path in paths]
    matches = [match for match in matches if not _is_side_file(match)]
    if not matches:
        raise FileNotFoundError(f"{pattern}: no file matches this pattern.") from None
    # "**" matches folders and also the files in them, so a file may come up more than once.
    by_path = {}
    for match in matches:
        for input_ in _expand(match, codec):
            by_path[input_.file.path] = input_
    return list(by_path.values())


def _is_side_file(match: Location) -> bool:
    """Tell whether this is one of the markers or checksums that writers leave beside the data."""
    name = posixpath.basename(match.path)
    return folders.is_hidden(name) and not folders.is_named_as_data(match)


def _expand_folder(folder: Location, codec: str) -> list[_Input]:
    format_ = format_of_folder(folder)
    if format_ is not None:
        return [_Input(format_, folder)]
    files = folders.data_files(folder)
    # Only the first file of each extension is opened: there may be thousands of remote ones.
    first_of_suffix = {file.suffix: file for file in reversed(files)}
    formats = {suffix: format_of_file(file, codec) for suffix, file in first_of_suffix.items()}
    return [_Input(formats[file.suffix], file) for file in files]
