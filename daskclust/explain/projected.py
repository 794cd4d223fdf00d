"""What is said only of a fit on wide sparse rows, which sees them through a projection."""

import numpy as np
from scipy import sparse

from daskclust.common.messages import Parameter
from daskclust.explain.notes import Kind, Note
from daskclust.maths.records import Array
from daskclust.model.model import Model
from daskclust.model.parameters import Parameters
from daskclust.model.projection import Projection

# A cluster is named by at most this many columns.
NAME_COLUMNS = 3
# A column is in a name only if it sets the cluster apart this share as well as the first does.
LEAST_OF_FIRST = 0.05
# Totals vary widely if their ninth decile is this many times their first.
UNEVEN_TOTALS = 2.0
# A row lies outside the axes if they hold less than this share of its length.
LEAST_HELD = 0.1
# Such rows get a note if they are more than this share of all.
MOST_OUTSIDE = 0.05


def telling_columns(model: Model, projection: Projection, clusters: Array) -> dict[int, list[str]]:
    """For each of `clusters`, the columns in which it lies farthest above the others."""
    sizes = model.cluster_sizes
    total = sizes @ model.centers
    names_of = {}
    for j in clusters.tolist():
        n_others = sizes.sum() - sizes[j]
        if n_others > 0:
            others = (total - sizes[j] * model.centers[j]) / n_others
            leads = _leads(*projection.in_used_columns(np.array([model.centers[j], others])))
            columns = projection.used[_strongest(leads)].tolist()
            names_of[j] = [projection.column_name(column) for column in columns]
    return names_of


def _leads(center: Array, others: Array) -> Array:
    """How far the centre lies above the others, times the share of its value which that is.

    By the difference alone, the columns that are large in every row would name every cluster.
    """
    excess = (center - others.clip(0)).clip(0)
    return np.divide(excess**2, center, out=np.zeros(len(center)), where=excess > 0)


def _strongest(leads: Array) -> Array:
    best = np.argsort(-leads, kind="stable")[:NAME_COLUMNS]
    return best[leads[best] > LEAST_OF_FIRST * leads.max()]


def axes_sentence(projection: Projection) -> str:
    """What the fit did with the columns."""
    columns = f"{projection.n_columns:,} sparse columns"
    if len(projection.used) < projection.n_columns:
        columns = f"the commonest {len(projection.used):,} of {columns}"
    after = f", after {projection.transform}" if projection.transform else ""
    return f"The fit uses {projection.n_axes} axes of a truncated SVD of {columns}{after}."


def uneven_totals(rows: sparse.csr_array, parameters: Parameters) -> Note | None:
    """Suggest the cosine, if these rows are counts whose totals would decide the distances."""
    values = rows.data[np.isfinite(rows.data)]
    are_counts = (values >= 0).all() and (values == values.round()).all()
    if parameters.metric == "cosine" or not are_counts:
        return None
    totals = rows.sum(axis=1)
    low, high = np.quantile(totals[np.isfinite(totals) & (totals > 0)], [0.1, 0.9])
    if high < UNEVEN_TOTALS * low:
        return None
    return Note.of(
        Kind.UNEVEN_TOTALS,
        f"The rows are counts whose totals vary widely (a tenth are at most {low:,.0f}, and a "
        f"tenth at least {high:,.0f}), so the clusters may follow the totals. "
        "To compare the rows' proportions, set ",
        Parameter("metric", "cosine"),
        ".",
    )


def rows_outside(held_shares: Array) -> Note | None:
    """Say so if the axes miss many rows. They hold these shares of some rows' lengths."""
    share = np.mean(held_shares < LEAST_HELD)
    if share <= MOST_OUTSIDE:
        return None
    return Note.of(
        Kind.OUTSIDE_AXES,
        f"{share:.0%} of the rows have only columns that the axes hardly hold, such as rare words. "
        "They gather in mixed clusters, often the largest, whose names say little. "
        "K-means with a k uses every column.",
    )
