"""A web server on loopback for a folder, with the faults that real ones have."""

import gzip
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        path, _, query = self.path.partition("?")
        file, headers, body = server.folder / unquote(path).lstrip("/"), {}, b""
        server.requests.append(self.path)
        if server.failures:
            status, headers = server.failures.pop(0), dict(server.failure_headers)
        elif path in server.redirects:
            status, headers = 302, {"Location": server.redirects[path]}
        elif query != server.signature:
            status = 403
        elif not file.is_file():
            status = 404
        else:
            status, body = 200, file.read_bytes()
            headers["ETag"] = f'"{file.stat().st_mtime_ns}"'
            headers["Last-Modified"] = self.date_time_string(
                1e9 + len(server.requests)
            )  # as from many mirrors
            if server.whole_and_packed:
                body, headers["Content-Encoding"] = gzip.compress(body), "gzip"
            elif part := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
                first, last = int(part[1]), min(int(part[2] or len(body)), len(body) - 1)
                headers["Content-Range"] = f"bytes {first}-{last}/{len(body)}"
                status, body = 206, body[first : last + 1]
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def web_server(folder, port=0):
    """Set `failures` to the next answers' statuses, `signature` to the query required, or `whole_and_packed`.

    `failure_headers` go with each failure, `redirects` maps paths to addresses, and `requests` lists what was asked.
    """
    with (
        ThreadingHTTPServer(("127.0.0.1", port), _Handler) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("no_proxy", "*")
        patch.setattr("daskclust.io.web.RETRY_DELAYS", (0, 0, 0))
        server.folder, server.url = folder, f"http://127.0.0.1:{server.server_port}"
        server.failures, server.signature, server.whole_and_packed = [], "", False
        server.failure_headers, server.redirects, server.requests = {}, {}, []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
