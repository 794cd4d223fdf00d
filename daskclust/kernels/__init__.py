"""Compiled code that releases the GIL: one chunk in, small arrays out. Nothing here knows Dask."""
