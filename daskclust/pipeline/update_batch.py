"""The rows of an update. Ordinary rows in memory are taken as they are, and others are scanned."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import dask
import numpy as np
from numpy.typing import DTypeLike

from daskclust.engine.data import FitData, scan_rows
from daskclust.engine.in_memory import InMemoryRows
from daskclust.engine.scan import ScanOptions
from daskclust.execution.chunks import BadRow, Numbering
from daskclust.execution.passes import PassRunner
from daskclust.execution.sources import InMemory, Source, joined
from daskclust.kernels.hashing import uniform_hash
from daskclust.maths.records import Array
from daskclust.maths.sparse_rows import Rows, SparseRows
from daskclust.model.reference import WeightedRows
from daskclust.pipeline.job import Weights

# A batch of more values than this is scanned, so that no copy of it is ever whole in memory.
MOST_HELD_VALUES = 2**22
# Values and weights below this size cannot overflow a sum of squares, even in single precision.
LARGEST_ORDINARY = 1e15
# This many rows of a batch are added to those with which new rows are compared.
REFERENCE_ROWS = 2**13
# Of rows in memory fewer are added, since counting them would take as long as a step.
HELD_REFERENCE_ROWS = 2**12


class HeldRows(NamedTuple):
    """Rows as a model scores them. All their values are finite, and their weights positive."""

    values: Rows
    weights: Array

    @classmethod
    def of(cls, source: Source, weights: Weights) -> Self | None:
        """The rows of `source`; or None if only a scan can count them, or say what is wrong."""
        if not isinstance(source, InMemory):
            return None
        n_rows = source.data.shape[0]
        layout = source.layout
        n_values = (
            layout.values_in(source.data) if layout.stays_sparse else n_rows * layout.n_columns
        )
        if not 0 < n_values <= MOST_HELD_VALUES:
            return None
        row_weights = ordinary_weights(weights, n_rows)
        if row_weights is None or not row_weights.all():
            return None
        try:
            chunks = list(source.layout.chunks(source.data, None, Numbering((0,))))
        except BadRow:
            return None
        values = joined([chunk.values for chunk in chunks])
        return cls(values, row_weights) if _are_ordinary(values) else None

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """The rows of all the parts, end to end."""
        values = joined([part.values for part in parts])
        return cls(values, joined([part.weights for part in parts]))


def _are_ordinary(rows: Rows) -> bool:
    if isinstance(rows, SparseRows):
        return not rows.is_blank.any() and _are_ordinary(rows.values)
    # One NaN makes both ends NaN, which fails every comparison.
    return bool(-LARGEST_ORDINARY < rows.min(initial=0) <= rows.max(initial=0) < LARGEST_ORDINARY)


def ordinary_weights(weights: Weights, n_rows: int) -> Array | None:
    """A copy of the weights, or ones if there are none. It is None if they are lazy or invalid."""
    if weights is None:
        return np.ones(n_rows)
    if dask.is_dask_collection(weights):
        return None
    array: Array = np.ma.array(weights, float, copy=True).filled(np.nan)
    if array.shape != (n_rows,) or not ((array >= 0) & (array < LARGEST_ORDINARY)).all():
        return None
    return array


@dataclass(frozen=True)
class RowBatch:
    """What an update knows of its rows.

    Attributes
    ----------
    rows
        The usable rows. If they are too many, this is a pilot whose weights stand for them all.
    compared
        A sample for the model's histograms, in which the rows' own weights do not count.
    whole
        Whether every weight is a whole number.
    weighted
        Whether some row has a weight other than 1.
    lacks_cells
        Whether some usable row has a missing cell.
    beyond_pilot
        The way to all the rows, if `rows` is only a pilot.
    """

    rows: InMemoryRows
    compared: WeightedRows
    n_rows: int
    n_skipped: int
    n_usable: int
    whole: bool
    weighted: bool
    lacks_cells: bool = False
    beyond_pilot: FitData | None = None

    @classmethod
    def of_held(cls, held: HeldRows) -> Self:
        n_rows = len(held.values)
        rows = InMemoryRows(held.values, held.weights, np.arange(n_rows), complete=True)
        positions = spread_positions(n_rows, HELD_REFERENCE_ROWS)
        rows_for_each = np.full(len(positions), n_rows / len(positions))
        compared = WeightedRows(held.values.take(positions, axis=0), rows_for_each)
        weighted = bool((held.weights != 1).any())
        return cls(
            rows,
            compared,
            n_rows,
            n_skipped=0,
            n_usable=n_rows,
            whole=rows.whole,
            weighted=weighted,
        )

    @classmethod
    def scanned(cls, passes: PassRunner, missing: str) -> Self:
        """Check and count the rows in a pass, which also draws the pilot."""
        data = scan_rows(passes, ScanOptions(missing, may_skip_all=True))
        scanned = data.scanned
        if scanned.n_usable:
            rows = data.pilot_rows()
            sample = data.pilot.thinned(REFERENCE_ROWS)
            compared = WeightedRows(sample.values, 1 / sample.inclusion(sample.chances))
        else:
            compared = WeightedRows(np.empty((0, passes.source.layout.n_columns)), np.empty(0))
            rows = InMemoryRows(*compared, np.arange(0), complete=True)
        return cls(
            rows,
            compared,
            scanned.n_rows,
            scanned.n_skipped,
            scanned.n_usable,
            scanned.whole,
            scanned.weighted,
            lacks_cells=bool(scanned.missing_shares.any()),
            beyond_pilot=None if rows.complete else data,
        )

    def rows_to_trim(self, alpha: float) -> InMemoryRows:
        """`rows`, for steps that trim this share. A pilot trims a margin for its error too."""
        if self.beyond_pilot is None:
            return self.rows
        return self.beyond_pilot.pilot_rows(alpha)

    def mapped(self, function: Callable[[Array], Array], dtype: DTypeLike | None) -> Self:
        """The same rows after `function`, which fills their missing cells and may add columns."""
        if self.beyond_pilot is None:
            return replace(self, rows=replace(self.rows, values=function(self.rows.values)))
        none_missing = np.zeros_like(self.beyond_pilot.scanned.missing_shares)
        data = self.beyond_pilot.mapped(function, none_missing, dtype)
        return replace(self, rows=data.pilot_rows(), beyond_pilot=data)


def spread_positions(n_rows: int, most: int) -> Array:
    """One random position in each of `most` equal stretches of the rows, or all if they are few."""
    if n_rows <= most:
        return np.arange(n_rows)
    stretches = np.arange(most)
    return ((stretches + uniform_hash(stretches, n_rows)) * (n_rows / most)).astype(np.intp)
