"""The `daskclust` command.

Each command is a module of `commands`, and `flags` has the flags that they share. The other
modules do the work that commands have in common: `job` opens the input and the destination,
`results` writes the files, and `summaries` prints what was found.
"""

import atexit
import gc
import os
from types import ModuleType
from typing import Annotated

import typer

from daskclust import __version__
from daskclust.cli.commands import compare, cut, edit, fit, generate, predict, select, sql, update
from daskclust.cli.display import prepare_stdout
from daskclust.cli.flags.groups import with_grouped_flags
from daskclust.cli.help import CommandWithPanels
from daskclust.cli.stopping import guarded

# The help lists the commands in this order.
COMMANDS: dict[str, ModuleType] = {
    "fit": fit,
    "predict": predict,
    "select": select,
    "update": update,
    "compare": compare,
    "cut": cut,
    "edit": edit,
    "sql": sql,
    "generate": generate,
}

# Imports make many objects and next to no garbage, so garbage is collected only after this many.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"daskclust {__version__}")
        raise typer.Exit


_Version = Annotated[
    bool,
    typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version."),
]


def _before_any_command(version: _Version = False) -> None:
    """Declare --version, whose own callback does the work."""


def _epilog(examples: list[str]) -> str:
    lines = [f"  daskclust {example}" for example in examples]
    # The first line tells Typer not to wrap the paragraph.
    return "\n".join(["\b", "Examples:", *lines])


def _make_app() -> typer.Typer:
    app = typer.Typer(
        name="daskclust",
        help="Cluster data larger than memory, and set its outliers aside.",
        epilog=_epilog([command.EXAMPLES[0] for command in COMMANDS.values()]),
        callback=_before_any_command,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for name, command in COMMANDS.items():
        register = app.command(
            name,
            cls=CommandWithPanels,
            short_help=command.run.__doc__.splitlines()[0],
            epilog=_epilog(command.EXAMPLES),
            no_args_is_help=True,
        )
        register(guarded(with_grouped_flags(command.run)))
    return app


app = _make_app()


def main() -> None:
    """Run the command line."""
    prepare_stdout()
    # A last collection of all that was imported would add half a second to the exit.
    atexit.register(gc.freeze)
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # A fit never uses BLAS's threads, which spin as they start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    app(prog_name="daskclust")
