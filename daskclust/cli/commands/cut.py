"""`daskclust cut`."""

from typing import TYPE_CHECKING, Annotated

from daskclust.cli.files import MODEL, checked_destination
from daskclust.cli.flags.shared import Json, ModelFile, Names, Overwrite, StorageOption, option
from daskclust.cli.flags.values import storage_options
from daskclust.io.credentials import redacted

if TYPE_CHECKING:
    from daskclust.model.model import Model

EXAMPLES = ["cut out/model.json -k 12 -o finer"]

NClusters = Annotated[int, option("Model", "The number of clusters.", "-k", "--n-clusters", min=1)]
Folder = Annotated[
    str | None,
    option(
        "Output",
        "Write the new model.json into this folder. Without it, the result is only shown.",
        "-o",
        "--output",
        metavar="DIR",
    ),
]


def run(
    *,
    model_file: ModelFile,
    n_clusters: NClusters,
    folder: Folder = None,
    names: Names = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    storage_option: StorageOption = None,
) -> None:
    """Take another number of clusters from the tree of a fit with no -k. It reads no data."""
    from daskclust.cli.models import read_model_file, with_names
    from daskclust.cli.summaries import print_model
    from daskclust.explain import advice
    from daskclust.explain.edits import cut_at, lost_names

    stored = read_model_file(model_file, storage_option)
    cut, dropped_names = cut_at(stored.model, n_clusters)
    model = with_names(cut, names)
    lost = [name for name in dropped_names if name not in model.names]
    advice.warn(lost_names(lost, "--name"))

    if folder:
        keep_model(model, stored.path, folder, overwrite, storage_option)
        folder = redacted(folder)
    print_model(model, redacted(model_file), folder, as_json)


def keep_model(
    model: "Model", origin: str, folder: str, overwrite: bool, storage_option: list[str] | None
) -> None:
    """Write a model that was made from the file `origin`, which is never replaced."""
    from daskclust.cli.models import publishing_model

    storage = storage_options(storage_option, [origin, folder])
    destination = checked_destination(folder, [MODEL], [origin], overwrite, storage)
    with publishing_model(model, destination, [MODEL]):
        pass  # The model is the only file.
