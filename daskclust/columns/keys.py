"""Numbers that count, name or date the rows, and so say nothing of them."""

import numpy as np

from daskclust.columns.by_name import is_named_as_account, is_named_as_date, is_named_as_time
from daskclust.columns.sample import Numbers
from daskclust.maths.records import Array

# These are the years 1980 to 2100, in seconds since 1970.
EPOCH_SECONDS = (3.2e8, 4.1e9)
# Spreadsheets count days from 1900. These are the years 1927 to 2100.
SERIAL_DAYS = (10_000, 73_415)
# Dates are also written as the digits of the year, month and day.
WRITTEN_DATES = (1900_01_01, 2100_12_31)
# The number of an account or a telephone has at least six digits.
LEAST_ACCOUNT = 100_000
# So many measurements would not fill half of their range without a repeat.
FEWEST_COUNTED = 30


def key_reasons(names: list[str], numbers: Numbers, n_rows: int) -> dict[str, str]:
    """Why some of the columns are to be left out."""
    lows = numbers.quantile(0)
    highs = numbers.quantile(1)
    never_repeats = numbers.n_distinct == numbers.n_known
    reasons = {}
    for a, name in enumerate(names):
        if is_named_as_date(name) and _lies_within(lows[a], highs[a], SERIAL_DAYS, WRITTEN_DATES):
            reasons[name] = "date"
        elif is_named_as_time(name) and _is_time(lows[a], highs[a]):
            reasons[name] = "timestamp"
        elif not numbers.is_whole[a]:
            continue
        elif is_named_as_account(name) and lows[a] >= LEAST_ACCOUNT:
            reasons[name] = "named as a key"
        elif never_repeats[a] and _counts_rows(numbers.known(a), n_rows):
            reasons[name] = "row counter"
    return reasons


def _lies_within(low: float, high: float, *ranges: tuple[float, float]) -> bool:
    return any(first <= low and high <= last for first, last in ranges)


def _is_time(low: float, high: float) -> bool:
    """Whether these are seconds since 1970, or thousandths of them and so on."""
    units = (1, 1e3, 1e6, 1e9)
    return any(_lies_within(low / unit, high / unit, EPOCH_SECONDS) for unit in units)


def _counts_rows(values: Array, n_rows: int) -> bool:
    """Whether these rising values take most of the steps of a counter, which may count in tens."""
    if len(values) < FEWEST_COUNTED or values[-1] - values[0] > 2**53:
        return False
    step = np.gcd.reduce(np.diff(values).astype(np.int64))
    return bool((values[-1] - values[0]) / step < 2 * n_rows)
