"""Wild values in the columns that only describe. `WildValues` moves their rows; this finds them."""

import numpy as np

from daskclust.maths.records import Array
from daskclust.model.encoding import WILD
from daskclust.model.schema import Schema


def wild_distances(schema: Schema, points: Array) -> Array:
    """For each point and described column, the spreads from its middle; 0 unless that is wild."""
    wild_values = schema.wild_values
    if wild_values is None:
        return np.zeros((len(points), len(schema.described)))
    distances = wild_values.distances(points[:, wild_values.positions])
    return np.where(distances > WILD, np.nan_to_num(distances), 0.0)


def unmoved_rows(schema: Schema, points: Array, rows: Array) -> Array:
    """The rows of these points, as they would be with no wild value."""
    is_moved = wild_distances(schema, points).any(axis=1)
    rows = rows.copy()
    rows[is_moved, : len(schema.varying)] = points[is_moved][:, schema.varying]
    return rows
