"""Passes over rows together with their labels."""

from collections.abc import Callable
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd

from daskclust.execution.chunks import Chunk, table_layout
from daskclust.execution.expressions import share_partitions
from daskclust.execution.passes import PassRunner
from daskclust.execution.sources import DaskArray, DaskFrame, Source
from daskclust.execution.threads import one_blas_thread
from daskclust.inputs.sources import as_source
from daskclust.maths.records import TRIMMED, Array


class LabelledPasses:
    """`X` and its labels. If lazy labels are computed from `X`, one read of a chunk serves both."""

    def __init__(self, X: Any, labels: Any, feature_dim: str | None) -> None:
        source = as_source(X, feature_dim)
        labels = _as_numbers(labels)
        joined = _with_label_column(source, labels)
        if joined is None:
            # The labels travel as weights do, which cuts them into the data's blocks.
            self.passes = PassRunner(source, labels, "label")
        else:
            self.passes = PassRunner(joined)
        self.n_columns = source.layout.n_columns
        self.has_been_read = False

    def reduce(self, function: Callable[..., Any], *parameters: Any) -> Any:
        """One pass: the sum of `function(chunk, positions, *parameters)` over the chunks.

        A chunk has its labels in place of weights. `positions` are those of its rows whose labels
        are not negative. The result is None if there are no such rows at all.
        """
        run_pass = self.passes.reduce if self.has_been_read else self.passes.first_pass
        self.has_been_read = True
        with one_blas_thread():
            return run_pass(_on_labelled_rows, self.n_columns, function, parameters)


def is_negative(label: Any) -> bool:
    """Whether a label, which may be text, is a negative number."""
    return not isinstance(label, str | bytes) and label < 0


def _on_labelled_rows(
    chunk: Chunk, n_columns: int, function: Callable[..., Any], parameters: tuple[Any, ...]
) -> Any:
    values = chunk.values[:, :n_columns]
    labels = chunk.values[:, n_columns] if chunk.weights is None else chunk.weights
    positions = np.flatnonzero(labels >= 0)
    if not len(positions):
        return None
    if not np.isfinite(values[positions]).all():
        raise ValueError(
            "A labelled row has a missing or infinite value. Give such rows a negative label."
        )
    return function(Chunk(values, labels, chunk.row_numbers), positions, *parameters)


def _as_numbers(labels: Any) -> Any:
    """The labels, with a number in place of each text. Lazy labels must be numbers already."""
    if dask.is_dask_collection(labels) or hasattr(labels, "dims"):
        if not _is_numeric(labels.dtype):
            raise ValueError(
                f"Lazy labels must be numbers, not {labels.dtype}. Use their categorical codes."
            )
        return labels
    labels = np.asarray(labels)
    if _is_numeric(labels.dtype):
        return labels
    # A missing label gets the code -1, and so does a negative number among the texts.
    codes, distinct = pd.factorize(labels.ravel())
    negative_codes = [code for code, label in enumerate(distinct) if is_negative(label)]
    return np.where(np.isin(codes, negative_codes), TRIMMED, codes).reshape(labels.shape)


def _is_numeric(dtype: np.dtype) -> bool:
    return dtype.kind in "biuf"


def _with_label_column(source: Source, labels: Any) -> Source | None:
    """The source with the labels as one more column, if they come in the same blocks."""
    if source.layout.convert is not None:
        # Blocks of vectors or of sparse rows are no plain numbers, beside which labels could stand.
        return None
    if isinstance(source, DaskFrame):
        return _frame_with_labels(source, labels)
    if isinstance(source, DaskArray):
        return _array_with_labels(source, labels)
    return None


def _frame_with_labels(source: DaskFrame, labels: Any) -> Source | None:
    if not share_partitions(source.frame, labels):
        return None
    # A name that is longer than any column's cannot clash with one.
    longest = max(len(str(column)) for column in source.frame.columns)
    name = "_" * (longest + 1)
    joined = source.frame.assign(**{name: labels})
    # The frame may have other columns than its features, such as a key.
    features = source.layout.select
    return DaskFrame(joined, table_layout(joined, None if features is None else [*features, name]))


def _array_with_labels(source: DaskArray, labels: Any) -> Source | None:
    if hasattr(labels, "dims"):
        # A raster's labels are matched to its pixels by their coordinates.
        like = getattr(source, "like", labels)
        labels = labels.reindex_like(like).transpose(*like.dims).data
    array = source.array
    if not isinstance(labels, da.Array) or not _have_same_blocks(array, labels):
        return None
    chunks = (*array.chunks[:-1], (array.shape[-1] + 1,))
    joined = da.map_blocks(_side_by_side, array, labels[..., None], chunks=chunks, dtype=float)
    return DaskArray(joined)


def _have_same_blocks(array: da.Array, labels: da.Array) -> bool:
    """Whether the rows and the labels are cut alike. Unknown lengths are taken to be equal."""
    if labels.numblocks != array.numblocks[:-1]:
        return False
    pairs = zip(array.chunks[:-1], labels.chunks, strict=True)
    return all(np.array_equal(first, second, equal_nan=True) for first, second in pairs)


def _side_by_side(values: Array, labels: Array) -> Array:
    # A masked cell becomes a missing one.
    values = np.ma.filled(values.astype(float), np.nan)
    labels = np.ma.filled(labels.astype(float), np.nan)
    return np.concatenate([values, labels], axis=-1)
