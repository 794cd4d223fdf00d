"""A DataFrame as a source of rows: which of its columns are numbers, which are categories, and which neither."""

from collections import Counter
from typing import Any

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.execution import converted
from daskclust.execution.categories import WithKeys
from daskclust.execution.chunks import working_dtype
from daskclust.execution.sources import DaskFrame, PandasFrame, Source
from daskclust.io.readers.opened import description_of

JUDGED_ROWS = 20_000  # by which columns are told to be keys, times or free text
_LISTS_AS_TEXT = (
    ' Dask turns lists into text unless its setting "dataframe.convert-string" is False.'
)


def frame_source(frame: Any, names: list[str] | None, categorical: Any, guess: bool) -> Source:
    """The numbers `names` and the categories `categorical`; with no names, whatever columns suit."""
    from daskclust.io.readers import object_columns

    is_lazy, present = hasattr(type(frame), "divisions"), set(frame.columns.tolist())
    categories, left_out = _named(frame, categorical, names is not None), dict[str, str]()
    if names is not None:  # a vector's numbers, such as emb[0], come from its column
        vector = {name: name.rpartition("[")[0] for name in names if name not in present}
        columns = list(dict.fromkeys(vector[n] if vector.get(n) in present else n for n in names))
        columns = (chosen_columns(frame, columns) or list(frame.columns)) if columns else []
    else:
        chosen_columns(frame, None)
        kept = getattr(description_of(frame), "kept", ())
        columns = [name for name in frame.columns if name not in kept]
    dtype_of = dict(zip(frame.columns.tolist(), frame.dtypes.tolist(), strict=True))
    dtypes = {name: dtype_of[name] for name in columns if name not in categories}
    others = [name for name, dtype in dtypes.items() if not _is_number(dtype)]
    widths, converted_dtypes = object_columns.inspect(frame, others)
    others = [name for name in others if name not in converted_dtypes]
    if names is None:
        left_out, more = _sort_out(frame, dtypes, others, categorical == "auto", guess)
        categories += more
        dtypes = {
            name: dtype
            for name, dtype in dtypes.items()
            if name not in left_out and name not in more
        }
        others = [name for name in others if name in dtypes]
    if others or not (dtypes or categories):
        text = others or list(left_out)
        raise ValueError(
            f"The columns {text} hold text, dates, lists of several lengths or other things that are not numeric. "
            f"Leave them out with X.drop(columns={text}), or convert them to numbers."
            + is_lazy
            * _LISTS_AS_TEXT
        )

    named = all(isinstance(name, str) for name in dtype_of)
    select = None if list(dtypes) == list(dtype_of) else list(dtypes)
    if not (converted_dtypes or categories) and (named or select is None):
        source: Source = (DaskFrame if is_lazy else PandasFrame)(frame, select)
        require_names(source.names, names)
    else:
        source = _converted(frame, dtypes | converted_dtypes, widths, categories, names, named)
    source.categories, source.left_out = (
        categories,
        {str(name): why for name, why in left_out.items()},
    )
    source.has_blank_rows = not dtypes  # every cell of a row is a category, and so may be a gap
    return source


def _converted(
    frame: Any,
    dtypes: dict,
    widths: dict,
    categories: list,
    names: list[str] | None,
    is_named: bool,
) -> Source:
    """A source that makes numbers of the columns `dtypes`, vectors of these `widths` among them, and of categories."""
    from daskclust.io.readers import object_columns, vectors

    features = [part for name in dtypes for part in vectors.parts(name, widths)]
    require_names(found := features if is_named else None, names)
    place = {name: position for position, name in enumerate(features)}
    positions = [place[name] for name in names] if found and names and names != found else None
    dtype = working_dtype([*dtypes.values(), *[np.dtype(float)] * bool(categories)])
    convert: Any = object_columns.FrameToNumbers(list(dtypes), widths, dtype, positions)
    convert = WithKeys(convert, categories) if categories else convert
    layout = converted.ConvertingLayout(
        len(positions or features) + len(categories), dtype, convert=convert
    )
    is_lazy = hasattr(type(frame), "divisions")
    kind = converted.ConvertedDaskFrame if is_lazy else converted.ConvertedPandasFrame
    source = kind(frame, layout, names if positions else found)
    source.kind = "vectors" if 2 * sum(widths.values()) > len(features) else "table"
    return source


def _is_number(dtype: Any) -> bool:
    from pandas.api.types import is_numeric_dtype

    return (is_numeric_dtype(dtype) or dtype.kind == "b") and dtype.kind not in "cO"


def _named(frame: Any, categorical: Any, by_model: bool) -> list[Any]:
    """The columns that a list of categories names, by their labels or their positions."""
    if categorical is None or isinstance(categorical, str):
        return []
    columns = frame.columns.tolist()
    named = [
        columns[c] if c not in columns and c in range(len(columns)) else c for c in categorical
    ]
    if absent := [name for name in named if name not in columns]:
        require_names(columns, absent if by_model else None)
        problem = f" names the columns {absent}, which X lacks. It has {columns}."
        raise ValueError(Message(Parameter("categorical"), problem))
    return list(dict.fromkeys(named))


def _sort_out(
    frame: Any, dtypes: dict[Any, Any], others: list[Any], takes_categories: bool, guess: bool
) -> tuple[dict[Any, str], list[Any]]:
    """The columns to leave out, each with the reason, and the further ones that may be categories."""
    from daskclust.io.readers.keys import reasons_to_leave_out

    found = description_of(frame)  # a reader has judged its own columns already
    unjudged = [name for name in dtypes if not (found and name in (found.columns or ()))]
    # Arrow's lists and decimals are converted to numbers, and are never keys.
    plain = {name for name, t in dtypes.items() if _is_number(t) or not hasattr(t, "pyarrow_dtype")}
    judged = [name for name in unjudged if name in others or (guess and name in plain)]
    reasons: dict[Any, str] = {}
    if judged and (others or all(isinstance(name, str) for name in judged)):
        sample = _sample(frame[list(dtypes)])
        reasons = {
            name: why for name, why in reasons_to_leave_out(sample).items() if name in judged
        }
        lists = [name for name in others if name in judged and _holds_lists(sample[name])]
        others = [name for name in others if name not in lists]
        reasons = {name: why for name, why in reasons.items() if name not in lists}
    others = [name for name in others if name not in reasons and dtypes[name].kind != "c"]
    reasons |= {name: "date" for name in others if dtypes[name].kind in "mM"}
    text = [name for name in others if name not in reasons]
    if not takes_categories:
        return reasons | dict.fromkeys(text, "text"), []
    named = [*getattr(found, "categories", ()), *getattr(found, "booleans", ())]
    return reasons, [
        name for name in dtypes if name in text or name in named or dtypes[name].kind == "b"
    ]


def _sample(frame: Any) -> Any:
    if hasattr(type(frame), "divisions"):
        frame = frame.partitions[0].compute()
    return frame.iloc[:: len(frame) // JUDGED_ROWS + 1]


def _holds_lists(column: Any) -> bool:
    """Whether cells are lists, or lists that have been turned into text. Either was meant as numbers."""
    first = next(iter(column.dropna()), "")
    if isinstance(first, str):
        return first[:1] + first[-1:] == "[]"
    return not np.isscalar(first) and hasattr(first, "__len__")


def chosen_columns(frame: Any, names: list[str] | None) -> list[str] | None:
    """The columns to take, or None for all of them as they stand."""
    present = frame.columns.tolist()
    if len(are_text := {isinstance(name, str) for name in present}) > 1:
        raise TypeError(
            "Some of X's column names are text and some are not, so they cannot be matched by name. "
            "Use X.rename(columns=str)."
        )
    select = names if names not in (None, present) and False not in are_text else None
    require_names(present, select)
    counts = Counter(present)
    if repeated := [name for name in select or present if counts[name] > 1]:
        raise ValueError(f"X has more than one column named {repeated[0]!r}. Rename or drop one.")
    if not present:
        raise ValueError("X has no columns.")
    return select


def require_names(present: list[str] | None, wanted: list[str] | None) -> None:
    if present is not None and (absent := sorted(set(wanted or ()) - set(present))):
        raise ValueError(
            f"X lacks the columns {absent}, on which the model was fitted. It has {present}."
        )
