"""The components of a merged fit: how many there are, and how they join."""

from dataclasses import replace
from typing import Any

import numpy as np

from daskclust.explain import advice
from daskclust.families.base import Family
from daskclust.maths.records import Models
from daskclust.maths.valleys import group_components
from daskclust.model.model import Model
from daskclust.model.parameters import Parameters
from daskclust.search.peaks import ALL_COLUMNS, value_spacings
from daskclust.steps.data import FitData, require_rows

MOST_COMPONENTS = 40  # by default. More follow the shapes no better on real data, and the search grows slow
FEWEST_COMPONENTS = 8  # by default, however costly a component is, if the rows can determine them
SHAPE_NUMBERS = 50_000  # in all the components' shapes together, which bounds the cost of a step
ROWS_MARGIN = 5  # a component has this many times the rows that would just determine it


def most_components(parameters: Parameters, family: Family, start: Models | str) -> int:
    if not parameters.merges:
        return int(parameters.n_clusters)
    if isinstance(start, Models) or parameters.n_components != "auto":
        return start.k if isinstance(start, Models) else int(parameters.n_components)
    k = 1 if parameters.n_clusters == "auto" else parameters.n_clusters
    return max(int(np.clip(SHAPE_NUMBERS // family.shape_size, FEWEST_COMPONENTS, MOST_COMPONENTS)), 3 * k)


def component_count(
    data: FitData, parameters: Parameters, family: Family, start: Models | str, most: int
) -> int:
    if parameters.merges and data.scanned.n_rows == 1:
        raise ValueError("X has only one row (n_samples=1), and a cluster needs some spread.")
    if not parameters.merges or isinstance(start, Models) or parameters.n_components != "auto":
        return most
    k, alpha = 1 if parameters.n_clusters == "auto" else parameters.n_clusters, parameters.setting(1).alpha
    require_rows(data.scanned, k, alpha)
    return max(k, min(most, _components_for(data, family, k, alpha)))


def merged(model: Model, data: FitData, init: Any) -> Model:
    spacings = np.zeros(model.schema.n_features)
    spacings[model.schema.varying] = value_spacings(data.pilot.values[:, : len(model.schema.varying)])
    model, k = replace(model, spacings=spacings), model.parameters.n_clusters
    used, groups = model.components.weights[0] > 0, np.zeros(model.components.k, np.int32)
    is_warm = isinstance(init, Model) and init.clusters is not None and k in ("auto", init.n_clusters)
    if is_warm and len(set(init.clusters[used])) == init.n_clusters:
        clusters = init.clusters
    else:
        groups[used] = group_components(advice.peaks(model), None if k == "auto" else int(k))
        clusters = (
            np.argsort(-np.bincount(groups, model.sizes), kind="stable").argsort()[groups].astype(np.int32)
        )
    return replace(model, clusters=clusters)


def _components_for(data: FitData, family: Family, n_clusters: int, alpha: float) -> int:
    """As many components as the rows can determine, and more as the cube root of their number."""
    n, p = data.scanned.n_usable * (1 - alpha), family.p
    n_distinct = len(np.unique(data.pilot.thinned(max(4096, 8 * n_clusters)).values + 0.0, axis=0))
    # A family with few parameters is soon determined, but its centres are noisy all the same in many columns.
    determined = n // (ROWS_MARGIN * max(family.fewest_rows, min(p + 1, ALL_COLUMNS)))
    few = min(max(FEWEST_COMPONENTS, 2 * n_clusters), n // (2 * min(p + 1, ALL_COLUMNS)))
    return int(min(max(2 * n ** (1 / 3), 3 * n_clusters), max(determined, few), n_distinct // 2))
