"""What a fit chose, or was told, with one sentence for each topic."""

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.explain.from_text import long_tailed_columns
from daskclust.explain.merged import changes_sentence, level_sentence
from daskclust.explain.notes import quoted_columns
from daskclust.model.category import Category
from daskclust.model.model import Model

# The sentence on the scale opens with one of these, by the value of the parameter `scale`.
_SCALINGS = {
    "auto": "The columns seem to differ in units, so each was divided by its spread",
    "robust": "Each column was divided by its robust spread",
    "standard": "Each column was divided by its standard deviation",
    None: "Each column was divided by its unit in the earlier model",
}


def decisions(model: Model) -> dict[str, str]:
    """The sentences by their topics. A topic is left out if there is nothing to say of it."""
    sentences = {
        "Clusters": level_sentence(model),
        "Changes": changes_sentence(model),
        "Trimming": _trimming(model),
        "Scale": _scale(model),
        "Categories": _categories(model),
        "Unrelated": _unrelated_categories(model),
        "Transforms": _transforms(model),
        "Constant": _constant_columns(model),
        "Weights": _equal_weights(model),
    }
    return {topic: sentence for topic, sentence in sentences.items() if sentence is not None}


def _trimming(model: Model) -> str | None:
    if not model.parameters.trims:
        return None
    if model.selected:
        how = "chosen among those compared"
    elif model.parameters.alpha == "auto":
        how = "found from the data"
    else:
        how = "set, not found from the data"
    return f"The trimmed share, {100 * model.alpha:.3g}%, was {how}."


def _scale(model: Model) -> str | None:
    schema = model.schema
    if schema.scale is None:
        if model.parameters.scale == "auto" and schema.n_features > 1:
            return "The columns have similar spreads, so they were not rescaled."
        return None
    order = np.argsort(schema.scale, kind="stable")
    # A constant column keeps the unit 1, which would be no example of the scaling.
    is_rescaled = schema.scale[order] != 1
    if is_rescaled.any():
        order = order[is_rescaled]
    smallest = f"{schema.scale[order[0]]:.4g} in {schema.columns[order[0]]!r}"
    largest = f"{schema.scale[order[-1]]:.4g} in {schema.columns[order[-1]]!r}"
    return f"{_SCALINGS[model.parameters.scale]}: from {smallest} to {largest}."


def _categories(model: Model) -> str | None:
    if not model.schema.categories:
        return None
    listed = ", ".join(_with_number_of_values(category) for category in model.schema.categories)
    return Message(
        f"Categories, with their numbers of values: {listed}. To choose them, set ",
        Parameter("categorical"),
        ".",
    )


def _with_number_of_values(category: Category) -> str:
    pooling = ", rare ones pooled" if category.pooled else ""
    return f"{category.name} ({len(category.levels)}{pooling})"


def _unrelated_categories(model: Model) -> str | None:
    names = [str(category.name) for category in model.schema.categories if not category.counted]
    if not names:
        return None
    return (
        f"The fit does not use {quoted_columns(names)}: "
        "such a category is related to no other column, or only restates another."
    )


def _transforms(model: Model) -> str | None:
    names = long_tailed_columns(model.schema)
    if not names or model.parameters.transforms is not None:
        return None
    return Message(
        f"Taken on a logarithmic scale (arcsinh), for their long tails: {', '.join(names)}. ",
        "To choose, set ",
        Parameter("transforms"),
        ".",
    )


def _constant_columns(model: Model) -> str | None:
    names = [model.schema.columns[a] for a in model.schema.constants]
    if not names:
        return None
    return f"Taking no part, as they have one value in all or nearly all rows: {', '.join(names)}."


def _equal_weights(model: Model) -> str | None:
    if not model.forced_equal_weights:
        return None
    return Message(
        "Free weights left a cluster empty, so all were given the same, as by ",
        Parameter("equal_weights", True),
        ".",
    )
