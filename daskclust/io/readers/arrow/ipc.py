"""Read Arrow IPC: files, such as Feather, and streams that were saved one after another."""

import os
from collections.abc import Iterator
from typing import IO

import pyarrow as pa

from daskclust.io.locations import Location
from daskclust.io.readers.arrow.streams import Stream, open_streams
from daskclust.io.readers.formats import InputFiles
from daskclust.io.readers.opened import OpenedInput
from daskclust.io.readers.options import Options

# The file format starts with these bytes, and the stream format does not.
_FILE_MAGIC = b"ARROW1"


def open_arrow(inputs: InputFiles, options: Options) -> OpenedInput:
    """Open Arrow IPC files as one table."""
    return open_streams(map(_as_stream, inputs.files), options, inputs.temp)


def _as_stream(file: Location) -> Stream:
    with file.open() as stream:
        open_reader = pa.ipc.open_file if _is_file_format(stream) else pa.ipc.open_stream
        columns = open_reader(stream).schema.names
    # Arrow reads whole batches, so the names that are asked for make no difference.
    return Stream(str(file), columns, lambda _: _batches(file))


def _is_file_format(stream: IO[bytes]) -> bool:
    magic = stream.read(len(_FILE_MAGIC))
    stream.seek(0)
    return magic == _FILE_MAGIC


def _batches(file: Location) -> Iterator[pa.RecordBatch]:
    with file.open() as stream:
        if _is_file_format(stream):
            reader = pa.ipc.open_file(stream)
            yield from map(reader.get_batch, range(reader.num_record_batches))
        else:
            yield from _batches_of_streams(file, stream)


def _batches_of_streams(file: Location, stream: IO[bytes]) -> Iterator[pa.RecordBatch]:
    size = stream.seek(0, os.SEEK_END)
    stream.seek(0)
    first = pa.ipc.open_stream(stream)
    yield from first
    while stream.tell() < size:
        following = pa.ipc.open_stream(stream)
        if following.schema != first.schema:
            raise ValueError(
                f"{file}: this holds streams of different columns. Save each in its own file."
            )
        yield from following
