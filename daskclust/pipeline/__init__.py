"""A whole fit. Start with `fit.py`, which calls each stage in turn.

job.py          Checks the request, before any row is read.
table.py        Scans the rows, and judges the columns.
plan.py         Chooses the search, and what it may spend (budgets.py).
search.py       Finds a start on the pilot, which is a sample in memory.
refine.py       Steps from there on all the rows.
result.py       Makes the frozen model.
merged.py       Takes the place of the last four in a fit with no k.
changes.py      Keeps the clusters of such a fit's earlier model; suggestions.py offers edits.

The stages draw on these:

defaults.py     Fills in the parameters that a caller leaves open.
given.py        Turns `init` into a start; warm_start.py adapts that to the new rows.
projecting.py   Finds a few axes for wide sparse rows.
memory.py       Refuses a fit that would not fit in memory.
objective.py    Refuses a fit whose objective has no maximum.
checkpoint.py   Keeps each stage's result; old_checkpoints.py reads those of older releases.

These are other calls:

selection.py    Fits a grid by the same stages; recommend.py picks one of its cells.
update.py       Adds a batch to a model.
first_rows.py   Fits the first batches of a stream together.
sample_rows.py  Draws some rows from each cluster.
"""
