"""Group the components of a Gaussian mixture by the valleys in its density.

The highest saddle between two components lies on their ridgeline (Ray and Lindsay 2005). Going through the saddles
from the highest down joins the components into a tree, in which each peak has a depth: how far the density falls
before a higher peak is reached. Peaks with a deep valley are the clusters, as in Chazal, Guibas, Oudot and
Skraba (2013). All densities and depths here are logarithms.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist

from daskclust.maths.records import Array

# A valley parts two clusters if the smoothed density falls to about 0.4 of the lower peak. Two equal Gaussians
# then need their centres 4 standard deviations apart in two columns, and 4.7 in five or more.
DEPTH = 0.9
# The log-density of a group of m rows is uncertain by about 1 / sqrt(m). A valley must be this many such errors deeper.
CHANCE = 5.0
# The mixture is smoothed by a share of its components' mean covariance. That fills the false valleys beside a
# repeated value, and between the components of one cluster, which cover it more thinly in more dimensions.
SMOOTHING_A_COLUMN, MOST_SMOOTHING = 0.2, 0.75
# Components that share the longest axis are held there by the constraint. They are narrower than their rows, and
# would leave false valleys along a thin cluster, so their covariances are multiplied by this.
WIDENING = 1.25
# A smaller group is a piece of another's tail, unless it has many rows and lies in empty space.
LEAST_SHARE, FEWEST_ROWS, ENOUGH_SHARE = 0.01, 10, 0.1  # the last suffices however few the rows are
ISOLATED_DEPTH, ISOLATED_ROWS = 10.0, 100
# Even one row this far away, if it was not trimmed, would spoil the cluster that it joined.
REMOTE_DEPTH = 100.0
STRAY_DEPTH = 3.0  # a small group that is parted so clearly belongs to no cluster
NEIGHBOURS = 24  # the nearest components, to which a component's ridgelines are followed
RIDGE_POINTS = 17


class Peaks(NamedTuple):
    """The valley of each component: what parts it, with all that has joined it so far, from a higher peak."""

    depth: Array  # about 0 on another's slope; infinite for the highest peak
    needed: Array  # the depth from which it is a cluster
    share: Array  # of the weight, on the smaller side of the valley
    beyond: Array  # the component just across the saddle
    pairs: Array  # (pairs, 2) neighbouring components, from the highest saddle down


def find_peaks(weights: Array, means: Array, covariances: Array, n_rows: float, n_columns: int) -> Peaks:
    """The peaks of a mixture with positive weights, which was fitted to so many rows and columns."""
    longest = np.linalg.eigvalsh(covariances)[:, -1]
    at_bound = longest > 0.99 * longest.max()
    widened = covariances * np.where(at_bound & (at_bound.sum() > 1), WIDENING, 1.0)[:, None, None]
    pooled = np.tensordot(weights, covariances, 1)
    whitening = np.linalg.inv(np.linalg.cholesky(pooled))
    means = (means - means[weights.argmax()]) @ whitening.T
    smoothing = min(SMOOTHING_A_COLUMN * (n_columns - 1), MOST_SMOOTHING)
    mixture = _Mixture(
        weights, means, np.linalg.inv(whitening @ (widened + smoothing * pooled) @ whitening.T)
    )
    pairs = _neighbours(means)
    saddles = mixture.saddles(pairs)
    order = np.argsort(-saddles, kind="stable")
    heights, group, mass = mixture.log_density(means), np.arange(len(means)), weights.copy()
    depth, share, beyond = np.full(len(means), np.inf), np.ones(len(means)), group.copy()
    least = np.clip(FEWEST_ROWS / n_rows, LEAST_SHARE, ENOUGH_SHARE)
    for pair, level in zip(pairs[order], saddles[order], strict=True):
        # A group that is too small gives way even if it is denser, or it would hide its neighbour's valley.
        low, high = sorted(group[pair], key=lambda j: (mass[j] >= least, heights[j]))
        if low != high:
            depth[low], share[low] = heights[low] - level, min(mass[low], mass[high])
            beyond[low] = pair[int(group[pair[0]] == low)]
            group[group == low] = high
            mass[high] += mass[low]
    rows = share * n_rows
    needed = np.where(share >= least, DEPTH, np.where(rows >= ISOLATED_ROWS, ISOLATED_DEPTH, REMOTE_DEPTH))
    return Peaks(depth, needed + CHANCE / np.sqrt(rows), share, beyond, pairs[order])


def group_components(peaks: Peaks, n_groups: int | None) -> Array:
    """Each component's group, numbered from 0: one for each peak that is deep enough, or for the clearest few."""
    clearness = peaks.depth / peaks.needed
    # A few stray rows, however far, rank below every real cluster, and if they are near, below every other peak.
    ranks = np.where(peaks.needed > REMOTE_DEPTH, np.where(clearness > 1, 1.0, -1.0), clearness.round(6))
    ranked = np.lexsort((-peaks.share, -ranks))
    return _groups(peaks, np.isin(np.arange(len(ranked)), ranked[: n_groups or (clearness > 1).sum()]))


def strays(peaks: Peaks) -> Array:
    """Which components stand apart from all others, in a group that is too small for a cluster."""
    small = peaks.needed >= ISOLATED_DEPTH
    deep = (peaks.depth >= peaks.needed) & (peaks.needed < REMOTE_DEPTH)
    far = small & (peaks.depth > STRAY_DEPTH)
    groups = _groups(peaks, far | deep)
    return np.isin(groups, groups[far & ~deep])


def _groups(peaks: Peaks, has_peak: Array) -> Array:
    """Join neighbours from the highest saddle down, unless each side already has one of the chosen peaks."""
    group, has_peak = np.arange(len(has_peak)), has_peak.copy()
    for pair in peaks.pairs:
        a, b = group[pair]
        if not (has_peak[a] and has_peak[b]):
            group[group == b] = a
            has_peak[a] |= has_peak[b]
    return np.unique(group, return_inverse=True)[1]


def _neighbours(means: Array) -> Array:
    """Pairs of near components, with enough others to connect them all."""
    distances = cdist(means, means)
    near = distances.argsort(axis=1, kind="stable").argsort(axis=1) <= NEIGHBOURS
    near |= minimum_spanning_tree(distances + 1).toarray() > 0  # it would take a distance of 0 for no edge
    return np.argwhere(np.triu(near | near.T, 1))


class _Mixture(NamedTuple):
    weights: Array
    means: Array
    precisions: Array

    def log_density(self, points: Array) -> Array:
        """Up to a constant."""
        total = np.full(len(points), -np.inf)
        heights = np.log(self.weights) + np.linalg.slogdet(self.precisions)[1] / 2
        for height, mean, precision in zip(heights, self.means, self.precisions, strict=True):
            steps = points - mean
            total = np.logaddexp(total, height - (steps @ precision * steps).sum(axis=1) / 2)
        return total

    def saddles(self, pairs: Array) -> Array:
        """The lowest density on each pair's ridgeline."""
        (start, end), (first, second) = self.means[pairs.T], self.precisions[pairs.T]
        pull = second @ (end - start)[:, :, None]
        ridge = [
            start + np.linalg.solve((1 - t) * first + t * second, t * pull)[:, :, 0]
            for t in np.linspace(0, 1, RIDGE_POINTS)
        ]
        return self.log_density(np.concatenate(ridge)).reshape(RIDGE_POINTS, -1).min(axis=0)
