"""Parse CSV and TSV files once, checking every cell, into a copy that later passes read."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from daskclust.common.messages import Message, Parameter
from daskclust.io.locations import Location
from daskclust.io.readers import frames
from daskclust.io.readers.bad_cells import Cell
from daskclust.io.readers.cells import lossless_types
from daskclust.io.readers.column_types import ColumnTypes
from daskclust.io.readers.dialect import UNNAMED, Dialect, line_of, sniff
from daskclust.io.readers.formats import undecodable
from daskclust.io.readers.opened import OpenedInput
from daskclust.io.readers.options import Options
from daskclust.io.readers.pieces import AS_CATEGORY, AS_WRITTEN, copy
from daskclust.io.readers.text_checks import DecimalMarks, LastRow, check_quotes
from daskclust.io.temp_folder import TempFolder

_BLOCK_BYTES = 2 * 2**20
# A row must fit in a block. The parser reads many blocks ahead, so large ones are used only when needed.
_LONGEST_ROW = 16 * 2**20
_TOP_ROWS = 10
_OPTIONS = (
    "keep",
    "sep",
    "decimal",
    "header",
    "skip_rows",
    "skip_after_header",
    "encoding",
    "na_values",
)


def open_text(files: list[Location], options: Options, temp: TempFolder) -> OpenedInput:
    options.allow_only("text files", *_OPTIONS)
    hint = " If the columns were not told apart, state the separator with "
    types = ColumnTypes(
        options,
        Message(hint, Parameter("sep"), "; skip a title with ", Parameter("skip_rows"), "."),
    )
    marks = DecimalMarks()
    # Every header is checked before the long work starts.
    texts = [
        _TextFile(file, dialect, options) for file in files if (dialect := sniff(file, options))
    ]
    candidates = [
        types.enter(text.file, text.dialect.names, _saved_index(text.dialect.names))
        for text in texts
    ]
    types.check_excluded()
    # pandas takes a first column with no place in the header for the index.
    index = [f"{UNNAMED}0"] if texts and all(text.dialect.has_row_names for text in texts) else []
    key_types = {name: [pa.int64(), pa.float64()] for name in (*options.keep, *index)}

    for name in set(options.keep) & set(chain(*candidates)):
        # The fit reads a kept feature from these cells, and beside a decimal comma 1.234 is no float.
        key_types[name] = [pa.int64(), pa.uint64(), *[pa.float64()] * (options.decimal != ",")]

    def parsed() -> Iterator[pa.RecordBatch]:
        for text, names in zip(texts, candidates, strict=True):
            for columns in text.columns(names, list(key_types), types, marks):
                for name in key_types:
                    key_types[name] = lossless_types(columns[name + AS_WRITTEN], key_types[name])
                yield pa.record_batch(dict(sorted(columns.items())) or {"": pa.nulls(0)})

    pieces = list(copy(parsed(), [name + AS_WRITTEN for name in key_types], temp))
    n_blank = sum(text.n_blank for text in texts)
    if not pieces:
        raise ValueError(f"{files[0]}: no rows of data.")
    chosen = types.conclude()
    marks.conclude()
    # Spreadsheets save unused columns as trailing separators.
    left_out = {
        name: why
        for name, why in chosen.left_out.items()
        if why != "empty" or not name.startswith(UNNAMED)
    }
    keys = {name: [*lossless, pa.string()][0] for name, lossless in key_types.items()}
    labels = frames.RowLabels({name: keys[name] for name in index}, [None] * len(index))
    keys = {name: keys[name] for name in options.keep}
    chosen, notation = chosen._replace(left_out=left_out), texts[0].dialect.notation
    opened = frames.table_source(pieces, chosen, np.dtype("float64"), keys, notation, labels)
    return replace(opened, n_blank_rows=n_blank)


def _saved_index(names: list[str]) -> dict[str, str]:
    """pandas and R write their row labels first, under no name."""
    return dict.fromkeys(takewhile(lambda name: name.startswith(UNNAMED), names), "index")


class _TextFile:
    """One reading of one file. Its rows are those that pandas finds: empty lines are none, but `,,` is one."""

    def __init__(self, file: Location, dialect: Dialect, options: Options) -> None:
        self.file, self.dialect, self.options = file, dialect, options
        self.n_blank = 0
        self._ragged: csv.InvalidRow | None = None
        # The parser skips every line of the wrong length. Those of too few separators are put back, as these rows.
        self._short_rows: list[int] = []
        self._n_dropped = 0

    def columns(
        self, candidates: list[str], keys: list[str], types: ColumnTypes, marks: DecimalMarks
    ) -> Iterator[dict[str, pa.Array]]:
        """Each block's candidate features as numbers and as categories, and its `keys` as text."""
        n_rows, last_row = 0, LastRow(self.dialect)
        for cells, blank in self._blocks():
            cell_at = partial(self._cell_at, n_rows)
            read = {
                name: types.read(name, cells[name], self.dialect.notation, cell_at, typed=False)
                for name in candidates
            }
            numbers = {name: each for name, (each, _) in read.items() if each is not None}
            coded = {
                name + AS_CATEGORY: each
                for name, (_, each) in read.items()
                if each is not None and types.may_be_category(name)
            }
            if self.dialect.sep != "," and self.options.decimal is None:
                for name in numbers:
                    marks.note(name, cells[name], self.dialect.sep, cell_at)
            check_quotes(cells, self.dialect, types, cell_at)
            if not self.options.columns:  # named columns are features, whatever they hold
                self._sample(cells, numbers, types)
            n_rows += len(blank)
            self.n_blank += int(blank.sum())
            last_row.note(cells, numbers, blank, cell_at)
            yield {name + AS_WRITTEN: cells[name] for name in keys} | numbers | coded
        last_row.check()

    def _sample(
        self, cells: dict[str, pa.Array], numbers: dict[str, pa.Array], types: ColumnTypes
    ) -> None:
        sample = {name: column for name, column in cells.items() if types.is_text(name)} | numbers
        for name, values in numbers.items():
            if (pc.max(pc.abs(values)).as_py() or 0) >= 2**53:  # a double has rounded a long key
                with suppress(pa.ArrowInvalid):
                    sample[name] = cells[name].cast(pa.int64())
        types.sample.add(self.file, sample)

    def _blocks(self) -> Iterator[tuple[dict[str, pa.Array], np.ndarray]]:
        """Each block's cells by column, and which of its rows are blank."""
        for batch in self._batches():
            if batch.num_columns == 1:  # a line of spaces has the right length here, but is no row
                batch = batch.filter(pc.invert(pc.utf8_is_space(batch[0]).fill_null(False)))
            blank = np.ones(len(batch), dtype=bool)
            for column in batch.columns:
                blank &= pc.utf8_is_space(column).fill_null(True).to_numpy(zero_copy_only=False)
                if not blank.any():
                    break
            if len(batch):
                folders = {
                    k: pa.repeat(pa.scalar(v, "string"), len(batch))
                    for k, v in self.file.partitions.items()
                }
                yield folders | dict(zip(self.dialect.names, batch.columns, strict=True)), blank

    def _batches(self) -> Iterator[pa.RecordBatch]:
        n_given, usual = 0, max(_BLOCK_BYTES, 1024 * len(self.dialect.names))
        for block_bytes in (usual, max(usual, _LONGEST_ROW)):
            n_seen = 0
            with self.file.unpacked() as stream:
                try:
                    for batch in self._parse(stream, block_bytes):
                        yield batch[max(n_given - n_seen, 0) :]
                        n_seen += len(batch)
                        n_given = max(n_given, n_seen)
                    return
                except (pa.ArrowInvalid, UnicodeError) as error:
                    if self._ragged is not None:
                        raise ValueError(self._ragged_message(self._ragged)) from None
                    if isinstance(error, UnicodeError) or "UTF8" in str(error):
                        raise undecodable(self.file, self.options) from None
                    if not re.search("straddl|larger than block size", str(error)):
                        raise
        raise ValueError(
            f"{self.file}: a row after row {n_given} is longer than {_LONGEST_ROW // 2**20} MiB, the most that is "
            "read from text. Close any quote that is left open there, or save the table as Parquet."
        )

    def _parse(self, stream: object, block_bytes: int) -> Iterator[pa.RecordBatch]:
        names = [str(j) for j in range(len(self.dialect.names))]
        reading = csv.ReadOptions(
            column_names=names,
            skip_rows=self.dialect.skip,
            encoding=self.options.codec,
            block_size=block_bytes,
            use_threads=False,
        )
        parsing = csv.ParseOptions(
            delimiter=self.dialect.sep, newlines_in_values=True, invalid_row_handler=self._on_ragged
        )
        as_text = csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
        )
        self._short_rows, self._n_dropped, n_rows = [], 0, 0
        reader = csv.open_csv(stream, reading, parsing, as_text)
        for batch in reader:
            gaps: list[int] = []
            while self._short_rows and self._short_rows[0] < n_rows + len(batch) + len(gaps):
                gaps.append(self._short_rows.pop(0) - n_rows)
            if gaps:
                is_gap = np.isin(np.arange(len(batch) + len(gaps)), gaps)
                batch = batch.take(pa.array(np.cumsum(~is_gap) - 1, mask=is_gap))
            n_rows += len(batch)
            yield batch
        yield pa.record_batch([pa.nulls(len(self._short_rows), pa.string())] * len(names), names)

    def _on_ragged(self, row: csv.InvalidRow) -> str:
        if row.text.replace(self.dialect.sep, "").strip(" \t\x1a"):
            self._ragged = self._ragged or row
            return "error"
        if 1 < row.actual_columns < row.expected_columns:
            self._short_rows.append(row.number - 1 - self.dialect.skip - self._n_dropped)
        else:
            self._n_dropped += 1
        return "skip"

    def _ragged_message(self, row: csv.InvalidRow) -> str:
        number = row.number - self.dialect.skip - self._n_dropped
        line = self._cell_at(number - 1, "", 0).line
        message = (
            f"{self.file}, {f'line {line}' if line else f'row {number}'}: {row.actual_columns} field(s) separated by "
            f"{self.dialect.sep!r}, where the first line has {row.expected_columns}: {row.text[:60]!r}. "
        )
        if row.text.count('"') % 2:
            return f"{message}A quote in it is not closed. Close or remove the quote."
        if number > _TOP_ROWS:
            return f"{message}Correct or remove that line."
        return Message(
            f"{message}Correct or remove that line. If a title or notes stand above the column names, skip those "
            "lines with ",
            *(
                Parameter("skip_rows"),
                ". If the separator is another, state it with ",
                Parameter("sep"),
            ),
            *(", and a decimal comma with ", Parameter("decimal", ","), "."),
        )

    def _cell_at(self, n_rows: int, value: str, i: int) -> Cell:
        return Cell(
            self.file,
            value,
            n_rows + i + 1,
            partial(line_of, self.file, self.dialect, self.options),
        )
