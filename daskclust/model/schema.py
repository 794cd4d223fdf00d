"""The columns of a model, and the way from a source's values to the rows that it scores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.engine.scan import describe_bad_value
from daskclust.execution.categories import GAP, key_of
from daskclust.execution.chunks import BadRow
from daskclust.execution.sources import Source
from daskclust.families.base import Family
from daskclust.families.diagonal import SphericalCovariance
from daskclust.families.directions import unit_length
from daskclust.families.mixed import Levels, Mixed
from daskclust.kernels.categories import Lookup
from daskclust.maths.records import UNFIT, Array, ModelBatch
from daskclust.model.parameters import Parameters
from daskclust.model.transforms import Transforms

FILL_REMARK = "seems to have the fill value"
# The level that a category's rare values share.
POOLED = "(other)"


@dataclass(frozen=True)
class Category:
    """A column whose values have no order."""

    name: Any
    # Its position among the features, if it came as a number, as a flag does.
    feature: int | None
    # The values that have a level of their own.
    values: list[Any]
    # The other values, which share one more level.
    pooled: list[Any]
    # The share of the rows in each level.
    shares: list[float]
    # If this is false, the column is unrelated to the others, and only describes the clusters.
    counted: bool = True

    @property
    def levels(self) -> list[Any]:
        return [*self.values, POOLED] if self.pooled else list(self.values)

    @property
    def level_values(self) -> list[float]:
        """The number for which each level stands, if the values are numbers."""
        return [*self.values, np.mean(self.pooled)] if self.pooled else self.values

    @property
    def texts(self) -> list[str]:
        """The levels as they are shown. A whole number has no decimals."""
        return [
            str(level).removesuffix(".0") if isinstance(level, float) else str(level)
            for level in self.levels
        ]


@dataclass(frozen=True)
class Schema:
    """What is done with each column.

    A source's *values* are its features, which are numbers, and then the keys of any other
    categories. The transforms make *points* of them. A *row* has the features that take part as
    numbers, and then a code for each category.
    """

    names: list[str] | None
    n_features: int
    transforms: Transforms | None = None
    # Whether the points are scaled to unit length.
    unit_length: bool = False
    # Each feature's unit.
    scale: Array | None = None
    # Whether the scale is an earlier model's, even if that is None.
    keeps_scale: bool = False
    # The value of each feature that has only one. Its variance of 0 would use up the constraint.
    constants: Mapping[int, float] = field(default_factory=dict)
    categories: Sequence[Category] = ()
    # Whether the fit has found that some category depends on another column.
    is_related: bool = False
    # For k-means, how much a difference in a category counts. See `Levels.unit`.
    category_unit: float = 1.0
    # The values that mark a row to be trimmed.
    fill_values: Mapping[int, float] = field(default_factory=dict)
    # What the fit has decided about each column that it judged, and why.
    remarks: Mapping[str, str] = field(default_factory=dict)
    # The columns that are no features, and why.
    left_out: Mapping[str, str] = field(default_factory=dict)
    # The array that was read, in a file that can hold several.
    array: str | None = None
    # The reader's choices, which new data must share.
    reading: Mapping[str, Any] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        """The features' names; x0, x1, ... if they have none."""
        return self.names or [f"x{i}" for i in range(self.n_features)]

    @property
    def other_columns(self) -> list[Any]:
        """The categories that are not among the features."""
        return [category.name for category in self.categories if category.feature is None]

    @property
    def named_columns(self) -> list[Any]:
        """All that the model reads by name; none if it takes columns by position."""
        return [] if self.names is None else [*self.names, *self.other_columns]

    @cached_property
    def varying(self) -> Array:
        """The positions of the features that a row has as numbers."""
        flags = [category.feature for category in self.categories if category.feature is not None]
        return np.delete(np.arange(self.n_features), [*self.constants, *flags])

    @property
    def units(self) -> Array:
        return np.ones(self.n_features) if self.scale is None else self.scale

    @cached_property
    def edges(self) -> Array:
        """Where each category's levels begin among all the levels, and where the last end."""
        return np.cumsum([0, *(len(category.shares) for category in self.categories)])

    def family(
        self, parameters: Parameters, missing_shares: Array | None, prior_weight: float = 1.0
    ) -> Family:
        """The cluster model for rows, of whose numbers these shares are missing."""
        family: Family = parameters.family(self.units).on_columns(self.varying)
        family = family.with_options(missing_shares=missing_shares if len(self.varying) else None)
        if not self.categories:
            return family
        if not len(self.varying):
            family = _without_numbers(family, parameters)
        sizes = np.diff(self.edges)
        levels = Levels(
            category=np.repeat(np.arange(len(sizes)), sizes),
            shares=np.concatenate([category.shares for category in self.categories]),
            counted=np.repeat([category.counted for category in self.categories], sizes),
            unit=self.category_unit,
            prior_weight=prior_weight,
        )
        return Mixed.of(family, levels, len(self.varying) > 0)

    def on_varying(self, models: ModelBatch, parameters: Parameters) -> ModelBatch:
        """Models of all the features, on those that take part. With none, a row has one zero."""
        if not len(self.varying):
            shapes = models.shapes if parameters.covariance is None else np.ones((1, models.k))
            return replace(models, centers=np.zeros((1, models.k, 1)), shapes=shapes)
        if len(self.varying) == self.n_features:
            return models
        family: Family = parameters.family(self.units)
        if not models.shapes.size:
            family = family.as_centers()
        return family.numeric.reordered(models, self.varying)

    def check_reading(self, source: Source) -> None:
        """Raise if `source` was read with another choice than the model's own data."""
        for name, choice in self.reading.items():
            other = source.reading.get(name, choice)
            if other != choice:
                raise ValueError(
                    Message(
                        "The model was fitted on values read with ",
                        Parameter(name, choice),
                        ", and these with ",
                        Parameter(name, other),
                        ". Read them with ",
                        Parameter(name, choice),
                        ", or fit again.",
                    )
                )

    def points_of(self, source: Source, missing: str, strict: bool = True) -> Source:
        """`source`, with chunks of points.

        Unless `strict`, a value that its transform refuses is missing.
        """
        if self.transforms:
            source = source.transformed(partial(self.transforms, strict=strict))
        if self.unit_length:
            source = source.transformed(partial(_directions, missing == "skip"))
        return source

    def narrowing(
        self, missing: str, keyed: Sequence[Any]
    ) -> tuple[Callable[[Array], Array] | None, Any]:
        """The function from points to rows, and the rows' dtype. Either is None if it stays.

        `keyed` are the categories whose keys follow the features.
        """
        if len(self.varying) == self.n_features and not keyed and not self.fill_values:
            return None, None
        positions = []
        for category in self.categories:
            if category.feature is None:
                positions.append(self.n_features + list(keyed).index(category.name))
            else:
                positions.append(category.feature)
        encoding = None
        if positions:
            encoding = _Encoding(self._lookup, np.array(positions), int(self.edges[-1]))
        fills = {
            int(np.searchsorted(self.varying, a)): value for a, value in self.fill_values.items()
        }
        names: list[Any] = [*(self.names or range(self.n_features))]
        to_rows = _ToRows(self.varying, encoding, fills, missing, names)
        return to_rows, float if encoding or fills else None

    def rows_of(self, source: Source, missing: str) -> Source:
        """`source`, with chunks of rows for a fitted model."""
        points = self.points_of(source, missing, strict=missing == "raise")
        return points.transformed(*self.narrowing(missing, source.categories))

    def points(self, values: Array) -> Array:
        """The features of usable values in memory, as points."""
        values = values[:, : self.n_features]
        if self.transforms:
            values = self.transforms(values, strict=False)
        return unit_length(values) if self.unit_length else values

    def codes(self, rows: Array) -> Array:
        """For each row and category, the position of its value among all the levels.

        The code of a missing value follows those of the levels, and then that of an unseen one.
        """
        return rows[:, rows.shape[1] - len(self.categories) :]

    def unseen(self, rows: Array) -> Array:
        """For each row and category, whether the fit never saw its value."""
        return self.codes(rows) > self.edges[-1]

    def untransformed(self, points: Array) -> Array:
        """Points in the data's own units."""
        return self.transforms.undo(points) if self.transforms else points

    def transform_of_column(self) -> dict[int, str]:
        return self.transforms.of_column() if self.transforms else {}

    @cached_property
    def _lookup(self) -> Lookup:
        """The table from a category's number and a value's key to the code of its level."""
        entries = []
        for number, category in enumerate(self.categories):
            entries.append((number, GAP, self.edges[-1]))
            for position, value in enumerate(category.values + category.pooled):
                key = key_of(value) if category.feature is None else float(value)
                level = min(position, len(category.values))
                entries.append((number, key, self.edges[number] + level))
        numbers, keys, codes = map(np.array, zip(*entries, strict=True))
        return Lookup.of(numbers, keys, codes)


def _without_numbers(family: Family, parameters: Parameters) -> Family:
    """The family for the one column of zeros that rows have in place of any numbers."""
    # In this unit, a Gaussian's density at its centre is 1.
    unit = np.array([(2 * np.pi) ** -0.5])
    if parameters.covariance is None:
        return family.with_options(scale=unit)
    numeric = family.numeric
    return SphericalCovariance(unit, soft=numeric.soft, equal_weights=numeric.equal_weights)


class _Encoding(NamedTuple):
    lookup: Lookup
    # The position of each category in a point.
    positions: Array
    n_levels: int


@dataclass(frozen=True)
class _ToRows:
    """The function from points to rows. Workers get this, and not the whole schema."""

    # The position of each of a row's numbers in a point.
    numbers: Array
    encoding: _Encoding | None
    fills: dict[int, float]
    missing: str
    feature_names: list[Any]

    def __call__(self, points: Array) -> Array:
        if self.encoding:
            lookup, positions, n_levels = self.encoding
            rows = lookup.encode(points, self.numbers, positions, n_levels)
        else:
            dtype = float if self.fills else points.dtype
            rows = points.take(self.numbers, axis=1).astype(dtype, copy=False)
        for a, value in self.fills.items():
            rows[rows[:, a] == value, a] = UNFIT
        is_finite = np.isfinite(points)
        if not is_finite.all():
            rows[self._are_skipped(points, is_finite)] = np.nan
        return rows

    def _are_skipped(self, points: Array, is_finite: Array) -> Array:
        is_blank: Any = ~is_finite.any(axis=1)
        if self.missing == "partial":
            return is_blank
        is_incomplete: Any = ~is_finite.all(axis=1)
        is_refused = is_incomplete & ~is_blank
        if self.missing == "raise" and is_refused.any():
            row = int(is_refused.argmax())
            column = int(is_finite[row].argmin())
            raise BadRow(row, describe_bad_value(points[row, column], self.feature_names[column]))
        return is_incomplete


def _directions(skips_zeros: bool, values: Array) -> Array:
    """Rows of unit length. A row of zeros counts as missing."""
    directions = unit_length(values)
    is_zero = np.isnan(directions[:, 0]) & (values[:, 0] == 0)
    if is_zero.any() and not skips_zeros:
        complaint = Message(
            "is all zeros, and so has no direction for ",
            Parameter("metric", "cosine"),
            ". Fix the data, or leave such rows out with ",
            Parameter("missing", "skip"),
            ".",
        )
        raise BadRow(int(is_zero.argmax()), complaint)
    return directions
