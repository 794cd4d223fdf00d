"""The pieces of which the chunks of a table are made, and temporary copies of them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from daskclust.io.locations import Location
from daskclust.io.readers import sizes
from daskclust.io.temp_folder import TempFolder

# A piece of parsed text may hold one column in three forms. The numbers have the column's name,
# and the cells as they were written have the name with this ending.
AS_WRITTEN = "\0"
# The cells as a category have the name with this ending.
AS_CATEGORY = "\1"


class Piece(Protocol):
    """Consecutive rows of one file, described in a few bytes that a worker can act on."""

    @property
    def file(self) -> Location:
        """The file that a worker opens to read the rows."""
        ...

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        ...

    @property
    def kept_bytes(self) -> int:
        """The bytes that a row's kept columns take in memory, on average."""
        ...

    def batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Yield the rows, with at least the named columns. Numbers come in a numeric type."""
        ...


@dataclass(frozen=True)
class CopiedPiece:
    """A piece in the temporary folder. It is in Arrow's own format, which takes no decoding."""

    file: Location
    n_rows: int
    kept_bytes: int

    def batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Yield the rows with all of their columns, since the copy holds only needed ones."""
        with self.file.open() as stream:
            yield from pa.ipc.open_stream(stream)


def copy_as_pieces(
    batches: Iterable[pa.RecordBatch], kept: Sequence[str], temp: TempFolder
) -> Iterator[Piece]:
    """Write rows to the temporary folder, in one file for each chunk."""
    waiting: list[pa.RecordBatch] = []
    waiting_bytes = 0
    for batch in batches:
        batch_bytes = _decoded_bytes(batch)
        is_full = waiting_bytes + batch_bytes > sizes.CHUNK_BYTES
        if waiting and (is_full or batch.schema != waiting[0].schema):
            yield _copied_piece(waiting, kept, temp)
            waiting = []
            waiting_bytes = 0
        waiting.append(batch)
        waiting_bytes += batch_bytes
    if waiting:
        yield _copied_piece(waiting, kept, temp)


def write_copy(table: pa.Table, temp: TempFolder) -> Location:
    """Write a table to the temporary folder, as an Arrow stream."""
    file = temp.new_file(".arrow")
    with file.open("wb") as stream, pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write_table(table)
    return file


def bytes_per_row(batches: Sequence[pa.RecordBatch], names: Sequence[str]) -> int:
    """Return the mean bytes that a row of the named columns takes, once it is decoded."""
    n_bytes = sum(_decoded_bytes(batch.select(names)) for batch in batches)
    n_rows = sum(len(batch) for batch in batches)
    return n_bytes // max(n_rows, 1)


def _copied_piece(batches: list[pa.RecordBatch], kept: Sequence[str], temp: TempFolder) -> Piece:
    table = pa.Table.from_batches(batches)
    return CopiedPiece(write_copy(table, temp), len(table), bytes_per_row(batches, kept))


def _decoded_bytes(batch: pa.RecordBatch) -> int:
    total = 0
    for name, cells in zip(batch.schema.names, batch.columns, strict=True):
        # Only categories stay codes in a loaded chunk.
        if pa.types.is_dictionary(cells.type) and not name.endswith(AS_CATEGORY):
            cells = cells.dictionary_decode()
        total += cells.nbytes
    return total
