"""Count new rows for `drift_notes`, from a pass that reads them anyway.

Looking for drift never costs a pass of its own. `predict` counts the rows as it labels them, a
digest holds counts and a sample, and an update leaves its sample in the model's reference.
"""

from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from daskclust.engine.samples.priority import Sample
from daskclust.execution import totals
from daskclust.execution.chunks import Block, Chunk, Numbering
from daskclust.execution.sources import InMemory, Output, Source, joined
from daskclust.explain.advice import warn
from daskclust.explain.columns import readable_columns
from daskclust.explain.digest import Digest
from daskclust.explain.drift import FEWEST_COMPARED, RowCounts, drift_notes
from daskclust.explain.notes import Note
from daskclust.inputs.predicting import labelling, rows_for
from daskclust.maths.records import SKIPPED, Array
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
    is_readable = np.isin(model.schema.varying, readable_columns(model))
    dimensions = np.flatnonzero(~is_readable)
    stride = len(dimensions) // (COMPARED_DIMENSIONS + 1) + 1
    columns = np.union1d(np.flatnonzero(is_readable), dimensions[::stride]).tolist()
    # `predict` takes no weights, so each fitted row counts once here too.
    weights = 1 / sample.inclusion(sample.chances)
    return Reference.of(model.schema, columns, sample.values, weights)


def watched_labels(model: Model, X: Any, trim: bool) -> Any:
    """The labels of `X`, with a warning of drift. A lazy result warns once it is all computed."""
    source = rows_for(model, X, trim=trim)
    labels = labelling(model, source, trim)
    # Of a few rows, nothing is said but that they have unseen values.
    are_few = source.lengths is not None and sum(source.lengths) < FEWEST_COMPARED
    if are_few and not model.schema.categories:
        return source.apply(labels)

    reference = None if are_few else model.reference
    n_sample = max(COMPARED_ROWS // source.n_blocks, FEWEST_OF_CHUNK)
    no_rows = RowCounts.zeros(model, reference)
    watcher = _Watcher(labels, model.schema, reference, n_sample, no_rows)
    if isinstance(source, InMemory):
        block_labels, block_counts = zip(*source.map_blocks(watcher.label_and_count), strict=True)
        # The warning is to point past this function and `predict`, at the user's call.
        warn(drift_notes(model, reduce(add, block_counts)), stacklevel=3)
        return joined(block_labels)
    name = totals.expect(source.n_blocks, partial(_warn_of_drift, model, no_rows))
    return source.apply(replace(labels, compute=partial(watcher.label_and_send, name)))


def digest_drift_notes(model: Model, digest: Digest, is_update: bool = False) -> list[Note]:
    """The notes on drift in the rows of `digest`."""
    by_label = np.append(digest.n_trimmed, digest.cluster_sizes)
    names = [category.name for category in model.schema.categories]
    n_unseen = np.array([digest.n_unseen.get(name, 0) for name in names])
    sample = WeightedRows(digest.rows, np.ones(len(digest.rows)))
    counts = RowCounts.of(by_label, n_unseen, model.schema, model.reference, sample, digest.points)
    counts = replace(counts, n_wild=counts.n_wild * digest.n_rows / max(len(digest.rows), 1))
    return drift_notes(model, counts, is_update)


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
    n_sample: int  # This many rows of each chunk go into the histograms.
    no_rows: RowCounts  # These counts are all 0, and show the shapes that the others have.

    def label_and_count(self, block: Block, number: int) -> tuple[Array, RowCounts]:
        """The labels and the counts of the block with this number."""
        of_chunks = []

        def count_chunk(chunk: Chunk, labels: Array) -> None:
            of_chunks.append(self._count(chunk, labels, seed=number))

        labels = self.labelling.compute(block, number, count_chunk)
        return labels, reduce(add, of_chunks) if of_chunks else self.no_rows

    def label_and_send(self, name: str, block: Block, number: int) -> Array:
        """The labels of a block. Its counts go to the process that expects them under `name`."""
        labels, counts = self.label_and_count(block, number)
        totals.send(name, number, counts.flattened())
        return labels

    def _count(self, chunk: Chunk, labels: Array, seed: int) -> RowCounts:
        by_label = _count_by_label(labels, len(self.no_rows.cluster_sizes))
        n_unseen = self.no_rows.n_unseen
        if self.schema.categories:
            n_unseen = self.schema.unseen(chunk.values).sum(axis=0)
        if self.reference is None:
            return replace(self.no_rows, by_label=by_label, n_unseen=n_unseen)
        positions, weights = _stratified_sample(len(chunk), self.n_sample, seed)
        is_usable = labels[positions] != SKIPPED
        positions = positions[is_usable]
        sample = WeightedRows(chunk.values.take(positions, axis=0), weights[is_usable])
        points = self.schema.points(chunk.raw[positions]) if self.schema.wild_values else None
        return RowCounts.of(by_label, n_unseen, self.schema, self.reference, sample, points)


def _stratified_sample(n_rows: int, most: int, seed: int) -> tuple[Array, Array]:
    """The position of one random row in each of `most` stretches, and the stretches' lengths.

    Evenly spaced rows would not do, since they could fall in step with a pattern in the data.
    """
    if n_rows <= most:
        return np.arange(n_rows), np.ones(n_rows)
    edges = np.arange(most + 1) * n_rows // most
    lengths = np.diff(edges)
    positions = edges[:-1] + np.random.default_rng(seed).integers(lengths)
    return positions, lengths.astype(float)
