"""The parameters of a fit: which method takes which, and the family that they describe."""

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
from daskclust.model.checks import MAX_CLUSTERS, RandomState, check_parameters, is_cluster_count

# What tol="auto" begins as.
USUAL_TOL = 1e-5
TCLUST_TOL = 1e-6
# This is no real bound on a cluster's shape, as in R.
FREE_SHAPE_RATIO = 1e10

# The family of each kind of covariance. families/covariance.py says how to add one.
COVARIANCES: dict[str, Any] = {
    "full": FullCovariance,
    "tied": TiedCovariance,
    "diag": DiagonalCovariance,
    "spherical": SphericalCovariance,
    "lowrank": LowRankCovariance,
}


class Method(NamedTuple):
    """One of the things that a fit can be asked to do."""

    # Its name for people.
    title: str
    estimator: str
    # The parameters that it takes beside the shared ones.
    own: tuple[str, ...]
    # Its defaults, where they are not those of `Parameters`.
    defaults: dict[str, Any]


_SEARCH = ("n_clusters", "n_init", "max_iter", "tol", "random_state")
_COLUMNS = ("scale", "transforms", "categorical", "column_weights", "missing", "feature_dim")
_CONSTRAINT = ("max_ratio", "restriction", "max_shape_ratio")
_SHAPES = ("covariance", "rank", "equal_weights", "assignment", *_CONSTRAINT)
_CENTERS = ("metric", "max_size_ratio")
_GAUSSIAN = {"covariance": "full", "max_ratio": 12.0, "scale": "auto"}
METHODS = {
    "tclust": Method(
        "TCLUST",
        "TCLUST",
        ("alpha", "solver", *_SHAPES),
        _GAUSSIAN | {"n_clusters": 3, "alpha": 0.05},
    ),
    "trimmed-kmeans": Method(
        "trimmed k-means", "TrimmedKMeans", ("alpha", *_CENTERS), {"alpha": 0.05}
    ),
    "kmeans": Method("k-means", "KMeans", _CENTERS, {}),
    "merged": Method(
        "merged TCLUST",
        "MergedTCLUST",
        ("alpha", "n_components", "min_cluster_size", "metric", *_SHAPES),
        _GAUSSIAN
        | {
            "n_clusters": "auto",
            "alpha": "auto",
            "covariance": "auto",
            "max_ratio": 1e4,
            "missing": "partial",
        },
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
    min_cluster_size: float | None = None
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
    column_weights: Mapping[Any, float] | None = None
    missing: str = "raise"
    feature_dim: str | list[str] | None = None
    random_state: RandomState = None

    @classmethod
    def of(cls, method: str, **given: Any) -> Self:
        """The method's defaults, with the `given` parameters in their place."""
        if method not in METHODS:
            raise ValueError(f"The method {method!r} is none of {list(METHODS)}.")
        for name in given:
            if not takes(method, name):
                raise TypeError(f"{METHODS[method].estimator} has no parameter {name!r}.")
        # These are copied, since the caller may go on to change its own.
        for name in ("transforms", "column_weights"):
            if isinstance(given.get(name), Mapping):
                given[name] = dict(given[name])
        if np.ndim(given.get("categorical", "auto")) == 1:
            given["categorical"] = [_plain(column) for column in given["categorical"]]
        values = METHODS[method].defaults | given
        if method == "merged" and values.get("metric") == "cosine":
            # This method's own default would be refused.
            values["missing"] = missing_for_directions(values["missing"])
        return cls(method, **values)

    def __post_init__(self) -> None:
        given = self.as_dict()
        if self.merges:
            _check_counts(given.pop("n_clusters"), given.pop("n_components"))
            if isinstance(self.covariance, str):
                given["covariance"] = self.covariance_kind
            if isinstance(self.equal_weights, str):
                complaint = " has no meaning with no k, where no cluster is empty. Leave it out."
                raise _refusal(Parameter("equal_weights", self.equal_weights), complaint)
        check_parameters(**given)
        if self.metric == "cosine":
            self._check_cosine()
        self._check_shapes()

    def as_dict(self) -> dict[str, Any]:
        """The parameters that the method takes."""
        return {name: value for name, value in vars(self).items() if takes(self.method, name)}

    @property
    def merges(self) -> bool:
        """Whether a cluster is made of several of the family's components."""
        return takes(self.method, "n_components")

    @property
    def covariance_kind(self) -> Any:
        """The kind of covariance."""
        return "spherical" if self.covariance == "auto" else self.covariance

    @property
    def tolerance(self) -> float:
        """`tol` as a number. The plan loosens "auto" where small gains would cost passes."""
        if self.tol != "auto":
            return self.tol
        return TCLUST_TOL if self.method == "tclust" else USUAL_TOL

    @property
    def n_starts(self) -> int | None:
        """`n_init` as a number, or None if the search decides."""
        return None if self.n_init == "auto" else int(self.n_init)

    @property
    def trims(self) -> bool:
        return takes(self.method, "alpha")

    @property
    def may_trim(self) -> bool:
        return self.alpha != 0

    def setting(self, k: int) -> Setting:
        """The problem posed for k components. An alpha that is yet to be found stands as 0."""
        alpha = 0.0 if self.alpha == "auto" else float(self.alpha)
        return Setting(k, alpha, float(self.max_ratio))

    def family(self, scale: Array) -> NumericFamily:
        """The cluster model, for columns with these units."""
        if self.covariance is None:
            return Directions.of(len(scale)) if self.metric == "cosine" else Centers(scale)
        is_bounded = self.max_shape_ratio != "auto"
        options = {
            "soft": self.assignment == "soft",
            "equal_weights": self.equal_weights not in (False, "auto"),
            "restriction": self.restriction,
            "max_shape_ratio": float(self.max_shape_ratio) if is_bounded else FREE_SHAPE_RATIO,
            "solver": self.solver,
        }
        if self.rank is not None:
            self._check_rank(self.rank, len(scale))
            options["rank"] = int(self.rank)
        return COVARIANCES[self.covariance_kind](scale, **options)

    @staticmethod
    def _check_rank(rank: int, n_features: int) -> None:
        if rank >= n_features:
            raise _refusal(
                Parameter("rank", rank),
                f" must be below the number of columns, n_features={n_features}. Lower it, or use ",
                Parameter("covariance", "full"),
                ".",
            )

    def _check_cosine(self) -> None:
        cosine = Parameter("metric", "cosine")
        # A merged fit has "auto" by default, and that leaves directions as they are.
        allowed_scales = (None, "auto") if self.merges else (None,)
        if self.scale not in allowed_scales:
            reason = " compares the directions of the rows as they are. Leave out "
            raise _refusal(cosine, reason, Parameter("scale", self.scale), ".")
        if isinstance(self.categorical, list):
            reason = " takes numbers alone. Leave out "
            raise _refusal(cosine, reason, Parameter("categorical"), ".")
        if self.column_weights:
            reason = " compares the directions of the rows as they are. Leave out "
            raise _refusal(cosine, reason, Parameter("column_weights"), ".")
        if self.missing == "partial":
            reason = " needs every cell of a row for its direction. Use "
            raise _refusal(cosine, reason, Parameter("missing", "skip"), ".")

    def _check_shapes(self) -> None:
        covariance = Parameter("covariance", self.covariance)
        deter = Parameter("restriction", "deter")
        if self.covariance == "lowrank" and self.rank is None:
            reason = ", the dimension of each cluster's subspace."
            raise _refusal(covariance, " needs ", Parameter("rank"), reason)
        if self.covariance != "lowrank" and self.rank is not None:
            raise _applies_only("rank", Parameter("covariance", "lowrank"))
        if self.covariance == "tied" and self.restriction == "deter":
            reason = ", where all determinants are equal."
            remedy = " Leave it out, to bound the matrix's eigenvalues."
            raise _refusal(deter, " has no meaning with ", covariance, reason, remedy)
        if self.max_shape_ratio in ("auto", FREE_SHAPE_RATIO):
            return
        if self.covariance_kind == "spherical":
            reason = ", where every cluster is round. Leave it out."
            bound = Parameter("max_shape_ratio")
            raise _refusal(bound, " has no meaning with ", covariance, reason)
        if self.restriction == "eigen":
            raise _applies_only("max_shape_ratio", deter)


def takes(method: str, name: str) -> bool:
    """Whether a method has this parameter."""
    return name in _SEARCH or name in _COLUMNS or name in METHODS[method].own


def missing_for_directions(missing: str) -> str:
    """What `missing` comes to under the cosine, where a row needs every cell for its direction."""
    return "skip" if missing == "partial" else missing


def _check_counts(n_clusters: Any, n_components: Any) -> None:
    """Check the two numbers of a merged fit, either of which may be "auto"."""
    for name, value in {"n_clusters": n_clusters, "n_components": n_components}.items():
        is_auto = isinstance(value, str) and value == "auto"
        if not is_auto and not is_cluster_count(value):
            allowed = f'"auto" or a whole number from 1 to {MAX_CLUSTERS:,}'
            raise _refusal(Parameter(name), f" must be {allowed}; got {value!r}.")
    if "auto" not in (n_clusters, n_components) and n_components < n_clusters:
        raise _refusal(
            Parameter("n_components", n_components),
            " is too few to merge into ",
            Parameter("n_clusters", n_clusters),
            ". Raise it.",
        )


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _refusal(*parts: str | Parameter) -> ValueError:
    return ValueError(Message(*parts))


def _applies_only(name: str, setting: Parameter) -> ValueError:
    return _refusal(Parameter(name), " applies only with ", setting, ". Set that, or leave it out.")
