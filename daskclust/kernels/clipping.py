"""The closed form of TCLUST's constraint (Fritz, García-Escudero and Mayo-Iscar 2013).

Eigenvalues d of clusters with the sizes n are clipped to a range [t, c t], where c is the bound on
their ratio. The best floor t balances what is raised against what is lowered:

    Σ n (t − d)₊ = Σ n (d / c − t)₊

Both sides are linear between the knots d and d / c. So within the right interval, t is the weighted
mean of the knots d below it and the knots d / c above it.

`values` are (m, k, p), `sizes` (m, k) and `ratio` (m,) throughout.
"""

from typing import NamedTuple

import numpy as np

from daskclust.kernels.jit import floats, inner, kernel
from daskclust.maths.records import Array


class Checked(NamedTuple):
    """Eigenvalues, and which of their models break the constraint."""

    # This is a copy, in which an empty cluster has the mean of its model's other eigenvalues.
    values: Array
    is_violated: Array


def check_ratios(values: Array, sizes: Array, ratio: Array) -> Checked:
    """Compare the largest and the smallest eigenvalue of the clusters that have rows."""
    _require_shapes(values, sizes, ratio)
    checked = Checked(np.empty(values.shape), np.empty(len(values), bool))
    _check_ratios(floats(values), floats(sizes), floats(ratio), *checked)
    return checked


def clip_violated(values: Array, sizes: Array, ratio: Array, checked: Checked) -> None:
    """Put the best clipped eigenvalues into `checked`, for the models that break the constraint."""
    ascending = np.sort(values.reshape(len(values), -1))
    _clip_violated(floats(values), floats(sizes), floats(ratio), floats(ascending), *checked)


def _require_shapes(values: Array, sizes: Array, ratio: Array) -> None:
    """Kernels do not check their indices."""
    if sizes.shape != values.shape[:2] or ratio.shape != values.shape[:1]:
        raise ValueError(f"Eigenvalues {values.shape} need a size a cluster and a ratio a model.")


@kernel
def _check_ratios(
    values: Array, sizes: Array, ratio: Array, filled: Array, is_violated: Array
) -> None:
    m, k, p = values.shape
    for model in range(m):
        smallest = np.inf
        largest = 0.0
        total = 0.0
        count = 0
        for j in range(k):
            if sizes[model, j] > 0:
                for d in range(p):
                    value = values[model, j, d]
                    smallest = min(smallest, value)
                    largest = max(largest, value)
                    total += value
                    count += 1
        is_violated[model] = count == 0 or not largest <= ratio[model] * smallest
        for j in range(k):
            for d in range(p):
                filled[model, j, d] = values[model, j, d] if sizes[model, j] > 0 else total / count


@kernel
def _clip_violated(
    values: Array, sizes: Array, ratio: Array, ascending: Array, clipped: Array, is_violated: Array
) -> None:
    m, k, p = values.shape
    for model in range(m):
        if is_violated[model]:
            floor = _best_floor(values[model], sizes[model], ratio[model], ascending[model])
            ceiling = ratio[model] * floor
            for j in range(k):
                for d in range(p):
                    clipped[model, j, d] = min(max(values[model, j, d], floor), ceiling)


@inner
def _best_floor(values: Array, sizes: Array, ratio: float, ascending: Array) -> float:
    """The right interval starts at the last knot that does not lie beyond its interval's mean.

    That knot is found by bisection, first among the knots d and then among the knots d / c.
    """
    last_knot = ascending[0] / ratio
    for divisor in (1.0, ratio):
        low = 0
        high = len(ascending)
        while low < high:
            middle = (low + high) // 2
            knot = ascending[middle] / divisor
            if knot <= _interval_mean(values, sizes, ratio, knot):
                last_knot = max(last_knot, knot)
                low = middle + 1
            else:
                high = middle
    return _interval_mean(values, sizes, ratio, last_knot)


@inner
def _interval_mean(values: Array, sizes: Array, ratio: float, start: float) -> float:
    """The weighted mean of the knots d up to `start`, and of the knots d / c beyond it."""
    k, p = values.shape
    weight = 0.0
    total = 0.0
    for j in range(k):
        if sizes[j] > 0:
            n_knots = 0
            knots = 0.0
            for d in range(p):
                raised = values[j, d]
                lowered = raised / ratio
                n_knots += (raised <= start) + (lowered > start)
                knots += raised if raised <= start else 0.0
                knots += lowered if lowered > start else 0.0
            weight += sizes[j] * n_knots
            total += sizes[j] * knots
    return total / weight if weight > 0 else 0.0
