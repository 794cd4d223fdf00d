"""Read CSV and TSV (from `delimited.py`) and JSON Lines. Text is parsed once, into a copy."""
