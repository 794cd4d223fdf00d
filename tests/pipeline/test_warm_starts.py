"""A fit that goes on from a model keeps its columns, its clusters and their numbers."""

import numpy as np
import pandas as pd
import pytest

import daskclust
from daskclust import TCLUST, KMeans, MergedTCLUST, TrimmedKMeans
from daskclust.explain.decisions import decisions

NO_CHANGES = {
    kind: []
    for kind in ("new", "gone", "split", "joined", "renumbered", "could_join", "could_split")
}


def blobs(places, seed=0, sizes=400):
    truth = np.repeat(np.arange(len(places)), sizes)
    X = np.random.default_rng(seed).normal(size=(len(truth), 2))
    X[:, 0] += np.array(places)[truth]
    return X, truth


def numbers(model, truth):
    """The label of most of each blob's rows."""
    return [
        int(np.bincount(model.labels_[truth == j] + 1).argmax()) - 1 for j in range(truth.max() + 1)
    ]


def first_model(method=MergedTCLUST, places=(0, 10, 20), sizes=400, **parameters):
    X, truth = blobs(places, sizes=sizes)
    model = method(random_state=0, **parameters).fit(X)
    return model, numbers(model, truth)


def test_transforms_and_scale_are_inherited():
    def month(seed):
        X, _ = blobs([0, 4, 8, 12, 16], seed)
        return pd.DataFrame({"spend": np.exp(X[:, 0] / 2), "visits": 1000 * X[:, 1]})

    model = KMeans(5, transforms={"spend": "log"}, scale="standard", n_init=4, random_state=0).fit(
        month(0)
    )
    warm = KMeans(5, init=model).fit(month(0))
    np.testing.assert_array_equal(warm.labels_, model.labels_)
    warm = KMeans(5, init=model).fit(month(1))
    np.testing.assert_array_equal(warm.scale_, model.scale_)
    assert warm.summary()["transforms"] == model.summary()["transforms"]
    assert (warm.labels_ == model.predict(month(1))).mean() > 0.85


@pytest.mark.parametrize("n_clusters", ["auto", 4])
@pytest.mark.parametrize("size", [400, 2000])
def test_a_new_group_takes_the_next_number(n_clusters, size, tmp_path):
    model, before = first_model()
    model.rename_clusters({1: "Regulars"})
    X, truth = blobs([0, 10, 20, 100], 1, [400, 400, 400, size])
    warm = MergedTCLUST(n_clusters, init=model, random_state=0).fit(X)
    assert numbers(warm, truth) == [*before, 3]
    assert warm.cluster_names_[:3] == model.cluster_names_
    warm.save(tmp_path / "model.json")
    assert warm.cluster_changes_ == daskclust.load(tmp_path / "model.json").cluster_changes_
    assert warm.summary()["cluster_changes"] == NO_CHANGES | {"new": [3]}
    new = f"{warm.cluster_names_[3]!r} (cluster 3) is a new group."
    assert decisions(warm._model)["Changes"].endswith(new)
    assert not hasattr(model, "cluster_changes_")


@pytest.mark.parametrize("method", [TCLUST, KMeans, TrimmedKMeans, MergedTCLUST])
def test_a_shift_loses_no_cluster_and_no_number(method):
    parameters = {} if method is MergedTCLUST else {"n_clusters": 3}
    model, before = first_model(method, (0, 8, 16), [600, 400, 200], n_init=4, **parameters)
    for shift in 5, -5, 100:
        X, truth = blobs(np.add([0, 8, 16], shift), 1, [600, 400, 200])
        warm = method(init=model, random_state=0, **parameters).fit(X)
        assert numbers(warm, truth) == before
        assert getattr(warm, "cluster_changes_", NO_CHANGES) == NO_CHANGES


def test_other_shares_are_no_shift():
    model, before = first_model(KMeans, n_clusters=3, n_init=4)
    X, truth = blobs([0, 10, 20], 1, [50, 50, 2000])
    assert numbers(KMeans(3, init=model).fit(X), truth) == before


@pytest.mark.parametrize("size", [400, 50_000])
def test_a_cluster_that_alone_has_moved_far_is_found_again(size):
    model, before = first_model(TCLUST, n_init=4)
    X, truth = blobs([0, 10, -40], 1, size)
    assert numbers(TCLUST(3, init=model, random_state=0).fit(X), truth) == before


@pytest.mark.parametrize("method", [KMeans, TCLUST])
def test_a_cluster_that_is_filled_with_other_rows_loses_its_name(method):
    X, truth = blobs([0, 10, 30])
    model = method(3, random_state=0).fit(X)
    first, second, last = numbers(model, truth)
    model.rename_clusters({first: "first", second: "second", last: "last"})
    warm = method(3, init=model, random_state=0).fit(blobs([-8, 0, 10], seed=1)[0])
    assert warm.cluster_names_[second] == "second"
    assert {"first", "last"} & set(warm.cluster_names_) == {"first"}
    assert any("'last'" in note for note in warm.summary()["notes"])


def test_a_generated_name_lasts_while_it_is_true():
    def table(middles):
        X, truth = blobs([0, 30, 60])
        return pd.DataFrame({"age": X[:, 0], "spend": X[:, 1] + np.array(middles)[truth]}), truth

    before, truth = table([8, 0, 0])
    model = KMeans(3, scale=None, random_state=0).fit(before)
    young, _, old = numbers(model, truth)
    assert "high spend" in model.cluster_names_[young]
    weaker = KMeans(3, init=model).fit(table([0.6, 0, 0])[0])
    assert weaker.cluster_names_ == model.cluster_names_
    model.rename_clusters({old: "high spend"})
    turned = KMeans(3, init=model).fit(table([-8, 0, -8])[0])
    assert "high spend" not in turned.cluster_names_[young]
    assert turned.cluster_names_[old] == "high spend"


def test_a_cluster_without_rows_is_gone_and_the_others_keep_their_numbers():
    model, before = first_model()
    X, truth = blobs([10, 20], 1)
    warm = MergedTCLUST(init=model, random_state=0).fit(X)
    assert numbers(warm, truth) == before[1:]
    assert warm.cluster_changes_ == NO_CHANGES | {"gone": before[:1]}


def test_another_number_of_clusters_splits_or_joins_and_keeps_the_rest():
    model, before = first_model(places=(0, 7, 30, 60), sizes=[500, 400, 300, 200])
    assert before == [0, 1, 2, 3]
    X, truth = blobs([0, 7, 30, 60], 1, [500, 400, 300, 200])
    model.rename_clusters({0: "Early", 3: "Late"})
    fewer = MergedTCLUST(3, init=model, random_state=0).fit(X)
    assert fewer.cluster_names_[1] == "Late"
    assert "Early" not in fewer.cluster_names_
    assert fewer.cluster_changes_ == NO_CHANGES | {
        "joined": [{"from": [0, 1], "into": 0}],
        "renumbered": [{"from": 3, "into": 1}],
    }
    assert numbers(fewer, truth) == [0, 0, 2, 1]
    more = MergedTCLUST(4, init=fewer, random_state=0).fit(X)
    assert more.cluster_changes_ == NO_CHANGES | {"split": [{"from": 0, "into": [0, 3]}]}
    assert numbers(more, truth) == [0, 3, 2, 1]


def test_a_cluster_that_has_come_apart_is_kept_and_its_split_suggested(tmp_path):
    model, before = first_model(places=(0, 7, 30, 60), sizes=[500, 400, 300, 200], scale=None)
    assert before == [0, 1, 2, 3]
    model.rename_clusters({2: "Regulars"})
    X, truth = blobs([0, 7, 26.5, 33.5, 60], 1, [500, 400, 300, 200, 200])
    warm = MergedTCLUST(init=model, random_state=0).fit(X)
    assert numbers(warm, truth) == [0, 1, 2, 2, 3]
    assert warm.n_trimmed_ < 16
    assert warm.cluster_changes_ == NO_CHANGES | {"could_split": [2]}
    assert decisions(warm._model)["Changes"].endswith(
        "A gap has opened within 'Regulars' (cluster 2). To split it: `model.split(2)`."
    )
    with pytest.warns(UserWarning, match="'Regulars'"):
        assert numbers(warm.split(2), truth) == [0, 1, 2, 4, 3]
    warm.save(tmp_path / "model.json")
    assert daskclust.load(tmp_path / "model.json").cluster_changes_ == warm.cluster_changes_


def test_clusters_that_have_grown_together_are_kept_and_their_join_suggested():
    model, _ = first_model(places=(0, 12, 40), sizes=[500, 400, 300], scale=None)
    model.rename_clusters({0: "Small", 1: "Large"})
    X, truth = blobs([*np.linspace(0, 12, 8), 40], 1)
    warm = MergedTCLUST(init=model, random_state=0).fit(X)
    assert numbers(warm, truth) == [0] * 4 + [1] * 4 + [2]
    assert warm.n_trimmed_ < 36
    assert warm.cluster_changes_ == NO_CHANGES | {"could_join": [[0, 1]]}
    assert decisions(warm._model)["Changes"].endswith(
        "No gap parts 'Small' (cluster 0) and 'Large' (cluster 1) any more. "
        "To join them: `model.merge([0, 1])`."
    )


def test_the_users_edits_last_and_are_not_questioned():
    places = [0, 10, 20, 30]
    model, _ = first_model(places=places, sizes=[600, 500, 400, 300], scale=None)
    model = model.merge([0, 3]).split(1)
    model.rename_clusters(dict(enumerate("ABCD")))
    latest = model
    for month in range(1, 7):
        X, _ = blobs(places, month, [600, 500, 400, 300])
        latest = MergedTCLUST(init=latest, random_state=month).fit(X)
        assert latest.cluster_changes_ == NO_CHANGES
    assert list(latest.cluster_names_) == list("ABCD")
    np.testing.assert_array_equal(latest.component_labels_, model.component_labels_)
    assert (latest.labels_ == model.predict(X)).mean() > 0.95


def test_a_new_group_lasts_and_an_emptied_cluster_takes_its_rows_back():
    model, before = first_model(scale=None)
    for month, places in enumerate([[10, 20, 60], [10, 20, 60], [0, 10, 20, 60]], 1):
        X, truth = blobs(places, month)
        model = MergedTCLUST(init=model, random_state=0).fit(X)
        assert model.n_clusters_ == 4
        assert model.n_trimmed_ < 0.02 * len(X)
    assert numbers(model, truth) == [*before, 3]


@pytest.mark.parametrize("settings", [{"n_clusters": 3}, {"min_cluster_size": 200}])
def test_a_new_group_for_which_there_is_no_room_joins_its_neighbour(settings):
    model, before = first_model(scale=None, **settings)
    X, truth = blobs([0, 10, 20, 40], 1, [150, 400, 400, 150])
    warm = MergedTCLUST(init=model, random_state=0, **settings).fit(X)
    assert numbers(warm, truth) == [*before, before[2]]


@pytest.mark.slow
def test_customers_who_bought_nothing_keep_their_segment(reference):
    tables = reference / "labelled" / "tables"
    december, january = (
        pd.read_parquet(tables / f"rfm_{month}.parquet")[["recency", "frequency", "monetary"]]
        for month in ("december", "january")
    )
    model = MergedTCLUST(random_state=0).fit(december).cut(4)
    model.rename_clusters(dict(enumerate("ABCD")))
    warm = MergedTCLUST(init=model, random_state=0).fit(january)
    assert list(warm.cluster_names_) == list("ABCD")
    bought_nothing = december.frequency == january.frequency
    assert (warm.labels_ == model.labels_)[bought_nothing].mean() > 0.9
    assert warm.n_trimmed_ < 2 * model.n_trimmed_


@pytest.mark.parametrize("scale", [None, "auto"])
def test_new_noise_is_trimmed_and_changes_no_cluster(scale):
    model, _ = first_model(scale=scale)
    X = np.r_[blobs([0, 10, 20], 1)[0], np.random.default_rng(0).uniform(-100, 100, (200, 2))]
    warm = MergedTCLUST(init=model, random_state=0).fit(X)
    assert warm.cluster_changes_ == NO_CHANGES
    assert warm.n_trimmed_ > 180


def test_a_warm_start_names_a_category_whose_values_are_new():
    rng = np.random.default_rng(0)
    groups = rng.integers(2, size=400)
    table = pd.DataFrame(
        {"x": 8 * groups + rng.normal(size=400), "plan": np.array(["basic", "pro"])[groups]}
    )
    model = KMeans(2, random_state=0).fit(table)
    with pytest.warns(UserWarning, match="'plan' that the model of init never saw"):
        KMeans(2, init=model).fit(table.replace("pro", "premium"))


def test_a_given_start_uses_the_seed_and_without_one_gives_one_result():
    rows = np.random.default_rng(0).normal(size=(300_000, 2))
    fits = [
        KMeans(5, init=rows[:5], random_state=seed).fit(rows).cluster_centers_
        for seed in (None, None, 1)
    ]
    np.testing.assert_array_equal(fits[0], fits[1])
    assert (fits[0] != fits[2]).any()
