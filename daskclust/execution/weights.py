"""Row weights, cut into the same blocks as the data."""

from typing import Any

import dask
import numpy as np
from dask.task_spec import DataNode

from daskclust.common.messages import Message, Parameter
from daskclust.execution import graph
from daskclust.execution.sources import Source, partitions


def weight_blocks(
    weights: Any, source: Source, lengths: Any, noun: str
) -> tuple[list[Any], dict[Any, Any]]:
    """A loader of weights for each block of `source`. Calling `lengths` may cost a pass.

    Other numbers for each row, such as labels, can travel the same way. Errors call each of them `noun`.
    """
    name = Parameter("sample_weight") if noun == "weight" else f"{noun}s"
    n_blocks = len(source.blocks[0])
    if hasattr(weights, "dims"):
        like = getattr(source, "like", weights)
        weights = weights.reindex_like(like).broadcast_like(like).transpose(*like.dims).data
    is_series = hasattr(weights, "divisions")
    if is_series and hasattr(source, "frame") and weights.npartitions == n_blocks:
        return partitions(weights)
    if not source.ordered:
        raise ValueError(
            Message(
                "The rows of a shuffled, sorted or merged DataFrame have no fixed order. Give ",
                name,
                " as a column of that frame, such as frame['weight'], and not as an array.",
            )
        )
    if is_series:
        from daskclust.execution.expressions import unmerged

        weights = unmerged(weights).to_dask_array(lengths=True)
    if not dask.is_dask_collection(weights):
        weights = np.ma.asarray(weights, float).filled(np.nan)
    elif np.isnan(weights.size):
        if source.lengths is None and weights.numblocks == (n_blocks,):
            return graph.unpack(weights.to_delayed().tolist())
        weights = weights.copy().compute_chunk_sizes()

    chunks = source.grid or (tuple(lengths()),)
    shape = tuple(map(sum, chunks))
    if weights.shape != shape:
        raise ValueError(
            Message(name, f" has shape {weights.shape}, expected {shape}: one {noun} for each row.")
        )
    if isinstance(weights, np.ndarray) and not source.tiles:
        return [
            DataNode(None, part) for part in np.split(weights, np.cumsum(chunks[0][:-1], dtype=int))
        ], {}
    import dask.array as da

    return graph.unpack(da.asarray(weights).rechunk(chunks).to_delayed().ravel().tolist())
