"""Open the FCS files of a study as one table, with the name of each event's file as the index."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from daskclust.common.messages import Parameter
from daskclust.io.locations import Location
from daskclust.io.readers.arrow.streams import BATCH_ROWS, Stream, open_streams
from daskclust.io.readers.cytometry.data_sets import (
    Channel,
    DataSet,
    choose_data_set,
    read_data_sets,
)
from daskclust.io.readers.cytometry.spillover import Spillover, has_percentages, spillover_of
from daskclust.io.readers.formats import InputFiles
from daskclust.io.readers.opened import OpenedInput
from daskclust.io.readers.options import Options
from daskclust.io.readers.wording import listing, repeated, warn

# This column, which becomes the index, names each event's file.
_FILE_COLUMN = "file"
# A spreadsheet takes a cell that starts like this for a formula.
_FORMULA = re.compile(r"\s*[-+=@]")


def open_fcs(inputs: InputFiles, options: Options) -> OpenedInput:
    """Open FCS files as one table."""
    options.allow_only("FCS files", "keep", "decimal", "na_values", "variable", "compensate")
    data_sets_by_file = [read_data_sets(file) for file in inputs.files]
    data_sets = [choose_data_set(in_file, options.variable) for in_file in data_sets_by_file]

    compensate = options.compensate
    if compensate is None:
        compensate = options.remembered.get("compensate")
    spillovers: list[Spillover | None]
    if compensate is False:
        spillovers = [None] * len(data_sets)
        reading = {"compensate": False}
    else:
        spillovers = [spillover_of(data_set) for data_set in data_sets]
        reading = {"compensate": True} if any(spillovers) else {}
        if compensate is None:
            _warn_of_compensation(inputs.files, spillovers)
        _warn_of_percentages(data_sets_by_file, spillovers)

    samples = _sample_names(inputs.files)
    usual_markers = _usual_markers(data_sets)
    streams = []
    for data_set, sample, spillover in zip(data_sets, samples, spillovers, strict=True):
        columns = _column_names(data_set.channels, usual_markers, options)
        streams.append(_as_stream(data_set, sample, columns, spillover))
    # The only text is the name of each event's file, so "auto" must take no category.
    options = replace(options, variable=None, compensate=None, categorical=options.listed or None)
    opened = open_streams(streams, options, inputs.temp, reading=reading)
    return replace(opened, samples=samples)


def _warn_of_compensation(files: list[Location], spillovers: list[Spillover | None]) -> None:
    n_compensated = sum(spillover is not None for spillover in spillovers)
    if not n_compensated:
        return
    which = files[0] if len(files) == 1 else f"{n_compensated} of {len(files)} files"
    warn(
        f"Compensated {which} by the spillover matrix stored there. For the raw values, pass ",
        Parameter("compensate", False),
        "; for no notice, ",
        Parameter("compensate", True),
        ".",
    )


def _warn_of_percentages(
    data_sets_by_file: list[list[DataSet]], spillovers: list[Spillover | None]
) -> None:
    # An LMD file states its percentages in its first data set, though they concern the second too.
    files = [
        in_file[0].file
        for in_file, spillover in zip(data_sets_by_file, spillovers, strict=True)
        if spillover is None and any(map(has_percentages, in_file))
    ]
    if files:
        warn(
            f"{listing(files, 3)}: the spillover in $DFCiTOj is not applied, since the instrument "
            "may have done that. In an LMD file, the first data set is compensated and the second "
            "is raw. For no notice, pass ",
            Parameter("compensate", False),
            ".",
        )


def _sample_names(files: list[Location]) -> list[str]:
    """Name the files by their paths from the folder that they share."""
    paths = [str(file) for file in files]
    shared_folder, _, _ = posixpath.commonprefix(paths).rpartition("/")
    names = [path.removeprefix(f"{shared_folder}/") for path in paths]
    return [f"./{name}" if _FORMULA.match(name) else name for name in names]


def _usual_markers(data_sets: list[DataSet]) -> dict[str, str]:
    """Return the marker of each channel on which all the files that state one agree."""
    markers = defaultdict(set)
    for data_set in data_sets:
        for channel in data_set.channels:
            if channel.marker:
                markers[channel.name].add(channel.marker)
    return {name: stated.pop() for name, stated in markers.items() if len(stated) == 1}


def _column_names(
    channels: list[Channel], usual_markers: Mapping[str, str], options: Options
) -> list[str]:
    """Name each channel by its marker, unless the user calls it by its own name."""
    columns = _marker_names(channels, usual_markers)
    asked = {*options.named, *options.exclude}
    asked_by_own_name = asked - set(columns)
    for position, channel in enumerate(channels):
        if channel.name in asked_by_own_name and columns[position] not in asked:
            columns[position] = channel.name
    return columns


def _marker_names(channels: list[Channel], usual_markers: Mapping[str, str]) -> list[str]:
    """Return a distinct name for each channel: its marker if it has one, or else its own name."""
    # An unlabelled control borrows the markers of the other files, unless it uses them elsewhere.
    used = {channel.marker for channel in channels}
    borrowed = {name: marker for name, marker in usual_markers.items() if marker not in used}
    markers = [channel.marker or borrowed.get(channel.name, channel.name) for channel in channels]
    ambiguous = repeated([*markers, _FILE_COLUMN])
    return [
        f"{marker} ({channel.name})" if marker in ambiguous else marker
        for marker, channel in zip(markers, channels, strict=True)
    ]


def _as_stream(
    data_set: DataSet, sample: str, columns: list[str], spillover: Spillover | None
) -> Stream:
    def batches(_: list[str]) -> Iterator[pa.RecordBatch]:
        # FlowIO reads all the channels, whichever are asked for.
        events = data_set.events()
        for start in range(0, len(events), BATCH_ROWS):
            channels = np.ascontiguousarray(events[start : start + BATCH_ROWS].T)
            if spillover is not None:
                spillover.compensate(channels)
            batch = {_FILE_COLUMN: pa.repeat(sample, channels.shape[1])}
            batch |= dict(zip(columns, channels, strict=True))
            yield pa.record_batch(batch)

    left_out = {_FILE_COLUMN: "index"}
    for column, channel in zip(columns, data_set.channels, strict=True):
        if channel.is_time:
            left_out[column] = "time"
    return Stream(
        name=str(data_set.file),
        columns=[_FILE_COLUMN, *columns],
        batches=batches,
        left_out=left_out,
        index=[_FILE_COLUMN],
    )
