"""The one policy by which kernels are compiled.

Kernels are serial and release the GIL: Dask supplies the threads. They allocate nothing, which lets them go
without reference counts, whose atomic operations would cost more than a small tile's arithmetic.
"""

import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import parent_process
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import binding as llvm
from numba import config
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.codegen import get_host_cpu_features
from numba.core.runtime import rtsys
from numba.extending import register_jitable

from daskclust.maths.records import Array

_OPTIONS = {"_nrt": False, "error_model": "numpy"}


class Processor(NamedTuple):
    """What machine code is made for, in LLVM's terms."""

    triple: str
    name: str
    features: str  # such as "+avx2,-avx512f"

    def has(self, feature: str) -> bool:
        """Whether the feature is listed. Those that only the name implies are not."""
        return f"+{feature}" in self.features.split(",")


PROCESSOR = Processor(
    llvm.get_process_triple(),
    llvm.get_host_cpu_name() if config.CPU_NAME is None else config.CPU_NAME,
    get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES,
)
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
# Numba would not notice that an inner function in another file has changed, and reuse stale code. It also numbers
# a function's files without a lock, so hosts that share a folder could load code for each other's processors.
_CACHE_SUFFIX = f"_{zlib.crc32(_SOURCES):08x}_{zlib.crc32(' '.join(PROCESSOR).encode()):08x}"

_kernel_ids: set[int] = set()

inner = register_jitable(**_OPTIONS)  # for functions that only kernels call
# For those whose call would cost a narrow tile dearly.
inlined = register_jitable(forceinline=True, **_OPTIONS)


class _Cache(FunctionCache):
    """Loads machine code without first importing all that Numba can compile, which takes a third of a second."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)  # cached code may name the runtime's symbols
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, and cache it on disk where some folder is writable."""
    function.__qualname__ += _CACHE_SUFFIX
    compiled = numba.njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    with suppress(RuntimeError):
        compiled._cache = _Cache(function)
    _kernel_ids.add(id(compiled))
    return compiled


def frozen(array: Array) -> Array:
    """A contiguous, read-only view. Every other layout or flag would be compiled again."""
    view = (array if array.flags.c_contiguous and array.flags.aligned else array.copy()).view()
    view.flags.writeable = False
    return view


def scratch(shape: tuple[int, ...], dtype: Any = np.float64) -> Array:
    """Uninitialised memory that starts on a cache line: a vector that straddles two loads at half speed."""
    size = int(np.dtype(dtype).itemsize)
    for length in shape:
        size *= length
    raw = np.empty(size + 64, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % 64)


def zeros(shape: tuple[int, ...], dtype: Any = np.float64) -> Array:
    """As `scratch`, filled with zeros."""
    result = scratch(shape, dtype)
    result.fill(0)
    return result


class _Announcer(event.Listener):
    """Explains the wait, once, when the kernels are not in the cache."""

    said = False

    def on_start(self, compiling: event.Event) -> None:
        # Every compilation in the process comes here, so nothing is assumed of the function.
        ours = id(compiling.data["dispatcher"]) in _kernel_ids
        if ours and not self.said and parent_process() is None:
            self.said = True
            print(
                "daskclust: compiling kernels for this processor; later runs reuse them",
                file=sys.stderr,
            )

    def on_end(self, compiling: event.Event) -> None:
        pass


event.register("numba:compile", _Announcer())
