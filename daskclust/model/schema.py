"""The columns of a model, and the way from a source's values to the rows that it scores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.execution.chunks import BadRow
from daskclust.execution.sources import Source
from daskclust.families.base import Family
from daskclust.families.diagonal import SphericalCovariance
from daskclust.families.directions import sparse_unit_length, unit_length
from daskclust.families.gaussian import gaussian_of
from daskclust.families.mixed import Levels, Mixed
from daskclust.maths.records import Array, ModelBatch
from daskclust.model.category import Category
from daskclust.model.encoding import Coder, ToRows, Usual, WildValues, take_columns, without_codes
from daskclust.model.parameters import Parameters
from daskclust.model.projection import Projection
from daskclust.model.reasons import Reason
from daskclust.model.transforms import Transforms


@dataclass(frozen=True)
class Schema:
    """What is done with each column.

    A source's *values* are its features, which are numbers, and then the keys of any other
    categories. The transforms make *points* of them. A *row* has the features that take part as
    numbers, and then a code for each category. If there is a projection, the features are the
    coordinates that it gives, and only it knows the data's own columns.
    """

    names: list[str] | None
    n_features: int
    transforms: Transforms | None = None
    # Whether the points are scaled to unit length.
    unit_length: bool = False
    # Each feature's divisor, which holds its weight too.
    scale: Array | None = None
    # Whether the scale is an earlier model's, even if that is None.
    keeps_scale: bool = False
    # The value of each feature that has only one. It takes no part.
    constants: Mapping[int, float] = field(default_factory=dict)
    # The features that only describe the clusters, with their usual values.
    described: Mapping[int, Usual] = field(default_factory=dict)
    categories: Sequence[Category] = ()
    # For k-means, how much a difference in a category counts. See `Levels.unit`.
    category_unit: float = 1.0
    # For each column of answers, the codes that stand for a missing cell.
    missing_codes: Mapping[int, Sequence[float]] = field(default_factory=dict)
    # For each column of measurements, the value that seems to stand for none.
    suspected_fills: Mapping[int, float] = field(default_factory=dict)
    # Whether the fit trims enough rows for all those that have such a value.
    trims_fills: bool = False
    # Why each feature or category has its role, by its name as text. Older models have none.
    reasons: Mapping[str, Reason] = field(default_factory=dict)
    # The number of missing cells, codes included, in each feature that has any; by its name.
    missing_cells: Mapping[str, int] = field(default_factory=dict)
    # The columns that the model does not read, each with a word or two that says why.
    left_out: Mapping[str, str] = field(default_factory=dict)
    # All the columns of the fitted table, in its order. Older models do not know them.
    input_names: Sequence[str] | None = None
    # The length of each column that held lists.
    vectors: Mapping[str, int] = field(default_factory=dict)
    # Whether the fitted rows were wide and sparse, as counts of words or genes are.
    is_sparse: bool = False
    # The array that was read, in a file that can hold several.
    array: str | None = None
    # The reader's choices, with which new data is read too.
    reading: Mapping[str, Any] = field(default_factory=dict)
    # The axes that stand for the columns of wide sparse rows.
    projection: Projection | None = None

    @cached_property
    def columns(self) -> list[str]:
        """The features' names; x0, x1, ... if they have none."""
        if self.projection is not None:
            return [f"axis {i}" for i in range(self.n_features)]
        return self.names or [f"x{i}" for i in range(self.n_features)]

    @property
    def read_names(self) -> list[str] | None:
        """The names of the numbers that are read from the data."""
        return self.names if self.projection is None else self.projection.names

    @property
    def n_read(self) -> int:
        """How many numbers are read from the data."""
        return self.n_features if self.projection is None else self.projection.n_columns

    @property
    def other_columns(self) -> list[Any]:
        """The columns of categories that are not among the features."""
        columns = [column for category in self.categories for column in category.columns]
        return [column.name for column in columns if column.feature is None]

    @property
    def folded_columns(self) -> list[Any]:
        """The columns whose text is cleaned before it is matched."""
        return [category.name for category in self.categories if category.folds_case]

    @property
    def fill_values(self) -> Mapping[int, float]:
        """The values that mark a row to be trimmed."""
        return self.suspected_fills if self.trims_fills else {}

    @property
    def na_values(self) -> tuple[str, ...]:
        """The cells that the user declared missing, as text."""
        return tuple(self.reading.get("na_values", ()))

    @property
    def weights_column(self) -> str | None:
        """The column from which the fit took the rows' weights."""
        return self.reading.get("weights")

    @property
    def named_columns(self) -> list[Any]:
        """All that the model reads by name; none if it takes columns by position."""
        return [] if self.read_names is None else [*self.read_names, *self.other_columns]

    @cached_property
    def varying(self) -> Array:
        """The positions of the features that a row has as numbers."""
        columns = [column for category in self.categories for column in category.columns]
        flags = [column.feature for column in columns if column.feature is not None]
        return np.delete(np.arange(self.n_features), [*self.constants, *self.described, *flags])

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
        weights = [category.weight if category.counted else 0.0 for category in self.categories]
        levels = Levels(
            category=np.repeat(np.arange(len(sizes)), sizes),
            shares=np.concatenate([category.shares for category in self.categories]),
            weights=np.repeat(weights, sizes),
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
        """Raise if `source` was compensated and the model's own data was not, or the reverse."""
        fitted = self.reading.get("compensate")
        new = source.reading.get("compensate")
        if fitted is None or new is None or fitted == new:
            return
        raise ValueError(
            Message(
                "The model was fitted on values read with ",
                Parameter("compensate", fitted),
                ", and these with ",
                Parameter("compensate", new),
                ". Read them with ",
                Parameter("compensate", fitted),
                ", or fit again.",
            )
        )

    def points_of(self, source: Source, missing: str, strict: bool = True) -> Source:
        """`source`, with chunks of points.

        Unless `strict`, a value that its transform refuses is missing.
        """
        is_sparse = source.is_sparse
        if self.projection is not None:
            source = self.projection.applied_to(source, missing)
        if source.n_numbers > self.n_features:
            # The fit has read columns that it then left out.
            source = source.transformed(self.selection(source, missing))
        stays_sparse = source.layout.stays_sparse
        if self.transforms:
            transform = self.transforms.of_sparse if stays_sparse else self.transforms
            source = source.transformed(partial(transform, strict=strict))
        if self.unit_length and is_sparse:
            # Empty rows are ordinary in such data, as are texts that have only stop words.
            directions = sparse_unit_length if stays_sparse else partial(_directions, True)
            source = source.with_blank_rows().transformed(directions)
        elif self.unit_length:
            source = source.transformed(partial(_directions, missing != "raise"))
        return source

    def selection(self, source: Source, missing: str) -> Callable[[Array], Array]:
        """The function that takes the features and the keys from a source with more numbers."""
        assert source.names is not None and self.names is not None
        position_of = {name: position for position, name in enumerate(source.names)}
        positions = [position_of[name] for name in self.names]
        positions += range(source.n_numbers, source.layout.n_columns)
        return partial(take_columns, positions, missing == "skip")

    def to_rows(self, missing: str, keyed: Sequence[Any], trims: bool) -> ToRows | None:
        """The function from points to rows, or None if they are the same.

        `keyed` are the columns whose keys follow the features. If rows are not to be trimmed, a
        wild value does not move its row.
        """
        takes_all = len(self.varying) == self.n_features and not keyed
        if takes_all and not self.fill_values and not self.missing_codes:
            return None
        fills = {
            int(np.searchsorted(self.varying, a)): value
            for a, value in self.fill_values.items()
            if a in self.varying
        }
        return ToRows(
            self.varying,
            self._coder(tuple(keyed)) if self.categories else None,
            dict(self.missing_codes),
            fills,
            self.wild_values if trims else None,
            missing,
            [*(self.names or range(self.n_features))],
        )

    @cached_property
    def wild_values(self) -> WildValues | None:
        if not self.described or not len(self.varying):
            return None
        middles, spreads = np.array(list(self.described.values())).T
        positions = np.array(list(self.described))
        return WildValues(positions, middles, spreads, self.units[self.varying])

    def rows_of(self, source: Source, missing: str, trims: bool = False) -> Source:
        """`source`, with chunks of rows for a fitted model."""
        points = self.points_of(source, missing, strict=missing == "raise")
        to_rows = self.to_rows(missing, source.categories, trims)
        return points if to_rows is None else points.transformed(to_rows, to_rows.dtype)

    def points(self, values: Array) -> Array:
        """The features of usable values in memory, as points."""
        values = values[:, : self.n_features]
        if self.missing_codes:
            values = without_codes(values, dict(self.missing_codes))
        if self.transforms:
            values = self.transforms(values, strict=False)
        return unit_length(values) if self.unit_length else values

    def lengths(self, values: Array) -> Array:
        """The rows' lengths after their transforms, and before they are brought to unit length."""
        features = values[:, : self.n_features]
        if self.transforms:
            features = self.transforms(features, strict=False)
        return np.linalg.norm(features.astype(float), axis=1)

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

    def _coder(self, keyed: tuple[Any, ...]) -> Coder:
        if keyed not in self._coders:
            position_of_key = {name: self.n_features + i for i, name in enumerate(keyed)}
            positions = [
                [position_of_key[name] if a is None else a for name, a in category.columns]
                for category in self.categories
            ]
            self._coders[keyed] = Coder.of(self.categories, positions)
        return self._coders[keyed]

    @cached_property
    def _coders(self) -> dict[tuple[Any, ...], Coder]:
        """Making a coder takes longer than labelling a row."""
        return {}


def _without_numbers(family: Family, parameters: Parameters) -> Family:
    """The family for the one column of zeros that rows have in place of any numbers."""
    # In this unit, a Gaussian's density at its centre is 1.
    unit = np.array([(2 * np.pi) ** -0.5])
    if parameters.covariance is None:
        return family.with_options(scale=unit)
    numeric = gaussian_of(family)
    return SphericalCovariance(unit, soft=numeric.soft, equal_weights=numeric.equal_weights)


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
