"""The columns of a model, and the way from a source's values to the rows that the model scores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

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
POOLED = "(other)"  # the level of a category's rare values


@dataclass(frozen=True)
class Category:
    """A column whose values have no order."""

    name: Any
    feature: int | None  # its position, if it came as a number, as a flag does
    values: list[Any]  # that have a level of their own
    pooled: list[Any]  # the others, which share one more
    shares: list[float]  # of the levels
    counted: bool = (
        True  # if not, it is unrelated to the other columns, and only describes the clusters
    )

    @property
    def levels(self) -> list[Any]:
        return self.values + [POOLED] * bool(self.pooled)

    @property
    def texts(self) -> list[str]:
        """The levels as they are shown. A whole number has no decimals."""
        return [str(each).removesuffix(".0" * isinstance(each, float)) for each in self.levels]


@dataclass(frozen=True)
class Schema:
    """What is done with each column.

    A source's *values* are its features, which are numbers, and then the keys of any other categories. The
    transforms make *points* of them. A *row* has the features that are measures or counts, and then a code for
    each category.
    """

    names: list[str] | None
    n_features: int
    transforms: Transforms | None = None
    unit_length: bool = False  # of the points
    scale: Array | None = None  # each feature's unit
    keeps_scale: bool = False  # of an earlier model, even if that is None
    # Features that take no part, with their one value. Their variance of 0 would use up the ratio constraint.
    constants: Mapping[int, float] = field(default_factory=dict)
    categories: Sequence[Category] = ()
    is_related: bool = False  # the fit has found that some category depends on another column
    category_unit: float = 1.0  # see `Levels.unit`
    fill_values: Mapping[int, float] = field(default_factory=dict)  # that mark a row to be trimmed
    # What the fit has decided about each column that it judged, and why.
    remarks: Mapping[str, str] = field(default_factory=dict)
    left_out: Mapping[str, str] = field(
        default_factory=dict
    )  # columns that are no features, and why
    array: str | None = None  # the one that was read, in a file that can hold several
    reading: Mapping[str, Any] = field(
        default_factory=dict
    )  # choices of the reader that new data must share

    @property
    def columns(self) -> list[str]:
        """The features' names; x0, x1, ... if they have none."""
        return self.names or [f"x{i}" for i in range(self.n_features)]

    @property
    def other_columns(self) -> list[Any]:
        """The categories that are not among the features."""
        return [each.name for each in self.categories if each.feature is None]

    @property
    def named_columns(self) -> list[Any]:
        """All that the model reads by name; none if it takes columns by position."""
        return [] if self.names is None else [*self.names, *self.other_columns]

    @cached_property
    def varying(self) -> Array:
        """The positions of the features that a row has as numbers."""
        flags = [each.feature for each in self.categories if each.feature is not None]
        return np.delete(np.arange(self.n_features), [*self.constants, *flags])

    @property
    def units(self) -> Array:
        return np.ones(self.n_features) if self.scale is None else self.scale

    @cached_property
    def edges(self) -> Array:
        """Where each category's levels begin among all the levels, and where the last end."""
        return np.cumsum([0, *(len(each.shares) for each in self.categories)])

    def family(
        self, parameters: Parameters, missing_shares: Array | None, prior_weight: float = 1.0
    ) -> Family:
        """The cluster model for rows, of whose numbers these shares are missing."""
        family: Family = parameters.family(self.units).on_columns(self.varying)
        family = family.with_options(missing_shares=missing_shares if len(self.varying) else None)
        if not self.categories:
            return family
        if not len(self.varying):  # in this unit, a Gaussian's density at its centre is 1
            options = {
                name: vars(family)[name] for name in vars(family).keys() & {"soft", "equal_weights"}
            }
            unit = np.array([(2 * np.pi) ** -0.5])
            family = (
                SphericalCovariance(unit, **options) if options else family.with_options(scale=unit)
            )
        sizes, shares = (
            np.diff(self.edges),
            np.concatenate([each.shares for each in self.categories]),
        )
        counted = np.repeat([each.counted for each in self.categories], sizes)
        category_of_level = np.repeat(np.arange(len(sizes)), sizes)
        levels = Levels(category_of_level, shares, counted, self.category_unit, prior_weight)
        return Mixed.of(family, levels, len(self.varying) > 0)

    def on_varying(self, models: ModelBatch, parameters: Parameters) -> ModelBatch:
        """Models of all the features, on those that take part. With none, a row has one made-up zero."""
        if not len(self.varying):
            shapes = models.shapes if parameters.covariance is None else np.ones((1, models.k))
            return replace(models, centers=np.zeros((1, models.k, 1)), shapes=shapes)
        if len(self.varying) == self.n_features:
            return models
        family = parameters.family(self.units)
        return (family if models.shapes.size else family.as_centers()).numeric.reordered(
            models, self.varying
        )

    def check_reading(self, source: Source) -> None:
        """Raise if `source` was read with another choice than the model's own data."""
        for name, choice in self.reading.items():
            if (other := source.reading.get(name, choice)) != choice:
                fitted, given = Parameter(name, choice), Parameter(name, other)
                problem = (
                    "The model was fitted on values read with ",
                    fitted,
                    ", and these with ",
                    given,
                )
                raise ValueError(Message(*problem, ". Read them with ", fitted, ", or fit again."))

    def points_of(self, source: Source, missing: str, strict: bool = True) -> Source:
        """`source`, with chunks of points. Unless `strict`, a value that its transform refuses is missing."""
        source = source.transformed(self.transforms and partial(self.transforms, strict=strict))
        return source.transformed(
            partial(_directions, missing == "skip") if self.unit_length else None
        )

    def narrowing(
        self, missing: str, keyed: Sequence[Any]
    ) -> tuple[Callable[[Array], Array] | None, Any]:
        """The function from points to rows, or None if they are the same; and the rows' dtype, if that differs.

        `keyed` are the categories whose keys follow the features.
        """
        if len(self.varying) == self.n_features and not (keyed or self.fill_values):
            return None, None
        positions = [
            self.n_features + list(keyed).index(each.name) if each.feature is None else each.feature
            for each in self.categories
        ]
        fills = {
            int(np.searchsorted(self.varying, a)): value for a, value in self.fill_values.items()
        }
        encoding = (self._lookup, np.array(positions), int(self.edges[-1])) if positions else None
        to_rows = _ToRows(
            self.varying, encoding, fills, missing, self.names or list(range(self.n_features))
        )
        return to_rows, float if encoding or fills else None

    def rows_of(self, source: Source, missing: str) -> Source:
        """`source`, with chunks of rows for a fitted model. If cells may be missing, so may a bad one."""
        points = self.points_of(source, missing, strict=missing == "raise")
        return points.transformed(*self.narrowing(missing, source.categories))

    def points(self, values: Array) -> Array:
        """The features of usable values in memory, as points."""
        values = values[:, : self.n_features]
        values = self.transforms(values, strict=False) if self.transforms else values
        return unit_length(values) if self.unit_length else values

    def codes(self, rows: Array) -> Array:
        """For each row and category, the position of its value among all the levels. Missing, then unseen, follow."""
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
        entries = []
        for c, (each, first) in enumerate(zip(self.categories, self.edges.tolist(), strict=False)):
            codes = np.minimum(np.arange(len(each.values + each.pooled)), len(each.values)) + first
            keys = map(key_of if each.feature is None else float, each.values + each.pooled)
            entries.append((c, GAP, self.edges[-1]))
            entries += [(c, key, code) for key, code in zip(keys, codes, strict=True)]
        return Lookup.of(*map(np.array, zip(*entries, strict=True)))


@dataclass(frozen=True)
class _ToRows:
    numbers: Array
    encoding: (
        tuple[Lookup, Array, int] | None
    )  # with the categories' positions, and the number of levels
    fills: dict[int, float]
    missing: str
    names: list[Any]  # of the features

    def __call__(self, points: Array) -> Array:
        if self.encoding:
            rows = self.encoding[0].encode(points, self.numbers, *self.encoding[1:])
        else:
            rows = points.take(self.numbers, axis=1).astype(
                float if self.fills else points.dtype, copy=False
            )
        for a, value in self.fills.items():
            rows[rows[:, a] == value, a] = UNFIT
        if not (finite := np.isfinite(points)).all():
            is_blank, is_whole = ~finite.any(axis=1), finite.all(axis=1)
            if self.missing == "raise" and (bad := ~is_whole & ~is_blank).any():
                row = int(bad.argmax())
                column = int(finite[row].argmin())
                raise BadRow(row, describe_bad_value(points[row, column], self.names[column]))
            rows[is_blank if self.missing == "partial" else ~is_whole] = np.nan
        return rows


def _directions(skip: bool, values: Array) -> Array:
    """Rows of unit length. A row of zeros counts as missing."""
    result = unit_length(values)
    if not skip and (zeros := np.isnan(result[:, 0]) & (values[:, 0] == 0)).any():
        cosine, skipping = Parameter("metric", "cosine"), Parameter("missing", "skip")
        remedy = ". Fix the data, or leave such rows out with "
        complaint = Message(
            "is all zeros, and so has no direction for ", cosine, remedy, skipping, "."
        )
        raise BadRow(int(zeros.argmax()), complaint)
    return result
