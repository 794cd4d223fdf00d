"""Tell whether one column holds numbers, a category or text, from the cells seen so far."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from daskclust.common.limits import MOST_VALUES
from daskclust.common.messages import Parameter
from daskclust.io.readers.judging.bad_cells import BlockPlace, Cell, not_numbers
from daskclust.io.readers.tables.cells import (
    Notation,
    any_match,
    are_answers,
    are_bounds,
    as_category,
    first_true,
    kind_of_text,
    may_hold_numbers,
    parse,
)
from daskclust.io.readers.wording import refusal

# Cells of these kinds are read as numbers.
_NUMERIC_KINDS = {"number", "infinity", "boolean"}
# A column that is no column of numbers for one of these reasons may still be a category.
TEXT_REASONS = ("text", "mostly text", "numbers as text")
# Marks for missing values are few, so this many different words are no such marks.
_MANY_WORDS = 10
# Digits among more than this many times as many words are names too.
_WORDS_PER_NUMBER = 4
# Numbers beside words are the points of a scale only if they are whole, and at most this many.
_MOST_POINTS = 30
# Words that are rarer than this among numbers are mistakes.
_LEAST_WORD_SHARE = 0.01
# These codes would change as numbers: 007 would be 7, and 16 digits would be rounded.
_FRAGILE_CODE = r"^0\d|^\d{16}"


class ColumnForms(NamedTuple):
    """Some cells as numbers and as a category. Either is None if the column cannot be that."""

    numbers: pa.Array | None
    category: pa.Array | None


@dataclass
class Column:
    """What is known of one column, over all of a table's files.

    Its methods raise as soon as it can neither be read nor be left out in silence.

    Attributes
    ----------
    name : str
        The column's name.
    is_named : bool
        Whether the user named the features, so that it cannot be left out.
    is_listed : bool
        Whether the user listed it as a category.
    may_be_category : bool
        Whether nothing has ruled that out yet. It stays true for a listed column.
    reason_to_leave_out : str or None
        Why it is not taken for numbers, whatever its cells are.
    kinds : dict
        The first cell of each kind that has been seen: "number", "text", "date" and so on.
    counts : Counter
        How often each value has occurred, while it may be a category.
    words : list of str
        The counted values that are no numbers, if it holds numbers too.
    may_be_boolean : bool
        Whether it has held nothing but true and false.
    """

    name: str
    is_named: bool
    is_listed: bool
    may_be_category: bool
    reason_to_leave_out: str | None = None
    kinds: dict[str, Cell] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    words: list[str] = field(default_factory=list)
    may_be_boolean: bool = True

    @property
    def is_text(self) -> bool:
        """Whether any cell has been something other than a number."""
        return not self.kinds.keys() <= _NUMERIC_KINDS

    @property
    def has_numbers(self) -> bool:
        """Whether any cell has been a finite number."""
        return "number" in self.kinds

    @property
    def other_kind(self) -> str | None:
        """The first kind of cell that was not a number."""
        return next((kind for kind in self.kinds if kind not in _NUMERIC_KINDS), None)

    def note_type(self, kind: str, cell: Cell, is_boolean: bool = False) -> None:
        """Record the kind of the column in a file that stores types."""
        self.kinds.setdefault(kind, cell)
        if not is_boolean:
            self.may_be_boolean = False
        if kind != "text":
            self._rule_out_category()
        if self.is_listed and kind not in ("number", "text", "date"):
            raise refusal(
                f"{cell}: column {self.name!r} holds {kind} values, which ",
                Parameter("categorical"),
                " cannot take.",
            )
        if not self.may_be_category:
            self.check_readable()

    def read_cells(
        self, cells: pa.Array, notation: Notation, place: BlockPlace, typed: bool
    ) -> ColumnForms:
        """Record what some cells of text are, and convert them. `typed` is as for `as_category`."""
        distinct = cells.dictionary if pa.types.is_dictionary(cells.type) else cells
        numbers = None
        # Known text is parsed only to find the first number in it.
        if not self.is_text or (not self.has_numbers and may_hold_numbers(distinct)):
            numbers = self._parse(cells.cast(pa.string()), notation, place)
        if self.is_listed and any_match(distinct, _FRAGILE_CODE):
            self.reason_to_leave_out = "numbers as text"
        category = self.count_values(cells, notation, typed)
        if not self.may_be_category:
            self.check_readable()
        return ColumnForms(None if self.is_text else numbers, category)

    def count_values(self, cells: pa.Array, notation: Notation, typed: bool) -> pa.Array | None:
        """While the column may be a category, count the values of some cells and encode them."""
        if not self.may_be_category:
            return None
        category = as_category(cells, notation, typed)
        n_known = len(self.counts)
        if not self.is_listed and n_known <= MOST_VALUES:
            self.counts.update(_value_counts(category))
        if self.has_numbers and len(self.counts) > n_known:
            self._separate_words(notation)
        # Text that the user named is a category however many values it has.
        has_limit = self.has_numbers or not self.is_named
        has_too_many = has_limit and len(self.counts) > MOST_VALUES
        if has_too_many or self.kinds.keys() - _NUMERIC_KINDS - {"text"}:
            self._rule_out_category()
        return category

    def check_readable(self) -> None:
        """Raise if a column that is no category seems meant as numbers, but holds other things."""
        bad_kind = self.other_kind
        if bad_kind is None and self.has_numbers and "boolean" in self.kinds:
            bad_kind = "boolean"
        if bad_kind is None:
            return
        if self.is_named or self.has_numbers or bad_kind == "formatted":
            raise not_numbers(self.name, bad_kind, self.kinds[bad_kind], self.kinds.get("number"))

    def is_category(self, n_files: int) -> bool:
        """Tell whether the column is a category, once all the table's files have been seen."""
        reason = self.reason_to_leave_out
        holds_text = self.is_text or reason in TEXT_REASONS
        if not (holds_text and self.may_be_category):
            return False
        if self.is_listed:
            return True
        if reason is None and self.has_numbers:
            return self._is_scale(n_files)
        if reason is None or reason in TEXT_REASONS:
            return bool(self.counts) or self.is_named
        return False

    def _parse(self, cells: pa.Array, notation: Notation, place: BlockPlace) -> pa.Array:
        values, masks = parse(cells, notation)
        may_be_text = self.may_be_category or not self.is_named
        if may_be_text and _are_names_with_digits(cells, masks):
            self.reason_to_leave_out = "mostly text"
            del masks["number"]
        self._note_new_kinds(cells, masks, place)
        if "number" in masks:
            self.may_be_boolean = False
            if self.may_be_category and not _are_points_of_a_scale(values):
                self._rule_out_category()
        return values

    def _note_new_kinds(
        self, cells: pa.Array, masks: Mapping[str, pa.Array], place: BlockPlace
    ) -> None:
        was_text = self.is_text
        for kind, mask in masks.items():
            if kind in self.kinds or (kind == "text" and was_text):
                continue
            if kind == "text":
                kind = kind_of_text(cells.filter(mask))
            position = first_true(mask)
            if position is not None:
                self.kinds.setdefault(kind, place.cell(position, cells[position].as_py()))

    def _separate_words(self, notation: Notation) -> None:
        """Tell the words among the counted values from the numbers."""
        distinct = pa.array(list(self.counts), pa.string())
        numbers, masks = parse(distinct, notation)
        self.words = distinct.filter(masks["text"]).to_pylist() if "text" in masks else []
        if not _are_points_of_a_scale(numbers):
            self._rule_out_category()

    def _is_scale(self, n_files: int) -> bool:
        """Tell whether words beside numbers are answers, as in 1, 2, "3+", and not mistakes."""
        words = pa.array(self.words, pa.string())
        if are_bounds(words):
            return True
        n_cells = self.counts.total()
        n_word_cells = sum(self.counts[word] for word in self.words)
        # A row of units comes once in each file, and the names come again where files were joined.
        may_be_headers = n_word_cells <= n_files or self.name in self.counts
        if may_be_headers or n_word_cells < _LEAST_WORD_SHARE * n_cells:
            return False
        n_number_cells = n_cells - n_word_cells
        n_distinct_numbers = len(self.counts) - len(self.words)
        return n_number_cells >= 2 * n_distinct_numbers and are_answers(words)

    def _rule_out_category(self) -> None:
        if not self.is_listed:
            self.may_be_category = False


def _value_counts(category: pa.DictionaryArray) -> dict[str, int]:
    """Count the values of a category, up to one more than a category may have."""
    counts = np.bincount(category.indices.drop_null().to_numpy())
    codes = np.flatnonzero(counts)[: MOST_VALUES + 1]
    values = category.dictionary.take(codes).to_pylist()
    return dict(zip(values, counts[codes].tolist(), strict=True))


def _are_points_of_a_scale(values: pa.Array) -> bool:
    """Tell whether these numbers are few and whole, as on a scale of answers."""
    numbers = values.to_numpy(zero_copy_only=False)
    finite = numbers[np.isfinite(numbers)]
    are_whole = bool((finite == np.rint(finite)).all())
    return are_whole and len(np.unique(finite)) <= _MOST_POINTS


def _are_names_with_digits(cells: pa.Array, masks: Mapping[str, pa.Array]) -> bool:
    """Tell whether these are names of which a few are only digits, as models of aircraft are."""
    if "number" not in masks or "text" not in masks:
        return False
    words = cells.filter(masks["text"])
    are_mostly_words = len(words) > _WORDS_PER_NUMBER * masks["number"].true_count
    return are_mostly_words and len(words.unique()) >= _MANY_WORDS
