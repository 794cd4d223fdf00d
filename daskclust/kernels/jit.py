"""The one policy by which kernels are compiled.

Kernels are serial and release the GIL, since Dask supplies the threads. They allocate nothing, so
they need no reference counts, whose atomic operations would cost more than a small tile's sums.
"""

import sys
from collections.abc import Callable
from ctypes import addressof, c_char
from math import prod
from multiprocessing import parent_process
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import binding as llvm
from numba import config
from numba.core import event
from numba.core.codegen import get_host_cpu_features
from numba.extending import register_jitable
from numpy.typing import DTypeLike

from daskclust.kernels.cache import keep_on_disk, name_suffix
from daskclust.maths.records import Array

# There are no reference counts, and a division by zero gives infinity or NaN, as in NumPy.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}
# A processor loads memory in lines of this many bytes.
_CACHE_LINE = 64


class Processor(NamedTuple):
    """What machine code is made for, in LLVM's terms."""

    triple: str
    name: str
    # This is a list such as "+avx2,-avx512f".
    features: str

    def has(self, feature: str) -> bool:
        """Whether the feature is listed. Those that only the name implies are not."""
        return f"+{feature}" in self.features.split(",")


PROCESSOR = Processor(
    llvm.get_process_triple(),
    llvm.get_host_cpu_name() if config.CPU_NAME is None else config.CPU_NAME,
    get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES,
)

# These are the ids of the compiled functions, which tell them from those of other libraries.
_kernel_ids: set[int] = set()

# This marks a function that only kernels call.
inner = register_jitable(**_OPTIONS)
# This marks such a function whose call would cost as much as its work on a narrow tile.
inlined = register_jitable(forceinline=True, **_OPTIONS)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, on its first call, and cache it on disk."""
    function.__qualname__ += name_suffix(PROCESSOR)
    compiled = numba.njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    keep_on_disk(compiled, function)
    _kernel_ids.add(id(compiled))
    return compiled


def frozen(array: Array) -> Array:
    """A contiguous, read-only view. Every other layout or flag would be compiled again."""
    flags = array.flags
    if not (flags.c_contiguous and flags.aligned):
        array = array.copy()
    elif not flags.writeable:
        return array
    view = array.view()
    view.setflags(write=False)
    return view


def floats(array: Array) -> Array:
    """As `frozen`, in float64."""
    return frozen(np.asarray(array, np.float64))


def scratch(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> Array:
    """Uninitialised memory that starts on a cache line. A vector across two loads half as fast."""
    n_bytes = prod(shape, start=np.dtype(dtype).itemsize)
    raw = np.empty(n_bytes + _CACHE_LINE, np.uint8)
    # This finds the address several times faster than `raw.ctypes` does.
    offset = -addressof(c_char.from_buffer(raw.data)) % _CACHE_LINE
    return np.ndarray(shape, dtype, raw, offset)


def zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> Array:
    """As `scratch`, filled with zeros."""
    result = scratch(shape, dtype)
    result.fill(0)
    return result


class _Announcer(event.Listener):
    """Explains the wait, once, when the kernels are not in the cache."""

    has_spoken = False

    def on_start(self, compiling: event.Event) -> None:
        # Every compilation in the process comes here, so nothing is assumed of the function.
        is_kernel = id(compiling.data["dispatcher"]) in _kernel_ids
        is_main_process = parent_process() is None
        if is_kernel and is_main_process and not self.has_spoken:
            self.has_spoken = True
            message = "daskclust: compiling kernels for this processor; later runs reuse them"
            print(message, file=sys.stderr)

    def on_end(self, compiling: event.Event) -> None:
        pass


event.register("numba:compile", _Announcer())
