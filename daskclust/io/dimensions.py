"""Find the axes of an array, or the variables of a dataset, that hold the features."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import product
from typing import TYPE_CHECKING, Any

from daskclust.common.messages import Message, Parameter

if TYPE_CHECKING:
    import xarray as xr

# A dimension with one of these names holds the features, unless the user names another.
_FEATURE_DIMS = {
    "band",
    "bands",
    "channel",
    "channels",
    "feature",
    "features",
    "variable",
    "wavelength",
}
# A dimension with one of these names is an axis of a map, and so is not taken for features.
_MAP_DIMS = {"x", "y", "lat", "lon", "latitude", "longitude", "rlat", "rlon", "easting", "northing"}


def feature_axes(
    shape: Sequence[int], dims: Sequence[Hashable], given: object, about: str
) -> list[int]:
    """Return the axes that hold the features.

    Parameters
    ----------
    shape : sequence of int
        The array's shape.
    dims : sequence
        The names of its axes. It is empty if they have none.
    given : str, int, list or None
        The user's `feature_dim`, by name or by number. With none, the usual axis is taken.
    about : str
        What an error calls the array.
    """
    asked = [str(dim) for dim in as_list(given)]
    if asked:
        axis_of = _axes_by_name(len(shape), dims)
        axes = [axis_of[dim] for dim in asked if dim in axis_of]
        n_expected = len(asked)
    else:
        axes = _usual_axes(shape, dims)
        n_expected = 1
    leaves_rows = n_expected < len(shape)
    if len(set(axes)) != n_expected or not leaves_rows:
        raise _no_feature_axes(shape, dims, asked, about)
    return axes


def _axes_by_name(ndim: int, dims: Sequence[Hashable]) -> dict[str, int]:
    """Map each way to write an axis, such as "0", "-1" or "band", to its position."""
    by_number = {str(axis): axis % ndim for axis in range(-ndim, ndim)}
    by_name = {str(dim): axis for axis, dim in enumerate(dims)}
    return by_number | by_name


def _usual_axes(shape: Sequence[int], dims: Sequence[Hashable]) -> list[int]:
    """Return the axes that look like features. Only a single one settles the question."""
    named = [axis for axis, dim in enumerate(dims) if str(dim).lower() in _FEATURE_DIMS]
    if named:
        return named
    if len(shape) == 2:
        return [1] if _is_table(shape, dims) else []
    if dims:
        return []
    # An image has its bands first or last, and has fewer bands than pixels along either side.
    shortest = [axis for axis, length in enumerate(shape) if length == min(shape)]
    is_first_or_last = shortest in ([0], [len(shape) - 1])
    return shortest if is_first_or_last else []


def _is_table(shape: Sequence[int], dims: Sequence[Hashable]) -> bool:
    """Tell whether an array of two dimensions is rows by columns, and not a map."""
    if not dims:
        return True
    n_rows, n_columns = shape
    return str(dims[1]).lower() not in _MAP_DIMS and n_columns <= n_rows


def _no_feature_axes(
    shape: Sequence[int], dims: Sequence[Hashable], asked: list[str], about: str
) -> ValueError:
    if dims:
        problem = f"{about} has the dimensions {tuple(dims)}"
        spelling = "name"
    else:
        problem = f"{about} has the shape {tuple(shape)}"
        spelling = "number (0 is the first, and -1 the last)"
    if asked:
        problem += f", so its features cannot lie along {', '.join(map(repr, asked))}"
    message = Message(
        f"{problem}. Set ",
        Parameter("feature_dim"),
        f" to the {spelling} of the dimension that holds the features, or of several. "
        "One must remain for the rows.",
    )
    return ValueError(message)


def as_list(feature_dim: object) -> list[Any]:
    """Return None, one dimension or several dimensions as a list."""
    if feature_dim is None:
        return []
    if isinstance(feature_dim, list | tuple):
        return list(feature_dim)
    return [feature_dim]


def feature_names(array: xr.DataArray, dims: Sequence[Hashable]) -> list[str] | None:
    """Name the features by the labels along `dims`, if those are distinct words or numbers."""
    labels = []
    for dim in dims:
        if dim not in array.coords or array[dim].dtype.kind not in "iufOUT":
            return None
        labels.append(_labels_as_text(array[dim]))
    names = [" ".join(parts) for parts in product(*labels)]
    are_distinct = len(set(names)) == len(names)
    return names if are_distinct else None


def _labels_as_text(coordinate: xr.DataArray) -> list[str]:
    labels = [str(label) for label in coordinate.values]
    if coordinate.dtype.kind == "f":
        # The wavelengths 450 and 450.0 must get one name, so that two files match.
        return [label.removesuffix(".0") for label in labels]
    return labels


def auxiliary_variables(dataset: xr.Dataset) -> dict[str, str]:
    """Return the variables that only describe others, by the CF conventions, with the reasons."""
    reasons: dict[Any, str] = {}
    for name, variable in dataset.variables.items():
        attrs = variable.encoding | variable.attrs
        for other in str(attrs.get("ancillary_variables", "")).split():
            reasons[other] = "ancillary"
        for other in str(attrs.get("bounds", "")).split():
            reasons[other] = "bounds"
        if "flag_values" in attrs or "flag_masks" in attrs:
            reasons.setdefault(name, "flags")
    return {name: reason for name, reason in reasons.items() if name in dataset.data_vars}
