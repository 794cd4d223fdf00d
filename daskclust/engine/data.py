"""The rows of a fit after the scan: all of them through passes, and the pilot in memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.engine.in_memory import InMemoryRows, filled
from daskclust.engine.plusplus import plusplus
from daskclust.engine.samples.priority import Sample
from daskclust.engine.scan import ScanOptions, ScanResult, scan, usable_weights
from daskclust.engine.trimming import AllRows
from daskclust.execution.callbacks import callbacks
from daskclust.execution.chunks import Chunk
from daskclust.execution.passes import PassRunner
from daskclust.families.base import Family
from daskclust.maths.records import Array

PILOT_SHARE, PILOT_ROWS, MOST_PILOT_ROWS, PILOT_BYTES = 1 / 16, 2**17, 2**20, 2**25
# A sample holds more far outliers than their share as often as fewer, and a search would spend a cluster on the
# surplus. So the pilot trims this many standard errors beyond alpha, and samples of it a few rows more.
TRIM_SIGMAS, TRIM_ROWS = 4.0, 3.0

# From a name, a kind of record and a way to compute it, to that record. A checkpoint may already have it.
Remember = Callable[[str, Any, Callable[[], Any]], Any]


class PilotSize(NamedTuple):
    """How many rows the pilot is to have, where a search asks for more than the usual."""

    least: int = 0
    all_up_to: int = 0  # it holds every row if there are no more than this

    def of(self, n_rows: int, p: int) -> int:
        usual = min(
            int(np.clip(n_rows * PILOT_SHARE, PILOT_ROWS, MOST_PILOT_ROWS)), PILOT_BYTES // (8 * p)
        )
        return max(usual, self.least, n_rows if n_rows <= self.all_up_to else 0)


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

        It costs a pass only if the scan could not draw it, as when the blocks' lengths were unknown.
        """
        return self.draw_pilot()

    @cached_property
    def all_rows(self) -> AllRows:
        return AllRows(self.passes, self.scanned, lambda: self.pilot)

    def pilot_rows(self, alpha: float = 0.0) -> InMemoryRows:
        """The pilot, ready for steps that trim the share `alpha` and a margin for its sampling error."""
        return InMemoryRows.of(self.pilot, self.trim_margin(alpha))

    def trim_margin(self, alpha: float) -> float:
        """The weight by which the pilot may misjudge a group of rows whose share is `alpha`."""
        level = self.pilot.level  # the weight for which one of its rows stands
        return (
            TRIM_SIGMAS * np.sqrt(alpha * (1 - alpha) * level * self.scanned.total)
            + TRIM_ROWS * level
        )

    def with_pilot(self, size: int) -> Self:
        """The same rows, with a pilot of this size. A larger one costs a pass."""
        if size <= len(self.pilot) or not self.pilot.level:
            return replace(self, pilot_size=size, draw_pilot=lambda: self.pilot.thinned(size))
        return replace(
            self,
            pilot_size=size,
            draw_pilot=partial(_draw, self.passes, self.scanned, self.missing, self.seed, size),
        )

    def mapped(
        self, function: Callable[[Array], Array], missing_shares: Array, dtype: Any = None
    ) -> Self:
        """The same rows after `function`, which may change their columns."""

        def draw_pilot() -> Sample:
            pilot = replace(self.pilot, values=function(self.pilot.values))
            usable = np.isfinite(pilot.values).any(axis=1)  # a row with gaps may have no cell left
            return pilot if usable.all() else pilot[usable]

        scanned = replace(self.scanned, missing_shares=missing_shares)
        return replace(
            self,
            passes=self.passes.transformed(function, dtype),
            scanned=scanned,
            draw_pilot=draw_pilot,
        )

    def points(self, family: Family | None) -> Self:
        """The same rows with the columns' medians in their gaps; given a family, in the space of its centres."""
        data, shares = self, self.scanned.missing_shares
        if shares.any() or self.has_fill_values:
            data = data.mapped(partial(filled, self.pilot_rows().medians), 0 * shares)
        return (
            data
            if family is None or family.numeric is family
            else data.mapped(family.embedded, 0 * shares)
        )

    def exact_seeds(self, k: int, family: Family | None) -> tuple[Array, Array]:
        """k of the `points` by k-means++ on all the rows, and their row numbers."""
        callbacks.get().phase("draw")
        scale, rng = 1.0 if family is None else family.scale, np.random.default_rng(self.seed)
        return plusplus(self.points(family).passes, self.scanned, k, 1, rng, scale)


def scan_rows(
    passes: PassRunner,
    options: ScanOptions,
    size: PilotSize = PilotSize(),  # noqa: B008 (it is immutable)
    remember: Remember = lambda name, kind, compute: compute(),
) -> FitData:
    """The first pass: count and check the rows, and draw the pilot if that is possible."""
    p, drawn, missing = passes.source.layout.n_columns, [], options.missing or "raise"

    def first_pass() -> ScanResult:
        callbacks.get().phase("scan")
        result, sample = scan(passes, options, size.of(sum(passes.source.lengths or [0]), p))
        drawn.append(sample)
        return result

    def draw() -> Sample:
        return next(iter(drawn), None) or _draw(
            passes, scanned, missing, options.seed, size.of(scanned.n_rows, p)
        )

    scanned = remember("scan", ScanResult, first_pass)
    passes.adopt(scanned.index)
    # A pilot that holds a search's whole memory would take longer to write after each pass than to draw again.
    is_kept = size.of(scanned.n_rows, p) == PilotSize(size.least).of(scanned.n_rows, p)
    draw_pilot = partial(remember, "pilot", Sample, draw) if is_kept else draw
    return FitData(passes, scanned, missing, options.seed, size.of(scanned.n_rows, p), draw_pilot)


def _draw(passes: PassRunner, scanned: ScanResult, missing: str, seed: int, size: int) -> Sample:
    callbacks.get().phase("draw")
    if scanned.n_usable <= size:
        return Sample.join(passes.reduce(_listed, missing, seed, size))
    # Where the level is known in advance, each chunk returns only its share.
    known = not passes.weighted and scanned.n_usable > 2 * size
    return passes.reduce(
        _uniform, missing, seed, size, scanned.total / (1.1 * size) if known else 0.0
    )


def _uniform(chunk: Chunk, missing: str, seed: int, capacity: int, level: float = 0.0) -> Sample:
    return Sample.of_all(chunk, usable_weights(chunk, missing), seed, capacity, level)


def _listed(*arguments: Any) -> list[Sample]:
    return [_uniform(*arguments)]


def require_rows(scanned: ScanResult, k: int, alpha: float, name: str = "n_clusters") -> None:
    """Raise a ValueError unless k rows are left after skipping and trimming. The parameter `name` set k."""
    if scanned.n_usable < k:
        left_out = []
        if scanned.n_skipped:
            left_out.append(f"{scanned.n_skipped} with missing values")
        if weightless := scanned.n_rows - scanned.n_usable - scanned.n_skipped:
            left_out.append(f"{weightless} whose weight is zero")
        after = f", leaving out {' and '.join(left_out)}" if left_out else ""
        raise ValueError(
            Message(
                Parameter(name, k),
                f" is more than the number of usable rows, n_samples={scanned.n_usable}{after}. Lower ",
                Parameter(name),
                ", or give more rows.",
            )
        )
    if scanned.whole and (kept := scanned.total - scanned.budgets(np.array(alpha))) < k:
        raise ValueError(
            Message(
                Parameter("alpha", alpha),
                f" keeps {kept:.0f} of n_samples={scanned.total:.0f} rows, too few for ",
                Parameter(name, k),
                ". Lower either, or give more rows.",
            )
        )
