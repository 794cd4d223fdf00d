"""Add up a little from each block of a lazy result, without making any block wait for another.

A task that gathered the blocks' parts would be computed, with every block, even for a look at the
first rows. So each task sends its part to the process that made the result, which acts once it has
them all.
"""

from collections.abc import Callable
from dataclasses import dataclass
from threading import Lock
from typing import Any
from uuid import uuid4
from weakref import WeakSet

import numpy as np

from daskclust.common.parallel import current_worker
from daskclust.execution.workers import active_client
from daskclust.maths.records import Array

# Workers send their parts as Dask events under this topic.
TOPIC = "daskclust-totals"
# A lazy result may never be computed, so only this many of the latest are remembered.
MOST_AWAITED = 64


@dataclass
class _Awaited:
    """A sum for which some blocks have yet to send their parts."""

    pending_blocks: set[int]
    finish: Callable[[Array], None]
    total: Any = 0.0


_lock = Lock()
_awaited: dict[str, _Awaited] = {}
_subscribed_clients: WeakSet[Any] = WeakSet()


def expect(n_blocks: int, finish: Callable[[Array], None]) -> str:
    """The name under which blocks `send` their parts. `finish` gets the sum, once."""
    name = uuid4().hex
    with _lock:
        _awaited[name] = _Awaited(set(range(n_blocks)), finish)
        if len(_awaited) > MOST_AWAITED:
            oldest = next(iter(_awaited))
            del _awaited[oldest]
    _listen_to_cluster()
    return name


def send(name: str, number: int, part: Array) -> None:
    """Hand in the part of the block with this number. A block that runs again counts once."""
    worker = current_worker()
    if worker is None or name in _awaited:
        _receive(name, number, part)
    else:
        worker.log_event(TOPIC, {"name": name, "number": int(number), "part": part.tobytes()})


def _listen_to_cluster() -> None:
    client = active_client()
    if client is None or client.asynchronous or client in _subscribed_clients:
        return
    client.subscribe_topic(TOPIC, _receive_event)
    _subscribed_clients.add(client)


def _receive_event(event: tuple[float, dict[str, Any]]) -> None:
    _, message = event
    _receive(message["name"], message["number"], np.frombuffer(message["part"]))


def _receive(name: str, number: int, part: Array) -> None:
    with _lock:
        awaited = _awaited.get(name)
        if awaited is None or number not in awaited.pending_blocks:
            return
        awaited.pending_blocks.remove(number)
        awaited.total = awaited.total + part
        if awaited.pending_blocks:
            return
        del _awaited[name]
    awaited.finish(awaited.total)
