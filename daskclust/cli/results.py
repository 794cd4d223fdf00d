"""Publish the files of a result: labels, model, report and selection table."""

from typing import Any

from daskclust.cli import display
from daskclust.cli.job import REPORT, SELECTION, Job
from daskclust.cli.labels import write_labels
from daskclust.cli.models import publishing_model
from daskclust.cli.wording import with_flags
from daskclust.explain.digest import Digest
from daskclust.explain.shift import shift_notes
from daskclust.io.writers import Staging
from daskclust.model.model import Model


def write_fit(
    job: Job, model: Model, selection: Any = None, with_stability: bool = False
) -> tuple[Digest, Any]:
    """Publish a fitted model with its labels, and whatever else the job lists. The input is read once.

    Returns its digest, and its clusters' stability or None.
    """
    from daskclust.metrics.resampling import rows_needed, stability_of

    with publishing_model(model, job.destination, job.files) as staging:
        if selection is not None:
            with staging.open(SELECTION) as file:
                file.write(selection.table_.to_csv(index=False).encode())
        n_needed = rows_needed(model) if with_stability else 0
        digest, stability = (
            write_labels(job, model, staging, fitted=True, least_sample=n_needed),
            None,
        )
        if with_stability:
            with display.bar("Refitting for stability", verbose=job.output.verbose):
                stability = stability_of(model, digest)
        if REPORT in job.files:
            with (
                staging.open(REPORT) as file,
                display.bar("Writing the report", verbose=job.output.verbose),
            ):
                from daskclust.report.page import render

                left_out = job.describe(model)["left_out"]
                file.write(
                    render(model, digest, job.inputs, left_out, selection, with_flags, stability)
                )
    return digest, stability


def write_prediction(job: Job, model: Model, trim: bool) -> tuple[Digest, list[Any]]:
    """Publish the labels of new rows and, if the job lists it, a report of what moved. Returns the notes too."""
    with job.destination.publishing(job.files) as staging:
        digest = write_labels(job, model, staging, trim=trim)
        notes = shift_notes(model, digest)
        if REPORT in job.files:
            write_changes(job.inputs, staging, model, digest, notes)
    return digest, notes


def write_changes(
    inputs: list[str], staging: Staging, before: Model, digest: Digest, notes: list[Any]
) -> None:
    """Write the report on how the rows of `digest` differ from those to which the model `before` was fitted."""
    from daskclust.report.changes import render_changes

    with staging.open(REPORT) as file:
        file.write(render_changes(before, digest, inputs, [with_flags(note) for note in notes]))
