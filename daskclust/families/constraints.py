"""TCLUST's constraint on the clusters' eigenvalues, and its two solvers.

Without a constraint the likelihood has no maximum, since a cluster can collapse on a point. The
constrained M-step keeps the axes of each estimated covariance, and replaces its eigenvalues d by
the eigenvalues e that satisfy the constraint and minimise

    Σ_j n_j Σ_l (log e_jl + d_jl / e_jl)

where n_j is the size of cluster j. A solver takes d (m, k, p), n (m, k) and ratios c (m,), and
returns e whose largest is at most c times the smallest. Values that meet the constraint stay as
they are, and their empty clusters get the mean.
"""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from daskclust.kernels.clipping import check_ratios, clip_violated
from daskclust.maths.records import Array

Solver = Callable[[Array, Array, Array], Array]

# Beyond this ratio of its eigenvalues, float64 cannot tell a matrix from a singular one.
RESOLVABLE_RATIO = 1e14
# Dykstra's algorithm gives up after this many sweeps over all the pairs of eigenvalues.
MAX_SWEEPS = 5_000
# It has converged when no eigenvalue moves by more than this share of the smallest.
SWEEP_TOL = 1e-14


class SolverWarning(UserWarning):
    """Dykstra's algorithm stopped before it converged."""


class Constraint(NamedTuple):
    """What is bounded, and how. The bound itself, `ratio`, may differ between models."""

    # "eigen" bounds the ratio of all the eigenvalues, and "deter" that of the determinants.
    restriction: str
    # Under "deter", this bounds the ratio of the eigenvalues within one cluster.
    max_shape_ratio: float
    # This is a key of `SOLVERS`.
    solver: str

    def enforce(self, values: Array, sizes: Array, ratio: Array) -> Array:
        """The best eigenvalues (m, k, p) that the constraint allows in place of `values`."""
        solve = SOLVERS[self.solver]
        if self.restriction == "deter":
            shape_ratio = min(self.max_shape_ratio, RESOLVABLE_RATIO)
            values = determinant(values, sizes, ratio, shape_ratio, solve)
        else:
            values = solve(values, sizes, ratio)
        least_resolvable = values.max(axis=2, keepdims=True) / RESOLVABLE_RATIO
        return np.maximum(values, least_resolvable)

    @np.errstate(divide="ignore", over="ignore", invalid="ignore")
    def ratio_of(self, values: Array, sizes: Array) -> Array:
        """The bounded ratio (m,) as these eigenvalues have it. A singular cluster gives inf."""
        is_resolvable = values * RESOLVABLE_RATIO > values.max(axis=2, keepdims=True)
        logs = np.log(np.where(is_resolvable, values, 0.0))
        if self.restriction == "deter":
            logs = logs.sum(axis=2, keepdims=True)
        has_rows = sizes[:, :, None] > 0
        largest = logs.max(axis=(1, 2), where=has_rows, initial=-np.inf)
        smallest = logs.min(axis=(1, 2), where=has_rows, initial=np.inf)
        return np.where(np.isfinite(smallest), np.exp(largest - smallest), np.inf)

    def free_eigenvalues(self, k: Array, n_distinct: int, p: int, ratio: Array) -> Array:
        """The free parameters of k clusters, each with `n_distinct` different eigenvalues of p.

        A bounded eigenvalue counts only in part. This is the count of Cerioli, García-Escudero,
        Mayo-Iscar and Riani (2018).
        """
        if self.restriction == "deter":
            volumes = 1 + (k - 1) * (1 - ratio ** (-1 / p))
            shapes = k * (n_distinct - 1) * (1 - 1 / self.max_shape_ratio)
            return volumes + shapes
        return 1 + (k * n_distinct - 1) * (1 - 1 / ratio)


def determinant(
    values: Array, sizes: Array, ratio: Array, shape_ratio: float, solve: Solver
) -> Array:
    """Bound the ratio of determinants by `ratio`, and within one cluster by `shape_ratio`.

    A cluster's eigenvalues are a volume times a shape whose product is 1. Each shape is bounded
    alone, and then the volumes are bounded together.
    """
    m, k, p = values.shape
    has_spread = values.max(axis=2, keepdims=True) > 0
    clusters = np.where(has_spread, values, 1.0).reshape(m * k, 1, p)
    shapes = solve(clusters, np.ones((m * k, 1)), np.full(m * k, shape_ratio)).reshape(m, k, p)
    shapes /= np.exp(np.log(shapes).mean(axis=2, keepdims=True))
    volumes = (values / shapes).mean(axis=2, keepdims=True)
    return solve(volumes, sizes, ratio ** (1 / p)) * shapes


def closed_form(values: Array, sizes: Array, ratio: Array) -> Array:
    """Solve exactly, by clipping the eigenvalues to the best range."""
    checked = check_ratios(values, sizes, ratio)
    if np.count_nonzero(checked.is_violated):
        clip_violated(values, sizes, ratio, checked)
    return checked.values


def dykstra(values: Array, sizes: Array, ratio: Array) -> Array:
    """Reach the closed form's answer by Dykstra's projections, as the TCLUST paper does."""
    solved, is_violated = check_ratios(values, sizes, ratio)
    for model in np.flatnonzero(is_violated):
        solved[model] = _dykstra_one_model(values[model], sizes[model], ratio[model])
    return solved


class _Pairs(NamedTuple):
    """Constraints e[high] ≤ c e[low] that share no eigenvalue, and so are projected together."""

    low: Array
    high: Array
    # This is how far each pair has been pushed so far. A later sweep may take that back.
    correction: Array


def _dykstra_one_model(values: Array, sizes: Array, ratio: float) -> Array:
    p = values.shape[1]
    has_rows = sizes > 0
    eigenvalues = values[has_rows].ravel()
    weights = np.repeat(sizes[has_rows], p)
    rounds = _round_robin(len(eigenvalues))
    for _ in range(MAX_SWEEPS):
        largest_move = _sweep(eigenvalues, weights, ratio, rounds)
        if largest_move <= SWEEP_TOL * eigenvalues.min():
            break
    else:
        warnings.warn(
            f"Dykstra's algorithm has not converged after {MAX_SWEEPS} sweeps, as happens when "
            'the ratio is close to 1. Use solver="exact".',
            SolverWarning,
            stacklevel=2,
        )
    # This floor holds the ratio even if the sweeps ran out.
    floor = max(eigenvalues.min(), eigenvalues.max() / ratio)
    solved = np.clip(values, floor, ratio * floor)
    solved[has_rows] = np.maximum(eigenvalues, floor).reshape(-1, p)
    return solved


def _round_robin(count: int) -> list[_Pairs]:
    """Every ordered pair of `count` positions, in rounds within which no position occurs twice."""
    positions = np.arange(count)
    rounds = []
    for turn in positions:
        partners = (turn - positions) % count
        first = positions[positions < partners]
        second = partners[positions < partners]
        rounds.append(_Pairs(first, second, np.zeros(len(first))))
        rounds.append(_Pairs(second, first, np.zeros(len(first))))
    return rounds


def _sweep(eigenvalues: Array, weights: Array, ratio: float, rounds: list[_Pairs]) -> float:
    """Project the eigenvalues onto each constraint in turn, in place. Return the largest move."""
    largest_move = 0.0
    for low, high, correction in rounds:
        excess = eigenvalues[high] - ratio * eigenvalues[low]
        push = np.maximum(excess / (ratio / weights[low] + ratio / weights[high]), -correction)
        correction += push
        eigenvalues[low] += push / weights[low]
        eigenvalues[high] -= ratio * push / weights[high]
        moves = np.abs(push / np.minimum(weights[low], weights[high]))
        largest_move = max(largest_move, moves.max(initial=0))
    return largest_move


SOLVERS: dict[str, Solver] = {"exact": closed_form, "dykstra": dykstra}
