"""Ways out of a local optimum.

Concentration steps only ever move a boundary. Each move here changes many labels at once, and the
M-step turns the edited labels into a new start. Labels mean the same in every family, so the moves
serve them all. A move takes its `parents` in turn, until it has made `count` starts.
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
from daskclust.methods.starts.trial_clusters import (
    WORST_ANCHOR_SHARE,
    add_trial_clusters,
    n_worst_rows,
)

# This share of relocations pools a cluster with its nearest neighbour, and splits the two anew.
RESPLIT_SHARE = 0.25
# This share of splits goes through the mean of the rows. The others go through a random row.
EVEN_SPLIT_SHARE = 0.6


@dataclass
class _Draft:
    """One model's labels, while a move edits them."""

    alpha: float
    centers: Array  # (k, p) The M-step sums about these. They are a view of the start's centres.
    labels: Array  # (n,)
    kept: Array  # (n,) This is the weight that each row keeps after trimming.
    scores: Array  # (n,) These are the parent's, and edits do not change them.
    margins: Array  # (n,) Each row's cluster leads its second by this much, in the parent.
    split_gains: Array  # This has an entry for each of the parent's clusters, or is empty.

    @property
    def k(self) -> int:
        return len(self.centers)

    def sizes(self, k: int) -> Array:
        """Return the kept weight of each of the first k clusters."""
        return np.bincount(self.labels, self.kept, k)

    @np.errstate(over="ignore", invalid="ignore")
    def utilities(self) -> Array:
        """Return what the objective would lose without each cluster."""
        is_kept = self.kept > 0
        losses = self.margins
        if self.alpha > 0:
            # A row that loses its cluster can be trimmed, so at worst it falls to the cut.
            losses = np.fmin(losses, self.scores - self.scores[is_kept].min())
        weighted_losses = self.kept[is_kept] * losses[is_kept]
        if not np.isfinite(weighted_losses).all():
            weighted_losses = np.nan_to_num(weighted_losses)
        return np.bincount(self.labels[is_kept], weighted_losses, self.k)


class Mover:
    """Makes new starts from good models."""

    def __init__(self, rows: InMemoryRows, family: Family, rng: np.random.Generator) -> None:
        self.rows = rows
        self.family = family
        self.rng = rng
        self.points = standardised(rows.points(family), family.scale)
        # The same optima are the parents in round after round, so their split gains are kept.
        self._known_split_gains: dict[int, Array] = {}

    def spawn(self) -> Self:
        """Return a mover for another thread, with random numbers of its own."""
        other = copy(self)
        other.rng = self.rng.spawn(1)[0]
        return other

    def may_miss_rare_clusters(self, alpha: float) -> bool:
        """Tell whether the seeds are likely to have passed over a rare cluster."""
        return alpha > 0 or not self.family.tuning.seeds_find_rare_clusters

    # Moves that keep the number of clusters

    def shake(self, parents: ModelBatch, count: int) -> ModelBatch:
        """Estimate again from a random part of the rows. That frees rows near a boundary or cut."""
        starts, drafts = self._drafts(parents, count)
        for draft in drafts:
            self._drop_random_rows(draft)
        return self._estimate(starts, drafts)

    def relocate(self, parents: ModelBatch, count: int) -> ModelBatch:
        """Take one cluster, most often the least useful, and put it somewhere else."""
        starts, drafts = self._drafts(parents, count, may_split=True)
        for draft in drafts:
            by_utility = np.argsort(draft.utilities())
            rank = int(draft.k * self.rng.random() ** 2.5)  # The power favours the first ranks.
            moved = by_utility[rank]
            if self.rng.random() < RESPLIT_SHARE and draft.k > 1:
                self._split(draft, self._nearest_cluster(draft, moved), moved)
            else:
                draft.kept[draft.labels == moved] = 0
                self._place(draft, [moved])
        return self._estimate(starts, drafts)

    def replace_least_useful(self, parents: ModelBatch, count: int) -> ModelBatch:
        """Remove the least useful cluster of one parent, and add the best of many trials."""
        parent = parents[self.rng.integers(len(parents))]
        smaller = converge(self.rows, self.shrink(parent, 1), self.family, max_iter=4, tol=1e-4)
        return self.add_best_trials(smaller.proposal, count)

    def breathe(self, parents: ModelBatch, count: int, depth: int) -> ModelBatch:
        """Add `depth` clusters, let them settle, and remove as many (Fritzke 2020)."""
        grown = self.grow(parents, count, depth)
        settled = converge(self.rows, grown, self.family, max_iter=8, tol=1e-3)
        return self.shrink(settled.proposal, depth)

    # Moves that change the number of clusters

    def add_best_trials(self, parent: ModelBatch, count: int) -> ModelBatch:
        """Return up to `count` copies of one model, each with a promising new cluster."""
        return add_trial_clusters(self.rows, self.points, parent, self.family, count, self.rng)

    def grow(self, parents: ModelBatch, count: int, n_added: int) -> ModelBatch:
        """Add `n_added` clusters, which may be at most as many as a parent has."""
        starts, drafts = self._drafts(parents, count, n_added, may_split=True)
        for draft in drafts:
            self._place(draft, list(range(parents.k, parents.k + n_added)))
        return self._estimate(starts, drafts)

    def shrink(self, models: ModelBatch, n_removed: int) -> ModelBatch:
        """Remove the `n_removed` least useful clusters of each model."""
        _, drafts = self._drafts(models, len(models))
        survivors = np.array([self._survivors(draft, n_removed) for draft in drafts])
        smaller = models.clusters(survivors)
        # If only empty clusters are left, they get equal weights.
        has_weight = smaller.weights.any(axis=1, keepdims=True)
        weights = np.where(has_weight, smaller.weights, 1.0)
        return replace(smaller, weights=weights / weights.sum(axis=1, keepdims=True))

    def _survivors(self, draft: _Draft, n_removed: int) -> Array:
        """Return the clusters that are left when the least useful are removed one by one."""
        utilities = draft.utilities()
        centers = draft.centers / self.family.scale
        survivors = np.arange(draft.k)
        for _ in range(n_removed):
            removed = survivors[utilities[survivors].argmin()]
            survivors = survivors[survivors != removed]
            # Each of two close clusters looks useless, but only while the other is there.
            neighbour = survivors[cdist(centers[[removed]], centers[survivors]).argmin()]
            utilities[neighbour] = np.inf
        return survivors

    # Edits of one draft

    def _drop_random_rows(self, draft: _Draft) -> None:
        """Drop some rows, and scale up the others so that each cluster keeps its weight."""
        n = len(draft.labels)
        least_share = min(3 * draft.k * self.family.fewest_rows / n, 0.3)
        staying_share = self._log_uniform(least_share, 0.9)
        is_dropped = self.rng.random(n) > staying_share
        if self.rng.random() < 0.5:
            # Disturbing only one cluster leaves what is good about the rest.
            is_dropped &= draft.labels == self.rng.integers(draft.k)

        sizes_left = np.bincount(draft.labels, np.where(is_dropped, 0.0, draft.kept), draft.k)
        has_rows_left = sizes_left > 0
        is_dropped &= has_rows_left[draft.labels]
        factors = np.ones(draft.k)
        np.divide(draft.sizes(draft.k), sizes_left, out=factors, where=has_rows_left)
        draft.kept = np.where(is_dropped, 0.0, draft.kept * factors[draft.labels])

    def _place(self, draft: _Draft, new_clusters: list[int]) -> None:
        """Give each new cluster some rows: half of a costly cluster, or the rows near one row."""
        # Noise of a random strength makes the drafts of one parent split different clusters.
        n_old = len(draft.split_gains)
        noise = self.rng.normal(size=n_old) * self.rng.random()
        gains = np.where(draft.sizes(n_old) > 0, draft.split_gains * np.exp(noise), -1)
        costliest_first = np.argsort(-gains)

        near_row_odds = 0.5 if self.may_miss_rare_clusters(draft.alpha) else 0.2
        near_row_odds /= len(new_clusters) ** 0.5
        for new, old in zip(new_clusters, costliest_first, strict=False):
            if self.rng.random() < near_row_odds or not draft.kept.any():
                self._start_near_row(draft, new)
            else:
                self._split(draft, old, new)

    def _split(self, draft: _Draft, old: int, new: int) -> None:
        """Share the rows of two clusters between them, on either side of a random plane."""
        in_either = (draft.labels == old) | (draft.labels == new)
        members = np.flatnonzero(in_either & (draft.kept > 0))
        if len(members) < 2:
            return
        points = self.points[members]
        points -= points.sum(axis=0) / len(members)
        # The number of power iterations is random too, so the plane is not always the best one.
        direction = self.rng.normal(size=points.shape[1:])
        n_iterations = int(self.rng.integers(6))
        projections = points @ long_axis(points, direction, n_iterations)
        if self.rng.random() < EVEN_SPLIT_SHARE:
            threshold = 0.0
        else:
            threshold = projections[self.rng.integers(len(members))]
        draft.labels[members] = np.where(projections > threshold, new, old)
        draft.centers[new] = draft.centers[old]

    def _start_near_row(self, draft: _Draft, new: int) -> None:
        """Give the cluster `new` a random number of the rows nearest to one row."""
        n = len(self.points)
        anchor = self._draw_anchor(draft)
        fewest = self.family.fewest_rows
        size = min(round(self._log_uniform(fewest, max(n / draft.k, fewest))), n)
        distances = cdist(self.points[[anchor]], self.points)[0]
        nearest = np.argpartition(distances, size - 1)[:size]
        draft.labels[nearest] = new
        draft.kept[nearest] = self.rows.weights[nearest]
        draft.centers[new] = self.rows.points(self.family)[anchor]

    def _draw_anchor(self, draft: _Draft) -> int:
        """Draw the row about which a new cluster starts. Most often it is a badly fitted one."""
        n = len(self.points)
        if self.rng.random() >= WORST_ANCHOR_SHARE:
            return int(self.rng.integers(n))
        n_trimmed = int((draft.kept < self.rows.weights).sum()) if draft.alpha else 0
        n_worst = n_worst_rows(n, n_trimmed)
        return np.argpartition(draft.scores, n_worst - 1)[self.rng.integers(n_worst)]

    def _nearest_cluster(self, draft: _Draft, cluster: int) -> int:
        centers = draft.centers / self.family.scale
        distances = cdist(centers[[cluster]], centers)[0]
        distances[cluster] = np.inf
        return int(distances.argmin())

    def _log_uniform(self, low: float, high: float) -> float:
        return float(low * (high / low) ** self.rng.random())

    # From models to drafts, and back

    def _drafts(
        self, parents: ModelBatch, count: int, n_added: int = 0, may_split: bool = False
    ) -> tuple[ModelBatch, list[_Draft]]:
        """Return `count` copies of the parents with room for more clusters, and a draft of each."""
        parents = parents[np.arange(min(len(parents), count))]
        assignment, kept = self.rows.assign(parents, self.family)
        self.rows.charge(count * (150_000 + len(self.rows) * (40 + 3 * self.points.shape[1])))

        split_gains = [np.empty(0)] * len(parents)
        if may_split:
            split_gains = [
                self._split_gains(parents[i], assignment.labels[i], kept[i], assignment.scores[i])
                for i in range(len(parents))
            ]

        parent_of_start = np.arange(count) % len(parents)
        # Until a move places them, the added clusters repeat the first ones.
        clusters = np.arange(parents.k + n_added) % parents.k
        starts = parents[parent_of_start].clusters(np.tile(clusters, (count, 1)))
        drafts = [
            _Draft(
                alpha=starts.alpha[i],
                centers=starts.centers[i],
                labels=assignment.labels[parent].copy(),
                kept=kept[parent].copy(),
                scores=assignment.scores[parent],
                margins=assignment.margins[parent],
                split_gains=split_gains[parent],
            )
            for i, parent in enumerate(parent_of_start)
        ]
        return starts, drafts

    def _split_gains(self, parent: ModelBatch, labels: Array, kept: Array, scores: Array) -> Array:
        key = hash(tuple(field.tobytes() for field in vars(parent).values()))
        if key not in self._known_split_gains:
            gains = self.family.split_gains(self.points, labels, kept, scores, parent.k)
            self._known_split_gains[key] = gains
        return self._known_split_gains[key]

    def _estimate(self, starts: ModelBatch, drafts: list[_Draft]) -> ModelBatch:
        labels = np.array([draft.labels for draft in drafts])
        kept = np.array([draft.kept for draft in drafts])
        return estimate(self.rows, starts, labels, kept, self.family)
