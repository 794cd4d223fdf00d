"""The clusters in the columns that hold categories, from counts of all the rows."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from daskclust.explain.digest import Digest
from daskclust.maths.records import TRIMMED

if TYPE_CHECKING:
    import pandas as pd

# The page describes at most this many categories.
MOST_CATEGORIES = 30
# It lists at most this many values of each.
MOST_VALUES = 12
# A value is marked in a cluster that has this many times its overall share.
ENRICHED = 1.5
# A share that is within this many standard errors of the overall one sets no cluster apart.
STANDARD_ERRORS = 3


@dataclass(frozen=True)
class CategoryShares:
    """One category, with a line for each label. "Overall" means in all the clusters together.

    Attributes
    ----------
    name : str
    shares : pandas.DataFrame
        The share of each value, among the label's known values.
    overall : pandas.Series
        The same, overall.
    gains : pandas.DataFrame
        Each share less that in the other clusters; 0 unless it is clearly higher.
    missing : pandas.Series
        The share of each label's rows that have no value.
    overall_missing : float
    """

    name: Hashable
    shares: "pd.DataFrame"
    overall: "pd.Series"
    gains: "pd.DataFrame"
    missing: "pd.Series"
    overall_missing: float

    @property
    def listed_values(self) -> list[str]:
        """The values that are commonest in some cluster. Of two, the second says all there is."""
        if len(self.overall) == 2:
            return [self.overall.index[1]]
        commonest = self.shares.max().nlargest(MOST_VALUES).index
        return [value for value in self.overall.index if value in commonest]

    @property
    def n_values(self) -> int:
        """The number of distinct values, listed or not."""
        return len(self.overall)

    @property
    def separation(self) -> float:
        """How much the clusters differ: the sum of each one's largest gain."""
        return self.gains.max(axis=1).sum()

    def has(self, label: int) -> bool:
        """Whether the rows with this label were counted."""
        return label in self.shares.index

    def is_enriched(self, label: int, value: str) -> bool:
        """Whether a value is much commoner among the rows with this label than overall."""
        overall = self.overall[value]
        # A value that is common already needs only to come halfway to all the rows.
        least = min(ENRICHED * overall, (1 + overall) / 2)
        return bool(self.gains.at[label, value] > 0 and self.shares.at[label, value] >= least)


def category_shares(digest: Digest) -> list[CategoryShares]:
    """The model's categories and the kept ones. Those in which the clusters differ come first."""
    categories = []
    for name, counts in digest.categories.items():
        known = counts.drop(columns="", errors="ignore")
        # With one value a column is a constant, and with very many it is a small table's key.
        is_category = 1 < known.shape[1] <= digest.n_rows / 2
        if is_category and _in_clusters(known).to_numpy().any():
            categories.append(_shares(name, known, n_rows=counts.sum(axis=1)))
    categories.sort(key=lambda category: -category.separation)
    return categories[:MOST_CATEGORIES]


def _in_clusters(table: "pd.DataFrame | pd.Series") -> "pd.DataFrame | pd.Series":
    return table.drop(TRIMMED, errors="ignore")


def _shares(name: Hashable, known: "pd.DataFrame", n_rows: "pd.Series") -> CategoryShares:
    """`known` counts the rows by label and value. `n_rows` also counts those with no value."""
    n_known = known.sum(axis=1)
    total = _in_clusters(n_known).sum()
    shares = known.div(n_known, axis=0)
    overall = _in_clusters(known).sum() / total

    excess = shares - overall
    errors = np.sqrt(np.outer(1 / n_known.clip(lower=1), overall * (1 - overall)))
    clear_excess = excess.where(excess > STANDARD_ERRORS * errors, 0.0)
    # The overall share includes the cluster's own rows. This division leaves the others' alone.
    share_of_total = _in_clusters(n_known).reindex(known.index, fill_value=0) / total
    gains = clear_excess.div(1 - share_of_total, axis=0).fillna(0.0)
    return CategoryShares(
        name,
        shares,
        overall,
        gains,
        missing=1 - n_known / n_rows,
        overall_missing=1 - total / _in_clusters(n_rows).sum(),
    )
