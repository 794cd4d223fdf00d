"""The search for up to many thousands of centres, for k-means and trimmed k-means.

With so many centres, many starts would cost too much and differ too little. So one start is
improved for long, on a sample whose values are rounded to 16 bits. The search approximates, and
the passes that follow it are exact. `search.py` runs it, in this order:

1. `drawing.py` draws the sample and compresses it. Any first rows of it are a sample too.
2. `partition.py` holds each row's cluster and a short list of candidates for it. A sweep lets each
   row move to its best candidate. A relocation removes a cheap cluster to split a costly one.
3. `search.py` sweeps and relocates on a few rows for each centre, then on two or three times as
   many, and so on. On the whole sample it shakes the result, and lets the rows settle.
4. `balance.py` splits and shrinks the clusters that are too large, if sizes have a bound.

If the sample does not fit in memory, `regions.py` takes over. `borders.py` groups the centres into
regions whose rows do fit, and each region goes through 2 to 4 alone.
"""
