"""What a reader found, and how that travels with the lazy data to the estimators."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from daskclust.common.messages import Message, Parameter
from daskclust.io.readers.options import listing

# Columns that are left out for these reasons hold numbers, and so may have been meant as features.
_DOUBTFUL = (
    "numbers as text",
    "lists as text",
    "mostly text",
    "nested",
    "key",
    "row counter",
    "timestamp",
    "other dimensions",
)
_MARK = "_daskclust_opened"
# The entry in a pandas frame's `attrs` that holds `reading`. It outlasts `compute`, and most steps after that.
READING = "daskclust"


@dataclass(frozen=True)
class OpenedInput:
    """Opened input, of which no row is in memory yet.

    Attributes
    ----------
    data : Dask DataFrame, Dask array, xarray.DataArray or xarray.Dataset
        The features, as `read` returns them.
    with_keys : same type as `data`
        The same rows in the same chunks, with the `keep` columns too.
    kind : {"table", "vectors", "raster"}
        Whether the features are columns with units of their own, the coordinates of vectors, or bands.
    columns : list of str or None
        The features' names, if they have any.
    left_out : dict
        For each column that is neither a feature nor kept, the reason: "text", "key", "index" and so on.
        Empty when the columns were named.
    array : str or None
        The name of the array that was read, in a file that can hold several.
    feature_dim : str, list of str or None
        The feature dimension of a DataArray, or its several.
    format : str or None
        The format of the input files, such as "parquet" or "tiff".
    has_index : bool
        Whether a DataFrame's index is something other than its rows' positions.
    n_rows : int
    lengths : list of int or None
        The rows in each partition of a DataFrame.
    paths : list of str
        The files or stores that workers must be able to open.
    inputs : list of str
        The input files or stores, in the order read. Pass them through `display_name` to show them.
    n_blank_rows : int
        How many rows of text held only separators. They are skipped, and labelled -2.
    reading : dict
        The choices that changed the values, and that a model must repeat on new data. For FCS files that is
        "compensate": True if a spillover matrix was applied, and False if the raw values were asked for.
    samples : list of str
        The name in the index of each FCS file, whether or not it has events.
    categories : list of str
        The features that are text, or that `categorical` named.
    booleans : list of str
        The numeric features that are stored as true and false.
    kept : list of str
        The `keep` columns that are no features.
    named : bool
        Whether the features were chosen with `columns`.
    """

    data: Any
    with_keys: Any
    kind: Literal["table", "vectors", "raster"]
    columns: list[str] | None = None
    left_out: dict[str, str] = field(default_factory=dict)
    array: str | None = None
    feature_dim: str | list[str] | None = None
    format: str | None = None
    has_index: bool = False
    n_rows: int = 0
    lengths: list[int] | None = field(default=None, repr=False)
    paths: list[str] = field(default_factory=list, repr=False)
    inputs: list[str] = field(default_factory=list, repr=False)
    n_blank_rows: int = 0
    reading: dict[str, Any] = field(default_factory=dict)
    samples: list[str] = field(default_factory=list, repr=False)
    categories: list[str] = field(default_factory=list)
    booleans: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    named: bool = False


def mark(opened: OpenedInput) -> None:
    """Attach what was found to the lazy data, for `description_of`."""
    # With no reference to the data, the description keeps no temporary copy alive. URLs may hold credentials.
    description = replace(opened, data=None, with_keys=None, paths=[], inputs=[])
    for data in (opened.data, opened.with_keys):
        if hasattr(data, "coords"):
            data.encoding[_MARK] = description
        else:
            vars(getattr(data, "expr", data))[_MARK] = description
        if hasattr(
            type(data), "divisions"
        ):  # `persist` makes a new expression, but keeps this empty frame
            vars(data._meta)[_MARK] = description


def description_of(X: Any) -> OpenedInput | None:
    """What the reader found in the input from which `X` comes. A DataFrame may have been changed since."""
    if hasattr(type(X), "coords"):
        return X.encoding.get(_MARK)
    is_frame = hasattr(type(X), "divisions")
    holders = (
        (each for node in X.expr.walk() for each in (node, vars(node).get("_meta"), *node.operands))
        if is_frame
        else [X]
    )
    marked = (getattr(holder, "__dict__", {}).get(_MARK) for holder in holders)
    if found := next(filter(None, marked), None):
        return found
    attrs = getattr(X._meta if is_frame else X, "attrs", {}) if hasattr(type(X), "iloc") else {}
    return OpenedInput(None, None, "table", reading=attrs[READING]) if READING in attrs else None


def anndata_matrix(array: str | None) -> str | None:
    """An array's name, if it is that of an AnnData's matrix other than X. A layer has the same columns as X."""
    return array if str(array).startswith(("layers/", "obsm/", "raw/")) else None


def warn_of_doubtful_columns(opened: OpenedInput, stacklevel: int) -> None:
    """Warn of the columns that were left out although they hold numbers."""
    if doubtful := {name: why for name, why in opened.left_out.items() if why in _DOUBTFUL}:
        reasons = ", ".join(dict.fromkeys(doubtful.values()))
        message = Message(
            f"Left out of the features: {listing(doubtful)} ({reasons}). To use one, name the features in read's ",
            Parameter("columns"),
            ". To leave it out with no warning, name it in ",
            Parameter("exclude"),
            ".",
        )
        warnings.warn(message, stacklevel=stacklevel + 1)
