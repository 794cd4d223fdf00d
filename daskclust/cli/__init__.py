"""The `daskclust` command. Dask, Numba and the rest load only once a command runs, so help is instant."""

import atexit
import gc
import os
from collections.abc import Callable
from typing import Annotated

import typer

from daskclust import __version__
from daskclust.cli.commands import fit, predict, select
from daskclust.cli.generate import generate
from daskclust.cli.grouping import with_grouped_options
from daskclust.cli.stopping import guarded
from daskclust.cli.stored import cut, sql
from daskclust.cli.update import update

_EXAMPLES: dict[Callable[..., None], list[str]] = {
    fit: [
        "fit data.parquet -o out",
        "fit table.csv -k 3 --alpha 0.1 -o out",
        "fit 'sales/*.parquet' -k 8 --transform log:price --keep id -o out",
        "fit scene.zarr -k 6 --method kmeans --missing skip -o out",
        "fit s3://bucket/data -k 5 --workers 4 --memory-limit 2GB -o out",
    ],
    predict: ["predict out/model.json new.csv --keep id --format csv -o new"],
    select: ["select table.csv -o out", "select data.parquet -k 2-8 --alpha 0,0.05,0.1 -o out"],
    update: ["update out/model.json february.parquet --report changes"],
    cut: ["cut out/model.json -k 12 -o finer"],
    sql: ["sql out/model.json --table sales.customers --dialect postgres"],
    generate: ["generate --rows 1e7 --features 10 -k 5 -o data.parquet"],
}


def _epilog(examples: list[str]) -> str:
    return "\n\n".join(["Examples:", *(f"daskclust {example}" for example in examples)])


app = typer.Typer(
    name="daskclust",
    help="Cluster data larger than memory, and set its outliers aside.",
    epilog=_epilog([examples[0] for examples in _EXAMPLES.values()]),
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command, _examples in _EXAMPLES.items():
    app.command(epilog=_epilog(_examples), no_args_is_help=True)(
        guarded(with_grouped_options(_command))
    )


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"daskclust {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command line."""
    atexit.register(gc.freeze)  # a last collection of all that was imported would add half a second
    gc.set_threshold(100_000)  # imports make many objects, and next to no garbage
    # A fit never uses BLAS's threads, which spin as they start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    app(prog_name="daskclust")
