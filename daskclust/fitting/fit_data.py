"""What a fit learns of the data before it steps: the scan, the scale, and the samples on which it searches."""

from functools import cached_property

import numpy as np

from daskclust.algorithms.in_memory import InMemoryRows
from daskclust.algorithms.plusplus import plusplus, too_few_distinct
from daskclust.algorithms.sample import Sample
from daskclust.algorithms.scan import ScanResult, scan
from daskclust.algorithms.trimming import AllRows
from daskclust.execution.callbacks import callbacks
from daskclust.execution.chunks import Chunk
from daskclust.execution.passes import PassRunner
from daskclust.families.base import Family
from daskclust.families.centers import Centers
from daskclust.fitting.checkpoint import Checkpoint
from daskclust.kernels.cut import trim
from daskclust.kernels.scorer import Scorer
from daskclust.maths.records import HUGE, Array, centers_only
from daskclust.messages import Message, Parameter
from daskclust.search.starts import seed

PILOT_ROWS, PILOT_BYTES = 2**17, 2**25


class FitData:
    """The rows of one fit with at most `k` clusters. Each sample costs one pass, when it is first needed."""

    def __init__(
        self,
        passes: PassRunner,
        k: int,
        family: Family,
        skip_missing: bool,
        scale: str | None,
        checkpoint: Checkpoint,
    ) -> None:
        self.passes, self.k, self.scaling, self.checkpoint = passes, k, scale, checkpoint
        self.hash_seed, layout = checkpoint.seed, passes.source.layout
        self.search_rows = family.search_rows(k)
        self.pilot_rows = max(min(PILOT_ROWS, PILOT_BYTES // (8 * layout.n_columns)), 2 * self.search_rows)
        callbacks.get().phase("scan")
        self.scanned = checkpoint.stage(
            "scan", ScanResult, lambda: scan(passes, skip_missing, scale == "standard")
        )
        passes.adopt(self.scanned.index)
        self.all_rows = AllRows(passes, self.scanned, lambda: self.pilot)

    @cached_property
    def pilot(self) -> Sample:
        """Rows drawn in proportion to their weights; all of them, if they are few."""
        # Where the level is known in advance, each chunk returns only its share.
        known = not self.passes.weighted and self.scanned.n_usable > 2 * self.pilot_rows
        level = self.scanned.total / (1.1 * self.pilot_rows) if known else 0.0
        return self._draw(
            "pilot", _uniform, self.hash_seed, self.pilot_rows, level, self.scanned.n_skipped > 0
        )

    @cached_property
    def scale(self) -> Array:
        """The unit of each column. One with no spread is left as it is."""
        if self.scaling is None:
            return np.ones(self.passes.source.layout.n_columns)
        if self.scaling == "standard":
            spreads = self.scanned.deviations
        else:
            weights = self.pilot.stands_for
            spreads = np.array([_mad(column.astype(float), weights) for column in self.pilot.values.T])
        if not (spreads < 1e150).all():
            raise ValueError(
                Message(
                    "A column's standard deviation overflows float64. Use ", Parameter("scale", "robust"), "."
                )
            )
        return np.where(spreads > 0, spreads, 1.0)

    def samples(self, alpha: float, rng: np.random.Generator) -> tuple[InMemoryRows, InMemoryRows]:
        """A small sample to search on and a large one to polish on, with weights that stand for all the rows.

        A uniform sample would miss a rare cluster. So each also holds rows drawn by their distance from rough
        centres. Under trimming that distance is capped at the cut, or outliers would take every place.
        """
        pilot = self.pilot
        everything = InMemoryRows(pilot.values, pilot.stands_for, pilot.row_numbers, complete=not pilot.level)
        if everything.complete and len(pilot) <= 2 * self.search_rows:
            self._require_distinct(everything)
            return everything, everything
        uniform = pilot.thinned(self.search_rows)
        few = pilot.thinned(max(2048, 3 * self.k))
        rough = InMemoryRows(few.values, few.stands_for, few.row_numbers, complete=False)
        centers = few.values[seed(rough, self.k, alpha, self.scale, rng)].astype(float)
        scorer = Centers(self.scale).scorer(centers_only(centers[None]), pilot.values.dtype)
        scores = scorer.assign(few.values).scores
        cap = (
            -scores[0, trim(scores, rough.weights, rough.budgets(np.array([alpha])))[1][0]] if alpha else 0.0
        )
        n_far = max(self.search_rows // 3, 2000)
        if everything.complete:
            far = pilot.redrawn(_chances(pilot.values, pilot.weights, scorer, cap), self.hash_seed, n_far)
        else:
            far = self._draw("distant", _distant, scorer, cap, self.hash_seed, n_far)
        small = _union(uniform, far, scorer, cap)
        large = everything if everything.complete else _union(pilot, far, scorer, cap)
        return (small if self._has_distinct(small) else self._require_distinct(large)), large

    def exact_seeds(self) -> Array:
        """k centres by k-means++ on all the rows, with distances in scaled units."""
        callbacks.get().phase("draw")
        return plusplus(
            self.passes, self.scanned, self.k, 1, np.random.default_rng(self.hash_seed), self.scale
        )[0]

    def _draw(self, name: str, *work: object) -> Sample:
        callbacks.get().phase("draw")
        return self.checkpoint.stage(name, Sample, lambda: self.passes.reduce(*work))  # type: ignore[arg-type]

    def _has_distinct(self, rows: InMemoryRows) -> bool:
        # The first column nearly always settles it, and is far quicker to sort.
        return (
            len(np.unique(rows.values[:, 0])) >= self.k or len(np.unique(rows.values + 0.0, axis=0)) >= self.k
        )

    def _require_distinct(self, rows: InMemoryRows) -> InMemoryRows:
        """Add to `rows` what they lack of k distinct ones, or say that the data has no more."""
        if self._has_distinct(rows):
            return rows
        if rows.complete:
            raise ValueError(too_few_distinct(len(np.unique(rows.values + 0.0, axis=0)), self.k))
        centers, numbers = plusplus(
            self.passes, self.scanned, self.k, 1, np.random.default_rng(self.hash_seed)
        )
        numbers, at = np.unique(np.concatenate([rows.row_numbers, numbers]), return_index=True)
        weights = np.concatenate([rows.weights, np.full(self.k, rows.weights.min())])
        return InMemoryRows(np.concatenate([rows.values, centers])[at], weights[at], numbers, complete=False)


def _uniform(chunk: Chunk, hash_seed: int, capacity: int, level: float, has_missing: bool) -> Sample:
    if chunk.weights is None and not has_missing:
        return Sample.of(chunk, np.arange(len(chunk)), np.ones(len(chunk)), hash_seed, capacity, level)
    weights = chunk.usable_weights()
    at = np.flatnonzero(weights)
    return Sample.of(chunk, at, weights[at], hash_seed, capacity, level)


def _chances(values: Array, weights: Array | None, scorer: Scorer, cap: float) -> Array:
    squares = np.minimum(-scorer.assign(values).scores[0], cap or HUGE)
    if cap:  # the bulk is not far inside the cut, so it takes a high power to favour the rows beyond
        squares = np.square(np.square(np.square(squares / cap)))
    return squares if weights is None else squares * weights


def _distant(chunk: Chunk, scorer: Scorer, cap: float, hash_seed: int, capacity: int) -> Sample:
    chances = _chances(chunk.values, chunk.weights, scorer, cap)
    at = np.flatnonzero(chances > 0)
    return Sample.of(chunk, at, chances[at], hash_seed, capacity)


def _union(uniform: Sample, far: Sample, scorer: Scorer, cap: float) -> InMemoryRows:
    """Both samples hash row numbers with the same seed, so the greater of a row's two probabilities holds."""
    rows, at = np.unique(np.concatenate([uniform.row_numbers, far.row_numbers]), return_index=True)
    values, weights = (
        np.concatenate([uniform.values, far.values])[at],
        np.concatenate([uniform.weights, far.weights])[at],
    )
    inclusion = np.maximum(uniform.inclusion(weights), far.inclusion(_chances(values, weights, scorer, cap)))
    return InMemoryRows(values, weights / inclusion, rows, complete=False)


def _mad(column: Array, weights: Array) -> float:
    """The median absolute deviation, scaled to match a normal's standard deviation.

    Where most of a column is one value it would be 0, and the values that differ decide instead.
    """
    deviations = np.abs(column - _median(column, weights))
    spread, differ = _median(deviations, weights), deviations > 0
    if spread == 0 and differ.any():
        return _median(deviations[differ], weights[differ])
    return 1.482602218505602 * spread


def _median(values: Array, weights: Array) -> float:
    lower = np.quantile(values, 0.5, weights=weights, method="inverted_cdf")
    upper = -np.quantile(-values, 0.5, weights=weights, method="inverted_cdf")
    return float(lower / 2 + upper / 2)
