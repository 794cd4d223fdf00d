"""Gather what is known of a table's columns over all of its files, and check their names."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches

from daskclust.columns.by_name import is_saved_index
from daskclust.common.messages import Parameter
from daskclust.io.locations import Location
from daskclust.io.readers.judging.column import Column
from daskclust.io.readers.options import Options
from daskclust.io.readers.wording import listing, refusal, repeated, who_asked

# A name is offered as the correction of another if difflib finds the two this similar.
_LEAST_SIMILARITY = 0.75


class TableSurvey:
    """What a reader has seen of a table so far.

    Parameters
    ----------
    options : Options
        What the user asked for.
    hint : str, optional
        Advice for an error, for when a file's columns are not the ones expected.

    Attributes
    ----------
    listed : list of str
        The columns that the user listed as categories.
    named : list of str
        All the features, if the user named them. It is empty otherwise.
    kept : list of str
        The `keep` columns. Unless the features are named, none of these is one.
    names : dict
        Its keys are the columns of all the files, in the order in which they were met.
    layouts : dict
        For each set of columns that a file has had, the first such file.
    n_files : int
        How many files have been added.
    """

    def __init__(self, options: Options, hint: str = "") -> None:
        self.options = options
        self.hint = hint
        listed = [name for name in options.listed if name not in options.exclude]
        self.listed = [name for name in listed if name != options.weights]
        self.named = _named_features(options, listed)
        self.kept = list(options.keep)
        if not self.named:
            self.kept = [name for name in options.keep if not self.is_required(name)]
        self.names: dict[str, None] = {}
        self.layouts: dict[frozenset[str], Location] = {}
        self.n_files = 0
        self._columns: dict[str, Column] = {}

    @property
    def first_file(self) -> Location:
        """The file that an error about the whole table names."""
        return next(iter(self.layouts.values()))

    def is_required(self, name: str) -> bool:
        """Tell whether a column is wanted, or is the weights or a listed category."""
        if name in self.options.wanted and name not in self.options.exclude:
            return True
        return name == self.options.weights or name in self.listed

    def column(self, name: str) -> Column:
        """Return what is known of a column."""
        if name not in self._columns:
            is_listed = name in self.listed
            takes_text = self.options.categorical is not None and name != self.options.weights
            self._columns[name] = Column(
                name,
                is_named=bool(self.named),
                is_listed=is_listed,
                may_be_category=is_listed or takes_text,
            )
        return self._columns[name]

    def add_file(
        self, file: Location, stored: Sequence[str], left_out: Mapping[str, str] | None = None
    ) -> list[str]:
        """Record the names of the columns that a file stores, and return the possible features.

        `left_out` has the format's own reasons why some columns are no features, such as "index".
        """
        left_out = left_out or {}
        partitions = [name for name in file.partitions if name not in stored]
        names = [*stored, *partitions]
        self._check_present(file, names)
        self._check_distinct(file, names, left_out)
        self.n_files += 1
        self.layouts.setdefault(frozenset(names), file)
        self.names |= dict.fromkeys(names)
        if self.named:
            return list(self.named)

        reasons = {name: "index" for name in names if is_saved_index(name)}
        reasons |= left_out
        reasons |= dict.fromkeys(partitions, "partition")
        reasons |= dict.fromkeys(self.options.exclude, "excluded")
        for name, reason in reasons.items():
            if not self.is_required(name):
                self.column(name).reason_to_leave_out = reason
        return [name for name in names if self._may_be_feature(name)]

    def check_excluded(self) -> None:
        """Raise if `exclude` names a column that no file has."""
        if not self.n_files:
            return
        absent = [name for name in self.options.exclude if name not in self.names]
        if absent:
            raise self._no_such_columns(self.first_file, absent, "exclude", list(self.names))

    def _may_be_feature(self, name: str) -> bool:
        if self.is_required(name):
            return True
        return name not in self.kept and self.column(name).reason_to_leave_out is None

    def _check_present(self, file: Location, names: list[str]) -> None:
        present = set(names)
        asked_by = {
            "categorical": self.listed,
            "columns": self.named,
            "keep": self.kept,
            "total": list(self.options.total),
        }
        for parameter, asked in asked_by.items():
            absent = [name for name in asked if name not in present]
            if absent:
                raise self._no_such_columns(file, absent, parameter, names)

    def _check_distinct(
        self, file: Location, names: list[str], left_out: Mapping[str, str]
    ) -> None:
        used = {*(self.named or names), *self.kept} - {*self.options.exclude, *left_out}
        used.update(self.options.total)
        twice = [name for name in repeated(names) if name in used]
        if twice:
            raise refusal(
                f"{file}: more than one column is called {listing(twice)}. "
                "Rename them, or name other columns with ",
                Parameter("columns"),
                ".",
            )

    def _no_such_columns(
        self, file: Location, absent: list[str], parameter: str, names: list[str]
    ) -> ValueError:
        weights = self.options.weights
        if absent == [weights] and weights == self.options.remembered.get("weights"):
            return refusal(
                f"{file}: no column {weights!r}, which held the model's weights. Name another in ",
                Parameter("sample_weight"),
                ", or count each row once with ",
                Parameter("sample_weight", None),
                ".",
            )
        spellings = {name.lower(): name for name in names}
        similar = get_close_matches(absent[0].lower(), spellings, n=1, cutoff=_LEAST_SIMILARITY)
        advice = f" Did you mean {spellings[similar[0]]!r}?" if similar else self.hint
        return refusal(
            f"{file}: no column {listing(absent)}, which ",
            who_asked(parameter),
            f" asks for. Its columns are {listing(names)}.",
            advice,
        )


def _named_features(options: Options, listed: list[str]) -> list[str]:
    """Return the features that `columns` names, followed by the `listed` ones and the weights."""
    if not options.columns:
        return []
    named = [name for name in options.columns if name not in options.exclude]
    if not named:
        raise refusal("No feature is left after ", Parameter("exclude"), ".")
    named += listed
    if options.weights:
        named.append(options.weights)
    return list(dict.fromkeys(named))
