"""Facts that a model holds only in its sentences and names. No other code reads those texts."""

from daskclust.model.schema import FILL_REMARK, Schema


def long_tailed_columns(schema: Schema) -> list[str]:
    """The columns that the fit transformed because of their long tails."""
    return [name for name, remark in schema.remarks.items() if "long tail" in remark]


def fill_value_of_column(schema: Schema) -> dict[str, str]:
    """For each column that seems to have a fill value, that value as text."""
    return {
        name: remark.removeprefix(FILL_REMARK).strip()
        for name, remark in schema.remarks.items()
        if remark.startswith(FILL_REMARK)
    }
