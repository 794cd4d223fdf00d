"""Which axes of an array, or variables of a dataset, hold the features, and what the features are called."""

from collections.abc import Sequence
from itertools import product
from typing import Any

from daskclust.common.messages import Message, Parameter

_FEATURE_DIMS = (
    "band",
    "bands",
    "channel",
    "channels",
    "feature",
    "features",
    "variable",
    "wavelength",
)
_MAP_DIMS = {"x", "y", "lat", "lon", "latitude", "longitude", "rlat", "rlon", "easting", "northing"}


def feature_axes(shape: Sequence[int], dims: Sequence[Any], given: Any, about: str) -> list[int]:
    """The axes that hold the features: those `given`, by name or number, or else the usual one.

    `dims` is empty if the axes have no names. `about` names the array in an error.
    """
    numbers = {str(axis): axis % len(shape) for axis in range(-len(shape), len(shape))}
    known = numbers | {str(dim): axis for axis, dim in enumerate(dims)}
    asked = [str(dim) for dim in as_list(given)]
    axes = [known[dim] for dim in asked if dim in known] if asked else _usual_axis(shape, dims)
    if 0 < len(set(axes)) == max(len(asked), 1) < len(shape):
        return axes
    has = f"the dimensions {tuple(dims)}" if dims else f"the shape {tuple(shape)}"
    problem = f", so its features cannot lie along {', '.join(map(repr, asked))}" if asked else ""
    which = "name" if dims else "number (0 is the first, and -1 the last)"
    raise ValueError(
        Message(
            f"{about} has {has}{problem}. Set ",
            Parameter("feature_dim"),
            f" to the {which} of the dimension that holds the features, or of several. One must remain for the rows.",
        )
    )


def _usual_axis(shape: Sequence[int], dims: Sequence[Any]) -> list[int]:
    if named := [axis for axis, dim in enumerate(dims) if str(dim).lower() in _FEATURE_DIMS]:
        return named
    if len(shape) == 2:
        is_table = not dims or (str(dims[1]).lower() not in _MAP_DIMS and shape[1] <= shape[0])
        return [1] if is_table else []
    shortest = [axis for axis, length in enumerate(shape) if length == min(shape)]
    return shortest if not dims and shortest in ([0], [len(shape) - 1]) else []


def as_list(feature_dim: Any) -> list[Any]:
    """None, one dimension or several, as a list."""
    if isinstance(feature_dim, list | tuple):
        return list(feature_dim)
    return [] if feature_dim is None else [feature_dim]


def feature_names(array: Any, dims: Sequence[Any]) -> list[str] | None:
    """The labels along `dims`, if they are distinct words or numbers. 450 and 450.0 are one name."""
    if any(dim not in array.coords or array[dim].dtype.kind not in "iufOUT" for dim in dims):
        return None
    labels = [
        [
            str(label).removesuffix(".0" if array[dim].dtype.kind == "f" else "")
            for label in array[dim].values
        ]
        for dim in dims
    ]
    names = [" ".join(parts) for parts in product(*labels)]
    return names if len(set(names)) == len(names) else None


def auxiliary_variables(dataset: Any) -> dict[str, str]:
    """The variables that, by the CF conventions, describe others and are no features, each with the reason."""
    reasons: dict[str, str] = {}
    for name, variable in dataset.variables.items():
        attrs = variable.encoding | variable.attrs
        reasons |= dict.fromkeys(str(attrs.get("ancillary_variables", "")).split(), "ancillary")
        reasons |= dict.fromkeys(str(attrs.get("bounds", "")).split(), "bounds")
        if "flag_values" in attrs or "flag_masks" in attrs:
            reasons.setdefault(name, "flags")
    return {name: why for name, why in reasons.items() if name in dataset.data_vars}
