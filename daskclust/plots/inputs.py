"""What the plots take from their arguments: a model, a digest, and the points to draw."""

from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from daskclust.explain.digest import Digest, digest_of
from daskclust.maths.records import Array
from daskclust.model.model import Model

if TYPE_CHECKING:
    import pandas as pd


class Estimator(Protocol):
    """Any of the package's estimators."""

    def _reader(self) -> Model: ...


class Selection(Protocol):
    """What `daskclust.select` returns, which describes these attributes."""

    @property
    def table_(self) -> "pd.DataFrame": ...

    @property
    def best_(self) -> Model | Estimator: ...

    @property
    def clear_(self) -> bool: ...

    @property
    def reason_(self) -> str: ...


def as_model(model: Model | Estimator) -> Model:
    """A model, or that of a fitted estimator."""
    return model if isinstance(model, Model) else model._reader()


def as_digest(model: Model, X: Any) -> Digest:
    """`X` if it is a digest, and otherwise a digest of it that holds only what plots need."""
    if not isinstance(X, Digest):
        return digest_of(model, X, n_outliers=1, n_described=0)
    if len(X.columns) != model.schema.n_features or len(X.cluster_sizes) != model.n_clusters:
        raise ValueError("This digest is of another model or cut. Make one with model.digest(X).")
    return X


def completed_points(model: Model, digest: Digest) -> Array:
    """The sample's points, with what a point's cluster expects in each of its missing cells."""
    if np.isfinite(digest.points).all():
        return digest.points
    scorer = model.shown_family.scorer(model.shown, digest.points.dtype)
    components = scorer.assign(digest.points).labels[0]
    return scorer.completed(digest.points, components)
