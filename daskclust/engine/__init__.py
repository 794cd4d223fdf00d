"""The scan, and the one fitting loop with the rows on which it steps.

concentration.py    the concentration step, its loop, and the rule for an empty cluster
in_memory.py        steps on rows that are in memory
trimming.py         steps on all the rows, with the exact cut; `band.py` is a chunk's part
leaps.py            many steps on a sample between two passes
plusplus.py         k-means++ on all the rows, by the D² draw
scan.py, data.py    the first pass, and what it leaves for the others
"""
