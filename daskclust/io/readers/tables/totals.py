"""Load the columns that are to be summed by cluster.

Each comes as floats under a name of its own. So it may also be a feature, a kept column or left
out, just as it would be if no total were asked for.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from daskclust.common.messages import Parameter
from daskclust.io.readers.tables.cells import Notation, first_true, parse
from daskclust.io.readers.wording import refusal


@dataclass(frozen=True)
class TotalColumns:
    """The columns to sum, and how their numbers are written."""

    names: Sequence[str] = ()
    notation: Notation = field(default_factory=Notation)

    def numbers(self, name: str, cells: pa.Array) -> np.ndarray:
        """Return some cells of a column as doubles, with NaN for the missing ones."""
        is_plain = pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)
        floats = cells.cast(pa.float64(), safe=False) if is_plain else self._parsed(name, cells)
        values = floats.to_numpy(zero_copy_only=False)
        return np.where(np.isin(values, self.notation.na_numbers), np.nan, values)

    def _parsed(self, name: str, cells: pa.Array) -> pa.Array:
        """Read text, decimals and booleans alike, by way of their text."""
        if pa.types.is_nested(cells.type) or pa.types.is_temporal(cells.type):
            raise no_numbers(name, f"values of the type {cells.type}")
        texts = cells.cast(pa.string())
        values, masks = parse(texts, self.notation)
        if "text" in masks:
            raise no_numbers(name, repr(texts[first_true(masks["text"])].as_py()))
        return values


def no_numbers(name: str, content: str) -> ValueError:
    """Return the error for a column that cannot be summed, since it holds this `content`."""
    return refusal(Parameter("total"), f" needs numbers, but the column {name!r} holds {content}.")
