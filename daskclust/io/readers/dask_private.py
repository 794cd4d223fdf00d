"""All that readers do with the private parts of Dask's objects. Look here when Dask changes.

`read` returns a plain Dask or xarray object, and `fit` needs to know what the reader found. So a
description is written into the object, where the user's later steps carry it along.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from daskclust.common.frames import is_dask_frame

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd

# The description is stored under this name.
_ATTRIBUTE = "_daskclust_opened"
# A companion is stored under this one.
_COMPANION = "_daskclust_companion"


def attach(description: object, data: Any) -> None:
    """Write a description into a Dask DataFrame, a Dask array or an xarray object."""
    if _is_xarray(data):
        data.encoding[_ATTRIBUTE] = description
        return
    vars(getattr(data, "expr", data))[_ATTRIBUTE] = description
    if is_dask_frame(data):
        # `persist` makes a new expression, but keeps this empty frame.
        vars(data._meta)[_ATTRIBUTE] = description


def attached_to(data: Any) -> Any:
    """Return the description in `data`, or in a DataFrame from which it was made, or None."""
    if _is_xarray(data):
        return data.encoding.get(_ATTRIBUTE)
    for holder in _possible_holders(data):
        description = getattr(holder, "__dict__", {}).get(_ATTRIBUTE)
        if description is not None:
            return description
    return None


def attach_companion(companion: object, frame: dd.DataFrame) -> None:
    """Write something into a Dask DataFrame that the frames made from it do not inherit."""
    vars(frame.expr)[_COMPANION] = companion


def companion_of(frame: dd.DataFrame) -> Any:
    """Return what `attach_companion` has written into this very frame, or None."""
    return vars(frame.expr).get(_COMPANION)


def pandas_attrs(data: Any) -> dict[Any, Any]:
    """Return the `attrs` of a pandas or Dask DataFrame. Anything else has none."""
    if not hasattr(type(data), "iloc"):
        return {}
    frame = data._meta if is_dask_frame(data) else data
    return getattr(frame, "attrs", {})


def name_of(data: Any) -> str:
    """Return the name by which Dask tells a lazy DataFrame from every other one."""
    return data._name


def lazy_frame(
    loader: Callable[[Any], pd.DataFrame],
    chunks: Sequence[object],
    meta: pd.DataFrame,
    divisions: tuple[int, ...] | None = None,
) -> dd.DataFrame:
    """Return a Dask DataFrame of exactly what `loader` makes of each chunk."""
    import dask.dataframe as dd

    frame = dd.from_map(
        loader, chunks, meta=meta, divisions=divisions, label="read", enforce_metadata=False
    )
    # Dask may have added a step that turns objects into its own strings. That step is taken off,
    # because pandas would no longer find the index equal to the one that it reads itself.
    earlier_steps = frame.expr.dependencies()
    loading = earlier_steps[0] if earlier_steps else frame.expr
    return dd.DataFrame(loading)


def _possible_holders(data: Any) -> Iterator[object]:
    if not is_dask_frame(data):
        yield data
        return
    for expression in data.expr.walk():
        yield expression
        yield vars(expression).get("_meta")
        yield from expression.operands


def _is_xarray(data: object) -> bool:
    # The class is asked, because a frame's columns pass for its attributes.
    return hasattr(type(data), "coords")
