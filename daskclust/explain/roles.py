"""What a fit did with each column of its input: the table that estimators give as `columns_`."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from daskclust.explain.columns import readable_columns
from daskclust.explain.gains import Gains, column_gains
from daskclust.explain.influence import n_occupied
from daskclust.maths.records import Array
from daskclust.model.category import Category
from daskclust.model.model import Model
from daskclust.model.reasons import Reason
from daskclust.model.schema import Schema

if TYPE_CHECKING:
    import pandas as pd

# A column with one of these three roles has no influence.
DESCRIBES = "describes"
CONSTANT = "constant"
LEFT_OUT = "left out"
# This is the reason of a column that the input had, but that the fit was not to read.
NOT_ASKED_FOR = "not asked for"
# This stands for the transform of a vector whose numbers do not all have the same.
SEVERAL = "several"
# This matches the name of a vector's number, such as emb[7].
_VECTOR_PART = re.compile(r"(.+)\[\d+\]")


class ColumnRole(NamedTuple):
    """One line of the table. The docstring of `columns_` describes the fields."""

    name: str
    role: str
    reason: str = ""
    transform: str = ""
    divisor: float = np.nan
    influence: float = 0.0

    @property
    def shapes_clusters(self) -> bool:
        return self.role not in (DESCRIBES, CONSTANT, LEFT_OUT)


def column_roles(model: Model, left_out: Mapping[str, str] | None = None) -> list[ColumnRole]:
    """A line for each input column, in the input's order. `left_out` replaces the schema's."""
    schema = model.schema
    gains = column_gains(model)
    lines = _number_lines(model, gains)
    for category, level_gains in zip(schema.categories, gains.of_levels, strict=True):
        lines += _category_lines(schema, category, level_gains)
    lines = _with_shares(lines, are_equal=n_occupied(model) < 2)

    line_of_name = {line.name: line for line in lines}
    for name, reason in (schema.left_out if left_out is None else left_out).items():
        line_of_name.setdefault(name, ColumnRole(name, LEFT_OUT, reason))

    # A column that a reader left out is not among the input's names, and so comes last.
    input_names = [_whole_name(schema, name) for name in schema.input_names or schema.names or ()]
    names = dict.fromkeys([*input_names, *line_of_name])
    return [line_of_name.get(name, ColumnRole(name, LEFT_OUT, NOT_ASKED_FOR)) for name in names]


def column_frame(model: Model) -> "pd.DataFrame":
    """The `column_roles`, indexed by the columns' names."""
    # pandas is slow to import, and a fit of an array does without it.
    import pandas as pd

    return pd.DataFrame(column_roles(model)).set_index("name").rename_axis("column")


def _with_shares(lines: list[ColumnRole], are_equal: bool) -> list[ColumnRole]:
    """Turn each line's gain into a share. If no clusters differ, all that take part share alike."""
    gains = np.array([line.influence for line in lines])
    if are_equal or not gains.any():
        gains = np.array([line.shapes_clusters for line in lines], float)
    shares = (gains / gains.sum()).tolist()
    return [line._replace(influence=share) for line, share in zip(lines, shares, strict=True)]


def _whole_name(schema: Schema, name: str) -> str:
    """The name of the vector of which this is a number, or else the name itself."""
    match = _VECTOR_PART.fullmatch(name)
    if match is None:
        return name
    # A model of format 3 or earlier has no reasons, and does not list its vectors.
    is_vector = match[1] in schema.vectors or not schema.reasons
    return match[1] if is_vector else name


def _number_lines(model: Model, gains: Gains) -> list[ColumnRole]:
    """A line for each number that is no category, and one for each vector."""
    schema = model.schema
    names = schema.columns
    is_varying = np.zeros(schema.n_features, bool)
    is_varying[schema.varying] = True
    transform_of_column = schema.transform_of_column()
    units = schema.units

    lines = []
    for name, features in _features_by_input_column(model).items():
        shaping = [a for a in features if is_varying[a]]
        shown = shaping or features
        if not shaping:
            role = CONSTANT if features[0] in schema.constants else DESCRIBES
        elif name == names[features[0]]:
            role = "number"
        else:
            role = "vector"
        transforms = {transform_of_column.get(a, "") for a in shown}
        divisors = {float(units[a]) for a in shaping}
        line = ColumnRole(
            name,
            role,
            reason=_reason(schema, names[shown[0]]),
            transform=transforms.pop() if len(transforms) == 1 else SEVERAL,
            divisor=divisors.pop() if len(divisors) == 1 else np.nan,
            influence=float(gains.of_features[features].sum()),
        )
        lines.append(line)
    return lines


def _features_by_input_column(model: Model) -> dict[str, list[int]]:
    schema = model.schema
    names = schema.columns
    numbers = sorted({*schema.varying.tolist(), *schema.described, *schema.constants})
    if numbers and _is_one_vector(model):
        if schema.projection is not None:
            names = schema.projection.columns
        return {f"{names[0]} to {names[-1]}": numbers}
    features = defaultdict(list)
    for a in numbers:
        features[_whole_name(schema, names[a])].append(a)
    return features


def _is_one_vector(model: Model) -> bool:
    """Whether the input was an array whose columns have no names, and mean nothing alone."""
    schema = model.schema
    if schema.names is not None or model.parameters.feature_dim is not None:
        return False
    return Reason.VECTOR in schema.reasons.values() or not readable_columns(model)


def _category_lines(schema: Schema, category: Category, gains: Array) -> list[ColumnRole]:
    """The line of a category, or a line for each of its dummies. `gains` are its levels'."""
    name = str(category.name)
    reason = _reason(schema, name)
    if not category.counted:
        return [ColumnRole(str(column.name), DESCRIBES, reason) for column in category.columns]
    if not category.dummies:
        return [ColumnRole(name, "category", reason, influence=float(gains.sum()))]
    n_dummies = len(category.dummies)
    # The level of the rows with no true dummy is told by all the dummies together.
    dummy_gains = gains[:n_dummies] + gains[n_dummies:].sum() / n_dummies
    return [
        ColumnRole(str(dummy.name), f"dummy of {name}", reason, influence=gain)
        for dummy, gain in zip(category.dummies, dummy_gains.tolist(), strict=True)
    ]


def _reason(schema: Schema, name: str) -> str:
    reason = schema.reasons.get(name)
    return "" if reason is None else reason.text
