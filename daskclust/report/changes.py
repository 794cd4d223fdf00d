"""The page on what moved: new rows beside what a model holds of the rows of its fit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from daskclust.explain.chance import SMALLEST_EFFECT, SampleShares, mean_changes, share_changes
from daskclust.explain.columns import column_titles, telling_numbers
from daskclust.explain.digest import Digest
from daskclust.explain.formats import as_precise_as
from daskclust.explain.influence import largest_clusters
from daskclust.explain.names import cluster_names
from daskclust.explain.sizes import Sizes
from daskclust.explain.tally import MOST_CLUSTERS, MOST_DESCRIBED
from daskclust.explain.totals import Totals, totals_table
from daskclust.maths.records import TRIMMED, Array
from daskclust.model.model import Model
from daskclust.report.template import fill_template

# A cluster has grown or shrunk if its share has changed by more than this part of itself.
SMALLEST_GROWTH = 0.1
# A spread is estimated from no fewer rows than this.
FEWEST_ROWS = 10
# The page lists at most this many moves of a cluster.
MOST_MOVES = 3


class Move(NamedTuple):
    """A change in one column. Its size is in standard deviations, and has a sign."""

    subject: str
    before: str
    after: str
    size: float


class Change(NamedTuple):
    """One cluster, in the fit and now. Shares are of all the rows, trimmed or not."""

    number: int
    name: str
    size: int
    before: float  # It is NaN if the fit had weights.
    after: float
    is_resized: bool
    moves: list[Move] | None  # It is None if the cluster has too few new rows to tell.

    @property
    def has_changed(self) -> bool:
        """Whether the cluster's share or any of its columns has changed."""
        return bool(self.is_resized or self.moves)

    @property
    def share_step(self) -> float:
        """How far its share has moved, or 0 if that is not known."""
        return float(np.nan_to_num(abs(self.after - self.before)))


class _Part(NamedTuple):
    """What is compared: one cluster, or (with None for `cluster`) all the clusters together."""

    cluster: int | None
    fitted_sizes: Array  # These are the model's sizes, with 0 for the clusters outside the part.
    fitted_center: Array
    new_values: Array  # These are a sample of the part's new rows.


class Comparison(NamedTuple):
    """What a page says of new rows beside the fitted ones."""

    changes: list[Change]
    most_shown: int
    n_changed: int
    overall_moves: list[Move] | None
    trimmed_before: float
    notes: Sequence[str]


def render_changes(
    model: Model,
    digest: Digest,
    inputs: list[str],
    notes: Sequence[str],
    totals: Totals | None = None,
) -> bytes:
    """A page that says only what moved. See `compared`."""
    return fill_template(
        "changes.html.jinja",
        model,
        digest,
        inputs,
        comparison=compared(model, digest, notes),
        totals=None if totals is None else totals_table(model, totals),
    )


def compared(model: Model, digest: Digest, notes: Sequence[str]) -> Comparison:
    """The changes in the `digest` of new rows. `model` is the one from before they came.

    The digest may be made with that model, or with a later one that has its columns and its
    clusters' numbers.
    """
    numbers = sorted(telling_numbers(model))
    changes = _cluster_changes(model, digest, numbers)
    if len(changes) > MOST_CLUSTERS:
        # A reader will not look through so many, so those that changed most come first.
        changes.sort(key=lambda change: (not change.has_changed, -change.share_step))
    overall_moves = None
    if not model.counts.weighted:
        # With weights, the fit's overall mean is of another mix of the clusters than its rows have.
        overall_moves = _moves(model, digest, _all_clusters(model, digest), numbers)
    return Comparison(
        changes=changes,
        most_shown=MOST_CLUSTERS,
        n_changed=sum(change.has_changed for change in changes),
        overall_moves=overall_moves,
        trimmed_before=model.cut.n_trimmed / model.counts.n_fitted,
        notes=notes,
    )


def _cluster_changes(model: Model, digest: Digest, numbers: list[int]) -> list[Change]:
    n_new = digest.n_rows
    # A share of the fit's weight cannot be compared with a share of rows.
    before = np.full(model.n_clusters, np.nan) if model.counts.weighted else Sizes.of(model).shares
    after = digest.cluster_sizes / max(n_new, 1)
    steps = share_changes(SampleShares(before, model.counts.n_fitted), SampleShares(after, n_new))
    is_resized = (steps != 0) & (np.abs(after - before) > SMALLEST_GROWTH * before)
    names = cluster_names(model)
    return [
        Change(
            number=j,
            name=names[j],
            size=digest.cluster_sizes[j],
            before=before[j],
            after=after[j],
            is_resized=is_resized[j],
            moves=_moves(model, digest, _one_cluster(model, digest, j), numbers),
        )
        for j in largest_clusters(model, MOST_DESCRIBED).tolist()
    ]


def _one_cluster(model: Model, digest: Digest, j: int) -> _Part:
    sizes = np.where(np.arange(model.n_clusters) == j, model.cluster_sizes, 0)
    return _Part(j, sizes, model.centers[j], digest.members.values[digest.members.labels == j])


@np.errstate(all="ignore")
def _all_clusters(model: Model, digest: Digest) -> _Part:
    sizes = model.cluster_sizes
    center = sizes / sizes.sum() @ model.centers
    return _Part(None, sizes, center, digest.values[digest.labels >= 0])


@np.errstate(all="ignore")
def _moves(model: Model, digest: Digest, part: _Part, numbers: list[int]) -> list[Move] | None:
    """The largest moves that chance does not explain. `numbers` are the features to name."""
    if len(part.new_values) < FEWEST_ROWS or not part.fitted_sizes.any():
        return None
    shift = _shift_of_mean(model, part)
    moves = [
        *_moved_numbers(model, part, shift, numbers),
        *_moved_embedding(model, part, shift, numbers),
        *_moved_categories(model, digest, part),
    ]
    moves = [move for move in moves if abs(move.size) >= SMALLEST_EFFECT]
    moves.sort(key=lambda move: -abs(move.size))
    return moves[:MOST_MOVES]


class _Shift(NamedTuple):
    """For each feature, the new rows' mean, and its step from the fitted centre in their spread."""

    mean: Array
    steps: Array
    n_known: Array


def _shift_of_mean(model: Model, part: _Part) -> _Shift:
    center = part.fitted_center
    points = model.schema.points(part.new_values.astype(float))
    is_known = np.isfinite(points)
    n_known = is_known.sum(axis=0)
    mean = points.sum(axis=0, where=is_known) / n_known
    spreads = np.sqrt(((points - mean) ** 2).sum(axis=0, where=is_known) / (n_known - 1))
    if model.schema.unit_length:
        # The model may hold only its centres' directions, and those have no mean over clusters.
        if part.cluster is None:
            mean = center
        else:
            mean = mean * np.linalg.norm(center) / np.linalg.norm(mean)
    # A constant column has no spread, and a step by rounding is no move.
    steps = (mean - center) / np.maximum(spreads, 1e-9 * np.abs(center))
    return _Shift(mean, steps, n_known)


def _moved_numbers(model: Model, part: _Part, shift: _Shift, numbers: list[int]) -> list[Move]:
    steps = mean_changes(shift.steps[numbers], part.fitted_sizes.sum(), shift.n_known[numbers])
    titles = column_titles(model)
    centers = np.array([part.fitted_center, shift.mean])
    if model.schema.unit_length:
        # Both directions are shown at the length of the new rows, and so in the data's units.
        centers *= model.schema.lengths(part.new_values).mean()
    before, after = model.schema.untransformed(centers)
    moves = []
    for a, step in zip(numbers, steps, strict=True):
        if step and shift.n_known[a] >= FEWEST_ROWS:
            difference = abs(after[a] - before[a])
            before_text = as_precise_as(before[a], difference)
            after_text = as_precise_as(after[a], difference)
            moves.append(Move(titles[a], before_text, after_text, step))
    return moves


def _moved_embedding(model: Model, part: _Part, shift: _Shift, numbers: list[int]) -> list[Move]:
    """One move for all the dimensions of an embedding: the root of their mean squared step."""
    dimensions = np.setdiff1d(model.schema.varying, numbers)
    if not len(dimensions):
        return []
    # Chance alone adds this much to a squared step, on average. Twice as much is taken off.
    by_chance = 1 / len(part.new_values) + 1 / part.fitted_sizes.sum()
    excess = np.nanmean(shift.steps[dimensions] ** 2) - 2 * by_chance
    return [Move("the embedding's centre", "", "", np.sqrt(max(excess, 0)))]


def _moved_categories(model: Model, digest: Digest, part: _Part) -> list[Move]:
    """For each category, the value whose share has risen most."""
    moves = []
    for category, shares in zip(model.schema.categories, model.category_shares, strict=True):
        # The table has a line for each label, and its last column counts the missing values.
        table = digest.categories[category.name]
        # The model does not say how many rows of a cluster had a value, so the new rates stand in.
        missing = (table.iloc[:, -1] / table.sum(axis=1)).reindex(range(model.n_clusters))
        n_known = part.fitted_sizes * (1 - missing.fillna(0).to_numpy())
        before = n_known @ shares / n_known.sum()

        is_in_part = table.index != TRIMMED if part.cluster is None else table.index == part.cluster
        counts = table[is_in_part].sum().to_numpy()[:-1]
        after = counts / counts.sum()
        steps = share_changes(
            SampleShares(before, n_known.sum()), SampleShares(after, counts.sum())
        )
        level = steps.argmax()
        if steps[level] > 0:
            subject = f"{category.name} = {category.texts[level]}"
            moves.append(Move(subject, f"{before[level]:.0%}", f"{after[level]:.0%}", steps[level]))
    return moves
