"""Decide what is done with each column."""

from dataclasses import replace

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.execution.sources import Source
from daskclust.families.base import Family
from daskclust.fit.scaling import robust_spreads, units_differ
from daskclust.maths.records import Array
from daskclust.model.parameters import Parameters
from daskclust.model.schema import Schema
from daskclust.model.transforms import Transforms
from daskclust.steps.data import PILOT_ROWS, FitData


def bare_schema(source: Source, parameters: Parameters) -> Schema:
    """What is known of the columns before the scan."""
    names, p = source.names, source.layout.n_columns
    transforms, cosine = Transforms.of(parameters.transforms, names, p), parameters.metric == "cosine"
    return Schema(
        names,
        p,
        transforms,
        cosine,
        left_out=dict(source.left_out),
        array=source.array_name,
        reading=dict(source.reading),
    )


def choose_schema(schema: Schema, data: FitData, family: Family, scale: str | None) -> Schema:
    """`schema`, with the units that `scale` asks for, and without the constant columns if they would do harm."""
    values = data.scanned.constants
    constants = {int(a): float(values[a]) for a in np.flatnonzero(~np.isnan(values))}
    drops = family.constrains_columns and family.p - len(constants) >= family.fewest_columns
    return replace(schema, scale=_units(data, scale), constants=constants if drops else {})


def on_rows(schema: Schema, data: FitData, parameters: Parameters) -> tuple[FitData, Family]:
    """The data and the family of the fit, on the schema's rows."""
    if narrowing := schema.narrowing(parameters.missing):
        data = data.mapped(narrowing, data.scanned.missing_shares[schema.varying])
    family, shares = parameters.family(schema.units).on_columns(schema.varying), data.scanned.missing_shares
    return data, replace(family, missing_shares=shares) if shares.any() else family


def _units(data: FitData, scale: str | None) -> Array | None:
    if scale is None or (scale == "auto" and not units_differ(data.pilot)):
        return None
    spreads = (
        data.scanned.deviations if scale == "standard" else robust_spreads(data.pilot.thinned(PILOT_ROWS))
    )
    if not (spreads < 1e150).all():
        problem = "A column's standard deviation overflows float64. Use "
        raise ValueError(Message(problem, Parameter("scale", "robust"), "."))
    return np.where(spreads > 0, spreads, 1.0)  # a column with no spread is left as it is
