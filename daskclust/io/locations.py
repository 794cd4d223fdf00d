"""Open local and remote files, and name them without their credentials."""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import IO, Any, NamedTuple
from urllib.parse import unquote

import fsspec
from fsspec.implementations.local import LocalFileSystem

from daskclust.common.messages import Message, Parameter
from daskclust.io.credentials import display_name, redacted
from daskclust.io.files import file_system, naming_errors

# By default a remote file would read 50 MB ahead of every footer and header.
READ_AHEAD_BYTES = 2**20
# A file with one of these extensions is read through the compression that fsspec calls so.
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz"}
# File systems tell one version of a file from the next by one of these entries.
_VERSION_ENTRIES = ("mtime", "ETag", "etag", "LastModified", "created")
# A URL with one of these prefixes is on a web server.
_WEB_PREFIXES = ("http://", "https://")
# Each of these protocols needs the packages in one of daskclust's extras.
_EXTRAS = {"s3": "s3", "s3a": "s3", "http": "http", "https": "http"}
# Hive writes this in a folder's name for a missing value.
_MISSING_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class Version(NamedTuple):
    """What changes when a file is rewritten. The stamp is a time or a tag."""

    size: int | None
    stamp: object


@dataclass(frozen=True, repr=False)
class Location:
    """A file or a store, on any file system.

    It travels to workers, which log it when a task fails, so it prints no credentials.

    Attributes
    ----------
    fs : fsspec.AbstractFileSystem
        The file system that holds it.
    path : str
        Its path on that file system.
    url : str
        Its whole address, which may hold credentials.
    version : Version or None
        If this is set, reading any other version of the file is an error.
    temp : TempFolder or None
        The temporary folder that holds it. This reference keeps the folder from being removed.
    copy_of : str or None
        If it is a copy, the name of the original, which messages then use.
    """

    fs: fsspec.AbstractFileSystem
    path: str
    url: str
    version: Version | None = None
    temp: object = None
    copy_of: str | None = None

    def __repr__(self) -> str:
        return self.copy_of or display_name(self.url)

    @property
    def is_local(self) -> bool:
        """Whether it is on this machine's file system."""
        return isinstance(self.fs, LocalFileSystem)

    @property
    def is_web(self) -> bool:
        """Whether it is on a web server."""
        return self.path.startswith(_WEB_PREFIXES)

    @property
    def compression(self) -> str | None:
        """The compression that its extension states, if any."""
        _, suffix = os.path.splitext(str(self).lower())
        return _COMPRESSIONS.get(suffix)

    @property
    def suffix(self) -> str:
        """The extension in lower case, before any that names a compression."""
        stem, suffix = os.path.splitext(str(self).lower())
        if suffix in _COMPRESSIONS:
            _, suffix = os.path.splitext(stem)
        return suffix

    @property
    def partitions(self) -> dict[str, str | None]:
        """The values that folders such as ``year=2024`` give to every row of this file."""
        return partitions_in(str(self))

    def at(self, path: str) -> "Location":
        """Return another path on the same storage."""
        if self.is_web:
            url = path + _query_of(self.url)
        elif self.url.endswith(self.path):
            url = self.url.removesuffix(self.path) + path
        else:
            url = self.fs.unstrip_protocol(path)
        return Location(self.fs, path, url)

    def __truediv__(self, name: str) -> "Location":
        return self.at(f"{self.path}/{name}")

    def as_it_is_now(self) -> "Location":
        """Return this file, held to its present version."""
        with self.naming_errors():
            info = self.fs.info(self.path)
        stamps = (info[entry] for entry in _VERSION_ENTRIES if info.get(entry))
        return replace(self, version=Version(info["size"], next(stamps, None)))

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Name the file in any error of the block, and then make sure that it has not changed."""
        try:
            with self.naming_errors():
                yield
        except Exception:
            # If the file has changed, that is the likely cause and the clearer message.
            self.check_unchanged()
            raise
        self.check_unchanged()

    def check_unchanged(self) -> None:
        """Raise if the file is no longer the version to which it is held."""
        if self.version is not None and self.as_it_is_now().version != self.version:
            raise self.changed()

    def changed(self) -> ValueError:
        """Return the error for a file that was rewritten while it was in use."""
        return ValueError(
            f"{self}: the file has changed since it was opened. Read it again once it is complete."
        )

    @contextmanager
    def open(self, mode: str = "rb") -> Iterator[IO[bytes]]:
        """Open the file's bytes as they are stored."""
        settings = {"block_size": READ_AHEAD_BYTES} if mode == "rb" else {}
        with self.reading(), self.fs.open(self.path, mode, **settings) as file:
            yield file

    @contextmanager
    def unpacked(self) -> Iterator[IO[bytes]]:
        """Open the file through the compression that its name states, if any."""
        decompress = fsspec.compression.compr[self.compression]
        with self.open() as file, decompress(file, mode="rb") as stream:
            yield stream

    def naming_errors(self) -> AbstractContextManager[None]:
        """Turn what a library raises into an error that names this file and holds no secret."""
        if_full = Message("Choose another with ", Parameter("temp_dir"), ".")
        return naming_errors(self.url, self.fs.storage_options, name=self.copy_of, if_full=if_full)


def partitions_in(path: str) -> dict[str, str | None]:
    """Return the columns and values in the Hive-style folders of a path, such as ``year=2024``."""
    *folders, _ = path.split("/")
    partitions = {}
    for folder in folders:
        if "=" in folder[1:]:
            column, _, value = folder.partition("=")
            partitions[unquote(column)] = None if value == _MISSING_PARTITION else unquote(value)
    return partitions


def locate(url: str, storage_options: Mapping[str, Any] | None) -> Location:
    """Return the place that a path or URL names, whether or not anything is there."""
    if "://" not in url:
        path = LocalFileSystem._strip_protocol(url)
        return Location(LocalFileSystem(), path, path)
    try:
        fs, path = file_system(url, storage_options)
    except ImportError as error:
        raise _missing_package(url, error) from None
    except Exception as error:
        reason = redacted(str(error), storage_options, url)
        raise ValueError(f"{display_name(url)}: {reason}") from None
    if url.startswith(_WEB_PREFIXES):
        return Location(fs, path, path + _query_of(url))
    if isinstance(fs, LocalFileSystem):
        return Location(fs, path, path)
    return Location(fs, path, url.rstrip("/"))


def _query_of(url: str) -> str:
    """Return a URL's query with its question mark, or nothing."""
    _, question_mark, query = url.partition("?")
    return question_mark + query


def _missing_package(url: str, error: ImportError) -> ImportError:
    protocol, _, _ = url.partition("://")
    if protocol in _EXTRAS:
        extra = _EXTRAS[protocol]
        advice = f'add daskclust\'s extra [{extra}]: pip install "daskclust[{extra}]"'
    else:
        advice = str(error)
    return ImportError(f"{display_name(url)} needs a package that is not installed: {advice}")
