"""Cytometers' FCS files, which `flowio` reads one at a time. Each event is a row, and each channel a column."""

import posixpath
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from daskclust.readers.locations import Location
from daskclust.readers.options import needs, repeated
from daskclust.readers.streams import BATCH_ROWS, Stream

FILE = "file"  # the column, and the index, that names each event's file


def fcs_streams(files: list[Location]) -> Iterator[Stream]:
    """Each file's stream. Files go by their paths from the folder that they share."""
    names = [str(file) for file in files]
    shared = posixpath.commonprefix(names).rpartition("/")[0]
    for file, name in zip(files, names, strict=True):
        yield _stream(file, name.removeprefix(f"{shared}/"))


def _stream(file: Location, name: str) -> Stream:
    flowio = needs("flowio", "fcs", file)
    with file.open() as stream:
        header = flowio.FlowData(stream, only_text=True)
    markers = [
        marker.strip() or channel
        for channel, marker in zip(header.pnn_labels, header.pns_labels, strict=True)
    ]
    shared = repeated([*markers, FILE])
    columns = [
        f"{m} ({channel})" if m in shared else m
        for m, channel in zip(markers, header.pnn_labels, strict=True)
    ]

    def batches(names: list[str]) -> Iterator[pa.RecordBatch]:
        with file.open() as stream:
            events = flowio.FlowData(stream).as_array()  # with each channel's gain and log scale undone
        if len(events) != header.event_count:
            raise ValueError(
                f"{file}: the file is damaged: it holds {len(events)} of {header.event_count} events."
            )
        for start in range(0, len(events), 8 * BATCH_ROWS):
            rows = events[start : start + 8 * BATCH_ROWS]
            channels = dict(zip(columns, np.ascontiguousarray(rows.T), strict=True))
            yield pa.record_batch({FILE: pa.repeat(name, len(rows)), **channels})

    times = [
        column
        for column, channel in zip(columns, header.pnn_labels, strict=True)
        if channel.lower() == "time"
    ]
    return Stream(
        str(file), [FILE, *columns], batches, {FILE: "index"} | dict.fromkeys(times, "time"), [FILE]
    )
