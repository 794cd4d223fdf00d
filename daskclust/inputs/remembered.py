"""Read data in Python as a model's own data was read: with its missing values and its weights."""

from copy import copy
from dataclasses import replace
from functools import lru_cache
from typing import Any

from daskclust.common.frames import is_frame
from daskclust.common.messages import Message, Parameter
from daskclust.execution.categories import WithKeys
from daskclust.execution.sources import Source
from daskclust.model.schema import Schema


def with_na_values(source: Source, schema: Schema) -> Source:
    """`source`, in which the values that the model takes for missing are so."""
    # Those that a reader has applied are left alone. In a packed array, it has compared them with
    # the stored values, and a real measurement may be unpacked to the same number.
    applied = source.reading.get("na_values", [])
    texts = tuple(text for text in schema.na_values if text not in applied)
    if not texts:
        return source

    layout = source.layout
    other = copy(source)
    other.reading = {**source.reading, "na_values": [*texts, *applied]}
    if isinstance(layout.convert, WithKeys):
        convert = replace(layout.convert, na_values=texts, na_numbers=numbers_among(texts))
        other.layout = replace(layout, convert=convert)
    else:
        other.layout = replace(layout, na_numbers=numbers_among(texts))
    return other


@lru_cache
def numbers_among(na_values: tuple[str, ...]) -> tuple[float, ...]:
    """The numbers that the readers take for missing, given these `na_values`."""
    if not na_values:
        return ()
    # This needs pyarrow, which is slow to import.
    from daskclust.io.readers.tables.cells import Notation

    return Notation(na_values=na_values).na_numbers


def has_weights_column(X: Any, schema: Schema) -> bool:
    """Whether `X` is a DataFrame with the column from which the model's fit took its weights."""
    column = schema.weights_column
    return column is not None and is_frame(X) and column in X.columns


def weights_for(schema: Schema, X: Any, sample_weight: Any) -> Any:
    """The weights that were given, or else those in the column that the model remembers."""
    column = schema.weights_column
    if sample_weight is not None or column is None:
        return sample_weight
    if has_weights_column(X, schema):
        return X[column].astype("float64")
    problem = (
        f"The model was fitted with the weights in the column {column!r}. "
        "Give a pandas or Dask DataFrame that has it, or pass "
    )
    raise ValueError(Message(problem, Parameter("sample_weight"), "."))
