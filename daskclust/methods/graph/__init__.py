"""The search with no k: a graph of neighbours, its tree, and the level at which to cut it."""
