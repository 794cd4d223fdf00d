"""What every back end does with losses and scores: choose clusters, share rows out, and test against the band."""

from typing import Any

import numpy as np

from daskclust.kernels.jit import inlined, kernel
from daskclust.kernels.simd import fill, fma, if_less, load, store, tile_rows
from daskclust.maths.records import Array

LANES = tile_rows(np.float64)
LOWEST = -np.finfo(np.float64).max  # the score of a finite row whose distance overflows
NEGLIGIBLE = -37.0  # a log-posterior that is lost in rounding
HALVINGS, TERMS = 6, 14  # with these, `_exp` is within 1e-14 down to NEGLIGIBLE
BEST, SECOND, LABEL, TOTAL = range(4)  # the spare vectors


@inlined
def two_best(losses: Array, column: int, k: int, spare: Array) -> None:
    """Fill BEST, SECOND and LABEL for the tile of losses from `column`. A tie goes to the lower number."""
    best = second = fill(losses, np.inf)
    label = number = fill(losses, 0)
    for j in range(k):
        loss = load(losses, (j, column))
        second = if_less(loss, best, best, if_less(loss, second, loss, second))
        label, best = if_less(loss, best, number, label), if_less(loss, best, loss, best)
        number = number + 1
    store(spare, (BEST, 0), best)
    store(spare, (SECOND, 0), second)
    store(spare, (LABEL, 0), label)


@inlined
def decide_tile(
    losses: Array, column: int, k: int, soft: bool, spare: Array, found: Any, start: int, n: int
) -> int:
    """Fill the results for the tile of rows from `start`, of `n` in all, and return the rows that tie.

    `found` holds one model's labels, scores, shares and gaps; the last two may be empty. The tile's losses
    begin at `column`, and are overwritten.
    """
    labels, scores, shares, gaps = found
    count, ties = min(LANES, n - start), 0
    two_best(losses, column, k, spare)
    for lane in range(count):
        i, least = np.uint64(start + lane), spare[BEST, lane]
        labels[i], scores[i] = np.int32(spare[LABEL, lane]), max(-least, LOWEST)
        ties += (least == spare[SECOND, lane]) & (least < np.inf)
    for lane in range(count if gaps.size else 0):
        gaps[np.uint64(start + lane)] = spare[SECOND, lane] - spare[BEST, lane]
    if not soft:
        return ties
    best, total = load(spare, (BEST, 0)), fill(losses, 0)
    for j in range(k):
        behind = best - load(losses, (j, column))
        density = if_less(fill(losses, NEGLIGIBLE), behind, _exp(behind, fill(losses, 1)), 0)
        store(losses, (j, column), density)
        total = total + density
    store(spare, (TOTAL, 0), total)
    for lane in range(count):
        i, mixture = np.uint64(start + lane), spare[TOTAL, lane]
        if mixture > 1:
            scores[i] += np.log(mixture)
        if shares.size:
            part = 1 / max(mixture, 1.0)
            for j in range(k):
                shares[i, j] = losses[j, column + lane] * part
            shares[i, labels[i]] = part  # also where every loss has overflowed
    return ties


@inlined
def _exp(x: Any, one: Any) -> Any:
    """The exponential of a vector: a Taylor series at a small fraction of x, squared back up."""
    x, power = x * 0.5**HALVINGS, one
    for term in range(TERMS, 0, -1):
        power = fma(x * (1 / term), power, one)
    for _ in range(HALVINGS):
        power = power * power
    return power


def band_edges(low: tuple, high: tuple) -> tuple[float, int, float, int]:
    """The edges, each a score and a position, in the types that `split_at_band` is compiled for."""
    return float(low[0]), int(low[1]), float(high[0]), int(high[1])


@kernel
def split_at_band(
    scores: Array, weights: Array, start: int, edges: Any, kept: Array, band: Array
) -> tuple[float, int, int]:
    """Fill `kept` with the weights of the rows above the band, and `band` with the positions of those within it.

    The rows' positions begin at `start`, and empty `weights` are all 1. Returns the weight and the number of
    the rows below the band, and the number within it.
    """
    low, low_row, high, high_row = edges
    below, n_below, n_band, others = 0.0, 0, 0, 0
    for i in range(len(kept)):
        kept[i] = (weights[i] if weights.size else 1.0) if scores[i] > high else 0.0
        others += not scores[i] > high
    for i in range(len(kept) if others else 0):
        if scores[i] > high:
            continue
        row, score, weight = start + i, scores[i], weights[i] if weights.size else 1.0
        if score == high and row <= high_row:
            kept[i] = weight
        elif score < low or (score == low and row > low_row):
            below += weight
            n_below += 1
        elif score >= low:  # not so for a skipped row, whose score is NaN
            band[n_band] = row
            n_band += 1
    return below, n_below, n_band
