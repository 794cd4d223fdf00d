"""Make Dask DataFrames from pieces of tables, whatever their format."""

import uuid
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from dask.dataframe.utils import UNKNOWN_CATEGORIES

from daskclust.io.readers import sizes
from daskclust.io.readers.cells import CATEGORY, Notation, encode
from daskclust.io.readers.column_types import Chosen
from daskclust.io.readers.opened import READING, OpenedInput
from daskclust.io.readers.options import listing, warn
from daskclust.io.readers.pieces import AS_CATEGORY, AS_WRITTEN, Piece

# From version 3, pandas copies only on writing.
_NO_COPY: dict[str, Any] = {"copy": False} if pd.__version__.startswith("2.") else {}
# Each chunk has categories of its own. Dask writes Parquet with codes as wide as those of the empty frame that
# describes the chunks, so that frame gets enough categories to need 16 bits.
_UNKNOWN = pd.CategoricalDtype(
    [UNKNOWN_CATEGORIES, *(f"{UNKNOWN_CATEGORIES}{i}" for i in range(2**7))]
)


@dataclass(frozen=True)
class RowLabels:
    """The index of a table: some of its columns, or else runs of numbers, or else the rows' positions."""

    columns: Mapping[str, pa.DataType] = field(default_factory=dict)
    names: Sequence[str | None] = ()
    numbers: Sequence[range] = ()


@dataclass(frozen=True, repr=False)
class _Chunk:
    pieces: tuple[Piece, ...]
    start: int
    numbers: tuple[range, ...]  # of its rows

    def __dask_tokenize__(self) -> int:
        return self.start


@dataclass(frozen=True, repr=False)
class _Loader:
    features: Sequence[str]
    dtype: np.dtype
    keys: Mapping[str, pa.DataType]
    na_numbers: Sequence[float]
    texts: Sequence[str]
    na_values: Sequence[str]
    labels: RowLabels
    reading: dict[str, Any]
    # Files may be rewritten between two calls of `read`, so Dask must never take one frame for the other.
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __dask_tokenize__(self) -> tuple[str, ...]:
        return self.token, *self.keys

    def __call__(self, chunk: _Chunk) -> pd.DataFrame:
        # One block of floats, which pandas hands to NumPy without a copy.
        values = np.empty(
            (len(self.features), sum(piece.n_rows for piece in chunk.pieces)), self.dtype
        )
        types = {**self.keys, **self.labels.columns}
        parts: dict[str, list[pa.Array]] = {name: [] for name in types}
        coded: dict[str, list[pa.Array]] = {name: [] for name in self.texts}
        filled = 0
        for piece in chunk.pieces:
            end = filled + piece.n_rows
            for batch in piece.batches(list(dict.fromkeys([*types, *self.features, *self.texts]))):
                for column, name in zip(values, self.features, strict=True):
                    column[filled : filled + len(batch)] = _floats(batch[name], self.dtype)
                for name, type_ in types.items():
                    parts[name].append(_stored(batch, name, AS_WRITTEN).cast(type_))
                for name in self.texts:
                    coded[name].append(encode(_stored(batch, name, AS_CATEGORY), self.na_values))
                filled += len(batch)
            if filled != end:
                raise piece.file.changed()
        for number in self.na_numbers:
            values[values == number] = np.nan
        carried = {name: pa.chunked_array(parts[name], type_) for name, type_ in types.items()}
        frame = pd.DataFrame(values.T, self._index(chunk, carried), list(self.features), copy=False)
        for position, name in enumerate(name for name in self.keys if name not in self.features):
            frame.insert(position, name, pd.arrays.ArrowExtensionArray(carried[name]))
        for name in self.keys.keys() & set(self.features):
            cells = carried[name]
            if self.na_numbers:  # a fit must find them missing here too
                cells = pc.if_else(frame[name].isna().to_numpy(), None, cells)
            frame[name] = pd.arrays.ArrowExtensionArray(cells)
        if coded:
            texts = pd.DataFrame(
                {name: _categorical(each) for name, each in coded.items()}, frame.index
            )
            frame = pd.concat([frame, texts], axis=1, **_NO_COPY)
        if self.reading:
            frame.attrs[READING] = self.reading
        return frame

    def _index(self, chunk: _Chunk, carried: Mapping[str, pa.ChunkedArray]) -> pd.Index:
        if not self.labels.columns:
            first, *rest = map(pd.RangeIndex.from_range, chunk.numbers or [range(0)])
            return first.append(rest) if rest else first
        # pandas refuses to merge or group on a name that both a column and the index have.
        names = [
            None if name in (*self.keys, *self.features, *self.texts) else name
            for name in self.labels.names
        ]
        levels = [pd.Index(carried[name].to_pandas()) for name in self.labels.columns]
        return (
            pd.MultiIndex.from_arrays(levels, names=names)
            if levels[1:]
            else levels[0].rename(names[0])
        )


def _stored(batch: pa.RecordBatch, name: str, ending: str) -> pa.Array:
    return batch[name + ending if batch.schema.get_field_index(name + ending) >= 0 else name]


def _categorical(parts: list[pa.Array]) -> pd.Categorical:
    if not parts:
        return pd.Categorical([], dtype=_UNKNOWN)
    cells = pa.chunked_array(parts, CATEGORY).unify_dictionaries()
    values = cells.chunk(0).dictionary
    codes = [
        (part.indices.fill_null(-1) if part.null_count else part.indices).to_numpy()
        for part in cells.chunks
    ]
    # Joined in the narrow type that pandas would choose, the codes are copied only once.
    joined = np.concatenate(codes, dtype=np.min_scalar_type(-len(values) - 2), casting="unsafe")
    return pd.Categorical.from_codes(joined, pd.Index(values.to_pandas()), validate=False)


def _floats(column: pa.Array, dtype: np.dtype) -> np.ndarray:
    if not pa.types.is_floating(column.type):
        # Arrow's direct cast of a decimal can miss the nearest double.
        column = column.cast(pa.string()) if pa.types.is_decimal(column.type) else column
        column = column.cast(pa.from_numpy_dtype(dtype), safe=False)
    return column.to_numpy(zero_copy_only=False)


def row_bytes(chosen: Chosen, dtype: np.dtype, key_width: int) -> int:
    return (
        len(chosen.numbers) * dtype.itemsize
        + len(chosen.texts) * CATEGORY.index_type.byte_width
        + key_width
    )


def table_source(
    pieces: Sequence[Piece],
    chosen: Chosen,
    dtype: np.dtype,
    keys: Mapping[str, pa.DataType],
    notation: Notation,
    labels: RowLabels = RowLabels(),
    reading: Mapping[str, Any] | None = None,
) -> OpenedInput:
    """Gather small pieces into chunks, and make a frame of them."""
    features = chosen.numbers
    groups: list[list[Piece]] = []
    lengths: list[int] = []
    room = 0
    for piece in pieces:
        n_bytes = piece.n_rows * row_bytes(chosen, dtype, piece.key_width)
        if not groups or n_bytes > room:
            room = sizes.CHUNK_BYTES
            groups.append([])
            lengths.append(0)
        groups[-1].append(piece)
        lengths[-1] += piece.n_rows
        room -= n_bytes
    edges = [0, *accumulate(lengths)]
    runs = deque(labels.numbers or [range(edges[-1])])
    run_edges = pairwise(accumulate(map(len, runs), initial=0))
    by_position = not labels.columns and list(runs) == [
        range(start, stop) for start, stop in run_edges
    ]
    chunks = [
        _Chunk(tuple(group), edges[i], _take(runs, lengths[i])) for i, group in enumerate(groups)
    ]

    def frame(loader: _Loader) -> Any:
        meta, divisions = (
            loader(_Chunk((), 0, ())),
            (*edges[:-1], edges[-1] - 1) if by_position else None,
        )
        return lazy_frame(loader, chunks, meta, divisions)

    index, reading = replace(labels, numbers=()), dict(reading or {})
    loader = _Loader(
        features, dtype, {}, notation.na_numbers, chosen.texts, notation.na_values, index, reading
    )
    if parsed := [name for name in keys if name in features and keys[name] == pa.string()]:
        warn(
            f"{listing(parsed)}: a feature that is stored as text is kept as floats, which hold 15 digits."
        )
    keys = {name: type_ for name, type_ in keys.items() if name not in (*parsed, *chosen.texts)}
    data = frame(loader)
    with_keys = frame(replace(loader, keys=keys)) if keys else data
    return OpenedInput(
        data,
        with_keys,
        "table",
        [*features, *chosen.texts],
        chosen.left_out,
        has_index=not by_position,
        n_rows=edges[-1],
        lengths=lengths,
        paths=list(dict.fromkeys(piece.file.url for piece in pieces)),
        reading=reading,
        categories=chosen.texts,
        booleans=chosen.booleans,
    )


def lazy_frame(
    loader: Any, chunks: Sequence[Any], meta: pd.DataFrame, divisions: Any = None
) -> Any:
    """A Dask DataFrame of exactly what `loader` makes of each chunk."""
    frame = dd.from_map(
        loader, chunks, meta=meta, divisions=divisions, label="read", enforce_metadata=False
    )
    # Dask may add a step that turns objects into its own strings, and pandas then finds the index to be another.
    return dd.DataFrame([*frame.expr.dependencies(), frame.expr][0])


def _take(runs: deque[range], count: int) -> tuple[range, ...]:
    """Remove the first `count` numbers from the runs."""
    taken = []
    while count:
        run = runs.popleft()
        taken.append(run[:count])
        if run[count:]:
            runs.appendleft(run[count:])
        count -= len(taken[-1])
    return tuple(taken)
