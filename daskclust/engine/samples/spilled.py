"""Compressed rows in temporary files, sorted by group, so that each group can be read alone.

Each chunk writes one file. It holds a `HEAD` for each of its rows, and then each row's codes.
"""

from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np

from daskclust.engine.samples.compressed import CompressedRows
from daskclust.io.locations import Location
from daskclust.maths.records import Array

HEAD = np.dtype([("weight", "<f8"), ("priority", "<f8"), ("factor", "<f4"), ("score", "<f8")])
CODE = np.dtype("<i2")


class Spill(NamedTuple):
    """The file of one chunk's rows.

    Attributes
    ----------
    path : str
    edges : array
        The row at which each group begins, and the end of the last.
    width : int
        The number of codes in a row.
    """

    path: str
    edges: Array
    width: int

    @classmethod
    def write(cls, file: Location, rows: CompressedRows, scores: Array, edges: Array) -> "Spill":
        heads = np.rec.fromarrays([rows.weights, rows.priorities, rows.factors, scores], HEAD)
        with file.naming_errors(), file.fs.open(file.path, "wb") as opened:
            opened.write(heads.tobytes())
            opened.write(rows.codes.astype(CODE, copy=False).data)
        return cls(file.path, edges, rows.codes.shape[1])

    def size_of(self, group: int) -> int:
        return int(self.edges[group + 1] - self.edges[group])

    def heads_of(self, group: int, storage: Location) -> Array:
        offset = int(self.edges[group]) * HEAD.itemsize
        return _StoredArray(storage.at(self.path), offset, (self.size_of(group),), HEAD).read()

    def codes_of(self, group: int, storage: Location) -> Any:
        """The group's codes, as an object that reads them only when it is indexed."""
        after_heads = int(self.edges[-1]) * HEAD.itemsize
        offset = after_heads + int(self.edges[group]) * self.width * CODE.itemsize
        return _StoredArray(storage.at(self.path), offset, (self.size_of(group), self.width), CODE)


@dataclass(frozen=True)
class _StoredArray:
    """An array in a file. It is read as it is indexed, so a group's codes are never held twice."""

    file: Location
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def read(self) -> Array:
        end = self.offset + prod(self.shape) * self.dtype.itemsize
        with self.file.naming_errors():
            content = self.file.fs.cat_file(self.file.path, start=self.offset, end=end)
        return np.frombuffer(content, self.dtype).reshape(self.shape)

    def __getitem__(self, index: Any) -> Array:
        return self.read()[index]


def read_group(
    storage: Location, spills: list[Spill], group: int, level: float
) -> tuple[list[CompressedRows], Array]:
    """The group's rows in each file that has any, for `CompressedRows.join`; and all their heads.

    `storage` is any place on the files' file system, and `level` that at which the rows were drawn.
    """
    parts = []
    all_heads = [np.empty(0, HEAD)]
    for spill in spills:
        if spill.size_of(group) == 0:
            continue
        heads = spill.heads_of(group, storage)
        codes = spill.codes_of(group, storage)
        rows = CompressedRows(codes, heads["factor"], heads["weight"], heads["priority"], level)
        parts.append(rows)
        all_heads.append(heads)
    return parts, np.concatenate(all_heads)
