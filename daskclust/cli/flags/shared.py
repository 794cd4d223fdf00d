"""The single flags that several commands take."""

from typing import Annotated, Any, Literal

import typer


def option(panel: str | None, help: str, *flags: str, **settings: Any) -> Any:
    """A flag in this panel of the help. Its help text must state the default, if there is one."""
    return typer.Option(*flags, help=help, rich_help_panel=panel, show_default=False, **settings)


ModelFile = Annotated[
    str,
    typer.Argument(
        metavar="MODEL", help="A model.json, or the folder that holds it.", show_default=False
    ),
]
Missing = Annotated[
    Literal["raise", "skip", "partial"] | None,
    option(
        "Input",
        "What to do with a row that has missing cells. raise stops with an error, skip "
        "labels it -2, and partial uses its other cells. A saved model does as its fit did. A "
        "new fit uses partial, or skip with the cosine or with sparse rows.",
        metavar="ACTION",
    ),
]
Weights = Annotated[
    str | None,
    option(
        "Input",
        "A table's column of row weights. By default, the column that the model was fitted "
        "with, if any. With none, each row counts once.",
        metavar="COLUMN",
    ),
]
Json = Annotated[
    bool,
    option("Output", "Print the result as one JSON object on stdout, and nothing else.", "--json"),
]
Overwrite = Annotated[bool, option("Output", "Replace an earlier result.", "--overwrite")]
NoReport = Annotated[bool, option("Output", "Skip report.html.", "--no-report")]
Stability = Annotated[
    bool | None,
    option(
        "Output",
        "Score how well each cluster is found again in resampled rows. By default it is "
        "scored if that should add under two seconds, or under a fifth to the work. It does not "
        "go with --weights.",
        "--stability/--no-stability",
    ),
]
Names = Annotated[
    list[str] | None,
    option(
        "Output",
        "Give a cluster your own name, as in 0=Regulars. Repeatable.",
        "--name",
        metavar="NUMBER=NAME",
    ),
]
StorageOption = Annotated[
    list[str] | None,
    option(
        "Input",
        "An fsspec option for every URL of the command, such as anon=true. Repeatable.",
        metavar="KEY=VALUE",
    ),
]
