"""From the flags of `fit` to its parameters, and the table of its own defaults."""

from collections.abc import Mapping
from typing import Any

from daskclust.cli.wording import flag
from daskclust.explain.columns import NUMBERED_EMBEDDING_WIDTH
from daskclust.io.readers import OpenedInput
from daskclust.model.model import Model
from daskclust.model.parameters import METHODS, Parameters, takes
from daskclust.pipeline.defaults import usual_method, warm_parameters, with_defaults

# These are all the defaults in which `fit` differs from the estimators, by the case in which they
# hold. Python takes each as a parameter. A flag overrules them.
DEFAULTS: dict[str, dict[str, Any]] = {
    # The same command is to give the same answer. A warm start takes only this case.
    "always": {"random_state": 0},
    # Real data has missing cells, and a row can count by the cells that it has.
    "no warm start": {"missing": "partial"},
    # A direction needs every cell, and sparse rows would have to be made dense.
    "cosine or sparse": {"missing": "skip"},
    # Free weights may leave a cluster empty, and whoever asks only for k clusters is to get k.
    # A fixed share would trim ordinary rows, such as the best customers, where there is no noise.
    "k and no method": {"equal_weights": "auto", "alpha": "auto"},
    # A table's columns have units of their own, while embeddings and bands share theirs.
    "table": {"scale": "auto"},
}


def checked_parameters(
    method: str | None, chosen: Mapping[str, Any], start: Model | None, is_vector: bool = False
) -> Parameters:
    """The parameters that the flags ask for, with what a warm `start` passes on."""
    if method is None:
        method = start.parameters.method if start else usual_method(chosen, is_vector)
    _check_method_takes(method, chosen)
    _check_has_k(method, chosen, start)
    if start:
        return warm_parameters(start.parameters, method, chosen)
    return Parameters.of(method, **chosen)


def holds_vectors(source: OpenedInput) -> bool:
    """Whether the rows are a table's column of vectors, or a matrix as wide as an embedding."""
    if source.kind != "vectors":
        return False
    width = len(source.columns) if source.columns else source.data.shape[1]
    return bool(source.vectors) or width >= NUMBERED_EMBEDDING_WIDTH


def with_own_defaults(
    parameters: Parameters,
    chosen: Mapping[str, Any],
    *,
    is_warm: bool,
    names_method: bool,
    is_table: bool,
    is_sparse: bool,
) -> Parameters:
    """`parameters`, with the `DEFAULTS` of the cases that hold."""
    defaults = dict(DEFAULTS["always"])
    if is_warm:
        return with_defaults(parameters, defaults, chosen)
    defaults |= DEFAULTS["no warm start"]
    if parameters.metric == "cosine" or is_sparse:
        defaults |= DEFAULTS["cosine or sparse"]
    if parameters.method == "tclust" and not names_method:
        defaults |= DEFAULTS["k and no method"]
    if is_table:
        defaults |= DEFAULTS["table"]
    return with_defaults(parameters, defaults, chosen)


def _check_method_takes(method: str, chosen: Mapping[str, Any]) -> None:
    for name in chosen:
        if not takes(method, name):
            others = " or ".join(other for other in METHODS if takes(other, name))
            raise ValueError(
                f"{flag(name)} has no effect on {method}: drop it, or use --method {others}."
            )


def _check_has_k(method: str, chosen: Mapping[str, Any], start: Model | None) -> None:
    inherited_k = start.parameters.n_clusters if start else "auto"
    if method != "merged" and chosen.get("n_clusters", inherited_k) == "auto":
        raise ValueError(
            f"--method {method} needs a number of clusters: give -k, or leave out --method."
        )
