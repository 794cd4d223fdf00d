"""The two stages that every fit shares: the scan of the rows, and the choice of columns."""

from dataclasses import dataclass, replace

from daskclust.columns.decide import choose_schema
from daskclust.engine.data import FitData, require_rows, scan_rows
from daskclust.engine.samples.priority import Sample
from daskclust.engine.scan import ScanOptions
from daskclust.explain.shift import COMPARED_ROWS
from daskclust.families.base import Family
from daskclust.model.schema import Schema
from daskclust.pipeline.budgets import pilot_size
from daskclust.pipeline.job import Job


@dataclass(frozen=True)
class Table:
    """The rows of a fit, once its columns are chosen."""

    schema: Schema
    # The rows as the family scores them.
    data: FitData
    family: Family
    # A few points with all their columns, from which the model's notes are made.
    sample: Sample


def scan(job: Job) -> FitData:
    """The first pass: count and check the rows, and draw the pilot."""
    parameters = job.parameters
    options = ScanOptions(
        parameters.missing,
        deviations=parameters.scale == "standard",
        seed=job.checkpoint.seed,
    )
    size = pilot_size(job.source, parameters, parameters.family(job.schema.units), job.k)
    data = scan_rows(job.passes, options, size, job.checkpoint.stage)

    n_clusters = 1 if parameters.n_clusters == "auto" else parameters.n_clusters
    require_rows(data.scanned, n_clusters, job.settings[-1].alpha)
    if parameters.n_components != "auto":
        require_rows(data.scanned, parameters.n_components, 0.0, "n_components")
    return data


def choose_columns(job: Job, data: FitData) -> Table:
    """Decide what is done with each column, and apply that to the rows."""
    parameters = job.parameters
    schema, data = choose_schema(job.schema, data, parameters, job.inherits_columns)
    sample = data.pilot.thinned(COMPARED_ROWS)

    missing_shares = data.scanned.missing_shares[schema.varying]
    to_rows, dtype = schema.narrowing(parameters.missing, data.passes.source.categories)
    if to_rows is not None:
        data = data.mapped(to_rows, missing_shares, dtype)
        data = replace(data, has_fill_values=bool(schema.fill_values))
    family = schema.family(
        parameters,
        missing_shares if missing_shares.any() else None,
        data.scanned.row_weight,
    )
    return Table(schema, data, family, sample)
