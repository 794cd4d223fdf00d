"""Keep BLAS from competing with Dask for the cores."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)
# The limit belongs to the whole process. The first thread to enter sets it, and the last to leave lifts it.
_lock, _n_holders = Lock(), 0
_limit: Any = None


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """A context in which BLAS is serial. Its own threads would also change the last bits of a result."""
    global _limit, _n_holders
    with _lock:
        if not _n_holders:
            _limit = _controller().limit(limits=1, user_api="blas")
            _release_control()
        _n_holders += 1
    try:
        yield
    finally:
        with _lock:
            _n_holders -= 1
            if not _n_holders:
                _limit.restore_original_limits()
                _release_control()


def _release_control() -> None:
    """threadpoolctl ignores other threads from when one sets a limit until that one leaves a `with` block."""
    with _controller().limit(limits=None):
        pass
