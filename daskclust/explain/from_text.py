"""What the fit found in some columns."""

from daskclust.model.schema import Schema


def long_tailed_columns(schema: Schema) -> list[str]:
    """The columns that have a transform."""
    return [schema.columns[a] for a in sorted(schema.transform_of_column())]


def fill_value_of_column(schema: Schema) -> dict[str, str]:
    """For each column that seems to have a fill value, that value as text."""
    return {schema.columns[a]: f"{value:g}" for a, value in schema.suspected_fills.items()}
