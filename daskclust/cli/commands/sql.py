"""`daskclust sql`."""

from typing import Annotated

from daskclust.cli.flags.shared import Missing, ModelFile, StorageOption, option

EXAMPLES = ["sql out/model.json --table sales.customers --dialect postgres"]

Table = Annotated[
    str,
    option(
        "Query", "The table or view to label, such as sales.customers.", "--table", metavar="NAME"
    ),
]
Dialect = Annotated[
    str, option("Query", "duckdb (the default), sqlite, postgres, bigquery, snowflake or spark.")
]
LabelColumn = Annotated[
    str, option("Query", "The new column's name. By default, label.", metavar="NAME")
]


def run(
    *,
    model_file: ModelFile,
    table: Table,
    dialect: Dialect = "duckdb",
    label_column: LabelColumn = "label",
    missing: Missing = None,
    storage_option: StorageOption = None,
) -> None:
    """Print a SELECT that labels a table's rows inside your database."""
    from daskclust.cli.models import for_new_rows, load_model
    from daskclust.sql.labels import to_sql

    model = load_model(model_file, storage_option)
    model = for_new_rows(model, missing)
    print(to_sql(model, table, dialect, label_column))
