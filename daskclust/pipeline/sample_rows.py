"""Draw the same number of rows from each cluster, in one pass.

Each row gets a uniform *draw*, which is hashed from the seed and its number in the whole input. The
rows of a cluster with the lowest draws are a uniform sample of it, whatever the blocks.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from dask.dataframe.dispatch import concat

from daskclust.execution import graph
from daskclust.execution.chunks import Block, Layout, Numbering
from daskclust.execution.sources import Output, Source
from daskclust.explain.picked import Ranking, shows_features, table_of_rows
from daskclust.inputs.predicting import labelling, rows_for
from daskclust.io.writers.streaming import streamed_keys
from daskclust.kernels.hashing import uniform_hash
from daskclust.maths.records import Array
from daskclust.model.checks import RandomState, check_parameters, draw_seed
from daskclust.model.model import Model


@dataclass(frozen=True)
class _Drawn:
    """Of each cluster in some blocks, the `n` rows with the lowest draws."""

    n: int
    draws: Array
    rows: pd.DataFrame

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """The rows that would be drawn from the blocks of all the parts."""
        filled = [part for part in parts if len(part.draws)]
        if not filled:
            return parts[0]
        draws = np.concatenate([part.draws for part in filled])
        # Unlike that of pandas, Dask's function keeps a category whose values differ by block.
        rows = concat([part.rows for part in filled], ignore_index=True)
        n = parts[0].n
        positions = _lowest(rows["cluster"].to_numpy(), draws, n)
        return cls(n, draws[positions], rows.take(positions).reset_index(drop=True))

    def __add__(self, other: Self) -> Self:
        return self.join([self, other])


class _LabelledBlock(NamedTuple):
    block: Block
    table: Array  # This holds each row's label and score.


@dataclass(frozen=True)
class _Drawer:
    """Labels a block, and draws from it.

    Attributes
    ----------
    labelling : Output
        Gives a block's labels and scores.
    layout : Layout
    n, seed : int
    copied : list
        The columns of a table that come as they are stored.
    numbers : dict
        The names of the other features in the result, each with its position among the features.
    """

    labelling: Output
    layout: Layout
    n: int
    seed: int
    copied: list[Any]
    numbers: dict[str, int]

    def label(self, block: Block, number: int) -> _LabelledBlock:
        return _LabelledBlock(block, self.labelling.compute(block, number))

    def label_and_draw(self, block: Block, number: int, numbering: Numbering) -> _Drawn:
        return self.draw(self.label(block, number), numbering)

    def draw(self, labelled: _LabelledBlock, numbering: Numbering) -> _Drawn:
        block, table = labelled
        labels = table["label"]
        row_numbers = numbering[np.arange(len(table))]
        draws = uniform_hash(row_numbers, self.seed)
        positions = _lowest(labels, draws, self.n)

        inputs = self._inputs(self.layout.take(block, positions), len(positions))
        scores = table["score"][positions]
        rows = table_of_rows(labels[positions], row_numbers[positions], scores, inputs)
        return _Drawn(self.n, draws[positions], rows)

    def _inputs(self, taken: Block, n_rows: int) -> pd.DataFrame:
        """The copied columns and the numbers of some rows."""
        frames = [pd.DataFrame(index=range(n_rows))]
        if self.copied:
            frames.append(taken[self.copied].reset_index(drop=True))
        if self.numbers:
            # The empty array gives the result its shape if no row was taken.
            values = [np.empty((0, self.layout.n_columns), self.layout.dtype)]
            values += [chunk.raw for chunk in self.layout.chunks(taken, None, Numbering((0,)))]
            numbers = np.concatenate(values)[:, list(self.numbers.values())]
            frames.append(pd.DataFrame(numbers, columns=list(self.numbers)))
        return pd.concat(frames, axis=1)


def sample_rows_of(
    model: Model, X: Any, n: int, keep: str | Iterable[str], random_state: RandomState
) -> pd.DataFrame:
    """Up to `n` random rows of each cluster in `X`, as the estimators' `sample_rows` describes."""
    check_parameters(n=n)
    seed = draw_seed(random_state)
    kept = [keep] if isinstance(keep, str) else list(keep)
    source = rows_for(model, X, kept)
    copied = list(dict.fromkeys([*kept, *model.schema.other_columns]))
    numbers = {}
    if shows_features(model.schema, source.layout):
        numbers = _numbers_beside(copied, model.schema.columns)
    drawer = _Drawer(
        labelling=labelling(model, source, with_scores=True),
        layout=source.layout,
        n=int(n),
        seed=seed,
        copied=copied,
        numbers=numbers,
    )
    if source.lengths is None:
        return _draw_on_driver(drawer, source).rows
    return _draw_on_workers(drawer, source, source.numberings(source.lengths)).rows


def _numbers_beside(copied: list[Any], features: Sequence[str]) -> dict[str, int]:
    """The position of each feature that is neither copied, nor a part of a vector that is."""
    return {
        name: position
        for position, name in enumerate(features)
        if name not in copied and name.rpartition("[")[0] not in copied
    }


def _draw_on_workers(drawer: _Drawer, source: Source, numberings: list[Numbering]) -> _Drawn:
    block_jobs, source_graph = source.block_jobs()
    jobs = [[*job, numbering] for job, numbering in zip(block_jobs, numberings, strict=True)]
    return graph.run(_Drawer.label_and_draw, drawer, jobs, source_graph)


def _draw_on_driver(drawer: _Drawer, source: Source) -> _Drawn:
    """Bring each labelled block here in turn, since only the earlier ones can number its rows."""
    parts: list[_Drawn] = []
    first_row = 0
    with streamed_keys(*graph.tasks(_Drawer.label, drawer, *source.block_jobs())) as results:
        for [labelled] in results:
            parts.append(drawer.draw(labelled, Numbering((first_row,))))
            first_row += len(labelled.table)
            # Joining copies the whole sample, so it waits until as many new rows have come.
            if sum(len(part.draws) for part in parts) >= 2 * len(parts[0].draws):
                parts = [_Drawn.join(parts)]
    return _Drawn.join(parts)


def _lowest(labels: Array, draws: Array, n: int) -> Array:
    """The positions of each cluster's `n` lowest draws, sorted by cluster and then by draw."""
    return Ranking(labels >= 0, draws, n, by_cluster=True).positions(labels)
