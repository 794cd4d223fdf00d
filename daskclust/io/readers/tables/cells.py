"""Turn cells of text into numbers or categories, and say what the other cells are."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# In text, these cells are missing, whatever their case.
MISSING = ("", "na", "n/a", "nan", "-nan", "null", "none", "<na>", "#n/a", "#na", "\\n")
# Categories have this type in Arrow.
CATEGORY = pa.dictionary(pa.int32(), pa.string())
# A double holds every whole number up to this one.
LARGEST_EXACT_INTEGER = 2**53

# Spaces and apostrophes may stand between thousands, as may the point or the comma.
_THOUSANDS_MARKS = " \u00a0\u202f'’"
# This matches a plain number, in lower case.
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$"
# This matches an infinity, in lower case.
_INFINITY = r"^[-+]?inf(inity)?$"
# This matches whatever may be a number in some notation.
_LIKE_A_NUMBER = rf"^[\s\p{{Z}}]*[-+−]?[\d.,][\d.,{_THOUSANDS_MARKS}]*([eE][-+]?\d+)?[\s\p{{Z}}]*$"
# This matches the signs, brackets, spaces and currencies around a formatted number.
_SIGNS = r"[-+−(\[\s\p{Z}\p{Sc}]*"
# This matches numbers that are formatted for reading ("1,200.50", "12 %", "$5"), or joined by a
# separator that was not split on.
_FORMATTED = (
    rf"(?i)^{_SIGNS}\d+([{_THOUSANDS_MARKS}.]\d{{3}}|,\d{{2,3}}|[\t;|]-?\d+)*"
    rf"([.,]\d+)?(e[-+]?\d+)?{_SIGNS}[%)\]]?$"
)
# This matches a list of numbers in brackets.
_LIST = r"^[\[({]\s*-?\d[-+.\deE]*([,;\s]+-?\d[-+.\deE]*)+,?\s*[\])}]$"
# This matches digits in square brackets. NumPy prints line breaks, "nan" and "..." among them.
_PRINTED_LIST = r"(?s)^\[.*\d.*\]$"
# This matches the open ends and the intervals of a scale: "5+", "<1", "10-19", "3 or more".
_BOUND = (
    r"(?i)^(\d+ ?\+|[<>≤≥]=? ?\d+|\d+ ?(-|–|to) ?\d+|\d+ ?(or |and )?(more|less|over|under|plus))$"
)
# This matches a month's name. A class of all letters would take milliseconds to compile.
_MONTH = r"[^\d\s[:punct:]]{3,9}"
# This matches the start of a date or a time: "2024-01", "31.1.2024", "Jan 31, 2024", "9:30".
_DATE = (
    rf"^(\d{{4}}-\d\d\b|\d{{1,4}}[-/. ](\d\d?|{_MONTH})[-/. ]+\d{{2,4}}"
    rf"|{_MONTH}\.? \d\d?, \d{{4}}|\d\d?:\d\d)"
)
# Cells that are no numbers are of the first of these kinds whose pattern most of them match.
_KINDS_OF_TEXT = {"date": _DATE, "lists as text": _LIST, "text": _BOUND, "formatted": _FORMATTED}
# A cast that fails is slow, so this many cells are tried before all are.
_TRIAL_CELLS = 16


@dataclass(frozen=True)
class Notation:
    """How a file writes its numbers.

    Attributes
    ----------
    decimal : {".", ","} or None
        The decimal mark that the user stated, which makes it safe to drop marks between thousands.
    either_mark : bool
        Whether a decimal comma is accepted as well as a point.
    na_values : tuple of str
        Further cells that are missing.
    """

    decimal: str | None = None
    either_mark: bool = False
    na_values: tuple[str, ...] = ()

    @cached_property
    def na_numbers(self) -> tuple[float, ...]:
        """The numbers among `na_values`. With -999 among them, -999.0 is missing too."""
        cells = pa.array(self.na_values, pa.string())
        numbers = _parse_all(cells, Notation(either_mark=True)).values.drop_null().to_pylist()
        # A float32 column holds the nearest value that it can, which still prints as the number.
        with np.errstate(over="ignore"):
            narrowed = [
                float(np.float32(number))
                for number in numbers
                if float(str(np.float32(number))) == number
            ]
        return tuple({*numbers, *narrowed})


class Parsed(NamedTuple):
    """Cells that have been read as numbers.

    Attributes
    ----------
    values : pyarrow.Array
        The nearest doubles. They are null where a cell is missing or text.
    masks : dict
        A mask for each kind of cell that occurs: "number", "infinity", "boolean" and "text".
    """

    values: pa.Array
    masks: dict[str, pa.Array]


def parse(cells: pa.Array, notation: Notation) -> Parsed:
    """Read cells of text as numbers."""
    if not notation.na_values:
        return _parse_all(cells, notation)
    parsed = _parse_all(_without_texts(cells, notation.na_values), notation)
    is_missing = _is_among(parsed.values, notation.na_numbers)
    masks = {kind: pc.and_not(mask, is_missing) for kind, mask in parsed.masks.items()}
    return Parsed(_null_where(is_missing, parsed.values), _occurring(**masks))


def _parse_all(cells: pa.Array, notation: Notation) -> Parsed:
    """Read cells as numbers, with no regard to the user's missing values."""
    if notation.decimal is not None:
        cells = _without_thousands_marks(cells, notation.decimal)
    if notation.decimal == "," or notation.either_mark:
        cells = pc.replace_substring(cells, ",", ".")
    try:
        cells[:_TRIAL_CELLS].cast(pa.float64())
        values = cells.cast(pa.float64())
    except pa.ArrowInvalid:
        return _parse_mixed(cells)
    return Parsed(values, _occurring(number=pc.is_finite(values), infinity=pc.is_inf(values)))


def _parse_mixed(cells: pa.Array) -> Parsed:
    """Read cells of which some are not plain numbers."""
    cells = pc.ascii_lower(pc.utf8_trim_whitespace(cells))
    cells = pc.replace_substring(cells, "−", "-")
    cells = _null_where(pc.is_in(cells, pa.array(MISSING)), cells)
    is_number = pc.match_substring_regex(cells, _NUMBER)
    is_infinity = pc.match_substring_regex(cells, _INFINITY)
    is_boolean = pc.is_in(cells, pa.array(["true", "false"]))
    is_no_float = pc.invert(pc.or_(is_number, is_infinity))
    is_text = pc.and_not(is_no_float, is_boolean)

    floats = _null_where(is_no_float, cells).cast(pa.float64())
    booleans = pc.equal(cells, "true").cast(pa.float64())
    values = pc.if_else(is_boolean, booleans, floats)
    masks = _occurring(number=is_number, infinity=is_infinity, boolean=is_boolean, text=is_text)
    return Parsed(values, masks)


def may_hold_numbers(cells: pa.Array) -> bool:
    """Look quickly for numbers, which spares columns of text the whole of `parse`."""
    return any_match(cells, _LIKE_A_NUMBER)


def kind_of_text(cells: pa.Array) -> str:
    """Say what cells that are no numbers hold: "date", "lists as text", "formatted" or "text"."""
    cells = pc.utf8_trim_whitespace(cells)
    for kind, pattern in _KINDS_OF_TEXT.items():
        if _most_match(cells, pattern):
            return kind
    return "text"


def are_dates(cells: pa.Array) -> bool:
    """Tell whether most of these cells are dates or times of day."""
    return _most_match(cells, _DATE)


def are_mostly_numbers(cells: pa.Array) -> bool:
    """Tell whether most of these cells look like numbers."""
    return _most_match(cells, _LIKE_A_NUMBER)


def are_printed_lists(cells: pa.Array) -> bool:
    """Tell whether most of these cells are lists of numbers, as Python or NumPy prints them."""
    return _most_match(cells, _PRINTED_LIST)


def are_bounds(cells: pa.Array) -> bool:
    """Tell whether there are cells, and all are such as "5+" or "10-19"."""
    return bool(pc.all(pc.match_substring_regex(cells, _BOUND)).as_py())


def are_answers(cells: pa.Array) -> bool:
    """Tell whether there are cells, and all are words or bounds, unlike "?" or "12 kg"."""
    has_letter = pc.match_substring_regex(cells, r"\pL")
    starts_with_number = pc.match_substring_regex(cells, r"^\W*\d")
    is_word = pc.and_not(has_letter, starts_with_number)
    is_bound = pc.match_substring_regex(cells, _BOUND)
    return bool(pc.all(pc.or_(is_word, is_bound)).as_py())


def any_match(cells: pa.Array, pattern: str) -> bool:
    """Tell whether any cell matches a regular expression."""
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


def first_true(mask: pa.Array) -> int | None:
    """Return the position of the first true value, if there is one."""
    position = pc.index(mask, True).as_py()
    return position if position >= 0 else None


def may_be_rounded(floats: pa.Array) -> bool:
    """Tell whether any of these doubles is so large that it may be a rounded integer."""
    largest = pc.max(pc.abs(floats)).as_py()
    return largest is not None and largest >= LARGEST_EXACT_INTEGER


def as_category(cells: pa.Array, notation: Notation, typed: bool = True) -> pa.DictionaryArray:
    """Return cells as a `CATEGORY`.

    A `typed` format stores text exactly. In any other, outer spaces are dropped, and cells such as
    "NA" are missing.
    """
    if cells.type != CATEGORY:
        cells = cells.cast(pa.string()).dictionary_encode()
    values = cells.dictionary
    if not typed:
        values = pc.utf8_trim_whitespace(values)
        values = _null_where(pc.is_in(pc.ascii_lower(values), pa.array(MISSING)), values)
    if notation.na_values:
        values = _without_texts(values, notation.na_values)
        numbers = _parse_all(values, notation).values
        values = _null_where(_is_among(numbers, notation.na_numbers), values)
    if values.null_count == 0 and values.equals(cells.dictionary):
        return cells
    return values.dictionary_encode().take(cells.indices)


def lossless_types(cells: pa.Array, candidates: list[pa.DataType]) -> list[pa.DataType]:
    """Return the numeric types that give the text back. None does for "007" or for 25 digits."""
    return [type_ for type_ in candidates if _survives_cast(cells, type_)]


def _survives_cast(cells: pa.Array, type_: pa.DataType) -> bool:
    try:
        numbers = cells.cast(type_)
    except pa.ArrowInvalid:
        return False
    if type_ == pa.float64():
        # Arrow writes the double 2.0 as "2".
        cells = pc.replace_substring_regex(cells, r"\.0$", "")
    is_same = pc.equal(numbers.cast(pa.string()), cells)
    return pc.all(pc.and_(is_same, pc.is_finite(numbers)), min_count=0).as_py()


def _without_thousands_marks(cells: pa.Array, decimal: str) -> pa.Array:
    point_or_comma = "," if decimal == "." else "."
    mark = f"[{_THOUSANDS_MARKS}{point_or_comma}]"
    grouped = rf"^\s*[-+−]?[1-9]\d{{0,2}}({mark}\d{{3}})+(\{decimal}\d*)?\s*$"
    ungrouped = pc.replace_substring_regex(cells, mark, "")
    cells = pc.if_else(pc.match_substring_regex(cells, grouped), ungrouped, cells)
    if decimal == ",":
        # A point that is left must make the cell text, and not pass for the decimal mark.
        cells = pc.replace_substring(cells, ".", "?")
    return cells


def _without_texts(cells: pa.Array, texts: Sequence[str]) -> pa.Array:
    is_missing = pc.is_in(pc.utf8_trim_whitespace(cells), pa.array(texts))
    return _null_where(is_missing, cells)


def _is_among(values: pa.Array, numbers: Sequence[float]) -> pa.Array:
    # Arrow's own test tells -0.0 from 0.0.
    return pa.array(np.isin(values.to_numpy(zero_copy_only=False), numbers))


def _null_where(mask: pa.Array, cells: pa.Array) -> pa.Array:
    return pc.if_else(mask, pa.scalar(None, cells.type), cells)


def _most_match(cells: pa.Array, pattern: str) -> bool:
    share = pc.mean(pc.match_substring_regex(cells, pattern)).as_py()
    return share is not None and share > 0.5


def _occurring(**masks: pa.Array) -> dict[str, pa.Array]:
    return {kind: mask for kind, mask in masks.items() if pc.any(mask).as_py()}
