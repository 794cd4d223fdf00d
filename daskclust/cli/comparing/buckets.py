"""A table of labels in a temporary file, sorted into buckets by a hash of its keys."""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from daskclust.cli.comparing.stored_labels import LABEL, StoredLabels, batch_schema, key_names
from daskclust.cli.files import NAME_COLUMN
from daskclust.io.locations import Location

# A bucket of the larger table holds about this many rows.
BUCKET_ROWS = 2**19


@dataclass
class Buckets:
    """The rows of some labels. All the rows with one key, in any table, are in one bucket.

    Attributes
    ----------
    labels : StoredLabels
    file : Location
        One Arrow file holds all the buckets, since there may be more than can be open at once.
    batch_numbers : list of list of int
        For each bucket, which of the file's batches belong to it.
    names : dict
        The name of each label, if the table has names.
    n_without_key : int
        The rows that are in no bucket, since their key or a part of it is missing.
    """

    labels: StoredLabels
    file: Location
    batch_numbers: list[list[int]]
    names: dict[int, str] = field(default_factory=dict)
    n_without_key: int = 0

    @property
    def keys(self) -> list[str]:
        return key_names(len(self.labels.keys))

    @property
    def schema(self) -> pa.Schema:
        schema = batch_schema(len(self.keys))
        return schema.remove(schema.get_field_index(NAME_COLUMN))

    def read(self, bucket: int) -> pa.Table:
        """The keys and labels in a bucket. It raises if a key repeats."""
        with self.file.open() as stream:
            reader = pa.ipc.open_file(stream)
            batches = [reader.get_batch(number) for number in self.batch_numbers[bucket]]
        table = pa.Table.from_batches(batches, self.schema)
        self.require_distinct(table)
        return table

    def require_distinct(self, table: pa.Table) -> None:
        """Raise, naming a key, if one is on several of these rows."""
        counts = table.group_by(self.keys, use_threads=False).aggregate([([], "count_all")])
        if len(counts) == len(table):
            return
        repeated = counts.filter(pc.greater(counts["count_all"], 1))
        values = [repeated[key][0].as_py() for key in self.keys]
        pairs = zip(self.labels.keys, values, strict=True)
        key = " and ".join(f"{name} {value!r}" for name, value in pairs)
        raise ValueError(
            f"{self.labels.place}: more than one row has {key}, so the rows cannot be matched. "
            "Give --on a column that names one row, or several that do so together."
        )


def count_buckets(*tables: StoredLabels) -> int:
    """The number of buckets in which each of these tables can be held a bucket at a time."""
    return max(table.estimated_rows() for table in tables) // BUCKET_ROWS + 1


def sort_into_buckets(labels: StoredLabels, n_buckets: int, file: Location) -> Buckets:
    """Read the labels once, and write them to the temporary `file`."""
    buckets = Buckets(labels, file, [[] for _ in range(n_buckets)])
    n_written = 0
    # The errors of this block are about the labels, and are not to name the temporary file.
    with file.fs.open(file.path, "wb") as stream, pa.ipc.new_file(stream, buckets.schema) as writer:
        for table in labels.batches():
            buckets.names |= _names_in(table)
            keyed = table.drop_columns(NAME_COLUMN).drop_null()
            buckets.n_without_key += len(table) - len(keyed)
            # A column with few values would otherwise fill one bucket beyond the memory.
            buckets.require_distinct(keyed)
            for bucket, part in _parts(keyed, buckets.keys, n_buckets).items():
                with file.naming_errors():
                    writer.write_batch(part)
                buckets.batch_numbers[bucket].append(n_written)
                n_written += 1
    return buckets


def _names_in(table: pa.Table) -> dict[int, str]:
    named = table.select([LABEL, NAME_COLUMN]).drop_null()
    pairs = named.group_by([LABEL, NAME_COLUMN], use_threads=False).aggregate([])
    return dict(zip(pairs[LABEL].to_pylist(), pairs[NAME_COLUMN].to_pylist(), strict=True))


def _parts(table: pa.Table, keys: list[str], n_buckets: int) -> dict[int, pa.RecordBatch]:
    """The table's rows in each bucket that gets any."""
    if not len(table):
        return {}
    hashes = pd.util.hash_pandas_object(table.select(keys).to_pandas(), False, categorize=False)
    bucket_of_row = (hashes.to_numpy() % np.uint64(n_buckets)).astype(np.int64)
    (rows,) = table.take(bucket_of_row.argsort(kind="stable")).combine_chunks().to_batches()
    edges = np.append(0, np.bincount(bucket_of_row).cumsum())
    return {
        bucket: rows[start:stop]
        for bucket, (start, stop) in enumerate(pairwise(edges))
        if stop > start
    }
