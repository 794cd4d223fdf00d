"""What a row costs in each component. The row belongs to the component where it costs least.

Its numbers cost their squared distance in k-means. With a covariance, they cost minus the logarithm
of the component's weight times its density, which is a constant plus half a squared Mahalanobis
distance. Each of its categories adds a cost that is looked up by level.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple, cast

import numpy as np
from scipy.linalg import solve_triangular

from daskclust.common.messages import Message, Parameter
from daskclust.families.mixed import Mixed
from daskclust.maths.records import Array, ModelBatch
from daskclust.model.model import Model
from daskclust.sql.formulas import MAX_CHARACTERS, number, require_room, switch, total, when
from daskclust.sql.query import Query

# No column's term in a distance is much shorter than this.
TERM_CHARACTERS = 30
# A number that is this share of the largest of its kind changes no sum, and may underflow.
NEGLIGIBLE_SHARE = 1e-30


@dataclass(frozen=True)
class Components:
    """The components of a model that can take a row. Its arrays have one entry for each."""

    model: Model

    @property
    def are_densities(self) -> bool:
        """Whether they have covariances, which those of k-means lack."""
        return self.model.parameters.covariance_kind is not None

    @property
    def take_missing_cells(self) -> bool:
        """Whether a row is scored over the cells that it has."""
        return self.model.parameters.missing == "partial"

    @cached_property
    def positions(self) -> Array:
        """Their positions among all the components. A density of weight 0 takes no row."""
        (weights,) = self.model.components.weights
        if self.are_densities:
            return np.flatnonzero(weights > 0)
        return np.arange(len(weights))

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def clusters(self) -> Array:
        return self.model.cluster_of_component[self.positions]

    @property
    def weights(self) -> Array:
        return self._numeric.weights[0, self.positions]

    @cached_property
    def centers(self) -> Array:
        centers = self._numeric.centers[0, self.positions]
        largest = np.abs(centers).max(axis=0)
        return np.where(np.abs(centers) > NEGLIGIBLE_SHARE * largest, centers, 0.0)

    @cached_property
    def constants(self) -> Array:
        """What a complete row at the centre costs."""
        return -self.model.family.numeric.peak_scores(self._numeric)[0, self.positions]

    def covariance(self, component: int) -> Array:
        return self.model.family.numeric.covariance(self._numeric, self.positions[component])

    def factors(self) -> tuple[Array, Array]:
        """The diagonals of D and the loadings W, for covariances of the form D + WᵀW."""
        diagonals, loadings = self.model.family.numeric.parts(self._numeric.shapes)
        return diagonals[0, self.positions], loadings[0, self.positions]

    @cached_property
    def _numeric(self) -> ModelBatch:
        return self.model.family.numeric_models(self.model.components)


class NumericLoss(NamedTuple):
    """The two formulas of what a row's numbers cost in one component."""

    constant: str | None  # It is None in k-means.
    distance: str  # It is squared.

    @property
    def formula(self) -> str:
        if self.constant is None:
            return self.distance
        return f"{self.constant} + {self.distance} / 2"


def numeric_losses(query: Query, components: Components, numbers: list[str]) -> list[NumericLoss]:
    """What a row's `numbers` cost in each component."""
    require_room(TERM_CHARACTERS * len(components) * len(numbers))
    if not numbers:
        return _with_constants(components, [number(0)] * len(components))
    table = _WITH_MISSING_CELLS if components.take_missing_cells else _OF_COMPLETE_ROWS
    return table[components.model.parameters.covariance_kind](query, components, numbers)


def category_losses(components: Components, levels: list[str]) -> list[list[str]]:
    """For each component, what each category costs. A missing or unseen value costs nothing."""
    losses: list[list[str]] = [[] for _ in components.positions]
    if not levels:
        return losses
    model = components.model
    costs = cast(Mixed, model.family).losses(model.components)[0, components.positions]
    costs_by_category = np.split(costs, model.schema.edges[1:-1], axis=1)
    for position, category in enumerate(model.schema.categories):
        if not category.counted:
            continue
        for terms, level_costs in zip(losses, costs_by_category[position], strict=True):
            terms.append(switch(levels[position], enumerate(map(number, level_costs)), 0))
    return losses


# Each function below gives the numeric losses for one kind of covariance.


def _kmeans(query: Query, components: Components, numbers: list[str]) -> list[NumericLoss]:
    factors = 1 / components.model.family.numeric.scale
    distances = [
        _squares(numbers, center, factors, components.take_missing_cells)
        for center in components.centers
    ]
    return _with_constants(components, distances)


def _diagonal(query: Query, components: Components, numbers: list[str]) -> list[NumericLoss]:
    """The columns are independent, so a missing cell takes its own factor out of the density."""
    all_variances, _ = components.factors()
    losses = []
    for component, variances in enumerate(all_variances):
        constant_terms = [number(components.constants[component])]
        if components.take_missing_cells:
            normalisers = np.log(2 * np.pi * variances) / 2
            for x, normaliser in zip(numbers, normalisers, strict=True):
                constant_terms.append(when(f"{x} IS NULL", number(-normaliser), 0))
        center = components.centers[component]
        distance = _squares(numbers, center, variances**-0.5, components.take_missing_cells)
        losses.append(NumericLoss(total(constant_terms), distance))
    return losses


def _full(query: Query, components: Components, numbers: list[str]) -> list[NumericLoss]:
    require_room(TERM_CHARACTERS * len(components) * len(numbers) ** 2 // 2)
    distances = [
        _squares_along(numbers, center, _whitening(components.covariance(component)))
        for component, center in enumerate(components.centers)
    ]
    return _with_constants(components, distances)


def _tied(query: Query, components: Components, numbers: list[str]) -> list[NumericLoss]:
    """A row is turned and stretched once, after which every component is round."""
    require_room(TERM_CHARACTERS * len(numbers) ** 2 // 2)
    axes = _whitening(components.covariance(0))
    origin = components.centers[0]
    turned = [
        query.define(f"turned{position}", _along(numbers, origin, axis))
        for position, axis in enumerate(axes)
    ]
    turned_centers = (components.centers - origin) @ axes.T
    distances = [_squares(turned, center, np.ones(len(axes))) for center in turned_centers]
    return _with_constants(components, distances)


def _low_rank(query: Query, components: Components, numbers: list[str]) -> list[NumericLoss]:
    """The distance under the noise alone, less what the factors explain (Woodbury's identity)."""
    noises, all_loadings = components.factors()
    rank = all_loadings.shape[1]
    require_room(TERM_CHARACTERS * len(components) * len(numbers) * (1 + rank))
    distances = []
    for center, noise, loadings in zip(components.centers, noises, all_loadings, strict=True):
        factors = noise**-0.5
        _, lengths, directions = np.linalg.svd(loadings * factors, full_matrices=False)
        shrinkage = lengths / np.hypot(1, lengths)
        axes = directions * factors * shrinkage[:, None]
        explained = _squares_along(numbers, center, axes[lengths > NEGLIGIBLE_SHARE**0.5])
        distances.append(f"({_squares(numbers, center, factors)} - {explained})")
    return _with_constants(components, distances)


def _by_pattern(query: Query, components: Components, numbers: list[str]) -> list[NumericLoss]:
    """Correlated columns have another marginal density for each set of cells that a row may have.

    A row's *pattern* names that set, with one bit for each column.
    """
    _require_few_patterns(components, len(numbers))
    bits = [when(f"{x} IS NULL", 0, 2**column) for column, x in enumerate(numbers)]
    pattern = query.define("pattern", total(bits))
    return [
        _marginal_loss(components, component, numbers, pattern)
        for component in range(len(components))
    ]


Losses = Callable[[Query, Components, list[str]], list[NumericLoss]]
# The keys are the values of `Parameters.shape`.
_OF_COMPLETE_ROWS: dict[str | None, Losses] = {
    None: _kmeans,
    "spherical": _diagonal,
    "diag": _diagonal,
    "full": _full,
    "tied": _tied,
    "lowrank": _low_rank,
}
_WITH_MISSING_CELLS: dict[str | None, Losses] = {
    None: _kmeans,
    "spherical": _diagonal,
    "diag": _diagonal,
    "full": _by_pattern,
    "tied": _by_pattern,
    "lowrank": _by_pattern,
}


def _with_constants(components: Components, distances: list[str]) -> list[NumericLoss]:
    if not components.are_densities:
        return [NumericLoss(None, distance) for distance in distances]
    constants = map(number, components.constants)
    return [NumericLoss(*pair) for pair in zip(constants, distances, strict=True)]


def _marginal_loss(
    components: Components, component: int, numbers: list[str], pattern: str
) -> NumericLoss:
    """One component's loss, with a branch for each pattern."""
    center = components.centers[component]
    covariance = components.covariance(component)
    weight_loss = -np.log(components.weights[component])
    constants = {}
    distances = {}
    for columns in _column_sets(len(numbers)):
        bits = sum(2**column for column in columns)
        axes = _whitening(covariance[np.ix_(columns, columns)])
        log_peak = np.log(axes.diagonal() / np.sqrt(2 * np.pi)).sum()
        present = [numbers[column] for column in columns]
        constants[bits] = number(weight_loss - log_peak)
        distances[bits] = _squares_along(present, center[columns], axes)
    return NumericLoss(
        constant=switch(pattern, constants.items(), number(weight_loss)),
        distance=switch(pattern, distances.items(), 0),
    )


def _column_sets(n_columns: int) -> list[list[int]]:
    """Every set of one or more columns. The largest come first, since most rows have those."""
    sizes = range(n_columns, 0, -1)
    return [list(columns) for size in sizes for columns in combinations(range(n_columns), size)]


def _require_few_patterns(components: Components, n_columns: int) -> None:
    # A set of c columns takes c (c + 1) / 2 terms, and this is their sum over all the sets.
    n_terms = len(components) * 2**n_columns * n_columns * (n_columns + 3) // 8
    if 2 * TERM_CHARACTERS * n_terms <= MAX_CHARACTERS:
        return
    raise ValueError(
        Message(
            "This model is too large for a SQL query: with ",
            Parameter("missing", "partial"),
            " and ",
            Parameter("covariance", components.model.parameters.covariance_kind),
            f", each set of the {n_columns} columns that a row may lack needs a formula of its "
            "own. Set ",
            Parameter("missing", "skip"),
            ", which needs no new fit and labels incomplete rows -2.",
        )
    )


def _whitening(covariance: Array) -> Array:
    """The triangular matrix after which an offset's length is its Mahalanobis distance."""
    return solve_triangular(np.linalg.cholesky(covariance), np.eye(len(covariance)), lower=True)


def _offset(x: str, center: float, factor: float) -> str:
    """(x - center) * factor."""
    sign = "+" if center < 0 else "-"
    offset = f"({x} {sign} {number(abs(center))})"
    return offset if factor == 1 else f"{offset} * {number(factor)}"


def _squares(
    numbers: Sequence[str], center: Array, factors: Array, skip_missing: bool = False
) -> str:
    """The sum of a row's squared offsets from a centre."""
    squares = [
        f"POWER({_offset(x, center[column], factors[column])}, 2)"
        for column, x in enumerate(numbers)
    ]
    if skip_missing:
        squares = [f"COALESCE({square}, 0)" for square in squares]
    return total(squares)


def _along(numbers: Sequence[str], center: Array, axis: Array) -> str:
    """The dot product of an axis and a row's offset from a centre."""
    used = np.flatnonzero(np.abs(axis) > NEGLIGIBLE_SHARE * np.abs(axis).max()).tolist()
    return total([_offset(numbers[column], center[column], axis[column]) for column in used])


def _squares_along(numbers: Sequence[str], center: Array, axes: Array) -> str:
    return total([f"POWER({_along(numbers, center, axis)}, 2)" for axis in axes])
