"""A web server on loopback for a folder, with the faults that real ones have."""

import gzip
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import unquote

import pytest


class WebServer(ThreadingHTTPServer):
    """A server whose faults a test switches on by setting its attributes.

    Attributes
    ----------
    url : str
        The address of the folder.
    failures : list of int
        The statuses of the next answers.
    failure_headers : dict
        The headers that go with each of those.
    redirects : dict
        The address to which each of some paths is redirected.
    signature : str
        The query that every request must have.
    whole_and_packed : bool
        Whether files are sent whole and compressed, whatever part is asked for.
    requests : list of str
        The paths and queries that have been asked for.
    """

    def __init__(self, folder, port):
        super().__init__(("127.0.0.1", port), _Handler)
        self.folder = folder
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.failures = []
        self.failure_headers = {}
        self.redirects = {}
        self.signature = ""
        self.whole_and_packed = False
        self.requests = []


class _Answer(NamedTuple):
    status: int
    headers: dict
    body: bytes = b""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        answer = self._answer()
        self.send_response(answer.status)
        for name, value in answer.headers.items():
            self.send_header(name, value)
        self.send_header("Content-Length", len(answer.body))
        self.end_headers()
        self.wfile.write(answer.body)

    def log_message(self, *_):
        pass

    def _answer(self):
        server = self.server
        path, _, query = self.path.partition("?")
        if server.failures:
            return _Answer(server.failures.pop(0), server.failure_headers)
        if path in server.redirects:
            return _Answer(302, {"Location": server.redirects[path]})
        if query != server.signature:
            return _Answer(403, {})
        file = server.folder / unquote(path).lstrip("/")
        if not file.is_file():
            return _Answer(404, {})
        return self._answer_with_file(file)

    def _answer_with_file(self, file):
        content = file.read_bytes()
        headers = {
            "ETag": f'"{file.stat().st_mtime_ns}"',
            # The date differs in every answer, as it does between the mirrors of a file.
            "Last-Modified": self.date_time_string(1e9 + len(self.server.requests)),
        }
        if self.server.whole_and_packed:
            headers["Content-Encoding"] = "gzip"
            return _Answer(200, headers, gzip.compress(content))
        byte_range = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if byte_range is None:
            return _Answer(200, headers, content)
        first = int(byte_range[1])
        last = min(int(byte_range[2] or len(content)), len(content) - 1)
        headers["Content-Range"] = f"bytes {first}-{last}/{len(content)}"
        return _Answer(206, headers, content[first : last + 1])


@contextmanager
def web_server(folder, port=0):
    """Run a `WebServer` until the block ends. Meanwhile, the client retries without waiting."""
    with WebServer(folder, port) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "*")
        patch.setattr("daskclust.io.web.RETRY_DELAYS", (0, 0, 0))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
