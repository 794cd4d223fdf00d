"""What a row's numbers cost in each component: a squared distance, or minus the log of weight times density."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from daskclust.common.messages import Message, Parameter
from daskclust.maths.records import Array
from daskclust.model.model import Model
from daskclust.sql.query import MAX_CHARACTERS, Query, case, number, require_room, total

TERM_CHARACTERS = 30  # no column's term in a distance is much shorter
# A number this many times the largest of its kind changes no sum, and its products may underflow.
NEGLIGIBLE = 1e-30


class Loss(NamedTuple):
    """A component's loss is its `constant`, plus its squared `distance`, which counts half in a density."""

    constant: str
    distance: str


def numeric_losses(query: Query, model: Model, numbers: list[str], components: Array) -> list[Loss]:
    """For each of these components. With `missing="partial"`, they are taken over the cells that a row has."""
    family, shape = model.family.numeric, model.parameters.shape
    models = model.family.numeric_models(model.components)
    constants, centers = -family.peak_scores(models)[0, components], models.centers[0, components]
    centers = np.where(np.abs(centers) > NEGLIGIBLE * np.abs(centers).max(axis=0), centers, 0.0)
    k, p, partial = len(components), len(numbers), model.parameters.missing == "partial"
    require_room(TERM_CHARACTERS * k * p)
    if not numbers:
        return [Loss(number(constant), number(0)) for constant in constants]
    if shape is None:
        return [
            Loss(number(0), _squares(numbers, center, 1 / family.scale, partial))
            for center in centers
        ]
    if shape in ("diag", "spherical"):
        variances = family.parts(models.shapes)[0][0, components]
        triples = zip(constants, centers, variances, strict=True)
        return [_independent(numbers, *each, partial) for each in triples]
    if partial:
        _require_few_patterns(model, k, p)
        flags = [case([(f"{x} IS NULL", 0)], 2**a) for a, x in enumerate(numbers)]
        pattern = query.define("pattern", total(flags))
        return [
            _by_pattern(
                numbers, pattern, models.weights[0, j], center, family.covariance(models, j)
            )
            for j, center in zip(components, centers, strict=True)
        ]
    if shape == "lowrank":
        require_room(TERM_CHARACTERS * k * p * (1 + family.rank))
        noises, loadings = (each[0, components] for each in family.parts(models.shapes))
        distances = [
            _low_rank(numbers, *each) for each in zip(centers, noises, loadings, strict=True)
        ]
    elif shape == "tied":
        require_room(TERM_CHARACTERS * p * p // 2)
        distances = _tied(query, numbers, centers, family.covariance(models, 0))
    else:
        require_room(TERM_CHARACTERS * k * p * p // 2)
        roots = [_inverse_root(family.covariance(models, j)) for j in components]
        distances = [_projected(numbers, *each) for each in zip(centers, roots, strict=True)]
    return [
        Loss(number(constant), each) for constant, each in zip(constants, distances, strict=True)
    ]


def _step(value: str, center: float, factor: float) -> str:
    step = f"({value} {'+' if center < 0 else '-'} {number(abs(center))})"
    return step if factor == 1 else f"{step} * {number(factor)}"


def _squares(numbers: Sequence[str], center: Array, factors: Array, partial: bool = False) -> str:
    squares = [f"POWER({_step(*each)}, 2)" for each in zip(numbers, center, factors, strict=True)]
    return total([f"COALESCE({square}, 0)" for square in squares] if partial else squares)


def _along(numbers: Sequence[str], center: Array, axis: Array) -> str:
    used = np.flatnonzero(np.abs(axis) > NEGLIGIBLE * np.abs(axis).max()).tolist()
    return total([_step(numbers[a], center[a], axis[a]) for a in used])


def _projected(numbers: Sequence[str], center: Array, axes: Array) -> str:
    return total([f"POWER({_along(numbers, center, axis)}, 2)" for axis in axes])


def _inverse_root(covariance: Array) -> Array:
    """The triangular matrix that takes a step to one whose length is the Mahalanobis distance."""
    return solve_triangular(np.linalg.cholesky(covariance), np.eye(len(covariance)), lower=True)


def _independent(
    numbers: list[str], constant: float, center: Array, variances: Array, partial: bool
) -> Loss:
    """A missing cell takes its column's factor out of the density."""
    factors = zip(numbers, np.log(2 * np.pi * variances) / 2, strict=True)
    lacking = [case([(f"{x} IS NULL", number(-factor))], 0) for x, factor in factors if partial]
    return Loss(
        total([number(constant), *lacking]), _squares(numbers, center, variances**-0.5, partial)
    )


def _tied(query: Query, numbers: list[str], centers: Array, covariance: Array) -> list[str]:
    """A row is turned and stretched once, after which every cluster is round."""
    root, origin = _inverse_root(covariance), centers[0]
    turned = [
        query.define(f"turned{a}", _along(numbers, origin, axis)) for a, axis in enumerate(root)
    ]
    return [_squares(turned, center, np.ones(len(root))) for center in (centers - origin) @ root.T]


def _low_rank(numbers: list[str], center: Array, noise: Array, loadings: Array) -> str:
    """The distance under the noise alone, less what the factors explain of it (Woodbury's identity)."""
    units = noise**-0.5
    _, lengths, axes = np.linalg.svd(loadings * units, full_matrices=False)
    explained = (axes * units * (lengths / np.hypot(1, lengths))[:, None])[
        lengths > NEGLIGIBLE**0.5
    ]
    return f"({_squares(numbers, center, units)} - {_projected(numbers, center, explained)})"


def _by_pattern(
    numbers: list[str], pattern: str, weight: float, center: Array, covariance: Array
) -> Loss:
    """Correlated columns have another marginal density for each set of cells that a row may have."""
    constants, distances = [], []
    for size in range(len(numbers), 0, -1):
        for cells in map(list, combinations(range(len(numbers)), size)):
            root, bits = _inverse_root(covariance[np.ix_(cells, cells)]), sum(2**a for a in cells)
            constant = -np.log(weight) - np.log(root.diagonal() / np.sqrt(2 * np.pi)).sum()
            constants.append((bits, number(constant)))
            distances.append((bits, _projected([numbers[a] for a in cells], center[cells], root)))
    return Loss(
        case(constants, number(-np.log(weight)), of=pattern), case(distances, 0, of=pattern)
    )


def _require_few_patterns(model: Model, k: int, p: int) -> None:
    terms = k * 2**p * p * (p + 3) // 8  # c (c + 1) / 2 for each set of c cells
    if 2 * TERM_CHARACTERS * terms > MAX_CHARACTERS:
        given = (
            Parameter("missing", "partial"),
            " and ",
            Parameter("covariance", model.parameters.shape),
        )
        problem = (
            f", each set of the {p} columns that a row may lack needs a formula of its own. Set "
        )
        cure = (
            Parameter("missing", "skip"),
            ", which needs no new fit and labels rows with gaps -2.",
        )
        raise ValueError(
            Message("This model is too large for a SQL query: with ", *given, problem, *cure)
        )
