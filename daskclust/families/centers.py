"""k-means and trimmed k-means: a cluster is a centre, and a row's score is minus its squared distance."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskclust.families.base import NumericFamily, SearchTuning
from daskclust.kernels.gaps import CellDistances, PartialScorer
from daskclust.kernels.layout import pack_centers
from daskclust.kernels.scorer import Scorer
from daskclust.kernels.screened import ScreenedScorer
from daskclust.kernels.tiles import TileScorer
from daskclust.maths.records import HUGE, Array, ModelBatch, Moments, Setting, centers_only

# With fewer centres, or fewer bytes in all of them, rounding a row takes longer than it saves.
SCREENED_CENTERS, SCREENED_BYTES = 128, 2**16


@dataclass(frozen=True)
class Centers(NumericFamily):
    """See `Family` for what each method does."""

    figure_names, objective_sign = ("inertia",), -1

    def scorer(self, models: ModelBatch, dtype: Any) -> Scorer:
        size = models.k * self.p * np.dtype(dtype).itemsize
        screen = len(models) == 1 and models.k >= SCREENED_CENTERS and size >= SCREENED_BYTES
        screened = ScreenedScorer.of(models.centers[0], self.scale, dtype) if screen else None
        scorer = screened or TileScorer(pack_centers(models.centers, self.scale, dtype))
        if self.missing_shares is None:
            return scorer
        return PartialScorer(scorer, CellDistances.of(models.centers, self.scale, models.alpha))

    def _cells(self, moments: Moments) -> Array:
        """The weight behind each coordinate of each centre."""
        return moments.mass[:, :, None] if self.missing_shares is None else moments.scatter

    @np.errstate(over="ignore", invalid="ignore")  # a start may hold a value whose square overflows
    def update(self, models: ModelBatch, moments: Moments) -> ModelBatch:
        return replace(models, centers=moments.means(models.centers, self._cells(moments)))

    @np.errstate(all="ignore")
    def gain(self, old: ModelBatch, new: ModelBatch, moments: Moments) -> Array:
        moved = (new.centers - old.centers) / self.scale
        saved = (self._cells(moments) * moved**2).sum(axis=(1, 2))
        return np.where(saved > 0, saved / np.abs(moments.objective), 0.0)

    def objective_unit(self, objective: Any, weight: Any) -> Any:
        return abs(objective)

    @np.errstate(over="ignore", invalid="ignore")
    def transferred(self, moments: Moments, old: ModelBatch, new: ModelBatch) -> Moments:
        moved = new.centers - old.centers
        sums = moments.sums - self._cells(moments) * moved
        saved = (moved * (moments.sums + sums) / self.scale**2).sum(axis=(1, 2))
        return replace(moments, sums=sums, objective=moments.objective + saved)

    @property
    def tuning(self) -> SearchTuning:
        return SearchTuning(
            fewest_starts=1,
            tol=3e-5,
            fixed_point_rows=5000,
            least_gain=0.0,
            rival_margin=0.0,
            seeds_find_rare_clusters=True,
        )

    @property
    def fewest_rows(self) -> int:
        return 1

    def from_centers(self, centers: Array, setting: Setting, values: Array) -> ModelBatch:
        return centers_only(centers, setting.alpha)

    @np.errstate(all="ignore")
    def split_gains(
        self, points: Array, labels: Array, kept: Array, scores: Array, k: int
    ) -> Array:
        """A split saves about the same share of any cluster's inertia."""
        return np.bincount(labels, np.where(kept > 0, kept * np.minimum(-scores, HUGE), 0), k)

    def update_trials(
        self,
        parent: ModelBatch,
        trials: ModelBatch,
        moments: Moments,
        total: float,
        lightest: float,
    ) -> tuple[ModelBatch, Array]:
        return self.update(trials, moments), np.zeros(len(trials))

    def step_cost(self, n: int, k: int, itemsize: int) -> float:
        gaps = self.gaps_per_row()[0] * (40 + 3 * self.p + k * (self.p + 4) / 10)
        return n * (15 + gaps + self.p / 2 + k * (self.p + 4) * itemsize / 250) + 20 * k * self.p

    def search_rows(self, k: int) -> int:
        return max(6000, min(150 * k, 2**14), 16 * k)

    @property
    def shape_size(self) -> int:
        return 0

    def arrays(self, models: ModelBatch) -> dict[str, Array]:
        return {"cluster_centers": models.centers[0]}

    def array_shapes(self, k: int) -> dict[str, tuple[int, ...]]:
        return {"cluster_centers": (k, self.p)}

    def figures(self, moments: Moments) -> dict[str, float]:
        return {"inertia": float(abs(moments.objective[0]))}

    def models(self, arrays: dict[str, Any], setting: Setting) -> ModelBatch:
        return centers_only(np.asarray(arrays["cluster_centers"], float)[None], setting.alpha)

    def reordered(self, models: ModelBatch, order: Array) -> ModelBatch:
        return replace(models, centers=models.centers[:, :, order])

    def mean_score(self, moments: Moments) -> float:
        return float(moments.objective[0])  # a sum, as in scikit-learn

    def covariance(self, models: ModelBatch, j: int, basis: Array | None = None) -> None:
        return None

    def precision_times(self, models: ModelBatch, j: int, step: Array) -> Array:
        return step
