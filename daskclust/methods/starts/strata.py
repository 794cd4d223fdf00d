"""Small samples on which to search, cut from a larger one.

A uniform sample would miss a rare cluster, and would hold more or fewer far outliers than their share. So rows
are drawn at even steps from a list that is sorted by cluster and by fit, and badly fitted rows are favoured.
"""

from dataclasses import replace

import numpy as np

from daskclust.engine.data import FitData
from daskclust.engine.in_memory import InMemoryRows
from daskclust.engine.plusplus import too_few_distinct
from daskclust.families.base import Family
from daskclust.maths.records import HUGE, Array, ModelBatch, Setting, centers_only
from daskclust.methods.starts.seeds import seed

FEWEST_FAR_ROWS = 2000  # so that a cluster of a thousandth, among the trimmed rows, gets some tens
# Under trimming the bulk is not far inside the cut, so it takes a high power to favour the rest.
FAR_POWER = 8


class Strata:
    """Rows in the order of their clusters and scores under one model. The trimmed rows come last."""

    @np.errstate(all="ignore")
    def __init__(self, rows: InMemoryRows, model: ModelBatch, family: Family) -> None:
        found, kept = rows.assign(model, family)
        self.rows, self.alpha, self.trimmed_share = rows, model.alpha, 1 - kept[0] / rows.weights
        loss, trimmed = np.minimum(found.scores.max() - found.scores[0], HUGE), kept[0] == 0
        within = (
            np.log1p(loss / (np.median(loss[:: max(len(loss) // 1024, 1)]) or 1.0)).clip(max=999)
            / 1000
        )
        self.order = np.argsort(np.where(trimmed, model.k, found.labels[0]) + within, kind="stable")
        if model.alpha[0] and (
            cap := loss[~trimmed].max()
        ):  # or else outliers would take every place
            loss = np.minimum(loss / cap, 1) ** FAR_POWER
        self.far = rows.weights * loss

    def draw(self, size: int, rng: np.random.Generator, margin: float | None) -> InMemoryRows:
        """About `size` rows and some badly fitted ones, with weights that stand for all.

        They trim the weight of `margin` typical rows more than their source. With None, they trim just what they
        have of the rows that the model trims.
        """
        rows, n_far = self.rows, max(size // 3, FEWEST_FAR_ROWS)
        if size + n_far >= len(rows):
            return rows
        inclusion = np.minimum(rows.weights * (size / rows.total) + _capped(self.far, n_far), 1)
        steps = np.floor(inclusion[self.order].cumsum() + rng.random())
        at = np.sort(self.order[np.diff(steps, prepend=0) > 0])
        some = rows.take(at, rows.weights[at] / inclusion[at])
        if margin is None:
            return some.trimming(some.weights @ self.trimmed_share[at], self.alpha)
        return replace(some, extra_trim=rows.extra_trim + margin * rows.total / size)


def stratified(data: FitData, setting: Setting, family: Family, rng: np.random.Generator) -> Strata:
    """The pilot in the order of rough centres."""
    rows = _with_distinct(data, data.pilot_rows(setting.alpha), setting.k)
    few = InMemoryRows.of(data.pilot.thinned(max(2048, 3 * setting.k)))
    centers = few.points(family)[seed(few, setting.k, setting.alpha, family, rng)].astype(float)
    return Strata(rows, centers_only(centers[None], setting.alpha), family.as_centers())


def _with_distinct(data: FitData, rows: InMemoryRows, k: int) -> InMemoryRows:
    """Add to `rows` what they lack of k distinct ones, or say that the data has no more."""
    if rows.has_distinct(k):
        return rows
    if rows.complete:
        raise ValueError(too_few_distinct(len(np.unique(rows.values + 0.0, axis=0)), k))
    centers, numbers = data.exact_seeds(k, None)
    numbers, at = np.unique(np.concatenate([rows.row_numbers, numbers]), return_index=True)
    weights = np.concatenate([rows.weights, np.full(k, rows.weights.min())])
    return replace(
        rows,
        values=np.concatenate([rows.values, centers])[at],
        weights=weights[at],
        row_numbers=numbers,
    )


def _capped(chances: Array, count: int) -> Array:
    """Probabilities in proportion to `chances` that add up to about `count`. One huge chance takes one place."""
    certain = np.zeros(len(chances), bool)
    for _ in range(8):
        rest = np.where(certain, 0.0, chances)
        probabilities = rest * (max(count - certain.sum(), 0) / (rest.sum() or 1.0))
        if probabilities.max() <= 2:
            break
        certain |= probabilities >= 1
    return np.where(certain, 1.0, probabilities)
