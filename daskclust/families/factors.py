"""The layout of covariances that are a diagonal plus r factors: Σ = D + Wᵀ W.

D is the *noise*, and the r rows of W are the *loadings*. No p × p matrix is ever built. In place of
a cluster's scatter matrix S, a pass returns its diagonal and its product with the factors' axes.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from daskclust.families.gaussian import Gaussian
from daskclust.kernels.factors import FactorScorer
from daskclust.kernels.marginals import Marginals
from daskclust.kernels.scorer import Scorer
from daskclust.maths.records import Array, ModelBatch, Moments


class Parts(NamedTuple):
    """The diagonal of D (m, k, p), and W (m, k, r, p)."""

    noise: Array
    loadings: Array


class _Precision(NamedTuple):
    """The inverse of Σ by Woodbury's identity: D⁻¹ − Bᵀ M⁻¹ B, in scaled units."""

    # This is the diagonal of D.
    noise: Array
    # This is B = W D⁻¹.
    relative: Array
    # This is M = I + B Wᵀ, which is only r × r.
    inner: Array


@dataclass(frozen=True)
class Factors(Gaussian):
    """Scatter (m, k, 1 + r, p) is the diagonal of S, and then `probes` times S.

    Both are in the data's units. See `Covariance` for what each method does.
    """

    rank: int = 0

    # What a shape is

    @abstractmethod
    def parts(self, shapes: Array) -> Parts:
        """The noise and the loadings of these shapes, in the data's units."""

    def scaled_parts(self, shapes: Array) -> Parts:
        """The noise and the loadings, in scaled units."""
        noise, loadings = self.parts(shapes)
        return Parts(noise / self.scale**2, loadings / self.scale)

    def axes(self, shapes: Array) -> Array:
        """Orthonormal rows (m, k, r, p) that span the factors, in scaled units."""
        loadings = self.parts(shapes).loadings / self.scale
        return np.linalg.qr(loadings.mT).Q.mT

    def probes(self, shapes: Array) -> Array:
        """The rows that take a step, in the data's units, to its coordinates along `axes`."""
        return self.axes(shapes) / self.scale

    @property
    def shape_size(self) -> int:
        return (1 + self.rank) * self.p

    def _precision(self, shapes: Array) -> _Precision:
        noise, loadings = self.scaled_parts(shapes)
        relative = loadings / noise[:, :, None]
        return _Precision(noise, relative, np.eye(self.rank) + relative @ loadings.mT)

    # Scores and sums

    def complete_scorer(self, models: ModelBatch) -> Scorer:
        noise, loadings = self.parts(models.shapes)
        probes = self.probes(models.shapes)
        peaks = self.peak_scores(models)
        scorer = FactorScorer.of(self.soft, peaks, models.centers, noise, loadings, probes)
        return scorer.screened()

    def marginals(self, models: ModelBatch) -> Marginals:
        noise, loadings = self.parts(models.shapes)
        probes = self.probes(models.shapes)
        peaks = self.peak_scores(models)
        return Marginals.of_factors(self.soft, peaks, models.centers, noise, loadings, probes)

    def log_determinants(self, shapes: Array) -> Array:
        """The determinant of Σ is that of D times that of M."""
        precision = self._precision(shapes)
        return np.log(precision.noise).sum(axis=2) + np.linalg.slogdet(precision.inner).logabsdet

    @property
    def scatter_shape(self) -> tuple[int, int]:
        return 1 + self.rank, self.p

    def recentred_scatter(self, moments: Moments, old: ModelBatch, new: ModelBatch) -> Array:
        """A move d takes d hᵀ + h dᵀ from S, where h sums the rows about its middle.

        The diagonal is exact. So is the rest, as far as the new axes lie in the old ones' span.
        """
        moved = (new.centers - old.centers) / self.scale
        halfway_sums = moments.sums / self.scale - moments.mass[:, :, None] * moved / 2
        # As matrices of one row, these broadcast over the r axes.
        d = moved[:, :, None]
        h = halfway_sums[:, :, None]
        diagonal = moments.scatter[:, :, :1] - 2 * (d * h * self.scale**2)
        axes = self.axes(new.shapes)
        probed = self._times_scatter(axes, old, moments) - axes @ d.mT * h - axes @ h.mT * d
        return np.concatenate([diagonal, probed * self.scale], axis=2)

    def distance_sums(self, models: ModelBatch, moments: Moments) -> Array:
        """The trace of the precision times S, which is that of D⁻¹ S less that of M⁻¹ B S Bᵀ."""
        noise, relative, inner = self._precision(models.shapes)
        squares = moments.scatter[:, :, 0] / self.scale**2 / noise
        along_factors = self._times_scatter(relative, models, moments) @ relative.mT
        explained = np.trace(np.linalg.solve(inner, along_factors), axis1=2, axis2=3)
        return squares.sum(axis=(1, 2)) - explained.sum(axis=1)

    def _times_scatter(self, rows: Array, models: ModelBatch, moments: Moments) -> Array:
        """`rows` (m, k, r, p) times S, in scaled units.

        The moments give S wherever the models' axes are involved. Between directions that are both
        at right angles to them, S is taken to be the mass times the models' own D.
        """
        axes = self.axes(models.shapes)
        probed = moments.scatter[:, :, 1:] / self.scale
        along = rows @ axes.mT
        across = rows - along @ axes
        noise = self.parts(models.shapes).noise / self.scale**2
        guessed = across * (moments.mass[:, :, None] * noise)[:, :, None]
        # Along the axes, what the moments know replaces the guess.
        correction = (across @ probed.mT - guessed @ axes.mT) @ axes
        return along @ probed + guessed + correction

    # Clusters and columns

    def covariance(self, models: ModelBatch, j: int, basis: Array | None = None) -> Array:
        parts = self.parts(models.shapes[:1, [j]])
        noise = parts.noise[0, 0]
        loadings = parts.loadings[0, 0]
        if basis is None:
            return np.diag(noise) + loadings.T @ loadings
        return (basis.T * noise) @ basis + (loadings @ basis).T @ (loadings @ basis)

    def precision_times(self, models: ModelBatch, j: int, step: Array) -> Array:
        precision = self._precision(models.shapes[:1, [j]])
        relative = precision.relative[0, 0]
        explained = np.linalg.solve(precision.inner[0, 0], relative @ step) @ relative
        return step / precision.noise[0, 0] - explained

    def shape_index(self, columns: Array) -> tuple[Array, ...]:
        return (columns,)

    def reordered(self, models: ModelBatch, order: Array) -> ModelBatch:
        centers = models.centers[:, :, order]
        return replace(models, centers=centers, shapes=models.shapes[..., order])
