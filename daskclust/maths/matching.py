"""Give new clusters the numbers of old ones."""

import numpy as np
from scipy.spatial.distance import cdist

from daskclust.maths.records import HUGE, Array


def matched(old: Array, new: Array) -> Array:
    """For each of the `old` centres, the position of the `new` one that takes its number."""
    # This module is slow to import, and few fits need it.
    from scipy.optimize import linear_sum_assignment

    # By the roots of the distances, one long move costs less than several short ones. So clusters
    # that have stayed in place keep their numbers.
    costs = np.sqrt(cdist(old, new).clip(max=HUGE))
    _, positions = linear_sum_assignment(costs)
    return positions
