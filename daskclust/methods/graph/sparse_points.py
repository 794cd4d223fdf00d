"""The points of a graph that belong to no cluster: those that are far sparser than the peak to
which they lead.
"""

import numpy as np
from scipy.special import chdtri

from daskclust.maths.records import Array
from daskclust.methods.graph.communities import between, numbered
from daskclust.methods.graph.neighbours import Graph
from daskclust.methods.starts.alpha import MOST_ALPHA

PEAK = 1.0  # in log-density: the valley that gives a piece a peak of its own
TAIL = 0.002  # the share of a Gaussian that is as sparse as an outlier
SPREADS = 4.0  # an outlier is also this many spreads sparser than the usual point under its peak
NOISE_TAIL = 0.05  # the share of a Gaussian that may be as sparse as even noise
CLOUD = 12.0  # times the usual cluster's width: a wider group is a cloud of outliers


def find_sparse(graph: Graph, pieces: Array) -> tuple[Array, Array]:
    """Which points are outlying, and the peak of each."""
    peaks, dimension = _peaks(graph, pieces)[pieces], graph.dimension
    falls, extents, outlying = (
        np.zeros(len(graph)),
        np.zeros(len(graph)),
        np.zeros(len(graph), bool),
    )
    order = np.argsort(peaks, kind="stable")
    for at in np.split(order, np.flatnonzero(np.diff(peaks[order])) + 1):
        top = np.median(graph.sparseness[at][pieces[at] == peaks[at[0]]])
        falls[at] = own = graph.sparseness[at] - top
        middle, upper = np.quantile(own[own <= _fall(dimension, TAIL)], [0.5, 0.84])
        outlying[at] = own > max(_fall(dimension, TAIL), middle + SPREADS * (upper - middle))
        extents[at] = (top + np.log(graph.weights[at].sum())) / dimension
    is_cloud = extents > np.median(extents) + np.log(CLOUD)
    outlying |= is_cloud & (is_cloud.mean() < MOST_ALPHA)
    return outlying | _background(graph, falls), numbered(peaks)


def _fall(dimension: float, share: float) -> float:
    """In log-density, from a Gaussian's peak to where this share of it lies further out."""
    return float(chdtri(dimension, share) / 2)


def _background(graph: Graph, falls: Array) -> Array:
    """The points of an even noise that lies all around the clusters.

    In a cluster's tail, ever fewer points have each further fall. Noise makes their number rise
    again.
    """
    width, ordered = np.sqrt(graph.dimension / 2), np.sort(falls)
    limits = ordered[
        (ordered > _fall(graph.dimension, NOISE_TAIL))
        & (np.arange(len(falls)) > (1 - MOST_ALPHA) * len(falls))
    ]
    before, after = np.diff(
        np.searchsorted(ordered, limits + np.array([[-width / 2], [width / 2], [2.5 * width]])),
        axis=0,
    )
    if len(rises := np.flatnonzero(after / 2 > before + SPREADS / 2 * np.sqrt(before + after / 4))):
        noise = falls > limits[rises[before[rises].argmin()]]
        low, high = np.quantile(graph.points[noise], [0.02, 0.98], axis=0)
        if ((low <= graph.points[~noise]) & (graph.points[~noise] <= high)).mean(
            axis=0
        ).min() > 0.8:
            return noise
    return np.zeros(len(falls), bool)


def _peaks(graph: Graph, pieces: Array) -> Array:
    """For each piece, the densest that it reaches with no valley between (Chazal, Guibas, Oudot and
    Skraba 2013).
    """
    links = between(graph.edges, pieces).tocoo()
    a, b, weights = (each[links.row < links.col] for each in (links.row, links.col, links.data))
    saddles = between(graph.sparse_edges(np.maximum), pieces).toarray()[a, b] / weights
    order = np.lexsort((graph.sparseness, pieces))
    counts = np.bincount(pieces)
    levels, peaks = (
        graph.sparseness[order[counts.cumsum() - 1 - counts // 2]],
        np.arange(len(counts)),
    )
    saddles = np.maximum(saddles, np.maximum(levels[a], levels[b]))
    for i in np.argsort(saddles, kind="stable").tolist():
        dense, sparse = sorted((peaks[a[i]], peaks[b[i]]), key=levels.__getitem__)
        if dense != sparse and saddles[i] - levels[sparse] < PEAK:
            peaks[peaks == sparse] = dense
    return peaks
