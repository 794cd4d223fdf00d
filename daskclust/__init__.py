"""Exact k-means++, k-means, trimmed k-means and TCLUST for data larger than memory."""

from importlib import import_module
from typing import Any

__version__ = "0.4.0"

# Each public name is imported from this module on first use, so that `daskclust --help` does not
# wait for Dask, Numba and scikit-learn.
_HOMES = {
    "KMeans": "estimators.kmeans",
    "TrimmedKMeans": "estimators.kmeans",
    "TCLUST": "estimators.tclust",
    "MergedTCLUST": "estimators.merged",
    "kmeans_plusplus": "estimators.plusplus",
    "load": "estimators.loading",
    "select": "estimators.select",
    "read": "io.readers",
    "DoubtfulResultWarning": "explain.advice",
}

# These modules are attributes of the package, with no import of their own.
_MODULES = ("datasets", "metrics", "plots", "report")

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"daskclust.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'daskclust' has no attribute {name!r}")
    home = import_module(f"daskclust.{_HOMES[name]}")
    return getattr(home, name)


def __dir__() -> list[str]:
    return [*__all__, *_MODULES, "__version__"]
