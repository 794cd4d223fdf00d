"""One pass that brings back what a person can look at: counts, a sample, and the worst outliers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from daskclust.execution import graph
from daskclust.execution.chunks import Chunk, Layout, Numbering
from daskclust.execution.passes import BLOCK_STRIDE
from daskclust.execution.sources import Output, Source
from daskclust.explain.influence import distance_terms
from daskclust.kernels.hashing import uniform_hash
from daskclust.maths.records import SKIPPED, TRIMMED, Array
from daskclust.model.checks import check_parameters
from daskclust.model.model import Model
from daskclust.model.predictor import Predictor

MOST_CATEGORIES = 250  # a kept column with more values is a key or a measurement, and is not counted
MOST_CLUSTERS = 30  # the largest, whose rows are counted by category
UNUSUAL_SHARE = 0.05  # of a cluster: a level that is rarer there helps to explain an outlier
MAP_PIXELS = 500  # along the longer side
LONGEST_TEXT = 80  # of a kept value


@dataclass(frozen=True)
class Digest:
    """A bounded view of some data under a fitted model.

    Attributes
    ----------
    columns : list of str
        The columns' names; x0, x1, ... if they have none.
    n_rows : int
        The rows, without skipped ones, that the sample stands for.
    cluster_sizes : ndarray of shape (n_clusters,)
    n_trimmed, n_skipped : int
    n_missing : ndarray of shape (n_columns,)
        These four count all the rows. The last counts each column's missing cells.
    values : ndarray of shape (n_sample, n_columns)
        A uniform sample, as the data holds it.
    points : ndarray of shape (n_sample, n_columns)
        The same rows after the model's transforms.
    rows : ndarray
        The same rows as the model scores them, with a code for each category.
    n_unseen : dict
        For each category that has any, the rows whose value the fit never saw.
    labels, scores : ndarray of shape (n_sample,)
        As ``predict`` and ``score_samples`` give them.
    factors : ndarray of shape (n_sample,) or None
        Discriminant factors, for TCLUST.
    outliers : pandas.DataFrame
        As the estimator's ``outliers`` gives them.
    outlier_keys : pandas.DataFrame
        The kept columns of those rows, as text.
    categories : dict
        For each kept column with few values, a DataFrame that counts all the rows by label and value. The
        label -2 stands for all rows that are neither trimmed nor in one of the 30 largest clusters.
    label_map : xarray.DataArray or None
        For a raster, the labels of evenly spaced pixels: at most 500 along each of its last two dimensions, at
        the first position along any others.
    """

    columns: list[str]
    n_rows: int
    cluster_sizes: Array
    n_trimmed: int
    n_skipped: int
    n_missing: Array
    values: Array
    points: Array
    rows: Array
    n_unseen: dict[Any, int]
    labels: Array
    scores: Array
    factors: Array | None
    outliers: Any
    outlier_keys: Any
    categories: dict[str, Any]
    label_map: Any


@dataclass(frozen=True)
class _Rows:
    """At most `most` rows: those of the lowest rank, in that order. Of equal ones, later rows come first."""

    most: int
    ranks: Array
    numbers: Array  # the block's number times BLOCK_STRIDE, plus the position in it
    values: Array
    points: Array  # as the model scores them
    table: Array  # labels and scores
    keys: Array  # (n, kept columns)

    def __add__(self, other: Self) -> Self:
        if not len(other.ranks):
            return self
        pairs = zip(self._arrays(), other._arrays(), strict=True)
        both = type(self)(self.most, *map(np.concatenate, pairs))
        return both[np.lexsort((-both.numbers, both.ranks))[: self.most]]

    def __getitem__(self, at: Array) -> Self:
        return type(self)(self.most, *(array[at] for array in self._arrays()))

    def _arrays(self) -> list[Array]:
        return list(vars(self).values())[1:]


@dataclass(frozen=True)
class Tally:
    """What some blocks add to a digest. Tallies are added in the order of their blocks."""

    lengths: list[int]
    counts: Array  # of each label, from SKIPPED upwards
    n_missing: Array
    n_unseen: Array
    sample: _Rows
    worst: _Rows
    categories: dict[str, Counter[tuple[int, str]]]  # only of the columns that have few values so far
    pixels: list[tuple[Array, Array]]  # for each tile, positions in the flattened map, and their labels

    def __add__(self, other: Self) -> Self:
        summed = {
            name: counts + other.categories[name]
            for name, counts in self.categories.items()
            if name in other.categories
        }
        return type(self)(
            self.lengths + other.lengths,
            self.counts + other.counts,
            self.n_missing + other.n_missing,
            self.n_unseen + other.n_unseen,
            self.sample + other.sample,
            self.worst + other.worst,
            {
                name: counts
                for name, counts in summed.items()
                if len({v for _, v in counts}) <= MOST_CATEGORIES
            },
            self.pixels + other.pixels,
        )


@dataclass(frozen=True)
class Digester:
    """Labels a block and tallies it, so that one read can give both the labels and a digest."""

    model: Model
    predictor: Predictor
    labelling: Output  # of labels and scores
    layout: Layout
    n_sample: int
    n_outliers: int
    keep: tuple[str, ...]
    sampled_share: float  # the sample lies within this share of the rows, so a block returns no more
    tiles: list[Numbering] | None  # of a raster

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
    ) -> Self:
        """For a source that `model.source` has made. See `Model.predictor` for `fitted`."""
        n_usable = model.counts.n_rows - model.counts.n_skipped
        share = (n_sample + 6 * np.sqrt(n_sample) + 20) / n_usable if fitted else 1.0
        predictor, labelling = model.labelling(source, fitted, trim)
        return cls(
            model, predictor, labelling, source.layout, n_sample, n_outliers, tuple(keep), share, source.tiles
        )

    def __call__(self, block: Any, number: int) -> tuple[Array, Tally]:
        table = self.labelling.compute(block, number)
        labels, usable = table["label"], np.flatnonzero(table["label"] != SKIPPED)
        draws = uniform_hash(usable + number * BLOCK_STRIDE, 0)
        drawn = draws <= self.sampled_share
        return table, Tally(
            [len(table)],
            np.bincount(labels - SKIPPED, minlength=len(self.model.cluster_sizes) - SKIPPED),
            self._missing(block),
            self._unseen(block),
            self._lowest(block, number, table, usable[drawn], draws[drawn], self.n_sample, ()),
            self._lowest(block, number, table, usable, table["score"][usable], self.n_outliers, self.keep),
            self._categories(block, labels),
            [_map_pixels(self.tiles[number], labels)] if self.tiles else [],
        )

    def digest(self, source: Source, tally: Tally | None = None) -> Digest:
        """The digest from the sum of the tallies of all the source's blocks, which are read if it is not given."""
        import pandas as pd

        if tally is None:
            tally = graph.run(_tally, self, *source.block_jobs())
        predictor, sample, worst, counts = self.predictor, tally.sample, tally.worst, tally.counts
        schema = self.model.schema
        numberings = source.numberings(tally.lengths)
        nearest = predictor.assign(worst.points).labels[0]
        outliers = [
            {
                "row": int(numberings[number // BLOCK_STRIDE][number % BLOCK_STRIDE]),
                "score": score,
                "cluster": predictor.clusters_of(j),
                **_explain(values, row, j, self.model),
            }
            for number, score, j, values, row in zip(
                worst.numbers, worst.table["score"], nearest, worst.values, worst.points, strict=True
            )
        ]
        sample = sample[np.argsort(sample.numbers)]
        points = Chunk(sample.points, None, Numbering((0,)))
        return Digest(
            columns=schema.columns,
            n_rows=int(counts[1:].sum()),
            cluster_sizes=counts[-SKIPPED:],
            n_trimmed=int(counts[TRIMMED - SKIPPED]),
            n_skipped=int(counts[0]),
            n_missing=tally.n_missing[: schema.n_features],
            values=sample.values[:, : schema.n_features].astype(float),
            rows=sample.points,
            n_unseen={
                each.name: int(n) for each, n in zip(schema.categories, tally.n_unseen, strict=True) if n
            },
            points=schema.points(sample.values).astype(float),
            labels=sample.table["label"],
            scores=sample.table["score"],
            factors=predictor.discriminant_factors(points) if predictor.family.has_shapes else None,
            outliers=pd.DataFrame(outliers),
            outlier_keys=pd.DataFrame(worst.keys, columns=list(self.keep)),
            categories={
                name: pd.Series(found).unstack(fill_value=0)
                for name, found in tally.categories.items()
                if found
            },
            label_map=_label_map(source, tally.pixels) if tally.pixels else None,
        )

    def _lowest(
        self, block: Any, number: int, table: Array, at: Array, ranks: Array, most: int, keep: tuple[str, ...]
    ) -> _Rows:
        if len(at) > most:
            low = ranks <= np.partition(ranks, most - 1)[most - 1]
            at, ranks = at[low], ranks[low]
        order = np.lexsort((-at, ranks))[:most]
        at, p = at[order], self.layout.n_columns
        rows = self.layout.take(block, at)
        chunks, none = (
            list(self.layout.chunks(rows, None, Numbering((0,)))),
            np.empty((0, p), self.layout.dtype),
        )
        values = np.concatenate([none, *(chunk.raw for chunk in chunks)])
        points = np.concatenate(
            [np.empty((0, self.model.row_width), self.layout.row_dtype), *(chunk.values for chunk in chunks)]
        )
        keys = np.array([_texts(rows[name]) for name in keep], object).reshape(len(keep), len(at)).T
        return _Rows(most, ranks[order], at + number * BLOCK_STRIDE, values, points, table[at], keys)

    def _missing(self, block: Any) -> Array:
        counts = np.zeros(self.layout.n_columns, np.int64)
        if self.predictor.skip_missing:  # otherwise the labelling has refused any
            for chunk in replace(self.layout, transform=None).chunks(block, None, Numbering((0,))):
                counts += len(chunk) - np.isfinite(chunk.values).sum(axis=0)
        return counts

    def _unseen(self, block: Any) -> Array:
        schema = self.model.schema
        chunks = self.layout.chunks(block, None, Numbering((0,))) if schema.categories else ()
        return sum(
            (schema.unseen(chunk.values).sum(axis=0) for chunk in chunks),
            np.zeros(len(schema.categories), int),
        )

    def _categories(self, block: Any, labels: Array) -> dict[str, Counter[tuple[int, str]]]:
        if not self.keep:
            return {}
        counted = np.append(np.argsort(-self.model.cluster_sizes, kind="stable")[:MOST_CLUSTERS], TRIMMED)
        rows = np.where(np.isin(labels, counted), labels, SKIPPED).astype(np.int64) - SKIPPED
        found = {}
        for name in self.keep:
            if _factorized(block[name].iloc[: 4 * MOST_CATEGORIES]) and (both := _factorized(block[name])):
                codes, values = both
                cells, counts = np.unique(rows * len(values) + codes, return_counts=True)
                found[name] = Counter[tuple[int, str]]()
                for cell, count in zip(cells.tolist(), counts.tolist(), strict=True):
                    found[name][cell // len(values) + SKIPPED, values[cell % len(values)]] += count
        return found


def digest_of(model: Model, X: Any, n_sample: int = 5000, n_outliers: int = 20, keep: Any = ()) -> Digest:
    """A bounded sample of `X` and its worst outliers, from one pass."""
    check_parameters(n_sample=n_sample, n_outliers=n_outliers)
    source = model.source(X, keep := [keep] if isinstance(keep, str) else keep)
    if not (digest := Digester.of(model, source, n_sample, n_outliers, keep).digest(source)).n_rows:
        raise ValueError("X has no usable rows.")
    return digest


def _tally(digester: Digester, block: Any, number: int) -> Tally:
    return digester(block, number)[1]


def _map_stride(shape: tuple[int, ...]) -> int:
    return -(-max(shape[-2:]) // MAP_PIXELS)


def _map_pixels(tile: Numbering, labels: Array) -> tuple[Array, Array]:
    stride, (top, left) = _map_stride(tile.whole), tile.corner[-2:]
    if any(tile.corner[:-2]) or not len(labels):
        return np.empty(0, int), labels[:0]
    some = labels.reshape(-1, *tile.shape[-2:])[0, -top % stride :: stride, -left % stride :: stride]
    down, across = np.indices(some.shape)
    width = -(-tile.whole[-1] // stride)
    return ((down - -top // stride) * width + across - -left // stride).ravel(), some.flatten()


def _label_map(raster: Any, pixels: list[tuple[Array, Array]]) -> Any:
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
    return (codes, _texts(values)) if len(values) <= MOST_CATEGORIES else None


def _texts(values: Any) -> list[str]:
    """Kept values as short text; a missing one is empty."""
    return [
        "" if absent else str(value)[:LONGEST_TEXT]
        for value, absent in zip(values, values.isna(), strict=True)
    ]


def _explain(values: Array, row: Array, j: int, model: Model) -> dict[str, Any]:
    """Name the columns that add most to a row's distance from its nearest centre, and its unusual categories."""
    schema, found, distance = model.schema, dict[Any, str](), 0.0
    if schema.n_features:
        (point,), values = schema.points(values[None]), values[: schema.n_features]
        distance, shares = distance_terms(point, j, model)
        both = np.array([point, model.shown.centers[0, j]])
        if schema.unit_length:  # the centre is shown at the row's length
            distance = distance**2
            both *= np.linalg.norm(
                (schema.transforms(values[None]) if schema.transforms else values).astype(float)
            )
        own, center = schema.untransformed(both)
        odd = [a for a in np.argsort(-shares)[:3] if shares[a] >= shares.max() / 4 and np.isfinite(own[a])]
        found = {schema.columns[a]: _contrast(schema.columns[a], own[a], center[a]) for a in odd}
    codes = row[len(row) - len(schema.categories) :] - schema.edges[:-1]
    for each, shares, code in zip(schema.categories, model.component_shares, codes.astype(int), strict=True):
        if each.counted and code < len(each.levels) and shares[j, code] < UNUSUAL_SHARE and len(found) < 5:
            found[each.name] = f"{each.name} = {each.levels[code]} ({shares[j, code]:.1%} of the cluster)"
    return {"distance": distance, "columns": list(found), "why": "; ".join(found.values())}


def _contrast(column: str, value: float, center: float) -> str:
    """A value beside its centre, in enough digits to tell them apart."""
    digits = next((d for d in range(6, 17) if f"{value:.{d - 2}g}" != f"{center:.{d - 2}g}"), 6)
    return f"{column} = {value:.{digits}g} (centre {center:.{digits}g})"
