"""What makes a row odd."""

from typing import Any

import numpy as np

from daskclust.explain.names import column_titles, readable_columns
from daskclust.explain.picked import Picked
from daskclust.maths.records import Array
from daskclust.model.model import Model
from daskclust.model.predictor import Predictor

UNUSUAL_SHARE = 0.05  # of a cluster: a level that is rarer there helps to explain an outlier


def explained(
    model: Model, predictor: Predictor, worst: Picked, numbers: Array
) -> list[dict[str, Any]]:
    """A record for each of the `worst` rows, which have these numbers."""
    nearest, readable = predictor.assign(worst.rows).labels[0], set(readable_columns(model))
    rows = zip(numbers, worst.table["score"], nearest, worst.values, worst.rows, strict=True)
    return [
        {"row": number, "score": score, "cluster": predictor.clusters_of(j)}
        | _explain(values, row, j, model, readable)
        for number, score, j, values, row in rows
    ]


def _explain(values: Array, row: Array, j: int, model: Model, readable: set[int]) -> dict[str, Any]:
    """Name the columns that add most to a row's distance from its nearest centre, and its unusual categories."""
    schema, found, distance = model.schema, dict[Any, str](), 0.0
    if schema.n_features:
        (point,), values = schema.points(values[None]), values[: schema.n_features]
        distance, shares = _distance_terms(point, j, model)
        both = np.array([point, model.shown.centers[0, j]])
        if schema.unit_length:  # the centre is shown at the row's length
            distance = distance**2
            unscaled = (
                schema.transforms(values[None], strict=False) if schema.transforms else values
            )
            both *= np.linalg.norm(unscaled.astype(float))
        (own, center), titles = schema.untransformed(both), column_titles(model)
        odd = [
            a
            for a in np.argsort(-shares)[:3]
            if shares[a] >= shares.max() / 4 and np.isfinite(own[a])
        ]
        found = {
            schema.columns[a]: _contrast(titles[a], own[a], center[a]) for a in odd if a in readable
        }
    codes = schema.codes(row[None])[0] - schema.edges[:-1]
    for each, shares, code in zip(
        schema.categories, model.component_shares, codes.astype(int), strict=True
    ):
        if (
            each.counted
            and code < len(each.levels)
            and shares[j, code] < UNUSUAL_SHARE
            and len(found) < 5
        ):
            found[each.name] = f"{each.name} = {each.texts[code]} (rare there)"
    return {"distance": distance, "columns": list(found), "why": "; ".join(found.values())}


def _contrast(column: str, value: float, center: float) -> str:
    """A value beside its centre, in enough digits to tell them apart."""
    digits = next((d for d in range(6, 17) if f"{value:.{d - 2}g}" != f"{center:.{d - 2}g}"), 6)
    return f"{column} = {value:.{digits}g} (centre {center:.{digits}g})"


@np.errstate(over="ignore", invalid="ignore")
def _distance_terms(point: Array, j: int, model: Model) -> tuple[float, Array]:
    """The distance from a point to component j, and each column's share of its square. A missing cell has none."""
    models, family, present = model.shown, model.shown_family, np.isfinite(point)
    varying = model.schema.varying
    if not present[varying].any():
        return 0.0, np.zeros(len(point))
    if (
        not present.all()
    ):  # with its most likely values in the gaps, a row is as far as its own cells make it
        point = family.scorer(models, point.dtype).completed(point[None], np.array([j]))[0]
    step = np.zeros(len(point))
    step[varying] = ((point - models.centers[0, j]) / family.scale)[varying]
    size = np.abs(step).max() or 1.0  # taken out, so that an absurd value does not overflow
    terms = np.where(present, step / size * family.precision_times(models, j, step / size), 0.0)
    return size * np.sqrt(terms.sum()), terms / (terms.sum() or 1.0)
