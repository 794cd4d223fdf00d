"""What a reader found, and how that reaches the estimators with the lazy data."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from daskclust.io.readers import dask_private

# This entry in a pandas frame's `attrs` holds `OpenedInput.reading`. Unlike the whole description,
# it outlasts `compute`, and most steps after that.
READING = "daskclust"


class Texts(NamedTuple):
    """A pandas or Dask DataFrame with a table's features, and the name of its column of prose."""

    frame: Any
    column: str


@dataclass(frozen=True)
class OpenedInput:
    """Opened input, of which no row is in memory yet.

    Attributes
    ----------
    data : Dask DataFrame, Dask array, xarray.DataArray or xarray.Dataset
        The features, as `read` returns them.
    with_keys : same type as `data`
        The same rows in the same chunks, with the `keep` and `total` columns too.
    kind : {"table", "vectors", "raster"}
        Whether the features are columns with units of their own, the coordinates of vectors, or
        bands.
    columns : list of str or None
        The features' names, if they have any.
    left_out : dict
        For each column that is neither a feature nor kept, the reason: "text", "key", "index" and
        so on. It is empty when the columns were named.
    array : str or None
        The name of the array that was read, in a file that can hold several.
    feature_dim : str, list of str or None
        The feature dimension of a DataArray, or its several.
    format : str or None
        The format of the input files, such as "parquet" or "tiff".
    has_index : bool
        Whether a DataFrame's index is something other than its rows' positions.
    n_rows : int
        The number of rows, or of a raster's pixels.
    lengths : list of int or None
        The rows in each partition of a DataFrame.
    paths : list of str
        The files or stores that workers must be able to open.
    inputs : list of str
        The input files or stores, in the order read. Pass them through `display_name` to show them.
    n_blank_rows : int
        How many rows of text held only separators. They are skipped, and labelled -2.
    reading : dict
        The choices that changed the values, and that a model must repeat on new data. For FCS
        files that is "compensate": True if a spillover matrix was applied, and False if the raw
        values were asked for. `remembering.py` has the others.
    samples : list of str
        The name in the index of each FCS file, whether or not it has events.
    categories : list of str
        The features that are text, or that `categorical` named.
    booleans : list of str
        The numeric features that are stored as true and false.
    kept : list of str
        The columns of `with_keys` that are no features.
    named : bool
        Whether the features were chosen with `columns`.
    listed : list of str
        The features that `categorical` named.
    stored_columns : list of str or None
        Every column of a table in order, with a vector as one column.
    vectors : dict
        The width of each column of lists whose parts are among the features.
    is_stored_sparse : bool
        Whether the features are stored as a sparse matrix.
    sparse_frames : dict
        If they are, and its zeros are real values: for `data` and `with_keys`, by their names in
        Dask, the same rows as `arrays/sparse_frames.py` packs them.
    texts : Texts or None
        The same rows with the start of their prose, if a table has that beside a vector.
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
    listed: list[str] = field(default_factory=list)
    stored_columns: list[str] | None = field(default=None, repr=False)
    vectors: dict[str, int] = field(default_factory=dict)
    is_stored_sparse: bool = False
    sparse_frames: dict[str, Any] = field(default_factory=dict, repr=False)
    texts: Texts | None = field(default=None, repr=False)

    @property
    def is_table(self) -> bool:
        """Whether the input has columns with types of their own, unlike a matrix or a raster."""
        return bool(self.lengths)


def total_column(name: str) -> str:
    """Return the name under which a column that is to be summed stands in `with_keys`."""
    return f"{name}\0total"


def attach_description(opened: OpenedInput) -> None:
    """Attach what was found to the lazy data, where `description_of` finds it."""
    # A reference to the data would keep its temporary copy alive, and URLs may hold credentials.
    description = replace(opened, data=None, with_keys=None, texts=None, paths=[], inputs=[])
    dask_private.attach(description, opened.data)
    dask_private.attach(description, opened.with_keys)
    if opened.texts is not None:
        dask_private.attach(description, opened.texts.frame)
        dask_private.attach_companion(opened.texts, opened.data)
        dask_private.attach_companion(opened.texts, opened.with_keys)


def texts_read_with(frame: Any) -> Texts | None:
    """Return the prose that a reader found beside a Dask DataFrame's vector.

    A frame that was made from the reader's has none, since it may hold other rows or values.
    """
    return dask_private.companion_of(frame)


def description_of(X: object) -> OpenedInput | None:
    """Return what a reader found in the input from which `X` comes, if it comes from a reader.

    A DataFrame may have lost rows or columns since then.
    """
    description = dask_private.attached_to(X)
    if description is not None:
        return description
    attrs = dask_private.pandas_attrs(X)
    if READING in attrs:
        return OpenedInput(data=None, with_keys=None, kind="table", reading=attrs[READING])
    return None


def sparse_frame_of(X: object) -> Any:
    """Return the packed rows of a frame that a reader made of a sparse matrix, or else None.

    A frame that has been changed since has another name, and so none.
    """
    opened = description_of(X)
    if opened is None or not opened.sparse_frames:
        return None
    return opened.sparse_frames.get(dask_private.name_of(X))


def anndata_matrix(array: str | None) -> str | None:
    """Return an array's name if it is one of an AnnData's matrices other than X, or else None."""
    if array is not None and array.startswith(("layers/", "obsm/", "raw/")):
        return array
    return None
