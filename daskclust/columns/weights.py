"""The parameter `column_weights`, matched to the columns of some data."""

from collections.abc import Mapping, Sequence
from typing import Any

from daskclust.common.messages import Message, Parameter
from daskclust.model.schema import Schema


def weights_by_name(
    column_weights: Mapping[Any, float] | None, schema: Schema, keyed: Sequence[Any]
) -> dict[str, float]:
    """The weight of each feature or category that has one, by its name as text.

    A key is a column's name, that of a vector, or the position of a number.
    """
    known = [*schema.columns, *map(str, keyed)]
    weights: dict[str, float] = {}
    for key, weight in (column_weights or {}).items():
        name = str(key)
        if name in known:
            names = [name]
        elif name in schema.vectors:
            names = [f"{name}[{i}]" for i in range(schema.vectors[name])]
        elif name.isdecimal() and int(name) < schema.n_features:
            names = [schema.columns[int(name)]]
        else:
            complaint = f" names the column {key!r}, but the fit can use only {known[:40]}."
            raise ValueError(Message(Parameter("column_weights"), complaint))
        weights |= dict.fromkeys(names, float(weight))
    return weights
