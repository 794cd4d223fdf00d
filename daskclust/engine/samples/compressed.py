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

# A setting of Dask's configuration. A reading of the machine would let a seed's result differ between machines.
SETTING, DEFAULT_MEMORY = "daskclust.search-memory", "1 GiB"
ROW_EXTRAS = 160  # bytes that the search needs for a row, beside its codes
FEWEST_ROWS, MOST_ROWS = 8, 8192  # for each centre
CODING_ROWS = 256
PIECE_ROWS = 2**16  # that one thread compresses at a time


class Coding(NamedTuple):
    """The coordinates of the codes. A row is `origin + codes * factor / unit`."""

    origin: Array  # (p,)
    unit: Array  # (p,)

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, some: Array, scale: Array, spherical: bool) -> Self:
        """Coordinates in which rows like `some` typically lie at a distance of 1 from the origin."""
        if spherical:
            return cls(np.zeros(len(scale)), np.ones(len(scale)))
        some = some.astype(float)
        origin = np.sort(some, axis=0)[len(some) // 2]
        lengths = np.sqrt((((some - origin) / scale) ** 2).sum(axis=1))
        lengths = lengths[(lengths > 0) & (lengths < np.inf)]
        return cls(origin, 1 / (scale * (np.median(lengths) if len(lengths) else 1.0)))

    def coded(self, points: Array) -> Array:
        """Points in the data's own coordinates, in these."""
        return (points - self.origin) * self.unit

    def decoded(self, points: Array) -> Array:
        """Points in these coordinates, in the data's own."""
        return self.origin + points[:, : len(self.unit)] / self.unit


@dataclass(frozen=True)
class CompressedRows:
    """A priority sample, as `Sample` is, with each row's weight as its chance."""

    codes: Array  # (n, p padded to whole lines) int16
    factors: Array
    weights: Array
    priorities: Array
    level: float

    @classmethod
    def of(
        cls,
        at: Array,
        values: Array,
        weights: Array,
        priorities: Array,
        coding: Coding,
        level: float,
    ) -> Self:
        """The finite rows at these positions, in this order."""
        origin, unit = (padded(each, LINE, 0.0) for each in coding)
        codes, factors = zeros((len(at), len(unit)), np.int16), np.empty(len(at), np.float32)
        values = frozen(values)

        def work(start: int) -> None:
            piece = slice(start, start + PIECE_ROWS)
            compress(
                values, at[piece], origin, unit, scratch(unit.shape), codes[piece], factors[piece]
            )

        parallel_map(work, range(0, len(at), PIECE_ROWS))
        return cls(codes, factors, weights[at], priorities[at], level)

    @classmethod
    def join(cls, parts: list[Self], most: int | None = None) -> Self:
        """The parts' rows, the highest priority first. Any first rows are then a sample too, in random order."""
        priorities = np.concatenate([part.priorities for part in parts])
        order, edges = np.argsort(-priorities), np.cumsum([0, *map(len, parts)])
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        order, left_out = np.split(order, [most or len(order)])
        codes = scratch((len(order), parts[0].codes.shape[1]), np.int16)
        factors, weights = np.empty(len(order), np.float32), np.empty(len(order))

        def place(number: int) -> None:
            part, at = parts[number], places[edges[number] : edges[number + 1]]
            held = at < len(order) if len(left_out) else slice(None)
            at = at[held]
            codes[at], factors[at], weights[at] = (
                part.codes[held],
                part.factors[held],
                part.weights[held],
            )

        parallel_map(place, range(len(parts)))
        return cls(
            codes,
            factors,
            weights,
            priorities[order],
            priorities[left_out].max(initial=parts[0].level),
        )

    def __len__(self) -> int:
        return len(self.factors)

    def first_distinct(self, k: int) -> Array:
        """The positions of the first k different rows, or of as many as there are."""
        words, n = self.codes.view(np.uint64), k
        while True:
            hashes = row_hashes(words[:n]) + self.factors[:n].view(np.uint32)
            at = np.sort(np.unique(hashes, return_index=True)[1])[:k]
            if len(at) == k or n >= len(self):
                return at
            n *= 2

    def stand_for(self, n: int) -> Array:
        """The weight in all the data that each of the first n rows represents, if they alone are the sample."""
        return np.maximum(self.weights[:n], self.priorities[n] if n < len(self) else self.level)


def search_memory() -> int:
    """The bytes that the search for many centres may take for its rows."""
    return parse_bytes(dask.config.get(SETTING, DEFAULT_MEMORY))


def wanted_rows(k: int, tol: float) -> int:
    """The rows to draw. With m rows a centre, the first update on all the rows gains about the share 1 / m."""
    return k * int(np.clip(1 / max(tol, 1 / MOST_ROWS), FEWEST_ROWS, MOST_ROWS))


def held_rows(k: int, p: int) -> int:
    """The rows that a search holds at once."""
    return max(search_memory() // row_bytes(p), FEWEST_ROWS * k)


def row_bytes(p: int) -> int:
    """The memory that one compressed row takes during the search."""
    return 2 * (p + -p % LINE) + ROW_EXTRAS
