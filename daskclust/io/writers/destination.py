"""The folder for a result. It is checked before the work, and changed once the result is whole."""

import os
import posixpath
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import PurePath
from typing import Any, NamedTuple

import fsspec
from fsspec.implementations.local import LocalFileSystem

from daskclust.common.messages import Message, Parameter
from daskclust.io.claims import remove_abandoned
from daskclust.io.credentials import display_name, redacted
from daskclust.io.writers.protection import ProtectedPaths
from daskclust.io.writers.staging import Staging

_OTHER_OUTPUT = Message("choose another ", Parameter("output"), ".")


class _Move(NamedTuple):
    source: str
    target: str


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
    ) -> None:
        if not folder:
            problem = " is empty: name a folder, or . for the current one."
            raise ValueError(Message(Parameter("output"), problem))
        self.fs, path = fsspec.url_to_fs(folder, **(storage_options or {}))
        self.path: str = path.rstrip("/") or "/"
        self._is_local = isinstance(self.fs, LocalFileSystem)
        self._shown = display_name(folder)
        self._overwrite = overwrite
        self._protected = ProtectedPaths(self.fs)

    def protect(self, inputs: Iterable[str]) -> None:
        """Name files, folders or stores that must not be replaced or written into."""
        for url in inputs:
            self._protected.add(url)

    def check(self, names: Sequence[str]) -> None:
        """Raise now whatever would stop `names` from being published later."""
        self._check_free(names)
        with self._naming_failures(), self._staging() as staging:
            staging.open("probe").close()

    def read(self, name: str) -> bytes:
        """The content of a file in the folder."""
        return self.fs.cat_file(self._path_of(name))

    @contextmanager
    def publishing(self, names: Sequence[str], retire: Sequence[str] = ()) -> Iterator[Staging]:
        """Build `names` in a hidden folder. If the block succeeds, move them into place, in order.

        The files in `retire` belong to the result that is being replaced, and go with it.
        """
        with self._naming_failures(), self._staging() as staging:
            # The claim ends before the moves, so that it does not become part of the result.
            with staging.claimed():
                yield staging
            self.fs.invalidate_cache()
            self._check_free(names)
            if self._is_local and not os.path.lexists(self.path):
                os.makedirs(os.path.dirname(self.path), exist_ok=True)
                os.rename(staging.path, self.path)
            else:
                self._swap(staging, names, retire)

    def _path_of(self, name: str) -> str:
        return posixpath.join(self.path, name)

    def _holds(self, name: str) -> bool:
        return self.fs.lexists(self._path_of(name))

    def _input_at(self, name: str) -> str | None:
        """The input that writing or removing `name` would change, if any."""
        return self._protected.clash_with(self._path_of(name))

    def _check_free(self, names: Sequence[str]) -> None:
        if self.fs.isfile(self.path):
            raise ValueError(Message(f"{self._shown!r} is a file, not a folder: ", _OTHER_OUTPUT))
        for name in names:
            endangered = self._input_at(name)
            if endangered is not None:
                problem = f"Writing {name} there would change the input {endangered!r}: "
                raise ValueError(Message(problem, _OTHER_OUTPUT))
        taken = [name for name in names if self._holds(name)]
        if taken and not self._overwrite:
            problem = f"{self._shown!r} already holds {', '.join(taken)}: pass "
            message = Message(problem, Parameter("overwrite", True), ", or ", _OTHER_OUTPUT)
            raise FileExistsError(message)

    @contextmanager
    def _naming_failures(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # The readers' errors name their own files.
            if error.args and isinstance(error.args[0], Message):
                raise
            if self._is_local and error.errno:
                reason = os.strerror(error.errno)
            else:
                reason = error.strerror or str(error)
            reason = redacted(reason, self.fs.storage_options).rstrip(".")
            raise OSError(f"Cannot write to {self._shown!r}: {reason}.") from self._cause(error)

    def _cause(self, error: Exception) -> Exception | None:
        """What a traceback may show. The error of a remote library could hold secrets."""
        return error if self._is_local else None

    @contextmanager
    def _staging(self) -> Iterator[Staging]:
        parent = self.path
        if self._is_local:
            # The nearest folder that exists is on the destination's disk, so moving is renaming.
            parent = _nearest_existing(self.path)
            remove_abandoned(parent)
        staging = Staging(self.fs, posixpath.join(parent, f".daskclust-{uuid.uuid4().hex[:12]}"))
        try:
            staging.make()
            yield staging
        finally:
            self._remove(staging)

    def _remove(self, folder: Staging) -> None:
        # The folder may have been renamed, or never made.
        with suppress(OSError):
            self.fs.invalidate_cache()
            self.fs.rm(folder.path, recursive=True)

    def _swap(self, staging: Staging, names: Sequence[str], retire: Sequence[str]) -> None:
        """Move the old result aside and the new one in, so that the two are never mixed."""
        retire = [name for name in retire if self._input_at(name) is None]
        old_names = [name for name in [*reversed(names), *retire] if self._holds(name)]
        # This lies outside the staging folder, which is removed whatever happens.
        aside = Staging(self.fs, f"{staging.path}-old")
        moves = [_Move(self._path_of(name), aside.path_of(name)) for name in old_names]
        moves += [_Move(staging.path_of(name), self._path_of(name)) for name in names]
        begun = []
        try:
            aside.make()
            for move in moves:
                begun.append(move)
                self._move(move.source, move.target)
        except BaseException:
            # If undoing fails too, it raises, and the old files are kept.
            self._undo(begun, aside)
            self._remove(aside)
            raise
        self._remove(aside)

    def _undo(self, moves: Sequence[_Move], aside: Staging) -> None:
        try:
            self.fs.invalidate_cache()
            for move in reversed(moves):
                if self.fs.lexists(move.target):
                    self._move(move.target, move.source)
        except Exception as error:
            reason = redacted(str(error), self.fs.storage_options)
            kept_in = posixpath.join(self._shown, posixpath.basename(aside.path))
            raise OSError(
                f"Writing to {self._shown!r} failed, and so did putting the old result back "
                f"({reason}). Its files that are not in place are kept in {kept_in!r}: move them "
                "back."
            ) from self._cause(error)

    def _move(self, source: str, target: str) -> None:
        if self._is_local:
            os.rename(source, target)
            return
        for file in self.fs.find(source):
            self.fs.cp_file(file, target + file.removeprefix(source))
            self.fs.rm_file(file)


def _nearest_existing(path: str) -> str:
    """A local path or its nearest parent that exists. On a drive that does not, it is the root."""
    candidates = [PurePath(path), *PurePath(path).parents]
    return next(filter(os.path.lexists, candidates), candidates[-1]).as_posix()
