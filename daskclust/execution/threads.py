"""Keep BLAS from competing with Dask for the cores."""

from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)


def one_blas_thread() -> Any:
    """A context in which BLAS is serial. Its own threads would also change the last bits of a result."""
    return _controller().limit(limits=1, user_api="blas")
