"""The start of a mixture whose many components only have to cover the data.

Which optimum such a mixture ends in hardly changes its density. So one well-spread start does as well as a search.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import gammaln

from daskclust.execution.callbacks import callbacks
from daskclust.families.base import Family
from daskclust.families.gaussian import Gaussian
from daskclust.maths.records import Array, Models, Setting
from daskclust.maths.valleys import LEAST_SHARE, strays
from daskclust.search.alpha import FIRST_ALPHA, MOST_ALPHA, with_margin
from daskclust.search.peaks import peaks_of, value_spacings
from daskclust.search.problem import Problem
from daskclust.search.seeds import seeded_starts, standardised
from daskclust.search.strata import stratified
from daskclust.steps.concentration import converge
from daskclust.steps.data import TRIM_ROWS, FitData
from daskclust.steps.in_memory import InMemoryRows

FEWEST_DISTINCT = 20  # rows; among fewer, none can be told to be outlying
SETTLED = 0.001  # the change of alpha at which the rounds end, or a twentieth of it
NOISE_MARGIN = 2.0  # a row is outlying unless the mixture is this many times as dense as the noise
NOISE_PEAK = 8.0  # a component whose peak is not this many times as dense has settled on noise
LEAST_CONTRAST = 12.0  # noise is at least this many times less dense than the median kept row
ROUNDS, STEPS, TOL = 10, 30, 1e-3  # starts at most while alpha is sought, and the steps of each
# Trimming gives a mixture a sharp edge, beyond which it cannot see a cluster's tail. So a row is also taken back if
# its nearest kept row is within this many times the usual volume, among so many kept rows.
ADJACENT_VOLUME, ADJACENT_SAMPLE = 36.0, 512
# A group of outlying rows is a sparse cluster if doubling its rows takes this many times the radius that it would in
# even noise. Among fewer rows than the next figure, that happens by chance.
CLUMP_CONTRAST, CLUMP_ROWS = 1.6, 15
CLUMP_DENSITY = 4.0  # times the noise's, at least
# Times the median distance from a row to its component. A wider group is a cloud of outliers.
CLUMP_RADIUS = 12.0
CLUMP_SAMPLE, CLUMP_CENTERS = 4096, 400  # rows among which such groups are sought, and around which


def search_covering(data: FitData, problem: Problem, find_alpha: bool = False) -> Models:
    """Components that cover the rows which belong to clusters. With `find_alpha`, it also finds the others' share.

    It trims far too much at first, and takes back the rows at which the mixture is denser than the trimmed rows
    would be as even noise, until the share settles. Distances from the components, by which `estimate_alpha`
    judges, would not do: many narrow components give a cluster no tail.
    """
    callbacks.get().phase("search")
    family: Any = problem.family.for_search()
    setting, rng = problem.setting, problem.rng()
    if not find_alpha or not data.pilot_rows().has_distinct(FEWEST_DISTINCT):
        model = _start(data, setting, family, rng)
        without = _without_noise(model, family, -np.inf, _n_kept(data, setting.alpha))
        return without if model.weights[without.weights == 0].sum() <= setting.alpha else model
    data, alpha = _unrounded(data, rng), FIRST_ALPHA
    for _ in range(ROUNDS):
        start = _start(data, replace(setting, alpha=alpha), family, rng)
        before, (model, alpha, has_sparse) = alpha, _reweighted(data, start, replace(family, soft=True))
        if abs(alpha - before) <= max(SETTLED, before / 20) and not has_sparse:
            break
    return replace(model, alpha=np.array([with_margin(alpha, data, setting.k)]))


def _unrounded(data: FitData, rng: np.random.Generator) -> FitData:
    """`data`, with the pilot's counts and flags spread over the space between their values.

    Components that lie flat on such values are held narrow in the other columns, and would give clusters no tails.
    """
    values = data.pilot.values
    if (spacings := value_spacings(values)).any():
        spread = values + spacings * rng.uniform(-0.5, 0.5, values.shape)
        pilot = replace(data.pilot, values=spread.astype(values.dtype))
        data = replace(data, draw_pilot=lambda: pilot)
    return data


def _reweighted(data: FitData, model: Models, family: Gaussian) -> tuple[Models, float, bool]:
    """`model` without its components on noise, the share to trim next, and whether it has missed a cluster."""
    alpha = float(model.alpha[0])
    rows = data.pilot_rows(alpha)
    found, kept = rows.assign(model, family)
    noise = _noise_density(rows, kept[0] < rows.weights, alpha, family)
    ceiling = np.median(found.scores[0, kept[0] > 0]) - np.log(LEAST_CONTRAST)
    model = _without_noise(model, family, min(noise + np.log(NOISE_PEAK), ceiling), _n_kept(data, alpha))
    outlying = ~(rows.assign(model, family)[0].scores[0] > min(noise + np.log(NOISE_MARGIN), ceiling))

    points = standardised(rows.points(family), family.scale)
    outlying[outlying] = ~_are_adjacent(points[outlying], points[~outlying])
    some = rows.points(family)[:: -(-len(rows) // CLUMP_SAMPLE)] / family.scale
    radius = CLUMP_RADIUS * np.median(cdist(some, model.centers[0] / family.scale).min(axis=1))
    dense = noise + np.log(CLUMP_DENSITY) + np.log(family.scale).sum()  # in scaled units
    sparse = _in_sparse_clusters(points, np.flatnonzero(outlying), radius, dense)

    # Trimmed rows that are nearly as dense as the clusters are a part of them.
    most = alpha / 2 if noise + np.log(NOISE_MARGIN) > ceiling else MOST_ALPHA
    return model, min(rows.weights[outlying & ~sparse].sum() / rows.total, most), bool(sparse.any())


def _n_kept(data: FitData, alpha: float) -> float:
    """Whole weights count as repeats. Others say nothing of how much evidence there is."""
    return (1 - alpha) * (data.scanned.total if data.scanned.whole else data.scanned.n_usable)


def _start(data: FitData, setting: Setting, family: Family, rng: np.random.Generator) -> Models:
    rows = stratified(data, setting, family, rng).draw(family.search_rows(setting.k), rng, TRIM_ROWS)
    return converge(rows, seeded_starts(rows, setting, family, 1, rng), family, STEPS, TOL).models


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def _noise_density(rows: InMemoryRows, trimmed: Array, alpha: float, family: Family) -> float:
    """The log-density of the trimmed rows, if they filled their box evenly."""
    if not trimmed.any() or trimmed.all():
        return -np.inf
    outside = rows.points(family)[trimmed].astype(float)
    # A few fill values must not stretch the box.
    low, high = np.quantile(outside, [0.25, 0.75], axis=0)
    widths = np.minimum(np.ptp(outside, axis=0), 4 * (high - low))
    widths = np.maximum(widths, np.ptp(rows.points(family)[~trimmed], axis=0))
    volume = np.log(np.where(widths > 0, widths, family.scale)).sum()
    return np.log(alpha / (1 - alpha)) - volume  # the mixture's weights add up to 1 without the noise


def _without_noise(model: Models, family: Gaussian, level: float, n_rows: float) -> Models:
    """`model`, with no weight for the components that have settled on noise or on a few stray rows."""
    weights = model.weights.copy()
    weights[weights > 0] *= ~strays(peaks_of(model, family, n_rows))
    weights *= family.peak_scores(model) > level
    return replace(model, weights=weights / weights.sum()) if weights.any() else model


def _are_adjacent(outlying: Array, kept: Array) -> Array:
    """Which outlying points lie nearly as close to the kept ones as those do to each other."""
    from sklearn.metrics import pairwise_distances_argmin_min

    if len(kept) < 2 or not len(outlying):
        return np.zeros(len(outlying), bool)
    some = kept[:: -(-len(kept) // ADJACENT_SAMPLE)]
    spacing = np.median(np.partition(cdist(some, some), 1, axis=1)[:, 1])
    return pairwise_distances_argmin_min(outlying, some)[1] < spacing * ADJACENT_VOLUME ** (1 / some.shape[1])


@np.errstate(divide="ignore")
def _in_sparse_clusters(points: Array, outlying: Array, radius: float, least_density: float) -> Array:
    """Which of the `outlying` points lie in a group of their own, with emptier space around it.

    Its radius must be below `radius`, and its log-density above `least_density`.
    """
    sparse, every, p = np.zeros(len(points), bool), -(-len(points) // CLUMP_SAMPLE), points.shape[1]
    some = points[::every]
    fewest = max(CLUMP_ROWS, int(0.75 * LEAST_SHARE * len(some)))
    counts = np.arange(fewest, min(len(outlying) // every, len(some) // 2))
    if not len(counts):
        return sparse
    log_ball = p / 2 * np.log(np.pi) - gammaln(p / 2 + 1)
    widest = np.minimum(radius, np.exp((np.log(counts / len(some)) - least_density - log_ball) / p))
    candidates = points[outlying]
    centers = candidates[:: -(-len(outlying) // CLUMP_CENTERS)]
    is_outlying = np.isin(np.arange(0, len(points), every), outlying)
    for center, distances in zip(centers, cdist(centers, some), strict=True):
        order = np.argsort(distances)
        inner, outer = distances[order[counts]], distances[order[2 * counts]]
        apart = (outer > CLUMP_CONTRAST * 2 ** (1 / p) * inner) & (inner < widest)
        if (apart := apart & (is_outlying[order].cumsum()[counts] > counts / 2)).any():
            sparse[outlying] |= cdist([center], candidates)[0] <= 1.25 * inner[apart].max()
    return sparse
