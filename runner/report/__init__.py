"""Run directories to a DataFrame, tables, HTML and comparisons. Nothing here loads torch."""
