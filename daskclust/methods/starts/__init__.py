"""The search for a few clusters, from many starts. It serves every family of cluster models.

Concentration steps lead from a start to the nearest local optimum, so the search tries many
starts on small samples of the pilot. `many_starts.py` runs it, in this order:

1. `strata.py` cuts the samples from the pilot, so that rare clusters and outliers are in them.
2. `seeds.py` makes fresh starts, by k-means++ and from random rows.
3. `race.py` steps all the starts, and drops the worse half after every few steps.
4. `optima.py` keeps the best optima that differ from each other.
5. `moves.py` makes new starts from those, by adding, removing and relocating clusters.
   `trial_clusters.py` finds the best place for an added one.
6. `rounds.py` repeats 3 to 5 until they stop paying, with fewer starts once the budget is spent.
   With the rows in memory it first tries a few starts, and stops there if they agree. `tasks.py`
   shares a long search among several tasks.
7. `race.py` polishes the best optimum on the whole pilot.

The other files use those parts for other questions:

- `given.py` starts from a model that the user gave, or from k-means++ on all the rows.
- `grid.py` searches for many settings at once, for `select`.
- `alpha.py` estimates the share of outliers, for `alpha="auto"`.
- `shape_bound.py` tells whether shapes need a bound, for `max_shape_ratio="auto"`.

Work is counted by formula, in units of about a nanosecond, and never by the clock. So a seed
gives the same result on a slow machine as on a fast one.
"""
