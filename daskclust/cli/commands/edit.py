"""`daskclust edit`."""

import re
from typing import Annotated

import typer

from daskclust.cli.commands.cut import Folder, keep_model
from daskclust.cli.flags.shared import Json, ModelFile, Names, Overwrite, StorageOption, option
from daskclust.cli.flags.values import cluster_names, split
from daskclust.io.credentials import redacted

EXAMPLES = [
    "edit out --name 0=Regulars --merge 1,3 --split 2 -o edited",
    "edit out --split 0=3 -o finer",
]

Merges = Annotated[
    list[str] | None,
    option("Model", "Make one cluster of these, as in 1,3. Repeatable.", "--merge", metavar="A,B"),
]
Splits = Annotated[
    list[str] | None,
    option(
        "Model",
        "Divide a cluster in two, or in more parts, as in 2=3. Repeatable.",
        "--split",
        metavar="NUMBER[=PARTS]",
    ),
]

# This matches a cluster's number, and perhaps the number of its parts.
_SPLIT = re.compile(r"\s*(?P<cluster>\d+)\s*(=\s*(?P<parts>\d+)\s*)?")


def run(
    *,
    model_file: ModelFile,
    merges: Merges = None,
    splits: Splits = None,
    names: Names = None,
    folder: Folder = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    storage_option: StorageOption = None,
) -> None:
    """Name, merge and split clusters. It reads no data.

    Every number is that of a cluster in MODEL. Any number of a merge names the whole; that of a
    split names its largest part. Merges and splits need a fit with no -k, or --method merged.
    """
    if not (merges or splits or names):
        raise ValueError("Say what to change, with --name, --merge or --split.")
    merged = [_clusters_to_merge(text) for text in merges or ()]
    divided = [_cluster_and_parts(text) for text in split(splits)]
    new_names = cluster_names(names)

    from daskclust.cli.models import read_model_file
    from daskclust.cli.summaries import print_model
    from daskclust.explain import advice
    from daskclust.explain.edits import edited, lost_names, new_numbers, renumbering_sentence
    from daskclust.explain.merged import tree_of

    stored = read_model_file(model_file, storage_option)
    if (merged or divided) and tree_of(stored.model) is None:
        raise ValueError(
            "This model has no tree, which --merge and --split need. --name works on it, and "
            "gives two clusters the same name if you wish. For a model with a tree, fit again "
            f"with no -k, or with --method merged -k {stored.model.n_clusters}."
        )
    model, lost = edited(stored.model, merged, divided, new_names)
    advice.warn(lost_names(lost, "--name"))
    if folder:
        keep_model(model, stored.path, folder, overwrite, storage_option)
        folder = redacted(folder)

    numbers = new_numbers(stored.model, model)
    renumbering = renumbering_sentence(numbers)
    if renumbering and not as_json:
        print(renumbering)
    print_model(model, redacted(model_file), folder, as_json, new_numbers=numbers)


def _clusters_to_merge(text: str) -> list[int]:
    numbers = [item.strip() for item in split([text])]
    if len(numbers) < 2 or not all(number.isdecimal() for number in numbers):
        advice = f"give the numbers of two clusters or more, such as 1,3, not {text!r}."
        raise typer.BadParameter(advice, param_hint="--merge")
    return [int(number) for number in numbers]


def _cluster_and_parts(text: str) -> tuple[int, int]:
    match = _SPLIT.fullmatch(text)
    if match is None:
        advice = f"give a cluster's number, such as 2, or 2=3 for three parts, not {text!r}."
        raise typer.BadParameter(advice, param_hint="--split")
    return int(match["cluster"]), int(match["parts"] or 2)
