"""What each plot draws, read back from its axes."""

import io
from itertools import pairwise
from types import SimpleNamespace

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.cluster.hierarchy import fcluster
from scipy.linalg import eigh
from scipy.spatial import KDTree
from scipy.stats import chi2, multivariate_normal

from daskclust import TCLUST, KMeans, MergedTCLUST, TrimmedKMeans
from daskclust.plots import (
    plot_clusters,
    plot_discriminant_factors,
    plot_map,
    plot_neighbours,
    plot_scores,
    plot_selection,
    plot_tree,
)

pytestmark = pytest.mark.filterwarnings(
    "error::RuntimeWarning",
    "error::UserWarning",
    "ignore::sklearn.exceptions.ConvergenceWarning",
    "ignore::daskclust.DoubtfulResultWarning",
)


def blobs(p, k=3, n=600, seed=0):
    random = np.random.default_rng(seed)
    centers = 12 * random.normal(size=(k, p))
    centers[:, 0] = 15 * np.arange(k)
    tilt = np.eye(p) + 0.4 * np.eye(p, k=1)
    return centers[np.arange(n) % k] + random.normal(size=(n, p)) @ tilt


def fitted(kind, k, X, **settings):
    return kind(k, n_init=4, random_state=0, **settings).fit(X)


def drawn(plot, *args, **options):
    ax = Figure((5, 4), dpi=50).add_subplot()
    assert plot(*args, ax=ax, **options) is ax
    ax.figure.savefig(io.BytesIO(), format="raw")
    return ax


def words(ax):
    return " | ".join(text.get_text() for text in ax.texts)


def points(ax):
    return np.vstack([dots.get_offsets() for dots in ax.collections])


def outline(ellipse):
    turns = np.linspace(0, 2 * np.pi, 12)
    return ellipse.get_patch_transform().transform(np.c_[np.cos(turns), np.sin(turns)])


def test_two_columns_show_the_rows_themselves_and_95_percent_ellipses():
    X = blobs(2)
    model = fitted(TCLUST, 3, X)
    ax = drawn(plot_clusters, model, X)
    kept, trimmed = ax.collections
    np.testing.assert_array_equal(kept.get_offsets(), X[model.labels_ >= 0])
    np.testing.assert_array_equal(trimmed.get_offsets(), X[model.labels_ == -1])
    for ellipse, center, covariance in zip(
        ax.patches, model.cluster_centers_, model.covariances_, strict=True
    ):
        steps = outline(ellipse) - center
        np.testing.assert_allclose(
            (steps @ np.linalg.inv(covariance) * steps).sum(axis=1), chi2.ppf(0.95, 2)
        )


def test_the_projection_is_fishers_and_the_ellipses_follow_it():
    X = blobs(6, k=4, n=2000) * [1, 100, 0.01, 1, 1, 1]
    model = fitted(TCLUST, 4, X, alpha=0, max_ratio=1e6, scale="robust")
    ax = drawn(plot_clusters, model, X)
    within = np.average(model.covariances_, axis=0, weights=model.weights_)
    between = np.cov(model.cluster_centers_.T, aweights=model.weights_)
    expected = (X - X.mean(axis=0)) @ eigh(between, within)[1][:, [-1, -2]]
    shown = points(ax)
    np.testing.assert_allclose(np.abs(shown - shown.mean(axis=0)), np.abs(expected), atol=1e-6)
    for j, ellipse in enumerate(ax.patches):
        unit = ellipse.get_patch_transform().inverted().transform(shown[model.labels_ == j])
        assert (np.hypot(*unit.T) < 1).mean() == pytest.approx(0.95, abs=0.03)


@pytest.mark.parametrize("kind", [KMeans, TrimmedKMeans, TCLUST])
@pytest.mark.parametrize(("p", "k"), [(1, 1), (1, 3), (3, 1), (3, 2), (50, 3)])
def test_every_cluster_is_marked_in_any_shape_of_problem(kind, p, k):
    X = blobs(p, k)
    model = fitted(kind, k, X)
    ax = drawn(plot_clusters, model, X)
    assert words(ax) == " | ".join([*map(str, range(k)), "all 600 rows"])
    if p == 1:
        layers = [bars.get_data() for bars in ax.patches]
        assert sum((layer.values - layer.baseline).sum() for layer in layers) == 600
    else:
        assert len(ax.patches) == k
        assert points(ax).std(axis=0).min() > 0.5


@pytest.mark.parametrize("kind", [KMeans, TrimmedKMeans, TCLUST])
@pytest.mark.parametrize("p", [1, 2, 5])
def test_fill_values_are_counted_and_do_not_squash_the_picture(kind, p):
    X = blobs(p)
    X[:4] = 1e36
    ax = drawn(plot_clusters, fitted(kind, 4 if kind is KMeans else 3, X), X)
    assert "4 rows out of view" in words(ax)
    assert ("1 cluster out of view" in words(ax)) == (kind is KMeans)
    assert 20 < np.ptp(ax.get_xlim()) < 200


@pytest.mark.parametrize(("unit", "offset"), [(1e-20, 0), (1e20, 0), (1, 1e9)])
def test_the_view_follows_units_and_offset(unit, offset):
    X = blobs(2)
    moved = X * unit + offset
    limits = drawn(plot_clusters, fitted(TCLUST, 3, X), X).get_xlim()
    moved_limits = drawn(plot_clusters, fitted(TCLUST, 3, moved), moved).get_xlim()
    np.testing.assert_allclose((np.array(moved_limits) - offset) / unit, limits, rtol=1e-4)


@pytest.mark.parametrize("kind", [KMeans, TCLUST])
@pytest.mark.parametrize("constant", [1, 3])
def test_constant_columns_hide_no_row(kind, constant):
    X = np.c_[blobs(1), np.full((600, constant), 0.1)]
    model = fitted(kind, 3, X, scale="robust")
    assert len(points(drawn(plot_clusters, model, X, columns=[0, 1]))) == 600
    X = np.c_[blobs(2), np.full((600, constant), 0.1)]
    assert len(points(drawn(plot_clusters, fitted(kind, 3, X, scale="robust"), X))) == 600


def test_identical_rows_and_empty_clusters():
    X = np.ones((20, 3))
    model = KMeans(2, init=[[1, 1, 1], [9, 9, 9]], max_iter=1).fit(X)
    assert model.cluster_sizes_.tolist() == [20, 0]
    assert words(drawn(plot_clusters, model, X)) == "0 | all 20 rows"
    assert words(drawn(plot_scores, model, X)) == "all 20 rows"


def test_many_rows_and_clusters_draw_a_bounded_picture():
    X = np.random.default_rng(0).uniform(size=(30_000, 3))
    lazy = da.from_array(X, chunks=(7000, 3))
    ax = drawn(plot_clusters, KMeans(300, init=X[:300], max_iter=1).fit(X), lazy)
    assert (len(points(ax)), len(ax.patches)) == (5000, 40)
    assert "a sample of 5,000 rows; 40 largest marked" in words(ax)


def test_columns_are_chosen_by_name_or_position_and_names_stay_text():
    X = pd.DataFrame(blobs(3), columns=["_a", r"$\nonsense{$", "from $1 to $2"])
    model = fitted(KMeans, 3, X)
    ax = drawn(plot_clusters, model, X, columns=["from $1 to $2", 1])
    np.testing.assert_array_equal(points(ax), X.iloc[:, [2, 1]])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("from $1 to $2", r"$\nonsense{$")
    with pytest.raises(ValueError, match="no column 'b'"):
        plot_clusters(model, X, columns=["_a", "b"])
    with pytest.raises(ValueError, match="one or two"):
        plot_clusters(model, X, columns=[0, 1, 2])
    with pytest.raises(ValueError, match="another model"):
        plot_clusters(fitted(KMeans, 2, X), model.digest(X))


@pytest.mark.parametrize("kind", [TrimmedKMeans, TCLUST])
def test_scores_fall_on_their_side_of_the_cut(kind):
    X = blobs(2)
    X[:3] = [[1e36, 0], [0, 1e150], [60, 60]]
    model = fitted(kind, 3, X, alpha=0.1)
    ax = drawn(plot_scores, model, X)
    kept, trimmed = (bars.get_data() for bars in ax.patches)
    assert ((kept.values - kept.baseline).sum(), trimmed.values.sum()) == (540, 58)
    assert ax.lines[0].get_xdata()[0] == model.threshold_
    assert (trimmed.edges[:-1][trimmed.values > 0] < model.threshold_).all()
    assert "2 rows out of view" in words(ax)


@pytest.mark.parametrize(("width", "fewest_ticks"), [(2.5, 2), (4, 3), (9, 6)])
@pytest.mark.parametrize("unit", [1e-3, 1, 100])
def test_the_labels_of_scores_do_not_overlap(width, fewest_ticks, unit):
    X = unit * blobs(2)
    ax = Figure((width, 3), layout="constrained").add_subplot()
    plot_scores(fitted(TrimmedKMeans, 3, X), X, ax)
    ax.figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
    assert len(boxes) >= fewest_ticks
    assert all(left.x1 < right.x0 for left, right in pairwise(boxes))


def test_doubtful_rows_are_those_of_the_formula():
    X = blobs(2) / [6, 12] + np.random.default_rng(1).normal(size=(600, 2))
    # These clusters overlap so much that free weights may leave one empty.
    model = fitted(TCLUST, 3, X, equal_weights=True)
    parts = zip(model.weights_, model.cluster_centers_, model.covariances_, strict=True)
    ranked = np.sort([np.log(w) + multivariate_normal(m, S).logpdf(X) for w, m, S in parts], axis=0)
    factors = np.where(model.labels_ >= 0, ranked[-2] - ranked[-1], ranked[-1] - model.threshold_)
    ax = drawn(plot_discriminant_factors, model, X)
    assert words(ax) == f"all 600 rows; {(factors > np.log(0.1)).sum()} doubtful"
    assert [name.get_text() for name in ax.get_yticklabels()] == ["0", "1", "2", "trimmed"]


def test_factors_of_one_cluster_and_of_k_means():
    X = blobs(2, k=1)
    assert "; 0 doubtful" in words(
        drawn(plot_discriminant_factors, fitted(TCLUST, 1, X, alpha=0), X)
    )
    with pytest.raises(TypeError, match="Only TCLUST"):
        plot_discriminant_factors(fitted(KMeans, 1, X), X)


def test_selection_has_a_curve_for_each_k_at_the_best_ratio():
    X = blobs(2)
    X[0] = 1e36
    fits = {
        (k, a, c): fitted(TCLUST, k, X, alpha=a, max_ratio=c)
        for k in (3, 1)
        for a in (0.1, 0, 0.05)
        for c in (1, 12)
    }
    table = pd.DataFrame(
        [(*setting, fit.log_likelihood_) for setting, fit in fits.items()],
        columns=["n_clusters", "alpha", "max_ratio", "log_likelihood"],
    )
    best = fits[3, 0.05, 12]
    ax = drawn(plot_selection, SimpleNamespace(table_=table, best_=best, clear_=True))
    for k, line in zip((1, 3), ax.lines, strict=True):
        assert line.get_label() == f"k = {k}"
        assert line.get_xydata()[1:].tolist() == [
            [a, fits[k, a, 12].log_likelihood_] for a in (0.05, 0.1)
        ]
    assert points(ax).tolist() == [[0.05, best.log_likelihood_]]
    assert words(ax) == "max_ratio = 12; 1 setting out of view"


def test_without_axes_a_figure_is_made():
    from matplotlib import pyplot

    X = blobs(2)
    ax = plot_clusters(fitted(KMeans, 3, X), X)
    assert ax.figure is pyplot.gcf()
    pyplot.close(ax.figure)


def test_a_map_shows_evenly_spaced_pixels_with_north_up():
    xarray = pytest.importorskip("xarray")
    values = np.random.default_rng(0).normal(size=(1, 1100, 40))
    values[:, 300:] += 50
    coords = {"y": np.arange(1100) * -30.0, "x": np.arange(40) * 30.0}
    X = xarray.DataArray(values, dims=("band", "y", "x"), coords=coords).chunk(y=401, x=17)
    model = fitted(TrimmedKMeans, 2, X)
    digest = model.digest(X)
    np.testing.assert_array_equal(digest.label_map, model.predict(X)[::3, ::3])
    ax = drawn(plot_map, model, digest)
    assert ax.images[0].get_array().shape == (367, 14, 4)
    assert ax.get_ylim()[0] < ax.get_ylim()[1] == 45
    with pytest.raises(TypeError, match="needs a raster"):
        plot_map(model, values[0, :, :1])


def test_a_cosine_models_ellipses_lie_around_its_rows():
    X = np.random.default_rng(0).normal(size=(3000, 40)) + 4 * np.eye(40)[np.arange(3000) % 3]
    model = fitted(KMeans, 3, X, metric="cosine")
    ax = drawn(plot_clusters, model, X)
    for j, ellipse in enumerate(ax.patches):
        members = points(ax)[model.labels_ == j]
        np.testing.assert_allclose(ellipse.center, members.mean(axis=0), atol=1e-9)
        unit = ellipse.get_patch_transform().inverted().transform(members)
        assert (np.hypot(*unit.T) < 1).mean() == pytest.approx(0.95, abs=0.03)


def test_neighbours_show_clusters_that_no_plane_does():
    centers = 6 * np.eye(100)[:20]
    X = np.random.default_rng(0).normal(size=(800, 100)) + centers[np.arange(800) % 20]
    model = KMeans(20, init=centers).fit(X)

    def agreement(plot):
        dots = drawn(plot, model, X).collections[0]
        _, nearest = KDTree(dots.get_offsets()).query(dots.get_offsets(), 2)
        colors = dots.get_facecolors()
        return (colors[nearest[:, 0]] == colors[nearest[:, 1]]).all(axis=1).mean()

    assert agreement(plot_clusters) < 0.6 < 0.95 < agreement(plot_neighbours)


@pytest.mark.parametrize("X", [np.ones((1, 3)), np.ones((40, 3)), np.r_[blobs(3), [[1e150, 0, 0]]]])
def test_neighbours_of_degenerate_rows(X):
    assert np.isfinite(points(drawn(plot_neighbours, KMeans(1).fit(X), X))).all()


def test_the_trees_lines_cut_it_at_its_two_levels():
    X = blobs(2, k=4, n=2000)
    fit = MergedTCLUST(random_state=0).fit(X)
    for model in (fit, fit.cut(1), fit.cut(6)):
        ax = drawn(plot_tree, model)
        others = [n for n in model.levels_["n_clusters"] if n != model.n_clusters_]
        for line, n in zip(ax.lines, [model.n_clusters_, *others[:1]], strict=True):
            height = line.get_ydata()[0]
            assert fcluster(model.linkage_, height, "distance").max() == n
            assert f": {n} cluster" in line.get_label()
            segments = ax.collections[0].get_segments()
            n_crossed = sum(low < height < high for (_, low), (_, high), _ in segments)
            assert n == 1 or n == n_crossed
        ticks = [tick.get_text() for tick in ax.get_xticklabels()]
        assert ticks == [str(j) for j in range(model.n_clusters_)]
    ax = drawn(plot_clusters, fit, X)
    assert not ax.patches
    assert words(ax).startswith("0 | 1 | 2 | 3 | all")
    with pytest.raises(TypeError, match="Only MergedTCLUST"):
        plot_tree(fitted(KMeans, 2, X))


def test_the_trees_legend_covers_nothing_on_narrow_axes():
    model = MergedTCLUST(random_state=0).fit(blobs(2, k=4, n=2000))
    ax = Figure((3, 3), layout="constrained").add_subplot(title="A title")
    plot_tree(model, ax)
    ax.figure.draw_without_rendering()
    legend = ax.get_legend().get_window_extent()
    assert legend.x1 < ax.bbox.x1
    assert not any(legend.overlaps(text.get_window_extent()) for text in [ax.title, *ax.texts])
    corners = np.vstack(ax.collections[0].get_segments())
    assert ax.transData.transform(corners)[:, 1].max() < legend.y0


@pytest.mark.parametrize(
    ("name", "forward"), [("log", np.log), ("sqrt", np.sqrt), ("arcsinh", np.arcsinh)]
)
def test_a_transformed_axis_has_ticks_in_the_datas_units(name, forward):
    X = pd.DataFrame(np.exp(blobs(2) / 5), columns=["price", "b"])
    ax = drawn(plot_clusters, fitted(KMeans, 3, X, transforms={"price": name}), X)
    values = [float(label.get_text().replace(",", "")) for label in ax.get_xticklabels()]
    assert len(values) >= 4
    assert ax.get_xlabel() == f"price ({name} scale)"
    np.testing.assert_allclose(ax.get_xticks(), forward(values))
