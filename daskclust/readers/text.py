"""Parse CSV and TSV files once, checking every cell, into a copy that later passes read."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from daskclust.messages import Message, Parameter
from daskclust.readers import frames
from daskclust.readers.cells import lossless_types
from daskclust.readers.column_types import Cell, ColumnTypes
from daskclust.readers.dialect import UNNAMED, Dialect, sniff, undecodable
from daskclust.readers.locations import Location
from daskclust.readers.options import OpenedInput, Options, refusal
from daskclust.readers.temp_folder import TempFolder

_BLOCK_BYTES = 2 * 2**20
_TOP_ROWS = 10


def open_text(files: list[Location], options: Options, temp: TempFolder) -> OpenedInput:
    options.allow_only(
        "text files",
        "keep",
        "sep",
        "decimal",
        "header",
        "skip_rows",
        "skip_after_header",
        "encoding",
        "na_values",
    )
    types = ColumnTypes(
        options,
        Message(
            " If the columns were not told apart, state the separator with ",
            Parameter("sep"),
            "; skip a title with ",
            Parameter("skip_rows"),
            ".",
        ),
    )
    key_types = {name: [pa.int64(), pa.float64()] for name in options.keep}
    # Every header is checked before the long work starts.
    texts = [_TextFile(file, dialect, options) for file in files if (dialect := sniff(file, options))]
    candidates = [types.enter(t.file, t.dialect.names, _saved_index(t.dialect.names)) for t in texts]

    def parsed() -> Iterator[pa.RecordBatch]:
        for text, names in zip(texts, candidates, strict=True):
            for columns in text.columns(names, types):
                for name in key_types.keys() - set(names):
                    key_types[name] = lossless_types(columns[name], key_types[name])
                yield pa.record_batch(dict(sorted(columns.items())) or {"": pa.nulls(0)})

    pieces = frames.copy(parsed(), options.keep, temp)
    if not pieces:
        raise ValueError(f"{files[0]}: no rows of data.")
    features, left_out = types.conclude()
    # Spreadsheets save unused columns as trailing separators.
    left_out = {name: why for name, why in left_out.items() if why != "empty" or not name.startswith(UNNAMED)}
    keys = {name: [*types, pa.string()][0] for name, types in key_types.items()}
    na_numbers = texts[0].dialect.notation.na_numbers
    opened = frames.table_source(pieces, features, np.dtype("float64"), keys, left_out, temp, na_numbers)
    return replace(opened, n_blank_rows=sum(text.n_blank for text in texts))


def _saved_index(names: list[str]) -> list[str]:
    """pandas and R write their row labels first, under no name."""
    return list(takewhile(lambda name: name.startswith(UNNAMED), names))


class _TextFile:
    """One reading of one file, which keeps count of rows and lines so that a message can name them."""

    def __init__(self, file: Location, dialect: Dialect, options: Options) -> None:
        self.file, self.dialect, self.options = file, dialect, options
        self.n_blank = dialect.n_blank
        self._ragged: csv.InvalidRow | None = None
        # For each line of only spaces or separators that the parser dropped, the records before it.
        self._dropped: list[int] = []
        self._marks: dict[str, tuple[str, Cell]] = {}

    def columns(self, candidates: list[str], types: ColumnTypes) -> Iterator[dict[str, pa.Array]]:
        """Each block's candidate features as numbers, and its kept columns as text."""
        n_rows, cells = 0, dict[str, pa.Array]()
        for cells, records in self._blocks():
            cell_at = partial(self._cell_at, n_rows, records)
            columns = {name: cells[name] for name in self.options.keep}
            for name in candidates:
                values = types.numbers(name, cells[name], self.dialect.notation, cell_at)
                if values is not None:
                    columns[name] = values
                    if self.dialect.notation.either_mark:
                        self._check_marks(name, cells[name], cell_at)
            self._check_quotes(cells, types, cell_at)
            n_rows += len(records)
            yield columns
        if cells:
            self._check_last_row(cells, cell_at)

    def _blocks(self) -> Iterator[tuple[dict[str, pa.Array], np.ndarray]]:
        """Each block's cells by column, without blank rows, and each row's number among the records."""
        n_records = 0
        for batch in self._batches():
            blank = np.ones(len(batch), dtype=bool)
            for column in batch.columns:
                blank &= pc.utf8_is_space(column).fill_null(True).to_numpy(zero_copy_only=False)
                if not blank.any():
                    break
            records = n_records + np.flatnonzero(~blank)
            n_records += len(batch)
            self.n_blank += len(batch) - len(records)
            if len(records):
                batch = batch.filter(~blank) if blank.any() else batch
                folders = {
                    k: pa.repeat(pa.scalar(v, "string"), len(batch)) for k, v in self.file.partitions.items()
                }
                yield folders | dict(zip(self.dialect.names, batch.columns, strict=True)), records

    def _batches(self) -> Iterator[pa.RecordBatch]:
        names = [str(j) for j in range(len(self.dialect.names))]
        reading = csv.ReadOptions(
            column_names=names,
            skip_rows=self.dialect.skip,
            encoding=self.options.codec,
            block_size=max(_BLOCK_BYTES, 1024 * len(names)),
            use_threads=False,
        )
        parsing = csv.ParseOptions(
            delimiter=self.dialect.sep,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=self._on_ragged,
        )
        as_text = csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            # In a file of one column, "" is how a missing value is told from a blank line.
            quoted_strings_can_be_null=len(names) > 1,
        )
        with self.file.open(compression=self.file.compression) as stream:
            try:
                yield from csv.open_csv(stream, reading, parsing, as_text)
            except (pa.ArrowInvalid, UnicodeError) as error:
                if self._ragged is not None:
                    raise ValueError(self._ragged_message(self._ragged)) from None
                if isinstance(error, UnicodeError) or "UTF8" in str(error):
                    raise undecodable(self.file, self.options) from None
                raise

    def _on_ragged(self, row: csv.InvalidRow) -> str:
        if row.text.replace(self.dialect.sep, "").strip(" \t\x1a"):
            self._ragged = self._ragged or row
            return "error"
        self._dropped.append(row.number - 1 - self.dialect.skip - len(self._dropped))
        self.n_blank += 1
        return "skip"

    def _ragged_message(self, row: csv.InvalidRow) -> str:
        message = (
            f"{self.file}, line {row.number}: {row.actual_columns} field(s) separated by "
            f"{self.dialect.sep!r}, where the first line has {row.expected_columns}: {row.text[:60]!r}. "
            "Correct or remove that line."
        )
        if row.number > self.dialect.skip + _TOP_ROWS:
            return message
        return Message(
            message,
            " If a title or notes stand above the column names, skip those lines with ",
            Parameter("skip_rows"),
            ". If the separator is another, state it with ",
            Parameter("sep"),
            ", and a decimal comma with ",
            Parameter("decimal", ","),
            ".",
        )

    def _cell_at(self, n_rows: int, records: np.ndarray, value: str, i: int) -> Cell:
        line = self.dialect.skip + int(records[i]) + bisect_right(self._dropped, records[i]) + 1
        return Cell(self.file, value, n_rows + i + 1, line)

    def _check_last_row(self, cells: dict[str, pa.Array], cell_at: Callable[[str, int], Cell]) -> None:
        """A spreadsheet's totals would pass for one enormous row."""
        for name, column in cells.items():
            totals = pc.match_substring_regex(
                column, r"^\s*(grand total|totals?|sum):?\s*$", ignore_case=True
            )
            if pc.index(totals, True).as_py() == len(column) - 1 > 0:
                raise ValueError(
                    f"{cell_at('', len(column) - 1)}: the last row has {column[-1].as_py()!r} in column {name!r}, and "
                    "looks like a row of totals. Remove it or, if it is data, move it up."
                )

    def _check_marks(self, name: str, cells: pa.Array, cell_at: Callable[[str, int], Cell]) -> None:
        """Beside "1,5", the cell "1.234" may mean a thousand times more than it seems to."""
        for mark in {".", ","} - self._marks.keys():
            if (i := pc.index(pc.match_substring(cells, mark), True).as_py()) >= 0:
                self._marks[mark] = name, cell_at(cells[i].as_py(), i)
        if len(self._marks) == 2:
            (name, point), (_, comma) = self._marks["."], self._marks[","]
            raise refusal(
                f"{point}: column {name!r} holds {point.value!r}, but {comma.value!r} in {comma.place} has a "
                "decimal comma. If points stand between thousands, state ",
                Parameter("decimal", ","),
                "; otherwise use one mark throughout.",
            )

    def _check_quotes(
        self, cells: dict[str, pa.Array], types: ColumnTypes, cell_at: Callable[[str, int], Cell]
    ) -> None:
        """A stray quote at the start of a cell swallows the rows below it, and the file still parses."""
        names, sep = self.dialect.names, re.escape(self.dialect.sep)
        numeric = {name for name in names if "number" in types.kinds(name)}
        fields = [
            r" *[-+]?[\d.,]*\d[-+eE\d]* *" if name in numeric else rf"[^{sep}\n]*" for name in names[:50]
        ]
        for name in names if numeric & set(names[:50]) else ():
            if name not in numeric:
                found = pc.match_substring_regex(cells[name], r"\n" + sep.join(fields))
                if (i := pc.index(found, True).as_py()) >= 0:
                    raise ValueError(
                        f"{cell_at('', i)}: a quote in column {name!r} is not closed, so the cell runs on over "
                        f"the rows below: {cells[name][i].as_py()[:60]!r}. Close or remove the quote."
                    )
