"""Gather what the report says, and fill in its template."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from daskclust import plots
from daskclust.common.messages import Parameter
from daskclust.execution.threads import one_blas_thread
from daskclust.explain import advice
from daskclust.explain.digest import Digest, sample_size
from daskclust.explain.influence import largest
from daskclust.explain.names import used_columns
from daskclust.explain.summary import UNSTABLE
from daskclust.explain.tally import MOST_CLUSTERS
from daskclust.explain.words import text_column
from daskclust.io.files import write_whole
from daskclust.maths.records import Array
from daskclust.model.model import Model
from daskclust.model.parameters import Parameters
from daskclust.plots.clusters import is_clear_in_a_plane
from daskclust.plots.diagnostics import DOUBTFUL
from daskclust.plots.style import as_model, with_digest
from daskclust.report.categories import by_category
from daskclust.report.pictures import picture
from daskclust.report.profiles import Column, best_pair, numeric_columns, profiles
from daskclust.report.template import filled, number, records

MOST_SETTINGS = 300  # rows of the selection's table
WIDE, LOW, HALF = (9.6, 5.0), (9.6, 3.2), (5.2, 4.0)  # inches


def write_report(
    path: str | os.PathLike,
    model: Any,
    X: Any,
    *,
    keep: Iterable[str] = (),
    inputs: Iterable[str] = (),
    left_out: Mapping[str, str] | None = None,
    selection: Any = None,
) -> None:
    """Write one HTML page on a fitted model, which needs no other file and no network. `X` is read once.

    Parameters
    ----------
    path : str or path
        A file, or an fsspec URL.
    model : estimator
        Fitted or loaded.
    X : array, DataFrame, xarray object or Digest
        The data on which it was fitted.
    keep : list of str, optional
        Other columns of a DataFrame. They stand beside the typical rows and the outliers. Those with few values
        profile the clusters, and text gives each cluster its distinctive words.
    inputs : list of str, optional
        The names of the data's files. They are shown as given, so leave out any credentials.
    left_out : dict, optional
        The columns that were not used, each with the reason, such as "text". By default, those that `read`
        left out.
    selection : Selection, optional
        What `daskclust.select` returned, to show how the model was chosen.
    """
    model = as_model(model)
    model, digest = with_digest(model, X, n_sample=sample_size(model), keep=keep)
    inputs = [inputs] if isinstance(inputs, str) else list(inputs)
    left_out = model.schema.left_out if left_out is None else left_out
    write_whole(path, render(model, digest, inputs, left_out, selection))


@one_blas_thread()  # the matrices are small, and threads would only wait for each other
def render(
    model: Model,
    digest: Digest,
    inputs: list[str],
    left_out: Mapping[str, str],
    selection: Any,
    spell: Callable[[str], str] = str,
    stability: Array | None = None,
) -> bytes:
    """The page. `spell` writes out the parameters that its notes name. `stability` has a value for each cluster."""
    columns, categories = numeric_columns(model, digest), by_category(digest)
    clusters = profiles(model, digest, columns, categories)
    detailed = set(largest(model, MOST_CLUSTERS).tolist())
    missing = np.argsort(-digest.n_missing, kind="stable")[: np.count_nonzero(digest.n_missing)]
    notes = advice.notes(
        replace(model, findings=advice.findings(model, digest.points, digest.rows))
    )
    # That a fit has not converged is the first note, and has a warning of its own.
    urgent = notes[: not model.counts.converged] + [
        note for note in notes if isinstance(note, advice.Doubt)
    ]
    is_soft = model.parameters.method == "tclust" and not model.shown_family.is_hard
    return filled(
        "report.html.jinja",
        *(model, digest, inputs),
        method=model.title + " with soft assignment" * is_soft,
        used=used_columns(model),
        urgent=[spell(note) for note in urgent],
        remarks=[
            spell(text)
            for text in (*advice.decisions(model).values(), *notes)
            if text not in urgent
        ],
        clusters=[each for each in clusters if each.number in detailed],
        smaller=[each for each in clusters if each.number not in detailed],
        n_occupied=np.count_nonzero(model.cluster_sizes),
        stability=stability,
        unstable=UNSTABLE,
        columns=columns,
        categories=categories,
        typical=_typical(digest, columns),
        text=text_column(digest),
        settings=_settings(model),
        left_out=[f"{name} ({why})" for name, why in left_out.items()],
        missing=[(digest.columns[a], digest.n_missing[a]) for a in missing],
        doubtful=None if digest.factors is None else (digest.factors > DOUBTFUL).mean(),
        selection=selection,
        reason=None if selection is None else spell(selection.reason_),
        grid=None if selection is None else _grid(selection),
        pictures=_pictures(model, digest, columns, selection),
    )


def _typical(digest: Digest, columns: list[Column]) -> dict[int, list[tuple[int, list]]]:
    """For each cluster its typical rows: their numbers, kept cells, and values in its most telling columns."""
    found, table, kept_cells = defaultdict(list), digest.typical, records(digest.best.keys)
    for i, (j, row, keys) in enumerate(
        zip(table["cluster"], table["row"], kept_cells, strict=True)
    ):
        telling = sorted(columns, key=lambda each: -abs(each.contrasts.get(j, 0)))[:4]
        cells = [(each.name, number(digest.best.values[i, each.position])) for each in telling]
        # The others are the model's categories.
        kept = [pair for pair in keys if pair[0] in digest.outlier_keys]
        found[j].append((row, list(dict(kept + cells + keys).items())[: len(kept) + 6]))
    return found


def _settings(model: Model) -> list[str]:
    """The parameters that shape the result: the main ones, and any other that is not at its default."""
    given, defaults = model.parameters.as_dict(), Parameters.of(model.parameters.method).as_dict()
    main = [name for name in ("n_clusters", "alpha", "max_ratio") if name in given]
    settings = [str(Parameter(name, given.pop(name))) for name in main]
    if isinstance(seed := given.pop("random_state"), Integral):
        settings.append(f"random_state={seed}")
    return settings + [
        f"{name}={value}" for name, value in given.items() if value != defaults[name]
    ]


def _grid(selection: Any) -> Any:
    """The settings tried; of a very large grid, those nearest in the table to the recommended one."""
    table, best = selection.table_.reset_index(drop=True), as_model(selection.best_).parameters
    settings = table[["n_clusters", "alpha", "max_ratio"]]
    chosen = (settings == [best.n_clusters, best.alpha, best.max_ratio]).all(axis=1)
    first = max(0, min(chosen.argmax() - MOST_SETTINGS // 2, len(table) - MOST_SETTINGS))
    return list(zip(chosen, table.to_dict("records"), strict=True))[first : first + MOST_SETTINGS]


def _pictures(
    model: Model, digest: Digest, columns: list[Column], selection: Any
) -> dict[str, str]:
    has_pair = len(columns) > 1 and model.schema.n_features > 2 and bool((digest.labels >= 0).any())
    has_factors = digest.factors is not None and len(digest.cluster_sizes) > 1
    name = "clusters" if is_clear_in_a_plane(model, digest) else "neighbours"
    plot: Any = plots.plot_clusters if name == "clusters" else plots.plot_neighbours
    pictures = {
        name: picture(plot, model, digest, size=HALF if has_pair else WIDE),
        "scores": picture(plots.plot_scores, model, digest, size=HALF if has_factors else LOW),
    }
    if has_pair:
        pair = best_pair(digest, columns)
        pictures["columns"] = picture(plots.plot_clusters, model, digest, size=HALF, columns=pair)
    if has_factors:
        pictures["factors"] = picture(plots.plot_discriminant_factors, model, digest, size=HALF)
    if model.tree is not None and model.components.k > 1:
        pictures["tree"] = picture(plots.plot_tree, model, size=LOW)
    if digest.label_map is not None:
        pictures["map"] = picture(plots.plot_map, model, digest, size=(9.6, 6.5))
    if selection is not None:
        pictures["selection"] = picture(plots.plot_selection, selection, size=WIDE)
    return pictures
