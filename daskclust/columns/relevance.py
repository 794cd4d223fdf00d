"""One test, for numbers and categories alike, of whether a column shows any structure.

Clusters leave one of two traces in a column. Either it depends on another column, since both
depend on the cluster, or its own values fall into groups with a valley between them. A column
with neither would only add noise to every distance.

Dependence is found by the G-test on each pair's table of counts, with numbers cut into bins:

    G = 2 Σ n_ij log(n_ij n / (n_i n_j))

Between independent columns, G is χ² with (rows - 1)(columns - 1) degrees of freedom.
"""

import numpy as np
from scipy.special import chdtrc

from daskclust.maths.records import Array
from daskclust.model.reasons import Reason

# The chance that any two of a table's independent columns pass for related.
ERROR_RATE = 0.01
# The test takes at most this many rows. With more, it would notice relations too weak to matter.
TESTED_ROWS = 4000
# Fewer rows cannot show a relation, and so say nothing against one.
FEWEST_TESTED = 100
# The pairs of more columns would take too long to count.
MOST_TESTED = 256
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


def judge(numbers: Array, levels: Array) -> list[Reason]:
    """The reason why each number, and then each category, does or does not shape the clusters.

    `numbers` and `levels` have a row for each column. A missing cell is NaN, or the level -1.
    """
    n_columns = len(numbers) + len(levels)
    n_rows = numbers.shape[1]
    if n_rows < FEWEST_TESTED or not 1 < n_columns <= MOST_TESTED:
        return [Reason.UNTESTED] * n_columns
    tested = np.random.default_rng(0).permutation(n_rows)[:TESTED_ROWS]
    numbers = numbers[:, tested]
    levels = levels[:, tested]

    n_bins = int(np.clip(np.sqrt(len(tested) / ROWS_IN_CELL), 3, MOST_BINS))
    bins = [_bins_of_number(column, n_bins) for column in numbers]
    bins += [_bins_of_category(column, n_bins) for column in levels]
    restates = np.r_[np.zeros(len(numbers), bool), _restates_another(levels)]
    is_related = np.zeros(n_columns, bool)
    is_related[~restates] = _are_related(np.array(bins)[~restates])

    reasons = []
    for a in range(n_columns):
        if restates[a]:
            reasons.append(Reason.RESTATES)
        elif is_related[a]:
            reasons.append(Reason.RELATED)
        elif a < len(numbers) and has_valley(numbers[a]):
            reasons.append(Reason.VALLEY)
        else:
            reasons.append(Reason.UNRELATED)
    return reasons


def _bins_of_number(column: Array, n_bins: int) -> Array:
    """Each cell's bin, among ranges of about equal counts. Equal values share a bin."""
    is_known = np.isfinite(column)
    ordered = np.sort(column[is_known])
    # A common value stands at its middle rank, so that it gets a bin of its own.
    ranks = (ordered.searchsorted(column, "left") + ordered.searchsorted(column, "right")) / 2
    return np.where(is_known, ranks * n_bins // max(len(ordered), 1), -1).astype(int)


def _bins_of_category(column: Array, n_bins: int) -> Array:
    """Each cell's bin. The rarest levels share the last one."""
    counts = np.bincount(column[column >= 0], minlength=1)
    ranks = np.argsort(-counts, kind="stable").argsort()
    return np.where(column >= 0, ranks.clip(max=n_bins - 1)[column], -1)


def _are_related(bins: Array) -> Array:
    """Whether each column depends on another. One product counts the tables of all the pairs."""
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
    chances = np.where(freedom > 0, chdtrc(freedom.clip(1), g.clip(0)), 1.0)
    np.fill_diagonal(chances, 1.0)
    n_pairs = max(p * (p - 1) / 2, 1)
    return chances.min(axis=1) < ERROR_RATE / n_pairs


def _n_log_n(counts: Array) -> Array:
    values = np.arange(int(counts.max()) + 1)
    return (values * np.log(values.clip(1)))[counts.astype(np.int32)]


def _restates_another(levels: Array) -> Array:
    """Whether each category follows from another, as a country does from a city.

    Of two that follow from each other, the first is kept.
    """
    p = len(levels)
    determines = np.zeros((p, p), bool)
    for a in range(p):
        # The first rows rule out nearly every pair.
        candidates = np.flatnonzero(_follow_from(levels[a, :200], levels[:, :200]))
        is_known = (levels[a] >= 0) & (levels[candidates] >= 0)
        candidates = candidates[is_known.mean(axis=1) >= 0.5]
        determines[a, candidates] = _follow_from(levels[a], levels[candidates])
    comes_first = np.less.outer(np.arange(p), np.arange(p))
    return (determines & (~determines.T | comes_first)).any(axis=0)


def _follow_from(column: Array, others: Array) -> Array:
    """Whether each of the `others` has one level wherever `column` has one."""
    is_known = (column >= 0) & (others >= 0)
    n_levels = column.max() + 1
    cells = (np.arange(len(others))[:, None], np.where(is_known, column, n_levels))
    level_beside = np.zeros((len(others), n_levels + 1), others.dtype)
    level_beside[cells] = others
    return ((level_beside[cells] == others) | ~is_known).all(axis=1)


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
