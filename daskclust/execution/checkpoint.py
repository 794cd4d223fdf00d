"""The state of a fit on disk: a NumPy archive of named records, replaced whole after each pass."""

import glob
import io
import json
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

FORMAT, VERSION = "daskclust-checkpoint", 1

Record = TypeVar("Record")


class Checkpoint:
    """Remembers each stage of one fit. With no path it remembers nothing.

    `settings` must be those of the fit that wrote the file. `seed` is used only if there is no file yet.
    """

    def __init__(self, path: Any, settings: dict[str, Any], seed: int) -> None:
        self.path = None if path is None else Path(path)
        self.header = {"format": FORMAT, "version": VERSION, "settings": settings, "seed": seed}
        self.arrays: dict[str, Any] = {}
        if "://" in str(path):
            raise ValueError("checkpoint must be a path on this machine, not a URL.")
        self.resumed = self.path is not None and self.path.exists()
        if self.resumed:
            self._read(settings)
        elif self.path is not None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._write()  # finds an unwritable place before the long work, and keeps the seed
        if self.path is not None:
            for leftover in self.path.parent.glob(f".{glob.escape(self.path.name)}.{'?' * 8}.part"):
                leftover.unlink()  # of a driver that was killed as it wrote

    @property
    def seed(self) -> int:
        return self.header["seed"]  # type: ignore[return-value]

    def stage(self, name: str, kind: type[Record], compute: Callable[[], Record]) -> Record:
        """The record stored under `name`, which is computed and stored if need be."""
        if any(key.startswith(f"{name}.") for key in self.arrays):
            try:
                return _rebuild(kind, name, self.arrays)
            except KeyError as error:
                raise self.refusal(f"is damaged: it lacks {error}") from None
        record = compute()
        self.keep(name, record)
        return record

    def keep(self, name: str, record: Any) -> None:
        """Store `record` in place of any other of that name."""
        if self.path is not None:
            self.arrays.update(_flatten(name, record))
            self._write()

    def refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"The checkpoint {self.path} {reason}. Delete it or choose another path to start afresh."
        )

    def _read(self, settings: dict[str, Any]) -> None:
        assert self.path is not None
        content = io.BytesIO(self.path.read_bytes())  # a failing disk is not to be taken for damage
        try:
            self.arrays = dict(np.lib.npyio.NpzFile(content, allow_pickle=False))
            header = json.loads(self.arrays.pop("header").item())
            version = header["version"]
            stored = dict(header["settings"]) if version == VERSION else {}
        except Exception:  # zipfile and NumPy raise errors of many kinds, by where the damage lies
            raise self.refusal("is damaged, or is not a daskclust checkpoint") from None
        if version != VERSION:
            raise self.refusal(f"has format version {version}, which needs a newer daskclust")
        self.header = header
        changes = [
            f"{key} was {stored.get(key)!r}, now {now!r}"
            for key, now in settings.items()
            if stored.get(key) != now
        ]
        if changes:
            raise self.refusal(f"belongs to a fit with other settings or other data ({'; '.join(changes)})")

    def _write(self) -> None:
        assert self.path is not None
        # The file holds sampled rows, and mkstemp makes it private to the user.
        handle, temporary = tempfile.mkstemp(
            dir=self.path.parent, prefix=f".{self.path.name}.", suffix=".part"
        )
        try:
            with open(handle, "wb") as file:
                np.savez(file, header=json.dumps(self.header), **self.arrays)
                file.flush()
                os.fsync(handle)
            os.replace(temporary, self.path)
        finally:
            Path(temporary).unlink(missing_ok=True)


def _flatten(name: str, record: Any) -> Iterator[tuple[str, Any]]:
    if not is_dataclass(record):
        yield name, np.asarray(record)
        return
    for field in fields(record):
        yield from _flatten(f"{name}.{field.name}", getattr(record, field.name))


def _rebuild(kind: Any, name: str, arrays: dict[str, Any]) -> Any:
    if not is_dataclass(kind):
        return arrays[name] if arrays[name].ndim else arrays[name].item()
    return kind(*(_rebuild(field.type, f"{name}.{field.name}", arrays) for field in fields(kind)))  # type: ignore[operator]
