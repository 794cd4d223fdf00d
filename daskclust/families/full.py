"""TCLUST as its papers have it: each cluster has a covariance matrix of its own."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskclust.common.parallel import each_matrix
from daskclust.families.gaussian import Gaussian, above_rounding, without_overflow
from daskclust.kernels.layout import pack_gaussians
from daskclust.kernels.marginals import Marginals
from daskclust.kernels.scorer import Scorer
from daskclust.kernels.tiles import TileScorer
from daskclust.maths.records import Array, ModelBatch, Moments


@dataclass(frozen=True)
class FullCovariance(Gaussian):
    """Shapes and scatter are p × p matrices in the data's units. See `Gaussian` for what each method does."""

    @property
    def _units(self) -> Array:
        return np.outer(self.scale, self.scale)

    def complete_scorer(self, models: ModelBatch) -> Scorer:
        return TileScorer(
            pack_gaussians(models.weights, models.centers, models.shapes, self.scale, self.soft)
        )

    def marginals(self, models: ModelBatch) -> Marginals:
        return Marginals.of_matrices(
            self.soft, self.peak_scores(models), models.centers, models.shapes
        )

    def spheres(self, variance: float) -> Array:
        return np.diag(variance * self.scale**2)

    def spectra(self, moments: Moments, shapes: Any = None) -> tuple[Array, Array]:
        shift = moments.shift / self.scale
        divisor = moments.divisor[:, :, None, None] * self._units
        raw = moments.scatter / divisor - shift[:, :, :, None] * shift[:, :, None, :]
        values, vectors = each_matrix(np.linalg.eigh, without_overflow(raw))
        return above_rounding(values, shift), vectors

    def compose(self, values: Array, axes: Array) -> Array:
        scaled = (axes * values[:, :, None, :]) @ axes.mT
        return (scaled + scaled.mT) * (self._units / 2)

    def variances(self, shapes: Array) -> Array:
        return np.linalg.eigvalsh(shapes / self._units).clip(0)

    def log_determinants(self, shapes: Array) -> Array:
        return np.linalg.slogdet(shapes / self._units)[1]

    def precisions(self, shapes: Array) -> Array:
        """The inverse covariances, in scaled units."""
        return each_matrix(np.linalg.inv, shapes / self._units)

    def divergence(self, old: Array, new: Array, moved: Array) -> Array:
        precision = self.precisions(new)
        stretch = precision @ ((new - old) / self._units)
        return (
            np.vecdot(moved, (precision @ moved[..., None])[..., 0]) / 2
            + (stretch * stretch.mT).sum(axis=(2, 3)) / 4
        )

    def recentred(self, moments: Moments, old: ModelBatch, new: ModelBatch) -> Array:
        moved = new.centers - old.centers
        cross = (
            moved[:, :, :, None]
            * (moments.sums - moments.mass[:, :, None] * moved / 2)[:, :, None, :]
        )
        return moments.scatter - (cross + cross.mT)

    def distance_sums(self, models: ModelBatch, moments: Moments) -> Array:
        return (self.precisions(models.shapes) * (moments.scatter / self._units)).sum(
            axis=(1, 2, 3)
        )

    @property
    def constrains_columns(self) -> bool:
        return True

    def cells_of(self, columns: Array) -> tuple[Array, ...]:
        return np.ix_(columns, columns)

    @property
    def fewest_rows(self) -> int:
        return self.p + 1

    def step_cost(self, n: int, k: int, itemsize: int) -> float:
        p = self.p
        row = 20 + 2 * p + (k + 3) * (p + 4) ** 2 / 80 + self.soft * k * (25 + p**2 / 40)
        row += self.cost_of_gaps(k)
        return n * row + k * (3000 + 200 * p**2 + p**3 / 2)

    def cost_of_gaps(self, k: int) -> float:
        """What rows with gaps add to the nanoseconds of the average row."""
        share, lacking = self.gaps_per_row()
        solving = 60 + self.p**2 / 2 + 10 * lacking + lacking**3 / 6
        return share * (
            100 + 5 * k + solving * (-(-k // 8) * (1 + 2 * self.soft) + 2 * (not self.soft))
        )

    def search_rows(self, k: int) -> int:
        return max(3000, k * (self.p + 1) * (25 if self.p < 64 else 10))

    @property
    def shape_size(self) -> int:
        return self.p**2

    def shape_parameters(self, k: Array, ratio: Array) -> Array:
        return k * self.p * (self.p - 1) / 2 + self.free_eigenvalues(k, self.p, ratio)

    def shape_fields(self, k: int) -> dict[str, tuple[int, ...]]:
        return {"covariances": (k, self.p, self.p)}

    @property
    def scatter_shape(self) -> tuple[int, int]:
        return self.p, self.p

    def check_shapes(self, shapes: Array) -> None:
        variances = shapes.diagonal(axis1=1, axis2=2)
        if (variances > 0).all():
            correlations = shapes / np.sqrt(variances)[:, :, None] / np.sqrt(variances)[:, None, :]
            if (
                np.allclose(correlations, correlations.mT)
                and (np.linalg.eigvalsh(correlations) > 0).all()
            ):
                return
        raise ValueError("covariances must be symmetric and positive definite")

    def reordered(self, models: ModelBatch, order: Array) -> ModelBatch:
        shapes = models.shapes[:, :, order][:, :, :, order]
        return replace(models, centers=models.centers[:, :, order], shapes=shapes)

    def covariance(self, models: ModelBatch, j: int, basis: Array | None = None) -> Array:
        return models.shapes[0, j] if basis is None else basis.T @ models.shapes[0, j] @ basis

    def precision_times(self, models: ModelBatch, j: int, step: Array) -> Array:
        return np.linalg.solve(models.shapes[0, j] / self._units, step)
