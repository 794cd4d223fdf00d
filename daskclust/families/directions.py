"""Spherical k-means (Dhillon and Modha 2001): rows and centres have unit length, and a loss is 1 - cosine."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from daskclust.families.centers import Centers
from daskclust.maths.records import Array, ModelBatch, Moments

SAFE_SQUARES = (
    1e-20,
    1e20,
)  # squared lengths that lose nothing to underflow or overflow, even in float32


@dataclass(frozen=True)
class Directions(Centers):
    """See `Family` for what each method does."""

    unit_length = True

    @classmethod
    def of(cls, p: int) -> Self:
        """In units of √2, the squared distance between unit vectors is one minus their cosine."""
        return cls(np.full(p, np.sqrt(2)))

    def update(self, models: ModelBatch, moments: Moments) -> ModelBatch:
        directions = unit_length(moments.means(models.centers, self._cells(moments)))
        # Rows that cancel out are as near to one direction as to any other.
        return replace(models, centers=np.where(np.isnan(directions), models.centers, directions))

    @np.errstate(all="ignore")
    def gain(self, old: ModelBatch, new: ModelBatch, moments: Moments) -> Array:
        lengths = np.linalg.norm(moments.sums + moments.mass[:, :, None] * old.centers, axis=2)
        saved = (lengths * ((new.centers - old.centers) ** 2).sum(axis=2)).sum(axis=1) / 2
        return np.where(saved > 0, saved / np.abs(moments.objective), 0.0)

    def constrained(self, models: ModelBatch) -> ModelBatch:
        return replace(models, centers=np.nan_to_num(unit_length(models.centers)))


@np.errstate(all="ignore")
def unit_length(values: Array) -> Array:
    """Each vector along the last axis, over its length. Zeros become NaN, and one that is not finite stays as it is."""
    squares = np.einsum("...j,...j->...", values, values)
    result = values / np.sqrt(squares)[..., None]
    if (unsafe := ~((squares > SAFE_SQUARES[0]) & (squares < SAFE_SQUARES[1]))).any():
        some = values[unsafe]
        peaks = np.abs(some).max(axis=1, keepdims=True)
        lengths = np.linalg.norm(some / peaks, axis=1, keepdims=True)
        result[unsafe] = np.where(np.isfinite(peaks), some / peaks / lengths, some)
    return result
