"""Tests of whether columns show any structure.

Clusters leave one of two traces in a column. Either it depends on another column, since both
depend on the cluster, or its own values fall into groups with a valley between them.

Dependence is found by the G-test on each pair's table of counts, with numbers cut into bins:

    G = 2 Σ n_ij log(n_ij n / (n_i n_j))

Between independent columns, G is χ² with (rows - 1)(columns - 1) degrees of freedom.
"""

from collections.abc import Collection
from itertools import product

import numpy as np
from scipy.special import chdtrc

from daskclust.maths.records import Array

# The chance that any two of a table's independent columns pass for related.
ERROR_RATE = 0.01
# The test takes at most this many rows. With more, it would notice relations too weak to matter.
TESTED_ROWS = 4000
# A number is cut into few bins, which best show a trend, and into many, which show any other shape.
FEW_BINS = 4
MANY_BINS = 8
# The many bins need this many rows, which is three for each cell of a table.
ROWS_FOR_MANY_BINS = 3 * MANY_BINS**2
# They are tried for at most this many columns. Among more, each has many chances of a partner.
COLUMNS_FOR_MANY_BINS = 32
# A valley is sought in histograms of these many bins. It lies this many standard errors below the
# lower of its two peaks, and is under this share of that peak's height.
VALLEY_BINS = (8, 16, 32)
VALLEY_ERRORS = 4.0
VALLEY_HEIGHT = 0.7
# A few values, such as the answers from 1 to 5, are no density that could have a valley.
FEWEST_VALUES = 11


def are_related(numbers: Collection[Array], levels: Collection[Array], n_rows: int) -> Array:
    """Whether each number, and then each category, depends on another of these columns.

    A missing cell is NaN, or the level -1.
    """
    p = len(numbers) + len(levels)
    if p < 2:
        return np.zeros(p, bool)
    fine = [_bins_of_number(column, MANY_BINS) for column in numbers]
    coarse = [bins // (MANY_BINS // FEW_BINS) for bins in fine]
    of_categories = [_bins_of_category(column, MANY_BINS) for column in levels]
    chances = [_chances_of_independence(coarse + of_categories)]
    if fine and n_rows >= ROWS_FOR_MANY_BINS and p <= COLUMNS_FOR_MANY_BINS:
        chances.append(_chances_of_independence(fine + of_categories))
    least = np.min(chances, axis=0) * len(chances)
    is_sure = least.min(axis=1) < ERROR_RATE / (p * (p - 1) / 2)
    if not is_sure.any():
        return is_sure
    # Once some structure is sure, each other column is tested by itself against the sure ones.
    return is_sure | (least[:, is_sure].min(axis=1) < ERROR_RATE / is_sure.sum())


def has_valley(column: Array) -> bool:
    """Whether the density of a number clearly falls and rises again."""
    values = column[np.isfinite(column)]
    distinct = np.unique(values)
    if len(distinct) < FEWEST_VALUES:
        return False
    # Many rows at the lowest value, as at an amount of zero, are no peak of a density.
    values = values[values > distinct[0]]
    # The space between two counts, or two rounded values, is no valley.
    step = np.median(np.diff(distinct))
    values = np.sort(values + step * np.random.default_rng(0).uniform(-0.5, 0.5, len(values)))
    # The first range ignores outliers, and the second shows a rare group far from the others.
    n_outer = len(values) // 200
    for n_ignored, n_bins in product({n_outer, min(n_outer, 5)}, VALLEY_BINS):
        edges = np.linspace(values[n_ignored], values[-1 - n_ignored], n_bins + 1)
        counts = np.diff(values.searchsorted(edges))
        left_peaks = np.maximum.accumulate(counts)
        right_peaks = np.maximum.accumulate(counts[::-1])[::-1]
        peaks = np.minimum(left_peaks, right_peaks)
        is_sure = peaks - counts > VALLEY_ERRORS * np.sqrt(peaks + counts)
        if (is_sure & (counts < VALLEY_HEIGHT * peaks)).any():
            return True
    return False


def chance_of_gap(column: Array) -> float:
    """The chance that a density with one peak leaves so wide a gap between a number's values.

    Unlike a valley, a gap shows among a dozen rows. With one peak, the density within a gap is at
    least that on one of its sides. If that side's m values span the length L, then the next one
    lies as far off as g with a chance of at most (L / (L + g)) ** (m - 1).
    """
    values = np.unique(column)
    if len(values) < 2:
        return 1.0
    before = values[:-1]
    after = values[1:]
    n_earlier_gaps = np.arange(len(values) - 1)
    from_left = ((before - values[0]) / (after - values[0])) ** n_earlier_gaps
    from_right = ((values[-1] - after) / (values[-1] - before)) ** n_earlier_gaps[::-1]
    chances = np.maximum(from_left, from_right)
    return float(chances.min() * len(chances))


def _bins_of_number(column: Array, n_bins: int) -> Array:
    """Each cell's bin, among ranges of about equal counts. Equal values share a bin."""
    known = np.flatnonzero(np.isfinite(column))
    # Values are looked up several times faster in rising order.
    rising = known[column[known].argsort()]
    ordered = column[rising]
    # A common value stands at its middle rank, so that it gets a bin of its own.
    ranks = (ordered.searchsorted(ordered, "left") + ordered.searchsorted(ordered, "right")) / 2
    bins = np.full(len(column), -1)
    bins[rising] = ranks * n_bins / max(len(ordered), 1)
    return bins


def _bins_of_category(column: Array, n_bins: int) -> Array:
    """Each cell's bin. The rarest levels share the last one."""
    counts = np.bincount(column[column >= 0], minlength=1)
    ranks = np.argsort(-counts, kind="stable").argsort()
    return np.where(column >= 0, ranks.clip(max=n_bins - 1)[column], -1)


def _chances_of_independence(bins: list[Array]) -> Array:
    """The p-value of each pair of columns. One product counts the tables of all the pairs."""
    one_hots = [column == np.arange(max(column.max(), 0) + 1)[:, None] for column in bins]
    starts = np.cumsum([0, *map(len, one_hots[:-1])])
    one_hot = np.concatenate(one_hots).astype(np.float32)
    counts = one_hot @ one_hot.T

    def by_column(values: Array, axis: int) -> Array:
        return np.add.reduceat(values, starts, axis=axis, dtype=float)

    # Each pair has margins of its own, as it counts only the rows that have both cells.
    margins = by_column(counts, 1)
    totals = by_column(margins, 0)
    of_margins = by_column(_n_log_n(margins), 0)
    of_cells = by_column(by_column(_n_log_n(counts), 1), 0)
    g = 2 * (of_cells - of_margins - of_margins.T + _n_log_n(totals))

    n_bins = by_column(margins > 0, 0)
    # Williams' correction keeps the error rate where cells have few rows.
    g /= 1 + (n_bins + 1) * (n_bins.T + 1) / (6 * totals.clip(1))
    freedom = (n_bins - 1) * (n_bins.T - 1)
    np.fill_diagonal(freedom, 0)
    # Only a G above its mean can be significant, and the others are spared the slow function.
    is_tested = (freedom > 0) & (totals > 0) & (g > freedom)
    chances = np.ones(g.shape)
    chances[is_tested] = chdtrc(freedom[is_tested], g[is_tested])
    return chances


def _n_log_n(counts: Array) -> Array:
    values = np.arange(int(counts.max()) + 1)
    return (values * np.log(values.clip(1)))[counts.astype(np.int32)]
