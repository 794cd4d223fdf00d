"""What is said only of a merged model, whose clusters are groups of components in a tree."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.explain.columns import readable_columns
from daskclust.explain.notes import listing
from daskclust.maths.records import Array
from daskclust.maths.tree import Tree
from daskclust.model.merged import MergedModel, no_tree_to_cut
from daskclust.model.model import Model

# The summary offers this many clear levels beside the model's own.
MOST_OTHER_LEVELS = 3
# The sentence on gaps numbers at most this many clusters of each kind.
MOST_NUMBERED = 12
# A fine level is offered only if it has this many times the model's clusters.
FINER = 2


class CutCall(Parameter):
    """The part of a message that says how to cut at a level. The command line spells its own."""

    def __str__(self) -> str:
        return f"model.{self.name}({self.value})"


def tree_of(model: Model) -> Tree | None:
    """The tree that joins the components. Only a merged model has one, from release 0.3.0 on."""
    return model.tree if isinstance(model, MergedModel) else None


def changes_of(model: Model) -> Mapping[str, Any] | None:
    """What became of an earlier model's clusters. Only a merged warm start records that."""
    return model.changes if isinstance(model, MergedModel) else None


def other_clear_levels(model: Model, most: int) -> list[int]:
    """The clearest levels of the tree other than the model's own, as numbers of clusters."""
    if not isinstance(model, MergedModel):
        return []
    levels = [level for level in model.clearest_levels(most + 1) if level != model.n_clusters]
    return [level for level in levels if _has_no_small_cluster(model, level)][:most]


def _has_no_small_cluster(model: MergedModel, level: int) -> bool:
    """Whether every cluster at this level of the tree meets `min_cluster_size`."""
    if model.parameters.min_cluster_size is None:
        return True
    # With no number asked for, small clusters are joined and the cut goes no deeper.
    unasked = replace(model, parameters=replace(model.parameters, n_clusters="auto"))
    return unasked.at_level(level).n_clusters == level


def level_sentence(model: Model) -> str | None:
    """The tree's other clear levels, and how to cut it at the clearest of them."""
    if not isinstance(model, MergedModel):
        return None
    others = other_clear_levels(model, MOST_OTHER_LEVELS)
    if not others:
        return None
    levels = listing([str(level) for level in sorted(others)])
    return Message(f"Other clear levels: {levels}. Try `", CutCall("cut", others[0]), "`.")


def fine_level_sentence(model: Model) -> str | None:
    """For an embedding, a level of many small clusters. Its clear levels are all coarse."""
    is_embedding = model.schema.n_features > 0 and not readable_columns(model)
    if tree_of(model) is None or not is_embedding or model.parameters.n_clusters != "auto":
        return None
    most = model.components.k
    # The root of half the rows is a common rule of thumb, and one digit of it is enough.
    level = min(int(float(f"{np.sqrt(model.n_kept / 2):.1g}")), most)
    if level < FINER * model.n_clusters or not _has_no_small_cluster(with_tree(model), level):
        return None
    noun = "clusters" if model.text_column is None else "topics"
    return Message(
        f"For finer {noun}, of which there are up to {most}, try `", CutCall("cut", level), "`."
    )


def gaps_sentence(model: Model, is_unstable: Array | None = None) -> str | None:
    """Which clusters are parted by a gap, and which are slices. Older models do not know.

    No gap is claimed for a cluster that is known to be unstable, since other samples lack it.
    """
    if not isinstance(model, MergedModel) or model.separated is None or model.n_clusters == 1:
        return None
    is_parted = model.separated if is_unstable is None else model.separated & ~is_unstable
    parted = np.flatnonzero(is_parted)
    slices = np.flatnonzero(~model.separated)
    # Rows that differ in a category lie apart, even if their numbers run on without a break.
    has_categories = any(category.counted for category in model.schema.categories)
    gap = "a gap or by a category's values" if has_categories else "a gap"
    if is_parted.all():
        return f"Every cluster is parted from the others by {gap}."
    if len(slices) == model.n_clusters:
        return "No cluster is parted from all the others by a gap: each is a slice of a cloud."

    parts = []
    if len(parted):
        verb = "is" if len(parted) == 1 else "are"
        parts.append(f"{_numbered(parted)} {verb} parted from the others by {gap}")
    if len(slices):
        # A slice shares its cloud with another, so there are always several.
        parts.append(f"{_numbered(slices)} are slices of a cloud")
    if not parts:
        return None
    noun = "Cluster" if len(parted) == 1 else "Clusters"
    return f"{noun} {'; '.join(parts)}."


def _numbered(clusters: Array) -> str:
    return listing([str(cluster) for cluster in clusters], MOST_NUMBERED)


def with_tree(model: Model) -> MergedModel:
    """The model itself, if it has a tree. Any other is refused."""
    if not isinstance(model, MergedModel) or model.tree is None:
        raise no_tree_to_cut()
    return model
