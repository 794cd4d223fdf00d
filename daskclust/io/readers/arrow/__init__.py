"""Read tables whose columns have types.

Parquet is read where it lies. Any other such table is a `Stream` of Arrow batches, which is copied
to Parquet once and then read in the same way.
"""
