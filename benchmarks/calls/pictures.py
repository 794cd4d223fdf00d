"""The plots and the report. Each is drawn to a PNG, as is the plain Matplotlib of its peer."""

from collections.abc import Callable, Iterator
from functools import partial
from io import BytesIO
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.cluster import hierarchy
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from benchmarks.calls.methods import plain_digest
from benchmarks.calls.races import (
    FITTED_ROWS,
    TABLE,
    Call,
    Race,
    Shape,
    folder,
    merged_pair,
    rows,
    tclust_pair,
)
from daskclust import plots, select
from daskclust.report import write_report

# A peer draws at most this many rows.
DRAWN_ROWS = 5000
# It lays out at most this many by t-SNE.
TSNE_ROWS = 1000
# A raster has this many pixels in a line.
RASTER_WIDTH = 100


def rendered(draw: Callable[[Axes], Any]) -> None:
    figure = Figure()
    draw(figure.subplots())
    figure.savefig(BytesIO())


def plain_clusters(mixture: Any, X: np.ndarray, axes: Axes) -> None:
    labels = mixture.predict(X)[:DRAWN_ROWS]
    points = PCA(2).fit_transform(X[:DRAWN_ROWS])
    for label in np.unique(labels):
        axes.scatter(points[labels == label, 0], points[labels == label, 1], s=4, label=str(label))
    axes.legend()


def plain_scores(mixture: Any, X: np.ndarray, axes: Axes) -> None:
    axes.hist(mixture.score_samples(X), bins=60)


def plain_factors(mixture: Any, X: np.ndarray, axes: Axes) -> None:
    posteriors = mixture.predict_proba(X)[:DRAWN_ROWS]
    labels = posteriors.argmax(axis=1)
    second, best = np.log(np.sort(posteriors)[:, -2:].T + 1e-300)
    places = np.lexsort((second - best, labels)).argsort()
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        members = members[places[members].argsort()]
        axes.fill_betweenx(places[members], (second - best)[members])


def plain_neighbours(mixture: Any, X: np.ndarray, axes: Axes) -> None:
    labels = mixture.predict(X)[:TSNE_ROWS]
    points = TSNE().fit_transform(X[:TSNE_ROWS])
    axes.scatter(points[:, 0], points[:, 1], c=labels, s=4)


PLOT_PEERS = {
    "plot_clusters": plain_clusters,
    "plot_scores": plain_scores,
    "plot_discriminant_factors": plain_factors,
    "plot_neighbours": plain_neighbours,
}


def plots_of_rows(name: str, shape: Shape, n_rows: int) -> tuple[Call, Call]:
    ours, peer = tclust_pair(shape)
    X = rows(shape, n_rows)
    draw = partial(getattr(plots, name), ours, X)
    return partial(rendered, draw), partial(rendered, partial(PLOT_PEERS[name], peer, X))


def maps(shape: Shape, n_rows: int) -> tuple[Call, Call]:
    ours, peer = tclust_pair(shape)
    X = rows(shape, n_rows)
    raster = xr.DataArray(X.reshape(-1, RASTER_WIDTH, shape.p), dims=("y", "x", "band"))

    def draw_plainly(axes: Axes) -> None:
        image = axes.imshow(peer.predict(X).reshape(-1, RASTER_WIDTH))
        axes.figure.colorbar(image)

    return partial(rendered, partial(plots.plot_map, ours, raster)), partial(rendered, draw_plainly)


def trees(shape: Shape, n_rows: int) -> tuple[Call, Call]:
    ours, _ = merged_pair(shape)

    def draw_plainly(axes: Axes) -> None:
        hierarchy.dendrogram(ours.linkage_, truncate_mode="lastp", ax=axes)

    return partial(rendered, partial(plots.plot_tree, ours)), partial(rendered, draw_plainly)


def curves(shape: Shape, n_rows: int) -> tuple[Call, Call]:
    selection = select(rows(shape, n_rows), (2, 3, 4), (0, 0.05, 0.1), 12, random_state=0)

    def draw_plainly(axes: Axes) -> None:
        axes.plot(np.arange(9).reshape(3, 3), "o-", label=["2", "3", "4"])
        axes.legend()

    draw = partial(plots.plot_selection, selection)
    return partial(rendered, draw), partial(rendered, draw_plainly)


def reports(shape: Shape, n_rows: int) -> tuple[Call, Call]:
    """The peer draws three plots, and writes two tables."""
    ours, peer = tclust_pair(shape)
    X = rows(shape, n_rows)

    def write_plainly() -> None:
        for draw in (plain_clusters, plain_scores, plain_factors):
            rendered(partial(draw, peer, X))
        outliers, typical, _ = plain_digest(peer, X)
        (folder() / "plain.html").write_text(outliers.to_html() + typical.to_html())

    return partial(write_report, folder() / "report.html", ours, X), write_plainly


def races() -> Iterator[Race]:
    for n_rows in (1000, 100_000):
        for name in PLOT_PEERS:
            yield Race(f"plots.{name}", TABLE, n_rows, partial(plots_of_rows, name))
        yield Race("plots.plot_map", TABLE, n_rows, maps)
        yield Race("report.write_report", TABLE, n_rows, reports)
    yield Race("plots.plot_tree", TABLE, FITTED_ROWS, trees)
    yield Race("plots.plot_selection", TABLE, 1000, curves)
