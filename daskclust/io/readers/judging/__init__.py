"""Decide which columns of a table are features, whatever its format.

A reader makes a `TableSurvey`, shows it each file's names and each column's cells or type, and
then calls `choose_columns`. The rules go by types and names. Numbers are judged by their values
only in a fit, which sees a sample of all the rows.

- `column.py` tells numbers, categories and text apart, in one column.
- `choice.py` applies that, and the rule of `columns/by_name.py`, to the whole table.
- `frame_text.py` tells categories, dates and free text apart in a DataFrame.
- `prose.py` finds the text by which the clusters of a vector are named.

Formats add only what their own layout tells them. They pass reasons such as "index" to
`TableSurvey.add_file`, or set a column's `reason_to_leave_out`.
"""
