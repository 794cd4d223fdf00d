"""Exact k-means++ (Arthur and Vassilvitskii 2007) in a few passes.

A pool of rows is drawn by D² all at once, in two stages: a chunk by its weight, then a row within it. Walking
through the pool, a row is accepted with probability (D² now) / (D² when it was drawn). D² only falls as centres
are added, so this is rejection sampling, and each accepted row has exactly the textbook law. A new pool is
drawn only when one runs out.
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

POOL_ROWS, POOL_BYTES = 2**15, 2**26


class Pool(NamedTuple):
    """Rows drawn independently, in the order of their draws."""

    values: Array
    row_numbers: Array
    weights: Array
    chances: Array  # weight times D², when drawn


def plusplus(
    passes: PassRunner,
    scanned: ScanResult,
    k: int,
    trials: int,
    rng: np.random.Generator,
    scale: Array | float = 1.0,
) -> tuple[Array, Array]:
    """Return k centres and their row numbers. With several trials, the best of that many draws is taken."""
    layout = passes.source.layout
    size = max(POOL_ROWS, 16 * k * trials)
    if trials == 1:  # nothing is estimated from the pool, so few rows need few draws
        size = min(size, 16 * scanned.n_usable + 256)
    size = min(size, max(POOL_BYTES // (8 * layout.n_columns), 16))
    first = _draw(passes, scanned, None, scanned.chunk_weights, rng.random(1))
    centers, numbers = [first.values[0]], [first.row_numbers[0]]
    candidates: list[tuple[Array, int]] = []
    while len(centers) < k:
        chosen = centers_only(np.array(centers, float)[None])
        scorer = Centers(np.ones(chosen.centers.shape[2]) * scale).scorer(chosen, layout.row_dtype)
        totals = np.array(passes.reduce(_weigh, scorer))
        if not totals.any():
            raise ValueError(too_few_distinct(len(centers), k))
        if not np.isfinite(totals.sum()):
            raise ValueError(
                "Squared distances overflow float64. Remove the values beyond about 1e150."
            )
        pool = _draw(passes, scanned, scorer, totals, rng.random(size))
        values, drawn = pool.values.astype(float) / scale, pool.chances / pool.weights
        now, bars, cursor = drawn, drawn * rng.random(size), 0
        while len(centers) < k:
            accepted = (
                cursor + np.flatnonzero(now[cursor:] > bars[cursor:])[: trials - len(candidates)]
            )
            candidates += [(pool.values[i], pool.row_numbers[i]) for i in accepted]
            if len(candidates) < trials:
                break
            cursor = accepted[-1] + 1
            after = np.minimum(
                now,
                cdist(
                    [value.astype(float) / scale for value, _ in candidates], values, "sqeuclidean"
                ),
            )
            # The pool was drawn by D², so the share of its D² that is left estimates the cost that is left.
            best = (after / drawn).sum(axis=1).argmin()
            centers.append(candidates[best][0])
            numbers.append(candidates[best][1])
            now, candidates = after[best], []
    return np.array(centers), np.array(numbers)


def too_few_distinct(found: int, k: int) -> Message:
    rows = "row (no spread at all)" if found == 1 else "rows"
    return Message(
        f"The data has only {found} distinct {rows}, too few for ",
        Parameter("n_clusters", k),
        ". Lower ",
        Parameter("n_clusters"),
        ".",
    )


def _chances(chunk: Chunk, scorer: Scorer | None) -> Array:
    weights = np.ones(len(chunk)) if chunk.weights is None else chunk.weights
    with np.errstate(over="ignore"):
        return weights if scorer is None else weights * -scorer.assign(chunk.values).scores[0]


def _weigh(chunk: Chunk, scorer: Scorer) -> list[float]:
    with np.errstate(over="ignore"):
        return [np.nansum(_chances(chunk, scorer))]


def _draw(
    passes: PassRunner, scanned: ScanResult, scorer: Scorer | None, totals: Array, uniforms: Array
) -> Pool:
    """The first stage: place each uniform number on the chunks' cumulative weights."""
    order = np.argsort(uniforms)
    edges = np.concatenate([[0.0], totals.cumsum()])
    targets = uniforms[order] * edges[-1]
    chunks = np.minimum(np.searchsorted(edges, targets, "right") - 1, np.flatnonzero(totals)[-1])
    parts = passes.reduce(
        _pick, scorer, chunks, targets - edges[chunks], only=set(scanned.index.blocks[chunks])
    )
    as_drawn = np.argsort(order)
    return Pool(*(np.concatenate(field)[as_drawn] for field in zip(*parts, strict=True)))


def _pick(chunk: Chunk, scorer: Scorer | None, chunks: Array, targets: Array) -> list[Pool]:
    """The second stage: place what is left of each number on the rows' cumulative weights."""
    mine = targets[slice(*np.searchsorted(chunks, [chunk.number, chunk.number + 1]))]
    if not len(mine):
        return []
    chances = chunk.usable_weights() if scorer is None else np.nan_to_num(_chances(chunk, scorer))
    cumulative = chances.cumsum()
    at = np.minimum(
        np.searchsorted(cumulative, mine, "right"), np.searchsorted(cumulative, cumulative[-1])
    )
    return [Pool(chunk.values[at], chunk.row_numbers[at], chunk.weights_at(at), chances[at])]
