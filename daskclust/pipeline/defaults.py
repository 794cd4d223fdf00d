"""The parameters that a caller leaves open: the method, and what a warm start inherits.

Throughout, `chosen` maps the parameters that the user set to their values. They always win.
"""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from daskclust.model.parameters import Parameters, takes
from daskclust.pipeline.old_checkpoints import first_version_of, header_of

# A warm start inherits the parameters that say which problem its model solved. It does not
# inherit those that say how the search went about it, such as the seed and the tolerance.
INHERITED = (
    "n_clusters",
    "min_cluster_size",
    "alpha",
    "covariance",
    "rank",
    "max_ratio",
    "restriction",
    "max_shape_ratio",
    "equal_weights",
    "assignment",
    "scale",
    "transforms",
    "missing",
    "metric",
    "max_size_ratio",
)

# These parameters go with the merged method alone.
MERGED_ONLY = ("n_components", "min_cluster_size")

# The command line had these defaults while checkpoints had a format below 4.
FORMER_COMMAND_DEFAULTS = {"random_state": None, "alpha": 0.05}


def usual_method(chosen: Mapping[str, Any], is_vector: bool = False) -> str:
    """The method for a user who names none. It is merged unless there is a number of clusters.

    A number means TCLUST for a table. It means k-means for a vector, whose covariances would be
    too large to estimate, and with a parameter that TCLUST lacks. An alpha trims the k-means.
    """
    has_k = chosen.get("n_clusters", "auto") != "auto"
    if not has_k or any(name in chosen for name in MERGED_ONLY):
        return "merged"
    kmeans = "trimmed-kmeans" if "alpha" in chosen else "kmeans"
    suits_kmeans = all(takes(kmeans, name) for name in chosen)
    suits_tclust = all(takes("tclust", name) for name in chosen)
    if suits_kmeans and (is_vector or not suits_tclust):
        return kmeans
    return "tclust"


def warm_parameters(earlier: Parameters, method: str, chosen: Mapping[str, Any]) -> Parameters:
    """The parameters of a fit by `method` that goes on from a model with the `earlier` ones."""
    inherited = {name: value for name, value in earlier.as_dict().items() if name in INHERITED}
    if method == "merged":
        # A merged model's clusters are kept anyway, and a set number would leave no room for a new
        # group. The clusters of any other model become components.
        del inherited["n_clusters"]
    values = _applicable(inherited, method, chosen) | dict(chosen)
    if values.get("restriction") != "deter":
        values.pop("max_shape_ratio", None)
    return Parameters.of(method, **values)


def with_defaults(
    parameters: Parameters, defaults: Mapping[str, Any], chosen: Mapping[str, Any]
) -> Parameters:
    """`parameters`, with these `defaults` in place of the method's own wherever they apply."""
    return replace(parameters, **_applicable(defaults, parameters.method, chosen))


def former_defaults(checkpoint: str | os.PathLike | None) -> dict[str, Any]:
    """The defaults under which an earlier release's command began this checkpoint, if one did.

    They stay in force, so that the same command resumes.
    """
    header = header_of(checkpoint)
    if first_version_of(header) not in (1, 2, 3):
        return {}
    stored = header.get("settings", {})
    return {
        name: value for name, value in FORMER_COMMAND_DEFAULTS.items() if stored.get(name) == value
    }


def _applicable(
    defaults: Mapping[str, Any], method: str, chosen: Mapping[str, Any]
) -> dict[str, Any]:
    """The defaults that the method takes, and that the user has not overruled."""
    overruled = set(chosen) | _left_without_meaning(chosen)
    return {
        name: value
        for name, value in defaults.items()
        if takes(method, name) and name not in overruled
    }


def _left_without_meaning(chosen: Mapping[str, Any]) -> set[str]:
    """The parameters that do not go with the chosen ones."""
    names = set()
    if chosen.get("covariance", "lowrank") != "lowrank":
        names.add("rank")
    if chosen.get("covariance") == "tied":
        names.add("restriction")
    if chosen.get("metric") == "cosine":
        names.add("scale")
    return names
