"""Read some rows of one Parquet file."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from daskclust.io.locations import Location
from daskclust.io.readers.tables import vectors
from daskclust.io.readers.tables.cells import Notation, parse

# Text is of unknown length until it has been read, so it is first read this many rows at a time.
TEXT_BATCH_ROWS = 4096
# A batch has about this many cells of 8 bytes.
_BATCH_CELLS = 2**19
# Each column of a batch has an overhead, so batches with vectors are this many times larger.
_VECTOR_BATCH_FACTOR = 6
# A batch of a wide table still has this many rows.
_LEAST_BATCH_ROWS = 1024
# The columns that are being read share buffers of this size.
_BUFFER_BYTES = 2**23
# No column's buffer is smaller than this.
_LEAST_BUFFER_BYTES = 2**14

# pandas teaches Arrow its types when it first converts one. Until then, a Period column would be
# read as integers.
pa.array(pd.array([], "period[D]"))


@dataclass(frozen=True)
class ParquetRows:
    """Consecutive rows of a Parquet file, and how to read them. This is a `Piece`.

    Attributes
    ----------
    file : Location
        The file.
    groups : range
        The row groups that hold the rows.
    n_rows : int
        The number of rows.
    n_skipped : int
        The rows at the start of these groups that are not wanted.
    rows_above : int
        The rows of the file before these groups.
    kept_bytes : int
        As in `Piece`.
    vector_widths : mapping
        The columns of vectors to read as their parts, with their widths.
    parsed : tuple of str
        The columns of text to read as numbers.
    notation : Notation
        How those write their numbers.
    coded : tuple of str
        The columns of text to read as codes and a dictionary.
    int96_unit : str
        The unit in which to read old-style timestamps.
    """

    file: Location
    groups: range
    n_rows: int
    n_skipped: int = 0
    rows_above: int = 0
    kept_bytes: int = 0
    vector_widths: Mapping[str, int] = field(default_factory=dict)
    parsed: tuple[str, ...] = ()
    notation: Notation = field(default_factory=Notation)
    coded: tuple[str, ...] = ()
    int96_unit: str = "us"

    def batches(
        self, names: Sequence[str], batch_rows: int | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Yield the named columns, which may be stored ones, parts of vectors or partitions."""
        end = self.n_skipped + self.n_rows
        batch_rows = min(batch_rows or self._batch_rows(len(names)), end)
        with self.file.open() as stream:
            reader = self._reader(stream, names)
            stored = set(reader.schema_arrow.names)
            wanted = dict.fromkeys([*names, *self.vector_widths])
            columns = [name for name in wanted if name in stored]
            # Parquet has no way into the middle of a row group, so the skipped rows are read too.
            n_read = 0
            for batch in reader.iter_batches(batch_rows, self.groups, columns, use_threads=False):
                start = max(self.n_skipped - n_read, 0)
                stop = min(end - n_read, len(batch))
                if start < stop:
                    rows_above = self.rows_above + n_read + start
                    yield self._completed(batch[start:stop], names, rows_above)
                n_read += len(batch)
                if n_read >= end:
                    return

    def _batch_rows(self, n_columns: int) -> int:
        n_cells = _BATCH_CELLS
        if self.vector_widths:
            n_cells *= _VECTOR_BATCH_FACTOR
        cells_per_row = n_columns + self.kept_bytes // 8
        return max(_LEAST_BATCH_ROWS, n_cells // cells_per_row)

    def _reader(self, stream: IO[bytes], names: Sequence[str]) -> pq.ParquetFile:
        return pq.ParquetFile(
            stream,
            # Without these two settings Arrow holds the bytes of a whole row group.
            pre_buffer=False,
            buffer_size=max(_LEAST_BUFFER_BYTES, _BUFFER_BYTES // len(names)),
            read_dictionary=[name for name in self.coded if name in names],
            coerce_int96_timestamp_unit=self.int96_unit,
        )

    def _completed(
        self, batch: pa.RecordBatch, names: Sequence[str], rows_above: int
    ) -> pa.RecordBatch:
        """Split the vectors, add the partitions and parse the text."""
        is_complete = len(names) == batch.num_columns and not (self.vector_widths or self.parsed)
        if is_complete:
            return batch
        available = dict(zip(batch.schema.names, batch.columns, strict=True))
        for name, width in self.vector_widths.items():
            available |= vectors.as_columns(name, batch[name], width, rows_above)
        columns = {}
        for name in names:
            if name in available:
                columns[name] = available[name]
            else:
                value = pa.scalar(self.file.partitions[name], "string")
                columns[name] = pa.repeat(value, len(batch))
        for name in self.parsed:
            columns[name] = parse(columns[name].cast(pa.string()), self.notation).values
        return pa.record_batch(columns)
