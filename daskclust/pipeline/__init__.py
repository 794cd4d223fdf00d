"""A whole fit. Start with `fit.py`, which calls each stage in turn.

job.py          Checks the request, before any row is read.
table.py        Scans the rows, and judges the columns.
plan.py         Chooses the search, and what it may spend (budgets.py).
search.py       Finds a start on the pilot, which is a sample in memory.
refine.py       Steps from there on all the rows.
result.py       Makes the frozen model.
merged.py       Takes the place of the last four in a fit with no k.
changes.py      Keeps the clusters of such a fit's earlier model; suggestions.py offers edits.

`selection.py` fits a grid by the same stages, and `update.py` adds a batch to a model.
"""
