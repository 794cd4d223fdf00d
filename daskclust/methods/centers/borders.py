"""The grouping of centres into regions of about one size, whose borders part few neighbours.

Each centre is linked to its nearest neighbours, and gets a random place. Averaging the places among
neighbours again and again draws together the centres that are well linked. The places are then cut
in two, and each half again, until there are enough regions.
"""

import numpy as np
from scipy.sparse import csr_array

from daskclust.maths.axes import long_axis
from daskclust.maths.records import Array
from daskclust.methods.nearest import nearest_among

# Each centre is linked to this many others.
N_NEIGHBOURS = 10
# A link has this weight in the place of 1 if a border of the last round crossed it.
PARTED_WEIGHT = 8.0
# The places have this many dimensions.
N_DIMENSIONS = 48
# They are averaged this many times.
N_SMOOTHINGS = 12
# Each cut in two is improved by this many steps of 2-means.
BISECTION_STEPS = 4


def regions_of(
    centers: Array, sizes: Array, count: int, before: Array | None, rng: np.random.Generator
) -> Array:
    """Return the region of each centre, of at most `count` regions.

    `sizes` are the weights of the centres' rows. Neighbours that the regions `before` parted tend
    to come together.
    """
    places = _smoothed_places(_links(centers, before), rng)
    # A little weight for every centre keeps a group of empty ones from weighing nothing.
    return _divide(places, sizes + 1e-6 * sizes.mean(), count, rng)


def _links(centers: Array, old_regions: Array | None) -> csr_array:
    """Return the symmetric matrix of the weights of the links between neighbours."""
    k = len(centers)
    # Each centre is among its own nearest.
    nearest = nearest_among(centers, centers, min(N_NEIGHBOURS + 1, k))[0]
    sources = np.arange(k).repeat(nearest.shape[1])
    targets = nearest.ravel()
    weights = np.ones(len(sources))
    if old_regions is not None:
        weights[old_regions[sources] != old_regions[targets]] = PARTED_WEIGHT
    both_ways = (np.concatenate([sources, targets]), np.concatenate([targets, sources]))
    return csr_array((np.tile(weights, 2), both_ways), (k, k))


def _smoothed_places(links: csr_array, rng: np.random.Generator) -> Array:
    """Return a unit vector for each centre. Those of well linked centres are alike."""
    places = rng.normal(size=(links.shape[0], N_DIMENSIONS))
    degrees = links.sum(axis=1)[:, None]
    for _ in range(N_SMOOTHINGS):
        places = links @ places / degrees
    places -= places.mean(axis=0)
    places /= np.linalg.norm(places, axis=1, keepdims=True).clip(1e-300)
    return places


def _divide(places: Array, sizes: Array, count: int, rng: np.random.Generator) -> Array:
    """Number the places by region, from 0, for up to `count` regions of about one size."""
    if count < 2 or len(places) < 2:
        return np.zeros(len(places), int)
    n_low_regions = count // 2
    low, high = _bisect(places, sizes, n_low_regions / count, rng)
    low_regions = _divide(places[low], sizes[low], n_low_regions, rng)
    high_regions = _divide(places[high], sizes[high], count - n_low_regions, rng)
    regions = np.empty(len(places), int)
    regions[low] = low_regions
    regions[high] = low_regions.max() + 1 + high_regions
    return regions


def _bisect(
    places: Array, sizes: Array, low_share: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return the positions on either side of a plane, with the share `low_share` on the first."""
    centred = places - np.average(places, axis=0, weights=sizes)
    axis = long_axis(centred, rng.standard_normal((places.shape[1],)), 3)
    for _ in range(BISECTION_STEPS):
        order = np.argsort(centred @ axis, kind="stable")
        n_low = int(np.searchsorted(sizes[order].cumsum(), low_share * sizes.sum()))
        n_low = min(max(n_low, 1), len(order) - 1)  # Neither side may be empty.
        low, high = np.split(order, [n_low])
        axis = centred[high].mean(axis=0) - centred[low].mean(axis=0)
    return low, high
