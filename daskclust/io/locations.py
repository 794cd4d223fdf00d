"""Open local and remote files, and name them without their credentials."""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import IO, Any
from urllib.parse import unquote

import fsspec
from fsspec.implementations.local import LocalFileSystem

from daskclust.common.messages import Message, Parameter
from daskclust.io.credentials import display_name, redacted
from daskclust.io.files import file_system, naming_errors

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz"}
# The entries by which file systems tell one version of a file from the next.
_VERSION_KEYS = ("mtime", "ETag", "etag", "LastModified", "created")


@dataclass(frozen=True, repr=False)
class Location:
    """A file or store. It travels to workers, which log it when a task fails, so it prints no credentials."""

    fs: fsspec.AbstractFileSystem
    path: str
    url: str
    version: tuple[Any, ...] | None = (
        None  # if set, reading any other version of the file is an error
    )
    temp: Any = None  # the temporary folder that holds it, which lasts as long as this reference
    copy_of: str | None = None  # the name of the original, which messages use

    def __repr__(self) -> str:
        return self.copy_of or display_name(self.url)

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def is_web(self) -> bool:
        return self.path.startswith(("http://", "https://"))

    @property
    def compression(self) -> str | None:
        return _COMPRESSIONS.get(os.path.splitext(str(self).lower())[1])

    @property
    def suffix(self) -> str:
        """The extension in lower case, before any that names a compression."""
        stem, suffix = os.path.splitext(str(self).lower())
        return os.path.splitext(stem)[1] if suffix in _COMPRESSIONS else suffix

    @property
    def partitions(self) -> dict[str, str | None]:
        """The values that Hive-style folders, such as ``year=2024``, give to every row of this file."""
        return self.partitions_in(str(self))

    @staticmethod
    def partitions_in(name: str) -> dict[str, str | None]:
        pairs = (folder.split("=", 1) for folder in name.split("/")[:-1] if "=" in folder[1:])
        return {
            unquote(k): None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, v in pairs
        }

    def at(self, path: str) -> "Location":
        """Another path on the same storage."""
        if self.is_web:
            return Location(self.fs, path, path + self.url[len(self.url.partition("?")[0]) :])
        if self.url.endswith(self.path):
            return Location(self.fs, path, self.url.removesuffix(self.path) + path)
        return Location(self.fs, path, self.fs.unstrip_protocol(path))

    def __truediv__(self, name: str) -> "Location":
        return self.at(f"{self.path}/{name}")

    def as_it_is_now(self) -> "Location":
        """This file, held to its present version."""
        with self.naming_errors():
            info = self.fs.info(self.path)
        changed = next((info[key] for key in _VERSION_KEYS if info.get(key)), None)
        return replace(self, version=(info["size"], changed))

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Name the file in any error of the block, and then make sure that it has not changed."""
        try:
            with self.naming_errors():
                yield
        except Exception:
            self.check_unchanged()  # a change is the likely cause, and the clearer message
            raise
        self.check_unchanged()

    def check_unchanged(self) -> None:
        if self.version is not None and self.as_it_is_now().version != self.version:
            raise self.changed()

    def changed(self) -> ValueError:
        return ValueError(
            f"{self}: the file has changed since it was opened. Read it again once it is complete."
        )

    @contextmanager
    def open(self, mode: str = "rb") -> Iterator[IO[bytes]]:
        # Remote files would read 50 MB ahead of every footer and header.
        ahead = {"block_size": 2**20} if mode == "rb" else {}
        with self.reading(), self.fs.open(self.path, mode, **ahead) as file:
            yield file

    @contextmanager
    def unpacked(self) -> Iterator[IO[bytes]]:
        """Open the file through the compression that its name states, if any."""
        with (
            self.open() as file,
            fsspec.compression.compr[self.compression](file, mode="rb") as stream,
        ):
            yield stream

    def naming_errors(self) -> AbstractContextManager[None]:
        """Turn whatever a library raises about this file into an error that names it and holds no secret."""
        if_full = Message("Choose another with ", Parameter("temp_dir"), ".")
        return naming_errors(self.url, self.fs.storage_options, name=self.copy_of, if_full=if_full)


def locate(url: str, storage_options: Mapping[str, Any] | None) -> Location:
    """The place that a path or URL names, whether or not anything is there."""
    if "://" not in url:
        path = LocalFileSystem._strip_protocol(url)
        return Location(LocalFileSystem(), path, path)
    try:
        fs, path = file_system(url, storage_options)
    except ImportError as error:
        extra = {"s3": "s3", "s3a": "s3", "http": "http", "https": "http"}.get(
            url.partition("://")[0]
        )
        advice = (
            f'add daskclust\'s extra [{extra}]: pip install "daskclust[{extra}]"'
            if extra
            else error
        )
        raise ImportError(
            f"{display_name(url)} needs a package that is not installed: {advice}"
        ) from None
    except Exception as error:
        raise ValueError(
            f"{display_name(url)}: {redacted(str(error), storage_options, url)}"
        ) from None
    if url.startswith(("http://", "https://")):
        return Location(fs, path, path + "".join(url.partition("?")[1:]))
    return Location(fs, path, path if isinstance(fs, LocalFileSystem) else url.rstrip("/"))
