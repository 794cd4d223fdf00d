"""The clusters in the kept columns that hold categories."""

from typing import NamedTuple

import numpy as np

from daskclust.explain.digest import Digest
from daskclust.maths.records import TRIMMED

MOST_COLUMNS, MOST_VALUES = 6, 3
ENRICHED = 1.5  # times its share of all the rows: a value that is this common in a cluster is marked


class Value(NamedTuple):
    text: str
    share: float  # of the cluster's rows
    overall: float  # of all the rows

    @property
    def enriched(self) -> bool:
        return self.share >= min(ENRICHED * self.overall, (1 + self.overall) / 2) > self.overall


def by_category(digest: Digest, clusters: list[int]) -> dict[str, dict[int, list[Value]]]:
    """For each kept column of categories, the commonest values in each cluster and among the trimmed rows."""
    found: dict[str, dict[int, list[Value]]] = {}
    for name, counts in digest.categories.items():
        if not 1 < counts.shape[1] <= digest.n_rows / 2:  # a constant, or the keys of a small table
            continue
        overall = counts.sum().to_numpy() / counts.to_numpy().sum()
        found[name] = {}
        for j in counts.index.intersection([*clusters, TRIMMED]):
            shares = counts.loc[j].to_numpy() / counts.loc[j].sum()
            commonest = np.argsort(-shares, kind="stable")[: min(MOST_VALUES, np.count_nonzero(shares))]
            found[name][j] = [Value(counts.columns[a], shares[a], overall[a]) for a in commonest]
    return dict(list(found.items())[:MOST_COLUMNS])
