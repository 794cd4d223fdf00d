"""Tests of whether columns show any structure.

Clusters leave one of two traces in a column. Either it depends on another column, since both
depend on the cluster, or its own values fall into groups with a valley between them.

Dependence is found by the G-test on each pair's table of counts, with numbers cut into bins:

    G = 2 Σ n_ij log(n_ij n / (n_i n_j))

Between independent columns, G is χ² with (rows - 1)(columns - 1) degrees of freedom.
"""

from collections.abc import Iterable

import numpy as np
from scipy.special import chdtrc

from daskclust.maths.records import Array

# The chance that any two of a table's independent columns pass for related.
ERROR_RATE = 0.01
# The test takes at most this many rows. With more, it would notice relations too weak to matter.
TESTED_ROWS = 4000
# A column is cut into at most this many bins, and each cell of a table expects this many rows.
MOST_BINS = 8
ROWS_IN_CELL = 12
# A valley is sought in histograms of these many bins. It lies this many standard errors below the
# lower of its two peaks, and is under this share of that peak's height.
VALLEY_BINS = (8, 16, 32)
VALLEY_ERRORS = 4.0
VALLEY_HEIGHT = 0.7
# A few values, such as the answers from 1 to 5, are no density that could have a valley.
FEWEST_VALUES = 11


def are_related(numbers: Iterable[Array], levels: Iterable[Array], n_rows: int) -> Array:
    """Whether each number, and then each category, depends on another of these columns.

    A missing cell is NaN, or the level -1.
    """
    n_bins = int(np.clip(np.sqrt(n_rows / ROWS_IN_CELL), 3, MOST_BINS))
    bins = [_bins_of_number(column, n_bins) for column in numbers]
    bins += [_bins_of_category(column, n_bins) for column in levels]
    if len(bins) < 2:
        return np.zeros(len(bins), bool)
    chances = _chances_of_independence(np.array(bins))
    np.fill_diagonal(chances, 1.0)
    n_pairs = len(bins) * (len(bins) - 1) / 2
    return chances.min(axis=1) < ERROR_RATE / n_pairs


def has_valley(column: Array) -> bool:
    """Whether the density of a number clearly falls and rises again."""
    values = column[np.isfinite(column)]
    distinct = np.unique(values)
    if len(distinct) < FEWEST_VALUES:
        return False
    # The space between two counts, or two rounded values, is no valley.
    step = np.median(np.diff(distinct))
    values = values + step * np.random.default_rng(0).uniform(-0.5, 0.5, len(values))
    low, high = np.quantile(values, [0.005, 0.995])
    for n_bins in VALLEY_BINS:
        counts, _ = np.histogram(values, np.linspace(low, high, n_bins + 1))
        left_peaks = np.maximum.accumulate(counts)
        right_peaks = np.maximum.accumulate(counts[::-1])[::-1]
        peaks = np.minimum(left_peaks, right_peaks)
        is_sure = peaks - counts > VALLEY_ERRORS * np.sqrt(peaks + counts)
        if (is_sure & (counts < VALLEY_HEIGHT * peaks)).any():
            return True
    return False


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


def _chances_of_independence(bins: Array) -> Array:
    """The p-value of each pair of columns. One product counts the tables of all the pairs."""
    p, n = bins.shape
    n_bins = max(bins.max() + 1, 1)
    one_hot = (bins[:, None, :] == np.arange(n_bins)[:, None]).reshape(-1, n).astype(np.float32)
    counts = (one_hot @ one_hot.T).reshape(p, n_bins, p, n_bins)
    # Each pair has margins of its own, as it counts only the rows that have both cells.
    first_margins = counts.sum(axis=3)
    second_margins = counts.sum(axis=1)
    g = 2 * (
        _n_log_n(counts).sum(axis=(1, 3))
        - _n_log_n(first_margins).sum(axis=1)
        - _n_log_n(second_margins).sum(axis=2)
        + _n_log_n(first_margins.sum(axis=1))
    )
    freedom = ((first_margins > 0).sum(axis=1) - 1) * ((second_margins > 0).sum(axis=2) - 1)
    return np.where(freedom > 0, chdtrc(freedom.clip(1), g.clip(0)), 1.0)


def _n_log_n(counts: Array) -> Array:
    values = np.arange(int(counts.max()) + 1)
    return (values * np.log(values.clip(1)))[counts.astype(np.int32)]
