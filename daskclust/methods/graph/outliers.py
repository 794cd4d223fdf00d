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
# The middle half of even noise takes half of its range, and that of a diffuse cluster a third.
EVEN_SHARE = 0.42


class Peaks(NamedTuple):
    """The peak to which each point leads, and whether the point is an outlier."""

    of_point: Array
    is_outlier: Array


def find_peaks(graph: Graph, pieces: Array) -> Peaks:
    """Lead each of the `pieces` to a peak, and judge its points by their falls from that."""
    peaks = _peak_of_each_piece(graph, pieces)[pieces]
    gaussian_limit = _fall_beyond(TAIL, graph.dimension)
    falls = np.zeros(len(graph))
    is_outlier = np.zeros(len(graph), bool)
    for peak in np.unique(peaks):
        members = peaks == peak
        member_falls = graph.sparseness[members] - np.median(graph.sparseness[pieces == peak])
        # Clusters need not be Gaussian, so the spread of their falls is measured too.
        middle, upper = np.quantile(member_falls[member_falls <= gaussian_limit], [0.5, 0.84])
        limit = max(gaussian_limit, middle + SPREADS * (upper - middle))
        is_outlier[members] = member_falls > limit
        falls[members] = member_falls
    return Peaks(numbered(peaks), is_outlier | _is_even_noise(graph, falls))


def _fall_beyond(share: float, dimension: float) -> float:
    """The fall that this share of a Gaussian exceeds."""
    return float(chdtri(dimension, share) / 2)


def _is_even_noise(graph: Graph, falls: Array) -> Array:
    """Which points are an even noise that lies all around the clusters."""
    is_in_a_tail = falls > _fall_beyond(NOISE_TAIL, graph.dimension)
    for limit in _limits_of_noise(graph):
        is_sparse = graph.sparseness > limit
        is_noise = is_sparse & is_in_a_tail
        # If most of the sparse points lie near a peak, they are the body of a wide cluster.
        if 2 * is_noise.sum() <= is_sparse.sum():
            continue
        if _lies_evenly_around(graph.points[is_noise], graph.points[~is_noise]):
            return is_noise
    return np.zeros(len(falls), bool)


def _limits_of_noise(graph: Graph) -> list[float]:
    """The levels of sparseness at which noise may begin, the sparsest last.

    In a cluster's tail, ever fewer points have each further level: fewer by the factor e in each
    step. Even noise has one density everywhere, so it makes them no fewer.
    """
    ordered = np.sort(graph.sparseness)
    levels = ordered[int((1 - MOST_ALPHA) * len(ordered)) + 1 :]
    step = np.sqrt(graph.dimension / 2)
    counts = ordered.searchsorted(levels + step / 4) - ordered.searchsorted(levels - step / 4)
    most_from = np.r_[np.maximum.accumulate(counts[::-1])[::-1], 0]
    beyond = most_from[levels.searchsorted(levels + step)]
    in_a_tail = counts / np.e
    # The largest of many counts is tested, so the usual three standard errors would be too few.
    is_sure = beyond - in_a_tail > 4 * np.sqrt(beyond + in_a_tail)
    holds_up = np.flatnonzero(is_sure & (beyond >= counts))

    # Each stretch of such levels gives one limit, at the level that the fewest points have.
    limits = []
    for stretch in np.split(holds_up, np.flatnonzero(np.diff(levels[holds_up]) > step / 2) + 1):
        if len(stretch):
            end = levels.searchsorted(levels[stretch[-1]] + step / 2)
            limits.append(float(levels[stretch[0] + counts[stretch[0] : end].argmin()]))
    return limits


def _lies_evenly_around(noise: Array, others: Array) -> bool:
    """Whether in each column the noise spans the other points, and is not heaped in its middle."""
    low, first, third, high = np.quantile(noise, [0.02, 0.25, 0.75, 0.98], axis=0)
    is_spanned = (low <= others) & (others <= high)
    is_even = third - first >= EVEN_SHARE * (high - low)
    return bool(is_spanned.mean(axis=0).min() > 0.8 and is_even.mean() > 0.5)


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
