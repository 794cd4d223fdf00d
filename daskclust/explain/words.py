"""The words and the two-word phrases that set each cluster's texts apart. Both are *terms*."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from itertools import pairwise
from math import log

from daskclust.explain.digest import Digest
from daskclust.explain.stop_words import STOP_WORDS
from daskclust.io.readers.judging.prose import WORD, longest_text

# A cluster is described by at most this many terms.
MOST_TERMS = 8
# Its name is made of this many.
NAME_TERMS = 3
# A term is used only if this many rows hold it, so that a model does not reveal any one text.
FEWEST_ROWS = 5
# A term is common in a cluster if at least this share of its rows have it.
COMMON_SHARE = 0.1


def text_column(digest: Digest) -> Hashable | None:
    """The kept column from which the clusters' typical texts are quoted."""
    return longest_text({name: cells.tolist() for name, cells in digest.members.keys.items()})


def kept_terms(digest: Digest) -> dict[int, list[str]]:
    """The `distinctive_terms` of each described cluster, if the digest has kept a text."""
    column = text_column(digest)
    if column is None:
        return {}
    return distinctive_terms(digest.members.labels.tolist(), digest.members.keys[column].tolist())


def name_from(terms: Sequence[str]) -> str:
    """The name of a cluster that has these terms."""
    return ", ".join(terms[:NAME_TERMS])


def distinctive_terms(labels: Sequence[int], texts: Sequence[str]) -> dict[int, list[str]]:
    """For each cluster, the terms that are at least twice as common as in the others.

    They are ranked by their parts of the relative entropy. Terms that are common in most clusters
    drop out, which serves for the stop words of languages other than English.
    """
    sizes = Counter(labels)
    counts_of_cluster = defaultdict[int, Counter[str]](Counter)
    for j, text in zip(labels, texts, strict=True):
        counts_of_cluster[j].update(_terms_in(text))

    totals = Counter[str]()
    for counts in counts_of_cluster.values():
        totals.update(counts)
    widespread = _widespread_terms(counts_of_cluster, sizes)

    terms_of_cluster = {}
    for j, counts in counts_of_cluster.items():
        ranked = _ranked_terms(counts, sizes[j], totals, len(labels))
        telling = [term for term in ranked if widespread.isdisjoint(term.split())]
        terms_of_cluster[j] = _without_repeats(telling, counts)
    return terms_of_cluster


def _terms_in(text: str) -> set[str]:
    """A text's words, and the pairs of them that only a space or a hyphen parts."""
    text = text.lower()
    words = [match for match in WORD.finditer(text) if match[0] not in STOP_WORDS]
    terms = {word[0] for word in words}
    for first, second in pairwise(words):
        if text[first.end() : second.start()] in (" ", "-"):
            terms.add(f"{first[0]} {second[0]}")
    return terms


def _widespread_terms(counts_of_cluster: dict[int, Counter[str]], sizes: Counter[int]) -> set[str]:
    """The terms that are common in several clusters, and in more than half of them."""
    n_clusters_with = Counter[str]()
    for j, counts in counts_of_cluster.items():
        n_clusters_with.update(term for term, n in counts.items() if n >= COMMON_SHARE * sizes[j])
    most = max(len(counts_of_cluster) / 2, 1)
    return {term for term, n_clusters in n_clusters_with.items() if n_clusters > most}


def _ranked_terms(counts: Counter[str], size: int, totals: Counter[str], n_rows: int) -> list[str]:
    """The terms that a cluster repeats at twice the share of the other clusters, the best first."""
    entropies = {}
    for term, count in counts.items():
        if count == 1 or totals[term] < FEWEST_ROWS:
            continue
        inside = count / size
        # One row is added, so that a term which no other cluster has gets a finite entropy.
        outside = (totals[term] - count + 1) / (n_rows - size + 1)
        if inside >= 2 * outside:
            entropies[term] = inside * log(inside / outside)
    return sorted(entropies, key=lambda term: (-entropies[term], term))


def _without_repeats(ranked: list[str], counts: Counter[str]) -> list[str]:
    """The best terms that share no word. A word gives way to a phrase in which it mostly stands."""
    phrase_of_word: dict[str, str] = {}
    for term in ranked:
        for word in term.split():
            if word != term and 2 * counts[term] > counts[word]:
                phrase_of_word.setdefault(word, term)

    chosen: list[str] = []
    used_stems: set[str] = set()
    for term in ranked:
        shown = phrase_of_word.get(term, term)
        # A plural says no more than its singular.
        stems = {word.removesuffix("s") for word in shown.split()}
        if used_stems.isdisjoint(stems):
            chosen.append(shown)
            used_stems |= stems
        if len(chosen) == MOST_TERMS:
            break
    return chosen
