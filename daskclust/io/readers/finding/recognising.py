"""Tell the format of a file by its first bytes, and that of a folder by its entries.

Only what is plainly text is ever parsed as text.
"""

import os
import re
from typing import IO

from daskclust.io.locations import Location
from daskclust.io.readers.formats import (
    BY_NAME,
    FORMATS,
    NAME_BY_SUFFIX,
    Format,
    readable_formats,
)
from daskclust.io.readers.text.decoding import ENCODING_ADVICE
from daskclust.io.readers.wording import refusal

# A file is recognised by this many bytes at its start.
_HEAD_BYTES = 4096
# These are the first bytes of formats that are not read, each with what to do about it.
_UNREAD_BINARY = {
    rb"PK\x03\x04": "a workbook or a zip archive: save the sheet as CSV, or unpack the archive",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook: save the sheet as CSV",
    rb"FEA1\x00": (
        "Feather of version 1: save it again with pyarrow.feather, whose default is version 2"
    ),
    rb"CDF\x05": "a CDF-5 file: convert it to NetCDF-4",
    rb"MATLAB 5\.0": "a MATLAB file of an older kind: save it with -v7.3",
    rb"\x1f\x8b": "compressed with gzip: unpack it, or end its name in .gz",
    rb"SQLite format|.{8}DUCK[^ -~]": (
        "a database: query it with DuckDB and fit the relation, or export Parquet"
    ),
    rb"ORC[\x00-\x1f]|Obj\x01": "an ORC or Avro file: convert it to Parquet",
    rb"\x80[\x02-\x05]": (
        "a pickle, which could run code and is never loaded: save the data as Parquet or NPY"
    ),
}
# These are the starts of text that is not read, each with what to do about it.
_UNREAD_TEXT = {
    r"\[\s*([\[{]|$)|\[[^\]\n]*,[^\n]*\],?\s*(\n\s*\[|$)": (
        "a JSON array: save it as JSON Lines, one object a line"
    ),
    r"(?i)<(\?xml|!doctype|html)": "a web page or XML, not a table",
    r"%%MatrixMarket": "a Matrix Market file: load it with scipy.io.mmread, and fit that",
    r"(?i)(%.*\n|\s)*+@relation": "an ARFF file: convert it to CSV or Parquet",
}
# Text that starts with a brace and a quote is taken for JSON Lines.
_JSON_OBJECT = re.compile(r"""\s*\{\s*["'}]""")
# Text holds no control characters but tabs, line ends and the escapes of a coloured log.
_CONTROLS = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1e]")
# A file is still text if it has one stray control character in this many characters.
_CHARACTERS_PER_CONTROL = 200
# HDF5 data that follows other bytes starts at a power of two, from this one up.
_SMALLEST_USER_BLOCK = 512


def format_of_folder(folder: Location) -> str | None:
    """Return the name of the format of a folder that is one data set, such as a Zarr store."""
    for format_ in FORMATS:
        if is_folder_of(format_, folder):
            return format_.name
    return None


def is_folder_of(format_: Format, folder: Location) -> bool:
    """Tell whether a folder is the top of a data set in this format."""
    return any(folder.fs.exists(f"{folder.path}/{entry}") for entry in format_.folder_entries)


def format_of_file(file: Location, codec: str) -> str:
    """Return the name of a file's format, or raise an error that says what the file is."""
    with file.unpacked() as stream:
        head = stream.read(_HEAD_BYTES)
        signed = _format_by_signature(head)
        if signed and file.compression:
            raise ValueError(f"{file}: only text is read in compressed form. Unpack this file.")
        if signed:
            return signed
        text = head.decode(codec, errors="replace")
        is_text = _looks_like_text(text)
        if not is_text and not file.compression and _has_hdf5_further_in(stream):
            return "hdf5"
    _refuse_unread_formats(file, head, text)
    if _JSON_OBJECT.match(text):
        return "json"
    # The extension decides the rest, so that a damaged file gets its own reader's error.
    by_suffix = NAME_BY_SUFFIX.get(file.suffix, "text")
    if by_suffix == "text" and not is_text:
        raise refusal(
            f"{file}: this is neither text nor another format that is read: {readable_formats()}. "
            "If it is text after all, state its encoding: ",
            ENCODING_ADVICE,
        )
    return by_suffix


def _format_by_signature(head: bytes) -> str | None:
    for format_ in FORMATS:
        if _has_signature(format_, head):
            return format_.name
    return None


def _has_signature(format_: Format, head: bytes) -> bool:
    if format_.signature is None:
        return False
    return re.match(format_.signature, head, re.DOTALL) is not None


def _looks_like_text(text: str) -> bool:
    most_controls = max(1, len(text) // _CHARACTERS_PER_CONTROL)
    return len(_CONTROLS.findall(text)) <= most_controls


def _has_hdf5_further_in(stream: IO[bytes]) -> bool:
    """Tell whether HDF5 data follows a block of other bytes, as it does in MATLAB's files."""
    size = stream.seek(0, os.SEEK_END)
    offset = _SMALLEST_USER_BLOCK
    while offset < size:
        stream.seek(offset)
        if _has_signature(BY_NAME["hdf5"], stream.read(_HEAD_BYTES)):
            return True
        offset *= 2
    return False


def _refuse_unread_formats(file: Location, head: bytes, text: str) -> None:
    for signature, advice in _UNREAD_BINARY.items():
        if re.match(signature, head, re.DOTALL):
            raise ValueError(f"{file}: this is {advice}.")
    for pattern, advice in _UNREAD_TEXT.items():
        if re.match(pattern, text.lstrip()):
            raise ValueError(f"{file}: this is {advice}.")
