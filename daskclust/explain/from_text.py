"""Facts that a model holds only in its sentences and names. No other code reads those texts."""

import re

from daskclust.explain.columns import column_titles
from daskclust.explain.phrases import value_phrases
from daskclust.model.model import Model
from daskclust.model.schema import FILL_REMARK, Schema


def long_tailed_columns(schema: Schema) -> list[str]:
    """The columns that the fit transformed because of their long tails."""
    return [name for name, remark in schema.remarks.items() if "long tail" in remark]


def fill_value_of_column(schema: Schema) -> dict[str, str]:
    """For each column that seems to have a fill value, that value as text."""
    return {
        name: remark.removeprefix(FILL_REMARK).strip()
        for name, remark in schema.remarks.items()
        if remark.startswith(FILL_REMARK)
    }


def user_names(model: Model) -> dict[int, str]:
    """By cluster, the names that the user gave: those that `generated_names` could not make."""
    titles = "|".join(re.escape(title) for title in column_titles(model))
    phrases = [rf"(very |fairly )?(high|higher|low|lower|middling) ({titles})", r"cluster \d+"]
    for category in model.schema.categories:
        phrases += [re.escape(phrase.text) for phrase in value_phrases(category)]
    any_phrase = "|".join(phrases)
    generated = re.compile(rf"({any_phrase})(, ({any_phrase}))?( \(\d+\))*")
    return {j: name for j, name in enumerate(model.names) if not generated.fullmatch(name)}
