"""The temporary folder for parsed copies and sorted rows, which lives as long as something may read from it."""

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
from typing import Any

import dask

from daskclust.common.messages import Message, Parameter
from daskclust.io.locations import Location, locate

SETTING = "daskclust.temp-dir"  # in Dask's configuration

_ALIVE: "weakref.WeakValueDictionary[str, TempFolder]" = weakref.WeakValueDictionary()
# The process that made each folder still there: a forked child inherits the clean-up but must not run it.
_OWNERS: dict[str, int] = {}


class TempFolder:
    """A folder made on first use, and removed on `close`, with the last reference to it, or at exit."""

    def __init__(
        self,
        temp_dir: str | os.PathLike[str] | Location | None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        temp_dir = temp_dir or dask.config.get(SETTING, None) or tempfile.gettempdir()
        self._parent = (
            temp_dir
            if isinstance(temp_dir, Location)
            else locate(os.fspath(temp_dir), storage_options)
        )
        self._name = f"daskclust-{uuid.uuid4().hex}"
        self._folder = self._parent / self._name
        self._count = 0
        _ALIVE[self._name] = self

    def new_file(self, suffix: str) -> Location:
        """A place to write one more file."""
        if not self._count:
            if self._folder.is_local:
                with self._parent.naming_errors():
                    os.makedirs(self._folder.path, mode=0o700)
            _OWNERS[self._folder.url] = os.getpid()
            # Registered now, so that it runs before a remote file system's own clean-up.
            atexit.register(_remove, self._folder)
            weakref.finalize(self, _release, self._folder).atexit = False
        self._count += 1
        return replace(self._folder / f"{self._count}{suffix}", temp=self)

    def new_local_file(self, suffix: str, original: Location) -> Location:
        """A place for a copy of `original` that a library can read only from a disk."""
        if not self._folder.is_local:
            raise ValueError(
                Message(
                    f"{original}: this must be copied to a disk. Give ",
                    Parameter("temp_dir"),
                    " a folder.",
                )
            )
        return self.new_file(suffix)

    def copy_of(self, file: Location, local: bool = False) -> Location:
        """Download a file. The copy goes by the name of the original."""
        copy = self.new_local_file("", file) if local else self.new_file("")

        def download() -> None:
            with file.fs.open(file.path) as remote, copy.fs.open(copy.path, "wb") as target:
                while block := remote.read(2**23):
                    with copy.naming_errors():
                        target.write(block)

        with file.reading():
            if file.is_web:
                file.fs.retried(download)
            else:  # object stores' own clients retry
                download()
        return replace(copy, copy_of=str(file))

    def close(self) -> None:
        _remove(self._folder)

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy within this process keeps the folder too. A worker gets None, and so never removes it.
        return _find, (self._name,)


def _find(name: str) -> TempFolder | None:
    return _ALIVE.get(name)


def _release(folder: Location) -> None:
    # After `persist` or `client.compute`, workers go on reading although no lazy object is left here.
    with suppress(
        KeyError, AttributeError, ValueError
    ):  # not imported, half imported, or with no client
        if sys.modules["distributed"].default_client().futures:
            return
    if folder.is_local:
        _remove(folder)
    else:
        # The garbage collector may run on the thread that serves remote requests, which cannot wait for one.
        with suppress(RuntimeError):
            threading.Thread(target=_remove, args=(folder,)).start()


def _remove(folder: Location) -> None:
    if _OWNERS.pop(folder.url, None) == os.getpid():
        with folder.naming_errors(), suppress(FileNotFoundError):
            folder.fs.rm(folder.path, recursive=True)
