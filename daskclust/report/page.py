"""Gather what the report says, and fill in its template."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from daskclust.common.messages import Parameter
from daskclust.execution.threads import one_blas_thread
from daskclust.explain import advice
from daskclust.explain.category_figures import category_shares
from daskclust.explain.columns import shaping_columns
from daskclust.explain.decisions import decisions
from daskclust.explain.digest import Digest, digest_of, sample_size
from daskclust.explain.influence import n_occupied
from daskclust.explain.notes import Doubt, Kind, Note
from daskclust.explain.number_figures import FEW_COLUMNS, MOST_COLUMNS, numeric_columns
from daskclust.explain.profiles import profiles
from daskclust.explain.roles import ColumnRole, column_roles
from daskclust.explain.sizes import Sizes
from daskclust.explain.summary import UNSTABLE, result_sentences
from daskclust.explain.tally import MOST_CLUSTERS
from daskclust.explain.totals import Totals, totals_table
from daskclust.explain.words import text_column
from daskclust.io.files import write_whole
from daskclust.maths.records import Array
from daskclust.model.model import Model
from daskclust.model.parameters import Parameters
from daskclust.plots.factors import DOUBTFUL
from daskclust.plots.inputs import Estimator, Selection, as_digest, as_model
from daskclust.report.changes import Comparison
from daskclust.report.pictures import draw_pictures
from daskclust.report.rows import typical_rows
from daskclust.report.template import fill_template

# The selection's table shows at most this many settings.
MOST_SETTINGS = 300
# The table of the input's columns has at most this many lines.
MOST_ROLES = 100
# These parameters make a setting of a selection. They are shown even at their defaults.
MAIN_PARAMETERS = ["n_clusters", "alpha", "max_ratio"]


class _Setting(NamedTuple):
    """A line of the selection's table."""

    is_chosen: bool
    cells: dict[str, Any]


class _Choice(NamedTuple):
    """What the page says of a selection."""

    reason: str
    is_clear: bool
    n_tried: int
    settings: list[_Setting]


def write_report(
    path: str | os.PathLike,
    model: Model | Estimator,
    X: Any,
    *,
    keep: Iterable[str] = (),
    inputs: Iterable[str] = (),
    left_out: Mapping[str, str] | None = None,
    selection: Selection | None = None,
) -> None:
    """Write one HTML page on a fitted model, which needs no other file and no network.

    Parameters
    ----------
    path : str or path
        A file, or an fsspec URL.
    model : estimator
        Fitted or loaded.
    X : array, DataFrame, xarray object or Digest
        The data on which it was fitted. It is read once.
    keep : list of str, optional
        Other columns of a DataFrame. They stand beside the typical rows and the outliers. Those
        with few values profile the clusters, and text gives each cluster its distinctive words.
        A digest brings those that were kept when it was made.
    inputs : list of str, optional
        The names of the data's files. They are shown as given, so leave out any credentials.
    left_out : dict, optional
        The columns that were not used, each with the reason, such as "text". By default, those
        that `read` left out.
    selection : Selection, optional
        What `daskclust.select` returned, to show how the model was chosen.
    """
    model = as_model(model)
    if isinstance(X, Digest):
        digest = as_digest(model, X)
        _require_kept(digest, keep)
    else:
        digest = digest_of(model, X, n_sample=sample_size(model), keep=keep)
    inputs = [inputs] if isinstance(inputs, str) else list(inputs)
    if left_out is None:
        left_out = model.schema.left_out
    write_whole(path, render(model, digest, inputs, left_out, selection))


def _require_kept(digest: Digest, keep: Iterable[str]) -> None:
    names = [keep] if isinstance(keep, str) else keep
    absent = [name for name in names if name not in digest.outlier_keys.columns]
    if absent:
        raise ValueError(
            f"keep names the columns {absent}, which this digest did not keep. "
            "Make one with model.digest(X, keep=...), or pass the data itself."
        )


# The matrices are small, and threads would only wait for each other.
@one_blas_thread()
def render(
    model: Model,
    digest: Digest,
    inputs: list[str],
    left_out: Mapping[str, str],
    selection: Selection | None,
    spell: Callable[[str], str] = str,
    stability: Array | None = None,
    totals: Totals | None = None,
    comparison: Comparison | None = None,
) -> bytes:
    """The report's page. See `write_report` for the first parameters.

    `spell` writes out a message, and so decides how the parameters in it are spelled. `stability`
    has a score for each cluster. A `comparison` with the fit says that the digest is of new rows.
    """
    columns = numeric_columns(model, digest)
    categories = category_shares(digest)
    described = profiles(model, digest, columns, categories)
    # Some of the model's largest clusters may have none of these rows, and so no profile.
    by_size = sorted(described, key=lambda profile: -model.cluster_sizes[profile.number])
    detailed = {profile.number for profile in by_size[:MOST_CLUSTERS]}
    if not model.findings and comparison is None:
        # A loaded model has no findings, so they are made anew from a sample of the fitted rows.
        model = replace(model, findings=advice.findings(model, digest.points, digest.rows))
    notes = advice.notes(model)
    remarks = [*decisions(model).values(), *(note for note in notes if not _is_urgent(note))]
    roles = column_roles(model, left_out)
    return fill_template(
        "report.html.jinja",
        model,
        digest,
        inputs,
        n_occupied=n_occupied(model),
        clusters=[profile for profile in described if profile.number in detailed],
        smaller_clusters=[profile for profile in described if profile.number not in detailed],
        sizes=Sizes.of(model, digest),
        stability=stability,
        unstable=UNSTABLE,
        result_sentences=result_sentences(model, digest, stability),
        urgent_notes=[spell(note) for note in notes if _is_urgent(note)],
        pictures=draw_pictures(model, digest, columns, selection),
        totals=None if totals is None else totals_table(model, totals),
        comparison=comparison,
        columns=columns,
        few_columns=FEW_COLUMNS,
        most_columns=MOST_COLUMNS,
        categories=categories,
        typical_rows=typical_rows(digest, columns),
        text_column=text_column(digest),
        has_topics=bool(model.terms),
        choice=None if selection is None else _choice(selection, spell),
        doubtful_share=None if digest.factors is None else (digest.factors > DOUBTFUL).mean(),
        missing=_missing_cells(digest),
        remarks=[spell(remark) for remark in remarks],
        shaping_columns=shaping_columns(model),
        roles=_shown_roles(roles),
        n_input_columns=len(roles),
        left_out=[f"{name} ({reason})" for name, reason in left_out.items()],
        method=_method(model),
        parameters=_shown_parameters(model),
    )


def _is_urgent(note: Note) -> bool:
    """Whether a note belongs at the top of the page, as those do of which Python would warn."""
    return isinstance(note, Doubt) or note.kind is Kind.UNCONVERGED


def _shown_roles(roles: list[ColumnRole]) -> list[ColumnRole]:
    """All the lines in their own order or, of very many, those with most influence."""
    if len(roles) <= MOST_ROLES:
        return roles
    return sorted(roles, key=lambda line: -line.influence)[:MOST_ROLES]


def _missing_cells(digest: Digest) -> list[tuple[str, int]]:
    """Each column that has missing cells, with their number. The one with most comes first."""
    order = np.argsort(-digest.n_missing, kind="stable")
    return [(digest.columns[a], digest.n_missing[a]) for a in order if digest.n_missing[a]]


def _method(model: Model) -> str:
    is_soft = model.parameters.method == "tclust" and not model.shown_family.is_hard
    return f"{model.title} with soft assignment" if is_soft else model.title


def _shown_parameters(model: Model) -> list[str]:
    """The main parameters, the seed, and any other that is not at its default."""
    values = model.parameters.as_dict()
    defaults = Parameters.of(model.parameters.method).as_dict()
    shown = [str(Parameter(name, values[name])) for name in MAIN_PARAMETERS if name in values]
    if isinstance(values["random_state"], Integral):
        shown.append(f"random_state={values['random_state']}")
    for name, value in values.items():
        if name not in [*MAIN_PARAMETERS, "random_state"] and value != defaults[name]:
            shown.append(f"{name}={value}")
    return shown


def _choice(selection: Selection, spell: Callable[[str], str]) -> _Choice:
    best = as_model(selection.best_).parameters
    table = selection.table_
    best_values = [getattr(best, name) for name in MAIN_PARAMETERS]
    is_chosen = (table[MAIN_PARAMETERS] == best_values).all(axis=1).to_numpy()
    lines = zip(is_chosen, table.to_dict("records"), strict=True)
    settings = [_Setting(chosen, cells) for chosen, cells in lines]

    # Of a very large grid, the lines around the chosen one are shown.
    last_start = max(len(settings) - MOST_SETTINGS, 0)
    start = int(np.clip(is_chosen.argmax() - MOST_SETTINGS // 2, 0, last_start))
    return _Choice(
        reason=spell(selection.reason_),
        is_clear=selection.clear_,
        n_tried=len(settings),
        settings=settings[start : start + MOST_SETTINGS],
    )
