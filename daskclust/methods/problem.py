"""What every search is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from daskclust.engine.data import FitData
from daskclust.families.base import Family
from daskclust.maths.records import Array, ModelBatch, Setting
from daskclust.maths.tree import Tree


@dataclass(frozen=True)
class Budget:
    """What a search may spend. It counts operations and not time, so that a seed always gives one result."""

    work: float  # roughly nanoseconds
    start_rows: int  # on which starts are made
    compared_rows: int  # on which their optima are compared
    n_starts: int | None  # exactly so many, whatever the work
    tol: float
    compressed_rows: int = 0  # on which many centres are sought
    n_shakes: int = 0  # of those centres
    n_rounds: int = 0  # at most, in which a graph's communities are joined
    spilled_rows: int = 0  # in all the regions, if they are more than the compressed ones


@dataclass(frozen=True)
class TreeTask:
    """What is asked of a search whose components are joined into clusters."""

    n_clusters: int = 0  # 0 if their number is to be found
    is_exact: bool = False  # there are to be just k components, not at most k
    is_round: bool = True  # the search may choose their shape
    finds_alpha: bool = True
    has_clusters: bool | None = None  # if the columns have settled that already
    clusters: Array | None = None  # of the given components, if they are to stay in those


class Found(NamedTuple):
    """One model for each setting, and the tree of its components if they are joined."""

    models: ModelBatch
    tree: Tree | None = None


@dataclass(frozen=True)
class Problem:
    """The models that a search is to find."""

    settings: tuple[Setting, ...]  # one, or the cells of a grid in row-major order
    family: Family
    budget: Budget
    seed: int
    given: ModelBatch | None = None  # a model to begin from
    tree: TreeTask | None = None
    size_ratio: float | None = None  # the most that a cluster may be of the mean size

    @property
    def setting(self) -> Setting:
        """The one with the most clusters, and the most trimming."""
        return self.settings[-1]

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def with_alpha(self, alpha: float) -> Self:
        given = self.given and replace(self.given, alpha=np.array([alpha]))
        return replace(self, settings=(replace(self.setting, alpha=alpha),), given=given)


Search = Callable[[FitData, Problem], Found]  # it changes nothing
