"""Reading data files, and writing CSV that is safe to open in a spreadsheet."""

from bayeskit.tables.reading import describe_text_format, match_column_names, read_table, set_levels
from bayeskit.tables.writing import write_csv

__all__ = ["describe_text_format", "match_column_names", "read_table", "set_levels", "write_csv"]
