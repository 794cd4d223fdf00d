"""The query takes for missing what the model's reader did."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import daskclust


@pytest.mark.parametrize("number_type", ["DOUBLE PRECISION", "REAL"])
def test_the_na_values_of_the_fit_are_missing(database, number_type, tmp_path):
    rng = np.random.default_rng(0)
    truth = np.arange(200) % 2
    frame = pd.DataFrame(rng.normal(size=(200, 2)) + 8 * truth[:, None], columns=["a", "b"])
    frame["kind"] = np.where(truth, "x", "y")
    # Rare values make a pool, into which an unknown text would fall.
    frame.loc[1:12:2, "kind"] = list("mnopqr")
    frame.loc[::5, "a"] = -99.9
    frame.loc[::3, "b"] = -99.9
    frame.loc[::4, "kind"] = " don't know"
    frame.to_parquet(tmp_path / "rows.parquet")
    rows = daskclust.read(tmp_path / "rows.parquet", na_values=[-99.9, "don't know"])
    model = daskclust.TCLUST(2, alpha=0, n_init=2, missing="partial", random_state=0).fit(rows)
    expected = model.labels_.compute()
    assert (expected == -2).sum() == 4
    assert_array_equal(model.predict(frame), expected)
    assert_array_equal(database.labels(model, frame, types={"a": number_type}), expected)
