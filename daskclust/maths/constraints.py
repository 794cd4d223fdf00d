"""The constraints on the clusters' eigenvalues, and their two solvers.

Each takes raw eigenvalues d (m, k, p), cluster sizes n (m, k) and ratios c (m,), and returns the eigenvalues e
that satisfy the constraint and minimise  sum_j n_j sum_l (log e_jl + d_jl / e_jl).
"""

import warnings
from collections.abc import Callable

import numpy as np

from daskclust.maths.records import Array

Solver = Callable[[Array, Array, Array], Array]

MAX_SWEEPS = 5_000


class SolverWarning(UserWarning):
    """Dykstra's algorithm stopped before it converged."""


def closed_form(values: Array, sizes: Array, ratio: Array) -> Array:
    """Bound the largest eigenvalue by `ratio` times the smallest (Fritz, García-Escudero and Mayo-Iscar 2013).

    The answer clips the values to [t, c t], where t balances what is raised against what is lowered:
    sum n (t - d)+ = sum n (d / c - t)+. Both sides are linear between the points d and d / c.
    """
    m, _, p = values.shape
    d, n = values.reshape(m, -1), np.repeat(sizes, p, axis=1)
    points = np.concatenate([d, d / ratio[:, None]], axis=1)
    each = np.arange(m)
    order = np.argsort(points, axis=1)
    points, n = points[each[:, None], order], np.tile(n, 2)[each[:, None], order]
    raised = np.where(order < d.shape[1], n, 0.0)

    def clipped(low: Array, high: Array) -> Array:
        # Summing from each end, with no subtraction, keeps a huge value out of the small ones' sums.
        return low.cumsum(axis=1)[:, :-1] + high[:, ::-1].cumsum(axis=1)[:, -2::-1]

    weight, total = clipped(raised, n - raised), clipped(raised * points, (n - raised) * points)
    crossed = weight * points[:, 1:] >= total
    crossed[:, -1] = True
    at = each, crossed.argmax(axis=1)
    floor = (total[at] / np.where(weight[at] > 0, weight[at], 1))[:, None, None]
    return _unless_satisfied(
        values, sizes, ratio, np.clip(values, floor, ratio[:, None, None] * floor)
    )


def dykstra(values: Array, sizes: Array, ratio: Array) -> Array:
    """Reach the closed form's answer by Dykstra's alternating projections, as the TCLUST paper does."""
    solved = [_project(*problem) for problem in zip(values, sizes, ratio, strict=True)]
    return _unless_satisfied(values, sizes, ratio, np.stack(solved))


def _project(values: Array, sizes: Array, c: float) -> Array:
    filled = sizes > 0
    e, w = values[filled].ravel(), np.repeat(sizes[filled], values.shape[1])
    # A round-robin tournament: the pairs of one round share no eigenvalue, so they are projected together.
    seats = np.arange(len(e))
    rounds = []
    for turn in seats:
        partners = (turn - seats) % len(e)
        u, v = seats[seats < partners], partners[seats < partners]
        rounds += [(u, v, np.zeros(len(u))), (v, u, np.zeros(len(u)))]
    for _ in range(MAX_SWEEPS):
        moved = 0.0
        for u, v, correction in rounds:
            delta = np.maximum((e[v] - c * e[u]) / (c / w[u] + c / w[v]), -correction)
            correction += delta
            e[u] += delta / w[u]
            e[v] -= c * delta / w[v]
            moved = max(moved, np.abs(delta / np.minimum(w[u], w[v])).max(initial=0))
        if moved <= 1e-14 * e.min():
            break
    else:
        warnings.warn(
            f"Dykstra's algorithm has not converged after {MAX_SWEEPS} sweeps, as happens when the ratio is "
            'close to 1. Use solver="exact".',
            SolverWarning,
            stacklevel=2,
        )
    floor = max(e.min(), e.max() / c)  # holds the ratio even where the sweeps ran out
    solved = np.clip(values, floor, c * floor)
    solved[filled] = np.maximum(e, floor).reshape(-1, values.shape[1])
    return solved


def _unless_satisfied(values: Array, sizes: Array, ratio: Array, solved: Array) -> Array:
    """Leave values that meet the constraint as they are, and give their empty clusters the mean."""
    filled = np.broadcast_to(sizes[:, :, None] > 0, values.shape)
    mean = values.mean(axis=(1, 2), where=filled, keepdims=True)
    values = np.where(filled, values, mean)
    satisfied = values.max(axis=(1, 2)) <= ratio * values.min(axis=(1, 2))
    return np.where(satisfied[:, None, None], values, solved)


def determinant(
    values: Array, sizes: Array, ratio: Array, shape_ratio: float, solve: Solver
) -> Array:
    """Bound the ratio of determinants by `ratio`, and of one cluster's eigenvalues by `shape_ratio`."""
    m, k, p = values.shape
    spread = np.where(values.max(axis=2, keepdims=True) > 0, values, 1.0)
    shapes = solve(
        spread.reshape(-1, 1, p), np.ones((m * k, 1)), np.full(m * k, shape_ratio)
    ).reshape(m, k, p)
    shapes /= np.exp(np.log(shapes).mean(axis=2, keepdims=True))
    volumes = (values / shapes).mean(axis=2, keepdims=True)
    return solve(volumes, sizes, ratio ** (1 / p)) * shapes


SOLVERS: dict[str, Solver] = {"exact": closed_form, "dykstra": dykstra}
