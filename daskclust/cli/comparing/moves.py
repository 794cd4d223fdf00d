"""Join two tables of labels by their keys, and count who went where."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from daskclust.cli.comparing.buckets import Buckets
from daskclust.cli.comparing.stored_labels import LABEL
from daskclust.explain.notes import plain_name
from daskclust.maths.records import SKIPPED, TRIMMED

# These are the kinds of `Move.change`.
CHANGES = ("stayed", "moved", "new", "left")
# A joined table has these columns after the key's.
LABEL_PAIR = ["old_label", "new_label"]

_NO_CLUSTER = {TRIMMED: "(trimmed)", SKIPPED: "(skipped)"}


class Move(NamedTuple):
    """A key's label in each table. It is None in a table that lacks the key."""

    old: int | None
    new: int | None

    @property
    def change(self) -> str:
        if self.old is None:
            return "new"
        if self.new is None:
            return "left"
        return "stayed" if self.old == self.new else "moved"


class MoveCount(NamedTuple):
    """How many keys made one move, and their share of all that had its old label, or none."""

    old_label: int | None
    old_name: str | None
    new_label: int | None
    new_name: str | None
    change: str
    n_rows: int
    share: float


@dataclass
class Comparison:
    """Two tables of labels with their clusters' names. `counts` fills up as they are joined."""

    old: Buckets
    new: Buckets
    old_names: Mapping[int, str]
    new_names: Mapping[int, str]
    counts: Counter[Move] = field(default_factory=Counter)

    def joined(self) -> Iterator[pa.Table]:
        """For each bucket, its keys with their `LABEL_PAIR`, in the order of the keys' text."""
        keys = self.old.keys
        for bucket in range(len(self.old.batch_numbers)):
            old = self.old.read(bucket).rename_columns({LABEL: "old_label"})
            new = self.new.read(bucket).rename_columns({LABEL: "new_label"})
            both = old.join(new, keys, join_type="full outer")
            self.counts += _count_moves(both)
            yield both.sort_by([(key, "ascending") for key in keys])

    def n_rows(self, change: str) -> int:
        """The number of keys that made this kind of change."""
        return sum(count for move, count in self.counts.items() if move.change == change)

    def move_counts(self) -> list[MoveCount]:
        """Each move that was made: by old label, and then the most common first."""
        totals: Counter[int | None] = Counter()
        for move, count in self.counts.items():
            totals[move.old] += count

        def order(move: Move) -> tuple[object, ...]:
            return _label_order(move.old), -self.counts[move], _label_order(move.new)

        return [
            MoveCount(
                old_label=move.old,
                old_name=name_of(move.old, self.old_names),
                new_label=move.new,
                new_name=name_of(move.new, self.new_names),
                change=move.change,
                n_rows=self.counts[move],
                share=self.counts[move] / totals[move.old],
            )
            for move in sorted(self.counts, key=order)
        ]


def name_of(label: int | None, names: Mapping[int, str]) -> str | None:
    """What a label is called. A row that is absent has neither label nor name."""
    if label is None:
        return None
    return _NO_CLUSTER.get(label) or names.get(label) or plain_name(label)


def _label_order(label: int | None) -> tuple[int, int]:
    """The clusters come first, then the trimmed and the skipped rows, and the absent ones last."""
    if label is None:
        return 2, 0
    return (0, label) if label >= 0 else (1, -label)


def _count_moves(both: pa.Table) -> Counter[Move]:
    rows = both.group_by(LABEL_PAIR).aggregate([([], "count_all")]).to_pylist()
    return Counter({Move(row["old_label"], row["new_label"]): row["count_all"] for row in rows})
