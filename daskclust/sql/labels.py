"""The query that labels a table's rows: what `Predictor.labels` does, in SQL."""

from typing import Any

import numpy as np
from scipy.special import chdtri

from daskclust.common.messages import Message, Parameter
from daskclust.kernels.decide import LOWEST, NEGLIGIBLE
from daskclust.maths.records import SKIPPED, TRIMMED, Array
from daskclust.model.model import Model
from daskclust.sql.dialects import Dialect
from daskclust.sql.losses import Loss, numeric_losses
from daskclust.sql.query import Query, case, number, total
from daskclust.sql.rows import read_rows, rounding


def to_sql(model: Model, table: str, dialect: str, label_column: str) -> str:
    """A SELECT of the table's columns and the label. A row that `predict` would refuse is skipped."""
    if not isinstance(label_column, str) or not label_column.strip():
        raise ValueError(
            Message(Parameter("label_column"), f" must be a name; got {label_column!r}.")
        )
    query, schema = Query(table, Dialect.named(dialect), label_column), model.schema
    taken = {
        str(name).lower() for name in [*schema.columns, *schema.other_columns, *schema.left_out]
    }
    if query.label_column.lower() in taken and not query.dialect.renames:
        problem = f"The fitted table has a column named {label_column!r}, as the query's result does. Set "
        raise ValueError(Message(problem, Parameter("label_column"), " to another name."))
    return query.select(_label(query, model))


def _label(query: Query, model: Model) -> str:
    rows = read_rows(query, model)
    components = np.flatnonzero((model.components.weights[0] > 0) | (not model.family.has_shapes))
    parts = numeric_losses(query, model, rows.numbers, components)
    threshold = model.cut.score
    trims = threshold > LOWEST
    compares_gaps = trims and model.parameters.missing == "partial" and bool(rows.numbers)
    if compares_gaps:  # the distances are then needed twice
        parts = [
            Loss(c, query.define(f"distance{j}", distance)) for j, (c, distance) in enumerate(parts)
        ]
    numeric = [
        f"{c} + {distance} / 2" if model.family.has_shapes else distance for c, distance in parts
    ]
    if compares_gaps:
        numeric = [query.define(f"numeric{j}", loss) for j, loss in enumerate(numeric)]
    of_levels = _category_losses(model, rows.levels, components)
    losses = [
        query.define(f"loss{j}", total([loss, *of_levels[j]])) for j, loss in enumerate(numeric)
    ]
    best = query.define("best", query.least(losses))

    clusters, branches = model.cluster_of_component, [(f"{rows.usable} = 0", SKIPPED)]
    if (
        rows.has_fill_value
    ):  # such a row is infinitely far from every component, and a tie goes to the first
        branches.append((f"{rows.has_fill_value} = 1", TRIMMED if trims else clusters[0]))
    if trims:
        score = f"-{best}" if model.family.is_hard else f"{_log_mixture(losses, best)} - {best}"
        if compares_gaps:
            score += f" + {_for_gaps(query, model, rows.numbers, components, parts, numeric)}"
        # Some fitted rows score exactly the threshold, and rounding must not trim them.
        branches.append((f"{score} < {number(threshold - rounding(threshold))}", TRIMMED))
    nearest = zip((f"{loss} = {best}" for loss in losses), clusters[components], strict=True)
    return case([*branches, *nearest])


def _category_losses(model: Model, levels: list[str], components: Array) -> list[list[str]]:
    """What each category that counts costs in each of these components. A missing or unseen value costs nothing."""
    schema, found = model.schema, [list[str]() for _ in components]
    family: Any = model.family
    costs = np.split(family.losses(model.components)[0], schema.edges[1:], axis=1) if levels else []
    for category, level, own in zip(schema.categories, levels, costs, strict=False):
        for terms, j in zip(found, components, strict=True):
            terms += [case(enumerate(map(number, own[j])), 0, of=level)] if category.counted else []
    return found


def _log_mixture(losses: list[str], best: str) -> str:
    """What the other components add to a score under soft assignment."""
    densities = [
        case([(f"{best} - {loss} < {NEGLIGIBLE:g}", 0)], f"EXP({best} - {loss})") for loss in losses
    ]
    return f"LN({total(densities)})"


def _for_gaps(
    query: Query,
    model: Model,
    numbers: list[str],
    components: Array,
    parts: list[Loss],
    losses: list[str],
) -> str:
    """What makes the score of a row that lacks numbers comparable with the threshold.

    Its least numeric loss gives way to that of a complete row that is as unlikely. See `CellDistances`, `Marginals`
    and `MixedScorer`.
    """
    p, family = len(numbers), model.family
    cells = query.define("cells", total([case([(f"{x} IS NULL", 0)], 1) for x in numbers]))
    least, counts = query.define("least", query.least(losses)), np.arange(1, p)
    if not family.has_shapes:
        stretches = (
            chdtri(p, model.alpha) / chdtri(counts, model.alpha) if model.alpha else np.ones(p - 1)
        )
        return (
            f"{least} * {case(zip(counts, map(number, 1 - stretches), strict=True), 0, of=cells)}"
        )
    constants = -family.numeric.peak_scores(family.numeric_models(model.components))[0, components]
    constant = case(zip(losses, map(number, constants), strict=True), of=least)
    distance = case(zip(losses, (part.distance for part in parts), strict=True), of=least)
    count = f"({cells} * {number(1)})"
    normal = f"(POWER({distance} / {count}, {number(1 / 3)}) - 1 + 2 / (9 * {count})) * SQRT({count} / {p})"
    alike = f"{constant} + {number(p / 2)} * POWER({normal} + {number(1 - 2 / (9 * p))}, 3)"
    usual = number(constants.min() + p / 2)
    return case([(p, 0), (0, f"{least} - {usual}")], f"{least} - ({alike})", of=cells)
