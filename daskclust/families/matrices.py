"""The layout of covariances that are held as p × p matrices."""

from dataclasses import dataclass, replace

import numpy as np

from daskclust.families.gaussian import Gaussian
from daskclust.kernels.estimates import spread_of
from daskclust.kernels.layout import pack_gaussians
from daskclust.kernels.marginals import Marginals
from daskclust.kernels.scorer import Scorer
from daskclust.kernels.tiles import TileScorer
from daskclust.kernels.whitening import whiteners
from daskclust.maths.records import Array, ModelBatch, Moments


@dataclass(frozen=True)
class Matrices(Gaussian):
    """Shapes and scatter are (m, k, p, p), in the data's units. Axes are the columns of a matrix.

    See `Covariance` for what each method does.
    """

    @property
    def units(self) -> Array:
        """The unit (p, p) of each entry. A matrix divided by this is in scaled units."""
        return self.scale[:, None] * self.scale

    def sample_covariances(self, moments: Moments) -> Array:
        """The covariance (m, k, p, p) of each cluster's rows about their mean, in scaled units."""
        return spread_of(moments, self.scale).covariances

    def precisions(self, shapes: Array) -> Array:
        """The inverse covariances, in scaled units."""
        whitener = whiteners(shapes) * self.scale
        return whitener.mT @ whitener

    # What a shape is

    @property
    def shape_size(self) -> int:
        return self.p**2

    def sphere(self, variance: float) -> Array:
        return np.diag(variance * self.scale**2)

    def compose(self, values: Array, axes: Array) -> Array:
        scaled = (axes * values[:, :, None, :]) @ axes.mT
        # The mean with its transpose is exactly symmetric, which rounding would not leave it.
        return (scaled + scaled.mT) * (self.units / 2)

    def variances(self, shapes: Array) -> Array:
        return np.linalg.eigvalsh(shapes / self.units).clip(0)

    def divergence(self, old: Array, new: Array, moved: Array) -> Array:
        whitener = whiteners(new)
        step = (whitener @ (moved * self.scale)[..., None])[..., 0]
        stretch = (whitener @ (new - old) @ whitener.mT).reshape(*new.shape[:2], -1)
        return np.vecdot(step, step) / 2 + np.vecdot(stretch, stretch) / 4

    # Scores and sums

    def complete_scorer(self, models: ModelBatch) -> Scorer:
        return TileScorer(
            pack_gaussians(models.weights, models.centers, models.shapes, self.scale, self.soft)
        )

    def marginals(self, models: ModelBatch) -> Marginals:
        peaks = self.peak_scores(models)
        return Marginals.of_matrices(self.soft, peaks, models.centers, models.shapes)

    def log_determinants(self, shapes: Array) -> Array:
        return np.linalg.slogdet(shapes / self.units).logabsdet

    @property
    def scatter_shape(self) -> tuple[int, int]:
        return self.p, self.p

    def recentred_scatter(self, moments: Moments, old: ModelBatch, new: ModelBatch) -> Array:
        """A move d takes d hᵀ + h dᵀ from the scatter, where h sums the rows about its middle."""
        moved = new.centers - old.centers
        halfway_sums = moments.sums - moments.mass[:, :, None] * moved / 2
        cross = moved[:, :, :, None] * halfway_sums[:, :, None, :]
        return moments.scatter - (cross + cross.mT)

    def distance_sums(self, models: ModelBatch, moments: Moments) -> Array:
        terms = self.precisions(models.shapes) * (moments.scatter / self.units)
        return terms.sum(axis=(1, 2, 3))

    # Clusters and columns

    def covariance(self, models: ModelBatch, j: int, basis: Array | None = None) -> Array:
        matrix = models.shapes[0, j]
        return matrix if basis is None else basis.T @ matrix @ basis

    def precision_times(self, models: ModelBatch, j: int, step: Array) -> Array:
        return np.linalg.solve(models.shapes[0, j] / self.units, step)

    def shape_index(self, columns: Array) -> tuple[Array, ...]:
        return np.ix_(columns, columns)

    def reordered(self, models: ModelBatch, order: Array) -> ModelBatch:
        shapes = models.shapes[:, :, order][:, :, :, order]
        return replace(models, centers=models.centers[:, :, order], shapes=shapes)
