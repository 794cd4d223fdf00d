"""Make Dask DataFrames from pieces of tables, whatever their format."""

import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, Protocol

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa

from daskclust.readers import sizes
from daskclust.readers.locations import Location
from daskclust.readers.options import OpenedInput
from daskclust.readers.temp_folder import TempFolder

# Kept columns whose size in memory is not stored are measured on this many rows of each file.
SAMPLE_ROWS = 1024


class Piece(Protocol):
    """Consecutive rows of one file, described in a few bytes that a worker can act on."""

    @property
    def file(self) -> Location: ...

    @property
    def n_rows(self) -> int: ...

    @property
    def key_width(self) -> int:
        """The bytes that a row's kept columns take in memory, on average."""
        ...

    def batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """The rows, with at least the named columns. Features come in a numeric type."""
        ...


@dataclass(frozen=True)
class Copy:
    """One chunk of a temporary copy, in Arrow's file format, which takes no decoding."""

    file: Location
    n_rows: int
    key_width: int

    def batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        with self.file.open() as stream:
            yield from pa.ipc.open_stream(stream)


def key_width(batches: Sequence[pa.RecordBatch], keys: Sequence[str]) -> int:
    """The bytes a row that the columns `keys` take in these batches, once decoded."""
    return sum(_decoded_bytes(batch.select(keys)) for batch in batches) // max(sum(map(len, batches)), 1)


def _decoded_bytes(batch: pa.RecordBatch) -> int:
    return sum((c.dictionary_decode() if pa.types.is_dictionary(c.type) else c).nbytes for c in batch.columns)


def copy(batches: Iterable[pa.RecordBatch], keys: Sequence[str], temp: TempFolder) -> list[Piece]:
    """Write rows to the temporary folder, one file a chunk."""
    copies: list[Piece] = []
    batches = iter(batches)
    batch = next(batches, None)
    while batch is not None:
        file, schema, n_bytes = temp.new_file(".arrow"), batch.schema, 0
        held: list[pa.RecordBatch] = []
        while batch is not None and batch.schema == schema:
            n_bytes += _decoded_bytes(batch)
            if held and n_bytes > sizes.CHUNK_BYTES:
                break
            held.append(batch)
            batch = next(batches, None)
        with file.open("wb") as stream, pa.ipc.new_stream(stream, schema) as writer:
            writer.write_table(pa.Table.from_batches(held))
        copies.append(Copy(file, sum(map(len, held)), key_width(held, keys)))
    return copies


@dataclass(frozen=True, repr=False)
class _Chunk:
    pieces: tuple[Piece, ...]
    start: int
    stop: int

    def __dask_tokenize__(self) -> int:
        return self.start


@dataclass(frozen=True, repr=False)
class _Loader:
    features: Sequence[str]
    dtype: np.dtype
    keys: Mapping[str, pa.DataType]
    na_numbers: Sequence[float]
    # Every lazy object made from the frame holds its loader, and through it the temporary copy.
    temp: TempFolder | None
    # Files may be rewritten between two calls of `read`, so Dask must never take one frame for the other.
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __dask_tokenize__(self) -> tuple[str, ...]:
        return self.token, *self.keys

    def __call__(self, chunk: _Chunk) -> pd.DataFrame:
        # One block of floats, which pandas hands to NumPy without a copy.
        values = np.empty((len(self.features), chunk.stop - chunk.start), self.dtype)
        keys: dict[str, list[pa.Array]] = {name: [] for name in self.keys}
        filled = 0
        for piece in chunk.pieces:
            end = filled + piece.n_rows
            for batch in piece.batches([*self.keys, *self.features]):
                for column, name in zip(values, self.features, strict=True):
                    column[filled : filled + len(batch)] = _floats(batch[name], self.dtype)
                for name, type_ in self.keys.items():
                    keys[name].append(batch[name].cast(type_))
                filled += len(batch)
            if filled != end:
                raise ValueError(f"{piece.file}: the file has changed since it was opened.")
        for number in self.na_numbers:
            values[values == number] = np.nan
        index = pd.RangeIndex(chunk.start, chunk.stop)
        frame = pd.DataFrame(values.T, index=index, columns=list(self.features), copy=False)
        for position, (name, type_) in enumerate(self.keys.items()):
            frame.insert(position, name, pd.arrays.ArrowExtensionArray(pa.chunked_array(keys[name], type_)))
        return frame


def _floats(column: pa.Array, dtype: np.dtype) -> np.ndarray:
    if pa.types.is_decimal(column.type):
        # Arrow's direct cast can miss the nearest double.
        column = column.cast(pa.string())
    if not pa.types.is_floating(column.type):
        column = column.cast(pa.from_numpy_dtype(dtype), safe=False)
    return column.to_numpy(zero_copy_only=False)


def row_bytes(features: Sequence[str], dtype: np.dtype, key_width: int) -> int:
    return len(features) * dtype.itemsize + key_width


def table_source(
    pieces: Sequence[Piece],
    features: list[str],
    dtype: np.dtype,
    keys: Mapping[str, pa.DataType],
    left_out: dict[str, str],
    temp: TempFolder | None,
    na_numbers: Sequence[float] = (),
) -> OpenedInput:
    """Gather small pieces into chunks, and index the rows by their position in the whole input."""
    groups: list[list[Piece]] = []
    lengths: list[int] = []
    room = 0
    for piece in pieces:
        n_bytes = piece.n_rows * row_bytes(features, dtype, piece.key_width)
        if not groups or n_bytes > room:
            room = sizes.CHUNK_BYTES
            groups.append([])
            lengths.append(0)
        groups[-1].append(piece)
        lengths[-1] += piece.n_rows
        room -= n_bytes
    edges = [0, *accumulate(lengths)]
    chunks = [_Chunk(tuple(group), edges[i], edges[i + 1]) for i, group in enumerate(groups)]

    def frame(loader: _Loader) -> Any:
        meta, divisions = loader(_Chunk((), 0, 0)), (*edges[:-1], edges[-1] - 1)
        return dd.from_map(
            loader, chunks, meta=meta, divisions=divisions, label="read", enforce_metadata=False
        )

    loader = _Loader(features, dtype, {}, na_numbers, temp)
    keys = {name: type_ for name, type_ in keys.items() if name not in features}
    data = frame(loader)
    with_keys = frame(replace(loader, keys=keys)) if keys else data
    return OpenedInput(
        data, with_keys, features, left_out, paths=list(dict.fromkeys(p.file.url for p in pieces))
    )
