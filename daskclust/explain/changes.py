"""What is said of a warm start: what has become of the clusters of the earlier model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.explain.merged import changes_of
from daskclust.explain.notes import Kind, Note, listing
from daskclust.model.model import Model

# These changes come only from a user who asks for other clusters than the earlier model has.
REGROUPINGS = ("split", "joined", "renumbered")


class EditCall(Parameter):
    """The part of a message that says how to merge or split. The command line spells its own."""

    def __str__(self) -> str:
        return f"model.{self.name}({self.value})"


def changes_sentence(model: Model) -> str | None:
    """What became of the clusters of the model from which this merged fit started."""
    changes = changes_of(model)
    if changes is None:
        return None
    sentences = [_earlier_clusters(model, changes)]
    sentences += [f" {_titled(model, j)} is a new group." for j in changes["new"]]
    for pair in changes["could_join"]:
        titles = listing([_titled(model, j) for j in pair])
        call = EditCall("merge", pair)
        sentences.append(Message(f" No gap parts {titles} any more. To join them: `", call, "`."))
    for j in changes["could_split"]:
        call = EditCall("split", j)
        opened = f" A gap has opened within {_titled(model, j)}."
        sentences.append(Message(opened, " To split it: `", call, "`."))
    return Message(*sentences)


def refilled_note(earlier: Model, refilled: Sequence[int]) -> Note:
    """The note on the clusters that a warm start or an update has filled with other rows."""
    titles = listing([_titled(earlier, j) for j in refilled])
    return Note.of(
        Kind.LOST_NAMES,
        f"Hardly any rows were left in the earlier model's {titles}. A cluster with such a number "
        "now holds other rows, and has a new name.",
    )


def _keeps_numbers(model: Model, changes: Mapping[str, Any]) -> bool:
    """Whether all the earlier clusters are still there, under their numbers."""
    if any(changes[kind] for kind in REGROUPINGS):
        return False
    # Release 0.3.0 could drop a cluster that was gone, or give its number to a new one.
    return all(j < model.n_clusters and j not in changes["new"] for j in changes["gone"])


def _earlier_clusters(model: Model, changes: Mapping[str, Any]) -> str:
    if _keeps_numbers(model, changes):
        emptied = [f" {_titled(model, j)} has hardly any rows left." for j in changes["gone"]]
        return "The earlier model's clusters are kept, with their numbers." + "".join(emptied)
    parts = [f"{j} is gone" for j in changes["gone"]]
    for change in changes["split"]:
        parts.append(f"{change['from']} is split into {_numbers(change['into'])}")
    for change in changes["joined"]:
        parts.append(f"{_numbers(change['from'])} are joined as {change['into']}")
    for change in changes["renumbered"]:
        parts.append(f"{change['from']} is now {change['into']}")
    return f"Of the earlier model's clusters, {'; '.join(parts)}."


def _titled(model: Model, j: int) -> str:
    return f"{model.names[j]!r} (cluster {j})" if model.names else f"cluster {j}"


def _numbers(clusters: list[int]) -> str:
    return listing([str(j) for j in clusters])


def keeps_clusters_of(model: Model, init: Model) -> bool:
    """Whether each cluster of `init` is still a cluster of `model`, which started from it.

    A merged model may have added clusters. It has split or joined some only if the user asked.
    """
    if model.clusters_are_components:
        return init.n_clusters == model.n_clusters
    if init.clusters_are_components or init.n_clusters > model.n_clusters:
        return False
    of_old_components = model.cluster_of_component[: init.components.k]
    return np.array_equal(of_old_components, init.cluster_of_component)
