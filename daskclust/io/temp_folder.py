"""The temporary folder for parsed copies and sorted rows, kept while anything may read it."""

import atexit
import os
import sys
import tempfile
import threading
import uuid
import weakref
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import dask

from daskclust.common.messages import Message, Parameter
from daskclust.io.claims import Claim, remove_abandoned
from daskclust.io.files import TEMP_SETTING
from daskclust.io.locations import Location, locate

# A download is copied this many bytes at a time.
_COPY_BYTES = 2**23


class _Owner(NamedTuple):
    """The process that made a folder. A forked child inherits the clean-up, but must not run it."""

    pid: int
    # Only a local folder can be claimed.
    claim: Claim | None


# This process's folders, by their names.
_alive: "weakref.WeakValueDictionary[str, TempFolder]" = weakref.WeakValueDictionary()
# The owner of each folder that exists, by its URL.
_owners: dict[str, _Owner] = {}


class TempFolder:
    """A folder that is made on first use.

    It is removed on `close`, with the last reference to it, or at exit. If the process is killed,
    the next `TempFolder` in the same local place removes it.

    Parameters
    ----------
    temp_dir : path, URL, Location or None
        Where to make it. The default is the setting `daskclust.temp-dir`, or the system's folder.
    storage_options : dict, optional
        For a URL.
    """

    def __init__(
        self,
        temp_dir: str | os.PathLike[str] | Location | None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        parent = temp_dir or dask.config.get(TEMP_SETTING, None) or tempfile.gettempdir()
        if not isinstance(parent, Location):
            parent = locate(os.fspath(parent), storage_options)
        if parent.is_local:
            remove_abandoned(parent.path)
        self._parent = parent
        self._name = f"daskclust-{uuid.uuid4().hex}"
        self._folder = parent / self._name
        self._n_files = 0
        _alive[self._name] = self

    @property
    def is_local(self) -> bool:
        """Whether the folder is on a disk of this machine."""
        return self._folder.is_local

    def new_file(self, suffix: str) -> Location:
        """A place to write one more file. The folder lasts as long as that `Location`."""
        if self._n_files == 0:
            self._make()
        self._n_files += 1
        return replace(self._folder / f"{self._n_files}{suffix}", temp=self)

    def new_local_file(self, suffix: str, original: Location) -> Location:
        """A place for a copy of `original` that a library can read only from a disk."""
        if not self._folder.is_local:
            problem = f"{original}: this must be copied to a disk. Give "
            raise ValueError(Message(problem, Parameter("temp_dir"), " a folder."))
        return self.new_file(suffix)

    def copy_of(self, file: Location, local: bool = False) -> Location:
        """Download a file, to a disk if `local`. The copy goes by the name of the original."""
        copy = self.new_local_file("", file) if local else self.new_file("")
        with file.reading():
            if file.is_web:
                file.fs.retried(lambda: _download(file, copy))
            else:
                # The clients of object stores retry by themselves.
                _download(file, copy)
        return replace(copy, copy_of=str(file))

    def close(self) -> None:
        _remove(self._folder)

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy within this process keeps the folder too. A worker gets None, and never removes it.
        return _find, (self._name,)

    def _make(self) -> None:
        claim = None
        if self._folder.is_local:
            with self._parent.naming_errors():
                os.makedirs(self._folder.path, mode=0o700)
            claim = Claim(self._folder.path)
        _owners[self._folder.url] = _Owner(os.getpid(), claim)
        # Registered this late, it runs before the clean-up of a remote file system.
        atexit.register(_remove, self._folder)
        weakref.finalize(self, _remove_if_unused, self._folder).atexit = False


def _download(file: Location, copy: Location) -> None:
    with file.fs.open(file.path) as remote, copy.fs.open(copy.path, "wb") as target:
        while content := remote.read(_COPY_BYTES):
            with copy.naming_errors():
                target.write(content)


def _find(name: str) -> TempFolder | None:
    return _alive.get(name)


def _remove_if_unused(folder: Location) -> None:
    """Remove a folder to which nothing in this process refers any more."""
    if _cluster_may_read():
        return
    if folder.is_local:
        _remove(folder)
        return
    # The garbage collector may run on the thread that serves remote requests, which cannot wait for
    # one. No thread can start while Python exits, but then the folder goes anyway.
    with suppress(RuntimeError):
        threading.Thread(target=_remove, args=(folder,)).start()


def _cluster_may_read() -> bool:
    """After `persist` or `client.compute`, workers go on reading with no lazy object left here."""
    try:
        return bool(sys.modules["distributed"].default_client().futures)
    except (KeyError, AttributeError, ValueError):
        # distributed is not imported, is half imported, or has no client.
        return False


def _remove(folder: Location) -> None:
    owner = _owners.pop(folder.url, None)
    if owner is None or owner.pid != os.getpid():
        return
    if owner.claim is not None:
        owner.claim.close()
    with folder.naming_errors(), suppress(FileNotFoundError):
        path = folder.path
        if folder.is_local:
            # After one task fails, others may still run. They cannot add files to a renamed folder.
            path = f"{folder.path}-closed"
            os.rename(folder.path, path)
        folder.fs.rm(path, recursive=True)
