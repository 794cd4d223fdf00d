"""What makes a row odd: the columns that put it far from its centre, and its rare values."""

from typing import Any, NamedTuple

import numpy as np

from daskclust.explain.columns import column_titles, readable_columns
from daskclust.explain.picked import Picked
from daskclust.explain.wild import unmoved_rows, wild_distances
from daskclust.maths.records import Array
from daskclust.model.model import Model
from daskclust.model.predictor import Predictor
from daskclust.model.schema import Schema

# A row is explained by at most this many of its numbers.
MOST_NUMBERS = 3
# A number is named if it adds at least this share of what the oddest number adds to the distance.
LEAST_OF_ODDEST = 1 / 4
# A value of a category is named if it has less than this share of the nearest component's rows.
RARE_SHARE = 0.05
# A row has at most this many reasons in all.
MOST_REASONS = 5
# A value and its centre are shown with at least the first, and at most the second, of these digits.
FEWEST_DIGITS = 6
MOST_DIGITS = 16


class Outlier(NamedTuple):
    """A row that fits badly, with its nearest cluster and a reason for each of its odd columns."""

    row: int
    score: float
    cluster: int
    distance: float
    reasons: dict[Any, str]

    def as_record(self) -> dict[str, Any]:
        """Its line in the table that the estimators' `outliers` returns."""
        return {
            "row": self.row,
            "score": self.score,
            "cluster": self.cluster,
            "distance": self.distance,
            "columns": list(self.reasons),
            "why": "; ".join(self.reasons.values()),
        }


def explain_outliers(
    model: Model, predictor: Predictor, worst: Picked, row_numbers: Array
) -> list[Outlier]:
    """Explain each of the `worst` rows, which have these numbers in their source."""
    rows = worst.rows
    if model.schema.wild_values:
        # A wild value makes a row far from every cluster, but has no say in which is nearest.
        rows = unmoved_rows(model.schema, model.schema.points(worst.values), rows)
    components = predictor.assign(rows).labels[0]
    titles = column_titles(model)
    readable_titles = {a: titles[a] for a in readable_columns(model)}
    outliers = []
    for i, component in enumerate(components):
        distance, odd_numbers = _odd_numbers(model, worst.values[i], component, readable_titles)
        reasons = odd_numbers | _rare_values(model, worst.rows[i], component)
        outlier = Outlier(
            row=row_numbers[i],
            score=worst.scores[i],
            cluster=predictor.clusters_of(component),
            distance=distance,
            reasons=dict(list(reasons.items())[:MOST_REASONS]),
        )
        outliers.append(outlier)
    return outliers


def _odd_numbers(
    model: Model, values: Array, component: int, readable_titles: dict[int, str]
) -> tuple[float, dict[Any, str]]:
    """A row's distance from a component, and reasons for the columns that add most to it."""
    schema = model.schema
    if not schema.n_features:
        return 0.0, {}
    point = schema.points(values[None])[0]
    distance, shares = _distance_and_shares(model, point, component)
    if model.parameters.may_trim:
        distance, shares = _with_wild_values(model.schema, point, distance, shares)
    point_and_center = np.array([point, model.shown.centers[0, component]])
    if schema.unit_length:
        # The square is one minus the cosine. The centre is shown at the length of the row.
        distance = distance**2
        point_and_center *= _length(model, values)
    numbers, center = schema.untransformed(point_and_center)

    reasons = {}
    for a in np.argsort(-shares)[:MOST_NUMBERS]:
        is_odd = shares[a] >= LEAST_OF_ODDEST * shares.max() and np.isfinite(numbers[a])
        if is_odd and a in readable_titles:
            reasons[schema.columns[a]] = _beside_center(readable_titles[a], numbers[a], center[a])
    return distance, reasons


def _with_wild_values(
    schema: Schema, point: Array, distance: float, shares: Array
) -> tuple[float, Array]:
    """A distance and its columns' shares, if each wild value adds the square of its spreads."""
    wild = wild_distances(schema, point[None])[0]
    if not wild.any():
        return distance, shares
    # The size is taken out before squaring, so that an absurd value does not overflow.
    size = max(distance, wild.max())
    terms = shares * (distance / size) ** 2
    terms[list(schema.described)] = (wild / size) ** 2
    return size * np.sqrt(terms.sum()), terms / terms.sum()


def _length(model: Model, values: Array) -> float:
    """The length of a row after its transforms, and before it is brought to unit length."""
    features = values[: model.schema.n_features]
    if model.schema.transforms:
        features = model.schema.transforms(features[None], strict=False)
    return float(np.linalg.norm(features.astype(float)))


def _rare_values(model: Model, row: Array, component: int) -> dict[Any, str]:
    """A reason for each category in which the row's value is rare in the component."""
    schema = model.schema
    levels = (schema.codes(row[None])[0] - schema.edges[:-1]).astype(int)
    reasons = {}
    for c, shares in enumerate(model.component_shares):
        category = schema.categories[c]
        level = levels[c]
        # The codes of missing and unseen values lie beyond the category's levels.
        is_known = level < len(category.levels)
        if category.counted and is_known and shares[component, level] < RARE_SHARE:
            reasons[category.name] = f"{category.name} = {category.texts[level]} (rare there)"
    return reasons


def _beside_center(title: str, value: float, center: float) -> str:
    digits = _digits_to_tell_apart(value, center)
    return f"{title} = {value:.{digits}g} (centre {center:.{digits}g})"


def _digits_to_tell_apart(value: float, center: float) -> int:
    """Enough significant digits to show two more after the first that differs."""
    for digits in range(FEWEST_DIGITS, MOST_DIGITS + 1):
        if f"{value:.{digits - 2}g}" != f"{center:.{digits - 2}g}":
            return digits
    return FEWEST_DIGITS


@np.errstate(over="ignore", invalid="ignore")
def _distance_and_shares(model: Model, point: Array, component: int) -> tuple[float, Array]:
    """The distance from a point to a component, and each column's share of its square."""
    family = model.shown_family
    varying = model.schema.varying
    is_present = np.isfinite(point)
    if not is_present[varying].any():
        return 0.0, np.zeros(len(point))
    if not is_present.all():
        # Missing cells take their most likely values, so that they add nothing to the distance.
        scorer = family.scorer(model.shown, point.dtype)
        point = scorer.completed(point[None], np.array([component]))[0]

    step = np.zeros(len(point))
    step[varying] = ((point - model.shown.centers[0, component]) / family.scale)[varying]
    # The size is taken out before squaring, so that an absurd value does not overflow.
    size = np.abs(step).max() or 1.0
    step = step / size
    terms = np.where(is_present, step * family.precision_times(model.shown, component, step), 0.0)
    return size * np.sqrt(terms.sum()), terms / (terms.sum() or 1.0)
