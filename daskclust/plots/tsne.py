"""Places in the plane at which points lie beside their nearest neighbours.

This is t-SNE (van der Maaten and Hinton 2008), with equal weights on each point's nearest
neighbours. With the similarity w = 1 / (1 + d²) of two places at the distance d, neighbours pull
each other with a force proportional to w·d, and all the points push each other with w²·d / Σw.
"""

import numpy as np
from scipy import sparse

from daskclust.maths.records import Array
from daskclust.plots.plane import principal_directions

# Each point is tied to this many others.
N_NEIGHBOURS = 15
# The layout takes this many steps of gradient descent.
N_STEPS = 160
# In the first third of them the pull is exaggerated this much, so that groups form.
EARLY_EXAGGERATION = 8
# Afterwards it is exaggerated this much, which keeps the groups apart.
LATE_EXAGGERATION = 1.5
# A point keeps this share of its velocity from one step to the next.
MOMENTUM = 0.8


def layout(points: Array) -> Array:
    """The place of each point in the plane. The same points always get the same places."""
    n_points = len(points)
    rng = np.random.default_rng(0)
    places = _first_places(points, rng)
    n_neighbours = min(N_NEIGHBOURS, n_points - 1)
    if not n_neighbours:
        return places

    # An edge runs from each point to each of its neighbours.
    tails = np.repeat(np.arange(n_points), n_neighbours)
    heads = _nearest_neighbours(points, n_neighbours, rng).ravel()
    incidence = _incidence(tails, heads)
    velocity = np.zeros((n_points, 2))
    for step in range(N_STEPS):
        pull = _pull(places.take(tails, axis=0) - places.take(heads, axis=0), incidence)
        push = _push(places)
        exaggeration = EARLY_EXAGGERATION if step < N_STEPS // 3 else LATE_EXAGGERATION
        learning_rate = n_points / exaggeration
        velocity = MOMENTUM * velocity - learning_rate * (exaggeration * pull - push)
        places = places + velocity
    return places


def _first_places(points: Array, rng: np.random.Generator) -> Array:
    """The points' ranks along two principal directions, in a unit square and slightly shaken."""
    n_points, width = points.shape
    # Rows of zeros stand by, in case the points vary in fewer than two directions.
    directions = np.vstack([principal_directions(points), np.zeros((2, width))])[:2]
    ranks = (points @ directions.T).argsort(axis=0).argsort(axis=0)
    return ranks / n_points + rng.normal(size=(n_points, 2)) / 100


def _nearest_neighbours(points: Array, n_neighbours: int, rng: np.random.Generator) -> Array:
    """The positions of the points that are nearest to each point."""
    squares = (points**2).sum(axis=1)
    distances = squares[:, None] + squares - 2 * points @ points.T
    # A little noise breaks ties, so that equal points do not all choose the same neighbours.
    distances += 1e-9 * np.median(squares) * rng.random(distances.shape)
    np.fill_diagonal(distances, np.inf)
    return np.argpartition(distances, n_neighbours - 1, axis=1)[:, :n_neighbours]


def _incidence(tails: Array, heads: Array) -> sparse.csr_array:
    """The matrix of points by edges that has 1 at each edge's tail, and -1 at its head."""
    signs = np.repeat([1.0, -1.0], len(tails))
    edge_numbers = np.tile(np.arange(len(tails)), 2)
    return sparse.csr_array((signs, (np.concatenate([tails, heads]), edge_numbers)))


def _pull(edges: Array, incidence: sparse.csr_array) -> Array:
    """The gradient that draws neighbours together. `edges` are the steps between their places."""
    # NumPy sums along so short an axis many times more slowly than it adds two columns.
    squares = edges[:, 0] ** 2 + edges[:, 1] ** 2
    forces = edges / (1 + squares[:, None])
    return incidence @ forces / (2 * len(edges))


def _push(places: Array) -> Array:
    """The force that drives all the places apart. Its n × n matrix is float32, for speed."""
    ones = np.ones(len(places))
    squares = (places**2).sum(axis=1)
    # One product of matrices gives 1 + |x - y|² = -2 x·y + (|x|² + 1) + |y|² for every pair.
    left = np.column_stack([places, squares + 1, ones]).astype(np.float32)
    right = np.column_stack([-2 * places, ones, squares]).T.astype(np.float32)
    similarities = left @ right
    np.reciprocal(similarities, out=similarities)
    # Each place has the similarity 1 with itself, which does not count.
    total = similarities.sum() - len(places)

    # The force on x is Σ w² (x - y) = x Σ w² - Σ w² y, and one more product gives both sums.
    weights = np.square(similarities, out=similarities)
    sums = weights @ np.column_stack([places, ones]).astype(np.float32)
    return (places * sums[:, 2:] - sums[:, :2]) / total
