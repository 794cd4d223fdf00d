"""A model as named fields: an estimator's attributes, a summary, and model.json."""

from dataclasses import asdict
from typing import Any

import numpy as np

from daskclust.families.stored import stored_form
from daskclust.maths.records import sum_by
from daskclust.model import storage
from daskclust.model.model import Model

# The entries of a file, and the fields of `Moments` that they hold.
STORED_SUMS = {f"row_{name}": name for name in ("mass", "objective", "sums", "scatter")}
STORED_SUMS |= {"row_allowance": "missing_part"}


def attributes(model: Model) -> dict[str, Any]:
    """The estimators' fitted attributes, without their underscores."""
    found: dict[str, Any]
    if model.clusters is None:
        found = stored_form(model.shown_family).arrays(model.shown)
    else:
        weights = sum_by(model.clusters, model.summed.weights[0])
        found = {
            "n_clusters": model.n_clusters,
            "weights": weights,
            "component_labels": model.clusters,
        }
    centers = model.schema.untransformed(model.centers)
    found = {
        **found,
        **model.figures,
        "cluster_centers": centers,
        "cluster_sizes": model.cluster_sizes,
    }
    found |= {"transformed_centers": model.centers} if model.schema.transforms else {}
    found |= {"scale": model.schema.scale, **model.counts._asdict()}
    found |= {} if model.changes is None else {"cluster_changes": model.changes}
    if model.parameters.trims:
        found |= {
            "alpha": model.alpha,
            "n_trimmed": model.cut.n_trimmed,
            "threshold": model.threshold,
        }
    return found


def fields(model: Model) -> dict[str, Any]:
    """What a summary and a model file have in common. Arrays stay arrays."""
    schema = model.schema
    found = {"method": model.parameters.method, "columns": schema.names, **attributes(model)}
    if model.clusters is not None:
        own = attributes(model.unmerged())
        form = stored_form(model.shown_family)
        arrays = [*form.array_shapes(1), "cluster_sizes", "transformed_centers"]
        found |= {
            f"component_{name.removeprefix('cluster_')}": own[name]
            for name in arrays
            if name in own
        }
        found |= vars(model.tree) | {"component_means": model.means} if model.tree else {}
    found |= {"transforms": schema.transform_of_column(), "column_remarks": dict(schema.remarks)}
    if schema.constants:
        found["constant_columns"] = list(schema.constants)
    if model.threshold != model.cut.score:
        found["cut_score"] = model.cut.score
    if schema.fill_values:
        found["fill_values"] = dict(schema.fill_values)
    if schema.categories:
        pairs = zip(schema.categories, model.component_shares, strict=True)
        found["categories"] = [
            asdict(each) | {"component_shares": shares.tolist()} for each, shares in pairs
        ]
        found["category_unit"] = schema.category_unit
    found |= {"left_out": dict(schema.left_out), "cluster_names": list(model.names)}
    return found | {"array": schema.array, "reading": dict(schema.reading)}


def document(model: Model) -> dict[str, Any]:
    """All of a model file: the `fields`, and what updates and the notes on drift need of the fitted rows."""
    sums = (
        {f"group_{name}": each for name, each in model.groups._asdict().items()}
        if model.groups
        else {}
    )
    if model.sums and model.family.has_shapes and model.clusters is None:
        sums |= {entry: getattr(model.sums, name) for entry, name in STORED_SUMS.items()}
    method, parameters = model.parameters.method, storage.settings(model.parameters)
    found = {
        "format": storage.FORMAT,
        "version": storage.VERSION,
        "method": method,
        "parameters": parameters,
    }
    found |= fields(model)
    found |= sums if all(np.isfinite(each).all() for each in sums.values()) else {}
    if model.reference:
        found["reference"] = {
            name: each for name, each in vars(model.reference).items() if name != "batch"
        }
    return found


def save(
    model: Model, path: Any, storage_options: Any = None, extra: dict[str, Any] | None = None
) -> None:
    """Write model.json, whole or not at all, with any `extra` fields."""
    own = document(model)
    storage.write(
        path, {**own, **(extra or {}), **own}, storage_options
    )  # its own come first, and prevail
