"""Read the live rows of one version of a Delta table, as `deltalake` finds them."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from daskclust.io.files import naming_errors
from daskclust.io.locations import Location, locate
from daskclust.io.readers import sizes
from daskclust.io.readers.arrow.parquet import open_parquet_table
from daskclust.io.readers.arrow.queries import sql_name
from daskclust.io.readers.arrow.streams import Stream, dataset_batches, open_streams
from daskclust.io.readers.formats import InputFiles
from daskclust.io.readers.opened import OpenedInput
from daskclust.io.readers.options import Options, needs
from daskclust.io.readers.wording import listing
from daskclust.io.temp_folder import TempFolder

if TYPE_CHECKING:
    from deltalake import DeltaTable
    from pyarrow.dataset import Dataset

# deltalake has its own client for S3, with its own names for the settings of fsspec's client.
_S3_SETTINGS = {
    "key": "aws_access_key_id",
    "secret": "aws_secret_access_key",
    "token": "aws_session_token",
    "endpoint_url": "aws_endpoint_url",
    "region_name": "aws_region",
    "anon": "aws_skip_signature",
}
# This matches a path that is not relative to the table's folder.
_ABSOLUTE_PATH = re.compile(r"/|\w+://")


def open_delta(inputs: InputFiles, options: Options) -> OpenedInput:
    """Open the latest version of the table in a folder."""
    folder, *others = inputs.files
    if others:
        raise ValueError(f"{listing(inputs.files, 3)}: give one Delta table at a time.")
    deltalake = needs("deltalake", "delta", f"{folder}, a Delta table,")
    settings = {} if folder.is_local else _client_settings(folder.url, folder.fs.storage_options)
    with folder.naming_errors():
        table = deltalake.DeltaTable(folder.url, storage_options=settings)
    return _open(table, str(folder), folder, options, inputs.temp)


def open_delta_table(table: DeltaTable, options: Options, temp: TempFolder) -> OpenedInput:
    """Open the version that a DeltaTable has loaded."""
    folder = None
    if table.table_uri.startswith("file://"):
        folder = locate(unquote(table.table_uri.removeprefix("file://")), None)
    return _open(table, "The DeltaTable", folder, options, temp)


def _open(
    table: DeltaTable, name: str, folder: Location | None, options: Options, temp: TempFolder
) -> OpenedInput:
    """Read the files where they lie if that gives the right rows, or else read a copy."""

    def naming_table() -> AbstractContextManager[None]:
        if folder is None:
            return naming_errors(table.table_uri, name=name)
        return folder.naming_errors()

    def batches(names: list[str]) -> Iterator[pa.RecordBatch]:
        with naming_table():
            if dataset is None:
                yield from _query_batches(table, names)
            else:
                yield from dataset_batches(dataset, names)

    partitions = table.metadata().partition_columns
    files = []
    with naming_table():
        dataset = _as_dataset(table)
        # The values of partition columns are in the table's log, and not in its files.
        if dataset is not None and folder is not None and options.named.isdisjoint(partitions):
            files = _plain_files(dataset, folder, partitions)
    if files:
        return open_parquet_table(files, options, temp)
    columns = [field.name for field in table.schema().fields]
    stream = Stream(name, columns, batches, left_out=dict.fromkeys(partitions, "partition"))
    return open_streams([stream], options, temp)


def _as_dataset(table: DeltaTable) -> Dataset | None:
    from deltalake.exceptions import DeltaProtocolError

    try:
        return table.to_pyarrow_dataset()
    except DeltaProtocolError:
        # Only deltalake's own engine applies deletion vectors and renamed columns.
        return None


def _query_batches(table: DeltaTable, names: list[str]) -> pa.RecordBatchReader:
    from deltalake import QueryBuilder

    # With one partition the engine reads the files in the log's order, and not as they finish.
    engine = QueryBuilder({"datafusion.execution.target_partitions": "1"}).register("live", table)
    query = f"SELECT {', '.join(map(sql_name, names))} FROM live"
    return pa.RecordBatchReader.from_stream(engine.execute(query))


def _plain_files(dataset: Dataset, folder: Location, partitions: Collection[str]) -> list[Location]:
    """Return the live files if they can all be read as plain Parquet, or else none."""
    columns = [name for name in dataset.schema.names if name not in partitions]
    paths = [fragment.path for fragment in dataset.get_fragments()]
    if any(map(_ABSOLUTE_PATH.match, paths)):
        return []
    with ThreadPoolExecutor(sizes.FILES_AT_ONCE) as pool:
        files = list(pool.map(Location.as_it_is_now, [folder / path for path in paths]))
        are_plain = all(pool.map(partial(_is_plain, columns=columns), files))
    return files if are_plain else []


def _is_plain(file: Location, columns: list[str]) -> bool:
    """Tell whether a file holds just the table's columns, with no index of pandas."""
    with file.open() as stream:
        schema = pq.read_schema(stream)
    return schema.names == columns and not schema.pandas_metadata


def _client_settings(url: str, storage_options: Mapping[str, Any]) -> dict[str, str]:
    """Translate fsspec's settings for deltalake, which takes only strings."""
    settings = {}
    for name, value in {**storage_options.get("client_kwargs", {}), **storage_options}.items():
        if isinstance(value, bool):
            settings[name] = str(value).lower()
        elif isinstance(value, str):
            settings[name] = value
    if not url.startswith("s3"):
        return settings
    settings = {_S3_SETTINGS.get(name, name): value for name, value in settings.items()}
    endpoint = settings.get("aws_endpoint_url") or os.environ.get("AWS_ENDPOINT_URL", "")
    if endpoint.startswith("http://"):
        settings.setdefault("aws_allow_http", "true")
    return settings
