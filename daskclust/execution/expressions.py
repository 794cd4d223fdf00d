"""All that daskclust knows of the query optimiser of Dask DataFrames.

The optimiser changes a frame's partitions from one query to the next, and has no public way to stop that for
one query alone. Where a change in Dask could alter a result, its classes are imported, so that it fails loudly.
"""

from functools import cached_property
from threading import Lock
from typing import Any

import dask
from dask.dataframe.dask_expr import new_collection
from dask.dataframe.dask_expr._expr import Blockwise, Expr, Filter, Partitions, are_co_aligned
from dask.dataframe.dask_expr._merge import Merge
from dask.dataframe.dask_expr._reductions import ApplyConcatApply
from dask.dataframe.dask_expr._repartition import Repartition
from dask.dataframe.dask_expr._shuffle import BaseSetIndexSortValues, ShuffleBase
from dask.dataframe.dask_expr.io.parquet import ReadParquet
from dask.task_spec import Task

_SHUFFLING = (ShuffleBase, BaseSetIndexSortValues, Merge, ApplyConcatApply)
_config_lock = Lock()  # two threads that restored a setting out of order would leave it changed


def keeps_order(frame: Any) -> bool:
    """Whether every query finds the rows in the same order."""
    return not _contains(frame, _SHUFFLING)


def keeps_partitions(frame: Any) -> bool:
    """Whether every query also finds each row in the same partition."""
    return not _contains(frame, (Filter, Repartition, *_SHUFFLING))


def share_partitions(a: Any, b: Any) -> bool:
    """Whether two collections come from one frame, so that their partitions hold the same rows."""
    return hasattr(a, "divisions") and hasattr(b, "divisions") and are_co_aligned(a.expr, b.expr)


def unmerged(frame: Any) -> Any:
    """The same frame. No query that uses it merges the partitions that it reads from Parquet.

    Dask merges them by how many columns a read needs, and so differently for a result and for the frame to
    which it is assigned. Rows would then lose their labels, with no error.
    """
    return new_collection(_Untuned(frame.expr, True)) if _contains(frame, (ReadParquet,)) else frame


def partition_numbers(frame: Any) -> Any:
    """An argument for `frame.map_partitions` that gives each partition's number in the whole frame.

    Dask's own `partition_info` counts only the partitions that a query picks out, as `tail` does.
    """
    return new_collection(_PartitionNumber(frame.expr, _AllPartitions(frame.npartitions)))


def delayed_partitions(frame: Any) -> list[Any]:
    """The partitions of a frame, with their rows in the same order each time that they are computed."""
    if keeps_order(frame):
        return unmerged(frame).to_delayed()
    with (
        _config_lock,
        dask.config.set({"dataframe.shuffle.method": "tasks"}),
    ):  # the one repeatable method
        return unmerged(frame).to_delayed()


def _contains(frame: Any, kinds: tuple[type, ...]) -> bool:
    return any(isinstance(node, kinds) for node in frame.expr.walk())


class _Untuned(Blockwise):
    """A mark below which Dask skips its tuning stage, the one that merges reads.

    While Dask simplifies a query, which it does first, a copy of the mark rises to the top. The original stays
    for the parts of the query that Dask computes on their own, such as the quantiles of a sort.
    """

    _parameters = ["frame", "original"]  # noqa: RUF012

    @cached_property
    def _meta(self) -> Any:
        return self.frame._meta

    def _simplify_up(self, parent: Any, dependents: Any) -> Any:
        if not isinstance(parent, Expr):  # the list of collections that are computed together
            return None
        if self.original:
            return None if _is_marked(parent, dependents) else _Untuned(parent, False)
        rest = parent.substitute(self, self.frame)
        return rest if isinstance(parent, _Untuned) else _Untuned(rest, False)

    def rewrite(self, kind: str, rewritten: Any) -> Any:
        return self

    def _task(self, name: Any, index: int) -> Task:
        return Task(name, _unchanged, self._blockwise_arg(self.frame, index))


def _unchanged(partition: Any) -> Any:
    return partition


def _is_marked(node: Any, dependents: Any) -> bool:
    """Whether `node`, or anything that is computed from it, is a mark."""
    stack, seen = [node], set()
    while stack:
        if isinstance(node := stack.pop(), _Untuned):
            return True
        if node is not None and node._name not in seen:
            seen.add(node._name)
            stack += [reference() for reference in dependents[node._name]]
    return False


class _AllPartitions(Expr):
    """Stands for a frame's partitions, so that Dask applies to it whatever selection it applies to the frame."""

    _parameters = ["count"]  # noqa: RUF012
    _meta = 0

    def _divisions(self) -> Any:
        return (None,) * (self.operand("count") + 1)


class _PartitionNumber(Blockwise):
    _parameters = ["frame", "selection"]  # noqa: RUF012

    @cached_property
    def _meta(self) -> Any:
        return self.frame._meta

    def dependencies(self) -> list[Any]:
        return [self.frame]

    def _broadcast_dep(self, dep: Any) -> bool:
        return False

    def _task(self, name: Any, index: int) -> Task:
        selection = self.operand("selection")
        while isinstance(selection, Partitions):
            index, selection = selection.operand("partitions")[index], selection.frame
        return Task(name, int, index)


def keeps_lengths(frame: Any) -> bool:
    """Whether the frame comes from one read, by steps that keep each of its rows where it is."""
    reads = [node for node in frame.expr.walk() if not node.dependencies()]
    steps = [node for node in frame.expr.walk() if node.dependencies()]
    is_one_read = len({node._name for node in reads}) == 1 and type(reads[0]).__name__ == "FromMap"
    return is_one_read and all(node._is_length_preserving for node in steps)
