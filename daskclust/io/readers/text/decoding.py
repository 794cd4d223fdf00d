"""Open a file as text, in the encoding that the user stated or else as UTF-8."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from daskclust.common.messages import Message, Parameter
from daskclust.io.locations import Location
from daskclust.io.readers.options import Options
from daskclust.io.readers.wording import refusal

ENCODING_ADVICE = Message(
    Parameter("encoding", "cp1252"),
    " for Excel's CSV, ",
    Parameter("encoding", "utf-16"),
    " for its Unicode text.",
)


@contextmanager
def open_as_text(file: Location, options: Options, errors: str = "strict") -> Iterator[IO[str]]:
    """Open a file as text. `errors` is as for Python's `open`."""
    with file.unpacked() as stream:
        try:
            yield io.TextIOWrapper(stream, options.codec, errors)
        except UnicodeError:
            raise undecodable(file, options) from None


def undecodable(file: Location, options: Options) -> ValueError:
    """Return the error for bytes that are not text in the stated encoding."""
    encoding = options.encoding or "UTF-8"
    return refusal(f"{file}: this is not {encoding} text. State its encoding: ", ENCODING_ADVICE)
