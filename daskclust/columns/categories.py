"""The levels of each category."""

from collections import defaultdict
from typing import Any

import numpy as np

from daskclust.execution.categories import key_of
from daskclust.model.schema import Category

# Values in less than this share of the rows are pooled. A column that is one value but for so few
# is constant.
RARE = 0.005
MOST_LEVELS = 64


def category_of(
    name: Any, feature: int | None, counts: list[tuple[Any, float]], lightest: float
) -> Category | None:
    """The category whose values have these weights; None if most rows have a rare value, as with
    names.

    A value that only one row has is rare too, where that row weighs `lightest`.
    """
    weights, spelled = defaultdict[float, float](float), dict[float, Any]()
    for value, weight in sorted(counts, key=lambda pair: _order(pair[0])):
        weights[key := key_of(value)] += weight
        spelled.setdefault(key, value)
    total, ranked = sum(weights.values()), sorted(weights, key=lambda key: -weights[key])
    common = {
        key
        for key in ranked[:MOST_LEVELS]
        if weights[key] >= RARE * total and weights[key] > lightest
    }
    if len(ranked) == len(common) + 1:  # one value alone needs no pooling
        common = set(ranked)
    values, pooled = ([key for key in spelled if (key in common) == own] for own in (True, False))
    shares = np.array(
        [*(weights[key] for key in values), *[sum(weights[key] for key in pooled)] * bool(pooled)]
    )
    if not values or (pooled and shares[-1] > total / 2):
        return None
    return Category(
        name,
        feature,
        [spelled[key] for key in values],
        [spelled[key] for key in pooled],
        (shares / total).tolist(),
    )


def _order(value: Any) -> tuple[bool, Any]:
    return isinstance(value, str), value
