"""A function of chunks, applied to whatever block a lazy result is later asked for."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from daskclust.execution.chunks import Chunk, Layout, Numbering
from daskclust.execution.rows import DataChanged, Place
from daskclust.execution.sources import Output, Source
from daskclust.maths.records import Array


def map_rows(
    source: Source,
    function: Callable[[Chunk], Array],
    name: str,
    dtype: Any,
    width: tuple[int, ...] = (),
    places: list[Place] | None = None,
    keep: tuple[str, ...] = (),
) -> Any:
    """One result for each row of `source`, in the shape of the input.

    With `places`, the source must hold the very rows of that fit, and the chunks know their row numbers.
    """
    work = _Blockwise(function, source.layout, np.empty((0, *width), dtype), places)
    return source.apply(Output(work, name, np.dtype(dtype), width), keep)


@dataclass(frozen=True)
class _Blockwise:
    function: Callable[[Chunk], Array]
    layout: Layout
    nothing: Array
    places: list[Place] | None

    def __call__(self, block: Any, number: int) -> Array:
        chunks = (
            self.layout.chunks(block, None, Numbering((0,)))
            if self.places is None
            else self._find(block, number)
        )
        return np.concatenate([self.nothing, *map(self.function, chunks)])

    def _find(self, block: Any, number: int) -> Any:
        """Yield the block's chunks as the fit knew them.

        Dask may have merged a DataFrame's partitions in runs of r, or picked some out and renumbered them.
        So the block's number is a hint, and the checksums decide.
        """
        assert self.places is not None
        n, done = self.layout.length(block), 0
        rows = getattr(block, "iloc", None)
        hints = chain([number], range(number, len(self.places), max(number, 1)), range(len(self.places)))
        while done < n:
            seen: dict[int, list[tuple[int, int]]] = {}
            for place in (self.places[hint] for hint in hints if hint < len(self.places)):
                expected = [fingerprint[:2] for fingerprint in place.fingerprints or []]
                length = sum(length for length, _ in expected)
                if not length or done + length > n or (rows is None and length != n):
                    continue
                part = block if rows is None else rows[done : done + length]
                if length not in seen:
                    seen[length] = [
                        chunk.fingerprint[:2] for chunk in self.layout.chunks(part, None, place.rows)
                    ]
                if seen[length] == expected:
                    break
            else:
                raise DataChanged
            yield from self.layout.chunks(part, None, place.rows)
            done, hints = done + length, chain(range(place.block + 1, len(self.places)))
