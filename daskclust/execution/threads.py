"""Keep BLAS from competing with Dask for the cores."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from threading import Lock

from threadpoolctl import LibController, ThreadpoolController


class _BlasLimit:
    """A limit of one thread, which holds for the whole process.

    The first thread to enter sets it, and the last to leave lifts it. The libraries are told
    directly, since threadpoolctl's own limit takes longer than labelling a row.
    """

    def __init__(self) -> None:
        self._lock = Lock()
        self._n_holders = 0
        self._usual_threads: list[int] = []

    @cached_property
    def _libraries(self) -> list[LibController]:
        return ThreadpoolController().select(user_api="blas").lib_controllers

    @cached_property
    def _no_libraries(self) -> ThreadpoolController:
        return ThreadpoolController().select(user_api=[])

    def enter(self) -> None:
        with self._lock:
            if self._n_holders == 0:
                self._usual_threads = [library.num_threads for library in self._libraries]
                self._set_threads([1] * len(self._libraries))
            self._n_holders += 1

    def leave(self) -> None:
        with self._lock:
            self._n_holders -= 1
            if self._n_holders == 0:
                self._set_threads(self._usual_threads)

    def _set_threads(self, counts: list[int]) -> None:
        # Once a thread sets a limit, threadpoolctl ignores others until it leaves a `with`.
        with self._no_libraries.limit(limits=None):
            for library, n_threads in zip(self._libraries, counts, strict=True):
                library.set_num_threads(n_threads)


_limit = _BlasLimit()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """A context in which BLAS is serial. Its own threads would also change a result's last bits."""
    _limit.enter()
    try:
        yield
    finally:
        _limit.leave()
