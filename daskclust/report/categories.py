"""The clusters in the columns that hold categories, from counts of all the rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from daskclust.explain.digest import Digest
from daskclust.maths.records import TRIMMED

MOST_COLUMNS, MOST_VALUES = 30, 12
ENRICHED = 1.5  # times its overall share: a value that is this common in a cluster is marked
STANDARD_ERRORS = 3  # within which a difference may be chance


@dataclass(frozen=True)
class Shares:
    """One column. Its tables have a row for each label, and "overall" means in all the clusters together."""

    name: Any
    shares: Any  # of each value, among the known values
    overall: Any
    gains: Any  # each share less that in the other clusters; 0 where the difference may be chance
    missing: Any  # the share of the rows that have no value
    overall_missing: float

    @property
    def values(self) -> list[str]:
        """Those that are listed. The share of the second of two values says that of the first."""
        if len(self.overall) == 2:
            return [self.overall.index[1]]
        listed = self.shares.max().nlargest(MOST_VALUES).index
        return [value for value in self.overall.index if value in listed]

    def is_enriched(self, label: int, value: str) -> bool:
        least = min(ENRICHED * self.overall[value], (1 + self.overall[value]) / 2)
        return bool(self.gains.at[label, value] > 0 and self.shares.at[label, value] >= least)


def by_category(digest: Digest) -> list[Shares]:
    """The model's categories and the kept ones, those that differ most between the clusters first."""
    found = []
    for name, counts in digest.categories.items():
        known = counts.drop(columns="", errors="ignore")
        clustered, n_known = known.drop(TRIMMED, errors="ignore"), known.sum(axis=1)
        if not 1 < known.shape[1] <= digest.n_rows / 2 or not (total := clustered.to_numpy().sum()):
            continue  # a constant, or the keys of a small table
        shares, overall = known.div(n_known, axis=0), clustered.sum() / total
        errors = np.sqrt(np.outer(1 / n_known.clip(lower=1), overall * (1 - overall)))
        gains = (shares - overall).where(
            lambda gain, errors=errors: gain > STANDARD_ERRORS * errors, 0.0
        )
        own_share = clustered.sum(axis=1).reindex(known.index, fill_value=0) / total
        gains = gains.div(1 - own_share, axis=0)
        n_rows = counts.sum(axis=1)
        gaps = 1 - n_known / n_rows, 1 - total / n_rows.drop(TRIMMED, errors="ignore").sum()
        found.append(Shares(name, shares, overall, gains.fillna(0.0), *gaps))
    return sorted(found, key=lambda each: -each.gains.max(axis=1).sum())[:MOST_COLUMNS]
