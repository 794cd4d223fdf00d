"""A real S3-compatible server for tests: `rclone serve s3` on a temporary folder."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import fsspec
import pytest

BUCKET = "data"
KEY = "dummy-access-key"
SECRET = "dummy-secret-not-for-logs"


@dataclass(frozen=True)
class S3Server:
    """A running server with dummy keys and one empty bucket, at `url`.

    Write to it only through S3, because it caches its listings.
    """

    endpoint: str
    key: str = KEY
    secret: str = SECRET
    url: str = f"s3://{BUCKET}"

    @property
    def storage_options(self):
        """The settings that send fsspec, and so `daskclust.read`, to this server."""
        return {"endpoint_url": self.endpoint, "key": self.key, "secret": self.secret}

    @property
    def environment(self):
        """The variables that send a process to this server, and to no other source of keys."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": self.key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            # rclone answers a request for part of an object with the checksum of the whole.
            "AWS_REQUEST_CHECKSUM_CALCULATION": "when_required",
            "AWS_RESPONSE_CHECKSUM_VALIDATION": "when_required",
            "no_proxy": "*",
            "NO_PROXY": "*",
        }

    def filesystem(self):
        import s3fs

        return s3fs.S3FileSystem(**self.storage_options, use_listings_cache=False)


@contextmanager
def s3_server(host="127.0.0.1", *, prefix=()):
    """Serve on a free port of `host`, and put `S3Server.environment` in force until the block ends.

    `prefix` goes before the server's command, for example ``["ip", "netns", "exec", "storage"]``.
    """
    rclone = _find_rclone()
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        root = Path(folder, "buckets")
        log = Path(folder, "log")
        (root / BUCKET).mkdir(parents=True)
        command = [*prefix, rclone, "serve", "s3", root]
        command += ["--addr", f"{host}:0", "--auth-key", f"{KEY},{SECRET}"]
        command += ["--config", os.devnull, "--cache-dir", folder]
        with log.open("w") as output:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        try:
            server = S3Server(_endpoint(process, log))
            for name, value in server.environment.items():
                patch.setenv(name, value)
            yield server
        finally:
            process.kill()
            process.wait()
            # A client reads the environment once, and fsspec would reuse it for the next server.
            fsspec.get_filesystem_class("s3").clear_instance_cache()


def _find_rclone():
    search = os.pathsep.join([os.environ.get("PATH", ""), str(Path(sys.executable).parent)])
    rclone = shutil.which("rclone", path=search)
    if rclone is None:
        give_up = pytest.fail if os.environ.get("DASKCLUST_TEST_EVERYTHING") else pytest.skip
        give_up("the S3 tests need rclone 1.65 or later on PATH")
    return rclone


def _endpoint(process, log):
    """Wait for the server to write its address in its log, and return that."""
    deadline = time.monotonic() + 60
    while process.poll() is None and time.monotonic() < deadline:
        if started := re.search(r"(http://\S+:\d+)/", log.read_text()):
            return started[1]
        time.sleep(0.05)
    raise RuntimeError(f"rclone did not start:\n{log.read_text()}")
