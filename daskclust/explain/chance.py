"""The one test of whether a difference between two samples is more than chance.

The *evidence* of a difference is the log of the likelihood ratio between "each sample has its own
value" and "they share one". Chance takes it above t with a probability of about 2 exp(-t) at most
(Chernoff), also for rare values. Differences that are tested together share one allowance for
false alarms (Bonferroni), so each of m differences needs an evidence above log(2m / allowance).

A change is measured in standard deviations, and is given as 0 if it may be chance.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import rel_entr

from daskclust.maths.records import Array

# Chance alone shows a change among the differences of one test with at most this probability.
FALSE_ALARMS = 0.003
# A smaller change is not worth telling. By this much, 50% differs from 60%, and 10% from 17%.
SMALLEST_EFFECT = 0.2


class SampleShares(NamedTuple):
    """Some shares, and the number of rows among which each was counted."""

    shares: Array | float
    n_rows: Array | float


def share_changes(before: SampleShares, now: SampleShares) -> Array:
    """The change in each share, as Cohen's h with its sign; 0 where it may be chance."""
    old = np.clip(before.shares, 0, 1)
    new = np.clip(now.shares, 0, 1)
    pooled = (old * before.n_rows + new * now.n_rows) / np.maximum(before.n_rows + now.n_rows, 1)
    pooled = np.clip(pooled, 1e-12, 1 - 1e-12)
    evidence = before.n_rows * divergence(old, pooled) + now.n_rows * divergence(new, pooled)
    steps = 2 * (np.arcsin(np.sqrt(new)) - np.arcsin(np.sqrt(old)))
    return np.where(_is_beyond_chance(evidence), steps, 0.0)


def mean_changes(steps: Array, n_before: Array | float, n_now: Array | float) -> Array:
    """The `steps` between two samples' means, in standard deviations; 0 where it may be chance."""
    evidence = steps**2 / (2 * (1 / n_before + 1 / n_now))
    return np.where(_is_beyond_chance(evidence), steps, 0.0)


def least_evidence(n_differences: int) -> float:
    """The evidence above which one of so many differences is more than chance."""
    return float(np.log(2 * max(n_differences, 1) / FALSE_ALARMS))


def divergence(share: Array, other: Array) -> Array:
    """The relative entropy between two coins that show heads with these chances."""
    return rel_entr(share, other) + rel_entr(1 - share, 1 - other)


def _is_beyond_chance(evidence: Array) -> Array:
    return evidence > least_evidence(evidence.size)
