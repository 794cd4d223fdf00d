"""The first pass: count and weigh the rows, check every value, and draw the uniform sample."""

import json
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.engine.column_sums import Range, Spread
from daskclust.engine.samples.priority import Pile, Sample
from daskclust.execution.categories import Census
from daskclust.execution.chunks import BadRow, Chunk, Numbering
from daskclust.execution.graph import add_up
from daskclust.execution.passes import BLOCK_STRIDE, ChunkIndex, PassRunner
from daskclust.kernels.missing_cells import count_cells
from daskclust.maths.records import Array, trim_budget
from daskclust.maths.sparse_rows import SparseRows

# The square of a weight must not overflow.
LARGEST_WEIGHT = 1e150


@dataclass(frozen=True)
class ScanResult:
    """What the scan found. Skipped rows count for nothing."""

    index: ChunkIndex
    chunk_weights: Array
    # The rows that have weight.
    n_usable: int
    n_skipped: int
    # Whether every weight is a whole number.
    whole: bool
    # Each column's standard deviation, if that was asked for.
    deviations: Array
    # For each column, the share of the usable rows' weight that lacks it.
    missing_shares: Array
    # The value of each column that has only one, and NaN for the others.
    constants: Array
    # JSON that holds each category's values with their weights, or null if it has too many.
    census: str
    # The values that sparse chunks hold. This is 0 if the chunks are dense.
    n_nonzeros: int = 0

    @property
    def n_rows(self) -> int:
        return int(self.index.fingerprints[:, 0].sum())

    @property
    def total(self) -> float:
        return float(self.chunk_weights.sum())

    @property
    def weighted(self) -> bool:
        """Whether some row has a weight other than 1."""
        # Positive whole numbers whose mean is 1 are all 1.
        all_are_one = self.whole and self.total == self.n_usable == self.n_rows - self.n_skipped
        return not all_are_one

    @property
    def row_weight(self) -> float:
        """The weight of one row: 1 if weights count copies, and otherwise their mean."""
        return 1.0 if self.whole else self.total / self.n_usable

    def budgets(self, alpha: Array) -> Array:
        """The weight that each alpha trims."""
        return trim_budget(alpha, self.total, self.whole)


class ScanOptions(NamedTuple):
    """What a scan is to do, beside counting."""

    # This is "raise", "skip" or "partial"; or None where the user has no such choice.
    missing: str | None
    deviations: bool = False
    seed: int = 0
    # Whether a column may be empty although every row is then skipped, as in a small batch.
    may_skip_all: bool = False


def scan(
    passes: PassRunner, options: ScanOptions, sample_rows: int = 0
) -> tuple[ScanResult, Sample | None]:
    """Read every row, and raise a ValueError at the first bad value.

    It also draws `sample_rows`, if the blocks' lengths are known and the sample comes out whole.
    It draws no sparse rows, since only their count of non-zeros tells how many fit in memory.
    """
    source = passes.source
    draw = _plan_draw(passes, options, sample_rows)
    if source.layout.stays_sparse:
        totals = passes.first_pass(_inspect_sparse, options, source.names)
    else:
        totals = passes.first_pass(
            _inspect, options, draw, source.has_blank_rows, source.names, source.categories
        )
    if totals is None:
        totals = _Totals.of_nothing(source.layout.n_columns)
    sample = None if totals.sample is None else totals.sample.joined()
    if sample is not None and sample.level and len(sample) < sample_rows:
        sample = None  # A heavy chunk has set the level so high that too few rows are left.
    return _conclude(passes, totals, options), sample


def describe_bad_value(value: float, column: Hashable, has_choice: bool = True) -> Message:
    """The rest of a sentence that begins with a row."""
    what = "NaN (a missing value)" if np.isnan(value) else f"infinity ({value})"
    complaint = f"has {what} in column {column!r}. Fix the data, or leave such rows out"
    if not has_choice:
        return Message(complaint, ".")
    return Message(
        complaint,
        " with ",
        Parameter("missing", "skip"),
        ", or use the cells that they have with ",
        Parameter("missing", "partial"),
        ".",
    )


def usable_weights(chunk: Chunk, missing: str | None) -> Array:
    """Each row's weight, or 0 if it is skipped."""
    if missing != "partial":
        return chunk.usable_weights()
    return chunk.weights_at(np.arange(len(chunk))) * (count_cells(chunk.values) > 0)


class _Draw(NamedTuple):
    """How the chunks of the scan are to draw their parts of the sample."""

    numberings: list[Numbering]
    capacity: int
    # A chunk returns one row of so many.
    spacing: float

    def sample(self, chunk: Chunk, weights: Array, seed: int) -> Pile:
        # The scan has not yet told the chunks where they lie, but the blocks' lengths do.
        block = chunk.row_numbers.corner[0] // BLOCK_STRIDE
        chunk = replace(chunk, row_numbers=self.numberings[block].after(chunk.row_numbers.skip))
        level = self.spacing * float(weights.sum()) / len(chunk) if self.spacing > 1 else 0.0
        return Pile.of(Sample.of_all(chunk, weights, seed, self.capacity, level))


def _plan_draw(passes: PassRunner, options: ScanOptions, sample_rows: int) -> _Draw | None:
    source = passes.source
    if not sample_rows or source.lengths is None:
        return None
    # Where chunks may differ in their weight, each must return more than its share.
    is_uneven = passes.weighted or options.missing == "skip" or source.has_blank_rows
    surplus = 4 if is_uneven else 1.1
    n_rows = sum(source.lengths)
    spacing = n_rows / (surplus * sample_rows)
    return _Draw(source.numberings(source.lengths), sample_rows, spacing)


@dataclass(frozen=True)
class _Totals:
    """What the scan has found in some chunks. Every field adds up."""

    chunk_weights: list[float]
    n_usable: int
    n_skipped: int
    # The weights that are not whole numbers.
    n_fractional: int
    # Each column's cells, also those of skipped rows.
    n_present: Array
    # For each column, the weight of the usable rows that lack it.
    missing_weight: Array
    spread: Spread | None = None
    range: Range | None = None
    census: Census | None = None
    sample: Pile | None = None
    n_nonzeros: int = 0

    @classmethod
    def of_nothing(cls, p: int) -> Self:
        return cls([], 0, 0, 0, np.zeros(p), np.zeros(p))

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(add_up, vars(self).values(), vars(other).values()))


def _inspect(
    chunk: Chunk,
    options: ScanOptions,
    draw: _Draw | None,
    has_blank_rows: bool,
    names: list[str] | None,
    categories: Sequence[Hashable],
) -> _Totals:
    n, p = chunk.values.shape
    weights = _checked_weights(chunk)
    n_skipped = 0
    n_present = np.full(p, n)
    missing_weight = np.zeros(p)

    present = np.isfinite(chunk.values)
    if not present.all():
        if options.missing not in ("skip", "partial"):
            _refuse_missing(chunk, present, has_blank_rows, names, options.missing is not None)
        counts = count_cells(chunk.values)
        is_usable = counts > 0 if options.missing == "partial" else counts == p
        weights = weights * is_usable
        n_skipped = n - int(np.count_nonzero(is_usable))
        incomplete = np.flatnonzero(counts < p)
        is_missing = ~present.take(incomplete, axis=0)
        n_present = n - is_missing.sum(axis=0)
        if options.missing == "partial":
            missing_weight = np.einsum("i,ij->j", weights[incomplete], is_missing)

    is_weighted = chunk.weights is not None
    return _Totals(
        chunk_weights=[float(weights.sum())],
        n_usable=int(np.count_nonzero(weights)) if is_weighted else n - n_skipped,
        n_skipped=n_skipped,
        n_fractional=int(np.count_nonzero(weights % 1)) if is_weighted else 0,
        n_present=n_present,
        missing_weight=missing_weight,
        spread=Spread.of(chunk.values, weights) if options.deviations else None,
        range=Range.of(chunk.values, weights),
        census=Census.of(chunk.stored, categories, weights) if categories else None,
        sample=None if draw is None else draw.sample(chunk, weights, options.seed),
    )


def _inspect_sparse(chunk: Chunk, options: ScanOptions, names: list[str] | None) -> _Totals:
    rows = chunk.values
    weights = _checked_weights(chunk) * rows.is_complete
    if options.missing != "skip":
        refuse_missing_values(rows, names, options.missing is not None)
    missing_columns = rows.columns[~np.isfinite(rows.values)]
    return _Totals(
        chunk_weights=[float(weights.sum())],
        n_usable=int(np.count_nonzero(weights)),
        n_skipped=int(np.count_nonzero(~rows.is_complete)),
        n_fractional=0 if chunk.weights is None else int(np.count_nonzero(weights % 1)),
        n_present=len(rows) - np.bincount(missing_columns, minlength=rows.n_columns),
        missing_weight=np.zeros(rows.n_columns),
        spread=Spread.of_sparse(rows, weights) if options.deviations else None,
        n_nonzeros=rows.size,
    )


def refuse_missing_values(
    rows: SparseRows, names: list[str] | None, has_choice: bool = True
) -> None:
    """Raise at the first value of sparse rows that is not finite."""
    is_finite = np.isfinite(rows.values)
    if is_finite.all():
        return
    held = is_finite.argmin()
    column = int(rows.columns[held])
    name = names[column] if names else column
    raise BadRow(int(rows.rows_at(held)), describe_bad_value(rows.values[held], name, has_choice))


def _checked_weights(chunk: Chunk) -> Array:
    weights = chunk.weights_at(np.arange(len(chunk)))
    if chunk.weights is None:
        return weights
    is_valid = (weights >= 0) & (weights < LARGEST_WEIGHT)
    if not is_valid.all():
        row = int(is_valid.argmin())
        complaint = Message(
            f"has the weight {weights[row]}, but ",
            Parameter("sample_weight"),
            " must be finite (below 1e150) and not negative.",
        )
        raise BadRow(row, complaint)
    return weights


def _refuse_missing(
    chunk: Chunk, present: Array, has_blank_rows: bool, names: list[str] | None, has_choice: bool
) -> None:
    """Raise at the first missing cell, unless its whole row is blank and the source allows that."""
    allowed = present
    if has_blank_rows:
        allowed = present | np.isnan(chunk.values).all(axis=1, keepdims=True)
    if not allowed.all():
        row, column = divmod(int(allowed.argmin()), present.shape[1])
        name = names[column] if names else column
        raise BadRow(row, describe_bad_value(chunk.values[row, column], name, has_choice))


def _conclude(passes: PassRunner, totals: _Totals, options: ScanOptions) -> ScanResult:
    assert passes.index is not None
    p = len(totals.n_present)
    empty = np.flatnonzero(totals.n_present == 0).tolist()
    if options.missing == "skip" and not options.may_skip_all and 0 < len(empty) < p:
        names = passes.source.names or range(p)
        raise ValueError(
            f"The columns {[names[j] for j in empty[:12]]} hold no value at all, so every row "
            "would be skipped. Leave them out."
        )
    weights = np.array(totals.chunk_weights)
    counts = totals.census.counts if totals.census else []
    census = [None if values is None else list(values.items()) for values in counts]
    return ScanResult(
        passes.index,
        weights,
        totals.n_usable,
        totals.n_skipped,
        whole=not totals.n_fractional,
        deviations=np.zeros(1) if totals.spread is None else totals.spread.deviations(),
        missing_shares=totals.missing_weight / (weights.sum() or 1),
        constants=np.full(p, np.nan) if totals.range is None else totals.range.constants(),
        census=json.dumps(census),
        n_nonzeros=totals.n_nonzeros,
    )
