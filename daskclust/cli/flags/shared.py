"""The single flags that several commands take."""

from typing import Annotated, Any, Literal

import typer


def option(panel: str | None, help: str, *flags: str, **settings: Any) -> Any:
    """A flag in this panel of the help. Its help text must state the default, if there is one."""
    return typer.Option(*flags, help=help, rich_help_panel=panel, show_default=False, **settings)


ModelFile = Annotated[
    str,
    typer.Argument(metavar="MODEL", help="A model.json from fit or select.", show_default=False),
]
Missing = Annotated[
    Literal["raise", "skip", "partial"] | None,
    option(
        "Input",
        "A row with missing cells is an error, is skipped (-2), or uses its other cells. "
        "By default partial (skip with the cosine), or as the model did.",
    ),
]
Weights = Annotated[
    str | None,
    option(
        "Input",
        "The rows' weights. By default the model's column, if any; or none.",
        metavar="COLUMN",
    ),
]
Json = Annotated[
    bool, option("Output", "Print the result as one JSON object, and nothing else.", "--json")
]
Overwrite = Annotated[bool, option("Output", "Replace an earlier result.", "--overwrite")]
NoReport = Annotated[bool, option("Output", "Skip report.html.", "--no-report")]
Stability = Annotated[
    bool | None,
    option(
        "Output",
        "Score how well each cluster is found again in resampled rows. "
        "By default, where that adds under about two seconds, or a fifth of the work.",
        "--stability/--no-stability",
    ),
]
Names = Annotated[
    list[str] | None,
    option("Output", "Your own name for a cluster. Repeatable.", "--name", metavar="NUMBER=NAME"),
]
StorageOption = Annotated[
    list[str] | None,
    option(
        "Input", "An fsspec option for URLs, such as anon=true. Repeatable.", metavar="KEY=VALUE"
    ),
]
