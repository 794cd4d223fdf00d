"""The limits on which the readers and the fit must agree."""

# A column with more values than this is no category, but an identifier or free text.
MOST_VALUES = 1000
