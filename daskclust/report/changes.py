"""The page on what moved: new rows beside what a model holds of the rows of its fit."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from daskclust.explain.digest import Digest
from daskclust.explain.influence import largest
from daskclust.explain.names import cluster_names, column_titles, telling_numbers
from daskclust.explain.shift import SMALLEST_EFFECT, share_steps
from daskclust.explain.tally import MOST_CLUSTERS, MOST_DESCRIBED
from daskclust.maths.records import TRIMMED, Array
from daskclust.model.model import Model
from daskclust.report.profiles import figure
from daskclust.report.template import filled

SMALL_GROWTH = 0.1  # of a cluster's share
STANDARD_ERRORS = (
    4  # a page makes hundreds of comparisons, and chance should explain none that it lists
)
FEWEST_ROWS = 10  # of a cluster, from which to estimate a spread
MOST_MOVES = 3  # of a cluster


class Move(NamedTuple):
    subject: str
    before: str
    after: str
    size: float  # in standard deviations, with its sign


class Change(NamedTuple):
    """One cluster, then and now. Shares are of the rows that are in any cluster."""

    number: int
    name: str
    size: int
    before: float
    after: float
    is_resized: bool
    moves: list[Move] | None  # None if it has too few new rows to tell


def render_changes(model: Model, digest: Digest, inputs: list[str], notes: Sequence[str]) -> bytes:
    """The page for the `digest` of new rows. `model` is the one from before they came.

    The digest may be made with that model, or with a later one that has its columns and its clusters' numbers.
    """
    sizes, n_fitted, n_new = (
        digest.cluster_sizes,
        model.counts.n_fitted,
        max(digest.cluster_sizes.sum(), 1),
    )
    before, after = model.cluster_sizes / model.cluster_sizes.sum(), sizes / n_new
    resized = _is_beyond_chance(share_steps(before, after), n_new, n_fitted)
    resized &= abs(after - before) > SMALL_GROWTH * before
    names, numbers = cluster_names(model), telling_numbers(model)
    changes = [
        Change(
            j,
            names[j],
            sizes[j],
            before[j],
            after[j],
            resized[j],
            _moves(model, digest, j, numbers),
        )
        for j in largest(model, MOST_DESCRIBED).tolist()
    ]
    if len(changes) > MOST_CLUSTERS:  # the reader will not look through them all
        changes.sort(
            key=lambda each: (not (each.is_resized or each.moves), -abs(each.after - each.before))
        )
    return filled(
        "changes.html.jinja",
        *(model, digest, inputs),
        changes=changes,
        overall=_moves(model, digest, None, numbers),
        n_changed=sum(bool(each.is_resized or each.moves) for each in changes),
        trimmed_before=model.cut.n_trimmed / n_fitted,
        notes=notes,
    )


@np.errstate(all="ignore")
def _moves(model: Model, digest: Digest, j: int | None, numbers: list[int]) -> list[Move] | None:
    """The largest moves that chance does not explain, of cluster j or (None) of all the clusters together."""
    sizes, members = model.cluster_sizes, digest.members
    sizes = sizes if j is None else sizes * (np.arange(len(sizes)) == j)
    own = digest.values[digest.labels >= 0] if j is None else members.values[members.labels == j]
    if len(own) < FEWEST_ROWS or not sizes.any():
        return None
    moves = [
        *_moved_numbers(model, own, sizes, j, numbers),
        *_moved_categories(model, digest, sizes, j),
    ]
    moves = [move for move in moves if abs(move.size) >= SMALLEST_EFFECT]
    return sorted(moves, key=lambda move: -abs(move.size))[:MOST_MOVES]


def _moved_numbers(
    model: Model, own: Array, sizes: Array, j: int | None, numbers: list[int]
) -> Iterator[Move]:
    """From the new rows `own`, and the `sizes` of the clusters that they are compared with."""
    schema, size = model.schema, sizes.sum()
    points, weights = schema.points(own.astype(float)), sizes / size
    known, old = np.isfinite(points), weights @ model.centers if j is None else model.centers[j]
    n = known.sum(axis=0)
    new = points.sum(axis=0, where=known) / n
    spreads = np.sqrt(((points - new) ** 2).sum(axis=0, where=known) / (n - 1))
    # The model may hold only its centres' directions, which have no mean over clusters.
    if schema.unit_length:
        new = old if j is None else new * np.linalg.norm(old) / np.linalg.norm(new)
    steps = (new - old) / np.maximum(spreads, 1e-9 * np.abs(old))
    titles, (then, now) = column_titles(model), schema.untransformed(np.array([old, new]))
    for a in np.intersect1d(
        np.flatnonzero(_is_beyond_chance(steps, n, size) & (n >= FEWEST_ROWS)), numbers
    ):
        step = abs(now[a] - then[a])
        yield Move(titles[a], figure(then[a], step), figure(now[a], step), steps[a])
    if len(dimensions := np.setdiff1d(schema.varying, numbers)):
        # Chance alone adds half this much to the squared distance between two means.
        excess = np.nanmean(steps[dimensions] ** 2) - 2 * (1 / len(points) + 1 / size)
        yield Move("the embedding's centre", "", "", np.sqrt(max(excess, 0)))


def _moved_categories(model: Model, digest: Digest, sizes: Array, j: int | None) -> Iterator[Move]:
    for each, shares in zip(model.schema.categories, model.category_shares, strict=True):
        table = digest.categories[each.name]
        # The model does not say how many rows of each cluster had a value, so the new rows' rates stand in.
        gaps = (table.iloc[:, -1] / table.sum(axis=1)).reindex(range(model.n_clusters))
        n_known = sizes * (1 - gaps.fillna(0).to_numpy())
        before = n_known @ shares / n_known.sum()
        counts = (
            table[table.index != TRIMMED if j is None else table.index == j].sum().to_numpy()[:-1]
        )
        steps = share_steps(before, counts / counts.sum())
        if _is_beyond_chance(steps, counts.sum(), n_known.sum())[a := steps.argmax()]:
            both = f"{before[a]:.0%}", f"{counts[a] / counts.sum():.0%}"
            yield Move(f"{each.name} = {each.texts[a]}", *both, steps[a])


def _is_beyond_chance(steps: Array, n_new: Any, n_fitted: float) -> Array:
    """Whether steps in standard deviations are unlikely between samples of these sizes."""
    return np.abs(steps) > STANDARD_ERRORS * np.sqrt(1 / n_new + 1 / n_fitted)
