"""Tell the columns that name or date a row from those that describe it.

The rules look at the columns' names and at a sample of rows.
"""

import re
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from daskclust.io.readers.tables.cells import are_dates

# Text with more distinct values than this is no category.
MOST_VALUES = 1000
# The sample has about this many rows.
SAMPLE_ROWS = 20_000
# The sample of a wide table has fewer rows, so as to stay near this many cells.
_SAMPLE_CELLS = 4_000_000
# Rows are sampled in runs of this many, in which a counter shows its steps in any long table.
_RUN_ROWS = 64
# With fewer rows than this, any pattern in the values may be chance, and only names count.
_LEAST_ROWS = 30

# The patterns below match a name's words, in lower case with a space between them.
# Whole numbers or text with such a name are keys.
_KEY_NAME = re.compile(
    r"^(index|idx|row( ?(no|nr|num|number|index|idx))?|zip( ?code)?|post(al)? ?code)$|^id "
    r"|\b(id|key|uid|uuid|guid|pk|fk|sk)$"
    r"|\b(user|cust|customer|order|product|part|supp|store|nation|region|item|session|row|obj"
    r"|object|record|sample|patient|account)(id|key)$"
)
# Such a name may also be that of a count or a flag, so the values must look like keys too.
_NUMBER_NAME = re.compile(
    r"(number|phone|\b(no|nr|num|code|account|acct|mobile|tel|fax|ssn|ean|isbn|sku))$"
)
# A column with such a name may hold times since 1970.
_TIME_NAME = re.compile(
    r"(time|timestamp|date|\b(epoch|created|updated|modified))\b|\b(t|ts|dt|at)$"
)
# A column with such a name may hold a spreadsheet's dates.
_DATE_NAME = re.compile(r"\b(date|datetime|dob|birthdate)\b|^day$")
# A column with such a name is a measurement, even if its values look like times or counters.
_AMOUNT_NAME = re.compile(
    r"\b(price|amount|cost|total|count|size|weight|mass|distance|score|value|cap|income|salary"
    r"|revenue|sale|balance|rent|volume|area|population|byte|gram|kg|cent|usd|eur)s?\b|^[xyz]$"
)
# These seconds since 1970 are the years 2000 to 2040.
_EPOCHS = (9.4e8, 2.2e9)
# A column that is named as a time may span more years, from 1980 to 2100.
_NAMED_EPOCHS = (3.2e8, 4.1e9)
# Spreadsheets count days from 1900. These are the years 1927 to 2100.
_SERIAL_DAYS = (10_000, 73_415)


def reasons_to_leave_out(sample: pd.DataFrame) -> dict[Any, str]:
    """Find the columns that name or date a row, or hold free text.

    Parameters
    ----------
    sample : pandas.DataFrame
        A table, or about `SAMPLE_ROWS` rows from all over it. Their order does not matter, but a
        counter in a very long table is found only if some of them are consecutive.

    Returns
    -------
    dict
        For each such column, "key", "row counter", "timestamp", "date" or "text". Some column is
        always left.
    """
    numbers = {}
    text_codes = {}
    reasons = {}
    for name, column in sample.items():
        if column.dtype.kind in "iuf":
            numbers[name] = _as_numpy(column)
            continue
        reason, codes = _judge_other_column(name, column)
        if reason is not None:
            reasons[name] = reason
        if codes is not None:
            text_codes[name] = codes
    n_columns = sample.shape[1]
    reasons |= _numeric_keys(numbers, text_codes.values(), n_columns - len(reasons))
    if len(reasons) == n_columns:
        # With nothing else left, the user can only have meant the numbers, or else the text.
        for name in list(numbers or reasons):
            del reasons[name]
    return {name: reasons[name] for name in sample.columns if name in reasons}


def is_named_as_key(name: Hashable) -> bool:
    """Tell whether a column has a name such as `user_id`, `ProductKey` or `zip`."""
    return bool(_KEY_NAME.search(_words(name)))


class _SampledRows(NamedTuple):
    """Some rows of the file with this number, and the random number that each row drew."""

    file: int
    draws: np.ndarray
    columns: dict[str, pa.Array]

    def below(self, share: float) -> "_SampledRows":
        """Return the rows that drew less than `share`."""
        rows = np.flatnonzero(self.draws < share)
        columns = {name: cells.take(rows) for name, cells in self.columns.items()}
        return _SampledRows(self.file, self.draws[rows], columns)

    def numbers(self, name: str) -> np.ndarray:
        """Return a column's numbers. They are missing if these rows have none."""
        if name not in self.columns or self.columns[name].type == pa.string():
            return np.full(len(self.draws), np.nan)
        return self.columns[name].to_numpy(zero_copy_only=False)


class Sample:
    """Rows drawn evenly from all that a reader offers.

    Each run of rows draws a random number, and stays while that is below the share of the rows
    for which there is room. The share falls as more rows are offered.
    """

    def __init__(self) -> None:
        self._parts: list[_SampledRows] = []
        self._file_numbers: dict[object, int] = {}
        self._random = np.random.default_rng(0)
        self._share = 1.0

    def add(self, file: object, columns: Mapping[str, pa.Array]) -> None:
        """Offer the same rows of some columns, each of integers, floats or text."""
        n_rows = max(map(len, columns.values()), default=0)
        draws = self._random.random(n_rows // _RUN_ROWS + 1).repeat(_RUN_ROWS)[:n_rows]
        file_number = self._file_numbers.setdefault(file, len(self._file_numbers))
        self._parts += self._thinned([_SampledRows(file_number, draws, dict(columns))])

        room = min(SAMPLE_ROWS, _SAMPLE_CELLS // max(len(columns), 1))
        room = max(room, _RUN_ROWS)
        if sum(len(part.draws) for part in self._parts) > 2 * room:
            all_draws = np.concatenate([part.draws for part in self._parts])
            self._share = np.sort(all_draws)[room]
            self._parts = self._thinned(self._parts)

    def text(self, name: str) -> pa.ChunkedArray:
        """Return the sampled cells of a column of text."""
        arrays = [part.columns[name] for part in self._parts if name in part.columns]
        texts = [array for array in arrays if array.type == pa.string()]
        return pa.chunked_array(texts, pa.string())

    def keys(self, numeric: Iterable[str], n_features: int) -> dict[str, str]:
        """Return reasons to leave out some `numeric` columns, of a table with `n_features`."""
        if not self._parts:
            return {}
        files = np.concatenate([np.full(len(part.draws), part.file) for part in self._parts])
        numbers = {
            name: np.concatenate([part.numbers(name) for part in self._parts]) for name in numeric
        }
        # A counter may start again in each file, so it is also looked for in the commonest one.
        in_one_file = files == np.bincount(files).argmax()
        one_file = None if in_one_file.all() else in_one_file
        return _numeric_keys(numbers, self._text_codes(len(files)), n_features, one_file)

    def _thinned(self, parts: list[_SampledRows]) -> list[_SampledRows]:
        return [part.below(self._share) for part in parts if (part.draws < self._share).any()]

    def _text_codes(self, n_rows: int) -> list[np.ndarray]:
        """Return the codes of each column that is text in all of the sampled rows."""
        codes = []
        for name in self._parts[0].columns:
            text = self.text(name)
            if len(text) == n_rows:
                encoded = text.fill_null("").combine_chunks().dictionary_encode()
                codes.append(encoded.indices.to_numpy())
        return codes


def _words(name: Hashable) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", str(name))
    return spaced.lower().strip()


def _as_numpy(column: pd.Series) -> np.ndarray:
    """Return a column's numbers. Integers stay exact unless some are missing."""
    if isinstance(column.dtype, np.dtype) or not column.hasnans:
        return np.asarray(column.array, getattr(column.dtype, "numpy_dtype", None))
    return column.array.to_numpy(float, na_value=np.nan)


def _judge_other_column(name: Hashable, column: pd.Series) -> tuple[str | None, np.ndarray | None]:
    """Return any reason to leave out a column that holds no numbers, and its codes if text."""
    if column.dtype.kind == "M" or isinstance(column.dtype, pd.PeriodDtype):
        return "date", None
    if column.dtype.kind not in "OUS":
        return None, None
    try:
        codes, values = pd.factorize(column)
    except (TypeError, pa.ArrowException):
        # The cells are lists, which may be vectors.
        return None, None
    first_values = np.asarray(values[:MOST_VALUES], object)
    kind = pd.api.types.infer_dtype(first_values)
    if kind in ("date", "datetime", "time"):
        return "date", None
    if kind != "string":
        return None, None
    if is_named_as_key(name):
        return "key", codes
    if are_dates(pa.array(first_values, pa.string())):
        return "date", codes
    if len(values) > MOST_VALUES:
        return "text", codes
    return None, codes


def _numeric_keys(
    numbers: Mapping[Any, np.ndarray],
    text_codes: Collection[np.ndarray],
    n_features: int,
    one_file: np.ndarray | None = None,
) -> dict[Any, str]:
    """Return reasons to leave out some numeric columns.

    `text_codes` has the codes of the text in the same rows, and `one_file` masks one file's rows.
    """
    reasons = {}
    for name, column in numbers.items():
        reason = _judge_numbers(_words(name), column, text_codes, one_file)
        if reason is not None:
            reasons[name] = reason
    # In a small example of a column or two, values such as 0 to 99 are the data.
    is_narrow = n_features - len(reasons) < 2
    is_short = all(len(column) <= MOST_VALUES for column in numbers.values())
    if is_narrow and is_short:
        return {name: reason for name, reason in reasons.items() if reason != "row counter"}
    return reasons


class _Numbers(NamedTuple):
    """The finite values of a column, and their range."""

    values: np.ndarray
    low: float
    high: float
    are_whole: bool

    def lie_within(self, low: float, high: float) -> bool:
        """Tell whether all the values are in a range."""
        return low <= self.low and self.high <= high


def _summarised(values: np.ndarray) -> _Numbers:
    low = float(values.min())
    high = float(values.max())
    are_whole = True
    if values.dtype.kind == "f":
        # Large floats are all whole numbers, so there that says nothing.
        could_have_fractions = max(-low, high) < 2.0 ** (np.finfo(values.dtype).nmant + 1)
        are_whole = could_have_fractions and low % 1 == 0 and (values == np.rint(values)).all()
    return _Numbers(values, low, high, bool(are_whole))


def _judge_numbers(
    words: str,
    column: np.ndarray,
    text_codes: Collection[np.ndarray],
    one_file: np.ndarray | None,
) -> str | None:
    """Return any reason to leave out a numeric column whose name has these words."""
    present = np.isfinite(column)
    if not present.any():
        return None
    numbers = _summarised(column if present.all() else column[present])
    is_amount = bool(_AMOUNT_NAME.search(words))
    if not is_amount:
        reason = _date_or_timestamp(words, numbers)
        if reason is not None:
            return reason
    if not numbers.are_whole:
        return None
    if _KEY_NAME.search(words):
        return "key"
    if is_amount:
        return None
    if _is_account_number(words, numbers):
        return "key"
    return _counter_or_key(numbers, column, present, text_codes, one_file)


def _date_or_timestamp(words: str, numbers: _Numbers) -> str | None:
    if _DATE_NAME.search(words) and numbers.lie_within(*_SERIAL_DAYS):
        return "date"
    is_named = bool(_TIME_NAME.search(words))
    if not is_named and len(numbers.values) < _LEAST_ROWS:
        return None
    if _are_times_since_1970(numbers, is_named) or _are_dates_in_digits(numbers):
        return "timestamp"
    return None


def _are_times_since_1970(numbers: _Numbers, is_named: bool) -> bool:
    """Tell whether these are seconds since 1970, or thousandths of them, and so on."""
    first, last = _NAMED_EPOCHS if is_named else _EPOCHS
    in_range = any(numbers.lie_within(first * unit, last * unit) for unit in (1, 1e3, 1e6, 1e9))
    # Ten years add a fifth to such a time, whereas amounts of that size vary by much more.
    return in_range and (is_named or numbers.high < 1.2 * numbers.low)


def _are_dates_in_digits(numbers: _Numbers) -> bool:
    """Tell whether these are dates such as 20240131."""
    if not (numbers.are_whole and numbers.lie_within(1900_01_01, 2100_12_31)):
        return False
    months = numbers.values // 100 % 100
    days = numbers.values % 100
    return bool(np.isin(months, range(1, 13)).all() and np.isin(days, range(1, 32)).all())


def _is_account_number(words: str, numbers: _Numbers) -> bool:
    # Numbers of accounts and telephones are long, and differ by a digit at most in their length.
    are_long_and_alike = numbers.low >= 100_000 and numbers.high < 100 * numbers.low
    return are_long_and_alike and bool(_NUMBER_NAME.search(words))


def _counter_or_key(
    numbers: _Numbers,
    column: np.ndarray,
    present: np.ndarray,
    text_codes: Collection[np.ndarray],
    one_file: np.ndarray | None,
) -> str | None:
    """Judge whole numbers by their values alone. They are the `present` cells of the `column`."""
    values = numbers.values
    if len(values) < _LEAST_ROWS:
        return None
    if _is_counter(values):
        return "row counter"
    if one_file is not None and _is_counter(column[present & one_file]):
        return "row counter"
    n_distinct = len(pd.unique(values))
    span = numbers.high - numbers.low
    if n_distinct == len(values):
        are_hashes = span > 2**60
        return "key" if are_hashes else None
    are_many_and_close = n_distinct >= max(500, span / 8)
    if are_many_and_close and any(_is_code_for(values, codes[present]) for codes in text_codes):
        return "key"
    return None


def _is_counter(values: np.ndarray) -> bool:
    """Tell whether whole numbers never repeat, though many are one step apart.

    Among measurements, however they are spread, two are equal half as often as they are one step
    apart.
    """
    steps = np.diff(np.sort(values)).astype(np.uint64)
    if not (steps.size and steps.all()):
        return False
    # A counter may count in tens.
    unit = np.gcd.reduce(steps)
    return bool(np.sum(steps == unit) >= _LEAST_ROWS - 1)


def _is_code_for(values: np.ndarray, text: np.ndarray) -> bool:
    """Tell whether a number stands for some text, as a flight's number does for its destination.

    Rows with the same number then mostly have the same text, and rows with the next number mostly
    do not. A measurement says as much about its neighbours as about itself.
    """
    # Where the text is about as varied, the number may be a property of what the text names.
    if 4 * len(pd.unique(text)) > len(pd.unique(values)):
        return False
    tie_breaks = np.random.default_rng(0).permutation(len(values))
    order = np.lexsort((tie_breaks, values))
    steps = np.diff(values[order])
    has_same_text = text[order][1:] == text[order][:-1]
    at_same_number = has_same_text[steps == 0]
    at_next_number = has_same_text[steps == 1]
    if min(len(at_same_number), len(at_next_number)) < 100:
        return False
    return at_same_number.mean() > 0.7 and at_same_number.mean() - at_next_number.mean() > 0.5
