"""Which of a model's names the user gave."""

import re

from daskclust.explain.columns import column_titles
from daskclust.explain.phrases import value_phrases
from daskclust.model.model import Model


def user_names(model: Model) -> dict[int, str]:
    """By cluster, the names that the user gave."""
    if model.named_by_user is None:
        return _user_names_of_format_3(model)
    return {j: name for j, name in enumerate(model.names) if j in model.named_by_user}


def _user_names_of_format_3(model: Model) -> dict[int, str]:
    """Those files do not say, so the user's names are those that release 0.3.0 could not make."""
    titles = "|".join(re.escape(title) for title in column_titles(model))
    phrases = [rf"(very |fairly )?(high|higher|low|lower|middling) ({titles})", r"cluster \d+"]
    for category in model.schema.categories:
        phrases += [re.escape(phrase.text) for phrase in value_phrases(category)]
    any_phrase = "|".join(phrases)
    generated = re.compile(rf"({any_phrase})(, ({any_phrase}))?( \(\d+\))*")
    return {j: name for j, name in enumerate(model.names) if not generated.fullmatch(name)}
