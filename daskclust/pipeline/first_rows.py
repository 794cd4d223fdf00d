"""The first rows of a stream, which are fitted together until there are enough to go on from.

A fit of a few rows chooses its columns, scale and clusters badly, and updates cannot mend that.
"""

from dataclasses import dataclass, replace
from functools import singledispatch
from typing import Any, Self

import numpy as np
from scipy import sparse

from daskclust.engine.scan import ScanOptions, scan
from daskclust.execution.chunks import Block, is_table
from daskclust.execution.passes import PassRunner
from daskclust.execution.sources import InMemory, Source
from daskclust.explain.names import named
from daskclust.explain.notes import Doubt, Kind
from daskclust.explain.topics import fitted_with_topics, texts_of
from daskclust.inputs.predicting import labelling, rows_for
from daskclust.maths.records import Array
from daskclust.maths.tree import inherited_numbers
from daskclust.model.merged import MergedModel
from daskclust.model.model import Model
from daskclust.model.parameters import Parameters
from daskclust.pipeline.fit import fit
from daskclust.pipeline.given import Init
from daskclust.pipeline.job import Weights, open_rows
from daskclust.pipeline.update_batch import ordinary_weights

# From a fit of this many rows, updates end where a fit of all the rows does.
ENOUGH_ROWS = 2**13
# Many clusters need this many rows each, if that is more.
ENOUGH_OF_CLUSTER = 16
# With fewer rows than this for each cluster, a fit may fail, and so waits until it is asked for.
FEWEST_OF_CLUSTER = 2
# A fit with no k is taken to have this many clusters.
USUAL_CLUSTERS = 8
# The rows are fitted again once they have grown by this factor, which bounds the cost of all fits.
REFIT_GROWTH = 1.25
# A batch of more values than this is not copied.
MOST_COPIED_VALUES = 2**24


@dataclass(frozen=True)
class FirstRows:
    """Copies of the batches so far, and the request that they are to be fitted by."""

    parameters: Parameters
    init: Init
    batches: tuple[Block, ...] = ()
    weights: tuple[Array, ...] = ()
    is_weighted: bool = False
    n_rows: int = 0
    # The rows of the last fit.
    n_fitted: int = 0

    def open(self, X: Any) -> Source:
        """`X`, as a fit reads it."""
        return open_rows(X, self.parameters, self.init)

    def plus(self, source: Source, weights: Weights) -> Self | None:
        """These rows and a batch from `open`. It is None if they cannot be joined in memory."""
        if not isinstance(source, InMemory):
            return None
        batch = source.data
        n_rows = batch.shape[0]
        if source.layout.values_in(batch) > MOST_COPIED_VALUES:
            return None
        row_weights = ordinary_weights(weights, n_rows)
        if row_weights is None or not all(_are_alike(batch, first) for first in self.batches[:1]):
            return None
        return replace(
            self,
            batches=(*self.batches, batch.copy()),
            weights=(*self.weights, row_weights),
            is_weighted=self.is_weighted or weights is not None,
            n_rows=self.n_rows + n_rows,
        )

    def check(self, source: Source) -> None:
        """Raise a ValueError at any value of a batch that a fit would refuse."""
        scan(PassRunner(source, None), ScanOptions(self.parameters.missing, may_skip_all=True))

    @property
    def are_too_few(self) -> bool:
        """Whether a fit might fail for lack of rows."""
        return self.n_rows < FEWEST_OF_CLUSTER * _n_clusters(self.parameters)

    def are_enough(self, n_rows: int) -> bool:
        """Whether updates can go on from a fit of so many rows."""
        return n_rows >= max(ENOUGH_ROWS, ENOUGH_OF_CLUSTER * _n_clusters(self.parameters))

    @property
    def need_fit(self) -> bool:
        """Whether the rows since the last fit are worth another, and not only an update."""
        return self.n_rows >= REFIT_GROWTH * self.n_fitted or self.are_enough(self.n_rows)

    def after_fit(self) -> Self | None:
        """What is left to keep once these rows have been fitted."""
        return None if self.are_enough(self.n_rows) else replace(self, n_fitted=self.n_rows)

    def joined(self) -> tuple[Block, Array | None]:
        """All the rows, and their weights if any batch had some."""
        weights = np.concatenate(self.weights) if self.is_weighted else None
        return _joined(self.batches), weights

    def fitted(self, earlier: Model | None) -> Model:
        """A fit of all the rows, whose clusters keep the numbers that they had in `earlier`."""
        X, weights = self.joined()
        source = self.open(X)
        model = fit(source, self.parameters, weights, self.init)
        # A given start numbers the clusters itself.
        if earlier is not None and isinstance(self.init, str):
            model = _numbered_like(earlier, model, X)
        return fitted_with_topics(model, texts_of(model, source))


def rests_on_few_rows(model: Model) -> bool:
    """Whether the model may have wrong clusters that no update would mend.

    Only the update of a k-means searches again.
    """
    if model.parameters.covariance is None:
        return False
    return model.counts.n_fitted < ENOUGH_OF_CLUSTER * _n_clusters(model.parameters)


def few_rows_doubt(model: Model) -> Doubt:
    """What to say at an update of a model that `rests_on_few_rows`, if those rows are gone."""
    return Doubt.of(
        Kind.FEW_ROWS,
        f"This model rests on only {model.counts.n_fitted:,} rows, which it no longer holds. "
        "Updates move its clusters, but will not find those that it missed. "
        "Let a new model see a few thousand rows before it is saved, renamed or edited.",
    )


def _n_clusters(parameters: Parameters) -> int:
    k = parameters.n_clusters
    return USUAL_CLUSTERS if isinstance(k, str) else k


def _are_alike(batch: Block, other: Block) -> bool:
    if is_table(batch) and is_table(other):
        return batch.shape[1] == other.shape[1] and set(batch.columns) == set(other.columns)
    return type(batch) is type(other) and batch.shape[1:] == other.shape[1:]


def _joined(batches: tuple[Block, ...]) -> Block:
    if is_table(batches[0]):
        import pandas as pd  # The import is slow, and a fit of an array does without it.

        return pd.concat(batches, ignore_index=True)
    if sparse.issparse(batches[0]):
        return sparse.vstack(batches, format="csr")
    if np.ma.isMaskedArray(batches[0]):
        return np.ma.concatenate(batches)
    return np.concatenate(batches)


def _numbered_like(earlier: Model, model: Model, X: Block) -> Model:
    numbers = _numbers_like(earlier, model, X)
    if (numbers == np.arange(len(numbers))).all():
        return model
    # The fit's findings may name a cluster by its number.
    return named(_renumbered(replace(model, findings=()), numbers))


def _numbers_like(earlier: Model, model: Model, X: Block) -> Array:
    """For each cluster, the number of the earlier one with which it shares most of the rows."""
    old_labels = _nearest_labels(earlier, X)
    new_labels = _nearest_labels(model, X)
    has_both = (old_labels >= 0) & (new_labels >= 0)
    shared = np.zeros((earlier.n_clusters, model.n_clusters))
    np.add.at(shared, (old_labels[has_both], new_labels[has_both]), 1)
    return inherited_numbers(shared)


def _nearest_labels(model: Model, X: Block) -> Array:
    source = rows_for(model, X, trim=False)
    return np.asarray(source.apply(labelling(model, source, trim=False)))


@singledispatch
def _renumbered(model: Model, numbers: Array) -> Model:
    """`model`, in which cluster j has the number `numbers[j]`."""
    order = numbers.argsort()
    assert model.sums is not None
    return replace(
        model,
        components=model.components.clusters(order[None]),
        sizes=model.sizes[order],
        sums=model.sums.clusters(order[None]),
        described_means=None if model.described_means is None else model.described_means[order],
        names=(),
    )


@_renumbered.register
def _merged_renumbered(model: MergedModel, numbers: Array) -> Model:
    return model.with_clusters(numbers[model.clusters])
