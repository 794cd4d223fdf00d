"""A fit, from the first read to the model."""

from daskclust.execution.sources import Source
from daskclust.model.model import Model
from daskclust.model.parameters import Parameters
from daskclust.model.schema import Schema
from daskclust.pipeline.given import Init
from daskclust.pipeline.job import Job, Path, Weights, open_job
from daskclust.pipeline.merged import fit_merged
from daskclust.pipeline.plan import Plan, make_plan
from daskclust.pipeline.refine import Refinement
from daskclust.pipeline.result import make_model
from daskclust.pipeline.search import search, search_overlooked_rows
from daskclust.pipeline.table import Table, choose_columns, scan


def fit(
    source: Source,
    parameters: Parameters,
    weights: Weights = None,
    init: Init = "k-means++",
    checkpoint: Path = None,
    schema: Schema | None = None,
) -> Model:
    """Fit one model.

    `init` and `checkpoint` are as for the estimators, but a fitted `init` is a `Model`. A given
    `schema` fixes the transforms, scales and categories in advance.
    """
    with open_job(source, parameters, weights, init, checkpoint, schema) as job:
        table = choose_columns(job, scan(job))
        if parameters.merges:
            return fit_merged(job, table)
        plan = make_plan(job, table)
        refinement = optimize(job, table, plan)
        return make_model(job, table, refinement)


def optimize(job: Job, table: Table, plan: Plan) -> Refinement:
    """Find an optimum of all the rows, for each k, alpha and ratio of the plan."""
    start = search(table.data, plan, job.checkpoint)
    refinement = Refinement(table.data, plan, start, job.checkpoint)
    if not refinement.resume():
        refinement.take_first_step()
        # This only does work if the pilot lacks some of the rows.
        refinement.propose(search_overlooked_rows(refinement))
    refinement.converge()
    return refinement
