"""Cytometers' FCS files, which `flowio` reads one at a time. Each event is a row, and each channel a column."""

import posixpath
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from daskclust.common.messages import Message, Parameter
from daskclust.io.locations import Location
from daskclust.io.readers.opened import OpenedInput
from daskclust.io.readers.options import Options, listing, needs, refusal, repeated, warn
from daskclust.io.readers.spillover import Spillover, has_percentages, spillover_of
from daskclust.io.readers.streams import BATCH_ROWS, Stream, open_streams
from daskclust.io.temp_folder import TempFolder

FILE = "file"  # the column, and the index, that names each event's file
# Miltenyi's HDR channels count the time, and the volume that has flowed, since the start.
_TIME = re.compile(r"(?i)time([\W_].*|\d|[lm]sw|stamp)?|hdr-(t|ce|se|v)")


@dataclass(frozen=True)
class _DataSet:
    """One of the data sets that a file holds one after another."""

    file: Location
    offset: int
    header: Any

    @property
    def channels(self) -> list[tuple[str, str]]:
        """Each channel's own name, and its marker. Some instruments repeat the name where there is no marker."""
        pairs = zip(self.header.pnn_labels, self.header.pns_labels, strict=True)
        return [(name, "" if marker.strip() == name else marker.strip()) for name, marker in pairs]


def open_fcs(files: list[Location], options: Options, temp: TempFolder) -> OpenedInput:
    """Open a study's files as one table. They go by their paths from the folder that they share."""
    options.allow_only("FCS files", "keep", "decimal", "na_values", "variable", "compensate")
    held = [_data_sets(file) for file in files]
    sets = [_choose(each, options.variable) for each in held]
    chosen = (
        options.remembered.get("compensate") if options.compensate is None else options.compensate
    )
    spills = [None if chosen is False else spillover_of(each.file, each.header) for each in sets]
    n_compensated = sum(spill is not None for spill in spills)
    if n_compensated and chosen is None:
        which = files[0] if len(files) == 1 else f"{n_compensated} of {len(files)} files"
        warn(
            f"Compensated {which} by the spillover matrix stored there. For the raw values, pass ",
            *(
                Parameter("compensate", False),
                "; for no notice, ",
                Parameter("compensate", True),
                ".",
            ),
        )
    # An LMD file states its percentages only in its first data set, though they concern the second too.
    unapplied = [
        file
        for file, spill, in_file in zip(files, spills, held, strict=True)
        if spill is None and any(has_percentages(each.header) for each in in_file)
    ]
    if unapplied and chosen is not False:
        warn(
            f"{listing(unapplied, 3)}: the spillover in $DFCiTOj is not applied, since the instrument may have done "
            "that. In an LMD file, the first data set is compensated and the second is raw. For no notice, pass ",
            Parameter("compensate", False),
            ".",
        )

    markers = defaultdict(set)
    for name, marker in (pair for each in sets for pair in each.channels if pair[1]):
        markers[name].add(marker)
    # An unlabelled control takes the markers on which the other files agree.
    usual = {name: min(found) for name, found in markers.items() if len(found) == 1}
    shared = posixpath.commonprefix([str(file) for file in files]).rpartition("/")[0]
    # A spreadsheet would take a name such as -ctrl.fcs for a formula.
    samples = [
        re.sub(r"^(?=\s*[-+=@])", "./", str(file).removeprefix(f"{shared}/")) for file in files
    ]
    streams = [
        _stream(each, sample, _columns(each, usual, options), spill)
        for each, sample, spill in zip(sets, samples, spills, strict=True)
    ]
    reading = {"compensate": chosen is not False} if n_compensated or chosen is False else {}
    # The only text is the name of each event's file.
    options = replace(options, variable=None, compensate=None, categorical=options.listed or None)
    return replace(open_streams(streams, options, temp, reading=reading), samples=samples)


def _flow_data(file: Location, offset: int, **settings: bool) -> Any:
    flowio = needs("flowio", "fcs", file)
    # FlowIO warns of each end that is given one byte late. The count of events is checked here.
    with file.open() as stream, warnings.catch_warnings(action="ignore", category=UserWarning):
        try:
            return flowio.FlowData(stream, True, True, nextdata_offset=offset, **settings)
        except KeyError as error:
            keyword = str(error.args[0]).upper()
            raise _unreadable(file, f"lacks the keyword ${keyword}") from None
        except (EOFError, ValueError, flowio.exceptions.FCSParsingError) as error:
            raise ValueError(
                f"{file}: the file is damaged or cut short. FlowIO says: {error}"
            ) from None


def _unreadable(file: Location, problem: str) -> ValueError:
    return ValueError(
        f"{file}: this {problem}, so FlowIO cannot read it. Export it as FCS 3.1 with floats."
    )


def _data_sets(file: Location) -> list[_DataSet]:
    sets, offset = list[_DataSet](), 0
    while True:
        sets.append(
            _DataSet(
                file, offset, _flow_data(file, offset, only_text=True, use_header_offsets=True)
            )
        )
        sets[-1].header.text = _supplement(sets[-1]) | sets[-1].header.text
        if (step := int(sets[-1].header.text.get("nextdata", 0))) <= 0:
            return sets
        offset += step


def _supplement(data_set: _DataSet) -> dict[str, str]:
    """Any spillover matrix among the further keywords that a file may have, which FlowIO does not read."""
    first, last = (
        int(data_set.header.text.get(key, "").strip() or 0) for key in ("beginstext", "endstext")
    )
    if not 0 < first < last:
        return {}
    with data_set.file.open() as stream:
        stream.seek(data_set.offset + first)
        text = stream.read(last - first + 1).decode(errors="replace")
    found = re.findall(r"(?is)([^\w$])\$?(spillover|spill|comp)\1(\d+,.*?)\1(?!\1)", text)
    return {key.lower(): value.replace(2 * mark, mark) for mark, key, value in found}


def _choose(sets: list[_DataSet], variable: str | None) -> _DataSet:
    numbered = {str(number): each for number, each in enumerate(sets, 1)}
    if variable in numbered or (variable is None and len(sets) == 1):
        return numbered[variable or "1"]
    counts = [each.header.event_count for each in sets]
    holds = Message(
        f"{sets[0].file}: its data sets hold {counts} events. Choose one by its number, from 1, with "
    )
    # Coulter's LMD files store each event twice: as the instrument showed it in FCS 2.0, and raw in FCS 3.
    if (
        variable is None
        and len(set(counts)) == 1
        and sets[0].header.version < sets[1].header.version
    ):
        warn(holds, Parameter("variable"), ". The first is read.")
        return sets[0]
    raise refusal(holds, Parameter("variable"), ".")


def _columns(data_set: _DataSet, usual: Mapping[str, str], options: Options) -> list[str]:
    """What each channel is called: by its marker, unless the user calls it by its own name."""
    taken = {marker for _, marker in data_set.channels}
    lent = {name: marker for name, marker in usual.items() if marker not in taken}
    names = data_set.header.pnn_labels
    markers = [marker or lent.get(name, name) for name, marker in data_set.channels]
    twice = repeated([*markers, FILE])
    columns = [f"{m} ({name})" if m in twice else m for m, name in zip(markers, names, strict=True)]
    asked = {*options.named, *options.exclude}
    own = asked - set(columns)
    return [
        name if name in own and column not in asked else column
        for column, name in zip(columns, names, strict=True)
    ]


def _events(data_set: _DataSet) -> np.ndarray:
    """The events, with each channel's gain and log scale undone."""
    file, header, text = data_set.file, data_set.header, data_set.header.text
    if not header.event_count:
        return np.empty((0, header.channel_count))
    numbers, kind = range(1, header.channel_count + 1), header.data_type.strip().upper()
    if kind not in ("I", "F", "D") or any(
        text.get(f"p{n}datatype", kind).upper() != kind for n in numbers
    ):
        raise _unreadable(file, "stores its channels as text, or in several types ($PnDATATYPE)")
    bits = [int(text.get(f"p{n}b", 0)) for n in numbers]
    if odd := set(bits) - {"I": {8, 16, 32}, "F": {32}, "D": {64}}[kind]:
        raise _unreadable(file, f"stores values of {min(odd)} bits")
    if text.get("byteord", "1,2") not in ("1,2", "2,1", "1,2,3,4", "4,3,2,1"):
        raise _unreadable(file, f"has the byte order {text['byteord']}")
    # The header and the keywords each say where the events lie. Vendors get one wrong, or end it a byte late.
    spans = {True: header.header["data_stop"] - header.header["data_start"]}
    if header.version != "2.0" and "enddata" in text and "begindata" in text:
        spans = {False: int(text["enddata"]) - int(text["begindata"])} | spans
    size = header.event_count * sum(bits) // 8
    if not (
        fitting := [by_header for by_header, span in spans.items() if span in (size - 1, size)]
    ):
        raise ValueError(
            f"{file}: the file is damaged: its data is not the size of {header.event_count} events."
        )
    return _flow_data(file, data_set.offset, use_header_offsets=fitting[0]).as_array()


def _stream(data_set: _DataSet, sample: str, columns: list[str], spill: Spillover | None) -> Stream:
    def batches(names: list[str]) -> Iterator[pa.RecordBatch]:
        events = _events(data_set)
        for start in range(0, len(events), BATCH_ROWS):
            channels = np.ascontiguousarray(events[start : start + BATCH_ROWS].T)
            if spill is not None:
                channels[spill.channels] = spill.inverse.T @ channels[spill.channels]
            named = dict(zip(columns, channels, strict=True))
            yield pa.record_batch({FILE: pa.repeat(sample, channels.shape[1]), **named})

    aside = {FILE: "index"}
    for number, (column, (name, _)) in enumerate(zip(columns, data_set.channels, strict=True), 1):
        if (
            _TIME.fullmatch(name.strip())
            or data_set.header.text.get(f"p{number}type", "").lower() == "time"
        ):
            aside[column] = "time"
    return Stream(str(data_set.file), [FILE, *columns], batches, aside, [FILE])
