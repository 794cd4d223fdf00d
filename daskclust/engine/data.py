"""The rows of a fit after the scan: all of them through passes, and the pilot in memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from daskclust.common.messages import Message, Parameter
from daskclust.engine.in_memory import InMemoryRows, filled
from daskclust.engine.plusplus import plusplus
from daskclust.engine.samples.priority import Pile, Sample
from daskclust.engine.scan import ScanOptions, ScanResult, scan, usable_weights
from daskclust.engine.trimming import AllRows
from daskclust.execution.callbacks import callbacks
from daskclust.execution.chunks import ROW_OVERHEAD, Chunk
from daskclust.execution.passes import PassRunner
from daskclust.families.base import Family
from daskclust.maths.records import Array
from daskclust.maths.sparse_rows import SPARSE

# The pilot holds this share of the rows, within these numbers of rows and this many bytes.
PILOT_SHARE = 1 / 16
PILOT_ROWS = 2**17
MOST_PILOT_ROWS = 2**20
PILOT_BYTES = 2**25
# A sample may hold more far outliers than their share, and a search would spend a cluster on the
# surplus. So the pilot trims this many standard errors beyond alpha, and this many rows more.
TRIM_SIGMAS = 4.0
TRIM_ROWS = 3.0

# This takes a name, a kind of record and a way to compute it, and returns that record. A checkpoint
# may already have it.
Remember = Callable[[str, Any, Callable[[], Any]], Any]


class PilotSize(NamedTuple):
    """How many rows the pilot is to have, where a search asks for more than the usual."""

    least: int = 0
    # The pilot holds every row if there are no more than this.
    all_up_to: int = 0
    # A pilot of sparse rows may take this many bytes.
    sparse_bytes: int = PILOT_BYTES

    def of_sparse(self, row_values: int) -> int:
        """Their centres have so many columns that a search gains from every row that fits."""
        affordable = self.sparse_bytes // (row_values * SPARSE.itemsize)
        return max(min(affordable, MOST_PILOT_ROWS), self.least)

    def of(self, n_rows: int, p: int) -> int:
        usual = int(np.clip(n_rows * PILOT_SHARE, PILOT_ROWS, MOST_PILOT_ROWS))
        size = max(min(usual, PILOT_BYTES // (8 * p)), self.least)
        return max(size, n_rows) if n_rows <= self.all_up_to else size


@dataclass(frozen=True)
class FitData:
    """What the searches and the steps know of the rows."""

    passes: PassRunner
    scanned: ScanResult
    missing: str
    seed: int
    pilot_size: int
    draw_pilot: Callable[[], Sample]
    has_fill_values: bool = False

    @cached_property
    def pilot(self) -> Sample:
        """Rows drawn in proportion to their weights; all of them, if they are few.

        It costs a pass only if the scan could not draw it, as when blocks' lengths were unknown.
        """
        return self.draw_pilot()

    @property
    def is_in_memory(self) -> bool:
        """Whether the pilot holds every usable row."""
        return self.scanned.n_usable <= self.pilot_size

    @cached_property
    def all_rows(self) -> AllRows:
        return AllRows(self.passes, self.scanned, lambda: self.pilot)

    def pilot_rows(self, alpha: float = 0.0) -> InMemoryRows:
        """The pilot, ready for steps that trim the share `alpha` and a margin for its error."""
        return InMemoryRows.of(self.pilot, self.trim_margin(alpha))

    def trim_margin(self, alpha: float) -> float:
        """The weight by which the pilot may misjudge a group of rows whose share is `alpha`."""
        weight_of_row = self.pilot.level
        error = np.sqrt(alpha * (1 - alpha) * weight_of_row * self.scanned.total)
        return TRIM_SIGMAS * error + TRIM_ROWS * weight_of_row

    def with_pilot(self, size: int) -> Self:
        """The same rows, with a pilot of this size. A larger one costs a pass."""
        if size <= len(self.pilot) or not self.pilot.level:
            draw = partial(self.pilot.thinned, size)
        else:
            draw = partial(_draw, self.passes, self.scanned, self.missing, self.seed, size)
        return replace(self, pilot_size=size, draw_pilot=draw)

    def with_figures(self, **figures: Any) -> Self:
        """The same rows and pilot, with other values in some fields of the scan's result."""
        return replace(
            self, scanned=replace(self.scanned, **figures), draw_pilot=lambda: self.pilot
        )

    def mapped(
        self,
        function: Callable[[Array], Array],
        missing_shares: Array,
        dtype: DTypeLike | None = None,
    ) -> Self:
        """The same rows after `function`, which may change their columns."""

        def draw_pilot() -> Sample:
            pilot = replace(self.pilot, values=function(self.pilot.values))
            has_cells = np.isfinite(pilot.values).any(axis=1)
            return pilot if has_cells.all() else pilot[has_cells]

        return replace(
            self,
            passes=self.passes.transformed(function, dtype),
            scanned=replace(self.scanned, missing_shares=missing_shares),
            draw_pilot=draw_pilot,
        )

    def points(self, family: Family | None) -> Self:
        """The same rows with medians in their missing cells, and in the family's centres' space."""
        data = self
        none_missing = np.zeros_like(self.scanned.missing_shares)
        if self.scanned.missing_shares.any() or self.has_fill_values:
            data = data.mapped(partial(filled, self.pilot_rows().medians), none_missing)
        if family is not None and family.has_categories:
            data = data.mapped(family.embedded, none_missing)
        return data

    def exact_seeds(self, k: int, family: Family | None) -> tuple[Array, Array]:
        """k of the `points` by k-means++ on all the rows, and their row numbers."""
        callbacks.get().phase("draw")
        scale = 1.0 if family is None else family.scale
        rng = np.random.default_rng(self.seed)
        return plusplus(self.points(family).passes, self.scanned, k, 1, rng, scale)


def scan_rows(
    passes: PassRunner,
    options: ScanOptions,
    size: PilotSize = PilotSize(),  # noqa: B008 (it is immutable)
    remember: Remember = lambda name, kind, compute: compute(),
) -> FitData:
    """The first pass: count and check the rows, and draw the pilot if that is possible."""
    p = passes.source.layout.n_columns
    missing = options.missing or "raise"
    drawn = None

    def first_pass() -> ScanResult:
        nonlocal drawn
        callbacks.get().phase("scan")
        n_known_rows = sum(passes.source.lengths or [0])
        result, drawn = scan(passes, options, size.of(n_known_rows, p))
        return result

    scanned = remember("scan", ScanResult, first_pass)
    passes.adopt(scanned.index)
    is_sparse = passes.source.layout.stays_sparse
    if is_sparse:
        passes.row_values = scanned.n_nonzeros // max(scanned.n_rows, 1) + ROW_OVERHEAD
        pilot_size = size.of_sparse(passes.row_values)
    else:
        pilot_size = size.of(scanned.n_rows, p)

    def draw() -> Sample:
        return drawn or _draw(passes, scanned, missing, options.seed, pilot_size)

    # A pilot that fills a search's memory takes longer to write after each pass than to draw again.
    is_usual = not is_sparse and pilot_size == PilotSize(size.least).of(scanned.n_rows, p)
    draw_pilot = partial(remember, "pilot", Sample, draw) if is_usual else draw
    return FitData(passes, scanned, missing, options.seed, pilot_size, draw_pilot)


def _draw(passes: PassRunner, scanned: ScanResult, missing: str, seed: int, size: int) -> Sample:
    """Draw the pilot in a pass of its own."""
    callbacks.get().phase("draw")
    # Where the level is known in advance, each chunk returns only its share.
    is_level_known = not passes.weighted and scanned.n_usable > 2 * size
    level = scanned.total / (1.1 * size) if is_level_known else 0.0
    return passes.reduce(_sample, missing, seed, size, level).joined()


def _sample(chunk: Chunk, missing: str, seed: int, capacity: int, level: float) -> Pile:
    return Pile.of(Sample.of_all(chunk, usable_weights(chunk, missing), seed, capacity, level))


def require_rows(scanned: ScanResult, k: int, alpha: float, name: str = "n_clusters") -> None:
    """Raise a ValueError unless k rows are left after skipping and trimming.

    `name` is the parameter that set k.
    """
    if scanned.n_usable < k:
        raise ValueError(
            Message(
                Parameter(name, k),
                f" is more than the number of usable rows, n_samples={scanned.n_usable}"
                f"{_rows_left_out(scanned)}. Lower ",
                Parameter(name),
                ", or give more rows.",
            )
        )
    kept = scanned.total - scanned.budgets(np.array(alpha))
    if scanned.whole and kept < k:
        raise ValueError(
            Message(
                Parameter("alpha", alpha),
                f" keeps {kept:.0f} of n_samples={scanned.total:.0f} rows, too few for ",
                Parameter(name, k),
                ". Lower either, or give more rows.",
            )
        )


def _rows_left_out(scanned: ScanResult) -> str:
    n_weightless = scanned.n_rows - scanned.n_usable - scanned.n_skipped
    kinds = []
    if scanned.n_skipped:
        kinds.append(f"{scanned.n_skipped} with missing values")
    if n_weightless:
        kinds.append(f"{n_weightless} whose weight is zero")
    return f", leaving out {' and '.join(kinds)}" if kinds else ""
