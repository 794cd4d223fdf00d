"""The folder that receives a result: checked before the work, and changed only once the result is whole."""

import os
import posixpath
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from daskclust.common.messages import Message, Parameter
from daskclust.io.credentials import display_name, redacted

_OTHER_OUTPUT = Message("choose another ", Parameter("output"), ".")


@dataclass(frozen=True)
class Staging:
    """A hidden folder in which a result is built."""

    fs: fsspec.AbstractFileSystem
    path: str

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    def folder(self, name: str) -> "Staging":
        """Make a folder in this one."""
        # Object stores have no folders, and there this call would make a bucket of a mistyped name.
        if not self.fs.async_impl:
            self.fs.makedirs(posixpath.join(self.path, name))
        return Staging(self.fs, posixpath.join(self.path, name))

    def open(self, name: str) -> IO[bytes]:
        """Open a new binary file."""
        return self.fs.open(f"{self.path}/{name}", "wb")

    def store(self, name: str) -> Any:
        """Return a place for a new Zarr store."""
        path = f"{self.path}/{name}"
        return path if self.is_local else self.fs.get_mapper(path)

    @contextmanager
    def local_file(self, name: str) -> Iterator[Path]:
        """Give a local path to a writer that needs one; for a remote folder the file is then uploaded."""
        if self.is_local:
            yield Path(self.path, name)
        else:
            with tempfile.TemporaryDirectory(prefix="daskclust-") as folder:
                yield Path(folder, name)
                self.fs.put_file(os.path.join(folder, name), f"{self.path}/{name}")


class Destination:
    """A local or remote folder, and the files to put in it.

    Parameters
    ----------
    folder : str
        A path or an fsspec URL. It need not exist, and its other contents are left alone.
    overwrite : bool
        Whether files of the same names may be replaced.
    storage_options : dict, optional
    """

    def __init__(
        self, folder: str, overwrite: bool, storage_options: Mapping[str, Any] | None = None
    ):
        if not folder:
            raise ValueError(
                Message(Parameter("output"), " is empty: name a folder, or . for the current one.")
            )
        self.fs, path = fsspec.url_to_fs(folder, **(storage_options or {}))
        self.path: str = path.rstrip("/") or "/"
        self._local = isinstance(self.fs, LocalFileSystem)
        self._shown, self._overwrite = display_name(folder), overwrite
        self._protected: set[str] = set()

    def protect(self, inputs: Iterable[str]) -> None:
        """Name files, folders or stores that must not be replaced or written into."""
        for source in inputs:
            protocol, path = fsspec.core.split_protocol(source)
            if self._local and protocol in (None, "file", "local"):
                self._protected |= _aliases(os.path.expanduser(path))
            elif not self._local and protocol in _protocols(self.fs):
                self._protected.add(self.fs._strip_protocol(source).rstrip("/"))

    def check(self, names: Sequence[str]) -> None:
        """Raise now whatever would stop `names` from being published later."""
        self._check_free(names)
        with self._naming_failures(), self._staging() as staging, staging.open("probe"):
            pass

    @contextmanager
    def _naming_failures(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # The readers' errors name their own files.
            if error.args and isinstance(error.args[0], Message):
                raise
            reason = (
                os.strerror(error.errno)
                if error.errno and self._local
                else error.strerror or str(error)
            )
            reason = redacted(reason, self.fs.storage_options).rstrip(".")
            raise OSError(f"Cannot write to {self._shown!r}: {reason}.") from (
                error if self._local else None
            )

    def read(self, name: str) -> bytes:
        """The content of a file in the folder."""
        return self.fs.cat_file(f"{self.path}/{name}")

    @contextmanager
    def publishing(self, names: Sequence[str], retire: Sequence[str] = ()) -> Iterator[Staging]:
        """Build `names` in a hidden folder, and move them into place, in order, if the block succeeds.

        Files in `retire` belong to the result that is being replaced, and go with it.
        """
        with self._naming_failures(), self._staging() as staging:
            yield staging
            self.fs.invalidate_cache()
            self._check_free(names)
            if self._local and not os.path.lexists(self.path):
                os.makedirs(os.path.dirname(self.path), exist_ok=True)
                os.rename(staging.path, self.path)
            else:
                self._swap(staging.path, names, [name for name in retire if not self._clash(name)])

    def _check_free(self, names: Sequence[str]) -> None:
        if self.fs.isfile(self.path):
            raise ValueError(Message(f"{self._shown!r} is a file, not a folder: ", _OTHER_OUTPUT))
        for name in names:
            if clash := self._clash(name):
                raise ValueError(
                    Message(
                        f"Writing {name} there would change the input {clash!r}: ", _OTHER_OUTPUT
                    )
                )
        taken = [name for name in names if self.fs.lexists(f"{self.path}/{name}")]
        if taken and not self._overwrite:
            holds = f"{self._shown!r} already holds {', '.join(taken)}"
            raise FileExistsError(
                Message(f"{holds}: pass ", Parameter("overwrite", True), ", or ", _OTHER_OUTPUT)
            )

    def _clash(self, name: str) -> str | None:
        """The protected path that `name` is, lies in or contains."""
        path = f"{self.path}/{name}"
        for target in _aliases(path) if self._local else [path]:
            for source in self._protected:
                if f"{target}/".startswith(f"{source}/") or source.startswith(f"{target}/"):
                    return source
        return None

    @contextmanager
    def _staging(self) -> Iterator[Staging]:
        # The nearest folder that exists is on the destination's disk, so that moving is renaming.
        parent = self.path
        while self._local and not os.path.lexists(parent):
            parent = os.path.dirname(parent)
        path = posixpath.join(parent, f".daskclust-{uuid.uuid4().hex[:12]}")
        try:
            self._make_folder(path)
            yield Staging(self.fs, path)
        finally:
            self._remove(path)

    def _remove(self, folder: str) -> None:
        with suppress(OSError):  # already renamed, or never made
            self.fs.invalidate_cache()
            self.fs.rm(folder, recursive=True)

    def _make_folder(self, path: str) -> None:
        parent, name = posixpath.split(path)
        Staging(self.fs, parent).folder(name)

    def _swap(self, staging: str, names: Sequence[str], retire: Sequence[str]) -> None:
        """Move the old result aside and the new one in, so that the folder never holds a mixture."""
        old = [
            name for name in [*reversed(names), *retire] if self.fs.lexists(f"{self.path}/{name}")
        ]
        # Outside the staging folder, which is removed whatever happens.
        aside = f"{staging}-old"
        moves = [(f"{self.path}/{name}", f"{aside}/{name}") for name in old]
        moves += [(f"{staging}/{name}", f"{self.path}/{name}") for name in names]
        begun = []
        try:
            self._make_folder(aside)
            for source, target in moves:
                begun.append((source, target))
                self._move(source, target)
        except BaseException:
            self._undo(begun, aside)
            self._remove(aside)
            raise
        self._remove(aside)

    def _undo(self, moves: Sequence[tuple[str, str]], aside: str) -> None:
        try:
            self.fs.invalidate_cache()
            for source, target in reversed(moves):
                if self.fs.lexists(target):
                    self._move(target, source)
        except Exception as error:
            reason = redacted(str(error), self.fs.storage_options)
            kept = posixpath.join(self._shown, posixpath.basename(aside))
            raise OSError(
                f"Writing to {self._shown!r} failed, and so did putting the old result back ({reason}). "
                f"Its files that are not in place are kept in {kept!r}: move them back."
            ) from (error if self._local else None)

    def _move(self, source: str, target: str) -> None:
        if self._local:
            os.rename(source, target)
            return
        for file in self.fs.find(source):
            self.fs.cp_file(file, target + file.removeprefix(source))
            self.fs.rm_file(file)


def _aliases(path: str) -> set[str]:
    """A local path with every link followed, and with all but its last one followed."""
    folder, name = os.path.split(os.path.abspath(path))
    return {os.path.realpath(path), os.path.join(os.path.realpath(folder), name)}


def _protocols(fs: fsspec.AbstractFileSystem) -> Sequence[str]:
    return [fs.protocol] if isinstance(fs.protocol, str) else fs.protocol
