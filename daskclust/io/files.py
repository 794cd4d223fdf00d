"""Read and write one file, local or remote, with errors that name it and hold no credentials."""

import errno
import glob
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any
from uuid import uuid4

import fsspec
from fsspec.implementations.local import LocalFileSystem

from daskclust.common.messages import Message
from daskclust.io.credentials import display_name, redacted


def file_system(url: str, storage_options: Mapping[str, Any] | None) -> tuple[Any, str]:
    """The fsspec file system from which to read a URL, and the path on it."""
    if url.startswith(("http://", "https://")):
        from daskclust.io.web import WebFileSystem

        path, _, query = url.partition("?")
        return WebFileSystem(query=query, **(storage_options or {})), path.rstrip("/")
    # A listing kept from an earlier call would hide files written since.
    return fsspec.url_to_fs(url, **{"use_listings_cache": False, **(storage_options or {})})


def read_whole(
    path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None
) -> bytes:
    """The content of a file or an fsspec URL."""
    url = os.fspath(path)
    with naming_errors(url, storage_options):
        fs, target = file_system(url, storage_options)
        return fs.cat_file(target)


def write_whole(
    path: str | os.PathLike[str],
    content: bytes,
    storage_options: Mapping[str, Any] | None = None,
    *,
    private: bool = False,
) -> None:
    """Replace a file or an fsspec URL with `content`, whole or not at all.

    A `private` local file can be read only by its owner.
    """
    url = os.fspath(path)
    with naming_errors(url, storage_options):
        fs, target = fsspec.url_to_fs(url, **(storage_options or {}))
        if fs.isdir(target):
            raise IsADirectoryError(
                f"{display_name(url)}: this is a folder. Give the name of a file."
            )
        folder, slash, name = target.rpartition("/")
        partial = f"{folder}{slash}.{name}.{uuid4().hex[:8]}.part"
        try:
            if isinstance(fs, LocalFileSystem):
                mode = 0o600 if private else 0o666
                with open(
                    partial, "xb", opener=lambda path, flags: os.open(path, flags, mode)
                ) as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
                os.replace(partial, target)
            else:
                fs.pipe_file(partial, content)
                fs.mv(partial, target)
        except BaseException:
            with suppress(Exception):  # the first error is the one to report
                fs.rm_file(partial)
            raise


def remove_partial_writes(path: str | os.PathLike[str]) -> None:
    """Delete what `write_whole` left beside a local file when its process was killed."""
    folder, name = os.path.split(os.fspath(path))
    for partial in glob.glob(glob.escape(os.path.join(folder, f".{name}.")) + "????????.part"):
        os.unlink(partial)


@contextmanager
def naming_errors(
    url: str,
    storage_options: Mapping[str, Any] | None = None,
    *,
    name: str | None = None,
    if_full: str = "Free some space.",
) -> Iterator[None]:
    """Turn whatever a library raises about a file into an error that names it and holds no secret."""
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except Exception as error:
        name, is_local = name or display_name(url), "://" not in url
        # Only our own messages start with the file's name, and they are fit to show. One from an inner
        # block is about another file, such as the source of a copy that is being written.
        if str(error).startswith((f"{name}:", f"{name},")) or getattr(
            error, "names_its_file", False
        ):
            error.names_its_file = True  # type: ignore[attr-defined]
            raise
        kind: type[Exception] = (
            OSError if isinstance(error, OSError) or not is_local else ValueError
        )
        reason = redacted(getattr(error, "strerror", None) or str(error), storage_options, url)
        if isinstance(error, FileNotFoundError):
            kind, reason = FileNotFoundError, "no such file or folder."
        elif isinstance(error, PermissionError | IsADirectoryError | NotADirectoryError):
            kind = type(error)
        elif getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            reason = Message("the disk is full. ", if_full)
        elif isinstance(status := getattr(error, "status", None), int):
            kind = PermissionError if status in (401, 403) else OSError
            answer = redacted(
                f"{status} {getattr(error, 'message', '')}".strip(), storage_options, url
            )
            reason = f"the server answered {answer}."
        named = kind(Message(f"{name}: ", reason or type(error).__name__))
        named.names_its_file = True  # type: ignore[attr-defined]
        # The original would show in a traceback, secrets and all.
        raise named from (error if is_local else None)
