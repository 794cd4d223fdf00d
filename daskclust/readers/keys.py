"""Tell the numeric columns that name or date a row from those that measure it, by a table's first rows."""

import re
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa

_SAMPLE_ROWS, _SAMPLE_CELLS = 20_000, 4_000_000
# Counters may start again in each file, so a second file is looked at only while the sample is this small.
_TOO_FEW_ROWS = 100
# With fewer rows, any pattern in the values may be chance, or a small example. Only names count then.
_LEAST_ROWS = 30

_KEY_NAME = re.compile(
    r"(?i:^(index|idx|row|row[ _.]?(no|nr|num|number|index|idx)|zip|zip[ _]?code|post(al)?[ _]?code)$"
    r"|(^|[\W_])(id|key|uid|pk)$|^id[\W_]"
    r"|^(user|customer|order|product|item|session|row|obj|object|record|sample|patient)id$)|[a-z]I[dD]$"
)
_TIME_NAME = re.compile(r"(?i:time|epoch|date|created|updated|(^|[\W_])(t|ts|dt|at)$)")
_AMOUNT_NAME = re.compile(r"(?i:price|amount|cost|total|count|size|weight|distance|score|value)")
# Seconds since 1970. A column that is named as a time may span more years: 1980 to 2100, not 2000 to 2040.
_NAMED_EPOCHS, _EPOCHS = (3.2e8, 4.1e9), (9.4e8, 2.2e9)


class FirstRows:
    """The first rows of a table: its numbers, and a hash of each cell of its text."""

    def __init__(self) -> None:
        self._numbers: dict[str, list[np.ndarray]] = defaultdict(list)
        self._texts: dict[str, list[np.ndarray]] = defaultdict(list)
        self._n_rows, self._file = 0, object()

    def wanted(self, file: object, n_columns: int) -> int:
        """How many more rows of a file to `add`."""
        if file is not self._file and self._n_rows >= _TOO_FEW_ROWS:
            return 0
        self._file = file
        return max(min(_SAMPLE_ROWS, _SAMPLE_CELLS // max(n_columns, 1)) - self._n_rows, 0)

    def add(self, columns: Mapping[str, pa.Array]) -> None:
        """Note the same rows of some columns, each of integers, floats or text."""
        for name, cells in columns.items():
            if pa.types.is_string(cells.type):
                hashes = pd.util.hash_array(cells.fill_null("").to_numpy(zero_copy_only=False))
                self._texts[name].append(hashes)
            else:
                self._numbers[name].append(cells.to_numpy(zero_copy_only=False))
        self._n_rows += max(map(len, columns.values()), default=0)

    def reason_to_leave_out(self, name: str) -> str | None:
        """Return "timestamp", "row counter" or "key", or None for a column that may be a measurement."""
        column = np.concatenate(self._numbers.get(name) or [np.empty(0)])
        present = np.isfinite(column)
        if not (values := column[present]).size:
            return None
        # Large floats are all whole numbers, so there that says nothing.
        exact = values.dtype.kind != "f" or np.abs(values).max() < 2.0 ** (np.finfo(values.dtype).nmant + 1)
        whole = bool(exact and (values % 1 == 0).all())
        if _is_time(values, whole, bool(_TIME_NAME.search(name))):
            return "timestamp"
        if not whole:
            return None
        if _KEY_NAME.search(name):
            return "key"
        if len(values) < _LEAST_ROWS:
            return None
        n_distinct, span = len(np.unique(values)), float(values.max()) - float(values.min()) + 1
        if n_distinct == len(values):
            span /= float(np.gcd.reduce(np.diff(np.sort(values)).astype(np.uint64)))  # it may count in tens
            # Measurements in so narrow a range would have met this many times, however they are spread.
            if len(values) ** 2 / (2 * span) >= _LEAST_ROWS / 2:
                return "row counter"
            return "key" if span > 2**60 else None  # hashes
        texts = [np.concatenate(parts) for parts in self._texts.values()]
        texts = [text[present] for text in texts if len(text) == len(column)]
        many_and_close = n_distinct >= max(500, span / 8) and not _AMOUNT_NAME.search(name)
        return "key" if many_and_close and any(_is_code_for(values, text) for text in texts) else None


def _is_time(values: np.ndarray, whole: bool, named: bool) -> bool:
    """Whether these are seconds, or thousandths of them and so on, since 1970; or dates such as 20240131."""
    if not (named or (len(values) >= _LEAST_ROWS and (whole or (values[1:] >= values[:-1]).all()))):
        return False
    low, high = float(values.min()), float(values.max())
    first, last = _NAMED_EPOCHS if named else _EPOCHS
    if any(first * unit <= low and high <= last * unit for unit in (1, 1e3, 1e6, 1e9)):
        return True
    if not (whole and low >= 1900_01_01 and high <= 2100_12_31):
        return False
    return bool(
        np.isin(values // 100 % 100, range(1, 13)).all() and np.isin(values % 100, range(1, 32)).all()
    )


def _is_code_for(values: np.ndarray, text: np.ndarray) -> bool:
    """Whether a number stands for some text, as a flight's number does for its destination.

    Rows with the same number then mostly have the same text, and rows with the next number mostly do not.
    A measurement says as much about its neighbours as about itself.
    """
    order = np.argsort(values, kind="stable")
    steps, agree = np.diff(values[order]), text[order][1:] == text[order][:-1]
    same, next_ = agree[steps == 0], agree[steps == 1]
    return min(len(same), len(next_)) >= 100 and same.mean() > 0.7 and same.mean() - next_.mean() > 0.5
