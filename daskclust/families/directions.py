"""Spherical k-means (Dhillon and Modha 2001).

Rows and centres have unit length, and a row's loss is one minus its cosine with the centre.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from daskclust.families.centers import Centers
from daskclust.maths.records import Array, ModelBatch, Moments
from daskclust.maths.sparse_rows import SparseRows

# A squared length above this has lost nothing to underflow, even in float32.
LEAST_SAFE_SQUARE = 1e-20
# A squared length below this has not overflowed.
LARGEST_SAFE_SQUARE = 1e20


@dataclass(frozen=True)
class Directions(Centers):
    """See `Family` for what each method does."""

    unit_length = True

    @classmethod
    def of(cls, p: int) -> Self:
        """In units of √2, the squared distance between unit vectors is one minus their cosine."""
        return cls(np.full(p, np.sqrt(2)))

    def update(self, models: ModelBatch, moments: Moments) -> ModelBatch:
        """Turn each centre to the direction of the mean of its rows."""
        directions = unit_length(super().update(models, moments).centers)
        # Rows that cancel out are as near to one direction as to any other, so the centre stays.
        return replace(models, centers=np.where(np.isnan(directions), models.centers, directions))

    @np.errstate(all="ignore")
    def gain(self, old: ModelBatch, new: ModelBatch, moments: Moments) -> Array:
        """A turn saves the length of the rows' sum times one minus the cosine of the turn."""
        row_sums = moments.sums + moments.mass[:, :, None] * old.centers
        lengths = np.linalg.norm(row_sums, axis=2)
        squared_moves = ((new.centers - old.centers) ** 2).sum(axis=2)
        saved = (lengths * squared_moves).sum(axis=1) / 2
        return np.where(saved > 0, saved / np.abs(moments.objective), 0.0)

    def constrained(self, models: ModelBatch) -> ModelBatch:
        return replace(models, centers=np.nan_to_num(unit_length(models.centers)))


@np.errstate(all="ignore")
def unit_length(values: Array) -> Array:
    """Divide each vector along the last axis by its length.

    A vector of zeros becomes NaN, and one that is not finite stays as it is.
    """
    squares = np.einsum("...j,...j->...", values, values)
    result = values / np.sqrt(squares)[..., None]
    is_safe = (squares > LEAST_SAFE_SQUARE) & (squares < LARGEST_SAFE_SQUARE)
    if not is_safe.all():
        result[~is_safe] = _unit_length_of_extremes(values[~is_safe])
    return result


@np.errstate(all="ignore")
def sparse_unit_length(rows: SparseRows) -> SparseRows:
    """Divide each finite row by its length. A row of zeros becomes blank."""
    rows = rows.without_zeros()
    lengths = rows.lengths[rows.lengths > 0]
    starts = rows.edges[:-1][rows.lengths > 0]
    # Dividing by the largest value first brings the squares into range.
    largest = np.maximum.reduceat(np.abs(rows.values), starts)
    is_finite = np.isfinite(largest)
    values = rows.values / np.repeat(np.where(is_finite, largest, 1), lengths)
    norms = np.sqrt(np.add.reduceat(values**2, starts))
    values /= np.repeat(np.where(is_finite, norms, 1), lengths)
    return replace(rows, values=values, are_directions=True)


def _unit_length_of_extremes(vectors: Array) -> Array:
    """Divide by the largest entry first, which brings the squares into range."""
    largest = np.abs(vectors).max(axis=1, keepdims=True)
    rescaled = vectors / largest
    lengths = np.linalg.norm(rescaled, axis=1, keepdims=True)
    return np.where(np.isfinite(largest), rescaled / lengths, vectors)
