"""Read the spillover matrix, which says how much of each dye's light reaches each detector.

The detectors see ``dyes @ matrix``. To *compensate* is to undo that.
"""

import re
from typing import NamedTuple

import numpy as np

from daskclust.common.messages import Parameter
from daskclust.io.readers.cytometry.data_sets import DataSet
from daskclust.io.readers.wording import listing, refusal, repeated, warn

# The matrix is the value of the first of these keywords that a file has filled in.
_KEYWORDS = ("spillover", "spill", "comp")
# FlowJo exports compensated channels under such names, and leaves the matrix in the file.
_COMPENSATED_NAME = re.compile(r"(?i)(fj)?comp-.+|<.+>")
# In FCS 2.0, such a keyword states the percentage that spills from one detector into another.
_PERCENTAGE_KEYWORD = re.compile(r"dfc\d+to\d+")


class Spillover(NamedTuple):
    """The `positions` of the channels to compensate, and the `inverse` of their matrix."""

    positions: list[int]
    inverse: np.ndarray

    def compensate(self, channels: np.ndarray) -> None:
        """Compensate in place an array of shape (n_channels, n_events)."""
        channels[self.positions] = self.inverse.T @ channels[self.positions]


def has_percentages(data_set: DataSet) -> bool:
    """Tell whether FCS 2.0's keywords $DFCiTOj state any spillover.

    They cannot be applied. Coulter's i and j count the detectors of dyes and not the channels, and
    its instruments have subtracted these percentages from the values that they store beside them.
    """
    return any(
        _PERCENTAGE_KEYWORD.fullmatch(keyword) and re.search("[1-9]", value)
        for keyword, value in data_set.keywords.items()
    )


def spillover_of(data_set: DataSet) -> Spillover | None:
    """Return the compensation that the events of a data set still need, if any."""
    keyword = _spillover_keyword(data_set)
    if keyword is None or any(map(_COMPENSATED_NAME.fullmatch, data_set.header.pnn_labels)):
        return None
    subject = f"{data_set.file}: its spillover matrix (${keyword.upper()}) "
    # The value is a count n, then n names, and then n × n numbers.
    count, *cells = (cell.strip() for cell in data_set.keywords[keyword].strip(", ").split(","))
    n = int(count) if count.isdecimal() else 0
    # Miltenyi lists only names. FCS 3.0's $COMP has only numbers, for what the instrument has done.
    if n and len(cells) in (n, n * n):
        warn(
            subject,
            "lacks its numbers or its channels' names, so the values are read as they are stored.",
        )
        return None
    try:
        matrix = np.array(cells[n:], float).reshape(n, n)
    except ValueError:
        raise _unusable(subject, "is not a count n, n names and n × n numbers") from None
    if np.array_equal(matrix, np.eye(n)):
        return None
    positions = _channel_positions(data_set, cells[:n], subject)
    if not np.isfinite(matrix).all() or np.linalg.matrix_rank(matrix) < n:
        raise _unusable(subject, "is singular, so the dyes cannot be told apart")
    return Spillover(positions, np.linalg.inv(matrix))


def _spillover_keyword(data_set: DataSet) -> str | None:
    for keyword in _KEYWORDS:
        if data_set.keywords.get(keyword, "").strip() not in ("", "0"):
            return keyword
    return None


def _channel_positions(data_set: DataSet, names: list[str], subject: str) -> list[int]:
    header = data_set.header
    # Writers name the channels by number, by marker or, as the standard asks, by their own names.
    # Where two spellings clash, the later one holds.
    numbers = [str(number) for number in range(1, header.channel_count + 1)]
    position_of = {}
    for spelling in (numbers, header.pns_labels, header.pnn_labels):
        for position, name in enumerate(spelling):
            position_of[name.strip()] = position
    unknown = [name for name in names if name not in position_of]
    if unknown:
        problem = f"names {listing(unknown)}, but the channels are {listing(header.pnn_labels)}"
        raise _unusable(subject, problem)
    twice = repeated(names)
    if twice:
        raise _unusable(subject, f"names {listing(twice)} more than once")
    return [position_of[name] for name in names]


def _unusable(subject: str, problem: str) -> ValueError:
    return refusal(
        subject,
        problem,
        ". Correct the file, or read the raw values with ",
        Parameter("compensate", False),
        ".",
    )
