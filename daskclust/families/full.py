"""TCLUST as its papers have it: each cluster has a covariance matrix of its own."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskclust.families.gaussian import Gaussian
from daskclust.kernels.layout import pack_gaussians
from daskclust.kernels.scorer import Scorer
from daskclust.kernels.tiles import TileScorer
from daskclust.maths.records import Array, Models, Moments, Setting


@dataclass(frozen=True)
class FullCovariance(Gaussian):
    """Shapes and scatter are p × p matrices in the data's units. See `Family` for what each method does."""

    @property
    def _units(self) -> Array:
        return np.outer(self.scale, self.scale)

    def scorer(self, models: Models, dtype: Any) -> Scorer:
        return TileScorer(
            pack_gaussians(models.weights, models.centers, models.shapes, self.scale, self.soft)
        )

    @np.errstate(over="ignore", invalid="ignore")  # a start may hold a value whose square overflows
    def update(self, models: Models, moments: Moments) -> Models:
        values, vectors = self._spectra(moments)
        # With no spread at all there is nothing to estimate from.
        flat = ~values.any(axis=(1, 2))
        values[flat] = 1.0
        # A move of the search may leave a model no rows at all.
        mass = np.where(moments.mass.any(axis=1, keepdims=True), moments.mass, models.weights)
        shapes = self._compose(self.restrict(values, mass, models.max_ratio), vectors)
        shapes[flat] = models.shapes[flat]
        weights = models.weights > 0 if self.equal_weights else mass
        weights = weights / weights.sum(axis=1, keepdims=True)
        return replace(models, weights=weights, centers=moments.means(models.centers), shapes=shapes)

    @np.errstate(all="ignore")
    def gain(self, old: Models, new: Models, moments: Moments) -> Array:
        """The Kullback-Leibler divergence, to second order."""
        moved = (new.centers - old.centers) / self.scale
        precision = np.linalg.inv(new.shapes / self._units)
        stretch = precision @ ((new.shapes - old.shapes) / self._units)
        each = np.einsum("mka,mkab,mkb->mk", moved, precision, moved) / 2
        each += np.einsum("mkab,mkba->mk", stretch, stretch) / 4 + np.log(new.weights / old.weights) ** 2 / 2
        return np.where(moments.mass > 0, moments.mass * each, 0.0).sum(axis=1) / moments.mass.sum(axis=1)

    @np.errstate(all="ignore")
    def transferred(self, moments: Moments, old: Models, new: Models) -> Moments:
        moved = new.centers - old.centers
        sums = moments.sums - moments.mass[:, :, None] * moved
        cross = moved[:, :, :, None] * (moments.sums + sums)[:, :, None, :]
        after = replace(moments, sums=sums, scatter=moments.scatter - (cross + cross.mT) / 2)
        change = self._likelihood(new, after) - self._likelihood(old, moments)
        return replace(after, objective=moments.objective + change)

    @property
    def fewest_rows(self) -> int:
        return self.p + 1

    def spheres(self, variance: float) -> Array:
        return np.diag(variance * self.scale**2)

    def update_trials(
        self, parent: Models, trials: Models, moments: Moments, total: float, lightest: float
    ) -> tuple[Models, Array]:
        values, vectors = self._spectra(moments)
        others = np.linalg.eigvalsh(parent.shapes / self._units).repeat(len(trials), axis=0)
        sizes = np.concatenate([(parent.weights * total).repeat(len(trials), axis=0), moments.mass], axis=1)
        values = self.restrict(np.concatenate([others.clip(0), values], axis=1), sizes, trials.max_ratio)
        weights = trials.weights if self.equal_weights else np.maximum(moments.mass, lightest) / total
        shapes = self._compose(values[:, -1:], vectors)
        trials = replace(trials, weights=weights, centers=moments.means(trials.centers), shapes=shapes)
        return trials, np.zeros(len(trials)) if self.equal_weights else weights[:, 0] * total

    def step_cost(self, n: int, k: int, itemsize: int) -> float:
        p = self.p
        row = 20 + 2 * p + (k + 3) * (p + 4) ** 2 / 80 + self.soft * k * (25 + p**2 / 40)
        return n * row + k * (3000 + 200 * p**2 + p**3 / 2)

    def search_rows(self, k: int) -> int:
        return max(3000, k * (self.p + 1) * (25 if self.p < 64 else 10))

    @property
    def shape_size(self) -> int:
        return self.p**2

    def eigenvalues(self, moments: Moments) -> Array:
        return self._spectra(moments)[0]

    @np.errstate(divide="ignore")  # an empty cluster has weight 0
    def peak_scores(self, models: Models) -> Array:
        log_volume = np.linalg.slogdet(models.shapes / self._units)[1] / 2 + np.log(self.scale).sum()
        return np.log(models.weights) - log_volume - self.p / 2 * np.log(2 * np.pi)

    def free_parameters(self, k: Array, ratio: Array) -> Array:
        """The constrained count of Cerioli, García-Escudero, Mayo-Iscar and Riani (2018)."""
        p = self.p
        if self.restriction == "deter":
            spreads = (k - 1) * (1 - ratio ** (-1 / p)) + k * (p - 1) * (1 - 1 / self.max_shape_ratio)
        else:
            spreads = (k * p - 1) * (1 - 1 / ratio)
        return k * p + (0 if self.equal_weights else k - 1) + k * p * (p - 1) / 2 + 1 + spreads

    def figures(self, models: Models, moments: Moments) -> dict[str, Any]:
        return {
            "cluster_centers": models.centers[0],
            "weights": models.weights[0],
            "covariances": models.shapes[0],
            "log_likelihood": float(moments.objective[0]),
            "unconstrained_ratio": float(self.unconstrained_ratio(moments)[0]),
        }

    def figure_shapes(self, k: int) -> dict[str, tuple[int, ...]]:
        arrays = {"cluster_centers": (k, self.p), "weights": (k,), "covariances": (k, self.p, self.p)}
        return {**arrays, "log_likelihood": (), "unconstrained_ratio": ()}

    def models(self, figures: dict[str, Any], setting: Setting) -> Models:
        arrays = (np.array([figures[name]], float) for name in ("weights", "cluster_centers", "covariances"))
        return Models(np.array([setting.alpha]), np.array([setting.max_ratio]), *arrays)

    def check_figures(self, figures: dict[str, Any]) -> None:
        weights, covariances = figures["weights"], figures["covariances"]
        if (weights < 0).any() or not np.isclose(weights.sum(), 1, atol=1e-3):
            raise ValueError("weights must not be negative, and must add up to 1")
        variances = covariances.diagonal(axis1=1, axis2=2)
        if (variances > 0).all():
            correlations = covariances / np.sqrt(variances)[:, :, None] / np.sqrt(variances)[:, None, :]
            if np.allclose(correlations, correlations.mT) and (np.linalg.eigvalsh(correlations) > 0).all():
                return
        raise ValueError("covariances must be symmetric and positive definite")

    def reordered(self, models: Models, order: Array) -> Models:
        shapes = models.shapes[:, :, order][:, :, :, order]
        return replace(models, centers=models.centers[:, :, order], shapes=shapes)

    def covariance(self, models: Models, j: int, basis: Array | None = None) -> Array:
        return models.shapes[0, j] if basis is None else basis.T @ models.shapes[0, j] @ basis

    def precision_times(self, models: Models, j: int, step: Array) -> Array:
        return np.linalg.solve(models.shapes[0, j] / self._units, step)

    def _spectra(self, moments: Moments) -> tuple[Array, Array]:
        """Eigenvalues and eigenvectors of the unconstrained covariances (divisor n_j), in scaled units."""
        shift = moments.shift / self.scale
        divisor = moments.divisor[:, :, None, None] * self._units
        raw = moments.scatter / divisor - shift[:, :, :, None] * shift[:, :, None, :]
        values, vectors = np.linalg.eigh(np.where(np.abs(raw) < 1e290, raw, 0.0))
        # A long move of the centre leaves this much rounding in the subtraction above. The next step removes it.
        noise = 1e-15 * (shift**2).sum(axis=2, keepdims=True)
        return np.maximum(values, np.where(noise < 1e290, noise, 0.0)), vectors

    def _compose(self, values: Array, vectors: Array) -> Array:
        """Covariances in the data's units, from eigenvalues and eigenvectors in scaled ones."""
        scaled = (vectors * values[:, :, None, :]) @ vectors.mT
        return (scaled + scaled.mT) * (self._units / 2)

    def _likelihood(self, models: Models, moments: Moments) -> Array:
        """The classification likelihood of rows with these moments."""
        squares = (np.linalg.inv(models.shapes / self._units) * (moments.scatter / self._units)).sum(
            axis=(2, 3)
        )
        return np.where(models.weights > 0, moments.mass * self.peak_scores(models) - squares / 2, 0.0).sum(
            axis=1
        )
