"""Parse CSV and TSV files once, checking every cell, into a copy that later passes read."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, takewhile

import numpy as np
import pyarrow as pa

from daskclust.common.messages import Message, Parameter
from daskclust.io.locations import Location
from daskclust.io.readers.formats import InputFiles
from daskclust.io.readers.judging.choice import ColumnChoice, choose_columns
from daskclust.io.readers.judging.survey import TableSurvey
from daskclust.io.readers.opened import OpenedInput
from daskclust.io.readers.options import Options
from daskclust.io.readers.tables.cells import lossless_types
from daskclust.io.readers.tables.frames import open_pieces
from daskclust.io.readers.tables.loading import IndexLevel
from daskclust.io.readers.tables.pieces import AS_CATEGORY, AS_WRITTEN, copy_as_pieces
from daskclust.io.readers.tables.totals import TotalColumns
from daskclust.io.readers.text.checks import DecimalMarks, LastRow, check_quotes
from daskclust.io.readers.text.dialect import UNNAMED, sniff
from daskclust.io.readers.text.parser import Block, FileParser

# Text takes these options, beside those that choose columns.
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
# An error about unexpected columns ends with this advice.
_HINT = Message(
    " If the columns were not told apart, state the separator with ",
    Parameter("sep"),
    "; skip a title with ",
    Parameter("skip_rows"),
    ".",
)


def open_text(inputs: InputFiles, options: Options) -> OpenedInput:
    """Open CSV or TSV files as one table."""
    options.allow_only("text files", *_OPTIONS)
    survey = TableSurvey(options, _HINT)
    # Every header is checked before the long work starts.
    parsers = _parsers(inputs.files, options)
    candidates = [_add_header(survey, parser) for parser in parsers]
    survey.check_excluded()

    # pandas takes a first column with no place in the header for the index.
    has_row_names = all(parser.dialect.has_row_names for parser in parsers)
    index_columns = [f"{UNNAMED}0"] if has_row_names else []
    converter = _Converter(survey, _possible_types(options, index_columns, candidates))
    batches = chain.from_iterable(map(converter.batches, parsers, candidates))
    as_written = [name + AS_WRITTEN for name in converter.possible_types]
    pieces = list(copy_as_pieces(batches, as_written, inputs.temp))
    if not pieces:
        raise ValueError(f"{inputs.files[0]}: no rows of data.")

    choice = _without_trailing_separators(choose_columns(survey))
    converter.decimal_marks.check_settled()
    notation = parsers[0].dialect.notation
    opened = open_pieces(
        pieces,
        choice,
        np.dtype("float64"),
        kept_types={name: converter.type_of(name) for name in options.keep},
        notation=notation,
        totals=TotalColumns(options.total, notation),
        index=[IndexLevel(name, converter.type_of(name), None) for name in index_columns],
    )
    return replace(opened, n_blank_rows=converter.n_blank_rows)


def _parsers(files: list[Location], options: Options) -> list[FileParser]:
    """Return a parser for each file that has rows."""
    parsers = []
    for file in files:
        dialect = sniff(file, options)
        if dialect is not None:
            parsers.append(FileParser(file, dialect, options))
    return parsers


def _add_header(survey: TableSurvey, parser: FileParser) -> list[str]:
    """Add a file to the survey, and return its possible features."""
    names = parser.dialect.names
    # pandas and R write their row labels first, under no name.
    row_labels = takewhile(lambda name: name.startswith(UNNAMED), names)
    return survey.add_file(parser.file, names, dict.fromkeys(row_labels, "index"))


def _possible_types(
    options: Options, index_columns: list[str], candidates: list[list[str]]
) -> dict[str, list[pa.DataType]]:
    """Return the numeric types to try for each kept or index column, the best first."""
    types = {name: [pa.int64(), pa.float64()] for name in (*options.keep, *index_columns)}
    kept_features = set(options.keep).intersection(chain.from_iterable(candidates))
    for name in kept_features:
        types[name] = [pa.int64(), pa.uint64()]
        # The fit reads a kept feature from these cells, and beside a decimal comma 1.234 is 1234.
        if options.decimal != ",":
            types[name].append(pa.float64())
    # A column to sum is copied as it was written, and parsed when it is loaded.
    for name in options.total:
        types.setdefault(name, [])
    return types


def _without_trailing_separators(choice: ColumnChoice) -> ColumnChoice:
    """Say nothing of the unused columns that spreadsheets save, with no name and no values."""
    left_out = {
        name: reason
        for name, reason in choice.left_out.items()
        if not (reason == "empty" and name.startswith(UNNAMED))
    }
    return replace(choice, left_out=left_out)


class _Converter:
    """Checks the cells of a table's files, and converts them to the batches that are copied.

    What a column is becomes certain only after the last row. So it is copied in each form that it
    may still need: as numbers, as a category, and as it was written.

    Attributes
    ----------
    possible_types : dict
        For each kept or index column, the numeric types that have held all of its cells so far.
    decimal_marks : DecimalMarks
        The decimal marks that have been seen.
    n_blank_rows : int
        How many rows have held only separators.
    """

    def __init__(self, survey: TableSurvey, possible_types: dict[str, list[pa.DataType]]) -> None:
        self.possible_types = possible_types
        self.decimal_marks = DecimalMarks()
        self.n_blank_rows = 0
        self._survey = survey

    def type_of(self, name: str) -> pa.DataType:
        """Return the best type that loses nothing of a kept or index column."""
        types = self.possible_types[name]
        return types[0] if types else pa.string()

    def batches(self, parser: FileParser, candidates: list[str]) -> Iterator[pa.RecordBatch]:
        """Yield the rows of one file, whose possible features are the `candidates`."""
        dialect = parser.dialect
        has_doubtful_marks = dialect.sep != "," and dialect.notation.decimal is None
        last_row = LastRow(dialect)
        for block in parser.blocks():
            numbers, categories = self._read_features(block, candidates, parser)
            if has_doubtful_marks:
                for name in numbers:
                    self.decimal_marks.note(block, name, dialect.sep)
            check_quotes(block, dialect, self._survey)
            last_row.note(block, numbers)
            self.n_blank_rows += int(block.is_blank.sum())
            yield _as_batch(self._read_kept(block) | numbers | categories)
        last_row.check()

    def _read_features(
        self, block: Block, candidates: list[str], parser: FileParser
    ) -> tuple[dict[str, pa.Array], dict[str, pa.Array]]:
        """Return the columns that may be numbers, and those that may be categories."""
        numbers = {}
        categories = {}
        for name in candidates:
            column = self._survey.column(name)
            cells = block.cells[name]
            forms = column.read_cells(cells, parser.dialect.notation, block.place, typed=False)
            if forms.numbers is not None:
                numbers[name] = forms.numbers
            if column.may_be_category:
                categories[name + AS_CATEGORY] = forms.category
        return numbers, categories

    def _read_kept(self, block: Block) -> dict[str, pa.Array]:
        """Return the kept and index columns as text, and drop the types that would change it."""
        as_written = {}
        for name, types in self.possible_types.items():
            self.possible_types[name] = lossless_types(block.cells[name], types)
            as_written[name + AS_WRITTEN] = block.cells[name]
        return as_written


def _as_batch(columns: dict[str, pa.Array]) -> pa.RecordBatch:
    if not columns:
        # Nothing can be a feature, which `choose_columns` says once all the rows have been seen.
        return pa.record_batch({"": pa.nulls(0)})
    # In a fixed order, the batches of files whose columns differ in order can share a piece.
    return pa.record_batch({name: columns[name] for name in sorted(columns)})
