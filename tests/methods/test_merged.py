import json
import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import fcluster
from sklearn.base import clone
from sklearn.datasets import make_circles, make_moons
from sklearn.metrics import adjusted_rand_score

import daskclust
from daskclust import TCLUST, MergedTCLUST
from daskclust.datasets import make_contaminated

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def blobs(n=1500, p=3, seed=0, draw="normal"):
    random = np.random.default_rng(seed)
    y = random.choice(3, n, p=[0.5, 0.3, 0.2])
    noise = {
        "normal": lambda: random.normal(size=(n, p)),
        "skewed": lambda: 1.4 * random.lognormal(0, 0.6, (n, p)),
        "heavy": lambda: random.normal(size=(n, p)) / np.sqrt(random.chisquare(4, (n, 1)) / 4),
    }[draw]()
    return noise + 12 * np.eye(3, p)[y], y


def merged(X, *arguments, **settings):
    return MergedTCLUST(*arguments, random_state=0, **settings).fit(X)


@pytest.fixture(scope="module")
def fitted():
    X, _ = blobs()
    return merged(X, alpha=0.02), X


@pytest.mark.parametrize(
    ("X", "y"),
    [
        make_moons(200, noise=0.05, random_state=0),
        make_moons(3000, noise=0.07, random_state=0),
        make_circles(1500, noise=0.05, factor=0.5, random_state=0),
        blobs(draw="skewed"),
        blobs(draw="heavy"),
        blobs(300, 40),
        blobs(40),
    ],
)
def test_shapes_and_their_number_are_found(X, y):
    model = merged(X)
    assert model.n_clusters_ == y.max() + 1
    assert adjusted_rand_score(y, model.labels_) > 0.93


@pytest.mark.parametrize("draw", ["normal", "uniform"])
@pytest.mark.parametrize("p", [1, 2, 6])
@pytest.mark.parametrize("is_rotated", [False, True])
def test_a_gaussian_or_a_box_is_one_cluster(draw, p, is_rotated):
    rng = np.random.default_rng(p)
    X = getattr(rng, draw)(size=(1500, p))
    if is_rotated:
        X = X * 2.0 ** np.arange(p) @ np.linalg.qr(rng.normal(size=(p, p))).Q
    model = merged(X, scale=None if draw == "uniform" else "auto")
    assert model.n_clusters_ == 1
    assert model.alpha_ < 0.03


@pytest.mark.parametrize("p", [20, 100])
def test_independent_answers_are_one_cluster(p):
    answers = np.random.default_rng(p).integers(1, 6, (1000, p))
    assert merged(pd.DataFrame(answers).add_prefix("q")).n_clusters_ == 1


@pytest.mark.parametrize("correlation", [0.0, 0.6])
def test_missing_cells_or_a_leaning_category_do_not_divide_a_gaussian(correlation):
    rng = np.random.default_rng(0)
    X = rng.multivariate_normal(np.zeros(4), correlation + (1 - correlation) * np.eye(4), 3000)
    assert merged(np.where(rng.random(X.shape) < 0.25, np.nan, X)).n_clusters_ == 1
    is_left = rng.random(3000) < np.where(X[:, 0] > 0, 0.55, 0.45)
    table = pd.DataFrame(X).add_prefix("x").assign(side=np.where(is_left, "left", "right"))
    assert merged(table).n_clusters_ == 1


@pytest.mark.parametrize("n", [500, 1000])
def test_two_blobs_in_one_column(n):
    X, y = planted(np.array([[0.0], [20.0]]), n)
    model = merged(X)
    assert adjusted_rand_score(y, model.labels_) > 0.99
    assert model.separated_.all()


def skewed_cloud(n, p, seed=0):
    rng = np.random.default_rng(seed)
    return rng.gamma(6, size=(n, 1)) * rng.gamma(20, size=(n, p))


def test_a_skewed_cloud_gets_the_same_compact_segments_from_any_seed():
    X = skewed_cloud(2000, 10)
    first, second = (MergedTCLUST(random_state=seed).fit(X) for seed in (0, 1))
    assert first.n_clusters_ > 1
    assert not first.separated_.any()
    labels = first.predict(X, trim=False)
    centers = first._model.segments.centers
    nearest = (((X[:, None] - centers) / first.scale_) ** 2).sum(axis=2).argmin(axis=1)
    assert adjusted_rand_score(nearest, labels) == 1
    assert adjusted_rand_score(labels, second.cut(first.n_clusters_).predict(X, trim=False)) > 0.95
    finer = first.cut(first.n_clusters_ + 3)
    assert_array_equal(np.bincount(finer.predict(X) + 1)[1:], finer.cluster_sizes_)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rfm_december", "countries", "personality"])
def test_a_real_table_always_gets_segments(reference, name):
    table = pd.read_parquet(reference / "labelled" / "tables" / f"{name}.parquet")[:5000]
    assert all(MergedTCLUST(random_state=seed).fit(table).n_clusters_ > 1 for seed in range(2))


def test_the_papers_noise_is_trimmed(reference):
    folder = reference / "tclust" / "data"
    labels = merged(pd.read_csv(folder / "M5data.csv")).labels_
    is_noise = pd.read_csv(folder / "M5data.labels.csv").to_numpy().ravel() == 0
    assert (labels[is_noise] == -1).mean() > 0.7
    assert (labels[~is_noise] == -1).mean() < 0.06


@pytest.mark.parametrize("seed", [0, 4, 5])
def test_noise_by_the_papers_recipe_is_told_from_its_wide_clusters(seed):
    rng = np.random.default_rng(seed)
    means = np.array([[0, 8], [8, 0], [-8, -8]])
    shapes = np.array([np.eye(2), np.diag([45, 30]), [[15, -10], [-10, 15]]])
    rows = np.concatenate(list(map(rng.multivariate_normal, means, shapes, (360, 720, 720))))
    noise = rng.uniform(rows.min(axis=0), rows.max(axis=0), (3000, 2))
    offsets = noise[:, None] - means
    squares = np.einsum("ija,jab,ijb->ij", offsets, np.linalg.inv(shapes), offsets)
    labels = merged(np.r_[rows, noise[squares.min(axis=1) > 7.38][:200]]).labels_
    assert (labels[1800:] == -1).mean() > 0.7
    assert (labels[:1800] == -1).mean() < 0.08


def test_the_tails_of_skewed_clusters_are_no_noise():
    X = 10 * np.eye(3, 2)[np.arange(6000) % 3] + np.random.default_rng(0).lognormal(
        0, 0.6, (6000, 2)
    )
    assert merged(X).alpha_ < 0.01


@pytest.mark.parametrize(("p", "noise"), [(2, 0.25), (2, 0.1), (8, 0.01), (5, 0.0)])
def test_planted_noise_is_trimmed_and_makes_no_clusters(p, noise):
    X, y, _ = make_contaminated(2000, p, 4, noise=noise, random_state=1)
    model = merged(X)
    assert (model.n_clusters_, model.alpha_) == (4, pytest.approx(noise, abs=0.015))
    assert adjusted_rand_score(y.compute(), model.labels_.compute()) > 0.97


def test_small_sparse_clusters_are_not_taken_for_outliers(reference):
    X, y = (
        np.loadtxt(reference / "kmeans" / f"unbalance.{part}.gz") for part in ("data", "labels0")
    )
    model = merged(X)
    assert model.n_clusters_ == 8
    assert adjusted_rand_score(y, model.labels_) > 0.99


def test_a_few_far_rows_that_lie_together_are_trimmed():
    X, _ = blobs(3000)
    X[:15] = 60 + np.random.default_rng(0).normal(size=(15, 3)) / 2
    model = merged(X)
    assert model.n_clusters_ == 3
    assert (model.labels_[:15] == -1).all()


@pytest.mark.parametrize("value", [1e36, 1e200])
@pytest.mark.parametrize("alpha", ["auto", 0.02])
def test_fill_values_are_trimmed(value, alpha):
    X, y = blobs()
    X[:12, 0] = value
    labels = merged(X, alpha=alpha).labels_
    assert (labels[:12] == -1).all()
    assert adjusted_rand_score(y[labels >= 0], labels[labels >= 0]) == 1


def test_clusters_are_sums_of_their_components(fitted):
    model, X = fitted
    parts, clusters, labels = model.components_, model.component_labels_, model.labels_
    assert type(parts) is TCLUST
    assert_array_equal(labels, np.where(parts.labels_ < 0, -1, clusters[parts.labels_]))
    assert_array_equal(labels, model.predict(X))
    assert_array_equal(np.bincount(labels + 1), [30, *model.cluster_sizes_])
    assert (np.diff(model.cluster_sizes_) < 0).all()
    assert_allclose(
        model.cluster_centers_, [X[labels == j].mean(axis=0) for j in range(3)], atol=0.02
    )
    expected = np.array([parts.predict_proba(X)[:, clusters == j].sum(axis=1) for j in range(3)]).T
    assert_allclose(model.predict_proba(X), expected)
    second, best = np.sort(expected[labels >= 0])[:, -2:].T
    assert_allclose(np.exp(model.discriminant_factors(X)[labels >= 0]), second / best)
    assert model.score(X) == parts.score(X)
    assert set(model.outliers(X)["cluster"]) <= {0, 1, 2}


@pytest.fixture(scope="module")
def one_far_blob():
    """The fit with no k, its rows and their true labels."""
    X, y = blobs()
    X[y == 2, 2] += 30
    return merged(X, alpha=0, scale=None), X, y


@pytest.mark.parametrize("k", [1, 2, 3, 5])
def test_a_given_number_is_a_cut_of_the_tree(one_far_blob, k):
    without_k, X, y = one_far_blob
    model = merged(X, k, alpha=0, scale=None)
    assert model.n_clusters_ == len(set(model.labels_)) == k
    assert_array_equal(without_k.cut(k).labels_, model.labels_)
    assert_array_equal(np.bincount(model.labels_), model.cluster_sizes_)
    assert (
        adjusted_rand_score(fcluster(model.linkage_, k, "maxclust"), model.component_labels_) == 1
    )
    if k in (2, 3):
        assert adjusted_rand_score(y == 2 if k == 2 else y, model.labels_) == 1


@pytest.mark.parametrize(
    "settings",
    [
        *({"covariance": name} for name in ("tied", "diag", "spherical")),
        {"covariance": "lowrank", "rank": 2},
        {"assignment": "soft", "n_components": 12},
        {"metric": "cosine"},
        {"n_init": 2, "n_components": 8, "alpha": 0.01},
        {"restriction": "deter", "n_components": 6},
        {"missing": "partial"},
        {"transforms": {1: "arcsinh:20"}, "scale": "robust"},
    ],
    ids=str,
)
def test_every_setting_fits_saves_and_loads(settings, tmp_path):
    X, y = blobs(900, 12)
    if "missing" in settings:
        X[np.random.default_rng(0).random(X.shape) < 0.05] = np.nan
    model = merged(X, **settings)
    assert model.n_clusters_ == 3
    assert adjusted_rand_score(y, model.predict(X, trim=False)) > 0.97
    model.save(tmp_path / "model.json")
    loaded = daskclust.load(tmp_path / "model.json")
    assert loaded.summary() == model.summary()
    assert_array_equal(loaded.predict(X), model.labels_)
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


def test_a_damaged_file_is_refused(fitted, tmp_path):
    fitted[0].save(path := tmp_path / "model.json")
    document = json.loads(path.read_text())
    for damage in ([7] * len(document["component_labels"]), [0, 1], "text"):
        path.write_text(json.dumps(document | {"component_labels": damage}))
        with pytest.raises(ValueError, match="damaged"):
            daskclust.load(path)


def test_lazy_rows_give_the_same_clusters_in_the_passes_of_one_fit(fitted, tmp_path):
    (model, X), reads = fitted, []
    lazy = da.from_array(X, chunks=(400, 3)).map_blocks(
        lambda x: reads.append(len(x)) or x, meta=X[:0]
    )
    again = merged(lazy, alpha=0.02, checkpoint=tmp_path / "progress")
    assert sum(reads) == len(X) * again.n_passes_ <= 3 * len(X)
    assert_array_equal(again.labels_, model.labels_)
    assert_array_equal(clone(again).fit(lazy).labels_, model.labels_)
    assert_array_equal(pickle.loads(pickle.dumps(again)).predict(X), model.labels_)
    frame = dd.from_pandas(pd.DataFrame(X, columns=list("abc")), npartitions=3)
    assert_array_equal(merged(frame, alpha=0.02).labels_.compute(), model.labels_)


def test_a_warm_start_keeps_the_clusters_numbers(fitted):
    model, _ = fitted
    X, y = blobs(4000, seed=1)
    X = X[(y > 0) | (np.arange(4000) < 400)] + 0.5
    warm = merged(X, init=model)
    assert_allclose(warm.cluster_centers_, model.cluster_centers_ + 0.5, atol=0.3)
    assert_allclose(TCLUST(3, init=model).fit(X).cluster_centers_, warm.cluster_centers_, atol=0.3)


@pytest.mark.parametrize("X", [[[0.0], [1.0], [3.0]], [[0, 0], [1, 1], [5, 1]] * 40, np.eye(8)])
def test_few_rows_or_few_distinct_ones(X):
    assert merged(X).n_clusters_ == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_clusters": "many"}, 'n_clusters must be "auto" or'),
        ({"n_components": 0}, 'n_components must be "auto" or'),
        ({"n_clusters": 5, "n_components": 3}, "too few to merge"),
        ({"rank": 2}, "applies only with"),
    ],
)
def test_bad_parameters(settings, message):
    with pytest.raises(ValueError, match=message):
        MergedTCLUST(**settings).fit(np.eye(9))


def test_select_points_here_when_clusters_are_not_gaussian():
    found = daskclust.select(
        np.random.default_rng(0).lognormal(size=(3000, 2)),
        [1, 2, 3, 4],
        [0, 0.05],
        n_init=2,
        scale=None,
        random_state=0,
    )
    assert not found.clear_
    assert "not Gaussian" in found.reason_ and "MergedTCLUST" in found.reason_


def test_the_space_between_counts_is_no_valley():
    assert merged(np.random.default_rng(0).poisson(3, (3000, 1))).n_clusters_ == 1


@pytest.mark.parametrize("levels", [2, 3])
def test_flags_neither_split_clusters_nor_get_rows_trimmed(levels, tmp_path):
    X, y = blobs(3000)
    X = np.column_stack([X, np.eye(levels)[np.random.default_rng(1).integers(levels, size=len(X))]])
    model = merged(X)
    assert model.n_clusters_ == 3
    assert adjusted_rand_score(y, model.labels_) > 0.97
    model.save(tmp_path / "model.json")
    pd.testing.assert_frame_equal(daskclust.load(tmp_path / "model.json").levels_, model.levels_)


def test_alpha_does_not_depend_on_the_kind_of_start():
    X = make_contaminated(600, 4, 3, 0.04, random_state=0)[0].compute()
    model = merged(X)
    assert merged(X, n_init=2).alpha_ == pytest.approx(model.alpha_, abs=0.01)
    assert merged(X, init=model).alpha_ == pytest.approx(model.alpha_, abs=0.01)


def test_gaps_may_be_allowed_after_the_fit(fitted):
    model, X = pickle.loads(pickle.dumps(fitted))
    X[:100, 2] = np.nan
    assert model.set_params(missing="partial").predict(X, trim=False).min() == 0


def test_too_many_components_are_named_as_such():
    with pytest.raises(ValueError, match="Lower n_components"):
        merged(blobs(40)[0], n_components=50)


def planted(centers, n, spread=1.0, seed=0):
    rng = np.random.default_rng(seed)
    y = np.arange(n) % len(centers)
    return centers[y] + spread * rng.normal(size=(n, centers.shape[1])), y


def test_many_clusters_along_one_column_survive_its_scaling():
    places = np.arange(60)
    X, y = planted(np.c_[7.0 * places, 15 * np.sin(places / 3)], 6000)
    model = merged(X)
    assert model.scale_[0] > 10 * model.scale_[1]
    assert model.n_clusters_ == pytest.approx(60, abs=2)
    assert adjusted_rand_score(y, model.labels_) > 0.9


@pytest.mark.slow
def test_many_clusters_whether_apart_or_touching():
    rng = np.random.default_rng(0)
    assert merged(planted(rng.normal(0, 15, (44, 5)), 5000)[0]).n_clusters_ == 44
    assert (
        merged(planted(rng.normal(size=(100, 128)), 2000, 0.5)[0], metric="cosine").n_clusters_
        == 100
    )
    assert merged(
        planted(5.0 * np.indices((12, 12)).reshape(2, -1).T, 10_000)[0]
    ).n_clusters_ == pytest.approx(144, abs=4)


@pytest.mark.parametrize(
    ("n", "n_rare", "scale", "share_kept"),
    [
        (200_000, 400, "auto", 0.9),
        (200_000, 1600, "auto", 0.9),
        pytest.param(1_000_000, 1000, None, 0.9, marks=pytest.mark.slow),
        # So few rows leave their column without structure, and its wild values spread them out.
        pytest.param(1_000_000, 1000, "auto", 0.9, marks=pytest.mark.slow),
    ],
)
def test_a_rare_group_is_a_cluster(n, n_rare, scale, share_kept):
    X, y = planted(10 * np.eye(4, 10), n)
    X[:n_rare] += 10 * np.eye(10)[9] - 10 * np.eye(4, 10)[y[:n_rare]]
    model = merged(da.from_array(X, chunks=(100_000, -1)), scale=scale)
    assert model.n_clusters_ == 5
    assert share_kept * n_rare <= model.cluster_sizes_[4] <= n_rare
    assert model.n_passes_ <= 3


def test_repeats_and_weights_change_nothing():
    X, y = planted(8 * np.eye(2), 200)
    once = merged(X)
    assert adjusted_rand_score(y, once.labels_) == 1
    assert adjusted_rand_score(np.repeat(y, 50), merged(np.repeat(X, 50, axis=0)).labels_) == 1
    weights = np.random.default_rng(0).integers(900, 1100, 200)
    assert (
        adjusted_rand_score(y, MergedTCLUST(random_state=0).fit_predict(X, sample_weight=weights))
        == 1
    )


def test_copies_of_one_row_are_a_cluster():
    X, y = planted(12 * np.array([[1, 0], [0, 1], [-1, 0]]), 4000)
    model = merged(np.r_[X, np.zeros((6000, 2))])
    assert model.n_clusters_ == 4
    assert adjusted_rand_score(np.r_[y, np.full(6000, 3)], model.labels_) > 0.99


def test_a_diffuse_cluster_beside_a_tight_one(reference):
    for name in ("graves_dense", "fcps_atom"):
        model = merged(np.load(reference / "labelled" / "shapes" / f"{name}.npz")["X"])
        assert (model.n_clusters_, model.alpha_) == (2, pytest.approx(0, abs=0.02))


def test_copied_and_rotated_columns_rare_flags_and_fill_values():
    rng = np.random.default_rng(0)
    X, y = planted(8 * np.eye(3, 2), 3000)
    rotated = X @ np.linalg.qr(rng.normal(size=(20, 2)))[0].T + 0.05 * rng.normal(size=(3000, 20))
    for rows in (rotated, np.tile(X, 4), np.c_[X, np.eye(3000, 6)], np.c_[X, rng.poisson(2, 3000)]):
        assert adjusted_rand_score(y, merged(rows).labels_) > 0.98
    X[:60, 0], y[:60] = -9999, -1
    assert adjusted_rand_score(y, merged(X).labels_) > 0.98


def test_categories_beside_noise_alone_and_unrelated():
    rng = np.random.default_rng(0)
    y, words = np.arange(3000) % 3, np.array(list("abc"), object)
    text = {
        f"t{c}": words[np.where(rng.random(3000) < 0.85, (y + c) % 3, rng.integers(3, size=3000))]
        for c in range(6)
    }
    assert (
        merged(
            pd.DataFrame(text | {"u": rng.normal(size=3000), "v": rng.normal(size=3000)})
        ).n_clusters_
        == 3
    )
    items = (
        rng.random((3000, 20))
        < np.where(rng.random((4, 20)) < 0.5, 0.85, 0.15)[np.arange(3000) % 4]
    )
    assert merged(pd.DataFrame(items).add_prefix("q")).n_clusters_ == 4
    unrelated = pd.DataFrame({name: rng.permutation(column) for name, column in text.items()})
    assert merged(unrelated).n_clusters_ == 1
    X, y = planted(8 * np.eye(3, 2), 3000)
    assert adjusted_rand_score(y, merged(unrelated.assign(u=X[:, 0], v=X[:, 1])).labels_) > 0.98


def test_a_trimmed_row_scores_below_every_kept_one():
    X = make_contaminated(3000, 4, 3, 0.05, random_state=0)[0].compute()
    model = merged(X)
    assert_array_equal(model.score_samples(X) < model.threshold_, model.labels_ == -1)


def test_a_cut_of_lazy_labels_stays_lazy_and_a_stored_tree_is_checked(fitted, tmp_path):
    frame = dd.from_pandas(pd.DataFrame(fitted[1], columns=list("abc")), npartitions=3)
    two = merged(frame).cut(2)
    assert_array_equal(np.bincount(two.labels_.compute() + 1)[1:], two.cluster_sizes_)
    two.save(path := tmp_path / "model.json")
    assert daskclust.load(path).cut(3).levels_.loc[0, ["n_clusters", "chosen"]].tolist() == [
        3,
        True,
    ]
    document = json.loads(path.read_text())
    document["linkage"][0][0] = document["linkage"][0][1]
    path.write_text(json.dumps(document))
    with pytest.raises(ValueError, match=r"damaged.*linkage"):
        daskclust.load(path)


def test_a_warm_start_gives_a_new_group_the_next_number():
    X, y = planted(12 * np.eye(4, 3), 4000)
    X[y == 3] += 40
    first = merged(X[y < 3])
    for k in ("auto", 4):
        warm = merged(X, k, init=first)
        assert_array_equal(warm.predict(X[y < 3], trim=False), first.predict(X[y < 3], trim=False))
        assert (warm.labels_[y == 3] == 3).mean() > 0.98


@pytest.mark.parametrize(
    ("p", "n_categories", "typical"), [(1, 1, 0.8), (2, 1, 0.6), (2, 2, 0.8), (4, 3, 0.7)]
)
def test_a_category_that_only_leans_to_each_group_does_not_split_the_groups(
    p, n_categories, typical
):
    rng = np.random.default_rng(p)
    y = rng.integers(3, size=3000)
    table = pd.DataFrame(rng.normal(size=(len(y), p)) + 10 * y[:, None]).add_prefix("x")
    for c in range(n_categories):
        values = np.where(rng.random(len(y)) < typical, y, rng.integers(3, size=len(y)))
        table[f"c{c}"] = np.array(["a", "b", "c"])[values]
    model = MergedTCLUST(random_state=0).fit(table)
    assert model.n_clusters_ == 3
    assert adjusted_rand_score(y, model.labels_) > 0.99


@pytest.mark.parametrize("amounts", ["lognormal", "exponential"])
def test_rows_are_not_trimmed_for_having_an_amount_that_is_mostly_zero(amounts):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=3000)
    spent = 15 * getattr(rng, amounts)(size=len(y)) * (rng.random(len(y)) < 0.3)
    model = MergedTCLUST(random_state=0).fit(
        np.c_[10 * np.eye(3, 2)[y] + rng.normal(size=(len(y), 2)), spent]
    )
    assert model.alpha_ < 0.04
    assert adjusted_rand_score(y, model.labels_) > 0.7


def test_many_columns_that_are_mostly_zero_keep_their_clusters():
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=2000)
    X = rng.lognormal(0, 0.5, (len(y), 200)) * (
        rng.random((len(y), 200)) < 0.6 * rng.random((4, 200))[y] ** 5 + 0.01
    )
    assert (
        adjusted_rand_score(y, MergedTCLUST(metric="cosine", random_state=0).fit(X).labels_) > 0.8
    )


@pytest.mark.parametrize("typical", [0.0, 0.7])
def test_a_country_that_the_city_determines_makes_no_clusters(typical):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=3000)
    city = np.where(
        rng.random(len(y)) < typical,
        y + 3 * rng.integers(4, size=len(y)),
        rng.integers(12, size=len(y)),
    )
    table = pd.DataFrame(10 * np.eye(3, 2)[y] + rng.normal(size=(len(y), 2)), columns=["a", "b"])
    table = table.assign(
        country=np.array(list("wxyz"))[city // 3],
        city=[f"c{i}" for i in city],
        code=lambda t: "#" + t.city,
    )
    assert adjusted_rand_score(y, MergedTCLUST(random_state=0).fit(table).labels_) > 0.99


@pytest.mark.parametrize("seed", range(3))
def test_two_far_groups_of_a_dozen_rows_are_two_clusters(seed):
    groups = np.arange(24) % 2
    rows = np.random.default_rng(seed).normal(size=(24, 2)) + groups[:, None] * [12, 0]
    labels = MergedTCLUST(random_state=0).fit_predict(rows)
    assert adjusted_rand_score(groups, labels) == 1


def test_a_fit_with_no_outliers_still_trims_a_far_new_row(tmp_path):
    X, _ = blobs(n=300)
    model = merged(X)
    assert model.n_trimmed_ == 0
    model.save(tmp_path / "model.json")
    near_and_far = np.array([[12.0, 0, 0], [500, -500, 500]])

    for labeller in model, daskclust.load(tmp_path / "model.json"):
        assert_array_equal(labeller.predict(X), model.labels_)
        near, far = labeller.predict(near_and_far)
        assert near >= 0
        assert far == -1
    assert merged(X, alpha=0).predict(near_and_far).min() >= 0
