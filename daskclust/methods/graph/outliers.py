"""The points that belong to no cluster: those far sparser than the peak to which they lead.

A point's *fall* is how far its log-density lies below its peak's. In a Gaussian of d dimensions,
twice the fall is χ² with d degrees of freedom.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from daskclust.maths.records import Array
from daskclust.methods.graph.communities import between, numbered
from daskclust.methods.graph.neighbours import Graph
from daskclust.methods.starts.alpha import MOST_ALPHA

# An outlier is as sparse as this share of a Gaussian is.
TAIL = 0.002
# It is also this many spreads sparser than the usual point under its peak.
SPREADS = 4.0
# Even noise is sought only among points as sparse as this share of a Gaussian is.
NOISE_TAIL = 0.05


class Peaks(NamedTuple):
    """The peak to which each point leads, and whether the point is an outlier."""

    of_point: Array
    is_outlier: Array


def find_peaks(graph: Graph, pieces: Array) -> Peaks:
    peaks = _peak_of_each_piece(graph, pieces)[pieces]
    gaussian_limit = _fall_beyond(TAIL, graph.dimension)
    falls = np.zeros(len(graph))
    is_outlier = np.zeros(len(graph), bool)
    for peak in np.unique(peaks):
        members = peaks == peak
        own = graph.sparseness[members] - np.median(graph.sparseness[pieces == peak])
        # Clusters need not be Gaussian, so the spread of their falls is measured too.
        middle, upper = np.quantile(own[own <= gaussian_limit], [0.5, 0.84])
        is_outlier[members] = own > max(gaussian_limit, middle + SPREADS * (upper - middle))
        falls[members] = own
    return Peaks(numbered(peaks), is_outlier | _is_even_noise(graph, falls))


def _fall_beyond(share: float, dimension: float) -> float:
    """The fall that this share of a Gaussian exceeds."""
    return float(chdtri(dimension, share) / 2)


def _is_even_noise(graph: Graph, falls: Array) -> Array:
    """Which points are an even noise that lies all around the clusters.

    In a cluster's tail, ever fewer points have each further fall. Noise makes them more again.
    """
    none = np.zeros(len(falls), bool)
    ordered = np.sort(falls)
    limits = ordered[int((1 - MOST_ALPHA) * len(falls)) + 1 :]
    limits = limits[limits > _fall_beyond(NOISE_TAIL, graph.dimension)]
    half_width = np.sqrt(graph.dimension / 2) / 4
    n_at_limit = ordered.searchsorted(limits + half_width) - ordered.searchsorted(
        limits - half_width
    )
    most_beyond = np.maximum.accumulate(n_at_limit[::-1])[::-1]
    rises = np.flatnonzero(most_beyond - n_at_limit > 3 * np.sqrt(n_at_limit + most_beyond))
    if not len(rises):
        return none
    is_noise = falls > limits[rises[n_at_limit[rises].argmin()]]
    low, high = np.quantile(graph.points[is_noise], [0.02, 0.98], axis=0)
    is_surrounded = (low <= graph.points[~is_noise]) & (graph.points[~is_noise] <= high)
    return is_noise if is_surrounded.mean(axis=0).min() > 0.8 else none


def _peak_of_each_piece(graph: Graph, pieces: Array) -> Array:
    """The densest piece that each reaches without the density falling by the factor e on the way.

    This is the merging by persistence of Chazal, Guibas, Oudot and Skraba (2013).
    """
    links = between(graph.edges, pieces).tocoo()
    is_once = links.row < links.col
    first = links.row[is_once]
    second = links.col[is_once]
    at_sparser_ends = between(graph.edges_times_sparseness(np.maximum), pieces).toarray()
    saddles = at_sparser_ends[first, second] / links.data[is_once]

    by_piece = graph.sparseness[np.lexsort((graph.sparseness, pieces))]
    counts = np.bincount(pieces)
    medians = by_piece[counts.cumsum() - 1 - counts // 2]
    saddles = np.maximum(saddles, np.maximum(medians[first], medians[second]))

    peaks = np.arange(len(counts))
    for link in np.argsort(saddles, kind="stable").tolist():
        dense, sparse = sorted((peaks[first[link]], peaks[second[link]]), key=medians.__getitem__)
        if dense != sparse and saddles[link] - medians[sparse] < 1:
            peaks[peaks == sparse] = dense
    return peaks
