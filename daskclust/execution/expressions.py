"""All that daskclust knows of the query optimiser of Dask DataFrames, whose names are private.

The optimiser changes a frame's partitions from one query to the next, and has no public way to
stop that for one query alone. Where a change in Dask could alter a result, its classes are
imported, so that it fails loudly. Import this module only when needed: `dask.dataframe` is slow.
"""

from collections.abc import Mapping
from functools import cached_property
from threading import Lock
from typing import Any

import dask
from dask.dataframe.dask_expr import new_collection
from dask.dataframe.dask_expr._expr import Blockwise, Expr, Filter, Partitions, are_co_aligned
from dask.dataframe.dask_expr._groupby import GroupByBase
from dask.dataframe.dask_expr._merge import Merge
from dask.dataframe.dask_expr._reductions import ApplyConcatApply, Reduction
from dask.dataframe.dask_expr._repartition import Repartition
from dask.dataframe.dask_expr._shuffle import BaseSetIndexSortValues, ShuffleBase
from dask.dataframe.dask_expr.io.parquet import ReadParquet
from dask.delayed import Delayed
from dask.task_spec import Task
from dask.typing import Key

from daskclust.common.frames import is_dask_frame

# After these steps, the order of the rows is not fixed.
_SHUFFLING = (ShuffleBase, BaseSetIndexSortValues, Merge, ApplyConcatApply)

# Two threads that restored a setting of Dask's out of order would leave it changed.
_config_lock = Lock()


def keeps_order(frame: Any) -> bool:
    """Whether every query finds the rows in the same order."""
    steps = (node for node in frame.expr.walk() if isinstance(node, _SHUFFLING))
    return all(_is_summary(step) for step in steps)


def _is_summary(step: Expr) -> bool:
    """Whether a step is like the means in `X - X.mean()`, which move no rows."""
    # A grouped summary makes new rows, and Dask may shuffle those.
    is_grouped = isinstance(step, GroupByBase)
    return isinstance(step, Reduction) and step.npartitions == 1 and not is_grouped


def keeps_partitions(frame: Any) -> bool:
    """Whether every query also finds each row in the same partition."""
    return not _contains(frame, (Filter, Repartition, *_SHUFFLING))


def keeps_lengths(frame: Any) -> bool:
    """Whether the frame comes from one read, by steps that keep each of its rows where it is."""
    reads = [node for node in frame.expr.walk() if not node.dependencies()]
    steps = [node for node in frame.expr.walk() if node.dependencies()]
    if len({node._name for node in reads}) != 1 or type(reads[0]).__name__ != "FromMap":
        return False
    # To Dask, a sort preserves the length too, since it means that of the whole frame.
    return keeps_partitions(frame) and all(node._is_length_preserving for node in steps)


def share_partitions(a: Any, b: Any) -> bool:
    """Whether two collections come from one frame, so that their partitions hold the same rows."""
    return is_dask_frame(a) and is_dask_frame(b) and are_co_aligned(a.expr, b.expr)


def unmerged(frame: Any) -> Any:
    """The same frame, but no query that uses it merges the partitions that it reads from Parquet.

    Dask merges them by how many columns a read needs, and so differently for a result and for the
    frame to which it is assigned. Rows would then lose their labels, with no error.
    """
    if not _contains(frame, (ReadParquet,)):
        return frame
    return new_collection(_Untuned(frame.expr, original=True))


def partition_numbers(frame: Any) -> Any:
    """An argument for `frame.map_partitions` that gives each partition's number in the whole frame.

    Dask's own `partition_info` counts only the partitions that a query picks out, as `tail` does.
    """
    return new_collection(_PartitionNumber(frame.expr, _AllPartitions(frame.npartitions)))


def delayed_partitions(frame: Any) -> list[Delayed]:
    """The partitions of a frame, with their rows in the same order whenever they are computed."""
    if keeps_order(frame):
        return unmerged(frame).to_delayed()
    # Of Dask's ways to shuffle, only this one is repeatable.
    with _config_lock, dask.config.set({"dataframe.shuffle.method": "tasks"}):
        return unmerged(frame).to_delayed()


def _contains(frame: Any, kinds: tuple[type, ...]) -> bool:
    return any(isinstance(node, kinds) for node in frame.expr.walk())


class _Untuned(Blockwise):
    """A mark below which Dask skips its tuning stage, the one that merges reads.

    While Dask simplifies a query, which it does first, a copy of the mark rises to the top. The
    original stays for the parts of the query that Dask computes on their own, such as the quantiles
    of a sort.
    """

    _parameters = ["frame", "original"]  # noqa: RUF012

    @cached_property
    def _meta(self) -> Any:
        return self.frame._meta

    def _simplify_up(self, parent: Any, dependents: Mapping[str, list]) -> Any:
        """What is to take the place of `parent`, or None to leave it."""
        # The list of the collections that are computed together is no step, and takes no mark.
        if not isinstance(parent, Expr):
            return None
        if self.original:
            if _is_marked(parent, dependents):
                return None
            return _Untuned(parent, original=False)
        without_mark = parent.substitute(self, self.frame)
        if isinstance(parent, _Untuned):
            return without_mark
        return _Untuned(without_mark, original=False)

    def rewrite(self, kind: str, rewritten: Any) -> Any:
        return self

    def _task(self, name: Key, index: int) -> Task:
        return Task(name, _unchanged, self._blockwise_arg(self.frame, index))


def _unchanged(partition: Any) -> Any:
    return partition


def _is_marked(node: Expr, dependents: Mapping[str, list]) -> bool:
    """Whether `node`, or anything that is computed from it, is a mark."""
    to_visit = [node]
    visited = set()
    while to_visit:
        node = to_visit.pop()
        if isinstance(node, _Untuned):
            return True
        # The dependents are weak references, which give None for a node that is gone.
        if node is not None and node._name not in visited:
            visited.add(node._name)
            to_visit += [reference() for reference in dependents[node._name]]
    return False


class _AllPartitions(Expr):
    """Stands for a frame's partitions. Dask picks from it whatever it picks from the frame."""

    _parameters = ["count"]  # noqa: RUF012
    _meta = 0

    def _divisions(self) -> tuple[None, ...]:
        return (None,) * (self.operand("count") + 1)


class _PartitionNumber(Blockwise):
    """Each partition's number, which it finds by undoing the picks that `selection` has had."""

    _parameters = ["frame", "selection"]  # noqa: RUF012

    @cached_property
    def _meta(self) -> Any:
        return self.frame._meta

    def dependencies(self) -> list[Any]:
        return [self.frame]

    def _broadcast_dep(self, dep: Any) -> bool:
        return False

    def _task(self, name: Key, index: int) -> Task:
        selection = self.operand("selection")
        while isinstance(selection, Partitions):
            index = selection.operand("partitions")[index]
            selection = selection.frame
        return Task(name, int, index)
