"""The condition that a row is trimmed: its score is below the model's threshold."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from daskclust.kernels.decide import LOWEST, NEGLIGIBLE
from daskclust.model.model import Model
from daskclust.sql.candidates import Candidates
from daskclust.sql.formulas import number, switch, total, when
from daskclust.sql.losses import NumericLoss
from daskclust.sql.query import Query
from daskclust.sql.rows import SINGLE_ROUNDING

# The database's arithmetic may land this share away from a double that NumPy worked out.
DOUBLE_ROUNDING = 1e-10
# Numbers from here on may not fit in 32 bits.
LARGEST_SINGLE = 1e38


class NamedLosses(NamedTuple):
    """The query's names for what a row's numbers cost in each of its candidates."""

    distances: list[str]
    losses: list[str]


def trims(model: Model) -> bool:
    return bool(model.cut.score > LOWEST)


def is_below_threshold(model: Model, score: str) -> str:
    """Some fitted rows score exactly the threshold, and rounding must not trim them."""
    threshold = model.cut.score
    is_single = abs(threshold) < LARGEST_SINGLE and float(np.float32(threshold)) == threshold
    rounding = SINGLE_ROUNDING if is_single else DOUBLE_ROUNDING
    return f"{score} < {number(threshold - abs(threshold) * rounding)}"


def score_of(model: Model, losses: list[str], best: str) -> str:
    """Minus the least loss. Under soft assignment, the other components add their densities."""
    if model.family.is_hard:
        return f"-{best}"
    densities = [
        when(f"{best} - {loss} < {NEGLIGIBLE:g}", 0, f"EXP({best} - {loss})") for loss in losses
    ]
    return f"LN({total(densities)}) - {best}"


def define_named_losses(query: Query, losses: list[NumericLoss]) -> NamedLosses:
    """Name the numeric losses and their distances, which `missing_cell_correction` uses again."""
    named = NamedLosses([], [])
    for component, loss in enumerate(losses):
        distance = query.define(f"distance{component}", loss.distance)
        formula = loss._replace(distance=distance).formula
        named.distances.append(distance)
        named.losses.append(query.define(f"numeric{component}", formula))
    return named


def missing_cell_correction(
    query: Query, candidates: Candidates, numbers: list[str], numeric: NamedLosses
) -> str:
    """What is added to the score of a row that lacks numbers, to compare it with the threshold.

    Its least numeric loss gives way to that of a complete row that is as unlikely. This follows
    `CellDistances`, `Marginals` and `MixedScorer`.
    """
    n_cells = query.define("cells", total([when(f"{x} IS NULL", 0, 1) for x in numbers]))
    least = query.define("least", query.least(numeric.losses))
    if candidates.components.are_densities:
        return _density_correction(candidates, len(numbers), n_cells, least, numeric)
    (alpha,) = candidates.components.models.alpha
    return _kmeans_correction(alpha, len(numbers), n_cells, least)


def _kmeans_correction(alpha: float, n_columns: int, n_cells: str, least: str) -> str:
    """A distance is stretched by the ratio of the chi-squared quantiles at the trimmed share."""
    counts = np.arange(1, n_columns)
    stretches = np.ones(len(counts))
    if alpha > 0:
        stretches = chdtri(n_columns, alpha) / chdtri(counts, alpha)
    shares = zip(counts, map(number, 1 - stretches), strict=True)
    return f"{least} * {switch(n_cells, shares, 0)}"


def _density_correction(
    candidates: Candidates, n_columns: int, n_cells: str, least: str, numeric: NamedLosses
) -> str:
    """A distance is moved to the same quantile among complete rows.

    By Wilson and Hilferty, (d / c)^(1/3) is nearly normal for a squared distance d over c cells,
    with the mean 1 - 2 / (9 c) and the variance 2 / (9 c).
    """
    best_constant = switch(least, zip(numeric.losses, candidates.constants(), strict=True))
    best_distance = switch(least, zip(numeric.losses, numeric.distances, strict=True))
    count = f"({n_cells} * {number(1)})"  # The product makes it a double.
    cube_root = f"POWER({best_distance} / {count}, {number(1 / 3)})"
    deviation = f"({cube_root} - 1 + 2 / (9 * {count})) * SQRT({count} / {n_columns})"
    complete_root = f"{deviation} + {number(1 - 2 / (9 * n_columns))}"
    complete_loss = f"{best_constant} + {number(n_columns / 2)} * POWER({complete_root}, 3)"
    # A row with categories alone gets the mean loss of the densest candidate's rows.
    usual_loss = total([candidates.least_constant(), number(n_columns / 2)])
    special_counts = [(n_columns, 0), (0, f"{least} - {usual_loss}")]
    return switch(n_cells, special_counts, f"{least} - ({complete_loss})")
