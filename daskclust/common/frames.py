"""Recognise DataFrames without importing pandas, which is slow to load.

The class is asked and not the object, whose columns or variables pass for its attributes.
"""


def is_frame(thing: object) -> bool:
    """Whether this is a pandas or Dask DataFrame."""
    return hasattr(type(thing), "columns") and hasattr(type(thing), "iloc")


def is_dask_frame(thing: object) -> bool:
    """Whether this is a Dask DataFrame or Series."""
    return hasattr(type(thing), "divisions")
