"""`transforms` gives the fit of transformed columns, with centres in the data's own units."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import blobs, chunked, objective, quick, three_methods

from daskclust import TCLUST, KMeans, load, select

X, CENTERS = blobs(600, 3, gap=5, noise=0.02)
NAMES, TRANSFORMS = ["price", "plain", "CD3"], {"price": "log", "CD3": "arcsinh:5"}


def raw(rows):
    return np.column_stack([np.exp(rows[:, 0]), rows[:, 1], 5 * np.sinh(rows[:, 2])])


TABLE = pd.DataFrame(raw(X), columns=NAMES)


@three_methods
def test_it_is_the_fit_of_the_transformed_columns(method):
    model = method(3, init=raw(CENTERS), transforms=TRANSFORMS).fit(dd.from_pandas(TABLE, 3))
    by_hand = method(3, init=CENTERS).fit(X)
    assert_array_equal(model.labels_.compute(), by_hand.labels_)
    assert_allclose(model.transformed_centers_, by_hand.cluster_centers_)
    assert_allclose(model.cluster_centers_, raw(by_hand.cluster_centers_))
    assert objective(model) == pytest.approx(objective(by_hand))
    assert model.score(TABLE) == pytest.approx(by_hand.score(X))
    assert_allclose(model.score_samples(TABLE[NAMES[::-1]]), by_hand.score_samples(X))


@pytest.mark.parametrize(
    ("name", "inverse"), [("log1p", np.expm1), ("sqrt", np.square), ("arcsinh", np.sinh)]
)
def test_one_transform_serves_all_the_columns(name, inverse):
    rows = np.array([[1.0, 1], [2, 2], [7, 7], [9, 9]])
    model = KMeans(2, transforms=name, random_state=0).fit(inverse(rows))
    assert_allclose(model.cluster_centers_, inverse(np.array([[1.5, 1.5], [8, 8]])))


@pytest.mark.parametrize(
    ("rows", "transforms"), [(TABLE, TRANSFORMS), (raw(X), {0: "log", 2: "arcsinh:5"})]
)
def test_a_saved_model_and_a_checkpoint_keep_them(tmp_path, rows, transforms):
    model = quick(TCLUST, transforms=transforms, checkpoint=tmp_path / "state").fit(rows)
    model.save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    assert_array_equal(loaded.cluster_centers_, model.cluster_centers_)
    assert_array_equal(loaded.score_samples(rows), model.score_samples(rows))
    assert_array_equal(model.fit(rows).cluster_centers_, loaded.cluster_centers_)
    assert TCLUST(init=model, transforms=transforms).fit(rows).n_iter_ == 1


def test_select_takes_them():
    best = select(TABLE, [2, 3], [0.05], transforms=TRANSFORMS, random_state=0, n_init=2).best_
    assert_allclose(best.cluster_centers_, raw(best.transformed_centers_))


@pytest.mark.parametrize("missing", ["raise", "skip"])
def test_a_value_outside_the_domain_is_named(missing):
    bad = TABLE.copy()
    bad.loc[[450, 599], "price"] = 0, -1
    model = quick(KMeans, transforms=TRANSFORMS, missing=missing)
    message = (
        r"Row 450 \(counting from 0\) has 0 in column 'price', "
        "but log takes only values above 0.*log1p"
    )
    with pytest.raises(ValueError, match=message):
        model.fit(dd.from_pandas(bad, 3))
    if missing == "skip":
        assert np.flatnonzero(model.fit(TABLE).predict(bad) == -2).tolist() == [450, 599]
    else:
        with pytest.raises(ValueError, match=message):
            model.fit(TABLE).predict(bad)


def test_a_missing_value_stays_missing():
    rows = raw(X)
    rows[7, 0] = np.nan
    assert (
        quick(KMeans, transforms={0: "log"}, missing="skip").fit(chunked(rows, 200)).n_skipped_ == 1
    )


@pytest.mark.parametrize(
    ("transforms", "message"),
    [
        ("ln", 'may hold "log"'),
        ("log:2", "got 'log:2'"),
        ({"CD3": "arcsinh:0"}, "positive divisor"),
        ({"cost": "log"}, "names the column 'cost', but the features are"),
        (["log"], "transforms must be"),
    ],
)
def test_bad_transforms_are_refused(transforms, message):
    with pytest.raises(ValueError, match=message):
        KMeans(transforms=transforms).fit(TABLE)


def test_a_loaded_model_is_as_good_a_start_as_the_saved_one(tmp_path):
    rows, settings = raw(X), {"transforms": {0: "log"}, "assignment": "soft"}
    model = quick(TCLUST, **settings).fit(rows)
    model.save(tmp_path / "model.json")
    saved, loaded = (
        TCLUST(init=each, **settings).fit(rows) for each in (model, load(tmp_path / "model.json"))
    )
    assert_array_equal(loaded.covariances_, saved.covariances_)
