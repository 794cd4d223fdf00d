"""Gaussian clusters for rows with gaps: the marginal density of a row's cells, and EM's expected sums.

Each pattern of gaps has a small system A. With y a row's step from a centre on the cells O, and M the rest:

    given a precision P           A = P[M, M]             g = P[M, O] y      s = yᵀ P[O, O] y
    given factors, Σ = I + Vᵀ V   A = I + V[O] V[O]ᵀ      g = V[O] y         s = yᵀ y

Either way the squared distance is s - gᵀ A⁻¹ g, and the log-determinant gains that of A. The missing steps have
the mean -A⁻¹ g and the covariance A⁻¹, or V[M]ᵀ A⁻¹ g and I + V[M]ᵀ A⁻¹ V[M]. Steps are measured in units that
give P a diagonal of ones, or make the noise I. The lanes of a vector run across eight clusters, a *block*.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from daskclust.kernels.decide import LOWEST
from daskclust.kernels.gaps import CellScorer, count_cells
from daskclust.kernels.jit import frozen, inlined, inner, kernel, scratch, zeros
from daskclust.kernels.scorer import Assignment
from daskclust.kernels.simd import (
    SHORT,
    fma,
    if_less,
    load_row,
    load_short,
    store,
    total,
    zero_short,
)
from daskclust.maths.records import Array, Moments

SMALLEST_PIVOT = 1e-16  # of A, whose pivots are positive but for rounding
PIVOTS_PER_LOG = 16  # their product can neither overflow nor underflow
BASE, DISTANCE, PRODUCT = range(3)  # the spare vectors
ONE_LANE = np.eye(SHORT)


@dataclass(frozen=True)
class Marginals(CellScorer):
    """Labels and shares come from the marginal densities, and the objective is their sum.

    Densities of different cells cannot be ranked. So a row's score is that of a complete row of its cluster
    whose Mahalanobis distance is as unlikely as its own.
    """

    dense: bool  # `matrices` are precisions, not factors
    bases: Array  # (m, blocks, 8) the loss at each centre, without the log-determinant of A
    centers: Array  # (m, blocks, p, 8)
    units: Array  # (m, blocks, p, 8) which multiply the steps
    missing_terms: Array  # (m, blocks, p, 8) what is added to `bases` for each missing cell
    matrices: Array  # (m, blocks, p, p or r, 8) P, or V transposed
    grams: Array  # (m, blocks, r, r, 8) I + V Vᵀ
    probes: Array  # (m, blocks, p, r, 8) those of `FactorScorer`
    cell_scores: Array  # (m, p) what a cell of each column usually adds to a row's log-density
    usual_lack: Array  # (m,) the sum of those over the cells that the average row lacks

    @classmethod
    def of_matrices(
        cls, soft: bool, peak_scores: Array, centers: Array, covariances: Array
    ) -> Self:
        """Lay out clusters with the `covariances` (m, k or 1, p, p)."""
        deviations = np.sqrt(covariances.diagonal(axis1=2, axis2=3))
        root = np.linalg.inv(
            np.linalg.cholesky(covariances / deviations[..., None] / deviations[..., None, :])
        )
        lengths = np.linalg.norm(root, axis=2)
        root, none = root / lengths[:, :, None], np.empty((*centers.shape, 0))
        shapes = lengths / deviations, root.mT @ root, none[:, :, :0], none
        return cls._of(soft, True, peak_scores, -peak_scores, centers, *shapes)

    @classmethod
    def of_factors(
        cls,
        soft: bool,
        peak_scores: Array,
        centers: Array,
        noise: Array,
        loadings: Array,
        probes: Array,
    ) -> Self:
        """Lay out clusters that are given as for `FactorScorer`."""
        units = 1 / np.sqrt(noise)
        factors = loadings * units[:, :, None]
        grams = np.eye(loadings.shape[2]) + factors @ factors.mT
        bases = -peak_scores - np.linalg.slogdet(grams)[1] / 2
        shapes = units, factors.mT, grams, probes.mT / units[..., None]
        return cls._of(soft, False, peak_scores, bases, centers, *shapes)

    @classmethod
    def _of(
        cls,
        soft: bool,
        dense: bool,
        peaks: Array,
        bases: Array,
        centers: Array,
        units: Array,
        *rest: Array,
    ) -> Self:
        m, k, p = centers.shape
        missing_terms = np.log(units) - np.log(2 * np.pi) / 2
        laid_out: Any = [
            _in_lanes(each, k) for each in (bases, centers, units, missing_terms, *rest)
        ]
        return cls(soft, -peaks, dense, *laid_out, np.zeros((m, p)), np.zeros(m))  # type: ignore[call-arg]

    def balanced(self, weights: Array, missing_shares: Array) -> Self:
        """Make objectives comparable between models that keep different numbers of cells.

        Otherwise the data's units would decide whether it pays to trim the rows that lack the fewest. The
        `missing_part` is what the kept rows' missing cells would usually add, beyond those of as many average rows.
        """
        missing_terms = _out_of_lanes(self.missing_terms, weights.shape[1])
        scores = (
            np.einsum("mk,mkp->mp", weights / weights.sum(axis=1, keepdims=True), missing_terms)
            - 0.5
        )
        return replace(self, cell_scores=scores, usual_lack=(scores * missing_shares).sum(axis=1))

    def fill_losses(
        self, X: Array, model: int, losses: Array, distances: Array | None = None
    ) -> None:
        """Also fills a table of squared `distances`, if there is one."""
        distances = np.empty(losses.shape) if distances is None else distances
        _fill_losses(X, *_by_pattern(X), self._arguments(model), self._room(), losses, distances)

    @np.errstate(over="ignore", invalid="ignore")
    def decide(self, X: Array, model: int, losses: Array, results: list[Array]) -> int:
        distances, (labels, scores, *_) = np.empty(losses.shape), results
        self.fill_losses(X, model, losses, distances)
        marginal = losses.copy()
        ties, own = self.pick(losses, results), (labels, np.arange(len(X)))
        alike = equally_unlikely(distances[own], count_cells(X), X.shape[1])
        others = scores + marginal[own]  # what the other clusters add under soft assignment
        np.fmax(others - self.constants[model, labels] - alike / 2, LOWEST, out=scores)
        return ties

    def accumulate(
        self, X: Array, row_numbers: Any, found: Assignment, kept: Array, n_trimmed: Array
    ) -> Moments:
        lacking = np.einsum("mi,ip->mp", kept, ~np.isfinite(X))
        moments = super().accumulate(X, row_numbers, found, kept, n_trimmed)
        return replace(moments, missing_part=(lacking * self.cell_scores).sum(axis=1))

    def joined(self, complete: Moments, own: Moments) -> Moments:
        both = complete + own
        missing_part = both.missing_part - both.sizes.sum(axis=1) * self.usual_lack
        return replace(both, objective=both.objective + missing_part, missing_part=missing_part)

    @np.errstate(over="ignore", invalid="ignore")
    def shape_sums(self, X: Array, found: Assignment, kept: Array) -> tuple[Array, Array, Array]:
        sums, scatter, scores = self._sums(X, found.labels, found.shares, kept, np.empty((0, 0)))
        k = self.constants.shape[1]
        sums, scatter, units = (_out_of_lanes(each, k) for each in (sums, scatter, self.units))
        scatter = scatter / units[..., None]
        if self.dense:
            scatter = scatter / units[:, :, None]
            scatter = np.where(np.tri(X.shape[1], dtype=bool), scatter, scatter.mT)
        else:
            scatter[..., 0] /= units
        return sums / units, scatter.mT, scores

    def completed(self, X: Array, labels: Array) -> Array:
        X, steps = frozen(X), np.zeros(X.shape)
        given = labels[None].astype(np.int32), np.empty((1, len(X), 0)), np.ones((1, len(X)))
        self.part(slice(1))._sums(X, *given, steps)
        centers = _out_of_lanes(self.centers, self.constants.shape[1])[0, labels]
        return np.where(np.isfinite(X), X, centers + np.where(np.isfinite(steps), steps, 0))

    def _sums(
        self, X: Array, labels: Array, shares: Array, kept: Array, steps: Array
    ) -> tuple[Array, ...]:
        m, blocks, p, width, _ = self.matrices.shape
        sums, scatter = (
            zeros(self.centers.shape),
            zeros((m, blocks, p, width + (not self.dense), SHORT)),
        )
        scores, runs, room = np.zeros(kept.shape), _by_pattern(X), self._room()
        for i in range(m):
            given = map(frozen, (labels[i], shares[i], kept[i]))
            _sum_rows(
                X, *runs, self._arguments(i), room, *given, sums[i], scatter[i], scores[i], steps
            )
        return sums, scatter, scores

    def _arguments(self, model: int) -> tuple[Any, ...]:
        fields = (
            self.bases,
            self.centers,
            self.units,
            self.missing_terms,
            self.matrices,
            self.grams,
            self.probes,
        )
        return self.dense, *(frozen(each[model]) for each in fields)

    def _room(self) -> tuple[Array, ...]:
        """The columns with a row's cells first; its steps; A; one column of A; r × r more; spare vectors."""
        p, size = self.matrices.shape[2:4]
        rank = self.grams.shape[2]
        shapes = (p,), (size, size), (size,), (rank, rank), (3,)
        return np.empty(p, np.uint32), *(scratch((*shape, SHORT)) for shape in shapes)


@np.errstate(divide="ignore", invalid="ignore")  # a row may have categories, and no number
def equally_unlikely(squares: Array, cells: Array, p: int) -> Array:
    """The χ²(p) values with the tail probabilities that `squares` have under χ²(cells).

    The cube root of a χ² variable is close to normal (Wilson and Hilferty 1931), even with one cell.
    """
    normal = (np.cbrt(squares / cells) - 1 + 2 / (9 * cells)) * np.sqrt(cells / p)
    root = normal + (1 - 2 / (9 * p))
    return p * root * root * root


def _by_pattern(X: Array) -> tuple[Array, Array]:
    """An order of the rows, and the edges within it of runs that lack the same cells and so share A."""
    keys, edges = np.empty(len(X), np.uint16), np.empty(len(X) + 1, np.int64)
    _hash_patterns(X, keys)
    rows = np.argsort(keys, kind="stable").astype(np.uint32)
    return rows, edges[: _find_runs(X, rows, edges)]


def _in_lanes(array: Array, k: int) -> Array:
    """(m, k or 1, ...) as (m, blocks, ..., 8). The last cluster fills the lanes that are left over."""
    blocks = np.arange(k + -k % SHORT).reshape(-1, SHORT)
    result = scratch((len(array), len(blocks), *array.shape[2:], SHORT))
    result[...] = np.moveaxis(array.take(blocks, axis=1, mode="clip"), 2, -1)
    return result


def _out_of_lanes(array: Array, k: int) -> Array:
    m, blocks, *shape, _ = array.shape
    return np.moveaxis(array, -1, 2).reshape(m, blocks * SHORT, *shape)[:, :k]


@kernel
def _hash_patterns(X: Array, keys: Array) -> None:
    for i in range(len(X)):
        key = np.uint32(1)
        for d in range(X.shape[1]):
            key = np.uint32((key + (abs(X[i, d]) < np.inf)) * np.uint32(0x9E3779B1))
            key = np.uint32(key ^ (key >> np.uint32(15)))
        keys[i] = key


@kernel
def _find_runs(X: Array, rows: Array, edges: Array) -> int:
    edges[0], count = 0, 1
    for r in range(len(rows)):
        ends, following = r == len(rows) - 1, rows[min(r + 1, len(rows) - 1)]
        for d in range(X.shape[1]):
            ends |= (abs(X[rows[r], d]) < np.inf) != (abs(X[following, d]) < np.inf)
        edges[count] = r + 1
        count += ends
    return count


@kernel
def _fill_losses(
    X: Array, rows: Array, edges: Array, packed: Any, room: Any, losses: Array, distances: Array
) -> None:
    spare = room[5]
    for block in range(len(packed[1])):  # outermost, so that its matrices stay in cache
        for run in range(len(edges) - 1):
            q = _factorise(X[rows[edges[run]]], packed, block, room)
            for i in rows[edges[run] : edges[run + 1]]:
                _measure(X[i], packed, block, q, room)
                for lane in range(min(SHORT, len(losses) - block * SHORT)):
                    losses[block * SHORT + lane, i] = spare[BASE, lane] + spare[DISTANCE, lane] / 2
                    distances[block * SHORT + lane, i] = spare[DISTANCE, lane]


@kernel
def _sum_rows(
    X: Array,
    rows: Array,
    edges: Array,
    packed: Any,
    room: Any,
    labels: Array,
    shares: Array,
    kept: Array,
    sums: Array,
    scatter: Array,
    scores: Array,
    all_steps: Array,
) -> None:
    """Also fills `scores` with the rows' log-likelihoods and, unless it is empty, `all_steps` with their steps."""
    dense, units, matrices, probes = packed[0], packed[3], packed[5], packed[7]
    steps, spare, soft = room[1], room[5], shares.shape[1] > 0
    for block in range(len(sums)):
        for run in range(len(edges) - 1):
            q, mass = 0, zero_short()
            for i in rows[edges[run] : edges[run + 1]]:
                own = labels[i] - block * SHORT
                if not kept[i] > 0 or not (soft or 0 <= own < SHORT):
                    continue
                if soft:
                    weight = (
                        load_row(shares, (i, block * SHORT), shares.shape[1] - block * SHORT)
                        * kept[i]
                    )
                else:
                    weight = load_short(ONE_LANE, (own, 0)) * kept[i]
                if not total(weight) > 0:
                    continue
                q, mass = q or _factorise(X[i], packed, block, room), mass + weight
                _measure(X[i], packed, block, q, room)
                _expect_steps(dense, matrices[block], q, room)
                for d in range(
                    len(steps)
                ):  # where a cluster has no share, they may have overflowed
                    step = if_less(zero_short(), weight, load_short(steps, (d, 0)), 0.0)
                    store(steps, (d, 0), step)
                    _add(sums, (block, d, 0), step, weight)
                if dense:
                    _add_products(weight, steps, scatter[block])
                else:
                    _add_probed(weight, room, probes[block], scatter[block])
                if 0 <= own < SHORT:
                    others = -np.log(shares[i, labels[i]]) if soft else 0.0
                    scores[i] = others - spare[BASE, own] - spare[DISTANCE, own] / 2
                    for d in range(all_steps.shape[1]):
                        all_steps[i, d] = steps[d, own] / units[block, d, own]
            if q and dense:
                _add_inverse(mass, q, room, scatter[block])
            elif q:
                _add_probed_covariance(
                    mass, q, room, matrices[block], probes[block], scatter[block]
                )


@inlined
def _add(array: Array, index: Any, a: Any, b: Any) -> None:
    store(array, index, fma(a, b, load_short(array, index)))


@inlined
def _dot(left: Array, right: Array, columns: Array) -> Any:
    product = zero_short()
    for d in columns:
        product = fma(load_short(left, (d, 0)), load_short(right, (d, 0)), product)
    return product


@inner
def _factorise(row: Array, packed: Any, block: int, room: Any) -> int:
    """Prepare for the rows that lack what `row` lacks, and return the number of their cells.

    A = L D Lᵀ is kept as -L below the diagonal, and D⁻¹ on it.
    """
    dense, bases, _, _, missing_terms, matrices, grams, _ = packed
    order, _, system, column, _, spare = room
    p, q, matrix = len(row), 0, matrices[block]
    for d in range(p):  # the missing columns end up last, in descending order
        order[q] = order[p - 1 - d + q] = d
        q += abs(row[d]) < np.inf
    missing, size = order[q:], p - q if dense else grams.shape[1]
    store(spare, (BASE, 0), load_short(bases, (block, 0)))
    for d in missing:
        _add(spare, (BASE, 0), load_short(missing_terms, (block, d, 0)), 1.0)
    for a in range(size):
        for b in range(a + 1):
            if dense:
                entry = load_short(matrix, (missing[a], missing[b], 0))
            else:
                entry = load_short(grams, (block, a, b, 0)) - _dot(
                    matrix[:, a], matrix[:, b], missing
                )
            store(system, (a, b, 0), entry)
    product = zero_short() + 1.0
    for a in range(size):
        for b in range(a + 1):
            entry = load_short(system, (a, b, 0))
            for t in range(b):
                entry = fma(load_short(column, (t, 0)), load_short(system, (b, t, 0)), entry)
            store(column, (b, 0), entry)
            if b < a:
                store(system, (a, b, 0), entry * load_short(system, (b, b, 0)) * -1.0)
        pivot = load_short(column, (a, 0))
        pivot = if_less(pivot, SMALLEST_PIVOT, SMALLEST_PIVOT, pivot)
        store(system, (a, a, 0), (zero_short() + 1.0) / pivot)
        product = product * pivot
        if a == size - 1 or a % PIVOTS_PER_LOG == PIVOTS_PER_LOG - 1:
            store(spare, (PRODUCT, 0), product)
            product = zero_short() + 1.0
            for lane in range(SHORT):
                spare[BASE, lane] += np.log(spare[PRODUCT, lane]) / 2
    return q


@inlined
def _measure(row: Array, packed: Any, block: int, q: int, room: Any) -> None:
    """Find a row's steps on its cells, its squared distances, and L⁻¹ g."""
    dense, _, centers, units, _, matrices, grams, _ = packed
    order, steps, system, column, _, spare = room
    present, missing, matrix, squares = order[:q], order[q:], matrices[block], zero_short()
    for a in range(q):
        d = present[a]
        step = (zero_short() + row[d] - load_short(centers, (block, d, 0))) * load_short(
            units, (block, d, 0)
        )
        store(steps, (d, 0), step)
        squares = fma(
            step, fma(_dot(matrix[d], steps, present[:a]), 2.0, step) if dense else step, squares
        )
    size = len(missing) if dense else grams.shape[1]
    for a in range(size):
        if dense:
            store(column, (a, 0), _dot(matrix[missing[a]], steps, present))
        else:
            store(column, (a, 0), _dot(matrix[:, a], steps, present))
    _forward(system, column, 0, size)
    for a in range(size):
        entry = load_short(column, (a, 0))
        squares = squares - entry * entry * load_short(system, (a, a, 0))
    store(spare, (DISTANCE, 0), if_less(squares, 0.0, 0.0, squares))


@inlined
def _forward(system: Array, column: Array, first: int, size: int) -> None:
    """Multiply by L⁻¹ a column that is zero before `first`."""
    for a in range(first + 1, size):
        entry = load_short(column, (a, 0))
        for b in range(first, a):
            entry = fma(load_short(system, (a, b, 0)), load_short(column, (b, 0)), entry)
        store(column, (a, 0), entry)


@inlined
def _backward(system: Array, column: Array, first: int, size: int) -> None:
    """After `_forward`, make the column A⁻¹ times what it was, from `first` on."""
    for a in range(size - 1, first - 1, -1):
        entry = load_short(column, (a, 0)) * load_short(system, (a, a, 0))
        for b in range(size - 1, a, -1):
            entry = fma(load_short(system, (b, a, 0)), load_short(column, (b, 0)), entry)
        store(column, (a, 0), entry)


@inlined
def _expect_steps(dense: bool, factors: Array, q: int, room: Any) -> None:
    """After `_measure`, fill in the steps of the missing cells."""
    missing, steps, system, column = room[0][q:], room[1], room[2], room[3]
    _backward(system, column, 0, len(missing) if dense else factors.shape[1])
    for a in range(len(missing)):
        step = load_short(column, (a, 0)) * -1.0 if dense else zero_short()
        for t in range(0 if dense else factors.shape[1]):
            step = fma(load_short(factors, (missing[a], t, 0)), load_short(column, (t, 0)), step)
        store(steps, (missing[a], 0), step)


@inlined
def _add_products(weight: Any, steps: Array, scatter: Array) -> None:
    """Add the outer product of the steps to the lower triangle."""
    for a in range(len(steps)):
        weighted = load_short(steps, (a, 0)) * weight
        for b in range(a + 1):
            _add(scatter, (a, b, 0), weighted, load_short(steps, (b, 0)))


@inlined
def _add_probed(weight: Any, room: Any, probes: Array, scatter: Array) -> None:
    """Add the diagonal of the steps' outer product, and that product times the probes."""
    order, steps, _, column, _, _ = room
    for a in range(probes.shape[1]):
        store(column, (a, 0), _dot(probes[:, a], steps, order) * weight)
    for d in range(len(steps)):
        step = load_short(steps, (d, 0))
        _add(scatter, (d, 0, 0), step * weight, step)
        for a in range(probes.shape[1]):
            _add(scatter, (d, 1 + a, 0), step, load_short(column, (a, 0)))


@inner
def _add_inverse(mass: Any, q: int, room: Any, scatter: Array) -> None:
    """Add the covariance of the missing steps, A⁻¹, to the lower triangle."""
    missing, system, column = room[0][q:], room[2], room[3]
    for a in range(len(missing)):
        for b in range(a, len(missing)):
            store(column, (b, 0), mass * (a == b))
        _forward(system, column, a, len(missing))
        _backward(system, column, a, len(missing))
        for b in range(a, len(missing)):
            _add(scatter, (missing[a], missing[b], 0), load_short(column, (b, 0)), 1.0)


@inner
def _add_probed_covariance(
    mass: Any, q: int, room: Any, factors: Array, probes: Array, scatter: Array
) -> None:
    """Add the diagonal of the missing steps' covariance, and that covariance times the probes."""
    order, _, system, column, crossed, _ = room
    missing, rank = order[q:], factors.shape[1]
    for a in range(rank):
        for t in range(rank):
            store(crossed, (a, t, 0), _dot(probes[:, a], factors[:, t], missing))
    for d in missing:
        for t in range(rank):
            store(column, (t, 0), load_short(factors, (d, t, 0)) * mass)
        _forward(system, column, 0, rank)
        _backward(system, column, 0, rank)
        _add(scatter, (d, 0, 0), mass, 1.0)
        for a in range(rank):
            _add(scatter, (d, 0, 0), load_short(column, (a, 0)), load_short(factors, (d, a, 0)))
            entry = load_short(probes, (d, a, 0)) * mass
            for t in range(rank):
                entry = fma(load_short(column, (t, 0)), load_short(crossed, (a, t, 0)), entry)
            _add(scatter, (d, 1 + a, 0), entry, 1.0)
