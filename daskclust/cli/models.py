"""Load, name and publish the model of a command."""

import json
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

from daskclust.cli.job import COUNTS, LABEL_FILES, MODEL, REPORT, SELECTION
from daskclust.cli.parsing import cluster_names, storage_options
from daskclust.explain.names import renamed
from daskclust.model import storage
from daskclust.model.loading import model_from
from daskclust.model.model import Model
from daskclust.model.saving import save


def model_path(path: str) -> str:
    """The model file that `path` is, or that `fit` wrote into that folder."""
    return os.path.join(path, MODEL) if os.path.isdir(path) else path


def load_model(path: str, storage_option: list[str] | None) -> tuple[Model, dict[str, Any]]:
    """A saved model and its file's fields, with --storage-option in force for a URL."""
    path = model_path(path)
    try:
        document = storage.read(path, storage_options(storage_option) if "://" in path else None)
        return model_from(document), document
    except ValueError as error:
        raise ValueError(f"{path!r}: {error}") from None
    except OSError as error:  # a store's own message may be as bare as "Forbidden"
        raise OSError(f"Cannot read {path!r}: {error.strerror or repr(error)}.") from error


def for_new_rows(model: Model, missing: str | None, feature_dim: Any = None) -> Model:
    """`model`, with whichever of these two the command has in place of its own."""
    return model.reading(
        missing or model.parameters.missing, feature_dim or model.parameters.feature_dim
    )


def with_names(model: Model, texts: list[str] | None) -> Model:
    """`model` with the names of --name. The number of clusters was not known before, and a slip should cost no fit."""
    names = cluster_names(texts)
    for j in [j for j in names if j >= model.n_clusters]:
        warnings.warn(
            f"There is no cluster {j}, so the name {names.pop(j)!r} is not used.", stacklevel=1
        )
    return renamed(model, names)


@contextmanager
def publishing_model(model: Model, destination: Any, files: list[str]) -> Iterator[Any]:
    """Give a staging folder for the other `files`. Those of the model that is replaced go with it."""
    try:
        earlier = set(json.loads(destination.read(MODEL))["files"])
    except (OSError, ValueError, LookupError, TypeError):  # no such model, or not from a command
        earlier = set()
    outdated = earlier & {*chain(*LABEL_FILES.values()), COUNTS, REPORT, SELECTION} - set(files)
    with destination.publishing(files, retire=sorted(outdated)) as staging:
        with staging.local_file(MODEL) as path:
            save(model, path, extra={"files": files})
        yield staging
