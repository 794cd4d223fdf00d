"""`daskclust fit`, `predict` and `select`."""

import json
import warnings
from dataclasses import asdict, replace
from typing import Annotated, Any, Literal

from daskclust.cli import display
from daskclust.cli.grouping import split
from daskclust.cli.job import MODEL, REPORT, SELECTION, open_job
from daskclust.cli.options import (
    Computing,
    Missing,
    ModelFile,
    NoReport,
    Settings,
    Stability,
    Weights,
    option,
)
from daskclust.cli.parsing import grid, number_or_auto, spell_out_ranges, transforms
from daskclust.cli.reading import Inputs, Output, Reading
from daskclust.cli.wording import flag, with_flags

_STARTS = ("k-means++", "exact-k-means++")
# What --init takes from its model: the parameters that say which problem it solved, and not how.
_INHERITED = (
    *("n_clusters", "alpha", "covariance", "rank", "max_ratio", "restriction", "max_shape_ratio"),
    *("equal_weights", "assignment", "scale", "transforms", "missing", "metric", "max_size_ratio"),
)


def fit(
    *,
    inputs: Inputs,
    n_clusters: Annotated[
        str | None,
        option("Model", "The number of clusters (auto).", "-k", "--n-clusters", metavar="N|auto"),
    ] = None,
    method: Annotated[
        Literal["merged", "tclust", "trimmed-kmeans", "kmeans"] | None,
        option("Model", "By default, tclust with -k, and merged without."),
    ] = None,
    alpha: Annotated[
        str | None,
        option(
            "Model",
            "The share of rows to trim as outliers (0.05; merged: auto).",
            metavar="SHARE|auto",
        ),
    ] = None,
    n_components: Annotated[
        str | None,
        option(
            "Model", "Merged: the small pieces that cover the clusters (auto).", metavar="N|auto"
        ),
    ] = None,
    metric: Annotated[
        Literal["euclidean", "cosine"] | None,
        option("Model", "K-means and merged: with cosine, rows count by their direction alone."),
    ] = None,
    max_size_ratio: Annotated[
        float | None,
        option(
            "Model", "K-means: the most that a cluster may be of the mean size.", metavar="RATIO"
        ),
    ] = None,
    max_ratio: Annotated[
        float | None,
        option("Model", "TCLUST: how much the clusters' spreads may differ (12; merged: 10000)."),
    ] = None,
    settings: Settings,
    max_iter: Annotated[int | None, option("Search", "Most steps on all the rows.", min=1)] = None,
    init: Annotated[
        str | None,
        option(
            "Search",
            "Go on from this model and its settings; or exact-k-means++, the paper's start.",
            metavar="MODEL.json|NAME",
        ),
    ] = None,
    checkpoint: Annotated[
        str | None,
        option("Search", "Save progress here; the same command resumes from it.", metavar="FILE"),
    ] = None,
    weights: Weights = None,
    reading: Reading,
    output: Output,
    no_report: NoReport = False,
    stability: Stability = None,
    computing: Computing,
) -> None:
    """Find clusters; write model.json, the labels and report.html."""
    if init not in (None, _STARTS[0]) and settings.n_init:
        raise ValueError("--n-init does not go with --init, which is the only start.")
    if stability and weights:
        raise ValueError("--stability counts all rows equally, and so does not go with --weights.")
    start_file = None if init in _STARTS else init
    from daskclust.cli.models import load_model, with_names
    from daskclust.cli.results import write_fit
    from daskclust.metrics.resampling import is_cheap
    from daskclust.pipeline.fit import fit as fit_model
    from daskclust.pipeline.fit import open_rows

    start = load_model(start_file, reading.storage_option)[0] if start_file else None
    given = _given(
        settings,
        start,
        n_clusters=number_or_auto("n_clusters", n_clusters, int),
        n_components=number_or_auto("n_components", n_components, int),
        alpha=number_or_auto("alpha", alpha, float),
        max_ratio=max_ratio,
        metric=metric,
        max_size_ratio=max_size_ratio,
        max_iter=max_iter,
    )
    k_is_given = given.get("n_clusters", "auto") != "auto"
    usual = "tclust" if k_is_given and not n_components else "merged"
    if not (method or start) and usual == "tclust":  # whoever asks only for k clusters is to get k
        given.setdefault("equal_weights", "auto")
    parameters = _parameters(method or (start.parameters.method if start else usual), given, start)

    files = [MODEL] if no_report else [REPORT, MODEL]
    extra: dict[str, Any] = {
        "protect": [start_file, checkpoint],
        "model": start,
        "weights": weights,
    }
    extra["categorical"] = None if metric == "cosine" else parameters.categorical
    with open_job(inputs, reading, output, computing, files=files, **extra) as job:
        parameters = replace(parameters, feature_dim=job.source.feature_dim)
        # Embeddings and bands share their units, and so keep each estimator's own default.
        if job.source.kind == "table" and "scale" not in given and not start and metric != "cosine":
            parameters = replace(parameters, scale="auto")
        with display.fitting(output.verbose):
            source = open_rows(job.source.data, parameters, start, checkpoint)
            model = fit_model(
                source, parameters, job.weights, start or init or _STARTS[0], checkpoint
            )
        if stability is None:
            stability = not weights and is_cheap(model)
        model = with_names(model, output.name)
        digest, scores = write_fit(job, model, with_stability=stability)
    display.print_fit(job.describe(model), output.json, model, digest, scores)


def predict(
    *,
    model_file: ModelFile,
    inputs: Inputs,
    no_trim: Annotated[
        bool,
        option("Model", "Give every row its best cluster, however badly it fits.", "--no-trim"),
    ] = False,
    missing: Missing = None,
    report: Annotated[
        bool, option("Output", "Write report.html, on what moved since the fit.", "--report")
    ] = False,
    reading: Reading,
    output: Output,
    computing: Computing,
) -> None:
    """Label new rows with a saved model. Columns are matched by name."""
    from daskclust.cli.models import for_new_rows, load_model, with_names
    from daskclust.cli.results import write_prediction

    model = with_names(load_model(model_file, reading.storage_option)[0], output.name)
    files = [REPORT] if report else []
    with open_job(
        inputs, reading, output, computing, files=files, protect=[model_file], model=model
    ) as job:
        model = for_new_rows(model, missing, job.source.feature_dim)
        digest, notes = write_prediction(job, model, trim=not no_trim)
    result = {
        "n_rows": digest.n_rows + digest.n_skipped,
        "columns": model.schema.named_columns or job.source.columns,
        "cluster_sizes": digest.cluster_sizes.tolist(),
        "cluster_names": model.names,
        "n_trimmed": digest.n_trimmed,
        "n_skipped": digest.n_skipped,
        "notes": notes,
    }
    display.print_prediction(result | job.describe(), output.json, model)


def select(
    *,
    inputs: Inputs,
    n_clusters: Annotated[
        list[str] | None,
        option(
            "Model",
            "Numbers of clusters to try, as 2,3,4 or 2-6.",
            "-k",
            "--n-clusters",
            metavar="LIST",
        ),
    ] = None,
    alpha: Annotated[
        list[str] | None, option("Model", "Shares to trim, as 0,0.05.", metavar="LIST")
    ] = None,
    max_ratio: Annotated[
        list[str] | None, option("Model", "Ratios, as 4,16,64.", metavar="LIST")
    ] = None,
    settings: Settings,
    weights: Weights = None,
    reading: Reading,
    output: Output,
    no_report: NoReport = False,
    computing: Computing,
) -> None:
    """Fit TCLUST over a grid of k, alpha and ratio; write the table, and the best fit as `fit` does."""
    from daskclust.cli.models import with_names
    from daskclust.cli.results import write_fit
    from daskclust.model.parameters import Parameters
    from daskclust.pipeline.fit import open_rows
    from daskclust.pipeline.selection import select as select_model

    given = _given(
        settings,
        None,
        n_clusters=grid("n_clusters", spell_out_ranges(split(n_clusters)), int),
        alpha=grid("alpha", split(alpha), float),
        max_ratio=grid("max_ratio", split(max_ratio), float),
    )
    files = [SELECTION, MODEL] if no_report else [SELECTION, REPORT, MODEL]
    extra: dict[str, Any] = {"weights": weights, "categorical": given.get("categorical", "auto")}
    with open_job(inputs, reading, output, computing, files=files, **extra) as job:
        given["feature_dim"] = job.source.feature_dim
        of_columns = {
            name: given[name] for name in given.keys() & {"scale", "categorical", "feature_dim"}
        }
        with display.fitting(output.verbose):
            source = open_rows(job.source.data, Parameters.of("tclust", **of_columns))
            selection = select_model(source, job.weights, **given)
        if unconverged := selection._unconverged():
            warnings.warn(unconverged, stacklevel=1)
        model = with_names(selection.best_, output.name)
        digest, _ = write_fit(job, model, selection)
    choice = {
        "clear": bool(selection.clear_),
        "reason": with_flags(selection.reason_),
        "n_passes": selection.n_passes_,
        "table": json.loads(selection.table_.to_json(orient="records", double_precision=15)),
    }
    display.print_fit({"selection": choice} | job.describe(model), output.json, model, digest)


def _given(settings: Settings, start: Any, **others: Any) -> dict[str, Any]:
    """The parameters that the user set."""
    restriction = settings.restriction or (start and start.parameters.restriction)
    if settings.max_shape_ratio is not None and restriction != "deter":
        raise ValueError("--max-shape-ratio applies only with --restriction deter.")
    parsed = {
        "transforms": transforms(settings.transforms),
        "max_shape_ratio": number_or_auto("max_shape_ratio", settings.max_shape_ratio, float),
    }
    given = {
        name: value
        for name, value in (others | asdict(settings) | parsed).items()
        if value is not None
    }
    if named := split(settings.categorical):
        given["categorical"] = {"auto": "auto", "none": None}.get(",".join(named), named)
    return given | {"scale": None} if settings.scale == "none" else given


def _parameters(method: str, parameters: dict[str, Any], start: Any) -> Any:
    """The checked parameters of a fit, with what it inherits from the model `start`."""
    from daskclust.model.parameters import METHODS, Parameters, takes

    for name in parameters:
        if not takes(method, name):
            users = " or ".join(other for other in METHODS if takes(other, name))
            raise ValueError(
                f"{flag(name)} has no effect on {method}: drop it, or use --method {users}."
            )
    earlier = start.parameters.as_dict() if start else {}
    # What the flags have left without meaning is not inherited.
    overruled = {
        # The clusters of another kind of model are components.
        "n_clusters": method == "merged" and "n_components" not in earlier,
        "rank": parameters.get("covariance", "lowrank") != "lowrank",
        "restriction": parameters.get("covariance") == "tied",
        "scale": parameters.get("metric") == "cosine",
    }
    inherited = (name for name in _INHERITED if takes(method, name) and not overruled.get(name))
    parameters = {name: earlier[name] for name in inherited if name in earlier} | parameters
    if parameters.get("restriction") != "deter":
        parameters.pop("max_shape_ratio", None)
    if method != "merged" and parameters.get("n_clusters", "auto") == "auto":
        raise ValueError(
            f"--method {method} needs a number of clusters: give -k, or leave out --method."
        )
    return Parameters.of(method, **parameters)
