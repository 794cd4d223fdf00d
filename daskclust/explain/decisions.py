"""What a fit chose, or was told, with one sentence for each topic."""

from daskclust.common.messages import Message, Parameter
from daskclust.explain.changes import changes_sentence
from daskclust.explain.influence import n_occupied
from daskclust.explain.merged import changes_of, fine_level_sentence, level_sentence
from daskclust.explain.notes import listing
from daskclust.explain.projected import axes_sentence
from daskclust.explain.roles import CONSTANT, DESCRIBES, ColumnRole, column_roles
from daskclust.explain.topics import awaits_topics
from daskclust.model.model import Model

# The line on the columns names at most this many in each of its lists.
MOST_NAMED = 4


class NamingCall(Parameter):
    """The part of a message that says how to name topics. The command line spells its own."""

    def __str__(self) -> str:
        return f"model.{self.name}(X)"


def decisions(model: Model) -> dict[str, str]:
    """The sentences by their topics. A topic is left out if there is nothing to say of it."""
    sentences = {
        "Clusters": _number_of_clusters(model),
        "Changes": changes_sentence(model),
        "Trimming": _trimming(model),
        "Columns": _columns(model),
        "Weights": _equal_weights(model),
        "Names": _names_from_text(model),
        "Levels": level_sentence(model),
        "Fine level": fine_level_sentence(model),
    }
    return {topic: sentence for topic, sentence in sentences.items() if sentence is not None}


def _number_of_clusters(model: Model) -> str | None:
    # A warm start keeps the number that the earlier model had.
    if model.parameters.n_clusters != "auto" or changes_of(model) is not None:
        return None
    return "The number of clusters was found from the data."


def _trimming(model: Model) -> str | None:
    if not model.parameters.trims:
        return None
    if model.parameters.alpha == "auto" and not model.alpha:
        return "No outliers were found."
    if model.selected:
        how = "chosen among those compared"
    elif model.parameters.alpha == "auto":
        how = "found from the data"
    else:
        how = "set, not found from the data"
    return f"The trimmed share, {100 * model.alpha:.3g}%, was {how}."


def _columns(model: Model) -> str:
    """The gist of the table of columns."""
    if model.schema.projection is not None:
        return axes_sentence(model.schema.projection)
    lines = column_roles(model)
    shaping = [line for line in lines if line.shapes_clusters]
    shaping.sort(key=lambda line: -line.influence)
    if n_occupied(model) > 1:
        shares = [f"{line.name} {line.influence:.0%}" for line in shaping]
        sentences = [f"Influence on the clusters: {listing(shares, MOST_NAMED)}."]
    else:
        sentences = [f"The fit uses {_names(shaping)}."]

    if len(model.schema.varying):
        sentences.append(_units(model, shaping))
    idle = [line for line in lines if line.role in (DESCRIBES, CONSTANT)]
    if idle:
        sentences.append(f"With no influence: {_names(idle)}.")
    return " ".join(sentences)


def _units(model: Model, shaping: list[ColumnRole]) -> str:
    """What was done to the numbers that shape the clusters."""
    schema = model.schema
    n_rescaled = int((schema.units[schema.varying] != 1).sum())
    if n_rescaled == len(schema.varying):
        scaling = "Every number is rescaled"
    elif n_rescaled:
        scaling = "Some numbers are rescaled"
    else:
        scaling = "No number is rescaled"
    transformed = [line for line in shaping if line.transform]
    if not transformed:
        return f"{scaling}."
    verb = "is" if len(transformed) == 1 else "are"
    return f"{scaling}; {_names(transformed)} {verb} transformed."


def _names(lines: list[ColumnRole]) -> str:
    return listing([line.name for line in lines], MOST_NAMED)


def _names_from_text(model: Model) -> str | None:
    column = model.text_column
    if awaits_topics(model):
        return Message(
            f"To name the new clusters by {column!r}, read the rows again: `",
            NamingCall("name_clusters"),
            "`.",
        )
    if any(model.terms.values()):
        return f"The names are the words that set each cluster apart in {column!r}."
    return None


def _equal_weights(model: Model) -> str | None:
    if not model.forced_equal_weights:
        return None
    return Message(
        "Free weights left a cluster empty, so all were given the same, as by ",
        Parameter("equal_weights", True),
        ".",
    )
