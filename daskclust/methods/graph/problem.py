"""What the search with no k is given, and what it returns."""

from dataclasses import dataclass

from daskclust.families.segments import Segments
from daskclust.maths.records import Array, ModelBatch
from daskclust.maths.tree import Tree
from daskclust.methods.problem import Problem


@dataclass(frozen=True)
class GraphProblem(Problem):
    """The components to find, of which `setting.k` is the most, and their clusters."""

    # This is 0 if the number of clusters is to be found.
    n_clusters: int = 0
    # Whether there are to be exactly k components.
    is_exact: bool = False
    # Whether the search may choose the components' shape.
    is_round: bool = True
    alpha_is_auto: bool = True
    # Whether the components are divided further, with the points that the graph does not hold.
    wants_fine_components: bool = False
    # Whether there are several clusters, if the columns have settled that already.
    has_clusters: bool | None = None
    # The user's weight of each number, if the search may rescale those. Given units are kept.
    column_weights: Array | None = None
    # The cluster of each given component, if they are to stay in those.
    clusters: Array | None = None
    # The segments of the given components, if they have any.
    segments: Segments | None = None

    def __str__(self) -> str:
        return (
            f"plan: up to {self.setting.k} components in {self.family.p:,} columns, "
            f"seed {self.seed}\n  start: search graph; {self.budget}"
        )


@dataclass(frozen=True)
class GraphResult:
    """The components, and the tree that joins them into clusters."""

    models: ModelBatch
    tree: Tree
    # These are empty if every row simply takes its best component.
    segments: Segments
