"""Figures that help to judge and compare TCLUST fits."""

import numpy as np

from daskclust.maths.records import Array, Evaluation, Method, Models, Moments
from daskclust.maths.update import RESOLVABLE_RATIO, spectra


@np.errstate(divide="ignore", over="ignore", invalid="ignore")
def unconstrained_ratio(moments: Moments, method: Method) -> Array:
    """The ratio that the clusters would have without the constraint; infinite if one is singular."""
    values, _ = spectra(moments, method)
    logs = np.log(np.where(values * RESOLVABLE_RATIO > values.max(axis=2, keepdims=True), values, 0.0))
    if method.restriction == "deter":
        logs = logs.sum(axis=2, keepdims=True)
    filled = moments.mass[:, :, None] > 0
    largest = logs.max(axis=(1, 2), where=filled, initial=-np.inf)
    smallest = logs.min(axis=(1, 2), where=filled, initial=np.inf)
    return np.where(np.isfinite(smallest), np.exp(largest - smallest), np.inf)


def free_parameters(k: Array, p: int, ratio: Array, method: Method) -> Array:
    """The constrained count of Cerioli, García-Escudero, Mayo-Iscar and Riani (2018)."""
    if method.restriction == "deter":
        spreads = (k - 1) * (1 - ratio ** (-1 / p)) + k * (p - 1) * (1 - 1 / method.max_shape_ratio)
    else:
        spreads = (k * p - 1) * (1 - 1 / ratio)
    return k * p + (0 if method.equal_weights else k - 1) + k * p * (p - 1) / 2 + 1 + spreads


def information_criteria(models: Models, evaluation: Evaluation, method: Method) -> dict[str, Array]:
    """Penalised likelihoods, lower being better: CLA-CLA for hard assignment, BIC and ICL for soft."""
    mass = evaluation.moments.mass
    count = free_parameters((mass > 0).sum(axis=1), models.centers.shape[2], models.max_ratio, method)
    criterion = -2 * evaluation.objective + count * np.log(mass.sum(axis=1))
    if method.soft:
        return {"bic": criterion, "icl": criterion + 2 * evaluation.moments.doubt}
    return {"clacla": criterion}
