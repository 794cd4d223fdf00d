"""What each block adds to a digest: counts, and a few picked rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from daskclust.execution.chunks import Block, Layout, Numbering
from daskclust.execution.sources import Output, Source
from daskclust.explain import counting
from daskclust.explain.influence import largest_clusters
from daskclust.explain.label_map import Pixels, pixels_of_tile
from daskclust.explain.picked import NO_ROWS, LabelledBlock, Picked, Ranking
from daskclust.explain.typical import Middles
from daskclust.inputs.predicting import labelling
from daskclust.kernels.hashing import uniform_hash
from daskclust.maths.records import SKIPPED, TRIMMED, Array
from daskclust.model.model import Model
from daskclust.model.schema import Schema

# This many of the largest clusters are shown in detail, and counted by the kept columns' values.
MOST_CLUSTERS = 30
# This many of the largest clusters have typical rows and a sample of their own.
MOST_DESCRIBED = 500
# The trimmed rows have a sample of their own, of at most this many.
MOST_TRIMMED = 500
# A digest has this many typical rows of each cluster.
TYPICAL_ROWS = 3
# A digest's sample is dense. Of sparse rows it has only as many as hold this many values.
SPARSE_SAMPLE_VALUES = 2**22
# It may have this many of them, however wide they are.
FEWEST_SPARSE_ROWS = 200


@dataclass(frozen=True)
class Tally:
    """What some blocks add to a digest. Tallies are added in the order of their blocks.

    Attributes
    ----------
    lengths : list of int
        The number of rows in each block.
    label_counts : ndarray of shape (2 + n_clusters,)
        The skipped rows, the trimmed rows, and then the rows of each cluster.
    n_missing : ndarray of shape (n_features,)
    level_counts : list of ndarray
        A table by label and level for each of the model's categories.
    kept_counts : dict
        The rows by label and value, for each kept column that has had few values so far.
    sample, trimmed, worst : Picked
        A uniform sample, one of the trimmed rows alone, and the rows with the lowest scores.
    typical, members : Picked
        Of each described cluster, the most typical rows, and a uniform sample.
    pixels : list of Pixels
        What each tile of a raster adds to the map.
    """

    lengths: list[int]
    label_counts: Array
    n_missing: Array
    level_counts: list[Array]
    kept_counts: dict[str, counting.ValueCounts]
    sample: Picked
    trimmed: Picked
    worst: Picked
    typical: Picked
    members: Picked
    pixels: list[Pixels]

    def __add__(self, other: Self) -> Self:
        level_pairs = zip(self.level_counts, other.level_counts, strict=True)
        return type(self)(
            lengths=self.lengths + other.lengths,
            label_counts=self.label_counts + other.label_counts,
            n_missing=self.n_missing + other.n_missing,
            level_counts=[first + second for first, second in level_pairs],
            kept_counts=counting.add_kept_values(self.kept_counts, other.kept_counts),
            sample=self.sample + other.sample,
            trimmed=self.trimmed + other.trimmed,
            worst=self.worst + other.worst,
            typical=self.typical + other.typical,
            members=self.members + other.members,
            pixels=self.pixels + other.pixels,
        )


@dataclass(frozen=True)
class Tallier:
    """Labels a block and tallies it, so that one read can give both the labels and a digest.

    It travels with every task that writes labels, so all that is as large as the model is in
    `labelling`, which is sent apart.

    Attributes
    ----------
    labelling : Output
        Gives a block's labels and scores.
    layout, tiles
        Those of the source.
    features_of : callable
        Takes the model's features from the source's values.
    n_features, missing_codes
        Those of the schema.
    n_sample, n_outliers, n_typical : int
        The most rows in the sample, among the worst, and among each cluster's best.
    n_dense : int
        The most rows of a sample that are shown as an array. Of sparse rows these are fewer.
    keep : tuple of str
        The columns that the user asked to keep.
    shown : tuple of str
        Those, and then the model's categories, of which a row holds only codes.
    described : ndarray
        The clusters that get typical rows, members and counts of levels.
    counted_labels : ndarray
        The labels whose rows are counted by the values of the kept columns.
    known_sizes : ndarray of shape (n_clusters,)
        The rows that each cluster is known to have. They are 0 unless the rows are the fitted
        ones, and had no weights.
    n_known_trimmed : int
        Likewise, the rows that are known to be trimmed.
    middles : Middles or None
        If given, the typical rows are those nearest to these, and not those that score highest.
    level_edges : ndarray
        The schema's `edges`.
    row_width : int
    allows_missing : bool
        If false, the labelling refuses a missing cell, so there are none to count.
    """

    labelling: Output
    layout: Layout
    tiles: list[Numbering] | None
    features_of: Callable[[Array], Array]
    n_features: int
    missing_codes: Mapping[int, Sequence[float]]
    n_sample: int
    n_dense: int
    n_outliers: int
    n_typical: int
    keep: tuple[str, ...]
    shown: tuple[str, ...]
    described: Array
    counted_labels: Array
    known_sizes: Array
    n_known_trimmed: int
    middles: Middles | None
    level_edges: Array
    row_width: int
    allows_missing: bool

    @classmethod
    def of(
        cls,
        model: Model,
        source: Source,
        n_sample: int,
        n_outliers: int = 20,
        keep: Sequence[str] = (),
        fitted: bool = False,
        trim: bool = True,
        n_described: int = MOST_DESCRIBED,
        n_typical: int = TYPICAL_ROWS,
    ) -> Self:
        """A tallier for a source that `rows_for` has made. See `Predictor.of` for `fitted`."""
        if n_described >= model.n_clusters:
            described = np.arange(model.n_clusters)
        else:
            described = largest_clusters(model, n_described)
        n_dense = n_sample
        if source.layout.stays_sparse:
            affordable = max(SPARSE_SAMPLE_VALUES // model.row_width, FEWEST_SPARSE_ROWS)
            n_dense = min(n_sample, affordable)
        knows_sizes = fitted and not model.counts.weighted
        return cls(
            labelling=labelling(model, source, trim, fitted, with_scores=True),
            layout=source.layout,
            tiles=source.tiles,
            features_of=_feature_taker(model.schema, source),
            n_features=model.schema.n_features,
            missing_codes=model.schema.missing_codes,
            n_sample=n_sample,
            n_dense=n_dense,
            n_outliers=n_outliers,
            n_typical=n_typical,
            keep=tuple(keep),
            shown=tuple(dict.fromkeys([*keep, *model.schema.other_columns])),
            described=described,
            counted_labels=np.append(largest_clusters(model, MOST_CLUSTERS), TRIMMED),
            known_sizes=model.cluster_sizes if knows_sizes else np.zeros(model.n_clusters),
            n_known_trimmed=model.cut.n_trimmed if fitted else 0,
            middles=Middles.of(model) if n_typical and len(described) else None,
            level_edges=model.schema.edges,
            row_width=model.row_width,
            allows_missing=model.parameters.missing != "raise" or bool(model.schema.missing_codes),
        )

    @property
    def n_clusters(self) -> int:
        """The number of the model's clusters."""
        return len(self.known_sizes)

    def tally(self, data: Block, number: int) -> Tally:
        """The tally of the block with this number."""
        _, tally = self.label_and_tally(data, number)
        return tally

    def label_and_tally(self, data: Block, number: int) -> tuple[Array, Tally]:
        """The table of labels and scores of the block with this number, and its tally."""
        table = self.labelling.compute(data, number)
        # The labels are read many times, which is faster from a contiguous copy.
        labels = table["label"].copy()
        block = LabelledBlock(
            data, number, self.layout, self.features_of, self.row_width, labels, table["score"]
        )
        is_usable = labels != SKIPPED
        # The rows with the lowest of these random numbers are a uniform sample.
        draws = uniform_hash(block.first_row_id + np.arange(len(labels)), 0)
        typical, members = self._typical_rows_and_members(block, draws)
        tally = Tally(
            lengths=[len(labels)],
            label_counts=np.bincount(labels - SKIPPED, minlength=self.n_clusters - SKIPPED),
            n_missing=self._n_missing(block),
            level_counts=counting.count_levels(
                block, self.level_edges, self.described, self.n_clusters
            ),
            kept_counts=self._kept_counts(block),
            sample=self._sample(block, is_usable, draws),
            trimmed=self._trimmed(block, draws),
            worst=self._worst(block, is_usable),
            typical=typical,
            members=members,
            pixels=[pixels_of_tile(self.tiles[number], labels)] if self.tiles else [],
        )
        return table, tally

    def _sample(self, block: LabelledBlock, is_usable: Array, draws: Array) -> Picked:
        may_be_drawn = draws <= _highest_draw(self.n_sample, self.known_sizes.sum())
        return block.pick(Ranking(is_usable & may_be_drawn, draws, self.n_sample))

    def _trimmed(self, block: LabelledBlock, draws: Array) -> Picked:
        most = min(self.n_dense, MOST_TRIMMED)
        may_be_drawn = draws <= _highest_draw(most, np.array(self.n_known_trimmed))
        return block.pick(Ranking((block.labels == TRIMMED) & may_be_drawn, draws, most))

    def _worst(self, block: LabelledBlock, is_usable: Array) -> Picked:
        # Of two rows with one score, trimming takes the later one first too.
        ranking = Ranking(is_usable, block.scores, self.n_outliers, later_first=True)
        return block.pick(ranking, self.keep)

    def _typical_rows_and_members(
        self, block: LabelledBlock, draws: Array
    ) -> tuple[Picked, Picked]:
        if not len(self.described):
            return block.pick(NO_ROWS, self.shown), block.pick(NO_ROWS, self.keep)
        label_is_described = np.isin(np.arange(SKIPPED, self.n_clusters), self.described)
        is_described = label_is_described[block.labels - SKIPPED]
        ranks = -block.scores if self.middles is None else self.middles.distances(block)
        best = Ranking(is_described, ranks, self.n_typical, by_cluster=True)

        # The members of all the clusters together are about twice as many as the sample's rows.
        n_members = 2 * self.n_dense // len(self.described) + 1
        highest_draws = _highest_draw(n_members, self.known_sizes)
        may_be_drawn = draws <= highest_draws.take(block.labels, mode="clip")
        drawn = Ranking(is_described & may_be_drawn, draws, n_members, by_cluster=True)
        return block.pick(best, self.shown), block.pick(drawn, self.keep, as_text=True)

    def _n_missing(self, block: LabelledBlock) -> Array:
        if self.allows_missing:
            return counting.count_missing_cells(block, self.n_features, self.missing_codes)
        return np.zeros(self.n_features, np.int64)

    def _kept_counts(self, block: LabelledBlock) -> dict[str, counting.ValueCounts]:
        if self.keep and len(self.described):
            return counting.count_kept_values(block, self.keep, self.counted_labels)
        return {}


def _feature_taker(schema: Schema, source: Source) -> Callable[[Array], Array]:
    """A source of the fitted rows also has the numbers that the fit has read and then left out."""
    selection = None
    if source.n_numbers > schema.n_features:
        selection = schema.selection(source, missing="partial")
    return partial(_features, selection, schema.n_features)


def _features(selection: Callable[[Array], Array] | None, n_features: int, values: Array) -> Array:
    if selection is not None:
        values = selection(values)
    return values[:, :n_features]


def _highest_draw(n: int, sizes: Array) -> Array:
    """A bound on the `n` lowest draws in groups that have at least these sizes.

    It lets a block return few rows. The draws below it number n plus six standard deviations on
    average, with 20 to spare for a small n, so they are all but sure to be enough.
    """
    return (n + 6 * np.sqrt(n) + 20) / np.maximum(sizes, 1)
