"""Tell whether the first row of a text file names its columns.

Numbers can be names too: years, wavelengths, or the 0, 1, 2 that pandas writes. Other libraries
take such a line for a row without a word. Here a line that could be either is an error.
"""

import re
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from daskclust.common.messages import Parameter
from daskclust.io.locations import Location
from daskclust.io.readers.tables.cells import Notation, Parsed, parse
from daskclust.io.readers.wording import listing, refusal

# Whole numbers in this range may be years.
_YEARS = (1900, 2100)
# It takes this many rising numbers to suggest the wavelengths of a spectrum.
_SHORTEST_SPECTRUM = 6
# People choose doses and times that are one of these times a power of ten.
_ROUND_NUMBERS = (*range(1, 11), 1.5, 2.5, 7.5)
# A pattern in the first row stands out if less than this share of the other rows have it.
_RARE_SHARE = 0.1


class _Label(NamedTuple):
    """A word in the first row, and the cells below it."""

    word: str
    below: list[str]


@dataclass(frozen=True)
class _FirstRow:
    """A first row that has numbers, beside the rows below it.

    Attributes
    ----------
    numbers : numpy.ndarray
        Its numbers.
    below : numpy.ndarray of shape (n_rows, n_numbers)
        The values below those. They are NaN where there is no number.
    labels : list of _Label
        Its words.
    n_words_above_numbers : int
        How many of its words have a number below them.
    is_digits : bool
        Whether its numbers are all written as bare digits.
    starts_empty : bool
        Whether its first cell is empty, as it is above the index that pandas writes.
    """

    numbers: np.ndarray
    below: np.ndarray
    labels: list[_Label]
    n_words_above_numbers: int
    is_digits: bool
    starts_empty: bool

    @property
    def is_counting(self) -> bool:
        """Whether its numbers are 0, 1, 2 and so on."""
        return self.is_digits and bool((self.numbers == np.arange(len(self.numbers))).all())

    @property
    def is_rising(self) -> bool:
        """Whether it has several numbers, each larger than the last."""
        return len(self.numbers) > 1 and bool((np.diff(self.numbers) > 0).all())

    @property
    def is_above_fractions(self) -> bool:
        """Whether its numbers are digits, and most of those below are not whole."""
        is_fraction = np.isfinite(self.below) & (self.below != np.round(self.below))
        return self.is_digits and bool(is_fraction.mean() > 0.5)


def is_header(file: Location, first: list[str], below: list[list[str]], notation: Notation) -> bool:
    """Tell whether the `first` row names the columns of the rows `below`, or raise if in doubt."""
    parsed = parse(pa.array(first), notation)
    if "number" not in parsed.masks:
        return "text" in parsed.masks
    if not below:
        return False
    row = _first_row(first, parsed, below, notation)
    if _is_surely_header(row):
        return True
    if _may_be_header(row):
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


def _first_row(
    first: list[str], parsed: Parsed, below: list[list[str]], notation: Notation
) -> _FirstRow:
    is_number = np.array(parsed.masks["number"].fill_null(False))
    is_word = np.zeros_like(is_number)
    if "text" in parsed.masks:
        is_word = np.array(parsed.masks["text"].fill_null(False))
    cells_below = pa.array([cell for row in below for cell in row])
    values_below = np.array(parse(cells_below, notation).values).reshape(len(below), -1)
    has_number_below = np.isfinite(values_below).any(axis=0)
    labels = [
        _Label(first[position], [row[position] for row in below])
        for position in np.flatnonzero(is_word)
    ]
    return _FirstRow(
        numbers=np.array(parsed.values)[is_number],
        below=values_below[:, is_number],
        labels=labels,
        n_words_above_numbers=int((is_word & has_number_below).sum()),
        is_digits=all(cell.isdigit() for cell in compress(first, is_number)),
        starts_empty=not first[0],
    )


def _is_surely_header(row: _FirstRow) -> bool:
    if row.n_words_above_numbers > len(row.numbers):
        return True
    if row.n_words_above_numbers and row.is_rising:
        return True
    if row.is_counting and row.starts_empty:
        return True
    return row.is_counting and row.is_rising and row.is_above_fractions


def _may_be_header(row: _FirstRow) -> bool:
    signs = (_has_years, _has_wavelengths, _has_positions, _has_doses, _has_title_above_codes)
    return row.n_words_above_numbers > 0 or any(sign(row) for sign in signs)


def _has_years(row: _FirstRow) -> bool:
    return bool(row.is_digits and _are_years(row.numbers).all() and not _are_years(row.below).any())


def _are_years(numbers: np.ndarray) -> np.ndarray:
    earliest, latest = _YEARS
    return (numbers >= earliest) & (numbers <= latest) & (numbers == np.round(numbers))


def _has_wavelengths(row: _FirstRow) -> bool:
    """Tell whether many numbers rise, as they do in none of the rows below."""
    if not row.is_rising or len(row.numbers) < _SHORTEST_SPECTRUM:
        return False
    rises = (row.below[:, 1:] > row.below[:, :-1]).all(axis=1)
    return not rises.any()


def _has_positions(row: _FirstRow) -> bool:
    if row.is_counting and len(row.numbers) > 2:
        return True
    return row.is_above_fractions and (row.is_rising or row.is_counting)


def _has_doses(row: _FirstRow) -> bool:
    """Tell whether numbers look chosen: in order, and tidy as the rows below seldom are."""
    if any(_is_like_cells_below(label) for label in row.labels):
        return False
    least_numbers = 2 if row.labels else 3
    steps = np.sign(np.diff(row.numbers))
    is_in_order = abs(steps.sum()) >= len(steps)
    if len(row.numbers) < least_numbers or not is_in_order:
        return False
    for is_tidy in _tidy_rows(np.vstack([row.numbers, row.below])):
        if is_tidy[0] and is_tidy[1:].mean() < _RARE_SHARE:
            return True
    return False


def _tidy_rows(rows: np.ndarray) -> list[np.ndarray]:
    """Mask the rows of round numbers, those with equal steps, and those with equal ratios."""
    with np.errstate(all="ignore"):
        mantissas = np.abs(rows) / 10 ** np.floor(np.log10(np.abs(rows)))
        tests = [(rows == 0) | np.isin(mantissas.round(9), _ROUND_NUMBERS)]
        if rows.shape[1] > 2:
            left = rows[:, :-2]
            middle = rows[:, 1:-1]
            right = rows[:, 2:]
            tests.append(np.isclose(middle - left, right - middle))
            tests.append(np.isclose(middle / left, right / middle))
    return [test.all(axis=1) for test in tests]


def _is_like_cells_below(label: _Label) -> bool:
    """Tell whether a word comes again below, but for its digits, as "g1" does in "g2"."""
    word, *below = (re.sub(r"\d+", "0", cell) for cell in (label.word, *label.below))
    return word in below


def _has_title_above_codes(row: _FirstRow) -> bool:
    """Tell whether the first word stands above codes or dates, as "id" above "g1" and "g2"."""
    if not row.labels:
        return False
    word, below = row.labels[0]
    if len(below) < 2 or re.search(r"\d", word):
        return False
    return all(re.search(r"\d", cell) for cell in below)
