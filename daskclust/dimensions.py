"""Which dimension of a labelled array holds the features, when nobody says."""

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
