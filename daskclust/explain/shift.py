"""Whether new rows differ from those that a model was fitted to: in their columns, clusters or share trimmed."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import rel_entr

from daskclust.common.messages import Message, Parameter
from daskclust.engine.samples.priority import Sample
from daskclust.execution import totals
from daskclust.execution.chunks import Chunk, Numbering
from daskclust.execution.sources import InMemory, Output, Source
from daskclust.explain.advice import MOST_NAMED, Doubt, quoted_columns, warn
from daskclust.explain.digest import Digest
from daskclust.explain.names import readable_columns
from daskclust.inputs.predicting import labelling, rows_for
from daskclust.maths.records import SKIPPED, TRIMMED, Array
from daskclust.model.model import Model
from daskclust.model.predictor import Predictor
from daskclust.model.reference import N_BINS, Reference
from daskclust.model.schema import Schema

FALSE_NOTES = (
    0.003  # the most that chance may give, for each of the columns, the clusters and the trimming
)
SMALLEST_EFFECT = 0.2  # Cohen's h, by which 50% differs from 60%, and 10% from 17%
ORDINARY_RISE = (
    0.05  # new rows may have this share more trimmed, or twice the fit's, with no comment
)
FEWEST_COMPARED = 30  # fewer new rows are more likely picked by hand than a sample of anything
COMPARED_ROWS = 4000  # of the fit, and of the new rows. Chance then stays below the smallest effect
FEWEST_OF_CHUNK = 250  # rows in the sample, however many chunks there are
COMPARED_DIMENSIONS = 16  # of an embedding


class Counted(NamedTuple):
    """What is compared of some new rows."""

    labels: Array  # the rows with each label, from TRIMMED upwards
    unseen: Array  # for each category, the rows whose value the fit never saw
    counts: Array  # these two as in `Reference`
    squares: Array


def reference_of(model: Model, sample: Sample) -> Reference:
    """The reference for a sample of the fitted rows."""
    is_readable = np.isin(model.schema.varying, readable_columns(model))
    dimensions = np.flatnonzero(~is_readable)
    dimensions = dimensions[:: len(dimensions) // (COMPARED_DIMENSIONS + 1) + 1]
    columns = np.union1d(np.flatnonzero(is_readable), dimensions).tolist()
    # `predict` takes no weights, so each fitted row counts once here too.
    return Reference.of(model.schema, columns, sample.values, 1 / sample.inclusion(sample.chances))


def watched_labels(model: Model, X: Any, trim: bool) -> Any:
    """The labels of `X`, with a warning if its rows have moved. A lazy result warns once all of it is computed."""
    source = rows_for(model, X)
    labels = labelling(model, source, trim)
    # Nothing else is said of few rows than that they have unseen values.
    is_few = source.lengths is not None and sum(source.lengths) < FEWEST_COMPARED
    if is_few and not model.schema.categories:
        return source.apply(labels)
    n_sample = max(COMPARED_ROWS // source.n_blocks, FEWEST_OF_CHUNK)
    counter = _Counter(
        labels, model.schema, None if is_few else model.reference, _sizes(model), n_sample
    )
    if isinstance(source, InMemory):
        parts = source.map_blocks(counter.label_and_count)
        _warn_of(model, sum(total for _, total in parts), stacklevel=4)
        return np.concatenate([own for own, _ in parts])
    name = totals.expect(source.n_blocks, partial(_warn_of, model))
    return source.apply(replace(labels, compute=partial(counter.label_and_send, name)))


def shift_notes(model: Model, digest: Digest, is_update: bool = False) -> list[Message]:
    """What to say of the new rows of `digest`, if they differ from the fitted ones."""
    unseen = np.array([digest.n_unseen.get(each.name, 0) for each in model.schema.categories])
    columns = _columns(model, digest.rows, np.ones(len(digest.rows)))
    return _notes(
        model, Counted(np.r_[digest.n_trimmed, digest.cluster_sizes], unseen, *columns), is_update
    )


def update_notes(model: Model, updated: Model, source: Source) -> list[Message]:
    """The same for the batch `source` of an update, from the sample that it added to the model's reference."""
    if not (updated.reference and updated.reference.batch):  # the batch had no usable row
        return []
    rows, weights = updated.reference.batch
    labels = Predictor.of(model, source).labels(Chunk(rows, None, Numbering((0,))))
    counts = np.bincount(labels - SKIPPED, weights, model.n_clusters - SKIPPED)[1:].round()
    unseen = (weights @ model.schema.unseen(rows)).round()
    return _notes(model, Counted(counts, unseen, *_columns(model, rows, weights)), is_update=True)


def _columns(model: Model, rows: Array, weights: Array) -> tuple[Array, Array]:
    return model.reference.count(rows, weights) if model.reference else (np.empty(0), np.empty(0))


@dataclass(frozen=True)
class _Counter:
    """Labels a block, and counts what is compared of its rows. The counts are a `Counted`, end to end."""

    labelling: Output
    schema: Schema
    reference: Reference | None
    sizes: list[int]  # of the parts of a `Counted`
    n_sample: int  # of each chunk

    def label_and_count(self, block: Any, number: int) -> tuple[Array, Array]:
        total = np.zeros(sum(self.sizes))
        labels = self.labelling.compute(
            block, number, partial(self._add, _parts(total, self.sizes), number)
        )
        return labels, total

    def label_and_send(self, name: str, block: Any, number: int) -> Array:
        labels, total = self.label_and_count(block, number)
        totals.send(name, number, total)
        return labels

    def _add(self, total: Counted, number: int, chunk: Chunk, labels: Array) -> None:
        total.labels[:] += np.bincount(labels - SKIPPED, minlength=len(total.labels) + 1)[1:]
        total.unseen[:] += self.schema.unseen(chunk.values).sum(axis=0)
        if self.reference is None:
            return
        # One row is drawn from each stretch. Evenly spaced ones could fall in step with a pattern in the rows.
        n = min(self.n_sample, len(chunk))
        starts = np.arange(n + 1) * len(chunk) // n
        lengths = np.diff(starts)
        at = starts[:-1] + np.random.default_rng(number).integers(lengths)
        usable = labels[at] != SKIPPED
        at, weights = at[usable], lengths[usable].astype(float)
        counts, squares = self.reference.count(chunk.values[at], weights)
        total.counts[:] += counts
        total.squares[:] += squares


def _sizes(model: Model) -> list[int]:
    columns = (
        [len(model.reference.counts), len(model.reference.squares)] if model.reference else [0, 0]
    )
    return [model.n_clusters + 1, len(model.schema.categories), *columns]


def _parts(total: Array, sizes: list[int]) -> Counted:
    return Counted(*np.split(total, np.cumsum(sizes[:-1])))


def _warn_of(model: Model, total: Any, stacklevel: int = 2) -> None:
    warn(_notes(model, _parts(total, _sizes(model))), stacklevel)


def _notes(model: Model, new: Counted, is_update: bool = False) -> list[Message]:
    notes = _unseen_values(model, new) if new.unseen.any() else []
    if new.labels.sum() < FEWEST_COMPARED:
        return notes
    trimming = _trimming(model, new.labels)
    if found := trimming + _moved_columns(model, new) + _moved_clusters(model, new.labels):
        remedy = Message(
            "Check the units and the choice of rows. If the data has drifted, fit it with ",
            Parameter("init"),
            " set to this model: such a warm start keeps the clusters' numbers.",
        )
        other = " Or use ", Parameter("trim", False), " to give every row its nearest cluster."
        notes.append(Doubt(found, remedy, *(other if trimming and not is_update else ())))
    return notes


def _unseen_values(model: Model, new: Counted) -> list[Message]:
    """A category that had rare values will have new ones, at about the share seen once (Good and Turing)."""
    n_fitted, n_rows, listed = model.counts.n_fitted, max(new.labels.sum(), 1), []
    for each, n in zip(model.schema.categories, new.unseen.astype(int).tolist(), strict=True):
        n_rare = len(each.pooled) + sum(
            share * n_fitted < 1.5 for share in each.shares[: len(each.values)]
        )
        before, now = n_rare / n_fitted, n / n_rows
        if now > before and (not n_rare or _effects(before, n_fitted, now, n_rows)):
            listed.append(f"{n:,} row{'s' * (n > 1)} in {each.name!r}")
    found = f"Values that the fit never saw were taken as missing: {', '.join(listed)}."
    return [Doubt(f"{found} Check their spelling; only a new fit can use them.")] if listed else []


def share_steps(before: Any, after: Any) -> Array:
    """Changes of shares in standard deviations (Cohen's h)."""
    return 2 * (np.arcsin(np.sqrt(after)) - np.arcsin(np.sqrt(np.minimum(before, 1))))


def _effects(before: Any, n_before: Any, now: Any, n_now: Any) -> Array:
    """Cohen's h between shares in two samples of these sizes, or 0 where the difference may be chance.

    Chance takes the log of the likelihood ratio above t with a probability of about 2 exp(-t) at most
    (Chernoff), also for rare values. All the shares together are allowed `FALSE_NOTES` (Bonferroni).
    """
    before, now = np.clip(before, 0, 1), np.clip(now, 0, 1)
    pooled = np.clip(
        (before * n_before + now * n_now) / np.maximum(n_before + n_now, 1), 1e-12, 1 - 1e-12
    )
    evidence = sum(
        n * (rel_entr(share, pooled) + rel_entr(1 - share, 1 - pooled))
        for share, n in ((before, n_before), (now, n_now))
    )
    effects = np.abs(share_steps(before, now))
    return np.where(evidence > np.log(2 * max(effects.size, 1) / FALSE_NOTES), effects, 0.0)


def _largest(effects: Array) -> Array:
    """The positions of the effects that are worth telling, the largest first."""
    return np.argsort(-effects, kind="stable")[: (effects >= SMALLEST_EFFECT).sum()]


def _trimming(model: Model, labels: Array) -> str:
    n_fitted, n_rows, n_trimmed = model.counts.n_fitted, int(labels.sum()), int(labels[0])
    before, now = model.cut.n_trimmed / n_fitted, n_trimmed / n_rows
    # A fit suits its own rows better than fresh ones, so chance is reckoned from a share above its own.
    limit = min(before + max(before, ORDINARY_RISE), (1 + before) / 2)
    if now <= limit or not _effects(limit, n_fitted, now, n_rows):
        return ""
    return f"{n_trimmed:,} of {n_rows:,} rows were trimmed ({now:.1%}), against {before:.1%} in the fit. "


def _moved_columns(model: Model, new: Counted) -> str:
    """Compares the share of each number below each of its edges, and the share of each level of a category."""
    if (reference := model.reference) is None or not len(reference.counts):
        return ""
    schema, n_numbers = model.schema, len(reference.columns)
    widths = [N_BINS] * n_numbers + np.diff(schema.edges).tolist()
    column_of_cell = np.repeat(np.arange(len(widths)), widths)

    def shares_and_sizes(counts: Array, squares: Array) -> tuple[Array, Array]:
        weight = np.bincount(column_of_cell, counts)[column_of_cell]
        shares = counts / np.where(weight > 0, weight, 1)
        bins = shares[: N_BINS * n_numbers].reshape(n_numbers, N_BINS)
        bins[:] = bins.cumsum(axis=1)
        # Kish's effective size of a weighted sample.
        return shares, weight**2 / np.where(squares > 0, squares, np.inf)[column_of_cell]

    before = shares_and_sizes(reference.counts, reference.squares)
    effects = _effects(*before, *shares_and_sizes(new.counts, new.squares))
    moved = _largest(np.maximum.reduceat(effects, np.cumsum([0, *widths[:-1]])))
    if not len(moved):
        return ""
    columns, readable = schema.columns, set(readable_columns(model))
    features = schema.varying[reference.columns]
    names = [columns[a] for a in features] + [each.name for each in schema.categories]
    named = [names[c] for c in moved if c >= n_numbers or features[c] in readable]
    places = [quoted_columns(named)] if named else []
    places += ["the embedding"] * (len(named) < len(moved))
    return f"The new rows differ from the fitted ones in {', and in '.join(places)}. "


def _moved_clusters(model: Model, labels: Array) -> str:
    """Compares the clusters' shares of the rows that are in any cluster."""
    sizes, n_trimmed, counts = model.cluster_sizes, model.cut.n_trimmed, labels[-TRIMMED:]
    n_fitted = model.counts.n_fitted
    # After a fit with weights the sizes are no numbers of rows, and say nothing of rows without weights.
    if not counts.any() or not np.isclose(sizes.sum() + n_trimmed, n_fitted, rtol=0.001):
        return ""
    before, now = sizes / sizes.sum(), counts / counts.sum()
    # With trimming turned off, any cluster may have gained the rows that the fit trimmed.
    expected = (
        before if labels[0] else np.clip(now, sizes / n_fitted, (sizes + n_trimmed) / n_fitted)
    )
    moved = _largest(_effects(expected, sizes.sum(), now, counts.sum()))
    if not len(moved):
        return ""
    listed = [f"cluster {j} from {before[j]:.1%} to {now[j]:.1%}" for j in moved[:MOST_NAMED]]
    listed += [f"and {len(moved) - MOST_NAMED:,} more"] * (len(moved) > MOST_NAMED)
    return f"The clusters' shares have changed: {', '.join(listed)}. "
