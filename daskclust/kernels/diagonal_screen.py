"""Find the best of many round or diagonal clusters, without measuring most of them exactly.

With z a row and c_j a centre, both about a common origin and in common units, the loss

    constant_j + Σ_d a_jd (z_d - c_jd)²

is linear in the row's *features*: its z_d and their squares. Round clusters have one a for all the
columns, and need only the sum of the squares. Each code of a category adds a term that depends only
on the cluster, and so does each missing cell. These are the row's *addends*.

That linear form costs about one multiplication a column, and is taken in float32. Every coefficient
is lowered beforehand by the most that rounding can add, so the result is a *bound* that is never
above the loss. The clusters are dealt into 64 *groups* of consecutive numbers, and a row keeps the
least bound of each group. Then

1. the group with the least bound is measured exactly, in float64;
2. any other group whose bound is not above the best loss so far is measured too. That is rare.

The exact losses take the same operations in the same order as those of `factors`, `marginal_system`
and `categories`. So labels, scores and ties are the same bits with and without the screen.

Here the lanes of a vector run across clusters, since each row has its own addends.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from daskclust.kernels.decide import LOWEST, RowResults
from daskclust.kernels.jit import frozen, inlined, inner, kernel, scratch, zeros
from daskclust.kernels.layout import BLOCK, padded
from daskclust.kernels.simd import (
    SHORT,
    Vector,
    advance,
    fill,
    fill_short,
    fma,
    lanes_within,
    largest,
    load,
    load_row,
    load_short,
    smaller,
    store,
    tile_rows,
    total,
    zero_short,
)
from daskclust.kernels.tile_math import FourVectors
from daskclust.maths.records import Array

# With fewer clusters than this, a table of all the losses is as fast.
FEWEST_CLUSTERS = 32
# A set of groups is held as the bits of one integer.
N_GROUPS = 64
# This integer has the bit of every group.
ALL_GROUPS = -1
# The groups whose bounds fill one wide vector.
GROUPS_PER_VECTOR = tile_rows(np.float32)
# This many rows go through each stage together, so that none waits for the one before.
STRIP = 32
# No coefficient or feature may exceed this, so that their products are finite in float32.
LARGEST = 1e15
# Twice the relative error of one rounding in float32.
ROUNDING = 2.0**-23
# A term is rounded fewer than this many times before it is added to a bound.
ROUNDINGS_OF_A_TERM = 8
# A cluster counts as round if its a differ by no more than this share, far below ROUNDING.
ROUND_WITHIN = 1e-12


class DiagonalClusters(NamedTuple):
    """One model of k clusters, as the screen is given it.

    Attributes
    ----------
    constants : ndarray of shape (k,)
        The loss at each centre. It is infinite for a cluster of weight 0.
    centers, inverse_deviations : ndarray of shape (k, p)
    code_losses : ndarray of shape (k, codes)
        The loss of each code of the categories, if there are any.
    is_round : bool
        Whether a complete row's exact loss applies one deviation to the sum over the columns.
    takes_missing : bool
        Whether a row is scored by the cells that it has. If not, it must have them all.
    """

    constants: Array
    centers: Array
    inverse_deviations: Array
    code_losses: Array
    is_round: bool
    takes_missing: bool


class _Exact(NamedTuple):
    """The terms of the losses. The last axis has the clusters, and then one vector of padding."""

    constants: Array  # (k + 8,)
    centers: Array  # (p, k + 8)
    inverse_deviations: Array  # (p, k + 8)
    addends: Array  # (p + codes, k + 8) Those of the missing cells come first.


class _Bounds(NamedTuple):
    """The terms of the bounds. The first axis is a cluster's place in its group, and the last one
    is the group.
    """

    origin: Array  # (p padded,)
    inverse_units: Array  # (p padded,)
    constants: Array  # (group size, 64)
    factors: Array  # (group size, features, 64)
    addends: Array  # (group size, p + codes, 64)


class _Strip(NamedTuple):
    """Room for the rows that are screened together."""

    positions: Array  # (STRIP,) Where each row is in the chunk.
    features: Array  # (STRIP, at least the features)
    is_far: Array  # (STRIP,) Whether the features are too large for bounds.
    addends: Array  # (STRIP, columns) The missing cells, descending, and then the codes.
    n_missing: Array  # (STRIP,)
    n_addends: Array  # (STRIP,)
    least_bounds: Array  # (STRIP, 64)
    first_groups: Array  # (STRIP,) The group with the least bound.
    spare: Array  # (8,) A vector that is to be read lane by lane.

    @classmethod
    def of(cls, n_columns: int) -> "_Strip":
        return cls(
            positions=np.zeros(STRIP, np.uint64),
            features=zeros((STRIP, 2 * n_columns + SHORT), np.float32),
            is_far=np.zeros(STRIP, bool),
            addends=np.zeros((STRIP, n_columns), np.uint32),
            n_missing=np.zeros(STRIP, np.int64),
            n_addends=np.zeros(STRIP, np.int64),
            least_bounds=scratch((STRIP, N_GROUPS), np.float32),
            first_groups=np.zeros(STRIP, np.int64),
            spare=scratch((SHORT,)),
        )


@dataclass(frozen=True)
class DiagonalScreen:
    """Assigns rows to the clusters of one model, each row wholly to one cluster."""

    exact: _Exact
    bounds: _Bounds
    is_round: bool
    takes_missing: bool

    # A centre may lie at an absurd value.
    @classmethod
    @np.errstate(all="ignore")
    def of(cls, clusters: DiagonalClusters) -> Self | None:
        """Lay out the clusters, unless they are too few or their numbers do not fit in float32."""
        if len(clusters.constants) < FEWEST_CLUSTERS:
            return None
        missing_terms = np.log(clusters.inverse_deviations) - np.log(2 * np.pi) / 2
        bounds = _lay_out_bounds(clusters, missing_terms)
        if bounds is None:
            return None
        addends = np.concatenate([missing_terms, clusters.code_losses], axis=1)
        exact = _Exact(
            constants=_clusters_last(clusters.constants, padding=np.inf),
            centers=_clusters_last(clusters.centers),
            inverse_deviations=_clusters_last(clusters.inverse_deviations),
            addends=_clusters_last(addends),
        )
        return cls(exact, bounds, bool(clusters.is_round), clusters.takes_missing)

    def assign(self, X: Array, results: RowResults, squares: Array | None = None) -> int:
        """Fill the labels, and the scores with minus the least losses. Returns the rows that tie.

        `squares` receives each row's squared Mahalanobis distance from its cluster. A row that
        cannot be scored gets the label 0 and the score LOWEST, as it does from a table.
        """
        return _assign(
            frozen(X),
            _Exact(*map(frozen, self.exact)),
            _Bounds(*map(frozen, self.bounds)),
            self.is_round,
            self.takes_missing,
            _Strip.of(X.shape[1]),
            results,
            np.empty(0) if squares is None else squares,
        )


# Layout


def _lay_out_bounds(clusters: DiagonalClusters, missing_terms: Array) -> _Bounds | None:
    """The coefficients of the bounds, or None if one of them is too large.

    A sum in float32 is wrong by less than the share g of its terms' sizes. As 2 |c z| ≤ c² + z²,
    those of a column add up to at most 2 a c² + 2 a z². So each of the two squares gives up the
    share 2 g, and every other term the share g of its size. One more g covers underflow.
    """
    k, p = clusters.centers.shape
    origin = np.sort(clusters.centers, axis=0)[k // 2]
    inverse_units = np.sort(clusters.inverse_deviations, axis=0)[k // 2]
    c = (clusters.centers - origin) * inverse_units
    a = (clusters.inverse_deviations / inverse_units) ** 2 / 2
    at_origin = a * c**2

    # A row has at most two features and one missing cell a column, and fewer categories than codes.
    n_terms = 3 * p + clusters.code_losses.shape[1]
    g = (n_terms + ROUNDINGS_OF_A_TERM) * ROUNDING
    has_weight = clusters.constants != np.inf
    at_centers = np.where(has_weight, clusters.constants, 0.0)
    constants = _lowered(at_centers, g) + at_origin.sum(axis=1) * (1 - 2 * g) - g
    is_round = (np.abs(a - a[:, :1]) <= ROUND_WITHIN * a).all()
    of_squares = a[:, :1] if is_round else a
    factors = np.concatenate([-2 * a * c, of_squares * (1 - 2 * g)], axis=1)
    # A missing cell has the feature 0, so its addend takes back what the constant holds for it.
    of_missing = _lowered(missing_terms, g) - at_origin * (1 + g)
    addends = np.concatenate([of_missing, _lowered(clusters.code_losses, g)], axis=1)

    if not all((np.abs(terms) < LARGEST).all() for terms in (constants, factors, addends)):
        return None
    return _Bounds(
        origin=padded(origin, SHORT, 0.0),
        inverse_units=padded(inverse_units, SHORT, 0.0),
        constants=_in_groups(np.where(has_weight, constants, np.inf), padding=np.inf),
        factors=_in_groups(factors, padding=0.0),
        addends=_in_groups(addends, padding=0.0),
    )


def _lowered(terms: Array, share: float) -> Array:
    return terms - share * np.abs(terms)


def _in_groups(array: Array, padding: float) -> Array:
    """An array of shape (k, ...) as (group size, ..., 64), in float32."""
    by_group = padded(array.T, N_GROUPS, padding)
    group_size = by_group.shape[-1] // N_GROUPS
    by_group = by_group.reshape(*array.shape[1:], N_GROUPS, group_size)
    result = scratch((group_size, *array.shape[1:], N_GROUPS), np.float32)
    result[...] = np.moveaxis(by_group, -1, 0)
    return result


def _clusters_last(array: Array, padding: float = 0.0) -> Array:
    """An array of shape (k, ...) as (..., k + 8), so that a vector may begin at any cluster."""
    result = scratch((*array.shape[1:], len(array) + SHORT))
    result[..., len(array) :] = padding
    result[..., : len(array)] = array.T
    return result


# The loop over the rows


@kernel
def _assign(
    X: Array,
    exact: _Exact,
    bounds: _Bounds,
    is_round: bool,
    takes_missing: bool,
    strip: _Strip,
    results: RowResults,
    squares: Array,
) -> int:
    p = len(exact.centers)
    n_ties = 0
    n_rows = 0
    for i in range(len(X)):
        if _describe_row(X, i, p, bounds, takes_missing, strip, n_rows):
            n_rows += 1
        else:
            results.labels[i] = 0
            results.scores[i] = LOWEST
        if n_rows == STRIP or i == len(X) - 1:
            _fill_least_bounds(bounds, strip, n_rows)
            group_size = len(bounds.constants)
            n_ties += _settle_rows(X, exact, group_size, is_round, strip, n_rows, results, squares)
            n_rows = 0
    return n_ties


@inlined
def _describe_row(
    X: Array, i: int, p: int, bounds: _Bounds, takes_missing: bool, strip: _Strip, place: int
) -> bool:
    """Put row i's features and addends at a place of the strip, and say if it can be scored."""
    features = strip.features[place]
    addends = strip.addends[place]
    lane_squares = zero_short()
    d = 0
    while d < p:
        shifted = load_row(X, (i, d), p - d) - load_short(bounds.origin, (d,))
        z = shifted * load_short(bounds.inverse_units, (d,))
        store(features, (d,), z)
        lane_squares = fma(z, z, lane_squares)
        d = advance(d, SHORT)
    square = total(lane_squares)

    n_missing = 0
    if not square < LARGEST:
        n_missing, square = _leave_out_missing(X[i], p, features, addends)
        if n_missing and not takes_missing:
            return False
    for column in range(p, X.shape[1]):
        if not X[i, column] >= 0:
            return False
        addends[n_missing + column - p] = p + np.uint32(X[i, column])

    has_one_square = bounds.factors.shape[1] == p + 1
    if has_one_square:
        features[p] = square
    else:
        for d in range(p):
            features[p + d] = features[d] * features[d]
    strip.positions[place] = i
    strip.is_far[place] = not square < LARGEST
    strip.n_missing[place] = n_missing
    strip.n_addends[place] = n_missing + X.shape[1] - p
    return True


@inlined
def _leave_out_missing(row: Array, p: int, features: Array, addends: Array) -> tuple[int, float]:
    """List a row's missing cells and zero their features. Returns their number, and the sum of the
    other features' squares.
    """
    n_missing = 0
    square = 0.0
    for d in range(p - 1, -1, -1):
        is_present = abs(row[d]) < np.inf
        z = np.float64(features[d]) if is_present else 0.0
        features[d] = z
        square += z * z
        addends[n_missing] = d
        n_missing += not is_present
    return n_missing, square


# Bounds


@inner
def _fill_least_bounds(bounds: _Bounds, strip: _Strip, n_rows: int) -> None:
    """Fill the `least_bounds` and `first_groups` of the strip's first rows."""
    least = strip.least_bounds
    for group in range(0, N_GROUPS, GROUPS_PER_VECTOR):
        # The last block may take in rows of an earlier strip, whose bounds are not read.
        for top in range(0, n_rows, BLOCK):
            least0, least1, least2, least3 = _least_of_block(bounds, group, strip, top)
            store(least, (top, group), least0)
            store(least, (top + 1, group), least1)
            store(least, (top + 2, group), least2)
            store(least, (top + 3, group), least3)

    for place in range(n_rows):
        lowest = load(least, (place, 0))
        for group in range(GROUPS_PER_VECTOR, N_GROUPS, GROUPS_PER_VECTOR):
            lowest = smaller(load(least, (place, group)), lowest)
        groups = _groups_within(strip, place, _smallest(lowest))
        strip.first_groups[place] = trailing_zeros(groups)


@inlined
def _least_of_block(bounds: _Bounds, group: int, strip: _Strip, top: int) -> FourVectors:
    """The least bounds of the four rows from `top` on, in one vector of groups."""
    features = strip.features[top:]
    counts = strip.n_addends[top:]
    has_addends = counts[0] + counts[1] + counts[2] + counts[3] > 0
    least0 = least1 = least2 = least3 = fill(features, np.inf)
    for member in range(len(bounds.constants)):
        bound0 = bound1 = bound2 = bound3 = load(bounds.constants, (member, group))
        if has_addends:
            addends = bounds.addends[member]
            bound0 = _with_addends(bound0, addends, group, strip.addends[top], counts[0])
            bound1 = _with_addends(bound1, addends, group, strip.addends[top + 1], counts[1])
            bound2 = _with_addends(bound2, addends, group, strip.addends[top + 2], counts[2])
            bound3 = _with_addends(bound3, addends, group, strip.addends[top + 3], counts[3])
        factors = bounds.factors[member]
        feature = 0
        while feature < len(factors):
            factor = load(factors, (feature, group))
            column = np.uint64(feature)
            bound0 = fma(factor, features[0, column], bound0)
            bound1 = fma(factor, features[1, column], bound1)
            bound2 = fma(factor, features[2, column], bound2)
            bound3 = fma(factor, features[3, column], bound3)
            feature = advance(feature, 1)
        least0 = smaller(bound0, least0)
        least1 = smaller(bound1, least1)
        least2 = smaller(bound2, least2)
        least3 = smaller(bound3, least3)
    return least0, least1, least2, least3


@inlined
def _with_addends(bound: Vector, addends: Array, group: int, listed: Array, count: int) -> Vector:
    """A vector of bounds, plus the first `count` of the addends that a row has listed."""
    n = 0
    while n < count:
        bound = bound + load(addends, (listed[np.uint64(n)], group))
        n = advance(n, 1)
    return bound


@inlined
def _groups_within(strip: _Strip, place: int, limit: float) -> int:
    """The set of the groups in which a row's loss may be at most `limit`.

    Rounding the limit loses none, since a bound that is below it is itself a float32.
    """
    if strip.is_far[place]:
        return ALL_GROUPS
    limits = fill(strip.least_bounds, limit)
    groups = 0
    for group in range(0, N_GROUPS, GROUPS_PER_VECTOR):
        groups |= lanes_within(load(strip.least_bounds, (place, group)), limits) << group
    return groups


# Exact losses


@inner
def _settle_rows(
    X: Array,
    exact: _Exact,
    group_size: int,
    is_round: bool,
    strip: _Strip,
    n_rows: int,
    results: RowResults,
    squares: Array,
) -> int:
    """Fill the results of the strip's first rows, and count those that tie."""
    n_ties = 0
    for place in range(n_rows):
        i = strip.positions[place]
        row = X[i]
        measured = 1 << strip.first_groups[place]
        label, best, is_tie = _best_of(measured, row, exact, group_size, is_round, strip, place)
        rivals = _groups_within(strip, place, best) & ~measured
        if rivals:
            groups = rivals | measured
            label, best, is_tie = _best_of(groups, row, exact, group_size, is_round, strip, place)
        results.labels[i] = label
        results.scores[i] = max(-best, LOWEST)
        n_ties += is_tie & (best < np.inf)
        if squares.size:
            store(strip.spare, (0,), _squares(row, exact, label, is_round, strip.n_missing[place]))
            squares[i] = strip.spare[0]
    return n_ties


@inlined
def _best_of(
    groups: int,
    row: Array,
    exact: _Exact,
    group_size: int,
    is_round: bool,
    strip: _Strip,
    place: int,
) -> tuple[int, float, bool]:
    """A row's best cluster in a set of groups, its loss, and whether another is just as good.

    A tie goes to the cluster with the lower number. A vector may reach into the next groups, so a
    cluster may be measured twice.
    """
    k = len(exact.constants) - SHORT
    label = 0
    best = np.inf
    is_tie = False
    while groups:
        first = trailing_zeros(groups) * group_size
        stop = min(first + group_size, k)
        groups = _without_lowest_bit(groups)
        while first < stop:
            # A loss that has overflowed to NaN counts as infinite.
            losses = smaller(_losses(row, exact, first, is_round, strip, place), np.inf)
            least = _smallest(losses)
            lanes = lanes_within(losses, fill_short(least))
            cluster = first + trailing_zeros(lanes)
            has_equals = _without_lowest_bit(lanes) != 0
            if least < best:
                label = cluster
                best = least
                is_tie = has_equals
            elif least == best:
                is_tie |= has_equals or cluster != label
            first += SHORT
    return label, best, is_tie


@inlined
def _without_lowest_bit(bits: int) -> int:
    return bits & (bits - 1)


@inlined
def _smallest(vector: Vector) -> float:
    return -largest(vector * -1.0)


@inlined
def _losses(
    row: Array, exact: _Exact, first: int, is_round: bool, strip: _Strip, place: int
) -> Vector:
    """A row's losses in the eight clusters from `first` on."""
    addends = strip.addends[place]
    n_missing = strip.n_missing[place]
    at_centers = load_short(exact.constants, (first,))
    for addend in addends[:n_missing]:
        at_centers = at_centers + load_short(exact.addends, (addend, first))
    losses = fma(_squares(row, exact, first, is_round, n_missing), 0.5, at_centers)
    for addend in addends[n_missing : strip.n_addends[place]]:
        losses = losses + load_short(exact.addends, (addend, first))
    return losses


@inlined
def _squares(row: Array, exact: _Exact, first: int, is_round: bool, n_missing: int) -> Vector:
    """A row's squared Mahalanobis distances from the eight clusters from `first` on."""
    squares = zero_short()
    if is_round and not n_missing:
        for d in range(len(exact.centers)):
            residual = fill_short(row[d]) - load_short(exact.centers, (d, first))
            squares = fma(residual, residual, squares)
        inverse = load_short(exact.inverse_deviations, (0, first))
        return squares * (inverse * inverse)
    for d in range(len(exact.centers)):
        if abs(row[d]) < np.inf:
            residual = fill_short(row[d]) - load_short(exact.centers, (d, first))
            residual = residual * load_short(exact.inverse_deviations, (d, first))
            squares = fma(residual, residual, squares)
    return squares
