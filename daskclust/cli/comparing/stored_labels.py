"""Find the labels that a command wrote, and read them in batches with their keys as text."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import TextIOWrapper
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from daskclust.cli.files import KEPT_AS, LABEL_FILES, MODEL, NAME_COLUMN, NAMES_KEY, RASTER_FORMATS
from daskclust.io.locations import Location, locate
from daskclust.io.readers.wording import listing
from daskclust.io.writers.partitions import COMMON_METADATA, LABEL
from daskclust.io.writers.tables import without_apostrophes
from daskclust.maths.records import SKIPPED

# Parquet is read this many rows at a time.
BATCH_ROWS = 2**18
# CSV is read this many bytes at a time.
BATCH_BYTES = 2**22
# The rows of a CSV file are estimated as if each took this many bytes. A score alone takes more.
_CSV_ROW_BYTES = 16
# The labels have columns of these names, so one that was kept beside them has been renamed.
# This matches the end of the path of a file that --partition wrote.
_IN_LABEL_FOLDER = re.compile(rf"/{LABEL}=(-?\d+)/[^/]+$")


def key_names(n_keys: int) -> list[str]:
    """What a batch calls the key's columns, whose own names might be those of any other column."""
    return [f"key{position}" for position in range(n_keys)]


def batch_schema(n_keys: int) -> pa.Schema:
    """The columns of a batch of `StoredLabels`."""
    keys = [(name, pa.string()) for name in key_names(n_keys)]
    return pa.schema([*keys, (LABEL, pa.int32()), (NAME_COLUMN, pa.string())])


@dataclass(frozen=True)
class StoredLabels:
    """A table of labels.

    Attributes
    ----------
    place : Location
        The file, or the folder of Parquet parts or of clusters.
    files : list of Location
    keys : list of str
        The columns that together name a row.
    has_names : bool
        Whether the clusters' names stand beside the labels.
    model_file : Location or None
        The model in the same folder.
    """

    place: Location
    files: list[Location]
    keys: list[str]
    has_names: bool
    model_file: Location | None

    def estimated_rows(self) -> int:
        """The number of rows in Parquet, and a generous guess for CSV."""
        return sum(map(_estimated_rows, self.files))

    def names_in_metadata(self) -> dict[int, str]:
        """The clusters' names that `predict` stored in Parquet, if it did."""
        file = self.files[0]
        if _is_csv(file):
            return {}
        if _label_in_path(file) is not None:
            file = self.place / COMMON_METADATA
            if not file.fs.exists(file.path):
                return {}
        with file.open() as stream:
            metadata = pyarrow.parquet.read_schema(stream).metadata or {}
            return dict(enumerate(json.loads(metadata.get(NAMES_KEY.encode(), "[]"))))

    def batches(self) -> Iterator[pa.Table]:
        """The rows, in the columns of `batch_schema`. An empty key is null."""
        columns = [*self.keys, LABEL]
        if self.has_names:
            columns.append(NAME_COLUMN)
        for file in self.files:
            read = _csv_batches if _is_csv(file) else _parquet_batches
            for batch in read(file, columns):
                with file.naming_errors():
                    table = self._in_one_form(batch)
                yield table

    def _in_one_form(self, batch: pa.RecordBatch) -> pa.Table:
        # As text, a key from CSV matches the same key from Parquet, and 7 matches 7.0.
        keys = [_as_text(batch[key]) for key in self.keys]
        labels = batch[LABEL].cast(pa.int32())
        if labels.null_count or pc.any(pc.less(labels, SKIPPED)).as_py():
            raise ValueError(f"each label must be a whole number from {SKIPPED} up.")
        names = _as_text(batch[NAME_COLUMN]) if self.has_names else pa.nulls(len(batch), "string")
        return pa.table([*keys, labels, names], schema=batch_schema(len(keys)))


def find_labels(path: str, keys: Sequence[str], storage: dict[str, Any]) -> StoredLabels:
    """The labels in a result's folder, or in the file `path`. They must have the `keys`."""
    named = locate(path, storage)
    with named.naming_errors():
        is_table = named.suffix in (".csv", ".parquet")
        place = named if is_table else _labels_in(named)
        files = _files_of(place)
        has_model = not is_table and named.fs.exists((named / MODEL).path)

    columns = _columns_of(files[0])
    if LABEL not in columns:
        raise ValueError(f"{place} has no column {LABEL!r}, so it is no table of labels.")
    stored_keys = [_stored_key(key, columns, place) for key in keys]
    model_file = named / MODEL if has_model else None
    return StoredLabels(place, files, stored_keys, NAME_COLUMN in columns, model_file)


def _labels_in(folder: Location) -> Location:
    def holds(label_format: str) -> bool:
        return folder.fs.exists((folder / LABEL_FILES[label_format][0]).path)

    if holds("parquet") and holds("csv"):
        raise ValueError(f"{folder}: this holds labels.parquet and labels.csv. Name one of them.")
    for label_format in ("parquet", "csv"):
        if holds(label_format):
            return folder / LABEL_FILES[label_format][0]
    if any(map(holds, RASTER_FORMATS)):
        raise ValueError(
            f"{folder}: these labels are a raster. Write them with --format parquet, and compare "
            "them on their coordinates."
        )
    if not folder.fs.exists(folder.path):
        raise FileNotFoundError(folder.path)
    raise ValueError(
        f"{folder}: this holds no labels.parquet or labels.csv. Name a folder that fit, select or "
        "predict wrote."
    )


def _files_of(place: Location) -> list[Location]:
    """Large labels are a folder of parts."""
    if place.is_web or not place.fs.isdir(place.path):
        return [place.as_it_is_now()]
    paths = [path for path in sorted(place.fs.find(place.path)) if path.endswith(".parquet")]
    if not paths:
        raise ValueError(f"{place}: this folder holds no Parquet file.")
    return [place.at(path).as_it_is_now() for path in paths]


def _stored_key(key: str, columns: list[str], place: Location) -> str:
    """The name under which a key was kept."""
    if KEPT_AS.get(key) in columns:
        return KEPT_AS[key]
    kept = [name for name in columns if name not in KEPT_AS]
    if key in kept:
        return key
    others = f"only {listing(kept)}" if kept else "no column"
    raise ValueError(
        f"{place} lacks the key {key!r}: {others} was kept beside these labels. "
        f"Write them again, by fit or predict, with --keep {key}."
    )


def _is_csv(file: Location) -> bool:
    return file.suffix == ".csv"


def _label_in_path(file: Location) -> int | None:
    """The label of all the file's rows, if it lies in the folder of one cluster."""
    match = _IN_LABEL_FOLDER.search(file.path)
    return int(match[1]) if match else None


def _columns_of(file: Location) -> list[str]:
    if not _is_csv(file):
        with file.open() as stream:
            stored = pyarrow.parquet.read_schema(stream).names
        return stored if _label_in_path(file) is None else [*stored, LABEL]
    with file.unpacked() as stream:
        return next(csv.reader(TextIOWrapper(stream, "utf-8-sig", newline="")), [])


def _estimated_rows(file: Location) -> int:
    if _is_csv(file):
        with file.naming_errors():
            return (file.fs.size(file.path) or 0) // _CSV_ROW_BYTES
    with file.open() as stream:
        return pyarrow.parquet.read_metadata(stream).num_rows


def _parquet_batches(file: Location, columns: list[str]) -> Iterator[pa.RecordBatch]:
    with file.open() as stream:
        parquet = pyarrow.parquet.ParquetFile(stream, pre_buffer=False)
        stored = [name for name in columns if name in parquet.schema_arrow.names]
        label = _label_in_path(file)
        for batch in parquet.iter_batches(BATCH_ROWS, columns=stored):
            if label is None or LABEL in stored:
                yield batch
            else:
                yield batch.append_column(LABEL, pa.repeat(label, len(batch)))


def _csv_batches(file: Location, columns: list[str]) -> Iterator[pa.RecordBatch]:
    with file.unpacked() as stream:
        reader = pyarrow.csv.open_csv(
            stream,
            pyarrow.csv.ReadOptions(block_size=BATCH_BYTES, use_threads=False),
            pyarrow.csv.ParseOptions(newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                include_columns=columns, column_types=dict.fromkeys(columns, pa.string())
            ),
        )
        for batch in reader:
            yield pa.record_batch(list(map(without_apostrophes, batch.columns)), names=columns)


def _as_text(column: pa.Array) -> pa.Array:
    text = column.cast(pa.string())
    if pa.types.is_floating(column.type):
        # Whole numbers become floats where one is missing, and Arrow writes long ones as 1e+10.
        column = column.cast(pa.float64())
        is_whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**63))
        digits = pc.if_else(is_whole, column, None).cast(pa.int64()).cast(pa.string())
        text = pc.if_else(pc.is_nan(column), None, pc.coalesce(digits, text))
    return pc.if_else(pc.equal(text, ""), None, text)
