"""`daskclust fit`. Where its defaults are not the estimators', `cli.parameters` lists them."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from daskclust.cli.files import MODEL, REPORT
from daskclust.cli.flags.computing import Computing
from daskclust.cli.flags.output import Output
from daskclust.cli.flags.reading import Inputs, Reading
from daskclust.cli.flags.settings import Settings, without_unset
from daskclust.cli.flags.shared import NoReport, Stability, Weights, option
from daskclust.cli.flags.values import number_or_auto

EXAMPLES = [
    "fit data.parquet -o out",
    "fit table.csv -k 3 --alpha 0.1 -o out",
    "fit 'sales/*.parquet' -k 8 --transform log:price --keep id -o out",
    "fit scene.zarr -k 6 --method kmeans -o out",
    "fit s3://bucket/data -k 5 --workers 4 --memory-limit 2GB -o out",
]


@dataclass(frozen=True, kw_only=True)
class ModelFlags:
    """The flags for the model that `select` lacks, or takes as lists."""

    n_clusters: Annotated[
        str | None,
        option(
            "Model",
            "The number of clusters. By default it is found from the data.",
            "-k",
            "--n-clusters",
            metavar="N|auto",
        ),
    ] = None
    method: Annotated[
        Literal["merged", "tclust", "trimmed-kmeans", "kmeans"] | None,
        option(
            "Model",
            "merged, tclust, trimmed-kmeans or kmeans. With no -k the default is merged, which "
            "finds clusters of any shape. With -k it is tclust, or kmeans on a vector or a matrix "
            "of 128 columns or more. A flag that only another method takes, such as --metric or "
            "--n-components, chooses that method.",
            metavar="NAME",
        ),
    ] = None
    alpha: Annotated[
        str | None,
        option(
            "Model",
            "The share of rows to trim as outliers. By default it is found from the data; with "
            "--method tclust or trimmed-kmeans it is 0.05. With -k on a vector, rows are "
            "trimmed only if this flag is given.",
            metavar="SHARE|auto",
        ),
    ] = None
    n_components: Annotated[
        str | None,
        option(
            "Model",
            "Merged: the number of small components that cover the clusters. By default it "
            "grows with the rows.",
            metavar="N|auto",
        ),
    ] = None
    min_cluster_size: Annotated[
        float | None,
        option(
            "Model",
            "Merged: the fewest rows that a cluster may have, or below 1 their share. A smaller "
            "group joins its neighbour.",
            metavar="ROWS|SHARE",
        ),
    ] = None
    metric: Annotated[
        Literal["euclidean", "cosine"] | None,
        option(
            "Model",
            "K-means and merged: by default euclidean. With cosine, rows count by their "
            "direction alone.",
        ),
    ] = None
    max_size_ratio: Annotated[
        float | None,
        option(
            "Model",
            "K-means: keep every cluster under this many times the mean size.",
            metavar="RATIO",
        ),
    ] = None
    max_ratio: Annotated[
        float | None,
        option(
            "Model",
            "TCLUST and merged: the most by which the clusters' variances may differ. By "
            "default 12; for merged, 10000.",
        ),
    ] = None

    def as_parameters(self) -> dict[str, Any]:
        """The parameters that the user set, other than the method."""
        values = {
            "n_clusters": number_or_auto("n_clusters", self.n_clusters, int),
            "n_components": number_or_auto("n_components", self.n_components, int),
            "min_cluster_size": self.min_cluster_size,
            "alpha": number_or_auto("alpha", self.alpha, float),
            "max_ratio": self.max_ratio,
            "metric": self.metric,
            "max_size_ratio": self.max_size_ratio,
        }
        return without_unset(values)


@dataclass(frozen=True, kw_only=True)
class SearchFlags:
    """The flags for the search that `select` lacks."""

    max_iter: Annotated[
        int | None, option("Search", "The most updates on all the rows. By default, 300.", min=1)
    ] = None
    init: Annotated[
        str | None,
        option(
            "Search",
            "Go on from this model.json, or from the folder that holds it. The fit keeps its "
            "numbering, columns and method, and any Model setting that no flag changes. The name "
            "exact-k-means++ asks for the paper's start, with no search.",
            metavar="MODEL|NAME",
        ),
    ] = None
    checkpoint: Annotated[
        str | None,
        option("Search", "Save progress here; the same command resumes from it.", metavar="FILE"),
    ] = None


def run(
    *,
    inputs: Inputs,
    model_flags: ModelFlags,
    settings: Settings,
    search: SearchFlags,
    weights: Weights = None,
    reading: Reading,
    output: Output,
    no_report: NoReport = False,
    stability: Stability = None,
    computing: Computing,
) -> None:
    """Find clusters; write model.json, the labels and report.html.

    A flag that the method does not take is an error.
    """
    from daskclust.cli import display
    from daskclust.cli.job import open_job
    from daskclust.cli.models import read_model_file, weights_column, with_names
    from daskclust.cli.opening import InputRequest
    from daskclust.cli.parameters import checked_parameters, holds_vectors, with_own_defaults
    from daskclust.cli.results import write_fit
    from daskclust.cli.summaries import print_fit
    from daskclust.metrics.resampling import is_cheap
    from daskclust.pipeline.defaults import former_defaults, with_defaults
    from daskclust.pipeline.fit import fit
    from daskclust.pipeline.given import NAMED_STARTS, check_init
    from daskclust.pipeline.job import open_rows

    also_read = [search.checkpoint] if search.checkpoint else []
    start = None
    if search.init and search.init not in NAMED_STARTS:
        stored = read_model_file(search.init, reading.storage_option)
        also_read.append(stored.path)
        start = stored.model
    init = start or search.init or "k-means++"
    weights = weights_column(weights, start)
    if stability and weights:
        raise ValueError("--stability counts all rows equally, and so does not go with --weights.")
    chosen = model_flags.as_parameters()
    chosen |= without_unset({"max_iter": search.max_iter})
    chosen |= settings.as_parameters(start.parameters.restriction if start else None)
    parameters = checked_parameters(model_flags.method, chosen, start)
    check_init(init, parameters)

    # The cosine takes numbers alone, so the reader is to leave text out.
    categorical = None if parameters.metric == "cosine" else parameters.categorical
    wanted = list(parameters.column_weights or ())
    request = InputRequest(inputs, reading, start, weights, categorical, wanted)
    files = [MODEL] if no_report else [REPORT, MODEL]
    with open_job(request, output, computing, files, also_read) as job:
        if holds_vectors(job.source):
            parameters = checked_parameters(model_flags.method, chosen, start, is_vector=True)
        parameters = replace(parameters, feature_dim=job.source.feature_dim)
        parameters = with_own_defaults(
            parameters,
            chosen,
            is_warm=start is not None,
            names_method=model_flags.method is not None,
            is_table=job.source.kind == "table",
            is_sparse=bool(job.source.sparse_frames),
        )
        parameters = with_defaults(parameters, former_defaults(search.checkpoint), chosen)
        with display.fitting(output.verbose):
            rows = open_rows(job.source.data, parameters, start, search.checkpoint)
            model = fit(rows, parameters, job.weights, init, search.checkpoint)
        if stability is None:
            stability = not weights and is_cheap(model)
        model = with_names(model, output.names)
        written = write_fit(job, model, with_stability=stability)
    print_fit(job, written)
