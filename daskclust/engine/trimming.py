"""A step over all the rows, with the cut settled exactly in the same pass.

A sample says roughly where the cut lies, and a band is laid around that place. Each chunk sums the rows above
the band, weighs those below it, and returns those within it, among which the cut is then found. Should the
band miss, or outgrow its memory, the pass has still narrowed the range that holds the cut, and it is repeated.
This is the selection algorithm of Floyd and Rivest (1975), with weights.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from daskclust.common.parallel import parallel_map
from daskclust.engine.concentration import Evaluator, Run
from daskclust.engine.in_memory import InMemoryRows
from daskclust.engine.samples.priority import Sample
from daskclust.engine.scan import ScanResult
from daskclust.execution.chunks import Chunk
from daskclust.execution.graph import add_up
from daskclust.execution.passes import PassRunner
from daskclust.families.base import Family
from daskclust.kernels.boundary import BoundaryChances
from daskclust.kernels.cut import quantile_at
from daskclust.kernels.scorer import Scorer
from daskclust.maths.records import NO_ROW, Array, Evaluation, ModelBatch, Moments

BAND_BYTES = 2**25  # for one model; several that share a pass get up to eight times this in all
ROW_EXTRAS = 32  # bytes that a row of the band takes beside its values
SIGMAS = 4.0  # the band's half-width, in standard errors of the sample's quantile


class Rank(NamedTuple):
    """A place in the order of the rows: by score, and later rows lower."""

    score: float
    row: int

    def exceeds(self, scores: Array, row_numbers: Array) -> Array:
        return (scores < self.score) | ((scores == self.score) & (row_numbers > self.row))


BOTTOM, TOP = Rank(-np.inf, NO_ROW), Rank(np.inf, NO_ROW)


class Draw(NamedTuple):
    """A sample that a pass is to draw for one model, as it evaluates it."""

    chances: BoundaryChances
    hash_seed: int
    capacity: int
    level: float


Band = tuple[Rank, Rank]


class AllRows(Evaluator):
    """Evaluates models on all the rows of a fit. `pilot` gives a uniform sample of them."""

    def __init__(
        self, passes: PassRunner, scanned: ScanResult, pilot: Callable[[], Sample]
    ) -> None:
        self.passes, self.scanned, self.pilot = passes, scanned, pilot

    def evaluate(self, models: ModelBatch, family: Family, last: Run | None = None) -> Evaluation:
        """Usually one pass, which the models share."""
        return self.evaluate_and_draw(models, family, last, None)[0]

    def evaluate_and_draw(
        self,
        models: ModelBatch,
        family: Family,
        last: Run | None,
        plan: Callable[[Scorer, Band], Draw] | None,
    ) -> tuple[Evaluation, list[Sample]]:
        """Evaluate, and draw for each model the sample that `plan` asks for.

        A caller that draws means to go on from a sample anyway. So for it a band that outgrows its memory is
        settled from the part that came back, and that evaluation is marked as not exact.
        """
        dtype, budgets = self.passes.source.layout.row_dtype, self.scanned.budgets(models.alpha)
        capacity, guide = self.capacity(len(models)), self.guide if budgets.any() else None

        def prepare(i: int) -> "_CutSearch | _NoCut":
            scorer = family.scorer(models[i], dtype)
            if guide is None or not budgets[i]:
                return _NoCut(scorer)
            search = _CutSearch(scorer, budgets[i], self.scanned, capacity, guide, plan is not None)
            if last is not None and search.crowded():
                cut = Rank(last.evaluation.cut_score[i], last.evaluation.cut_row[i])
                search.calibrate(family.scorer(last.models[i], dtype), cut)
            return search

        searches = dict(enumerate(parallel_map(prepare, range(len(models)))))
        evaluations: dict[int, Evaluation] = {}
        samples: list[Sample] = []
        sums_bytes = 8 * models.k * (family.p + 3)
        while searches:
            scorers, bands = (
                [each.scorer for each in searches.values()],
                [each.band() for each in searches.values()],
            )
            draws = [plan and plan(*each) for each in zip(scorers, bands, strict=True)]
            found = self.passes.reduce(
                _sweep, scorers, bands, draws, capacity, result_bytes=sums_bytes
            )
            for i, band, part in zip(list(searches), bands, found.parts, strict=True):
                samples += [part.drawn] if part.drawn is not None else []
                if (evaluation := searches[i].settle(band, part)) is not None:
                    evaluations[i] = evaluation
                    del searches[i]
            plan = None  # the first pass has drawn the samples
        return Evaluation.join([evaluations[i] for i in range(len(models))]), samples

    def worst_rows(self, model: ModelBatch, family: Family, count: int) -> Array:
        return InMemoryRows.of(self.pilot()).worst_rows(model, family, count)

    def capacity(self, n_models: int) -> int:
        """The rows that a band or a sample may hold, for each of the models that share a pass."""
        layout, share = (
            self.passes.source.layout,
            BAND_BYTES // max(min(n_models, 4), n_models // 8),
        )
        return max(share // (layout.n_columns * layout.dtype.itemsize + ROW_EXTRAS), 64)

    @cached_property
    def guide(self) -> Sample:
        """As much of the pilot as is worth scoring at every step."""
        return self.pilot().thinned(max(self.scanned.n_usable // 100, 4096))


@dataclass(frozen=True)
class _Part:
    """What some chunks make of one model and one band."""

    above: Moments
    below: float
    within: float
    band: Sample
    drawn: Sample | None

    def __add__(self, other: Self) -> "_Part":
        return _Part(
            *(add_up(a, b) for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )


@dataclass(frozen=True)
class _Parts:
    parts: list[_Part]

    def __add__(self, other: Self) -> "_Parts":
        return _Parts([a + b for a, b in zip(self.parts, other.parts, strict=True)])


def _sweep(
    chunk: Chunk, scorers: list[Scorer], bands: list[Band], draws: list[Draw | None], capacity: int
) -> _Parts:
    parts, drawn = [], None
    for scorer, band, draw in zip(scorers, bands, draws, strict=True):
        low, high = ((edge.score, chunk.last_position(edge.row)) for edge in band)
        swept = scorer.sweep(
            chunk.values, chunk.weights, chunk.row_numbers, low, high, gaps=draw is not None
        )
        if swept.checksum is not None:
            chunk.checksum = swept.checksum
        weights = chunk.weights_at(swept.band)
        # A row without weight still needs a place in the band, to be counted if it is trimmed.
        within = Sample.of(chunk, swept.band, weights + 1e-300, 0, capacity)
        if draw is not None:
            chances = draw.chances.of(swept.scores, swept.gaps)
            drawn = Sample.of_all(
                chunk, chances if chunk.weights is None else chances * chunk.weights, *draw[1:]
            )
        parts.append(_Part(swept.moments, swept.below, weights.sum(), within, drawn))
    return _Parts(parts)


@dataclass(frozen=True)
class _NoCut:
    """A model that trims nothing: its band lies beneath every row."""

    scorer: Scorer

    def band(self) -> Band:
        return BOTTOM, BOTTOM

    def settle(self, band: Band, part: _Part) -> Evaluation:
        return Evaluation(
            part.above, np.array([BOTTOM.score]), np.array([BOTTOM.row]), np.array([True])
        )


class _CutSearch:
    """The search for one model's cut.

    The cut lies from `low` up to, but not at, `high`. The rows there weigh `inside`, those beneath weigh
    `under`, and `guide` is a sample of the former.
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
        self.scorer, self.budget, self.may_estimate = scorer, budget, may_estimate
        self.slack = 0.0 if scanned.whole else 1e-10 * budget
        self.room = (
            capacity * scanned.total / scanned.n_usable
        )  # the weight that a band can usually hold
        self.low, self.high, self.under, self.inside = BOTTOM, TOP, 0.0, scanned.total
        self._aim(guide)

    def _aim(self, guide: Sample) -> None:
        """Estimate the share of the guide that lies below the cut, and that estimate's error."""
        scores = self.scorer.assign(guide.values).scores[0]
        inside = ~self.low.exceeds(scores, guide.row_numbers) & self.high.exceeds(
            scores, guide.row_numbers
        )
        self.guide, self.scores = (
            (guide, scores) if inside.all() else (guide[inside], scores[inside])
        )
        self.weights = self.guide.stands_for
        self.share = min(max((self.budget - self.under) / self.inside, 0.0), 1.0)
        self.error = self._error(self.share * (1 - self.share))

    def _error(self, variance: float) -> float:
        size = self.inside / self.guide.level if self.guide.level else len(self.guide)
        return float(np.sqrt((variance + 1 / max(size, 1)) / max(size, 1)))

    def crowded(self) -> bool:
        return 2 * SIGMAS * self.error * self.inside > self.room / 4

    def calibrate(self, scorer: Scorer, cut: Rank) -> None:
        """Use the last step's exact cut: the only doubt that remains is over rows that have crossed it since."""
        before = cut.exceeds(scorer.assign(self.guide.values).scores[0], self.guide.row_numbers)
        self.share = self.weights[before].sum() / self.weights.sum()
        crossed = before != self._quantile(self.share).exceeds(self.scores, self.guide.row_numbers)
        self.error = self._error(self.weights[crossed].sum() / self.weights.sum())

    def band(self) -> Band:
        if not len(self.guide):
            return self.low, self.high
        # A band a little too narrow usually holds the cut, where one a little too wide surely overflows.
        fitting = 0.45 * self.room / self.inside
        half = min(SIGMAS * self.error, fitting if fitting > 1.5 * self.error else 1.0, 0.25)
        low = self._quantile(self.share - half) if self.share > half else self.low
        if self.share + half >= 1:
            return low, self.high
        last = self._quantile(self.share + half)
        return low, Rank(last.score, last.row - 1)

    def _quantile(self, share: float) -> Rank:
        at = quantile_at(self.scores, self.weights, share)
        return Rank(self.scores[at], self.guide.row_numbers[at])

    def settle(self, band: Band, part: _Part) -> Evaluation | None:
        """The evaluation, if this band holds the cut and came back whole. Otherwise narrow the range."""
        (low, high), left, guide = band, self.budget - part.below, self.guide
        if left + self.slack < 0 and low != self.low:
            self.high, self.inside = low, part.below - self.under
        elif left + self.slack >= part.within and high != self.high:
            passed = part.below + part.within
            self.low, self.under, self.inside = high, passed, self.under + self.inside - passed
        elif part.band.level and not self.may_estimate:
            self.low, self.high, self.under, self.inside = low, high, part.below, part.within
            guide = part.band
        else:
            weights = part.band.weights
            if part.band.level:
                weights = part.band.stands_for * (part.within / part.band.stands_for.sum())
            rows = InMemoryRows(part.band.values, weights, part.band.row_numbers, complete=True)
            rest = rows.settle(self.scorer, np.array([max(left, 0.0)]), self.slack)
            return replace(
                rest, moments=part.above + rest.moments, exact=np.array([not part.band.level])
            )
        self._aim(guide)
        return None
