"""A whole fit: its samples, its search, its passes and its checkpoint."""
