"""Which models of a search are worth keeping: the best of those that differ."""

import numpy as np
from scipy.spatial.distance import cdist

from daskclust.engine.concentration import Run
from daskclust.engine.in_memory import InMemoryRows
from daskclust.families.base import Family
from daskclust.maths.records import ModelBatch

ELITE = 8  # optima that are kept, since more rows may rank them otherwise
MANY_CLUSTERS = 100  # above this many clusters, treat any two optima as different
LOOKAHEAD = 4.0  # times its next gain: what a start that is still moving is expected to gain in all
# Two models are the same optimum if their centres agree to this share of the centres' spacing: on all the rows,
# and on a sample, where more rows would bring them together anyway.
SAME_ON_ALL, SAME_ON_SAMPLE = 0.05, 0.3
SAMPLE_NOISE = 1e-3  # a smaller gain on a sample says nothing about all the rows


def distinct(run: Run, most: int) -> Run:
    """The best few, of which no two are the same optimum."""
    order = np.argsort(-run.objective, kind="stable")
    ranked = run.objective[order]
    with np.errstate(invalid="ignore"):
        differs = np.concatenate([[True], ranked[:-1] - ranked[1:] > 1e-12 * np.abs(ranked[1:])])
    return run[order[differs][:most]]


def elite(run: Run, rows: InMemoryRows, family: Family) -> Run:
    """The best optimum, then the best of those whose centres lie elsewhere. On all the rows, near copies follow."""
    run, chosen = distinct(run, len(run)), [0]
    models = [run.models[i] for i in range(len(run))]
    for i in range(1, len(run)):
        if len(chosen) < ELITE and all(apart(models[i], models[j], rows, family) for j in chosen):
            chosen.append(i)
    return run[
        np.array(chosen + [i for i in range(len(run)) if rows.complete and i not in chosen])[:ELITE]
    ]


@np.errstate(all="ignore")
def promising(
    run: Run, most: int, known: ModelBatch | None, rows: InMemoryRows, family: Family
) -> Run:
    """The starts that are heading highest, without those that are heading for the same place as another."""
    moments = run.evaluation.moments
    ahead = family.gain(run.models, family.update(run.models, moments), moments)
    order = np.argsort(
        -(run.objective + LOOKAHEAD * ahead * family.objective_unit(run.objective, rows.total))
    )
    seen, chosen = [] if known is None else [known[i] for i in range(len(known))], list[int]()
    for i in order:
        if len(chosen) < most and all(apart(run.models[i], other, rows, family) for other in seen):
            seen.append(run.models[i])
            chosen.append(i)
    return run[np.array(chosen or order[:1])]


@np.errstate(over="ignore", invalid="ignore")
def apart(model: ModelBatch, other: ModelBatch, rows: InMemoryRows, family: Family) -> bool:
    """Whether `model` has a centre where `other` has none."""
    if model.k > MANY_CLUSTERS:
        return True
    ours, theirs = model.centers[0] / family.scale, other.centers[0] / family.scale
    spacing = np.sort(cdist(ours, ours), axis=1)[:, min(1, model.k - 1)]
    share = SAME_ON_ALL if rows.complete else SAME_ON_SAMPLE
    return bool((cdist(ours, theirs).min(axis=1) > spacing * share).any())


@np.errstate(invalid="ignore")
def improves(best: Run, before: Run, rows: InMemoryRows, family: Family) -> bool:
    """Whether the lead is more than rounding or, on a sample, more than its noise."""
    unit = family.objective_unit(before.objective[0], rows.total)
    return bool(
        best.objective[0] - before.objective[0] > (1e-9 if rows.complete else SAMPLE_NOISE) * unit
    )


def contested(best: Run, rows: InMemoryRows, family: Family) -> bool:
    """Whether a quite different optimum is nearly as good, which makes a still better one likely."""
    if len(best) < 2 or not rows.complete:
        return False
    margin = family.tuning.rival_margin * family.objective_unit(best.objective[0], rows.total)
    return (
        apart(best.models[1], best.models[0], rows, family)
        and best.objective[1] > best.objective[0] - margin
    )
