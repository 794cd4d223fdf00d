"""Names such as "flowers, leaves, shrub", for clusters of sparse rows, as of words or genes.

Most rows of a cluster lack any one such column, so none is "high" in the usual row.
"""

import numpy as np

from daskclust.explain.columns import column_titles
from daskclust.maths.records import Array
from daskclust.model.model import Model

# A cluster is named by at most this many columns.
NAME_COLUMNS = 3
# A column is in a name only if it sets the cluster apart this share as well as the first does.
LEAST_OF_FIRST = 0.05


def is_named_by_terms(model: Model) -> bool:
    """Whether the rows are wide and sparse. Only such rows get a projection."""
    return model.schema.is_sparse or model.schema.projection is not None


def telling_columns(model: Model, clusters: Array) -> dict[int, list[str]]:
    """For each of `clusters`, the columns in which it lies farthest above the others."""
    projection = model.schema.projection
    if projection is None:
        titles = column_titles(model)
    else:
        titles = [projection.column_name(column) for column in projection.used.tolist()]
    sizes = model.cluster_sizes
    total = sizes @ model.centers
    names_of = {}
    for j in clusters.tolist():
        n_others = sizes.sum() - sizes[j]
        if n_others <= 0:
            continue
        others = (total - sizes[j] * model.centers[j]) / n_others
        pair = np.array([model.centers[j], others])
        if projection is not None:
            pair = projection.in_used_columns(pair)
        names_of[j] = [titles[column] for column in _strongest(_leads(*pair))]
    return names_of


def _leads(center: Array, others: Array) -> Array:
    """How far the centre lies above the others, times the share of its value which that is.

    By the difference alone, the columns that are large in every row would name every cluster.
    """
    excess = (center - others.clip(0)).clip(0)
    return np.divide(excess**2, center, out=np.zeros(len(center)), where=excess > 0)


def _strongest(leads: Array) -> Array:
    strong = np.flatnonzero(leads > LEAST_OF_FIRST * leads.max())
    return strong[np.argsort(-leads[strong], kind="stable")[:NAME_COLUMNS]]
