"""How thin a cluster may be, as the pilot tells it."""

import numpy as np

from daskclust.engine.data import FitData
from daskclust.methods.problem import Problem, Search

BOUNDED_SHAPE_RATIO = 100.0  # leaves room for long clusters, and too little to pay for merging two
REPEATED_SHARE = 0.03  # of the rows: a value that is rarer cannot hold a cluster that matters


def would_collapse(data: FitData, problem: Problem, search: Search) -> bool:
    """Whether a cluster would lie flat on one value of a column, unless its shape is bounded.

    A bound on the determinants leaves a cluster free to do that, and the likelihood rewards it above all else.
    """
    setting, family = problem.setting, problem.family
    rows = data.pilot_rows(setting.alpha)
    some = np.sort(rows.points(family)[:, : family.numeric.p][:: max(len(rows) // 4096, 1)], axis=0)
    span = max(int(REPEATED_SHARE * len(some)), family.fewest_rows)
    repeats = (some[span:] == some[:-span]).any(axis=0)
    if not repeats.any():
        return False
    found, kept = rows.assign(search(data, problem).models, family.hard())
    for j in range(setting.k):
        members = rows.points(family)[:, : family.numeric.p][
            (found.labels[0] == j) & (kept[0] > 0)
        ][:, repeats]
        if len(members) > family.fewest_rows and (members == members[0]).all(axis=0).any():
            return True
    return False
