"""TCLUST with independent columns: a variance for each column of a cluster, or one for them all."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskclust.families.base import NumericFamily
from daskclust.families.factors import Factors
from daskclust.families.gaussian import without_overflow
from daskclust.maths.records import Array, ModelBatch, Moments


@dataclass(frozen=True)
class DiagonalCovariance(Factors):
    """A shape is p variances, in the data's units. See `Gaussian` for what each method does."""

    def parts(self, shapes: Array) -> tuple[Array, Array]:
        return shapes, np.empty((*shapes.shape[:2], 0, self.p))

    def spheres(self, variance: float) -> Array:
        return variance * self.scale**2

    def spectra(self, moments: Moments, shapes: Any = None) -> tuple[Array, None]:
        squares = moments.scatter[:, :, 0] / (moments.divisor[:, :, None] * self.scale**2)
        shifts = (moments.shift / self.scale) ** 2
        # A long move of the centre leaves this much rounding in the subtraction. The next step removes it.
        return np.maximum(
            without_overflow(squares - shifts), without_overflow(1e-15 * shifts)
        ), None

    def compose(self, values: Array, axes: None) -> Array:
        return values * self.scale**2

    def variances(self, shapes: Array) -> Array:
        return self.parts(shapes)[0] / self.scale**2

    def divergence(self, old: Array, new: Array, moved: Array) -> Array:
        old, new = self.variances(old), self.variances(new)
        return (moved**2 / new / 2 + (1 - old / new) ** 2 / 4).sum(axis=2)

    @property
    def constrains_columns(self) -> bool:
        return True

    @property
    def fewest_rows(self) -> int:
        return 3  # two would do, but the variance of two rows is often next to nothing

    def search_rows(self, k: int) -> int:
        return max(3000, 150 * k)

    def shape_parameters(self, k: Array, ratio: Array) -> Array:
        return self.free_eigenvalues(k, self.p, ratio)

    def shape_fields(self, k: int) -> dict[str, tuple[int, ...]]:
        return {"covariances": (k, self.p)}


@dataclass(frozen=True)
class SphericalCovariance(DiagonalCovariance):
    """A shape is one variance, in scaled units."""

    def parts(self, shapes: Array) -> tuple[Array, Array]:
        return super().parts(shapes[:, :, None] * self.scale**2)

    def spheres(self, variance: float) -> Array:
        return np.array(variance)

    def spectra(self, moments: Moments, shapes: Any = None) -> tuple[Array, None]:
        return super().spectra(moments)[0].mean(axis=2, keepdims=True).repeat(self.p, axis=2), None

    @property
    def constrains_columns(self) -> bool:
        return False

    def compose(self, values: Array, axes: None) -> Array:
        return values.mean(axis=2)

    def shape_parameters(self, k: Array, ratio: Array) -> Array:
        return self.free_eigenvalues(k, 1, ratio)

    def shape_fields(self, k: int) -> dict[str, tuple[int, ...]]:
        return {"covariances": (k,)}

    def widened(self, models: ModelBatch, columns: Array, row: Array) -> ModelBatch:
        return NumericFamily.widened(self, models, columns, row)

    def reordered(self, models: ModelBatch, order: Array) -> ModelBatch:
        return replace(models, centers=models.centers[:, :, order])
