"""A model as a SQL query, which labels rows inside a database."""
