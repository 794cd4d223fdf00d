"""A large value on its way to a cluster's workers."""

import pickle
from collections.abc import Sequence
from threading import Lock
from typing import Any


class Packed:
    """A pickled value, which a worker loads once. It is `content`, or else the pieces that the scheduler has."""

    def __init__(self, content: bytes, keys: Sequence[Any] = ()) -> None:
        self.content, self.keys, self._lock = content, keys, Lock()
        self._value: Any = None

    @property
    def value(self) -> Any:
        with self._lock:
            if self._value is None:
                self._value = pickle.loads(self.content or b"".join(map(_fetch, self.keys)))
        return self._value

    def __call__(self, *arguments: Any) -> Any:
        return self.value(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return Packed, (self.content, self.keys)


def _fetch(key: Any) -> bytes:
    from distributed import get_client

    return get_client().run_on_scheduler(_piece, key)


def _piece(key: Any, dask_scheduler: Any) -> bytes:
    """From the task itself, and not from its result: that would need a free thread on some worker."""
    if key not in dask_scheduler.tasks:
        raise RuntimeError(
            "The cluster no longer has this result's model. Ask the model for the result again."
        )
    return dask_scheduler.tasks[key].run_spec()
