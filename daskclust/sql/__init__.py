"""A model as a SQL query, which labels rows inside a database.

The query does what `Predictor.labels` does, in the same order:

    rows.py        reads a row's numbers, and transforms them
    categories.py  finds the level of each of its categories
    folding.py     puts their text in lower case
    candidates.py  finds its nearest segment, and so the components that it may take
    losses.py      works out what the row costs in each component
    marginals.py   does so for correlated columns of which it may lack some
    trimming.py    compares its score with the threshold
    labels.py      puts those together, and picks the cheapest component

They write formulas as text, with the help of `formulas.py`, and give them names in a `Query`. All
that differs between databases is in `engines.py`, as subclasses of `Dialect`.
"""
