"""The search for the best optimum, on rows in memory: starts, moves, trial clusters and the race."""
