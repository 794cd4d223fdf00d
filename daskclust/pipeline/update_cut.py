"""Which rows of a batch are trimmed: those among the worst share alpha of all the rows so far.

The earlier rows are gone, so the model's threshold serves as a running quantile of their scores.
The share alpha of them lies below it, and they are taken to thin out exponentially there. If that
slope is misjudged, the threshold only follows the batches a little faster or more slowly.
"""

from functools import singledispatch
from typing import NamedTuple, Self

import numpy as np

from daskclust.maths.records import Array
from daskclust.model.merged import MergedModel
from daskclust.model.model import Model

# The tail has at least this length, so that rows with one score cause no division by zero.
SHORTEST_TAIL = 1e-300


class BatchCut(NamedTuple):
    """The model's threshold after a batch, and the share of the batch's weight below it."""

    score: float
    share: float


def trims_batches(model: Model) -> bool:
    """Whether any row of a batch could be trimmed."""
    return model.cut.score > -np.inf or _fixed_limit(model) is not None


def batch_cut(model: Model, scores: Array, weights: Array) -> BatchCut:
    """The cut of a batch whose rows have these scores, for a model that `trims_batches`."""
    limit = _fixed_limit(model)
    if limit is not None:
        return BatchCut(model.cut.score, _share(weights, scores < limit))

    tail = _EarlierTail.of(model)
    budget = tail.weight + model.alpha * weights.sum()
    candidates = np.flatnonzero(scores < tail.score_with(budget))
    worst_first = candidates[np.argsort(scores[candidates], kind="stable")]
    ranked_scores = scores[worst_first]
    ranked_weights = weights[worst_first]
    # A row is trimmed if the budget covers its middle.
    middles = tail.weight_below(ranked_scores) + ranked_weights.cumsum() - ranked_weights / 2
    n_trimmed = int(np.count_nonzero(middles <= budget))

    score = tail.score_with(budget - ranked_weights[:n_trimmed].sum())
    if n_trimmed:
        score = max(score, np.nextafter(ranked_scores[n_trimmed - 1], np.inf))
    if n_trimmed < len(ranked_scores):
        score = min(score, ranked_scores[n_trimmed])
    is_trimmed = np.zeros(len(scores), bool)
    is_trimmed[worst_first[:n_trimmed]] = True
    return BatchCut(float(score), _share(weights, is_trimmed))


def alpha_after(model: Model, cut: BatchCut, batch_weight: float) -> float:
    """The model's alpha after a batch. If the data decides it, it is the share trimmed so far."""
    # A model with no threshold trims no new row, so its alpha stays 0.
    if _fixed_limit(model) is None or model.cut.score == -np.inf:
        return model.alpha
    earlier_weight = model.sizes.sum() / (1 - model.alpha)
    return float(np.average([model.alpha, cut.share], weights=[earlier_weight, batch_weight]))


def mean_kept_score(model: Model) -> float:
    """The mean score of the earlier rows that were kept, without the model's offset."""
    family = model.shown_family
    total = family.objective_sign * model.figures[family.figure_names[0]]
    return float(total / model.sizes.sum() - model.offset)


@singledispatch
def _fixed_limit(model: Model) -> float | None:
    """The score below which rows are trimmed whatever their share, if the model has one."""
    return None


@_fixed_limit.register
def _merged_limit(model: MergedModel) -> float | None:
    # A model of format 3 may have no threshold, but far rows are still left out.
    return model.far_score if model.parameters.alpha == "auto" else None


def _share(weights: Array, is_chosen: Array) -> float:
    return 1.0 if is_chosen.all() else float(weights[is_chosen].sum() / weights.sum())


class _EarlierTail(NamedTuple):
    """How the scores of the earlier rows lie around the threshold."""

    threshold: float
    # The weight of the rows below the threshold.
    weight: float
    # The part of that weight which ranks below any new row.
    far_weight: float
    # The rows thin out by the factor e over this difference in score.
    length: float
    # The mean weight of a row.
    row_weight: float

    @classmethod
    def of(cls, model: Model) -> Self:
        row_weight = float(model.sizes.sum() / max(model.n_kept, 1))
        weight = model.alpha * model.counts.n_fitted * row_weight
        # Rows beyond the share alpha were trimmed because they came in a burst of bad ones. Their
        # weight stays in the tail, so that a group which keeps coming is at last let in.
        surplus = model.cut.n_trimmed * row_weight - weight
        far_weight = float(np.clip(surplus, 0, weight))
        # From the threshold to a typical score, the weight below grows from alpha to about all.
        length = abs(mean_kept_score(model) - model.cut.score) / -np.log(model.alpha)
        return cls(model.cut.score, weight, far_weight, max(length, SHORTEST_TAIL), row_weight)

    @np.errstate(over="ignore", invalid="ignore")
    def weight_below(self, scores: Array) -> Array:
        """The weight of the earlier rows below each of the scores."""
        growth = np.exp((scores - self.threshold) / self.length)
        thinned = self.far_weight + (self.weight - self.far_weight) * growth
        return np.where(scores < self.threshold, thinned, self.weight * growth)

    def score_with(self, weight: float) -> float:
        """The score below which the earlier rows have this weight."""
        if weight >= self.weight:
            growth = weight / self.weight
        else:
            # The tail ends with its last row.
            near_weight = max(weight - self.far_weight, self.row_weight / 2)
            growth = near_weight / max(self.weight - self.far_weight, near_weight)
        return float(self.threshold + self.length * np.log(growth))
