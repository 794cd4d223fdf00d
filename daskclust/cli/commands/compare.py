"""`daskclust compare`."""

from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer

from daskclust.cli.files import MOVE_COUNTS, MOVES, checked_destination
from daskclust.cli.flags.shared import Json, Overwrite, StorageOption, option
from daskclust.cli.flags.values import split, storage_options
from daskclust.io.credentials import printable, redacted

if TYPE_CHECKING:
    from daskclust.cli.comparing.buckets import Buckets
    from daskclust.cli.comparing.moves import Comparison

EXAMPLES = ["compare december january --on customer_id -o moves"]

Old = Annotated[
    str,
    typer.Argument(
        metavar="OLD",
        help="The earlier labels: a folder or URL from fit, select or predict; or its "
        "labels.parquet or labels.csv.",
        show_default=False,
    ),
]
New = Annotated[str, typer.Argument(metavar="NEW", help="The later labels.", show_default=False)]
Keys = Annotated[
    list[str],
    option(
        "Input",
        "The column that names a row, or several, as in shop,customer. Both results must "
        "have kept it with --keep.",
        "--on",
        metavar="KEY",
    ),
]
NamingModel = Annotated[
    str | None,
    option(
        "Input",
        "The model whose names go with labels that have none, as those of predict in CSV.",
        "--model",
        metavar="MODEL",
    ),
]
TempDir = Annotated[
    str | None, option("Input", "Where the temporary copy of the keys goes.", metavar="DIR_OR_URL")
]
Folder = Annotated[
    str | None,
    option("Output", f"Write {MOVES} and {MOVE_COUNTS} here.", "-o", "--output", metavar="DIR"),
]


def run(
    *,
    old_path: Old,
    new_path: New,
    on: Keys,
    model_file: NamingModel = None,
    folder: Folder = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    storage_option: StorageOption = None,
    temp_dir: TempDir = None,
) -> None:
    """Say who moved from which cluster to which, who is new and who left."""
    from daskclust.cli import display
    from daskclust.cli.comparing import results
    from daskclust.cli.comparing.buckets import count_buckets, sort_into_buckets
    from daskclust.cli.comparing.moves import Comparison
    from daskclust.cli.comparing.stored_labels import find_labels
    from daskclust.io.temp_folder import TempFolder

    keys = list(dict.fromkeys(split(on)))
    if not keys:
        raise ValueError("--on is empty: name the column that was kept with --keep.")
    all_paths = [old_path, new_path, model_file or "", folder or "", temp_dir or ""]
    storage = storage_options(storage_option, all_paths)
    old = find_labels(old_path, keys, storage)
    new = find_labels(new_path, keys, storage)
    other_names = _names_in_model(model_file, storage_option) if model_file else {}
    files = [MOVES, MOVE_COUNTS] if folder else []
    if folder:
        read_paths = [old.place.url, new.place.url]
        destination = checked_destination(folder, files, read_paths, overwrite, storage)

    with closing(TempFolder(temp_dir, storage)) as temp, display.bar("Comparing"):
        n_buckets = count_buckets(old, new)
        old_buckets = sort_into_buckets(old, n_buckets, temp.new_file(".arrow"))
        new_buckets = sort_into_buckets(new, n_buckets, temp.new_file(".arrow"))
        comparison = Comparison(
            old_buckets,
            new_buckets,
            old_names=_own_names(old_buckets, storage_option) or other_names,
            new_names=_own_names(new_buckets, storage_option) or other_names,
        )
        if folder:
            with destination.publishing(files) as staging:
                results.write_comparison(comparison, staging)
        else:
            for _ in comparison.joined():
                pass  # Joining counts the moves.

    _print_result(comparison, folder, files, as_json)


def _print_result(
    comparison: "Comparison", folder: str | None, files: list[str], as_json: bool
) -> None:
    from daskclust.cli import display
    from daskclust.cli.comparing import results

    output = redacted(folder) if folder else None
    if as_json:
        display.print_json(
            results.comparison_fields(comparison) | {"output": output, "files": files}
        )
        return
    results.print_comparison(comparison)
    if output:
        print(f"Wrote {', '.join(files)} to {printable(output)}")
    else:
        print("Add -o DIR for these counts, and each key's move, as CSV.")


def _own_names(buckets: "Buckets", storage_option: list[str] | None) -> dict[int, str]:
    """The names beside the labels, or in their metadata, or in the model in their folder."""
    names = buckets.names or buckets.labels.names_in_metadata()
    model_file = buckets.labels.model_file
    if names or model_file is None:
        return names
    return _names_in_model(model_file.url, storage_option)


def _names_in_model(path: str, storage_option: list[str] | None) -> dict[int, str]:
    from daskclust.cli.models import load_model
    from daskclust.explain.names import cluster_names

    return dict(enumerate(cluster_names(load_model(path, storage_option))))
