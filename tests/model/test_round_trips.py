"""Whatever `save` writes, `load` opens, over seeded random combinations of data and options."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import daskclust

pytestmark = pytest.mark.filterwarnings("ignore")


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def random_table(rng, n_rows, extras):
    truth = rng.integers(3, size=n_rows)
    frame = pd.DataFrame(rng.normal(size=(n_rows, 3)) + 6 * truth[:, None], columns=list("abc"))
    frame["c"] = np.exp(frame.c / 3)
    columns = {
        "kind": np.where(rng.random(n_rows) < 0.8, np.array(list("xyz"))[truth], "other"),
        "flag": (truth == 0) ^ (rng.random(n_rows) < 0.1),
        "constant": 7.0,
        "noise": rng.normal(size=n_rows),
        "answer": np.where(rng.random(n_rows) < 0.05, 99, truth + rng.integers(1, 4, n_rows)),
        "filled": np.where(rng.random(n_rows) < 0.03, -9999, truth + rng.normal(size=n_rows)),
        "sparse": np.where(rng.random(n_rows) < 0.2, np.nan, truth + rng.normal(size=n_rows)),
    }
    return frame.assign(**{name: columns[name] for name in extras})


def random_estimator(rng, has_missing_cells):
    estimator = pick(rng, "KMeans", "TrimmedKMeans", "TCLUST", "MergedTCLUST")
    options = {
        "n_init": 1,
        "random_state": pick(rng, 0, np.int64(1), np.random.RandomState(2)),
        "transforms": pick(rng, None, None, {"c": "log"}, "arcsinh:5"),
        "missing": pick(rng, "partial", "skip", "skip" if has_missing_cells else "raise"),
        "scale": pick(rng, None, "auto", "auto", "robust", "standard"),
        "column_weights": pick(rng, None, None, {"a": np.float32(2)}, {"b": 0}),
    }
    if estimator != "MergedTCLUST":
        options["n_clusters"] = pick(rng, 1, 3, np.int32(6))
    if estimator != "KMeans":
        options["alpha"] = pick(rng, 0, 0.1, "auto")
    if estimator.endswith("KMeans"):
        options["max_size_ratio"] = pick(rng, None, None, 1.5)
    else:
        options["covariance"] = pick(rng, "full", "tied", "diag", "spherical", "lowrank")
        options["rank"] = 1 if options["covariance"] == "lowrank" else None
        options["assignment"] = pick(rng, "hard", "soft")
        options["equal_weights"] = pick(rng, False, True)
    if estimator != "TCLUST" and rng.random() < 0.2:
        options |= {"metric": "cosine", "scale": None, "column_weights": None, "missing": "skip"}
    return getattr(daskclust, estimator)(**options)


def assert_loads_alike(model, rows, path):
    model.save(path)
    json.loads(path.read_text(), parse_constant=pytest.fail)
    loaded = daskclust.load(path)
    assert loaded.cluster_names_ == model.cluster_names_
    assert_allclose(loaded.cluster_sizes_, model.cluster_sizes_)
    assert_allclose(loaded.cluster_centers_, model.cluster_centers_)
    assert_allclose(loaded.score_samples(rows), model.score_samples(rows), atol=1e-9)
    assert_array_equal(loaded.predict(rows), model.predict(rows))
    return loaded


# Seed 38 bounds the sizes beside a category, and 77 updates a model that has codes for no answer.
@pytest.mark.parametrize("seed", [*range(24), 38, 77])
def test_a_saved_model_loads_and_labels_alike(seed, tmp_path):
    rng = np.random.default_rng(seed)
    names = ["kind", "flag", "constant", "noise", "answer", "filled", "sparse"]
    extras = [name for name in names if rng.random() < 0.4]
    rows = random_table(rng, pick(rng, 60, 300), extras)
    new_rows = random_table(rng, 100, extras)
    weights = pick(rng, None, None, rng.integers(0, 4, len(rows)), rng.random(len(rows)))
    model = random_estimator(rng, "sparse" in extras).fit(rows, sample_weight=weights)
    if rng.random() < 0.5:
        model.rename_clusters({0: 'Größte "Gruppe"'})

    loaded = assert_loads_alike(model, new_rows, tmp_path / "fitted.json")
    if model.get_params().get("max_size_ratio") is None:
        loaded.partial_fit(random_table(rng, pick(rng, 5, 200), extras))
        assert_loads_alike(loaded, new_rows, tmp_path / "updated.json")
