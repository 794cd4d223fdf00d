"""A Parquet folder for each label, such as `label=3`, in bounded memory and with few open files.

The rows of any chunk may belong to thousands of clusters. Written as they come, they would need a
file open for each cluster, or else make a tiny file for each pair of a chunk and a cluster. So they
first go to temporary *runs*, each sorted by label. Then a few clusters at a time are taken from all
the runs, and handed to pyarrow's datasets.
"""

import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet

from daskclust.io.readers.tables.pieces import write_copy
from daskclust.io.temp_folder import TempFolder
from daskclust.io.writers.staging import Staging
from daskclust.io.writers.tables import arrow_tables, dictionary_columns

# The folders are named after this column, which the files in them lack.
LABEL = "label"
# By a convention of Parquet's, this file describes the whole table. Readers pass over it.
COMMON_METADATA = "_common_metadata"
# A run holds about this many bytes of rows, and so does all that is written at once.
HELD_BYTES = 2**27
# This many clusters are written at once. macOS lets a process open 256 files by default.
MOST_OPEN_FILES = 128
# A row group has this many rows if the file does, however many runs they come from.
_GROUP_ROWS = 2**20


@dataclass
class _Runs:
    """Arrow files in a local folder, each of which holds consecutive rows, sorted by label."""

    temp: TempFolder
    paths: list[str] = field(default_factory=list)
    sizes: Counter[int] = field(default_factory=Counter)
    n_bytes: int = 0
    schema: pa.Schema | None = None

    def add(self, table: pa.Table) -> None:
        """Write one more run. The rows of each label stay in their order."""
        labels = table[LABEL].to_numpy()
        distinct, counts = np.unique(labels, return_counts=True)
        self.sizes.update(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))
        self.n_bytes += table.nbytes
        self.schema = table.schema

        run = write_copy(table.take(labels.argsort(kind="stable")), self.temp)
        self.paths.append(run.path)

    def label_groups(self) -> Iterator[list[int]]:
        """The labels in order, in groups that can be written at once. A large cluster is alone."""
        # Half of the room is spared, for clusters whose rows are longer than the others'.
        most_rows = HELD_BYTES / 2 * self.sizes.total() / self.n_bytes
        group: list[int] = []
        n_rows = 0
        for label, size in sorted(self.sizes.items()):
            is_full = len(group) == MOST_OPEN_FILES or n_rows + size > most_rows
            if group and is_full:
                yield group
                group = []
                n_rows = 0
            group.append(label)
            n_rows += size
        yield group

    def rows_of(self, group: list[int]) -> Iterator[pa.Table]:
        """The rows of a group of labels, a run at a time."""
        for path in self.paths:
            # Of a mapped file only the rows that are used are read. They outlast its closing.
            with pa.memory_map(path) as file:
                batches = list(pa.ipc.open_stream(file))
            for batch in batches:
                labels = batch[LABEL].to_numpy()
                bounds = np.array([group[0], group[-1] + 1], labels.dtype)
                start, stop = labels.searchsorted(bounds)
                if start < stop:
                    yield pa.table(batch[start:stop])


def write_partitions(
    chunks: Iterator[Any],
    staging: Staging,
    name: str,
    index: bool = False,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Write rows into the folder `name`, with a folder in it for each label that occurs.

    A cluster's files are named to sort in row order. It has one, unless it is too large to hold.

    Parameters
    ----------
    chunks : iterator of pandas.DataFrame
        They have a column `label`, and at least one row among them.
    staging : Staging
    name : str
    index, metadata
        As for `write_chunks`. The metadata is stored once, in `COMMON_METADATA`.
    """
    folder = staging.folder(name)
    with closing(_local_temp_folder()) as temp:
        runs = _Runs(temp)
        for table in _gathered(arrow_tables(chunks, "parquet", index)):
            runs.add(table)
            # It would otherwise be held while the next run is gathered.
            del table
        n_digits = len(str(len(runs.paths)))
        for group in runs.label_groups():
            _write_group(runs.rows_of(group), folder, n_digits)

    assert runs.schema is not None, "there is a row"
    schema = runs.schema.with_metadata({**runs.schema.metadata, **(metadata or {})})
    with folder.open(COMMON_METADATA) as file:
        pyarrow.parquet.write_metadata(schema, file)


def _local_temp_folder() -> TempFolder:
    """A folder in the user's temporary folder, or in the system's if the user's is a URL."""
    temp = TempFolder(None)
    return temp if temp.is_local else TempFolder(tempfile.gettempdir())


def _gathered(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Join consecutive tables into ones of up to `HELD_BYTES`. A larger one stays whole."""
    waiting: list[pa.Table] = []
    n_bytes = 0
    for table in tables:
        if waiting and n_bytes + table.nbytes > HELD_BYTES:
            yield pa.concat_tables(waiting)
            waiting = []
            n_bytes = 0
        waiting.append(table)
        n_bytes += table.nbytes
    yield pa.concat_tables(waiting)


def _write_group(tables: Iterator[pa.Table], folder: Staging, n_digits: int) -> None:
    """Write the rows of a few labels. A file's number is padded to `n_digits`."""
    parquet = ds.ParquetFileFormat()
    for number, table in enumerate(_gathered(tables)):
        ds.write_dataset(
            table,
            folder.path,
            filesystem=folder.fs,
            format=parquet,
            file_options=parquet.make_write_options(
                use_dictionary=dictionary_columns(table.schema)
            ),
            partitioning=[LABEL],
            partitioning_flavor="hive",
            basename_template=f"part-{number:0{n_digits}}-{{i}}.parquet",
            min_rows_per_group=_GROUP_ROWS,
            max_rows_per_group=_GROUP_ROWS,
            existing_data_behavior="overwrite_or_ignore",
            create_dir=folder.has_folders,
            # Threads would change the order of the rows.
            use_threads=False,
        )
