"""A sample large enough for thousands of centres, held in two bytes a value."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import dask
import numpy as np
from dask.utils import parse_bytes

from daskclust.common.parallel import parallel_map
from daskclust.kernels.jit import frozen, scratch, zeros
from daskclust.kernels.layout import padded
from daskclust.kernels.partition import compress
from daskclust.kernels.simd import LINE
from daskclust.maths.records import Array, row_hashes

# This entry of Dask's configuration bounds the search's memory. If the machine's own memory did,
# a seed's result would differ between machines.
SETTING = "daskclust.search-memory"
# The search takes this much where that entry is not set.
DEFAULT_MEMORY = "1 GiB"
# The search needs this many bytes for a row, beside its codes.
ROW_EXTRAS = 160
# The sample has at least this many rows for each centre.
FEWEST_ROWS = 8
# It has at most this many for each centre.
MOST_ROWS = 8192
# This many rows are enough to choose a `Coding`.
CODING_ROWS = 256
# One thread compresses this many rows at a time.
PIECE_ROWS = 2**12


class Coding(NamedTuple):
    """The coordinates of the codes. A row is `origin + codes * factor / unit`.

    `origin` and `unit` have one entry a column, and each row has a factor of its own.
    """

    origin: Array
    unit: Array

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, rows: Array, scale: Array, spherical: bool) -> Self:
        """Coordinates in which such rows typically lie at a distance of 1 from the origin."""
        if spherical:
            return cls(np.zeros(len(scale)), np.ones(len(scale)))
        rows = rows.astype(float)
        medians = np.sort(rows, axis=0)[len(rows) // 2]
        lengths = np.sqrt((((rows - medians) / scale) ** 2).sum(axis=1))
        lengths = lengths[(lengths > 0) & (lengths < np.inf)]
        typical_length = np.median(lengths) if len(lengths) else 1.0
        return cls(origin=medians, unit=1 / (scale * typical_length))

    def coded(self, points: Array) -> Array:
        """Take points from the data's own coordinates to these."""
        return (points - self.origin) * self.unit

    def decoded(self, points: Array) -> Array:
        """Take points from these coordinates to the data's own, without any padding."""
        return self.origin + points[:, : len(self.unit)] / self.unit


@dataclass(frozen=True)
class CompressedRows:
    """A priority sample, as `Sample` is, with each row's weight as its chance.

    `codes` is (n, p) in int16, with p padded to whole cache lines. The other arrays have one entry
    a row.
    """

    codes: Array
    factors: Array
    weights: Array
    priorities: Array
    level: float

    @classmethod
    def of(
        cls,
        positions: Array,
        values: Array,
        weights: Array,
        priorities: Array,
        coding: Coding,
        level: float,
    ) -> Self:
        """Compress the rows at these positions, in this order. They must be finite."""
        origin = padded(coding.origin, LINE, 0.0)
        unit = padded(coding.unit, LINE, 0.0)
        values = frozen(values)
        codes = scratch((len(positions), len(unit)), np.int16)
        factors = np.empty(len(positions), np.float32)

        def compress_piece(start: int) -> None:
            piece = slice(start, start + PIECE_ROWS)
            one_row = zeros(unit.shape)
            compress(values, positions[piece], origin, unit, one_row, codes[piece], factors[piece])

        parallel_map(compress_piece, range(0, len(positions), PIECE_ROWS))
        return cls(codes, factors, weights[positions], priorities[positions], level)

    @classmethod
    def join(cls, parts: list[Self], most: int | None = None) -> Self:
        """Up to `most` of the parts' rows, the highest priority first.

        Any first rows of the result are then a sample too, in random order.
        """
        priorities = np.concatenate([part.priorities for part in parts])
        order = np.argsort(-priorities)
        kept, left_out = np.split(order, [most or len(order)])
        ranks = np.empty_like(order)
        ranks[order] = np.arange(len(order))
        edges = np.cumsum([0, *map(len, parts)])

        codes = scratch((len(kept), parts[0].codes.shape[1]), np.int16)
        factors = np.empty(len(kept), np.float32)
        weights = np.empty(len(kept))

        # Each part goes straight to its places, so that the codes are copied only once.
        def copy_part(number: int) -> None:
            part = parts[number]
            part_ranks = ranks[edges[number] : edges[number + 1]]
            # A slice takes all the rows without the copy that a mask would make.
            held = part_ranks < len(kept) if len(left_out) else slice(None)
            places = part_ranks[held]
            codes[places] = part.codes[held]
            factors[places] = part.factors[held]
            weights[places] = part.weights[held]

        parallel_map(copy_part, range(len(parts)))
        level = priorities[left_out].max(initial=parts[0].level)
        return cls(codes, factors, weights, priorities[kept], level)

    def __len__(self) -> int:
        return len(self.factors)

    def first_distinct(self, k: int) -> Array:
        """The positions of the first k different rows, or of as many as there are."""
        words = self.codes.view(np.uint64)
        n_searched = k
        while True:
            hashes = row_hashes(words[:n_searched]) + self.factors[:n_searched].view(np.uint32)
            _, firsts = np.unique(hashes, return_index=True)
            if len(firsts) >= k or n_searched >= len(self):
                return np.sort(firsts)[:k]
            n_searched *= 2

    def stand_for(self, n: int) -> Array:
        """The weight in all the data that each of the first n rows represents, as a sample."""
        level = self.priorities[n] if n < len(self) else self.level
        return np.maximum(self.weights[:n], level)


def search_memory() -> int:
    """The bytes that the search for many centres may take for its rows."""
    return parse_bytes(dask.config.get(SETTING, DEFAULT_MEMORY))


def wanted_rows(k: int, tol: float) -> int:
    """The number of rows to draw for k centres.

    After a search on m rows a centre, the first update on all the rows gains about the share 1 / m.
    So m = 1 / `tol` leaves that update nothing to do.
    """
    rows_per_center = 1 / max(tol, 1 / MOST_ROWS)
    return k * int(np.clip(rows_per_center, FEWEST_ROWS, MOST_ROWS))


def held_rows(k: int, p: int) -> int:
    """The number of rows that a search holds at once."""
    return max(search_memory() // row_bytes(p), FEWEST_ROWS * k)


def row_bytes(p: int) -> int:
    """The memory that one compressed row takes during the search."""
    padding = -p % LINE
    return 2 * (p + padding) + ROW_EXTRAS
