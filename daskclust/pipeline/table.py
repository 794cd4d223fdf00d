"""The two stages that every fit shares: the scan of the rows, and the choice of columns."""

from dataclasses import dataclass, replace

from daskclust.columns.decide import decide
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
    # The pilot with all its columns, if some of those only describe the clusters.
    points: Sample | None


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
    schema, data = decide(job.schema, data, parameters, job.inherits_columns)
    sample = data.pilot.thinned(COMPARED_ROWS)
    points = data.pilot if schema.described else None

    missing_shares = data.scanned.missing_shares[schema.varying]
    to_rows = schema.to_rows(parameters.missing, job.source.categories, parameters.may_trim)
    if to_rows is not None:
        data = data.mapped(to_rows, missing_shares, to_rows.dtype)
        data = replace(data, has_fill_values=bool(to_rows.fills))
    may_be_missing = missing_shares.any() or schema.missing_codes
    family = schema.family(
        parameters, missing_shares if may_be_missing else None, data.scanned.row_weight
    )
    return Table(schema, data, family, sample, points)
