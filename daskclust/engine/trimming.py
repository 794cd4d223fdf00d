"""A step over all the rows, with the exact cut found in the same pass.

A step trims the rows with the lowest scores, up to the weight B = α W of a total W. The *cut* is
the lowest row that is kept. To find it and then sum the rows above it would take two passes, and
memory for every score. The *band* needs one pass, and little memory:

1. Score a uniform sample of n rows, the *guide*. The cut lies near its quantile q = B / W, with
   the standard error

       σ = √(q (1 − q) / n)

2. Lay a band from the guide's quantile q − 4σ to its quantile q + 4σ.
3. In the pass, each chunk sums the rows above the band, which are surely kept. It weighs those
   below, which are surely trimmed, and it returns those within. That part is in `band.py`.
4. The band holds the cut if

       weight below ≤ B < weight below + weight within

   What is left of B is then trimmed from the returned rows, and the others join the sums.

Should the band miss, or outgrow its memory, the pass has still narrowed the range that holds the
cut. It is repeated for that range, with B and W counted within it. So the guide decides only the
number of passes, and never the result. This is the selection algorithm of Floyd and Rivest (1975),
with weights.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from daskclust.common.parallel import map_rows, parallel_map
from daskclust.engine.band import BOTTOM, TOP, Band, Rank, Split, Sweep, split_chunk
from daskclust.engine.concentration import Evaluator, Run
from daskclust.engine.in_memory import SLACK_SHARE, InMemoryRows
from daskclust.engine.samples.boundary import BoundaryDraw
from daskclust.engine.samples.priority import Sample
from daskclust.engine.scan import ScanResult
from daskclust.execution.passes import PassRunner
from daskclust.families.base import Family
from daskclust.kernels.cut import quantile_at
from daskclust.kernels.scorer import Scorer
from daskclust.maths.records import Array, Evaluation, ModelBatch
from daskclust.maths.sparse_rows import SPARSE

# One model's band may take this many bytes. Many that share a pass get about eight times this.
BAND_BYTES = 2**25
# A row of the band takes this many bytes beside its values.
ROW_EXTRAS = 32
# A band may hold this many rows, however wide they are.
FEWEST_BAND_ROWS = 64
# The band reaches this many standard errors to either side of the guide's quantile.
SIGMAS = 4.0
# It reaches at most this share of the range to either side, so that every pass narrows the range.
WIDEST_REACH = 0.25
# The guide has one row for this many of the data's.
ROWS_PER_GUIDE_ROW = 100
# It has at least this many, if the pilot does.
FEWEST_GUIDE_ROWS = 4096

# This chooses the sample that a pass draws for one model, given that model's scorer and band.
DrawPlanner = Callable[[Scorer, Band], BoundaryDraw]


class AllRows(Evaluator):
    """Evaluates models on all the rows of a fit. `pilot` gives a uniform sample of them."""

    def __init__(
        self, passes: PassRunner, scanned: ScanResult, pilot: Callable[[], Sample]
    ) -> None:
        self.passes = passes
        self.scanned = scanned
        self.pilot = pilot

    def evaluate(self, models: ModelBatch, family: Family, last: Run | None = None) -> Evaluation:
        """This usually takes one pass, which the models share."""
        evaluation, _ = self.evaluate_and_draw(models, family, last, plan_draw=None)
        return evaluation

    def evaluate_and_draw(
        self, models: ModelBatch, family: Family, last: Run | None, plan_draw: DrawPlanner | None
    ) -> tuple[Evaluation, list[Sample]]:
        """Evaluate, and draw for each model the sample that `plan_draw` asks for.

        A caller that draws means to go on from a sample anyway. So for it, a band that outgrows its
        memory is settled from the part that came back, and that evaluation is marked as not exact.
        """
        searches = self._searches(models, family, last, may_estimate=plan_draw is not None)
        evaluations: dict[int, Evaluation] = {}
        samples: list[Sample] = []
        unsettled = list(range(len(models)))
        while unsettled:
            sweeps = [_sweep_for(searches[i], plan_draw) for i in unsettled]
            splits = self._pass(sweeps, models, family)
            for i, sweep, split in zip(unsettled, sweeps, splits, strict=True):
                if split.drawn is not None:
                    samples.append(split.drawn.joined())
                evaluation = searches[i].settle(sweep.band, split)
                if evaluation is not None:
                    evaluations[i] = evaluation
            unsettled = [i for i in unsettled if i not in evaluations]
            # The first pass has drawn the samples.
            plan_draw = None
        return Evaluation.join([evaluations[i] for i in range(len(models))]), samples

    def _searches(
        self, models: ModelBatch, family: Family, last: Run | None, may_estimate: bool
    ) -> list["ExactCut | NoCut"]:
        """For each model, the search for its cut."""
        dtype = self.passes.source.layout.row_dtype
        budgets = self.scanned.budgets(models.alpha)
        capacity = self.capacity(len(models))
        # The guide may cost a pass, so it is drawn only if it is needed, and not by the threads.
        guide = self.guide if budgets.any() else None

        def prepare(i: int) -> ExactCut | NoCut:
            scorer = family.scorer(models[i], dtype)
            if guide is None or not budgets[i]:
                return NoCut(scorer)
            search = ExactCut(scorer, budgets[i], self.scanned, capacity, guide, may_estimate)
            if last is not None and search.is_crowded():
                last_cut = Rank(last.evaluation.cut_score[i], last.evaluation.cut_row[i])
                search.calibrate(family.scorer(last.models[i], dtype), last_cut)
            return search

        return parallel_map(prepare, range(len(models)))

    def _pass(self, sweeps: list[Sweep], models: ModelBatch, family: Family) -> list[Split]:
        """Read all the rows once, for those of the `models` that have a sweep."""
        capacity = self.capacity(len(models))
        sums_bytes = 8 * models.k * (family.p + 3)
        return self.passes.reduce(split_chunk, sweeps, capacity, result_bytes=sums_bytes).by_model

    def worst_rows(self, model: ModelBatch, family: Family, count: int) -> Array:
        """These are the worst of the pilot, which costs no pass."""
        return InMemoryRows.of(self.pilot()).worst_rows(model, family, count)

    def capacity(self, n_models: int) -> int:
        """The rows that a band or a sample may hold, for each of the models that share a pass."""
        layout = self.passes.source.layout
        value_dtype = SPARSE if layout.stays_sparse else layout.dtype
        row_bytes = self.passes.row_values * value_dtype.itemsize + ROW_EXTRAS
        n_shares = max(min(n_models, 4), n_models // 8)
        return max(BAND_BYTES // n_shares // row_bytes, FEWEST_BAND_ROWS)

    @cached_property
    def guide(self) -> Sample:
        """As much of the pilot as is worth scoring at every step."""
        size = max(self.scanned.n_usable // ROWS_PER_GUIDE_ROW, FEWEST_GUIDE_ROWS)
        return self.pilot().thinned(size)


def _sweep_for(search: "ExactCut | NoCut", plan_draw: DrawPlanner | None) -> Sweep:
    band = search.band()
    draw = None if plan_draw is None else plan_draw(search.scorer, band)
    return Sweep(search.scorer, band, draw)


def _scores(scorer: Scorer, sample: Sample) -> Array:
    return map_rows(lambda rows: scorer.assign(rows).scores[0], sample.values, float)


@dataclass(frozen=True)
class NoCut:
    """Stands in for `ExactCut` if a model trims nothing. Its band lies beneath every row."""

    scorer: Scorer

    def band(self) -> Band:
        return Band(BOTTOM, BOTTOM)

    def settle(self, band: Band, split: Split) -> Evaluation:
        return Evaluation(
            moments=split.above,
            cut_score=np.array([BOTTOM.score]),
            cut_row=np.array([BOTTOM.row]),
            exact=np.array([True]),
        )


class ExactCut:
    """The search for one model's cut, which trims the weight `budget`.

    Each pass takes its `band`, and gives the result to `settle`.

    Attributes
    ----------
    range
        The cut is known to lie within this. At first it holds all the rows.
    weight_below, weight_within
        The weight of the rows below the range, and of those within it.
    guide, guide_scores, guide_weights
        A sample of the rows within the range, their scores, and the weights that they stand for.
    share, error
        The share of the guide that is expected below the cut, and its standard error.
    room
        The weight that a band can usually hold in its memory.
    """

    def __init__(
        self,
        scorer: Scorer,
        budget: float,
        scanned: ScanResult,
        capacity: int,
        guide: Sample,
        may_estimate: bool,
    ) -> None:
        self.scorer = scorer
        self.budget = budget
        self.may_estimate = may_estimate
        self.slack = 0.0 if scanned.whole else SLACK_SHARE * budget
        self.room = capacity * scanned.total / scanned.n_usable
        self.range = Band(BOTTOM, TOP)
        self.weight_below = 0.0
        self.weight_within = scanned.total
        self._aim(guide)

    # Before a pass

    def _aim(self, guide: Sample) -> None:
        """Keep the part of `guide` within the range, and estimate where the cut lies in it."""
        scores = _scores(self.scorer, guide)
        is_within = self.range.holds(scores, guide.row_numbers)
        if not is_within.all():
            guide = guide[is_within]
            scores = scores[is_within]
        self.guide = guide
        self.guide_scores = scores
        self.guide_weights = guide.stands_for
        share = (self.budget - self.weight_below) / self.weight_within
        self.share = min(max(share, 0.0), 1.0)
        self.error = self._standard_error(self.share * (1 - self.share))

    def _standard_error(self, variance: float) -> float:
        """That of a share among the guide's rows. It is at least that of one row."""
        # One row of a sample stands for the weight `level`. With no level, no row was left out.
        size = self.weight_within / self.guide.level if self.guide.level else len(self.guide)
        size = max(size, 1)
        return float(np.sqrt((variance + 1 / size) / size))

    def is_crowded(self) -> bool:
        """Whether the band would take over a quarter of its memory, and so is worth narrowing."""
        return 2 * SIGMAS * self.error * self.weight_within > self.room / 4

    def calibrate(self, last_scorer: Scorer, last_cut: Rank) -> None:
        """Narrow the band by the last step's exact cut.

        That tells which share of this very guide lay below it. The only doubt that remains is over
        the rows that have crossed the cut since.
        """
        row_numbers = self.guide.row_numbers
        total = self.guide_weights.sum()
        last_scores = _scores(last_scorer, self.guide)
        was_trimmed = last_cut.exceeds(last_scores, row_numbers)
        self.share = self.guide_weights[was_trimmed].sum() / total
        is_trimmed = self._quantile(self.share).exceeds(self.guide_scores, row_numbers)
        crossed_share = self.guide_weights[was_trimmed != is_trimmed].sum() / total
        self.error = self._standard_error(crossed_share)

    def band(self) -> Band:
        """The band for the next pass. It lies within the range."""
        low, high = self.range
        if len(self.guide):
            reach = self._reach()
            if self.share > reach:
                low = self._quantile(self.share - reach)
            if self.share + reach < 1:
                high = self._quantile(self.share + reach).next_above()
        return Band(low, high)

    def _reach(self) -> float:
        """Half the band's width, as a share of the range."""
        reach = min(SIGMAS * self.error, WIDEST_REACH)
        # A band a little too narrow usually holds the cut, where one a little too wide surely
        # overflows. So it is narrowed to 90% of its room, unless it would then often miss.
        fitting = 0.45 * self.room / self.weight_within
        if fitting > 1.5 * self.error:
            return min(reach, fitting)
        return reach

    def _quantile(self, share: float) -> Rank:
        position = quantile_at(self.guide_scores, self.guide_weights, share)
        return Rank(self.guide_scores[position], self.guide.row_numbers[position])

    # After a pass

    def settle(self, band: Band, split: Split) -> Evaluation | None:
        """The evaluation, if the band holds the cut and came back whole.

        Otherwise this narrows the range for another pass, and returns None.
        """
        left_to_trim = self.budget - split.weight_below
        is_too_high = left_to_trim + self.slack < 0
        is_too_low = left_to_trim + self.slack >= split.weight_within
        within = split.within.joined()
        has_overflowed = within.level > 0
        # A band that reaches the end of the range can miss on that side only by rounding.
        if is_too_high and band.low != self.range.low:
            self._look_below(band, split)
        elif is_too_low and band.high != self.range.high:
            self._look_above(band, split)
        elif has_overflowed and not self.may_estimate:
            self._look_within(band, split, within)
        else:
            return self._evaluation(split, within, max(left_to_trim, 0.0))
        return None

    def _look_below(self, band: Band, split: Split) -> None:
        self.range = Band(self.range.low, band.low)
        self.weight_within = split.weight_below - self.weight_below
        self._aim(self.guide)

    def _look_above(self, band: Band, split: Split) -> None:
        weight_passed = split.weight_below + split.weight_within
        self.range = Band(band.high, self.range.high)
        self.weight_within = self.weight_below + self.weight_within - weight_passed
        self.weight_below = weight_passed
        self._aim(self.guide)

    def _look_within(self, band: Band, split: Split, within: Sample) -> None:
        """The part of the band that came back is a far better guide than the pilot was."""
        self.range = band
        self.weight_below = split.weight_below
        self.weight_within = split.weight_within
        self._aim(within)

    def _evaluation(self, split: Split, within: Sample, left_to_trim: float) -> Evaluation:
        """Trim the band's rows in memory, and add the kept ones to the sums of those above."""
        is_exact = not within.level
        weights = within.weights
        if not is_exact:
            # The rows that came back stand for the whole band, whose weight is known exactly.
            weights = within.stands_for * (split.weight_within / within.stands_for.sum())
        rows = InMemoryRows(within.values, weights, within.row_numbers, complete=True)
        of_band = rows.settle(self.scorer, np.array([left_to_trim]), self.slack)
        return replace(of_band, moments=split.above + of_band.moments, exact=np.array([is_exact]))
