"""The levels of each category: its spellings, its rare values, and the dummies that spell it."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from daskclust.execution.categories import cleaned, key_of
from daskclust.maths.records import Array
from daskclust.model.category import Category, Column

# A value in less than this share of the rows is pooled with the other rare ones.
RARE = 0.005
# At most this many values have levels of their own.
MOST_LEVELS = 64
# A value that fewer rows share might name a person, and is not stored.
FEWEST_SHARING = 5
# The level of the rows in which none of a category's dummies is true.
NO_DUMMY = "(none)"

# These are pairs of a value and the number of rows that have it.
Counts = Sequence[tuple[Any, float]]


def category_of(column: Column, counts: Counts, is_named: bool) -> Category | None:
    """The category whose values have these counts; None if most rows have a rare value.

    If the user has named it as one, a small table's values count even where few rows share them.
    """
    folds_case = _folds_case(counts)
    spellings = _spellings(counts, folds_case)
    totals = Counter({key: spelled.total() for key, spelled in spellings.items()})
    common, rare = _common_and_rare(totals, is_named)
    n_rare = sum(totals[key] for key in rare)
    if not common or n_rare > totals.total() / 2:
        return None

    def shown(key: float) -> Any:
        commonest = spellings[key].most_common(1)[0][0]
        return commonest.strip() if folds_case and isinstance(commonest, str) else commonest

    level_counts = [totals[key] for key in common]
    if rare:
        level_counts.append(n_rare)
    level_of = {key: level for level, key in enumerate(common)}
    return Category(
        column.name,
        column.feature,
        values=[shown(key) for key in common],
        pooled=[shown(key) for key in rare if totals[key] >= FEWEST_SHARING],
        shares=[count / totals.total() for count in level_counts],
        pools_unlisted=any(totals[key] < FEWEST_SHARING for key in rare),
        folds_case=folds_case,
        spellings={
            spelling: level_of.get(key, len(common))
            for key in spellings
            for spelling in spellings[key]
            if folds_case
        },
    )


def _folds_case(counts: Counts) -> bool:
    """Whether values that differ only by their case count as one."""
    has_text = any(isinstance(value, str) for value, _ in counts)
    # A column whose values differ only by case, as genotypes do, means that difference.
    return has_text and len({key_of(cleaned(value)) for value, _ in counts}) > 1


def _spellings(counts: Counts, folds_case: bool) -> dict[float, Any]:
    """For the key of each value, in the order of the values, a `Counter` of its spellings."""
    spellings = defaultdict[float, Any](Counter)
    for value, count in sorted(counts, key=lambda pair: _order(pair[0])):
        spellings[key_of(cleaned(value) if folds_case else value)][value] += count
    return spellings


def _common_and_rare(totals: Counter[float], is_named: bool) -> tuple[list[float], list[float]]:
    """The keys that get levels of their own, and those that are pooled. Both keep their order."""
    least = max(RARE * totals.total(), 0 if is_named else FEWEST_SHARING)
    common = {key for key, count in totals.most_common(MOST_LEVELS) if count >= least}
    return [key for key in totals if key in common], [key for key in totals if key not in common]


def join_dummies(categories: list[Category], keys: Sequence[Array]) -> list[Category]:
    """Make one category of flags that are never true together. `keys` has each one's column."""
    groups: list[list[int]] = []
    for position, category in enumerate(categories):
        if category.has_pool or {key_of(value) for value in category.values} != {0, 1}:
            continue
        is_true = keys[position] == 1
        # Dummies mostly stand side by side, so the latest group is tried first.
        for group in reversed(groups):
            if not any((keys[member][is_true] == 1).any() for member in group):
                group.append(position)
                break
        else:
            groups.append([position])

    joined = dict(enumerate(categories))
    for group in groups:
        if len(group) > 1:
            flags = [joined.pop(member) for member in group]
            joined[group[0]] = _spelled_out(flags, np.array([keys[member] for member in group]))
    return [joined[position] for position in sorted(joined)]


def _spelled_out(flags: list[Category], keys: Array) -> Category:
    """The category of some dummies. From port_a and port_b come "port" and the values a and b."""
    names = [str(flag.name) for flag in flags]
    prefix = os.path.commonprefix(names)  # noqa: RUF071 (these are no paths)
    stem = prefix[: max(prefix.rfind(separator) for separator in "_=. ") + 1]
    values = [name.removeprefix(stem) for name in names]
    counts = np.count_nonzero(keys == 1, axis=1).clip(1).tolist()
    n_none = int(np.count_nonzero((keys == 0).all(axis=0)))
    if n_none:
        values.append(NO_DUMMY)
        counts.append(n_none)
    return replace(
        flags[0],
        name=stem[:-1] or " / ".join(names),
        feature=None,
        values=values,
        shares=[count / sum(counts) for count in counts],
        folds_case=False,
        dummies=tuple(Column(flag.name, flag.feature) for flag in flags),
        spellings={},
    )


def _order(value: Any) -> tuple[bool, Any, str]:
    """Numbers come before text, and the spellings of one word stand together."""
    return isinstance(value, str), cleaned(value), str(value)
