"""Changes to a table that must leave its clusters alone."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from daskclust import TCLUST, KMeans, MergedTCLUST

N_ROWS = 600


def customers(rng):
    """Three overlapping groups, in a long-tailed amount, two measures and a category."""
    group = rng.integers(3, size=N_ROWS)
    leaning = np.where(rng.random(N_ROWS) < 0.7, group, rng.integers(3, size=N_ROWS))
    return pd.DataFrame(
        {
            "spend": rng.lognormal(3 + group, 0.4),
            "age": rng.normal(30 + 15 * (group == 1), 4),
            "visits": rng.normal(20 + 9 * (group == 2), 2.5),
            "plan": np.array(["basic", "plus", "gold"])[leaning],
        }
    )


def noise(table, rng):
    return table.assign(u=rng.normal(0, 9, N_ROWS), v=rng.normal(0, 9, N_ROWS))


def text(table, rng):
    return table.assign(colour=rng.choice(["red", "green", "blue"], N_ROWS))


def dummies(table, rng):
    port = rng.integers(4, size=N_ROWS)
    return table.assign(**{f"port_{j}": port == j for j in range(4)})


def units(table, rng):
    return table.assign(spend=table["spend"] * 100, age=table["age"] / 1000)


def spelling(table, rng):
    is_shouted = rng.random(N_ROWS) < 1 / 3
    return table.assign(plan=table["plan"].mask(is_shouted, table["plan"].str.upper() + " "))


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "model",
    [MergedTCLUST(), TCLUST(3, n_init=8), KMeans(3, n_init=8, scale="auto")],
    ids=["merged", "tclust", "kmeans"],
)
def test_a_change_that_means_nothing_changes_no_cluster(model, seed):
    rng = np.random.default_rng(seed)
    table = customers(rng)
    model.set_params(random_state=seed)
    before = model.fit(table).predict(table, trim=False)
    assert before.max() > 0
    for change in (noise, text, dummies, units, spelling):
        changed = change(table, rng)
        after = model.fit(changed).predict(changed, trim=False)
        assert adjusted_rand_score(before, after) > 0.98, change.__name__
