"""Rows in chunks, in memory or on Dask. The only place that builds a fit's graphs."""
