"""A quick proof that some rows would get no note on drift, which spares most calls the full test.

A share is told of only if its change is both large and beyond chance. So there is a range around
each fitted share in which nothing is told, and rows whose shares all lie in theirs are alike. Rows
that fail this may still be alike; `drift_notes` then decides.
"""

from dataclasses import dataclass
from functools import reduce
from math import sqrt
from operator import add
from typing import NamedTuple, Self

import numpy as np

from daskclust.explain.chance import SMALLEST_EFFECT, divergence, least_evidence
from daskclust.explain.drift import ordinary_trimming
from daskclust.explain.histograms import count_reaching
from daskclust.maths.records import Array
from daskclust.model.model import Model
from daskclust.model.reference import N_BINS, Reference


class _Ranges(NamedTuple):
    """Fitted shares, and how far each may move without a note."""

    shares: Array
    # A step up to this is too small to tell of.
    small_steps: Array
    # A step up to this, over the root of the number of new rows, may be chance.
    chance_steps: Array
    least_evidence: float

    @classmethod
    def of(cls, shares: Array, n_tested: int) -> Self:
        """The ranges of shares that are among `n_tested` in one call of `share_changes`."""
        # Cohen's h is twice the difference between these angles.
        angles = np.arcsin(np.sqrt(shares))
        lowest = np.sin((angles - SMALLEST_EFFECT / 2).clip(min=0)) ** 2
        highest = np.sin((angles + SMALLEST_EFFECT / 2).clip(max=np.pi / 2)) ** 2
        small_steps = np.minimum(shares - lowest, highest - shares).clip(min=0)
        limit = least_evidence(n_tested)
        # A step's divergence is at most step² / (share (1 - share)).
        chance_steps = np.sqrt(limit * shares * (1 - shares))
        return cls(shares, small_steps, chance_steps, limit)

    def hold(self, counts: Array, n_rows: int) -> bool:
        """Whether these counts among `n_rows` all lie in their ranges."""
        shares = counts / n_rows
        allowed = np.maximum(self.small_steps, self.chance_steps / sqrt(n_rows))
        is_doubtful = abs(shares - self.shares) > allowed
        if not np.count_nonzero(is_doubtful):
            return True
        # The evidence would be this much if the fitted shares were exact, and so is no more.
        most_evidence = n_rows * divergence(shares[is_doubtful], self.shares[is_doubtful])
        return bool(most_evidence.max() <= self.least_evidence)


@dataclass(frozen=True)
class Likeness:
    """The ranges of a model's columns, of its clusters and of its trimmed share."""

    reference: Reference
    columns: _Ranges
    clusters: _Ranges
    most_trimmed: float

    @classmethod
    def of(cls, model: Model) -> Self | None:
        """Returns None for a model whose rows need more than their numbers to be judged."""
        reference = model.reference
        if reference is None or model.schema.categories or model.schema.wild_values:
            return None
        # These are the shares of `count_reaching`. The first is 1, so a missing cell is outside.
        reaching = reference.counts.reshape(-1, N_BINS)[:, ::-1].cumsum(axis=1)[:, ::-1].T
        columns = _Ranges.of(reaching / reaching[0], len(reference.counts))
        clusters = _Ranges.of(model.cluster_sizes / model.cluster_sizes.sum(), model.n_clusters)
        return cls(reference, columns, clusters, ordinary_trimming(model))

    def is_plain(self, parts: list[Array], by_label: Array) -> bool:
        """Whether the rows in these parts surely get no note. `by_label` is as in `RowCounts`."""
        n_rows = sum(map(len, parts))
        n_trimmed = by_label.item(0)
        if n_trimmed > self.most_trimmed * n_rows or by_label.sum() < n_rows:
            return False
        if not self.clusters.hold(by_label[1:], n_rows - n_trimmed):
            return False
        n_reaching = reduce(add, [count_reaching(self.reference, rows) for rows in parts])
        return self.columns.hold(n_reaching, n_rows)
