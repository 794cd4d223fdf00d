"""Categories: from their keys to codes, and the back end that adds their losses to those of the numbers.

A row holds its numbers and then one code for each category. The codes of all the categories count on from each
other, through L levels in all. The code L is a gap, and L + 1 a value that the fit never saw; neither has a loss.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from daskclust.kernels.decide import LANES, LOWEST
from daskclust.kernels.gaps import CellScorer, count_cells
from daskclust.kernels.jit import frozen, inlined, kernel
from daskclust.kernels.scorer import Assignment, Scorer
from daskclust.kernels.tables import LossTable
from daskclust.maths.records import Array, Moments

STRIP_ROWS = 2**13  # that are scored and summed while they are in cache


class Lookup(NamedTuple):
    """A hash table from a category's number and a key, to a code."""

    words: Array
    codes: Array  # -1 in a free place

    @classmethod
    def of(cls, categories: Array, keys: Array, codes: Array) -> Self:
        size = 2 ** int(8 * len(keys)).bit_length()
        table = cls(np.zeros(size, np.uint64), np.full(size, -1.0))
        _insert(categories, (keys + 0.0).view(np.uint64), codes.astype(float), *table)
        return table

    def encode(self, points: Array, numbers: Array, categories: Array, n_levels: int) -> Array:
        """Rows from the columns `numbers` and `categories` of `points`. With no numbers, they begin with a 0."""
        points, rows = (
            frozen(np.asarray(points, float)),
            np.empty((len(points), max(len(numbers), 1) + len(categories))),
        )
        _encode(
            points, points.view(np.uint64), numbers, categories, *map(frozen, self), n_levels, rows
        )
        return rows


@kernel
def interleave(numbers: Array, codes: Array, starts: Array, keys: Array, values: Array) -> None:
    """Fill rows from columns of `numbers`, and from columns of `codes` into each one's part of `keys`."""
    for first in range(0, len(values), 64):  # few enough rows to stay in cache
        stop = min(first + 64, len(values))
        for a in range(len(numbers)):
            for i in range(first, stop):
                values[i, a] = numbers[a, i]
        for c in range(len(codes)):
            for i in range(first, stop):
                values[i, len(numbers) + c] = keys[starts[c] + codes[c, i]]


@inlined
def _place(category: int, word: Any, words: Array, codes: Array) -> tuple[Any, Any]:
    """Where a key is or belongs, and the word that stands for it there."""
    word = (word ^ (word >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(
        category << 40
    )
    last = np.uint64(len(words) - 1)
    place = (word >> np.uint64(40)) & last
    while codes[place] >= 0 and words[place] != word:
        place = (place + np.uint64(1)) & last
    return place, word


@kernel
def _insert(categories: Array, keys: Array, new: Array, words: Array, codes: Array) -> None:
    for i in range(len(keys)):
        place, word = _place(categories[i], keys[i], words, codes)
        words[place], codes[place] = word, new[i]


@kernel
def _encode(
    points: Array,
    keys: Array,
    numbers: Array,
    categories: Array,
    words: Array,
    codes: Array,
    n_levels: int,
    rows: Array,
) -> None:
    p = rows.shape[1] - len(categories)
    for i in range(len(points)):
        rows[i, 0] = 0.0
        for a in range(len(numbers)):
            rows[i, a] = points[i, numbers[a]]
        for c in range(len(categories)):
            value = points[i, categories[c]]
            code = codes[
                _place(c, keys[i, categories[c]] if value else np.uint64(0), words, codes)[0]
            ]
            rows[i, p + c] = code if code >= 0 else n_levels + np.isfinite(value)


@dataclass(frozen=True)
class MixedScorer(LossTable):
    """Its `sums` (m, k, p + L) end with the weight of each level. See `Scorer` for what each method does."""

    table: Array  # (m, k, L + 2) the loss of each code
    p: int
    numbers: Scorer  # of the first p columns
    # Of each model's complete rows: a table of losses, or else a scorer that has each cluster as a model of its own.
    singles: tuple[Scorer, ...]
    cells: CellScorer | None  # for rows that lack some numbers, if those count
    usual_loss: float  # of a complete row, beyond that of its cluster's centre

    def part(self, which: slice) -> Self:
        parts: dict[str, Any] = {
            "numbers": self.numbers.part(which),
            "cells": self.cells and self.cells.part(which),
        }
        return replace(
            self,
            constants=self.constants[which],
            table=self.table[which],
            singles=self.singles[which],
            **parts,
        )

    def unusable(self, X: Array) -> Array:
        return np.asarray(np.isnan(X[:, self.p :] if self.cells else X).any(axis=1))

    def strip_rows(self, X: Array) -> int:
        return min(STRIP_ROWS, super().strip_rows(X))

    def fill_losses(self, X: Array, model: int, losses: Array) -> None:
        numbers = self._numbers(X)
        if isinstance(complete := self.singles[model], LossTable):
            complete.fill_losses(frozen(numbers), 0, losses)
        else:
            np.negative(complete.assign(numbers).scores, out=losses[:, : len(X)])
        if len(at := self._incomplete(numbers)):
            losses[:, at] = self._partial_losses(numbers[at], model)
        _add_losses(X, self.p, frozen(self.table[model]), losses)

    def decide(self, X: Array, model: int, losses: Array, results: list[Array]) -> int:
        ties = super().decide(X, model, losses, results)
        if self.cells and len(at := self._incomplete(numbers := self._numbers(X))):
            results[1][at] = np.fmax(results[1][at] + self._for_lacking(numbers[at], model), LOWEST)
        return ties

    @np.errstate(over="ignore", invalid="ignore")
    def accumulate(
        self, X: Array, row_numbers: Any, found: Assignment, kept: Array, n_trimmed: Array
    ) -> Moments:
        numbers, scores, (m, k, n_codes) = self._numbers(X), found.scores, self.table.shape
        with_numbers, without = kept, np.zeros((m, k))
        if len(at := self._incomplete(numbers)):
            scores, with_numbers, none = (
                scores.copy(),
                kept.copy(),
                at[count_cells(numbers[at]) == 0],
            )
            scores[:, at] -= [self._for_lacking(numbers[at], model) for model in range(m)]
            with_numbers[:, none] = 0
            np.add.at(
                without, (np.arange(m)[:, None], found.labels[:, none].clip(0)), kept[:, none]
            )
        moments = self.numbers.accumulate(numbers, row_numbers, found, with_numbers, n_trimmed)
        counts, objective = np.zeros(self.table.shape), np.zeros(m)
        _count(
            frozen(X),
            self.p,
            *map(frozen, (found.labels, scores, found.shares, kept)),
            counts,
            objective,
        )
        sums = np.concatenate([moments.sums, counts[:, :, : n_codes - 2]], axis=2)
        return replace(
            moments,
            sizes=moments.sizes + without,
            sums=sums,
            objective=objective + moments.missing_part,
        )

    def completed(self, X: Array, labels: Array) -> Array:
        X = X.astype(float)
        # A row with no number at all has a cluster here, though the scorer of the numbers would skip it.
        if self.cells and len(at := self._incomplete(numbers := self._numbers(X))):
            X[at, : self.p] = self.cells.completed(numbers[at], labels[at])
        return X

    def _numbers(self, X: Array) -> Array:
        return np.ascontiguousarray(X[:, : self.p])

    def _incomplete(self, numbers: Array) -> Array:
        return np.flatnonzero(count_cells(numbers) < self.p) if self.cells else np.empty(0, int)

    def _partial_losses(self, numbers: Array, model: int) -> Array:
        assert self.cells is not None
        losses = np.empty((self.table.shape[1], (len(numbers) // LANES + 1) * LANES))
        self.cells.fill_losses(frozen(numbers), model, losses)
        return losses[:, : len(numbers)]

    @np.errstate(over="ignore", invalid="ignore")
    def _for_lacking(self, numbers: Array, model: int) -> Array:
        """What makes the scores of rows that lack numbers comparable with those of complete rows."""
        assert self.cells is not None
        alike = (
            replace(self.cells.part(slice(model, model + 1)), soft=False).assign(numbers).scores[0]
        )
        usual = -self.constants[model].min() - self.usual_loss
        return np.where(np.isnan(alike), usual, alike) + self._partial_losses(numbers, model).min(
            axis=0
        )


@kernel
def _add_losses(X: Array, p: int, table: Array, losses: Array) -> None:
    """A row with no codes is skipped, and its losses become NaN."""
    for i in range(len(X)):
        for j in range(len(table)):
            loss = losses[j, i] if X[i, p] >= 0 else np.nan
            for c in range(p, X.shape[1] if X[i, p] >= 0 else p):
                loss += table[j, np.uint32(X[i, c])]
            losses[j, i] = loss


@kernel
def _count(
    X: Array,
    p: int,
    labels: Array,
    scores: Array,
    shares: Array,
    kept: Array,
    counts: Array,
    objective: Array,
) -> None:
    for m in range(len(labels)):
        for i in range(len(X)):
            weight = kept[m, i]
            if weight > 0:
                objective[m] += weight * scores[m, i]
                first = 0 if shares.shape[2] else np.int64(labels[m, i])
                for j in range(first, first + max(shares.shape[2], 1)):
                    part = weight * shares[m, i, j] if shares.shape[2] else weight
                    for c in range(p, X.shape[1] if part > 0 else p):
                        counts[m, j, np.uint32(X[i, c])] += part
