"""`daskclust update`."""

from typing import Annotated

from daskclust.cli import display
from daskclust.cli.job import load_model, model_path, open_input
from daskclust.cli.options import Computing, Json, Missing, ModelFile, Overwrite, Weights, option
from daskclust.cli.parsing import storage_options
from daskclust.cli.reading import Inputs, Reading
from daskclust.cli.results import REPORT, write_changes
from daskclust.cli.wording import with_flags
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
            "Output", "Write report.html, on what moved, into this folder.", "--report", "-o", metavar="DIR"
        ),
    ] = None,
    overwrite: Overwrite = False,
    json: Json = False,
    reading: Reading,
    computing: Computing,
) -> None:
    """Take a new batch of rows into a saved model, without the old rows. MODEL is replaced, whole or not at all."""
    from daskclust.explain.advice import summary
    from daskclust.explain.digest import digest_of, sample_size
    from daskclust.explain.progress import print_summary
    from daskclust.explain.shift import shift_notes
    from daskclust.fit.update import updated
    from daskclust.model import storage
    from daskclust.writers import Destination

    stored, path = load_model(model_file, reading.storage_option), model_path(model_file)
    options = storage_options(reading.storage_option, [*inputs, path, report or "", reading.temp_dir or ""])
    own_options = options if "://" in path else None
    own = {"format", "version", "parameters", *stored.stored_fields()}
    extra = {name: each for name, each in storage.read(path, own_options).items() if name not in own}
    if report:
        (destination := Destination(report, overwrite, options)).protect([*inputs, path])
        destination.check([REPORT])
    with open_input(inputs, reading, computing, options, stored, weights) as (source, row_weights):
        before = stored.reading(
            missing or stored.parameters.missing, source.feature_dim or stored.parameters.feature_dim
        )
        with display.fitting(False):
            model = updated(before, before.source(source.data), row_weights)
        digest = digest_of(before, source.data, sample_size(before))
    drift = shift_notes(before, digest)
    notes = [with_flags(note) for note in drift]
    if report:  # before the model, so that a command which fails can be run again without counting rows twice
        with destination.publishing([REPORT]) as staging:
            write_changes([redacted(each) for each in inputs], staging, before, digest, drift)
    model = model.reading(stored.parameters.missing, stored.parameters.feature_dim)
    model.save(path, own_options, extra)
    if json:
        display.print_json(summary(model) | {"notes": notes, "output": redacted(path)})
        return
    print_summary(model, spell=with_flags)
    n_rows = model.counts.n_rows - stored.counts.n_rows
    done = f"Took {n_rows:,} rows into {redacted(path)}. Any labels or report beside it are still the earlier fit's."
    print(*map(printable, [*(notes or ["No drift was found."]), done]), sep="\n")
