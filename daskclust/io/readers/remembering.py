"""The reader's choices that a model remembers, because they change the values without a sign.

A wrong separator, encoding or number of title lines is an error, and each file has its own. So
those are not remembered.
"""

from dataclasses import replace
from typing import Any

from daskclust.io.readers.options import Options

# These formats may hold numbers as text. The others hold arrays.
_TABLE_FORMATS = ("parquet", "text", "json", "arrow", "delta", "fcs")
# A file of these formats may have several numbered parts, of which one is read by default.
_NAME_OF_PART = {"tiff": "page", "fcs": "data_set"}


def choices_in(options: Options, format_name: str | None) -> dict[str, Any]:
    """The choices to remember. The reader of FCS files adds whether it compensated."""
    choices = {
        "na_values": list(options.na_values),
        "decimal": options.decimal,
        "weights": options.weights,
    }
    if format_name in _NAME_OF_PART:
        choices[_NAME_OF_PART[format_name]] = options.variable
    return {name: choice for name, choice in choices.items() if choice}


def with_remembered(options: Options, format_name: str) -> Options:
    """The options, with those of a model's choices that apply to this format.

    The user's `na_values` add to the model's. Any other choice of the user's replaces the model's.
    """
    remembered = options.remembered
    na_values = remembered.get("na_values", [])
    if format_name in _TABLE_FORMATS:
        options = replace(options, decimal=options.decimal or remembered.get("decimal"))
    else:
        na_values = [text for text in na_values if _is_number(text)]
    if format_name in _NAME_OF_PART and options.variable is None:
        options = replace(options, variable=remembered.get(_NAME_OF_PART[format_name]))
    return replace(options, na_values=tuple(dict.fromkeys([*na_values, *options.na_values])))


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
