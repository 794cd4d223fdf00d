"""What all of TCLUST's families share: weights, soft or hard assignment, and the constraint on eigenvalues."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from daskclust.families.base import Family, SearchTuning
from daskclust.families.centers import Centers
from daskclust.maths.axes import long_axis
from daskclust.maths.constraints import SOLVERS, determinant
from daskclust.maths.records import Array, Models, Moments, Setting, centers_only
from daskclust.messages import Message, Parameter

# Beyond this ratio within one cluster, float64 cannot tell a covariance matrix from a singular one.
RESOLVABLE_RATIO = 1e14
NORMAL_HALVES = 1 - 2 / np.pi  # the share of a normal's variance that stays within its two halves


@dataclass(frozen=True)
class Gaussian(Family):
    """A row's score is its log of weight times density. See `Family` for what each method does."""

    soft: bool = False
    equal_weights: bool = False
    restriction: str = "eigen"
    max_shape_ratio: float = 1e10
    solver: str = "exact"

    objective_name, objective_sign = "log_likelihood", 1

    @abstractmethod
    def spheres(self, variance: float) -> Array:
        """The shape of a cluster with this variance in every direction, in scaled units."""

    @abstractmethod
    def eigenvalues(self, moments: Moments) -> Array:
        """Those of the unconstrained covariances (m, k, p), in scaled units."""

    @abstractmethod
    def peak_scores(self, models: Models) -> Array:
        """Each cluster's log of weight times density at its own centre (m, k)."""

    @abstractmethod
    def free_parameters(self, k: Array, ratio: Array) -> Array:
        """The count by which the information criteria penalise k clusters."""

    def objective_unit(self, objective: Any, weight: Any) -> Any:
        return weight

    def require_optimum(self, moments: Moments) -> None:
        if not moments.scatter.reshape(len(moments), -1).any(axis=1).all():
            raise ValueError(
                Message(
                    "The kept rows have no spread: within each cluster they are identical, so TCLUST's likelihood "
                    "has no maximum. Lower ",
                    Parameter("n_clusters"),
                    " or ",
                    Parameter("alpha"),
                    ", or use k-means.",
                )
            )

    def hard(self) -> Self:
        return replace(self, soft=False) if self.soft else self

    def for_search(self) -> Self:
        return replace(self, solver="exact")

    @property
    def tuning(self) -> SearchTuning:
        return SearchTuning(
            fewest_starts=2,  # one of each kind
            tol=1e-6,
            fixed_point_rows=0 if self.soft else np.inf,
            least_gain=0.01,
            rival_margin=0.03,
            seeds_find_rare_clusters=False,
        )

    def from_centers(self, centers: Array, setting: Setting, values: Array) -> Models:
        """Equal, round clusters.

        Their size is that of `values` about the first model's centres, so that the density's constant does not
        drown the distances. It is a power of 4, which keeps ties exact.
        """
        m, k, _ = centers.shape
        models = centers_only(centers, setting.alpha)
        some = values[:: max(len(values) // 1024, 1)]
        squares = -Centers(self.scale).scorer(models[0], values.dtype).assign(some).scores[0]
        squares, quarter = np.sort(squares[squares > 0]), max(len(squares) // 4, 1)
        typical = squares[:quarter][-1] if len(squares) else 1.0
        shape = self.spheres(4.0 ** (min(np.frexp(typical)[1], 600) // 2))
        shapes = np.tile(shape, (m, k, *[1] * shape.ndim))
        return replace(models, max_ratio=np.full(m, setting.max_ratio), shapes=shapes)

    @np.errstate(all="ignore")
    def split_gains(self, points: Array, labels: Array, kept: Array, scores: Array, k: int) -> Array:
        """A split pays as far as the rows divide along their long axis better than a normal's do."""
        gains = np.zeros(k)
        for j in range(k):
            members = np.flatnonzero((labels == j) & (kept > 0))
            if len(members) <= 2 * self.fewest_rows:
                continue
            weights = kept[members] / kept[members].sum()
            centred = points[members] - weights @ points[members]
            along = centred @ long_axis(centred * np.sqrt(weights)[:, None], centred[0], 6)
            order = np.argsort(along)
            share, moment = weights[order].cumsum()[:-1], (weights * along)[order].cumsum()[:-1]
            within = 1 - (moment**2 / (share * (1 - share))).max() / (weights @ along**2)
            gains[j] = kept[members].sum() * np.fmax(np.log(NORMAL_HALVES / max(within, 1e-9)), 0.02)
        return gains

    def mean_score(self, moments: Moments) -> float:
        return float(moments.objective[0] / moments.sizes.sum())

    def restrict(self, values: Array, sizes: Array, ratio: Array) -> Array:
        """Apply the constraint to eigenvalues (m, k, p)."""
        solve = SOLVERS[self.solver]
        if self.restriction == "deter":
            values = determinant(values, sizes, ratio, min(self.max_shape_ratio, RESOLVABLE_RATIO), solve)
        else:
            values = solve(values, sizes, ratio)
        return np.maximum(values, values.max(axis=2, keepdims=True) / RESOLVABLE_RATIO)

    @np.errstate(divide="ignore", over="ignore", invalid="ignore")
    def unconstrained_ratio(self, moments: Moments) -> Array:
        """The ratio that the clusters would have without the constraint; infinite if one is singular."""
        values = self.eigenvalues(moments)
        logs = np.log(np.where(values * RESOLVABLE_RATIO > values.max(axis=2, keepdims=True), values, 0.0))
        if self.restriction == "deter":
            logs = logs.sum(axis=2, keepdims=True)
        filled = moments.mass[:, :, None] > 0
        largest = logs.max(axis=(1, 2), where=filled, initial=-np.inf)
        smallest = logs.min(axis=(1, 2), where=filled, initial=np.inf)
        return np.where(np.isfinite(smallest), np.exp(largest - smallest), np.inf)

    def information_criteria(self, models: Models, moments: Moments) -> dict[str, Array]:
        """Penalised likelihoods, lower being better: CLA-CLA for hard assignment, BIC and ICL for soft."""
        count = self.free_parameters((moments.mass > 0).sum(axis=1), models.max_ratio)
        criterion = -2 * moments.objective + count * np.log(moments.mass.sum(axis=1))
        return (
            {"bic": criterion, "icl": criterion + 2 * moments.doubt} if self.soft else {"clacla": criterion}
        )
