"""A DataFrame as a source of rows, with its columns sorted into numbers, categories and others."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from daskclust.columns.by_name import reason_by_name
from daskclust.common.frames import is_dask_frame
from daskclust.common.messages import Message, Parameter
from daskclust.execution.categories import WithKeys
from daskclust.execution.chunks import NARROW_COLUMNS, Layout, table_layout, working_dtype
from daskclust.execution.sources import DaskFrame, InMemory, Source
from daskclust.io.readers.opened import description_of

# This is the reason to leave out the other columns of a table that has a vector.
BESIDE_A_VECTOR = "beside a vector"


@dataclass(frozen=True)
class Request:
    """Which of a frame's columns to take, and how. `as_source` describes each field."""

    names: list[str] | None
    categorical: Any
    guess: bool
    wanted: tuple[Any, ...]
    folded: tuple[Any, ...]


@dataclass
class _Columns:
    """The roles of a frame's columns.

    Attributes
    ----------
    dtypes : dict
        The dtype of each column that is to give numbers.
    unusable : list
        Those of them that cannot.
    converted : dict
        For those that hold vectors, decimals or other objects, the dtype of their numbers.
    widths : dict
        For those that hold vectors, their length.
    categories : list
    left_out : dict
        The reason for each column that is left out.
    """

    dtypes: dict[Any, Any]
    unusable: list[Any]
    converted: dict[Any, np.dtype]
    widths: dict[Any, int]
    categories: list[Any]
    left_out: dict[Any, str] = field(default_factory=dict)

    def leave_out(self, reasons: dict[Any, str]) -> None:
        self.left_out |= reasons
        self._remove(reasons)

    def add_categories(self, names: list[Any]) -> None:
        self.categories += names
        self._remove(names)

    def _remove(self, names: Iterable[Any]) -> None:
        """Take these columns from among the numbers."""
        for name in names:
            del self.dtypes[name]
            self.converted.pop(name, None)
            self.widths.pop(name, None)
        self.unusable = [name for name in self.unusable if name in self.dtypes]


def frame_source(frame: Any, request: Request) -> Source:
    """The numbers and the categories that are asked for. With no names, whatever columns suit."""
    from daskclust.io.readers.tables.object_columns import with_plain_text

    frame = with_plain_text(frame)
    names = request.names
    categories = _named_categories(frame, request.categorical, by_model=names is not None)
    candidates = _candidate_columns(frame) if names is None else _columns_holding(frame, names)
    columns = _inspected(frame, candidates, categories)
    if names is None:
        _sort_out(frame, columns, request)
    _require_usable(frame, columns)

    takes_all = list(columns.dtypes) == frame.columns.tolist()
    can_select = takes_all or _are_text(frame.columns)
    if columns.converted or columns.categories or not can_select:
        source = _converting_source(frame, columns, request)
    else:
        source = _source(frame, table_layout(frame, None if takes_all else list(columns.dtypes)))
        require_names(source.names, names)
    source.input_names = frame.columns.tolist() if _are_text(frame.columns) else None
    source.vectors = _vectors(frame, columns)
    source.may_hold_keys = _may_hold_keys(frame, request)
    source.categories = columns.categories
    if _count_sparse(columns.dtypes.values()) > NARROW_COLUMNS:
        source.made_dense_by = "A DataFrame, unlike the matrix from its sparse.to_coo(),"
    source.left_out = {
        str(name): columns.left_out[name] for name in candidates if name in columns.left_out
    }
    if 2 * sum(source.vectors.values()) > source.n_numbers:
        source.kind = "vectors"
    # With categories alone, a row of missing cells cannot be told from a blank line.
    source.has_blank_rows = not columns.dtypes
    return source


def chosen_columns(frame: Any, names: list[str] | None) -> list[str] | None:
    """The columns to take by name, or None for all of them as they stand."""
    present = frame.columns.tolist()
    if not _are_text(present) and any(isinstance(name, str) for name in present):
        raise TypeError(
            "Some of X's column names are text and some are not, so they cannot be matched by "
            "name. Use X.rename(columns=str)."
        )
    select = names if names != present and _are_text(present) else None
    require_names(present, select)
    counts = Counter(present)
    for name in select or present:
        if counts[name] > 1:
            raise ValueError(f"X has more than one column named {name!r}. Rename or drop one.")
    if not present:
        raise ValueError("X has no columns.")
    return select


def require_names(present: list[str] | None, wanted: list[str] | None) -> None:
    """Raise a ValueError if a column of a model is absent. Without names, nothing is checked."""
    if present is None or wanted is None:
        return
    absent = sorted(set(wanted) - set(present))
    if absent:
        raise ValueError(
            f"X lacks the columns {absent}, on which the model was fitted. It has {present}."
        )


def _may_hold_keys(frame: Any, request: Request) -> bool:
    if request.names is not None:
        return False
    opened = description_of(frame)
    if opened is None or opened.columns is None:
        return request.guess
    # An AnnData's matrix comes as a frame too, but is no table.
    is_table = opened.kind == "table" or bool(opened.vectors)
    return is_table and not opened.named


def _vectors(frame: Any, columns: _Columns) -> dict[Any, int]:
    """The width of each vector among the numbers, also of those that a reader has split up."""
    opened = description_of(frame)
    split = {} if opened is None else opened.vectors
    whole = {
        name: width
        for name, width in split.items()
        if all(f"{name}[{position}]" in columns.dtypes for position in range(width))
    }
    return whole | columns.widths


def _are_text(names: Iterable[Any]) -> bool:
    return all(isinstance(name, str) for name in names)


def _is_number(dtype: Any) -> bool:
    from pandas.api.types import is_numeric_dtype

    # Objects are ruled out first, since pandas raises if it is asked about an Arrow tensor.
    if dtype.kind in "cO":
        return False
    return is_numeric_dtype(dtype) or dtype.kind == "b"


def _count_sparse(dtypes: Iterable[Any]) -> int:
    from pandas import SparseDtype

    return sum(isinstance(dtype, SparseDtype) for dtype in dtypes)


def _named_categories(frame: Any, categorical: Any, by_model: bool) -> list[Any]:
    """The columns that a list of categories names, by their labels or their positions."""
    if categorical is None or isinstance(categorical, str):
        return []
    present = frame.columns.tolist()
    named = []
    for item in categorical:
        is_position = item not in present and item in range(len(present))
        named.append(present[item] if is_position else item)
    absent = [name for name in named if name not in present]
    if absent:
        if by_model:
            require_names(present, absent)
        problem = f" names the columns {absent}, which X lacks. It has {present}."
        raise ValueError(Message(Parameter("categorical"), problem))
    return list(dict.fromkeys(named))


def _candidate_columns(frame: Any) -> list[Any]:
    """All the columns but those that a reader only keeps beside the features."""
    # The call raises if the names are mixed or repeated.
    chosen_columns(frame, None)
    opened = description_of(frame)
    kept = () if opened is None else opened.kept
    present = set(frame.columns)
    # A computed frame has lost the reader's description, but a kept vector shows by its parts.
    with_parts = [name for name in present if f"{name}[0]" in present]
    vectors = [name for name in with_parts if not _is_number(frame.dtypes[name])]
    return [name for name in frame.columns if name not in kept and name not in vectors]


def _columns_holding(frame: Any, names: list[str]) -> list[Any]:
    """The columns that hold the numbers `names`. A number such as emb[0] is in the column emb."""
    from daskclust.io.readers.tables.vectors import column_holding

    if not names:
        return []
    present = set(frame.columns.tolist())
    columns = [column_holding(name, present) for name in names]
    return chosen_columns(frame, list(dict.fromkeys(columns))) or list(frame.columns)


def _inspected(frame: Any, candidates: list[Any], categories: list[Any]) -> _Columns:
    """What the `candidates` hold, other than the `categories`."""
    from daskclust.io.readers.tables import object_columns

    dtype_of = dict(zip(frame.columns.tolist(), frame.dtypes.tolist(), strict=True))
    dtypes = {name: dtype_of[name] for name in candidates if name not in categories}
    not_plain = [name for name, dtype in dtypes.items() if not _is_number(dtype)]
    widths, converted = object_columns.inspect(frame, not_plain)
    unusable = [name for name in not_plain if name not in converted]
    return _Columns(dtypes, unusable, converted, widths, categories)


def _require_usable(frame: Any, columns: _Columns) -> None:
    has_features = bool(columns.dtypes or columns.categories)
    if has_features and not columns.unusable:
        return
    names = columns.unusable or list(columns.left_out)
    message = (
        f"The columns {names} hold text, dates, lists of several lengths or other things that are "
        f"not numeric. Leave them out with X.drop(columns={names}), or convert them to numbers."
    )
    if is_dask_frame(frame):
        message += (
            ' Dask turns lists into text unless its setting "dataframe.convert-string" is False.'
        )
    raise ValueError(message)


def _source(frame: Any, layout: Layout) -> Source:
    source = DaskFrame(frame, layout) if is_dask_frame(frame) else InMemory(frame, layout)
    source.kind = "table"
    source.names = layout.select
    return source


def _converting_source(frame: Any, columns: _Columns, request: Request) -> Source:
    """A source that makes numbers of vectors, decimals and categories, a chunk at a time."""
    from daskclust.io.readers.tables import object_columns, vectors

    names = request.names
    dtypes = columns.dtypes | columns.converted
    features = [part for name in dtypes for part in vectors.parts(name, columns.widths)]
    feature_names = features if _are_text(frame.columns) else None
    require_names(feature_names, names)
    positions = None
    if feature_names and names and names != feature_names:
        position_of = {name: position for position, name in enumerate(features)}
        positions = [position_of[name] for name in names]
        feature_names = names

    # The keys of categories need every bit of a float64.
    dtype = np.dtype(float) if columns.categories else working_dtype(list(dtypes.values()))
    convert: Callable[[Any], np.ndarray]
    convert = object_columns.FrameToNumbers(list(dtypes), columns.widths, dtype, positions)
    if columns.categories:
        convert = WithKeys(convert, columns.categories, request.folded)
    n_columns = len(positions or features) + len(columns.categories)

    source = _source(frame, Layout(n_columns, dtype, convert=convert))
    source.names = feature_names
    return source


def _sort_out(frame: Any, columns: _Columns, request: Request) -> None:
    """Leave out the columns that are no features by their types or names, and find categories."""
    from daskclust.io.readers.judging.frame_text import kinds_of_columns

    columns.leave_out(dict.fromkeys(_beside_vectors(frame, columns, request), BESIDE_A_VECTOR))

    opened = description_of(frame)
    judged_by_reader = set() if opened is None else set(opened.columns or ())
    unjudged = [name for name in columns.unusable if name not in judged_by_reader]
    kinds = dict.fromkeys(columns.unusable, "category") | kinds_of_columns(frame, unjudged)
    # Lists and complex numbers were meant as numbers, so they stay, and the caller refuses them.
    reasons = {
        name: kind for name, kind in kinds.items() if kind in ("date", "text", "numbers as text")
    }
    text = [name for name, kind in kinds.items() if kind == "category"]
    if request.categorical != "auto":
        reasons |= dict.fromkeys(text, "text")

    keys = _keys(frame, columns, request, spared=judged_by_reader)
    remaining = [name for name in columns.dtypes if name not in reasons and name not in keys]
    # With nothing else in the table, the keys are all that the user can have meant.
    if remaining or columns.categories:
        reasons |= keys
    columns.leave_out(reasons)

    if request.categorical == "auto":
        declared = [] if opened is None else [*opened.categories, *opened.booleans]
        flags = [name for name, dtype in columns.dtypes.items() if dtype.kind == "b"]
        categories = {*text, *declared, *flags}
        columns.add_categories([name for name in columns.dtypes if name in categories])


def _beside_vectors(frame: Any, columns: _Columns, request: Request) -> list[Any]:
    """The columns that nobody asked for, if the table has a vector."""
    from daskclust.io.readers.tables.vectors import parts

    widths = _vectors(frame, columns)
    opened = description_of(frame)
    if not widths or (opened is not None and opened.named):
        return []
    # Beside a vector of floats, lists of whole numbers are tokens or tags.
    tokens = [name for name in columns.widths if columns.converted[name].kind in "iu"]
    vectors = [name for name in widths if name not in tokens] or tokens
    used = {*vectors, *request.wanted}
    used.update(part for name in vectors for part in parts(name, widths))
    if opened is not None:
        used.update(opened.listed)
    return [name for name in columns.dtypes if name not in used]


def _keys(frame: Any, columns: _Columns, request: Request, spared: set[str]) -> dict[Any, str]:
    """The reason for each column that is named as a key.

    Numbers count only in a table that may hold keys, so that a plain fit takes them all.
    """
    judges_numbers = _may_hold_keys(frame, request)
    reasons = {}
    for name in columns.dtypes:
        if name in spared or name in request.wanted or name in columns.widths:
            continue
        holds_numbers = name not in columns.unusable
        reason = reason_by_name(name, holds_numbers)
        if reason is not None and (judges_numbers or not holds_numbers):
            reasons[name] = reason
    return reasons
