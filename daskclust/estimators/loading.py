"""Rebuild a fitted estimator from model.json, trusting nothing in it."""

import os
from typing import Any

import numpy as np

from daskclust.estimators import storage
from daskclust.estimators.base import Clusterer
from daskclust.estimators.kmeans import KMeans, TrimmedKMeans
from daskclust.estimators.merged import MergedTCLUST
from daskclust.estimators.tclust import TCLUST

METHODS: dict[str, Any] = {kind._name: kind for kind in (KMeans, TrimmedKMeans, TCLUST, MergedTCLUST)}

# What null stands for, where it is allowed.
_NULLS = {"threshold": -np.inf, "unconstrained_ratio": np.inf, "scale": None}


def load(path: str | os.PathLike, *, storage_options: dict[str, Any] | None = None) -> Clusterer:
    """Read a model that ``save`` or the command line wrote.

    Parameters
    ----------
    path : str or path
        A model.json file, or an fsspec URL.
    storage_options : dict, optional
        Settings for the URL's storage, such as credentials.

    Returns
    -------
    model : KMeans, TrimmedKMeans, TCLUST or MergedTCLUST
        Fitted, with every attribute but ``labels_``. Its summary lacks the notes that needed a sample of the rows.
    """
    document = storage.read(path, storage_options)
    try:
        return _rebuild(document)
    except KeyError as error:
        raise storage.damaged(f"it lacks the field {error}") from None
    except (ValueError, TypeError) as error:
        raise storage.damaged(str(error).rstrip(".")) from None


def _rebuild(document: dict[str, Any]) -> Clusterer:
    if document["method"] not in METHODS:
        raise ValueError(f"its method {document['method']!r} is none of {list(METHODS)}")
    model = METHODS[document["method"]](**document["parameters"])
    model._check_parameters()
    if isinstance(model, MergedTCLUST):
        return _rebuild_merged(model, document)
    k, p = (
        model.n_clusters,
        np.atleast_1d(storage.array("cluster_centers", document["cluster_centers"])).shape[-1],
    )
    family = model._family(np.ones(p))
    shapes = (
        family.figure_shapes(k) | dict.fromkeys(model._figures, ()) | {"cluster_sizes": (k,), "scale": (p,)}
    )
    if model.transforms:
        shapes["transformed_centers"] = (k, p)
    document = {"alpha": document["parameters"].get("alpha")} | document  # version 1 has only the parameter
    figures = {name: _figure(name, document[name], shape) for name, shape in shapes.items()}
    family.check_figures(figures)
    vars(model).update({f"{name}_": value for name, value in figures.items()})
    model.n_features_in_, model._left_out = p, dict(document.get("left_out", {}))
    model._array_name = document.get("array")
    if (columns := document["columns"]) is not None:
        names = {name for name in columns if isinstance(name, str)}
        if not isinstance(columns, list) or not len(names) == len(columns) == p:
            raise ValueError(f"columns must hold {p} different names")
        model.feature_names_in_ = np.array(columns, object)
    model._transforms(columns, p)  # raises if they are malformed
    if model.scale_ is not None and not (model.scale_ > 0).all():
        raise ValueError("scale must be positive")
    return model


def _rebuild_merged(model: MergedTCLUST, document: dict[str, Any]) -> MergedTCLUST:
    clusters = np.array(document["component_labels"])
    if clusters.ndim != 1 or clusters.dtype.kind != "i" or set(clusters) != set(range(len(set(clusters)))):
        raise ValueError("component_labels must number the clusters from 0, with no gap")
    own = {
        key.removeprefix("component_"): value
        for key, value in document.items()
        if key.startswith("component_")
    }
    own |= {"cluster_centers": document["component_centers"], "cluster_sizes": document["component_sizes"]}
    own |= {"method": TCLUST._name, "parameters": model._component_parameters(len(clusters))}
    components: Any = _rebuild(document | own)
    if not (np.bincount(clusters, components.weights_) > 0).all():
        raise ValueError("every cluster must have a component with weight")
    spacings = _figure("value_spacings", document["value_spacings"], (components.n_features_in_,))
    model._merge(components, spacings, clusters.astype(np.int32))
    return model


def _figure(name: str, value: Any, shape: tuple[int, ...]) -> Any:
    if value is None and name in _NULLS:
        return _NULLS[name]
    array = storage.array(name, value)
    if array.dtype.kind not in "biuf" or array.shape != shape or not np.isfinite(array).all():
        raise ValueError(
            f"{name} must be {f'finite numbers of shape {shape}' if shape else 'a finite number'}"
        )
    return (array if name == "cluster_sizes" else array.astype(float)) if shape else array.item()
