"""Ways out of a local optimum.

Concentration steps only ever move a boundary. Each move here changes many labels at once, and the M-step
turns the edited labels into a new start. Labels mean the same in every family, so the moves serve them all.
"""

from copy import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from daskclust.engine.concentration import converge
from daskclust.engine.in_memory import InMemoryRows
from daskclust.families.base import Family
from daskclust.maths.axes import long_axis
from daskclust.maths.records import Array, ModelBatch
from daskclust.methods.starts.seeds import estimate, standardised
from daskclust.methods.starts.trial_clusters import add_trial_clusters

DECISIVE_RATIO = (
    4  # of loss to gain; both are estimated from a few steps, so a smaller one proves nothing
)


@dataclass
class Draft:
    """One model's labels, while they are edited."""

    centers: Array
    labels: Array
    kept: Array
    scores: Array
    gaps: Array
    split_gains: Array

    def members(self, *clusters: int) -> Array:
        return np.flatnonzero(
            ((self.labels == clusters[0]) | (self.labels == clusters[-1])) & (self.kept > 0)
        )

    @np.errstate(over="ignore", invalid="ignore")
    def utility(self, trimmed: bool) -> Array:
        """What the objective would lose without each cluster. A row can at worst fall to the cut."""
        kept = self.kept > 0
        loss = np.fmin(self.gaps, self.scores - self.scores[kept].min()) if trimmed else self.gaps
        return np.bincount(
            self.labels[kept], np.nan_to_num(self.kept[kept] * loss[kept]), len(self.centers)
        )


class Mover:
    """Makes new starts from good models."""

    def __init__(self, rows: InMemoryRows, family: Family, rng: np.random.Generator) -> None:
        self.rows, self.family, self.rng = rows, family, rng
        self.points = standardised(rows.points(family), family.scale)
        self.fewest = family.fewest_rows

    def spawn(self) -> Self:
        """A mover for another thread, with random numbers of its own."""
        other = copy(self)
        other.rng = self.rng.spawn(1)[0]
        return other

    def may_hide_clusters(self, alpha: float) -> bool:
        """Whether a rare cluster is likely to have been passed over by the seeds."""
        return bool(alpha) or not self.family.tuning.seeds_find_rare_clusters

    def shake(self, parents: ModelBatch, count: int) -> ModelBatch:
        """Re-estimate from a random part of the rows, which frees those near boundaries and near the cut."""
        models, drafts = self._drafts(parents, count)
        for draft in drafts:
            n, k = len(draft.kept), len(draft.centers)
            share = self._between(min(3 * k * self.fewest / n, 0.3), 0.9)
            dropped = self.rng.random(n) > share
            if (
                self.rng.random() < 0.5
            ):  # disturb one cluster, and leave what is good about the rest
                dropped &= draft.labels == self.rng.integers(k)
            before = np.bincount(draft.labels, draft.kept, k)
            after = np.bincount(draft.labels, draft.kept * ~dropped, k)
            factor = np.divide(before, after, out=np.ones(k), where=after > 0)
            draft.kept = np.where(
                dropped & (after > 0)[draft.labels], 0.0, draft.kept * factor[draft.labels]
            )
        return self._estimate(models, drafts)

    def relocate(self, parents: ModelBatch, count: int) -> ModelBatch:
        """Take one cluster, most often the least useful, and put it somewhere else."""
        models, drafts = self._drafts(parents, count, splitting=True)
        for draft, alpha in zip(drafts, models.alpha, strict=True):
            order = np.argsort(draft.utility(alpha > 0))
            j = order[int(len(order) * self.rng.random() ** 2.5)]
            if self.rng.random() < 0.25 and models.k > 1:
                apart = cdist(
                    draft.centers[[j]] / self.family.scale, draft.centers / self.family.scale
                )[0]
                apart[j] = np.inf
                self._split(draft, int(apart.argmin()), j)
            else:
                draft.kept[draft.labels == j] = 0
                self._place(draft, [j], alpha)
        return self._estimate(models, drafts)

    def replace_least_useful(self, parents: ModelBatch, count: int) -> ModelBatch:
        """Do without the least useful cluster of one parent, then add the best of many trial clusters."""
        parent = parents[self.rng.integers(len(parents))]
        return self.add_best_trials(
            converge(self.rows, self.shrink(parent, 1), self.family, 4, 1e-4).proposal, count
        )

    def cannot_improve(self, model: ModelBatch) -> bool:
        """Whether losing any one cluster costs far more than a new one gains, so that no move can pay."""
        if model.k == 1:
            return False
        best = converge(self.rows, model, self.family, 3, 1e-4)
        fewer = converge(self.rows, self.shrink(best.models, 1), self.family, 5, 1e-4)
        grown = ModelBatch.join(
            [self.add_best_trials(best.models, 2), self.grow(best.models, 2, 1)]
        )
        more = converge(self.rows, grown, self.family, 4, 1e-4)
        least = self.family.tuning.least_gain * self.family.objective_unit(
            best.objective[0], self.rows.total
        )
        gained = max(more.objective.max() - best.objective[0], least)
        return bool(best.objective[0] - fewer.objective[0] > DECISIVE_RATIO * gained)

    def add_best_trials(self, parent: ModelBatch, count: int) -> ModelBatch:
        """Add one cluster, the best of many trials."""
        return add_trial_clusters(self.rows, self.points, parent, self.family, count, self.rng)

    def grow(self, parents: ModelBatch, count: int, more: int) -> ModelBatch:
        """Add `more` clusters."""
        k = parents.k
        models, drafts = self._drafts(parents, count, more, splitting=True)
        for draft, alpha in zip(drafts, models.alpha, strict=True):
            self._place(draft, list(range(k, k + more)), alpha)
        return self._estimate(models, drafts)

    def breathe(self, parents: ModelBatch, count: int, depth: int) -> ModelBatch:
        """Add clusters, let them settle, and remove as many of the least useful (Fritzke 2020)."""
        grown = converge(self.rows, self.grow(parents, count, depth), self.family, 8, 1e-3).proposal
        return self.shrink(grown, depth)

    def shrink(self, grown: ModelBatch, fewer: int) -> ModelBatch:
        """Remove the `fewer` least useful clusters."""
        _, drafts = self._drafts(grown, len(grown))
        survivors = []
        for draft, alpha in zip(drafts, grown.alpha, strict=True):
            utility, centers = draft.utility(alpha > 0), draft.centers / self.family.scale
            alive = np.ones(grown.k, bool)
            for _ in range(fewer):
                j = np.flatnonzero(alive)[utility[alive].argmin()]
                alive[j] = False
                # Each of two close clusters looks useless, but only while the other is there.
                utility[np.flatnonzero(alive)[cdist(centers[[j]], centers[alive]).argmin()]] = (
                    np.inf
                )
            survivors.append(np.flatnonzero(alive))
        models = grown.clusters(np.array(survivors))
        weights = models.weights + ~models.weights.any(axis=1, keepdims=True)
        return replace(models, weights=weights / weights.sum(axis=1, keepdims=True))

    def _place(self, draft: Draft, new: list[int], alpha: float) -> None:
        """Give rows to the clusters `new`: half of a costly cluster, or the neighbourhood of one row."""
        gains = draft.split_gains * np.exp(
            self.rng.normal(size=len(draft.split_gains)) * self.rng.random()
        )
        targets = np.argsort(
            -np.where(np.bincount(draft.labels, draft.kept, len(gains)) > 0, gains, -1)
        )
        for j, target in zip(new, targets, strict=False):
            odds = (0.5 if self.may_hide_clusters(alpha) else 0.2) / len(new) ** 0.5
            if self.rng.random() < odds or not draft.kept.any():
                self._start_near_row(draft, j, alpha)
            else:
                self._split(draft, target, j)

    def _split(self, draft: Draft, old: int, new: int) -> None:
        """Share the rows of two clusters between them, on either side of a random plane."""
        members = draft.members(old, new)
        if len(members) < 2:
            return
        points = self.points[members] - self.points[members].mean(axis=0)
        along = points @ long_axis(
            points, self.rng.normal(size=points.shape[1]), int(self.rng.integers(6))
        )
        place = 0.0 if self.rng.random() < 0.6 else along[self.rng.integers(len(along))]
        draft.labels[members] = np.where(along > place, new, old)
        draft.centers[new] = draft.centers[old]

    def _start_near_row(self, draft: Draft, new: int, alpha: float) -> None:
        """Start a cluster around one row, most often one of the worst."""
        n, rng = len(self.points), self.rng
        pool = np.arange(n)
        if rng.random() < 0.6:
            worst = max(int((draft.kept < self.rows.weights).sum()) if alpha else 0, n // 20, 1)
            pool = np.argpartition(draft.scores, worst - 1)[:worst]
        anchor, size = (
            rng.choice(pool),
            self._between(self.fewest, max(n / len(draft.centers), self.fewest)),
        )
        size = min(round(size), n)
        near = np.argpartition(cdist(self.points[[anchor]], self.points)[0], size - 1)[:size]
        draft.labels[near], draft.kept[near] = new, self.rows.weights[near]
        draft.centers[new] = self.rows.points(self.family)[anchor]

    def _drafts(
        self, parents: ModelBatch, count: int, more: int = 0, splitting: bool = False
    ) -> tuple[ModelBatch, list[Draft]]:
        """Copies of the parents in turn, with room for `more` clusters."""
        parents = parents[np.arange(min(len(parents), count))]
        found, kept = self.rows.assign(parents, self.family)
        which = np.arange(count) % len(parents)
        models = parents[which].clusters(
            np.tile(np.arange(parents.k + more) % parents.k, (count, 1))
        )
        self.rows.charge(count * (150_000 + len(self.rows) * (40 + 3 * self.points.shape[1])))
        gains = [
            self.family.split_gains(self.points, *each, parents.k) if splitting else np.empty(0)
            for each in zip(found.labels, kept, found.scores, strict=True)
        ]
        return models, [
            Draft(
                centers,
                found.labels[i].copy(),
                kept[i].copy(),
                found.scores[i],
                found.gaps[i],
                gains[i],
            )
            for centers, i in zip(models.centers, which, strict=True)
        ]

    def _estimate(self, models: ModelBatch, drafts: list[Draft]) -> ModelBatch:
        labels, kept = np.array([d.labels for d in drafts]), np.array([d.kept for d in drafts])
        return estimate(self.rows, models, labels, kept, self.family)

    def _between(self, low: float, high: float) -> float:
        return float(low * (high / low) ** self.rng.random())
