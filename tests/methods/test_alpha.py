"""The share of outliers that `alpha="auto"` finds, and that `select` recommends."""

from itertools import islice

import numpy as np
import pandas as pd
import pytest

from daskclust import TCLUST, select
from daskclust.datasets import make_contaminated


def fitted(X, k=3, seed=0, **options):
    return TCLUST(k, alpha="auto", random_state=seed, **options).fit(X)


def three_blobs(offsets):
    centers = 12 * np.eye(3, offsets.shape[1], -1)
    return centers[np.arange(len(offsets)) % 3] + offsets


@pytest.fixture(scope="module")
def m5(reference):
    """The TCLUST paper's example: three clusters, and 10% of noise that begins at their edges."""
    X = np.loadtxt(reference / "tclust/data/M5data.csv", delimiter=",", skiprows=1)
    labels = np.loadtxt(reference / "tclust/data/M5data.labels.csv", skiprows=1)
    return X, labels == 0


@pytest.mark.parametrize("scale", ["auto", None])
def test_the_papers_noise_is_found(m5, scale):
    X, is_noise = m5
    model = fitted(X, scale=scale)
    assert model.alpha_ == pytest.approx(0.1, abs=0.025)
    assert (model.labels_[is_noise] == -1).mean() > 0.5


@pytest.mark.slow
def test_select_does_not_take_patches_of_the_papers_noise_for_clusters(m5):
    """A patch gains little more than its price, so a search that misses one can tip the choice.

    Two seeds of three must therefore be right. The test stops at the second.
    """
    X, _ = m5
    models = (select(X, n_init=4, random_state=seed).best_ for seed in range(3))
    right = (model for model in models if (model.n_clusters, model.alpha) == (3, 0.1))
    assert len(list(islice(right, 2))) == 2


def test_select_keeps_a_small_cluster_amid_noise():
    rng = np.random.default_rng(0)
    centers = np.repeat([[0, 0], [20, 0], [0, 20]], [1000, 840, 60], axis=0)
    noise = rng.uniform(-20, 40, (100, 2))
    X = np.vstack([centers + rng.normal(size=centers.shape), noise])
    best = select(X, [2, 3, 4], [0, 0.05, 0.1], n_init=4, random_state=0).best_
    assert (best.n_clusters, best.alpha) == (3, 0.05)


@pytest.mark.parametrize("draw", ["standard_normal", "random"])
def test_clean_blobs_have_next_to_no_outliers(draw):
    offsets = getattr(np.random.default_rng(0), draw)((3000, 2))
    assert fitted(three_blobs(offsets)).alpha_ < 0.01


@pytest.mark.parametrize(("p", "noise"), [(2, 0.25), (5, 0.1), (20, 0.01)])
def test_planted_noise_is_found(p, noise):
    X = make_contaminated(2000, p, 3, noise, random_state=0).X.compute()
    assert noise <= fitted(X).alpha_ < noise + 0.01


def test_the_less_common_values_of_categories_are_not_outliers():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(three_blobs(rng.normal(size=(1500, 2))), columns=["x", "y"])
    is_usual = rng.random(len(table)) < 0.85
    for name in ["plan", "region", "channel", "device"]:
        table[name] = np.where(is_usual, "usual", rng.choice(list("abcdef"), len(table)))
    assert fitted(table).alpha_ < 0.02


def test_rows_that_have_only_categories_are_not_outliers():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(three_blobs(rng.normal(size=(1500, 2))), columns=["x", "y"])
    table["plan"] = np.tile(["a", "b", "c"], 500)
    table.loc[:149, ["x", "y"]] = np.nan
    assert fitted(table, missing="partial").alpha_ < 0.02


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::daskclust.DoubtfulResultWarning")
def test_most_of_the_top_spenders_are_kept(reference):
    table = pd.read_parquet(reference / "labelled/tables/rfm_december.parquet")
    labels = np.asarray(fitted(table, k=4).labels_)
    top_spenders = np.argsort(table["monetary"].to_numpy())[-500:]
    assert (labels[top_spenders] == -1).mean() < 0.5


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::daskclust.DoubtfulResultWarning")
@pytest.mark.parametrize("name", ["households", "marketing"])
def test_skewed_tables_keep_their_tails(reference, name):
    table = pd.read_parquet(reference / f"labelled/tables/{name}.parquet")
    assert fitted(table, k=4, missing="partial").alpha_ < 0.05
