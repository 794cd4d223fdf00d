"""Which dimension of a labelled array holds the features, and what they are called."""

from typing import Any

FEATURE_DIMS = ("band", "bands", "channel", "channels", "feature", "features", "variable", "wavelength")
_MAP_DIMS = {"x", "y", "lat", "lon", "latitude", "longitude", "rlat", "rlon", "easting", "northing"}


def usual_feature_dim(array: Any) -> Any:
    """The one with a usual name, or the columns of what can only be a table; otherwise None."""
    if array.ndim > 1 and (named := [dim for dim in array.dims if str(dim).lower() in FEATURE_DIMS]):
        return named[0] if len(named) == 1 else None
    is_table = (
        array.ndim == 2 and str(array.dims[1]).lower() not in _MAP_DIMS and array.shape[1] <= array.shape[0]
    )
    return array.dims[1] if is_table else None


def feature_names(array: Any, dim: Any) -> list[str] | None:
    """The labels along `dim`, if they are distinct words or numbers. 450 and 450.0 are one name."""
    if dim not in array.coords or (labels := array[dim].values).dtype.kind not in "iufOUT":
        return None
    names = [str(label).removesuffix(".0") if labels.dtype.kind == "f" else str(label) for label in labels]
    return names if len(set(names)) == len(names) else None
