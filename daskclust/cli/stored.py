"""The commands that need a stored model and no data: `daskclust cut` and `daskclust sql`."""

from typing import Annotated

from daskclust.cli import display
from daskclust.cli.job import load_model, model_path
from daskclust.cli.options import Json, Missing, ModelFile, Overwrite, StorageOption, option
from daskclust.cli.parsing import storage_options
from daskclust.cli.results import MODEL, outdated
from daskclust.cli.wording import with_flags
from daskclust.io.credentials import printable, redacted


def cut(
    *,
    model_file: ModelFile,
    n_clusters: Annotated[int, option("Model", "The number of clusters.", "-k", "--n-clusters", min=1)],
    output: Annotated[
        str | None,
        option(
            "Output",
            "Write model.json here. Without it, only show the clusters.",
            "-o",
            "--output",
            metavar="DIR",
        ),
    ] = None,
    overwrite: Overwrite = False,
    json: Json = False,
    storage_option: StorageOption = None,
) -> None:
    """Take another number of clusters from the tree of a fit with no -k. It reads no data."""
    from daskclust.explain.advice import summary
    from daskclust.explain.progress import print_summary
    from daskclust.writers import Destination

    model = load_model(model_file, storage_option).cut_at(n_clusters)
    if output:
        destination = Destination(output, overwrite, storage_options(storage_option, [output]))
        destination.protect([model_path(model_file)])
        destination.check([MODEL])
        with (
            destination.publishing([MODEL], retire=outdated(destination, [MODEL])) as staging,
            staging.local_file(MODEL) as path,
        ):
            model.save(path, extra={"files": [MODEL]})
    if json:
        display.print_json(
            summary(model) | {"output": output and redacted(output), "files": [MODEL] * bool(output)}
        )
        return
    print_summary(model, spell=with_flags)
    print(f"Wrote {MODEL} to {printable(redacted(output))}" if output else "Add -o DIR to keep this model.")


def sql(
    *,
    model_file: ModelFile,
    table: Annotated[
        str,
        option("Query", "The table or view to label, such as sales.customers.", "--table", metavar="NAME"),
    ],
    dialect: Annotated[
        str,
        option(
            "Query",
            "duckdb (the default), sqlite, postgres, bigquery, snowflake or spark.",
            "--dialect",
            metavar="NAME",
        ),
    ] = "duckdb",
    missing: Missing = None,
    storage_option: StorageOption = None,
) -> None:
    """Print a SELECT that labels a table's rows inside your database."""
    from daskclust.sql.labels import to_sql

    model = load_model(model_file, storage_option)
    print(
        to_sql(
            model.reading(missing or model.parameters.missing, model.parameters.feature_dim), table, dialect
        )
    )
