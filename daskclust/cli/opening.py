"""Start the scheduler and open a command's input, as its flags and its model ask."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, redirect_stdout, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import dask

from daskclust.cli import display
from daskclust.cli.flags.computing import Computing
from daskclust.cli.flags.reading import Reading
from daskclust.cli.flags.values import split
from daskclust.cli.scheduling import check_visible, scheduler
from daskclust.io import readers, temp_folder
from daskclust.io.dimensions import as_list
from daskclust.io.locations import locate
from daskclust.io.readers import OpenedInput
from daskclust.io.readers.opened import anndata_matrix
from daskclust.model.model import Model

if TYPE_CHECKING:
    from dask.dataframe import Series

# Files with these suffixes may hold an array whose columns have no names.
_ARRAY_SUFFIXES = (".npy", ".zarr", ".h5", ".hdf5", ".hdf", ".he5", ".mat", ".nc", ".nc4", ".cdf")

# Files with these suffixes may hold an AnnData, which has several matrices.
_ANNDATA_SUFFIXES = (".h5ad", ".zarr")


@dataclass(frozen=True)
class InputRequest:
    """What a command is to read.

    Attributes
    ----------
    paths : list of str
    reading : Reading
    model : Model or None
        It supplies the categories, and the features unless --columns names them.
    weights : str or None
        The column of the rows' weights.
    categorical : "auto", list of str or None
        The categories to read when there is no model.
    wanted : list of str
        Columns that are features even if they are named as keys, or stand beside a vector.
    total : list of str
        Columns to sum by cluster.
    """

    paths: list[str]
    reading: Reading
    model: Model | None = None
    weights: str | None = None
    categorical: str | list[str] | None = "auto"
    wanted: Sequence[str] = ()
    total: Sequence[str] = ()


class WeightedInput(NamedTuple):
    """An open input, from whose features any column of weights has been taken."""

    source: OpenedInput
    weights: "Series | None"


@contextmanager
def open_input(
    request: InputRequest,
    computing: Computing,
    storage: dict[str, Any],
    keep: Sequence[str] = (),
    verbose: bool = False,
) -> Iterator[WeightedInput]:
    """Start the scheduler and open the input. `storage` holds the parsed --storage-option."""
    with ExitStack() as stack:
        # Whatever a library prints must stay out of the result, which alone goes to stdout.
        stack.enter_context(redirect_stdout(sys.stderr))
        client = stack.enter_context(scheduler(computing))
        if request.reading.temp_dir:
            temp_dir = locate(request.reading.temp_dir, storage)
            stack.enter_context(dask.config.set({temp_folder.TEMP_SETTING: temp_dir}))

        open_source = partial(
            readers.open_source,
            request.paths,
            keep=list(keep),
            storage_options=storage,
            **_reader_options(request),
        )
        with display.bar("Reading", verbose=verbose):
            features = _feature_options(request, open_source)
            source = stack.enter_context(open_source(**features))
        if computing.scheduler:
            check_visible(client, source, storage)
        yield _split_weights(source, request.weights)


def _reader_options(request: InputRequest) -> dict[str, Any]:
    """The reader's options, apart from the storage's and the choice of columns."""
    options = asdict(request.reading)
    del options["storage_option"]
    del options["columns"]
    for name in ("exclude", "na_values", "feature_dim"):
        options[name] = split(options[name])
    options["weights"] = request.weights
    options["wanted"] = request.wanted
    options["total"] = request.total
    if request.model is None:
        options["categorical"] = request.categorical
    else:
        options["categorical"] = request.model.schema.other_columns or None
        options["text"] = request.model.text_column
        options["remembered"] = request.model.schema.reading
    return options


def _feature_options(
    request: InputRequest, open_source: Callable[[], AbstractContextManager[OpenedInput]]
) -> dict[str, Any]:
    """The reader's options that choose the features: the user's, or else the model's."""
    reading = request.reading
    model = request.model
    if model is None:
        return {"columns": split(reading.columns) or None}

    columns = split(reading.columns) or model.schema.named_columns or None
    first_path = request.paths[0].lower().rstrip("/")
    matrix = anndata_matrix(model.schema.array)
    if matrix and reading.variable is None and first_path.endswith(_ANNDATA_SUFFIXES):
        return {"columns": columns, "variable": matrix}
    if reading.columns or not first_path.endswith(_ARRAY_SUFFIXES):
        return {"columns": columns}

    # An array is quick to open twice, so look at it first. One that has no names meets the
    # model's columns by position.
    with suppress(ValueError), open_source() as source:
        if source.columns or _are_chosen_positions(columns or []):
            return {"columns": columns}
        return {"columns": None}

    # The array does not open without being told the dimensions of its features.
    feature_dims = split(reading.feature_dim) or as_list(model.parameters.feature_dim)
    if len(feature_dims) > 1:
        return {"columns": None, "feature_dim": feature_dims}
    return {"columns": columns, "feature_dim": feature_dims}


def _are_chosen_positions(names: list[str]) -> bool:
    """Whether --columns picked these, such as x2 and x0, from data whose columns have no names."""
    are_positions = all(re.fullmatch(r"x\d+", name) for name in names)
    in_order = [f"x{position}" for position in range(len(names))]
    return names != in_order and are_positions


def _split_weights(source: OpenedInput, column: str | None) -> WeightedInput:
    if not column:
        return WeightedInput(source, None)
    if column not in getattr(source.data, "columns", []):
        raise ValueError(
            f"--weights needs a table with a numeric column {column!r}; the input is not one."
        )
    features = [name for name in source.data.columns if name != column]
    weights = source.data[column].astype("float64")
    return WeightedInput(replace(source, data=source.data[features], columns=features), weights)
