"""The search for k-means on sparse rows.

Lloyd's steps stall on such rows. A row has columns that few others have, so its own part in its
centre holds it there. Hartigan's method judges a row by the centre that its cluster would have
without it. A sweep costs no more than a step and touches no zero of the centres, and Lloyd's step
finds nothing to change in its optimum.

===========  ===============================================================
`search`     Some starts on a sample, the best of which goes on to the pilot
`seeds`      Greedy k-means++
`partition`  Rows in clusters, and Hartigan's sweeps
`moves`      Join two clusters and halve another, where that gains
===========  ===============================================================
"""
