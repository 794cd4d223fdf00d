"""The words that set each cluster's kept text apart."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable
from math import log
from typing import TYPE_CHECKING

import numpy as np

from daskclust.explain.digest import Digest

if TYPE_CHECKING:
    import pandas as pd

# A cluster is described by at most this many words.
MOST_WORDS = 8
# A word is common in a cluster if at least this share of its rows have it.
COMMON_SHARE = 0.1
# A column of text has more distinct cells than this, or than half of its rows.
FEWEST_TEXTS = 50
# Its cells have at least this many letters in words, on average.
FEWEST_LETTERS = 10
# That average is taken over about this many cells.
MEASURED_CELLS = 200

# A word has three letters or more, in any script.
_WORD = re.compile(r"[^\W\d_]{3,}")
# These English words say nothing of a topic.
_STOP_WORDS = re.compile(
    "the|and|for|but|not|that|this|with|from|into|are|was|were|has|have|had|will|would|can|been"
    "|its|you|your|they|their|there|which|what|when|than|also"
)


def text_column(digest: Digest) -> Hashable | None:
    """The kept column with the most letters, among those of phrases that seldom repeat."""
    letters_of_column = {}
    for name, cells in digest.members.keys.items():
        if cells.nunique() <= min(len(cells) / 2, FEWEST_TEXTS):
            continue
        n_letters = _mean_letters(cells)
        if n_letters >= FEWEST_LETTERS:
            letters_of_column[name] = n_letters
    return max(letters_of_column, key=lambda name: letters_of_column[name], default=None)


def distinctive_words(digest: Digest) -> dict[int, list[str]]:
    """For each described cluster, the words that are at least twice as common as in the others.

    They are ranked by their terms in the relative entropy. Words that are common in most clusters
    drop out, which serves for the stop words of languages other than English.
    """
    column = text_column(digest)
    if column is None:
        return {}
    labels = digest.members.labels.tolist()
    sizes = Counter(labels)
    counts_of_cluster = defaultdict[int, Counter[str]](Counter)
    for j, text in zip(labels, digest.members.keys[column], strict=True):
        # A word counts once for each row that has it.
        counts_of_cluster[j].update(set(_WORD.findall(text.lower())))

    totals = Counter[str]()
    for counts in counts_of_cluster.values():
        totals.update(counts)
    widespread = _widespread_words(counts_of_cluster, sizes)

    words_of_cluster = {}
    for j, counts in counts_of_cluster.items():
        terms = _entropy_terms(counts, sizes[j], totals, len(labels))
        words = [w for w in terms if w not in widespread and not _STOP_WORDS.fullmatch(w)]
        words_of_cluster[j] = _by_falling_term(words, terms)[:MOST_WORDS]
    return words_of_cluster


def _mean_letters(cells: "pd.Series") -> float:
    stride = len(cells) // MEASURED_CELLS + 1
    return float(np.mean([len("".join(_WORD.findall(cell))) for cell in cells[::stride]]))


def _widespread_words(counts_of_cluster: dict[int, Counter[str]], sizes: Counter[int]) -> set[str]:
    """The words that are common in several clusters, and in more than half of them."""
    n_clusters_with = Counter[str]()
    for j, counts in counts_of_cluster.items():
        n_clusters_with.update(word for word, n in counts.items() if n >= COMMON_SHARE * sizes[j])
    most = max(len(counts_of_cluster) / 2, 1)
    return {word for word, n_clusters in n_clusters_with.items() if n_clusters > most}


def _entropy_terms(
    counts: Counter[str], size: int, totals: Counter[str], n_rows: int
) -> dict[str, float]:
    """The term of each word that a cluster repeats, at twice the share of the other clusters."""
    terms = {}
    for word, count in counts.items():
        inside = count / size
        # One row is added, so that a word which no other cluster has gets a finite term.
        outside = (totals[word] - count + 1) / (n_rows - size + 1)
        if count > 1 and inside >= 2 * outside:
            terms[word] = inside * log(inside / outside)
    return terms


def _by_falling_term(words: list[str], terms: dict[str, float]) -> list[str]:
    return sorted(words, key=lambda word: (-terms[word], word))
