"""Every decision on columns: their roles, transforms and scales."""
