"""k-means and trimmed k-means: a cluster is a centre, and a score is minus a squared distance."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from daskclust.families.base import NumericFamily, SearchTuning
from daskclust.kernels.estimates import cluster_means
from daskclust.kernels.layout import pack_centers
from daskclust.kernels.missing_cells import CellDistances, PartialScorer
from daskclust.kernels.scorer import Scorer
from daskclust.kernels.screened import ScreenedScorer
from daskclust.kernels.sparse import SparseScorer
from daskclust.kernels.tiles import TileScorer
from daskclust.maths.records import HUGE, Array, ModelBatch, Moments, Setting, centers_only
from daskclust.maths.sparse_rows import SPARSE

# With fewer centres than this, rounding a row for the byte screen takes longer than it saves.
SCREENED_CENTERS = 128
# The same holds if all the centres together take fewer bytes than this.
SCREENED_BYTES = 2**16


@dataclass(frozen=True)
class Centers(NumericFamily):
    """See `Family` for what each method does."""

    figure_names = ("inertia",)
    objective_sign = -1

    @property
    def shape_size(self) -> int:
        return 0

    # Scores

    def scorer(self, models: ModelBatch, dtype: DTypeLike) -> Scorer:
        if np.dtype(dtype) == SPARSE:
            return SparseScorer.of(models.centers, self.scale)
        complete = self._complete_scorer(models, dtype)
        if self.missing_shares is None:
            return complete
        return PartialScorer(complete, CellDistances.of(models.centers, self.scale, models.alpha))

    def _complete_scorer(self, models: ModelBatch, dtype: DTypeLike) -> Scorer:
        """The fastest scorer for rows that have every cell."""
        n_bytes = models.k * self.p * np.dtype(dtype).itemsize
        if len(models) == 1 and models.k >= SCREENED_CENTERS and n_bytes >= SCREENED_BYTES:
            screened = ScreenedScorer.of(models.centers[0], self.scale, dtype)
            if screened is not None:
                return screened
        return TileScorer(pack_centers(models.centers, self.scale, dtype))

    @property
    def scores_are_log_densities(self) -> bool:
        return False

    # Steps

    def update(self, models: ModelBatch, moments: Moments) -> ModelBatch:
        """Lloyd's step: move each centre to the mean of its rows."""
        means = cluster_means(moments, models.centers, self._cell_weights(moments))
        return models.replaced(centers=means)

    def _cell_weights(self, moments: Moments) -> Array:
        """The weight behind each coordinate of each centre."""
        if self.missing_shares is None:
            return moments.mass[:, :, None]
        # Where cells may be missing, the scorer counts them in place of a scatter.
        return moments.scatter

    @property
    def refills_empty_clusters(self) -> bool:
        """A centre costs nothing, so an empty one is always better placed on some row."""
        return True

    @np.errstate(all="ignore")
    def gain(self, old: ModelBatch, new: ModelBatch, moments: Moments) -> Array:
        """A move to the mean saves the cluster's weight times the square of the move."""
        moved = (new.centers - old.centers) / self.scale
        weighted = self._cell_weights(moments) * moved
        saved = np.vecdot(weighted.reshape(len(moved), -1), moved.reshape(len(moved), -1))
        return np.where(saved > 0, saved / np.abs(moments.objective), 0.0)

    def objective_unit(self, objective: Array | float, weight: Array | float) -> Array | float:
        return np.abs(objective)

    @np.errstate(over="ignore", invalid="ignore")
    def recentred(self, moments: Moments, old: ModelBatch, new: ModelBatch) -> Moments:
        moved = new.centers - old.centers
        return moments.replaced(sums=moments.sums - self._cell_weights(moments) * moved)

    @np.errstate(over="ignore", invalid="ignore")
    def transferred(self, moments: Moments, old: ModelBatch, new: ModelBatch) -> Moments:
        after = self.recentred(moments, old, new)
        moved = new.centers - old.centers
        saved = (moved * (moments.sums + after.sums) / self.scale**2).sum(axis=(1, 2))
        return after.replaced(objective=moments.objective + saved)

    # Starts and the search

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
        losses = np.where(kept > 0, kept * np.minimum(-scores, HUGE), 0)
        return np.bincount(labels, losses, k)

    def update_trials(
        self,
        parent: ModelBatch,
        trials: ModelBatch,
        moments: Moments,
        total: float,
        lightest: float,
    ) -> tuple[ModelBatch, Array]:
        """Centres share no weights and no constraint, so a trial takes nothing from the parent."""
        return self.update(trials, moments), np.zeros(len(trials))

    # Results

    def figures(self, moments: Moments) -> dict[str, float]:
        return {"inertia": float(abs(moments.objective[0]))}

    def mean_score(self, moments: Moments) -> float:
        """This is the sum of the scores, as scikit-learn's k-means reports it."""
        return float(moments.objective[0])

    def covariance(self, models: ModelBatch, j: int, basis: Array | None = None) -> None:
        return None

    def precision_times(self, models: ModelBatch, j: int, step: Array) -> Array:
        return step
