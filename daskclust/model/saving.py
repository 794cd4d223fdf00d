"""A model as named fields: an estimator's attributes, a summary, and model.json."""

from functools import singledispatch
from typing import Any

import numpy as np

from daskclust.families.stored import stored_form
from daskclust.maths.records import sum_by
from daskclust.model import storage
from daskclust.model.category import Category
from daskclust.model.merged import MergedModel
from daskclust.model.model import Model

Fields = dict[str, Any]

# The entries of a file, and the fields of `Moments` that they hold.
STORED_SUMS = {
    "row_mass": "mass",
    "row_objective": "objective",
    "row_sums": "sums",
    "row_scatter": "scatter",
    "row_allowance": "missing_part",
}


def attributes(model: Model) -> Fields:
    """The estimators' fitted attributes, without their underscores."""
    named = {
        **_cluster_arrays(model),
        **model.figures,
        "cluster_centers": model.schema.untransformed(model.centers),
        "cluster_sizes": model.cluster_sizes,
    }
    if model.schema.transforms:
        named["transformed_centers"] = model.centers
    named["scale"] = model.schema.scale
    named |= model.counts._asdict()
    del named["weighted"]
    named["random_state"] = model.seed
    if model.parameters.trims:
        named["alpha"] = model.alpha
        named["n_trimmed"] = model.cut.n_trimmed
        named["threshold"] = model.threshold
    return named


def fields(model: Model) -> Fields:
    """What a summary and a model file have in common. Arrays stay arrays."""
    named = {
        "method": model.parameters.method,
        "columns": model.schema.names,
        **attributes(model),
        "weighted": model.counts.weighted,
        **_component_arrays(model),
        **_column_fields(model),
        "cluster_names": list(model.names),
    }
    if model.text_column is not None:
        named["text_column"] = model.text_column
        terms = [model.terms.get(j) for j in range(model.n_clusters)]
        named["cluster_words"] = [None if words is None else list(words) for words in terms]
    if model.threshold != model.cut.score:
        named["cut_score"] = model.cut.score
    return named


def document(model: Model) -> Fields:
    """All of a model file: the `fields`, and what updates and notes on drift need of the rows."""
    named = {
        "format": storage.FORMAT,
        "version": storage.VERSION,
        "method": model.parameters.method,
        "parameters": storage.settings(model.parameters),
        **fields(model),
    }
    if model.named_by_user is not None:
        named["named_by_user"] = sorted(model.named_by_user)
    if model.schema.unit_length:
        # The components of a cosine model are a TCLUST, which has no such parameter.
        named["unit_length"] = True
    if model.schema.projection is not None:
        named |= {
            f"projection_{name}": part for name, part in vars(model.schema.projection).items()
        }
    if model.segments is not None:
        named["segment_centers"] = model.segments.centers
        named["segment_of_component"] = model.segments.of_component
    sums = _sums(model)
    if all(np.isfinite(array).all() for array in sums.values()):
        named |= sums
    if model.reference:
        histograms = vars(model.reference)
        named["reference"] = {name: histograms[name] for name in histograms if name != "batch"}
    return named


def save(model: Model, path: Any, storage_options: Any = None, extra: Fields | None = None) -> None:
    """Write model.json, whole or not at all. Any `extra` fields follow the model's own."""
    named = document(model)
    for name, value in (extra or {}).items():
        named.setdefault(name, value)
    storage.write(path, named, storage_options)


def _column_fields(model: Model) -> Fields:
    schema = model.schema
    named: Fields = {
        "transforms": schema.transform_of_column(),
        "column_reasons": {name: reason.value for name, reason in schema.reasons.items()},
        "missing_cells": dict(schema.missing_cells),
        "left_out": dict(schema.left_out),
        "input_columns": schema.input_names,
        "vectors": dict(schema.vectors),
        "array": schema.array,
        "reading": dict(schema.reading),
    }
    if schema.is_sparse:
        named["is_sparse"] = True
    if schema.constants:
        named["constant_columns"] = list(schema.constants)
    if schema.described:
        named["described_columns"] = {a: usual._asdict() for a, usual in schema.described.items()}
    if schema.missing_codes:
        named["missing_codes"] = dict(schema.missing_codes)
    if schema.suspected_fills:
        named["fill_values"] = dict(schema.suspected_fills)
        named["trims_fills"] = schema.trims_fills
    if schema.categories:
        named["categories"] = [
            _category_fields(category) | {"component_shares": shares.tolist()}
            for category, shares in zip(schema.categories, model.component_shares, strict=True)
        ]
        named["category_unit"] = schema.category_unit
    return named


def _category_fields(category: Category) -> Fields:
    named = dict(vars(category), dummies=[list(dummy) for dummy in category.dummies])
    del named["spellings"]
    return named


# The last three differ between the two kinds of model.


@singledispatch
def _cluster_arrays(model: Model) -> Fields:
    return stored_form(model.shown_family).arrays(model.shown)


@_cluster_arrays.register
def _merged_cluster_arrays(model: MergedModel) -> Fields:
    named: Fields = {
        "n_clusters": model.n_clusters,
        "weights": sum_by(model.clusters, model.summed.weights[0]),
        "component_labels": model.clusters,
    }
    if model.separated is not None:
        named["separated"] = model.separated
    if model.changes is not None:
        named["cluster_changes"] = model.changes
    return named


@singledispatch
def _component_arrays(model: Model) -> Fields:
    return {}


@_component_arrays.register
def _merged_component_arrays(model: MergedModel) -> Fields:
    unmerged = attributes(model.unmerged())
    names = [*_cluster_arrays(model.unmerged()), "cluster_sizes", "transformed_centers"]
    named = {
        f"component_{name.removeprefix('cluster_')}": unmerged[name]
        for name in names
        if name in unmerged
    }
    if model.tree is not None:
        named |= vars(model.tree)
        named["component_means"] = model.means
    return named


@singledispatch
def _sums(model: Model) -> Fields:
    """What an update needs of the earlier rows. The k-means can do with their centres."""
    if model.groups is not None:
        return {f"group_{name}": array for name, array in model.groups._asdict().items()}
    if model.sums is None or model.parameters.covariance is None:
        return {}
    return {entry: getattr(model.sums, name) for entry, name in STORED_SUMS.items()}


@_sums.register
def _merged_sums(model: MergedModel) -> Fields:
    return {}  # The components' means are enough.
