"""The columns of a model, and the way from a source's rows to the rows that it scores."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.execution.chunks import BadRow
from daskclust.execution.sources import Source
from daskclust.families.directions import unit_length
from daskclust.maths.records import Array
from daskclust.model.transforms import Transforms


@dataclass(frozen=True)
class Schema:
    """What is done with each column.

    A source's *values* become *points* by the transforms, and points become *rows* by losing the constant columns.
    """

    names: list[str] | None
    n_features: int
    transforms: Transforms | None = None
    unit_length: bool = False  # of the points
    scale: Array | None = None  # each feature's unit
    # Features that take no part, with their one value. Their variance of 0 would use up the ratio constraint.
    constants: Mapping[int, float] = field(default_factory=dict)
    left_out: Mapping[str, str] = field(default_factory=dict)  # columns that are no features, and why
    array: str | None = None  # the one that was read, in a file that can hold several
    reading: Mapping[str, Any] = field(default_factory=dict)  # choices of the reader that new data must share

    @property
    def columns(self) -> list[str]:
        """The features' names; x0, x1, ... if they have none."""
        return self.names or [f"x{i}" for i in range(self.n_features)]

    @cached_property
    def varying(self) -> Array:
        """The positions of the features that a row has."""
        return np.delete(np.arange(self.n_features), list(self.constants))

    @property
    def units(self) -> Array:
        return np.ones(self.n_features) if self.scale is None else self.scale

    def check_reading(self, source: Source) -> None:
        """Raise if `source` was read with another choice than the model's own data."""
        for name, choice in self.reading.items():
            if (other := source.reading.get(name, choice)) != choice:
                fitted, given = Parameter(name, choice), Parameter(name, other)
                problem = Message(
                    "The model was fitted on values read with ", fitted, ", and these with ", given
                )
                raise ValueError(Message(problem, ". Read them with ", fitted, ", or fit again."))

    def points_of(self, source: Source, missing: str) -> Source:
        """`source`, with chunks of points."""
        source = source.transformed(self.transforms)
        return source.transformed(partial(_directions, missing == "skip") if self.unit_length else None)

    def narrowing(self, missing: str) -> Callable[[Array], Array] | None:
        """The function from points to rows; None if they are the same."""
        return partial(_select, self.varying, missing) if self.constants else None

    def rows_of(self, source: Source, missing: str) -> Source:
        """`source`, with chunks of rows."""
        return self.points_of(source, missing).transformed(self.narrowing(missing))

    def points(self, values: Array) -> Array:
        """Usable values in memory, as points."""
        values = self.transforms(values) if self.transforms else values
        return unit_length(values) if self.unit_length else values

    def rows(self, points: Array) -> Array:
        """Points in memory, as rows."""
        return points.take(self.varying, axis=1) if self.constants else points

    def untransformed(self, points: Array) -> Array:
        """Points in the data's own units."""
        return self.transforms.undo(points) if self.transforms else points

    def transform_of_column(self) -> dict[int, str]:
        return self.transforms.of_column() if self.transforms else {}


def _directions(skip: bool, values: Array) -> Array:
    """Rows of unit length. A row of zeros counts as missing."""
    result = unit_length(values)
    if not skip and (zeros := np.isnan(result[:, 0]) & (values[:, 0] == 0)).any():
        cosine, skipping = Parameter("metric", "cosine"), Parameter("missing", "skip")
        remedy = ". Fix the data, or leave such rows out with "
        complaint = Message("is all zeros, and so has no direction for ", cosine, remedy, skipping, ".")
        raise BadRow(int(zeros.argmax()), complaint)
    return result


def _select(columns: Array, missing: str, points: Array) -> Array:
    """Some columns. Unless rows count with the cells that they have, a gap in any other still skips the row."""
    selected = points.take(columns, axis=1)
    if missing != "partial" and not (finite := np.isfinite(points)).all():
        selected[~finite.all(axis=1)] = np.nan
    return selected
