"""TCLUST with independent columns: a variance for each column of a cluster, or one for them all."""

from dataclasses import dataclass

import numpy as np

from daskclust.families.base import NumericFamily
from daskclust.families.covariance import ROUNDING, Spectra, without_overflow
from daskclust.families.factors import Factors, Parts
from daskclust.maths.records import Array, ModelBatch, Moments

# The axes are the columns themselves, so `compose` needs nothing.
NO_AXES = np.empty(0)


@dataclass(frozen=True)
class DiagonalCovariance(Factors):
    """A shape is p variances, in the data's units. See `Covariance` for what each method does."""

    # The estimate

    def spectra(self, moments: Moments, shapes: Array | None = None) -> Spectra:
        about_centers = moments.scatter[:, :, 0] / (moments.divisor[:, :, None] * self.scale**2)
        squared_shifts = (moments.shift / self.scale) ** 2
        variances = without_overflow(about_centers - squared_shifts)
        # This is `above_rounding`, for each column alone.
        rounding = without_overflow(ROUNDING * squared_shifts)
        return Spectra(np.maximum(variances, rounding), NO_AXES)

    def shape_parameters(self, k: Array, ratio: Array) -> Array:
        return self.constraint.free_eigenvalues(k, self.p, self.p, ratio)

    @property
    def fewest_rows(self) -> int:
        """Two rows would do, but their variance is often next to nothing."""
        return 3

    # What a shape is

    def parts(self, shapes: Array) -> Parts:
        m, k = shapes.shape[:2]
        return Parts(noise=shapes, loadings=np.empty((m, k, 0, self.p)))

    def sphere(self, variance: float) -> Array:
        return variance * self.scale**2

    def compose(self, values: Array, axes: Array) -> Array:
        return values * self.scale**2

    def variances(self, shapes: Array) -> Array:
        return self.parts(shapes).noise / self.scale**2

    def divergence(self, old: Array, new: Array, moved: Array) -> Array:
        before = self.variances(old)
        after = self.variances(new)
        return (moved**2 / after / 2 + (1 - before / after) ** 2 / 4).sum(axis=2)


@dataclass(frozen=True)
class SphericalCovariance(DiagonalCovariance):
    """A shape is one variance, in scaled units."""

    # The estimate

    def spectra(self, moments: Moments, shapes: Array | None = None) -> Spectra:
        mean_variance = super().spectra(moments).values.mean(axis=2, keepdims=True)
        return Spectra(mean_variance.repeat(self.p, axis=2), NO_AXES)

    def shape_parameters(self, k: Array, ratio: Array) -> Array:
        return self.constraint.free_eigenvalues(k, 1, self.p, ratio)

    # What a shape is

    def parts(self, shapes: Array) -> Parts:
        return super().parts(shapes[:, :, None] * self.scale**2)

    def sphere(self, variance: float) -> Array:
        return np.array(variance)

    def compose(self, values: Array, axes: Array) -> Array:
        return values.mean(axis=2)

    # A shape has no entry for any column, so a change of columns changes only the centres.

    @property
    def constrains_columns(self) -> bool:
        return False

    def widened(self, models: ModelBatch, columns: Array, row: Array, spreads: Array) -> ModelBatch:
        return NumericFamily.widened(self, models, columns, row, spreads)

    def reordered(self, models: ModelBatch, order: Array) -> ModelBatch:
        return NumericFamily.reordered(self, models, order)
