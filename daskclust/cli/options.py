"""The options that several commands share. None means "not given", which leaves the library's default."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import typer


def option(panel: str | None, help: str, *flags: str, **settings: Any) -> Any:
    """An option whose help text states its default itself."""
    return typer.Option(*flags, help=help, rich_help_panel=panel, show_default=False, **settings)


ModelFile = Annotated[
    str,
    typer.Argument(metavar="MODEL", help="A model.json from fit or select.", show_default=False),
]
Missing = Annotated[
    Literal["raise", "skip", "partial"] | None,
    option(
        "Input",
        "A row with gaps is an error (the default), is skipped (-2), or uses its other cells.",
    ),
]
Weights = Annotated[str | None, option("Input", "The rows' weights.", metavar="COLUMN")]
Json = Annotated[
    bool, option("Output", "Print the result as one JSON object, and nothing else.", "--json")
]
Overwrite = Annotated[bool, option("Output", "Replace an earlier result.", "--overwrite")]
NoReport = Annotated[bool, option("Output", "Skip report.html.", "--no-report")]
Stability = Annotated[
    bool | None,
    option(
        "Output",
        "Score how well each cluster is found again in resampled rows. By default, where that costs little.",
        "--stability/--no-stability",
    ),
]
Names = Annotated[
    list[str] | None,
    option("Output", "Your own name for a cluster. Repeatable.", metavar="NUMBER=NAME"),
]
StorageOption = Annotated[
    list[str] | None,
    option(
        "Input", "An fsspec option for URLs, such as anon=true. Repeatable.", metavar="KEY=VALUE"
    ),
]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The estimators' parameters that `fit` and `select` both take, under the estimators' names."""

    covariance: Annotated[
        Literal["auto", "full", "tied", "diag", "spherical", "lowrank"] | None,
        option(
            "Model",
            "TCLUST: the kind of covariance (full; merged: auto). The last three suit many columns.",
        ),
    ] = None
    rank: Annotated[
        int | None,
        option("Model", "With --covariance lowrank: the long axes of each cluster.", min=1),
    ] = None
    restriction: Annotated[
        Literal["eigen", "deter"] | None,
        option("Model", "TCLUST: bound the ratio of eigenvalues (the default) or of determinants."),
    ] = None
    max_shape_ratio: Annotated[
        str | None,
        option(
            "Model",
            "With --restriction deter: bound on each cluster's own eigenvalue ratio (auto).",
            metavar="RATIO|auto",
        ),
    ] = None
    equal_weights: Annotated[
        bool | None,
        option(
            "Model",
            "TCLUST: give all clusters the same prior weight.",
            "--equal-weights/--free-weights",
        ),
    ] = None
    assignment: Annotated[
        Literal["hard", "soft"] | None,
        option("Model", "TCLUST: each row in one cluster (the default), or a mixture."),
    ] = None
    scale: Annotated[
        Literal["auto", "robust", "standard", "none"] | None,
        option("Model", "Put columns on one scale first. For tables, auto: judge each column."),
    ] = None
    transforms: Annotated[
        list[str] | None,
        option(
            "Model",
            "log, log1p, sqrt, arcsinh or arcsinh:5; of all columns, or as log:a,b. Repeatable.",
            "--transform",
            metavar="NAME[:A,B]",
        ),
    ] = None
    categorical: Annotated[
        list[str] | None,
        option(
            "Model",
            "The columns that are categories. By default, flags and text with few values.",
            metavar="A,B|auto|none",
        ),
    ] = None
    missing: Missing = None
    solver: Annotated[
        Literal["exact", "dykstra"] | None,
        option(
            "Search",
            "TCLUST: enforce the ratio in closed form (the default) or by Dykstra's algorithm.",
        ),
    ] = None
    n_init: Annotated[
        int | None, option("Search", "Starts to try. By default it adapts.", min=1)
    ] = None
    tol: Annotated[
        float | None,
        option("Search", "Stop at a change this small; 0 waits for a fixed point.", min=0),
    ] = None
    random_state: Annotated[
        int | None,
        option("Search", "The same seed gives the same result anywhere.", "--seed", min=0),
    ] = None


@dataclass(frozen=True, kw_only=True)
class Computing:
    """Where the work runs. With none of these: on this process's threads."""

    threads: Annotated[
        int | None,
        option("Cluster", "Threads here, or in each of --workers. By default, all cores.", min=1),
    ] = None
    workers: Annotated[
        int | None, option("Cluster", "Start this many worker processes on this machine.", min=1)
    ] = None
    memory_limit: Annotated[
        str | None, option("Cluster", "For each of --workers, such as 2GB.", metavar="SIZE")
    ] = None
    scheduler: Annotated[
        str | None, option("Cluster", "Use a running Dask cluster.", metavar="ADDRESS")
    ] = None
    wait: Annotated[
        float | None,
        option(
            "Cluster",
            "For --scheduler and its first worker to appear (10).",
            metavar="SECONDS",
            min=0.1,
        ),
    ] = None
    tls_ca_file: Annotated[
        str | None, option("Cluster", "The certificate that signed --scheduler's.", metavar="FILE")
    ] = None
    tls_cert: Annotated[
        str | None, option("Cluster", "This client's certificate.", metavar="FILE")
    ] = None
    tls_key: Annotated[
        str | None, option("Cluster", "This client's private key.", metavar="FILE")
    ] = None
