"""The live rows of one version of a Delta table, as `deltalake` reads them."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from daskclust.files import naming_errors
from daskclust.readers.locations import Location
from daskclust.readers.options import needs
from daskclust.readers.streams import Stream, dataset_batches

# deltalake has its own client for S3, and its own names for the settings of fsspec's.
_S3_SETTINGS = {
    "key": "aws_access_key_id",
    "secret": "aws_secret_access_key",
    "token": "aws_session_token",
    "endpoint_url": "aws_endpoint_url",
    "region_name": "aws_region",
    "anon": "aws_skip_signature",
}


def delta_stream(folder: Location, storage_options: Mapping[str, Any] | None) -> Stream:
    """The stream of the latest version of the table in a folder."""
    deltalake = needs("deltalake", "delta", f"{folder}, a Delta table,")
    settings = {} if folder.is_local else _settings(folder.url, storage_options or {})
    with folder.naming_errors():
        return table_stream(deltalake.DeltaTable(folder.url, storage_options=settings), folder)


def table_stream(table: Any, folder: Location | None = None) -> Stream:
    """The stream of the version that a DeltaTable has loaded."""
    from deltalake.exceptions import DeltaProtocolError

    name = str(folder or "The DeltaTable")

    def batches(names: list[str]) -> Iterator[pa.RecordBatch]:
        with folder.naming_errors() if folder else naming_errors(table.table_uri, name=name):
            try:
                dataset = table.to_pyarrow_dataset()
            except DeltaProtocolError:
                # Only deltalake's own engine applies deletion vectors and renamed columns. It keeps no order.
                yield from pa.RecordBatchReader.from_stream(table.scan(columns=names))
            else:
                yield from dataset_batches(dataset, names)

    partitions = dict.fromkeys(table.metadata().partition_columns, "partition")
    return Stream(name, [each.name for each in table.schema().fields], batches, partitions)


def _settings(url: str, options: Mapping[str, Any]) -> dict[str, str]:
    flat = {**options.get("client_kwargs", {}), **options}
    names = _S3_SETTINGS if url.startswith("s3") else {}
    settings = {
        names.get(name, name): str(value).lower() if isinstance(value, bool) else value
        for name, value in flat.items()
        if isinstance(value, str | bool)
    }
    endpoint = settings.get("aws_endpoint_url") or os.environ.get("AWS_ENDPOINT_URL", "")
    return {"aws_allow_http": "true"} | settings if names and endpoint.startswith("http://") else settings
