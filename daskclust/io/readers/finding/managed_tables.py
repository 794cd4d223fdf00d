"""Refuse the loose files of a Delta, Hudi or Iceberg table.

They look like any Parquet files, but they include rows that the table has deleted or replaced.
"""

import os
import posixpath
from collections.abc import Iterator
from typing import NamedTuple

from daskclust.io.locations import Location


class _TableKind(NamedTuple):
    """A kind of table. Its top has a `log_folder`, where some file has `log_name` in its name."""

    log_folder: str
    log_name: str
    advice: str


_TABLE_KINDS = (
    _TableKind(
        log_folder="_delta_log",
        log_name="",
        advice="a Delta table, whose files include deleted rows. Name that folder itself",
    ),
    _TableKind(
        log_folder=".hoodie",
        log_name="",
        advice="a Hudi table, whose files include deleted rows. Export it as Parquet",
    ),
    _TableKind(
        log_folder="metadata",
        log_name=".metadata.json",
        advice="an Iceberg table, whose files include deleted rows. Export it as Parquet, or fit "
        "a scan of it, such as PyIceberg's table.scan().to_arrow_batch_reader()",
    ),
)


def refuse_table_parts(files: list[Location]) -> None:
    """Raise if a file lies at any depth in a managed table."""
    visited: set[str] = set()
    for file in files:
        if file.is_web or file.temp is not None:
            continue
        for folder in _folders_above(file, visited):
            for kind in _TABLE_KINDS:
                if _is_top_of(kind, folder):
                    raise ValueError(f"{file}: this is part of {folder}, {kind.advice}.")


def _folders_above(file: Location, visited: set[str]) -> Iterator[Location]:
    """Yield the folders above a file that are not among the `visited`, and add them to those."""
    paths = [file.path]
    if file.is_local:
        paths.append(os.path.realpath(file.path))
    for path in paths:
        folder = posixpath.dirname(path)
        while folder.strip("/") and folder not in visited:
            visited.add(folder)
            # Each look at a remote folder is a request, and there may be thousands of partitions.
            is_partition = "=" in posixpath.basename(folder)
            if file.is_local or not is_partition:
                yield file.at(folder)
            folder = posixpath.dirname(folder)


def _is_top_of(kind: _TableKind, folder: Location) -> bool:
    try:
        names = folder.fs.ls(f"{folder.path}/{kind.log_folder}", detail=False)
    except OSError:
        # There is no such folder, or it lies above those that the user may read.
        return False
    return any(kind.log_name in name for name in names)
