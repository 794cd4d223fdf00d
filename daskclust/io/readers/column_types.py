"""Decide, over all of a table's files, which columns are features."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskclust.common.messages import Parameter
from daskclust.io.locations import Location
from daskclust.io.readers.bad_cells import LISTS_ADVICE, Cell, CellAt, not_numbers
from daskclust.io.readers.cells import (
    Notation,
    are_bounds,
    are_words,
    describe,
    encode,
    may_hold_numbers,
    parse,
)
from daskclust.io.readers.keys import MOST_VALUES, Sample, is_named_as_key
from daskclust.io.readers.options import Options, asker, listing, refusal, repeated

_SAVED_INDEX = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_\d+__|__null_dask_index__")
# Marks for missing values are few, so this many different words are no such marks.
_MANY_WORDS = 10
_NUMERIC = {"number", "infinity", "boolean"}
# Numbers that stand beside words are the points of a scale only if they are whole, and no more than this many.
_MOST_POINTS = 30
# Words that are rarer than this among numbers are mistakes.
_LEAST_WORD_SHARE = 0.01
_TEXT_REASONS = ("text", "mostly text", "numbers as text")


class Chosen(NamedTuple):
    """What becomes of a table's columns."""

    numbers: list[str]
    texts: list[str]
    booleans: list[str]  # among the numbers
    left_out: dict[str, str]


class ColumnTypes:
    """The kinds of cell seen so far in each column. It raises as soon as a column can be neither numbers nor text."""

    def __init__(self, options: Options, hint: str = "") -> None:
        """`hint` is advice for when a file's columns are not the ones expected."""
        listed = tuple(name for name in options.listed if name not in options.exclude)
        if options.columns:
            named = [name for name in options.columns if name not in options.exclude]
            if not named:
                raise refusal("No feature is left after ", Parameter("exclude"), ".")
            weights = [options.weights] if options.weights else []
            options = replace(options, columns=tuple(dict.fromkeys([*named, *listed, *weights])))
        else:
            features = (options.weights, *listed)
            options = replace(
                options, keep=tuple(name for name in options.keep if name not in features)
            )
        self._listed = [name for name in listed if name != options.weights]
        self._options, self._hint = options, hint
        self.sample = Sample()
        self._names: dict[str, None] = {}
        self._files: dict[frozenset[str], Location] = {}
        self._aside: dict[str, str] = {}
        self._kinds: dict[str, dict[str, Cell]] = defaultdict(dict)
        self._n_files = 0
        self._counts: dict[str, Counter[str]] = defaultdict(
            Counter
        )  # of the values of possible categories
        self._no_category = {options.weights}
        self._not_boolean: set[str] = set()
        self._words: dict[
            str, pa.Array
        ] = {}  # the values that are no numbers, in columns that have both

    def enter(
        self, file: Location, names: Sequence[str], aside: Mapping[str, str] | None = None
    ) -> list[str]:
        """Note a file's columns, and return those that may be features. `aside` has reasons why some are not."""
        aside = aside or {}
        options = self._options
        partitions = [name for name in file.partitions if name not in names]
        names = [*names, *partitions]
        present = frozenset(names)
        self._n_files += 1
        named = {"categorical": self._listed, "columns": options.columns, "keep": options.keep}
        for parameter, asked in named.items():
            if absent := [name for name in asked or () if name not in present]:
                raise self._absent(file, absent, parameter, names)
        used = {*(options.columns or names), *options.keep} - set(options.exclude)
        if twice := [name for name in repeated(names) if name in used and name not in aside]:
            raise refusal(
                f"{file}: more than one column is called {listing(twice)}. "
                "Rename them, or name other columns with ",
                Parameter("columns"),
                ".",
            )
        self._files.setdefault(present, file)
        self._names |= dict.fromkeys(names)
        if options.columns:
            return list(options.columns)
        self._aside |= {name: "index" for name in names if _SAVED_INDEX.fullmatch(name)}
        self._aside |= {**aside, **dict.fromkeys(partitions, "partition")}
        self._aside |= dict.fromkeys(options.exclude, "excluded")
        for name in (options.weights or "", *self._listed):
            self._aside.pop(name, None)
        return [name for name in names if name not in self._aside and name not in options.keep]

    def check_excluded(self) -> None:
        """Raise if `exclude` names a column that no file has."""
        absent = [name for name in self._options.exclude if name not in self._names]
        if absent and self._files and not self._options.columns:
            raise self._absent(
                next(iter(self._files.values())), absent, "exclude", list(self._names)
            )

    def _absent(
        self, file: Location, absent: list[str], parameter: str, names: list[str]
    ) -> ValueError:
        spelled = {name.lower(): name for name in names}
        close = get_close_matches(absent[0].lower(), spelled, 1, 0.75)
        advice = f" Did you mean {spelled[close[0]]!r}?" if close else self._hint
        has = f" asks for. Its columns are {listing(names)}."
        return refusal(
            f"{file}: no column {listing(absent)}, which ", asker(parameter), has, advice
        )

    def kinds(self, name: str) -> Collection[str]:
        """The kinds of cell seen in a column."""
        return self._kinds[name].keys()

    def is_text(self, name: str) -> bool:
        return not self._kinds[name].keys() <= _NUMERIC

    def set_aside(self, name: str, reason: str) -> None:
        """Take a column for no numbers, whatever its cells are."""
        self._aside[name] = reason

    def note(self, name: str, kind: str, cell: Cell, is_boolean: bool = False) -> None:
        """Record the kind of a column in a format that has types."""
        self._kinds[name].setdefault(kind, cell)
        if not is_boolean:
            self._not_boolean.add(name)
        if kind != "text":
            self._no_category.add(name)
        if name in self._listed and kind not in ("number", "text", "date"):
            raise refusal(
                f"{cell}: column {name!r} holds {kind} values, which ",
                Parameter("categorical"),
                " cannot take.",
            )
        if not self.may_be_category(name):
            self._check(name)

    def read(
        self, name: str, cells: pa.Array, notation: Notation, cell_at: CellAt, typed: bool
    ) -> tuple[pa.Array | None, pa.Array | None]:
        """Note what some cells of text are. Return them as numbers and as a category, where the column may be so.

        `typed` is as for `encode`.
        """
        kinds, known_text, values = self._kinds[name], self.is_text(name), None
        distinct = cells.dictionary if pa.types.is_dictionary(cells.type) else cells
        if not known_text or ("number" not in kinds and may_hold_numbers(distinct)):
            text = cells.cast(pa.string())
            values, masks = parse(text, notation)
            may_be_text = self.may_be_category(name) or not self._options.columns
            if masks.keys() >= {"number", "text"} and may_be_text and _are_codes(text, masks):
                self.set_aside(name, "mostly text")
                del masks["number"]
            for kind, mask in masks.items():
                if kind not in kinds and not (kind == "text" and known_text):
                    i = pc.index(mask, True).as_py()
                    exact = describe(text.filter(mask)) if kind == "text" else kind
                    kinds.setdefault(exact, cell_at(text[i].as_py(), i))
            if "number" in masks:
                self._not_boolean.add(name)
                if self.may_be_category(name) and not _are_points(values):
                    self._no_category.add(name)
        # As numbers, 007 would be 7, and long codes would be rounded.
        if (
            name in self._listed
            and pc.any(pc.match_substring_regex(distinct, r"^0\d|^\d{16}")).as_py()
        ):
            self.set_aside(name, "numbers as text")
        category = self.count(name, cells, notation, typed)
        if not self.may_be_category(name):
            self._check(name)
        return None if self.is_text(name) else values, category

    def may_be_category(self, name: str) -> bool:
        return name in self._listed or not (
            self._options.categorical is None or name in self._no_category
        )

    def count(self, name: str, cells: pa.Array, notation: Notation, typed: bool) -> pa.Array | None:
        """Count the values of a column while it may be a category, and return its cells as one."""
        if not self.may_be_category(name):
            return None
        cells, kinds, counts = (
            encode(cells, notation.na_values, typed),
            self._kinds[name],
            self._counts[name],
        )
        n_known = len(counts)
        if name not in self._listed and n_known <= MOST_VALUES:
            found = np.bincount(cells.indices.drop_null().to_numpy())
            used = np.flatnonzero(found)[: MOST_VALUES + 1]
            counts.update(
                dict(
                    zip(cells.dictionary.take(used).to_pylist(), found[used].tolist(), strict=True)
                )
            )
        if "number" in kinds and len(counts) > n_known:
            distinct = pa.array(list(counts), pa.string())
            numbers, masks = parse(distinct, notation)
            self._words[name] = distinct.filter(masks["text"]) if "text" in masks else distinct[:0]
            if not _are_points(numbers):
                self._no_category.add(name)
        too_many = len(counts) > MOST_VALUES and ("number" in kinds or not self._options.columns)
        if too_many or kinds.keys() - {"text", *_NUMERIC}:
            self._no_category.add(name)
        return cells

    def _check(self, name: str) -> None:
        """Raise if a column that is no category cannot be read as numbers, nor be left out in silence."""
        kinds = self._kinds[name]
        odd = next((other for other in kinds if other not in _NUMERIC), None)
        if odd is None and "number" in kinds and "boolean" in kinds:
            odd = "boolean"
        if odd is not None and (self._options.columns or "number" in kinds or odd == "formatted"):
            raise not_numbers(name, odd, kinds[odd], kinds.get("number"))

    def _is_category(self, name: str) -> bool:
        counts = self._counts[name]
        may_be_text = self.is_text(name) or self._aside.get(name) in _TEXT_REASONS
        if not (may_be_text and self.may_be_category(name)):
            return False
        if name in self._listed:
            return True
        if self._aside.get(name, "text") not in _TEXT_REASONS:
            return False
        if not (self.is_text(name) and "number" in self._kinds[name]) or name in self._aside:
            return bool(counts or self._options.columns)
        words = self._words.get(name, pa.array([], pa.string()))
        n_words = sum(counts[word] for word in words.to_pylist())
        # A row of units comes once in each file, and the names come again where files were joined.
        common = (
            n_words > self._n_files
            and n_words >= _LEAST_WORD_SHARE * counts.total()
            and name not in counts
        )
        repeats = counts.total() - n_words >= 2 * (len(counts) - len(words))
        return bool(are_bounds(words) or (common and repeats and are_words(words)))

    def _is_taken_unasked(self, name: str) -> bool:
        counts = self._counts[name]
        # Rows of numbers whose separator was not recognised come as one column of text.
        unsplit = len(self._names) == 1 and any(
            re.search(r"\d[\s,;|]+-?\d", value) for value in counts
        )
        return (
            self._options.categorical == "auto"
            and not (unsplit or is_named_as_key(name))
            and counts.total() > len(counts)  # names never repeat
            and all(name in present for present in self._files)
        )

    def conclude(self) -> Chosen:
        """The features, and the reason for each column that is left out."""
        options = self._options
        self.check_excluded()
        names = options.columns or [name for name in self._names if name not in options.keep]
        numbers, texts, left_out = [], [], {}
        for name in names:
            kinds = self._kinds[name]
            if self._is_category(name):
                if options.columns or name in self._listed or self._is_taken_unasked(name):
                    texts.append(name)
                else:
                    left_out[name] = self._aside.get(name, "text")
                continue
            self._check(name)
            is_numeric = kinds and kinds.keys() <= _NUMERIC and name not in self._aside
            if options.columns or name in self._listed or is_numeric:
                numbers.append(name)
            else:
                odd = next((kind for kind in kinds if kind not in _NUMERIC), "empty")
                left_out[name] = self._aside.get(name, odd)
        judged = [name for name in numbers if name not in (options.weights, *self._listed)]
        n_features = len(numbers) + len(texts) - (options.weights in numbers)
        keys = {} if options.columns else self.sample.keys(judged, n_features)
        if len(keys) < n_features:  # otherwise they are all that the user can have meant
            numbers = [name for name in numbers if name not in keys]
            left_out = {
                name: why for name in names if (why := left_out.get(name) or keys.get(name))
            }
        for present, file in self._files.items():
            if absent := [name for name in numbers if name not in present]:
                other = next(iter(self._kinds[absent[0]].values())).file
                raise refusal(
                    f"{file}: no column {listing(absent)}, which {other} has. Columns match by name: "
                    "name those that all files share with ",
                    Parameter("columns"),
                    ".",
                )
        if not (numbers or texts):
            reasons = ", ".join(
                f"{listing([name])} ({why})" for name, why in list(left_out.items())[:8]
            )
            file = next(iter(self._files.values()))
            hint = f" {LISTS_ADVICE}." if "lists as text" in left_out.values() else self._hint
            raise refusal(
                f"{file}: no column of numbers to cluster. Left out: {reasons or 'none'}.", hint
            )
        booleans = [name for name in numbers if self._kinds[name] and name not in self._not_boolean]
        return Chosen(numbers, texts, booleans, left_out)


def _are_points(values: pa.Array) -> bool:
    """Whether these numbers are few and whole, as on a scale of answers."""
    finite = (numbers := values.to_numpy(zero_copy_only=False))[np.isfinite(numbers)]
    return bool((finite == np.rint(finite)).all()) and len(np.unique(finite)) <= _MOST_POINTS


def _are_codes(cells: pa.Array, masks: Mapping[str, pa.Array]) -> bool:
    """Whether these are names or codes of which a few happen to be digits, as models of aircraft are."""
    words = cells.filter(masks["text"])
    return len(words) > 4 * masks["number"].true_count and len(words.unique()) >= _MANY_WORDS
