"""A whole fit. `fit.py` reads from top to bottom: scan, plan, search, refine, model."""
