"""The live rows of one version of a Delta table, as `deltalake` reads them."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from daskclust.io.files import naming_errors
from daskclust.io.locations import Location, locate
from daskclust.io.readers.opened import OpenedInput
from daskclust.io.readers.options import Options, listing, needs
from daskclust.io.readers.parquet import open_parquet
from daskclust.io.readers.queries import sql_name
from daskclust.io.readers.streams import Stream, dataset_batches, open_streams
from daskclust.io.temp_folder import TempFolder

# deltalake has its own client for S3, and its own names for the settings of fsspec's.
_S3_SETTINGS = {
    "key": "aws_access_key_id",
    "secret": "aws_secret_access_key",
    "token": "aws_session_token",
    "endpoint_url": "aws_endpoint_url",
    "region_name": "aws_region",
    "anon": "aws_skip_signature",
}


def open_delta_folders(folders: list[Location], options: Options, temp: TempFolder) -> OpenedInput:
    """Open the latest version of the table in a folder."""
    folder, *others = folders
    if others:
        raise ValueError(f"{listing(folders, 3)}: give one Delta table at a time.")
    deltalake = needs("deltalake", "delta", f"{folder}, a Delta table,")
    settings = {} if folder.is_local else _settings(folder.url, folder.fs.storage_options)
    with folder.naming_errors():
        table = deltalake.DeltaTable(folder.url, storage_options=settings)
    return open_delta(table, options, temp, folder)


def open_delta(
    table: Any, options: Options, temp: TempFolder, folder: Location | None = None
) -> OpenedInput:
    """Open the version that a DeltaTable has loaded: its files where they lie if possible, or else a copy."""
    from deltalake import QueryBuilder
    from deltalake.exceptions import DeltaProtocolError

    name = str(folder or "The DeltaTable")
    if folder is None and table.table_uri.startswith("file://"):
        folder = locate(unquote(table.table_uri.removeprefix("file://")), None)
    errors = folder.naming_errors if folder else partial(naming_errors, table.table_uri, name=name)
    partitions = dict.fromkeys(table.metadata().partition_columns, "partition")
    with errors():
        try:
            dataset = table.to_pyarrow_dataset()
        except (
            DeltaProtocolError
        ):  # only deltalake's own engine applies deletion vectors and renamed columns
            dataset = None
        in_place = dataset is not None and options.named.isdisjoint(partitions)
        files = _plain_files(dataset, folder, partitions) if folder and in_place else []
    if files:
        return open_parquet(files, options, temp)

    def batches(names: list[str]) -> Iterator[pa.RecordBatch]:
        with errors():
            if dataset is None:
                # With one partition the engine reads the files in the log's order. With more, as they finish.
                engine = QueryBuilder({"datafusion.execution.target_partitions": "1"}).register(
                    "live", table
                )
                query = f"SELECT {', '.join(map(sql_name, names))} FROM live"
                yield from pa.RecordBatchReader.from_stream(engine.execute(query))
            else:
                yield from dataset_batches(dataset, names)

    columns = [each.name for each in table.schema().fields]
    return open_streams([Stream(name, columns, batches, partitions)], options, temp)


def _plain_files(dataset: Any, folder: Location, partitions: Collection[str]) -> list[Location]:
    """The live files, if each lies in the folder and holds just the table's columns, with no index of pandas."""
    stored = [name for name in dataset.schema.names if name not in partitions]
    paths = [part.path for part in dataset.get_fragments()]
    if any(re.match(r"/|\w+://", path) for path in paths):
        return []

    def plain(path: str) -> Location | None:
        file = (folder / path).as_it_is_now()
        with file.open() as stream:
            schema = pq.read_schema(stream)
        return file if schema.names == stored and not schema.pandas_metadata else None

    with ThreadPoolExecutor(8) as pool:
        files = list(filter(None, pool.map(plain, paths)))
    return files if len(files) == len(paths) else []


def _settings(url: str, options: Mapping[str, Any]) -> dict[str, str]:
    flat = {**options.get("client_kwargs", {}), **options}
    names = _S3_SETTINGS if url.startswith("s3") else {}
    settings = {
        names.get(name, name): str(value).lower() if isinstance(value, bool) else value
        for name, value in flat.items()
        if isinstance(value, str | bool)
    }
    endpoint = settings.get("aws_endpoint_url") or os.environ.get("AWS_ENDPOINT_URL", "")
    return (
        {"aws_allow_http": "true"} | settings
        if names and endpoint.startswith("http://")
        else settings
    )
