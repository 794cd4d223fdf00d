"""Whether new rows differ from the fitted ones: in their columns, clusters or share trimmed.

New rows are reduced to one record, `RowCounts`, and `drift_notes` judges that record alone.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.explain.chance import SMALLEST_EFFECT, SampleShares, share_changes
from daskclust.explain.columns import readable_columns
from daskclust.explain.histograms import histograms_of
from daskclust.explain.notes import MOST_LISTED, Doubt, Kind, Note, counted, quoted_columns
from daskclust.explain.wild import unmoved_rows, wild_distances
from daskclust.maths.records import Array
from daskclust.model.category import Category
from daskclust.model.model import Model
from daskclust.model.reference import N_BINS, Histograms, Reference, WeightedRows
from daskclust.model.schema import Schema

# Fewer new rows than this are more likely picked by hand than a sample of anything.
FEWEST_COMPARED = 30
# The trimmed share may rise by this much, or double, with no comment.
ORDINARY_RISE = 0.05
# A value whose smoothed share comes to fewer rows than this was seen once.
SEEN_ONCE = 1.5
# The share of a column's cells that are missing may rise by this much with no comment.
ORDINARY_LOSS = 0.1


@dataclass(frozen=True)
class RowCounts:
    """All that is compared of some new rows. Skipped rows are not counted.

    Attributes
    ----------
    by_label : ndarray of shape (1 + n_clusters,)
        The trimmed rows, and then the rows of each cluster.
    n_unseen : ndarray of shape (n_categories,)
        The rows whose value the fit never saw.
    histograms : Histograms
        Of a sample, in the bins of the model's reference. They are empty if it has none.
    n_wild : ndarray of shape (n_described,)
        The rows with a wild value in each column that only describes, as that sample suggests.
    """

    by_label: Array
    n_unseen: Array
    histograms: Histograms
    n_wild: Array

    @classmethod
    def of(
        cls,
        by_label: Array,
        n_unseen: Array,
        schema: Schema,
        reference: Reference | None,
        sample: WeightedRows,
        points: Array | None,
    ) -> Self:
        """From two counts and a sample. Without its `points`, no wild value can be seen."""
        rows = sample.rows
        n_wild = np.zeros(len(schema.described))
        if points is not None and schema.wild_values:
            n_wild = sample.weights @ (wild_distances(schema, points) > 0)
            # Otherwise every number would seem to have moved.
            rows = unmoved_rows(schema, points, rows)
        if reference is None:
            return cls(by_label, n_unseen, Histograms(np.empty(0), np.empty(0)), n_wild)
        return cls(by_label, n_unseen, histograms_of(reference, rows, sample.weights), n_wild)

    @classmethod
    def zeros(cls, model: Model, reference: Reference | None) -> Self:
        """The counts of no rows."""
        n_bins = 0 if reference is None else len(reference.counts)
        n_columns = 0 if reference is None else len(reference.squares)
        return cls(
            by_label=np.zeros(1 + model.n_clusters),
            n_unseen=np.zeros(len(model.schema.categories)),
            histograms=Histograms(np.zeros(n_bins), np.zeros(n_columns)),
            n_wild=np.zeros(len(model.schema.described)),
        )

    @property
    def n_rows(self) -> int:
        """The rows that are trimmed or in a cluster."""
        return int(self.by_label.sum())

    @property
    def n_trimmed(self) -> int:
        """The rows that are trimmed."""
        return int(self.by_label[0])

    @property
    def cluster_sizes(self) -> Array:
        """The rows in each cluster."""
        return self.by_label[1:]

    def __add__(self, other: Self) -> Self:
        return self._from_arrays(*map(np.add, self._arrays(), other._arrays()))

    def flattened(self) -> Array:
        """All the counts in one vector of floats, which can be sent and added up."""
        return np.concatenate(self._arrays(), dtype=float)

    def filled_from(self, vector: Array) -> Self:
        """Counts with the shapes of these, and the values of a `flattened` vector."""
        ends = np.cumsum([len(array) for array in self._arrays()])
        return self._from_arrays(*np.split(vector, ends[:-1]))

    @classmethod
    def _from_arrays(
        cls, by_label: Array, n_unseen: Array, counts: Array, squares: Array, n_wild: Array
    ) -> Self:
        return cls(by_label, n_unseen, Histograms(counts, squares), n_wild)

    def _arrays(self) -> list[Array]:
        return [self.by_label, self.n_unseen, *self.histograms, self.n_wild]


def drift_notes(model: Model, new: RowCounts, is_update: bool = False) -> list[Note]:
    """What to say of new rows. There is no note if they are like the fitted ones."""
    results = [
        _unseen_values(model, new),
        _emptier_columns(model, new),
        _drift(model, new, is_update),
    ]
    return [note for note in results if note is not None]


def column_sentences(model: Model, new: RowCounts) -> list[str]:
    """Only the facts on columns that have moved or hold wild values, with no advice."""
    if new.n_rows < FEWEST_COMPARED:
        return []
    facts = [_moved_columns(model, new), _wild_columns(model, new)]
    return [fact for fact in facts if fact is not None]


def _unseen_values(model: Model, new: RowCounts) -> Note | None:
    listed = []
    for category, n_unseen in zip(model.schema.categories, new.n_unseen.tolist(), strict=True):
        if n_unseen and _are_too_many_unseen(model, category, n_unseen, new.n_rows):
            listed.append(f"{counted(int(n_unseen), 'row')} in {category.name!r}")
    if not listed:
        return None
    return Doubt.of(
        Kind.UNSEEN_VALUES,
        f"Values that the fit never saw were taken as missing: {', '.join(listed)}. ",
        "Check their spelling; only a new fit can use them.",
    )


def _are_too_many_unseen(model: Model, category: Category, n_unseen: float, n_rows: int) -> bool:
    """Unseen values are expected at about the share of those seen once (Good and Turing)."""
    n_fitted = model.counts.n_fitted
    value_shares = category.shares[: len(category.values)]
    n_rare = len(category.pooled) + sum(share * n_fitted < SEEN_ONCE for share in value_shares)
    if not n_rare:
        return True
    n_rows = max(n_rows, 1)
    expected = SampleShares(n_rare / n_fitted, n_fitted)
    return bool(share_changes(expected, SampleShares(n_unseen / n_rows, n_rows)) > 0)


def _emptier_columns(model: Model, new: RowCounts) -> Note | None:
    """Name the columns that lack many more cells than in the fit, which no histogram shows."""
    reference = model.reference
    if reference is None or not len(new.histograms.counts) or new.n_rows < FEWEST_COMPARED:
        return None
    bins = model.prepared("bins", partial(_Bins.of, model.schema, reference))
    n_known = bins.totals(new.histograms)
    # An unseen value is in no bin either, but has a note of its own.
    n_known[bins.n_numbers :] += new.n_unseen
    n_fitted = model.counts.n_fitted
    before = (1 - bins.totals(reference.histograms) / n_fitted).clip(0)
    now = (1 - n_known / new.n_rows).clip(0)
    changes = share_changes(SampleShares(before, n_fitted), SampleShares(now, new.n_rows))
    emptier = _worth_telling(np.where(now > before + ORDINARY_LOSS, changes, 0.0))
    if not emptier:
        return None
    worst = emptier[0]
    up_to = "Up to about" if len(emptier) > 1 else "About"
    return Doubt.of(
        Kind.MISSING_CELLS,
        f"{up_to} {now[worst]:.0%} of the new rows have no value in ",
        f"{_places(model, reference, emptier)}, against {before[worst]:.0%} in the fit. ",
        "They were labelled by their other columns. Check how the data was exported.",
    )


def _drift(model: Model, new: RowCounts, is_update: bool) -> Note | None:
    if new.n_rows < FEWEST_COMPARED:
        return None
    trimming = _more_trimmed(model, new)
    facts = [trimming, _moved_columns(model, new), _moved_clusters(model, new)]
    if not any(facts):
        return None
    facts.append(_wild_columns(model, new))
    remedy = Message(
        "Check the units and the choice of rows. If the data has drifted, fit it with ",
        Parameter("init"),
        " set to this model: such a warm start keeps the clusters' numbers.",
    )
    if trimming and not is_update:
        remedy = Message(
            remedy, " Or use ", Parameter("trim", False), " to give every row its nearest cluster."
        )
    return Doubt.of(Kind.DRIFT, " ".join(fact for fact in facts if fact), " ", remedy)


def ordinary_trimming(model: Model) -> float:
    """The share of new rows that may be trimmed with no comment.

    A fit suits its own rows better than fresh ones, so this is higher than the fit's share. It lies
    at most halfway to 1, so that it can still be passed.
    """
    before = model.cut.n_trimmed / model.counts.n_fitted
    return min(before + max(before, ORDINARY_RISE), (1 + before) / 2)


def _more_trimmed(model: Model, new: RowCounts) -> str | None:
    n_fitted = model.counts.n_fitted
    before = model.cut.n_trimmed / n_fitted
    now = new.n_trimmed / new.n_rows
    ordinary = ordinary_trimming(model)
    if now <= ordinary:
        return None
    if share_changes(SampleShares(ordinary, n_fitted), SampleShares(now, new.n_rows)) <= 0:
        return None
    return (
        f"{new.n_trimmed:,} of {new.n_rows:,} rows were trimmed ({now:.1%}), "
        f"against {before:.1%} in the fit."
    )


def _wild_columns(model: Model, new: RowCounts) -> str | None:
    """A likely cause of other changes. It is no change alone, as the fit has not counted these."""
    schema = model.schema
    are_many = new.n_wild > ORDINARY_RISE * new.n_rows
    if not model.parameters.may_trim or not are_many.any():
        return None
    names = schema.columns
    wild = [names[a] for a in np.array(list(schema.described))[are_many]]
    return f"Many rows count as outliers for a wild value in {quoted_columns(wild)}."


def _moved_columns(model: Model, new: RowCounts) -> str | None:
    reference = model.reference
    if reference is None or not len(reference.counts):
        return None
    bins = model.prepared("bins", partial(_Bins.of, model.schema, reference))
    before = model.prepared("fitted shares", partial(bins.shares, reference.histograms))
    changes = share_changes(before, bins.shares(new.histograms))
    largest_effects = np.maximum.reduceat(np.abs(changes), bins.first_of_column)
    moved = _worth_telling(largest_effects)
    if not moved:
        return None
    return f"The new rows differ from the fitted ones in {_places(model, reference, moved)}."


class _Bins(NamedTuple):
    """Where each column's bins lie in the histograms. The columns of numbers come first."""

    n_numbers: int
    column_of_bin: Array
    first_of_column: Array

    @classmethod
    def of(cls, schema: Schema, reference: Reference) -> Self:
        n_numbers = len(reference.columns)
        widths = [N_BINS] * n_numbers + np.diff(schema.edges).tolist()
        column_of_bin = np.repeat(np.arange(len(widths)), widths)
        return cls(n_numbers, column_of_bin, first_of_column=np.cumsum([0, *widths[:-1]]))

    def totals(self, histograms: Histograms) -> Array:
        """The weight of the rows that have a value, in each column."""
        return np.bincount(self.column_of_bin, histograms.counts)

    def shares(self, histograms: Histograms) -> SampleShares:
        """The share of each number that lies below each edge, and the share of each level."""
        totals = self.totals(histograms)[self.column_of_bin]
        shares = histograms.counts / np.where(totals > 0, totals, 1)
        of_numbers = shares[: N_BINS * self.n_numbers].reshape(self.n_numbers, N_BINS)
        of_numbers[:] = of_numbers.cumsum(axis=1)
        # A weighted sample is as precise as a plain one of (Σw)² / Σw² rows (Kish).
        squares = np.where(histograms.squares > 0, histograms.squares, np.inf)
        return SampleShares(shares, totals**2 / squares[self.column_of_bin])


def _places(model: Model, reference: Reference, moved: list[int]) -> str:
    """Name the columns of the reference that have `moved`. An embedding is named as a whole."""
    schema = model.schema
    features = schema.varying[reference.columns]
    feature_names = schema.columns
    readable = set(readable_columns(model))
    names = []
    for column in moved:
        if column >= len(features):
            names.append(schema.categories[column - len(features)].name)
        elif features[column] in readable:
            names.append(feature_names[features[column]])
    if not names:
        return "the embedding"
    if len(names) < len(moved):
        return f"{quoted_columns(names)}, and in the embedding"
    return quoted_columns(names)


def _moved_clusters(model: Model, new: RowCounts) -> str | None:
    """Compare the clusters' shares of all the rows, the trimmed ones included."""
    # After a fit with weights the sizes say nothing of rows without weights.
    if model.counts.weighted or not new.cluster_sizes.any():
        return None
    sizes = model.cluster_sizes
    n_fitted = model.counts.n_fitted
    before = sizes / n_fitted
    now = new.cluster_sizes / new.n_rows

    # A cluster may lose or gain its part of any ordinary change in trimming.
    of_kept = sizes / sizes.sum()
    if new.n_trimmed:
        expected = now.clip(of_kept * (1 - ordinary_trimming(model)), of_kept)
    else:
        # If trimming was turned off, any cluster may have gained the rows that the fit trimmed.
        expected = now.clip(before, (sizes + model.cut.n_trimmed) / n_fitted)
    changes = share_changes(SampleShares(expected, n_fitted), SampleShares(now, new.n_rows))
    moved = _worth_telling(np.abs(changes))
    if not moved:
        return None

    listed = [f"cluster {j} from {before[j]:.1%} to {now[j]:.1%}" for j in moved[:MOST_LISTED]]
    if len(moved) > MOST_LISTED:
        listed.append(f"and {len(moved) - MOST_LISTED:,} more")
    return f"The clusters' shares of all the rows have changed: {', '.join(listed)}."


def _worth_telling(effects: Array) -> list[int]:
    """The positions of the effects that are large enough, with the largest first."""
    (large,) = (effects >= SMALLEST_EFFECT).nonzero()
    return sorted(large.tolist(), key=lambda position: -effects[position])
