"""How a large value, such as a model with many centres, reaches a cluster's workers.

Within a graph it would travel again with every graph, and Dask would warn of the size. Scattered,
it would die with its worker. So it is uploaded beforehand as tasks, which the scheduler keeps, and
the graph holds only their keys.

That happens at the last moment, when a client pickles the graph to submit it. Anyone else who
pickles the graph gets the value itself. A lazy result is thus bound to no cluster.
"""

from __future__ import annotations

import hashlib
import pickle
from collections.abc import Sequence
from threading import Lock
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from uuid import uuid4

import cloudpickle
from dask.task_spec import DataNode
from dask.typing import Key

from daskclust.common.dask_internals import submitting_client, uploaded_value

if TYPE_CHECKING:
    from distributed import Client, Future

# A value that pickles to fewer bytes than this travels within the graph.
EMBEDDED_BYTES = 2**20
# A larger one goes in pieces of this size, since Dask warns of a graph from 10 MB.
PIECE_BYTES = 8_000_000
# So many pieces of lasting parcels stay on clusters. The oldest make room for new ones.
KEPT_PIECES = 128

Value = TypeVar("Value")

# The pieces of lasting parcels, by client and content, with the oldest first.
_kept: dict[tuple[str, bytes], list[Future]] = {}
_kept_lock = Lock()


class Parcel(Generic[Value]):
    """A value for a graph to hold, which goes to a cluster apart from the graph if it is large.

    Parameters
    ----------
    value : object
    lasting : bool
        Whether the upload outlives this object, and serves other parcels of an equal value. A lazy
        result needs that, since it may be persisted and then dropped while its tasks still wait.
    """

    def __init__(self, value: Value, lasting: bool = False) -> None:
        self._value = value
        self._lasting = lasting
        self._pieces: list[Future] = []

    def open(self) -> Value:
        return self._value

    def close(self) -> None:
        """Let the cluster forget the value, unless the parcel is a lasting one."""
        self._pieces = []

    def __reduce__(self) -> tuple[Any, ...]:
        client = submitting_client()
        pieces = [] if client is None else self._pieces_on(client)
        if pieces:
            return _Receipt, ([piece.key for piece in pieces],)
        return Parcel, (self._value, self._lasting)

    def _pieces_on(self, client: Client) -> list[Future]:
        """The value's pieces on a cluster, which are uploaded if need be. A small one has none."""
        pieces = self._pieces
        if _are_held(pieces, client):
            return pieces
        content = cloudpickle.dumps(self._value)
        if len(content) < EMBEDDED_BYTES:
            return []
        pieces = _kept_pieces(client, content) if self._lasting else _new_pieces(client, content)
        self._pieces = pieces
        return pieces


class _Receipt:
    """What a worker gets in place of a large parcel. It fetches the value on first use."""

    def __init__(self, keys: Sequence[Key]) -> None:
        self._keys = keys
        self._value: Any = None
        self._lock = Lock()

    def open(self) -> Any:
        with self._lock:
            if self._value is None:
                self._value = pickle.loads(b"".join(map(_fetch_piece, self._keys)))
        return self._value

    def __reduce__(self) -> tuple[Any, ...]:
        return _Receipt, (self._keys,)


def upload(client: Client, nodes: list[Any]) -> list[Any]:
    """Send the values among a graph's `nodes` to a cluster, and put futures in their place.

    They go as tasks, so that the scheduler can hand them out again when a worker dies.
    """
    name = f"block-{uuid4().hex}"
    graph = {
        (name, position): DataNode((name, position), node.value)
        for position, node in enumerate(nodes)
        if isinstance(node, DataNode)
    }
    if not graph:
        return nodes
    futures = dict(zip(graph, client.get(graph, list(graph), sync=False), strict=True))
    return [futures.get((name, position), node) for position, node in enumerate(nodes)]


def _new_pieces(client: Client, content: bytes) -> list[Future]:
    pieces = []
    for start in range(0, len(content), PIECE_BYTES):
        pieces += upload(client, [DataNode(None, content[start : start + PIECE_BYTES])])
    return pieces


def _kept_pieces(client: Client, content: bytes) -> list[Future]:
    """The pieces of `content`, which are uploaded unless the cluster still has them."""
    name = (client.id, hashlib.sha256(content).digest())
    with _kept_lock:
        pieces = _kept.pop(name, [])
        if not _are_held(pieces, client):
            pieces = _new_pieces(client, content)
        while _kept and len(pieces) + sum(map(len, _kept.values())) > KEPT_PIECES:
            oldest = next(iter(_kept))
            del _kept[oldest]
        _kept[name] = pieces
    return pieces


def _are_held(pieces: list[Future], client: Client) -> bool:
    if not pieces:
        return False
    return all(piece.client is client and not piece.cancelled() for piece in pieces)


def _fetch_piece(key: Key) -> bytes:
    from distributed import get_client

    # The scheduler reads the piece from its task. The task's result might have to be computed
    # again first, while every thread of every worker waits for it here.
    piece = get_client().run_on_scheduler(uploaded_value, key)
    if piece is None:
        raise RuntimeError(
            "The cluster no longer has this result's model. Ask the model for the result again."
        )
    return piece
