"""The models that release 0.4.0 wrote. Never write them anew: later releases must read them.

Each file also holds a few rows, and what the model made of them when it was saved.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from daskclust import load

STORED = Path(__file__).parent / "stored"
NAMES = ["kmeans", "tclust", "merged", "segments", "topics", "projected"]


def rows_of(document):
    """A table is stored by its columns, and a sparse matrix by the places of its ones."""
    stored = document["test_rows"]
    if "ones" not in stored:
        return pd.DataFrame(stored)
    row_numbers, column_numbers = stored["ones"]
    return csr_array((np.ones(len(row_numbers)), (row_numbers, column_numbers)), stored["shape"])


@pytest.mark.parametrize("name", NAMES)
def test_a_model_of_format_4_predicts_as_it_did_and_keeps_its_names(name):
    path = STORED / f"{name}-v4.json"
    document = json.loads(path.read_text())
    model = load(path)
    rows = rows_of(document)
    assert document["version"] == 4
    assert_array_equal(model.predict(rows), document["test_labels"])
    assert_allclose(model.score_samples(rows), document["test_scores"], rtol=1e-5)
    assert model.cluster_names_ == document["cluster_names"]


@pytest.mark.parametrize("name", ["kmeans", "tclust", "merged"])
def test_a_model_of_format_4_takes_updates(name):
    path = STORED / f"{name}-v4.json"
    document = json.loads(path.read_text())
    rows = rows_of(document)
    assert load(path).partial_fit(rows).n_rows_ == document["n_rows"] + len(rows)
