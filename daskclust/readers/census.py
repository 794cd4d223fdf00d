"""Decide, over all of a table's files, which columns are features."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from daskclust.readers.cells import Notation, describe, parse
from daskclust.readers.locations import Location
from daskclust.readers.source import Options, listing, option, repeated

_SAVED_INDEX = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_\d+__|__null_dask_index__")
_NUMERIC = {"number", "infinity", "boolean"}


class Sighting(NamedTuple):
    """The first cell of some kind in a column."""

    file: Location
    row: str | None = None
    value: str | None = None

    def __str__(self) -> str:
        return f"{self.file}, {self.row}" if self.row else str(self.file)


class CellError(ValueError):
    """A cell that is not a number, in a column that should hold numbers."""


class Census:
    """The kinds of cell seen so far in each column. It raises as soon as they contradict each other."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._names: dict[str, None] = {}
        self._files: dict[frozenset[str], Location] = {}
        self._aside: dict[str, str] = {}
        self._kinds: dict[str, dict[str, Sighting]] = defaultdict(dict)

    def enter(self, file: Location, names: Sequence[str], index: Collection[str] = ()) -> list[str]:
        """Note a file's columns, and return those that may be features."""
        options = self._options
        partitions = [name for name in file.partitions if name not in names]
        names = [*names, *partitions]
        present = frozenset(names)
        for parameter in ("columns", "keep"):
            if absent := [name for name in getattr(options, parameter) or () if name not in present]:
                raise ValueError(
                    f"{file}: no column {listing(absent)}, which {option(parameter)} or the model asks for. "
                    f"Its columns are {listing(names)}."
                )
        used = {*(options.columns or names), *options.keep}
        if twice := [name for name in repeated(names) if name in used]:
            raise ValueError(
                f"{file}: more than one column is called {listing(twice)}. "
                f"Rename them, or name other columns with {option('columns')}."
            )
        self._files.setdefault(present, file)
        self._names |= dict.fromkeys(names)
        if options.columns:
            return list(options.columns)
        self._aside |= {name: "index" for name in names if name in index or _SAVED_INDEX.fullmatch(name)}
        self._aside |= dict.fromkeys(partitions, "partition")
        return [name for name in names if name not in self._aside and name not in options.keep]

    def kinds(self, name: str) -> Collection[str]:
        """The kinds of cell seen in a column."""
        return self._kinds[name].keys()

    def set_aside(self, name: str, reason: str) -> None:
        """Leave a column out, whatever its cells are."""
        self._aside[name] = reason

    def note(self, name: str, kind: str, sighting: Sighting) -> None:
        """Record that a column holds a kind of cell."""
        kinds = self._kinds[name]
        kinds.setdefault(kind, sighting)
        odd = next((other for other in kinds if other not in _NUMERIC), None)
        if odd is None and "number" in kinds and "boolean" in kinds:
            odd = "boolean"
        if odd is not None and (self._options.columns or "number" in kinds or odd == "dressed"):
            raise CellError(self._complaint(name, odd))

    def numbers(
        self, name: str, cells: pa.Array, notation: Notation, file: Location, row: Callable[[int], str]
    ) -> pa.Array:
        """Read cells of text as numbers, noting what they are. `row` words the place of the i-th cell."""
        values, masks = parse(cells, notation)
        for kind, mask in masks.items():
            if kind not in self._kinds[name]:
                i = pc.index(mask, True).as_py()
                exact = describe(cells.filter(mask)) if kind == "text" else kind
                self.note(name, exact, Sighting(file, row(i), cells[i].as_py()))
        return values

    def conclude(self, hint: str = "") -> tuple[list[str], dict[str, str]]:
        """The features, and the reason for each column that is left out."""
        if self._options.columns:
            return list(self._options.columns), {}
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
        for present, file in self._files.items():
            if absent := [name for name in features if name not in present]:
                other = next(iter(self._kinds[absent[0]].values())).file
                raise ValueError(
                    f"{file}: no column {listing(absent)}, which {other} has. Columns match by name: "
                    f"name those that all files share with {option('columns')}."
                )
        if not features:
            reasons = ", ".join(f"{listing([name])} ({why})" for name, why in list(left_out.items())[:8])
            file = next(iter(self._files.values()))
            raise ValueError(f"{file}: no column of numbers to cluster. Left out: {reasons or 'none'}.{hint}")
        return features, left_out

    def _complaint(self, name: str, kind: str) -> str:
        odd, number = self._kinds[name][kind], self._kinds[name].get("number")
        holds = f"{kind} values" if odd.value is None else f"{odd.value[:60]!r}, which is not a number"
        message = f"{odd}: column {name!r} holds {holds}"
        if number is not None:
            message += f", but it holds {number.value or 'numbers'} in {number}"
        if kind == "dressed" and re.search(r"\d[\t;|]", odd.value or ""):
            cure = f"State the separator with {option('sep')}"
        elif kind == "dressed" and re.fullmatch(r"[-+−\d\s.,'’eE]+", odd.value or ""):
            cure = (
                f"State the decimal mark, {option('decimal', ',')} or {option('decimal', '.')}, "
                "and any marks between thousands are dropped"
            )
        elif kind == "dressed":
            cure = "Save the column as plain numbers, without currency or percent signs"
        elif odd.value is not None:
            cure = f"Correct it, or declare it missing with {option('na_values')}"
        else:
            cure = "Store it as numbers"
        return (
            f"{message}. {cure}. If the column is not a feature, name the features with {option('columns')} "
            f"or carry it through with {option('keep')}."
        )
