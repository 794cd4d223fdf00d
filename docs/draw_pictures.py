"""Redraw the pictures of docs/how-it-works. Run `python docs/draw_pictures.py`."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from PIL import Image
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs, make_moons

from daskclust import TCLUST, KMeans, MergedTCLUST, TrimmedKMeans, kmeans_plusplus
from daskclust.engine.scan import ScanOptions, scan
from daskclust.engine.trimming import AllRows, ExactCut
from daskclust.execution.passes import PassRunner
from daskclust.families.centers import Centers
from daskclust.inputs.sources import as_source
from daskclust.maths.records import centers_only
from daskclust.methods.graph.communities import find_pieces
from daskclust.methods.graph.neighbours import Graph
from daskclust.methods.problem import Budget
from daskclust.plots import plot_clusters, plot_scores, plot_tree
from daskclust.plots.style import COLORS, INK, TRIMMED_COLOR, color

IMAGES = Path(__file__).parent / "images"


def panels(*titles, widths=None):
    """A figure, and its axes with these titles."""
    figure = Figure(figsize=(10.5, 3.4), dpi=90, layout="constrained")
    axes = figure.subplots(1, len(titles), squeeze=False, width_ratios=widths).ravel()
    for ax, title in zip(axes, titles, strict=True):
        ax.set_title(title, loc="left", pad=16)
    return figure, axes


def hide_scales(*axes):
    for ax in axes:
        ax.set(xticks=[], yticks=[], xlabel="", ylabel="")


def draw_rows(ax, X, labels):
    ax.scatter(*X.T, s=5, linewidths=0, c=[color(label) for label in labels])


def draw_centers(ax, centers):
    ax.scatter(*centers.T, s=130, marker="X", c=INK, edgecolors="white")


def save(figure, name):
    """Write the picture with a palette, which makes the file a third as large."""
    path = IMAGES / f"how-{name}.png"
    figure.savefig(path)
    picture = Image.open(path).convert("RGB")
    picture.quantize(128, Image.Quantize.FASTOCTREE).save(path, optimize=True)


def kmeans():
    X, _ = make_blobs(1000, centers=[[0, 0], [7, 1], [2, 7], [10, 8]], random_state=0)
    seeds, _ = kmeans_plusplus(X, 4, random_state=0)
    figure, axes = panels("After one seed", "After three seeds", "After the steps")
    for ax, n_seeds in zip(axes, [1, 3], strict=False):
        squares = cdist(X, seeds[:n_seeds], "sqeuclidean").min(axis=1)
        ax.scatter(*X.T, s=1 + 40 * squares / squares.max(), c=COLORS[0], alpha=0.5, linewidths=0)
        draw_centers(ax, seeds[:n_seeds])
    model = KMeans(4, init=seeds).fit(X)
    draw_rows(axes[2], X, model.labels_)
    draw_centers(axes[2], model.cluster_centers_)
    hide_scales(*axes)
    save(figure, "kmeans")


def blobs_with_outliers(n_rows):
    """Three round clusters, and a tenth of the rows scattered around them."""
    n_outliers = n_rows // 10
    blobs, _ = make_blobs(n_rows - n_outliers, centers=[[0, 0], [6, 0], [3, 6]], random_state=0)
    outliers = np.random.default_rng(0).uniform(-10, 30, (n_outliers, 2))
    return np.vstack([blobs, outliers])


def trimmed_kmeans():
    X = blobs_with_outliers(1000)
    plain = KMeans(3, random_state=0).fit(X)
    trimmed = TrimmedKMeans(3, alpha=0.1, random_state=0).fit(X)
    titles = ["k-means", "Trimmed k-means, alpha = 0.1", "Its scores, and the cut"]
    figure, axes = panels(*titles, widths=[2, 2, 3])
    for ax, model in zip(axes, [plain, trimmed], strict=False):
        draw_rows(ax, X, model.labels_)
        draw_centers(ax, model.cluster_centers_)
        hide_scales(ax)
    plot_scores(trimmed, X, axes[2])
    save(figure, "trimmed")


def tclust():
    rng = np.random.default_rng(0)
    long = rng.normal([0, 0], [6, 1], (600, 2))
    small = rng.normal([3, 5], 0.7, (150, 2))
    wide = rng.normal([-8, 10], 2, (200, 2))
    X = np.vstack([long, small, wide, rng.uniform(-20, 20, (50, 2))])
    figure, axes = panels("Trimmed k-means", "TCLUST")
    plot_clusters(TrimmedKMeans(3, alpha=0.05, random_state=0).fit(X), X, axes[0])
    plot_clusters(TCLUST(3, alpha=0.05, max_ratio=50, random_state=0).fit(X), X, axes[1])
    hide_scales(*axes)
    save(figure, "tclust")


def constraint():
    rng = np.random.default_rng(0)
    first = rng.normal([0, 0], [1, 2], (100, 2))
    second = rng.normal([5, 0], [1, 2], (100, 2))
    in_a_line = np.c_[np.linspace(-1, 6, 15), rng.normal(5, 0.001, 15)]
    X = np.vstack([first, second, in_a_line])
    ratios = [1, 12, 10**10]
    figure, axes = panels("max_ratio = 1", "max_ratio = 12", "max_ratio = 1e10")
    for ax, ratio in zip(axes, ratios, strict=True):
        model = TCLUST(2, alpha=0.07, max_ratio=ratio, scale=None, n_init=500, random_state=0)
        plot_clusters(model.fit(X), X, ax)
        ax.set_aspect("equal")
    hide_scales(*axes)
    save(figure, "constraint")


def no_k():
    moons, _ = make_moons(4000, noise=0.06, random_state=0)
    blob, _ = make_blobs(1000, centers=[[2, 1.3]], cluster_std=0.13, random_state=0)
    noise = np.random.default_rng(0).uniform([-1.5, -1], [2.7, 2], (400, 2))
    X = np.vstack([moons, blob, noise])
    model = MergedTCLUST(random_state=0).fit(X)

    figure, axes = panels("The rows", "MergedTCLUST, with no settings")
    draw_rows(axes[0], X, np.full(len(X), -1))
    draw_rows(axes[1], X, model.labels_)
    hide_scales(*axes)
    save(figure, "no-k")

    # A model does not keep its graph, so the graph and its pieces are made again.
    graph = Graph.of(X / X.std(axis=0), np.ones(len(X)))
    budget = Budget(0.0, len(X), 0, n_starts=None, tol=1e-5, n_rounds=300)
    pieces = find_pieces(graph, budget, np.random.default_rng(0))
    figure, axes = panels("The graph (its mutual edges)", "Its pieces")
    ends = np.column_stack(graph.mutual.nonzero())
    axes[0].add_collection(LineCollection(X[ends], colors=COLORS[0], linewidths=0.2))
    axes[0].scatter(*X.T, s=1.5, c=INK, linewidths=0)
    draw_rows(axes[1], X, pieces.of_point)
    hide_scales(*axes)
    save(figure, "graph")

    figure, axes = panels("The top of the tree", "The components' centres", widths=[5, 3])
    plot_tree(model, axes[0])
    draw_rows(axes[1], X, model.labels_)
    axes[1].scatter(*model.components_.cluster_centers_.T, s=5, c=INK, linewidths=0)
    hide_scales(axes[1])
    save(figure, "tree")


def columns():
    rng = np.random.default_rng(0)
    group = rng.integers(2, size=2000)
    table = pd.DataFrame(
        {
            "customer_id": np.arange(2000),
            "age": rng.normal(30 + 25 * group, 5),
            "spend": rng.lognormal(3 + 2 * group, 0.6),
            "height": rng.normal(170, 9, 2000),
        }
    )
    model = MergedTCLUST(random_state=0).fit(table)
    figure, axes = panels("age and spend", "The same, as the fit sees them", "age and height")
    draw_rows(axes[0], table[["age", "spend"]].to_numpy(), model.labels_)
    axes[0].set(xlabel="age", ylabel="spend")
    plot_clusters(model, table, axes[1], columns=["age", "spend"])
    draw_rows(axes[2], table[["age", "height"]].to_numpy(), model.labels_)
    axes[2].set(xlabel="age", ylabel="height")
    save(figure, "columns")


def band():
    X = blobs_with_outliers(200_000)
    model = TrimmedKMeans(3, alpha=0.15, random_state=0).fit(X)
    scores = model.score_samples(X)

    # A model does not keep its band, so the last one is laid again.
    passes = PassRunner(as_source(X))
    scanned, pilot = scan(passes, ScanOptions(missing=None), sample_rows=2**17)
    rows = AllRows(passes, scanned, lambda: pilot)
    scorer = Centers(np.ones(2)).scorer(centers_only(model.cluster_centers_[None]), X.dtype)
    search = ExactCut(scorer, model.n_trimmed_, scanned, rows.capacity(1), rows.guide, False)
    low, high = search.band()

    figure, (ax,) = panels("The scores of 200,000 rows. The outliers lie beyond the left edge.")
    parts = {
        "below the band: weighed": scores[scores < low.score],
        "in the band: returned": scores[(low.score <= scores) & (scores < high.score)],
        "above the band: summed": scores[high.score <= scores],
    }
    labels = [f"{len(part):,} rows {fate}" for fate, part in parts.items()]
    colors = [TRIMMED_COLOR, COLORS[1], COLORS[0]]
    ax.hist(parts.values(), 200, range=(-12, 0), stacked=True, color=colors, label=labels)
    ax.axvline(model.threshold_, color=INK, label="the exact cut")
    ax.set(xlabel="score: minus the squared distance to the nearest centre", ylabel="rows")
    ax.legend(loc="upper left")
    save(figure, "band")


if __name__ == "__main__":
    for draw in (kmeans, trimmed_kmeans, tclust, constraint, no_k, columns, band):
        draw()
