"""Count new rows for `drift_notes`, from a pass that reads them anyway.

Looking for drift never costs a pass of its own. `predict` counts the rows as it labels them, a
digest holds counts and a sample, and an update leaves its sample in the model's reference.
"""

from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any, NamedTuple, Self

import numpy as np

from daskclust.engine.samples.priority import Sample
from daskclust.execution import totals
from daskclust.execution.chunks import Block, Chunk, Numbering
from daskclust.execution.sources import UNSCHEDULED_BLOCKS, InMemory, Output, Source, joined
from daskclust.explain.advice import warn
from daskclust.explain.columns import readable_columns
from daskclust.explain.digest import Digest
from daskclust.explain.drift import FEWEST_COMPARED, RowCounts, column_sentences, drift_notes
from daskclust.explain.likeness import Likeness
from daskclust.explain.notes import Note
from daskclust.inputs.predicting import labelling, rows_for
from daskclust.kernels.hashing import uniform_hash
from daskclust.maths.records import SKIPPED, Array
from daskclust.maths.sparse_rows import Rows, SparseRows
from daskclust.model.model import Model
from daskclust.model.predictor import Predictor
from daskclust.model.reference import Reference, WeightedRows
from daskclust.model.schema import Schema

# Samples of the fitted and the new rows have this size, at which chance stays below the smallest
# effect that is worth telling.
COMPARED_ROWS = 4000
# Each chunk adds at least this many rows to the sample, however many chunks there are.
FEWEST_OF_CHUNK = 250
# Only this many of an embedding's dimensions are compared.
COMPARED_DIMENSIONS = 16


def reference_of(model: Model, sample: Sample) -> Reference:
    """The reference with which new rows will be compared, from a sample of the fitted rows."""
    columns = _compared_columns(model, sample.values).tolist()
    # `predict` takes no weights, so each fitted row counts once here too.
    weights = 1 / sample.inclusion(sample.chances)
    return Reference.of(model.schema, columns, sample.values, weights)


def _compared_columns(model: Model, rows: Rows) -> Array:
    """Of sparse rows the fullest columns; otherwise all that mean something, and a few others."""
    if isinstance(rows, SparseRows):
        n_values = np.bincount(rows.columns, minlength=rows.n_columns)
        return np.sort(np.argsort(-n_values, kind="stable")[:COMPARED_DIMENSIONS])
    is_readable = np.isin(model.schema.varying, readable_columns(model))
    dimensions = np.flatnonzero(~is_readable)
    stride = len(dimensions) // (COMPARED_DIMENSIONS + 1) + 1
    return np.union1d(np.flatnonzero(is_readable), dimensions[::stride])


def watched_labels(model: Model, X: Any, trim: bool) -> Any:
    """The labels of `X`, with a warning of drift. A lazy result warns once it is all computed."""
    source = rows_for(model, X, trim=trim)
    labels = labelling(model, source, trim)
    # Of a few rows, nothing is said but that they have unseen values.
    if _has_few_rows(source) and not model.schema.categories:
        return source.apply(labels)

    if isinstance(source, InMemory):
        result, counts = _label_in_memory(model, source, labels)
        if counts is not None:
            # The warning is to point past this function and `predict`, at the user's call.
            warn(drift_notes(model, counts), stacklevel=3)
        return result
    watcher = _Watcher.of(model, source, labels)
    name = totals.expect(source.n_blocks, partial(_warn_of_drift, model, watcher.no_rows))
    return source.apply(replace(labels, compute=partial(watcher.label_and_send, name)))


def _label_in_memory(
    model: Model, source: InMemory, output: Output
) -> tuple[Array, RowCounts | None]:
    """The labels, and the rows' counts unless they are plainly like the fitted ones."""
    likeness = model.prepared("likeness", partial(Likeness.of, model))
    are_many = source.n_blocks > UNSCHEDULED_BLOCKS or source.data.shape[0] > COMPARED_ROWS
    if likeness is None or are_many:
        watcher = _Watcher.of(model, source, output)
        block_labels, block_counts = zip(*source.map_blocks(watcher.label_and_count), strict=True)
        return joined(block_labels), reduce(add, block_counts)

    # So few blocks are labelled in this thread, so their chunks can be kept.
    labelled: list[tuple[Chunk, Array]] = []
    label_and_keep = partial(output.compute, watch=lambda *pair: labelled.append(pair))
    labels = joined(source.map_blocks(label_and_keep))
    parts = [chunk.values for chunk, _ in labelled]
    if likeness.is_plain(parts, _count_by_label(labels, model.n_clusters)):
        return labels, None
    watcher = _Watcher.of(model, source, output)
    return labels, reduce(add, [watcher.count(*pair, seed=0) for pair in labelled])


def digest_drift_notes(model: Model, digest: Digest, is_update: bool = False) -> list[Note]:
    """The notes on drift in the rows of `digest`."""
    return drift_notes(model, _digest_counts(model, digest), is_update)


def digest_moved_columns(model: Model, digest: Digest) -> list[str]:
    """Sentences that name the columns in which the rows of `digest` differ from the fitted ones."""
    return column_sentences(model, _digest_counts(model, digest))


def _digest_counts(model: Model, digest: Digest) -> RowCounts:
    by_label = np.append(digest.n_trimmed, digest.cluster_sizes)
    names = [category.name for category in model.schema.categories]
    n_unseen = np.array([digest.n_unseen.get(name, 0) for name in names])
    n_sample = len(digest.rows)
    sample = WeightedRows(digest.rows, np.full(n_sample, digest.n_rows / max(n_sample, 1)))
    return RowCounts.of(by_label, n_unseen, model.schema, model.reference, sample, digest.points)


def update_drift_notes(model: Model, updated: Model, source: Source) -> list[Note]:
    """The notes on drift in the batch `source`, which has made `updated` of `model`."""
    batch = None if updated.reference is None else updated.reference.batch
    if batch is None:
        return []
    rows, weights = batch
    labels = Predictor.of(model, source).labels(Chunk(rows, None, Numbering((0,))))
    by_label = _count_by_label(labels, model.n_clusters, weights).round()
    n_unseen = (weights @ model.schema.unseen(rows)).round()
    counts = RowCounts.of(by_label, n_unseen, model.schema, model.reference, batch, points=None)
    return drift_notes(model, counts, is_update=True)


def _has_few_rows(source: Source) -> bool:
    return source.lengths is not None and sum(source.lengths) < FEWEST_COMPARED


def _count_by_label(labels: Array, n_clusters: int, weights: Array | None = None) -> Array:
    """The trimmed rows, and then those of each cluster. Skipped rows are dropped."""
    return np.bincount(labels - SKIPPED, weights, minlength=n_clusters - SKIPPED)[1:]


def _warn_of_drift(model: Model, no_rows: RowCounts, total: Any) -> None:
    """`total` is the sum of the blocks' flattened counts, which have the shapes of `no_rows`."""
    warn(drift_notes(model, no_rows.filled_from(total)))


@dataclass(frozen=True)
class _Watcher:
    """Labels a block, and counts its rows on the way. It holds only what a worker needs."""

    labelling: Output
    schema: Schema
    reference: Reference | None
    n_sample: int  # At least this many rows of each chunk go into the histograms.
    no_rows: RowCounts  # These counts are all 0, and show the shapes that the others have.

    @classmethod
    def of(cls, model: Model, source: Source, labelling: Output) -> Self:
        reference = None if _has_few_rows(source) else model.reference
        n_sample = max(COMPARED_ROWS // source.n_blocks, FEWEST_OF_CHUNK)
        return cls(labelling, model.schema, reference, n_sample, RowCounts.zeros(model, reference))

    def label_and_count(self, block: Block, number: int) -> tuple[Array, RowCounts]:
        """The labels and the counts of the block with this number."""
        of_chunks = []

        def count_chunk(chunk: Chunk, labels: Array) -> None:
            of_chunks.append(self.count(chunk, labels, seed=number))

        labels = self.labelling.compute(block, number, count_chunk)
        return labels, reduce(add, of_chunks) if of_chunks else self.no_rows

    def label_and_send(self, name: str, block: Block, number: int) -> Array:
        """The labels of a block. Its counts go to the process that expects them under `name`."""
        labels, counts = self.label_and_count(block, number)
        totals.send(name, number, counts.flattened())
        return labels

    def count(self, chunk: Chunk, labels: Array, seed: int) -> RowCounts:
        """The counts of a chunk with these labels."""
        by_label = _count_by_label(labels, len(self.no_rows.cluster_sizes))
        n_unseen = self.no_rows.n_unseen
        if self.schema.categories:
            n_unseen = self.schema.unseen(chunk.values).sum(axis=0)
        if self.reference is None:
            return replace(self.no_rows, by_label=by_label, n_unseen=n_unseen)
        sample = _stratified_sample(len(chunk), self.n_sample, seed)
        positions = sample.positions[labels[sample.positions] != SKIPPED]
        rows = chunk.values if len(positions) == len(chunk) else chunk.values.take(positions, 0)
        weighted = WeightedRows(rows, np.full(len(positions), sample.weight))
        points = self.schema.points(chunk.raw[positions]) if self.schema.wild_values else None
        return RowCounts.of(by_label, n_unseen, self.schema, self.reference, weighted, points)


class _EvenSample(NamedTuple):
    """The positions of some rows, and the number of rows for which each stands."""

    positions: Array
    weight: float


def _stratified_sample(n_rows: int, n_wanted: int, seed: int) -> _EvenSample:
    """One random row from each of `n_wanted` or more stretches of equal length.

    Evenly spaced rows would not do, since they could fall in step with a pattern in the data.
    """
    length = n_rows // n_wanted
    if length <= 1:
        return _EvenSample(np.arange(n_rows), 1.0)
    starts = np.arange(0, n_rows, length)
    positions = starts + (length * uniform_hash(starts, seed)).astype(int)
    # The last stretch may reach past the rows.
    return _EvenSample(positions[positions < n_rows], float(length))
