"""`daskclust update`."""

from typing import TYPE_CHECKING, Annotated

from daskclust.cli.files import REPORT, checked_destination
from daskclust.cli.flags.computing import Computing
from daskclust.cli.flags.reading import Inputs, Reading
from daskclust.cli.flags.shared import Json, Missing, ModelFile, Overwrite, Weights, option
from daskclust.cli.flags.values import storage_options
from daskclust.cli.wording import with_commands, with_flags
from daskclust.io.credentials import printable, redacted

if TYPE_CHECKING:
    from daskclust.execution.sources import Source
    from daskclust.explain.notes import Note
    from daskclust.model.model import Model

EXAMPLES = ["update out/model.json february.parquet --report changes"]

Force = Annotated[bool, option("Model", "Take the batch in even if it has drifted far.", "--force")]
ReportFolder = Annotated[
    str | None,
    option(
        "Output",
        "Write report.html, on what moved, into this folder. It costs one more pass.",
        "--report",
        "-o",
        metavar="DIR",
    ),
]


def run(
    *,
    model_file: ModelFile,
    inputs: Inputs,
    missing: Missing = None,
    weights: Weights = None,
    force: Force = False,
    report: ReportFolder = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    reading: Reading,
    computing: Computing,
) -> None:
    """Take a new batch of rows into a saved model, without the old rows.

    MODEL is replaced, whole or not at all. A batch that has drifted far is refused.
    """
    from daskclust.cli import display
    from daskclust.cli.models import for_new_rows, locked_model_file, weights_column
    from daskclust.cli.opening import InputRequest, open_input
    from daskclust.cli.results import write_changes
    from daskclust.explain.digest import digest_of, sample_size
    from daskclust.explain.shift import digest_drift_notes, update_drift_notes
    from daskclust.inputs.predicting import rows_for
    from daskclust.pipeline.first_rows import few_rows_doubt, rests_on_few_rows
    from daskclust.pipeline.update import require_sums, updated

    with locked_model_file(model_file, reading.storage_option) as stored:
        require_sums(stored.model)
        read_paths = [*inputs, stored.path]
        all_paths = [*read_paths, report or "", reading.temp_dir or ""]
        storage = storage_options(reading.storage_option, all_paths)
        if report:
            destination = checked_destination(report, [REPORT], read_paths, overwrite, storage)

        request = InputRequest(inputs, reading, stored.model, weights_column(weights, stored.model))
        with open_input(request, computing, storage) as batch:
            before = for_new_rows(stored.model, missing, batch.source.feature_dim)
            rows = rows_for(before, batch.source.data)
            if not force:
                with display.bar("Checking the batch"):
                    _refuse_far_drift(before, rows, batch.source.data)
            with display.fitting(verbose=False):
                after = updated(before, rows, batch.weights)
            notes = update_drift_notes(before, after, rows)
            # The report needs a pass of its own. So do the notes on a model from before release
            # 0.3.0, which keeps no reference sample, and any that a wild value may have caused.
            may_be_wild = bool(notes) and before.schema.wild_values is not None
            digest = None
            if report or not after.reference or may_be_wild:
                digest = digest_of(before, batch.source.data, sample_size(before))

        if digest is not None:
            notes = digest_drift_notes(before, digest, is_update=True)
            # The report is written before the model, so that a command which fails can be run
            # again without counting rows twice.
            if report:
                input_names = [redacted(path) for path in inputs]
                with destination.publishing([REPORT]) as staging:
                    write_changes(staging, input_names, before, digest, notes)

        # The way in which this batch was read does not become the model's.
        after = after.reading(stored.model.parameters.missing, stored.model.parameters.feature_dim)
        stored.replace_with(after, storage)
    if rests_on_few_rows(before):
        notes = [few_rows_doubt(before), *notes]
    _print_update(before, after, notes, redacted(stored.path), as_json)


def _refuse_far_drift(model: "Model", rows: "Source", data: object) -> None:
    """Raise, with the columns that have moved, if the `rows` of `data` have drifted far."""
    from daskclust.explain.digest import digest_of, sample_size
    from daskclust.explain.far_drift import far_drift
    from daskclust.explain.shift import digest_moved_columns

    evidence = far_drift(model, rows)
    if evidence is None:
        return
    digest = digest_of(model, data, sample_size(model))
    sentences = [
        f"The batch has drifted far, so the model was left as it is: {evidence}",
        *digest_moved_columns(model, digest),
        "Name a code for missing cells with --na-values, follow a real change with "
        "`fit --init`, or take the batch as it is with --force.",
    ]
    raise ValueError(" ".join(sentences))


def _print_update(
    before: "Model", model: "Model", notes: list["Note"], path: str, as_json: bool
) -> None:
    from daskclust.cli import display
    from daskclust.explain.advice import summary
    from daskclust.explain.summary import print_summary

    if as_json:
        display.print_json(summary(model) | {"notes": [*model.findings, *notes], "output": path})
        return
    print_summary(model, spell=with_commands(path))
    for note in notes:
        print(printable(with_flags(note)))
    n_taken = model.counts.n_fitted - before.counts.n_fitted
    n_skipped = model.counts.n_skipped - before.counts.n_skipped
    if n_taken and not notes:
        print("No drift was found.")
    skipped = f", and skipped {n_skipped:,} that could not be used" if n_skipped else ""
    print(
        f"Took {n_taken:,} rows into {printable(path)}{skipped}. "
        "Any labels or report beside it are still the earlier fit's."
    )
