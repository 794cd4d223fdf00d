"""Rebuild a model from model.json, trusting nothing in it."""

from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np

from daskclust.engine.samples.groups import Groups
from daskclust.families.base import Family
from daskclust.families.stored import stored_form
from daskclust.maths.records import NO_ROW, Array, ModelBatch, Moments
from daskclust.maths.tree import Tree
from daskclust.model import storage
from daskclust.model.model import Counts, Cut, Model
from daskclust.model.parameters import Parameters
from daskclust.model.reference import N_BINS, Reference
from daskclust.model.saving import STORED_SUMS
from daskclust.model.schema import Category, Schema
from daskclust.model.transforms import Transforms

# What null stands for, where it is allowed.
_NULLS = {"threshold": -np.inf, "cut_score": -np.inf, "unconstrained_ratio": np.inf, "scale": None}


def model_from(document: dict[str, Any]) -> Model:
    """The model in what `storage.read` gives, from this release or an earlier one."""
    try:
        return _rebuild(document)
    except KeyError as error:
        raise storage.damaged(f"it lacks the field {error}") from None
    except (ValueError, TypeError) as error:
        raise storage.damaged(str(error).rstrip(".")) from None


def _rebuild(document: dict[str, Any]) -> Model:
    former = {"categorical": None} if document["version"] < 3 else {}
    parameters = Parameters.of(document["method"], **former | document["parameters"])
    document = {"alpha": parameters.alpha} | document  # version 1 has only the parameter
    clusters = _clusters(document) if parameters.merges else None
    if clusters is not None:  # the clusters' own arrays follow from those of their components
        document |= {
            key.removeprefix("component_"): document[key] for key in document if "component_" in key
        }
        document |= {"cluster_centers": document["centers"], "cluster_sizes": document["sizes"]}
    k = parameters.n_clusters if clusters is None else len(clusters)
    p = np.atleast_1d(storage.array("cluster_centers", document["cluster_centers"])).shape[-1]
    figure = partial(_figure, document)
    figure("cluster_centers", k, p)
    schema = _schema(document, parameters, p)
    family = parameters.family(schema.units)
    form = stored_form(family)
    arrays = {name: figure(name, *shape) for name, shape in form.array_shapes(k).items()}
    arrays |= {"cluster_centers": figure("transformed_centers", k, p)} if schema.transforms else {}
    if p:
        form.check_arrays(arrays)
    if clusters is not None and not (np.bincount(clusters, arrays["weights"]) > 0).all():
        raise ValueError("every cluster must have a component with weight")
    shown = form.models(arrays, replace(parameters.setting(k), alpha=figure("alpha")))
    constants = {
        a: shown.centers[0, 0, a] for a in document.get("constant_columns", []) if a in range(p)
    }
    schema = replace(schema, constants=constants)
    components = _components(shown, schema, parameters, document)
    cut, row_family = Cut(), schema.family(parameters, None)
    if parameters.trims:
        cut = Cut(
            figure("cut_score" if "cut_score" in document else "threshold"), figure("n_trimmed")
        )
    width = max(len(schema.varying), 1) + schema.edges[-1]
    return Model(
        parameters,
        schema,
        components,
        figure("cluster_sizes", k),
        {name: figure(name) for name in family.figure_names},
        cut,
        Counts(*map(figure, Counts._fields)),
        clusters,
        means=figure("means", k, width) if "means" in document else None,
        tree=_tree(document, k) if "linkage" in document else None,
        sums=_sums(document, k, row_family) if "row_mass" in document else None,
        groups=_groups(document, row_family.p) if "group_weights" in document else None,
        changes=_changes(document.get("cluster_changes")),
        names=_names(document.get("cluster_names", [])),
        reference=_reference(document["reference"], schema) if "reference" in document else None,
    )


def _sums(document: dict[str, Any], k: int, family: Family) -> Moments:
    shapes = (1, k), (1,), (1, k, family.p), (1, k, *family.numeric.scatter_shape), (1,)
    pairs, none = zip(STORED_SUMS.items(), shapes, strict=True), np.zeros(1, np.int64)
    stored = {name: _figure(document, entry, *shape) for (entry, name), shape in pairs}
    sizes, first = (
        _figure(document, "cluster_sizes", k)[None].astype(float),
        np.full((1, k), NO_ROW),
    )
    return Moments(
        sizes=sizes, entropy=np.zeros(1), ties=none, n_trimmed=none, first=first, **stored
    )


def _groups(document: dict[str, Any], p: int) -> Groups:
    n = len(storage.array("group_weights", document["group_weights"]))
    weights = _figure(document, "group_weights", n)
    if not (n and (weights > 0).all()):
        raise ValueError("group_weights must be positive")
    return Groups(
        _figure(document, "group_means", n, p), weights, _figure(document, "group_counts", n)
    )


def _changes(changes: Any) -> dict[str, Any] | None:
    if changes is None:
        return None
    return {kind: [int(j) for j in changes[kind]] for kind in ("new", "gone")} | {
        kind: [{"from": each["from"], "into": each["into"]} for each in changes[kind]]
        for kind in ("split", "joined", "renumbered")
    }


def _reference(stored: dict[str, Any], schema: Schema) -> Reference:
    n = len(stored["columns"])
    figure = partial(_figure, stored, owner="the reference's ")
    columns, edges = figure("columns", n), figure("edges", n, N_BINS - 1)
    counts = figure("counts", N_BINS * n + int(schema.edges[-1]))
    squares = figure("squares", n + len(schema.categories))
    if (
        not np.isin(columns, np.arange(len(schema.varying))).all()
        or (edges[:, 1:] < edges[:, :-1]).any()
    ):
        raise ValueError("the reference must have rising edges, for columns of the model")
    if (counts < 0).any() or (squares < 0).any():
        raise ValueError("the reference's counts must not be negative")
    return Reference(columns.astype(int), edges, counts, squares)


def _names(names: Any) -> tuple[str, ...]:
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError("cluster_names must be a list of text")
    return tuple(names)


def _schema(document: dict[str, Any], parameters: Parameters, p: int) -> Schema:
    if (columns := document["columns"]) is not None:
        names = {name for name in columns if isinstance(name, str)}
        if not isinstance(columns, list) or not len(names) == len(columns) == p:
            raise ValueError(f"columns must hold {p} different names")
    if (scale := _figure(document, "scale", p)) is not None and not (scale > 0).all():
        raise ValueError("scale must be positive")
    return Schema(
        columns,
        p,
        Transforms.of(document.get("transforms", parameters.transforms), columns, p),
        parameters.metric == "cosine",
        scale,
        categories=[_category(each, p) for each in document.get("categories", [])],
        category_unit=_figure({"category_unit": 1.0} | document, "category_unit"),
        fill_values={
            int(a): float(value) for a, value in dict(document.get("fill_values", {})).items()
        },
        remarks=dict(document.get("column_remarks", {})),
        left_out=dict(document.get("left_out", {})),
        array=document.get("array"),
        # Files with no such field come from releases that never compensated.
        reading=dict(document.get("reading", {"compensate": False})),
    )


def _category(stored: dict[str, Any], p: int) -> Category:
    category = Category(**{field.name: stored[field.name] for field in fields(Category)})
    shares = _figure(stored, "shares", len(category.levels), owner="a category's ")
    if category.feature not in (None, *range(p)) or not (shares > 0).all():
        raise ValueError(
            f"the category {category.name!r} must have positive shares, and a valid feature"
        )
    return category


def _components(
    shown: ModelBatch, schema: Schema, parameters: Parameters, document: dict[str, Any]
) -> ModelBatch:
    """The components as they score rows, from how they are shown."""
    shown = schema.on_varying(shown, parameters)
    shares = [
        _figure(stored, "component_shares", shown.k, len(each.levels))
        for each, stored in zip(schema.categories, document.get("categories", []), strict=True)
    ]
    if any((each < 0).any() for each in shares):
        raise ValueError("component_shares must not be negative")
    return replace(shown, centers=np.concatenate([shown.centers[0], *shares], axis=1)[None])


def _tree(document: dict[str, Any], k: int) -> Tree:
    linkage, clearness = _figure(document, "linkage", k - 1, 4), _figure(document, "clearness", k)
    joined = linkage[:, :2]
    is_premature = joined.max(axis=1, initial=0) >= k + np.arange(k - 1)
    if sorted(joined.ravel()) != list(range(2 * k - 2)) or is_premature.any():
        raise ValueError("linkage must join each component, and each group that it has made, once")
    return Tree(linkage, clearness, _figure(document, "level"))


def _clusters(document: dict[str, Any]) -> Array:
    clusters = np.array(document["component_labels"])
    if (
        clusters.ndim != 1
        or clusters.dtype.kind != "i"
        or set(clusters) != set(range(len(set(clusters))))
    ):
        raise ValueError("component_labels must number the clusters from 0, with no gap")
    return clusters.astype(np.int32)


def _figure(stored: dict[str, Any], name: str, *shape: int, owner: str = "") -> Any:
    """The field `name`, as a finite number or an array of this shape. An error puts `owner` before the name."""
    if stored[name] is None and name in _NULLS:
        return _NULLS[name]
    array = storage.array(owner + name, stored[name])
    array = array.reshape(shape) if 0 in shape and not array.size else array
    if array.dtype.kind not in "biuf" or array.shape != shape or not np.isfinite(array).all():
        kind = f"finite numbers of shape {shape}" if shape else "a finite number"
        raise ValueError(f"{owner}{name} must be {kind}")
    return (array if name == "cluster_sizes" else array.astype(float)) if shape else array.item()
