"""The checkpoints that release 0.4.0 wrote. Never write them anew: every release reads them."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.metrics import adjusted_rand_score

from daskclust import TCLUST, KMeans, MergedTCLUST, TrimmedKMeans

STORED = Path(__file__).parent / "stored"
GROUPS = np.arange(300) % 3


def table():
    """Whole numbers from a stream that NumPy has frozen, with a category, noise and gaps."""
    random = np.random.RandomState(0)
    spreads = random.randint(0, 1000, (3, 300, 3)).sum(axis=0)
    numbers = spreads + GROUPS[:, None] * [6000, 9000, 0]
    frame = pd.DataFrame(numbers, columns=["visits", "spend", "noise"], dtype=float)
    frame.loc[::50, "visits"] = np.nan
    return frame.assign(plan=np.array(["basic", "plus", "pro"])[GROUPS])


def sparse_rows():
    cells = (np.random.RandomState(0).randint(0, 50, (300, 120)) == 0) * 1.0
    cells[np.arange(300), GROUPS] = 8.0
    return csr_array(cells)


# Each name gives the estimator that wrote a file, its rows, and the last stage that the file has.
CASES = {
    "kmeans": (lambda: KMeans(3, missing="partial"), table, "steps"),
    "tclust": (lambda: TCLUST(3, missing="partial"), table, "start"),
    "merged": (MergedTCLUST, table, "start"),
    "sparse": (lambda: TrimmedKMeans(3), sparse_rows, "steps"),
}


@pytest.mark.parametrize("name", CASES)
def test_a_checkpoint_of_format_4_resumes_on_its_own_rows_only(tmp_path, name):
    make_estimator, make_rows, last_stage = CASES[name]
    path = shutil.copy(STORED / f"{name}-version-4.checkpoint", tmp_path)
    with np.load(path) as archive:
        stages = {entry.split(".")[0] for entry in archive}
    assert last_stage in stages

    rows = make_rows()
    estimator = make_estimator().set_params(random_state=0, checkpoint=path)
    with pytest.raises(ValueError, match="other data"):
        estimator.fit(rows[::-1])
    labels = estimator.fit(rows).predict(rows, trim=False)
    assert adjusted_rand_score(GROUPS, labels) == 1
