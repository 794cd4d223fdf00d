"""Gaussian clusters for rows with missing cells: marginal densities, and EM's expected sums.

A row that has the cells O and lacks the cells M is scored by the Gaussian's marginal on O, whose
covariance is Σ[O, O]. Inverting that for every pattern of missing cells would cost p³. Instead each
pattern gets a small system A, which is only as large as M or as the number of factors. With y the
row's residual on O:

    given a precision P            A = P[M, M]           g = P[M, O] y     s = yᵀ P[O, O] y
    given factors, Σ = I + Vᵀ V    A = I + V[O] V[O]ᵀ    g = V[O] y        s = yᵀ y

Either way, the squared Mahalanobis distance on O is

    s - gᵀ A⁻¹ g,

and the log-determinant gains that of A. EM needs the residuals of the missing cells too. Given the
others, they are Gaussian:

    given a precision              mean  -A⁻¹ g          covariance  A⁻¹
    given factors                  mean  V[M]ᵀ A⁻¹ g     covariance  I + V[M]ᵀ A⁻¹ V[M]

Residuals are measured in units that give P a diagonal of ones, or that make the noise I. Here the
lanes of a vector run across eight clusters, an *octet*, since they all see the same pattern.

This module lays the clusters out. `marginal_system` solves the systems and finds the losses, and
`marginal_sums` sums the rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from daskclust.kernels.decide import LOWEST, RowResults
from daskclust.kernels.diagonal_screen import DiagonalClusters, DiagonalScreen
from daskclust.kernels.jit import frozen, scratch, zeros
from daskclust.kernels.layout import round_up, symmetric
from daskclust.kernels.marginal_sums import ExpectedSums, sum_expected_rows
from daskclust.kernels.marginal_system import Octets, Patterns, Workspace, fill_marginal_losses
from daskclust.kernels.missing_cells import CellScorer, count_cells
from daskclust.kernels.scorer import Assignment, RowNumbers
from daskclust.kernels.simd import SHORT
from daskclust.kernels.tables import ShapeSums, empty_table
from daskclust.kernels.tile_table import NO_CODES, Codes, TileTable, decide_table
from daskclust.maths.records import Array, Moments

# A table holds about this many losses. Its rows must be many, so that some share their pattern, and
# so that the kernels take far longer than the calls.
TABLE_LOSSES = 2**19


class _Tables(NamedTuple):
    """Two tables, clusters by rows, for the rows from `start` to `stop`."""

    start: int
    stop: int
    losses: Array
    squares: Array  # The squared Mahalanobis distances.


@dataclass(frozen=True)
class Marginals(CellScorer):
    """Labels and shares come from the marginal densities, and the objective is their sum.

    Densities of different cells cannot be ranked against each other. So a row's score is that of a
    complete row of its cluster whose Mahalanobis distance is as unlikely as its own.

    Attributes
    ----------
    dense, bases, centers, multipliers, missing_terms, matrices, grams, probes
        The fields of `Octets`. Each array has a first axis for the models.
    cell_scores : ndarray of shape (m, p)
        What a cell of each column usually adds to a row's log-density.
    usual_lack : ndarray of shape (m,)
        The sum of those over the cells that the average row lacks.
    screen : DiagonalScreen or None
        If there is one model, this may find its best clusters sooner than a table does.
    """

    dense: bool
    bases: Array
    centers: Array
    multipliers: Array
    missing_terms: Array
    matrices: Array
    grams: Array
    probes: Array
    cell_scores: Array
    usual_lack: Array
    screen: DiagonalScreen | None = None

    @classmethod
    def of_matrices(
        cls, soft: bool, peak_scores: Array, centers: Array, covariances: Array
    ) -> Self:
        """Lay out clusters whose `covariances` have the shape (m, k or 1, p, p)."""
        m, k, p = centers.shape
        deviations = np.sqrt(covariances.diagonal(axis1=2, axis2=3))
        correlations = covariances / deviations[..., None] / deviations[..., None, :]
        whiteners = np.linalg.inv(np.linalg.cholesky(correlations))
        # Columns of length 1 give the precision a diagonal of ones.
        lengths = np.linalg.norm(whiteners, axis=2)
        whiteners = whiteners / lengths[:, :, None]
        return cls._in_octets(
            soft=soft,
            dense=True,
            peak_scores=peak_scores,
            bases=-peak_scores,
            centers=centers,
            multipliers=lengths / deviations,
            matrices=whiteners.mT @ whiteners,
            grams=np.empty((m, k, 0, 0)),
            probes=np.empty((m, k, p, 0)),
        )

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
        multipliers = 1 / np.sqrt(noise)
        factors = loadings * multipliers[:, :, None]
        grams = np.eye(loadings.shape[2]) + factors @ factors.mT
        marginals = cls._in_octets(
            soft=soft,
            dense=False,
            peak_scores=peak_scores,
            # The Gram matrix is the A of a complete row, and each row's own A takes its place.
            bases=-peak_scores - np.linalg.slogdet(grams).logabsdet / 2,
            centers=centers,
            multipliers=multipliers,
            matrices=factors.mT,
            grams=grams,
            probes=probes.mT / multipliers[..., None],
        )
        m, k, r, _ = loadings.shape
        if m != 1 or r or soft:
            return marginals
        clusters = DiagonalClusters(
            constants=-peak_scores[0],
            centers=centers[0],
            inverse_deviations=multipliers[0],
            code_losses=np.empty((k, 0)),
            is_round=False,
            takes_missing=True,
        )
        return replace(marginals, screen=DiagonalScreen.of(clusters))

    @classmethod
    def _in_octets(
        cls,
        soft: bool,
        dense: bool,
        peak_scores: Array,
        bases: Array,
        centers: Array,
        multipliers: Array,
        matrices: Array,
        grams: Array,
        probes: Array,
    ) -> Self:
        m, k, p = centers.shape
        missing_terms = np.log(multipliers) - np.log(2 * np.pi) / 2
        return cls(
            soft=soft,
            constants=-peak_scores,
            dense=dense,
            bases=_in_lanes(bases, k),
            centers=_in_lanes(centers, k),
            multipliers=_in_lanes(multipliers, k),
            missing_terms=_in_lanes(missing_terms, k),
            matrices=_in_lanes(matrices, k),
            grams=_in_lanes(grams, k),
            probes=_in_lanes(probes, k),
            cell_scores=np.zeros((m, p)),
            usual_lack=np.zeros(m),
        )

    def balanced(self, weights: Array, missing_shares: Array) -> Self:
        """Make objectives comparable between models that keep different numbers of cells.

        Otherwise the data's units would decide whether it pays to trim the rows that lack the
        fewest. The moments then have a `missing_part`: what the kept rows' missing cells would
        usually add, beyond those of as many average rows.

        Parameters
        ----------
        weights : ndarray of shape (m, k)
            The clusters' weights.
        missing_shares : ndarray of shape (p,)
            The share of each column's cells that are missing.
        """
        proportions = weights / weights.sum(axis=1, keepdims=True)
        at_centers = np.einsum("mk,mkp->mp", proportions, self._out_of_lanes(self.missing_terms))
        # On average, a cell's squared residual is 1, of which the log-density loses half.
        cell_scores = at_centers - 0.5
        usual_lack = (cell_scores * missing_shares).sum(axis=1)
        return replace(self, cell_scores=cell_scores, usual_lack=usual_lack)

    def assign_with_codes(self, X: Array, model: int, codes: Codes, results: RowResults) -> int:
        n_ties = 0
        for start, stop, losses, _ in self._tables(X, model):
            table = TileTable.of(len(losses), self.soft, codes.from_row(start))
            n_ties += decide_table(losses, table, results.strip(start, stop))
        return n_ties

    @np.errstate(over="ignore", invalid="ignore")
    def assign_model(self, X: Array, model: int, results: RowResults) -> int:
        chosen_squares = np.empty(len(X))
        if self.screen is not None and not results.margins.size:
            n_ties = self.screen.assign(X, results, chosen_squares)
            self._make_comparable(X, model, chosen_squares, 0.0, results)
            return n_ties

        n_ties = 0
        chosen_losses = np.empty(len(X))
        table = TileTable.of(self.constants.shape[1], self.soft, NO_CODES)
        for start, stop, losses, squares in self._tables(X, model):
            n_ties += decide_table(losses, table, results.strip(start, stop))
            chosen = results.labels[start:stop], np.arange(stop - start)
            chosen_losses[start:stop] = losses[chosen]
            chosen_squares[start:stop] = squares[chosen]
        # This is zero but under soft assignment.
        from_other_clusters = results.scores + chosen_losses
        self._make_comparable(X, model, chosen_squares, from_other_clusters, results)
        return n_ties

    def scores_and_least_losses(self, X: Array, model: int) -> tuple[Array, Array]:
        if self.screen is None:
            return super().scores_and_least_losses(X, model)
        results = RowResults.labels_and_scores(len(X))
        squares = np.empty(len(X))
        self.screen.assign(X, results, squares)
        least_losses = -results.scores
        self._make_comparable(X, model, squares, 0.0, results)
        results.scores[self.unusable(X)] = np.nan
        return results.scores, least_losses

    @np.errstate(over="ignore", invalid="ignore")
    def _make_comparable(
        self,
        X: Array,
        model: int,
        squares: Array,
        from_other_clusters: Array | float,
        results: RowResults,
    ) -> None:
        """Fill the scores, from the rows' squared distances to the clusters of their labels."""
        complete_squares = equally_unlikely(squares, count_cells(X), X.shape[1])
        scores = from_other_clusters - self.constants[model, results.labels] - complete_squares / 2
        np.fmax(scores, LOWEST, out=results.scores)

    def accumulate(
        self,
        X: Array,
        row_numbers: RowNumbers,
        assignment: Assignment,
        kept: Array,
        n_trimmed: Array,
    ) -> Moments:
        missing_weights = np.einsum("mi,ip->mp", kept, ~np.isfinite(X))
        moments = super().accumulate(X, row_numbers, assignment, kept, n_trimmed)
        return replace(moments, missing_part=(missing_weights * self.cell_scores).sum(axis=1))

    def joined(self, complete: Moments, incomplete: Moments) -> Moments:
        both = complete + incomplete
        missing_part = both.missing_part - both.sizes.sum(axis=1) * self.usual_lack
        return replace(both, objective=both.objective + missing_part, missing_part=missing_part)

    @np.errstate(over="ignore", invalid="ignore")
    def shape_sums(self, X: Array, assignment: Assignment, kept: Array) -> ShapeSums:
        no_residuals = np.empty((0, 0))
        expected = self._sum(X, assignment.labels, assignment.shares, kept, no_residuals)
        # The kernel's sums are in its own units, which are undone here.
        multipliers = self._out_of_lanes(self.multipliers)
        sums = self._out_of_lanes(expected.sums) / multipliers
        scatter = self._out_of_lanes(expected.scatter) / multipliers[..., None]
        if self.dense:
            scatter = symmetric(scatter / multipliers[:, :, None])
        else:
            # The diagonal has the units twice. The probes have already cancelled them once.
            scatter[..., 0] /= multipliers
        return ShapeSums(sums, scatter.mT, expected.log_likelihoods)

    def completed(self, X: Array, labels: Array) -> Array:
        X = frozen(X)
        residuals = np.zeros(X.shape)
        self.part(slice(1))._sum(
            X,
            labels=labels[None].astype(np.int32),
            shares=np.empty((1, len(X), 0)),
            kept=np.ones((1, len(X))),
            residuals=residuals,
        )
        centers = self._out_of_lanes(self.centers)[0, labels]
        expected = centers + np.where(np.isfinite(residuals), residuals, 0)
        return np.where(np.isfinite(X), X, expected)

    def _tables(self, X: Array, model: int) -> Iterator[_Tables]:
        """The tables of one strip after another. Each pair overwrites the one before."""
        k = self.constants.shape[1]
        losses = empty_table(k, min(len(X), TABLE_LOSSES // k))
        squares = np.empty(losses.shape)
        table_rows = losses.shape[1]
        octets = self._octets(model)
        workspace = Workspace.of(octets)
        for start in range(0, len(X), table_rows):
            strip = X[start : start + table_rows]
            fill_marginal_losses(strip, Patterns.of(strip), octets, workspace, losses, squares)
            yield _Tables(start, start + len(strip), losses, squares)

    def _sum(
        self, X: Array, labels: Array, shares: Array, kept: Array, residuals: Array
    ) -> ExpectedSums:
        """The sums of every model. Unless `residuals` is empty, it receives those of the rows."""
        m, n_octets, p, n_columns, _ = self.matrices.shape
        scatter_columns = n_columns if self.dense else 1 + n_columns
        result = ExpectedSums(
            sums=zeros(self.centers.shape),
            scatter=zeros((m, n_octets, p, scatter_columns, SHORT)),
            log_likelihoods=np.zeros(kept.shape),
        )
        patterns = Patterns.of(X)
        workspace = Workspace.of(self._octets(0))
        for model in range(m):
            sum_expected_rows(
                X,
                patterns,
                self._octets(model),
                workspace,
                frozen(labels[model]),
                frozen(shares[model]),
                frozen(kept[model]),
                ExpectedSums(*(field[model] for field in result)),
                residuals,
            )
        return result

    def _octets(self, model: int) -> Octets:
        return Octets(
            dense=self.dense,
            bases=frozen(self.bases[model]),
            centers=frozen(self.centers[model]),
            multipliers=frozen(self.multipliers[model]),
            missing_terms=frozen(self.missing_terms[model]),
            matrices=frozen(self.matrices[model]),
            grams=frozen(self.grams[model]),
            probes=frozen(self.probes[model]),
        )

    def _out_of_lanes(self, array: Array) -> Array:
        """An array of shape (m, octets, ..., 8) as (m, k, ...)."""
        m, n_octets, *shape, _ = array.shape
        k = self.constants.shape[1]
        return np.moveaxis(array, -1, 2).reshape(m, n_octets * SHORT, *shape)[:, :k]


def _in_lanes(array: Array, k: int) -> Array:
    """An array of shape (m, k or 1, ...) as (m, octets, ..., 8).

    The last cluster also fills the lanes that are left over.
    """
    octets = np.arange(round_up(k, SHORT)).reshape(-1, SHORT)
    result = scratch((len(array), len(octets), *array.shape[2:], SHORT))
    result[...] = np.moveaxis(array.take(octets, axis=1, mode="clip"), 2, -1)
    return result


# A row may have categories and no number, and then it has no cell here.
@np.errstate(divide="ignore", invalid="ignore")
def equally_unlikely(squares: Array, cells: Array, p: int) -> Array:
    """The χ²(p) values with the tail probabilities that `squares` have under χ²(cells).

    Even with one cell, the cube root of χ²(q) / q is close to normal, with the mean 1 - 2 / (9 q)
    and the variance 2 / (9 q) (Wilson and Hilferty 1931).
    """
    deviations = np.cbrt(squares / cells) - 1 + 2 / (9 * cells)
    roots = deviations * np.sqrt(cells / p) + (1 - 2 / (9 * p))
    return p * roots * roots * roots
