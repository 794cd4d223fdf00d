"""What a fit learns of the data before it steps: the scan, the scale, and the samples on which it searches."""

from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from daskclust.algorithms.in_memory import InMemoryRows
from daskclust.algorithms.plusplus import plusplus, too_few_distinct
from daskclust.algorithms.sample import Sample
from daskclust.algorithms.scan import ScanOptions, ScanResult, scan, usable_weights
from daskclust.algorithms.trimming import AllRows
from daskclust.common.messages import Message, Parameter
from daskclust.execution.callbacks import callbacks
from daskclust.execution.chunks import Chunk
from daskclust.execution.passes import DataChanged, PassRunner
from daskclust.families.base import Family
from daskclust.families.centers import Centers
from daskclust.fitting.checkpoint import Checkpoint
from daskclust.fitting.scaling import robust_spreads, units_differ
from daskclust.maths.records import Array, centers_only
from daskclust.search.starts import seed
from daskclust.search.strata import Strata

PILOT_SHARE, PILOT_ROWS, MOST_PILOT_ROWS, PILOT_BYTES = 1 / 16, 2**17, 2**20, 2**25
# A sample holds more far outliers than their share as often as fewer, and a search would spend a cluster on the
# surplus. So the pilot trims this many standard errors beyond alpha, and samples of it a few rows more.
TRIM_SIGMAS, TRIM_ROWS = 4.0, 3.0
SMALL_STEP = 2**26  # multiplications, if a distance counts as 16 more than it has columns

SomeFamily = TypeVar("SomeFamily", bound=Family)


class FitData:
    """The rows of one fit with at most `k` clusters, which is `searched` if it is given no start."""

    def __init__(
        self,
        passes: PassRunner,
        k: int,
        family: Family,
        missing: str,
        scale: str | None,
        checkpoint: Checkpoint,
        searched: bool = False,
    ) -> None:
        self.passes, self.k, self.missing, self.scaling, self.checkpoint = (
            passes,
            k,
            missing,
            scale,
            checkpoint,
        )
        self._many = searched and family.is_many(k)
        # The search for many centres draws a sample of its own.
        self.hash_seed, self.search_rows = checkpoint.seed, 0 if self._many else family.search_rows(k)
        self._drawn: Sample | None = None
        callbacks.get().phase("scan")
        self.scanned = checkpoint.stage("scan", ScanResult, self._scan)
        passes.adopt(self.scanned.index)
        self.all_rows = AllRows(passes, self.scanned, lambda: self.pilot)

    @property
    def has_many_centers(self) -> bool:
        """Whether the fit takes the search for many centres. A small one can afford many starts instead."""
        step = self.scanned.n_usable * self.k * (self.passes.source.layout.n_columns + 16)
        return self._many and step > SMALL_STEP and not self.scanned.missing_shares.any()

    def prepare_for_starts(self, family: Family) -> None:
        """Make the pilot large enough for the search over many starts, at the cost of a pass if it is not."""
        if not self._many:
            return
        small, self.search_rows = self._pilot_rows(self.scanned.n_rows), family.search_rows(self.k)
        if small < min(self._pilot_rows(self.scanned.n_rows), self.scanned.n_usable):
            self.pilot = self._draw_pilot()

    def _scan(self) -> ScanResult:
        old, size = self.checkpoint.old_fingerprints, self._pilot_rows(sum(self.passes.source.lengths or [0]))
        found = scan(
            self.passes,
            ScanOptions(self.missing, self.scaling == "standard", size, self.hash_seed, old is not None),
        )
        if old is not None and not np.array_equal(old, found.old_fingerprints):
            raise DataChanged
        self._drawn = found.sample
        return found.result

    def _pilot_rows(self, n_rows: int) -> int:
        wanted = int(np.clip(n_rows * PILOT_SHARE, PILOT_ROWS, MOST_PILOT_ROWS))
        return max(
            min(wanted, PILOT_BYTES // (8 * self.passes.source.layout.n_columns)), 2 * self.search_rows
        )

    @cached_property
    def pilot(self) -> Sample:
        """Rows drawn in proportion to their weights; all of them, if they are few.

        It costs a pass only if the scan could not draw it, as when the blocks' lengths were unknown.
        """
        return self.checkpoint.stage("pilot", Sample, lambda: self._drawn or self._draw_pilot())

    @property
    def sample_at_hand(self) -> Sample | None:
        """The pilot, if it costs no pass."""
        return vars(self).get("pilot", self._drawn)

    def _draw_pilot(self) -> Sample:
        callbacks.get().phase("draw")
        size = self._pilot_rows(self.scanned.n_rows)
        # Where the level is known in advance, each chunk returns only its share.
        known = not self.passes.weighted and self.scanned.n_usable > 2 * size
        level = self.scanned.total / (1.1 * size) if known else 0.0
        return self.passes.reduce(_uniform, self.missing, self.hash_seed, size, level)

    def pilot_rows(self, alpha: float) -> InMemoryRows:
        """The pilot, ready for steps that trim the share `alpha` and a margin for its sampling error."""
        pilot, margin = self.pilot, self.trim_margin(alpha)
        return InMemoryRows(pilot.values, pilot.stands_for, pilot.row_numbers, not pilot.level, margin)

    def trim_margin(self, alpha: float) -> float:
        """The weight by which the pilot may misjudge a group of rows whose share is `alpha`."""
        level = self.pilot.level  # the weight for which one of its rows stands
        return TRIM_SIGMAS * np.sqrt(alpha * (1 - alpha) * level * self.scanned.total) + TRIM_ROWS * level

    @cached_property
    def scaled(self) -> bool:
        """Whether each column has a unit of its own."""
        return units_differ(self.pilot) if self.scaling == "auto" else self.scaling is not None

    @cached_property
    def scale(self) -> Array:
        """The unit of each column. One with no spread is left as it is."""
        if not self.scaled:
            return np.ones(self.passes.source.layout.n_columns)
        if self.scaling == "standard":
            spreads = self.scanned.deviations
        else:
            spreads = robust_spreads(self.pilot.thinned(PILOT_ROWS))
        if not (spreads < 1e150).all():
            raise ValueError(
                Message(
                    "A column's standard deviation overflows float64. Use ", Parameter("scale", "robust"), "."
                )
            )
        return np.where(spreads > 0, spreads, 1.0)

    def with_gaps(self, family: SomeFamily) -> SomeFamily:
        """`family`, ready for the rows with gaps that count in this fit, if there are any."""
        shares = self.scanned.missing_shares
        return replace(family, missing_shares=shares) if shares.any() else family

    def strata(self, alpha: float, rng: np.random.Generator) -> Strata:
        """The pilot in the order of rough centres, from which to draw the search's samples."""
        rows, few = self._require_distinct(self.pilot_rows(alpha)), self.pilot.thinned(max(2048, 3 * self.k))
        rough = InMemoryRows(few.values, few.stands_for, few.row_numbers, False)
        centers = rough.filled[seed(rough, self.k, alpha, self.scale, rng)].astype(float)
        return Strata(rows, centers_only(centers[None], alpha), self.with_gaps(Centers(self.scale)))

    def exact_seeds(self) -> Array:
        """k centres by k-means++ on all the rows, with distances in scaled units."""
        callbacks.get().phase("draw")
        return self._plusplus(self.scale)[0]

    def _plusplus(self, scale: Array | float) -> tuple[Array, Array]:
        """A centre needs every cell, so rows with gaps are drawn with the columns' medians in them."""
        passes = self.passes
        if self.scanned.missing_shares.any():
            passes = copy(passes)
            passes.source = passes.source.transformed(partial(_filled, self.pilot_rows(0).medians))
        seeds = plusplus(passes, self.scanned, self.k, 1, np.random.default_rng(self.hash_seed), scale)
        self.passes.n_passes = passes.n_passes
        return seeds

    def _require_distinct(self, rows: InMemoryRows) -> InMemoryRows:
        """Add to `rows` what they lack of k distinct ones, or say that the data has no more."""
        if has_distinct(rows, self.k):
            return rows
        if rows.complete:
            raise ValueError(too_few_distinct(len(np.unique(rows.values + 0.0, axis=0)), self.k))
        centers, numbers = self._plusplus(1.0)
        numbers, at = np.unique(np.concatenate([rows.row_numbers, numbers]), return_index=True)
        weights = np.concatenate([rows.weights, np.full(self.k, rows.weights.min())])
        return replace(
            rows, values=np.concatenate([rows.values, centers])[at], weights=weights[at], row_numbers=numbers
        )


def has_distinct(rows: InMemoryRows, k: int) -> bool:
    """Whether at least k of the rows differ."""
    # The start of the first column nearly always settles it, and is far quicker to sort.
    return len(np.unique(rows.values[: 16 * k, 0])) >= k or len(np.unique(rows.values + 0.0, axis=0)) >= k


def _filled(medians: Array, values: Array) -> Array:
    present = np.isfinite(values)
    return np.where(present | ~present.any(axis=1, keepdims=True), values, medians)


def _uniform(chunk: Chunk, missing: str, hash_seed: int, capacity: int, level: float) -> Sample:
    return Sample.of_all(chunk, usable_weights(chunk, missing), hash_seed, capacity, level)
