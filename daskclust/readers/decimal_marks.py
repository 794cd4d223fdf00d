"""Make sure that the points and commas in a table's numbers are decimal marks, and not between thousands."""

from collections import defaultdict
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from daskclust.common.messages import Parameter
from daskclust.readers.column_types import Cell
from daskclust.readers.options import refusal

_THOUSANDS = r"^\s*[-+−]?[1-9]\d{0,2}[.,]\d{3}\s*$"


class DecimalMarks:
    """The marks seen in all files that commas do not separate. One cell such as 0.125 or 2,5 settles a mark."""

    def __init__(self) -> None:
        self._first: dict[str, tuple[str, Cell]] = {}
        self._settled: set[str] = set()
        self._doubted: set[str] = set()
        self._signs: dict[tuple[str, str], set[str]] = defaultdict(set)

    def note(self, name: str, cells: pa.Array, sep: str, cell_at: Callable[[str, int], Cell]) -> None:
        """Look at some cells of a column of numbers."""
        for mark in sorted(set(".," if sep == ";" else ".") - self._settled):
            marked = pc.match_substring(cells, mark)
            signs = self._signs[name, mark]
            if (i := pc.index(marked, True).as_py()) >= 0:
                self._first.setdefault(mark, (name, cell_at(cells[i].as_py(), i)))
                if not pc.all(pc.match_substring_regex(cells.filter(marked), _THOUSANDS)).as_py():
                    self._settled.add(mark)
                elif pc.any(pc.ends_with(cells.filter(marked), "0")).as_py():
                    signs.add("padded")
            if "whole" not in signs and pc.any(pc.utf8_is_digit(cells)).as_py():
                signs.add("whole")
            # Semicolons come from places that write 1.200 for 1200. And no writer of decimals gives both 950 and 1.200.
            if (i >= 0 and (sep, mark) == (";", ".")) or len(signs) == 2:
                self._doubted.add(mark)
        if len(self._first) == 2:
            (name, point), (_, comma) = self._first["."], self._first[","]
            raise refusal(
                f"{point}: column {name!r} holds {point.value!r}, but {comma.value!r} in {comma.seen_from(point)} "
                "has a decimal comma. If points stand between thousands, state ",
                Parameter("decimal", ","),
                "; otherwise use one mark throughout.",
            )

    def conclude(self) -> None:
        """Raise if no cell has settled a mark that is in doubt."""
        for mark in self._doubted - self._settled:
            name, cell = self._first[mark]
            raise refusal(
                f"{cell}: column {name!r} holds {cell.value!r}, in which {mark!r} may be a decimal mark or stand "
                "between thousands. State the decimal mark: ",
                *(Parameter("decimal", ","), " or ", Parameter("decimal", "."), "."),
            )
