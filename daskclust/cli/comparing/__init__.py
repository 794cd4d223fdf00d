"""The work of `daskclust compare`, in memory that does not grow with the number of rows.

`stored_labels` reads a table of labels in batches. `buckets` sorts those by a hash of their keys
into a temporary file, so that `moves` can join the two tables one bucket at a time. `results`
writes and prints what was found.
"""
