"""Decide which columns of a table are features, whatever its format.

A reader makes a `TableSurvey`, shows it each file's names and each column's cells or type, and
then calls `choose_columns`. The rules are in three files:

- `column.py` tells numbers, categories and text apart, in one column.
- `keys.py` finds the keys, row counters and times, from names and a sample.
- `choice.py` applies both to the whole table.

Formats add only what their own layout tells them. They pass reasons such as "index" to
`TableSurvey.add_file`, or set a column's `reason_to_leave_out`.
"""
