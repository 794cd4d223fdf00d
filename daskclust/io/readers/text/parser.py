"""Split one text file into blocks of cells, with Arrow's CSV parser.

The rows are those that pandas finds, so that labels line up with a frame that it has read. An empty
line is no row, but a line of only separators, such as ``,,``, is a *blank* row.
"""

import re
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from daskclust.common.messages import Parameter
from daskclust.io.locations import Location
from daskclust.io.readers.judging.bad_cells import BlockPlace
from daskclust.io.readers.options import Options
from daskclust.io.readers.text.decoding import undecodable
from daskclust.io.readers.text.dialect import Dialect, line_of
from daskclust.io.readers.wording import quoted, refusal

# Text is parsed in blocks of this size.
_BLOCK_BYTES = 2 * 2**20
# A block of a wide table has at least this many bytes for each column.
_BYTES_PER_COLUMN = 1024
# A row must fit in a block, so this is the largest block. It is used only when the usual size has
# failed, because the parser reads many blocks ahead.
_LONGEST_ROW = 16 * 2**20
# A line of the wrong length in this many rows at the top suggests a title or another separator.
_TOP_ROWS = 10


class Block(NamedTuple):
    """Some consecutive rows: their cells by column, a mask of the blank rows, and their place."""

    cells: dict[str, pa.Array]
    is_blank: np.ndarray
    place: BlockPlace


class FileParser:
    """One reading of one file."""

    def __init__(self, file: Location, dialect: Dialect, options: Options) -> None:
        self.file = file
        self.dialect = dialect
        self._options = options
        self._find_line = partial(line_of, file, dialect, options)

    def blocks(self) -> Iterator[Block]:
        """Yield all the rows, with the columns that the names of the file's folders give."""
        n_rows = 0
        for batch in self._batches():
            if batch.num_columns == 1:
                # A line of spaces has the right length here, but it is no row.
                is_spaces = pc.utf8_is_space(batch[0]).fill_null(False)
                batch = batch.filter(pc.invert(is_spaces))
            if not len(batch):
                continue
            cells = {
                name: pa.repeat(pa.scalar(value, "string"), len(batch))
                for name, value in self.file.partitions.items()
            }
            cells |= dict(zip(self.dialect.names, batch.columns, strict=True))
            yield Block(cells, _blank_rows(batch), BlockPlace(self.file, n_rows, self._find_line))
            n_rows += len(batch)

    def _batches(self) -> Iterator[pa.RecordBatch]:
        """Yield each row once. If one is too long for a block, start again with large blocks."""
        usual_bytes = max(_BLOCK_BYTES, _BYTES_PER_COLUMN * len(self.dialect.names))
        n_yielded = 0
        for block_bytes in (usual_bytes, max(usual_bytes, _LONGEST_ROW)):
            misfits = _Misfits(self.dialect)
            n_parsed = 0
            with self.file.unpacked() as stream:
                try:
                    for batch in self._parse(stream, block_bytes, misfits):
                        n_repeated = max(n_yielded - n_parsed, 0)
                        yield batch[n_repeated:]
                        n_parsed += len(batch)
                        n_yielded = max(n_yielded, n_parsed)
                    return
                except (pa.ArrowInvalid, UnicodeError) as error:
                    self._raise_unless_row_is_too_long(error, misfits)
        raise ValueError(
            f"{self.file}: a row after row {n_yielded} is longer than {_LONGEST_ROW // 2**20} MiB, "
            "the most that is read from text. Close any quote that is left open there, or save "
            "the table as Parquet."
        )

    def _parse(
        self, stream: IO[bytes], block_bytes: int, misfits: "_Misfits"
    ) -> Iterator[pa.RecordBatch]:
        # The columns go by their positions here, because their names may repeat.
        names = [str(position) for position in range(len(self.dialect.names))]
        reading = csv.ReadOptions(
            column_names=names,
            skip_rows=self.dialect.lines_above,
            encoding=self._options.codec,
            block_size=block_bytes,
            use_threads=False,
        )
        parsing = csv.ParseOptions(
            delimiter=self.dialect.sep, newlines_in_values=True, invalid_row_handler=misfits.handle
        )
        as_text = csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
        )
        n_rows = 0
        for batch in csv.open_csv(stream, reading, parsing, as_text):
            batch = misfits.with_blank_rows(batch, n_rows)
            n_rows += len(batch)
            yield batch
        blank_at_end = pa.nulls(len(misfits.blank_rows), pa.string())
        yield pa.record_batch([blank_at_end] * len(names), names)

    def _raise_unless_row_is_too_long(self, error: Exception, misfits: "_Misfits") -> None:
        if misfits.ragged is not None:
            raise self._ragged_line(misfits.ragged, misfits.row_of(misfits.ragged)) from None
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            raise undecodable(self.file, self._options) from None
        if not re.search("straddl|larger than block size", str(error)):
            raise error

    def _ragged_line(self, ragged: csv.InvalidRow, row: int) -> ValueError:
        line = self._find_line(row)
        place = f"line {line}" if line else f"row {row}"
        problem = (
            f"{self.file}, {place}: {ragged.actual_columns} field(s) separated by "
            f"{self.dialect.sep!r}, where the first line has {ragged.expected_columns}: "
            f"{quoted(ragged.text)}. "
        )
        if ragged.text.count('"') % 2:
            return refusal(problem, "A quote in it is not closed. Close or remove the quote.")
        if row > _TOP_ROWS:
            return refusal(problem, "Correct or remove that line.")
        return refusal(
            problem,
            "Correct or remove that line. If a title or notes stand above the column names, skip "
            "those lines with ",
            Parameter("skip_rows"),
            ". If the separator is another, state it with ",
            Parameter("sep"),
            ", and a decimal comma with ",
            Parameter("decimal", ","),
            ".",
        )


class _Misfits:
    """The lines with the wrong number of cells, which Arrow can only skip or fail on.

    Attributes
    ----------
    ragged : pyarrow.csv.InvalidRow or None
        The first such line that has content. It is an error.
    blank_rows : deque of int
        The positions of the skipped lines of too few separators, which are yet to be put back.
    """

    def __init__(self, dialect: Dialect) -> None:
        self.ragged: csv.InvalidRow | None = None
        self.blank_rows: deque[int] = deque()
        self._dialect = dialect
        self._n_dropped = 0

    def handle(self, line: csv.InvalidRow) -> str:
        """Record a line, and tell Arrow what to do with it."""
        content = line.text.replace(self._dialect.sep, "").strip(" \t\x1a")
        if content:
            self.ragged = self.ragged or line
            return "error"
        if 1 < line.actual_columns < line.expected_columns:
            self.blank_rows.append(self.row_of(line) - 1)
        else:
            self._n_dropped += 1
        return "skip"

    def row_of(self, line: csv.InvalidRow) -> int:
        """Return the row of the latest line, counted from 1."""
        return line.number - self._dialect.lines_above - self._n_dropped

    def with_blank_rows(self, batch: pa.RecordBatch, rows_above: int) -> pa.RecordBatch:
        """Put back the blank rows that were skipped within a batch."""
        positions = []
        n_rows = len(batch)
        while self.blank_rows and self.blank_rows[0] < rows_above + n_rows:
            positions.append(self.blank_rows.popleft() - rows_above)
            n_rows += 1
        if not positions:
            return batch
        is_blank = np.isin(np.arange(n_rows), positions)
        # Taking a null position gives a row of nulls.
        return batch.take(pa.array(np.cumsum(~is_blank) - 1, mask=is_blank))


def _blank_rows(batch: pa.RecordBatch) -> np.ndarray:
    is_blank = np.ones(len(batch), dtype=bool)
    for column in batch.columns:
        is_blank &= pc.utf8_is_space(column).fill_null(True).to_numpy(zero_copy_only=False)
        if not is_blank.any():
            break
    return is_blank
