"""The first pass: count and weigh the rows, and check every value."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from daskclust.execution.chunks import Chunk
from daskclust.execution.passes import BLOCK_STRIDE, ChunkIndex, PassRunner
from daskclust.maths.records import Array, trim_budget
from daskclust.messages import Message, Parameter


@dataclass(frozen=True)
class ScanResult:
    """What the scan found. Skipped rows count for nothing."""

    index: ChunkIndex
    chunk_weights: Array
    n_usable: int  # rows with weight
    n_skipped: int
    whole: bool  # every weight is a whole number
    deviations: Array  # (p,) standard deviations, if asked for

    @property
    def n_rows(self) -> int:
        return int(self.index.fingerprints[:, 0].sum())

    @property
    def total(self) -> float:
        return float(self.chunk_weights.sum())

    def budgets(self, alpha: Array) -> Array:
        return trim_budget(alpha, self.total, self.whole)


class BadValue(ValueError):
    """A value that stops the fit: its provisional row number, its column (None: the weight), and itself."""

    def __str__(self) -> str:
        return f"A chunk holds the value {self.args[2]}."


def scan(
    passes: PassRunner, skip_missing: bool | None, deviations: bool = False, stop: int | None = None
) -> ScanResult:
    """Read the blocks before `stop`, and raise a ValueError at the first bad value.

    `skip_missing` is None where the user has no such choice.
    """
    try:
        found = passes.first_pass(_inspect, skip_missing, deviations, stop=stop)
    except BadValue as bad:
        row, column, value = bad.args
    else:
        weights, usable, skipped, whole, moments = zip(*found, strict=True) if found else ((),) * 5
        total, _, squares = reduce(_merge, filter(None, moments), (0.0, 0.0, np.zeros(1)))
        assert passes.index is not None
        spread = np.sqrt(squares / (total or 1))
        return ScanResult(passes.index, np.array(weights), sum(usable), sum(skipped), all(whole), spread)
    # Only the blocks before this one can say which row it is, or hold an earlier bad value.
    scan(passes, skip_missing, stop=row // BLOCK_STRIDE)
    row = passes.row_number(row)
    if column is None:
        raise ValueError(
            Message(
                Parameter("sample_weight"),
                f" must be finite (below 1e150) and not negative, but row {row} has {value}.",
            )
        )
    name = passes.source.names[column] if passes.source.names else column
    raise ValueError(
        Message(f"Row {row} (counting from 0) ", describe_bad_value(value, name, skip_missing is not None))
    )


def describe_bad_value(value: float, column: Any, could_skip: bool = True) -> Message:
    """The rest of a sentence that begins with a row."""
    what = "NaN (a missing value)" if np.isnan(value) else f"infinity ({value})"
    how = Message(" with ", Parameter("missing", "skip")) if could_skip else ""
    return Message(f"has {what} in column {column!r}. Fix the data, or leave such rows out", how, ".")


def _inspect(chunk: Chunk, skip_missing: bool, deviations: bool) -> list[tuple[float, int, int, bool, Any]]:
    values, weights = chunk.values, chunk.weights
    if weights is not None and (bad := ~((weights >= 0) & (weights < 1e150))).any():
        raise BadValue(chunk.row_numbers[int(bad.argmax())], None, float(weights[bad.argmax()]))
    finite = np.isfinite(values)
    if not finite.all():
        if not skip_missing:
            row, column = divmod(int(finite.argmin()), values.shape[1])
            raise BadValue(chunk.row_numbers[row], column, float(values[row, column]))
        usable = finite.all(axis=1)
        values, weights = values[usable], None if weights is None else weights[usable]
    n, skipped = len(values), len(chunk) - len(values)
    moments = _moments(values, np.ones(n) if weights is None else weights) if deviations else None
    if weights is None:
        return [(float(n), n, skipped, True, moments)]
    return [
        (
            float(weights.sum()),
            int(np.count_nonzero(weights)),
            skipped,
            bool((weights % 1 == 0).all()),
            moments,
        )
    ]


@np.errstate(over="ignore", invalid="ignore")
def _moments(values: Array, weights: Array) -> Any:
    """Weight, mean and centred sum of squares."""
    values, weights = values[weights > 0].astype(float), weights[weights > 0]
    if not len(values):
        return None
    # Measured from one of the rows, a constant column has exactly no spread.
    mean = values[0] + np.einsum("i,ij->j", weights, values - values[0]) / weights.sum()
    return weights.sum(), mean, np.einsum("i,ij->j", weights, (values - mean) ** 2)


@np.errstate(over="ignore", invalid="ignore")
def _merge(a: Any, b: Any) -> Any:
    if not a[0]:
        return b
    total, gap = a[0] + b[0], b[1] - a[1]
    return total, a[1] + gap * (b[0] / total), a[2] + b[2] + gap**2 * (a[0] * b[0] / total)
