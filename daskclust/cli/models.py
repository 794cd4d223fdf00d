"""Load, name and publish the model of a command."""

import json
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any

from daskclust.cli.files import COUNTS, LABEL_FILES, MODEL, REPORT, SELECTION
from daskclust.cli.flags.values import cluster_names, storage_options
from daskclust.explain.names import renamed
from daskclust.model import saving
from daskclust.model import storage as model_storage
from daskclust.model.loading import model_from
from daskclust.model.model import Model

if TYPE_CHECKING:
    from daskclust.io.writers import Destination, Staging

# Only these may be removed with a model that is replaced, whatever else its file lists.
_FILES_BESIDE_A_MODEL = {*chain(*LABEL_FILES.values()), COUNTS, REPORT, SELECTION}


@dataclass(frozen=True)
class StoredModel:
    """A model, with the path and the content of its file."""

    model: Model
    path: str
    document: dict[str, Any]

    def replace_with(self, model: Model, storage: dict[str, Any]) -> None:
        """Write another model to this file, and keep the fields that are not the model's own."""
        other_names = self.document.keys() - saving.document(self.model).keys()
        other_fields = {name: self.document[name] for name in sorted(other_names)}
        saving.save(model, self.path, storage if "://" in self.path else None, other_fields)


def read_model_file(path: str, storage_option: list[str] | None) -> StoredModel:
    """Read a model's file, or the one in a folder. --storage-option is in force for a URL."""
    if os.path.isdir(path):
        path = os.path.join(path, MODEL)
    try:
        storage = storage_options(storage_option) if "://" in path else None
        document = model_storage.read(path, storage)
        return StoredModel(model_from(document), path, document)
    except ValueError as error:
        raise ValueError(f"{path!r}: {error}") from None
    except OSError as error:
        # A store's own message may be as bare as "Forbidden".
        raise OSError(f"Cannot read {path!r}: {error.strerror or repr(error)}.") from error


def load_model(path: str, storage_option: list[str] | None) -> Model:
    """The model of `read_model_file`."""
    return read_model_file(path, storage_option).model


def for_new_rows(
    model: Model, missing: str | None, feature_dim: str | list[str] | None = None
) -> Model:
    """`model`, with whichever of these two the command has in place of its own."""
    parameters = model.parameters
    return model.reading(missing or parameters.missing, feature_dim or parameters.feature_dim)


def with_names(model: Model, pairs: list[str] | None) -> Model:
    """`model`, with the names of --name.

    A number that is too high only warns. The user may not have known the number of clusters, and
    should not lose the fit for that.
    """
    names = {}
    for cluster, name in cluster_names(pairs).items():
        if cluster < model.n_clusters:
            names[cluster] = name
        else:
            problem = f"There is no cluster {cluster}, so the name {name!r} is not used."
            warnings.warn(problem, stacklevel=1)
    return renamed(model, names)


@contextmanager
def publishing_model(
    model: Model, destination: "Destination", files: list[str]
) -> Iterator["Staging"]:
    """Write the model, and give a staging folder for the other `files`.

    The files that were written with an earlier model in this folder are removed with it.
    """
    outdated = _files_of_earlier_model(destination) - set(files)
    with destination.publishing(files, retire=sorted(outdated)) as staging:
        with staging.local_file(MODEL) as path:
            saving.save(model, path, extra={"files": files})
        yield staging


def _files_of_earlier_model(destination: "Destination") -> set[str]:
    try:
        listed = set(json.loads(destination.read(MODEL))["files"])
    except (OSError, ValueError, LookupError, TypeError):
        # There is no model, or no command wrote it.
        return set()
    return listed & _FILES_BESIDE_A_MODEL
