"""The matrix in an FCS file that says how much of each dye's light reaches the other dyes' detectors."""

import re
from typing import Any, NamedTuple

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.io.locations import Location
from daskclust.io.readers.options import listing, refusal, repeated, warn

_KEYWORDS = ("spillover", "spill", "comp")  # as FlowIO gives them: in lower case, and with no $
# FlowJo exports compensated channels under such names, and leaves the matrix in the file.
_COMPENSATED = re.compile(r"(?i)(fj)?comp-.+|<.+>")


class Spillover(NamedTuple):
    """The positions of the channels to compensate. An event's values there, times `inverse`, are the dyes' own."""

    channels: list[int]
    inverse: np.ndarray


def has_percentages(header: Any) -> bool:
    """Whether FCS 2.0's keywords $DFCiTOj state any spillover.

    They cannot be applied. Coulter's i and j count the detectors of dyes and not the channels, and its instruments
    have subtracted these percentages from the values that they store beside them.
    """
    stated = (value for key, value in header.text.items() if re.fullmatch(r"dfc\d+to\d+", key))
    return any(re.search("[1-9]", value) for value in stated)


def spillover_of(file: Location, header: Any) -> Spillover | None:
    """The compensation that the events of a `flowio.FlowData` still need, if any."""
    keyword = next(
        (key for key in _KEYWORDS if header.text.get(key, "").strip() not in ("", "0")), None
    )
    if keyword is None or any(map(_COMPENSATED.fullmatch, header.pnn_labels)):
        return None
    about = f"{file}: its spillover matrix (${keyword.upper()}) "
    raw = Message(
        ". Correct the file, or read the raw values with ", Parameter("compensate", False), "."
    )
    count, *cells = (cell.strip() for cell in header.text[keyword].strip(", ").split(","))
    n = int(count) if count.isdecimal() else 0
    # Miltenyi lists channels with no numbers. FCS 3.0's $COMP has numbers alone, for what the instrument has done.
    if n and len(cells) in (n, n * n):
        warn(
            about,
            "lacks its numbers or its channels' names, so the values are read as they are stored.",
        )
        return None
    try:
        matrix = np.array(cells[n:], float).reshape(n, n)
    except ValueError:
        raise refusal(about, "is not a count n, n names and n × n numbers", raw) from None
    if np.array_equal(matrix, np.eye(n)):
        return None
    # Writers name the channels by number, by marker or, as the standard asks, by their own names.
    spellings = (map(str, range(1, header.channel_count + 1)), header.pns_labels, header.pnn_labels)
    places = {name.strip(): place for names in spellings for place, name in enumerate(names)}
    if unknown := [name for name in cells[:n] if name not in places]:
        raise refusal(
            about,
            f"names {listing(unknown)}, but the channels are {listing(header.pnn_labels)}",
            raw,
        )
    if twice := repeated(cells[:n]):
        raise refusal(about, f"names {listing(twice)} more than once", raw)
    if not np.isfinite(matrix).all() or np.linalg.matrix_rank(matrix) < n:
        raise refusal(about, "is singular, so the dyes cannot be told apart", raw)
    return Spillover([places[name] for name in cells[:n]], np.linalg.inv(matrix))
