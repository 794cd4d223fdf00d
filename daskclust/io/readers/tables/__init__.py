"""What the readers of tables share: cells, pieces of files, and the Dask DataFrame."""
