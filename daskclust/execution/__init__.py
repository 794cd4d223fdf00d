"""Rows in chunks, in memory or on Dask. This is the only place that builds a fit's graphs.

A `Source` (sources.py) stores its rows in *blocks*. Its `Layout` (chunks.py) cuts a block into
*chunks* of plain numbers, which are what the kernels take. There are two things to do with them:

- A *pass* (passes.py) sums a function over all the chunks, as one Dask graph (graph.py).
- An *output* (rowwise.py) gives a result for each row, lazily if the source is lazy.
"""
