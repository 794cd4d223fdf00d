"""The cache of compiled kernels on disk, and all that daskclust uses of Numba's private one.

The cache only saves time. If it cannot be read or written, a kernel is compiled in each process.
"""

import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.sigutils import normalize_signature


@cache
def name_suffix(processor: tuple[str, ...]) -> str:
    """What to add to a kernel's name, after which Numba names its files.

    It stands for the source of all the kernels, since Numba would not notice that an inner function
    in another file has changed. It also stands for the processor. Numba numbers a function's files
    without a lock, so hosts that share a folder could otherwise load each other's code.
    """
    files = sorted(Path(__file__).parent.glob("*.py"))
    of_sources = zlib.crc32(b"".join(file.read_bytes() for file in files))
    of_processor = zlib.crc32(" ".join(processor).encode())
    return f"_{of_sources:08x}_{of_processor:08x}"


def keep_on_disk(compiled: Any, function: Callable[..., Any]) -> None:
    """Have Numba's dispatcher for `function` load and save its machine code."""
    # Numba raises this if it finds no folder that it can write to.
    with suppress(RuntimeError):
        compiled._cache = _Cache(function)


class _Cache(FunctionCache):
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba would first import all that it can compile, which takes a third of a second. Cached
        # code needs only the symbols of the runtime.
        rtsys.initialize(target_context)
        try:
            loaded = self._load_overload(sig, target_context)
        except OSError:
            return None
        # Numba writes its index first. If the code then did not fit on the disk, the index may
        # point to an older file, which holds code for other types.
        argument_types, _ = normalize_signature(sig)
        if loaded is not None and tuple(loaded.signature.args) != tuple(argument_types):
            return None
        return loaded

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)
