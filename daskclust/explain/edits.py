"""Cut, split and merge a model's clusters, and carry their names over. No data is read."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import NamedTuple

import numpy as np

from daskclust.explain.merged import with_tree
from daskclust.explain.names import cluster_names, renamed
from daskclust.explain.notes import Doubt, Kind, Note, listing, plain_name
from daskclust.explain.phrases import generated_names, numbered
from daskclust.explain.user_names import user_names
from daskclust.model.checks import check_parameters
from daskclust.model.model import Model

# A sentence on an edit numbers at most this many clusters.
MOST_NUMBERED = 12


class Edited(NamedTuple):
    """A model with other clusters, and the user's names for those that it no longer has."""

    model: Model
    lost_names: list[str]


def cut_at(model: Model, n_clusters: int) -> Edited:
    """What a fit with this number of clusters would have given.

    A cluster that is neither split nor joined keeps the name that the user gave it.
    """
    merged = with_tree(model)
    check_parameters(n_clusters=n_clusters)
    asked = replace(model.parameters, n_clusters=n_clusters, n_components="auto")
    cut = replace(merged, parameters=asked).at_level(n_clusters)
    cut = replace(cut, parameters=replace(model.parameters, n_clusters=n_clusters))
    return _with_names_of(model, cut, keeps_generated=n_clusters == model.n_clusters)


def edited(
    model: Model,
    merges: Sequence[Sequence[int]] = (),
    splits: Sequence[tuple[int, int]] = (),
    names: Mapping[int, str] | None = None,
) -> Edited:
    """Merge, split and name clusters at once. Every number is that of a cluster of `model`.

    Parameters
    ----------
    model : Model
        It needs a tree only if there are merges or splits.
    merges : list of lists of int
        The clusters of each list become one.
    splits : list of pairs of int
        A cluster, and the number of its parts.
    names : dict, optional
        The name of a merged cluster may be given under any of its numbers. That of a split cluster
        goes to its largest part.
    """
    names = names or {}
    named = renamed(model, names)
    if not merges and not splits:
        return Edited(named, [])
    _check_edits(model, merges, splits)
    _check_one_name_each(merges, names)

    regrouped = with_tree(model).regrouped(merges, dict(splits))
    regrouped_with_names, lost = _with_names_of(named, regrouped, keeps_generated=True)
    numbers = new_numbers(model, regrouped)
    final = renamed(regrouped_with_names, {numbers[j][0]: name for j, name in names.items()})
    return Edited(final, [name for name in lost if name not in final.names])


def new_numbers(before: Model, after: Model) -> list[list[int]]:
    """For each cluster of `before`, those of `after` that have its rows, the largest part first."""
    numbers = []
    for j in range(before.n_clusters):
        is_member = before.cluster_of_component == j
        clusters = after.cluster_of_component[is_member]
        sizes = np.bincount(clusters, before.sizes[is_member])
        parts = np.unique(clusters)
        numbers.append(parts[np.argsort(-sizes[parts], kind="stable")].tolist())
    return numbers


def renumbering_sentence(numbers: list[list[int]]) -> str | None:
    """What has become of each cluster that was merged, split or given another number."""
    origins: dict[tuple[int, ...], list[int]] = {}
    for j, parts in enumerate(numbers):
        origins.setdefault(tuple(parts), []).append(j)
    clauses = []
    for new, old in origins.items():
        if list(new) != old:
            verb = "is" if len(old) == 1 else "are"
            clauses.append(f"{_listed(old)} {verb} now {_listed(new)}")
    if not clauses:
        return None
    return f"Of the earlier clusters, {'; '.join(clauses)}."


def lost_names(names: list[str], remedy: str) -> list[Note]:
    """What to say if these names have been lost. `remedy` is the call or flag that gives names."""
    if not names:
        return []
    quoted = ", ".join(repr(name) for name in names)
    note = Doubt.of(
        Kind.LOST_NAMES,
        f"This has split or joined {quoted}, so no cluster has such a name now. ",
        f"Name the new clusters with {remedy}.",
    )
    return [note]


def _listed(clusters: Sequence[int]) -> str:
    return listing([str(j) for j in clusters], MOST_NUMBERED)


def _check_edits(
    model: Model, merges: Sequence[Sequence[int]], splits: Sequence[tuple[int, int]]
) -> None:
    clusters = [j for members in merges for j in members]
    clusters += [j for j, _ in splits]
    _check_cluster_numbers(model, clusters)
    for members in merges:
        if len(members) < 2:
            raise ValueError(f"A merge needs two clusters or more; got {len(members)}.")
    for _, n_parts in splits:
        if not _is_whole(n_parts) or n_parts < 2:
            raise ValueError(f"A split needs a whole number of parts, from 2; got {n_parts!r}.")


def _check_cluster_numbers(model: Model, clusters: list[int]) -> None:
    for j in clusters:
        if not _is_whole(j) or not 0 <= j < model.n_clusters:
            last = model.n_clusters - 1
            raise ValueError(f"There is no cluster {j!r}. They are numbered 0 to {last}.")
    for j, count in Counter(clusters).items():
        if count > 1:
            raise ValueError(f"Cluster {j} is listed twice. It can be in one merge or one split.")


def _is_whole(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _check_one_name_each(merges: Sequence[Sequence[int]], names: Mapping[int, str]) -> None:
    for members in merges:
        if len({names[j] for j in members if j in names}) > 1:
            raise ValueError(f"Clusters {_listed(members)} become one, so give them one name.")


def _with_names_of(before: Model, after: Model, keeps_generated: bool) -> Edited:
    """`after` with names. An unchanged cluster keeps a name from the user or from its texts."""
    of_user = user_names(before)
    kept = {}
    named_by_user = set()
    terms = {}
    lost = []
    for j, name in enumerate(cluster_names(before)):
        successor = _same_cluster(before, j, after)
        if successor is None:
            if j in of_user:
                lost.append(name)
            continue
        if j in before.terms:
            terms[successor] = before.terms[j]
        if j in of_user:
            kept[successor] = name
            named_by_user.add(successor)
        elif keeps_generated or before.terms.get(j):
            kept[successor] = _renumbered(name, j, successor)

    names = generated_names(after)
    for j, name in enumerate(names):
        if j in kept:
            names[j] = kept[j]
        elif name in kept.values():
            names[j] = numbered(name, j)
    after = replace(after, names=tuple(names), named_by_user=frozenset(named_by_user), terms=terms)
    return Edited(after, lost)


def _renumbered(generated: str, old: int, new: int) -> str:
    """A generated name may hold its cluster's number, which must stay true."""
    if generated == plain_name(old):
        return plain_name(new)
    stem = generated.removesuffix(numbered("", old))
    return generated if stem == generated else numbered(stem, new)


def _same_cluster(before: Model, j: int, after: Model) -> int | None:
    """The cluster of `after` that has exactly the components of cluster j, if any has."""
    is_member = before.cluster_of_component == j
    candidate = int(after.cluster_of_component[is_member][0])
    is_same = np.array_equal(is_member, after.cluster_of_component == candidate)
    return candidate if is_same else None
