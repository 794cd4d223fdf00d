"""What a row costs in each component. The row belongs to the component where it costs least.

Its numbers cost their squared distance in k-means. With a covariance, they cost minus the logarithm
of the component's weight times its density, which is a constant plus half a squared Mahalanobis
distance. Each of its categories adds a cost that is looked up by level.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self, cast

import numpy as np
from scipy.linalg import solve_triangular

from daskclust.families.base import Family
from daskclust.families.factors import Factors
from daskclust.families.gaussian import gaussian_of
from daskclust.families.mixed import Mixed
from daskclust.families.segments import Segments
from daskclust.maths.records import Array, ModelBatch, centers_only
from daskclust.model.model import Model
from daskclust.model.schema import Schema
from daskclust.sql import marginals
from daskclust.sql.formulas import number, offset, switch, total, when
from daskclust.sql.query import Query

# No column's term in a distance is much shorter than this.
TERM_CHARACTERS = 30
# A number that is this share of the largest of its kind changes no sum, and may underflow.
NEGLIGIBLE_SHARE = 1e-30


@dataclass(frozen=True)
class Components:
    """The components that a query scores. Its arrays have one entry for each."""

    schema: Schema
    family: Family
    # This is a batch of one model, and the positions are those of the components within it.
    models: ModelBatch
    positions: Array
    # It is None in k-means.
    covariance_kind: str | None
    # Whether a row that lacks some numbers is scored over those that it has.
    take_missing_cells: bool

    @classmethod
    def of_model(cls, model: Model, positions: Array, take_missing_cells: bool) -> Self:
        return cls(
            model.schema,
            model.family,
            model.components,
            positions,
            covariance_kind=model.parameters.covariance_kind,
            take_missing_cells=take_missing_cells,
        )

    @classmethod
    def of_segments(cls, model: Model, segments: Segments, take_missing_cells: bool) -> Self:
        """The centres of a model's segments, as the components of k-means."""
        return cls(
            model.schema,
            model.family.as_centers(),
            centers_only(segments.centers[None]),
            positions=np.arange(len(segments.centers)),
            covariance_kind=None,
            take_missing_cells=take_missing_cells,
        )

    @property
    def are_densities(self) -> bool:
        """Whether they have covariances, which those of k-means lack."""
        return self.covariance_kind is not None

    def __len__(self) -> int:
        return len(self.positions)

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
        return -self.family.numeric.peak_scores(self._numeric)[0, self.positions]

    def covariance(self, component: int) -> Array:
        return gaussian_of(self.family).covariance(self._numeric, self.positions[component])

    def factors(self) -> tuple[Array, Array]:
        """The diagonals of D and the loadings W, for covariances of the form D + WᵀW."""
        diagonals, loadings = cast(Factors, self.family.numeric).parts(self._numeric.shapes)
        return diagonals[0, self.positions], loadings[0, self.positions]

    @cached_property
    def _numeric(self) -> ModelBatch:
        return self.family.numeric_models(self.models)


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
    query.dialect.require_room(TERM_CHARACTERS * len(components) * len(numbers))
    if not numbers:
        return _with_constants(components, [number(0)] * len(components))
    table = _WITH_MISSING_CELLS if components.take_missing_cells else _OF_COMPLETE_ROWS
    return table[components.covariance_kind](query, components, numbers)


def category_losses(components: Components, levels: list[str]) -> list[str]:
    """What a row's categories cost in each component. A missing or unseen value costs nothing."""
    if not levels:
        return [number(0)] * len(components)
    schema = components.schema
    costs = cast(Mixed, components.family).losses(components.models)[0, components.positions]
    costs_by_category = np.split(costs, schema.edges[1:-1], axis=1)
    losses: list[list[str]] = [[] for _ in components.positions]
    for position, category in enumerate(schema.categories):
        if not category.counted:
            continue
        for terms, level_costs in zip(losses, costs_by_category[position], strict=True):
            terms.append(switch(levels[position], enumerate(map(number, level_costs)), 0))
    return [total(terms) for terms in losses]


# Each function below gives the numeric losses for one kind of covariance.


def _kmeans(query: Query, components: Components, numbers: list[str]) -> list[NumericLoss]:
    factors = 1 / components.family.numeric.scale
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


def _spherical(query: Query, components: Components, numbers: list[str]) -> list[NumericLoss]:
    """Like `_diagonal` with missing cells, but shorter, since a model may have many components.

    A variance is the component's times the square of the column's unit. So a row's missing cells
    are counted, and the logarithms of their units summed, once for all the components.
    """
    all_variances, _ = components.factors()
    units = components.family.numeric.scale
    as_double = query.dialect.number_as_double
    ones = [when(f"{x} IS NULL", 1, 0) for x in numbers]
    n_missing = query.define("missing", as_double(total(ones)))
    log_units = [
        when(f"{x} IS NULL", number(np.log(unit)), 0)
        for x, unit in zip(numbers, units, strict=True)
    ]
    missing_units = query.define("missing_units", as_double(total(log_units)))
    losses = []
    for component, variances in enumerate(all_variances):
        normaliser = number(np.log(np.sqrt(2 * np.pi * variances[0]) / units[0]))
        complete = number(components.constants[component])
        constant = f"({complete} - {n_missing} * {normaliser} - {missing_units})"
        center = components.centers[component]
        distance = _squares(numbers, center, variances**-0.5, skip_missing=True)
        losses.append(NumericLoss(constant, distance))
    return losses


def _full(query: Query, components: Components, numbers: list[str]) -> list[NumericLoss]:
    query.dialect.require_room(TERM_CHARACTERS * len(components) * len(numbers) ** 2 // 2)
    distances = [
        _squares_along(numbers, center, _whitening(components.covariance(component)))
        for component, center in enumerate(components.centers)
    ]
    return _with_constants(components, distances)


def _tied(query: Query, components: Components, numbers: list[str]) -> list[NumericLoss]:
    """A row is turned and stretched once, after which every component is round."""
    query.dialect.require_room(TERM_CHARACTERS * len(numbers) ** 2 // 2)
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
    query.dialect.require_room(TERM_CHARACTERS * len(components) * len(numbers) * (1 + rank))
    distances = []
    for center, noise, loadings in zip(components.centers, noises, all_loadings, strict=True):
        factors = noise**-0.5
        _, lengths, directions = np.linalg.svd(loadings * factors, full_matrices=False)
        shrinkage = lengths / np.hypot(1, lengths)
        axes = directions * factors * shrinkage[:, None]
        explained = _squares_along(numbers, center, axes[lengths > NEGLIGIBLE_SHARE**0.5])
        distances.append(f"({_squares(numbers, center, factors)} - {explained})")
    return _with_constants(components, distances)


def _marginal(query: Query, components: Components, numbers: list[str]) -> list[NumericLoss]:
    """Correlated columns have another marginal density for each set of cells that a row has."""
    is_tied = components.covariance_kind == "tied"
    n_covariances = 1 if is_tied else len(components)
    marginals.require_few_products(len(numbers), n_covariances, len(components))
    eliminations = [
        marginals.define_elimination(query, component, numbers, components.covariance(component))
        for component in range(n_covariances)
    ]
    losses = []
    for component, center in enumerate(components.centers):
        elimination = eliminations[0 if is_tied else component]
        weight_loss = number(-np.log(components.weights[component]))
        distance = marginals.define_distance(query, component, numbers, center, elimination)
        losses.append(NumericLoss(total([weight_loss, elimination.normaliser]), distance))
    return losses


Losses = Callable[[Query, Components, list[str]], list[NumericLoss]]
# The keys are the values of `Parameters.covariance_kind`.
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
    "spherical": _spherical,
    "diag": _diagonal,
    "full": _marginal,
    "tied": _marginal,
    "lowrank": _marginal,
}


def _with_constants(components: Components, distances: list[str]) -> list[NumericLoss]:
    if not components.are_densities:
        return [NumericLoss(None, distance) for distance in distances]
    constants = map(number, components.constants)
    return [NumericLoss(*pair) for pair in zip(constants, distances, strict=True)]


def _whitening(covariance: Array) -> Array:
    """The triangular matrix after which an offset's length is its Mahalanobis distance."""
    return solve_triangular(np.linalg.cholesky(covariance), np.eye(len(covariance)), lower=True)


def _squares(
    numbers: Sequence[str], center: Array, factors: Array, skip_missing: bool = False
) -> str:
    """The sum of a row's squared offsets from a centre."""
    squares = [
        f"POWER({offset(x, center[column], factors[column])}, 2)"
        for column, x in enumerate(numbers)
    ]
    if skip_missing:
        squares = [f"COALESCE({square}, 0)" for square in squares]
    return total(squares)


def _along(numbers: Sequence[str], center: Array, axis: Array) -> str:
    """The dot product of an axis and a row's offset from a centre."""
    used = np.flatnonzero(np.abs(axis) > NEGLIGIBLE_SHARE * np.abs(axis).max()).tolist()
    return total([offset(numbers[column], center[column], axis[column]) for column in used])


def _squares_along(numbers: Sequence[str], center: Array, axes: Array) -> str:
    return total([f"POWER({_along(numbers, center, axis)}, 2)" for axis in axes])
