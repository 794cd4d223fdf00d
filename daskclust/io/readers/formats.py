"""Tell a file's format by its first bytes. Only what is plainly text is ever parsed as text."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count, takewhile
from typing import IO

from daskclust.common.messages import Message, Parameter
from daskclust.io.locations import Location
from daskclust.io.readers.options import Options, refusal

_SUFFIXES = {
    "parquet": (".parquet", ".parq", ".pq"),
    "text": (".csv", ".tsv", ".tab"),
    "npy": (".npy",),
    "hdf5": (".h5", ".hdf5", ".hdf", ".he5", ".nc", ".nc4", ".cdf", ".h5ad"),
    "json": (".jsonl", ".ndjson"),
    "arrow": (".arrow", ".arrows", ".feather", ".ipc"),
    "tiff": (".tif", ".tiff"),
    "fcs": (".fcs", ".lmd"),
}
BY_SUFFIX = {suffix: format_ for format_, suffixes in _SUFFIXES.items() for suffix in suffixes}
READABLE = "Parquet, CSV, JSON Lines, Arrow, Delta, NPY, Zarr, HDF5, NetCDF, GeoTIFF, h5ad and FCS"

_HEAD_BYTES = 4096
_HDF5 = b"\x89HDF"
_SIGNATURES = {
    rb"PAR1[\x00-\x1f]": "parquet",
    rb"\x93NUMPY": "npy",
    _HDF5: "hdf5",
    rb"CDF[\x01\x02]": "netcdf3",
    rb"ARROW1\x00|\xff\xff\xff\xff..\x00\x00": "arrow",
    rb"II[*+]\x00|MM\x00[*+]": "tiff",
    rb"FCS\d\.\d  ": "fcs",
}
_REFUSED = {
    rb"PK\x03\x04": "a workbook or a zip archive: save the sheet as CSV, or unpack the archive",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook: save the sheet as CSV",
    rb"FEA1\x00": "Feather of version 1: save it again with pyarrow.feather, whose default is version 2",
    rb"CDF\x05": "a CDF-5 file: convert it to NetCDF-4",
    rb"MATLAB 5\.0": "a MATLAB file of an older kind: save it with -v7.3",
    rb"\x1f\x8b": "compressed with gzip: unpack it, or end its name in .gz",
    rb"SQLite format|.{8}DUCK[^ -~]": "a database: query it with DuckDB and fit the relation, or export Parquet",
    rb"ORC[\x00-\x1f]|Obj\x01": "an ORC or Avro file: convert it to Parquet",
    rb"\x80[\x02-\x05]": "a pickle, which could run code and is never loaded: save the data as Parquet or NPY",
}
_REFUSED_TEXT = {
    r"\[\s*([\[{]|$)|\[[^\]\n]*,[^\n]*\],?\s*(\n\s*\[|$)": "a JSON array: save it as JSON Lines, one object a line",
    r"(?i)<(\?xml|!doctype|html)": "a web page or XML, not a table",
    r"%%MatrixMarket": "a Matrix Market file: load it with scipy.io.mmread, and fit that",
    r"(?i)(%.*\n|\s)*+@relation": "an ARFF file: convert it to CSV or Parquet",
}
# Tabs, line ends, and the escapes of a coloured log are the only control characters that text files hold.
_CONTROLS = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1e]")
_ENCODINGS = Message(
    Parameter("encoding", "cp1252"),
    " for Excel's CSV, ",
    Parameter("encoding", "utf-16"),
    " for its Unicode text.",
)


def format_of(file: Location, codec: str) -> str:
    """The name of the file's format, or an error that says what the file is."""
    with file.unpacked() as stream:
        head = stream.read(_HEAD_BYTES)
        for signature, format_ in _SIGNATURES.items():
            if re.match(signature, head, re.DOTALL):
                if file.compression:
                    raise ValueError(
                        f"{file}: only text is read in compressed form. Unpack this file."
                    )
                return format_
        text = head.decode(codec, errors="replace")
        # A stray control character in a cell leaves a file text.
        is_text = len(_CONTROLS.findall(text)) <= max(1, len(text) // 200)
        if not (is_text or file.compression) and _has_user_block(stream):
            return "hdf5"
    found = [what for signature, what in _REFUSED.items() if re.match(signature, head, re.DOTALL)]
    found += [what for pattern, what in _REFUSED_TEXT.items() if re.match(pattern, text.lstrip())]
    if found:
        raise ValueError(f"{file}: this is {found[0]}.")
    if re.match(r"""\s*\{\s*["'}]""", text):
        return "json"
    named = BY_SUFFIX.get(file.suffix, "text")
    if not is_text and named == "text":
        problem = f"{file}: this is neither text nor another format that is read: {READABLE}."
        raise refusal(f"{problem} If it is text after all, state its encoding: ", _ENCODINGS)
    return named  # a damaged file gets its own reader's error


@contextmanager
def open_as_text(file: Location, options: Options, errors: str = "strict") -> Iterator[IO[str]]:
    """Open a file as text in the stated encoding."""
    with file.unpacked() as stream:
        try:
            yield io.TextIOWrapper(stream, options.codec, errors)
        except UnicodeError:
            raise undecodable(file, options) from None


def undecodable(file: Location, options: Options) -> ValueError:
    """The error for bytes that are not text in the stated encoding."""
    return refusal(
        f"{file}: this is not {options.encoding or 'UTF-8'} text. State its encoding: ", _ENCODINGS
    )


def _has_user_block(stream: IO[bytes]) -> bool:
    """Whether HDF5 data follows a block of other bytes, as in MATLAB's files. It starts at a power of two."""
    size = stream.seek(0, 2)
    offsets = takewhile(lambda offset: offset < size, (512 << i for i in count()))
    return any(stream.seek(offset) and stream.read(len(_HDF5)) == _HDF5 for offset in offsets)
