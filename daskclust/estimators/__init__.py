"""The public estimators and their validation."""
