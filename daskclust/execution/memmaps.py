"""Blocks of a memmap, which travel as their place in its file.

No graph then holds their values, and their pages are let go after each read.
"""

import os
from contextlib import suppress
from typing import Any

import numpy as np
from dask.task_spec import Task

from daskclust.maths.records import Array


def whole_memmap(data: Any) -> np.memmap | None:
    """The memmap of which `data` is a view, if opening its file again gives the same values."""
    if isinstance(data, np.ma.MaskedArray):
        return None
    whole = data
    while isinstance(whole, np.ndarray) and isinstance(whole.base, np.ndarray):
        whole = whole.base
    # In the mode "c", changes stay in memory and never reach the file.
    if not isinstance(whole, np.memmap) or whole.mode == "c" or whole.filename is None:
        return None
    # A file that was replaced keeps its name, while the memmap keeps the old content.
    is_current = _mapped_path(whole.ctypes.data) == os.path.realpath(whole.filename)
    return whole if is_current else None


def memmap_loader(block: Array, whole: np.memmap) -> Task:
    """A task that maps `block`, which is a view of `whole`, from its file again."""
    offset = whole.offset + block.ctypes.data - whole.ctypes.data
    path = str(whole.filename)
    return Task(None, _map_block, path, block.shape, block.dtype, offset, block.strides)


def _map_block(
    path: str, shape: tuple[int, ...], dtype: np.dtype, offset: int, strides: tuple[int, ...]
) -> Array:
    return np.ndarray(shape, dtype, np.memmap(path, mode="r"), offset, strides)


def _mapped_path(address: int) -> str | None:
    """The file that Linux has mapped at this address, or None on other systems.

    The name of a file that was deleted or replaced ends in " (deleted)".
    """
    with suppress(OSError), open("/proc/self/maps", errors="surrogateescape") as mappings:
        for line in mappings:
            span, *_, path = line.rstrip("\n").split(maxsplit=5)
            start, stop = (int(edge, 16) for edge in span.split("-"))
            if start <= address < stop:
                return path
    return None
