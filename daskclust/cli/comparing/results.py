"""Write a comparison as two CSV files, and print it as a table or as JSON."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from daskclust.cli.comparing.moves import CHANGES, Comparison, MoveCount, name_of
from daskclust.cli.files import MOVE_COUNTS, MOVES
from daskclust.explain.notes import counted, plain_name
from daskclust.io.credentials import printable
from daskclust.io.writers import Staging
from daskclust.io.writers.tables import write_chunks

# The terminal shows at most this many moves, which are the most common ones.
MOST_SHOWN = 50


def write_comparison(comparison: Comparison, staging: Staging) -> None:
    """Join the tables, and write each key's move and then the counts."""
    with staging.open(MOVES) as file:
        frames = (_named_moves(comparison, both) for both in comparison.joined())
        write_chunks(frames, file, "csv")
    counts = pd.DataFrame(comparison.move_counts(), columns=list(MoveCount._fields))
    with staging.open(MOVE_COUNTS) as file:
        counts = counts.astype({"old_label": "Int32", "new_label": "Int32"})
        write_chunks(iter([counts]), file, "csv")


def _named_moves(comparison: Comparison, both: pa.Table) -> pd.DataFrame:
    old = both["old_label"]
    new = both["new_label"]
    of_shared_keys = pc.if_else(pc.equal(old, new), "stayed", "moved")
    columns = {
        "old_label": old,
        "old_name": _names_of(old, comparison.old_names),
        "new_label": new,
        "new_name": _names_of(new, comparison.new_names),
        "change": pc.coalesce(of_shared_keys, pc.if_else(old.is_null(), "new", "left")),
    }
    keys = {}
    for name, stored in zip(comparison.old.labels.keys, comparison.old.keys, strict=True):
        keys[f"input_{name}" if name in columns else name] = both[stored]
    return pa.table(keys | columns).to_pandas(types_mapper=pd.ArrowDtype)


def _names_of(labels: pa.ChunkedArray, names: Mapping[int, str]) -> pa.ChunkedArray:
    distinct = labels.unique()
    distinct_names = pa.array([name_of(label, names) for label in distinct.to_pylist()], "string")
    return distinct_names.take(pc.index_in(labels, distinct))


def comparison_fields(comparison: Comparison) -> dict[str, Any]:
    """The result as plain JSON."""
    return {
        **{f"n_{change}": comparison.n_rows(change) for change in CHANGES},
        "moves": [count._asdict() for count in comparison.move_counts()],
        "notes": _notes(comparison),
    }


def print_comparison(comparison: Comparison) -> None:
    """Print the totals, the table of moves and the notes."""
    n_stayed, n_moved, n_new, n_left = map(comparison.n_rows, CHANGES)
    n_shared = n_stayed + n_moved
    if n_shared:
        print(
            f"In both: {n_shared:,}, of which {n_stayed:,} kept their label "
            f"({n_stayed / n_shared:.1%}) and {n_moved:,} moved."
        )
    print(f"New: {n_new:,}. Left: {n_left:,}.")

    counts = comparison.move_counts()
    most_common = set(sorted(counts, key=lambda count: -count.n_rows)[:MOST_SHOWN])
    Console().print(_table([count for count in counts if count in most_common]))
    if len(counts) > MOST_SHOWN:
        print(f"These are the {MOST_SHOWN} most common of {len(counts):,} moves.")
    for note in _notes(comparison):
        print(printable(note))


def _table(counts: list[MoveCount]) -> Table:
    table = Table(
        Column("From", overflow="fold"),
        Column("To", overflow="fold"),
        Column("Rows", justify="right", no_wrap=True),
        Column("Share", justify="right", no_wrap=True),
        box=box.SIMPLE_HEAD,
        pad_edge=False,
    )
    earlier_origin = None
    for count in counts:
        origin = _cell(count.old_label, count.old_name, "(new)")
        target = _cell(count.new_label, count.new_name, "(left)")
        shown_origin = "" if origin == earlier_origin else origin
        table.add_row(Text(shown_origin), Text(target), f"{count.n_rows:,}", f"{count.share:.1%}")
        earlier_origin = origin
    return table


def _cell(label: int | None, name: str | None, if_absent: str) -> str:
    """A cluster's number and name. Two clusters may have one name."""
    if label is None or name is None:
        return if_absent
    if label < 0 or name == plain_name(label):
        return name
    return f"{label} {printable(' '.join(name.split()))}"


def _notes(comparison: Comparison) -> list[str]:
    notes = []
    sides = ((comparison.old, comparison.old_names), (comparison.new, comparison.new_names))
    for buckets, names in sides:
        place = buckets.labels.place
        if buckets.n_without_key:
            notes.append(
                f"Left out for a missing key: {counted(buckets.n_without_key, 'row')} of {place}."
            )
        if not names:
            notes.append(f"{place} has no names for its clusters. Name its model in --model.")
    if not comparison.n_rows("stayed") and not comparison.n_rows("moved"):
        notes.append("No key is in both tables. Check that both spell their keys alike.")
    return notes
