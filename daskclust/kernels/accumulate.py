"""Add kept rows to their clusters' moments, for k-means and for full covariances.

A row x with the weight w adds w (x - c) to its cluster's sums, and w (x - c)(x - c)ᵀ to its
scatter. Residuals are small even where rows are far from zero, so that nothing cancels. All sums
are in float64.

The kernels trust their labels. Those that come from outside must pass `check_labels` first.
"""

from typing import NamedTuple

import numpy as np

from daskclust.kernels.jit import inlined, inner, kernel, scratch, zeros
from daskclust.kernels.layout import BLOCK, PackedModels
from daskclust.kernels.scorer import RowNumbers, as_row_numbers
from daskclust.kernels.simd import (
    SHORT,
    Vector,
    add_product_to,
    add_to,
    advance,
    fma,
    load_row,
    load_short,
    prefetch,
    store,
    total,
    zero_short,
)
from daskclust.maths.records import NO_ROW, Array, Moments

# The most rows that are listed by cluster at once.
STRIP = 1024
# The most rows of one cluster that are added to its scatter together.
GROUP = 64
# Up to this k × p, the sums and centres of k-means stay in cache.
CACHED_SUMS = 2**15
# A list of rows is this much longer than a strip, so that a kernel may look past its end.
LIST_PADDING = 32
# The last axis of `Accumulator.totals`.
SIZE, MASS, SCORE, ENTROPY = range(4)


class Accumulator(NamedTuple):
    """The arrays into which the kernels sum a batch of models, and their workspace.

    Attributes
    ----------
    totals : ndarray of shape (m, k, 4)
        Each cluster's SIZE, MASS, SCORE and ENTROPY.
    first_rows : ndarray of shape (m, k)
        The position of the first row that bears each label, or NO_ROW.
    sums : ndarray of shape (m, k, p padded)
    scatter : ndarray of shape (m, k, p padded, p padded)
        Only the lower triangles are filled. For k-means the last two axes are empty.
    members, counts : ndarray
        Workspace: the rows of a strip that are in each cluster, and their number. k-means has a
        single list, of all the rows in the order of their labels.
    shared_weights : ndarray of shape (STRIP,)
        Workspace: each row's weight times its share in one cluster.
    group_residuals, group_weights : ndarray
        Workspace: those of one group of rows.
    """

    totals: Array
    first_rows: Array
    sums: Array
    scatter: Array
    members: Array
    counts: Array
    shared_weights: Array
    group_residuals: Array
    group_weights: Array

    @classmethod
    def of(cls, packed: PackedModels) -> "Accumulator":
        """The sums of no rows."""
        m, k, width = packed.centers.shape
        scatter_width = width if packed.is_gaussian else 0
        n_lists = k + 1 if packed.is_gaussian else 1
        first_rows = np.empty((m, k), np.int64)
        first_rows.fill(NO_ROW)
        members = np.empty((n_lists, STRIP + LIST_PADDING), np.uint16)
        # k-means looks a little past the end of its list, for rows to fetch.
        members[0] = 0
        return cls(
            totals=np.zeros((m, k, 4)),
            first_rows=first_rows,
            sums=zeros((m, k, width)),
            scatter=zeros((m, k, scatter_width, scatter_width)),
            members=members,
            counts=np.empty(k + 1, np.int64),
            shared_weights=np.empty(STRIP),
            group_residuals=scratch((GROUP, scatter_width)),
            group_weights=np.empty(GROUP),
        )

    def moments(
        self, packed: PackedModels, row_numbers: RowNumbers, ties: Array, n_trimmed: Array
    ) -> Moments:
        """The sums so far. `row_numbers` are those of the rows that the kernels saw."""
        m, p = packed.origins.shape
        k = self.totals.shape[1]
        side = p if packed.is_gaussian else 0
        sizes = self.totals[:, :, SIZE].copy()
        objective = np.empty(m)
        entropy = np.empty(m)
        scatter = np.empty((m, k, side, side))
        _finish_sums(self.totals, self.scatter, objective, entropy, scatter)
        return Moments(
            sizes=sizes,
            mass=self.totals[:, :, MASS].copy() if packed.soft else sizes,
            objective=objective,
            sums=np.ascontiguousarray(self.sums[:, :, :p]),
            scatter=scatter,
            entropy=entropy,
            ties=ties,
            n_trimmed=n_trimmed,
            first=as_row_numbers(self.first_rows, row_numbers),
            missing_part=np.zeros(m),
        )


@kernel
def _finish_sums(
    totals: Array, lower: Array, objective: Array, entropy: Array, scatter: Array
) -> None:
    """Add up the clusters' scores and entropies, and mirror the lower triangles of the scatter."""
    m, k, side, _ = scatter.shape
    for model in range(m):
        objective[model] = 0.0
        entropy[model] = 0.0
        for j in range(k):
            objective[model] += totals[model, j, SCORE]
            entropy[model] += totals[model, j, ENTROPY]
            for d in range(side):
                for e in range(d + 1):
                    scatter[model, j, d, e] = lower[model, j, d, e]
                    scatter[model, j, e, d] = lower[model, j, d, e]


# k-means


@kernel
def add_nearest(
    X: Array,
    offset: int,
    packed: PackedModels,
    accumulator: Accumulator,
    labels: Array,
    kept: Array,
) -> None:
    """Add each row straight to its cluster's sums.

    `labels` and the weights `kept` have a row for each model. `offset` is the position of `X[0]`.
    """
    order = accumulator.members[0]
    for model in range(len(kept)):
        centers = packed.centers[model]
        totals = accumulator.totals[model]
        sums = accumulator.sums[model]
        # Sums that outgrow the cache are fetched only once if each cluster's rows come together.
        by_cluster = sums.size > CACHED_SUMS
        for start in range(0, len(X), STRIP):
            n_rows = min(STRIP, len(X) - start)
            strip = X[start:]
            strip_labels = labels[model][start:]
            weights = kept[model][start:]
            if by_cluster:
                _sort_by_label(strip_labels[:n_rows], order, accumulator.counts)

            inertia = zero_short()
            for place in range(n_rows):
                if by_cluster:
                    i = np.int64(order[place])
                    upcoming = np.int64(order[place + 2])
                else:
                    i = np.int64(place)
                    upcoming = np.int64(place + n_rows)
                weight = weights[i]
                j = np.uint32(strip_labels[i])
                if weight > 0:
                    if totals[j, SIZE] == 0:
                        accumulator.first_rows[model, j] = offset + start + i
                    totals[j, SIZE] += weight
                    squares = _add_residual(
                        strip, i, upcoming, weight, centers, j, packed.inverse_scale, sums
                    )
                    inertia = fma(squares, weight, inertia)
            # Only the sum of the clusters' scores is read, so the first cluster takes them all.
            totals[0, SCORE] -= total(inertia)


@inlined
def _add_residual(
    X: Array,
    i: int,
    upcoming: int,
    weight: float,
    centers: Array,
    j: int,
    inverse_scale: Array,
    sums: Array,
) -> Vector:
    """Add row i to the sums of cluster j, and fetch the row `upcoming` meanwhile.

    Returns a vector whose lanes add up to the row's squared distance.
    """
    p = X.shape[1]
    squares = zero_short()
    d = 0
    while d < p:
        prefetch(X, (upcoming, d))
        residual = load_row(X, (i, d), p - d) - load_short(centers, (j, d))
        add_product_to(sums, (j, d), residual, weight)
        scaled = residual * load_short(inverse_scale, (d,))
        squares = fma(scaled, scaled, squares)
        d = advance(d, SHORT)
    return squares


@inner
def _sort_by_label(labels: Array, order: Array, places: Array) -> None:
    """Fill `order` by a stable counting sort of the labels. Negative labels count as 0."""
    for j in range(len(places)):
        places[j] = 0
    for label in labels:
        places[max(label, 0) + 1] += 1
    for j in range(1, len(places)):
        places[j] += places[j - 1]
    for i in range(len(labels)):
        j = max(labels[i], 0)
        order[places[j]] = i
        places[j] += 1


# Gaussians


@kernel
def add_gaussians(
    X: Array,
    offset: int,
    packed: PackedModels,
    accumulator: Accumulator,
    all_labels: Array,
    all_scores: Array,
    all_shares: Array,
    all_kept: Array,
) -> None:
    """List each strip's rows by cluster, and add them to its sums and scatter in groups.

    The last four arrays have an entry for each model. `offset` is the position of `X[0]`.
    """
    members = accumulator.members
    counts = accumulator.counts
    for model in range(len(packed.centers)):
        totals = accumulator.totals[model]
        first_rows = accumulator.first_rows[model]
        for start in range(0, len(X), STRIP):
            strip = X[start:]
            labels = all_labels[model][start:]
            scores = all_scores[model][start:]
            shares = all_shares[model][start:]
            kept = all_kept[model][start : min(start + STRIP, len(X))]
            if packed.soft:
                weights = accumulator.shared_weights
                _count_labels(offset + start, labels, scores, kept, totals, first_rows)
            else:
                weights = kept
                _list_members(labels, kept, members, counts)

            for j in range(len(totals)):
                if packed.soft:
                    counts[j], entropy = _list_sharers(j, labels, shares, kept, weights, members[j])
                    totals[j, ENTROPY] += entropy
                elif counts[j]:
                    first_rows[j] = min(first_rows[j], offset + start + members[j, 0])

                center = packed.centers[model, j]
                for place in range(0, counts[j], GROUP):
                    group = members[j][place : min(place + GROUP, counts[j])]
                    residuals = accumulator.group_residuals
                    group_weights = accumulator.group_weights[: len(group)]
                    sums = accumulator.sums[model, j]
                    scatter = accumulator.scatter[model, j]
                    mass, score = _gather_group(
                        strip, group, weights, scores, center, residuals, group_weights, sums
                    )
                    add_outer_products(residuals, group_weights, X.shape[1], scatter)
                    totals[j, MASS] += mass
                    if not packed.soft:
                        totals[j, SIZE] += mass
                        totals[j, SCORE] += score


@inner
def _count_labels(
    offset: int, labels: Array, scores: Array, kept: Array, totals: Array, first_rows: Array
) -> None:
    """Add up SIZE and SCORE by label. Under soft assignment, those do not follow the shares."""
    for i in range(len(kept)):
        if kept[i] > 0:
            j = labels[i]
            first_rows[j] = min(first_rows[j], offset + i)
            totals[j, SIZE] += kept[i]
            totals[j, SCORE] += kept[i] * scores[i]


@inner
def _list_members(labels: Array, kept: Array, members: Array, counts: Array) -> None:
    """List the rows that bear each label.

    Trimmed rows go to a last list that nothing reads, which spares an unpredictable branch.
    """
    for cluster in range(len(counts)):
        counts[cluster] = 0
    last_list = len(counts) - 1
    for i in range(len(kept)):
        j = np.uint32(labels[i] if kept[i] > 0 else last_list)
        members[j, np.uint32(counts[j])] = i
        counts[j] += 1


@inner
def _list_sharers(
    j: int, labels: Array, shares: Array, kept: Array, shared_weights: Array, members: Array
) -> tuple[int, float]:
    """List the rows that have a share in cluster j, and fill their weights in it.

    Returns their number, and the entropy: minus the log of the share of each row labelled j.
    """
    count = 0
    for i in range(len(kept)):
        weight = kept[i] * shares[i, j]
        members[np.uint32(count)] = i
        shared_weights[i] = weight
        count += weight > 0
    entropy = 0.0
    for place in range(count):
        i = members[place]
        if labels[i] == j and shares[i, j] < 1:
            entropy -= kept[i] * np.log(shares[i, j])
    return count, entropy


@inner
def _gather_group(
    X: Array,
    group: Array,
    weights: Array,
    scores: Array,
    center: Array,
    group_residuals: Array,
    group_weights: Array,
    sums: Array,
) -> tuple[float, float]:
    """Copy out the residuals and weights of a group of rows, and add the rows to `sums`.

    Returns the group's weight and its weighted score.
    """
    p = X.shape[1]
    mass = 0.0
    score = 0.0
    for d in range(0, p, SHORT):
        center_part = load_short(center, (d,))
        sums_part = load_short(sums, (d,))
        # These two are found anew for every eight columns. Each addition waits for the one before,
        # so they cost nothing beside the other work here, and much in a loop of their own.
        mass = 0.0
        score = 0.0
        for place in range(len(group)):
            i = group[place]
            weight = weights[i]
            residual = load_row(X, (i, d), p - d) - center_part
            store(group_residuals, (place, d), residual)
            sums_part = fma(residual, weight, sums_part)
            score += weight * scores[i]
            mass += weight
            group_weights[place] = weight
        store(sums, (d,), sums_part)
    return mass, score


@inner
def add_outer_products(residuals: Array, weights: Array, p: int, scatter: Array) -> None:
    """Add the weighted outer products of the residuals to a lower triangle, 4 × 8 at a time."""
    for block in range((p + BLOCK - 1) // BLOCK):
        top = block * BLOCK
        for left in range(0, top + BLOCK, SHORT):
            sum0 = sum1 = sum2 = sum3 = zero_short()
            for i in range(len(weights)):
                weighted = load_short(residuals, (i, left)) * weights[i]
                sum0 = fma(weighted, residuals[i, top], sum0)
                sum1 = fma(weighted, residuals[i, top + 1], sum1)
                sum2 = fma(weighted, residuals[i, top + 2], sum2)
                sum3 = fma(weighted, residuals[i, top + 3], sum3)
            add_to(scatter, (top, left), sum0)
            add_to(scatter, (top + 1, left), sum1)
            add_to(scatter, (top + 2, left), sum2)
            add_to(scatter, (top + 3, left), sum3)
