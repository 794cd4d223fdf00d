"""The unit of each column under `scale="auto"`, and the columns that are better taken on a
logarithmic scale.
"""

from collections.abc import Callable

import numpy as np

from daskclust.maths.profiles import Profile
from daskclust.maths.records import Array

# Markers of one cytometry panel, or the bands of one scene, differ in their spreads by up to about
# 7. From there to twice that, columns are brought ever closer to one scale, so that no small change
# in the data flips it.
ALIKE_RATIO = 7.0
# Between quantiles; the typical one lies within a cluster as long as the clusters are fewer than
# half.
N_GAPS = 32
CLIP = 3.0  # robust spreads, beyond which a value counts for no more towards its column's unit
SKEWED = 2.5  # times as far from the median to the highest twentieth as to the lowest


@np.errstate(over="ignore", invalid="ignore")
def unit_difference(profiles: list[Profile]) -> float:
    """From 0 if the columns seem to share their unit, to 1 if they clearly do not.

    Each measure of spread can mislead alone. The median absolute deviation shrinks where one value
    is common, the range of the deciles grows with outliers, and both grow along the column that
    parts the clusters.
    """
    if len(profiles) < 2 or _are_principal_components(profiles):
        return 0.0
    measures = np.array(
        [[each.robust_spread, each.spread_of_values, *_quantile_spreads(each)] for each in profiles]
    )
    measures = np.where(measures > 0, measures, measures[:, :1])
    # A few of many columns may be all but unused.
    narrow = np.quantile(measures, 0.05, axis=0, method="lower")
    return float(np.clip(np.log2((measures.max(axis=0) / narrow).min() / ALIKE_RATIO), 0, 1))


def automatic_units(
    profiles: list[Profile], trims: bool, is_related: Callable[[int], bool]
) -> Array:
    """Each column's standard deviation, without the far values if the fit `trims` those.

    A column of plain noise is not blown up to the size of the columns that show some structure.
    """
    limits = [
        max(CLIP * each.spread_of_values, 0 if trims else each.deviations.quantiles([0.999])[0])
        for each in profiles
    ]
    units = np.array([each.deviation(limit) for each, limit in zip(profiles, limits, strict=True)])
    # With a unit below its column's step, a rare count would part its rows from all others.
    units = np.maximum(units, [each.step for each in profiles])
    related = np.array([is_related(a) for a in range(len(profiles))])
    one_peak = np.array([_quantile_spreads(each)[1] for each in profiles]) > 0.8 * units
    if related.any():
        units = np.where(~related & one_peak, np.maximum(units, np.median(units[related])), units)
    return units


def tail_transform(profile: Profile) -> str | None:
    """For amounts with a long tail, a transform that is their logarithm but for the smallest."""
    if profile.values[0] < 0 or len(profile.values) < N_GAPS:
        return None
    positive = profile[profile.values > 0]
    low, quarter, middle, high = positive.quantiles([0.05, 0.25, 0.5, 0.95])
    return f"arcsinh:{quarter:.3g}" if high - middle > SKEWED * (middle - low) else None


def _are_principal_components(profiles: list[Profile]) -> bool:
    """Whether the columns are centred, and come from the widest to the narrowest more surely than
    by chance.
    """
    spreads = np.array([each.deviation(np.ptp(each.values)) for each in profiles])
    means, p = np.array([each.shares @ each.values for each in profiles]), len(profiles)
    order = np.corrcoef(np.argsort(-spreads, kind="stable"), np.arange(p))[0, 1]
    return bool(order * np.sqrt(p - 1) > 3 and np.median(np.abs(means) / spreads) < 0.25)


def _quantile_spreads(profile: Profile) -> tuple[float, float]:
    """From the deciles, and from the typical gap between quantiles.

    Each is about 1 for a standard normal.
    """
    low, high, *edges = profile.quantiles([0.1, 0.9, *np.linspace(0, 1, N_GAPS + 1)])
    return (high - low) / 2.56, float(np.median(np.diff(edges))) * N_GAPS / 3.15
