"""A counter is known by its values, and a time, date or account by its name. Other numbers stay."""

import numpy as np
import pandas as pd
import pytest

from daskclust import KMeans

pytestmark = pytest.mark.filterwarnings("ignore::daskclust.DoubtfulResultWarning")

N = 3000
rng = np.random.default_rng(0)
BLOB = {"x": rng.normal(size=N), "y": rng.normal(size=N)}

COUNTERS = {
    "n": np.arange(N),
    "shuffled": rng.permutation(N) + 10_000,
    "filtered": np.sort(rng.choice(3 * N // 2, N, replace=False)).astype(float),
    "stepped": 1000 * np.arange(N),
}
MILLISECONDS = 1_700_000_000_000 + rng.integers(0, 10**10, N)
SECONDS = 1.7e9 + rng.exponential(size=N).cumsum()
WRITTEN_DAYS = 2024_01_00 + rng.integers(1, 29, N)
SERIAL_DAYS = rng.integers(44_000, 45_000, N)
ACCOUNTS = rng.integers(10**9, 10**10, N)
MEASURES = {
    "age": rng.integers(18, 90, N),
    "income": rng.lognormal(11, 1, N).round(),
    "population": rng.lognormal(20, 1, N).round(),
    "large": 1e8 * rng.normal(size=N) + 1.5e9,
    "year": rng.integers(1990, 2024, N),
    "market_cap": rng.integers(10**9, 2 * 10**9, N),
    "sentiment": rng.uniform(4e8, 3e9, N),
    "bytes": rng.integers(10**9, 6 * 10**9, N),
    "runtime": rng.integers(10**9, 3 * 10**9, N),
    "uptime_ns": rng.integers(10**9, 3 * 10**9, N),
    # These never repeat, but fill only a third of their range.
    "price": rng.choice(3 * N, N, replace=False),
}


def left_out(table, **parameters):
    model = KMeans(1, scale="auto", n_init=1, random_state=0, **parameters).fit(table)
    return model.summary()["left_out"]


def beside_a_blob(columns):
    return pd.DataFrame(BLOB | columns)


def test_a_counter_fills_half_of_its_range_in_any_order_and_step():
    assert left_out(beside_a_blob(COUNTERS | MEASURES)) == dict.fromkeys(COUNTERS, "row counter")


def test_measures_stay_though_they_are_sorted():
    assert left_out(beside_a_blob({name: np.sort(MEASURES[name]) for name in MEASURES})) == {}


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("created_at", MILLISECONDS, "timestamp"),
        ("eventTime", SECONDS, "timestamp"),
        ("day", WRITTEN_DAYS, "date"),
        ("date", SERIAL_DAYS, "date"),
        ("account_number", ACCOUNTS, "named as a key"),
        ("phone", ACCOUNTS, "named as a key"),
    ],
)
def test_a_time_a_date_or_an_account_needs_its_name(name, values, reason):
    assert left_out(beside_a_blob({name: values, "v1": values})) == {name: reason}


def test_a_name_needs_values_that_suit_it():
    columns = {
        "air_time": rng.integers(20, 600, N),
        "day": rng.integers(1, 32, N),
        "steps_per_day": SERIAL_DAYS,
        "education_num": rng.integers(0, 16, N),
        "has_phone": rng.integers(0, 16, N),
        "turkey": rng.integers(0, 16, N),
    }
    assert left_out(beside_a_blob(columns)) == {}


def test_a_long_table_is_judged_on_rows_from_all_of_it():
    n = 100_000
    level = np.append(np.arange(n // 4), rng.integers(0, n // 4, n - n // 4))
    table = pd.DataFrame({"u": rng.normal(size=n), "level": level, "n": np.arange(n)})
    assert left_out(table) == {"n": "row counter"}


def test_a_counter_stays_if_it_has_a_weight_or_too_few_columns_would_be_left():
    assert left_out(beside_a_blob({"n": np.arange(N)}), column_weights={"n": 1}) == {}
    assert left_out(pd.DataFrame({"a": range(100), "b": rng.normal(size=100)})) == {}
    notes = [f"n{i}" for i in range(N)]
    assert left_out(pd.DataFrame({"n": np.arange(N), "note": notes})) == {"note": "text"}
