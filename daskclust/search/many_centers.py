"""The search for many centres: one start, which is improved while the sample grows.

Rows move between clusters one by one (Hartigan and Wong 1979), each trying only a short list of near centres.
Clusters that are cheap to lose are moved to split others, as in e-means (Bessa et al. 2026). Most of that is done
while a centre has only a few rows, where a move costs little and changes much.
"""

import numpy as np

from daskclust.algorithms.compressed import CompressedRows
from daskclust.families.centers import WIDE_COLUMNS
from daskclust.maths.records import Array, Setting
from daskclust.search.many_partition import NEARBY, Partition

FIRST_ROWS = 8  # for each centre, in the first stage
# For each centre. From here a stage grows faster, and tries to split only the widest clusters.
PLENTY_ROWS = 100
PUSH = 0.02  # by which a row's own cluster counts as dearer at first. It shakes rows out of shallow optima
# The share of the loss that a round on the whole sample must save, for another to follow.
WORTH_A_ROUND = 3e-3
MOST_ROUNDS = 16
SHAKE_OPTIMISM, SHAKE_PUSH = 1.2, 0.08  # what the strongest shake adds to a split's gain, and to PUSH
# Values read by all the shakes of an automatic search. In few columns they gain more, and the rest costs less.
WIDE_SHAKING, NARROW_SHAKING, MOST_SHAKES = 2**25, 2**28, 32
ROUGH_TOL = 1e-3  # from here, the next update gains less than `tol` without a last look at every centre
MOST_LOOKS, MOST_STEPS = 3, 200  # at the centres that have moved, and after each


def search_many(
    sample: CompressedRows,
    p: int,
    setting: Setting,
    spherical: bool,
    n_starts: int | None,
    tol: float,
    rng: np.random.Generator,
) -> Array | None:
    """Centres in the sample's coordinates, the largest cluster first; None if its codes cannot tell k apart."""
    k, size = setting.k, len(sample)
    if len(seeds := sample.first_distinct(k)) < k:
        return None
    partition = Partition(sample, p, seeds, setting.alpha, spherical, rng)
    n = max(FIRST_ROWS * k, seeds[-1] + 1)
    while 1.4 * n < size:
        partition.grow(int(n))
        partition.sweep(PUSH)
        for _ in range(2 if n < PLENTY_ROWS * k else 1):
            _round(partition)
        n *= 2 if n < PLENTY_ROWS * k else 3
    partition.grow(size)
    partition.sweep(PUSH)
    for _ in range(MOST_ROUNDS):
        before = partition.loss()
        _round(partition)
        if not partition.loss() < (1 - max(WORTH_A_ROUND, tol)) * before:
            break
    if not partition.is_resolved():
        return None
    n_shakes = _cheap_shakes(size, p, tol) if n_starts is None else n_starts - 1
    for left in reversed(range(n_shakes)):
        _shake(partition, left / n_shakes)
    partition.settle(10 * tol, 9, PUSH / 2)
    if tol < ROUGH_TOL and not sample.level:  # with only some of the rows, the passes must converge anyway
        _converge(partition, tol)
    partition.recompute_centers()
    return partition.centers[np.argsort(-partition.mass, kind="stable")]


def _converge(partition: Partition, tol: float) -> None:
    """Go on until a step of the fitting loop would gain well under `tol`, so that one pass confirms the result."""
    partition.list_all(thorough=True)
    before = partition.centers.copy()
    partition.settle(tol, 6)
    partition.settle(tol / 2, MOST_STEPS, foresight=False)
    for _ in range(MOST_LOOKS if partition.k > NEARBY else 0):
        partition.list_moved(before)
        if partition.settle(tol / 2, MOST_STEPS, foresight=False) < 8 * tol:
            break


def _round(partition: Partition) -> None:
    """Relocate clusters, and let the rows follow."""
    plenty = partition.n >= PLENTY_ROWS * partition.k
    if partition.relocate(partition.k // 8 if plenty else partition.k) or not plenty:
        partition.list_nearby()
    partition.sweep(PUSH)
    if partition.n < len(partition.sample):
        partition.sweep(PUSH)


def _shake(partition: Partition, strength: float) -> None:
    """A round that accepts a loss, in the hope of a better optimum beyond it. At strength 0 it accepts none."""
    partition.relocate(partition.k, 1 + SHAKE_OPTIMISM * strength)
    partition.list_nearby()
    for _ in range(4):
        partition.sweep(PUSH + SHAKE_PUSH * strength)


def _cheap_shakes(n: int, p: int, tol: float) -> int:
    """As many shakes as take so little time that nobody waits for them."""
    work = WIDE_SHAKING if p >= WIDE_COLUMNS else NARROW_SHAKING
    return min(work // (n * (p + 64)), MOST_SHAKES) if tol < ROUGH_TOL else 0
