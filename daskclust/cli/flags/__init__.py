"""The flags that several commands share, and the parsing of their values.

A flag whose value is None was not given, which leaves the library's default in force.
"""
