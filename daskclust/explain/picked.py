"""The few rows of lowest rank, which are picked in each block and then among the blocks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Self

import numpy as np

from daskclust.execution.chunks import Block, Layout, Numbering
from daskclust.execution.passes import BLOCK_STRIDE
from daskclust.io.readers.judging.prose import LONGEST_TEXT
from daskclust.maths.records import Array
from daskclust.maths.sparse_rows import Rows, SparseRows, stacked
from daskclust.model.schema import Schema

if TYPE_CHECKING:
    import pandas as pd

# One row in this many is sorted, to find a bound on the ranks that spares sorting all of them.
THINNING = 64


@dataclass(frozen=True)
class Picked:
    """The `most` rows of lowest rank in each group, sorted by group and then by rank.

    Attributes
    ----------
    most : int
    groups, ranks, ties : ndarray of shape (n,)
        Among rows of one rank, those with the lowest `ties` come first.
    row_ids : ndarray of shape (n,)
        The block's number times `BLOCK_STRIDE`, plus the row's position in the block.
    values, rows : ndarray of shape (n, ...)
        The model's features as the data holds them, and the rows as the model scores them.
        Sparse rows stay so until they are shown.
    labels, scores : ndarray of shape (n,)
    kept_cells : ndarray of shape (n, n_kept_columns)
    """

    most: int
    groups: Array
    ranks: Array
    ties: Array
    row_ids: Array
    values: Rows
    rows: Rows
    labels: Array
    scores: Array
    kept_cells: Array

    def __add__(self, other: Self) -> Self:
        if not len(other.ranks):
            return self
        theirs = other._arrays()
        joined = {name: stacked([a, theirs[name]]) for name, a in self._arrays().items()}
        both = type(self)(self.most, **joined)
        return both[_lowest(both.groups, both.ranks, both.ties, self.most)]

    def __getitem__(self, positions: Array) -> Self:
        arrays = {name: array[positions] for name, array in self._arrays().items()}
        return type(self)(self.most, **arrays)

    def row_numbers(self, numberings: list[Numbering]) -> Array:
        """The rows' numbers in the whole source, whose blocks have these `numberings`."""
        blocks, positions = np.divmod(self.row_ids, BLOCK_STRIDE)
        pairs = zip(blocks, positions, strict=True)
        return np.array([numberings[block][position] for block, position in pairs], int)

    def _arrays(self) -> dict[str, Array]:
        names = [field.name for field in fields(self) if field.name != "most"]
        return {name: getattr(self, name) for name in names}


@dataclass(frozen=True)
class Ranking:
    """Which of a block's rows to pick: the `most` of lowest rank among the eligible ones."""

    is_eligible: Array
    ranks: Array
    most: int
    by_cluster: bool = False  # If true, each cluster has its own `most` rows.
    later_first: bool = False  # If true, a tie goes to the later row.

    def positions(self, groups: Array) -> Array:
        """The positions of the rows to pick from each of these groups, by group and by rank."""
        if not self.most:
            return np.empty(0, int)
        candidates = _candidates(self.is_eligible, groups, self.ranks, self.most)
        best = _lowest(groups[candidates], self.ranks[candidates], self.ties(candidates), self.most)
        return candidates[best]

    def ties(self, positions: Array) -> Array:
        """Numbers of which the lowest comes first, among rows of one rank."""
        return -positions if self.later_first else positions


# This ranking picks nothing, and costs nothing however long the block is.
NO_ROWS = Ranking(is_eligible=np.zeros(0, bool), ranks=np.zeros(0), most=0)


@dataclass(frozen=True)
class LabelledBlock:
    """A block with its number, and with the label and the score of each of its rows."""

    data: Block
    number: int
    layout: Layout
    # Takes the model's features from the values that the layout reads.
    features_of: Callable[[Array], Array]
    row_width: int
    labels: Array
    scores: Array

    @property
    def first_row_id(self) -> int:
        """What a row's position is added to, to tell it from the rows of all other blocks."""
        return self.number * BLOCK_STRIDE

    def pick(self, ranking: Ranking, kept: Sequence[str] = (), as_text: bool = False) -> Picked:
        """The rows that come first in `ranking`, with their cells in the `kept` columns."""
        ranks = ranking.ranks
        groups = self.labels if ranking.by_cluster else np.zeros(len(ranks), np.int8)
        positions = ranking.positions(groups)
        row_ids = self.first_row_id + positions
        taken = self.layout.take(self.data, positions)
        values, rows = self._values_and_rows(taken)
        return Picked(
            most=ranking.most,
            groups=groups[positions],
            ranks=ranks[positions],
            ties=ranking.ties(row_ids),
            row_ids=row_ids,
            values=values,
            rows=rows,
            labels=self.labels[positions],
            scores=self.scores[positions],
            kept_cells=_kept_cells(taken, len(positions), kept, as_text),
        )

    def _values_and_rows(self, taken: Block) -> tuple[Array, Array]:
        # The empty arrays give the results their shapes if no row was taken.
        layout = self.layout
        values: list[Rows] = [np.empty((0, layout.n_columns), layout.dtype)]
        rows: list[Rows] = [np.empty((0, self.row_width), layout.row_dtype)]
        if layout.stays_sparse:
            values = [SparseRows.of(values[0])]
            rows = values.copy()
        for chunk in self.layout.chunks(taken, None, Numbering((0,))):
            values.append(chunk.raw)
            rows.append(chunk.values)
        return self.features_of(stacked(values)), stacked(rows)


def shows_features(schema: Schema, layout: Layout) -> bool:
    """Whether a table of picked rows has the model's numbers.

    Wide sparse rows would have to be made dense, and their axes are none of the user's columns.
    """
    return not layout.is_wide_sparse and schema.projection is None


def table_of_rows(
    labels: Array, row_numbers: Array, scores: Array, inputs: "pd.DataFrame"
) -> "pd.DataFrame":
    """Each row's cluster, number and score, and then its `inputs`, renamed if they clash."""
    import pandas as pd

    results = pd.DataFrame({"cluster": labels, "row": row_numbers, "score": scores})
    inputs = inputs.rename(columns={name: f"input_{name}" for name in results})
    return pd.concat([results, inputs], axis=1)


def as_texts(values: "pd.Series | pd.Index") -> list[str]:
    """Kept values as short text. A missing one is empty."""
    pairs = zip(values, values.isna(), strict=True)
    return ["" if is_missing else str(value)[:LONGEST_TEXT] for value, is_missing in pairs]


def _kept_cells(taken: Block, n_rows: int, kept: Sequence[str], as_text: bool) -> Array:
    cells = np.empty((n_rows, len(kept)), object)
    if n_rows:
        for i, name in enumerate(kept):
            cells[:, i] = as_texts(taken[name]) if as_text else taken[name].to_numpy(object)
    return cells


def _lowest(groups: Array, ranks: Array, ties: Array, most: int) -> Array:
    """The positions of the `most` rows of lowest rank in each group, in the order of `Picked`."""
    order = np.lexsort((ties, ranks, groups))
    return order[_places_in_groups(groups[order]) < most]


def _candidates(is_eligible: Array, groups: Array, ranks: Array, most: int) -> Array:
    """The positions of a few eligible rows, among which are all that `_lowest` would find.

    If `most` rows of a thinned group rank at r or lower, no row of that group above r is wanted.
    """
    thinned = THINNING * np.flatnonzero(is_eligible[::THINNING])
    thinned = thinned[_lowest(groups[thinned], ranks[thinned], thinned, most)]
    last_wanted = thinned[_places_in_groups(groups[thinned]) == most - 1]
    if not len(last_wanted):
        return np.flatnonzero(is_eligible)

    bounds = np.full(groups.max() + 1, np.inf)
    bounds[groups[last_wanted]] = ranks[last_wanted]
    if len(bounds) > 1:
        # A row with a negative group is not eligible, so any bound will do for it.
        bounds = bounds.take(groups, mode="clip")
    return np.flatnonzero(is_eligible & (ranks <= bounds))


def _places_in_groups(sorted_groups: Array) -> Array:
    """For each row, the number of rows that come before it in its group."""
    return np.arange(len(sorted_groups)) - np.searchsorted(sorted_groups, sorted_groups)
