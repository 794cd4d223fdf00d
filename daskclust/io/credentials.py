"""Keep credentials and terminal escapes out of the names and messages that are shown."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

# A password may hold a slash, so "user:" opens one unless a port number follows.
_USER = re.compile(r"(?<=://)(?:[^/\s:?]*:(?!\d+[/?]|:)(?:[^\s?]*|[^\s/]*)|[^/\s?]*)@")
_QUERY = re.compile(r"(://[^\s?]*)\?(?:(?!::)[^\s'\"])*")
_SECRET_NAME = re.compile(
    "key|secret|token|pass|credential|sas|auth|connection_string", re.IGNORECASE
)
_STORAGE_VARIABLES = ("AWS_", "FSSPEC_", "AZURE_", "GOOGLE_")
_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def display_name(url: str | os.PathLike[str]) -> str:
    """Return a path or URL without its user name, password and query string.

    Parameters
    ----------
    url : str or path
        A path, a URL, or any text that has URLs in it.

    Examples
    --------
    >>> display_name("https://ann:secret@example.org/rows.csv?signature=abc")
    'https://example.org/rows.csv'
    """
    return _QUERY.sub(r"\1", _USER.sub("", os.fspath(url)))


def redacted(text: str, options: Mapping[str, Any] | None = None, url: str = "") -> str:
    """`text` without the secrets of `url`, the storage `options` and the environment, however it quotes them."""
    given = {*_secrets(options or {}), url.partition("?")[2] if "=" in url else ""}
    given |= {part for user in _USER.findall(url) for part in re.split("[:/@]", user)}
    variables = {
        name: value for name, value in os.environ.items() if name.startswith(_STORAGE_VARIABLES)
    }
    for secret in sorted(given | set(_secrets(variables)), key=len, reverse=True):
        # A short one from the environment may have nothing to do with this call, and be part of a plain word.
        anywhere = secret in given or len(secret) > 7
        pattern = re.escape(secret) if anywhere else rf"(?<!\w){re.escape(secret)}(?!\w)"
        text = re.sub(pattern, "***", text) if len(secret) > 3 else text
    return display_name(text)


def _secrets(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif isinstance(value, str) and _SECRET_NAME.search(name):
            yield value


def printable(text: str) -> str:
    """`text` with the characters that a terminal would obey, other than newlines, written as escapes."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)
