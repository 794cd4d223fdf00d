"""What a user should check in a fitted model."""

from typing import Any

import numpy as np

from daskclust.messages import Message, Parameter


def notes(model: Any) -> list[Message]:
    """The notes of `model.summary()`."""
    found = _unconverged(model), _empty_clusters(model), _binding_constraint(model)
    return [note for note in found if note]


def _unconverged(model: Any) -> Message | None:
    if model.converged_:
        return None
    return Message(
        f"The fit had not converged when it stopped, after step {model.n_iter_}. To go on, fit again with ",
        Parameter("init"),
        " set to this model.",
    )


def _empty_clusters(model: Any) -> Message | None:
    if not (empty := int((model.cluster_sizes_ == 0).sum())):
        return None
    return Message(
        f"{empty} of the {model.n_clusters} clusters came out empty. Lower ", Parameter("n_clusters"), "."
    )


def _binding_constraint(model: Any) -> Message | None:
    ratio = model._family_figures().get("unconstrained_ratio")
    if ratio is None or ratio <= model.max_ratio * (1 + 1e-6):
        return None
    kind = "eigenvalue" if model.restriction == "eigen" else "determinant"
    cause, advice = (
        f"without it the {kind} ratio would be {ratio:.4g}",
        Message("Try a larger ", Parameter("max_ratio")),
    )
    if np.isinf(ratio):
        cause = "a cluster has no spread in some direction"
        advice = Message("Look for constant or dependent columns, or lower ", Parameter("n_clusters"))
    elif model.scale is None and model.restriction == "eigen":
        advice = Message(advice, ", or ", Parameter("scale", "robust"), " if the columns differ in units")
    return Message(
        "The constraint ", Parameter("max_ratio", model.max_ratio), f" binds: {cause}. ", advice, "."
    )
