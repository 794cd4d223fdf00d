"""TCLUST for clusters that lie along subspaces: r long axes each, and one variance in all other directions.

A pass does not return a cluster's scatter matrix S, but only its diagonal and Y = S U, for the current axes U.
The Nyström approximation Y (Uᵀ Y)⁻¹ Yᵀ agrees with S along U and exceeds it in no direction. With it in place of
S the likelihood has a lower bound that is exact at the current model, and the M-step maximises that bound. So no
step lowers the likelihood, and the axes turn as in subspace iteration.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from daskclust.families.base import SearchTuning
from daskclust.families.factors import Factors
from daskclust.families.gaussian import above_rounding, without_overflow
from daskclust.maths.records import Array, Moments

# The least length of a factor, in deviations of the noise. It changes no score, and keeps the axis' direction.
SHORTEST_FACTOR = 1e-30
# Added to S, relative to its trace, so that a cluster of fewer than r rows keeps its other axes.
RIDGE = 1e-14


@dataclass(frozen=True)
class LowRankCovariance(Factors):
    """A shape (1 + r, p) is the diagonal of D, then W, in the data's units. In scaled units D is σ² I."""

    def parts(self, shapes: Array) -> tuple[Array, Array]:
        return shapes[:, :, 0], shapes[:, :, 1:]

    def spheres(self, variance: float) -> Array:
        # Axes along columns would learn nothing from a column that is constant. Any oblique ones will do.
        axes = np.linalg.qr(np.random.default_rng(0).normal(size=(self.p, self.rank)))[0].T
        return self.compose(np.full((1, 1, self.p), variance), axes)[0, 0]

    def spectra(self, moments: Moments, shapes: Any = None) -> tuple[Array, Array]:
        shift, axes = moments.shift / self.scale, self.axes(shapes)
        means = moments.scatter / moments.divisor[:, :, None, None]
        trace = without_overflow(
            (means[:, :, 0] / self.scale**2 - shift**2).sum(axis=2, keepdims=True)
        ).clip(0)
        probed = means[:, :, 1:] / self.scale - axes @ shift[..., None] * shift[:, :, None]
        unit = np.where(trace > 0, trace, 1.0)[..., None]
        probed = np.where(trace[..., None] > 0, without_overflow(probed / unit), 0.0) + RIDGE * axes
        inner, turn = np.linalg.eigh(probed @ axes.mT)
        root = turn.mT @ probed / np.sqrt(np.maximum(np.abs(inner), RIDGE))[..., None]
        axes, lengths, _ = np.linalg.svd(root.mT, full_matrices=False)
        shares = self._with_noise((lengths**2 - RIDGE).clip(0, 1))
        return above_rounding(shares * trace, shift), axes.mT

    def eigenvalues(self, moments: Moments) -> Array:
        """At a fixed point, the singular values of Y are the leading eigenvalues."""
        means = without_overflow(moments.scatter / moments.divisor[:, :, None, None] / self.scale)
        trace = (means[:, :, 0] / self.scale).sum(axis=2, keepdims=True)
        leading = np.linalg.svd(means[:, :, 1:], compute_uv=False)
        return self._with_noise(leading / np.where(trace > 0, trace, 1.0)) * trace

    def _with_noise(self, leading: Array) -> Array:
        """All p eigenvalues, as shares of the trace. A leading one that is below the noise joins it."""
        # The noise is least when it is the mean of the right number of trailing eigenvalues.
        noise = ((1 - leading.cumsum(axis=2)) / (self.p - 1 - np.arange(self.rank))).min(
            axis=2, keepdims=True
        )
        noise = noise.clip(0, 1 / self.p)
        return np.concatenate(
            [np.maximum(leading, noise), noise.repeat(self.p - self.rank, axis=2)], axis=2
        )

    def compose(self, values: Array, axes: Array) -> Array:
        noise = values[:, :, self.rank :].mean(axis=2, keepdims=True)
        lengths = np.maximum(
            np.sqrt((values[:, :, : self.rank] - noise).clip(0)), SHORTEST_FACTOR * np.sqrt(noise)
        )
        # An axis has no sign of its own, and rounding must not choose one.
        signs = np.sign(
            np.take_along_axis(axes, np.abs(axes).argmax(axis=-1, keepdims=True), axis=-1)
        )
        loadings = lengths[..., None] * signs * axes * self.scale
        return np.concatenate([noise[..., None] * self.scale**2, loadings], axis=2)

    def variances(self, shapes: Array) -> Array:
        noise, loadings = self.parts(shapes)
        values = noise / self.scale**2
        values[:, :, : self.rank] += ((loadings / self.scale) ** 2).sum(axis=3)
        return values

    def divergence(self, old: Array, new: Array, moved: Array) -> Array:
        """Only the span of both models' factors and the move needs matrices. Elsewhere both are round."""
        noises = [self.variances(each)[:, :, -1] for each in (old, new)]
        factors = [self.parts(each)[1] / self.scale for each in (old, new)]
        spanning = np.concatenate([*factors, without_overflow(moved)[:, :, None]], axis=2)
        within: Any = np.linalg.qr(spanning.mT, mode="r")
        *factors, step = np.split(within, [self.rank, 2 * self.rank], axis=3)
        size = within.shape[2]
        before, after = (
            each @ each.mT + noise[..., None, None] * np.eye(size)
            for each, noise in zip(factors, noises, strict=True)
        )
        precision = np.linalg.inv(after)
        stretch = precision @ (after - before)
        squares = (stretch * stretch.mT).sum(axis=(2, 3)) + (self.p - size) * (
            1 - noises[0] / noises[1]
        ) ** 2
        return (step.mT @ precision @ step)[:, :, 0, 0] / 2 + squares / 4

    @property
    def constrains_columns(self) -> bool:
        return (
            True  # a constant column would lower σ², and one with no cells would keep any loadings
        )

    @property
    def fewest_columns(self) -> int:
        return self.rank + 1

    @property
    def tuning(self) -> SearchTuning:
        # On wide rows the budget pays for little but the first starts, and those often merge two subspaces.
        return super().tuning._replace(fewest_rounds=5)

    @property
    def fewest_rows(self) -> int:
        return self.rank + 2

    def search_rows(self, k: int) -> int:
        return max(3000, k * max(150, 40 * (self.rank + 1)))

    def shape_parameters(self, k: Array, ratio: Array) -> Array:
        rotations = self.rank * (self.p - (self.rank + 1) / 2)
        return k * rotations + self.free_eigenvalues(k, self.rank + 1, ratio)

    def shape_fields(self, k: int) -> dict[str, tuple[int, ...]]:
        return {"noise_variances": (k, self.p), "loadings": (k, self.rank, self.p)}

    def shape_arrays(self, shapes: Array) -> dict[str, Array]:
        return {"noise_variances": shapes[:, 0].copy(), "loadings": shapes[:, 1:].copy()}

    def shapes_of(self, arrays: dict[str, Any]) -> Array:
        return np.concatenate(
            [np.array(arrays["noise_variances"], float)[:, None], arrays["loadings"]], axis=1
        )
