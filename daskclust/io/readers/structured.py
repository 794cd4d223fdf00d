"""Read structured arrays, and groups of one-dimensional arrays, as tables."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from daskclust.common.messages import Parameter
from daskclust.io.locations import Location
from daskclust.io.readers import frames, sizes
from daskclust.io.readers.bad_cells import Cell
from daskclust.io.readers.cells import Notation, are_dates
from daskclust.io.readers.column_types import ColumnTypes
from daskclust.io.readers.keys import SAMPLE_ROWS
from daskclust.io.readers.lazy_array import StoredArray, kind, na_numbers
from daskclust.io.readers.opened import OpenedInput
from daskclust.io.readers.options import Options, listing, refusal
from daskclust.io.readers.pieces import key_width

_SAMPLED_PARTS = 8


@dataclass(frozen=True)
class _Rows:
    file: Location
    columns: Mapping[str, StoredArray]
    start: int
    n_rows: int
    key_width: int = 0
    features: Collection[str] = ()
    marks: Sequence[float] = ()  # more values that are missing in the features

    def batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        rows = (slice(self.start, self.start + self.n_rows),)
        arrays = {array.name: array for array in (self.columns[name] for name in names)}
        read = {name: array[rows] for name, array in arrays.items()}
        yield pa.record_batch(
            {name: self._column(name, read[self.columns[name].name]) for name in names}
        )

    def _column(self, name: str, values: np.ndarray) -> pa.Array:
        values = values[name] if values.dtype.names else values
        if kind(values.dtype) == "text":
            return pa.array(values.tolist()).cast(pa.string())
        if kind(values.dtype) != "number":
            return pa.array(values)
        marks = self.marks if name in self.features else ()
        decode = replace(self.columns[name], dtype=values.dtype).decoder(marks)
        if decode.is_packed or not decode.masks:
            return pa.array(decode(values))
        # Floats would round a key.
        return pa.array(values.astype(decode.stored), mask=np.isnan(decode(values)))


def open_structured(files: list[list[StoredArray]], options: Options) -> OpenedInput:
    options.allow_only("a table of arrays", "keep", "variable", "na_values")
    types = ColumnTypes(options)
    tables = []
    for arrays in files:
        file = arrays[0].file
        if arrays[0].ndim != 1:
            raise ValueError(
                f"{file}: a structured array must have one dimension, not the shape {arrays[0].shape}."
            )
        named = [(name, a) for a in arrays for name in a.dtype.names or [a.name.rsplit("/", 1)[-1]]]
        columns = dict(named)
        kinds = {
            name: kind(_dtype(columns, name))
            for name in types.enter(file, [name for name, _ in named])
        }
        for name, found in kinds.items():
            types.note(name, found, Cell(file), _dtype(columns, name).kind == "b")
        tables.append(columns)
        if not options.columns:  # named columns are features, whatever they hold
            _sample(
                file,
                {name: columns[name] for name in kinds if columns[name].shape == arrays[0].shape},
                types,
            )
    chosen = types.conclude()
    features = chosen.numbers

    narrow = all(
        _dtype(columns, name).str[1:] in ("f4", "f2") for columns in tables for name in features
    )
    dtype = np.dtype("float32" if narrow and features else "float64")
    pieces = []
    for columns in tables:
        used = {name: columns[name] for name in (*features, *chosen.texts, *options.keep)}
        first = next(iter(used.values()))
        if len({array.shape for array in used.values()}) > 1:
            raise refusal(
                f"{first.file}: the arrays {listing(used)} differ in length. Choose one with ",
                Parameter("variable"),
                ", or some of equal length with ",
                Parameter("columns"),
                ".",
            )
        n_rows = first.shape[0]
        top = _Rows(first.file, used, 0, min(n_rows, sizes.FIRST_ROWS))
        width = key_width(list(top.batches(options.keep)), options.keep)
        step = max(
            sizes.CHUNK_BYTES // max(frames.row_bytes(chosen, dtype, width), first.dtype.itemsize),
            1,
        )
        pieces += [
            _Rows(
                first.file,
                used,
                start,
                min(step, n_rows - start),
                width,
                features,
                na_numbers(options),
            )
            for start in range(0, n_rows, step)
        ]
    if not pieces:
        raise ValueError(f"{files[0][0].file}: no rows of data.")
    sample = _Rows(pieces[0].file, pieces[0].columns, 0, 1)
    schema = next(sample.batches(options.keep)).schema
    return frames.table_source(
        pieces, chosen, dtype, {key.name: key.type for key in schema}, Notation()
    )


def _sample(file: Location, columns: Mapping[str, StoredArray], types: ColumnTypes) -> None:
    """Show `types` numbers and text from all over a file."""
    numbers = [name for name in columns if _dtype(columns, name).kind in "iuf"]
    texts = [name for name in columns if types.is_text(name) and types.may_be_category(name)]
    n_rows = max((array.shape[0] for array in columns.values()), default=0)
    size = SAMPLE_ROWS // _SAMPLED_PARTS
    for start in range(0, n_rows, max(n_rows // _SAMPLED_PARTS, size)):
        rows = _Rows(file, columns, start, min(size, n_rows - start))
        if numbers:
            types.sample.add(
                file, dict(zip(numbers, next(rows.batches(numbers)).columns, strict=True))
            )
        for name in texts:
            try:
                cells = next(rows.batches([name]))[name]
            except pa.ArrowException:  # bytes that are not UTF-8, or objects of another kind
                types.set_aside(name, "binary")
                continue
            if are_dates(cells):
                types.note(name, "date", Cell(file))
                types.set_aside(name, "date")
            types.count(name, cells, Notation(), typed=True)


def _dtype(columns: Mapping[str, StoredArray], name: str) -> np.dtype:
    dtype = columns[name].dtype
    return dtype[name] if dtype.names else dtype
