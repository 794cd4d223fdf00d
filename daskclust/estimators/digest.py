"""One pass that brings back what a person can look at: a sample, and the worst outliers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from daskclust.algorithms.sample import Sample
from daskclust.estimators.predictor import Predictor
from daskclust.execution.chunks import Chunk, Numbering
from daskclust.execution.passes import PassRunner
from daskclust.families.base import Family
from daskclust.maths.records import Array, Models


@dataclass(frozen=True)
class Digest:
    """A bounded view of some data under a fitted model.

    Attributes
    ----------
    columns : list of str
        The columns' names; x0, x1, ... if they have none.
    n_rows : int
        The rows, without skipped ones, that the sample stands for.
    values : ndarray of shape (n_sample, n_columns)
        A uniform sample.
    labels, scores : ndarray of shape (n_sample,)
        As ``predict`` and ``score_samples`` give them.
    factors : ndarray of shape (n_sample,) or None
        Discriminant factors, for TCLUST.
    outliers : pandas.DataFrame
        As the estimator's ``outliers`` gives them.
    """

    columns: list[str]
    n_rows: int
    values: Array
    labels: Array
    scores: Array
    factors: Array | None
    outliers: Any


@dataclass(frozen=True)
class _Seen:
    count: int
    sample: Sample
    most: int
    values: Array  # the worst rows, the worst first
    scores: Array
    row_numbers: Array

    def __add__(self, other: "_Seen") -> "_Seen":
        pairs = zip(
            (self.values, self.scores, self.row_numbers),
            (other.values, other.scores, other.row_numbers),
            strict=True,
        )
        values, scores, rows = map(np.concatenate, pairs)
        at = np.lexsort((-rows, scores))[: self.most]
        return _Seen(
            self.count + other.count, self.sample + other.sample, self.most, values[at], scores[at], rows[at]
        )


def digest(passes: PassRunner, predictor: Predictor, n_sample: int, n_outliers: int) -> Digest:
    import pandas as pd

    models, family = predictor.models, predictor.family
    seen = passes.first_pass(_look, predictor, n_sample, n_outliers)
    if seen is None or not seen.count:
        raise ValueError("X has no usable rows.")
    columns = predictor.names or [f"x{i}" for i in range(models.centers.shape[2])]
    sample = Chunk(seen.sample.values, None, Numbering((0,)))
    nearest = predictor.assign(seen.values).labels[0]
    outliers = pd.DataFrame(
        {
            "row": passes.row_number(row),
            "score": score,
            "cluster": j,
            **_explain(values, j, models, family, columns),
        }
        for row, score, j, values in zip(seen.row_numbers, seen.scores, nearest, seen.values, strict=True)
    )
    factors = predictor.discriminant_factors(sample) if family.shape_size else None
    values, table = sample.values.astype(float), predictor.table(sample)
    return Digest(columns, seen.count, values, table["label"], table["score"], factors, outliers)


def _look(chunk: Chunk, predictor: Predictor, n_sample: int, most: int) -> _Seen:
    scores = predictor.scores(chunk)
    usable = np.flatnonzero(~np.isnan(scores))
    sample = Sample.of(chunk, usable, np.ones(len(usable)), 0, n_sample)
    at = usable if len(usable) <= most else np.flatnonzero(scores <= np.partition(scores, most - 1)[most - 1])
    at = at[np.lexsort((-at, scores[at]))[:most]]
    return _Seen(len(usable), sample, most, chunk.values[at], scores[at], chunk.row_numbers[at])


@np.errstate(over="ignore", invalid="ignore")
def _explain(values: Array, j: int, models: Models, family: Family, columns: list[str]) -> dict[str, Any]:
    """Split the squared distance into a term for each column, and name the largest terms."""
    center = models.centers[0, j]
    step = (values - center) / family.scale
    size = np.abs(step).max() or 1.0  # taken out, so that an absurd value does not overflow
    step = step / size
    terms = step * family.precision_times(models, j, step)
    odd = [a for a in np.argsort(-terms)[:3] if terms[a] >= terms.max() / 4]
    why = "; ".join(_contrast(columns[a], values[a], center[a]) for a in odd)
    return {"distance": size * np.sqrt(terms.sum()), "columns": [columns[a] for a in odd], "why": why}


def _contrast(column: str, value: float, center: float) -> str:
    """A value beside its centre, in enough digits to tell them apart."""
    digits = next((d for d in range(6, 17) if f"{value:.{d - 2}g}" != f"{center:.{d - 2}g}"), 6)
    return f"{column} = {value:.{digits}g} (centre {center:.{digits}g})"
