"""Tell the columns that name or date a row from those that describe it, by their names and a sample of rows."""

import re
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from daskclust.io.readers.cells import are_dates

# Text with more distinct values than this is no category.
MOST_VALUES = 1000
SAMPLE_ROWS = 20_000
_SAMPLE_CELLS = 4_000_000
# Rows are sampled in runs, in which a counter shows its steps however long the table is.
_RUN_ROWS = 64
# With fewer rows, any pattern in the values may be chance, or a small example. Only names count then.
_LEAST_ROWS = 30

# These patterns match a name's words, in lower case with a space between them.
_KEY_NAME = re.compile(
    r"^(index|idx|row( ?(no|nr|num|number|index|idx))?|zip( ?code)?|post(al)? ?code)$|^id "
    r"|\b(id|key|uid|uuid|guid|pk|fk|sk)$"
    r"|\b(user|cust|customer|order|product|part|supp|store|nation|region|item|session|row|obj|object|record"
    r"|sample|patient|account)(id|key)$"
)
# Such a name may also be that of a count or a flag, so the values must look like keys too.
_NUMBER_NAME = re.compile(
    r"(number|phone|\b(no|nr|num|code|account|acct|mobile|tel|fax|ssn|ean|isbn|sku))$"
)
_TIME_NAME = re.compile(
    r"(time|timestamp|date|\b(epoch|created|updated|modified))\b|\b(t|ts|dt|at)$"
)
_DATE_NAME = re.compile(r"\b(date|datetime|dob|birthdate)\b|^day$")
_AMOUNT_NAME = re.compile(
    r"\b(price|amount|cost|total|count|size|weight|mass|distance|score|value|cap|income|salary|revenue|sale"
    r"|balance|rent|volume|area|population|byte|gram|kg|cent|usd|eur)s?\b|^[xyz]$"
)
# Seconds since 1970. A column that is named as a time may span more years: 1980 to 2100, not 2000 to 2040.
_NAMED_EPOCHS, _EPOCHS = (3.2e8, 4.1e9), (9.4e8, 2.2e9)
# Spreadsheets count days from 1900. These are the years 1927 to 2100.
_SERIAL_DAYS = (10_000, 73_415)


def reasons_to_leave_out(sample: pd.DataFrame) -> dict[Any, str]:
    """Find the columns that name or date a row, or hold free text.

    Parameters
    ----------
    sample : pandas.DataFrame
        A table, or about `SAMPLE_ROWS` rows from all over it. Their order does not matter, but a counter in a
        very long table is found only if some of them are consecutive.

    Returns
    -------
    dict
        For each such column, "key", "row counter", "timestamp", "date" or "text". Some column is always left.
    """
    numbers, texts, reasons = {}, {}, {}
    for name, column in sample.items():
        if column.dtype.kind in "iuf":
            cells = column.array
            exact = isinstance(column.dtype, np.dtype) or not column.hasnans
            dtype = getattr(column.dtype, "numpy_dtype", None)
            numbers[name] = (
                np.asarray(cells, dtype) if exact else cells.to_numpy(float, na_value=np.nan)
            )
        elif column.dtype.kind == "M" or isinstance(column.dtype, pd.PeriodDtype):
            reasons[name] = "date"
        elif column.dtype.kind in "OUS":
            try:
                codes, values = pd.factorize(column)
            except (TypeError, pa.ArrowException):  # lists, which may be vectors
                continue
            kind = pd.api.types.infer_dtype(top := np.asarray(values[:MOST_VALUES], object))
            if kind in ("date", "datetime", "time"):
                reasons[name] = "date"
            elif kind == "string":
                texts[name] = codes
                if is_named_as_key(name):
                    reasons[name] = "key"
                elif are_dates(pa.array(top, pa.string())):
                    reasons[name] = "date"
                elif len(values) > MOST_VALUES:
                    reasons[name] = "text"
    reasons |= _numeric_keys(numbers, texts.values(), sample.shape[1] - len(reasons))
    if len(reasons) == sample.shape[1]:  # then they are all that the user can have meant
        reasons = {name: why for name, why in reasons.items() if numbers and name not in numbers}
    return {name: reasons[name] for name in sample.columns if name in reasons}


def is_named_as_key(name: Hashable) -> bool:
    """Whether a column has a name such as `user_id`, `ProductKey` or `zip`."""
    return bool(_KEY_NAME.search(_words(name)))


class Sample:
    """Rows drawn evenly from all that a reader shows it: their numbers, and their text."""

    def __init__(self) -> None:
        self._parts: list[tuple[int, np.ndarray, dict[str, pa.Array]]] = []
        self._files: dict[object, int] = {}
        self._random, self._share = np.random.default_rng(0), 1.0

    def add(self, file: object, columns: Mapping[str, pa.Array]) -> None:
        """Offer the same rows of some columns, each of integers, floats or text."""
        n_rows = max(map(len, columns.values()), default=0)
        # Each run draws a number, and stays while that is below the share of the rows for which there is room.
        draws = self._random.random(n_rows // _RUN_ROWS + 1).repeat(_RUN_ROWS)[:n_rows]
        self._parts += self._thinned(
            [(self._files.setdefault(file, len(self._files)), draws, dict(columns))]
        )
        room = max(min(SAMPLE_ROWS, _SAMPLE_CELLS // max(len(columns), 1)), _RUN_ROWS)
        if sum(len(draws) for _, draws, _ in self._parts) > 2 * room:
            self._share = np.sort(np.concatenate([draws for _, draws, _ in self._parts]))[room]
            self._parts = self._thinned(self._parts)

    def _thinned(self, parts: list[Any]) -> list[Any]:
        return [
            (file, draws[rows], {name: cells.take(rows) for name, cells in columns.items()})
            for file, draws, columns in parts
            if len(rows := np.flatnonzero(draws < self._share))
        ]

    def text(self, name: str) -> pa.ChunkedArray:
        """The sampled cells of a column of text."""
        parts = [columns[name] for _, _, columns in self._parts if name in columns]
        return pa.chunked_array([part for part in parts if part.type == pa.string()], pa.string())

    def keys(self, numeric: Iterable[str], n_features: int) -> dict[str, str]:
        """The reasons to leave out some of the `numeric` columns, which are among `n_features` in all."""
        if not self._parts:
            return {}
        files = np.concatenate([np.full(len(draws), file) for file, draws, _ in self._parts])
        numbers = {
            name: np.concatenate([
                columns[name].to_numpy(zero_copy_only=False)
                if name in columns and columns[name].type != pa.string()
                else np.full(len(draws), np.nan)
                for _, draws, columns in self._parts
            ])
            for name in numeric
        }  # fmt: skip
        texts = (text for name in self._parts[0][2] if len(text := self.text(name)) == len(files))
        codes = [
            text.fill_null("").combine_chunks().dictionary_encode().indices.to_numpy()
            for text in texts
        ]
        # A counter may start again in each file.
        one_file = files == np.bincount(files).argmax()
        return _numeric_keys(numbers, codes, n_features, None if one_file.all() else one_file)


def _words(name: Hashable) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", str(name))
    return spaced.lower().strip()


def _numeric_keys(
    numbers: Mapping[Any, np.ndarray],
    texts: Iterable[np.ndarray],
    n_features: int,
    one_file: np.ndarray | None = None,
) -> dict[Any, str]:
    """The reasons to leave out some numeric columns. `texts` has the codes of the text in the same rows."""
    reasons = {
        name: why
        for name, each in numbers.items()
        if (why := _reason(_words(name), each, texts, one_file))
    }
    # In a small example of a column or two, values such as 0 to 99 are the data.
    if n_features - len(reasons) < 2 and all(len(each) <= MOST_VALUES for each in numbers.values()):
        return {name: why for name, why in reasons.items() if why != "row counter"}
    return reasons


def _reason(
    words: str, column: np.ndarray, texts: Iterable[np.ndarray], one_file: np.ndarray | None
) -> str | None:
    present = np.isfinite(column)
    if not (values := column if present.all() else column[present]).size:
        return None
    low, high, amount = float(values.min()), float(values.max()), bool(_AMOUNT_NAME.search(words))
    # Large floats are all whole numbers, so there that says nothing.
    whole = values.dtype.kind != "f" or bool(
        low % 1 == 0
        and max(-low, high) < 2.0 ** (np.finfo(values.dtype).nmant + 1)
        and (values == np.rint(values)).all()
    )
    if (
        _DATE_NAME.search(words)
        and not amount
        and _SERIAL_DAYS[0] <= low
        and high <= _SERIAL_DAYS[1]
    ):
        return "date"
    if not amount and _is_time(values, low, high, whole, bool(_TIME_NAME.search(words))):
        return "timestamp"
    if not whole:
        return None
    if _KEY_NAME.search(words):
        return "key"
    if amount:
        return None
    # Numbers of accounts and telephones are long, and differ by a digit at most in their length.
    if _NUMBER_NAME.search(words) and low >= 100_000 and high < 100 * low:
        return "key"
    if len(values) < _LEAST_ROWS:
        return None
    if _is_counter(values) or (one_file is not None and _is_counter(column[present & one_file])):
        return "row counter"
    n_distinct = len(pd.unique(values))
    if n_distinct == len(values):
        return "key" if high - low > 2**60 else None  # hashes
    many_and_close = n_distinct >= max(500, (high - low) / 8)
    return (
        "key"
        if many_and_close and any(_is_code_for(values, text[present]) for text in texts)
        else None
    )


def _is_time(values: np.ndarray, low: float, high: float, whole: bool, named: bool) -> bool:
    """Whether these are seconds, or thousandths of them and so on, since 1970; or dates such as 20240131."""
    if not named and len(values) < _LEAST_ROWS:
        return False
    first, last = _NAMED_EPOCHS if named else _EPOCHS
    # Ten years add a fifth to such a time, whereas amounts of that size vary by much more.
    in_range = any(first * unit <= low and high <= last * unit for unit in (1, 1e3, 1e6, 1e9))
    if in_range and (named or high < 1.2 * low):
        return True
    if not (whole and low >= 1900_01_01 and high <= 2100_12_31):
        return False
    return bool(
        np.isin(values // 100 % 100, range(1, 13)).all()
        and np.isin(values % 100, range(1, 32)).all()
    )


def _is_counter(values: np.ndarray) -> bool:
    """Whether whole numbers never repeat, though many are one step apart.

    Among measurements, however they are spread, two are equal half as often as they are one step apart.
    """
    steps = np.diff(np.sort(values)).astype(np.uint64)
    if not (steps.size and steps.all()):
        return False
    return bool(np.sum(steps == np.gcd.reduce(steps)) >= _LEAST_ROWS - 1)  # it may count in tens


def _is_code_for(values: np.ndarray, text: np.ndarray) -> bool:
    """Whether a number stands for some text, as a flight's number does for its destination.

    Rows with the same number then mostly have the same text, and rows with the next number mostly do not.
    A measurement says as much about its neighbours as about itself.
    """
    # Where the text is about as varied, the number may instead be a property of what the text names.
    if 4 * len(pd.unique(text)) > len(pd.unique(values)):
        return False
    order = np.lexsort((np.random.default_rng(0).permutation(len(values)), values))
    steps, agree = np.diff(values[order]), text[order][1:] == text[order][:-1]
    same, next_ = agree[steps == 0], agree[steps == 1]
    return (
        min(len(same), len(next_)) >= 100 and same.mean() > 0.7 and same.mean() - next_.mean() > 0.5
    )
