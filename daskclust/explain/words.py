"""The words that set each cluster's kept text apart."""

import re
from collections import Counter, defaultdict
from math import log
from typing import Any

import numpy as np

from daskclust.explain.digest import Digest

MOST_WORDS = 8
COMMON = 0.1  # of a cluster's rows
_STOP_WORDS = re.compile(
    "the|and|for|but|not|that|this|with|from|into|are|was|were|has|have|had|will|would|can|been|its|you|your|they"
    "|their|there|which|what|when|than|also"
)
_WORD = re.compile(r"[^\W\d_]{3,}")


def text_column(digest: Digest) -> Any:
    """The kept column with the most letters, if its cells are phrases that seldom repeat; else None."""
    letters = {
        name: np.mean(
            [sum(map(len, _WORD.findall(cell))) for cell in cells[:: len(cells) // 200 + 1]]
        )
        for name, cells in digest.members.keys.items()
        if cells.nunique() > min(len(cells) / 2, 50)
    }
    return max(
        (name for name in letters if letters[name] >= 10), key=letters.__getitem__, default=None
    )


def distinctive_words(digest: Digest) -> dict[int, list[str]]:
    """For each described cluster, the words that are in a share of its rows at least twice that of the others.

    They are ranked by their terms in the relative entropy. Words that are common in most clusters drop out, which
    serves for the stop words of languages other than English.
    """
    if (column := text_column(digest)) is None:
        return {}
    labels, counts = digest.members.labels.tolist(), defaultdict[int, Counter[str]](Counter)
    for j, text in zip(labels, digest.members.keys[column], strict=True):
        counts[j].update(set(_WORD.findall(text.lower())))
    sizes, totals, found = Counter(labels), Counter[str](), {}
    users = Counter[str]()
    for j, own in counts.items():
        totals.update(own)
        users.update(word for word, n in own.items() if n >= COMMON * sizes[j])
    for j, own in counts.items():
        terms = {}
        for word, n in own.items():
            inside, outside = n / sizes[j], (totals[word] - n + 1) / (len(labels) - sizes[j] + 1)
            is_distinct = n > 1 and inside >= 2 * outside and users[word] <= max(len(counts) / 2, 1)
            if is_distinct and not _STOP_WORDS.fullmatch(word):
                terms[word] = inside * log(inside / outside)
        found[j] = sorted(terms, key=lambda word: (-terms[word], word))[:MOST_WORDS]
    return found
