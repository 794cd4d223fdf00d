"""What makes a row odd: the columns that put it far from its centre, and its rare values."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from daskclust.explain.columns import column_titles, readable_columns
from daskclust.explain.picked import Picked
from daskclust.explain.wild import unmoved_rows, wild_distances
from daskclust.maths.records import Array
from daskclust.maths.sparse_rows import dense
from daskclust.model.model import Model
from daskclust.model.predictor import Predictor
from daskclust.model.schema import Schema

# A row is explained by at most this many of its numbers.
MOST_NUMBERS = 3
# A number is named if it adds at least this share of what the oddest number adds to the distance.
LEAST_OF_ODDEST = 1 / 4
# A value of a category is named if it has less than this share of the nearest cluster's rows.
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
            "why": "; ".join(self.reasons.values()) or "no single column explains it",
        }


def explain_outliers(
    model: Model, predictor: Predictor, worst: Picked, row_numbers: Array
) -> list[Outlier]:
    """Explain each of the `worst` rows, which have these numbers in their source."""
    schema = model.schema
    values = dense(worst.values)
    points = schema.points(values)
    rows = worst.rows
    if schema.wild_values:
        # A wild value makes a row far from every cluster, but has no say in which is nearest.
        rows = unmoved_rows(schema, points, rows)
    components = predictor.assign(rows).labels[0]
    clusters = predictor.clusters_of(components)
    distances, shares = _distances_and_shares(model, points, components)
    odd_numbers = _odd_numbers(model, values, clusters, shares)
    outliers = []
    category_shares = model.category_shares
    codes = schema.codes(worst.rows)
    for i, cluster in enumerate(clusters):
        cluster_shares = [shares[cluster] for shares in category_shares]
        reasons = odd_numbers[i] | _rare_values(schema, codes[i], cluster_shares)
        outlier = Outlier(
            row=row_numbers[i],
            score=worst.scores[i],
            cluster=cluster,
            distance=distances[i],
            reasons=dict(list(reasons.items())[:MOST_REASONS]),
        )
        outliers.append(outlier)
    return outliers


def _odd_numbers(
    model: Model, values: Array, clusters: Array, shares: Array
) -> list[dict[Any, str]]:
    """For each row, reasons for the columns that have the largest `shares` of its distance.

    A reason gives the centre of the whole cluster, since a reader knows nothing of its components.
    """
    schema = model.schema
    reasons: list[dict[Any, str]] = [{} for _ in values]
    if not schema.n_features:
        return reasons
    points = schema.points(values).astype(float)
    centers = model.centers[clusters]
    if schema.unit_length:
        # The centre is shown at the length of the row.
        lengths = schema.lengths(values)[:, None]
        points *= lengths
        centers *= lengths
    numbers = schema.untransformed(points)
    centers = schema.untransformed(centers)

    is_odd = (shares >= LEAST_OF_ODDEST * shares.max(axis=1, keepdims=True)) & np.isfinite(numbers)
    titles = model.prepared("readable titles", partial(_readable_titles, model))
    for i, oddest in enumerate(np.argsort(-shares)[:, :MOST_NUMBERS].tolist()):
        for a in oddest:
            if is_odd[i, a] and a in titles:
                reason = _beside_center(titles[a], numbers.item(i, a), centers.item(i, a))
                reasons[i][schema.columns[a]] = reason
    return reasons


def _readable_titles(model: Model) -> dict[int, str]:
    titles = column_titles(model)
    return {a: titles[a] for a in readable_columns(model)}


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


def _rare_values(schema: Schema, codes: Array, cluster_shares: list[Array]) -> dict[Any, str]:
    """A reason for each category in which the row's value is rare in its nearest cluster."""
    if not schema.categories:
        return {}
    levels = (codes - schema.edges[:-1]).astype(int)
    reasons = {}
    for c, shares in enumerate(cluster_shares):
        category = schema.categories[c]
        level = levels[c]
        # The codes of missing and unseen values lie beyond the category's levels.
        is_known = level < len(category.levels)
        if category.counted and is_known and shares[level] < RARE_SHARE:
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


def _distances_and_shares(model: Model, points: Array, components: Array) -> tuple[Array, Array]:
    """The distance from each point to its component, and each column's share of its square."""
    schema = model.schema
    distances = np.zeros(len(points))
    shares = np.zeros(points.shape)
    measurable = np.isfinite(points[:, schema.varying]).any(axis=1)
    if measurable.any():
        measured = _measured(model, points[measurable], components[measurable])
        distances[measurable], shares[measurable] = measured
    if model.parameters.may_trim and schema.wild_values:
        for i, point in enumerate(points):
            distances[i], shares[i] = _with_wild_values(schema, point, distances[i], shares[i])
    if model.shown_family.unit_length:
        # For k-means under the cosine, the square is one minus the cosine.
        distances **= 2
    return distances, shares


@np.errstate(over="ignore", invalid="ignore")
def _measured(model: Model, points: Array, components: Array) -> tuple[Array, Array]:
    """`_distances_and_shares` in the numbers that take part, of which each point has some."""
    family = model.shown_family
    varying = model.schema.varying
    is_present = np.isfinite(points)
    incomplete = np.flatnonzero(~is_present.all(axis=1))
    if len(incomplete):
        # Missing cells take their most likely values, so that they add nothing to the distance.
        scorer = family.scorer(model.shown, points.dtype)
        completed = scorer.completed(points[incomplete], components[incomplete])
        points = points.astype(float)
        points[incomplete] = completed

    steps = np.zeros(points.shape)
    steps[:, varying] = ((points - model.shown.centers[0, components]) / family.scale)[:, varying]
    # The size is taken out before squaring, so that an absurd value does not overflow.
    sizes = np.abs(steps).max(axis=1)
    steps /= np.where(sizes == 0, 1.0, sizes)[:, None]
    pairs = zip(components, steps, strict=True)
    products = np.array([family.precision_times(model.shown, j, step) for j, step in pairs])
    terms = np.where(is_present, steps * products, 0.0)
    totals = terms.sum(axis=1)
    return sizes * np.sqrt(totals), terms / np.where(totals == 0, 1.0, totals)[:, None]
