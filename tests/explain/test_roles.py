"""`columns_`, and what is said of the columns that a fit did not take as they came."""

import numpy as np
import pandas as pd
import pytest
from rich.console import Console
from sklearn.compose import ColumnTransformer
from sklearn.datasets import make_circles
from sklearn.metrics import mutual_info_score

import daskclust
from daskclust import TCLUST, DoubtfulResultWarning, KMeans, MergedTCLUST, TrimmedKMeans
from daskclust.explain.notes import Kind
from daskclust.explain.summary import print_summary
from daskclust.metrics import stability
from daskclust.plots.plane import discriminant_plane

pytestmark = pytest.mark.filterwarnings("error::daskclust.DoubtfulResultWarning")

N_ROWS = 1500


def customers(seed=0):
    """Three groups, in three numbers and in `plan`. `noise` and `colour` are unrelated to all."""
    random = np.random.default_rng(seed)
    group = random.choice(3, N_ROWS, p=[0.5, 0.3, 0.2])
    plan = np.where(random.random(N_ROWS) < 0.8, group, random.choice(3, N_ROWS))
    return pd.DataFrame(
        {
            "noise": random.normal(500, 100, N_ROWS),
            "age": random.normal(30 + 20 * group, 2),
            "plan": np.array(["free", "plus", "pro"])[plan],
            "month": 1.0,
            "height": random.normal(160 + 15 * (group == 1), 3),
            "colour": random.choice(["red", "blue"], N_ROWS),
            "level": random.normal(10 * (group == 2), 1),
            "mail": [f"person{i}@example.org" for i in range(N_ROWS)],
        }
    )


def fit(kind, X, **settings):
    if kind is not MergedTCLUST:
        settings["n_init"] = 3
    return kind(3, random_state=0, **{"scale": "auto"} | settings).fit(X)


def printed(model, digest=None):
    console = Console(width=200)
    with console.capture() as capture:
        print_summary(model._model, console, digest=digest)
    return capture.get()


def note_of(model, kind):
    (note,) = [note for note in model.summary()["notes"] if note.kind is kind]
    return note


@pytest.fixture(scope="module")
def tclust():
    return fit(TCLUST, customers())


@pytest.mark.parametrize("kind", [KMeans, TCLUST, MergedTCLUST])
def test_each_input_column_has_its_role_also_after_loading(kind, tmp_path):
    X = customers()
    model = fit(kind, X)
    table = model.columns_
    assert table.index.tolist() == X.columns.tolist()
    assert table.columns.tolist() == ["role", "reason", "transform", "divisor", "influence"]
    roles = "describes,number,category,constant,number,describes,number,left out"
    assert table.role.tolist() == roles.split(",")
    assert table.reason.str.len().all()
    shapes = table.role.isin(["number", "category"])
    assert table.influence.sum() == pytest.approx(1)
    assert (table.influence[shapes] > 0.02).all()
    assert (table.influence[~shapes] == 0).all()
    assert table.divisor["age"] == pytest.approx(X.age.std(), rel=0.05)

    model.save(tmp_path / "model.json")
    pd.testing.assert_frame_equal(daskclust.load(tmp_path / "model.json").columns_, table)


def test_the_influence_in_kmeans_is_the_share_of_the_squares_between_the_clusters():
    X = customers()[["age", "height", "plan"]]
    model = fit(KMeans, X, scale=None, column_weights={"height": 2, "plan": 3})
    levels = pd.get_dummies(X.plan).astype(float) * 3 * model._model.schema.category_unit
    embedded = pd.concat([X.age, 2 * X.height, levels], axis=1)
    between = embedded.groupby(model.labels_).transform("mean").var()
    expected = np.array([between["age"], between["height"], between[levels.columns].sum()])
    np.testing.assert_allclose(model.columns_.influence, expected / expected.sum(), rtol=1e-6)
    assert model.columns_.divisor.tolist()[:2] == [1, 0.5]


def test_the_influence_in_tclust_is_the_share_of_the_gain_in_likelihood():
    X = customers()[["age", "height", "plan"]]
    model = fit(TCLUST, X, max_ratio=1000, column_weights={"plan": 1.5})
    kept = X[model.labels_ >= 0]
    labels = model.labels_[model.labels_ >= 0]
    numbers = kept[["age", "height"]]
    within = numbers.groupby(labels).transform("var")
    gains = np.log(numbers.var() / within).mean() / 2
    gains["plan"] = 1.5**2 * mutual_info_score(labels, kept.plan)
    np.testing.assert_allclose(model.columns_.influence, gains / gains.sum(), atol=0.005)


def test_rings_owe_their_clusters_to_both_columns_though_their_centres_agree():
    rings, _ = make_circles(N_ROWS, noise=0.03, factor=0.4, random_state=0)
    X = np.column_stack([rings, np.random.default_rng(0).normal(0, 0.1, N_ROWS)])
    influence = MergedTCLUST(2, scale=None, random_state=0).fit(X).columns_.influence
    np.testing.assert_allclose(influence, [0.5, 0.5, 0], atol=0.08)


def test_one_cluster_shares_the_influence_equally():
    model = KMeans(1).fit(customers()[["age", "height"]])
    assert model.columns_.influence.tolist() == [0.5, 0.5]
    assert "The fit uses age and height. No number is rescaled." in printed(model)


@pytest.mark.parametrize("dtype", [bool, int])
def test_dummies_share_the_influence_of_their_category(dtype):
    X = customers()[["age", "height", "plan"]]
    model = fit(KMeans, pd.get_dummies(X, dtype=dtype))
    dummies = model.columns_.loc[["plan_free", "plan_plus", "plan_pro"]]
    assert set(dummies.role) == {"dummy of plan"}
    whole = fit(KMeans, X).columns_.influence["plan"]
    assert dummies.influence.sum() == pytest.approx(whole)
    assert "plan_" not in printed(model).splitlines()[0]


def test_a_vector_is_one_row_and_is_said_to_be_clustered_alone():
    vectors = np.random.default_rng(0).normal(size=(300, 40))
    X = pd.DataFrame({"n_chars": np.arange(300) % 7, "emb": list(vectors)})
    model = fit(KMeans, X)
    assert model.columns_.role.to_dict() == {"n_chars": "left out", "emb": "vector"}
    assert model.columns_.influence.tolist() == [0, 1]
    note = note_of(model, Kind.VECTOR_ALONE)
    assert "the vector 'emb' alone, without the column 'n_chars'" in note
    assert note in printed(model)
    assert fit(KMeans, vectors).columns_.role.to_dict() == {"x0 to x39": "vector"}


def test_the_terminal_has_one_line_on_the_columns(tclust):
    (line,) = [line for line in printed(tclust).splitlines() if "rescaled" in line]
    for name in ("age", "height", "level", "plan"):
        assert f"{name} {tclust.columns_.influence[name]:.0%}" in line
    assert line.endswith("Every number is rescaled. With no influence: noise, month and colour.")


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("n", np.arange(N_ROWS), "row counter"),
        ("key", np.arange(N_ROWS) % 12, "named as a key"),
        ("created", 1.7e9 + np.arange(N_ROWS) ** 2 / 7, "timestamp"),
        ("date", 45_000 + np.arange(N_ROWS) % 90, "date"),
    ],
)
def test_a_number_that_is_left_out_is_warned_of_with_a_cure_that_works(name, values, reason):
    X = customers()[["age", "height"]].assign(**{name: values})
    expected = rf"'{name}' \({reason}\)\..* column_weights=\{{'{name}': 1\}}"
    with pytest.warns(DoubtfulResultWarning, match=expected):
        assert fit(KMeans, X).columns_.role[name] == "left out"
    assert fit(KMeans, X, column_weights={name: 1}).columns_.role[name] == "number"


def test_a_sure_key_and_a_real_date_are_left_out_with_no_warning():
    days = pd.date_range("2020-01-01", periods=N_ROWS)
    X = customers()[["age", "height"]].assign(user_id=np.arange(N_ROWS), date=days)
    assert fit(KMeans, X).columns_.reason[2:].tolist() == ["key", "date"]


def test_missing_cells_are_counted():
    X = customers()
    X.loc[:9, "age"] = np.nan
    X.loc[20:49, "height"] = np.nan
    note = note_of(fit(MergedTCLUST, X), Kind.MISSING_CELLS)
    assert "met 40 missing cells, in the columns 'height' and 'age'" in note
    skipping = fit(KMeans, X, missing="skip")
    assert "missing cell" not in printed(skipping)
    assert "40 skipped" in printed(skipping)


def test_missing_codes_are_named_and_count_as_missing_everywhere():
    random = np.random.default_rng(0)
    styles = random.choice([1.5, 4.5], (3, 12))
    answers = random.normal(styles[np.arange(N_ROWS) % 3], 0.6).round().clip(1, 5)
    is_code = random.random(answers.shape) < 0.03
    X = pd.DataFrame(np.where(is_code, [99, -9999] * 6, answers)).add_prefix("q")
    model = fit(TCLUST, X)
    assert "-9999 or 99 was taken as a code" in printed(model)
    assert f"about {is_code.sum()} missing cells" in printed(model)
    digest = model.digest(X)
    assert digest.n_missing.tolist() == is_code.sum(axis=0).tolist()
    assert np.nanmax(np.abs(digest.members.values)) == 5
    assert stability(model, X, n_refits=2).min() > 0.9


def test_a_column_that_only_describes_names_no_cluster_and_spans_no_plot():
    X = customers()
    model = fit(TCLUST, X, column_weights={"age": 0, "plan": 0})
    assert not any("age" in name or "plan" in name for name in model.cluster_names_)
    described = printed(model, model.digest(X))
    assert "high age (" in described
    assert " plan = " in described

    model = fit(TCLUST, X.assign(copy=X.age), column_weights={"copy": 0})
    plane = discriminant_plane(model._model, model.digest(X.assign(copy=0.0)).points)
    spanning = np.array(model.center_columns_)[plane.basis.any(axis=1)]
    assert spanning.tolist() == ["age", "height", "level"]


@pytest.mark.parametrize("kind", [TrimmedKMeans, TCLUST, MergedTCLUST])
def test_a_wild_value_is_the_reason_of_its_outlier_and_has_no_say_in_its_cluster(kind):
    tame = customers()
    X = tame.copy()
    X.loc[:5, "noise"] = 5e4 + np.arange(6) * 1e4
    model = fit(kind, X)
    outliers = model.outliers(X, 6).set_index("row").sort_index()
    assert outliers.index.tolist() == list(range(6))
    assert outliers["columns"].map(lambda names: names[0]).tolist() == ["noise"] * 6
    assert outliers.why[0].startswith("noise = 50000 (centre ")
    assert outliers.distance[0] == pytest.approx(495, rel=0.1)

    nearest = model.predict(tame, trim=False)
    assert outliers.cluster.tolist() == nearest[:6].tolist()
    np.testing.assert_array_equal(model.predict(X, trim=False), nearest)


def test_drift_blames_the_column_with_wild_values_and_no_other(tclust):
    new = customers(seed=1)
    new["noise"] *= 100
    with pytest.warns(DoubtfulResultWarning, match="wild value in the column 'noise'") as caught:
        tclust.predict(new)
    assert "differ from the fitted ones" not in str(caught[0].message)


def test_no_value_of_a_few_rows_is_stored(tmp_path):
    X = customers()
    X.loc[:3, "plan"] = "private@example.org"
    X.loc[:250, "colour"] = X.mail[:251]
    fit(TCLUST, X).save(tmp_path / "model.json")
    assert "@" not in (tmp_path / "model.json").read_text()


def test_the_input_features_are_those_of_scikit_learn():
    X = customers()[["age", "height"]].assign(paid=lambda X: X.age > 40, other=0)
    step = ("clusters", KMeans(3, n_init=1, random_state=0), ["age", "paid", "height"])
    transformer = ColumnTransformer([step]).set_output(transform="pandas")
    names = [f"clusters__kmeans{j}" for j in range(3)]
    assert transformer.fit_transform(X).columns.tolist() == names
    assert transformer.get_feature_names_out().tolist() == names
    model = transformer.named_transformers_["clusters"]
    assert model.feature_names_in_.tolist() == ["age", "paid", "height"]
    assert model.n_features_in_ == 3
    assert model.center_columns_ == ["age", "height"]
    assert model.fit(X.set_axis(range(4), axis=1)).n_features_in_ == 4
