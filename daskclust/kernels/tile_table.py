"""The losses of one tile, to which those of its categories are added before it is decided.

A kernel for the numbers fills `TileTable.losses`, and calls `decide_with_codes`. So one call of it
assigns a whole chunk, with or without categories, and the table never leaves the nearest cache.
"""

from typing import NamedTuple

import numpy as np

from daskclust.kernels.decide import LANES, N_SPARE, RowResults, decide_tile
from daskclust.kernels.jit import frozen, inner, kernel, scratch
from daskclust.kernels.simd import load, store
from daskclust.maths.records import Array


class Codes(NamedTuple):
    """The categories of some rows, under one model. The module `categories` explains codes."""

    rows: Array  # (n, p + categories) Each row's numbers, and then its codes.
    p: int
    losses: Array  # (k, codes) The loss of each code in each cluster.

    @classmethod
    def of(cls, rows: Array, p: int, losses: Array) -> "Codes":
        return cls(frozen(np.asarray(rows, float)), p, frozen(losses))

    def from_row(self, start: int) -> "Codes":
        return self._replace(rows=self.rows[start:])


# This stands for rows that have no categories.
NO_CODES = Codes.of(np.empty((0, 0)), 0, np.empty((0, 0)))


class TileTable(NamedTuple):
    """Room to decide one tile, and how to decide it."""

    soft: bool
    codes: Codes
    losses: Array  # (k, LANES)
    spare: Array  # (N_SPARE, LANES)
    tile_codes: Array  # (LANES,) The tile's codes in one category.

    @classmethod
    def of(cls, k: int, soft: bool, codes: Codes) -> "TileTable":
        memory = scratch((k + N_SPARE, LANES))
        return cls(bool(soft), codes, memory[:k], memory[k:], np.empty(LANES, np.uint32))


@kernel
def decide_table(losses: Array, table: TileTable, results: RowResults) -> int:
    """Fill the results from the losses of all the rows, in whole tiles. Returns those that tie."""
    n_ties = 0
    for start in range(0, len(results.labels), LANES):
        for j in range(len(losses)):
            store(table.losses, (j, 0), load(losses, (j, start)))
        n_ties += decide_with_codes(table, start, results)
    return n_ties


@inner
def decide_with_codes(table: TileTable, start: int, results: RowResults) -> int:
    """Fill the results of the tile that begins at row `start`, and count the rows that tie."""
    if table.codes.rows.size:
        _add_code_losses(table, start)
    n = len(results.labels)
    return decide_tile(table.losses, table.soft, table.spare, results, start, n)


@inner
def _add_code_losses(table: TileTable, start: int) -> None:
    """A row whose codes are NaN gets losses of NaN."""
    rows = table.codes.rows[start : start + LANES]
    p = table.codes.p
    losses = table.losses
    for d in range(p, rows.shape[1]):
        # The loop over the clusters is fastest with a fixed number of lanes, so all get a code.
        for lane in range(LANES):
            has_code = lane < len(rows) and rows[lane, d] >= 0
            table.tile_codes[lane] = np.uint32(rows[lane, d]) if has_code else 0
        for j in range(len(losses)):
            for lane in range(LANES):
                losses[j, lane] += table.codes.losses[j, table.tile_codes[lane]]
    for lane in range(len(rows)):
        if not rows[lane, p] >= 0:
            for j in range(len(losses)):
                losses[j, lane] = np.nan
