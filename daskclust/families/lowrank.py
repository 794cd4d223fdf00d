"""TCLUST for clusters along subspaces: r long axes each, and one variance in all other directions.

A pass does not return a cluster's scatter matrix S, but only its diagonal and Y = S U, for the
current axes U. The Nyström approximation Y (Uᵀ Y)⁻¹ Yᵀ agrees with S along U and exceeds it in no
direction. With it in place of S the likelihood has a lower bound that is exact at the current
model, and the M-step maximises that bound. So no step lowers the likelihood, and the axes turn as
in subspace iteration.
"""

from dataclasses import dataclass

import numpy as np

from daskclust.families.covariance import Spectra, above_rounding, without_overflow
from daskclust.families.factors import Factors, Parts
from daskclust.maths.records import Array, Moments

# A factor is at least this long, in deviations of the noise. That changes no score, and keeps the
# direction of its axis.
SHORTEST_FACTOR = 1e-30
# This share of its trace is added to S, so that a cluster of under r rows keeps its other axes.
RIDGE = 1e-14


@dataclass(frozen=True)
class LowRankCovariance(Factors):
    """A shape (1 + r, p) is the diagonal of D and then W, in the data's units.

    In scaled units, D is σ² I. See `Covariance` for what each method does.
    """

    # The estimate

    def spectra(self, moments: Moments, shapes: Array | None = None) -> Spectra:
        assert shapes is not None, "The scatter was taken along the axes of some shapes."
        axes = self.axes(shapes)
        shift = moments.shift / self.scale
        about_centers = moments.scatter / moments.divisor[:, :, None, None]
        diagonal = about_centers[:, :, 0] / self.scale**2 - shift**2
        trace = without_overflow(diagonal.sum(axis=2, keepdims=True)).clip(0)
        probed = about_centers[:, :, 1:] / self.scale - axes @ shift[..., None] * shift[:, :, None]

        leading, new_axes = _nystrom(_as_shares(probed, trace), axes)
        return Spectra(above_rounding(self._with_noise(leading) * trace, shift), new_axes)

    def eigenvalues(self, moments: Moments) -> Array:
        """At a fixed point, the singular values of Y are the leading eigenvalues."""
        means = without_overflow(moments.scatter / moments.divisor[:, :, None, None] / self.scale)
        trace = (means[:, :, 0] / self.scale).sum(axis=2, keepdims=True)
        leading = np.linalg.svd(means[:, :, 1:], compute_uv=False)
        return self._with_noise(leading / np.where(trace > 0, trace, 1.0)) * trace

    def _with_noise(self, leading: Array) -> Array:
        """All p eigenvalues from the r leading ones, as shares of the trace.

        The noise is the mean of the trailing eigenvalues, and a leading one that is below the noise
        joins them. The mean is least when the right number have joined.
        """
        trailing_sums = 1 - leading.cumsum(axis=2)
        trailing_counts = self.p - 1 - np.arange(self.rank)
        noise = (trailing_sums / trailing_counts).min(axis=2, keepdims=True).clip(0, 1 / self.p)
        trailing = noise.repeat(self.p - self.rank, axis=2)
        return np.concatenate([np.maximum(leading, noise), trailing], axis=2)

    def shape_parameters(self, k: Array, ratio: Array) -> Array:
        angles = self.rank * (self.p - (self.rank + 1) / 2)
        return k * angles + self.constraint.free_eigenvalues(k, self.rank + 1, self.p, ratio)

    @property
    def fewest_rows(self) -> int:
        return self.rank + 2

    @property
    def fewest_columns(self) -> int:
        return self.rank + 1

    # What a shape is

    def parts(self, shapes: Array) -> Parts:
        return Parts(noise=shapes[:, :, 0], loadings=shapes[:, :, 1:])

    def sphere(self, variance: float) -> Array:
        # Axes along columns would learn nothing from a constant column. Any oblique ones will do.
        oblique = np.random.default_rng(0).normal(size=(self.p, self.rank))
        axes = np.linalg.qr(oblique).Q.T
        return self.compose(np.full((1, 1, self.p), variance), axes)[0, 0]

    def compose(self, values: Array, axes: Array) -> Array:
        noise = values[:, :, self.rank :].mean(axis=2, keepdims=True)
        beyond_noise = (values[:, :, : self.rank] - noise).clip(0)
        lengths = np.maximum(np.sqrt(beyond_noise), SHORTEST_FACTOR * np.sqrt(noise))
        # An axis has no sign of its own, and rounding must not choose one. So its largest entry is
        # made positive.
        largest = np.abs(axes).argmax(axis=-1, keepdims=True)
        signs = np.sign(np.take_along_axis(axes, largest, axis=-1))
        loadings = lengths[..., None] * signs * axes * self.scale
        return np.concatenate([noise[..., None] * self.scale**2, loadings], axis=2)

    def variances(self, shapes: Array) -> Array:
        values, loadings = self.scaled_parts(shapes)
        values[:, :, : self.rank] += (loadings**2).sum(axis=3)
        return values

    def divergence(self, old: Array, new: Array, moved: Array) -> Array:
        """Only the span of both models' factors and the move needs matrices.

        In all other directions, both models are round.
        """
        before = self.scaled_parts(old)
        after = self.scaled_parts(new)
        old_noise = before.noise[:, :, -1]
        new_noise = after.noise[:, :, -1]

        vectors = [before.loadings, after.loadings, without_overflow(moved)[:, :, None]]
        in_span = np.asarray(np.linalg.qr(np.concatenate(vectors, axis=2).mT, mode="r"))
        old_factors, new_factors, step = np.split(in_span, [self.rank, 2 * self.rank], axis=3)
        old_matrix = _matrices(old_factors, old_noise)
        new_matrix = _matrices(new_factors, new_noise)

        precision = np.linalg.inv(new_matrix)
        stretch = precision @ (new_matrix - old_matrix)
        within_span = (stretch * stretch.mT).sum(axis=(2, 3))
        beyond_span = (self.p - in_span.shape[2]) * (1 - old_noise / new_noise) ** 2
        of_centers = (step.mT @ precision @ step)[:, :, 0, 0] / 2
        return of_centers + (within_span + beyond_span) / 4


def _as_shares(probed: Array, trace: Array) -> Array:
    """Y (m, k, r, p) divided by the trace of S, or zeros if that is 0."""
    has_spread = trace[..., None] > 0
    divisor = np.where(has_spread, trace[..., None], 1.0)
    return np.where(has_spread, without_overflow(probed / divisor), 0.0)


def _nystrom(probed: Array, axes: Array) -> Spectra:
    """The r eigenvalues and axes of Y (Uᵀ Y)⁻¹ Yᵀ, for a matrix S whose trace is 1.

    `probed` is Yᵀ, and `axes` is Uᵀ. The result comes from the SVD of the root Y (Uᵀ Y)^(−1/2).
    """
    probed = probed + RIDGE * axes
    inner_values, inner_axes = np.linalg.eigh(probed @ axes.mT)
    inner_roots = np.sqrt(np.maximum(np.abs(inner_values), RIDGE))
    root = inner_axes.mT @ probed / inner_roots[..., None]
    new_axes, lengths, _ = np.linalg.svd(root.mT, full_matrices=False)
    return Spectra((lengths**2 - RIDGE).clip(0, 1), new_axes.mT)


def _matrices(factors: Array, noise: Array) -> Array:
    """The covariances that have these factors as columns, and a round noise (m, k)."""
    return factors @ factors.mT + noise[..., None, None] * np.eye(factors.shape[2])
