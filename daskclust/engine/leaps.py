"""Leaps: many steps between two passes, taken on a sample and corrected by the last pass.

Where clusters touch, plain steps crawl, and each costs a read of the data. Steps on a sample are
cheap, but end at the sample's optimum. A leap has the cost of the one, and nearly the result of the
other.

A pass at the parameters θ₀ gives the exact moments S(θ₀) of all the rows, and draws a sample whose
own weighted moments are s. Steps are then taken in memory, with

    S(θ) ≈ s(θ) + [S(θ₀) − s(θ₀)]

The bracket is what the sample missed at θ₀. It is carried to θ as if its rows stayed in their
clusters, which `Family.transferred` does exactly. So a row that stays where it was adds no error,
and only rows that change sides add noise. The sample therefore favours the rows that are near a
boundary between clusters, or near the cut: see `samples/boundary.py`. All through the leap it
trims the weight that it had below the exact cut.

The leap's end is only a proposal. The next pass evaluates it exactly, and `concentrate` undoes it
if it is worse. Convergence is judged on all the rows.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from daskclust.common.parallel import map_rows, parallel_map
from daskclust.engine.band import Band, Rank
from daskclust.engine.concentration import Evaluator, Run, begin, concentrate, momentum
from daskclust.engine.in_memory import InMemoryRows
from daskclust.engine.samples.boundary import BoundaryDraw, BoundaryPlan
from daskclust.engine.samples.priority import Sample
from daskclust.engine.trimming import AllRows
from daskclust.families.base import Family
from daskclust.kernels.scorer import Scorer
from daskclust.maths.records import TRIMMED, Array, Evaluation, ModelBatch, Moments


class Stage(NamedTuple):
    """How one leap is taken."""

    # Its sample has this share of the rows.
    sample_share: float
    # Its sample has at least this many rows, if memory allows.
    fewest_rows: int
    # About this share of the rows is expected to change sides.
    near_rows: float
    # Its steps end when they gain this share of `tol`.
    tol_share: float


# The first leap is long, and goes on through stretches where plain steps would stop. A leap leaves
# noise in proportion to the rows that it moves. So later ones move few, on a larger sample, until
# that noise is below `tol`.
STAGES = (
    Stage(sample_share=1 / 32, fewest_rows=2**16, near_rows=0.08, tol_share=0.03),
    Stage(sample_share=1 / 16, fewest_rows=2**17, near_rows=0.04, tol_share=0.5),
    Stage(sample_share=1 / 12, fewest_rows=2**17, near_rows=0.02, tol_share=0.6),
)
# A stage's fewest rows suit this many clusters. More clusters get more in proportion.
USUAL_CLUSTERS = 32
# They get at most this share of the rows in that way, or a leap would cost more than it saves.
LARGEST_SHARE = 1 / 8
# No sample is planned to have more rows than this.
MOST_ROWS = 2**20
# Under soft assignment, rows with a margin up to about this are shared, and so count as near.
SOFT_WIDTH = 1.0
# Every soft leap ends at this share of `tol`. Shared rows never jump, so they add little noise.
SOFT_TOL_SHARE = 0.03
# A `tol` this large asks for no long leaps through flat stretches.
LOOSE_TOL = 1e-4
# With such a `tol`, a leap ends at this share of it or sooner.
LOOSE_TOL_SHARE = 0.3
# A leap that gains this many times as much as one plain step is long, and is checked on the pilot.
LONG_LEAP_GAIN = 10.0
# A long leap goes on, on the pilot, until its steps gain this share of `tol`.
PILOT_TOL_SHARE = 0.1
# A long leap is cut to this many steps if the pilot finds it worse than none.
SHORT_LEAP_STEPS = 8
# A leap takes at most 4 ** lookahead steps. After a failure, the lookahead grows from 1 to this.
FULL_LOOKAHEAD = 4


class Leaps(Evaluator):
    """All the rows, with a sample drawn in each pass, on which `accelerate` takes the next leap.

    With `renumber`, proposals have their largest cluster first, which spares a pass at the end.
    """

    def __init__(
        self, rows: AllRows, family: Family, tol: float, hash_seed: int, renumber: bool
    ) -> None:
        self.rows = rows
        self.family = family
        self.tol = tol
        self.hash_seed = hash_seed
        self.renumber = renumber
        # These are the last pass's samples, each under the `_key` of its model.
        self._samples: dict[bytes, Sample] = {}

    # The pass

    def evaluate(self, models: ModelBatch, family: Family, last: Run | None = None) -> Evaluation:
        n_steps = 0 if last is None else 1 + int(last.n_iter.max())
        plan = self._plan(n_steps, len(models), models.k)

        def plan_draw(scorer: Scorer, band: Band) -> BoundaryDraw:
            return plan.draw_for(scorer, band.low.score, band.high.score, self.rows.pilot())

        # The old samples are freed before the pass brings new ones.
        self._samples = {}
        evaluation, samples = self.rows.evaluate_and_draw(models, family, last, plan_draw)
        self._samples = {_key(models[i]): sample for i, sample in enumerate(samples)}
        return evaluation

    def _plan(self, n_steps: int, n_models: int, k: int) -> BoundaryPlan:
        """What to ask of the samples of the pass that follows `n_steps` steps."""
        stage = _stage(n_steps)
        n_rows = self.rows.scanned.n_usable
        for_clusters = min(stage.fewest_rows * k / USUAL_CLUSTERS, n_rows * LARGEST_SHARE)
        wanted = max(n_rows * stage.sample_share, for_clusters)
        size = int(np.clip(wanted, stage.fewest_rows, MOST_ROWS))
        return BoundaryPlan(
            size=min(size, self.rows.capacity(n_models)),
            near_rows=stage.near_rows,
            least_width=0.0 if self.family.is_hard else SOFT_WIDTH,
            hash_seed=self.hash_seed + 1 + n_steps,
        )

    def worst_rows(self, model: ModelBatch, family: Family, count: int) -> Array:
        return self.rows.worst_rows(model, family, count)

    def sample(self, run: Run) -> InMemoryRows:
        """The last pass's sample for a run of one model."""
        return _matched_to_pass(self._samples[_key(run.models)], run, self.family)

    # The leap

    def accelerate(self, last: Run | None, new: Run) -> Run:
        """Give each model of `new` the end of a leap for its proposal."""
        if last is None:
            lookahead = np.full(len(new), FULL_LOOKAHEAD)
        else:
            lookahead = np.minimum(last.lookahead + 1, FULL_LOOKAHEAD)

        def leap(i: int) -> ModelBatch:
            return self._leap(new[i], max_steps=4 ** int(lookahead[i]))

        proposals = parallel_map(leap, range(len(new)))
        return replace(new, proposal=ModelBatch.join(proposals), lookahead=lookahead)

    def propose(self, run: Run, models: ModelBatch) -> Run:
        """`run` with a proposal from elsewhere, which is undone like a leap if it is worse."""
        return replace(run, proposal=models, lookahead=np.full(len(run), FULL_LOOKAHEAD))

    def _leap(self, run: Run, max_steps: int) -> ModelBatch:
        """Step one model on its corrected sample, and return where it ends."""
        drawn = self._samples[_key(run.models)]
        if not len(drawn):
            return run.proposal
        rows = self._corrected(drawn, run)
        tol = self._leap_tol(run)
        start = replace(run, n_iter=np.zeros_like(run.n_iter))
        short = self._steps(rows, start, min(SHORT_LEAP_STEPS, max_steps), tol)
        end = self._steps(rows, short, max_steps, tol)
        if self._is_long(run, end):
            checked = self._checked_on_pilot(run, end, max_steps)
            end = short if checked is None else checked
        proposal = self.family.update(end.models, end.evaluation.moments)
        return proposal.clusters(end.by_size()) if self.renumber else proposal

    def _leap_tol(self, run: Run) -> float:
        """The gain at which the steps of the leap from `run` end."""
        share = _stage(run.n_iter[0]).tol_share if self.family.is_hard else SOFT_TOL_SHARE
        if self.tol >= LOOSE_TOL:
            share = max(share, LOOSE_TOL_SHARE)
        return self.tol * share

    def _steps(self, rows: Evaluator, run: Run, max_steps: int, tol: float) -> Run:
        family = self.family.for_search()
        return concentrate(rows, run, family, max_steps, tol, momentum(family))

    def _is_long(self, run: Run, end: Run) -> bool:
        """Whether the leap from `run` to `end` gains far more than a plain step would."""
        family = self.family.for_search()
        moments = run.evaluation.moments
        unit = family.objective_unit(run.objective, moments.sizes.sum())
        plain_gain = family.gain(run.models, family.update(run.models, moments), moments)
        usual_limit = LONG_LEAP_GAIN * np.maximum(plain_gain, self.tol) * unit
        return bool(end.objective - run.objective > usual_limit)

    def _checked_on_pilot(self, run: Run, end: Run, max_steps: int) -> Run | None:
        """Continue a long leap on the pilot, or return None if the pilot speaks against it.

        Such a leap has one of two causes. The clusters may be leaving a plateau, and with it the
        boundaries that the sample covers. Or a soft cluster that others can replace is following
        the sample's noise. The pilot covers all the rows, and has other noise.
        """
        pilot = self._corrected(self.rows.pilot(), run)
        checked = begin(pilot, end.proposal, self.family.for_search())
        if self.family.is_hard or checked.objective > run.objective:
            return self._steps(pilot, checked, max_steps, PILOT_TOL_SHARE * self.tol)
        return None

    def _corrected(self, drawn: Sample, run: Run) -> "CorrectedSample":
        sample = _matched_to_pass(drawn, run, self.family)
        estimate = sample.evaluate(run.models, self.family.for_search()).moments
        return CorrectedSample(sample, origin=run.models, missed=run.evaluation.moments - estimate)


@dataclass(frozen=True)
class CorrectedSample(Evaluator):
    """A sample, plus the moments S(θ₀) − s(θ₀) that it `missed` at the parameters `origin`."""

    sample: InMemoryRows
    origin: ModelBatch
    missed: Moments

    def evaluate(self, models: ModelBatch, family: Family, last: Run | None = None) -> Evaluation:
        evaluation = self.sample.evaluate(models, family)
        moments = evaluation.moments + family.transferred(self.missed, self.origin, models)
        if (moments.mass < 0).any() or not np.isfinite(moments.objective).all():
            # The correction has gone beyond what rows could give, so the sample alone is better.
            return evaluation
        return replace(evaluation, moments=moments)

    def worst_rows(self, model: ModelBatch, family: Family, count: int) -> Array:
        """There are none, since only a pass can tell that a cluster is empty."""
        return self.sample.values[:0]


def _matched_to_pass(drawn: Sample, run: Run, family: Family) -> InMemoryRows:
    """The rows of a sample, made to agree with the pass that evaluated a run of one model.

    They trim the weight that they have below the exact cut, and they stand for no more than each
    cluster has. A surplus would be corrected by a negative weight, which pushes a centre away
    without end.
    """
    scorer = family.scorer(run.models, drawn.values.dtype)
    cut = Rank(run.evaluation.cut_score[0], run.evaluation.cut_row[0])

    def label(positions: Array) -> Array:
        assignment = scorer.assign(drawn.values.take(positions, axis=0))
        is_below = cut.exceeds(assignment.scores[0], drawn.row_numbers[positions])
        return np.where(is_below, TRIMMED, assignment.labels[0])

    labels = map_rows(label, np.arange(len(drawn)), np.intp)
    is_trimmed = labels == TRIMMED

    weights = drawn.stands_for
    sizes = run.evaluation.moments.sizes[0]
    estimates = np.bincount(labels[~is_trimmed], weights[~is_trimmed], len(sizes))
    has_surplus = (estimates > sizes) & (sizes > 0)
    factors = np.divide(sizes, estimates, out=np.ones(len(sizes)), where=has_surplus)
    weights = np.where(is_trimmed, weights, weights * factors[labels])

    rows = InMemoryRows(drawn.values, weights, drawn.row_numbers, complete=False)
    return rows.trimming(weights[is_trimmed].sum(), run.models.alpha)


def _stage(n_steps: int) -> Stage:
    """The last stage serves all the later leaps."""
    return STAGES[min(n_steps, len(STAGES) - 1)]


def _key(model: ModelBatch) -> bytes:
    """What identifies a model, whose position in the batch changes as others converge."""
    arrays = model.alpha, model.max_ratio, model.weights, model.centers
    return b"".join(array.tobytes() for array in arrays)
