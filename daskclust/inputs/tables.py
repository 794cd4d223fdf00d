"""A DataFrame as a source of rows, with its columns sorted into numbers, categories and others."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.execution.categories import WithKeys
from daskclust.execution.chunks import Layout, table_layout, working_dtype
from daskclust.execution.sources import DaskFrame, InMemory, Source
from daskclust.io.readers.opened import description_of

# At most this many rows tell whether a column holds keys, times or free text.
JUDGED_ROWS = 20_000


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
        For those that hold vectors or decimals, the dtype of their numbers.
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

    def set_aside(self, left_out: dict[Any, str], categories: list[Any]) -> None:
        """Take these columns from among the numbers."""
        self.left_out |= left_out
        self.categories += categories
        for name in [*left_out, *categories]:
            self.dtypes.pop(name, None)
        self.unusable = [name for name in self.unusable if name in self.dtypes]


def frame_source(frame: Any, request: Request) -> Source:
    """The numbers and the categories that are asked for. With no names, whatever columns suit."""
    names = request.names
    categorical = request.categorical
    categories = _named_categories(frame, categorical, by_model=names is not None)
    candidates = _candidate_columns(frame) if names is None else _columns_holding(frame, names)
    columns = _inspected(frame, candidates, categories)
    if names is None:
        takes_categories = categorical == "auto"
        left_out, more_categories = _sort_out(
            frame, columns.dtypes, columns.unusable, takes_categories, request.guess
        )
        left_out = {name: why for name, why in left_out.items() if name not in request.wanted}
        columns.set_aside(left_out, more_categories)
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
    source.left_out = {str(name): reason for name, reason in columns.left_out.items()}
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


def _is_lazy(frame: Any) -> bool:
    return hasattr(type(frame), "divisions")


def _are_text(names: Iterable[Any]) -> bool:
    return all(isinstance(name, str) for name in names)


def _is_number(dtype: Any) -> bool:
    from pandas.api.types import is_numeric_dtype

    is_complex_or_object = dtype.kind in "cO"
    return (is_numeric_dtype(dtype) or dtype.kind == "b") and not is_complex_or_object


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
    return [name for name in frame.columns if name not in kept]


def _columns_holding(frame: Any, names: list[str]) -> list[Any]:
    """The columns that hold the numbers `names`. A number such as emb[0] is in the column emb."""
    if not names:
        return []
    present = set(frame.columns.tolist())
    columns = []
    for name in names:
        vector = name.rpartition("[")[0]
        columns.append(vector if name not in present and vector in present else name)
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
    if _is_lazy(frame):
        message += (
            ' Dask turns lists into text unless its setting "dataframe.convert-string" is False.'
        )
    raise ValueError(message)


def _source(frame: Any, layout: Layout) -> Source:
    source = DaskFrame(frame, layout) if _is_lazy(frame) else InMemory(frame, layout)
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
    if sum(columns.widths.values()) > len(features) / 2:
        source.kind = "vectors"
    return source


def _sort_out(
    frame: Any, dtypes: dict[Any, Any], others: list[Any], takes_categories: bool, guess: bool
) -> tuple[dict[Any, str], list[Any]]:
    """The columns to leave out, each with the reason, and the further ones that may be categories.

    `others` are the columns among `dtypes` that hold no numbers. Those of lists or of complex
    numbers are in neither result: they were meant as numbers, and the caller refuses them.
    """
    reasons, lists = _judge_by_sample(frame, dtypes, others, guess)
    text = []
    for name in others:
        if name in reasons or name in lists or dtypes[name].kind == "c":
            continue
        if dtypes[name].kind in "mM":
            reasons[name] = "date"
        else:
            text.append(name)
    if not takes_categories:
        return reasons | dict.fromkeys(text, "text"), []

    opened = description_of(frame)
    declared = [] if opened is None else [*opened.categories, *opened.booleans]
    categories = [
        name for name in dtypes if name in text or name in declared or dtypes[name].kind == "b"
    ]
    return reasons, categories


def _judge_by_sample(
    frame: Any, dtypes: dict[Any, Any], others: list[Any], guess: bool
) -> tuple[dict[Any, str], list[Any]]:
    """The reasons to leave columns out that a sample of rows gives, and the columns of lists."""
    from daskclust.io.readers.judging.keys import reasons_to_leave_out

    judged = _columns_to_judge(frame, dtypes, others, guess)
    if not judged or (not others and not _are_text(judged)):
        return {}, []
    sample = _sample(frame[list(dtypes)])
    lists = [name for name in others if name in judged and _holds_lists(sample[name])]
    reasons = {
        name: reason
        for name, reason in reasons_to_leave_out(sample).items()
        if name in judged and name not in lists
    }
    return reasons, lists


def _columns_to_judge(
    frame: Any, dtypes: dict[Any, Any], others: list[Any], guess: bool
) -> list[Any]:
    opened = description_of(frame)
    judged_by_reader = () if opened is None else (opened.columns or ())
    judged = []
    for name, dtype in dtypes.items():
        if name in judged_by_reader:
            continue
        # Arrow's lists and decimals are converted to numbers, and are never keys.
        may_be_key = _is_number(dtype) or not hasattr(dtype, "pyarrow_dtype")
        if name in others or (guess and may_be_key):
            judged.append(name)
    return judged


def _sample(frame: Any) -> Any:
    """Evenly spaced rows of a pandas frame, or of the first partition of a lazy one."""
    if _is_lazy(frame):
        frame = frame.partitions[0].compute()
    step = len(frame) // JUDGED_ROWS + 1
    return frame.iloc[::step]


def _holds_lists(column: Any) -> bool:
    """Whether cells are lists, or lists that have been turned into text."""
    first = next(iter(column.dropna()), "")
    if isinstance(first, str):
        return first.startswith("[") and first.endswith("]")
    return not np.isscalar(first) and hasattr(first, "__len__")
