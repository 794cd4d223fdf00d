"""Keep credentials and terminal escapes out of the names and messages that are shown."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

# This matches the user and password of a URL. A password may hold a slash, so "user:" opens one
# unless a port number follows.
_USER = re.compile(r"(?<=://)(?:[^/\s:?]*:(?!\d+[/?]|:)(?:[^\s?]*|[^\s/]*)|[^/\s?]*)@")
# This matches a URL with a query. Its first group is the part before the query.
_QUERY = re.compile(r"(://[^\s?]*)\?(?:(?!::)[^\s'\"])*")
# A storage option or an environment variable with such a name holds a secret.
_SECRET_NAME = re.compile(
    "key|secret|token|pass|credential|sas|auth|connection_string", re.IGNORECASE
)
# The clients of object stores read the environment variables with these prefixes.
_STORAGE_VARIABLES = ("AWS_", "FSSPEC_", "AZURE_", "GOOGLE_")
# A terminal obeys these characters, or changes the direction of its text at them.
_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# Hiding values shorter than this would garble every message.
_SHORTEST_SECRET = 4
# A value at least this long is not part of an ordinary word by chance.
_DISTINCTIVE_LENGTH = 8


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
    without_user = _USER.sub("", os.fspath(url))
    return _QUERY.sub(r"\1", without_user)


def redacted(text: str, options: Mapping[str, Any] | None = None, url: str = "") -> str:
    """Return `text` without the secrets of `url`, the storage `options` and the environment.

    The secrets are found by their values, so it does not matter how a library has quoted them.
    """
    passed = {*_secrets_in_settings(options or {}), *_secrets_in_url(url)}
    secrets = passed | _secrets_in_environment()
    # The longest go first, because one secret may be part of another.
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) < _SHORTEST_SECRET:
            continue
        pattern = re.escape(secret)
        if secret not in passed and len(secret) < _DISTINCTIVE_LENGTH:
            # It may have nothing to do with this call, so it is hidden only as a whole word.
            pattern = rf"(?<!\w){pattern}(?!\w)"
        text = re.sub(pattern, "***", text)
    return display_name(text)


def _secrets_in_settings(settings: Mapping[str, Any]) -> Iterator[str]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _secrets_in_settings(value)
        elif isinstance(value, str) and _SECRET_NAME.search(name):
            yield value


def _secrets_in_url(url: str) -> Iterator[str]:
    if "=" in url:
        _, _, query = url.partition("?")
        yield query
    for user_and_password in _USER.findall(url):
        yield from re.split("[:/@]", user_and_password)


def _secrets_in_environment() -> set[str]:
    variables = {
        name: value for name, value in os.environ.items() if name.startswith(_STORAGE_VARIABLES)
    }
    return set(_secrets_in_settings(variables))


def printable(text: str) -> str:
    """Return `text` with escapes for the characters that a terminal would obey, except newlines."""
    return _CONTROLS.sub(lambda control: ascii(control[0]).strip("'"), text)
