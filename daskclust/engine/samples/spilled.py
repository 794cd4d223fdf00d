"""Compressed rows in temporary files, sorted by group, so that each group can be read alone."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from daskclust.engine.samples.compressed import CompressedRows
from daskclust.io.locations import Location
from daskclust.maths.records import Array

# A file holds one of these for each row, and then each row's codes.
HEAD = np.dtype([("weight", "<f8"), ("priority", "<f8"), ("factor", "<f4"), ("score", "<f8")])
CODE = np.dtype("<i2")


class Spill(NamedTuple):
    """The file of one chunk's rows."""

    path: str
    edges: Array  # where each group's rows begin, and the last one's end
    width: int  # of the codes

    @classmethod
    def write(cls, file: Location, rows: CompressedRows, scores: Array, edges: Array) -> "Spill":
        heads = np.rec.fromarrays([rows.weights, rows.priorities, rows.factors, scores], HEAD)
        with file.naming_errors(), file.fs.open(file.path, "wb") as opened:
            opened.write(heads.tobytes())
            opened.write(rows.codes.astype(CODE, copy=False).data)
        return cls(file.path, edges, rows.codes.shape[1])


@dataclass(frozen=True)
class _Stored:
    """An array in a file, which is read only as it is indexed. A group's codes are thus never held twice."""

    file: Location
    start: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, which: Any) -> Array:
        stop = self.start + int(np.prod(self.shape)) * self.dtype.itemsize
        with self.file.naming_errors():
            content = self.file.fs.cat_file(self.file.path, start=self.start, end=stop)
        return np.frombuffer(content, self.dtype).reshape(self.shape)[which]


def read_group(
    storage: Location, spills: list[Spill], group: int, level: float
) -> tuple[list[CompressedRows], Array]:
    """The group's rows in each file that has any, for `CompressedRows.join`; and all their heads."""
    parts, heads = [], [np.empty(0, HEAD)]
    for path, edges, width in spills:
        first, stop, n_rows = int(edges[group]), int(edges[group + 1]), int(edges[-1])
        if count := stop - first:
            file, start = storage.at(path), n_rows * HEAD.itemsize + first * width * CODE.itemsize
            heads.append(head := _Stored(file, first * HEAD.itemsize, (count,), HEAD)[:])
            codes: Any = _Stored(file, start, (count, width), CODE)
            parts.append(
                CompressedRows(codes, head["factor"], head["weight"], head["priority"], level)
            )
    return parts, np.concatenate(heads)
