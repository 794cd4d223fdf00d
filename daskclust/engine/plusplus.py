"""Exact k-means++ (Arthur and Vassilvitskii 2007) in a few passes.

The paper draws each new centre with a probability in proportion to a row's weight times D², its
squared distance from the nearest centre so far. That would take a pass for each centre.

Here a *pool* of many rows is drawn by D² all at once. Walking through the pool, a row is accepted
with the probability

    (D² now) / (D² when it was drawn)

D² only falls as centres are added, so this is rejection sampling, and each accepted row has exactly
the paper's law. A new pool is drawn only when one runs out.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from daskclust.common.messages import Message, Parameter
from daskclust.engine.scan import ScanResult
from daskclust.execution.chunks import Chunk
from daskclust.execution.passes import PassRunner
from daskclust.families.centers import Centers
from daskclust.kernels.scorer import Scorer
from daskclust.maths.records import Array, centers_only
from daskclust.maths.sparse_rows import dense

# A pool usually has this many rows.
POOL_ROWS = 2**15
# It has more if that is needed to hold this many rows for each one that is to be accepted.
DRAWS_PER_ROW = 16
# It takes at most this many bytes.
POOL_BYTES = 2**26


class Seed(NamedTuple):
    """A row that is a centre, or a candidate for one."""

    values: Array
    row_number: int


class Pool(NamedTuple):
    """Rows drawn independently, in the order of their draws."""

    values: Array
    row_numbers: Array
    weights: Array
    # A row's chance is its weight times its D² when it was drawn.
    chances: Array

    def seed(self, position: int) -> Seed:
        return Seed(self.values[position], self.row_numbers[position])


def plusplus(
    passes: PassRunner,
    scanned: ScanResult,
    k: int,
    trials: int,
    rng: np.random.Generator,
    scale: Array | float = 1.0,
) -> tuple[Array, Array]:
    """Return k centres and their row numbers. Each is the best of `trials` draws."""
    layout = passes.source.layout
    size = _pool_size(k, trials, scanned.n_usable, layout.n_columns)
    # The first centre is drawn by weight alone.
    first = _draw_pool(passes, scanned, None, scanned.chunk_weights, rng.random(1))
    seeding = _Seeding(first.seed(0), k, trials, scale)
    while not seeding.is_complete:
        centers = seeding.centers().astype(float)
        family = Centers(np.ones(centers.shape[1]) * scale)
        scorer = family.scorer(centers_only(centers[None]), layout.row_dtype)
        pool = d2_draw(passes, scanned, scorer, rng.random(size))
        if pool is None:
            raise ValueError(too_few_distinct(len(centers), k))
        seeding.accept_from(pool, rng.random(size))
    return seeding.centers(), seeding.row_numbers()


def _pool_size(k: int, trials: int, n_rows: int, p: int) -> int:
    size = max(POOL_ROWS, DRAWS_PER_ROW * k * trials)
    if trials == 1:
        # No cost is estimated from the pool, so few rows need few draws. With few centres too, a
        # large pool would cost more than the passes that it saves, since every centre reads it.
        enough = max(n_rows // k, DRAWS_PER_ROW * min(n_rows, (k // 2) ** 2))
        size = min(size, enough + 256)
    fitting = max(POOL_BYTES // (8 * p), DRAWS_PER_ROW)
    return min(size, fitting)


def too_few_distinct(found: int, k: int) -> Message:
    """The error for data that has only `found` different rows."""
    rows = "row (no spread at all)" if found == 1 else "rows"
    return Message(
        f"The data has only {found} distinct {rows}, too few for ",
        Parameter("n_clusters", k),
        ". Lower ",
        Parameter("n_clusters"),
        ".",
    )


class _Seeding:
    """The centres so far, and the candidates for the next. Those may come from several pools."""

    def __init__(self, first: Seed, k: int, trials: int, scale: Array | float) -> None:
        self.k = k
        self.trials = trials
        self.scale = scale
        self.seeds = [first]
        self.candidates: list[Seed] = []

    @property
    def is_complete(self) -> bool:
        return len(self.seeds) >= self.k

    def centers(self) -> Array:
        return np.array([seed.values for seed in self.seeds])

    def row_numbers(self) -> Array:
        return np.array([seed.row_number for seed in self.seeds])

    def accept_from(self, pool: Pool, uniforms: Array) -> None:
        """Add centres by rejection sampling, until there are k or the pool runs out."""
        points = pool.values.astype(float) / self.scale
        d2_drawn = pool.chances / pool.weights
        # A row is accepted if its D² is still above its threshold when its turn comes.
        thresholds = d2_drawn * uniforms
        d2_now = d2_drawn
        cursor = 0
        while not self.is_complete:
            acceptable = cursor + np.flatnonzero(d2_now[cursor:] > thresholds[cursor:])
            accepted = acceptable[: self.trials - len(self.candidates)]
            self.candidates += [pool.seed(position) for position in accepted]
            if len(self.candidates) < self.trials:
                return
            cursor = accepted[-1] + 1
            d2_now = self._add_best_candidate(points, d2_now, d2_drawn)

    def _add_best_candidate(self, points: Array, d2_now: Array, d2_drawn: Array) -> Array:
        """Make a centre of the candidate that leaves the least cost. Return the pool's new D²."""
        candidates = [seed.values.astype(float) / self.scale for seed in self.candidates]
        d2_after = np.minimum(d2_now, cdist(candidates, points, "sqeuclidean"))
        # The pool was drawn by D², so the share of its D² that is left estimates the cost left.
        best = (d2_after / d2_drawn).sum(axis=1).argmin()
        self.seeds.append(self.candidates[best])
        self.candidates = []
        return d2_after[best]


def d2_draw(
    passes: PassRunner, scanned: ScanResult, scorer: Scorer, uniforms: Array
) -> Pool | None:
    """The D² draw: one row for each uniform number, by its distance from the scorer's centres.

    One pass adds up each chunk's chances, and a second picks the rows. The result is None if every
    row lies on a centre.
    """
    totals = np.array(passes.reduce(_total_chance, scorer))
    if not totals.any():
        return None
    if not np.isfinite(totals.sum()):
        raise ValueError(
            "Squared distances overflow float64. Remove the values beyond about 1e150."
        )
    return _draw_pool(passes, scanned, scorer, totals, uniforms)


@np.errstate(over="ignore")
def _d2_chances(chunk: Chunk, scorer: Scorer) -> Array:
    """Each row's weight times its D². A skipped row has NaN."""
    squares = -scorer.assign(chunk.values).scores[0]
    return squares if chunk.weights is None else chunk.weights * squares


@np.errstate(over="ignore")
def _total_chance(chunk: Chunk, scorer: Scorer) -> list[float]:
    """This is a list, so that a pass, which adds up its results, returns one total a chunk."""
    return [np.nansum(_d2_chances(chunk, scorer))]


def _draw_pool(
    passes: PassRunner, scanned: ScanResult, scorer: Scorer | None, totals: Array, uniforms: Array
) -> Pool:
    """Place each uniform number among the chunks' `totals`, and let those chunks pick the rows."""
    order = np.argsort(uniforms)
    edges = np.concatenate([[0.0], totals.cumsum()])
    targets = uniforms[order] * edges[-1]
    # Rounding may put a target beyond the last chunk that has any chance.
    last_chunk = np.flatnonzero(totals)[-1]
    chunks = np.minimum(np.searchsorted(edges, targets, "right") - 1, last_chunk)
    blocks = set(scanned.index.blocks[chunks])
    parts = passes.reduce(_pick_rows, scorer, chunks, targets - edges[chunks], only=blocks)
    as_drawn = np.argsort(order)
    return Pool(*(np.concatenate(field)[as_drawn] for field in zip(*parts, strict=True)))


def _pick_rows(chunk: Chunk, scorer: Scorer | None, chunks: Array, targets: Array) -> list[Pool]:
    """Place this chunk's targets among its rows' chances. With no scorer, those are the weights."""
    first, stop = np.searchsorted(chunks, [chunk.number, chunk.number + 1])
    if first == stop:
        return []
    chances = (
        chunk.usable_weights() if scorer is None else np.nan_to_num(_d2_chances(chunk, scorer))
    )
    cumulative = chances.cumsum()
    # Rounding may put a target beyond the last row that has any chance.
    last_row = np.searchsorted(cumulative, cumulative[-1])
    picked = np.minimum(np.searchsorted(cumulative, targets[first:stop], "right"), last_row)
    values = dense(chunk.values[picked])
    weights = chunk.weights_at(picked)
    return [Pool(values, chunk.row_numbers[picked], weights, chances[picked])]
