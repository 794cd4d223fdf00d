"""`max_size_ratio`, where groups lie apart or rows have categories."""

import numpy as np
import pandas as pd
import pytest

import daskclust
from daskclust import KMeans


@pytest.mark.parametrize("seed", [0, 2, 4])
def test_a_group_gives_up_a_centre_that_it_can_spare(seed):
    rng = np.random.default_rng(seed)
    X = np.repeat(15 * rng.normal(size=(3, 2)), [4200, 1200, 600], axis=0)
    X += rng.normal(size=X.shape)
    model = KMeans(6, max_size_ratio=1.2, random_state=seed).fit(X)
    assert np.bincount(model.predict(X)).max() <= 1.05 * 1200


@pytest.mark.filterwarnings("ignore:The largest cluster")
@pytest.mark.parametrize("seed", range(4))
def test_balanced_centres_have_true_shares_and_load(seed, tmp_path):
    rng = np.random.default_rng(seed)
    groups = rng.choice(3, 300, p=[0.7, 0.2, 0.1])
    table = pd.DataFrame(rng.normal(size=(300, 2)) + 4 * groups[:, None], columns=["a", "b"])
    table["plan"] = np.array(list("uvw"))[np.where(rng.random(300) < 0.9, groups, 0)]
    KMeans(6, max_size_ratio=1.2, random_state=seed).fit(table).save(tmp_path / "model.json")
    model = daskclust.load(tmp_path / "model.json")
    shares = model.category_shares_["plan"].to_numpy()
    assert shares.min() >= 0
    np.testing.assert_allclose(shares.sum(axis=1), 1, atol=1e-5)
