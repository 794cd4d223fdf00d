"""Bounded samples that a pass can draw."""
