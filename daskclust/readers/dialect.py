"""Settle a text file's separator and header from its first lines, or say why they cannot be settled."""

import csv
import io
import re
import tempfile
from dataclasses import dataclass
from functools import cache
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import pyarrow as pa

from daskclust.readers.cells import Notation, parse
from daskclust.readers.locations import Location
from daskclust.readers.source import Options, listing, option

_SAMPLE_LINES = 100
_BLANK = re.compile(r'[\s,;|"]*')


@dataclass(frozen=True)
class Dialect:
    """How to read one file. Its rows start after `skip` lines, and `hint` is advice should its top be at fault."""

    sep: str
    names: list[str]
    skip: int
    notation: Notation
    hint: str


def sniff(file: Location, options: Options) -> Dialect | None:
    """The file's dialect, or None if it is blank."""
    skip, lines = _first_lines(file, options)
    if not lines:
        return None
    sep = options.sep or _separator(file, lines)
    notation = Notation(options.decimal, sep == ";" and options.decimal is None, options.na_values)
    reader = csv.reader(lines, delimiter=sep)
    with file.naming_errors():
        numbered = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    numbered = [(line, row) for line, row in numbered if any(row)]
    (first_end, first), *rest = numbered
    below = [row for _, row in rest[options.skip_after_header :] if len(row) == len(first)]

    hint = (
        f"If the column names are on a later line, skip the lines above them with {option('skip_rows')}. "
        f"If a row of units follows the names, skip it with {option('skip_after_header', 1)}."
    )
    header = options.header
    if header is None:
        header = options.skip_after_header > 0 or _is_header(file, first, below, notation)
    if not header:
        if options.skip_after_header:
            raise ValueError(f"{file}: with no header, skip lines with {option('skip_rows')} alone.")
        return Dialect(sep, [f"x{j}" for j in range(len(first))], skip, notation, hint)
    # NumPy's savetxt writes its header as a comment.
    first[0] = (
        re.sub(r"^# (?=\S)", "", first[0])
        if not options.columns or first[0] not in options.columns
        else first[0]
    )
    names = [name or f"Unnamed: {j}" for j, name in enumerate(first)]
    return Dialect(sep, names, skip + first_end + options.skip_after_header, notation, hint)


def _first_lines(file: Location, options: Options) -> tuple[int, list[str]]:
    """The number of skipped and blank lines at the top, and the lines that follow."""
    with file.open(compression=file.compression) as stream:
        text = io.TextIOWrapper(stream, options.encoding or "utf-8")
        try:
            for skip, line in enumerate(text):
                line = line.removeprefix("\ufeff")
                if "\0" in line:
                    raise UnicodeError
                if skip >= options.skip_rows and not _BLANK.fullmatch(line):
                    return skip, [line, *islice(text, _SAMPLE_LINES)]
        except UnicodeError:
            raise undecodable(file, options) from None
    return 0, []


def undecodable(file: Location, options: Options) -> ValueError:
    """The error for bytes that are not text in the stated encoding."""
    return ValueError(
        f"{file}: this is not {options.encoding or 'UTF-8'} text. State its encoding: "
        f"{option('encoding', 'cp1252')} for Excel's CSV, {option('encoding', 'utf-16')} for its Unicode text. "
        "The other formats read are Parquet, NPY, Zarr, HDF5 and NetCDF."
    )


def _separator(file: Location, lines: list[str]) -> str:
    unquoted = re.sub(r'"[^"]*("|$)', "", lines[0])
    if ";" in unquoted and "\t" not in unquoted:
        return ";"
    if file.suffix in (".tsv", ".tab") and "\t" in unquoted:
        return "\t"
    candidates = [sep for sep in "\t,|" if sep in unquoted]
    if len(candidates) < 2:
        return next(iter(candidates), ",")
    with tempfile.TemporaryDirectory() as folder:
        sample = Path(folder, "sample.csv")
        sample.write_text("".join(line for line in lines if line.strip()), encoding="utf-8")
        query = "SELECT Delimiter FROM sniff_csv(?, skip = 0, all_varchar = true, ignore_errors = true)"
        with file.naming_errors():
            return _duckdb().cursor().execute(query, [str(sample)]).fetchone()[0]


@cache
def _duckdb() -> Any:
    import duckdb

    return duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})


def _is_header(file: Location, first: list[str], below: list[list[str]], notation: Notation) -> bool:
    """Whether the first row names the columns. Numbers can be names too: years, wavelengths, 0 1 2."""
    values, masks = parse(pa.array(first), notation)
    if "number" not in masks:
        return "text" in masks or not below
    is_number = masks["number"].to_pylist()
    is_text = masks["text"].to_pylist() if "text" in masks else [False] * len(first)
    numbers = values.filter(masks["number"]).to_pylist()
    if not below:
        return False
    table, _ = parse(pa.array([cell for row in below for cell in row]), notation)
    shape = (len(below), len(first))
    rows = table.to_numpy(zero_copy_only=False).reshape(shape)
    numeric = (rows == rows).any(axis=0)
    names_numbers = any(text and column for text, column in zip(is_text, numeric, strict=True))

    under = rows[:, is_number]
    rising = len(numbers) > 1 and all(a < b for a, b in pairwise(numbers))
    whole = all(cell.isdigit() for cell, number in zip(first, is_number, strict=True) if number)
    unlike = whole and (under % 1 > 0).mean() > 0.5
    rising_below = (under[:, 1:] > under[:, :-1]).all(axis=1).mean()
    counting = numbers == list(range(len(numbers))) and whole and len(numbers) > 1
    if counting and (unlike or first[0] == ""):
        return True
    if names_numbers and rising:
        return True
    if names_numbers or (rising and (unlike or (len(numbers) > 3 and rising_below == 0))):
        raise ValueError(
            f"{file}: the first line ({listing(first, 6)}) could be column names or a row of data. "
            f"Say which with {option('header', True)} or {option('header', False)}, "
            f"or skip a title with {option('skip_rows')}."
        )
    return False
