"""What the families share whose covariances are a diagonal plus r factors, Σ = D + Wᵀ W. None builds p × p."""

from abc import abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from daskclust.families.gaussian import Gaussian
from daskclust.kernels.factors import FactorScorer
from daskclust.kernels.marginals import Marginals
from daskclust.kernels.scorer import Scorer
from daskclust.maths.records import Array, ModelBatch, Moments


@dataclass(frozen=True)
class Factors(Gaussian):
    """Scatter (m, k, 1 + r, p) is the diagonal of the scatter matrix, then that matrix times `probes`.

    Both are in the data's units. See `Gaussian` for what each method does.
    """

    rank: int = 0

    @abstractmethod
    def parts(self, shapes: Array) -> tuple[Array, Array]:
        """The diagonal of D (m, k, p), and W (m, k, r, p), in the data's units."""

    def axes(self, shapes: Array) -> Array:
        """Orthonormal rows (m, k, r, p) that span the factors, in scaled units."""
        return np.linalg.qr((self.parts(shapes)[1] / self.scale).mT)[0].mT

    def probes(self, shapes: Array) -> Array:
        """The rows that take a step, in the data's units, to its coordinates along `axes`."""
        return self.axes(shapes) / self.scale

    def complete_scorer(self, models: ModelBatch) -> Scorer:
        shapes = *self.parts(models.shapes), self.probes(models.shapes)
        return FactorScorer.of(self.soft, self.peak_scores(models), models.centers, *shapes)

    def marginals(self, models: ModelBatch) -> Marginals:
        shapes = *self.parts(models.shapes), self.probes(models.shapes)
        return Marginals.of_factors(self.soft, self.peak_scores(models), models.centers, *shapes)

    def log_determinants(self, shapes: Array) -> Array:
        noise, _, inner = self._woodbury(shapes)
        return np.log(noise).sum(axis=2) + np.linalg.slogdet(inner)[1]

    def recentred(self, moments: Moments, old: ModelBatch, new: ModelBatch) -> Array:
        """The diagonal is exact. So is the rest, as far as the new axes lie in the span of the old ones."""
        moved = (new.centers - old.centers) / self.scale
        halfway = moments.sums / self.scale - moments.mass[:, :, None] * moved / 2
        diagonal = moments.scatter[:, :, :1] - 2 * (moved * halfway * self.scale**2)[:, :, None]
        axes, moved, halfway = self.axes(new.shapes), moved[:, :, None], halfway[:, :, None]
        probed = (
            self._scatter_times(axes, old, moments)
            - axes @ moved.mT * halfway
            - axes @ halfway.mT * moved
        )
        return np.concatenate([diagonal, probed * self.scale], axis=2)

    def distance_sums(self, models: ModelBatch, moments: Moments) -> Array:
        noise, relative, inner = self._woodbury(models.shapes)
        explained = np.linalg.solve(
            inner, self._scatter_times(relative, models, moments) @ relative.mT
        )
        squares = moments.scatter[:, :, 0] / self.scale**2 / noise
        return squares.sum(axis=(1, 2)) - np.trace(explained, axis1=2, axis2=3).sum(axis=1)

    def step_cost(self, n: int, k: int, itemsize: int) -> float:
        p, r = self.p, self.rank
        summing = (p + 8) * (1 + r) / 4
        row = (
            20
            + p
            + k * (p + 4) * (1.5 + 4 * -(-r // 4)) / 35
            + summing
            + self.soft * (20 + k * (6 + summing / 2))
        )
        share, lacking = self.gaps_per_row()
        solving = 40 + p * (3 + r) + lacking * r**2 / 2 + r**3 / 6
        row += share * (
            100 + 5 * k + solving * (-(-k // 8) * (1 + 3 * self.soft) + 3 * (not self.soft))
        )
        return n * row + 30_000 + k * (p * (200 + 100 * r + 10 * r**2) + 3000 * r)

    @property
    def shape_size(self) -> int:
        return (1 + self.rank) * self.p

    @property
    def scatter_shape(self) -> tuple[int, int]:
        return 1 + self.rank, self.p

    def check_shapes(self, shapes: Array) -> None:
        if not (self.parts(shapes[None])[0] > 0).all():
            raise ValueError("variances must be positive")

    def reordered(self, models: ModelBatch, order: Array) -> ModelBatch:
        return replace(
            models, centers=models.centers[:, :, order], shapes=models.shapes[..., order]
        )

    def covariance(self, models: ModelBatch, j: int, basis: Array | None = None) -> Array:
        noise, loadings = (each[0, 0] for each in self.parts(models.shapes[:1, [j]]))
        if basis is None:
            return np.diag(noise) + loadings.T @ loadings
        return (basis.T * noise) @ basis + (loadings @ basis).T @ (loadings @ basis)

    def precision_times(self, models: ModelBatch, j: int, step: Array) -> Array:
        noise, relative, inner = (each[0, 0] for each in self._woodbury(models.shapes[:1, [j]]))
        return step / noise - np.linalg.solve(inner, relative @ step) @ relative

    def _woodbury(self, shapes: Array) -> tuple[Array, Array, Array]:
        """D, B = W D⁻¹ and M = I + B Wᵀ in scaled units, of which the precision is D⁻¹ - Bᵀ M⁻¹ B."""
        noise, loadings = self.parts(shapes)
        noise, loadings = noise / self.scale**2, loadings / self.scale
        relative = loadings / noise[:, :, None]
        return noise, relative, np.eye(self.rank) + relative @ loadings.mT

    def _scatter_times(self, rows: Array, models: ModelBatch, moments: Moments) -> Array:
        """`rows` (m, k, r, p) times the scatter matrix, in scaled units.

        The moments give that matrix wherever the models' axes are involved. Between directions that are both
        at right angles to them, it is taken to be the mass times the models' own D.
        """
        axes, probed = self.axes(models.shapes), moments.scatter[:, :, 1:] / self.scale
        along = rows @ axes.mT
        across, noise = rows - along @ axes, self.parts(models.shapes)[0] / self.scale**2
        guessed = across * (moments.mass[:, :, None] * noise)[:, :, None]
        return along @ probed + guessed + (across @ probed.mT - guessed @ axes.mT) @ axes
