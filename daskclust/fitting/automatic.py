"""The share of outliers, as the pilot tells it."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtr, ndtri

from daskclust.algorithms.in_memory import InMemoryRows
from daskclust.families.base import Family
from daskclust.families.diagonal import SphericalCovariance
from daskclust.fitting.fit_data import FitData
from daskclust.fitting.start import search_on_pilot
from daskclust.kernels.cut import trim
from daskclust.maths.records import HUGE, Array, Models, Setting
from daskclust.search.optima import MANY_CLUSTERS

FIRST_ALPHA, MOST_ALPHA = 0.33, 0.45
ROUNDS, SETTLED = 5, 0.003  # searches at most, and the change of alpha at which they end
ROUND_EFFORT = 0.4  # of a whole search, since only the share of rows that fit no cluster is wanted
# Standard deviations, on the scale of `_deviations`: a cluster's own rows lie within the first, but for 1% beyond
# the second and 0.03% beyond the third.
INSIDE, OUTSIDE, FAR_OUTSIDE = 2.8, 2.326, 3.43
SPARED = 0.75  # of that 1%. Less than all, since trimming too much is harmless, and too little is not.
MOST_PULL = 1.0  # the constraint keeps a far row from drawing a small cluster all the way
VARIANCE_RATIO = 12.0  # between the round clusters that stand in for those of k-means


def estimate_alpha(data: FitData, setting: Setting, family: Family) -> float:
    """The share of the rows that belong to no cluster.

    This follows reweighted TCLUST (Dotto, Farcomeni, García-Escudero and Mayo-Iscar 2018): trim far too much,
    and take back the rows that the clusters explain. A small cluster may have been trimmed away with the
    outliers, so the search is repeated at each new share.
    """
    family, rng = family.for_search(), np.random.default_rng(data.hash_seed + 2)
    alpha, model = FIRST_ALPHA, None
    if not family.has_shapes and setting.k <= MANY_CLUSTERS:
        # k-means would sooner halve a large cluster than take in a small one, which would then pass for outliers.
        family = data.with_gaps(SphericalCovariance(family.scale))
        setting = replace(setting, max_ratio=VARIANCE_RATIO)
    for _ in range(ROUNDS):
        rows, trimming = data.pilot_rows(alpha), replace(setting, alpha=alpha)
        known = None if model is None else replace(model, alpha=np.array([alpha]))
        model = search_on_pilot(data, trimming, family, rng, known=known, effort=ROUND_EFFORT)
        before, alpha = alpha, _outlying_share(rows, model, family)
        if abs(alpha - before) < SETTLED:
            break
    return with_margin(alpha, data, setting.k)


def with_margin(alpha: float, data: FitData, k: int) -> float:
    """The share to trim of all the rows, if the share `alpha` of the pilot is outlying."""
    # The pilot may hold fewer far outliers than their share, and a single one that is kept can ruin a cluster.
    alpha += data.trim_margin(alpha) / data.scanned.total
    return float(min(alpha, MOST_ALPHA, max(1 - k / data.scanned.n_usable - 1e-6, 0)))


@np.errstate(all="ignore")
def _outlying_share(rows: InMemoryRows, model: Models, family: Family) -> float:
    found, kept = rows.assign(model, family.hard())
    labels, inside = found.labels[0], kept[0] > 0
    squares = np.clip(2 * (family.peak_scores(model)[0, labels] - found.scores[0]), 0, HUGE)
    # A kept row has drawn its cluster's shape towards itself, so a trimmed one is judged as if it had too.
    sizes = np.bincount(labels, inside, model.k)[labels]
    pull = squares * family.shape_size / family.p**2 / np.maximum(sizes, 1)
    squares = np.where(inside, squares, squares / (1 + np.minimum(pull, MOST_PULL)))
    roots = np.cbrt(squares)  # nearly normal (Wilson and Hilferty 1931)
    for _ in range(12):
        deviations = _deviations(roots, labels, rows.weights * inside, model.k)
        if (inside == (deviations < INSIDE)).all():
            break
        inside = deviations < INSIDE
    beyond, far = (rows.weights[~(deviations < bar)].sum() / rows.total for bar in (OUTSIDE, FAR_OUTSIDE))
    return float(min(max(beyond - SPARED * ndtr(-OUTSIDE) * (1 - beyond), far), MOST_ALPHA))


def _deviations(roots: Array, labels: Array, weights: Array, k: int) -> Array:
    """How many standard deviations each root lies above its cluster's median, going by the rows with weight.

    The spread is measured, since clusters need not have the shape that the model gives them.
    """
    medians = np.array([_quantile(roots[labels == j], weights[labels == j], 0.5) for j in range(k)])
    relative = np.where(roots > 0, roots / medians[labels], 0.0) - 1
    spread = _quantile(relative, weights * (medians[labels] > 0), 0.9) / ndtri(0.9 * ndtr(INSIDE))
    return np.where(relative > 1e-9, relative / max(spread, 0.0), 0.0)


def _quantile(values: Array, weights: Array, share: float) -> float:
    if not weights.any():
        return 0.0
    return values[trim(values[None], weights, np.array([share * weights.sum()]))[1][0]]
