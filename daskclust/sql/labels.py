"""The query that labels a table's rows: what `Predictor.labels` does, in SQL."""

import warnings
from typing import NamedTuple

from daskclust.common.messages import Message, Parameter
from daskclust.maths.records import SKIPPED, TRIMMED
from daskclust.model.model import Model
from daskclust.sql import trimming
from daskclust.sql.candidates import Candidates, define_candidates, first_clusters
from daskclust.sql.dialect import Dialect
from daskclust.sql.engines import dialect_named
from daskclust.sql.formulas import TooLargeError, any_of, case, switch, total, when
from daskclust.sql.query import Query
from daskclust.sql.rows import Row, columns_read, define_row

# A branch of the label's CASE is a condition and the label of the rows that meet it.
Branch = tuple[str, int]


class Scores(NamedTuple):
    """How well a row fits."""

    losses: list[str]  # These name its whole loss in each of its candidates.
    best: str  # This names the least of them.
    score: str  # This formula is compared with the threshold.


def to_sql(model: Model, table: str, dialect: str, label_column: str) -> str:
    """Write a SELECT of a table's columns and each row's label.

    Parameters
    ----------
    model : Model
    table : str
        A table or view, such as ``sales.customers``.
    dialect : str
        One of `engines.DIALECTS`.
    label_column : str
        The name of the new column.

    Returns
    -------
    query : str
        Its label is -1 for a trimmed row, and -2 for one that `predict` would skip or refuse.

    Warns
    -----
    UserWarning
        If a query that scores incomplete rows would be too large. Such rows then get -2 as well.
    """
    if not isinstance(label_column, str) or not label_column.strip():
        problem = f" must be a name; got {label_column!r}."
        raise ValueError(Message(Parameter("label_column"), problem))
    if model.schema.projection is not None:
        raise ValueError(
            f"The model reads {model.schema.n_read:,} sparse columns, which are too many for a "
            "query. Label the rows with predict."
        )
    engine = dialect_named(dialect)
    _require_new_name(model, engine, label_column)

    def select(take_missing_cells: bool) -> str:
        query = Query(engine, table, label_column, columns_read(model.schema, engine))
        return query.select(_label(query, model, take_missing_cells))

    if not _scores_incomplete_rows(model):
        return select(take_missing_cells=False)
    try:
        return select(take_missing_cells=True)
    except TooLargeError:
        text = select(take_missing_cells=False)
    warnings.warn(_only_complete_rows(model), stacklevel=3)
    return text


def _require_new_name(model: Model, engine: Dialect, label_column: str) -> None:
    schema = model.schema
    columns = [*columns_read(schema, engine), *schema.left_out, *(schema.input_names or ())]
    known_columns = {str(name).lower() for name in columns}
    if engine.unquoted(label_column).lower() in known_columns and not engine.renames_old_label:
        problem = (
            f"The fitted table has a column named {label_column!r}, as the query's result does"
        )
        raise ValueError(Message(problem, ". Set ", Parameter("label_column"), " to another name."))


def _scores_incomplete_rows(model: Model) -> bool:
    """A code for no answer is a missing cell that never skips its row, whatever `missing` is."""
    schema = model.schema
    has_codes = any(feature in schema.missing_codes for feature in schema.varying)
    return model.parameters.missing == "partial" or has_codes


def _only_complete_rows(model: Model) -> str:
    """The warning for a query that skips rows which `predict` would label."""
    schema = model.schema
    n_missing = sum(schema.missing_cells.get(schema.columns[a], 0) for a in schema.varying)
    warning = (
        "This model is too large for a query that scores rows with missing numbers. The query "
        "labels complete rows as predict does, and gives the others -2. Label those with predict."
    )
    if n_missing:
        warning += f" The fitted rows lacked {n_missing:,} numbers."
    return warning


def _label(query: Query, model: Model, take_missing_cells: bool) -> str:
    """The label's formula. The first branch that holds decides."""
    row = define_row(query, model)
    trims = trimming.trims(model)
    candidates = define_candidates(query, model, row, take_missing_cells, needs_score=trims)

    branches: list[Branch] = [(f"{row.is_usable} = 0", SKIPPED)]
    if _scores_incomplete_rows(model) and not take_missing_cells and row.numbers:
        is_incomplete = when(any_of([f"{x} IS NULL" for x in row.numbers]), 1, 0)
        branches.append((f"{query.define('incomplete', is_incomplete)} = 1", SKIPPED))
    if row.has_fill_value:
        # Such a row is infinitely far from every segment and component. A tie goes to the first.
        label = TRIMMED if trims else first_clusters(model)[0]
        branches.append((f"{row.has_fill_value} = 1", label))
    if not len(candidates.components):
        return case(branches, candidates.of_segment(list(map(str, first_clusters(model)))))

    scores = _define_scores(query, model, candidates, row)
    if trims:
        branches.append((trimming.is_below_threshold(model, scores.score), TRIMMED))
    return case(branches, _best_cluster(model, candidates, scores))


def _define_scores(query: Query, model: Model, candidates: Candidates, row: Row) -> Scores:
    numeric = candidates.numeric_losses(query, row)
    if trimming.trims(model) and candidates.components.take_missing_cells and row.numbers:
        named = trimming.define_named_losses(query, numeric)
        scores = _define_totals(query, model, candidates, row, named.losses)
        correction = trimming.missing_cell_correction(query, candidates, row.numbers, named)
        return scores._replace(score=f"{scores.score} + {correction}")
    return _define_totals(query, model, candidates, row, [loss.formula for loss in numeric])


def _define_totals(
    query: Query, model: Model, candidates: Candidates, row: Row, numeric: list[str]
) -> Scores:
    """Add the categories' losses to the `numeric` ones, and find the least sum."""
    totals = numeric
    if row.levels:
        totals = [
            total(pair) for pair in zip(numeric, candidates.category_losses(row), strict=True)
        ]
    losses = [query.define(f"loss{rank}", formula) for rank, formula in enumerate(totals)]
    best = query.define("best", query.least(losses))
    return Scores(losses, best, trimming.score_of(model, losses, best))


def _best_cluster(model: Model, candidates: Candidates, scores: Scores) -> str:
    """A kept row gets the cluster of its best candidate. A tie goes to the first."""
    cluster_of_candidate = model.cluster_of_component[candidates.components.positions]
    formulas = []
    for members, first_cluster in zip(candidates.members, first_clusters(model), strict=True):
        clusters = cluster_of_candidate[members]
        if (clusters == first_cluster).all():
            formulas.append(str(first_cluster))
        else:
            losses = scores.losses[: len(members)]
            formulas.append(switch(scores.best, zip(losses, clusters, strict=True)))
    return candidates.of_segment(formulas)
