"""Gather what the report says, and fill in its template."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import jinja2
import numpy as np

from daskclust import __version__, plots
from daskclust.common.messages import Parameter
from daskclust.explain import advice
from daskclust.explain.digest import Digest, digest_of
from daskclust.io.files import write_whole
from daskclust.model.model import Model
from daskclust.model.parameters import Parameters
from daskclust.plots.diagnostics import DOUBTFUL
from daskclust.plots.style import as_model, color, with_digest
from daskclust.report.categories import by_category
from daskclust.report.pictures import picture
from daskclust.report.profiles import describe

MOST_SETTINGS = 300  # rows of the selection's table
WIDE, HALF = (9.6, 5.0), (5.2, 4.0)  # inches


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
        Other columns of a DataFrame. They name the outliers, and those with few values profile the clusters.
    inputs : list of str, optional
        The names of the data's files. They are shown as given, so leave out any credentials.
    left_out : dict, optional
        The columns that were not used, each with the reason, such as "text". By default, those that `read`
        left out.
    selection : Selection, optional
        What `daskclust.select` returned, to show how the model was chosen.
    """
    model = as_model(model)
    digest = (
        with_digest(model, X)[1]
        if isinstance(X, Digest)
        else digest_of(model, X, sample_size(model), keep=keep)
    )
    inputs = [inputs] if isinstance(inputs, str) else list(inputs)
    write_whole(
        path,
        render(model, digest, inputs, model.schema.left_out if left_out is None else left_out, selection),
    )


def render(
    model: Model,
    digest: Digest,
    inputs: list[str],
    left_out: Mapping[str, str],
    selection: Any,
    spell: Callable[[str], str] = str,
) -> bytes:
    """The page. `spell` writes out the parameters that its notes name."""
    profiles, family = describe(model, digest), model.shown_family
    missing = np.argsort(-digest.n_missing, kind="stable")[: np.count_nonzero(digest.n_missing)]
    page = _template().render(
        version=__version__,
        model=model,
        method=model.title
        + " with soft assignment" * (model.parameters.method == "tclust" and not family.is_hard),
        figures=model.figures,
        notes=[
            spell(note)
            for note in advice.notes(
                replace(model, findings=advice.findings(model, digest.points, digest.rows))
            )
        ],
        decisions={name: spell(text) for name, text in advice.decisions(model).items()},
        settings=_settings(model),
        transformed=bool(model.schema.transform_of_column()),
        inputs=inputs,
        array=model.schema.array,
        left_out=[f"{name} ({why})" for name, why in left_out.items()],
        missing=[(digest.columns[a], digest.n_missing[a]) for a in missing],
        digest=digest,
        doubtful=None if digest.factors is None else (digest.factors > DOUBTFUL).mean(),
        profiles=profiles,
        categories=by_category(digest, [each.number for each in profiles.clusters]),
        n_occupied=np.count_nonzero(model.cluster_sizes),
        outliers=digest.outliers.to_dict("records"),
        outlier_keys=digest.outlier_keys.to_numpy(),
        selection=selection,
        reason=None if selection is None else spell(selection.reason_),
        grid=None if selection is None else _grid(selection),
        pictures=_pictures(model, digest, profiles.pair, selection),
    )
    return page.lstrip().encode(errors="replace")  # a file's name need not be valid Unicode


def sample_size(model: Model) -> int:
    """5,000 rows, or as many very wide ones as fit in 32 MB."""
    return int(np.clip(4_000_000 // model.schema.n_features, 200, 5000))


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("daskclust.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        lstrip_blocks=True,
    )
    environment.filters.update(number=_number, percent=_percent, color=color)
    return environment.get_template("report.html.jinja")


def _number(value: float, digits: int = 4) -> str:
    """`digits` significant digits, but no exponent for a count."""
    if np.isnan(value):
        return "–"
    text = f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value:z,.{digits}g}"
    return text.replace("inf", "∞")


def _percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def _settings(model: Model) -> list[str]:
    """The parameters that shape the result: the main ones, and any other that is not at its default."""
    given, defaults = model.parameters.as_dict(), Parameters.of(model.parameters.method).as_dict()
    main = [name for name in ("n_clusters", "alpha", "max_ratio") if name in given]
    settings = [str(Parameter(name, given.pop(name))) for name in main]
    if isinstance(seed := given.pop("random_state"), Integral):
        settings.append(f"random_state={seed}")
    return settings + [f"{name}={value}" for name, value in given.items() if value != defaults[name]]


def _grid(selection: Any) -> Any:
    """The settings tried; of a very large grid, those nearest in the table to the recommended one."""
    table, best = selection.table_.reset_index(drop=True), as_model(selection.best_).parameters
    chosen = (
        table[["n_clusters", "alpha", "max_ratio"]] == [best.n_clusters, best.alpha, best.max_ratio]
    ).all(axis=1)
    first = max(0, min(chosen.argmax() - MOST_SETTINGS // 2, len(table) - MOST_SETTINGS))
    return list(zip(chosen, table.to_dict("records"), strict=True))[first : first + MOST_SETTINGS]


def _pictures(model: Model, digest: Digest, pair: list[int], selection: Any) -> dict[str, str]:
    projected = len(digest.columns) > 2
    has_factors = digest.factors is not None and len(digest.cluster_sizes) > 1
    pictures = {
        "clusters": picture(plots.plot_clusters, model, digest, size=HALF if projected else WIDE),
        "scores": picture(plots.plot_scores, model, digest, size=HALF if has_factors else (9.6, 3.2)),
    }
    if projected:
        pictures["columns"] = picture(plots.plot_clusters, model, digest, size=HALF, columns=pair)
    if has_factors:
        pictures["factors"] = picture(plots.plot_discriminant_factors, model, digest, size=HALF)
    if digest.label_map is not None:
        pictures["map"] = picture(plots.plot_map, model, digest, size=(9.6, 6.5))
    if selection is not None:
        pictures["selection"] = picture(plots.plot_selection, selection, size=WIDE)
    return pictures
