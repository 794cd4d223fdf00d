"""Publish the files of a result: labels, model, report and selection table."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from daskclust.cli import display
from daskclust.cli.files import NAMED_MODEL, RASTER_FORMATS, REPORT, SELECTION, model_path_in
from daskclust.cli.job import Job
from daskclust.cli.labels import write_labels
from daskclust.cli.models import holds_report_on_new_rows, publishing_model
from daskclust.cli.wording import with_commands, with_flags
from daskclust.explain.digest import Digest
from daskclust.explain.notes import Note
from daskclust.explain.shift import digest_drift_notes
from daskclust.explain.topics import fitted_with_topics, with_topics
from daskclust.explain.totals import Totals
from daskclust.io.credentials import redacted
from daskclust.io.writers import Staging
from daskclust.maths.records import Array
from daskclust.model import saving
from daskclust.model.model import Model

if TYPE_CHECKING:
    from daskclust.pipeline.selection import Selection


@dataclass(frozen=True)
class WrittenFit:
    """A fitted model, with what was learned of it while its files were written."""

    model: Model
    digest: Digest
    stability: Array | None
    selection: "Selection | None"
    totals: Totals | None


@dataclass(frozen=True)
class WrittenPrediction:
    """A model, the digest of the rows that it labelled, and notes on how those have moved."""

    model: Model
    digest: Digest
    notes: list[Note]
    totals: Totals | None


def write_fit(
    job: Job, model: Model, selection: "Selection | None" = None, with_stability: bool = False
) -> WrittenFit:
    """Publish a fitted model with its labels, and whatever else the job lists.

    That takes one pass, after one more if a text names the clusters.
    """
    from daskclust.metrics.resampling import rows_needed, stability_of

    if job.source.texts is not None:
        with display.bar("Naming the topics", verbose=job.output.verbose):
            model = fitted_with_topics(model, job.source.texts)
    job = _writing_topics(job, model)
    with publishing_model(model, job.destination, job.files, _outdated(job)) as staging:
        if selection is not None:
            with staging.open(SELECTION) as file:
                file.write(selection.table_.to_csv(index=False).encode())

        least_sample = rows_needed(model) if with_stability else 0
        digest, totals = write_labels(job, model, staging, fitted=True, least_sample=least_sample)

        stability = None
        if with_stability:
            with display.bar("Refitting for stability", verbose=job.output.verbose):
                stability = stability_of(model, digest)

        written = WrittenFit(model, digest, stability, selection, totals)
        if REPORT in job.files:
            with display.bar("Writing the report", verbose=job.output.verbose):
                _write_report(staging, job, written)
    return written


def _outdated(job: Job) -> list[str]:
    """The report of an earlier `predict`, if --overwrite would leave it beside other labels."""
    may_be_left = job.output.overwrite and REPORT not in job.files
    return [REPORT] if may_be_left and holds_report_on_new_rows(job.destination) else []


def _writing_topics(job: Job, model: Model) -> Job:
    """The job, in which names that come from a text stand beside the labels with no flag."""
    if not any(model.terms.values()) or job.label_format in RASTER_FORMATS:
        return job
    return replace(job, output=replace(job.output, with_names=True))


def _write_report(staging: Staging, job: Job, fit: WrittenFit) -> None:
    # Matplotlib is slow to import, and --no-report does without it.
    from daskclust.report.page import render

    left_out = job.left_out(fit.model)
    spell = with_commands(model_path_in(job.output.folder))
    page = render(
        fit.model,
        fit.digest,
        job.input_names,
        left_out,
        fit.selection,
        spell,
        fit.stability,
        fit.totals,
    )
    with staging.open(REPORT) as file:
        file.write(page)


def name_new_topics(job: Job, model: Model) -> tuple[Job, Model]:
    """Name the clusters of a cut by the job's text. The job then lists the named model too.

    Other rows would give other names, so only that file can repeat these.
    """
    job = replace(job, files=[*job.files, NAMED_MODEL])
    job.destination.check(job.files)
    with display.bar("Naming the topics", verbose=job.output.verbose):
        return job, with_topics(model, job.source.texts)


def write_prediction(job: Job, model: Model, model_file: str, trim: bool) -> WrittenPrediction:
    """Publish the labels of new rows and, if the job lists it, a report on them."""
    job = _writing_topics(job, model)
    with job.destination.publishing(job.files, _outdated(job)) as staging:
        digest, totals = write_labels(job, model, staging, trim=trim)
        if NAMED_MODEL in job.files:
            with staging.local_file(NAMED_MODEL) as path:
                saving.save(model, path)
        written = WrittenPrediction(model, digest, digest_drift_notes(model, digest), totals)
        if REPORT in job.files:
            with display.bar("Writing the report", verbose=job.output.verbose):
                page = _prediction_report(job, written, model_file)
            with staging.open(REPORT) as file:
                file.write(page)
    return written


def _prediction_report(job: Job, prediction: WrittenPrediction, model_file: str) -> bytes:
    """The report on the clusters in the new rows, with a section on what moved."""
    from daskclust.report.changes import compared, render_changes
    from daskclust.report.page import render

    model = prediction.model
    digest = prediction.digest
    notes = [with_flags(note) for note in prediction.notes]
    if not len(digest.best.labels):
        # No row is in a cluster, so there is none to describe.
        return render_changes(model, digest, job.input_names, notes, prediction.totals)
    return render(
        model,
        digest,
        job.input_names,
        job.left_out(model),
        selection=None,
        spell=with_commands(redacted(model_file)),
        totals=prediction.totals,
        comparison=compared(model, digest, notes),
    )


def write_changes(
    staging: Staging, input_names: list[str], model: Model, digest: Digest, notes: list[Note]
) -> None:
    """Write the report on how the rows of `digest` differ from those that `model` was fitted to."""
    from daskclust.report.changes import render_changes

    page = render_changes(model, digest, input_names, [with_flags(note) for note in notes])
    with staging.open(REPORT) as file:
        file.write(page)
