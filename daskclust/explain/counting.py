"""Count a block's missing cells, and its rows by label and by the values of their categories."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from daskclust.execution.chunks import Numbering
from daskclust.explain.picked import LabelledBlock, as_texts
from daskclust.maths.records import SKIPPED, TRIMMED, Array
from daskclust.maths.sparse_rows import SparseRows
from daskclust.model.category import Category

if TYPE_CHECKING:
    import pandas as pd

# A kept column with more values than this is a key or a measurement, and is not counted.
MOST_VALUES = 250
# This many of a block's first rows show most such columns for what they are, at little cost.
FIRST_ROWS = 4 * MOST_VALUES
# Skipped rows are in no table, so their label is free to stand for the clusters with no line.
OTHER_CLUSTERS = SKIPPED
# A table of levels ends in a column for missing values, and one for values that the fit never saw.
MISSING_COLUMN = -2
UNSEEN_COLUMN = -1

# The number of rows with each pair of a label and a value's text.
ValueCounts = Counter[tuple[int, str]]


def count_missing_cells(
    block: LabelledBlock, n_features: int, missing_codes: Mapping[int, Sequence[float]]
) -> Array:
    """The number of cells in each feature that hold a code or no finite value, as they are read."""
    counts = np.zeros(n_features, np.int64)
    untransformed = replace(block.layout, transform=None)
    for chunk in untransformed.chunks(block.data, None, Numbering((0,))):
        features = block.features_of(chunk.values)
        if isinstance(features, SparseRows):
            counts += np.bincount(features.columns[~np.isfinite(features.values)], None, n_features)
            continue
        counts += len(chunk) - np.isfinite(features).sum(axis=0)
        for a, codes in missing_codes.items():
            counts[a] += np.isin(features[:, a], codes).sum()
    return counts


def count_levels(
    block: LabelledBlock, edges: Array, described: Array, n_clusters: int
) -> list[Array]:
    """For each of the model's categories, a table of counts by label and level.

    `edges` are the schema's. A table has a line for each of `_table_labels(described)`.
    """
    n_categories = len(edges) - 1
    if not n_categories:
        return []
    table_labels = _table_labels(described)
    line_of_label = np.zeros(n_clusters - SKIPPED, int)
    line_of_label[table_labels - SKIPPED] = np.arange(len(table_labels))
    tables = [np.zeros((len(table_labels), n + 2), np.int64) for n in np.diff(edges)]

    start = 0
    for chunk in block.layout.chunks(block.data, None, Numbering((0,))):
        labels = block.labels[start : start + len(chunk)]
        start += len(chunk)
        is_usable = labels != SKIPPED
        lines = line_of_label[labels[is_usable] - SKIPPED]
        for c, codes in enumerate(chunk.values[:, -n_categories:].T):
            table = tables[c]
            cells = lines * table.shape[1] + _table_columns(codes[is_usable], edges, c)
            table += np.bincount(cells, minlength=table.size).reshape(table.shape)
    return tables


def level_frame(table: Array, category: Category, described: Array) -> "pd.DataFrame":
    """A table from `count_levels`, with its headings. Unseen values are taken as missing: ""."""
    # pandas is slow to import, and a fit of an array does without it.
    import pandas as pd

    n_missing = table[:, MISSING_COLUMN] + table[:, UNSEEN_COLUMN]
    counts = np.column_stack([table[:, :MISSING_COLUMN], n_missing])
    return pd.DataFrame(counts, index=_table_labels(described), columns=[*category.texts, ""])


def _table_labels(described: Array) -> Array:
    return np.concatenate([[OTHER_CLUSTERS, TRIMMED], described])


def _table_columns(codes: Array, edges: Array, c: int) -> Array:
    """The column of each code in the table of category c.

    A code counts the levels of all the categories, which those for missing and unseen follow.
    """
    n_levels = edges[c + 1] - edges[c]
    column_of_code = np.append(np.arange(edges[-1]) - edges[c], [n_levels, n_levels + 1])
    return column_of_code.take(codes.astype(int), mode="clip")


def count_kept_values(
    block: LabelledBlock, kept: Sequence[str], counted_labels: Array
) -> dict[str, ValueCounts]:
    """The counts for those `kept` columns that have few values in this block."""
    is_usable = block.labels != SKIPPED
    labels = np.where(np.isin(block.labels, counted_labels), block.labels, OTHER_CLUSTERS)
    labels = labels.astype(np.int64)
    counts_of_column = {}
    for name in kept:
        column = block.data[name]
        if _factorized(column.iloc[:FIRST_ROWS]) is None:
            continue
        factorized = _factorized(column)
        if factorized is not None:
            codes, texts = factorized
            counts_of_column[name] = _count_pairs(labels[is_usable], codes[is_usable], texts)
    return counts_of_column


def add_kept_values(
    first: dict[str, ValueCounts], second: dict[str, ValueCounts]
) -> dict[str, ValueCounts]:
    """The sum of two blocks' counts, for the columns that still have few values."""
    sums = {}
    for name in first:
        if name not in second:
            continue
        counts = first[name] + second[name]
        if len({text for _, text in counts}) <= MOST_VALUES:
            sums[name] = counts
    return sums


def _count_pairs(labels: Array, codes: Array, texts: list[str]) -> ValueCounts:
    pairs, sizes = np.unique(labels * len(texts) + codes, return_counts=True)
    counts = ValueCounts()
    for pair, size in zip(pairs.tolist(), sizes.tolist(), strict=True):
        label, code = divmod(pair, len(texts))
        # Two values may have one text, so their sizes are added.
        counts[label, texts[code]] += size
    return counts


def _factorized(column: "pd.Series") -> tuple[Array, list[str]] | None:
    """Each row's position in a list of the column's values, and that list, if it is short."""
    try:
        codes, values = column.factorize(use_na_sentinel=False)
    except (TypeError, NotImplementedError):
        # Cells such as lists cannot be compared, and so are no categories.
        return None
    if len(values) > MOST_VALUES:
        return None
    return codes, as_texts(values)
