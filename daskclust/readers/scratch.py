"""The temporary folder for parsed copies, which lives as long as something may read from it."""

import os
import tempfile
import uuid
import weakref
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from daskclust.readers.locations import Location, locate

_ALIVE: "weakref.WeakValueDictionary[str, Scratch]" = weakref.WeakValueDictionary()


class Scratch:
    """A folder made on first use, and removed on `close`, with the last reference to it, or at exit."""

    def __init__(
        self, temp_dir: str | os.PathLike[str] | None, storage_options: Mapping[str, Any] | None
    ) -> None:
        self._parent = locate(os.fspath(temp_dir or tempfile.gettempdir()), storage_options)
        self._name = f"daskclust-{uuid.uuid4().hex}"
        self._folder = self._parent / self._name
        self._remove: weakref.finalize | None = None
        self._count = 0
        _ALIVE[self._name] = self

    def new_file(self, suffix: str) -> Location:
        """A place to write one more file."""
        if self._remove is None:
            self._remove = weakref.finalize(self, _remove, self._folder, os.getpid())
            if self._folder.is_local:
                with self._parent.naming_errors():
                    os.makedirs(self._folder.path, mode=0o700)
        self._count += 1
        return self._folder / f"{self._count}{suffix}"

    def close(self) -> None:
        if self._remove is not None:
            self._remove()

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy within this process keeps the folder too. A worker gets None, and so never removes it.
        return _find, (self._name,)


def _find(name: str) -> Scratch | None:
    return _ALIVE.get(name)


def _remove(folder: Location, owner: int) -> None:
    # A forked child inherits the finalizer.
    if os.getpid() == owner:
        with suppress(FileNotFoundError), folder.naming_errors():
            folder.fs.rm(folder.path, recursive=True)
