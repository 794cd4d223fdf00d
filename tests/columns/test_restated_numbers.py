"""A number that follows from another is no evidence that either has structure."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from daskclust import MergedTCLUST
from daskclust.columns.relevance import judge
from daskclust.model.reasons import Reason

NO_CATEGORIES = np.empty((0, 600), int)
NOISE = np.random.default_rng(0).normal(size=600)
GROUPS = np.arange(600) % 3
BLOBS = np.random.default_rng(1).normal(size=(2, 600)) + np.array([[0, 8, 4], [0, 0, 7]])[:, GROUPS]


@pytest.mark.parametrize(
    "copy",
    [
        9.99 * NOISE,
        -np.exp(NOISE),
        NOISE.round(1),
        np.where(np.arange(600) % 5, NOISE, np.nan),
    ],
    ids=["multiple", "falling", "rounded", "with missing cells"],
)
def test_a_copy_of_noise_does_not_make_it_related(copy):
    reasons = judge(np.vstack([BLOBS, NOISE, copy]), NO_CATEGORIES)
    assert reasons == [Reason.RELATED, Reason.RELATED, Reason.UNRELATED, Reason.RESTATES]


@pytest.mark.parametrize("other", [NOISE**2, NOISE + 0.01 * BLOBS[0]], ids=["square", "close"])
def test_a_number_in_another_order_is_related(other):
    assert judge(np.vstack([NOISE, other]), NO_CATEGORIES) == [Reason.RELATED] * 2


def test_a_count_and_its_price_leave_the_clusters_alone():
    counts = np.random.default_rng(2).integers(1, 5, 600)
    table = pd.DataFrame({"a": BLOBS[0], "b": BLOBS[1], "count": counts, "price": 9.99 * counts})
    model = MergedTCLUST(random_state=0).fit(table)
    assert adjusted_rand_score(GROUPS, model.labels_) > 0.99
    assert list(model.columns_.role) == ["number", "number", "describes", "describes"]
