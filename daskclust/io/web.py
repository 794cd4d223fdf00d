"""Read files on web servers.

This differs from fsspec's own file system in three ways. Requests are retried, a refusal keeps its
status, and the query of a signed URL goes with every request.
"""

import asyncio
import socket
import string
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from itertools import count
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

import aiohttp
import yarl
from fsspec.implementations.http import HTTPFileSystem
from fsspec.spec import AbstractBufferedFile

# These are the seconds before each new attempt at a request. Together they outlast a server's
# restart or a burst of throttling.
RETRY_DELAYS = (0.1, 0.5, 2.0, 5.0)
# A server that asks for a wait of more than this many seconds is taken to have refused.
_LONGEST_WAIT = 120
# A request that got one of these answers may succeed if it is sent again.
_TRANSIENT_STATUSES = (
    HTTPStatus.REQUEST_TIMEOUT,
    HTTPStatus.TOO_MANY_REQUESTS,
    HTTPStatus.INTERNAL_SERVER_ERROR,
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
    HTTPStatus.GATEWAY_TIMEOUT,
)

Result = TypeVar("Result")


class WebFileSystem(HTTPFileSystem):
    """The files of a web server.

    The query is kept apart from the paths, so that names can be appended to them, as Zarr does.
    """

    def __init__(self, query: str = "", **options: Any) -> None:
        # aiohttp would rewrite the escapes in the address of a redirect, which is often signed.
        client_kwargs = {"requote_redirect_url": False}
        client_kwargs.update(options.pop("client_kwargs", None) or {})
        super().__init__(client_kwargs=client_kwargs, **options)
        self.query = query

    def encode_url(self, url: str) -> yarl.URL:
        """Add the query. A signature covers the address as it was written, so escapes are kept."""
        site = str(yarl.URL(url).with_path("")).rstrip("/")
        target = urlsplit(url).path
        if self.query:
            target += f"?{self.query}"
        return yarl.URL(site + quote(target, safe=string.punctuation), encoded=True)

    async def _info(self, url: str, **_: Any) -> dict[str, Any]:
        """Return a file's size and version. The size is None if only whole files are sent."""

        async def describe(response: aiohttp.ClientResponse) -> dict[str, Any]:
            size = _file_size(response)
            return {"name": url, "type": "file", "size": size, "mtime": _file_version(response)}

        # A signed URL is often valid for GET alone, so one byte is fetched in place of a HEAD.
        return await self._request(url, "bytes=0-0", describe)

    async def _cat_file(
        self, url: str, start: int | None = None, end: int | None = None, **_: Any
    ) -> bytes:
        async def content(response: aiohttp.ClientResponse) -> bytes:
            if response.status != HTTPStatus.PARTIAL_CONTENT:
                whole_file = await response.read()
                return whole_file[start:end]
            if not _is_plain_part(response):
                raise OSError(
                    "the server sent a part of the file in compressed form, which cannot be placed"
                )
            return await response.read()

        if start is None and end is None:
            return await self._request(url, None, content)
        if start == end:
            return b""
        byte_range = await self._process_limits(url, start, end)
        return await self._request(url, byte_range, content)

    async def _request(
        self,
        url: str,
        byte_range: str | None,
        read: Callable[[aiohttp.ClientResponse], Awaitable[Result]],
    ) -> Result:
        """Send a GET and `read` its response, and do both again after a transient failure."""
        headers = dict(self.kwargs.get("headers", {}))
        if byte_range:
            headers |= {"Range": byte_range, "Accept-Encoding": "identity"}
        options = self.kwargs | {"headers": headers}
        session = await self.set_session()
        attempt = 0
        while True:
            try:
                async with session.get(self.encode_url(url), **options) as response:
                    self._raise_not_found_for_status(response, url)
                    return await read(response)
            except Exception as error:
                await asyncio.sleep(_delay_or_raise(error, attempt))
            attempt += 1

    def retried(self, download: Callable[[], None]) -> None:
        """Start a download again after each transient failure, since a stream cannot resume."""
        for attempt in count():
            try:
                return download()
            except Exception as error:
                time.sleep(_delay_or_raise(error, attempt))

    def _open(
        self, path: str, mode: str = "rb", block_size: int | None = None, **_: Any
    ) -> AbstractBufferedFile:
        size = self.info(path)["size"]
        if size is None:
            # With no blocks, fsspec gives a stream, which cannot seek.
            return super()._open(path, mode, block_size=0)
        return _WebFile(self, path, mode, block_size, size=size)


class _WebFile(AbstractBufferedFile):
    """An open file whose blocks are fetched with retries."""

    def _fetch_range(self, start: int, end: int) -> bytes:
        return self.fs.cat_file(self.path, start=min(start, self.size), end=min(end, self.size))


def _is_plain_part(response: aiohttp.ClientResponse) -> bool:
    """Tell whether a response holds a range of the file's own bytes, with no compression."""
    encoding = response.headers.get("Content-Encoding", "identity")
    return response.status == HTTPStatus.PARTIAL_CONTENT and encoding == "identity"


def _file_size(response: aiohttp.ClientResponse) -> int | None:
    _, _, total = response.headers.get("Content-Range", "").rpartition("/")
    if _is_plain_part(response) and total.isdecimal():
        return int(total)
    return None


def _file_version(response: aiohttp.ClientResponse) -> str | None:
    # The tag comes first, because mirrors of one file differ in its date.
    tag = response.headers.get("ETag", "").removeprefix("W/")
    return tag or response.headers.get("Last-Modified")


def _delay_or_raise(error: Exception, attempt: int) -> float:
    """Return the seconds to wait after a failure, or raise it if no attempt should follow."""
    if attempt >= len(RETRY_DELAYS) or not _is_transient(error):
        raise error
    requested = _requested_delay(error)
    if requested > _LONGEST_WAIT:
        raise error
    return max(requested, RETRY_DELAYS[attempt])


def _requested_delay(error: Exception) -> float:
    """Return the seconds that a server asked for in Retry-After, as a number or as a date."""
    headers = getattr(error, "headers", None) or {}
    retry_after = headers.get("Retry-After", "").strip()
    if retry_after.isdecimal():
        return int(retry_after)
    try:
        return (parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds()
    except (ValueError, TypeError):
        return 0.0


def _is_transient(error: Exception) -> bool:
    is_bad_certificate = isinstance(error, aiohttp.ClientSSLError)
    is_unknown_host = isinstance(getattr(error, "os_error", None), socket.gaierror)
    if is_bad_certificate or is_unknown_host:
        return False
    is_broken_off = isinstance(error, aiohttp.ClientConnectionError | aiohttp.ClientPayloadError)
    return is_broken_off or getattr(error, "status", None) in _TRANSIENT_STATUSES
