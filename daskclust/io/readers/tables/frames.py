"""Make a Dask DataFrame from the pieces of a table, whatever its format."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from daskclust.io.readers import sizes
from daskclust.io.readers.dask_private import lazy_frame
from daskclust.io.readers.judging.choice import ColumnChoice
from daskclust.io.readers.opened import OpenedInput, Texts
from daskclust.io.readers.tables.cells import CATEGORY, Notation
from daskclust.io.readers.tables.loading import Chunk, ChunkLoader, IndexLevel
from daskclust.io.readers.tables.pieces import Piece
from daskclust.io.readers.tables.totals import TotalColumns
from daskclust.io.readers.wording import listing, warn


def open_pieces(
    pieces: Sequence[Piece],
    choice: ColumnChoice,
    dtype: np.dtype,
    kept_types: Mapping[str, pa.DataType],
    notation: Notation,
    totals: TotalColumns,
    *,
    index: Sequence[IndexLevel] = (),
    row_numbers: Sequence[range] = (),
    reading: Mapping[str, Any] | None = None,
    text: str | None = None,
) -> OpenedInput:
    """Gather small pieces into chunks, and make a frame of them.

    Parameters
    ----------
    pieces : sequence of Piece
        All the rows, in order.
    choice : ColumnChoice
        Which columns are the features.
    dtype : numpy.dtype
        The type of the numeric features.
    kept_types : mapping
        The `keep` columns, with their types.
    notation : Notation
        It holds the user's missing values.
    totals : TotalColumns
        The columns to sum.
    index : sequence of IndexLevel, optional
        The columns that label the rows.
    row_numbers : sequence of range, optional
        The runs of numbers that label the rows if no columns do. By default, their positions.
    reading : mapping, optional
        As in `OpenedInput`.
    text : str, optional
        The column of prose for `OpenedInput.texts`.
    """
    n_rows = _count_rows(pieces)
    groups = _group_pieces(pieces, feature_bytes(choice, dtype))
    chunks = _numbered_chunks(groups, row_numbers or [range(n_rows)])
    has_index = bool(index) or not _are_positions(row_numbers)
    divisions = None if has_index else (*(chunk.start for chunk in chunks), n_rows - 1)

    reading = dict(reading or {})
    if notation.na_values:
        # A model is to remember them even if it is fitted on the computed frame.
        reading["na_values"] = list(notation.na_values)

    loader = ChunkLoader(
        numbers=choice.numbers,
        categories=choice.categories,
        dtype=dtype,
        kept_types=choice.exact,
        index=index,
        notation=notation,
        reading=reading,
    )
    kept_types = _kept_as_stored(kept_types, choice)
    data = lazy_frame(loader, chunks, loader(Chunk()), divisions)
    texts = None
    if text is not None:
        text_loader = _loader_with_text(loader, text)
        texts = Texts(lazy_frame(text_loader, chunks, text_loader(Chunk()), divisions), text)
    with_keys = data
    if kept_types or totals.names:
        loader = replace(loader, kept_types=choice.exact | kept_types, totals=totals)
        loader.check_totals(pieces[0])
        with_keys = lazy_frame(loader, chunks, loader(Chunk()), divisions)
    return OpenedInput(
        data=data,
        with_keys=with_keys,
        kind="table",
        columns=choice.features,
        left_out=choice.left_out,
        has_index=has_index,
        n_rows=n_rows,
        lengths=[_count_rows(group) for group in groups],
        paths=list(dict.fromkeys(piece.file.url for piece in pieces)),
        reading=loader.reading,
        categories=choice.categories,
        booleans=choice.booleans,
        texts=texts,
    )


def _loader_with_text(loader: ChunkLoader, text: str) -> ChunkLoader:
    """Return a loader that adds the start of each text, since the chunks leave no room for all."""
    return replace(
        loader,
        # In a small table, even prose may have passed for a category.
        categories=[name for name in loader.categories if name != text],
        kept_types={**loader.kept_types, text: pa.string()},
        shortened=(text,),
    )


def feature_bytes(choice: ColumnChoice, dtype: np.dtype) -> int:
    """Return the bytes that the features of one row take in a loaded chunk."""
    number_bytes = len(choice.numbers) * dtype.itemsize
    code_bytes = len(choice.categories) * CATEGORY.index_type.byte_width
    return number_bytes + code_bytes


def _count_rows(pieces: Sequence[Piece]) -> int:
    return sum(piece.n_rows for piece in pieces)


def _group_pieces(pieces: Sequence[Piece], row_feature_bytes: int) -> list[list[Piece]]:
    """Group consecutive pieces, so that each group fits in a chunk unless it is a single piece."""
    groups: list[list[Piece]] = []
    room = 0
    for piece in pieces:
        n_bytes = piece.n_rows * (row_feature_bytes + piece.kept_bytes)
        if not groups or n_bytes > room:
            groups.append([])
            room = sizes.CHUNK_BYTES
        groups[-1].append(piece)
        room -= n_bytes
    return groups


def _numbered_chunks(groups: list[list[Piece]], row_numbers: Sequence[range]) -> list[Chunk]:
    unused_numbers = deque(row_numbers)
    chunks = []
    start = 0
    for group in groups:
        n_rows = _count_rows(group)
        chunks.append(Chunk(tuple(group), start, _pop_numbers(unused_numbers, n_rows)))
        start += n_rows
    return chunks


def _pop_numbers(runs: deque[range], count: int) -> tuple[range, ...]:
    """Remove the first `count` numbers from the runs, and return them."""
    taken = []
    while count:
        run = runs.popleft()
        if len(run) > count:
            runs.appendleft(run[count:])
            run = run[:count]
        taken.append(run)
        count -= len(run)
    return tuple(taken)


def _are_positions(runs: Sequence[range]) -> bool:
    """Tell whether runs of numbers count 0, 1, 2 and so on without a break."""
    start = 0
    for run in runs:
        if run != range(start, start + len(run)):
            return False
        start += len(run)
    return True


def _kept_as_stored(
    kept_types: Mapping[str, pa.DataType], choice: ColumnChoice
) -> dict[str, pa.DataType]:
    """Drop the kept columns that must come in the form of a feature: categories and parsed text."""
    parsed = [
        name for name in kept_types if name in choice.numbers and kept_types[name] == pa.string()
    ]
    if parsed:
        warn(
            f"{listing(parsed)}: a feature that is stored as text is kept as floats, "
            "which hold 15 digits."
        )
    as_features = {*parsed, *choice.categories}
    return {name: type_ for name, type_ in kept_types.items() if name not in as_features}
