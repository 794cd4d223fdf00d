"""Row weights, cut into the same blocks as the data."""

from collections.abc import Callable
from typing import Any

import dask
import numpy as np
from dask.task_spec import DataNode

from daskclust.common.frames import is_dask_frame
from daskclust.common.messages import Message, Parameter
from daskclust.execution.graph import Blocks
from daskclust.execution.sources import DaskFrame, Source, blocks_of_array, blocks_of_frame


def weight_blocks(
    weights: Any, source: Source, measure: Callable[[], list[int]], noun: str
) -> Blocks:
    """A loader of weights for each block of `source`.

    Parameters
    ----------
    weights : array-like
        A number for each row, lazy or not. Other numbers, such as labels, can travel this way too.
    source : Source
    measure : callable
        Gives the lengths of the source's blocks. That may cost a pass, so it is called only if the
        weights do not come in the same blocks.
    noun : str
        What errors call one of the numbers.
    """
    name = Parameter("sample_weight") if noun == "weight" else f"{noun}s"
    n_blocks = len(source.blocks.loaders)
    if hasattr(weights, "dims"):
        weights = _on_pixels_of(source, weights)
    if isinstance(source, DaskFrame) and source.shares_partitions_with(weights):
        return blocks_of_frame(weights)
    _require_fixed_order(source, weights, name)

    weights = _as_array(weights)
    if np.isnan(weights.size):
        if source.lengths is None and weights.numblocks == (n_blocks,):
            # Both are taken to come from one lazy filter. Each block checks that as it is read.
            return blocks_of_array(weights)
        weights = weights.copy().compute_chunk_sizes()

    sizes = source.grid or (tuple(measure()),)
    shape = tuple(map(sum, sizes))
    if weights.shape != shape:
        problem = f" has shape {weights.shape}, expected {shape}: one {noun} for each row."
        raise ValueError(Message(name, problem))
    return _cut(weights, sizes)


def _on_pixels_of(source: Source, weights: Any) -> Any:
    """The values of an xarray DataArray, matched to a raster's pixels by their coordinates."""
    like = getattr(source, "like", weights)
    return weights.reindex_like(like).broadcast_like(like).transpose(*like.dims).data


def _require_fixed_order(source: Source, weights: Any, name: str | Parameter) -> None:
    is_ordered = source.ordered
    if is_ordered and isinstance(source, DaskFrame) and is_dask_frame(weights):
        from daskclust.execution.expressions import keeps_order

        is_ordered = keeps_order(weights)
    if not is_ordered:
        problem = "The rows of a shuffled, sorted or merged DataFrame have no fixed order. Give "
        cure = " as a column of that frame, such as frame['weight'], and take X from it too."
        raise ValueError(Message(problem, name, cure))


def _as_array(weights: Any) -> Any:
    """A Dask array if the weights are lazy, and otherwise a NumPy array."""
    if is_dask_frame(weights):
        from daskclust.execution.expressions import unmerged

        return unmerged(weights).to_dask_array(lengths=True)
    if dask.is_dask_collection(weights):
        return weights
    return np.ma.asarray(weights, float).filled(np.nan)


def _cut(weights: Any, sizes: tuple[tuple[int, ...], ...]) -> Blocks:
    """An array in blocks of these sizes along each axis."""
    if isinstance(weights, np.ndarray) and weights.ndim == 1:
        edges = np.cumsum(sizes[0][:-1], dtype=int)
        return Blocks([DataNode(None, part) for part in np.split(weights, edges)], {})

    import dask.array as da

    return blocks_of_array(da.asarray(weights).rechunk(sizes))
