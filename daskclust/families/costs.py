"""What a family's steps cost, and how many rows its search needs.

A search is budgeted by these formulas and not by the clock, so that a seed always gives one result.
The numbers are rough nanoseconds. Changing one changes what seeded searches find.

Each function has a case for each layout of covariances, which a new covariance inherits.
"""

from functools import singledispatch
from math import ceil

from daskclust.families.base import Family
from daskclust.families.centers import Centers
from daskclust.families.factors import Factors
from daskclust.families.gaussian import Gaussian
from daskclust.families.matrices import Matrices
from daskclust.families.mixed import Mixed
from daskclust.families.tied import TiedCovariance

# The kernel for rows with missing cells solves for this many clusters at once.
CLUSTERS_PER_SOLVE = 8
# TCLUST's search takes at least this many rows.
FEWEST_SEARCH_ROWS = 3000


@singledispatch
def step_cost(family: Family, n: int, k: int, itemsize: int) -> float:
    """Roughly the nanoseconds that one model's step takes on n rows of `itemsize` bytes a cell."""
    raise NotImplementedError(f"No cost of a step is registered for {family!r}.")


@step_cost.register
def _step_of_centers(family: Centers, n: int, k: int, itemsize: int) -> float:
    p = family.p
    missing = _incomplete_share(family) * (40 + 3 * p + k * (p + 4) / 10)
    scoring = k * (p + 4) * itemsize / 250
    row = 15 + missing + p / 2 + scoring
    return n * row + 20 * k * p


@step_cost.register
def _step_of_matrices(family: Matrices, n: int, k: int, itemsize: int) -> float:
    p = family.p
    row = 20 + 2 * p + (k + 3) * (p + 4) ** 2 / 80
    if family.soft:
        row += k * (25 + p**2 / 40)
    row += _missing_cost_of_matrices(family, k)
    update = k * (3000 + 200 * p**2 + p**3 / 2)
    return n * row + update


@step_cost.register
def _step_of_tied(family: TiedCovariance, n: int, k: int, itemsize: int) -> float:
    p = family.p
    whitening = (p + 4) ** 2 / 25
    scoring = k * (p + 4) / 25
    row = 20 + 2 * p + whitening + scoring
    if family.soft:
        row += 20 + k * (8 + p / 5)
    row += _missing_cost_of_matrices(family, k)
    return n * row + 60_000 + (200 + 5 * k) * p**2 + p**3 / 2


@step_cost.register
def _step_of_factors(family: Factors, n: int, k: int, itemsize: int) -> float:
    p = family.p
    r = family.rank
    # The kernel takes the factors four at a time.
    scoring = k * (p + 4) * (1.5 + 4 * ceil(r / 4)) / 35
    summing = (p + 8) * (1 + r) / 4
    row = 20 + p + scoring + summing
    if family.soft:
        row += 20 + k * (6 + summing / 2)
    solve = 40 + p * (3 + r) + _missing_cells(family) * r**2 / 2 + r**3 / 6
    row += _missing_cost(family, k, solve, solves_to_sum=3)
    update = k * (p * (200 + 100 * r + 10 * r**2) + 3000 * r)
    return n * row + 30_000 + update


@step_cost.register
def _step_of_mixed(family: Mixed, n: int, k: int, itemsize: int) -> float:
    # Beside categories, numbers are always scored in float64.
    of_numbers = step_cost(family.inner, n, k, 8)
    n_categories = family.levels.category[-1] + 1
    # A row is scored in k clusters, and summed into one of them or, if shared, into all.
    n_visits = k + 1 if family.is_hard else 2 * k + 1
    row = 10 + n_visits * (4 + n_categories)
    return of_numbers + n * row + 60_000 + 20 * k * len(family.levels)


def sparse_step_cost(n: int, n_nonzeros: int, k: int) -> float:
    """Roughly the nanoseconds that k-means spends on n sparse rows in a step."""
    return n * (30 + k) + n_nonzeros * (5 + k / 4)


def _missing_cost_of_matrices(family: Matrices, k: int) -> float:
    cells = _missing_cells(family)
    solve = 60 + family.p**2 / 2 + 10 * cells + cells**3 / 6
    return _missing_cost(family, k, solve, solves_to_sum=2)


def _missing_cost(family: Gaussian, k: int, solve: float, solves_to_sum: int) -> float:
    """What rows with missing cells add to the average row, if one solve takes `solve`.

    Summing such a row into a cluster costs as much as `solves_to_sum` solves.
    """
    solves_to_score = ceil(k / CLUSTERS_PER_SOLVE)
    if family.soft:
        n_solves = solves_to_score * (1 + solves_to_sum)
    else:
        n_solves = solves_to_score + solves_to_sum
    return _incomplete_share(family) * (100 + 5 * k + solve * n_solves)


def _incomplete_share(family: Family) -> float:
    """The share of the rows that lack a cell, if columns are missing independently."""
    shares = family.missing_shares
    if shares is None:
        return 0.0
    return max(1 - (1 - shares).prod(), shares.max(initial=0.0))


def _missing_cells(family: Family) -> float:
    """The average number of cells that an incomplete row lacks."""
    shares = family.missing_shares
    if shares is None or not shares.any():
        return 0.0
    return shares.sum() / _incomplete_share(family)


@singledispatch
def search_rows(family: Family, k: int) -> int:
    """Enough rows to tell good optima from bad ones."""
    raise NotImplementedError(f"No size of a search is registered for {family!r}.")


@search_rows.register
def _rows_of_centers(family: Centers, k: int) -> int:
    return max(6000, min(150 * k, 2**14), 16 * k)


@search_rows.register
def _rows_of_matrices(family: Matrices, k: int) -> int:
    return max(FEWEST_SEARCH_ROWS, k * _rows_for_a_matrix(family.p))


@search_rows.register
def _rows_of_tied(family: TiedCovariance, k: int) -> int:
    return max(FEWEST_SEARCH_ROWS, 100 * k + _rows_for_a_matrix(family.p))


@search_rows.register
def _rows_of_factors(family: Factors, k: int) -> int:
    return max(FEWEST_SEARCH_ROWS, k * max(150, 40 * (family.rank + 1)))


@search_rows.register
def _rows_of_mixed(family: Mixed, k: int) -> int:
    return search_rows(family.inner, k)


def _rows_for_a_matrix(p: int) -> int:
    """Enough rows to estimate one p × p matrix. Wide rows are costly, so they get fewer."""
    rows_per_column = 25 if p < 64 else 10
    return (p + 1) * rows_per_column
