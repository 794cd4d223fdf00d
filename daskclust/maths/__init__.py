"""Small arrays and frozen records: the parameters, their update, the constraints and the criteria."""
