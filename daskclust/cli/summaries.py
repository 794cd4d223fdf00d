"""Print what a command found and wrote, as text for people or as JSON."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich.console import Console

from daskclust.cli.display import print_json
from daskclust.cli.files import MODEL, NAMED_MODEL, model_path_in
from daskclust.cli.totals import print_totals
from daskclust.cli.wording import with_commands, with_flags
from daskclust.columns.by_name import NAMED_AS_KEY
from daskclust.common.messages import Message, Parameter
from daskclust.explain.advice import summary
from daskclust.explain.columns import shaping_columns, used_columns
from daskclust.explain.digest import Digest
from daskclust.explain.notes import counted
from daskclust.explain.summary import prediction_table, print_summary
from daskclust.explain.topics import awaits_topics
from daskclust.explain.totals import totals_fields
from daskclust.io.credentials import printable, redacted
from daskclust.model.model import Model

if TYPE_CHECKING:
    from daskclust.cli.job import Job
    from daskclust.cli.results import WrittenFit, WrittenPrediction
    from daskclust.io.readers import OpenedInput
    from daskclust.pipeline.selection import Selection

# The list of the columns that were used ends after this many names.
_MOST_USED = 10
# That of the columns that were left out is longer, since a reader may want one of them back.
_MOST_LEFT_OUT = 30
# A column that was left out for one of these reasons may name the rows. The likeliest comes first.
_NAMING_REASONS = ("key", NAMED_AS_KEY, "row counter", "text")


def print_fit(job: "Job", fit: "WrittenFit") -> None:
    """Print the result of `fit` or `select`."""
    if job.output.as_json:
        print_json(_fit_fields(job, fit))
        return
    has_names = fit.model.schema.names is not None
    columns = shaping_columns(fit.model) if has_names else None
    _print_input(job.source, columns, _unused_columns(job, fit.model))
    spell = with_commands(model_path_in(job.output.folder))
    print_summary(fit.model, Console(), spell, fit.digest, fit.stability)
    print_totals(fit.model, fit.totals)
    if fit.selection is not None:
        verdict = "Chosen" if fit.selection.clear_ else "No clear choice"
        print(f"{verdict}: {with_flags(fit.selection.reason_)}")
    _suggest_keep(job, job.left_out(fit.model))
    _print_written(job.files, redacted(job.output.folder))


def print_prediction(job: "Job", prediction: "WrittenPrediction") -> None:
    """Print the result of `predict`."""
    if job.output.as_json:
        print_json(_prediction_fields(job, prediction))
        return
    model = prediction.model
    has_names = model.schema.names is not None
    columns = used_columns(model) if has_names else job.source.columns
    _print_input(job.source, columns, job.source.left_out)
    _print_label_counts(model, prediction.digest)
    for note in prediction.notes:
        print(printable(with_flags(note)))
    print_totals(model, prediction.totals)
    if NAMED_MODEL in job.files:
        print(f"To keep these names for other rows, use {NAMED_MODEL} as the model.")
    elif awaits_topics(model):
        column = printable(repr(model.text_column))
        print(f"Some clusters have no name yet, since the input has no text {column}.")
    _print_written(job.files, redacted(job.output.folder))


def print_model(
    model: Model, origin: str, folder: str | None, as_json: bool, **more_fields: object
) -> None:
    """Print a model that was made from the one at `origin`, and perhaps written to `folder`."""
    files = [MODEL] if folder else []
    if as_json:
        print_json(summary(model) | more_fields | {"output": folder, "files": files})
        return
    model_path = model_path_in(folder) if folder else origin
    print_summary(model, spell=with_commands(model_path))
    if folder:
        _print_written(files, folder)
    else:
        print("Add -o DIR to keep this model.")


def _fit_fields(job: "Job", fit: "WrittenFit") -> dict[str, Any]:
    fields = summary(fit.model)
    if fit.selection is not None:
        fields["selection"] = _selection_fields(fit.selection)
    fields |= _job_fields(job, job.left_out(fit.model))
    if fit.totals is not None:
        fields["totals"] = totals_fields(fit.totals)
    if fit.stability is not None:
        # JSON has no NaN.
        scores = fit.stability.tolist()
        fields["stability"] = [None if math.isnan(score) else score for score in scores]
    return fields


def _selection_fields(selection: "Selection") -> dict[str, Any]:
    return {
        "clear": bool(selection.clear_),
        "reason": with_flags(selection.reason_),
        "n_passes": selection.n_passes_,
        "table": json.loads(selection.table_.to_json(orient="records", double_precision=15)),
    }


def _prediction_fields(job: "Job", prediction: "WrittenPrediction") -> dict[str, Any]:
    model = prediction.model
    digest = prediction.digest
    fields = {
        "n_rows": digest.n_rows + digest.n_skipped,
        "columns": model.schema.named_columns or job.source.columns,
        "cluster_sizes": digest.cluster_sizes.tolist(),
        "cluster_names": model.names,
        "n_trimmed": digest.n_trimmed,
        "n_skipped": digest.n_skipped,
        "notes": prediction.notes,
    }
    if prediction.totals is not None:
        fields["totals"] = totals_fields(prediction.totals)
    return fields | _job_fields(job, job.source.left_out)


def _job_fields(job: "Job", left_out: Mapping[str, str]) -> dict[str, Any]:
    """The fields that say what was read and written."""
    return {
        "left_out": dict(left_out),
        "array": job.source.array,
        "reading": dict(job.source.reading),
        "n_blank_rows": job.source.n_blank_rows,
        "output": redacted(job.output.folder),
        "files": job.files,
    }


def _unused_columns(job: "Job", model: Model) -> dict[str, str]:
    """The columns that were left out, but for the text that has named the clusters."""
    left_out = job.left_out(model)
    return {name: reason for name, reason in left_out.items() if name != model.text_column}


def _print_input(
    source: "OpenedInput", columns: Sequence[str] | None, left_out: Mapping[str, str]
) -> None:
    if source.array:
        print(f"Array: {printable(source.array)}")
    if columns:
        print(f"Columns used: {_listing(columns, _MOST_USED)}")
    if left_out:
        with_reasons = [f"{name} ({reason})" for name, reason in left_out.items()]
        print(f"Left out: {_listing(with_reasons, _MOST_LEFT_OUT)}")
    compensated = source.reading.get("compensate")
    if compensated is not None:
        print(f"Spillover: {'compensated' if compensated else 'not compensated'}")
    if source.n_blank_rows:
        print(f"Blank rows, labelled -2: {source.n_blank_rows:,}.")


def _print_label_counts(model: Model, digest: Digest) -> None:
    skipped = ""
    if digest.n_skipped:
        skipped = f", and skipped {digest.n_skipped:,} as empty or incomplete"
    print(f"Labelled {counted(digest.n_rows, 'row')}{skipped}.")
    print("", *prediction_table(model, digest), "", sep="\n")


def _suggest_keep(job: "Job", left_out: Mapping[str, str]) -> None:
    """Offer a column that seems to name the rows, unless the user has kept some already."""
    if job.output.kept:
        return
    names = [name for reason in _NAMING_REASONS for name in left_out if left_out[name] == reason]
    if names:
        keep = Parameter("keep", names[0])
        suggestion = Message(
            f"If {names[0]!r} names the rows, add ", keep, " to see it in the results."
        )
        print(printable(with_flags(suggestion)))


def _print_written(files: list[str], folder: str) -> None:
    print(f"Wrote {', '.join(files)} to {printable(folder)}")


def _listing(names: Sequence[str], most: int) -> str:
    text = printable(", ".join(map(str, names[:most])))
    if len(names) > most:
        text += f" and {len(names) - most:,} more"
    return text
