"""Give new clusters the numbers of old ones."""

import numpy as np
from scipy.spatial.distance import cdist

from daskclust.maths.records import HUGE, Array


def matched(old: Array, new: Array) -> Array:
    """For each of the `old` centres, the position of the `new` one that takes its number."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and rarely needed

    # By the roots of the distances, one long move costs less than several short ones. So clusters that have stayed
    # in place keep their numbers.
    return linear_sum_assignment(np.sqrt(cdist(old, new).clip(max=HUGE)))[1]
