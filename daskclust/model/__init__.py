"""A fitted model: its parameters and columns, what it says of rows, and its file."""
