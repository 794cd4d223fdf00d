"""The search for a few clusters: many starts, moves out of local optima, grids and alpha."""
