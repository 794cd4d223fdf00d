"""What is said only of a merged model, whose clusters are groups of components in a tree."""

from dataclasses import replace

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.explain.notes import listing
from daskclust.maths.records import Array
from daskclust.maths.tree import Tree
from daskclust.model.merged import MergedModel, no_tree_to_cut
from daskclust.model.model import Model

# The summary offers this many clear levels beside the model's own.
MOST_OTHER_LEVELS = 3
# The sentence on gaps numbers at most this many clusters of each kind.
MOST_NUMBERED = 12


class CutCall(Parameter):
    """The part of a message that says how to cut at a level. The command line spells its own."""

    def __str__(self) -> str:
        return f"model.{self.name}({self.value})"


def tree_of(model: Model) -> Tree | None:
    """The tree that joins the components. Only a merged model has one, from release 0.3.0 on."""
    return model.tree if isinstance(model, MergedModel) else None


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
    """How the number of clusters came about, and how to cut the tree at its other clear levels."""
    if not isinstance(model, MergedModel):
        return None
    how = "found from the data" if model.parameters.n_clusters == "auto" else "set"
    sentence = f"The number of clusters was {how}."
    others = other_clear_levels(model, MOST_OTHER_LEVELS)
    if not others:
        return sentence
    calls = [Message("`", CutCall("cut", level), "`") for level in others]
    further_calls = [Message(", ", call) for call in calls[1:]]
    offer = f" Other clear levels: {_listed(others)}. To take one, with no data read: "
    return Message(sentence, offer, calls[0], *further_calls, ".")


def gaps_sentence(model: Model) -> str | None:
    """Which clusters are parted by a gap, and which are slices. Older models do not know."""
    if not isinstance(model, MergedModel) or model.separated is None or model.n_clusters == 1:
        return None
    parted = np.flatnonzero(model.separated)
    slices = np.flatnonzero(~model.separated)
    if not len(slices):
        return "Every cluster is parted from the others by a gap."
    if not len(parted):
        return "No cluster is parted from all the others by a gap: each is a slice of a cloud."
    # A slice shares its cloud with another, so there are always several.
    noun = "Cluster" if len(parted) == 1 else "Clusters"
    verb = "is" if len(parted) == 1 else "are"
    return (
        f"{noun} {_numbered(parted)} {verb} parted from the others by a gap; "
        f"{_numbered(slices)} are slices of a cloud."
    )


def _numbered(clusters: Array) -> str:
    return listing([str(cluster) for cluster in clusters], MOST_NUMBERED)


def _listed(numbers: int | list[int]) -> str:
    return ", ".join(str(number) for number in np.atleast_1d(numbers))


def with_tree(model: Model) -> MergedModel:
    """The model itself, if it has a tree. Any other is refused."""
    if not isinstance(model, MergedModel) or model.tree is None:
        raise no_tree_to_cut()
    return model
