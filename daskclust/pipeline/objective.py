"""Checks that the objective on all the rows has a meaning."""

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.engine.concentration import Run
from daskclust.families.base import Family

# A sum beyond this has overflowed, or is about to.
LARGEST_OBJECTIVE = 1e305


def require_optimum(run: Run, family: Family) -> None:
    """Raise a ValueError if the objective has overflowed, or has no maximum."""
    require_finite(run)
    family.require_optimum(run.evaluation.moments)


def require_finite(run: Run) -> None:
    """Raise a ValueError if the objective has overflowed."""
    if not (np.abs(run.objective) < LARGEST_OBJECTIVE).all():
        raise ValueError(
            Message(
                "Some kept rows are so far away that their squared distances overflow float64. "
                "Trim them with a larger ",
                Parameter("alpha"),
                ", or turn such fill values into NaN and use ",
                Parameter("missing", "skip"),
                ".",
            )
        )
