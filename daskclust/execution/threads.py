"""Keep BLAS from competing with Dask for the cores."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from threading import Lock

from threadpoolctl import ThreadpoolController


class _BlasLimit:
    """A limit of one thread, which holds for the whole process.

    The first thread to enter sets it, and the last to leave lifts it.
    """

    def __init__(self) -> None:
        self._lock = Lock()
        self._n_holders = 0

    @cached_property
    def _controller(self) -> ThreadpoolController:
        return ThreadpoolController()

    def enter(self) -> None:
        with self._lock:
            if self._n_holders == 0:
                self._limiter = self._controller.limit(limits=1, user_api="blas")
                self._release_control()
            self._n_holders += 1

    def leave(self) -> None:
        with self._lock:
            self._n_holders -= 1
            if self._n_holders == 0:
                self._limiter.restore_original_limits()
                self._release_control()

    def _release_control(self) -> None:
        """Once a thread sets a limit, threadpoolctl ignores others until it leaves a `with`."""
        with self._controller.limit(limits=None):
            pass


_limit = _BlasLimit()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """A context in which BLAS is serial. Its own threads would also change a result's last bits."""
    _limit.enter()
    try:
        yield
    finally:
        _limit.leave()
