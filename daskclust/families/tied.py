"""TCLUST with one covariance matrix for all clusters."""

from dataclasses import dataclass, replace

import numpy as np

from daskclust.families.covariance import Spectra, above_rounding, without_overflow
from daskclust.families.matrices import Matrices
from daskclust.kernels.marginals import Marginals
from daskclust.kernels.scorer import Scorer
from daskclust.kernels.tied import TiedScorer
from daskclust.maths.records import Array, ModelBatch, Moments


@dataclass(frozen=True)
class TiedCovariance(Matrices):
    """Every cluster holds a copy of the matrix, and only the sum of their scatters has a meaning.

    What is the same for all clusters is worked out once, and has one entry in place of k, which
    NumPy broadcasts. See `Covariance` for what each method does.
    """

    # The estimate

    def spectra(self, moments: Moments, shapes: Array | None = None) -> Spectra:
        """The pooled covariance of the rows about their clusters' means."""
        total = moments.mass.sum(axis=1, keepdims=True)
        total = np.where(total > 0, total, 1.0)
        about_centers = moments.scatter.sum(axis=1) / (total[:, :, None] * self.units)
        shares = moments.mass.clip(0) / total
        shifts = moments.shift / self.scale * np.sqrt(shares)[:, :, None]
        pooled = about_centers - shifts.mT @ shifts
        values, axes = np.linalg.eigh(without_overflow(pooled[:, None]))
        all_shifts = shifts.reshape(len(shifts), 1, -1)
        return Spectra(above_rounding(values, all_shifts), axes)

    def shape_parameters(self, k: Array, ratio: Array) -> Array:
        one = np.ones_like(k)
        angles = self.p * (self.p - 1) / 2
        return angles + self.constraint.free_eigenvalues(one, self.p, self.p, ratio)

    @property
    def fewest_rows(self) -> int:
        return 1

    def restrict(self, values: Array, sizes: Array, ratio: Array) -> Array:
        return super().restrict(values, sizes.sum(axis=1, keepdims=True), ratio)

    def bounded_shapes(self, models: ModelBatch, moments: Moments, mass: Array) -> Array:
        shared = super().bounded_shapes(models, moments, mass)
        return shared[:, :1].repeat(models.k, axis=1)

    def eigenvalues(self, moments: Moments) -> Array:
        k = moments.mass.shape[1]
        return super().eigenvalues(moments).repeat(k, axis=1)

    def trial_shapes(
        self, parent: ModelBatch, trials: ModelBatch, moments: Moments, total: float
    ) -> Array:
        """A trial keeps the matrix that it shares with the parent."""
        return trials.shapes

    # The first cluster's matrix stands for all

    def complete_scorer(self, models: ModelBatch) -> Scorer:
        peaks = self.peak_scores(models)
        return TiedScorer.of(self.soft, peaks, models.centers, models.shapes[:, 0], self.scale)

    def marginals(self, models: ModelBatch) -> Marginals:
        return super().marginals(replace(models, shapes=models.shapes[:, :1]))

    def log_determinants(self, shapes: Array) -> Array:
        return super().log_determinants(shapes[:, :1])

    def precisions(self, shapes: Array) -> Array:
        return super().precisions(shapes[:, :1])

    def divergence(self, old: Array, new: Array, moved: Array) -> Array:
        return super().divergence(old[:, :1], new[:, :1], moved)
