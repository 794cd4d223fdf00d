"""What every search is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from daskclust.engine.data import FitData
from daskclust.families.base import Family
from daskclust.maths.records import ModelBatch, Setting

# This bound on one cluster's eigenvalues leaves room for long clusters, but not for flat ones.
BOUNDED_SHAPE_RATIO = 100.0


@dataclass(frozen=True)
class Budget:
    """What a search may spend. It counts operations and not time, so a seed gives one result."""

    # The work, in units of roughly a nanosecond.
    work: float
    # The rows on which starts are made.
    start_rows: int
    # The rows on which the starts' optima are compared.
    compared_rows: int
    # If this is given, exactly so many starts are tried, whatever the work.
    n_starts: int | None
    tol: float
    # The rows that the search for many centres holds.
    compressed_rows: int = 0
    # How often that search shakes its centres.
    n_shakes: int = 0
    # The most rounds in which a graph's communities are joined.
    n_rounds: int = 0
    # The rows in all the regions, if they are more than the search can hold at once.
    spilled_rows: int = 0
    # A short search, in rounds of this many starts, comes first. If it suffices, no other follows.
    quick_starts: int = 0
    # The starts that the search on sparse rows makes, unless `n_starts` is given.
    sparse_starts: int = 0

    def __str__(self) -> str:
        amounts = {name.replace("_", " "): value for name, value in vars(self).items()}
        return ", ".join(f"{name} {value:,.6g}" for name, value in amounts.items() if value)


@dataclass(frozen=True)
class Problem:
    """The models that a search is to find."""

    # One setting, or the cells of a grid in row-major order.
    settings: tuple[Setting, ...]
    family: Family
    budget: Budget
    seed: int
    # A model from which to begin.
    given: ModelBatch | None = None
    # No cluster is to be more than this many times the mean size.
    size_ratio: float | None = None

    @property
    def setting(self) -> Setting:
        """The setting with the most clusters, and the most trimming."""
        return self.settings[-1]

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def with_alpha(self, alpha: float) -> Self:
        given = self.given and replace(self.given, alpha=np.array([alpha]))
        return replace(self, settings=(replace(self.setting, alpha=alpha),), given=given)

    def with_bounded_shapes(self) -> Self:
        return replace(self, family=self.family.with_options(max_shape_ratio=BOUNDED_SHAPE_RATIO))

    def with_equal_weights(self) -> Self:
        return replace(self, family=self.family.with_options(equal_weights=True))


@dataclass(frozen=True)
class Start:
    """The result of the search stage: its models, and what it decided on the way."""

    # These also hold the alpha that was found.
    models: ModelBatch
    # A cluster would otherwise lie flat on one value of a column.
    bounds_shapes: bool = False
    # A cluster would otherwise be empty.
    forced_equal_weights: bool = False

    def settled(self, problem: Problem) -> Problem:
        """The problem that these models solve."""
        if self.bounds_shapes:
            problem = problem.with_bounded_shapes()
        if self.forced_equal_weights:
            problem = problem.with_equal_weights()
        if len(problem.settings) == 1:
            problem = problem.with_alpha(float(self.models.alpha[0]))
        return problem


# A search returns one model for each setting, and changes neither of its arguments.
Search = Callable[[FitData, Problem], ModelBatch]
