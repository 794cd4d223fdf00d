"""Choose the features of a table, once all of its files have been surveyed."""

import re
from dataclasses import dataclass, field, replace

import pyarrow as pa

from daskclust.columns.by_name import reason_by_name
from daskclust.common.messages import Parameter
from daskclust.io.readers.judging.bad_cells import LISTS_ADVICE
from daskclust.io.readers.judging.column import TEXT_REASONS, Column
from daskclust.io.readers.judging.survey import TableSurvey
from daskclust.io.readers.wording import listing, listing_with_reasons, refusal

# This matches two numbers in one cell, with a separator between them.
_JOINED_NUMBERS = re.compile(r"\d[\s,;|]+-?\d")
# An error gives the reasons for at most this many columns.
_MOST_REASONS = 8


@dataclass(frozen=True)
class ColumnChoice:
    """What becomes of a table's columns.

    Attributes
    ----------
    numbers : list of str
        The features that are loaded as floats.
    categories : list of str
        The features that are loaded as categories of text.
    left_out : dict
        The reason for each column that is neither a feature nor kept.
    booleans : list of str
        Those of the numbers that are stored as true and false.
    exact : dict
        Those of the numbers that floats would round, each with the integer type that it keeps.
    """

    numbers: list[str] = field(default_factory=list)
    categories: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    booleans: list[str] = field(default_factory=list)
    exact: dict[str, pa.DataType] = field(default_factory=dict)

    @property
    def features(self) -> list[str]:
        """All the features, in the order in which they are loaded."""
        return [*self.numbers, *self.categories]


def choose_columns(survey: TableSurvey) -> ColumnChoice:
    """Return the features, and the reason for each column that is left out."""
    survey.check_excluded()
    choice = _by_kinds_of_cell(survey)
    if not survey.named:
        choice = _without_keys(choice, survey)
    _check_in_every_file(choice.numbers, survey)
    if not choice.features:
        raise _no_features(choice, survey)
    numbers = map(survey.column, choice.numbers)
    booleans = [column.name for column in numbers if column.kinds and column.may_be_boolean]
    return replace(choice, booleans=booleans)


def _by_kinds_of_cell(survey: TableSurvey) -> ColumnChoice:
    """Sort the columns into numbers, categories and the rest."""
    choice = ColumnChoice()
    for name in survey.named or survey.names:
        if not survey.named and name in survey.kept:
            continue
        column = survey.column(name)
        is_asked_for = column.is_named or column.is_listed
        if not column.is_category(survey.n_files):
            column.check_readable()
            reason = _why_no_numbers(column)
            if is_asked_for or reason is None:
                choice.numbers.append(name)
            else:
                choice.left_out[name] = reason
        elif is_asked_for or _is_category_by_default(column, survey):
            choice.categories.append(name)
        else:
            choice.left_out[name] = column.reason_to_leave_out or "text"
    return choice


def _why_no_numbers(column: Column) -> str | None:
    if column.reason_to_leave_out is not None:
        return column.reason_to_leave_out
    if not column.kinds:
        return "empty"
    return column.other_kind


def _is_category_by_default(column: Column, survey: TableSurvey) -> bool:
    """Tell whether a category is a feature although the user did not ask for it."""
    if survey.options.categorical != "auto":
        return False
    # Rows of numbers whose separator was not recognised come as one column of text.
    if len(survey.names) == 1 and any(map(_JOINED_NUMBERS.search, column.counts)):
        return False
    # Text that never repeats names the rows.
    has_repeats = column.counts.total() > len(column.counts)
    return has_repeats and all(column.name in layout for layout in survey.layouts)


def _without_keys(choice: ColumnChoice, survey: TableSurvey) -> ColumnChoice:
    """Leave out the columns that are named as keys."""
    numbers = set(choice.numbers)
    other_text = [name for name, reason in choice.left_out.items() if reason in TEXT_REASONS]
    keys = {}
    for name in [*choice.features, *other_text]:
        reason = reason_by_name(name, holds_numbers=name in numbers)
        if reason is not None and not survey.is_required(name):
            keys[name] = reason
    has_only_keys = set(choice.features) <= {*keys, survey.options.weights}
    if has_only_keys and not choice.left_out and not survey.kept:
        # With nothing else in the table, they are all that the user can have meant.
        return choice
    reasons = choice.left_out | keys
    return replace(
        choice,
        numbers=[name for name in choice.numbers if name not in keys],
        categories=[name for name in choice.categories if name not in keys],
        left_out={name: reasons[name] for name in survey.names if name in reasons},
    )


def _check_in_every_file(numbers: list[str], survey: TableSurvey) -> None:
    for layout, file in survey.layouts.items():
        absent = [name for name in numbers if name not in layout]
        if absent:
            example = next(iter(survey.column(absent[0]).kinds.values()))
            raise refusal(
                f"{file}: no column {listing(absent)}, which {example.file} has. "
                "Columns match by name: name those that all files share with ",
                Parameter("columns"),
                ".",
            )


def _no_features(choice: ColumnChoice, survey: TableSurvey) -> ValueError:
    reasons = listing_with_reasons(list(choice.left_out.items())[:_MOST_REASONS])
    has_lists = "lists as text" in choice.left_out.values()
    return refusal(
        f"{survey.first_file}: no column of numbers to cluster. Left out: {reasons}.",
        f" {LISTS_ADVICE}." if has_lists else survey.hint,
    )
