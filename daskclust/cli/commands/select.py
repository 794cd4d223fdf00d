"""`daskclust select`."""

import warnings
from dataclasses import dataclass, replace
from typing import Annotated, Any

from daskclust.cli.files import MODEL, REPORT, SELECTION
from daskclust.cli.flags.computing import Computing
from daskclust.cli.flags.output import Output
from daskclust.cli.flags.reading import Inputs, Reading
from daskclust.cli.flags.settings import Settings, without_unset
from daskclust.cli.flags.shared import NoReport, Weights, option
from daskclust.cli.flags.values import grid, spell_out_ranges, split

EXAMPLES = [
    "select table.csv -o out",
    "select data.parquet -k 2-8 --alpha 0,0.05,0.1 -o out",
]


@dataclass(frozen=True, kw_only=True)
class GridFlags:
    """The values to try. A parameter whose flag is absent has a default grid."""

    n_clusters: Annotated[
        list[str] | None,
        option(
            "Model",
            "The numbers of clusters to try, as in 2,3,4 or 2-6. By default, 1-6.",
            "-k",
            "--n-clusters",
            metavar="LIST",
        ),
    ] = None
    alpha: Annotated[
        list[str] | None,
        option(
            "Model", "The trimmed shares to try. By default, 0,0.05,0.1,0.15,0.2.", metavar="LIST"
        ),
    ] = None
    max_ratio: Annotated[
        list[str] | None,
        option(
            "Model",
            "The bounds on the clusters' variances to try, as in 4,16,64. By default, 50.",
            metavar="LIST",
        ),
    ] = None

    def as_parameters(self) -> dict[str, Any]:
        """The lists of values that the user gave."""
        values = {
            "n_clusters": grid("n_clusters", spell_out_ranges(split(self.n_clusters)), int),
            "alpha": grid("alpha", split(self.alpha), float),
            "max_ratio": grid("max_ratio", split(self.max_ratio), float),
        }
        return without_unset(values)


def run(
    *,
    inputs: Inputs,
    grid_flags: GridFlags,
    settings: Settings,
    weights: Weights = None,
    reading: Reading,
    output: Output,
    no_report: NoReport = False,
    computing: Computing,
) -> None:
    """Fit TCLUST over a grid of k, alpha and ratio; write the table, and the best fit's files."""
    from daskclust.cli import display
    from daskclust.cli.job import open_job
    from daskclust.cli.models import weights_column, with_names
    from daskclust.cli.opening import InputRequest
    from daskclust.cli.parameters import DEFAULTS
    from daskclust.cli.results import write_fit
    from daskclust.cli.summaries import print_fit
    from daskclust.model.parameters import Parameters
    from daskclust.pipeline.job import open_rows
    from daskclust.pipeline.selection import select

    axes = grid_flags.as_parameters()
    chosen = DEFAULTS["always"] | DEFAULTS["no warm start"] | settings.as_parameters()
    parameters = Parameters.of("tclust", **chosen)
    wanted = list(parameters.column_weights or ())
    weights = weights_column(weights, None)
    request = InputRequest(
        inputs, reading, weights=weights, categorical=parameters.categorical, wanted=wanted
    )
    files = [SELECTION, MODEL] if no_report else [SELECTION, REPORT, MODEL]
    with open_job(request, output, computing, files) as job:
        parameters = replace(parameters, feature_dim=job.source.feature_dim)
        with display.fitting(output.verbose):
            rows = open_rows(job.source.data, parameters)
            selection = select(rows, parameters, job.weights, **axes)
        if unconverged := selection.unconverged_warning():
            warnings.warn(unconverged, stacklevel=1)
        model = with_names(selection.best_, output.names)
        written = write_fit(job, model, selection)
    print_fit(job, written)
