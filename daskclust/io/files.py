"""Read and write one file, local or remote, with errors that name it and hold no credentials."""

import errno
import glob
import os
import re
import stat
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import fsspec
from fsspec.implementations.local import LocalFileSystem

from daskclust.common.messages import Message, Parameter
from daskclust.io.credentials import display_name, redacted

# The name in Dask's configuration of the folder in which temporary folders are made.
TEMP_SETTING = "daskclust.temp-dir"
# This is the cure whenever a worker does not find a temporary file.
SHARE_TEMP_DIR = Message(
    "Give a folder or URL that every worker can use as ",
    Parameter("temp_dir"),
    f", which for an estimator is Dask's setting {TEMP_SETTING}.",
)
# The path of every file in a `TempFolder` has this in it.
_IN_TEMP_FOLDER = re.compile(r"/daskclust-[0-9a-f]{32}/")
# A file is written under a hidden name with this many random characters, and then renamed.
_TAG_LENGTH = 8


def file_system(
    url: str, storage_options: Mapping[str, Any] | None
) -> tuple[fsspec.AbstractFileSystem, str]:
    """The fsspec file system from which to read a URL, and the path on it."""
    options = dict(storage_options or {})
    if url.startswith(("http://", "https://")):
        from daskclust.io.web import WebFileSystem

        path, _, query = url.partition("?")
        return WebFileSystem(query=query, **options), path.rstrip("/")
    # A listing that was kept from an earlier call would hide the files written since.
    options.setdefault("use_listings_cache", False)
    return fsspec.url_to_fs(url, **options)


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

    A local file keeps its mode and, as far as the user may give them, its owner and group. Behind a
    symbolic link, the target is replaced. But a `private` file is always a new one, which only its
    owner can read.
    """
    url = os.fspath(path)
    with naming_errors(url, storage_options):
        fs, target = fsspec.url_to_fs(url, **(storage_options or {}))
        if fs.isdir(target):
            problem = "this is a folder. Give the name of a file."
            raise IsADirectoryError(f"{display_name(url)}: {problem}")
        is_local = isinstance(fs, LocalFileSystem)
        if is_local and not private:
            target = Path(target).resolve().as_posix()
        folder, slash, name = target.rpartition("/")
        draft = f"{folder}{slash}.{name}.{uuid4().hex[:_TAG_LENGTH]}.part"
        try:
            if is_local:
                _replace_on_disk(target, draft, content, private)
            else:
                fs.pipe_file(draft, content)
                fs.mv(draft, target)
        except BaseException:
            # The first error is the one to report.
            with suppress(Exception):
                fs.rm_file(draft)
            raise


def _replace_on_disk(target: str, draft: str, content: bytes, private: bool) -> None:
    keeps_access = not private and os.path.exists(target)
    # Nobody else may read the draft until it has the access of the file that it replaces.
    _write_to_disk(draft, content, mode=0o600 if private or keeps_access else 0o666)
    if keeps_access:
        _copy_access(os.stat(target), draft)
    os.replace(draft, target)


def _copy_access(earlier: os.stat_result, path: str) -> None:
    """Give a file the group, the owner and the mode of an earlier one."""
    if sys.platform != "win32":
        # Users may give a file to their own groups, but only root may give it to another owner.
        with suppress(OSError):
            os.chown(path, -1, earlier.st_gid)
            os.chown(path, earlier.st_uid, -1)
    # Some file systems have no modes.
    with suppress(OSError):
        os.chmod(path, stat.S_IMODE(earlier.st_mode))


def _write_to_disk(path: str, content: bytes, mode: int) -> None:
    """Make a new file, and wait until the disk has its content."""
    with open(path, "xb", opener=partial(os.open, mode=mode)) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def remove_partial_writes(path: str | os.PathLike[str]) -> None:
    """Delete what `write_whole` left beside a local file when its process was killed."""
    folder, name = os.path.split(os.fspath(path))
    prefix = glob.escape(os.path.join(folder, f".{name}."))
    any_tag = "?" * _TAG_LENGTH
    for draft in glob.glob(f"{prefix}{any_tag}.part"):
        os.unlink(draft)


@contextmanager
def naming_errors(
    url: str,
    storage_options: Mapping[str, Any] | None = None,
    *,
    name: str | None = None,
    if_full: str = "Free some space.",
) -> Iterator[None]:
    """Turn whatever a library raises about a file into an error that names it and holds no secret.

    Parameters
    ----------
    url : str
    storage_options : dict, optional
        Its secrets are kept out of the message.
    name : str, optional
        What to call the file, in place of its URL.
    if_full : str
        The advice for a full disk.
    """
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except Exception as error:
        name = name or display_name(url)
        # An error that an inner block has named is about another file, such as the source of a
        # copy. One that starts with this file's name is our own, and is fit to show.
        if names_its_file(error) or str(error).startswith((f"{name}:", f"{name},")):
            _mark_as_named(error)
            raise
        is_local = "://" not in url
        reason = _reason(error, url, storage_options, if_full) or type(error).__name__
        named = _error_type(error, is_local)(Message(f"{name}: ", reason))
        _mark_as_named(named)
        # A remote library's error would show in a traceback, with its secrets.
        raise named from (error if is_local else None)


def names_its_file(error: BaseException) -> bool:
    """Whether this error has come through `naming_errors`."""
    return getattr(error, "names_its_file", False)


def _mark_as_named(error: Exception) -> None:
    vars(error)["names_its_file"] = True


def _error_type(error: Exception, is_local: bool) -> type[Exception]:
    if isinstance(error, FileNotFoundError):
        return FileNotFoundError
    if isinstance(error, PermissionError | IsADirectoryError | NotADirectoryError):
        return type(error)
    status = _http_status(error)
    if status is not None:
        return PermissionError if status in (401, 403) else OSError
    # On a disk, any other kind of error is about the file's content.
    return ValueError if is_local and not isinstance(error, OSError) else OSError


def _reason(
    error: Exception, url: str, storage_options: Mapping[str, Any] | None, if_full: str
) -> str:
    if isinstance(error, FileNotFoundError) and _IN_TEMP_FOLDER.search(url):
        problem = "this temporary file was removed, or a worker does not see its folder. "
        return Message(problem, SHARE_TEMP_DIR)
    if isinstance(error, FileNotFoundError):
        return "no such file or folder."
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        return Message("the disk is full. ", if_full)
    status = _http_status(error)
    if status is not None:
        answer = f"{status} {getattr(error, 'message', '')}".strip()
        return f"the server answered {redacted(answer, storage_options, url)}."
    return redacted(getattr(error, "strerror", None) or str(error), storage_options, url)


def _http_status(error: Exception) -> int | None:
    status = getattr(error, "status", None)
    return status if isinstance(status, int) else None
