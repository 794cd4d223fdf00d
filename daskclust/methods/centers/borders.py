"""Centres grouped into regions of about one size, whose borders part few neighbours."""

import numpy as np
from scipy.sparse import csr_array

from daskclust.maths.axes import long_axis
from daskclust.maths.records import Array
from daskclust.methods.graph.neighbours import nearest_among

NEIGHBOURS, DIMENSIONS, SMOOTHINGS = 10, 48, 12
PARTED_WEIGHT = 8.0  # of two neighbours between which the last round had a border


def regions_of(
    centers: Array, sizes: Array, count: int, before: Array | None, rng: np.random.Generator
) -> Array:
    """The region of each centre, of at most `count`. Neighbours that the regions `before` parted come together."""
    k = len(centers)
    nearest = nearest_among(centers, centers, min(NEIGHBOURS + 1, k))[0]
    own, other = np.arange(k).repeat(nearest.shape[1]), nearest.ravel()
    weights = (
        np.ones(len(own))
        if before is None
        else np.where(before[own] == before[other], 1, PARTED_WEIGHT)
    )
    links = csr_array((np.r_[weights, weights], (np.r_[own, other], np.r_[other, own])), (k, k))
    # Random places, averaged again and again among neighbours, draw together where those are well linked.
    places, totals = rng.normal(size=(k, DIMENSIONS)), links.sum(axis=1)[:, None]
    for _ in range(SMOOTHINGS):
        places = links @ places / totals
    places -= places.mean(axis=0)
    places /= np.linalg.norm(places, axis=1, keepdims=True).clip(1e-300)
    return _divided(places, sizes + 1e-6 * sizes.mean(), count, rng)


def _divided(places: Array, sizes: Array, count: int, rng: np.random.Generator) -> Array:
    if count < 2 or len(places) < 2:
        return np.zeros(len(places), int)
    centred = places - np.average(places, 0, sizes)
    share, axis = (
        (count // 2) / count,
        long_axis(centred, rng.standard_normal((places.shape[1],)), 3),
    )
    for _ in range(4):  # steps of 2-means, with the sizes of the sides held
        order = np.argsort(centred @ axis, kind="stable")
        n_low = min(
            max(int(np.searchsorted(sizes[order].cumsum(), share * sizes.sum())), 1), len(order) - 1
        )
        low, high = order[:n_low], order[n_low:]
        axis = centred[high].mean(axis=0) - centred[low].mean(axis=0)
    regions = np.empty(len(places), int)
    regions[low] = _divided(places[low], sizes[low], count // 2, rng)
    regions[high] = (
        regions[low].max() + 1 + _divided(places[high], sizes[high], count - count // 2, rng)
    )
    return regions
