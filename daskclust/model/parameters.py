"""The parameters of a fit: which method takes which, their defaults, and the family that they describe."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.families.base import NumericFamily
from daskclust.families.centers import Centers
from daskclust.families.diagonal import DiagonalCovariance, SphericalCovariance
from daskclust.families.directions import Directions
from daskclust.families.full import FullCovariance
from daskclust.families.lowrank import LowRankCovariance
from daskclust.families.tied import TiedCovariance
from daskclust.maths.records import Array, Setting
from daskclust.model.checks import MAX_CLUSTERS, check_parameters

USUAL_TOL, TCLUST_TOL = 1e-5, 1e-6
FREE_SHAPE_RATIO = 1e10  # no real bound, as in R
COVARIANCES: dict[str, Any] = {
    "full": FullCovariance,
    "tied": TiedCovariance,
    "diag": DiagonalCovariance,
    "spherical": SphericalCovariance,
    "lowrank": LowRankCovariance,
}


class Method(NamedTuple):
    """One of the things that a fit can be asked to do."""

    title: str  # for people
    estimator: str
    own: tuple[str, ...]  # the parameters that it takes beside the shared ones
    defaults: dict[str, Any]  # where they are not those of `Parameters`


_SEARCH = ("n_clusters", "n_init", "max_iter", "tol", "random_state")
_COLUMNS = ("scale", "transforms", "categorical", "missing", "feature_dim")
_CONSTRAINT = ("max_ratio", "restriction", "max_shape_ratio", "solver")
_SHAPES = ("covariance", "rank", "equal_weights", "assignment", *_CONSTRAINT)
_CENTERS = ("metric", "max_size_ratio")
_GAUSSIAN = {"covariance": "full", "max_ratio": 12.0, "scale": "auto"}
METHODS = {
    "tclust": Method(
        "TCLUST", "TCLUST", ("alpha", *_SHAPES), _GAUSSIAN | {"n_clusters": 3, "alpha": 0.05}
    ),
    "trimmed-kmeans": Method(
        "trimmed k-means", "TrimmedKMeans", ("alpha", *_CENTERS), {"alpha": 0.05}
    ),
    "kmeans": Method("k-means", "KMeans", _CENTERS, {}),
    "merged": Method(
        "merged TCLUST",
        "MergedTCLUST",
        ("alpha", "n_components", "metric", *_SHAPES),
        _GAUSSIAN | {"n_clusters": "auto", "alpha": "auto", "covariance": "auto", "max_ratio": 1e4},
    ),
}


@dataclass(frozen=True)
class Parameters:
    """What a fit is asked to do, as the estimators describe it. Making one checks it.

    A parameter that the method does not take has the value that turns it off.
    """

    method: str
    n_clusters: Any = 8
    n_components: Any = "auto"
    alpha: Any = 0.0
    metric: str = "euclidean"
    max_size_ratio: float | None = None
    covariance: str | None = None
    rank: int | None = None
    max_ratio: float = 1.0
    restriction: str = "eigen"
    max_shape_ratio: Any = "auto"
    equal_weights: Any = False
    assignment: str = "hard"
    solver: str = "exact"
    n_init: Any = "auto"
    max_iter: int = 300
    tol: Any = "auto"
    scale: str | None = None
    transforms: str | Mapping[Any, str] | None = None
    categorical: Any = "auto"
    missing: str = "raise"
    feature_dim: str | list[str] | None = None
    random_state: Any = None

    @classmethod
    def of(cls, method: str, **given: Any) -> Self:
        """The method's defaults, with the `given` parameters in their place."""
        if method not in METHODS:
            raise ValueError(f"The method {method!r} is none of {list(METHODS)}.")
        if foreign := [name for name in given if not takes(method, name)]:
            raise TypeError(f"{METHODS[method].estimator} has no parameter {foreign[0]!r}.")
        if isinstance(given.get("transforms"), Mapping):  # the caller may go on to change its own
            given["transforms"] = dict(given["transforms"])
        if np.ndim(given.get("categorical", "auto")) == 1:
            given["categorical"] = [
                c.item() if isinstance(c, np.generic) else c for c in given["categorical"]
            ]
        return cls(method, **METHODS[method].defaults | given)

    def __post_init__(self) -> None:
        given = self.as_dict()
        if self.merges:
            self._check_counts(given.pop("n_clusters"), given.pop("n_components"))
            given |= {"covariance": self.shape} if isinstance(self.covariance, str) else {}
        check_parameters(**given)
        if self.metric == "cosine":
            self._check_cosine()
        self._check_shapes()

    def as_dict(self) -> dict[str, Any]:
        """Those that the method takes."""
        return {name: value for name, value in vars(self).items() if takes(self.method, name)}

    @property
    def merges(self) -> bool:
        """Whether a cluster is made of several of the family's components."""
        return takes(self.method, "n_components")

    @property
    def shape(self) -> Any:
        """The kind of covariance."""
        return "spherical" if self.covariance == "auto" else self.covariance

    @property
    def tolerance(self) -> Any:
        """`tol` as a number, before the plan has loosened "auto" where small gains would cost passes."""
        return (
            self.tol if self.tol != "auto" else TCLUST_TOL if self.method == "tclust" else USUAL_TOL
        )

    @property
    def trims(self) -> bool:
        return takes(self.method, "alpha")

    def setting(self, k: int) -> Setting:
        """The problem posed for k components. An alpha that is yet to be found stands as 0."""
        return Setting(k, 0.0 if self.alpha == "auto" else float(self.alpha), float(self.max_ratio))

    def family(self, scale: Array) -> NumericFamily:
        """The cluster model, for columns with these units."""
        if self.covariance is None:
            return Directions.of(len(scale)) if self.metric == "cosine" else Centers(scale)
        shape_ratio = (
            FREE_SHAPE_RATIO if self.max_shape_ratio == "auto" else float(self.max_shape_ratio)
        )
        is_soft, is_equal = self.assignment == "soft", self.equal_weights not in (False, "auto")
        options = is_soft, is_equal, self.restriction, shape_ratio, self.solver
        if self.rank is None:
            return COVARIANCES[self.shape](scale, *options)
        if self.rank >= len(scale):
            problem = (
                f" must be below the number of columns, n_features={len(scale)}. Lower it, or use "
            )
            given, full = Parameter("rank", self.rank), Parameter("covariance", "full")
            raise ValueError(Message(given, problem, full, "."))
        return COVARIANCES[self.shape](scale, *options, rank=int(self.rank))

    @staticmethod
    def _check_counts(n_clusters: Any, n_components: Any) -> None:
        for name, value in ("n_clusters", n_clusters), ("n_components", n_components):
            try:
                check_parameters(
                    n_clusters=1 if isinstance(value, str) and value == "auto" else value
                )
            except ValueError:
                problem = (
                    f' must be "auto" or a whole number from 1 to {MAX_CLUSTERS:,}; got {value!r}.'
                )
                raise ValueError(Message(Parameter(name), problem)) from None
        if "auto" not in (n_clusters, n_components) and n_components < n_clusters:
            given = Parameter("n_components", n_components), Parameter("n_clusters", n_clusters)
            raise ValueError(
                Message(given[0], " is too few to merge into ", given[1], ". Raise it.")
            )

    def _check_cosine(self) -> None:
        cosine = Parameter("metric", "cosine")
        if self.scale not in (None, "auto" if self.merges else None):
            reason = " compares the directions of the rows as they are. Leave out "
            raise ValueError(Message(cosine, reason, Parameter("scale", self.scale), "."))
        if isinstance(self.categorical, list):
            reason = " takes numbers alone. Leave out "
            raise ValueError(Message(cosine, reason, Parameter("categorical"), "."))
        if self.missing == "partial":
            reason = " needs every cell of a row for its direction. Use "
            raise ValueError(Message(cosine, reason, Parameter("missing", "skip"), "."))

    def _check_shapes(self) -> None:
        covariance, deter = (
            Parameter("covariance", self.covariance),
            Parameter("restriction", "deter"),
        )
        if self.covariance == "lowrank" and self.rank is None:
            reason = ", the dimension of each cluster's subspace."
            raise ValueError(Message(covariance, " needs ", Parameter("rank"), reason))
        if self.covariance != "lowrank" and self.rank is not None:
            raise _applies_only("rank", Parameter("covariance", "lowrank"))
        if self.covariance == "tied" and self.restriction == "deter":
            reason = ", where all determinants are equal. Leave it out, to bound the matrix's eigenvalues."
            raise ValueError(Message(deter, " has no meaning with ", covariance, reason))
        if self.max_shape_ratio in ("auto", FREE_SHAPE_RATIO):
            return
        if self.shape == "spherical":
            problem = Message(
                " has no meaning with ", covariance, ", where every cluster is round."
            )
            raise ValueError(Message(Parameter("max_shape_ratio"), problem, " Leave it out."))
        if self.restriction == "eigen":
            raise _applies_only("max_shape_ratio", deter)


def takes(method: str, name: str) -> bool:
    """Whether a method has this parameter."""
    return name in _SEARCH or name in _COLUMNS or name in METHODS[method].own


def _applies_only(name: str, setting: Parameter) -> ValueError:
    return ValueError(
        Message(Parameter(name), " applies only with ", setting, ". Set that, or leave it out.")
    )
