"""Rebuild a model from model.json, trusting nothing in it."""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from daskclust.engine.samples.groups import Groups
from daskclust.families.base import Family
from daskclust.families.gaussian import gaussian_of
from daskclust.families.segments import Segments
from daskclust.families.stored import stored_form
from daskclust.maths.records import NO_ROW, Array, ModelBatch, Moments
from daskclust.maths.tree import Tree
from daskclust.model import storage
from daskclust.model.category import Category, Column
from daskclust.model.encoding import Usual
from daskclust.model.merged import MergedModel
from daskclust.model.model import Counts, Cut, Model
from daskclust.model.old_models import former_fields, seems_weighted, with_present_parameters
from daskclust.model.parameters import Parameters
from daskclust.model.projection import Projection, keeps_zeros
from daskclust.model.reasons import Reason
from daskclust.model.reference import N_BINS, Reference
from daskclust.model.schema import Schema
from daskclust.model.transforms import Transforms

Document = dict[str, Any]

# What null stands for, in the fields that may hold it.
NULLS = {"threshold": -np.inf, "cut_score": -np.inf, "unconstrained_ratio": np.inf, "scale": None}


def model_from(document: Document) -> Model:
    """The model in what `storage.read` gives, from this release or an earlier one."""
    try:
        document = with_present_parameters(document)
        parameters = Parameters.of(document["method"], **document["parameters"])
        document = former_fields(parameters) | document
        if parameters.merges:
            model: Model = _merged_model(document, parameters)
        else:
            model = _model(document, parameters, parameters.n_clusters)
        if "text_column" in document:
            model = _with_terms(model, document)
    except KeyError as error:
        raise storage.damaged(f"it lacks the field {error}") from None
    except (ValueError, TypeError) as error:
        raise storage.damaged(str(error).rstrip(".")) from None
    if len(model.names) != model.n_clusters:
        return replace(model, names=(), named_by_user=frozenset(), terms={})
    return model


def _model(document: Document, parameters: Parameters, k: int) -> Model:
    # The centres are read several times, and are decoded once.
    centers = storage.array("cluster_centers", document["cluster_centers"])
    document = document | {"cluster_centers": centers}
    p = np.atleast_1d(centers).shape[-1]
    _array(document, "cluster_centers", k, p)
    schema = _schema(document, parameters, p)
    shown = _shown_components(document, parameters, schema, k)
    constants = [a for a in document.get("constant_columns", []) if a in range(p)]
    schema = replace(schema, constants={a: shown.centers[0, 0, a] for a in constants})

    named_by_user = document.get("named_by_user")
    row_family = schema.family(parameters, None)
    figure_names = parameters.family(schema.units).figure_names
    sizes = _array(document, "cluster_sizes", k, dtype=None)
    cut = _cut(document) if parameters.trims else Cut()
    return Model(
        parameters,
        schema,
        _components(shown, schema, parameters, document),
        sizes=sizes,
        figures={name: _number(document, name) for name in figure_names},
        cut=cut,
        counts=_counts(document, sizes, cut),
        sums=_sums(document, k, row_family) if "row_mass" in document else None,
        groups=_groups(document, row_family.p) if "group_weights" in document else None,
        segments=_segments(document, k, row_family.p) if "segment_centers" in document else None,
        seed=None if document.get("random_state") is None else int(document["random_state"]),
        described_means=shown.centers[0][:, list(schema.described)] if schema.described else None,
        reference=_reference(document["reference"], schema) if "reference" in document else None,
        names=_texts(document.get("cluster_names", []), "cluster_names"),
        named_by_user=None if named_by_user is None else frozenset(map(int, named_by_user)),
    )


def _merged_model(document: Document, parameters: Parameters) -> MergedModel:
    clusters = _clusters(document)
    k = len(clusters)
    # The components are read as a plain model's clusters. The clusters' arrays follow from them.
    prefix = "component_"
    own = {
        name.removeprefix(prefix): document[name] for name in document if name.startswith(prefix)
    }
    own["cluster_centers"] = own["centers"]
    own["cluster_sizes"] = own["sizes"]
    model = _model(document | own, parameters, k)
    if not (np.bincount(clusters, model.components.weights[0]) > 0).all():
        raise ValueError("every cluster must have a component with weight")

    width = model.components.centers.shape[2]
    return MergedModel(
        **model.fields(),
        clusters=clusters,
        means=_array(own, "means", k, width) if "means" in own else None,
        tree=_tree(document, k) if "linkage" in document else None,
        changes=_changes(document.get("cluster_changes")),
    )


def _schema(document: Document, parameters: Parameters, p: int) -> Schema:
    columns = _column_names(document, "columns", p)
    scale = _array(document, "scale", p)
    if scale is not None and not (scale > 0).all():
        raise ValueError("scale must be positive")
    fill_values = dict(document.get("fill_values", {}))
    missing_codes = dict(document.get("missing_codes", {}))
    reasons = dict(document.get("column_reasons", {}))
    return Schema(
        columns,
        p,
        Transforms.of(document["transforms"], columns, p),
        unit_length=parameters.metric == "cosine" or bool(document.get("unit_length")),
        scale=scale,
        categories=[_category(stored, p) for stored in document.get("categories", [])],
        category_unit=_number(document, "category_unit") if "category_unit" in document else 1.0,
        described=_described(document, p),
        missing_codes={
            _position(a, p): list(map(float, codes)) for a, codes in missing_codes.items()
        },
        suspected_fills={_position(a, p): float(value) for a, value in fill_values.items()},
        trims_fills=bool(document.get("trims_fills", True)),
        reasons={name: Reason(reason) for name, reason in reasons.items()},
        missing_cells=dict(document.get("missing_cells", {})),
        input_names=document.get("input_columns"),
        vectors=dict(document.get("vectors", {})),
        left_out=dict(document.get("left_out", {})),
        is_sparse=bool(document.get("is_sparse")),
        array=document.get("array"),
        reading=_reading(document["reading"]),
        projection=_projection(document, p) if "projection_axes" in document else None,
    )


def _column_names(document: Document, field: str, p: int) -> list[str] | None:
    columns = document[field]
    if columns is not None:
        distinct = {name for name in columns if isinstance(name, str)}
        if not isinstance(columns, list) or not len(distinct) == len(columns) == p:
            raise ValueError(f"{field} must hold {p} different names")
    return columns


def _projection(document: Document, n_axes: int) -> Projection:
    n_columns = int(_number(document, "projection_n_columns"))
    used = _array(document, "projection_used", len(document["projection_used"]), dtype=int)
    if not (np.diff(used, prepend=-1, append=n_columns) > 0).all():
        raise ValueError(f"projection_used must hold rising positions among {n_columns} columns")
    transform = document["projection_transform"]
    if not keeps_zeros(transform):
        raise ValueError("projection_transform must leave a zero as it is")
    names = _column_names(document, "projection_names", n_columns)
    axes = _array(document, "projection_axes", len(used), n_axes)
    scale = _array(document, "projection_scale", len(used))
    if not (scale > 0).all():
        raise ValueError("projection_scale must be positive")
    return Projection(names, n_columns, used, scale, axes, transform)


def _reading(stored: Document) -> Document:
    reading = dict(stored)
    na_values = reading.get("na_values", [])
    if not isinstance(na_values, list) or not all(isinstance(text, str) for text in na_values):
        raise ValueError("the reading's na_values must be a list of text")
    for name in ("weights", "decimal", "page", "data_set"):
        if not isinstance(reading.get(name, ""), str):
            raise ValueError(f"the reading's {name} must be text")
    return reading


def _position(text: str, p: int) -> int:
    if int(text) not in range(p):
        raise ValueError(f"{text} is not the position of one of the {p} columns")
    return int(text)


def _described(document: Document, p: int) -> dict[int, Usual]:
    described = {}
    for a, stored in dict(document.get("described_columns", {})).items():
        usual = Usual(_number(stored, "middle"), _number(stored, "spread"))
        if usual.spread <= 0:
            raise ValueError("a described column's spread must be positive")
        described[_position(a, p)] = usual
    return described


def _category(stored: Document, p: int) -> Category:
    names = {field.name for field in fields(Category)} - {"spellings"}
    category = Category(**{name: value for name, value in dict(stored).items() if name in names})
    category = replace(category, dummies=tuple(Column(*dummy) for dummy in category.dummies))
    features = {column.feature for column in category.columns}
    shares = _array(stored, "shares", len(category.levels), owner="a category's ")
    if not features <= {None, *range(p)} or not (shares > 0).all() or not category.weight > 0:
        raise ValueError(
            f"the category {category.name!r} must have positive shares, and a valid feature"
        )
    return category


def _shown_components(
    document: Document, parameters: Parameters, schema: Schema, k: int
) -> ModelBatch:
    """The components on all the features, as the file shows them."""
    form = stored_form(parameters.family(schema.units))
    arrays = {name: _array(document, name, *shape) for name, shape in form.array_shapes(k).items()}
    if schema.transforms:
        arrays["cluster_centers"] = _array(document, "transformed_centers", k, schema.n_features)
    if schema.n_features:
        form.check_arrays(arrays)
    alpha = _number(document, "alpha") if parameters.trims else 0.0
    return form.models(arrays, replace(parameters.setting(k), alpha=alpha))


def _components(
    shown: ModelBatch, schema: Schema, parameters: Parameters, document: Document
) -> ModelBatch:
    """The components as they score rows."""
    models = schema.on_varying(shown, parameters)
    parts = [models.centers[0]]
    for category, stored in zip(schema.categories, document.get("categories", []), strict=True):
        shares = _array(stored, "component_shares", shown.k, len(category.levels))
        if (shares < 0).any():
            raise ValueError("component_shares must not be negative")
        parts.append(shares)
    return replace(models, centers=np.concatenate(parts, axis=1)[None])


def _cut(document: Document) -> Cut:
    score = _number(document, "cut_score" if "cut_score" in document else "threshold")
    return Cut(score, _number(document, "n_trimmed"))


def _counts(document: Document, sizes: Array, cut: Cut) -> Counts:
    if "weighted" not in document:
        n_kept = _number(document, "n_rows") - _number(document, "n_skipped") - cut.n_trimmed
        document = document | {"weighted": seems_weighted(sizes, n_kept)}
    return Counts(*(_number(document, name) for name in Counts._fields))


def _sums(document: Document, k: int, family: Family) -> Moments:
    return Moments(
        sizes=_array(document, "cluster_sizes", k)[None],
        mass=_array(document, "row_mass", 1, k),
        objective=_array(document, "row_objective", 1),
        sums=_array(document, "row_sums", 1, k, family.p),
        scatter=_array(document, "row_scatter", 1, k, *gaussian_of(family).scatter_shape),
        entropy=np.zeros(1),
        ties=np.zeros(1, np.int64),
        n_trimmed=np.zeros(1, np.int64),
        first=np.full((1, k), NO_ROW),
        missing_part=_array(document, "row_allowance", 1),
    )


def _segments(document: Document, k: int, p: int) -> Segments:
    of_component = _array(document, "segment_of_component", k).astype(int)
    n_segments = len(set(of_component))
    if set(of_component) != set(range(n_segments)):
        raise ValueError("segment_of_component must number the segments from 0, with no gap")
    return Segments(_array(document, "segment_centers", n_segments, p), of_component)


def _groups(document: Document, p: int) -> Groups:
    n = len(storage.array("group_weights", document["group_weights"]))
    weights = _array(document, "group_weights", n)
    if not n or not (weights > 0).all():
        raise ValueError("group_weights must be positive")
    means = _array(document, "group_means", n, p)
    return Groups(means, weights, _array(document, "group_counts", n))


def _reference(stored: Document, schema: Schema) -> Reference:
    n = len(stored["columns"])
    owner = "the reference's "
    columns = _array(stored, "columns", n, owner=owner)
    edges = _array(stored, "edges", n, N_BINS - 1, owner=owner)
    counts = _array(stored, "counts", N_BINS * n + int(schema.edges[-1]), owner=owner)
    squares = _array(stored, "squares", n + len(schema.categories), owner=owner)
    are_known = set(columns.tolist()) <= set(range(len(schema.varying)))
    if not are_known or (edges[:, 1:] < edges[:, :-1]).any():
        raise ValueError("the reference must have rising edges, for columns of the model")
    if (counts < 0).any() or (squares < 0).any():
        raise ValueError("the reference's counts must not be negative")
    return Reference(columns.astype(int), edges, counts, squares)


def _texts(stored: object, name: str) -> tuple[str, ...]:
    if not isinstance(stored, list) or not all(isinstance(text, str) for text in stored):
        raise ValueError(f"{name} must be a list of text")
    return tuple(stored)


def _with_terms(model: Model, document: Document) -> Model:
    column = document["text_column"]
    if not isinstance(column, str):
        raise ValueError("text_column must be text")
    stored = document["cluster_words"]
    if not isinstance(stored, list) or len(stored) != model.n_clusters:
        raise ValueError("cluster_words must have an entry for each cluster")
    terms = {
        j: _texts(words, "cluster_words") for j, words in enumerate(stored) if words is not None
    }
    return replace(model, text_column=column, terms=terms)


def _clusters(document: Document) -> Array:
    clusters = np.array(document["component_labels"])
    is_list = clusters.ndim == 1 and clusters.dtype.kind == "i"
    if not is_list or set(clusters) != set(range(len(set(clusters)))):
        raise ValueError("component_labels must number the clusters from 0, with no gap")
    return clusters.astype(np.int32)


def _tree(document: Document, k: int) -> Tree:
    linkage = _array(document, "linkage", k - 1, 4)
    joined = linkage[:, :2]
    joins_each_once = sorted(joined.ravel()) == list(range(2 * k - 2))
    is_premature = joined.max(axis=1, initial=0) >= k + np.arange(k - 1)
    if not joins_each_once or is_premature.any():
        raise ValueError("linkage must join each component, and each group that it has made, once")
    crosses_gap = np.empty(0, bool)
    if document.get("crosses_gap"):
        crosses_gap = _array(document, "crosses_gap", k - 1, dtype=bool)
    return Tree(linkage, _array(document, "clearness", k), _number(document, "level"), crosses_gap)


def _changes(stored: Document | None) -> Document | None:
    if stored is None:
        return None
    changes: Document = {kind: list(map(int, stored[kind])) for kind in ("new", "gone")}
    for kind in ("split", "joined", "renumbered"):
        changes[kind] = [{"from": pair["from"], "into": pair["into"]} for pair in stored[kind]]
    # A file from release 0.3.0 has no suggestions.
    changes["could_join"] = [list(map(int, pair)) for pair in stored.get("could_join", [])]
    changes["could_split"] = list(map(int, stored.get("could_split", [])))
    return changes


def _array(stored: Document, name: str, *shape: int, owner: str = "", dtype: Any = float) -> Any:
    """The field `name`, as finite numbers of this shape. An error puts `owner` before the name."""
    if stored[name] is None and name in NULLS:
        return NULLS[name]
    array = storage.array(owner + name, stored[name])
    if 0 in shape and not array.size:
        array = array.reshape(shape)  # JSON does not keep the shape of an empty array.
    if array.dtype.kind not in "biuf" or array.shape != shape or not np.isfinite(array).all():
        kind = f"finite numbers of shape {shape}" if shape else "a finite number"
        raise ValueError(f"{owner}{name} must be {kind}")
    return np.array(array, dtype)


def _number(stored: Document, name: str) -> Any:
    """The field `name`, as a finite number of the type that it has in the file."""
    return np.asarray(_array(stored, name, dtype=None)).item()
