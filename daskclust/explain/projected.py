"""What is said only of a fit on wide sparse rows, which sees them through a projection."""

import numpy as np
from scipy import sparse

from daskclust.common.messages import Parameter
from daskclust.explain.notes import Kind, Note
from daskclust.maths.records import Array
from daskclust.model.parameters import Parameters
from daskclust.model.projection import Projection

# Totals vary widely if their ninth decile is this many times their first.
UNEVEN_TOTALS = 2.0
# A row lies outside the axes if they hold less than this share of its length.
LEAST_HELD = 0.1
# Such rows get a note if they are more than this share of all.
MOST_OUTSIDE = 0.05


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
        f"{share:.0%} of the rows have only rare columns, such as rare words. A fit with no k sees "
        "wide rows along a few axes, which hardly hold those columns. "
        "Such rows gather in mixed clusters, often the largest, whose names say little. "
        "K-means with a k uses every column.",
    )
