"""Load, name and publish the model of a command."""

import json
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any

import locket

from daskclust.cli.files import COUNTS, LABEL_FILES, MODEL, REPORT, SELECTION
from daskclust.cli.flags.values import cluster_names, storage_options
from daskclust.explain.names import renamed
from daskclust.io.credentials import printable, redacted
from daskclust.io.files import naming_errors, read_whole, write_whole
from daskclust.model import saving
from daskclust.model import storage as model_storage
from daskclust.model.loading import model_from
from daskclust.model.model import Model
from daskclust.model.old_models import DROPPED_FIELDS

if TYPE_CHECKING:
    from daskclust.io.writers import Destination, Staging

# Only these may be removed with a model that is replaced, whatever else its file lists.
_FILES_BESIDE_A_MODEL = {*chain(*LABEL_FILES.values()), COUNTS, REPORT, SELECTION}

# Every report has this in its head.
_REPORT_MARK = b'<meta name="generator" content="daskclust '


@dataclass(frozen=True)
class StoredModel:
    """A model, with the path and the content of its file."""

    model: Model
    path: str
    content: bytes
    document: dict[str, Any]

    def replace_with(self, model: Model, storage: dict[str, Any]) -> None:
        """Write another model to this file, and keep the fields that are not the model's own.

        It refuses if the file has changed since it was read, as that change would be lost.
        """
        own_names = {*saving.document(self.model), *DROPPED_FIELDS}
        other_names = self.document.keys() - own_names
        document = saving.document(model)
        for name in sorted(other_names):
            document.setdefault(name, self.document[name])
        content = model_storage.as_json(document)
        _require_loadable(content)

        options = storage if "://" in self.path else None
        if read_whole(self.path, options) != self.content:
            raise ValueError(
                f"{redacted(self.path)!r} was changed by another command while this one ran, "
                "so nothing was written to it. Run this one again."
            )
        write_whole(self.path, content, options)


def _require_loadable(content: bytes) -> None:
    """Raise if a model's file would not open, since it is to replace the only copy."""
    try:
        model_from(json.loads(content))
    except ValueError as error:
        raise ValueError(
            f"The new model would not open, so the old one was left as it is. It would say: {error}"
        ) from None


def read_model_file(path: str, storage_option: list[str] | None) -> StoredModel:
    """Read a model's file, or the one in a folder. --storage-option is in force for a URL."""
    path = _file_of(path)
    try:
        storage = storage_options(storage_option) if "://" in path else None
        content = read_whole(path, storage)
        document = model_storage.parse(content)
        return StoredModel(model_from(document), path, content, document)
    except ValueError as error:
        raise ValueError(f"{path!r}: {error}") from None
    except OSError as error:
        raise OSError(f"Cannot read the model. {error}") from error


@contextmanager
def locked_model_file(path: str, storage_option: list[str] | None) -> Iterator[StoredModel]:
    """Read a model in order to replace it. Any other command that does so waits for this block.

    A URL cannot be locked. There, only `replace_with` guards against another writer.
    """
    file = os.path.realpath(_file_of(path).removeprefix("file://"))
    with ExitStack() as stack:
        if os.path.isfile(file):
            stack.callback(_acquired_lock(file).release)
        yield read_model_file(path, storage_option)


def _acquired_lock(file: str) -> Any:
    """The lock on a file, which the system lifts when its process ends, however that happens."""
    # The model's own file cannot carry the lock, since it is replaced. The lock's file is never
    # removed, because a process that waits for it would then hold another lock than a newcomer.
    folder, name = os.path.split(file)
    lock_path = os.path.join(folder, f".{name}.lock")
    with naming_errors(lock_path):
        try:
            lock = locket.lock_file(lock_path, timeout=0)
            lock.acquire()
        except locket.LockError:
            print(f"Waiting for another update of {printable(file)}.", file=sys.stderr)
            lock = locket.lock_file(lock_path)
            lock.acquire()
    return lock


def _file_of(path: str) -> str:
    """A local folder stands for the model in it."""
    return os.path.join(path, MODEL) if os.path.isdir(path) else path


def weights_column(flag: str | None, model: Model | None) -> str | None:
    """The column that --weights names, or else the one that the model remembers."""
    if flag == "none":
        return None
    if flag is None and model is not None:
        return model.schema.weights_column
    return flag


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
    model: Model, destination: "Destination", files: list[str], retire: Sequence[str] = ()
) -> Iterator["Staging"]:
    """Write the model, and give a staging folder for the other `files`.

    The files that were written with an earlier model in this folder are removed with it, and so are
    those in `retire`.
    """
    outdated = {*_files_of_earlier_model(destination), *retire} - set(files)
    with destination.publishing(files, retire=sorted(outdated)) as staging:
        with staging.local_file(MODEL) as path:
            saving.save(model, path, extra={"files": files})
        yield staging


def holds_report_on_new_rows(destination: "Destination") -> bool:
    """Whether the folder's report.html is neither a user's own page nor that of its model."""
    if REPORT in _files_of_earlier_model(destination):
        return False
    try:
        return _REPORT_MARK in destination.read(REPORT)
    except OSError:
        return False


def _files_of_earlier_model(destination: "Destination") -> set[str]:
    try:
        listed = set(json.loads(destination.read(MODEL))["files"])
    except (OSError, ValueError, LookupError, TypeError):
        # There is no model, or no command wrote it.
        return set()
    return listed & _FILES_BESIDE_A_MODEL
