"""Every decision on columns. Start with `decide.py`, which calls the others in turn.

by_name.py     The one rule that applies before any row is read: a key is left out.
sample.py      The sample of the whole table, with each column sorted.
keys.py        Numbers that count or date the rows.
codes.py       Values that stand for no measurement.
categories.py  Flags, dummies, spellings and rare values.
relevance.py   Which columns show any structure.
scaling.py     Transforms and divisors.
weights.py     The user's weights.
"""
