"""Bring the model files of earlier releases up to the present format."""

from math import isclose
from typing import Any

from daskclust.maths.records import Array
from daskclust.model.parameters import Parameters

Document = dict[str, Any]

# Earlier formats had these fields, which nothing reads any more.
DROPPED_FIELDS = ("value_spacings", "column_remarks")


def with_present_parameters(document: Document) -> Document:
    """The document, with parameters that mean now what its own meant in its release."""
    if document["version"] < 3:
        # Those releases knew no categories.
        document = document | {"parameters": {"categorical": None} | document["parameters"]}
    if document["method"] == "merged":
        # Release 0.3.0 took a solver, which had no effect.
        stored = {name: value for name, value in document["parameters"].items() if name != "solver"}
        document = document | {"parameters": stored}
    return document


def former_fields(parameters: Parameters) -> Document:
    """What stands for the fields that an earlier release did not write."""
    return {
        # The first files have these only as parameters.
        "alpha": parameters.alpha,
        "transforms": parameters.transforms,
        # Files with no such field come from releases that never compensated.
        "reading": {"compensate": False},
    }


def seems_weighted(sizes: Array, n_kept: int) -> bool:
    """Whether a fit had weights, for a file that does not say. Its sizes then count no rows."""
    return not isclose(sizes.sum(), n_kept, rel_tol=0.001)
