"""Leaps: many steps between two passes, taken on a sample and corrected by the last pass.

Where clusters touch, plain steps crawl, and each costs a read of the data. A pass at the parameters θ₀ gives their
exact moments S(θ₀), and draws a sample whose own moments are s. Steps are then taken with

    S(θ) ≈ S(θ₀) + [s(θ) − s(θ₀)]

while the sample trims a fixed weight. Only rows that change sides add noise, so the sample favours the rows that
are near a boundary between clusters, or near the cut. The next pass checks the result exactly.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from daskclust.common.parallel import parallel_map
from daskclust.engine.concentration import Evaluator, Run, begin, concentrate, momentum
from daskclust.engine.in_memory import InMemoryRows
from daskclust.engine.samples.priority import Sample, level_for
from daskclust.engine.trimming import AllRows, Draw, Rank
from daskclust.families.base import Family
from daskclust.kernels.boundary import BoundaryChances
from daskclust.kernels.scorer import Scorer
from daskclust.maths.records import HUGE, Array, Evaluation, ModelBatch, Moments


class Stage(NamedTuple):
    """How one leap is taken."""

    sample_share: float  # of the rows
    fewest_rows: int
    near_share: float  # of the rows: about as many as change sides in the leap
    tol_share: float  # of `tol`: the gain at which its steps end


# The first leap is long, and goes on through stretches where plain steps would stop. A leap leaves noise in
# proportion to the rows that it moves, so later ones move few, on more rows, until that noise is below `tol`.
STAGES = (
    Stage(1 / 32, 2**16, 0.08, 0.03),
    Stage(1 / 16, 2**17, 0.04, 0.5),
    Stage(1 / 12, 2**17, 0.02, 0.6),
)
MOST_ROWS = 2**20
GUIDE_ROWS = 2**14  # of the uniform sample, from which the chances are set
# The sample's parts. The uniform one bounds the weight of a row that a long leap carries across a boundary.
UNIFORM, NEAR, FAR = 0.2, 0.77, 0.03
SOFT_WIDTH = 1.0  # under soft assignment, rows with a gap of about this are shared between clusters
SOFT_TOL = 0.03  # of `tol`, in every leap: shared rows never jump, so they add little noise
LOOSE_TOL, LOOSE_TOL_SHARE = (
    1e-4,
    0.3,
)  # a `tol` this large asks for no long leaps through flat stretches
SHORT_LEAP = 8  # steps, to which a long leap is cut if the pilot finds it worse than none
LONG_LEAP = 10.0  # times the gain of one plain step, which ordinary leaps stay below
PILOT_TOL = 0.1  # of `tol`: the gain at which the steps of a longer leap end
# A leap takes at most 4 ** lookahead steps. After one that failed, the lookahead grows again from 1.
FULL_LOOKAHEAD = 4


class Leaps(Evaluator):
    """All the rows, with a sample drawn in each pass, from which `accelerate` makes the next proposal.

    With `renumber`, proposals have their largest cluster first, which spares a pass at the end.
    """

    def __init__(
        self, rows: AllRows, family: Family, tol: float, hash_seed: int, renumber: bool
    ) -> None:
        self.rows, self.family, self.tol, self.hash_seed, self.renumber = (
            rows,
            family,
            tol,
            hash_seed,
            renumber,
        )
        self._samples: dict[bytes, Sample] = {}

    def evaluate(self, models: ModelBatch, family: Family, last: Run | None = None) -> Evaluation:
        n_steps = 0 if last is None else 1 + int(last.n_iter.max())
        stage = _stage(n_steps)
        size = int(
            np.clip(self.rows.scanned.n_usable * stage.sample_share, stage.fewest_rows, MOST_ROWS)
        )
        size = min(size, self.rows.capacity(len(models)))
        hash_seed = self.hash_seed + 1 + n_steps
        self._samples = {}  # let go of them before the pass brings new ones
        evaluation, samples = self.rows.evaluate_and_draw(
            models,
            family,
            last,
            lambda scorer, band: self._plan(scorer, band, stage, size, hash_seed),
        )
        self._samples = {_key(models[i]): sample for i, sample in enumerate(samples)}
        return evaluation

    def worst_rows(self, model: ModelBatch, family: Family, count: int) -> Array:
        return self.rows.worst_rows(model, family, count)

    def sample(self, run: Run) -> InMemoryRows:
        """The last pass's sample for a run of one model."""
        return self._rows(self._samples[_key(run.models)], run)

    def _rows(self, drawn: Sample, run: Run) -> InMemoryRows:
        """Rows that trim the weight that they have below the exact cut, and stand for no more than each cluster has.

        A surplus would be corrected by a negative weight, which pushes a centre away without end.
        """
        found = self.family.scorer(run.models, drawn.values.dtype).assign(drawn.values)
        cut = Rank(run.evaluation.cut_score[0], run.evaluation.cut_row[0])
        trimmed, labels = cut.exceeds(found.scores[0], drawn.row_numbers), found.labels[0]
        weights, sizes = drawn.stands_for, run.evaluation.moments.sizes[0]
        estimates = np.bincount(labels, weights * ~trimmed, len(sizes))
        factors = np.divide(
            sizes, estimates, out=np.ones(len(sizes)), where=(estimates > sizes) & (sizes > 0)
        )
        weights = np.where(trimmed, weights, weights * factors[labels])
        rows = InMemoryRows(drawn.values, weights, drawn.row_numbers, complete=False)
        return rows.trimming(weights[trimmed].sum(), run.models.alpha)

    def accelerate(self, last: Run | None, new: Run) -> Run:
        lookahead = (
            np.full(len(new), FULL_LOOKAHEAD)
            if last is None
            else np.minimum(last.lookahead + 1, FULL_LOOKAHEAD)
        )
        proposals = parallel_map(
            lambda i: self._leap(new[i], 4 ** int(lookahead[i])), range(len(new))
        )
        return replace(new, proposal=ModelBatch.join(proposals), lookahead=lookahead)

    def propose(self, run: Run, models: ModelBatch) -> Run:
        """`run` with a proposal from elsewhere, which is undone like a leap if it turns out worse."""
        return replace(run, proposal=models, lookahead=np.full(len(run), FULL_LOOKAHEAD))

    def _leap(self, run: Run, max_steps: int) -> ModelBatch:
        if not len(drawn := self._samples[_key(run.models)]):
            return run.proposal
        family, moments = self.family.for_search(), run.evaluation.moments
        share = _stage(run.n_iter[0]).tol_share if family.is_hard else SOFT_TOL
        tol = self.tol * (max(share, LOOSE_TOL_SHARE) if self.tol >= LOOSE_TOL else share)
        rows, start = self._corrected(drawn, run), replace(run, n_iter=np.zeros_like(run.n_iter))
        short = concentrate(rows, start, family, min(SHORT_LEAP, max_steps), tol, momentum(family))
        leap = concentrate(rows, short, family, max_steps, tol, momentum(family))
        unit = family.objective_unit(run.objective, moments.sizes.sum())
        plain = family.gain(run.models, family.update(run.models, moments), moments)
        if leap.objective - run.objective > LONG_LEAP * np.maximum(plain, self.tol) * unit:
            # Either the clusters are leaving a plateau, and the boundaries that the sample covers; or one that
            # others can replace is following the sample's noise. The pilot covers all, and has other noise.
            rows = self._corrected(self.rows.pilot(), run)
            checked = begin(rows, leap.proposal, family)
            if family.is_hard or checked.objective > run.objective:
                leap = concentrate(
                    rows, checked, family, max_steps, PILOT_TOL * self.tol, momentum(family)
                )
            else:
                leap = short
        proposal = self.family.update(leap.models, leap.evaluation.moments)
        return proposal.clusters(leap.by_size()) if self.renumber else proposal

    def _corrected(self, drawn: Sample, run: Run) -> "_CorrectedSample":
        sample = self._rows(drawn, run)
        estimate = sample.evaluate(run.models, self.family.for_search()).moments
        return _CorrectedSample(sample, run.models, run.evaluation.moments - estimate)

    @np.errstate(all="ignore")
    def _plan(
        self, scorer: Scorer, band: tuple[Rank, Rank], stage: Stage, size: int, hash_seed: int
    ) -> Draw:
        """Set the chances so that about `size` rows are drawn."""
        guide = self.rows.pilot().thinned(GUIDE_ROWS)
        found, weights = scorer.assign(guide.values, gaps=True), guide.stands_for
        scores, gaps, (low, high) = found.scores[0], found.gaps[0], (edge.score for edge in band)
        margins = np.where(scores < low, low - scores, np.fmin(gaps, scores - high))
        margins = margins[(margins > 0) & (margins < HUGE)]
        width = np.quantile(margins, stage.near_share) if len(margins) else 1.0
        width = width if self.family.is_hard else max(width, SOFT_WIDTH)
        chances = BoundaryChances(low, high, scores.max(), width, 0, 0, 0)
        near, far = (
            weights @ chances._replace(**term).of(scores, gaps)
            for term in ({"near": 1}, {"far": 1e-200})
        )
        total = weights.sum()
        chances = chances._replace(
            uniform=UNIFORM / total,
            near=NEAR / max(float(near), total / GUIDE_ROWS),
            far=FAR * 1e-200 / max(float(far), 1e-250),
        )
        level = level_for(
            guide.weights * chances.of(scores, gaps), weights / guide.weights, size, 1 / size
        )
        return Draw(chances, hash_seed, 2 * size, level)


@dataclass(frozen=True)
class _CorrectedSample(Evaluator):
    """A sample, plus the moments that it missed at the parameters `origin`."""

    sample: InMemoryRows
    origin: ModelBatch
    missed: Moments

    def evaluate(self, models: ModelBatch, family: Family, last: Run | None = None) -> Evaluation:
        evaluation = self.sample.evaluate(models, family)
        moments = evaluation.moments + family.transferred(self.missed, self.origin, models)
        # Where the correction leaves a cluster less than no rows, the sample alone is the better estimate.
        unsound = (moments.mass < 0).any() or not np.isfinite(moments.objective).all()
        return evaluation if unsound else replace(evaluation, moments=moments)

    def worst_rows(self, model: ModelBatch, family: Family, count: int) -> Array:
        return self.sample.values[:0]  # only a pass can tell that a cluster is empty


def _stage(n_steps: int) -> Stage:
    return STAGES[min(n_steps, len(STAGES) - 1)]


def _key(model: ModelBatch) -> bytes:
    return b"".join(
        array.tobytes() for array in (model.alpha, model.max_ratio, model.weights, model.centers)
    )
