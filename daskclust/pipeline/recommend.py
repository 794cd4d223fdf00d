"""The rule by which `select` recommends k and alpha from the trimmed likelihood curves."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.maths.records import Array

HELPS = 0.01  # log-likelihood for each kept row: the least that a further cluster must add
DIFFUSE = (
    3.0  # a cluster with this many times the variance of any other is taken for gathered noise
)


NOT_GAUSSIAN = Message(
    "The clusters are not Gaussian, so the likelihood gains from cutting them up, and a larger k would mislead. "
    "MergedTCLUST joins such pieces; it is what the fit command runs with no ",
    Parameter("n_clusters"),
    ".",
)


class Curves(NamedTuple):
    """Fits on a grid of k (rows) and alpha (columns), both ascending."""

    ks: list[int]
    alphas: list[float]
    likelihood: Array  # the classification likelihood
    penalty: Array  # the information criterion's, for k full clusters, in units of likelihood
    kept: Array
    widest: Array  # the largest cluster variance without the constraint: a geometric mean over directions
    n_groups: Callable[[], int]  # that a fit with no k finds; only unclear curves need it


class Choice(NamedTuple):
    k: int  # positions on the grid
    alpha: int
    clear: bool
    reason: str


def recommend(curves: Curves) -> Choice:
    """Find the fewest clusters that suffice at some alpha, and the smallest alpha at which they do.

    Likelihoods are compared only at equal alpha. Too low an alpha leaves noise that further clusters gather
    up, so they go on helping. Too high an alpha can trim a whole small cluster away, so a larger k that
    suffices at a lower alpha is preferred, unless its extra clusters are diffuse.
    """
    ks, alphas = curves.ks, curves.alphas
    suffices = np.array([_suffices(curves, i) for i in range(len(ks))])
    plateaus = [(i, int(row.argmax())) for i, row in enumerate(suffices) if row.any()]
    if not plateaus:
        return _no_plateau(curves)
    (i, a), doubts = plateaus[0], []
    for more, lower in plateaus[1:]:
        if lower < a:
            wider = curves.widest[more, lower] / curves.widest[i, a]
            if DIFFUSE / 1.5 < wider < DIFFUSE * 1.5:
                doubts = ["one diffuse group could be either a cluster or noise"]
            if wider <= DIFFUSE:
                i, a = more, lower
    if not suffices[i, a:].all():
        doubts.append(
            f"more clusters help again at alpha={alphas[a + int(suffices[i, a:].argmin())]:g}"
        )
    if 0 < a == len(alphas) - 1:
        doubts.append("this is the largest alpha tried, so try larger ones")
    if i == 0 and ks[0] > 1:
        doubts.append("this is the smallest k tried, so try smaller ones")
    reason = f"k={ks[i]} with alpha={alphas[a]:g}, the smallest alpha at which more clusters stop helping."
    if doubts:
        reason += f" But the curves are unclear: {'; '.join(doubts)}."
        if curves.n_groups() < ks[i]:
            reason = Message(reason, " ", NOT_GAUSSIAN)
    return Choice(i, a, not doubts, reason)


def _suffices(curves: Curves, i: int) -> Array:
    """For each alpha, whether no larger k on the grid pays for its extra clusters. The largest k cannot tell."""
    added = np.array(curves.ks[i + 1 :])[:, None] - curves.ks[i]
    price = np.maximum(curves.penalty[i + 1 :] - curves.penalty[i], HELPS * added * curves.kept[i])
    return (curves.likelihood[i + 1 :] - curves.likelihood[i] <= price).all(axis=0) & bool(
        len(added)
    )


def _no_plateau(curves: Curves) -> Choice:
    """Fall back on the alpha at which the last curve bends most, and on the number of groups."""
    slopes = np.diff(curves.likelihood[-1]) / np.diff(curves.alphas)
    a = 1 + int(np.diff(slopes).argmin()) if len(slopes) > 1 else len(slopes)
    ks, groups = curves.ks, curves.n_groups()
    i = min(int(np.searchsorted(ks, groups)), len(ks) - 1)
    why = "more clusters help at every alpha" if len(ks) > 1 else "there is only one k to compare"
    reason = f"The curves are unclear: {why}. k={ks[i]} and alpha={curves.alphas[a]:g} are only a fallback. "
    if groups < ks[-1] and len(ks) > 1:
        found = f"A fit with no k finds {groups} group{'s' * int(groups > 1)}. "
        return Choice(i, a, False, Message(reason, found, NOT_GAUSSIAN))
    advice = "Valleys part all the clusters of the largest k, so there may be more. " * int(
        groups == ks[-1] > 1
    )
    return Choice(
        i, a, False, Message(reason, advice, "Try larger values of ", Parameter("n_clusters"), ".")
    )
