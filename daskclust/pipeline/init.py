"""The start that a user names or gives."""

from dataclasses import replace
from typing import Any

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.engine.data import TRIM_SIGMAS, FitData
from daskclust.engine.in_memory import InMemoryRows
from daskclust.execution.chunks import BadRow
from daskclust.families.base import Family
from daskclust.maths.records import ModelBatch, centers_only
from daskclust.model.model import Model
from daskclust.model.parameters import Parameters
from daskclust.model.schema import Schema
from daskclust.model.transforms import Transforms

NAMES = "k-means++", "exact-k-means++"
SHIFT_ROWS = 4096  # of the pilot, on which a shift of all the rows is measured


def inherited(schema: Schema, init: Any, parameters: Parameters) -> tuple[Schema, bool]:
    """`schema`, with the transforms, scale and categories of a model `init`, except where the call sets others.

    Also returns whether the categories, and with them the kinds of all the columns, are the model's.
    """
    if (
        not isinstance(init, Model)
        or init.schema.n_features != schema.n_features
        or schema.unit_length != init.schema.unit_length
    ):
        return schema, False
    old, order = init.schema, _order(init.schema.names or [], schema)
    place, usual = np.argsort(order).tolist(), Parameters.of(parameters.method)
    if parameters.transforms is None:
        transforms = {place[a]: text for a, text in old.transform_of_column().items()}
        schema = replace(schema, transforms=Transforms.of_positions(transforms, schema.names))
    has_units = _transforms_in(old, order) == schema.transform_of_column()
    if (
        has_units
        and parameters.scale in (usual.scale, init.parameters.scale)
        and not schema.unit_length
    ):
        schema = replace(
            schema, scale=None if old.scale is None else old.scale[order], keeps_scale=True
        )
    if parameters.categorical not in ("auto", init.parameters.categorical):
        return schema, False
    categories = [
        each if each.feature is None else replace(each, feature=place[each.feature])
        for each in old.categories
    ]
    return replace(schema, categories=categories, category_unit=old.category_unit), True


def given_start(init: Any, parameters: Parameters, schema: Schema) -> ModelBatch | str:
    """`init` as a name, or as a model of the schema's points, without shapes if only its centres apply."""
    if callable(init) or (isinstance(init, str) and init not in NAMES):
        choices = '"k-means++", "exact-k-means++", an array of centres or a fitted model'
        raise ValueError(Message(Parameter("init"), f" must be {choices}; got {init!r}."))
    if parameters.n_init not in ("auto", 1) and not (isinstance(init, str) and init == NAMES[0]):
        conflict = (
            Parameter("n_init", parameters.n_init),
            " asks for a search, and ",
            Parameter("init"),
        )
        raise ValueError(Message(*conflict, " gives the start. Leave out one of them."))
    if isinstance(init, str):
        if parameters.merges and init != NAMES[0]:
            raise ValueError(
                Message(
                    Parameter("init", init),
                    " draws k centres, and a merged fit has none. Leave it out.",
                )
            )
        return init
    model = (init.unmerged() if parameters.merges else init) if isinstance(init, Model) else None
    centers = np.array(
        model.schema.untransformed(model.centers)
        if model
        else getattr(init, "cluster_centers_", init),
        float,
    )
    k = parameters.n_components if parameters.merges else parameters.n_clusters
    shape = len(np.atleast_2d(centers)) if k == "auto" else k, schema.n_features
    if centers.shape != shape or not np.isfinite(centers).all():
        problem = f" must give finite centres of shape (clusters, columns) = {shape}; got shape {centers.shape}."
        raise ValueError(Message(Parameter("init"), problem))
    names = (
        model.schema.names
        if model
        else getattr(init, "feature_names_in_", getattr(init, "columns", None))
    )
    order, setting = (
        _order([] if names is None else list(names), schema),
        parameters.setting(shape[0]),
    )
    if model and _shares_shapes(model, parameters, schema, order):
        start = model.shown_family.reordered(model.shown, order)
        weights = (
            np.full((1, start.k), 1 / start.k)
            if parameters.equal_weights is True
            else start.weights
        )
        return replace(
            start,
            alpha=np.array([setting.alpha]),
            max_ratio=np.array([setting.max_ratio]),
            weights=weights,
        )
    try:
        return centers_only(
            (schema.transforms or np.asarray)(centers[:, order])[None], setting.alpha
        )
    except BadRow as bad:
        raise ValueError(
            Message(f"Centre {bad.args[0]} of ", Parameter("init"), " ", bad.args[1])
        ) from None


def narrowed(
    start: ModelBatch | str, init: Any, schema: Schema, parameters: Parameters
) -> ModelBatch | str:
    """A start for the schema's points, for its rows. Only a model with the same categories gives their shares."""
    if isinstance(start, str):
        return start
    start = schema.on_varying(start, parameters)
    levels = [(each.name, each.levels) for each in schema.categories]
    if isinstance(init, Model) and levels == [
        (each.name, each.levels) for each in init.schema.categories
    ]:
        shares = init.component_shares if start.k == init.components.k else init.category_shares
    else:
        shares = [np.tile(each.shares, (start.k, 1)) for each in schema.categories]
    return replace(start, centers=np.concatenate([start.centers[0], *shares], axis=1)[None])


@np.errstate(all="ignore")
def translated(
    start: ModelBatch | str, init: Any, data: FitData, family: Family
) -> ModelBatch | str:
    """The start from a model `init`, moved as far as the rows' mean has moved, if all the rows have shifted so.

    Steps alone would give a shifted cluster to its neighbour. A new group, or other shares, move the mean too, but
    then the old centres already lie among their rows, and are left there.
    """
    if (
        isinstance(start, str)
        or not isinstance(init, Model)
        or init.schema.unit_length
        or not family.has_numbers
    ):
        return start
    rows, by_distance = InMemoryRows.of(data.pilot.thinned(SHIFT_ROWS)), family.as_centers()
    alpha, p = max(float(start.alpha[0]), init.alpha), family.numeric.p
    before, (kept,) = rows.assign(centers_only(start.centers, alpha), by_distance)
    sizes = init.sizes if start.k == init.components.k else init.cluster_sizes
    mean = kept[kept > 0] @ rows.points(family)[kept > 0, :p] / kept.sum()
    centers = start.centers.copy()
    centers[0, :, :p] += mean - sizes @ centers[0, :, :p] / sizes.sum()
    if not np.isfinite(centers).all():
        return start
    old, new = before.scores[0], rows.assign(centers_only(centers, alpha), by_distance)[0].scores[0]
    most_are_nearer = np.sign(new - old).sum() > TRIM_SIGMAS * np.sqrt(len(rows))  # a sign test
    best_are_nearer = np.quantile(new, 0.75) > np.quantile(old, 0.75)
    return replace(start, centers=centers) if most_are_nearer and best_are_nearer else start


def _transforms_in(schema: Schema, order: Any) -> dict[int, str]:
    """The schema's transforms, for its features in another order."""
    own = schema.transform_of_column()
    return {new: own[old] for new, old in enumerate(order.tolist()) if old in own}


def _order(names: list[Any], schema: Schema) -> Any:
    """The position among `names` of each of the schema's features."""
    if not (schema.names and names and all(isinstance(name, str) for name in names)):
        return np.arange(schema.n_features)
    if set(names) != set(schema.names):
        raise ValueError(
            Message(
                Parameter("init"), f" has the columns {names}, but the data has {schema.names}."
            )
        )
    return np.array([names.index(name) for name in schema.names])


def _shares_shapes(model: Model, new: Parameters, schema: Schema, order: Any) -> bool:
    """Whether the model's covariances are of the new fit's kind, and in its units."""
    old = model.parameters
    if (
        model.clusters is not None
        or new.covariance is None
        or (old.shape, old.rank) != (new.shape, new.rank)
    ):
        return False
    same_units = (
        model.schema.scale is None
        if schema.scale is None
        else np.array_equal(model.schema.units[order], schema.scale)
    )
    same_transforms = _transforms_in(model.schema, order) == schema.transform_of_column()
    return same_transforms and (new.shape != "spherical" or (same_units and schema.keeps_scale))
