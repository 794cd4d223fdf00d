"""Add up a little from each block of a lazy result, without making any block wait for another.

A task that gathered the blocks' parts would be computed, with every block, even for a look at the first rows.
So each task sends its part to the process that made the result, which acts once it has them all.
"""

from collections.abc import Callable
from dataclasses import dataclass
from threading import Lock
from typing import Any
from uuid import uuid4
from weakref import WeakSet

import numpy as np

from daskclust.common.parallel import current_worker
from daskclust.execution.graph import active_client
from daskclust.maths.records import Array

TOPIC = "daskclust-totals"
MOST_AWAITED = 64  # a lazy result may never be computed, so only the latest are remembered


@dataclass
class _Awaited:
    blocks: set[int]  # that have yet to send their parts
    finish: Callable[[Array], None]
    total: Any = 0.0


_lock = Lock()
_awaited: dict[str, _Awaited] = {}
_subscribed: WeakSet[Any] = WeakSet()


def expect(n_blocks: int, finish: Callable[[Array], None]) -> str:
    """The name under which blocks `send` their parts. `finish` gets the sum, once."""
    name, client = uuid4().hex, active_client()
    with _lock:
        _awaited[name] = _Awaited(set(range(n_blocks)), finish)
        if len(_awaited) > MOST_AWAITED:
            del _awaited[next(iter(_awaited))]
    if client and not client.asynchronous and client not in _subscribed:
        client.subscribe_topic(TOPIC, _receive_event)
        _subscribed.add(client)
    return name


def send(name: str, number: int, part: Array) -> None:
    """Hand in the part of the block with this number. A block that is computed again counts once."""
    worker = None if name in _awaited else current_worker()
    if worker is None:
        _receive(name, number, part)
    else:
        worker.log_event(TOPIC, {"name": name, "number": int(number), "part": part.tobytes()})


def _receive_event(event: tuple[float, dict[str, Any]]) -> None:
    _, message = event
    _receive(message["name"], message["number"], np.frombuffer(message["part"]))


def _receive(name: str, number: int, part: Array) -> None:
    with _lock:
        if (awaited := _awaited.get(name)) is None or number not in awaited.blocks:
            return
        awaited.blocks.remove(number)
        awaited.total = awaited.total + part
        if awaited.blocks:
            return
        del _awaited[name]
    awaited.finish(awaited.total)
