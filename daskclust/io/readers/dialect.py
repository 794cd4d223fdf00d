"""Settle a text file's separator and header from its first lines, or say why they cannot be settled."""

import csv
import io
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress, islice

import numpy as np
import pyarrow as pa

from daskclust.common.messages import Parameter
from daskclust.io.locations import Location
from daskclust.io.readers.cells import Notation, parse
from daskclust.io.readers.formats import open_as_text
from daskclust.io.readers.options import Options, listing, refusal

UNNAMED = "Unnamed: "
_SAMPLE_LINES = 100
_LONG_CELL = 10_000
# In order of preference: commas beside semicolons or tabs are decimal marks or part of a name.
_SEPARATORS = "\t;,|"
_BLANK = re.compile(r'[\s,;|"]*')


@dataclass(frozen=True)
class Dialect:
    """How to read one file. Its rows start after `skip` lines."""

    sep: str
    names: list[str]
    skip: int
    notation: Notation
    has_row_names: bool = False


def sniff(file: Location, options: Options) -> Dialect | None:
    """The file's dialect, or None if it has no rows."""
    skip, lines = _first_lines(file, options)
    if not lines:
        return None
    sep = options.sep or _separator(lines[0], options.decimal)
    notation = Notation(options.decimal, sep == ";" and options.decimal is None, options.na_values)
    reader = csv.reader(io.StringIO(_shortened("".join(lines), sep)), delimiter=sep)
    with file.naming_errors():
        numbered = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    numbered = [(line, row) for line, row in numbered if any(row)]
    if not numbered:
        return None
    (first_end, first), *rest = numbered
    below = [row for _, row in rest[options.skip_after_header :] if len(row) == len(first)]

    header = options.header
    if header is None:
        header = options.skip_after_header > 0 or _is_header(file, first, below, notation)
    if not header:
        if options.skip_after_header:
            raise refusal(
                f"{file}: with no header, skip lines with ", Parameter("skip_rows"), " alone."
            )
        return Dialect(sep, [f"x{j}" for j in range(len(first))], options.skip_rows, notation)
    top = first_end + options.skip_after_header
    if len(lines) <= min(top, _SAMPLE_LINES):
        return None
    quoted = all(line.startswith('"') for line in lines)
    if has_row_names := quoted and {len(row) for _, row in rest} == {len(first) + 1}:
        first.insert(0, "")  # R's write.table gives its quoted row names no place in the header
    if first[0] not in (options.columns or ()):
        # NumPy's savetxt writes its header as a comment.
        first[0] = first[0].removeprefix("# ")
    names = [name or f"{UNNAMED}{j}" for j, name in enumerate(first)]
    return Dialect(sep, names, skip + top, notation, has_row_names)


def _shortened(text: str, sep: str) -> str:
    """Cut very long cells short. The csv module's limit on them is global, and so not ours to raise."""
    cell = rf'"(?:[^"]++|"")*+"?[^{re.escape(sep)}\n]*|[^{re.escape(sep)}\n]+'
    return re.sub(cell, lambda found: found[0] if len(found[0]) < _LONG_CELL else "text", text)


def line_of(file: Location, dialect: Dialect, options: Options, row: int) -> int | None:
    """The line on which a row starts, both counted from 1. Only an error needs it, so it is looked up anew."""
    with open_as_text(file, options, errors="replace") as text, suppress(csv.Error):
        reader, above = csv.reader(islice(text, dialect.skip, None), delimiter=dialect.sep), 0
        for cells in reader:
            row -= (
                1 < len(cells) <= len(dialect.names) or cells == [""] or any(map(str.strip, cells))
            )
            if not row:
                return dialect.skip + above + 1
            above = reader.line_num
    return None


def _first_lines(file: Location, options: Options) -> tuple[int, list[str]]:
    """The number of skipped and blank lines at the top, and the lines that follow."""
    with open_as_text(file, options) as text:
        for skip, line in enumerate(text):
            if skip >= options.skip_rows and not _BLANK.fullmatch(line):
                return skip, [line, *islice(text, _SAMPLE_LINES)]
    return 0, []


def _separator(first_line: str, decimal: str | None) -> str:
    unquoted = re.sub(r'"[^"]*"', "", first_line)
    return next((sep for sep in _SEPARATORS if sep in unquoted), ";" if decimal == "," else ",")


def _is_header(
    file: Location, first: list[str], below: list[list[str]], notation: Notation
) -> bool:
    """Whether the first row names the columns.

    Numbers can be names too: years, wavelengths, or the 0, 1, 2 that pandas writes. Libraries take such a
    line for a row without a word, so a line that could be either is an error here.
    """
    values, masks = parse(pa.array(first), notation)
    if "number" not in masks or not below:
        return "text" in masks and "number" not in masks
    is_number = np.array(masks["number"].fill_null(False))
    is_text = (
        np.array(masks["text"].fill_null(False)) if "text" in masks else np.zeros_like(is_number)
    )
    numbers = np.array(values)[is_number]
    rows = np.array(parse(pa.array([cell for row in below for cell in row]), notation)[0]).reshape(
        len(below), -1
    )
    under = rows[:, is_number]

    n_words = (is_text & np.isfinite(rows).any(axis=0)).sum()
    whole = all(cell.isdigit() for cell in compress(first, is_number))
    counting = whole and (numbers == np.arange(len(numbers))).all()
    rising = len(numbers) > 1 and (np.diff(numbers) > 0).all()
    unlike = whole and (np.isfinite(under) & (under != np.round(under))).mean() > 0.5
    if (
        n_words > len(numbers)
        or (n_words and rising)
        or (counting and (not first[0] or (rising and unlike)))
    ):
        return True
    years = whole and _are_years(numbers).all() and not _are_years(under).any()
    spectrum = rising and len(numbers) > 5 and not (under[:, 1:] > under[:, :-1]).all(axis=1).any()
    positions = (unlike and (rising or counting)) or (counting and len(numbers) > 2)
    labels = [(first[j], [row[j] for row in below]) for j in np.flatnonzero(is_text)]
    familiar = any(_pattern(cell) in map(_pattern, column) for cell, column in labels)
    levels = not familiar and len(numbers) > (1 if labels else 2) and _are_levels(numbers, under)
    titled = bool(labels) and _is_title(*labels[0])
    if n_words or years or spectrum or positions or levels or titled:
        raise refusal(
            f"{file}: the first line ({listing(first, 6)}) could be column names or a row of data. "
            "Say which with ",
            Parameter("header", True),
            " or ",
            Parameter("header", False),
            ", or skip a title with ",
            Parameter("skip_rows"),
            ".",
        )
    return False


def _are_levels(numbers: np.ndarray, under: np.ndarray) -> bool:
    """Whether numbers look chosen, like doses or times: in order, and tidy as the rows below seldom are."""
    if abs(np.sign(np.diff(numbers)).sum()) < len(numbers) - 1:
        return False
    rows = np.vstack([numbers, under])
    with np.errstate(all="ignore"):
        leading = np.abs(rows) / 10 ** np.floor(np.log10(np.abs(rows)))
        traits = [(rows == 0) | np.isin(leading.round(9), [*range(1, 11), 1.5, 2.5, 7.5])]
        if len(numbers) > 2:
            a, b, c = rows[:, :-2], rows[:, 1:-1], rows[:, 2:]
            traits += [np.isclose(b - a, c - b), np.isclose(b / a, c / b)]
    return any(trait[0].all() and trait[1:].all(axis=1).mean() < 0.1 for trait in traits)


def _pattern(label: str) -> str:
    return re.sub(r"\d+", "0", label)


def _is_title(cell: str, under: list[str]) -> bool:
    """Whether a word stands above codes or dates, as "id" does above "g1" and "g2"."""
    return (
        len(under) > 1
        and not re.search(r"\d", cell)
        and all(re.search(r"\d", code) for code in under)
    )


def _are_years(numbers: np.ndarray) -> np.ndarray:
    return (numbers >= 1900) & (numbers <= 2100) & (numbers == np.round(numbers))
