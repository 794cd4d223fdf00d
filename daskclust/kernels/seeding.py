"""Greedy k-means++ on points in memory: a few points are tried for each seed."""

import numpy as np

from daskclust.kernels.decide import LANES
from daskclust.kernels.jit import kernel, scratch
from daskclust.kernels.layout import padded
from daskclust.kernels.simd import fill, fma, load, smaller, store, total
from daskclust.maths.records import Array


class Seeding:
    """Points, and their squared distances D² from the nearest of the seeds so far."""

    def __init__(self, points: Array, weights: Array, most_trials: int) -> None:
        n, p = points.shape
        self._n_points = n
        # The points that fill the last tile weigh nothing.
        self._weights = padded(weights, LANES, 0.0)
        n_padded = len(self._weights)
        self._tiles = scratch((n_padded // LANES, p, LANES))
        self._tiles[:] = padded(points.T, LANES, 0.0).reshape(p, -1, LANES).swapaxes(0, 1)
        self._squares = scratch((n_padded,))
        self._cumulative = np.empty(n)
        self._trials = np.empty(most_trials, np.int64)
        self._trial_costs = np.empty(most_trials)
        self._trial_squares = scratch((most_trials, n_padded))

    @property
    def squares(self) -> Array:
        return self._squares[: self._n_points]

    def begin(self, draw: float) -> int:
        """Forget all the seeds, and draw the first by weight alone. Returns its position."""
        self._squares.fill(np.inf)
        return self.add(np.array([draw]), cap=1.0)

    def add(self, draws: Array, cap: float) -> int:
        """Try a point for each of the uniform `draws`, and add the one that saves most.

        A point costs its weight times D², or times `cap` if that is less. It is drawn in proportion
        to that cost. Returns the new seed's position, or -1 if every point lies on a seed.
        """
        trials = self._trials[: len(draws)]
        if not _draw(self._weights, self._squares, cap, draws, self._cumulative, trials):
            return -1
        best = _keep_best(
            self._tiles,
            self._weights,
            self._squares,
            cap,
            trials,
            self._trial_costs,
            self._trial_squares,
        )
        return int(best)


@kernel
def _draw(
    weights: Array, squares: Array, cap: float, draws: Array, cumulative: Array, trials: Array
) -> bool:
    """Fill `trials` with positions, and tell whether any point has a cost."""
    cost = 0.0
    for i in range(len(cumulative)):
        cost += weights[i] * min(squares[i], cap)
        cumulative[i] = cost
    for trial in range(len(trials)):
        target = (1 - draws[trial]) * cost
        low = 0
        high = len(cumulative) - 1
        while low < high:
            middle = (low + high) // 2
            if cumulative[middle] < target:
                low = middle + 1
            else:
                high = middle
        trials[trial] = low
    return bool(cost > 0)


@kernel
def _keep_best(
    tiles: Array,
    weights: Array,
    squares: Array,
    cap: float,
    trials: Array,
    trial_costs: Array,
    trial_squares: Array,
) -> int:
    """Return the trial that leaves the lowest cost, and lower `squares` to what it leaves."""
    n_tiles, p, _ = tiles.shape
    for trial in range(len(trials)):
        trial_costs[trial] = 0.0
    for tile in range(n_tiles):
        start = tile * LANES
        for trial in range(len(trials)):
            seed_tile = np.uint64(trials[trial] // LANES)
            seed_lane = np.uint64(trials[trial] % LANES)
            distances = fill(tiles, 0)
            for d in range(p):
                step = load(tiles, (tile, d, 0)) - tiles[seed_tile, d, seed_lane]
                distances = fma(step, step, distances)
            nearest = smaller(distances, load(squares, (start,)))
            store(trial_squares, (trial, start), nearest)
            trial_costs[trial] += total(smaller(nearest, cap) * load(weights, (start,)))

    best = 0
    for trial in range(len(trials)):
        if trial_costs[trial] < trial_costs[best]:
            best = trial
    for start in range(0, len(squares), LANES):
        store(squares, (start,), load(trial_squares, (best, start)))
    return int(trials[best])
