"""Read the keywords and the events of one FCS file, with `flowio`."""

from __future__ import annotations

import re
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from daskclust.common.messages import Parameter
from daskclust.io.locations import Location
from daskclust.io.readers.options import needs
from daskclust.io.readers.wording import refusal, warn

if TYPE_CHECKING:
    from flowio import FlowData

# A channel with such a name is a clock. Miltenyi's HDR channels count the time, and the volume that
# has flowed, since the start.
_TIME_NAME = re.compile(r"(?i)time([\W_].*|\d|[lm]sw|stamp)?|hdr-(t|ce|se|v)")
# This matches a spillover keyword. Its groups are the delimiter, the keyword and the value.
_SPILLOVER_KEYWORD = re.compile(r"(?is)([^\w$])\$?(spillover|spill|comp)\1(\d+,.*?)\1(?!\1)")
# FlowIO reads integers, floats and doubles with these numbers of bits.
_READABLE_BITS = {"I": {8, 16, 32}, "F": {32}, "D": {64}}
# FlowIO reads these byte orders.
_READABLE_BYTE_ORDERS = ("1,2", "2,1", "1,2,3,4", "4,3,2,1")


class Channel(NamedTuple):
    """A detector's own `name`, the `marker` that it measures or "", and whether it is a clock."""

    name: str
    marker: str
    is_time: bool


@dataclass(frozen=True)
class DataSet:
    """One of the data sets that a file holds one after another.

    Attributes
    ----------
    file : Location
        The file.
    offset : int
        The byte at which the data set starts.
    header : flowio.FlowData
        All but its events.
    keywords : dict
        Its keywords and their values. They are in lower case, and have no $.
    """

    file: Location
    offset: int
    header: FlowData
    keywords: dict[str, str]

    @property
    def channels(self) -> list[Channel]:
        """Its channels, in the order in which they are stored."""
        channels = []
        labels = zip(self.header.pnn_labels, self.header.pns_labels, strict=True)
        for number, (name, marker) in enumerate(labels, 1):
            marker = marker.strip()
            if marker == name:
                # Some instruments repeat the name where there is no marker.
                marker = ""
            is_typed_as_time = self.keywords.get(f"p{number}type", "").lower() == "time"
            is_time = is_typed_as_time or bool(_TIME_NAME.fullmatch(name.strip()))
            channels.append(Channel(name, marker, is_time))
        return channels

    def events(self) -> np.ndarray:
        """Read the events as rows, with each channel's gain and log scale undone."""
        if not self.header.event_count:
            return np.empty((0, self.header.channel_count))
        n_bytes = self.header.event_count * self._bits_per_event() // 8
        by_header = self._header_places_events(n_bytes)
        return _flow_data(self.file, self.offset, use_header_offsets=by_header).as_array()

    def _bits_per_event(self) -> int:
        """Return the size of an event, or raise if FlowIO would misread it."""
        numbers = range(1, self.header.channel_count + 1)
        data_type = self.header.data_type.strip().upper()
        types = {self.keywords.get(f"p{number}datatype", data_type).upper() for number in numbers}
        if data_type not in _READABLE_BITS or types - {data_type}:
            problem = "stores its channels as text, or in several types ($PnDATATYPE)"
            raise _unreadable(self.file, problem)
        bits = [int(self.keywords.get(f"p{number}b", 0)) for number in numbers]
        unreadable_bits = set(bits) - _READABLE_BITS[data_type]
        if unreadable_bits:
            raise _unreadable(self.file, f"stores values of {min(unreadable_bits)} bits")
        byte_order = self.keywords.get("byteord", "1,2")
        if byte_order not in _READABLE_BYTE_ORDERS:
            raise _unreadable(self.file, f"has the byte order {byte_order}")
        return sum(bits)

    def _header_places_events(self, n_bytes: int) -> bool:
        """Tell whether to take the place of the events from the header, and not from the keywords.

        Both state it, and vendors get either wrong. The right one spans the events' `n_bytes`.
        """
        # The stated end is the last byte, but some vendors state the byte after that.
        right_spans = (n_bytes - 1, n_bytes)
        if self.header.version != "2.0" and {"begindata", "enddata"} <= self.keywords.keys():
            keyword_span = int(self.keywords["enddata"]) - int(self.keywords["begindata"])
            if keyword_span in right_spans:
                return False
        offsets = self.header.header
        if offsets["data_stop"] - offsets["data_start"] in right_spans:
            return True
        raise ValueError(
            f"{self.file}: the file is damaged: its data is not the size of "
            f"{self.header.event_count} events."
        )


def read_data_sets(file: Location) -> list[DataSet]:
    """Describe all the data sets in a file."""
    data_sets = []
    offset = 0
    while True:
        header = _flow_data(file, offset, only_text=True, use_header_offsets=True)
        keywords = _supplemental_spillover(file, offset, header.text) | header.text
        data_sets.append(DataSet(file, offset, header, keywords))
        distance_to_next = int(keywords.get("nextdata", 0))
        if distance_to_next <= 0:
            return data_sets
        offset += distance_to_next


def choose_data_set(data_sets: list[DataSet], variable: str | None) -> DataSet:
    """Return the one of a file's data sets whose number, from 1, is `variable`."""
    if variable is None and len(data_sets) == 1:
        return data_sets[0]
    for number, data_set in enumerate(data_sets, 1):
        if variable == str(number):
            return data_set
    counts = [data_set.header.event_count for data_set in data_sets]
    advice = (
        f"{data_sets[0].file}: its data sets hold {counts} events. "
        "Choose one by its number, from 1, with "
    )
    if variable is None and _are_two_forms_of_one(data_sets):
        warn(advice, Parameter("variable"), ". The first is read.")
        return data_sets[0]
    raise refusal(advice, Parameter("variable"), ".")


def _are_two_forms_of_one(data_sets: list[DataSet]) -> bool:
    """Recognise Coulter's LMD, which has each event as it was shown (FCS 2.0) and raw (FCS 3)."""
    counts = {data_set.header.event_count for data_set in data_sets}
    return len(counts) == 1 and data_sets[0].header.version < data_sets[1].header.version


def _flow_data(file: Location, offset: int, **settings: bool) -> FlowData:
    flowio = needs("flowio", "fcs", file)
    # FlowIO warns of each end that is stated one byte late. `DataSet` checks the size itself.
    quietly = warnings.catch_warnings(action="ignore", category=UserWarning)
    with file.open() as stream, quietly:
        try:
            return flowio.FlowData(
                stream,
                ignore_offset_error=True,
                ignore_offset_discrepancy=True,
                nextdata_offset=offset,
                **settings,
            )
        except KeyError as error:
            keyword = str(error.args[0]).upper()
            raise _unreadable(file, f"lacks the keyword ${keyword}") from None
        except (EOFError, ValueError, flowio.exceptions.FCSParsingError) as error:
            raise ValueError(
                f"{file}: the file is damaged or cut short. FlowIO says: {error}"
            ) from None


def _supplemental_spillover(
    file: Location, offset: int, keywords: dict[str, str]
) -> dict[str, str]:
    """Return any spillover matrix among the supplemental keywords, which FlowIO does not read."""
    first_byte = int(keywords.get("beginstext", "").strip() or 0)
    last_byte = int(keywords.get("endstext", "").strip() or 0)
    if not 0 < first_byte < last_byte:
        return {}
    with file.open() as stream:
        stream.seek(offset + first_byte)
        text = stream.read(last_byte - first_byte + 1).decode(errors="replace")
    # Within a value, the delimiter is written twice.
    return {
        keyword.lower(): value.replace(2 * delimiter, delimiter)
        for delimiter, keyword, value in _SPILLOVER_KEYWORD.findall(text)
    }


def _unreadable(file: Location, problem: str) -> ValueError:
    return ValueError(
        f"{file}: this {problem}, so FlowIO cannot read it. Export it as FCS 3.1 with floats."
    )
