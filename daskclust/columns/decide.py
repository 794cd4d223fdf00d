"""Decide what is done with each column."""

import json
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from daskclust.columns.categories import RARE, category_of
from daskclust.columns.scaling import automatic_units, tail_transform, unit_difference
from daskclust.common.messages import Message, Parameter
from daskclust.common.parallel import parallel_map
from daskclust.engine.data import PILOT_ROWS, FitData
from daskclust.execution.categories import MOST_VALUES
from daskclust.execution.sources import Source
from daskclust.maths.profiles import Profile, determines, is_related
from daskclust.maths.records import Array
from daskclust.methods.centers.partition import WIDE_COLUMNS
from daskclust.methods.starts.alpha import FIRST_ALPHA
from daskclust.model.parameters import Parameters
from daskclust.model.schema import FILL_REMARK, Category, Schema
from daskclust.model.transforms import Transforms

FEWEST_ROWS = 30  # among fewer, any pattern may be chance, and numbers are taken as they come
MOST_COUNTS = 10  # different whole numbers, up to which a column among categories is one too
# A repeated value is a fill value if it lies this many times the range of a column's other values
# beyond them.
FILL_GAP = 10.0
N_BINS = 6  # into which a number is cut, to test whether it is related to another column
FEWEST_TESTED = 100  # rows
RELATED_CELLS = 2**26  # that those tests may count in all


def bare_schema(source: Source, parameters: Parameters) -> Schema:
    """What is known of the columns before the scan."""
    names, p = source.names, source.n_numbers
    transforms, cosine = (
        Transforms.of(parameters.transforms, names, p),
        parameters.metric == "cosine",
    )
    read: dict[str, Any] = {
        "left_out": dict(source.left_out),
        "array": source.array_name,
        "reading": dict(source.reading),
    }
    return Schema(names, p, transforms, cosine, **read)


def choose_schema(
    schema: Schema, data: FitData, parameters: Parameters, inherits: bool
) -> tuple[Schema, FitData]:
    """The whole schema, and the data as its points.

    If it `inherits`, its transforms and categories are settled.
    """
    if schema.unit_length:
        parameters = replace(parameters, scale=None)
    pilot, guesses = (
        data.pilot.thinned(PILOT_ROWS),
        parameters.scale == "auto" and data.scanned.n_usable >= FEWEST_ROWS,
    )
    weights = pilot.stands_for if data.passes.weighted else None
    profile = cache(lambda a: Profile.of(pilot.values[:, a], weights))
    if parameters.scale in ("auto", "robust"):
        parallel_map(profile, range(schema.n_features))
    if not inherits:
        schema = _with_categories(schema, data, parameters, profile, guesses)
    schema = _with_constants(schema, data, parameters, profile, guesses)
    profiles = {
        a: profile(a)
        for a in range(schema.n_features if parameters.scale in ("auto", "robust") else 0)
    }
    if guesses:
        schema, profiles = _with_fill_values(schema, data, parameters, profiles)

    varying = [a for a in schema.varying.tolist() if a in profiles and len(profiles[a].values) > 1]
    difference = (
        unit_difference([profiles[a] for a in varying]) if parameters.scale == "auto" else 0.0
    )
    # A table with text columns rarely has its numbers in one unit.
    if guesses and schema.other_columns and 0 < len(varying) < WIDE_COLUMNS:
        difference = 1.0
    if guesses and difference == 1 and not inherits and parameters.transforms is None:
        tails = {
            a: found
            for a in varying
            if a not in schema.fill_values and (found := tail_transform(profiles[a]))
        }
        if transforms := Transforms.of_positions(tails, schema.names):
            remarks = {
                schema.columns[a]: f"has a long tail, and is taken as {text}"
                for a, text in tails.items()
            }
            schema = replace(schema, transforms=transforms, remarks={**schema.remarks, **remarks})
            data = data.mapped(transforms, data.scanned.missing_shares)
            pilot = data.pilot.thinned(PILOT_ROWS)
            profiles |= {a: Profile.of(pilot.values[:, a], weights) for a in tails}

    related = _Relations(schema, pilot.values, data.passes.source.categories)
    if not inherits:
        categories = [
            replace(each, counted=related.category(c)) for c, each in enumerate(schema.categories)
        ]
        schema = replace(
            schema,
            is_related=any(each.counted for each in categories) and len(pilot) >= FEWEST_TESTED,
        )
        # With no number and no counted category, the fit would have nothing to follow.
        if len(schema.varying) or any(each.counted for each in categories):
            schema = replace(schema, categories=categories)
    if not schema.keeps_scale:
        schema = replace(
            schema, scale=_units(schema, data, parameters, profiles, varying, difference, related)
        )
    if schema.categories and not inherits:
        spreads = [
            (profiles.get(a) or profile(a)).deviation(np.ptp(profile(a).values))
            for a in schema.varying
        ]
        relative = np.square(spreads / schema.units[schema.varying])
        schema = replace(
            schema, category_unit=float(np.sqrt(np.median(relative))) if relative.any() else 1.0
        )
    return replace(schema, category_unit=schema.category_unit or 1.0), data


def _with_categories(
    schema: Schema, data: FitData, parameters: Parameters, profile: Any, guesses: bool
) -> Schema:
    scanned, named = (
        data.scanned,
        parameters.categorical if isinstance(parameters.categorical, list) else None,
    )
    found: list[Category] = []
    left_out = dict(schema.left_out)
    for name, counts in zip(data.passes.source.categories, json.loads(scanned.census), strict=True):
        if category := counts and category_of(
            name, None, counts, 0 if named else scanned.row_weight
        ):
            found.append(category)
        elif named:
            problem = (
                f" names the column {name!r}, which has no common values, or over "
                f"{MOST_VALUES:,}. Leave it out."
            )
            raise ValueError(Message(Parameter("categorical"), problem))
        else:
            left_out[str(name)] = "empty" if counts == [] else "text"
    if named is not None:  # in an array, they are still among the numbers
        positions = (
            []
            if data.passes.source.categories
            else [
                Transforms.position(each, schema.names, schema.n_features, "categorical")
                for each in named
            ]
        )
    else:
        positions = [
            a
            for a in range(schema.n_features * (guesses and parameters.categorical == "auto"))
            if _is_flag(profile(a))
        ]
        if found and guesses:  # beside categories, a cluster would lie flat on one of so few values
            positions = [a for a in range(schema.n_features) if _is_short_count(profile(a))]
        if 0 < schema.n_features - len(positions) < parameters.family(schema.units).fewest_columns:
            positions = []
    for a in positions:
        counts = list(zip(profile(a).values.tolist(), profile(a).shares.tolist(), strict=True))
        if len(counts) > MOST_VALUES or not (
            category := category_of(schema.columns[a], a, counts, 0)
        ):
            raise ValueError(
                Message(
                    Parameter("categorical"), f" names the column {a}, which has too many values."
                )
            )
        found.append(category)
    if not found and not schema.n_features:
        raise ValueError(f"No column is a number or a category. Left out: {left_out}.")
    return replace(schema, categories=found, left_out=left_out)


def _is_flag(profile: Profile) -> bool:
    return profile.values.tolist() == [0, 1] and profile.shares.min() >= RARE


def _is_short_count(profile: Profile) -> bool:
    return (
        len(profile.values) <= MOST_COUNTS
        and not (profile.values % 1).any()
        and profile.shares.max() <= 1 - RARE
    )


def _with_constants(
    schema: Schema, data: FitData, parameters: Parameters, profile: Any, guesses: bool
) -> Schema:
    family, values = parameters.family(schema.units), data.scanned.constants
    constants = {
        a: float(values[a])
        for a in schema.varying.tolist()
        if family.constrains_columns and values[a] == values[a]
    }
    remarks = {schema.columns[a]: "is constant, and takes no part" for a in constants}
    for a in schema.varying.tolist() if guesses else ():
        if np.isnan(values[a]) and profile(a).shares.max() > 1 - RARE:
            constants[a] = float(profile(a).values[profile(a).shares.argmax()])
            remarks[schema.columns[a]] = (
                f"is {constants[a]:g} in nearly every row, and takes no part"
            )
    n_left = len(schema.varying) - len(constants)
    if n_left < family.fewest_columns and not (n_left == 0 and schema.categories):
        return schema
    return replace(schema, constants=constants, remarks={**schema.remarks, **remarks})


def _with_fill_values(
    schema: Schema, data: FitData, parameters: Parameters, profiles: dict[int, Profile]
) -> tuple[Schema, dict[int, Profile]]:
    """Note the values that stand for no measurement.

    Their rows are trimmed, if the fit trims so many.
    """
    pilot, found = data.pilot.thinned(PILOT_ROWS), dict[int, float]()
    for a in schema.varying.tolist():
        for end, rest in (0, slice(1, None)), (-1, slice(-1)):
            values, share = profiles[a].values, profiles[a].shares[end]
            if (
                len(values) > FEWEST_ROWS
                and values[end]
                and max(2.5 / len(pilot), RARE / 5) < share < FIRST_ALPHA
            ):
                low, high = profiles[a][rest].quantiles([RARE, 1 - RARE])
                if min(abs(values[end] - values[rest][[0, -1]])) > FILL_GAP * (high - low) > 0:
                    found[a], profiles = float(values[end]), profiles | {a: profiles[a][rest]}
    if not found:
        return schema, profiles
    share = (
        pilot.stands_for
        @ (pilot.values[:, list(found)] == list(found.values())).any(axis=1)
        / data.scanned.total
    )
    room = FIRST_ALPHA if parameters.alpha == "auto" else parameters.alpha
    trimmed = share + data.trim_margin(share) / data.scanned.total <= room
    remarks = {schema.columns[a]: f"{FILL_REMARK} {value:g}" for a, value in found.items()}
    return replace(
        schema, fill_values=found if trimmed else {}, remarks={**schema.remarks, **remarks}
    ), profiles


def _units(
    schema: Schema,
    data: FitData,
    parameters: Parameters,
    profiles: dict[int, Profile],
    varying: list[int],
    difference: float,
    related: "_Relations",
) -> Array | None:
    if parameters.scale is None or (parameters.scale == "auto" and not difference):
        return None
    spreads = np.ones(schema.n_features)
    if parameters.scale == "standard":
        spreads = data.scanned.deviations[: schema.n_features]
    elif parameters.scale == "robust":
        spreads = np.array([profiles[a].robust_spread for a in range(schema.n_features)])
    else:
        own = automatic_units(
            [profiles[a] for a in varying],
            parameters.alpha != 0,
            lambda i: related.number(varying[i]),
        )
        spreads[varying] = own**difference * np.median(own) ** (1 - difference)
    if not (spreads < 1e150).all():
        problem = "A column's standard deviation overflows float64. Use "
        raise ValueError(Message(problem, Parameter("scale", "robust"), "."))
    return np.where(spreads > 0, spreads, 1.0)  # a column with no spread is left as it is


class _Relations:
    """Which columns depend on any other, in some points."""

    def __init__(self, schema: Schema, points: Array, keyed: Any) -> None:
        n_columns = len(schema.varying) + len(schema.categories)
        self.points = points[:: len(points) * n_columns**2 // RELATED_CELLS + 1]
        self.schema, self.keyed = schema, keyed

    def number(self, a: int) -> bool:
        return self._is_related(int(np.searchsorted(self.schema.varying, a)))

    def category(self, c: int) -> bool:
        """Columns that only restate each other show nothing by their relation."""
        first, categories, codes = len(self.schema.varying), self.schema.categories, self._codes
        if not first:
            return self._is_related(c)
        # A city determines its country, which then adds nothing. Of two that determine each other,
        # the first counts.
        own, coarser, finer = first + c, self._determined[c], self._determined[:, c]
        if (finer & (~coarser | (np.arange(len(categories)) < c))).any():
            return False
        # Flags that are never true together may be one category spread over columns.
        flags = [
            first + i
            for i, each in enumerate(categories)
            if each.feature is not None and each.values == [0, 1]
        ]
        siblings = [
            i for i in flags if own in flags and not ((codes[own] == 1) & (codes[i] == 1)).any()
        ]
        return self._is_related(own, *(first + np.flatnonzero(coarser)), *siblings)

    def _is_related(self, i: int, *ignored: int) -> bool:
        left_out = {i, *ignored}
        others = [codes for j, codes in enumerate(self._codes) if j not in left_out]
        # Too few rows cannot show a relation, and so say nothing against one.
        return len(self.points) < FEWEST_TESTED or is_related(self._codes[i], others)

    @cached_property
    def _determined(self) -> Array:
        """For each pair of categories, whether the first determines the second."""
        codes = np.array(self._codes[len(self.schema.varying) :])
        return np.array([determines(each, codes) for each in codes])

    @cached_property
    def _codes(self) -> list[Array]:
        schema, columns = self.schema, (self.points[:, a] for a in self.schema.varying)
        codes = [Profile.of(each, None).bins(each, N_BINS) for each in columns]
        if to_rows := schema.categories and schema.narrowing("partial", self.keyed)[0]:
            levels = np.nan_to_num(to_rows(self.points)[:, -len(schema.categories) :], nan=np.inf)
            codes += list(
                np.where(levels < schema.edges[-1], levels - schema.edges[:-1], -1)
                .astype(np.intp)
                .T.copy()
            )
        return codes
