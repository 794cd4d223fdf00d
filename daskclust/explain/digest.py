"""One pass that brings back what a person can look at: counts, samples, and the best and worst rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from daskclust.execution import graph
from daskclust.execution.chunks import Chunk, Layout, Numbering
from daskclust.execution.passes import BLOCK_STRIDE
from daskclust.execution.sources import Output, Source
from daskclust.explain.influence import distance_terms, largest
from daskclust.explain.names import column_titles, readable_columns
from daskclust.explain.picked import Picked, candidates, lowest
from daskclust.kernels.hashing import uniform_hash
from daskclust.maths.records import SKIPPED, TRIMMED, Array
from daskclust.model.checks import check_parameters
from daskclust.model.model import Model
from daskclust.model.predictor import Predictor

MOST_CATEGORIES = 250  # a kept column with more values is a key or a measurement, and is not counted
MOST_CLUSTERS = 30  # the largest, whose rows are counted by the values of kept columns
MOST_DESCRIBED = 500  # the largest clusters, which have typical rows and a sample of their own
UNUSUAL_SHARE = 0.05  # of a cluster: a level that is rarer there helps to explain an outlier
MAP_PIXELS = 500  # along the longer side
LONGEST_TEXT = 500  # of a kept value


class Members(NamedTuple):
    """Some rows of each described cluster, as many of a small cluster as of a large one."""

    labels: Array
    values: Array
    keys: Any  # a DataFrame of their kept columns, as text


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
    typical : pandas.DataFrame
        As the estimator's ``typical_rows`` gives them, for the 500 largest clusters.
    best, members : tuple
        The ``labels``, ``values`` and ``keys`` (as text) of those rows, and of a sample of each of those clusters.
    categories : dict
        For each of the model's categories, and each kept column with few values, a DataFrame that counts all the
        rows by label and value. A missing value is "". The label -2 stands for the clusters beyond the 500
        largest or, for a kept column, the 30 largest.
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
    typical: Any
    best: Members
    members: Members
    categories: dict[str, Any]
    label_map: Any


@dataclass(frozen=True)
class Tally:
    """What some blocks add to a digest. Tallies are added in the order of their blocks."""

    lengths: list[int]
    counts: Array  # of each label, from SKIPPED upwards
    n_missing: Array
    levels: Array  # by label as `Digester.places` has it, and by the columns of `Digester.level_edges`
    sample: Picked
    worst: Picked
    typical: Picked
    members: Picked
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
            self.levels + other.levels,
            self.sample + other.sample,
            self.worst + other.worst,
            self.typical + other.typical,
            self.members + other.members,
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
    n_typical: int
    described: Array  # the clusters that get typical rows, members and counts of their own
    keep: tuple[str, ...]
    n_rows: int | None  # if it is known, a block returns only the rows that may be in a sample of so many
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
        n_described: int = MOST_DESCRIBED,
        n_typical: int = 3,
    ) -> Self:
        """For a source that `model.source` has made. See `Model.predictor` for `fitted`."""
        n_rows = model.counts.n_fitted if fitted else None
        described = (
            np.arange(model.n_clusters) if n_described >= model.n_clusters else largest(model, n_described)
        )
        predictor, labelling = model.labelling(source, fitted, trim)
        wanted = n_sample, n_outliers, n_typical, described, tuple(keep)
        return cls(model, predictor, labelling, source.layout, *wanted, n_rows, source.tiles)

    @property
    def places(self) -> Array:
        """For each label from SKIPPED upwards, its row in a table of counts. Row 0 has those not described."""
        places = np.zeros(self.model.n_clusters - SKIPPED, int)
        places[np.r_[TRIMMED, self.described] - SKIPPED] = 1 + np.arange(len(self.described) + 1)
        return places

    @property
    def level_edges(self) -> Array:
        """Where each category's columns begin in such a table: its levels, then missing and unseen values."""
        return self.model.schema.edges + 2 * np.arange(len(self.model.schema.edges))

    def __call__(self, block: Any, number: int) -> tuple[Array, Tally]:
        table = self.labelling.compute(block, number)
        labels, scores, sizes = table["label"].copy(), table["score"], self.model.cluster_sizes
        usable, draws = labels != SKIPPED, uniform_hash(np.arange(len(table)) + number * BLOCK_STRIDE, 0)
        sampled = usable & (draws <= self._highest_draw(self.n_sample, np.ones(1)))
        n_members = 2 * self.n_sample // max(len(self.described), 1) + 1
        inside = drawn = np.zeros(0, bool)
        if len(self.described):
            inside = (self.places > 1)[labels - SKIPPED]
            drawn = inside & (
                draws <= self._highest_draw(n_members, sizes / sizes.sum()).take(labels, mode="clip")
            )
        pick = partial(self._pick, block, number, table)
        return (
            table,
            Tally(
                [len(table)],
                np.bincount(labels - SKIPPED, minlength=len(sizes) - SKIPPED),
                self._missing(block),
                self._levels(block, labels),
                pick(sampled, draws, self.n_sample, ()),
                pick(usable, scores, self.n_outliers, self.keep, later_first=True),  # as ties are trimmed
                pick(inside, -scores[: len(inside)], self.n_typical, self._shown, by_label=True),
                pick(drawn, draws, n_members, self.keep, by_label=True, as_text=True),
                self._categories(block, labels),
                [_map_pixels(self.tiles[number], labels)] if self.tiles else [],
            ),
        )

    def digest(self, source: Source, tally: Tally | None = None) -> Digest:
        """The digest from the sum of the tallies of all the source's blocks, which are read if it is not given."""
        import pandas as pd

        if tally is None:
            tally = graph.run(_tally, self, *source.block_jobs())
        predictor, worst, best, counts = self.predictor, tally.worst, tally.typical, tally.counts
        schema, numberings, p = (
            self.model.schema,
            source.numberings(tally.lengths),
            self.model.schema.n_features,
        )

        def row_numbers(picked: Picked) -> list[int]:
            return [int(numberings[n // BLOCK_STRIDE][n % BLOCK_STRIDE]) for n in picked.numbers]

        def texts(picked: Picked, names: Sequence[str]) -> Any:
            return pd.DataFrame(
                {name: _texts(pd.Series(picked.keys[:, i])) for i, name in enumerate(names)},
                range(len(picked.keys)),
            )

        nearest, readable = predictor.assign(worst.rows).labels[0], set(readable_columns(self.model))
        outliers = [
            {"row": number, "score": score, "cluster": predictor.clusters_of(j)}
            | _explain(values, row, j, self.model, readable)
            for number, score, j, values, row in zip(
                row_numbers(worst), worst.table["score"], nearest, worst.values, worst.rows, strict=True
            )
        ]
        own = {
            "cluster": best.table["label"],
            "row": np.array(row_numbers(best), int),
            "score": best.table["score"],
        }
        features = pd.DataFrame(best.values[:, :p], columns=schema.columns).drop(
            columns=[*self.keep], errors="ignore"
        )
        typical = pd.DataFrame(best.keys, columns=[*self._shown]).infer_objects().join(features)
        categories = {
            name: pd.Series(found).unstack(fill_value=0) for name, found in tally.categories.items() if found
        }
        levels = np.split(tally.levels, self.level_edges[1:], axis=1)
        for each, found in zip(schema.categories, levels, strict=False):
            merged = np.c_[found[:, :-2], found[:, -2:].sum(axis=1)]  # an unseen value is taken as missing
            categories[each.name] = pd.DataFrame(
                merged, [SKIPPED, TRIMMED, *self.described], [*each.texts, ""]
            )
        sample, members = tally.sample[np.argsort(tally.sample.numbers)], tally.members
        chunk = Chunk(sample.rows, None, Numbering((0,)))
        unseen = {each.name: int(n[:, -1].sum()) for each, n in zip(schema.categories, levels, strict=False)}
        return Digest(
            columns=schema.columns,
            n_rows=int(counts[1:].sum()),
            cluster_sizes=counts[-SKIPPED:],
            n_trimmed=int(counts[TRIMMED - SKIPPED]),
            n_skipped=int(counts[0]),
            n_missing=tally.n_missing[:p],
            values=sample.values[:, :p].astype(float),
            rows=sample.rows,
            n_unseen={name: n for name, n in unseen.items() if n},
            points=schema.points(sample.values).astype(float),
            labels=sample.table["label"],
            scores=sample.table["score"],
            factors=predictor.discriminant_factors(chunk) if predictor.family.has_shapes else None,
            outliers=pd.DataFrame(outliers),
            outlier_keys=texts(worst, self.keep),
            typical=pd.DataFrame(own).join(typical.rename(columns={name: f"input_{name}" for name in own})),
            best=Members(best.table["label"], best.values[:, :p], texts(best, self._shown)),
            members=Members(
                members.table["label"],
                members.values[:, :p],
                pd.DataFrame(members.keys, columns=[*self.keep]),
            ),
            categories=categories,
            label_map=_label_map(source, tally.pixels) if tally.pixels else None,
        )

    @property
    def _shown(self) -> tuple[str, ...]:
        """The kept columns, and then the categories of which a row has only a code."""
        return tuple(dict.fromkeys([*self.keep, *self.model.schema.other_columns]))

    def _highest_draw(self, n: int, shares: Array) -> Array:
        """A bound on the `n` lowest draws, in groups with these shares of the rows."""
        if self.n_rows is None:
            return np.ones(len(shares))
        return (n + 6 * np.sqrt(n) + 20) / np.maximum(self.n_rows * shares * (1 - self.model.alpha), 1)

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
        groups, sign = table["label"] if by_label else np.zeros(len(table), np.int8), -1 if later_first else 1
        at = candidates(among, groups, ranks, most)
        at = at[lowest(groups[at], ranks[at], sign * at, most)]
        taken, numbers = self.layout.take(block, at), at + number * BLOCK_STRIDE
        chunks = list(self.layout.chunks(taken, None, Numbering((0,))))
        no_values = np.empty((0, self.layout.n_columns), self.layout.dtype)
        no_rows = np.empty((0, self.model.row_width), self.layout.row_dtype)
        values = np.concatenate([no_values, *(chunk.raw for chunk in chunks)])
        rows = np.concatenate([no_rows, *(chunk.values for chunk in chunks)])
        keys = np.empty((len(at), len(keep)), object)
        for i, name in enumerate(keep if len(at) else ()):
            keys[:, i] = _texts(taken[name]) if as_text else taken[name].to_numpy(object)
        return Picked(most, groups[at], ranks[at], sign * numbers, numbers, values, rows, table[at], keys)

    def _missing(self, block: Any) -> Array:
        counts = np.zeros(self.layout.n_columns, np.int64)
        if self.predictor.skip_missing:  # otherwise the labelling has refused any
            for chunk in replace(self.layout, transform=None).chunks(block, None, Numbering((0,))):
                counts += len(chunk) - np.isfinite(chunk.values).sum(axis=0)
        return counts

    def _levels(self, block: Any, labels: Array) -> Array:
        edges, starts = self.model.schema.edges, self.level_edges
        counts = np.zeros((len(self.described) + 2, starts[-1]), np.int64)
        for chunk in self.layout.chunks(block, None, Numbering((0,))) if counts.size else ():
            own, labels = labels[: len(chunk)], labels[len(chunk) :]
            usable = own != SKIPPED
            first = self.places[own[usable] - SKIPPED] * starts[-1]
            for c, codes in enumerate(chunk.values[:, 1 - len(edges) :].T):
                column_of_code = np.r_[np.arange(edges[-1]) + 2 * c, starts[c + 1] - 2, starts[c + 1] - 1]
                cells = first + column_of_code.take(codes[usable].astype(int), mode="clip")
                counts += np.bincount(cells, minlength=counts.size).reshape(counts.shape)
        return counts

    def _categories(self, block: Any, labels: Array) -> dict[str, Counter[tuple[int, str]]]:
        if not (self.keep and len(self.described)):
            return {}
        counted, usable = np.append(largest(self.model, MOST_CLUSTERS), TRIMMED), labels != SKIPPED
        rows = np.where(np.isin(labels, counted), labels, SKIPPED).astype(np.int64) - SKIPPED
        found = {}
        for name in self.keep:
            if _factorized(block[name].iloc[: 4 * MOST_CATEGORIES]) and (both := _factorized(block[name])):
                codes, values = both
                cells, counts = np.unique((rows * len(values) + codes)[usable], return_counts=True)
                found[name] = Counter[tuple[int, str]]()
                for cell, count in zip(cells.tolist(), counts.tolist(), strict=True):
                    found[name][cell // len(values) + SKIPPED, values[cell % len(values)]] += count
        return found


def digest_of(
    model: Model, X: Any, n_sample: int = 5000, n_outliers: int = 20, keep: Any = (), **settings: Any
) -> Digest:
    """A digest of `X`, from one pass. The `settings` are those of `Digester.of`."""
    check_parameters(n_sample=n_sample, n_outliers=n_outliers)
    source = model.source(X, keep := [keep] if isinstance(keep, str) else list(dict.fromkeys(keep)))
    if not (
        digest := Digester.of(model, source, n_sample, n_outliers, keep, **settings).digest(source)
    ).n_rows:
        raise ValueError("X has no usable rows.")
    return digest


def sample_size(model: Model) -> int:
    """For a report: 5,000 rows, or as many very wide ones as fit in 16 MB."""
    return int(np.clip(2_000_000 // max(model.schema.n_features, 1), 200, 5000))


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


def _explain(values: Array, row: Array, j: int, model: Model, readable: set[int]) -> dict[str, Any]:
    """Name the columns that add most to a row's distance from its nearest centre, and its unusual categories."""
    schema, found, distance = model.schema, dict[Any, str](), 0.0
    if schema.n_features:
        (point,), values = schema.points(values[None]), values[: schema.n_features]
        distance, shares = distance_terms(point, j, model)
        both = np.array([point, model.shown.centers[0, j]])
        if schema.unit_length:  # the centre is shown at the row's length
            distance = distance**2
            both *= np.linalg.norm(
                (schema.transforms(values[None], strict=False) if schema.transforms else values).astype(float)
            )
        own, center = schema.untransformed(both)
        odd = [a for a in np.argsort(-shares)[:3] if shares[a] >= shares.max() / 4 and np.isfinite(own[a])]
        found = {
            schema.columns[a]: _contrast(column_titles(model)[a], own[a], center[a])
            for a in odd
            if a in readable
        }
    codes = row[len(row) - len(schema.categories) :] - schema.edges[:-1]
    for each, shares, code in zip(schema.categories, model.component_shares, codes.astype(int), strict=True):
        if each.counted and code < len(each.levels) and shares[j, code] < UNUSUAL_SHARE and len(found) < 5:
            found[each.name] = f"{each.name} = {each.texts[code]} (rare there)"
    return {"distance": distance, "columns": list(found), "why": "; ".join(found.values())}


def _contrast(column: str, value: float, center: float) -> str:
    """A value beside its centre, in enough digits to tell them apart."""
    digits = next((d for d in range(6, 17) if f"{value:.{d - 2}g}" != f"{center:.{d - 2}g}"), 6)
    return f"{column} = {value:.{digits}g} (centre {center:.{digits}g})"
