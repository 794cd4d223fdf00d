"""Passes over rows together with their labels."""

from collections.abc import Callable
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd

from daskclust.execution.chunks import Chunk
from daskclust.execution.expressions import share_partitions
from daskclust.execution.passes import PassRunner
from daskclust.execution.sources import DaskArray, DaskFrame, Source
from daskclust.execution.threads import one_blas_thread
from daskclust.inputs.sources import as_source
from daskclust.maths.records import Array


class LabelledRows:
    """`X` and its labels. Where lazy labels are computed from `X`, one read of a chunk serves both."""

    def __init__(self, X: Any, labels: Any, feature_dim: str | None) -> None:
        source, labels = as_source(X, feature_dim), _numbers(labels)
        self.p = source.layout.n_columns
        if joined := _joined(source, labels):
            self.passes = PassRunner(joined)
        else:  # the labels travel as weights do, which cuts them into the data's blocks
            self.passes = PassRunner(source, labels, "label")
        self.first = True

    def reduce(self, function: Callable[..., Any], *parameters: Any) -> Any:
        """One pass: the sum of `function(chunk, at, *parameters)`.

        The chunk has its labels in place of weights, and `at` are the positions of those that are not negative.
        """
        run, self.first = self.passes.first_pass if self.first else self.passes.reduce, False
        with one_blas_thread():
            return run(_with_labels, self.p, function, parameters)


def _with_labels(chunk: Chunk, p: int, function: Callable[..., Any], parameters: tuple) -> Any:
    values, labels = (
        chunk.values[:, :p],
        chunk.values[:, p] if chunk.weights is None else chunk.weights,
    )
    at = np.flatnonzero(labels >= 0)
    if not len(at):
        return None
    if not np.isfinite(values[at]).all():
        raise ValueError(
            "A labelled row has a missing or infinite value. Give such rows a negative label."
        )
    return function(Chunk(values, labels, chunk.row_numbers), at, *parameters)


def is_negative(label: Any) -> bool:
    return not isinstance(label, str | bytes) and label < 0


def _numbers(labels: Any) -> Any:
    """Text labels that lie in memory become numbers."""
    if not (dask.is_dask_collection(labels) or hasattr(labels, "dims")):
        labels = np.asarray(labels)
        if labels.dtype.kind not in "biuf":
            codes, names = pd.factorize(labels.ravel())
            negative = [i for i, name in enumerate(names) if is_negative(name)]
            return np.where(np.isin(codes, negative), -1, codes).reshape(labels.shape)
    if labels.dtype.kind not in "biuf":
        raise ValueError(
            f"Lazy labels must be numbers, not {labels.dtype}. Use their categorical codes."
        )
    return labels


def _joined(source: Source, labels: Any) -> Source | None:
    """The source with the labels as one more column, if they come in the same blocks."""
    if isinstance(source, DaskFrame) and share_partitions(source.frame, labels):
        name = "_" * (
            1 + max(len(str(column)) for column in source.frame.columns)
        )  # unlike any column's
        return DaskFrame(source.frame.assign(**{name: labels}), None)
    if not isinstance(source, DaskArray):
        return None
    if hasattr(labels, "dims"):
        like = getattr(source, "like", labels)
        labels = labels.reindex_like(like).transpose(*like.dims).data
    array = source.array
    if not (isinstance(labels, da.Array) and labels.numblocks == array.numblocks[:-1]):
        return None
    pairs = zip(labels.chunks, array.chunks, strict=False)
    if not all(np.array_equal(*pair, equal_nan=True) for pair in pairs):
        return None
    chunks = (*array.chunks[:-1], (array.shape[-1] + 1,))
    return DaskArray(
        da.map_blocks(_side_by_side, array, labels[..., None], chunks=chunks, dtype=float)
    )


def _side_by_side(values: Array, labels: Array) -> Array:
    return np.concatenate(
        [np.ma.filled(each.astype(float), np.nan) for each in (values, labels)], axis=-1
    )
