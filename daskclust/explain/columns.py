"""Which of a model's columns mean something to a person, and what to call them."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from daskclust.explain.influence import separation_shares
from daskclust.model.model import Model

# A vector of this many numbers, such as v[0], v[1], ..., is taken to be an embedding.
EMBEDDING_WIDTH = 32
# Columns that are merely numbered, such as x0, x1, ..., are taken to be one only from this many.
NUMBERED_EMBEDDING_WIDTH = 128
# This matches the number that ends a name, and the bracket that may follow it.
_FINAL_NUMBER = re.compile(r"\d+(\]?)$")


def readable_columns(model: Model) -> list[int]:
    """The positions of the features that mean something alone, unlike an embedding's dimensions."""
    # Sparse data may have a hundred thousand names, which take long to match.
    return list(model.prepared("readable columns", lambda: _find_readable_columns(model)))


def _find_readable_columns(model: Model) -> list[int]:
    schema = model.schema
    if schema.projection is not None:
        return []
    are_raster_bands = model.parameters.feature_dim is not None and not schema.unit_length
    if are_raster_bands:
        return list(range(schema.n_features))

    if schema.names is None and schema.n_features >= NUMBERED_EMBEDDING_WIDTH:
        return []
    positions_of_stem = defaultdict(list)
    for position, name in enumerate(schema.columns):
        stem = _FINAL_NUMBER.sub(r"#\1", str(name))
        positions_of_stem[stem].append(position)

    readable = []
    for stem, positions in positions_of_stem.items():
        is_vector = schema.unit_length or stem.endswith("]")
        embedding_width = EMBEDDING_WIDTH if is_vector else NUMBERED_EMBEDDING_WIDTH
        if len(positions) < embedding_width:
            readable += positions
    return sorted(readable)


def column_titles(model: Model) -> list[str]:
    """The features' names, with a word before a bare number, since "high 4" would say nothing."""
    dimension = model.parameters.feature_dim
    word = dimension if isinstance(dimension, str) else "column"
    return [f"{word} {name}" if str(name).isdecimal() else name for name in model.schema.columns]


def used_columns(model: Model) -> list[str]:
    """The titles of all that the model reads, with an embedding as one item."""
    return _titles(model, range(model.schema.n_features)) + model.schema.other_columns


def shaping_columns(model: Model) -> list[str]:
    """The titles of the numbers and the categories that shape the clusters."""
    schema = model.schema
    categories = [str(category.name) for category in schema.categories if category.counted]
    return _titles(model, schema.varying.tolist()) + categories


def _titles(model: Model, features: Sequence[int]) -> list[str]:
    """The titles of some features, of which the dimensions of an embedding are one item."""
    if model.schema.is_sparse and model.schema.projection is None:
        return [f"{len(features):,} columns"]
    all_titles = column_titles(model)
    readable = set(readable_columns(model))
    titles = [all_titles[a] for a in features if a in readable]
    n_dimensions = len(features) - len(titles)
    if n_dimensions:
        titles.insert(0, f"{n_dimensions:,} dimensions of an embedding")
    return titles


def shaping_numbers(model: Model) -> list[int]:
    """The readable numbers that shape the clusters, by how well they tell the clusters apart."""
    numbers = set(readable_columns(model)) & set(model.schema.varying.tolist())
    if not numbers:
        return []
    order = np.argsort(-separation_shares(model), kind="stable").tolist()
    return [a for a in order if a in numbers]


def telling_numbers(model: Model) -> list[int]:
    """The `shaping_numbers`, and then the readable ones that only describe or are constant."""
    schema = model.schema
    readable = set(readable_columns(model))
    others = [a for a in [*schema.described, *schema.constants] if a in readable]
    return shaping_numbers(model) + others
