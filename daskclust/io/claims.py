"""Tell the temporary folders of a killed run from those of a live one, and remove the former.

A run *claims* each of its local folders: it holds a lock on a file there. The system lifts the lock
when the process ends, however that happens. A claim that is not locked was thus left by a dead run.

Some network file systems keep a lock within one machine. So the file names its machine, and only a
run on that machine judges it. A folder with no claim is never removed. That is so wherever a claim
cannot be made, as on Windows or on a file system with no locks.
"""

import os
import shutil
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import IO

if sys.platform != "win32":
    import fcntl

_CLAIM_NAME = ".claim"
# The names of daskclust's temporary folders begin like this.
_PREFIXES = ("daskclust-", ".daskclust-")
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class Claim:
    """A sign in a local folder that this process, or a fork of it, still uses the folder."""

    def __init__(self, folder: str) -> None:
        self._path = Path(folder, _CLAIM_NAME)
        self._open_files = ExitStack()
        if sys.platform == "win32":
            return
        with suppress(OSError):
            file = self._open_files.enter_context(self._path.open("xb", buffering=0))
            # The lock comes first. Until the file names a machine, no other run judges it.
            _lock(file)
            file.write(b"\n".join(_machine_names()))

    def close(self) -> None:
        """Withdraw the claim. From now on, only this process can remove the folder."""
        with suppress(OSError):
            self._path.unlink()
        self._open_files.close()


def remove_abandoned(parent: str) -> None:
    """Remove the folders in `parent` that this user's dead runs on this machine had claimed."""
    if sys.platform == "win32":
        return
    try:
        names = [name for name in os.listdir(parent) if name.startswith(_PREFIXES)]
    except OSError:
        return
    for name in names:
        folder = Path(parent, name)
        if _is_abandoned(folder):
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def scratch_folder() -> Iterator[str]:
    """A claimed folder in the system's temporary folder, which is removed after the block."""
    remove_abandoned(tempfile.gettempdir())
    with tempfile.TemporaryDirectory(prefix="daskclust-") as folder, closing(Claim(folder)):
        yield folder


def _is_abandoned(folder: Path) -> bool:
    path = folder / _CLAIM_NAME
    try:
        if folder.is_symlink() or folder.stat().st_uid != os.geteuid():
            return False
        # NFS locks a file only if it is open for writing.
        with path.open("r+b") as file:
            if _machine_names().isdisjoint(file.read().split(b"\n")):
                return False
            _lock(file)
            # A live run may have withdrawn the claim since it was opened here.
            return path.exists()
    except OSError:
        # There is no claim, or it is locked.
        return False


def _lock(file: IO[bytes]) -> None:
    """Lock an open file until it is closed, or raise an OSError at once."""
    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _machine_names() -> set[bytes]:
    """The host's name, which outlasts a restart, and Linux's boot ID, which containers share."""
    names = {socket.gethostname().encode()}
    with suppress(OSError):
        names.add(_BOOT_ID.read_bytes().strip())
    return names - {b""}
