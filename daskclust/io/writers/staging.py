"""The hidden folder in which a result is built."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from daskclust.io.claims import Claim, scratch_folder


@dataclass(frozen=True)
class Staging:
    """A local or remote folder in which writers make new files."""

    fs: fsspec.AbstractFileSystem
    path: str

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def has_folders(self) -> bool:
        """Object stores have none. There, making one would make a bucket of a mistyped name."""
        return not self.fs.async_impl

    def path_of(self, name: str) -> str:
        return posixpath.join(self.path, name)

    def make(self) -> None:
        """Make this folder."""
        if self.has_folders:
            self.fs.makedirs(self.path)

    def claimed(self) -> AbstractContextManager[object]:
        """If the process is killed within this block, a later run removes a local folder."""
        return closing(Claim(self.path)) if self.is_local else nullcontext()

    def folder(self, name: str) -> "Staging":
        """Make a folder in this one."""
        inner = Staging(self.fs, self.path_of(name))
        inner.make()
        return inner

    def open(self, name: str) -> IO[bytes]:
        """Open a new binary file."""
        return self.fs.open(self.path_of(name), "wb")

    def store(self, name: str) -> Any:
        """A place for a new Zarr store."""
        path = self.path_of(name)
        return path if self.is_local else self.fs.get_mapper(path)

    @contextmanager
    def local_file(self, name: str) -> Iterator[Path]:
        """Give a local path to a writer that needs one. For a remote folder, then upload it."""
        if self.is_local:
            yield Path(self.path, name)
            return
        with scratch_folder() as folder:
            yield Path(folder, name)
            self.fs.put_file(os.path.join(folder, name), self.path_of(name))
