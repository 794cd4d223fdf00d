"""The pieces of which the chunks of a table are made, and temporary copies of them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from daskclust.io.locations import Location
from daskclust.io.readers import sizes
from daskclust.io.temp_folder import TempFolder

# A piece that has a column both as text and as parsed numbers ends the name of the text in this.
AS_WRITTEN = "\0"
# Likewise for a column that may turn out to be a category.
AS_CATEGORY = "\1"


class Piece(Protocol):
    """Consecutive rows of one file, described in a few bytes that a worker can act on."""

    @property
    def file(self) -> Location: ...

    @property
    def n_rows(self) -> int: ...

    @property
    def key_width(self) -> int:
        """The bytes that a row's kept columns take in memory, on average."""
        ...

    def batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """The rows, with at least the named columns. Numbers come in a numeric type."""
        ...


@dataclass(frozen=True)
class Copy:
    """One chunk of a temporary copy, in Arrow's file format, which takes no decoding."""

    file: Location
    n_rows: int
    key_width: int

    def batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        with self.file.open() as stream:
            yield from pa.ipc.open_stream(stream)


def key_width(batches: Sequence[pa.RecordBatch], keys: Sequence[str]) -> int:
    """The bytes a row that the columns `keys` take in these batches, once decoded."""
    return sum(_decoded_bytes(batch.select(keys)) for batch in batches) // max(
        sum(map(len, batches)), 1
    )


def _decoded_bytes(batch: pa.RecordBatch) -> int:
    total = 0
    for name, cells in zip(batch.schema.names, batch.columns, strict=True):
        is_decoded = pa.types.is_dictionary(cells.type) and not name.endswith(AS_CATEGORY)
        total += (cells.dictionary_decode() if is_decoded else cells).nbytes
    return total


def set_aside(table: pa.Table, temp: TempFolder, key_width: int = 0) -> Copy:
    """Write a table to the temporary folder."""
    file = temp.new_file(".arrow")
    with file.open("wb") as stream, pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write_table(table)
    return Copy(file, len(table), key_width)


def copy(
    batches: Iterable[pa.RecordBatch], keys: Sequence[str], temp: TempFolder
) -> Iterator[Piece]:
    """Write rows to the temporary folder, one file a chunk."""
    held, n_bytes = list[pa.RecordBatch](), 0
    for batch in batches:
        size = _decoded_bytes(batch)
        if held and (batch.schema != held[0].schema or n_bytes + size > sizes.CHUNK_BYTES):
            yield set_aside(pa.Table.from_batches(held), temp, key_width(held, keys))
            held, n_bytes = [], 0
        held.append(batch)
        n_bytes += size
    if held:
        yield set_aside(pa.Table.from_batches(held), temp, key_width(held, keys))
