"""Blocks, which are what a source stores, and the chunks into which they are cut for the kernels."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.kernels.hashing import checksum
from daskclust.maths.records import Array

# Bounds every temporary array, however large a block is. From 32 MiB, malloc would map fresh pages each time.
CHUNK_VALUES = 4_000_000
# It also maps smaller arrays anew, until one as large has been freed. That would slow a new process's steps by a fifth.
np.empty(8 * CHUNK_VALUES, np.uint8)


class BadRow(ValueError):
    """A row's position in its chunk, and what is wrong with it."""

    def __str__(self) -> str:
        return f"A row {self.args[1]}"


@dataclass(frozen=True)
class Numbering:
    """The numbers of a block's rows. A raster's pixels count in reading order, whatever its tiles."""

    corner: tuple[int, ...]
    shape: tuple[int, ...] = ()  # of a tile; empty for a run of rows
    whole: tuple[int, ...] = ()
    skip: int = 0

    def __getitem__(self, positions: Any) -> Any:
        if not self.shape:
            return positions + (self.corner[0] + self.skip)
        within = np.unravel_index(positions + self.skip, self.shape)
        return np.ravel_multi_index(tuple(map(np.add, within, self.corner)), self.whole)

    def after(self, skip: int) -> "Numbering":
        return Numbering(self.corner, self.shape, self.whole, skip)


@dataclass
class Chunk:
    """Rows as the kernels take them."""

    values: Array  # (n, p), contiguous float32 or float64
    weights: Array | None
    row_numbers: Numbering
    number: int = 0  # among all the chunks
    untransformed: Array | None = None  # if the layout has a transform
    stored: Any = None  # the rows as their DataFrame holds them, if it has categories

    def __len__(self) -> int:
        return len(self.values)

    @property
    def raw(self) -> Array:
        """The values as the source holds them, before any transform."""
        return self.values if self.untransformed is None else self.untransformed

    @cached_property
    def checksum(self) -> int:
        """A kernel that has read the values anyway may set this, and spare a second read."""
        return checksum(self.values)

    @property
    def fingerprint(self) -> tuple[int, int, int]:
        """The length, and checksums of the raw values and of the weights."""
        # A transform may round differently on another worker's processor, so its result is not what is checked.
        of_values = self.checksum if self.untransformed is None else checksum(self.untransformed)
        return len(self), of_values, 0 if self.weights is None else checksum(self.weights)

    def weights_at(self, positions: Array) -> Array:
        return np.ones(len(positions)) if self.weights is None else self.weights[positions]

    def usable_weights(self) -> Array:
        """Each row's weight, or 0 where a value is missing."""
        weights = np.ones(len(self)) if self.weights is None else self.weights
        finite = np.isfinite(self.values)
        return weights if finite.all() else weights * finite.all(axis=1)

    def last_position(self, row: int) -> int:
        """The position of the last row whose number is at most `row`, or -1."""
        if not self.row_numbers.shape:
            return max(-1, min(int(row) - self.row_numbers[0], len(self)))
        return bisect_right(range(len(self)), row, key=self.row_numbers.__getitem__) - 1


@dataclass(frozen=True)
class Layout:
    """How to read a block, which is a pandas DataFrame or an array whose last axis holds the columns."""

    n_columns: int
    dtype: np.dtype
    select: list[str] | None = None  # of a DataFrame's columns
    # Applied to each chunk's values. It returns an array with the same rows.
    transform: Callable[[Array], Array] | None = None
    result_dtype: Any = None  # of that array, if it is not `dtype`

    @property
    def row_dtype(self) -> np.dtype:
        """That of the values which the kernels get."""
        return np.dtype(self.result_dtype or self.dtype) if self.transform else self.dtype

    def length(self, block: Any) -> int:
        return int(prod(block.shape[:-1]))

    def take(self, block: Any, positions: Array) -> Any:
        """Some of a block's rows, as a block."""
        if hasattr(block, "iloc"):
            return block.iloc[positions]
        if hasattr(block, "tocsr"):
            return block.tocsr()[positions]
        return block[np.unravel_index(positions, block.shape[:-1])]

    def chunks(
        self, block: Any, weights: Any, row_numbers: Numbering, number: int = 0
    ) -> Iterator[Chunk]:
        n, size = self.length(block), max(CHUNK_VALUES // self.n_columns, 1)
        if n and self.select is not None and list(block.columns) != self.select:
            block = block[self.select]
        if block.shape[-1] != self.n_columns and n:
            raise ValueError(
                f"A chunk has {block.shape[-1]} columns, but the data declares {self.n_columns}."
            )
        block = block.iloc if hasattr(block, "iloc") else block.reshape(n, self.n_columns)
        if weights is not None:
            weights = _numbers(weights, np.dtype(float)).ravel()
            if len(weights) != n:
                raise ValueError(
                    Message(
                        Parameter("sample_weight"),
                        f" has {len(weights)} values for a chunk of {n} rows. Give one weight a row.",
                    )
                )
        for i, start in enumerate(range(0, n, size)):
            part = slice(start, start + size)
            values = _numbers(block[part], self.dtype)
            stored = block.rows[part] if getattr(block, "keeps_rows", False) else None
            rest = None if weights is None else weights[part], row_numbers.after(start), number + i
            if self.transform is None:
                yield Chunk(values, *rest, stored=stored)
            else:
                yield Chunk(
                    np.ascontiguousarray(self.transform(values), self.row_dtype),
                    *rest,
                    values,
                    stored,
                )


def _numbers(data: Any, dtype: np.dtype) -> Array:
    if hasattr(data, "iloc"):
        data = data.to_numpy(dtype, na_value=np.nan)
    elif isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype(dtype), np.nan)
    return np.ascontiguousarray(data, dtype)


def working_dtype(dtypes: list[Any]) -> np.dtype:
    """float32 where it holds every value exactly, and otherwise float64."""
    plain = [getattr(dtype, "numpy_dtype", dtype) for dtype in dtypes]
    small = all(isinstance(dtype, np.dtype) and np.can_cast(dtype, np.float32) for dtype in plain)
    return np.dtype(np.float32 if small else np.float64)
