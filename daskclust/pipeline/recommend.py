"""The rule by which `select` recommends k and alpha from the trimmed likelihood curves."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.maths.records import Array

# A further cluster helps only if it adds this much to the log-likelihood of each kept row.
LEAST_GAIN = 0.01
# A cluster with this many times the variance of any other is taken for gathered noise.
DIFFUSE = 3.0
# Within this factor of DIFFUSE, it could be either.
DOUBT = 1.5

NOT_GAUSSIAN = Message(
    "The clusters are not Gaussian, so the likelihood gains from cutting them up, and a larger k "
    "would mislead. MergedTCLUST joins such pieces; it is what the fit command runs with no ",
    Parameter("n_clusters"),
    ".",
)


class Curves(NamedTuple):
    """Fits on a grid. Each array has a row for each k and a column for each alpha, ascending."""

    ks: list[int]
    alphas: list[float]
    # The classification likelihood.
    likelihood: Array
    # The information criterion's penalty for k full clusters, in units of likelihood.
    penalty: Array
    # The weight of the rows that are not trimmed.
    kept: Array
    # The largest cluster's variance without the constraint, as a geometric mean over directions.
    widest: Array
    # The number of clusters that a fit with no k finds. Only unclear curves need it.
    count_groups: Callable[[], int]


class Cell(NamedTuple):
    """A place on the grid, as positions among the values of k and of alpha."""

    k: int
    alpha: int


class Recommendation(NamedTuple):
    """The chosen cell, whether the curves leave no doubt about it, and why it was chosen."""

    cell: Cell
    clear: bool
    reason: str


def recommend(curves: Curves) -> Recommendation:
    """Find the fewest clusters that suffice at some alpha, and the least alpha at which they do.

    Likelihoods are compared only at equal alpha. Too low an alpha leaves noise that further
    clusters gather up, so they go on helping. Too high an alpha can trim a whole small cluster
    away, so a larger k that suffices at a lower alpha is preferred, unless what it adds is
    noise, either in small patches or in one diffuse cluster.
    """
    suffices = np.array([_suffices(curves, k) for k in range(len(curves.ks))])
    plateaus = [Cell(k, int(row.argmax())) for k, row in enumerate(suffices) if row.any()]
    if not plateaus:
        return _without_plateau(curves)

    best = plateaus[0]
    doubts = []
    for rival in plateaus[1:]:
        if rival.alpha >= best.alpha or _adds_patches_of_noise(curves, best, rival):
            continue
        widening = curves.widest[rival] / curves.widest[best]
        if DIFFUSE / DOUBT < widening < DIFFUSE * DOUBT:
            doubts = ["one diffuse group could be either a cluster or noise"]
        if widening <= DIFFUSE:
            best = rival
    doubts += _doubts_about_grid(curves, best, suffices[best.k])

    reason = (
        f"k={curves.ks[best.k]} with alpha={curves.alphas[best.alpha]:g}, "
        "the smallest alpha at which more clusters stop helping."
    )
    if doubts:
        reason += f" But the curves are unclear: {'; '.join(doubts)}."
        if curves.count_groups() < curves.ks[best.k]:
            reason = Message(reason, " ", NOT_GAUSSIAN)
    return Recommendation(best, not doubts, reason)


def _suffices(curves: Curves, k: int) -> Array:
    """For each alpha, whether no larger k on the grid pays for its further clusters."""
    if k == len(curves.ks) - 1:
        return np.zeros(len(curves.alphas), bool)  # Nothing shows that the largest k is enough.
    larger_ks = range(k + 1, len(curves.ks))
    pays = [_gain(curves, k, larger) > _price(curves, k, larger) for larger in larger_ks]
    return ~np.any(pays, axis=0)


def _gain(curves: Curves, k: int, larger: int) -> Array:
    """For each alpha, what the further clusters of a larger k add to the likelihood."""
    return curves.likelihood[larger] - curves.likelihood[k]


def _price(curves: Curves, k: int, larger: int) -> Array:
    """For each alpha, the gain that the further clusters of a larger k must exceed."""
    added = curves.ks[larger] - curves.ks[k]
    penalty = curves.penalty[larger] - curves.penalty[k]
    return np.maximum(penalty, LEAST_GAIN * added * curves.kept[k])


def _adds_patches_of_noise(curves: Curves, best: Cell, rival: Cell) -> bool:
    """Whether the rival's further clusters gain little more than the needless ones after them.

    Where noise is left untrimmed, any cluster gains by gathering a patch of it, and each gains a
    little less than the last. Some k then suffices only because the gains have sunk below the
    price. Real clusters pay their price on top of what such a patch gains.
    """
    following = rival.k + 1
    n_needless = curves.ks[following] - curves.ks[rival.k]
    gain_of_patch = _gain(curves, rival.k, following) / n_needless
    added = curves.ks[rival.k] - curves.ks[best.k]
    surplus = _gain(curves, best.k, rival.k) - added * gain_of_patch
    return bool(surplus[rival.alpha] <= _price(curves, best.k, rival.k)[rival.alpha])


def _doubts_about_grid(curves: Curves, best: Cell, suffices: Array) -> list[str]:
    doubts = []
    from_here = suffices[best.alpha :]
    if not from_here.all():
        alpha = curves.alphas[best.alpha + int(from_here.argmin())]
        doubts.append(f"more clusters help again at alpha={alpha:g}")
    if 0 < best.alpha == len(curves.alphas) - 1:
        doubts.append("this is the largest alpha tried, so try larger ones")
    if best.k == 0 and curves.ks[0] > 1:
        doubts.append("this is the smallest k tried, so try smaller ones")
    return doubts


def _without_plateau(curves: Curves) -> Recommendation:
    """Fall back on the alpha at which the last curve bends most, and on the number of groups."""
    ks = curves.ks
    n_groups = curves.count_groups()
    slopes = np.diff(curves.likelihood[-1]) / np.diff(curves.alphas)
    bend = 1 + int(np.diff(slopes).argmin()) if len(slopes) > 1 else len(slopes)
    cell = Cell(min(int(np.searchsorted(ks, n_groups)), len(ks) - 1), bend)

    why = "more clusters help at every alpha" if len(ks) > 1 else "there is only one k to compare"
    reason = (
        f"The curves are unclear: {why}. "
        f"k={ks[cell.k]} and alpha={curves.alphas[bend]:g} are only a fallback. "
    )
    if n_groups < ks[-1] and len(ks) > 1:
        reason += f"A fit with no k finds {n_groups} {'group' if n_groups == 1 else 'groups'}. "
        return Recommendation(cell, False, Message(reason, NOT_GAUSSIAN))
    if n_groups == ks[-1] > 1:
        reason += "Valleys part all the clusters of the largest k, so there may be more. "
    advice = Message(reason, "Try larger values of ", Parameter("n_clusters"), ".")
    return Recommendation(cell, False, advice)
