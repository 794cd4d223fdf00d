"""The density of correlated columns over the cells that a row has.

That density is a product: of the first cell's, the second's given the first, and so on. Gaussian
elimination finds these, with one layer of the query for each column. A missing cell eliminates
nothing, so one set of formulas serves whichever cells a row lacks.

With the correlations C, and a row's offsets y from the centre in standard deviations, these hold
given the row's cells before column j. Each sum runs over l < j.

    the covariance of columns i and j    u[i][j] = C[i][j] - Σ u[i][l] u[j][l] w[l]
    the precision of column j            w[j] = 1 / u[j][j], or 0 if its cell is missing
    the residual of column j             r[j] = y[j] - Σ u[j][l] r[l] w[l]

The squared Mahalanobis distance is then the sum of r[j]² w[j].
"""

from typing import NamedTuple

import numpy as np

from daskclust.maths.records import Array
from daskclust.sql.formulas import number, offset, too_large, total, when
from daskclust.sql.query import Query

# Every row pays for every product, so a query has at most this many.
MAX_PRODUCTS = 20_000
# A smaller correlation is raised to this, which changes no sum. Otherwise products of such
# correlations could underflow, which is an error in PostgreSQL.
LEAST_CORRELATION = 1e-20


class Elimination(NamedTuple):
    """The part of the work that depends only on which cells a row has."""

    deviations: Array  # These are the columns' standard deviations.
    covariances: list[list[str]]  # These are u[i][j], for j < i.
    precisions: list[str]  # These are w[j].
    normaliser: str  # This is minus the logarithm of the density at the centre.


def require_few_products(n_columns: int, n_covariances: int, n_centers: int) -> None:
    """Raise if the formulas for so many covariances and centres would be too slow."""
    n_products = n_covariances * n_columns**3 // 6 + n_centers * n_columns**2 // 2
    if n_products > MAX_PRODUCTS:
        raise too_large(f"{n_products:,} products for each row")


def define_elimination(
    query: Query, component: int, numbers: list[str], covariance: Array
) -> Elimination:
    """Define u and w for a component's covariance."""
    deviations = np.sqrt(covariance.diagonal())
    correlations = covariance / deviations / deviations[:, None]
    correlations[np.abs(correlations) < LEAST_CORRELATION] = LEAST_CORRELATION

    as_double = query.dialect.number_as_double
    covariances: list[list[str]] = [[] for _ in numbers]
    precisions: list[str] = []
    normalisers = []
    for j, x in enumerate(numbers):
        for i in range(j + 1, len(numbers)):
            formula = _less(number(correlations[i, j]), covariances[i], covariances[j], precisions)
            covariances[i].append(query.define(f"u{component}_{i}_{j}", as_double(formula)))
        variance = _less(number(1), covariances[j], covariances[j], precisions)
        formula = when(f"{x} IS NULL", number(0), f"1 / ({variance})")
        precision = query.define(f"w{component}_{j}", as_double(formula))
        precisions.append(precision)
        alone = number(np.log(np.sqrt(2 * np.pi) * deviations[j]))
        normalisers.append(when(f"{precision} = 0", 0, f"{alone} - LN({precision}) / 2"))
    normaliser = query.define(f"normaliser{component}", total(normalisers))
    return Elimination(deviations, covariances, precisions, normaliser)


def define_distance(
    query: Query, component: int, numbers: list[str], center: Array, elimination: Elimination
) -> str:
    """Define r for a component's centre, and return the formula of the squared distance."""
    residuals: list[str] = []
    squares = []
    for j, x in enumerate(numbers):
        standardised = f"COALESCE({offset(x, center[j], 1 / elimination.deviations[j])}, 0)"
        earlier_precisions = elimination.precisions[:j]
        formula = _less(standardised, elimination.covariances[j], residuals, earlier_precisions)
        residual = query.define(f"r{component}_{j}", formula)
        residuals.append(residual)
        squares.append(f"{residual} * {residual} * {elimination.precisions[j]}")
    return total(squares)


def _less(formula: str, *factors: list[str]) -> str:
    """The formula, less the sum of the products of the lists' first entries, their second, ..."""
    products = [" * ".join(entries) for entries in zip(*factors, strict=True)]
    return f"{formula} - {total(products)}" if products else formula
