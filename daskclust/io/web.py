"""Files on web servers: requests are retried, a refusal keeps its status, and a signed query goes with each."""

import asyncio
import socket
import string
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from itertools import count
from typing import Any
from urllib.parse import quote, urlsplit

import aiohttp
import yarl
from fsspec.implementations.http import HTTPFileSystem
from fsspec.spec import AbstractBufferedFile

# Seconds before each new attempt at a request. Together they outlast a server's restart or a burst of throttling.
RETRY_DELAYS = (0.1, 0.5, 2.0, 5.0)
# A server that asks for a longer wait than this many seconds is taken to have refused.
_LONGEST_WAIT = 120
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)


class WebFileSystem(HTTPFileSystem):
    """Its paths have no query, so that names can be appended to them, as Zarr does."""

    def __init__(self, query: str = "", **options: Any) -> None:
        # aiohttp would rewrite the escapes in the address of a redirect, which is often a signed one.
        client_kwargs = {
            "requote_redirect_url": False,
            **(options.pop("client_kwargs", None) or {}),
        }
        super().__init__(client_kwargs=client_kwargs, **options)
        self.query = query

    def encode_url(self, url: str) -> yarl.URL:
        # A signature covers the address as it was written, so its escapes stay as they are.
        site = str(yarl.URL(url).with_path("")).rstrip("/")
        rest = urlsplit(url).path + f"?{self.query}" * bool(self.query)
        return yarl.URL(site + quote(rest, safe=string.punctuation), encoded=True)

    async def _info(self, url: str, **_: Any) -> dict[str, Any]:
        """A file's size and version. The size is None if the server does not send parts of files."""

        async def describe(response: Any) -> dict[str, Any]:
            total = response.headers.get("Content-Range", "").rpartition("/")[2]
            size = int(total) if _is_part(response) and total.isdecimal() else None
            # Mirrors of one file differ in its date.
            tag = response.headers.get("ETag", "").removeprefix("W/")
            version = tag or response.headers.get("Last-Modified")
            return {"name": url, "type": "file", "size": size, "mtime": version}

        # A signed URL is often valid for GET alone, so HEAD is never sent.
        return await self._request(url, "bytes=0-0", describe)

    async def _cat_file(
        self, url: str, start: int | None = None, end: int | None = None, **_: Any
    ) -> bytes:
        async def content(response: Any) -> bytes:
            if response.status == 206 and not _is_part(response):
                raise OSError(
                    "the server sent a part of the file in compressed form, which cannot be placed"
                )
            return (
                await response.read()
                if response.status == 206
                else (await response.read())[start:end]
            )

        if start is not None and start == end:
            return b""
        whole = start is None and end is None
        return await self._request(
            url, None if whole else await self._process_limits(url, start, end), content
        )

    async def _request(
        self, url: str, part: str | None, take: Callable[[Any], Awaitable[Any]]
    ) -> Any:
        ranged = {"Range": part, "Accept-Encoding": "identity"} if part else {}
        options = self.kwargs | {"headers": self.kwargs.get("headers", {}) | ranged}
        session = await self.set_session()
        for attempt in count():
            try:
                async with session.get(self.encode_url(url), **options) as response:
                    self._raise_not_found_for_status(response, url)
                    return await take(response)
            except Exception as error:
                await asyncio.sleep(_wait_after(error, attempt))

    def retried(self, download: Callable[[], None]) -> None:
        """Run a download again after each passing failure, which a stream cannot resume from."""
        for attempt in count():
            try:
                return download()
            except Exception as error:
                time.sleep(_wait_after(error, attempt))

    def _open(self, path: str, mode: str = "rb", block_size: int | None = None, **_: Any) -> Any:
        if (size := self.info(path)["size"]) is None:
            return super()._open(path, mode, block_size=0)  # a stream, which cannot seek
        return _WebFile(self, path, mode, block_size, size=size)


class _WebFile(AbstractBufferedFile):
    def _fetch_range(self, start: int, end: int) -> bytes:
        return self.fs.cat_file(self.path, start=min(start, self.size), end=min(end, self.size))


def _is_part(response: Any) -> bool:
    return (
        response.status == 206
        and response.headers.get("Content-Encoding", "identity") == "identity"
    )


def _wait_after(error: Exception, attempt: int) -> float:
    """The seconds to wait after a failed request. Raises the error if no attempt should follow."""
    if attempt >= len(RETRY_DELAYS) or not _is_transient(error):
        raise error
    asked, seconds = (getattr(error, "headers", None) or {}).get("Retry-After", "").strip(), 0.0
    if asked.isdecimal():
        seconds = int(asked)
    with suppress(ValueError, TypeError):  # it is no date
        seconds = (parsedate_to_datetime(asked) - datetime.now(UTC)).total_seconds()
    if seconds > _LONGEST_WAIT:
        raise error
    return max(seconds, RETRY_DELAYS[attempt])


def _is_transient(error: Exception) -> bool:
    # A bad certificate and an unknown host stay as they are.
    if isinstance(error, aiohttp.ClientSSLError) or isinstance(
        getattr(error, "os_error", None), socket.gaierror
    ):
        return False
    broken_off = isinstance(error, aiohttp.ClientConnectionError | aiohttp.ClientPayloadError)
    return broken_off or getattr(error, "status", None) in _TRANSIENT_STATUSES
