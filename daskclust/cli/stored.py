"""The commands that need a stored model and no data: `daskclust cut` and `daskclust sql`."""

from typing import Annotated

from daskclust.cli import display
from daskclust.cli.job import MODEL, checked_destination
from daskclust.cli.options import Json, Missing, ModelFile, Names, Overwrite, StorageOption, option
from daskclust.cli.parsing import storage_options
from daskclust.cli.wording import with_flags
from daskclust.io.credentials import redacted


def cut(
    *,
    model_file: ModelFile,
    n_clusters: Annotated[
        int, option("Model", "The number of clusters.", "-k", "--n-clusters", min=1)
    ],
    output: Annotated[
        str | None,
        option("Output", "Also write model.json, here.", "-o", "--output", metavar="DIR"),
    ] = None,
    name: Names = None,
    overwrite: Overwrite = False,
    json: Json = False,
    storage_option: StorageOption = None,
) -> None:
    """Take another number of clusters from the tree of a fit with no -k. It reads no data."""
    from daskclust.cli.models import load_model, model_path, publishing_model, with_names
    from daskclust.explain import advice
    from daskclust.explain.names import cut_at
    from daskclust.explain.summary import print_summary

    model, lost = cut_at(load_model(model_file, storage_option)[0], n_clusters)
    model = with_names(model, name)
    advice.warn(advice.lost_names([each for each in lost if each not in model.names], "--name"))
    if output:
        options = storage_options(storage_option, [model_file, output])
        destination = checked_destination(
            output, overwrite, options, [model_path(model_file)], [MODEL]
        )
        with publishing_model(model, destination, [MODEL]):
            output = redacted(output)
    if json:
        return display.print_json(
            advice.summary(model) | {"output": output, "files": [MODEL] * bool(output)}
        )
    print_summary(model, spell=with_flags)
    if output:
        display.print_written([MODEL], output)
    else:
        print("Add -o DIR to keep this model.")


def sql(
    *,
    model_file: ModelFile,
    table: Annotated[
        str,
        option(
            "Query",
            "The table or view to label, such as sales.customers.",
            "--table",
            metavar="NAME",
        ),
    ],
    dialect: Annotated[
        str,
        option("Query", "duckdb (the default), sqlite, postgres, bigquery, snowflake or spark."),
    ] = "duckdb",
    label_column: Annotated[
        str, option("Query", "The new column's name (label).", metavar="NAME")
    ] = "label",
    missing: Missing = None,
    storage_option: StorageOption = None,
) -> None:
    """Print a SELECT that labels a table's rows inside your database."""
    from daskclust.cli.models import for_new_rows, load_model
    from daskclust.sql.labels import to_sql

    model, _ = load_model(model_file, storage_option)
    print(to_sql(for_new_rows(model, missing), table, dialect, label_column))
