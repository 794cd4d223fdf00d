"""Turn cells of text into numbers, and say what the other cells are."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING = ("", "na", "n/a", "nan", "-nan", "null", "none", "<na>", "#n/a", "#na", "\\n")
CATEGORY = pa.dictionary(pa.int32(), pa.string())
_GROUP_MARKS = " \u00a0\u202f'’"
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$"
_INFINITY = r"^[-+]?inf(inity)?$"
_SIGN = r"[-+−(\[\s\p{Z}\p{Sc}]*"
# Numbers formatted for reading ("1,200.50", "12 %", "$5"), or joined by a separator that was not split on.
_FORMATTED = rf"(?i)^{_SIGN}\d+([{_GROUP_MARKS}.]\d{{3}}|,\d{{2,3}}|[\t;|]-?\d+)*([.,]\d+)?(e[-+]?\d+)?{_SIGN}[%)\]]?$"
_LIST = r"^[\[({]\s*-?\d[-+.\deE]*([,;\s]+-?\d[-+.\deE]*)+,?\s*[\])}]$"
# The open ends and the bands of a scale: "5+", "<1", "10-19", "3 or more".
_BOUND = (
    r"(?i)^(\d+ ?\+|[<>≤≥]=? ?\d+|\d+ ?(-|–|to) ?\d+|\d+ ?(or |and )?(more|less|over|under|plus))$"
)
_MONTH = r"[^\d\s[:punct:]]{3,9}"  # a class of all letters takes milliseconds to compile
_DATE = rf"^(\d{{4}}-\d\d\b|\d{{1,4}}[-/. ](\d\d?|{_MONTH})[-/. ]+\d{{2,4}}|{_MONTH}\.? \d\d?, \d{{4}}|\d\d?:\d\d)"


@dataclass(frozen=True)
class Notation:
    """How a file writes its numbers.

    `decimal` is the mark that the user stated, which makes it safe to drop marks between thousands.
    `either_mark` accepts a decimal comma as well as a point.
    """

    decimal: str | None = None
    either_mark: bool = False
    na_values: tuple[str, ...] = ()

    @property
    def na_numbers(self) -> tuple[float, ...]:
        """The numbers among `na_values`. They are missing however a file writes them: -999 or -999.0."""
        values, _ = parse(pa.array(self.na_values, pa.string()), Notation(either_mark=True))
        numbers = values.drop_null().to_pylist()
        # A float32 column holds the nearest value that it can, which still prints as the number.
        with np.errstate(over="ignore"):
            narrow = [float(np.float32(n)) for n in numbers if float(str(np.float32(n))) == n]
        return tuple({*numbers, *narrow})


def parse(cells: pa.Array, notation: Notation) -> tuple[pa.Array, dict[str, pa.Array]]:
    """Read cells as the nearest doubles.

    Returns the values, null where a cell is missing or text, and a mask for each kind of cell that occurs:
    "number", "infinity", "boolean" and "text".
    """
    if notation.na_values:
        cells = _without(
            cells, pc.is_in(pc.utf8_trim_whitespace(cells), pa.array(notation.na_values))
        )
    if notation.decimal is not None:
        cells = _ungrouped(cells, notation.decimal)
    if notation.decimal == "," or notation.either_mark:
        cells = pc.replace_substring(cells, ",", ".")
    # A cast that fails is slow, so a few cells are tried first.
    with suppress(pa.ArrowInvalid):
        cells[:16].cast(pa.float64())
        values = cells.cast(pa.float64())
        return values, _occurring(number=pc.is_finite(values), infinity=pc.is_inf(values))

    cells = pc.replace_substring(pc.ascii_lower(pc.utf8_trim_whitespace(cells)), "−", "-")
    cells = _without(cells, pc.is_in(cells, pa.array(MISSING)))
    number = pc.match_substring_regex(cells, _NUMBER)
    infinity = pc.match_substring_regex(cells, _INFINITY)
    boolean = pc.is_in(cells, pa.array(["true", "false"]))
    other = pc.invert(pc.or_(number, infinity))
    values = pc.if_else(
        boolean, pc.equal(cells, "true").cast("float64"), _without(cells, other).cast("float64")
    )
    return values, _occurring(
        number=number, infinity=infinity, boolean=boolean, text=pc.and_not(other, boolean)
    )


def may_hold_numbers(cells: pa.Array) -> bool:
    """A quick look, which spares columns of text the whole of `parse`."""
    pattern = rf"^[\s\p{{Z}}]*[-+−]?[\d.,][\d.,{_GROUP_MARKS}]*([eE][-+]?\d+)?[\s\p{{Z}}]*$"
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


def describe(text: pa.Array) -> str:
    """What cells that are not numbers hold: "date", "lists as text", "formatted" (numbers with signs) or "text"."""
    text = pc.utf8_trim_whitespace(text)
    patterns = {"date": _DATE, "lists as text": _LIST, "text": _BOUND, "formatted": _FORMATTED}
    return next((kind for kind, pattern in patterns.items() if _most_match(text, pattern)), "text")


def are_dates(text: pa.Array) -> bool:
    """Whether most of these cells are dates or times of day."""
    return _most_match(text, _DATE)


def _most_match(text: pa.Array, pattern: str) -> bool:
    return (pc.mean(pc.match_substring_regex(text, pattern)).as_py() or 0) > 0.5


def are_bounds(text: pa.Array) -> bool:
    """Whether all these cells are such as "5+" or "10-19"."""
    return pc.all(pc.match_substring_regex(text, _BOUND)).as_py()


def are_words(text: pa.Array) -> bool:
    """Whether all these cells may be answers: none is a mere sign, such as "?", or a number in some notation."""
    is_word = pc.and_not(
        pc.match_substring_regex(text, r"\pL"), pc.match_substring_regex(text, r"^\W*\d")
    )
    return pc.all(pc.or_(is_word, pc.match_substring_regex(text, _BOUND))).as_py()


def encode(
    cells: pa.Array, na_values: Sequence[str] = (), typed: bool = True
) -> pa.DictionaryArray:
    """Cells as a `CATEGORY`. Unless their format is `typed`, outer spaces go, and the usual marks are missing."""
    if cells.type != CATEGORY:
        cells = cells.cast(pa.string()).dictionary_encode()
    values = cells.dictionary
    if not typed:
        values = pc.utf8_trim_whitespace(values)
        values = _without(values, pc.is_in(pc.ascii_lower(values), pa.array(MISSING)))
    if na_values:
        values = _without(values, pc.is_in(pc.utf8_trim_whitespace(values), pa.array(na_values)))
    if values.null_count == 0 and values.equals(cells.dictionary):
        return cells
    return values.dictionary_encode().take(cells.indices)


def lossless_types(cells: pa.Array, candidates: list[pa.DataType]) -> list[pa.DataType]:
    """Those numeric types that give the cells' text back, as none does for "007" or a 25-digit key."""

    def survives(type_: pa.DataType) -> bool:
        try:
            numbers = cells.cast(type_)
        except pa.ArrowInvalid:
            return False
        written = pc.replace_substring_regex(cells, r"\.0$", "") if type_ == pa.float64() else cells
        same = pc.and_(pc.equal(numbers.cast(pa.string()), written), pc.is_finite(numbers))
        return pc.all(same, min_count=0).as_py()

    return [type_ for type_ in candidates if survives(type_)]


def _ungrouped(cells: pa.Array, decimal: str) -> pa.Array:
    other = "," if decimal == "." else "."
    marks = f"[{_GROUP_MARKS}{other}]"
    grouped = rf"^\s*[-+−]?[1-9]\d{{0,2}}({marks}\d{{3}})+(\{decimal}\d*)?\s*$"
    bare = pc.replace_substring_regex(cells, marks, "")
    cells = pc.if_else(pc.match_substring_regex(cells, grouped), bare, cells)
    # Where the comma is the decimal mark, a point that is left makes the cell text.
    return pc.replace_substring(cells, ".", "?") if decimal == "," else cells


def _without(cells: pa.Array, mask: pa.Array) -> pa.Array:
    return pc.if_else(mask, pa.scalar(None, cells.type), cells)


def _occurring(**masks: pa.Array) -> dict[str, pa.Array]:
    return {kind: mask for kind, mask in masks.items() if pc.any(mask).as_py()}
