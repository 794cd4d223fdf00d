"""Choose the variables of a Dataset that hold the features."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from daskclust.common.messages import Parameter
from daskclust.io.dimensions import auxiliary_variables
from daskclust.io.locations import Location
from daskclust.io.readers.arrays.stored import kind_of
from daskclust.io.readers.options import Options
from daskclust.io.readers.wording import listing, listing_with_reasons, refusal

if TYPE_CHECKING:
    import xarray as xr


class VariableChoice(NamedTuple):
    """What becomes of a Dataset's variables.

    Attributes
    ----------
    names : list of str
        The chosen variables.
    left_out : dict
        The reason for each other one, unless the user made the choice.
    are_features : bool
        Whether each variable is one feature. If not, there is one, with a dimension of features.
    options : Options
        The options that are left to apply to the labels along that dimension.
    """

    names: list[str]
    left_out: dict[str, str]
    are_features: bool
    options: Options


def choose_variables(
    file: Location, dataset: xr.Dataset, variable: str | None, options: Options
) -> VariableChoice:
    """Choose the `variable`, or those that `columns` names, or else all that look like data.

    `columns` and `exclude` may name variables, or labels along a feature dimension.
    """
    kinds = {str(name): kind_of(array.dtype) for name, array in dataset.data_vars.items()}
    numeric = [name for name, kind in kinds.items() if kind == "number"]
    excluded, options = _split_excluded(options, kinds)
    left_out: dict[str, str] = {}
    if variable is not None:
        names = [variable]
        _check_numeric(file, names, numeric)
    elif options.columns and not kinds.keys().isdisjoint(options.columns):
        names = [name for name in options.columns if name not in excluded]
        _check_numeric(file, names, numeric)
        options = replace(options, columns=tuple(names))
    else:
        names, left_out = _default_variables(file, dataset, kinds, excluded, options)

    are_named_or_several = len(names) > 1 or options.columns == tuple(names)
    if are_named_or_several:
        options.check_present(numeric, f"{file}: the list of variables")
    _check_one_grid(file, dataset, names)
    return VariableChoice(
        names=names,
        left_out={} if options.columns else left_out,
        are_features=are_named_or_several or dataset[names[0]].ndim == 1,
        options=options,
    )


def _split_excluded(options: Options, kinds: dict[str, str]) -> tuple[list[str], Options]:
    """Return the variables that `exclude` names, and the options with only its other names."""
    variables = [name for name in options.exclude if name in kinds]
    labels = tuple(name for name in options.exclude if name not in kinds)
    return variables, replace(options, exclude=labels)


def _check_numeric(file: Location, names: list[str], numeric: list[str]) -> None:
    unfit = [name for name in names if name not in numeric]
    if unfit or not names:
        raise ValueError(
            f"{file}: no variable of numbers is called {listing(unfit)}. "
            f"There are {listing(numeric)}."
        )


def _default_variables(
    file: Location,
    dataset: xr.Dataset,
    kinds: dict[str, str],
    excluded: list[str],
    options: Options,
) -> tuple[list[str], dict[str, str]]:
    """Return the variables that look like data, and the reason for each other one."""
    reasons = {name: kind for name, kind in kinds.items() if kind != "number"}
    reasons |= auxiliary_variables(dataset)
    reasons |= dict.fromkeys(excluded, "excluded")
    candidates = [name for name in kinds if name not in reasons]
    if not candidates:
        raise ValueError(
            f"{file}: no variable of numbers to cluster. "
            f"Left out: {listing_with_reasons(reasons.items())}."
        )
    names = _with_most_dimensions(dataset, candidates, options.feature_dim)
    left_out = {name: reasons.get(name, "other dimensions") for name in kinds if name not in names}
    return names, left_out


def _with_most_dimensions(
    dataset: xr.Dataset, names: list[str], feature_dims: tuple[str, ...]
) -> list[str]:
    """Return the variables with the most dimensions, preferring those with the `feature_dims`."""
    preferred = [name for name in names if set(feature_dims) <= set(dataset[name].dims)]
    names = preferred or names
    most = max(dataset[name].ndim for name in names)
    return [name for name in names if dataset[name].ndim == most]


def _check_one_grid(file: Location, dataset: xr.Dataset, names: list[str]) -> None:
    dims = {name: [str(dim) for dim in dataset[name].dims] for name in names}
    if len(set(map(frozenset, dims.values()))) > 1:
        grids = listing(f"{name}({', '.join(dims[name])})" for name in names)
        raise refusal(
            f"{file}: the variables lie on different dimensions: {grids}. "
            "Name some that share theirs with ",
            Parameter("columns"),
            ", or choose one with ",
            Parameter("variable"),
            ".",
        )
    if not dataset[names[0]].size:
        raise ValueError(f"{file}: no rows of data.")
