"""The start that a user names or gives."""

from dataclasses import replace
from typing import Any

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.execution.chunks import BadRow
from daskclust.maths.records import Models, centers_only
from daskclust.model.model import Model
from daskclust.model.parameters import Parameters
from daskclust.model.schema import Schema
from daskclust.model.storage import plain

NAMES = "k-means++", "exact-k-means++"


def given_start(init: Any, parameters: Parameters, schema: Schema) -> Models | str:
    """`init` as a name, or as a model of the schema's points, without shapes if only its centres apply."""
    if callable(init) or (isinstance(init, str) and init not in NAMES):
        choices = '"k-means++", "exact-k-means++", an array of centres or a fitted model'
        raise ValueError(Message(Parameter("init"), f" must be {choices}; got {init!r}."))
    if parameters.n_init not in ("auto", 1) and not (isinstance(init, str) and init == NAMES[0]):
        conflict = Parameter("n_init", parameters.n_init), " asks for a search, and ", Parameter("init")
        raise ValueError(Message(*conflict, " gives the start. Leave out one of them."))
    if isinstance(init, str):
        return init
    model = (init.unmerged() if parameters.merges else init) if isinstance(init, Model) else None
    centers = np.array(
        model.schema.untransformed(model.centers) if model else getattr(init, "cluster_centers_", init), float
    )
    k = parameters.n_components if parameters.merges else parameters.n_clusters
    shape = len(np.atleast_2d(centers)) if k == "auto" else k, schema.n_features
    if centers.shape != shape or not np.isfinite(centers).all():
        problem = (
            f" must give finite centres of shape (clusters, columns) = {shape}; got shape {centers.shape}."
        )
        raise ValueError(Message(Parameter("init"), problem))
    names = (
        model.schema.names if model else getattr(init, "feature_names_in_", getattr(init, "columns", None))
    )
    order, setting = _order([] if names is None else list(names), schema), parameters.setting(shape[0])
    if model and _shares_shapes(model, parameters):
        start = model.shown_family.reordered(model.shown, order)
        weights = np.full((1, start.k), 1 / start.k) if parameters.equal_weights else start.weights
        return replace(
            start, alpha=np.array([setting.alpha]), max_ratio=np.array([setting.max_ratio]), weights=weights
        )
    try:
        return centers_only((schema.transforms or np.asarray)(centers[:, order])[None], setting.alpha)
    except BadRow as bad:
        raise ValueError(Message(f"Centre {bad.args[0]} of ", Parameter("init"), " ", bad.args[1])) from None


def narrowed(start: Models | str, schema: Schema, parameters: Parameters) -> Models | str:
    """A start for the schema's points, for its rows."""
    if isinstance(start, str) or not schema.constants:
        return start
    family = parameters.family(schema.units)
    return (family if start.shapes.size else family.as_centers()).reordered(start, schema.varying)


def _order(names: list[Any], schema: Schema) -> Any:
    """The position among `names` of each of the schema's features."""
    if not (schema.names and names and all(isinstance(name, str) for name in names)):
        return np.arange(schema.n_features)
    if set(names) != set(schema.names):
        raise ValueError(
            Message(Parameter("init"), f" has the columns {names}, but the data has {schema.names}.")
        )
    return np.array([names.index(name) for name in schema.names])


def _shares_shapes(model: Model, new: Parameters) -> bool:
    """Whether the model's covariances are of the new fit's kind, and in its units."""
    old = model.parameters
    if (
        model.clusters is not None
        or new.covariance is None
        or (old.covariance, old.rank) != (new.covariance, new.rank)
    ):
        return False
    # A loaded model has the positions of its columns as text.
    same_transforms = plain(old.transforms or None) == plain(new.transforms or None)
    return same_transforms and (new.covariance != "spherical" or old.scale == new.scale)
