"""Print the table of --total."""

from daskclust.explain.formats import percent
from daskclust.explain.summary import one_line
from daskclust.explain.totals import Totals, totals_table
from daskclust.model.model import Model


def print_totals(model: Model, totals: Totals | None) -> None:
    """Print each cluster's share of the rows, beside its sum and share of each column."""
    if totals is None:
        return
    table = totals_table(model, totals)
    headings = ["cluster", "of rows"]
    for column in table.columns:
        headings += [f"sum of {one_line(column)}", "share"]
    rows = [headings]
    for line in table.lines:
        cells = [line.title, percent(line.share_of_rows)]
        for amount in line.amounts:
            cells += [amount.text, percent(amount.share)]
        rows.append(cells)

    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    names = ["name", *(one_line(line.name) for line in table.lines)]
    print()
    for cells, name in zip(rows, names, strict=True):
        print("  ".join([*map(str.rjust, cells, widths), name]).rstrip())
    for remark in table.remarks:
        print(one_line(remark))
    print()
