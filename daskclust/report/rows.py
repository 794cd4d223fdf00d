"""The single rows that a page shows: the typical ones, and the outliers."""

from collections import defaultdict
from typing import TYPE_CHECKING, Any, NamedTuple

from daskclust.explain.digest import Digest
from daskclust.explain.formats import number
from daskclust.explain.number_figures import Column
from daskclust.model.model import Model

if TYPE_CHECKING:
    import pandas as pd

# A typical row shows its values in this many of its cluster's most telling numbers.
MOST_NUMBERS = 4
# Beside its kept cells it shows at most this many, of those numbers and then of the categories.
MOST_FURTHER_CELLS = 6

# A row's cells that are shown, as text under their columns' names.
Cells = dict[Any, str]


class TypicalRow(NamedTuple):
    """One of the rows in the middle of a cluster."""

    number: int
    cells: Cells


class WorstRow(NamedTuple):
    """One of the rows with the lowest scores. Its cluster is the nearest one."""

    number: int
    cluster: int
    distance: float
    reasons: list[str]
    cells: Cells


def typical_rows(digest: Digest, columns: list[Column]) -> dict[int, list[TypicalRow]]:
    """For each described cluster, its most typical rows."""
    kept_columns = set(digest.outlier_keys.columns)
    clusters = digest.typical["cluster"].tolist()
    row_numbers = digest.typical["row"].tolist()
    rows_of_cluster = defaultdict(list)
    for i, texts in enumerate(_filled_cells(digest.best.keys)):
        # The texts are those of the kept columns, and those of the model's categories.
        kept = {name: text for name, text in texts.items() if name in kept_columns}
        numbers = _telling_cells(digest, columns, i, clusters[i])
        shown = list((kept | numbers | texts).items())[: len(kept) + MOST_FURTHER_CELLS]
        rows_of_cluster[clusters[i]].append(TypicalRow(row_numbers[i], dict(shown)))
    return rows_of_cluster


def worst_rows(digest: Digest) -> list[WorstRow]:
    """The rows with the lowest scores, the worst first."""
    records = digest.outliers.to_dict("records")
    kept_cells = _filled_cells(digest.outlier_keys)
    return [
        WorstRow(record["row"], record["cluster"], record["distance"], reasons, cells)
        for record, reasons, cells in zip(records, digest.outlier_reasons, kept_cells, strict=True)
    ]


def distance_unit(model: Model, digest: Digest) -> str:
    """How a worst row's distance is measured, as the end of a sentence."""
    if digest.factors is not None:
        return "in its standard deviations (Mahalanobis)"
    if model.schema.unit_length:
        return "as one minus the cosine"
    if model.schema.scale is None:
        return "in the data's units"
    return "in scaled units"


def _telling_cells(digest: Digest, columns: list[Column], position: int, cluster: int) -> Cells:
    """The values of a typical row in the columns that set its cluster apart most."""
    by_contrast = sorted(columns, key=lambda column: -abs(column.contrasts.get(cluster, 0)))
    values = digest.best.values[position]
    return {column.name: number(values[column.position]) for column in by_contrast[:MOST_NUMBERS]}


def _filled_cells(table: "pd.DataFrame") -> list[Cells]:
    """For each row of a table of texts, the cells that are not empty."""
    return [
        {name: text for name, text in zip(table.columns, row, strict=True) if text}
        for row in table.to_numpy()
    ]
