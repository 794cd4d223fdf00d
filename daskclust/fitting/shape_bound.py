"""How thin a cluster may be, as the pilot tells it."""

from dataclasses import replace

import numpy as np

from daskclust.families.gaussian import Gaussian
from daskclust.fitting.fit_data import FitData
from daskclust.fitting.start import find_start
from daskclust.maths.records import Setting

BOUNDED_SHAPE_RATIO = 100.0  # leaves room for long clusters, and too little to pay for merging two
REPEATED_SHARE = 0.03  # of the rows: a value that is rarer cannot hold a cluster that matters


def without_collapse(data: FitData, setting: Setting, family: Gaussian) -> Gaussian:
    """`family`, with a bound on each cluster's shape if a cluster would otherwise lie flat on one value of a column.

    A bound on the determinants leaves a cluster free to do that, and the likelihood rewards it above all else.
    """
    rows = data.pilot_rows(setting.alpha)
    some = np.sort(rows.filled[:: max(len(rows) // 4096, 1)], axis=0)
    span = max(int(REPEATED_SHARE * len(some)), family.fewest_rows)
    repeats = (some[span:] == some[:-span]).any(axis=0)
    if not repeats.any():
        return family
    found, kept = rows.assign(find_start(data, setting, family, None), family.hard())
    for j in range(setting.k):
        members = rows.filled[(found.labels[0] == j) & (kept[0] > 0)][:, repeats]
        if len(members) > family.fewest_rows and (members == members[0]).all(axis=0).any():
            return replace(family, max_shape_ratio=BOUNDED_SHAPE_RATIO)
    return family
