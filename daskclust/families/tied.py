"""TCLUST with one covariance matrix for all clusters."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskclust.families.full import FullCovariance
from daskclust.families.gaussian import above_rounding, without_overflow
from daskclust.kernels.marginals import Marginals
from daskclust.kernels.scorer import Scorer
from daskclust.kernels.tied import TiedScorer
from daskclust.maths.records import Array, ModelBatch, Moments


@dataclass(frozen=True)
class TiedCovariance(FullCovariance):
    """Every cluster holds a copy of the matrix, and only the sum of their scatter matrices has a meaning.

    What is the same for all clusters is worked out for the first, and has one entry in place of k.
    """

    def complete_scorer(self, models: ModelBatch) -> Scorer:
        return TiedScorer.of(
            self.soft, self.peak_scores(models), models.centers, models.shapes[:, 0], self.scale
        )

    def marginals(self, models: ModelBatch) -> Marginals:
        return super().marginals(replace(models, shapes=models.shapes[:, :1]))

    def spectra(self, moments: Moments, shapes: Any = None) -> tuple[Array, Array]:
        total = moments.mass.sum(axis=1, keepdims=True)
        total = np.where(total > 0, total, 1.0)
        shifts = moments.shift / self.scale * np.sqrt(moments.mass.clip(0) / total)[:, :, None]
        raw = moments.scatter.sum(axis=1) / (total[:, :, None] * self._units) - shifts.mT @ shifts
        values, vectors = np.linalg.eigh(without_overflow(raw[:, None]))
        return above_rounding(values, shifts.reshape(len(shifts), 1, -1)), vectors

    def restrict(self, values: Array, sizes: Array, ratio: Array) -> Array:
        return super().restrict(values, sizes.sum(axis=1, keepdims=True), ratio)

    def log_determinants(self, shapes: Array) -> Array:
        return super().log_determinants(shapes[:, :1])

    def precisions(self, shapes: Array) -> Array:
        return super().precisions(shapes[:, :1])

    def divergence(self, old: Array, new: Array, moved: Array) -> Array:
        return super().divergence(old[:, :1], new[:, :1], moved)

    def eigenvalues(self, moments: Moments) -> Array:
        return super().eigenvalues(moments).repeat(moments.mass.shape[1], axis=1)

    @property
    def fewest_rows(self) -> int:
        return 1

    def trial_shapes(
        self, parent: ModelBatch, trials: ModelBatch, moments: Moments, total: float
    ) -> Array:
        return trials.shapes

    def step_cost(self, n: int, k: int, itemsize: int) -> float:
        p = self.p
        row = 20 + 2 * p + (p + 4) ** 2 / 25 + k * (p + 4) / 25 + self.soft * (20 + k * (8 + p / 5))
        row += self.cost_of_gaps(k)
        return n * row + 60_000 + (200 + 5 * k) * p**2 + p**3 / 2

    def search_rows(self, k: int) -> int:
        return max(3000, 100 * k + (self.p + 1) * (25 if self.p < 64 else 10))

    def shape_parameters(self, k: Array, ratio: Array) -> Array:
        return super().shape_parameters(np.ones_like(k), ratio)

    def shape_fields(self, k: int) -> dict[str, tuple[int, ...]]:
        return {"covariances": (self.p, self.p)}

    def shape_arrays(self, shapes: Array) -> dict[str, Array]:
        return {"covariances": shapes[0].copy()}

    def shapes_of(self, arrays: dict[str, Any]) -> Array:
        return np.broadcast_to(super().shapes_of(arrays), (len(arrays["weights"]), self.p, self.p))

    def check_shapes(self, shapes: Array) -> None:
        super().check_shapes(shapes[:1])
