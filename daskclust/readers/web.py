"""Files on web servers: requests are retried, a refusal keeps its status, and a signed query goes with each."""

import asyncio
import string
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import quote

import yarl
from fsspec.implementations.http import HTTPFileSystem
from fsspec.spec import AbstractBufferedFile

from daskclust.io import files


class WebFileSystem(HTTPFileSystem):
    """Its paths have no query, so that names can be appended to them, as Zarr does."""

    def __init__(self, query: str = "", **options: Any) -> None:
        super().__init__(**options)
        self.query = query

    def encode_url(self, url: str) -> yarl.URL:
        encoded = super().encode_url(url)
        # A signature covers the query as it was written, so its escapes stay as they are.
        query = quote(self.query, safe=string.punctuation)
        return yarl.URL(f"{encoded}?{query}", encoded=True) if query else encoded

    async def _info(self, url: str, **_: Any) -> dict[str, Any]:
        """A file's size and version. The size is None if the server does not send parts of files."""

        async def describe(response: Any) -> dict[str, Any]:
            total = response.headers.get("Content-Range", "").rpartition("/")[2]
            size = int(total) if _is_part(response) and total.isdecimal() else None
            version = response.headers.get("Last-Modified") or response.headers.get("ETag")
            return {"name": url, "type": "file", "size": size, "mtime": version}

        # A signed URL is often valid for GET alone, so HEAD is never sent.
        return await self._request(url, "bytes=0-0", describe)

    async def _cat_file(self, url: str, start: int | None = None, end: int | None = None, **_: Any) -> bytes:
        async def content(response: Any) -> bytes:
            if response.status == 206 and not _is_part(response):
                raise OSError("the server sent a part of the file in compressed form, which cannot be placed")
            return await response.read() if response.status == 206 else (await response.read())[start:end]

        if start is not None and start == end:
            return b""
        whole = start is None and end is None
        return await self._request(
            url, None if whole else await self._process_limits(url, start, end), content
        )

    async def _request(self, url: str, part: str | None, take: Callable[[Any], Awaitable[Any]]) -> Any:
        ranged = {"Range": part, "Accept-Encoding": "identity"} if part else {}
        options = self.kwargs | {"headers": self.kwargs.get("headers", {}) | ranged}
        session = await self.set_session()
        delays = list(files.RETRY_DELAYS)
        while True:
            try:
                async with session.get(self.encode_url(url), **options) as response:
                    self._raise_not_found_for_status(response, url)
                    return await take(response)
            except Exception as error:
                if not (delays and files.is_transient(error)):
                    raise
            await asyncio.sleep(delays.pop(0))

    def _open(self, path: str, mode: str = "rb", block_size: int | None = None, **_: Any) -> Any:
        if (size := self.info(path)["size"]) is None:
            return super()._open(path, mode, block_size=0)  # a stream, which cannot seek
        return _WebFile(self, path, mode, block_size, size=size)


class _WebFile(AbstractBufferedFile):
    def _fetch_range(self, start: int, end: int) -> bytes:
        return self.fs.cat_file(self.path, min(start, self.size), min(end, self.size))


def _is_part(response: Any) -> bool:
    return response.status == 206 and response.headers.get("Content-Encoding", "identity") == "identity"
