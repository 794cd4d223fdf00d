"""Decide, over all of a table's files, which columns are features."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from daskclust.common.messages import Message, Parameter
from daskclust.readers.cells import Notation, describe, may_hold_numbers, parse
from daskclust.readers.keys import Sample
from daskclust.readers.locations import Location
from daskclust.readers.options import Options, asker, listing, refusal, repeated

_SAVED_INDEX = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_\d+__|__null_dask_index__")
_TOP_ROWS = 5
# Marks for missing values are few, so this many different words are no such marks.
_MANY_WORDS = 10
_LISTS = "Lists in cells of text are not read as vectors: save the table as Parquet or JSON Lines"
_NUMERIC = {"number", "infinity", "boolean"}


class Cell(NamedTuple):
    """The first cell of some kind in a column."""

    file: Location
    value: str | None = None
    row: int | None = None
    find_line: Callable[[int], int | None] | None = None  # from the row

    @property
    def line(self) -> int | None:
        return self.find_line(self.row) if self.find_line and self.row else None

    @property
    def place(self) -> str:
        return f"row {self.row}" + (f" (line {line})" if (line := self.line) else "")

    def seen_from(self, other: "Cell") -> str:
        """Where this cell is, in a message that has named the place of another."""
        return self.place if self.row and self.file == other.file else str(self)

    def __str__(self) -> str:
        return f"{self.file}, {self.place}" if self.row else str(self.file)


class ColumnTypes:
    """The kinds of cell seen so far in each column. It raises as soon as they contradict each other."""

    def __init__(self, options: Options, hint: str = "") -> None:
        """`hint` is advice for when a file's columns are not the ones expected."""
        if options.columns:
            named = [name for name in options.columns if name not in options.exclude]
            if not named:
                raise refusal("No feature is left after ", Parameter("exclude"), ".")
            weights = [options.weights] if options.weights else []
            options = replace(options, columns=tuple(dict.fromkeys([*named, *weights])))
        else:
            options = replace(options, keep=tuple(name for name in options.keep if name != options.weights))
        self._options, self._hint = options, hint
        self.sample = Sample()
        self._names: dict[str, None] = {}
        self._files: dict[frozenset[str], Location] = {}
        self._aside: dict[str, str] = {}
        self._kinds: dict[str, dict[str, Cell]] = defaultdict(dict)

    def enter(
        self, file: Location, names: Sequence[str], aside: Mapping[str, str] | None = None
    ) -> list[str]:
        """Note a file's columns, and return those that may be features. `aside` has reasons why some are not."""
        aside = aside or {}
        options = self._options
        partitions = [name for name in file.partitions if name not in names]
        names = [*names, *partitions]
        present = frozenset(names)
        for parameter in ("columns", "keep"):
            if absent := [name for name in getattr(options, parameter) or () if name not in present]:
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
        self._aside |= {
            **aside,
            **dict.fromkeys(partitions, "partition"),
            **dict.fromkeys(options.exclude, "excluded"),
        }
        self._aside.pop(options.weights or "", None)
        return [name for name in names if name not in self._aside and name not in options.keep]

    def check_excluded(self) -> None:
        """Raise if `exclude` names a column that no file has."""
        absent = [name for name in self._options.exclude if name not in self._names]
        if absent and self._files and not self._options.columns:
            raise self._absent(next(iter(self._files.values())), absent, "exclude", list(self._names))

    def _absent(self, file: Location, absent: list[str], parameter: str, names: list[str]) -> ValueError:
        spelled = {name.lower(): name for name in names}
        close = get_close_matches(absent[0].lower(), spelled, 1, 0.75)
        advice = f" Did you mean {spelled[close[0]]!r}?" if close else self._hint
        has = f" asks for. Its columns are {listing(names)}."
        return refusal(f"{file}: no column {listing(absent)}, which ", asker(parameter), has, advice)

    def kinds(self, name: str) -> Collection[str]:
        """The kinds of cell seen in a column."""
        return self._kinds[name].keys()

    def is_text(self, name: str) -> bool:
        return not self._kinds[name].keys() <= _NUMERIC

    def set_aside(self, name: str, reason: str) -> None:
        """Leave a column out, whatever its cells are."""
        self._aside[name] = reason

    def note(self, name: str, kind: str, cell: Cell) -> None:
        """Record that a column holds a kind of cell."""
        kinds = self._kinds[name]
        kinds.setdefault(kind, cell)
        odd = next((other for other in kinds if other not in _NUMERIC), None)
        if odd is None and "number" in kinds and "boolean" in kinds:
            odd = "boolean"
        if odd is not None and (self._options.columns or "number" in kinds or odd == "formatted"):
            raise ValueError(self._complaint(name, odd))

    def numbers(
        self, name: str, cells: pa.Array, notation: Notation, cell_at: Callable[[str, int], Cell]
    ) -> pa.Array | None:
        """Read cells of text as numbers and note what they are. A column that is no feature gives None.

        `cell_at(value, i)` places the i-th cell in its file.
        """
        known_text = self.is_text(name)
        if known_text and not may_hold_numbers(cells):
            return None
        values, masks = parse(cells, notation)
        if masks.keys() >= {"number", "text"} and not self._options.columns and _are_codes(cells, masks):
            self.set_aside(name, "mostly text")
            del masks["number"]
        for kind, mask in masks.items():
            if kind not in self._kinds[name] and not (kind == "text" and known_text):
                i = pc.index(mask, True).as_py()
                exact = describe(cells.filter(mask)) if kind == "text" else kind
                self.note(name, exact, cell_at(cells[i].as_py(), i))
        return None if self.is_text(name) else values

    def conclude(self) -> tuple[list[str], dict[str, str]]:
        """The features, and the reason for each column that is left out."""
        if self._options.columns:
            return list(self._options.columns), {}
        self.check_excluded()
        features, left_out = [], {}
        for name in self._names:
            kinds = self._kinds[name]
            if name in self._options.keep:
                continue
            if kinds and kinds.keys() <= _NUMERIC and name not in self._aside:
                features.append(name)
            else:
                odd = next((kind for kind in kinds if kind not in _NUMERIC), "empty")
                left_out[name] = self._aside.get(name, odd)
        measured = [name for name in features if name != self._options.weights]
        keys = self.sample.keys(measured, len(measured))
        if len(keys) < len(measured):  # otherwise they are all that the user can have meant
            features = [name for name in features if name not in keys]
            left_out = {name: why for name in self._names if (why := left_out.get(name) or keys.get(name))}
        for present, file in self._files.items():
            if absent := [name for name in features if name not in present]:
                other = next(iter(self._kinds[absent[0]].values())).file
                raise refusal(
                    f"{file}: no column {listing(absent)}, which {other} has. Columns match by name: "
                    "name those that all files share with ",
                    Parameter("columns"),
                    ".",
                )
        if not features:
            reasons = ", ".join(f"{listing([name])} ({why})" for name, why in list(left_out.items())[:8])
            file = next(iter(self._files.values()))
            hint = f" {_LISTS}." if "lists as text" in left_out.values() else self._hint
            raise refusal(f"{file}: no column of numbers to cluster. Left out: {reasons or 'none'}.", hint)
        return features, left_out

    def _complaint(self, name: str, kind: str) -> str:
        odd, number = self._kinds[name][kind], self._kinds[name].get("number")
        holds = f"{kind} values" if odd.value is None else f"{odd.value[:60]!r}, which is not a number"
        message = f"{odd}: column {name!r} holds {holds}"
        if number is not None:
            message += f", but it holds {number.value or 'numbers'} in {number.seen_from(odd)}"
        advice: str
        if kind == "lists as text":
            advice = _LISTS
        elif kind == "formatted" and re.search(r"\d[\t;|]", odd.value or ""):
            advice = Message("State the separator with ", Parameter("sep"))
        elif kind == "formatted" and re.fullmatch(r"[-+−\d\s.,'’eE]+", odd.value or ""):
            advice = Message(
                "State the decimal mark, ",
                Parameter("decimal", ","),
                " or ",
                Parameter("decimal", "."),
                ", and any marks between thousands are dropped",
            )
        elif kind == "formatted":
            advice = "Save the column as plain numbers, without brackets, currency or percent signs"
        elif (
            odd.row
            and odd.row <= _TOP_ROWS
            and (line := odd.line or 0) > 1
            and not (number and (number.row or 0) < odd.row)
        ):
            advice = Message(
                "If this line holds the column names, skip the title above it with ",
                Parameter("skip_rows", line - 1),
                ". If it is a row of units, skip it with ",
                Parameter("skip_after_header", odd.row),
                ". Otherwise correct the cell, or declare it missing with ",
                Parameter("na_values"),
            )
        elif odd.value is not None:
            advice = Message("Correct it, or declare it missing with ", Parameter("na_values"))
        elif kind == "nested":
            advice = "Store it as numbers, or as lists of numbers that all have one length"
        else:
            advice = "Store it as numbers"
        return Message(
            f"{message}. ",
            advice,
            ". If the column is not a feature, leave it out with ",
            Parameter("exclude"),
            ", name the features with ",
            Parameter("columns"),
            " or carry it through with ",
            Parameter("keep"),
            ".",
        )


def _are_codes(cells: pa.Array, masks: Mapping[str, pa.Array]) -> bool:
    """Whether these are names or codes of which a few happen to be digits, as models of aircraft are."""
    words = cells.filter(masks["text"])
    return len(words) > 4 * masks["number"].true_count and len(words.unique()) >= _MANY_WORDS
