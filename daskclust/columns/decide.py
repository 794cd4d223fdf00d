"""Decide what is done with each column, from one sample of the whole table."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from daskclust.columns import relevance, scaling
from daskclust.columns.categories import RARE, Counts, category_of, join_dummies
from daskclust.columns.codes import fill_values, missing_codes
from daskclust.columns.keys import key_reasons
from daskclust.columns.sample import Numbers, judged_rows
from daskclust.columns.weights import weights_by_name
from daskclust.common.limits import MOST_VALUES
from daskclust.common.messages import Message, Parameter
from daskclust.engine.data import FitData
from daskclust.execution.sources import Source
from daskclust.maths.profiles import Profile
from daskclust.maths.records import Array
from daskclust.methods.starts.alpha import FIRST_ALPHA
from daskclust.model.category import Category, Column
from daskclust.model.encoding import Usual, without_codes
from daskclust.model.parameters import Parameters
from daskclust.model.reasons import Reason
from daskclust.model.schema import Schema
from daskclust.model.transforms import Transforms

# Among fewer rows any pattern may be chance, so numbers are only scaled.
FEWEST_ROWS = 30


def bare_schema(source: Source, parameters: Parameters) -> Schema:
    """What is known of the columns before the scan."""
    schema = Schema(
        source.names,
        source.n_numbers,
        Transforms.of(parameters.transforms, source.names, source.n_numbers),
        unit_length=parameters.metric == "cosine",
        left_out=dict(source.left_out),
        input_names=source.input_names,
        vectors=dict(source.vectors),
        is_sparse=source.layout.is_wide_sparse,
        array=source.array_name,
        reading=dict(source.reading),
    )
    weights_by_name(parameters.column_weights, schema, source.categories)  # This checks the names.
    return schema


def decide(
    schema: Schema, data: FitData, parameters: Parameters, inherits: bool
) -> tuple[Schema, FitData]:
    """The whole schema, and the data as its points.

    If it `inherits`, an earlier fit has already given each column its role.
    """
    table = _Table(schema, data, parameters)
    if not inherits:
        table.leave_out_keys()
        table.find_missing_codes()
        table.find_categories()
    table.find_constants()
    table.find_fill_values()
    if not inherits:
        table.transform_long_tails()
        table.set_aside_irrelevant()
    table.scale()
    table.count_missing_cells()
    return table.schema, table.data


class _Table:
    """A table while it is judged. Each rule reads the sample, and adds to `schema`."""

    def __init__(self, schema: Schema, data: FitData, parameters: Parameters) -> None:
        self.schema = schema
        self.data = data
        self.parameters = parameters
        self.source = data.passes.source
        self.weights = weights_by_name(parameters.column_weights, schema, self.source.categories)
        # Directions and rows that stay sparse are vectors, whose columns are taken as they are.
        is_plain_vector = schema.unit_length or self.source.layout.stays_sparse
        self.is_automatic = parameters.scale == "auto" and not is_plain_vector
        self.may_guess = self.is_automatic and data.scanned.n_usable >= FEWEST_ROWS
        self._sample: Array | None = None
        self._numbers: Numbers | None = None
        self.in_vector = self._find_vectors()

    # The rules, in their order

    def leave_out_keys(self) -> None:
        names = self.schema.names
        if not names or not self.source.may_hold_keys or self.in_vector.all():
            return
        reasons = key_reasons(names, self.numbers, self.data.scanned.n_rows)
        named = {*self.weights, *map(str, self.parameters.categorical or ())}
        kept = [a for a, name in enumerate(names) if name not in reasons or name in named]
        # If too few columns were left, these are what the user meant.
        if len(kept) == len(names) or len(kept) + len(self.source.categories) < 2:
            return
        self._keep_features(kept, reasons)

    def find_missing_codes(self) -> None:
        if not self.may_guess or self.in_vector.all():
            return
        found = missing_codes(self.numbers)
        transformed = self.schema.transform_of_column()
        codes = {a: found[a] for a in found if not self.in_vector[a] and a not in transformed}
        if codes:
            self._update(missing_codes=codes)
            self._forget_sample()

    def find_categories(self) -> None:
        """The source's text and bools, and the numbers that the user names or that are flags."""
        is_named = isinstance(self.parameters.categorical, list)
        categories = []
        positions = []
        left_out = dict(self.schema.left_out)
        for position, column, counts in self._candidate_categories():
            category = category_of(column, counts, is_named) if counts else None
            if category is not None:
                categories.append(category)
                positions.append(position)
            elif is_named:
                raise _no_category(column)
            elif column.feature is None:
                left_out[str(column.name)] = "empty" if counts == [] else "text"
        if not categories and not self.schema.n_features:
            raise ValueError(f"No column is a number or a category. Left out: {left_out}.")
        if self.may_guess:
            categories = join_dummies(categories, [self.sample[:, a] for a in positions])
        self._update(categories=categories, left_out=left_out)

    def find_constants(self) -> None:
        """A constant column would use up TCLUST's constraint, and trim rows with a new value."""
        family = self.parameters.family(self.schema.units)
        if not self.is_automatic and not family.constrains_columns:
            return
        values = self.data.scanned.constants[: self.schema.n_features]
        if self.may_guess and not self.in_vector.all():
            median = self.numbers.median
            is_nearly_constant = (self.numbers.share_of(median) > 1 - RARE) & ~self.in_vector
            values = np.where(is_nearly_constant & ~self._has_weight(), median, values)
        constant = [a for a in self.schema.varying.tolist() if not np.isnan(values[a])]
        if constant and self._can_spare(constant):
            reasons = {self.schema.columns[a]: Reason.CONSTANT for a in constant}
            self._update(
                constants={a: float(values[a]) for a in constant},
                reasons={**self.schema.reasons, **reasons},
            )

    def find_fill_values(self) -> None:
        """Their rows are trimmed, if the fit trims so many."""
        if not self.may_guess:
            return
        found = fill_values(self.numbers)
        fills = {a: found[a] for a in self.schema.varying.tolist() if a in found}
        if not fills:
            return
        share = (self.sample[:, list(fills)] == list(fills.values())).any(axis=1).mean()
        error = self.data.trim_margin(share) / self.data.scanned.total
        alpha = FIRST_ALPHA if self.parameters.alpha == "auto" else self.parameters.alpha
        self._update(suspected_fills=fills, trims_fills=bool(share + error <= alpha))
        self._forget_sample()

    def transform_long_tails(self) -> None:
        if not self.may_guess or self.parameters.transforms is not None or self.in_vector.all():
            return
        found = scaling.tail_transforms(self.numbers)
        # A code or a fill value is known by its value, which a transform would change.
        coded = {*self.schema.missing_codes, *self.schema.suspected_fills}
        plain = [
            a for a in self.schema.varying.tolist() if not self.in_vector[a] and a not in coded
        ]
        tails = {a: found[a] for a in plain if a in found}
        transforms = Transforms.of_positions(tails, self.schema.names)
        if transforms is not None:
            self._update(transforms=transforms)
            self._map_points(transforms, self.data.scanned.missing_shares)

    def set_aside_irrelevant(self) -> None:
        """Give each column its reason. One that fails the test only describes the clusters."""
        schema = self.schema
        numbers = schema.varying.tolist()
        reasons = self._tested_reasons()
        weights = [self.weights.get(schema.columns[a]) for a in numbers]
        weights += [self._weight_of(category) for category in schema.categories]
        for position, weight in enumerate(weights):
            if weight is not None:
                reasons[position] = Reason.WEIGHTED if weight else Reason.WEIGHT_ZERO
        reasons = self._with_enough_columns(reasons, len(numbers))

        categories = []
        for position, category in enumerate(schema.categories, len(numbers)):
            counted = reasons[position].shapes_clusters
            categories.append(replace(category, counted=counted, weight=weights[position] or 1.0))
        described = [a for a, why in zip(numbers, reasons, strict=False) if not why.shapes_clusters]
        names = [schema.columns[a] for a in numbers]
        names += [str(category.name) for category in categories]
        self._update(
            categories=categories,
            described=self._usual_values(described),
            reasons={**schema.reasons, **dict(zip(names, reasons, strict=True))},
        )

    def scale(self) -> None:
        """Divide each column by its spread, and multiply it by its weight."""
        schema = self.schema
        if schema.keeps_scale:
            return
        divisors = self._divisors()
        if schema.categories and len(schema.varying):
            # A category counts as much as a typical number.
            spreads = scaling.spreads(self.numbers, self.is_automatic and self.parameters.may_trim)
            relative = spreads if divisors is None else spreads / divisors
            unit = float(np.sqrt(np.median(relative[schema.varying] ** 2)))
            self._update(category_unit=unit or 1.0)
        weights = np.array([self.weights.get(name) or 1.0 for name in schema.columns])
        if (weights != 1).any():
            divisors = 1 / weights if divisors is None else divisors / weights
        self._update(scale=divisors)

    def count_missing_cells(self) -> None:
        """The count of a column's codes is an estimate if the pilot is only a sample."""
        scanned = self.data.scanned
        shares = scanned.missing_shares.copy()
        for a, codes in self.schema.missing_codes.items():
            pilot = self.data.pilot
            shares[a] += np.average(np.isin(pilot.values[:, a], codes), weights=pilot.stands_for)
        self.data = self.data.with_figures(missing_shares=shares)
        counts = zip(self.schema.columns, (shares * scanned.n_usable).round(), strict=False)
        self._update(missing_cells={name: int(count) for name, count in counts if count})

    # The sample

    @property
    def sample(self) -> Array:
        """Some points, in which codes and fill values are missing."""
        if self._sample is None:
            rows = judged_rows(self.data.pilot)
            unusable = {a: [value] for a, value in self.schema.suspected_fills.items()}
            self._sample = without_codes(rows, {**self.schema.missing_codes, **unusable})
        return self._sample

    @property
    def numbers(self) -> Numbers:
        """The features of the sample."""
        if self._numbers is None:
            self._numbers = Numbers.of(self.sample[:, : self.schema.n_features])
        return self._numbers

    def _forget_sample(self) -> None:
        self._sample = None
        self._numbers = None

    def _update(self, **fields: object) -> None:
        self.schema = replace(self.schema, **fields)  # type: ignore[arg-type]

    def _map_points(self, function: Callable[[Array], Array], missing_shares: Array) -> None:
        self.data = self.data.mapped(function, missing_shares)
        self._forget_sample()

    # What the rules share

    def _find_vectors(self) -> Array:
        """Whether each feature shares its unit with the others of a vector or an image."""
        schema = self.schema
        if schema.vectors:
            return np.array([name.rpartition("[")[0] in schema.vectors for name in schema.columns])
        is_sparse = self.source.is_sparse or schema.projection is not None
        if self.source.kind == "raster" or is_sparse or schema.unit_length:
            is_vector = True
        elif not self.is_automatic:
            is_vector = False
        elif self.source.kind == "vectors" and schema.n_features >= scaling.VECTOR_WIDTH:
            is_vector = scaling.is_vector(scaling.spreads(self.numbers, clips=True))
        else:
            is_vector = False
        return np.full(schema.n_features, is_vector)

    def _keep_features(self, kept: list[int], reasons: dict[str, str]) -> None:
        """Go on with only some of the features, and leave the others out for their `reasons`."""
        schema = self.schema
        names = [schema.columns[a] for a in kept]
        transforms = schema.transform_of_column()
        moved = {new: transforms[old] for new, old in enumerate(kept) if old in transforms}
        self._update(
            names=names,
            n_features=len(names),
            transforms=Transforms.of_positions(moved, names),
            left_out={
                **schema.left_out,
                **{n: why for n, why in reasons.items() if n not in names},
            },
        )
        self.in_vector = self.in_vector[kept]
        scanned = self.data.scanned
        columns = [*kept, *range(schema.n_features, len(scanned.constants))]
        selection = self.schema.selection(self.source, self.parameters.missing)
        self._map_points(selection, scanned.missing_shares[columns])
        deviations = scanned.deviations[columns] if len(scanned.deviations) > 1 else np.zeros(1)
        self.data = self.data.with_figures(
            constants=scanned.constants[columns], deviations=deviations
        )

    def _candidate_categories(self) -> list[tuple[int, Column, Counts | None]]:
        """Each one's position in a point, its column, and its counts unless they are too many."""
        schema = self.schema
        scanned = self.data.scanned
        candidates: list[tuple[int, Column, Counts | None]] = []
        for a in self._numbers_that_are_categories():
            values, counts = np.unique(self.numbers.known(a), return_counts=True)
            n_rows = counts * scanned.total / scanned.row_weight / len(self.sample)
            pairs = list(zip(values.tolist(), n_rows.tolist(), strict=True))
            column = Column(schema.columns[a], a)
            candidates.append((a, column, pairs if len(pairs) <= MOST_VALUES else None))
        keyed = []
        for position, census in enumerate(json.loads(scanned.census)):
            rows = census and [(value, weight / scanned.row_weight) for value, weight in census]
            column = Column(self.source.categories[position], None)
            keyed.append((schema.n_features + position, column, rows))
        return keyed + candidates

    def _numbers_that_are_categories(self) -> list[int]:
        schema = self.schema
        named = self.parameters.categorical
        if isinstance(named, list):
            if self.source.categories:
                return []  # A table's source has keys for them already.
            position = partial(Transforms.position, names=schema.names, p=schema.n_features)
            return [position(name, parameter="categorical") for name in named]
        if named is None or not self.may_guess or self.in_vector.all():
            return []
        numbers = self.numbers
        is_common = numbers.share_of(numbers.median) <= 1 - RARE
        flags = np.flatnonzero((numbers.n_distinct == 2) & is_common & ~self.in_vector).tolist()
        n_left = schema.n_features - len(flags)
        return [] if 0 < n_left < self._fewest_numbers() else flags

    def _tested_reasons(self) -> list[Reason]:
        """What the test of relevance says of each number that is left, and of each category."""
        schema = self.schema
        in_vector = self.in_vector[schema.varying]
        reasons = [Reason.VECTOR if is_part else Reason.UNTESTED for is_part in in_vector]
        reasons += [Reason.UNTESTED] * len(schema.categories)
        if in_vector.any() or not (self.may_guess or schema.categories):
            return reasons
        numbers = self.sample[:, schema.varying].T
        tested = relevance.judge(numbers, self._levels())
        if not self.may_guess:
            # With no automatic scale every number takes part, as in the papers.
            tested[: len(numbers)] = reasons[: len(numbers)]
        return tested

    def _levels(self) -> Array:
        """Each category's level in each row of the sample, or -1."""
        schema = self.schema
        to_rows = schema.to_rows("partial", self.source.categories, trims=False)
        if to_rows is None or not schema.categories:
            return np.empty((0, len(self.sample)), int)
        codes = schema.codes(to_rows(self.sample))
        return np.where(codes < schema.edges[-1], codes - schema.edges[:-1], -1).astype(int).T

    def _with_enough_columns(self, reasons: list[Reason], n_numbers: int) -> list[Reason]:
        """Take back the unrelated numbers, or else the categories, if a fit needs them."""
        is_used = [reason.shapes_clusters for reason in reasons]
        n_used_numbers = sum(is_used[:n_numbers])
        if any(is_used) and not 0 < n_used_numbers < self._fewest_numbers():
            return reasons
        unrelated = [a for a, reason in enumerate(reasons) if reason is Reason.UNRELATED]
        taken = [a for a in unrelated if a < n_numbers] or unrelated
        n_numbers_then = n_used_numbers + sum(a < n_numbers for a in taken)
        if 0 < n_numbers_then < self._fewest_numbers():
            # A covariance of low rank needs even the numbers that follow from others.
            taken += [a for a in range(n_numbers) if reasons[a] is Reason.RESTATES]
        if not taken and not any(is_used):
            complaint = " leaves no column to cluster by. Give some column a weight above 0."
            raise ValueError(Message(Parameter("column_weights"), complaint))
        instead = Reason.UNTESTED if any(is_used) else Reason.NONE_BETTER
        return [instead if a in taken else reason for a, reason in enumerate(reasons)]

    def _usual_values(self, features: list[int]) -> dict[int, Usual]:
        if not features:
            return {}
        numbers = Numbers(self.numbers.ordered[features])
        middles = np.nan_to_num(numbers.median).tolist()
        spreads = scaling.usual_spreads(numbers).tolist()
        return dict(zip(features, map(Usual, middles, spreads), strict=True))

    def _divisors(self) -> Array | None:
        scale = self.parameters.scale
        p = self.schema.n_features
        if scale is None or self.schema.unit_length or not p:
            return None
        if scale == "standard":
            spreads = self.data.scanned.deviations[:p]
        elif scale == "robust":
            pilot = self.data.pilot
            weights = pilot.stands_for if self.data.passes.weighted else None
            columns = pilot.values[:, :p].T
            spreads = np.array([Profile.of(column, weights).robust_spread for column in columns])
        elif self._shares_one_unit():
            return None
        else:
            spreads = scaling.spreads(self.numbers, clips=self.parameters.may_trim)
            if self.in_vector.any():
                # Beside other columns, a whole vector counts as one.
                spreads[self.in_vector] = np.linalg.norm(spreads[self.in_vector])
        if not (spreads < 1e150).all():
            complaint = "A column's standard deviation overflows float64. Use "
            raise ValueError(Message(complaint, Parameter("scale", "robust"), "."))
        return np.where(spreads > 0, spreads, 1.0)

    def _shares_one_unit(self) -> bool:
        varying = self.schema.varying
        if self.in_vector[varying].all():
            return True
        return scaling.are_principal_components(Numbers(self.numbers.ordered[varying]))

    def _has_weight(self) -> Array:
        return np.array([name in self.weights for name in self.schema.columns], bool)

    def _weight_of(self, category: Category) -> float | None:
        """The weight of the category, or of any of its dummies."""
        names = [str(column.name) for column in category.columns]
        return next((self.weights[name] for name in names if name in self.weights), None)

    def _fewest_numbers(self) -> int:
        return self.parameters.family(self.schema.units).fewest_columns

    def _can_spare(self, features: list[int]) -> bool:
        n_left = len(self.schema.varying) - len(features)
        if n_left == 0:
            return bool(self.schema.categories)
        return n_left >= self._fewest_numbers()


def _no_category(column: Column) -> ValueError:
    complaint = (
        f" names the column {column.name!r}, which has no common values, or too many values: over "
        f"{MOST_VALUES:,}. Leave it out."
    )
    return ValueError(Message(Parameter("categorical"), complaint))
