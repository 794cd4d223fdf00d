"""Under `scale="auto"`: which columns share a unit, their transforms, and their divisors."""

import numpy as np

from daskclust.columns.sample import Numbers
from daskclust.maths.records import Array

# An array of at least this many unnamed columns is a vector.
VECTOR_WIDTH = 32
# But it is a table if some column has this many times the usual column's spread.
OTHER_UNIT = 10.0
# An amount has a long tail if its top twentieth begins at this many times its median.
LONG_TAIL = 3.0
# A value counts towards its column's spread as if it lay at most this many times as far from the
# median as three quarters of the values do. For a normal column that is 3.5 standard deviations.
REACH = 3.0


def is_vector(spreads: Array) -> bool:
    """Whether unnamed columns with these spreads are the numbers of one vector."""
    spreads = spreads[spreads > 0]
    return len(spreads) >= VECTOR_WIDTH and spreads.max() < OTHER_UNIT * np.median(spreads)


@np.errstate(all="ignore")
def are_principal_components(numbers: Numbers) -> bool:
    """Whether the columns are centred, and go from wide to narrow more surely than by chance."""
    p = len(numbers.ordered)
    if p < 2:
        return False
    deviations = spreads(numbers, clips=False)
    order = np.corrcoef(np.argsort(-deviations, kind="stable"), np.arange(p))[0, 1]
    means = np.nansum(numbers.ordered, axis=1) / numbers.n_known
    return bool(order * np.sqrt(p - 1) > 3 and np.median(np.abs(means) / deviations) < 0.25)


def tail_transforms(numbers: Numbers) -> dict[int, str]:
    """For each amount with a long tail, a transform that is its logarithm but for the smallest."""
    positive = numbers.where(numbers.ordered > 0)
    is_amount = numbers.quantile(0) >= 0
    has_tail = is_amount & (positive.quantile(0.95) > LONG_TAIL * positive.median)
    smallest = positive.quantile(0.25)
    return {a: f"arcsinh:{smallest[a]:.3g}" for a in np.flatnonzero(has_tail).tolist()}


@np.errstate(all="ignore")
def spreads(numbers: Numbers, clips: bool) -> Array:
    """Each column's standard deviation. With `clips`, far values are first pulled in."""
    steps = numbers.ordered - numbers.median[:, None]
    limits = np.fmax(-steps[:, 0], numbers.quantile(1) - numbers.median)
    if clips:
        # The commonest value has no say, or the limit would fall to 0 where most cells are zero.
        distances = np.where(numbers.ordered != numbers.mode[:, None], np.abs(steps), np.nan)
        limits = np.fmin(limits, REACH * Numbers.of(distances.T).quantile(0.75))
    # In units of the limit, no square can overflow.
    steps = np.nan_to_num((steps / limits[:, None]).clip(-1, 1), copy=False)
    means = steps.sum(axis=1) / numbers.n_known
    variances = np.einsum("ij,ij->i", steps, steps) / numbers.n_known - means**2
    return np.nan_to_num(limits * np.sqrt(variances.clip(0)))


def usual_spreads(numbers: Numbers) -> Array:
    """The spreads by which a value is judged wild. No rare count or amount is wild in itself."""
    others = numbers.where(numbers.ordered != numbers.mode[:, None])
    distances = Numbers.of(np.abs(others.ordered - numbers.median[:, None]).T)
    widest = np.fmax(spreads(numbers, clips=True), distances.median)
    return np.where(widest > 0, widest, 1.0)
