"""Find the column of a table that holds prose, such as the sentences that were embedded."""

import re
from collections.abc import Hashable, Iterable, Mapping
from typing import TypeVar

Name = TypeVar("Name", bound=Hashable)

# About this many of a column's cells are judged.
JUDGED_CELLS = 1000
# A column of text has more distinct cells than this, or than half of its rows.
FEWEST_TEXTS = 50
# Its cells have at least this many letters in words, on average.
FEWEST_LETTERS = 10
# Only this many characters at the start of a text are used.
LONGEST_TEXT = 500

# A word has three letters or more, in any script.
WORD = re.compile(r"[^\W\d_]{3,}")


def prose_column(cells_of_column: Mapping[Name, Iterable[object]]) -> Name | None:
    """The `longest_text` among the columns whose cells mostly have spaces, unlike keys and URLs."""
    candidates = {}
    for name, cells in cells_of_column.items():
        texts = [cell for cell in cells if isinstance(cell, str) and cell]
        if 2 * sum(" " in text for text in texts) > len(texts):
            candidates[name] = texts
    return longest_text(candidates)


def longest_text(texts_of_column: Mapping[Name, list[str]]) -> Name | None:
    """The column with the most letters, among those of phrases that seldom repeat."""
    letters_of_column = {}
    for name, texts in texts_of_column.items():
        if len(set(texts)) <= min(len(texts) / 2, FEWEST_TEXTS):
            continue
        n_letters = _mean_letters(texts)
        if n_letters >= FEWEST_LETTERS:
            letters_of_column[name] = n_letters
    return max(letters_of_column, key=lambda name: letters_of_column[name], default=None)


def _mean_letters(texts: list[str]) -> float:
    measured = texts[:: len(texts) // JUDGED_CELLS + 1]
    words = WORD.findall(" ".join(text[:LONGEST_TEXT] for text in measured))
    return sum(map(len, words)) / len(measured)
