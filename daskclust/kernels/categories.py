"""Categories: from their keys to codes, and the scorer that adds their losses to the numbers'.

A *key* is a float64 that stands for one value of a category. A *level* is a value that the model
knows, and a *code* is the number of a level. The codes of all the categories count on from each
other, through L levels in all. The code L is a missing cell, and L + 1 a value that the fit never
saw. Neither has a loss.

A row holds its p numbers and then one code for each category. Its loss in cluster j is

    the loss of its numbers  +  Σ over its codes of table[j, code].
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from daskclust.kernels.decide import LOWEST, RowResults
from daskclust.kernels.diagonal_screen import DiagonalScreen
from daskclust.kernels.factors import FactorScorer
from daskclust.kernels.jit import frozen, inlined, kernel
from daskclust.kernels.missing_cells import CellScorer, PartialScorer, count_cells
from daskclust.kernels.scorer import Assignment, RowNumbers, Scorer, check_labels
from daskclust.kernels.tables import LossTable, TableScorer
from daskclust.kernels.tile_table import Codes
from daskclust.kernels.tiles import TileScorer
from daskclust.maths.records import Array, Moments

# `interleave` fills this many rows, column by column, while they are in cache.
INTERLEAVED_ROWS = 64
# A hash table has at least this many places for each key, so that few keys collide.
PLACES_PER_KEY = 8
# The code in a free place of a hash table.
FREE = -1.0


# From keys to codes


@kernel
def interleave(numbers: Array, codes: Array, starts: Array, keys: Array, values: Array) -> None:
    """Put columns of numbers and of categories together as rows, with a key for each category.

    Parameters
    ----------
    numbers : ndarray of shape (p, n)
    codes : ndarray of shape (categories, n)
        Each cell's place among the keys of its own category.
    starts : ndarray of shape (categories,)
        Where each category's keys begin in `keys`.
    keys : ndarray
    values : ndarray of shape (n, p + categories)
        Receives the rows.
    """
    p = len(numbers)
    for start in range(0, len(values), INTERLEAVED_ROWS):
        stop = min(start + INTERLEAVED_ROWS, len(values))
        for d in range(p):
            for i in range(start, stop):
                values[i, d] = numbers[d, i]
        for category in range(len(codes)):
            for i in range(start, stop):
                values[i, p + category] = keys[starts[category] + codes[category, i]]


class Lookup(NamedTuple):
    """A hash table, with linear probing, from a category's number and a key to a code."""

    words: Array  # The hash of the entry in each place.
    codes: Array  # The code in each place, or FREE.

    @classmethod
    def of(cls, categories: Array, keys: Array, codes: Array) -> Self:
        """The table whose entries have these three fields."""
        n_places = 2 ** int(PLACES_PER_KEY * len(keys)).bit_length()
        table = cls(np.zeros(n_places, np.uint64), np.full(n_places, FREE))
        # Adding zero turns -0.0 into 0.0, whose bits differ.
        key_bits = (keys + 0.0).view(np.uint64)
        _insert(categories, key_bits, codes.astype(float), table)
        return table

    def encode(self, points: Array, numbers: Array, categories: Array, n_levels: int) -> Array:
        """Rows of numbers and codes, from the columns `numbers` and `categories` of `points`.

        If there are no numbers, each row begins with a 0 in their place.
        """
        points = frozen(np.asarray(points, float))
        rows = np.empty((len(points), max(len(numbers), 1) + len(categories)))
        table = Lookup(frozen(self.words), frozen(self.codes))
        _encode(points, points.view(np.uint64), numbers, categories, table, n_levels, rows)
        return rows


@inlined
def _hash(category: int, key_bits: np.uint64) -> np.uint64:
    """The word that stands for a key. Within a category, no two keys have the same."""
    folded = key_bits ^ (key_bits >> np.uint64(32))
    return folded * np.uint64(0x9E3779B97F4A7C15) + np.uint64(category << 40)


@inlined
def _place_of(word: np.uint64, table: Lookup) -> np.uint64:
    """The place that holds a word, or else the free place where it belongs."""
    # The number of places is a power of two, so this mask takes a remainder.
    mask = np.uint64(len(table.words) - 1)
    place = (word >> np.uint64(40)) & mask
    while table.codes[place] != FREE and table.words[place] != word:
        place = (place + np.uint64(1)) & mask
    return place


@kernel
def _insert(categories: Array, key_bits: Array, codes: Array, table: Lookup) -> None:
    for entry in range(len(key_bits)):
        word = _hash(categories[entry], key_bits[entry])
        place = _place_of(word, table)
        table.words[place] = word
        table.codes[place] = codes[entry]


@kernel
def _encode(
    points: Array,
    point_bits: Array,
    number_columns: Array,
    category_columns: Array,
    table: Lookup,
    n_levels: int,
    rows: Array,
) -> None:
    p = rows.shape[1] - len(category_columns)
    for i in range(len(points)):
        rows[i, 0] = 0.0
        for d in range(len(number_columns)):
            rows[i, d] = points[i, number_columns[d]]
        for category in range(len(category_columns)):
            column = category_columns[category]
            key = points[i, column]
            # The key -0.0 is looked up as 0.0.
            key_bits = np.uint64(0) if key == 0 else point_bits[i, column]
            code = table.codes[_place_of(_hash(category, key_bits), table)]
            if code == FREE:
                code = n_levels + 1 if np.isfinite(key) else n_levels
            rows[i, p + category] = code


# Scores and sums


@dataclass(frozen=True)
class MixedScorer(LossTable):
    """Clusters of rows that have numbers and codes. See `Scorer` for what each method does.

    The `sums` of its moments have the shape (m, k, p + L), and end with the weight of each level.

    Attributes
    ----------
    table : ndarray of shape (m, k, L + 2)
        The loss of each code.
    p : int
        The columns that hold numbers.
    numbers : Scorer
        It scores and sums those columns. Rows that lack some of them count only if it is a
        `PartialScorer`.
    usual_loss : float
        What the numbers of a complete row usually lose, beyond the loss at the cluster's centre.
    screen : DiagonalScreen or None
        If there is one model, this may find its best clusters sooner than a table does.
    """

    table: Array
    p: int
    numbers: Scorer
    usual_loss: float
    screen: DiagonalScreen | None = None

    @property
    def complete(self) -> TableScorer | TileScorer:
        """What finds the losses of complete numbers."""
        scorer = self.numbers.complete if isinstance(self.numbers, PartialScorer) else self.numbers
        assert isinstance(scorer, TableScorer | TileScorer)
        return scorer

    @property
    def cells(self) -> CellScorer | None:
        """What finds the losses of rows that lack some numbers, unless those rows are skipped."""
        return self.numbers.cells if isinstance(self.numbers, PartialScorer) else None

    def screened(self) -> Self:
        """This scorer, with a screen if its clusters suit one."""
        if not isinstance(self.complete, FactorScorer):
            return self
        clusters = self.complete.diagonal_clusters()
        if clusters is None:
            return self
        takes_missing = self.cells is not None
        clusters = clusters._replace(code_losses=self.table[0], takes_missing=takes_missing)
        return replace(self, screen=DiagonalScreen.of(clusters))

    def part(self, which: slice) -> Self:
        return replace(
            self,
            constants=self.constants[which],
            table=self.table[which],
            numbers=self.numbers.part(which),
        )

    def unusable(self, X: Array) -> Array:
        required = X if self.cells is None else X[:, self.p :]
        return np.asarray(np.isnan(required).any(axis=1))

    def assign_model(self, X: Array, model: int, results: RowResults) -> int:
        incomplete = self._incomplete_rows(X[:, : self.p])
        if self.screen is None or results.margins.size:
            n_ties = self._assign_by(self.complete, X, model, results)
            n_ties += self._assign_incomplete(X, incomplete, model, results)
        else:
            n_ties = self.screen.assign(X, results)
        if len(incomplete):
            corrections = self._score_corrections(X[incomplete, : self.p], model)
            results.scores[incomplete] = np.fmax(results.scores[incomplete] + corrections, LOWEST)
        return n_ties

    @np.errstate(over="ignore", invalid="ignore")
    def accumulate(
        self,
        X: Array,
        row_numbers: RowNumbers,
        assignment: Assignment,
        kept: Array,
        n_trimmed: Array,
    ) -> Moments:
        m, k, n_codes = self.table.shape
        check_labels(assignment.labels, kept, k)
        numbers = self._numbers_of(X)
        incomplete = self._incomplete_rows(numbers)

        objective_terms = assignment.scores
        kept_with_numbers = kept
        sizes_without_numbers = np.zeros((m, k))
        if len(incomplete):
            # The corrections only serve to rank rows, and are no part of the objective.
            objective_terms = objective_terms.copy()
            for model in range(m):
                corrections = self._score_corrections(numbers[incomplete], model)
                objective_terms[model, incomplete] -= corrections
            # The scorer of the numbers cannot sum a row that has none, so it is counted here.
            without = incomplete[count_cells(numbers[incomplete]) == 0]
            kept_with_numbers = kept.copy()
            kept_with_numbers[:, without] = 0
            clusters = np.arange(m)[:, None], assignment.labels[:, without].clip(0)
            np.add.at(sizes_without_numbers, clusters, kept[:, without])

        moments = self.numbers.accumulate(
            numbers, row_numbers, assignment, kept_with_numbers, n_trimmed
        )
        code_weights = np.zeros(self.table.shape)
        objective = np.zeros(m)
        _sum_codes(
            frozen(X),
            self.p,
            frozen(assignment.labels),
            frozen(objective_terms),
            frozen(assignment.shares),
            frozen(kept),
            code_weights,
            objective,
        )
        n_levels = n_codes - 2
        return replace(
            moments,
            sizes=moments.sizes + sizes_without_numbers,
            sums=np.concatenate([moments.sums, code_weights[:, :, :n_levels]], axis=2),
            objective=objective + moments.missing_part,
        )

    def completed(self, X: Array, labels: Array) -> Array:
        X = X.astype(float)
        # A row with no number at all has a cluster here, though `self.numbers` would skip it.
        incomplete = self._incomplete_rows(X[:, : self.p])
        if self.cells is not None and len(incomplete):
            numbers = X[incomplete, : self.p]
            X[incomplete, : self.p] = self.cells.completed(numbers, labels[incomplete])
        return X

    def _numbers_of(self, X: Array) -> Array:
        return np.ascontiguousarray(X[:, : self.p])

    def _incomplete_rows(self, numbers: Array) -> Array:
        """The positions of the rows that lack some or all of their numbers, if such rows count."""
        if self.cells is None:
            return np.empty(0, int)
        return np.flatnonzero(count_cells(numbers) < self.p)

    def _assign_by(
        self, scorer: TableScorer | TileScorer, X: Array, model: int, results: RowResults
    ) -> int:
        """Assign rows with one of the scorers of numbers. Returns the rows that tie."""
        codes = Codes.of(X, self.p, self.table[model])
        return scorer.assign_with_codes(frozen(self._numbers_of(X)), model, codes, results)

    def _assign_incomplete(
        self, X: Array, incomplete: Array, model: int, results: RowResults
    ) -> int:
        """Overwrite the results of the rows at the positions `incomplete`, and count their ties."""
        if self.cells is None or not len(incomplete):
            return 0
        by_cells = results.room_for(len(incomplete))
        n_ties = self._assign_by(self.cells, X.take(incomplete, axis=0), model, by_cells)
        results.put(incomplete, by_cells)
        return n_ties

    @np.errstate(over="ignore", invalid="ignore")
    def _score_corrections(self, numbers: Array, model: int) -> Array:
        """What makes the scores of rows that lack numbers comparable with those of complete rows.

        It takes away the least loss of a row's numbers, and puts in its place that of complete
        numbers that are as unlikely. A row with no number at all gets the usual loss.
        """
        assert self.cells is not None
        comparable, least_losses = self.cells.scores_and_least_losses(numbers, model)
        usual = -self.constants[model].min() - self.usual_loss
        return np.where(np.isnan(comparable), usual, comparable) + least_losses


@kernel
def _sum_codes(
    X: Array,
    p: int,
    labels: Array,
    objective_terms: Array,
    shares: Array,
    kept: Array,
    code_weights: Array,
    objective: Array,
) -> None:
    """Sum each model's objective, and the weight of each code in each cluster."""
    soft = shares.shape[2] > 0
    for model in range(len(labels)):
        for i in range(len(X)):
            weight = kept[model, i]
            if not weight > 0:
                continue
            objective[model] += weight * objective_terms[model, i]
            if soft:
                for j in range(shares.shape[2]):
                    shared_weight = weight * shares[model, i, j]
                    if shared_weight > 0:
                        _add_codes(X[i], p, shared_weight, code_weights[model, j])
            else:
                _add_codes(X[i], p, weight, code_weights[model, labels[model, i]])


@inlined
def _add_codes(row: Array, p: int, weight: float, code_weights: Array) -> None:
    for d in range(p, len(row)):
        code_weights[np.uint32(row[d])] += weight
