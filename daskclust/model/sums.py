"""What a model file holds of the fitted rows for later updates: sums, and the means of groups."""

from collections.abc import Callable
from typing import Any

import numpy as np

from daskclust.families.base import Family
from daskclust.maths.records import NO_ROW, Models, Moments
from daskclust.samples.groups import Groups

_STORED = "mass", "objective", "sums", "scatter", "allowance"


def stored_sums(sums: Moments | None, groups: Groups | None) -> dict[str, Any]:
    """The fields for the file."""
    fields = {f"group_{name}": each for name, each in groups._asdict().items()} if groups else {}
    fields |= {f"row_{name}": getattr(sums, name) for name in _STORED} if sums else {}
    return fields if all(np.isfinite(each).all() for each in fields.values()) else {}


def loaded_sums(
    document: dict[str, Any], figure: Callable[..., Any], components: Models, family: Family
) -> dict[str, Any]:
    """The model's `sums` and `groups`, if the file has them. `figure` reads a field of a given shape."""
    found: dict[str, Any] = {}
    if "group_weights" in document:
        weights = document["group_weights"]
        n = weights["shape"][0] if isinstance(weights, dict) else len(weights)
        found["groups"] = Groups(
            figure("group_means", n, family.p), figure("group_weights", n), figure("group_counts", n)
        )
        if not (n and (found["groups"].weights > 0).all()):
            raise ValueError("group_weights must be positive")
    if "row_mass" in document:
        k, none = components.k, np.zeros(1, np.int64)
        scatter = family.numeric.scatter_shape
        shapes = (1, k), (1,), (1, k, family.p), (1, k, *scatter), (1,)
        stored = {name: figure(f"row_{name}", *shape) for name, shape in zip(_STORED, shapes, strict=True)}
        sizes = figure("cluster_sizes", k)[None].astype(float)
        found["sums"] = Moments(
            sizes=sizes, doubt=np.zeros(1), ties=none, n_trimmed=none, first=np.full((1, k), NO_ROW), **stored
        )
    return found
