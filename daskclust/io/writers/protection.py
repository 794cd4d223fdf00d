"""The inputs that a result must neither replace nor be written into."""

import os
from pathlib import PurePath, PurePosixPath

import fsspec
from fsspec.implementations.local import LocalFileSystem


class ProtectedPaths:
    """Files, folders and stores on one file system.

    Local paths are compared by the system's own rules. On Windows, those ignore the case of letters
    and the direction of slashes.
    """

    def __init__(self, fs: fsspec.AbstractFileSystem) -> None:
        self._fs = fs
        self._is_local = isinstance(fs, LocalFileSystem)
        self._paths: set[PurePath] = set()

    def add(self, url: str) -> None:
        """Protect a path or URL. One on another file system is safe anyway."""
        protocol, path = fsspec.core.split_protocol(url)
        if self._is_local:
            if protocol in (None, "file", "local"):
                self._paths |= self._aliases(os.path.expanduser(path))
        elif protocol in _protocols(self._fs):
            self._paths |= self._aliases(self._fs._strip_protocol(url))

    def clash_with(self, path: str) -> str | None:
        """The protected path that `path` is, lies in or contains, if there is one."""
        for target in self._aliases(path):
            for protected in self._paths:
                if target.is_relative_to(protected) or protected.is_relative_to(target):
                    return str(protected)
        return None

    def _aliases(self, path: str) -> set[PurePath]:
        """What a path stands for. If it is a link, that is the link itself and also its target."""
        if not self._is_local:
            return {PurePosixPath(path)}
        absolute = PurePath(os.path.abspath(path))
        target = PurePath(os.path.realpath(path))
        link = PurePath(os.path.realpath(absolute.parent), absolute.name)
        return {target, link}


def _protocols(fs: fsspec.AbstractFileSystem) -> tuple[str, ...]:
    return (fs.protocol,) if isinstance(fs.protocol, str) else tuple(fs.protocol)
