"""What a fit takes over from its `init`: the start, and a model's way with the columns."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.execution.chunks import BadRow
from daskclust.maths.records import Array, ModelBatch, centers_only
from daskclust.model.category import Category, Column
from daskclust.model.model import Model
from daskclust.model.parameters import Parameters
from daskclust.model.schema import Schema
from daskclust.model.transforms import Transforms

# One of NAMED_STARTS, a `Model`, an array or DataFrame of centres, or another library's model.
Init = Any
NAMED_STARTS = ("k-means++", "exact-k-means++")


class Inheritance(NamedTuple):
    """The columns of a fit, with what they take over from an earlier model."""

    schema: Schema
    # Whether the categories, and with them the kinds of all the columns, are that model's.
    has_categories: bool


def inherit_columns(schema: Schema, earlier: Model | None, parameters: Parameters) -> Inheritance:
    """Take a model's transforms, scale and categories, except where `parameters` set others."""
    if earlier is None:
        return Inheritance(schema, False)
    old = earlier.schema
    if old.n_features != schema.n_features or old.unit_length != schema.unit_length:
        return Inheritance(schema, False)
    order = _column_order(old.names or [], schema)
    new_position = np.argsort(order).tolist()

    if parameters.transforms is None:
        transforms = {new_position[a]: text for a, text in old.transform_of_column().items()}
        schema = replace(schema, transforms=Transforms.of_positions(transforms, schema.names))
    if parameters.column_weights not in (None, earlier.parameters.column_weights):
        return Inheritance(schema, False)
    if _inherits_scale(schema, earlier, parameters, order):
        scale = None if old.scale is None else old.scale[order]
        schema = replace(schema, scale=scale, keeps_scale=True)
    if parameters.categorical not in ("auto", earlier.parameters.categorical):
        return Inheritance(schema, False)
    return Inheritance(_with_kinds_of(old, schema, new_position), True)


def _inherits_scale(schema: Schema, earlier: Model, parameters: Parameters, order: Array) -> bool:
    """Whether the earlier scale still has its meaning, and the user asks for no other."""
    old_transforms = _reordered_transforms(earlier.schema, order)
    has_same_transforms = old_transforms == schema.transform_of_column()
    has_same_scale = parameters.scale == earlier.parameters.scale
    return has_same_transforms and has_same_scale and not schema.unit_length


def _with_kinds_of(old: Schema, schema: Schema, new_position: list[int]) -> Schema:
    """`schema` with the `old` categories and, under the old scale, all else that was decided."""
    schema = replace(
        schema,
        categories=[_moved(category, new_position) for category in old.categories],
        category_unit=old.category_unit,
    )
    if not schema.keeps_scale:
        return schema
    # These are in the earlier model's units, and so hold only with its transforms.
    return replace(
        schema,
        described={new_position[a]: usual for a, usual in old.described.items()},
        missing_codes={new_position[a]: codes for a, codes in old.missing_codes.items()},
        reasons=old.reasons,
    )


def _moved(category: Category, new_position: list[int]) -> Category:
    """The category, for features in another order."""

    def moved(feature: int | None) -> int | None:
        return None if feature is None else new_position[feature]

    dummies = [Column(name, moved(feature)) for name, feature in category.dummies]
    return replace(category, feature=moved(category.feature), dummies=tuple(dummies), spellings={})


def given_start(init: Init, parameters: Parameters, schema: Schema) -> ModelBatch | str:
    """`init` as a name, or as a model of the schema's points.

    That model has shapes only if they mean the same in the new fit.
    """
    check_init(init, parameters)
    if isinstance(init, str):
        return init
    if isinstance(init, Model):
        return _start_from_model(init, parameters, schema)
    centers = _checked_centers(getattr(init, "cluster_centers_", init), parameters, schema)
    names = getattr(init, "feature_names_in_", getattr(init, "columns", []))
    order = _column_order(list(names), schema)
    return _start_from_centers(centers[:, order], parameters, schema)


def check_init(init: Init, parameters: Parameters) -> None:
    """Raise a ValueError if `init` is no start, or does not go with the parameters."""
    name = init if isinstance(init, str) else None
    if callable(init) or name not in (None, *NAMED_STARTS):
        choices = '"k-means++", "exact-k-means++", an array of centres or a fitted model'
        raise ValueError(Message(Parameter("init"), f" must be {choices}; got {init!r}."))
    if parameters.n_init not in ("auto", 1) and name != "k-means++":
        raise ValueError(
            Message(
                Parameter("n_init", parameters.n_init),
                " asks for a search, and ",
                Parameter("init"),
                " gives the start. Leave out one of them.",
            )
        )
    if parameters.merges and name == "exact-k-means++":
        complaint = " draws k centres, and a merged fit has none. Leave it out."
        raise ValueError(Message(Parameter("init", init), complaint))


def _start_from_model(model: Model, parameters: Parameters, schema: Schema) -> ModelBatch:
    if parameters.merges:
        model = model.unmerged()
    centers = _checked_centers(model.schema.untransformed(model.centers), parameters, schema)
    order = _column_order(model.schema.names or [], schema)
    if not _shares_shapes(model, parameters, schema, order):
        return _start_from_centers(centers[:, order], parameters, schema)

    start = model.shown_family.reordered(model.shown, order)
    if parameters.equal_weights is True:
        start = replace(start, weights=np.full((1, start.k), 1 / start.k))
    setting = parameters.setting(start.k)
    return replace(start, alpha=np.array([setting.alpha]), max_ratio=np.array([setting.max_ratio]))


def _checked_centers(given: Any, parameters: Parameters, schema: Schema) -> Array:
    centers = np.array(given, float)
    k = parameters.n_components if parameters.merges else parameters.n_clusters
    if k == "auto":
        k = len(np.atleast_2d(centers))
    shape = (k, schema.n_features)
    if centers.shape != shape or not np.isfinite(centers).all():
        complaint = (
            f" must give finite centres of shape (clusters, columns) = {shape}; "
            f"got shape {centers.shape}."
        )
        raise ValueError(Message(Parameter("init"), complaint))
    return centers


def _start_from_centers(centers: Array, parameters: Parameters, schema: Schema) -> ModelBatch:
    """The start from centres in the data's own units."""
    if schema.transforms:
        try:
            centers = schema.transforms(centers)
        except BadRow as bad:
            number, complaint = bad.args
            message = Message(f"Centre {number} of ", Parameter("init"), " ", complaint)
            raise ValueError(message) from None
    return centers_only(centers[None], parameters.setting(len(centers)).alpha)


def _shares_shapes(model: Model, new: Parameters, schema: Schema, order: Array) -> bool:
    """Whether the model's covariances are of the new fit's kind, and in its units."""
    old = model.parameters
    if (
        old.merges
        or new.covariance is None
        or (old.covariance_kind, old.rank) != (new.covariance_kind, new.rank)
    ):
        return False
    if _reordered_transforms(model.schema, order) != schema.transform_of_column():
        return False
    if new.covariance_kind != "spherical":
        return True
    # A round cluster's variance is in scaled units, so it holds only under the same scale.
    if schema.scale is None:
        return schema.keeps_scale and model.schema.scale is None
    return schema.keeps_scale and np.array_equal(model.schema.units[order], schema.scale)


def _reordered_transforms(schema: Schema, order: Array) -> dict[int, str]:
    """The schema's transforms, for its features in another order."""
    transforms = schema.transform_of_column()
    return {new: transforms[old] for new, old in enumerate(order.tolist()) if old in transforms}


def _column_order(names: list[Any], schema: Schema) -> Array:
    """The position among `names` of each of the schema's features."""
    has_names = bool(names) and all(isinstance(name, str) for name in names)
    if not schema.names or not has_names:
        return np.arange(schema.n_features)
    if set(names) != set(schema.names):
        complaint = f" has the columns {names}, but the data has {schema.names}."
        raise ValueError(Message(Parameter("init"), complaint))
    return np.array([names.index(name) for name in schema.names])
