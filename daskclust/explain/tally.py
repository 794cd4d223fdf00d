"""What each block adds to a digest: counts, and a few picked rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from daskclust.execution.chunks import Layout, Numbering
from daskclust.execution.passes import BLOCK_STRIDE
from daskclust.execution.sources import Output, Source
from daskclust.explain.influence import largest
from daskclust.explain.picked import Picked, candidates, lowest
from daskclust.inputs.predicting import labelling
from daskclust.kernels.hashing import uniform_hash
from daskclust.maths.records import SKIPPED, TRIMMED, Array
from daskclust.model.model import Model

MOST_CATEGORIES = (
    250  # a kept column with more values is a key or a measurement, and is not counted
)
MOST_CLUSTERS = 30  # the largest, whose rows are counted by the values of kept columns
MOST_DESCRIBED = 500  # the largest clusters, which have typical rows and a sample of their own
MAP_PIXELS = 500  # along the longer side
LONGEST_TEXT = 500  # of a kept value


@dataclass(frozen=True)
class Tally:
    """What some blocks add to a digest. Tallies are added in the order of their blocks."""

    lengths: list[int]
    counts: Array  # of each label, from SKIPPED upwards
    n_missing: Array
    levels: (
        Array  # by label as `Tallier.places` has it, and by the columns of `Tallier.level_edges`
    )
    sample: Picked
    worst: Picked
    typical: Picked
    members: Picked
    categories: dict[
        str, Counter[tuple[int, str]]
    ]  # only of the columns that have few values so far
    pixels: list[
        tuple[Array, Array]
    ]  # for each tile, positions in the flattened map, and their labels

    def __add__(self, other: Self) -> Self:
        sums = {
            name: each + vars(other)[name]
            for name, each in vars(self).items()
            if name != "categories"
        }
        both = {
            c: n + other.categories[c] for c, n in self.categories.items() if c in other.categories
        }
        few = {c: n for c, n in both.items() if len({value for _, value in n}) <= MOST_CATEGORIES}
        return type(self)(**sums, categories=few)


@dataclass(frozen=True)
class Tallier:
    """Labels a block and tallies it, so that one read can give both the labels and a digest.

    It travels with every task that writes labels, so all that is as large as the model is in `labelling`.
    """

    labelling: Output  # of labels and scores
    layout: Layout
    tiles: list[Numbering] | None  # of a raster
    n_sample: int
    n_outliers: int
    n_typical: int
    keep: tuple[str, ...]
    shown: tuple[
        str, ...
    ]  # the kept columns, and then the categories of which a row has only a code
    described: Array  # the clusters that get typical rows, members and counts of their own
    counted: Array  # the labels whose rows are counted by the values of kept columns
    sizes: Array  # the rows that each cluster is known to have; 0 unless they are the fitted ones
    edges: Array  # of the schema
    row_width: int
    skips_missing: bool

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
        n_typical: int = 3,
    ) -> Self:
        """For a source that `model.source` has made. See `Predictor.of` for `fitted`."""
        k, n_kept = model.n_clusters, fitted * model.counts.n_fitted * (1 - model.alpha)
        output = labelling(model, source, trim, fitted, with_scores=True)
        return cls(
            *(output, source.layout, source.tiles, n_sample, n_outliers, n_typical, tuple(keep)),
            shown=tuple(dict.fromkeys([*keep, *model.schema.other_columns])),
            described=np.arange(k) if n_described >= k else largest(model, n_described),
            counted=np.append(largest(model, MOST_CLUSTERS), TRIMMED),
            sizes=n_kept * model.cluster_sizes / model.cluster_sizes.sum(),
            edges=model.schema.edges,
            row_width=model.row_width,
            skips_missing=model.parameters.missing != "raise",
        )

    @property
    def places(self) -> Array:
        """For each label from SKIPPED upwards, its row in a table of counts. Row 0 has those not described."""
        places = np.zeros(len(self.sizes) - SKIPPED, int)
        places[np.r_[TRIMMED, self.described] - SKIPPED] = 1 + np.arange(len(self.described) + 1)
        return places

    @property
    def level_edges(self) -> Array:
        """Where each category's columns begin in such a table: its levels, then missing and unseen values."""
        return self.edges + 2 * np.arange(len(self.edges))

    def tally(self, block: Any, number: int) -> Tally:
        return self.label_and_tally(block, number)[1]

    def label_and_tally(self, block: Any, number: int) -> tuple[Array, Tally]:
        table = self.labelling.compute(block, number)
        labels, scores = table["label"].copy(), table["score"]
        usable, draws = (
            labels != SKIPPED,
            uniform_hash(np.arange(len(table)) + number * BLOCK_STRIDE, 0),
        )
        sampled = usable & (draws <= _highest_draw(self.n_sample, self.sizes.sum()))
        n_members = 2 * self.n_sample // max(len(self.described), 1) + 1
        inside = drawn = np.zeros(0, bool)
        if len(self.described):
            inside = (self.places > 1)[labels - SKIPPED]
            drawn = inside & (
                draws <= _highest_draw(n_members, self.sizes).take(labels, mode="clip")
            )
        pick = partial(self._pick, block, number, table)
        return (
            table,
            Tally(
                [len(table)],
                np.bincount(labels - SKIPPED, minlength=len(self.sizes) - SKIPPED),
                self._missing(block),
                self._levels(block, labels),
                pick(sampled, draws, self.n_sample, ()),
                pick(
                    usable, scores, self.n_outliers, self.keep, later_first=True
                ),  # as ties are trimmed
                pick(inside, -scores[: len(inside)], self.n_typical, self.shown, by_label=True),
                pick(drawn, draws, n_members, self.keep, by_label=True, as_text=True),
                self._categories(block, labels),
                [_map_pixels(self.tiles[number], labels)] if self.tiles else [],
            ),
        )

    def _pick(
        self,
        block: Any,
        number: int,
        table: Array,
        among: Array,
        ranks: Array,
        most: int,
        keep: tuple[str, ...],
        *,
        by_label: bool = False,
        later_first: bool = False,
        as_text: bool = False,
    ) -> Picked:
        groups, sign = (
            table["label"] if by_label else np.zeros(len(table), np.int8),
            -1 if later_first else 1,
        )
        at = candidates(among, groups, ranks, most)
        at = at[lowest(groups[at], ranks[at], sign * at, most)]
        taken, numbers = self.layout.take(block, at), at + number * BLOCK_STRIDE
        chunks = list(self.layout.chunks(taken, None, Numbering((0,))))
        no_values = np.empty((0, self.layout.n_columns), self.layout.dtype)
        no_rows = np.empty((0, self.row_width), self.layout.row_dtype)
        values = np.concatenate([no_values, *(chunk.raw for chunk in chunks)])
        rows = np.concatenate([no_rows, *(chunk.values for chunk in chunks)])
        keys = np.empty((len(at), len(keep)), object)
        for i, name in enumerate(keep if len(at) else ()):
            keys[:, i] = as_texts(taken[name]) if as_text else taken[name].to_numpy(object)
        return Picked(
            most, groups[at], ranks[at], sign * numbers, numbers, values, rows, table[at], keys
        )

    def _missing(self, block: Any) -> Array:
        counts = np.zeros(self.layout.n_columns, np.int64)
        if self.skips_missing:  # otherwise the labelling has refused any
            for chunk in replace(self.layout, transform=None).chunks(block, None, Numbering((0,))):
                counts += len(chunk) - np.isfinite(chunk.values).sum(axis=0)
        return counts

    def _levels(self, block: Any, labels: Array) -> Array:
        edges, starts = self.edges, self.level_edges
        counts = np.zeros((len(self.described) + 2, starts[-1]), np.int64)
        for chunk in self.layout.chunks(block, None, Numbering((0,))) if counts.size else ():
            own, labels = labels[: len(chunk)], labels[len(chunk) :]
            usable = own != SKIPPED
            first = self.places[own[usable] - SKIPPED] * starts[-1]
            for c, codes in enumerate(chunk.values[:, 1 - len(edges) :].T):
                column_of_code = np.r_[
                    np.arange(edges[-1]) + 2 * c, starts[c + 1] - 2, starts[c + 1] - 1
                ]
                cells = first + column_of_code.take(codes[usable].astype(int), mode="clip")
                counts += np.bincount(cells, minlength=counts.size).reshape(counts.shape)
        return counts

    def _categories(self, block: Any, labels: Array) -> dict[str, Counter[tuple[int, str]]]:
        if not (self.keep and len(self.described)):
            return {}
        rows = np.where(np.isin(labels, self.counted), labels, SKIPPED).astype(np.int64) - SKIPPED
        found, usable = {}, labels != SKIPPED
        for name in self.keep:
            if _factorized(block[name].iloc[: 4 * MOST_CATEGORIES]) and (
                both := _factorized(block[name])
            ):
                codes, values = both
                cells, counts = np.unique((rows * len(values) + codes)[usable], return_counts=True)
                found[name] = Counter[tuple[int, str]]()
                for cell, count in zip(cells.tolist(), counts.tolist(), strict=True):
                    found[name][cell // len(values) + SKIPPED, values[cell % len(values)]] += count
        return found


def _highest_draw(n: int, sizes: Array) -> Array:
    """A bound on the `n` lowest draws in groups of at least these sizes, so that a block need return few rows."""
    return (n + 6 * np.sqrt(n) + 20) / np.maximum(sizes, 1)


def _map_stride(shape: tuple[int, ...]) -> int:
    return -(-max(shape[-2:]) // MAP_PIXELS)


def _map_pixels(tile: Numbering, labels: Array) -> tuple[Array, Array]:
    stride, (top, left) = _map_stride(tile.whole), tile.corner[-2:]
    if any(tile.corner[:-2]) or not len(labels):
        return np.empty(0, int), labels[:0]
    some = labels.reshape(-1, *tile.shape[-2:])[
        0, -top % stride :: stride, -left % stride :: stride
    ]
    down, across = np.indices(some.shape)
    width = -(-tile.whole[-1] // stride)
    return ((down - -top // stride) * width + across - -left // stride).ravel(), some.flatten()


def label_map(raster: Any, pixels: list[tuple[Array, Array]]) -> Any:
    *others, down, across = raster.like.dims
    spaced = slice(None, None, _map_stride(raster.like.shape))
    like = raster.like.isel(dict.fromkeys(others, 0) | {down: spaced, across: spaced})
    positions, labels = map(np.concatenate, zip(*pixels, strict=True))
    return like.copy(data=labels[np.argsort(positions)].reshape(like.shape)).rename("label")


def _factorized(column: Any) -> tuple[Array, list[str]] | None:
    """Each row's position in a list of the column's values, if those are few."""
    try:
        codes, values = column.factorize(use_na_sentinel=False)
    except (TypeError, NotImplementedError):  # lists and the like are no categories
        return None
    return (codes, as_texts(values)) if len(values) <= MOST_CATEGORIES else None


def as_texts(values: Any) -> list[str]:
    """Kept values as short text; a missing one is empty."""
    pairs = zip(values, values.isna(), strict=True)
    return ["" if absent else str(value)[:LONGEST_TEXT] for value, absent in pairs]
