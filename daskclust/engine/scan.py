"""The first pass: count and weigh the rows, check every value, and draw the uniform sample."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.engine.samples.priority import Sample
from daskclust.execution.categories import Census
from daskclust.execution.chunks import BadRow, Chunk, Numbering
from daskclust.execution.graph import add_up
from daskclust.execution.passes import BLOCK_STRIDE, ChunkIndex, DataChanged, PassRunner
from daskclust.kernels.hashing import version_1_checksum
from daskclust.maths.records import Array, trim_budget


@dataclass(frozen=True)
class ScanResult:
    """What the scan found. Skipped rows count for nothing."""

    index: ChunkIndex
    chunk_weights: Array
    n_usable: int  # rows with weight
    n_skipped: int
    whole: bool  # every weight is a whole number
    deviations: Array  # (p,) standard deviations, if asked for
    missing_shares: Array  # (p,) of the usable rows' weight, the share that lacks each column
    constants: Array  # (p,) the value of a column that has only one; NaN for the others
    census: str  # JSON: for each category, pairs of a value and its weight; null if it has too many

    @property
    def n_rows(self) -> int:
        return int(self.index.fingerprints[:, 0].sum())

    @property
    def total(self) -> float:
        return float(self.chunk_weights.sum())

    @property
    def row_weight(self) -> float:
        """That of one row: 1 if weights count copies, and otherwise their mean."""
        return 1.0 if self.whole else self.total / self.n_usable

    def budgets(self, alpha: Array) -> Array:
        return trim_budget(alpha, self.total, self.whole)


class ScanOptions(NamedTuple):
    """What a scan is to do, beside counting."""

    missing: str | None  # "raise", "skip" or "partial"; None where the user has no such choice
    deviations: bool = False
    seed: int = 0
    # Of a checkpoint's earlier scan, if that has an older format: its version, and what each chunk must match.
    former: tuple[int, Array] | None = None


def scan(
    passes: PassRunner, options: ScanOptions, sample_rows: int = 0
) -> tuple[ScanResult, Sample | None]:
    """Read every row, and raise a ValueError at the first bad value.

    It also draws `sample_rows`, if the blocks' lengths are known and the sample comes out whole.
    """
    source, draw = passes.source, None
    if sample_rows and source.lengths is not None:
        # Where chunks may differ in their weight, each must return more than its share.
        surplus = (
            4 if passes.weighted or options.missing == "skip" or source.has_blank_rows else 1.1
        )
        n_rows = sum(source.lengths)
        draw = _Draw(
            source.numberings(source.lengths), sample_rows, n_rows / (surplus * sample_rows), n_rows
        )
    found = passes.first_pass(
        _inspect, options, draw, source.has_blank_rows, source.names, source.categories
    )
    found = found or _Counts.of_nothing(source.layout.n_columns)
    sample = Sample.join(found.sample) if isinstance(found.sample, list) else found.sample
    # A heavy chunk may have set the level so high that too few rows are left.
    short = sample is not None and sample.level and len(sample) < sample_rows
    return _conclude(passes, found, options), None if short else sample


class _Draw(NamedTuple):
    numberings: list[Numbering]
    capacity: int
    spacing: float  # the rows for each one that a chunk is to return
    n_rows: int


def describe_bad_value(value: float, column: Any, has_choice: bool = True) -> Message:
    """The rest of a sentence that begins with a row."""
    what = "NaN (a missing value)" if np.isnan(value) else f"infinity ({value})"
    skip, partial = Parameter("missing", "skip"), Parameter("missing", "partial")
    how = (
        Message(" with ", skip, ", or use the cells that they have with ", partial)
        if has_choice
        else ""
    )
    return Message(
        f"has {what} in column {column!r}. Fix the data, or leave such rows out", how, "."
    )


def usable_weights(chunk: Chunk, missing: str | None) -> Array:
    """Each row's weight, or 0 if it is skipped."""
    if missing != "partial":
        return chunk.usable_weights()
    return chunk.weights_at(np.arange(len(chunk))) * np.isfinite(chunk.values).any(axis=1)


@dataclass(frozen=True)
class _Spread:
    """For each column, the weight of its cells, their mean, and their centred sum of squares."""

    weight: Array
    mean: Array
    squares: Array

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(cls, values: Array, weights: Array) -> Self | None:
        values, weights = values[weights > 0].astype(float), weights[weights > 0]
        if not len(values):
            return None
        present = np.isfinite(values)
        cells = present * weights[:, None]
        # Measured from one of its cells, a constant column has exactly no spread.
        origin = np.nan_to_num(
            values[present.argmax(axis=0), np.arange(values.shape[1])], posinf=0, neginf=0
        )
        steps, weight = np.where(present, values - origin, 0), cells.sum(axis=0)
        shift = np.einsum("ij,ij->j", cells, steps) / np.where(weight > 0, weight, 1)
        return cls(weight, origin + shift, np.einsum("ij,ij->j", cells, (steps - shift) ** 2))

    @np.errstate(over="ignore", invalid="ignore")
    def __add__(self, other: Self) -> Self:
        weight, gap = self.weight + other.weight, other.mean - self.mean
        share = other.weight / np.where(weight > 0, weight, 1)
        squares = self.squares + other.squares + gap * (gap * self.weight * share)
        return type(self)(weight, self.mean + gap * share, squares)


@dataclass(frozen=True)
class _Range:
    """For each column, two of its values, which differ if any do; infinite if it has none."""

    low: Array
    high: Array

    @classmethod
    def of(cls, values: Array, weights: Array) -> Self:
        low, high = cls._ends(values[:64], weights[:64])  # which settle it for nearly every column
        if (unsettled := ~(low < high)).any():
            low[unsettled], high[unsettled] = cls._ends(values[:, unsettled], weights)
        return cls(low, high)

    @staticmethod
    def _ends(values: Array, weights: Array) -> tuple[Array, Array]:
        cells = np.isfinite(values) & (weights > 0)[:, None]
        return values.min(axis=0, where=cells, initial=np.inf), values.max(
            axis=0, where=cells, initial=-np.inf
        )

    def __add__(self, other: Self) -> Self:
        return type(self)(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    def constants(self) -> Array:
        return np.where(
            self.low < self.high, np.nan, np.where(self.low == self.high, self.low, 0)
        ).astype(float)


@dataclass(frozen=True)
class _Counts:
    """What the scan has found in some chunks. Every field adds up."""

    chunk_weights: list[float]
    n_usable: int
    n_skipped: int
    n_fractional: int  # weights that are not whole numbers
    n_present: Array  # (p,) cells, also of skipped rows
    missing_weight: Array  # (p,) of the usable rows
    old_fingerprints: list[tuple[int, int, int]]
    spread: _Spread | None = None
    range: _Range | None = None
    census: Census | None = None
    # This is a list if it takes every row, which is then copied only once.
    sample: Sample | list[Sample] | None = None

    @classmethod
    def of_nothing(cls, p: int) -> Self:
        return cls([], 0, 0, 0, np.zeros(p), np.zeros(p), [])

    def __add__(self, other: Self) -> Self:
        return type(self)(
            *(add_up(a, b) for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )


def _inspect(
    chunk: Chunk,
    options: ScanOptions,
    draw: _Draw | None,
    has_blank_rows: bool,
    names: list[str] | None,
    categories: Sequence[Any],
) -> _Counts:
    (n, p), weights = chunk.values.shape, chunk.weights_at(np.arange(len(chunk)))
    if chunk.weights is not None and (bad := ~((weights >= 0) & (weights < 1e150))).any():
        rule = " must be finite (below 1e150) and not negative."
        raise BadRow(
            int(bad.argmax()),
            Message(
                f"has the weight {weights[bad.argmax()]}, but ", Parameter("sample_weight"), rule
            ),
        )
    present, n_skipped, n_present, missing_weight = (
        np.isfinite(chunk.values),
        0,
        np.full(p, n),
        np.zeros(p),
    )
    if not present.all():
        allowed = (
            present | np.isnan(chunk.raw).all(axis=1, keepdims=True) if has_blank_rows else present
        )
        if options.missing not in ("skip", "partial") and not allowed.all():
            row, column = divmod(int(allowed.argmin()), p)
            name = names[column] if names else column
            raise BadRow(
                row, describe_bad_value(chunk.values[row, column], name, bool(options.missing))
            )
        usable = present.any(axis=1) if options.missing == "partial" else present.all(axis=1)
        weights, n_skipped, n_present = weights * usable, n - int(usable.sum()), present.sum(axis=0)
        missing_weight = (
            np.einsum("i,ij->j", weights, ~present)
            if options.missing == "partial"
            else missing_weight
        )
    total, old = float(weights.sum()), []
    sample: Any = None
    if options.former and options.former[0] == 1:
        old = [
            (
                n,
                version_1_checksum(chunk.raw),
                0 if chunk.weights is None else version_1_checksum(chunk.weights),
            )
        ]
    if draw is not None:
        numbering = draw.numberings[chunk.row_numbers.corner[0] // BLOCK_STRIDE].after(
            chunk.row_numbers.skip
        )
        level = draw.spacing * total / n if draw.spacing > 1 else 0.0
        sample = Sample.of_all(
            replace(chunk, row_numbers=numbering), weights, options.seed, draw.capacity, level
        )
        sample = [sample] if draw.n_rows <= draw.capacity else sample
    n_fractional = 0 if chunk.weights is None else int(np.count_nonzero(weights % 1))
    spread = _Spread.of(chunk.values, weights) if options.deviations else None
    n_usable = n - n_skipped if chunk.weights is None else int(np.count_nonzero(weights))
    return _Counts(
        [total],
        n_usable,
        n_skipped,
        n_fractional,
        n_present,
        missing_weight,
        old,
        spread,
        _Range.of(chunk.values, weights),
        Census.of(chunk.stored, categories, weights) if categories else None,
        sample,
    )


def _conclude(passes: PassRunner, found: _Counts, options: ScanOptions) -> ScanResult:
    assert passes.index is not None
    if options.former:
        version, expected = options.former
        prints = (
            np.array(found.old_fingerprints, np.uint64)
            if version == 1
            else passes.index.fingerprints
        )
        if not np.array_equal(expected, prints):
            raise DataChanged
    empty = np.flatnonzero(found.n_present == 0)
    if options.missing == "skip" and 0 < len(empty) < len(found.n_present):
        names = [passes.source.names[j] if passes.source.names else int(j) for j in empty[:12]]
        raise ValueError(
            f"The columns {names} hold no value at all, so every row would be skipped. Leave them out."
        )
    weights, spread = np.array(found.chunk_weights), found.spread
    deviations = (
        np.zeros(1)
        if spread is None
        else np.sqrt(spread.squares / np.where(spread.weight > 0, spread.weight, 1))
    )
    shares = found.missing_weight / (weights.sum() or 1)
    constants = np.full(len(shares), np.nan) if found.range is None else found.range.constants()
    census = [each and list(each.items()) for each in found.census.counts] if found.census else []
    counts = found.n_usable, found.n_skipped, not found.n_fractional
    return ScanResult(
        passes.index, weights, *counts, deviations, shares, constants, json.dumps(census)
    )
