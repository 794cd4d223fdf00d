"""`daskclust update`."""

from typing import Annotated

from daskclust.cli import display
from daskclust.cli.job import REPORT, checked_destination, open_input
from daskclust.cli.options import Computing, Json, Missing, ModelFile, Overwrite, Weights, option
from daskclust.cli.parsing import storage_options
from daskclust.cli.reading import Inputs, Reading
from daskclust.cli.wording import with_flags
from daskclust.inputs.predicting import rows_for
from daskclust.io.credentials import printable, redacted


def update(
    *,
    model_file: ModelFile,
    inputs: Inputs,
    missing: Missing = None,
    weights: Weights = None,
    report: Annotated[
        str | None,
        option(
            "Output", "Write report.html, on what moved, here.", "--report", "-o", metavar="DIR"
        ),
    ] = None,
    overwrite: Overwrite = False,
    json: Json = False,
    reading: Reading,
    computing: Computing,
) -> None:
    """Take a new batch of rows into a saved model, without the old rows. MODEL is replaced, whole or not at all."""
    from daskclust.cli.models import for_new_rows, load_model, model_path
    from daskclust.cli.results import write_changes
    from daskclust.explain.advice import summary
    from daskclust.explain.digest import digest_of, sample_size
    from daskclust.explain.shift import shift_notes, update_notes
    from daskclust.explain.summary import print_summary
    from daskclust.model import saving
    from daskclust.pipeline.update import updated

    (stored, document), path = (
        load_model(model_file, reading.storage_option),
        model_path(model_file),
    )
    extra = {
        name: document[name] for name in sorted(document.keys() - saving.document(stored).keys())
    }
    options = storage_options(
        reading.storage_option, [*inputs, path, report or "", reading.temp_dir or ""]
    )
    if report:
        destination = checked_destination(report, overwrite, options, [*inputs, path], [REPORT])
    with open_input(inputs, reading, computing, options, stored, weights) as (source, row_weights):
        before = for_new_rows(stored, missing, source.feature_dim)
        with display.fitting(False):
            model = updated(before, rows := rows_for(before, source.data), row_weights)
        # The page needs a pass of its own, as does a model from before release 0.3.0, which has no reference.
        needs_digest = report or not model.reference
        digest = digest_of(before, source.data, sample_size(before)) if needs_digest else None
    notes = (
        shift_notes(before, digest, is_update=True) if digest else update_notes(before, model, rows)
    )
    # The page comes before the model, so that a command which fails can be run again without counting rows twice.
    if report and digest:
        with destination.publishing([REPORT]) as staging:
            write_changes([redacted(each) for each in inputs], staging, before, digest, notes)
    model = model.reading(stored.parameters.missing, stored.parameters.feature_dim)
    saving.save(model, path, options if "://" in path else None, extra)
    if json:
        return display.print_json(summary(model) | {"notes": notes, "output": redacted(path)})
    print_summary(model, spell=with_flags)
    n_rows = model.counts.n_rows - stored.counts.n_rows
    done = f"Took {n_rows:,} rows into {redacted(path)}. Any labels or report beside it are still the earlier fit's."
    drift = [with_flags(note) for note in notes] or ["No drift was found."]
    print(*map(printable, [*drift, done]), sep="\n")
