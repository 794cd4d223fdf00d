"""Tables on which one column once decided the result, each with its right result."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score as ari

from daskclust import TCLUST, KMeans, MergedTCLUST, TrimmedKMeans, load

METHODS = {
    "merged": lambda k, **more: MergedTCLUST(random_state=0, **more),
    "tclust": lambda k, **more: TCLUST(k, alpha=0.01, n_init=8, random_state=0, **more),
    "kmeans": lambda k, **more: KMeans(k, scale="auto", n_init=8, random_state=0, **more),
}
each_method = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)


def blobs(n=900, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=n)
    return pd.DataFrame(9 * np.eye(3, 2)[y] + rng.normal(size=(n, 2)), columns=["a", "b"]), y, rng


def labels_of(model, table):
    return model.fit(table).predict(table, trim=False)


@each_method
def test_groups_in_one_column_beside_noise_and_text(method):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=1500)
    table = pd.DataFrame(rng.normal(size=(1500, 7))).add_prefix("x")
    table["x0"] += 6 * y
    table["colour"] = rng.choice(["red", "green", "blue"], 1500)
    assert ari(y, labels_of(method(3), table)) > 0.97


@each_method
def test_unrelated_dummies_and_months(method):
    table, y, rng = blobs()
    port = pd.get_dummies(rng.choice(list("wxyz"), len(y)), prefix="port")
    table = pd.concat([table, port], axis=1).assign(month=rng.integers(1, 13, len(y)))
    assert ari(y, labels_of(method(3), table)) > 0.99


@each_method
@pytest.mark.parametrize("dtype", [bool, float])
@pytest.mark.parametrize("drop_first", [False, True])
def test_dummies_count_as_their_category(method, dtype, drop_first, tmp_path):
    table, y, rng = blobs()
    table *= [1, 1] + 0.6 * rng.normal(size=table.shape)
    table["port"] = np.array(list("xyz"))[np.where(rng.random(len(y)) < 0.8, y, 0)]
    spelled = pd.get_dummies(table, dtype=dtype, drop_first=drop_first)
    plain = method(3).fit(table)
    model = method(3).fit(spelled)
    assert list(model.categories_) == ["port"]
    assert ari(plain.labels_, model.labels_) > 0.98
    model.save(tmp_path / "model.json")
    assert_array_equal(load(tmp_path / "model.json").predict(spelled), model.predict(spelled))


def test_a_scale_does_not_grow_with_the_rows():
    rng = np.random.default_rng(0)
    visits = np.ceil(rng.pareto(1.5, 16_000))
    table = pd.DataFrame({"visits": visits, "spend": visits * rng.lognormal(3, 0.5, 16_000)})
    model = TrimmedKMeans(2, scale="auto", n_init=1, random_state=0)
    small, large = (model.fit(table[:n]).scale_ for n in (2000, 16_000))
    assert_allclose(small, large, rtol=0.1)


def test_large_measures_stay_and_a_counter_goes_whatever_the_partitions():
    table, y, rng = blobs()
    table["runtime"] = 1e9 + 9e8 * y + rng.uniform(0, 1e8, len(y))
    table["uptime_ns"] = 1.5e18 + 1e17 * y + rng.uniform(0, 1e16, len(y))
    table["line"] = np.arange(len(y))
    table["event_time"] = 1.7e9 + rng.uniform(0, 1e6, len(y))
    lazy = dd.from_pandas(table, npartitions=3)
    lazy = dd.concat([lazy[lazy.line < 0], lazy])
    for X in (table, lazy):
        with pytest.warns(UserWarning, match="line"):
            model = TCLUST(3, n_init=4, random_state=0).fit(X)
        assert model.center_columns_ == ["a", "b", "runtime", "uptime_ns"]
        assert model.summary()["left_out"] == {"line": "row counter", "event_time": "timestamp"}
        assert_array_equal(model.labels_, model.predict(table.drop(columns="line")))
        assert_array_equal(model.labels_, np.asarray(model.label_table(X, fitted=True)["label"]))


@each_method
@pytest.mark.parametrize("codes", [[99], [999, -9999]])
def test_a_code_among_answers_is_a_missing_cell(method, codes):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=1500)
    means = np.array([[1.5, 4.5, 3], [4.5, 3, 1.5], [3, 1.5, 4.5]]).repeat(4, axis=1)
    answers = (means[y] + 0.7 * rng.normal(size=(1500, 12))).round().clip(1, 5)
    is_coded = rng.random(answers.shape) < 0.03
    table = pd.DataFrame(np.where(is_coded, rng.choice(codes, answers.shape), answers))
    model = method(3).fit(table.add_prefix("q"))
    assert ari(y, model.labels_) > 0.95
    assert sum(model.summary()["missing_cells"].values()) == is_coded.sum()
    assert model.cluster_centers_.max() < 5


def test_spellings_are_one_value_and_genotypes_three(tmp_path):
    table, y, rng = blobs()
    table["state"] = np.array([["va", "VA", "va "], ["ny", "NY", " Ny"]])[
        y % 2, rng.integers(3, size=900)
    ]
    table["genotype"] = np.array(["AA", "Aa", "aa"])[y]
    model = TCLUST(3, n_init=4, random_state=0).fit(table)
    assert [value.lower() for value in model.categories_["state"]] == ["ny", "va"]
    assert sorted(model.categories_["genotype"]) == ["AA", "Aa", "aa"]
    model.save(tmp_path / "model.json")
    respelled = table.assign(state=table["state"].str.title() + "  ")
    assert_allclose(
        load(tmp_path / "model.json").score_samples(respelled), model.score_samples(table)
    )


@pytest.mark.slow
def test_very_many_categories(tmp_path):
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=1000)
    typical = rng.integers(60, size=(4, 200))[y]
    values = np.where(
        rng.random(typical.shape) < 0.3, typical, rng.integers(60, size=typical.shape)
    )
    model = MergedTCLUST(random_state=0).fit(pd.DataFrame(values).add_prefix("c").map("v{}".format))
    assert ari(y, model.labels_) > 0.98
    model.save(tmp_path / "model.json")
    assert (tmp_path / "model.json").stat().st_size < 25e6


@each_method
def test_a_constant_column_takes_no_part(method):
    table, _, _ = blobs()
    model = method(3).fit(table.assign(month=1))
    assert_array_equal(model.predict(table.assign(month=2)), model.predict(table.assign(month=1)))


def test_no_rare_value_is_stored_and_a_latitude_has_no_transform(tmp_path):
    table, y, rng = blobs()
    table["email"] = np.where(
        rng.random(900) < 0.3, [f"p{i}@example.org" for i in range(900)], "none"
    )
    table["latitude"] = np.where(y == 0, 38 + rng.exponential(1, 900), 34 + rng.normal(0, 0.2, 900))
    model = MergedTCLUST(random_state=0).fit(table)
    model.save(tmp_path / "model.json")
    text = (tmp_path / "model.json").read_text()
    assert "@" not in text
    assert json.loads(text)["transforms"] == {}
    assert_array_equal(
        load(tmp_path / "model.json").predict(table, trim=False), model.predict(table, trim=False)
    )


@pytest.mark.parametrize("name", ["merged", "tclust"])
def test_a_wild_value_in_a_column_that_only_describes_makes_an_outlier(name):
    table, y, rng = blobs()
    table["noise"] = rng.normal(50, 2, len(y))
    table.loc[:4, "noise"] = [500, -300, 90, 1e30, 120]
    model = METHODS[name](3).fit(table)
    assert model.summary()["column_reasons"]["noise"] == "unrelated"
    assert (model.labels_[:5] == -1).all()
    assert ari(y, model.predict(table, trim=False)) > 0.99
    kept_means = table["noise"].groupby(model.labels_).mean().drop(-1)
    assert_allclose(model.cluster_centers_[:, 2], kept_means, atol=0.01)


def test_a_weight_multiplies_a_column_after_scaling():
    table, _, rng = blobs()
    table["c"] = rng.normal(size=len(table))
    start = table[:3].to_numpy()
    weighted = KMeans(3, init=start, tol=0, scale="standard", column_weights={"c": 4}).fit(table)
    factors = [1, 1, 4] / table.std(ddof=0).to_numpy()
    by_hand = KMeans(3, init=start * factors, tol=0).fit(table * factors)
    assert_array_equal(weighted.labels_, by_hand.labels_)
    assert weighted.inertia_ == pytest.approx(by_hand.inertia_)


@each_method
def test_a_weighted_column_takes_part_and_one_of_weight_zero_does_not(method, tmp_path):
    table, y, rng = blobs()
    side = rng.integers(2, size=len(y))
    table["side"] = np.array(["left", "right"])[side]
    table["depth"] = 10 * side + rng.normal(size=len(y))
    model = method(2, column_weights={"a": 0, "b": 0, "side": 2}).fit(table)
    assert ari(side, model.predict(table, trim=False)) > 0.99
    model.save(tmp_path / "model.json")
    assert_allclose(load(tmp_path / "model.json").score_samples(table), model.score_samples(table))


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"z": 1}, "names the column 'z'"),
        ({"a": -1}, "at least 0"),
        ({"a": 0, "b": 0}, "no column"),
    ],
)
def test_bad_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        KMeans(2, column_weights=weights).fit(blobs()[0])


def test_with_no_scale_no_number_is_set_aside():
    table, _, rng = blobs()
    table = table.assign(noise=30 * rng.normal(size=len(table)), line=np.arange(len(table)))
    start = table[:3].to_numpy()
    model = KMeans(3, init=start, tol=0).fit(table)
    distances = ((table.to_numpy()[:, None] - model.cluster_centers_) ** 2).sum(axis=2)
    assert model.inertia_ == pytest.approx(distances.min(axis=1).sum())
